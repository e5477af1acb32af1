//! The reason that an agent's process or connection ended.

use std::io;
use std::process::ExitStatus;

use crate::transcript::SUCCESSFUL_EXIT_STATUS;

/// Displays as a phrase that follows the process name, such as "exited with status 1". Transcripts store it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ExitReason {
    Code(i32),
    /// `description` is the standard library's text, such as "signal: 9 (SIGKILL)".
    Signal {
        number: i32,
        description: String,
    },
    /// The process closed its stdout and is still running.
    StdoutClosed,
    /// Any other reason, such as a closed socket or an operating system error.
    Other(String),
}

impl From<io::Result<ExitStatus>> for ExitReason {
    fn from(status: io::Result<ExitStatus>) -> Self {
        match status {
            Ok(status) => match status.code() {
                Some(code) => Self::Code(code),
                None => Self::Signal {
                    number: get_exit_signal(status).unwrap_or_default(),
                    description: status.to_string(),
                },
            },
            Err(error) => Self::Other(format!("has an unknown exit status ({error})")),
        }
    }
}

impl std::fmt::Display for ExitReason {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Code(0) => formatter.write_str(SUCCESSFUL_EXIT_STATUS),
            Self::Code(code) => write!(formatter, "exited with status {code}"),
            Self::Signal { description, .. } => write!(formatter, "was ended by {description}"),
            Self::StdoutClosed => formatter.write_str("closed its stdout"),
            Self::Other(text) => formatter.write_str(text),
        }
    }
}

/// Formats `status` as its [`ExitReason`].
pub fn describe_exit(status: io::Result<ExitStatus>) -> String {
    ExitReason::from(status).to_string()
}

#[cfg(unix)]
fn get_exit_signal(status: ExitStatus) -> Option<i32> {
    std::os::unix::process::ExitStatusExt::signal(&status)
}

#[cfg(not(unix))]
fn get_exit_signal(_status: ExitStatus) -> Option<i32> {
    None
}
