//! Spawns agents, transfers their messages, and kills their process trees.
//!
//! A transport emits [`TransportEvent`]s and accepts lines to send. It parses a line only to route it.

mod exit;
mod handle;
mod process;
pub mod remote;
mod stdio;
pub mod watchdog;

use bytes::Bytes;

use crate::transcript::{Note, Route, Seq};
pub use exit::{ExitReason, describe_exit};
pub use handle::{ConnectMode, TransportHandle};
pub use process::{CommandSpec, ProcessTree, TAG_VARIABLE};
pub use stdio::Stdio;

/// The maximum length of a received line, far above that of any real message.
pub const MAX_LINE_BYTES: usize = 64 << 20;

/// An event received from the agent's process or connection.
pub enum TransportEvent {
    Line {
        bytes: Bytes,
        unterminated: bool,
    },
    /// A message received over Streamable HTTP, with its route.
    Routed(Route, Bytes),
    /// A message in a binary WebSocket frame.
    Binary(Bytes),
    /// Transport metadata for the transcript, such as an HTTP status.
    Note(Note),
    /// The server rejected the client's message `seq`, or the stream for its response, so no response is
    /// expected.
    Undelivered {
        seq: Seq,
        off_contract: bool,
        reason: String,
    },
    Stderr(Bytes),
    /// A short partial line without a newline yet, such as an interactive prompt.
    Fragment {
        bytes: Bytes,
        is_stderr: bool,
    },
    /// A line exceeded [`MAX_LINE_BYTES`], and reading stopped.
    LineTooLong,
    /// The last event: the agent exited, or closed its stdout or the connection.
    Closed(ExitReason),
}
