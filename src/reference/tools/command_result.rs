//! The result of a shell command, whether the agent or the client ran it.

pub const MAX_OUTPUT_BYTES: u64 = 4 * 1024 * 1024;

/// The output and exit code of a finished command.
pub struct CommandResult {
    pub output: String,
    pub truncated: bool,
    /// `None` if the command was terminated by a signal.
    pub exit_code: Option<i64>,
}
