//! Collects the output of a connection's process, and diagnoses its exit.

use super::output::ProcessOutput;
use super::{Diagnosis, format_command_line, program};
use crate::client::Connection;
use crate::os;
use crate::transport::CommandSpec;

pub(crate) fn collect_output(connection: &Connection) -> ProcessOutput {
    let (stdout, stderr) = connection.raw_output();
    let exit = connection.typed_exit_reason();
    ProcessOutput { stdout, stderr, exit, node_range: None, is_macos: os::IS_MACOS }
}

/// Diagnoses a process of `command` that exited before it responded to `method`.
pub(super) fn diagnose_process_exit(
    connection: &Connection,
    command: &CommandSpec,
    method: &str,
) -> Diagnosis {
    let output =
        ProcessOutput { node_range: program::read_node_range(command), ..collect_output(connection) };
    let shell_command = format_command_line([&command.program].into_iter().chain(&command.args));
    program::inspect_program(command).map_or_else(
        || output.diagnose_exit(method, &shell_command),
        |diagnosis| output.add_evidence_to(diagnosis),
    )
}
