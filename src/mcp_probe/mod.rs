//! An MCP server that logs how an agent starts and uses it.
//!
//! It runs as a child of the agent on stdio, or beside the scripted model on Streamable HTTP and SSE.
//! Either way it appends one line for each event to a log file, which the scenario reads.
//! `connection` implements the protocol for every revision, and the transports only carry its messages.

mod client;
mod connection;
mod error;
mod http;
mod protocol;
mod router;
mod sse;
mod stdio;
mod streamable_http;
#[cfg(test)]
mod tests;
mod tools;

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::path::Path;

pub use protocol::ElicitationMode;
pub use router::build_router;
pub use stdio::serve_stdio;
pub(crate) use stdio::{ROLE_ARGUMENT, build_stdio_command};
pub(crate) use tools::build_tool_name;
pub use tools::{ECHO, FORM, LINK, PIXEL, URL};

/// The variable and the header in which the probe expects its token.
pub const TOKEN_VARIABLE: &str = "PROBE_TOKEN";
pub const TOKEN_HEADER: &str = "x-probe-token";

/// The last of the stdio server's arguments, which a shell would split and expand.
pub const ARGUMENT: &str = "two words; $HOME";

/// An event that the probe logs for one elicitation mode.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ElicitationEvent {
    /// A client declared the mode in `initialize`.
    Declared,
    /// A client omitted the mode from `initialize`, or from a `tools/call` that needs it.
    Undeclared,
    /// The probe sent an elicitation in the mode.
    Sent,
}

impl ElicitationEvent {
    pub(crate) fn to_log_line(self, mode: ElicitationMode) -> String {
        format!("elicitation {} {self:?}", mode.name())
    }
}

fn append_to_log(log_file: &Path, line: &str) -> io::Result<()> {
    OpenOptions::new().create(true).append(true).open(log_file)?.write_all(format!("{line}\n").as_bytes())
}
