//! The events of one connection, and their file format.
//!
//! [`Event`]s are the judge's only input. This module does not depend on rules or processes.

mod file;
mod http;
mod json_lines;
mod lines;
mod marker;
mod writer;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use crate::protocol::Party;
pub use crate::secrets::Mask;
use crate::{Protocol, Transport};
pub(crate) use file::parse_event;
pub use file::{build_file_name, list_files, read};
pub use http::{HttpExchange, HttpRequestKind, Route};
pub(crate) use json_lines::JsonLines;
pub use json_lines::ReadError;
pub use lines::{LineChunk, LineSplitter};
pub(crate) use marker::build_marker_tag;
pub use writer::{Writer, write_event};

/// The one-based index of an event in its transcript.
pub type Seq = u64;

/// The `status` of a [`Note::End`] for the exit code 0. It is part of the file format.
pub(crate) const SUCCESSFUL_EXIT_STATUS: &str = "exited with status 0";

/// An event that occurred `ms` milliseconds after the start of the connection.
#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub ms: u64,
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq)]
pub enum EventKind {
    Line(Line),
    Stderr(Bytes),
    Note(Note),
}

/// One line of protocol traffic, without its newline.
#[derive(Clone, Debug, PartialEq)]
pub struct Line {
    pub from: Party,
    pub bytes: Bytes,
    /// The stream ended before the line's newline.
    pub unterminated: bool,
    /// The harness deliberately violated a client requirement, to test the agent's reaction.
    pub off_contract: bool,
}

impl Line {
    pub fn new(from: Party, bytes: impl Into<Bytes>) -> Self {
        Self { from, bytes: bytes.into(), unterminated: false, off_contract: false }
    }
}

/// An event other than protocol traffic or stderr output.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "from", rename_all = "kebab-case")]
pub enum Note {
    /// `tap` started `command` in the directory `cwd`, with `path` as PATH.
    Launch { date: String, command: Vec<String>, cwd: String, path: String },
    /// The traffic was imported from another log format, which preserves order only within each direction.
    Imported {
        /// The log had no JSON-RPC envelopes, so the importer reconstructed them.
        #[serde(default)]
        rebuilt: bool,
    },
    /// The connection is idle.
    Silence {
        /// The streams that are full because their reader is not reading.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        unread: Vec<Stream>,
        /// The parties that have sent an unterminated line.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        unfinished: Vec<Party>,
    },
    /// The harness emulates `editor` in this scenario, including its request timeout, if any.
    Profile {
        editor: String,
        #[serde(rename = "patience", default, skip_serializing_if = "Option::is_none")]
        timeout: Option<ClientTimeout>,
    },
    /// The protocol that the harness uses. The default is version 1.
    Protocol { name: Protocol },
    /// The transport of the connection. The default is stdio.
    Transport { name: Transport },
    /// An HTTP request completed or failed.
    Http(HttpExchange),
    /// The agent's lines arrive on the channel `via` until the next `Route` note.
    Route { via: Route },
    /// The line at `frame` was a binary WebSocket message.
    Binary { by: Party, frame: Seq },
    /// The previous connection to this server was dropped while its sessions were open.
    Reconnected,
    /// A scenario begins.
    Scenario { name: String },
    /// The scenario got a new process, whose only traffic so far is the standard handshake.
    #[serde(rename = "greeted")]
    Initialized,
    /// The scenario has ended. Later events belong to clean-up.
    ScenarioEnd,
    /// The scripted model received a request. `action` describes its response.
    Model {
        api: String,
        /// The start of the newest tool result in the request.
        #[serde(rename = "heard", default, skip_serializing_if = "String::is_empty")]
        tool_result: String,
        #[serde(rename = "did")]
        action: String,
        /// The scripted response is an HTTP error or a broken stream.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        failed: bool,
    },
    /// The turn of `session` is blocked by `by`, so it is guaranteed to be active when a later cancel arrives.
    #[serde(rename = "hold")]
    TurnBlocked { session: String, by: Blocker },
    /// The result of a scenario's own check of `rule`.
    Expectation {
        rule: String,
        #[serde(rename = "held")]
        passed: bool,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        message: String,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        frames: Vec<Seq>,
    },
    /// A wait timed out. It violates `rule` only if `confirmed`: reproduced in isolation in a new process.
    Timeout {
        rule: String,
        message: String,
        confirmed: bool,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        frames: Vec<Seq>,
    },
    /// The client closed the agent's stdin or the connection, or sent a termination signal.
    #[serde(rename = "hang-up")]
    ClientClosed,
    /// The harness reached one of its own limits.
    Limit { message: String },
    /// The connection was ended by the party `by`.
    End { by: Party, status: String },
    /// An event of an unknown kind, such as one from a later release.
    #[serde(other)]
    Unknown,
}

/// What blocks a turn from ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Blocker {
    Model,
    Permission,
    Command,
}

/// One of the agent's standard streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Stream {
    Stdin,
    Stdout,
    Stderr,
}

/// An editor's request timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClientTimeout {
    pub seconds: u64,
    /// Whether the timeout also applies to `session/prompt`.
    pub for_prompts: bool,
}
