//! `run_command`: uses the editor's `terminal/*` methods if advertised, and otherwise a local shell.

use std::io;
use std::process::Stdio;

use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use super::call::{ToolCall, ToolError, ToolOutput};
use super::command_result::{CommandResult, MAX_OUTPUT_BYTES};
use super::display_terminal::DisplayTerminal;
use super::permission::{self, Subject};
use super::terminal;
use crate::reference::process::ProcessGroup;
use crate::reference::turn::Turn;

const READ_BUFFER_BYTES: usize = 16 * 1024;

#[derive(Deserialize)]
pub struct Run {
    command: String,
    #[serde(default)]
    run_in_background: bool,
}

/// Whether `turn` can start background jobs. Version 1 cannot report them, and a child session's job would
/// outlive that session.
pub fn supports_background_jobs(turn: &Turn<'_>) -> bool {
    turn.capabilities().is_v2 && !turn.is_subagent()
}

pub async fn run_command(
    call: &ToolCall<'_>,
    Run { command, run_in_background }: Run,
) -> Result<ToolOutput, ToolError> {
    call.send_pending("execute", &format!("Run {command}"), None);
    permission::check_permission(call, Subject::Command(&command)).await?;
    let background_command = command.trim_end().strip_suffix(" &").or(run_in_background.then_some(&command));
    if let Some(command) = background_command.filter(|_| supports_background_jobs(call.turn)) {
        return start_in_background(call, command);
    }
    call.send_in_progress_cancellable();
    if call.turn.capabilities().terminals {
        return to_tool_result(terminal::run_in_terminal(call, &command).await?);
    }

    let shell = Shell::spawn(call, &command)?;
    let display = call
        .turn
        .capabilities()
        .is_v2
        .then(|| DisplayTerminal::open(call, &command, call.cancel.child_token()));
    let cancel = display.as_ref().map_or(&call.cancel, |display| &display.cancel);
    let mut result = shell.wait_with_output(cancel, display.as_ref()).await.and_then(to_tool_result);
    let (Ok(output) | Err(ToolError(output))) = &mut result;
    output.content.splice(..0, display.as_ref().map(DisplayTerminal::to_content_item));
    result
}

fn start_in_background(call: &ToolCall<'_>, command: &str) -> Result<ToolOutput, ToolError> {
    call.send_in_progress();
    let shell = Shell::spawn(call, command)?;
    let display = DisplayTerminal::open(call, command, CancellationToken::new());
    let content = vec![display.to_content_item()];
    call.turn.session.run_in_background(display.id.clone(), display.cancel.clone(), async move {
        // Ignore the result: the terminal reports the exit status, and the tool call has already completed.
        let _ = shell.wait_with_output(&display.cancel, Some(&display)).await;
    });
    Ok(ToolOutput { text: "The command is running in the background.".to_owned(), content })
}

fn to_tool_result(
    CommandResult { output, truncated, exit_code }: CommandResult,
) -> Result<ToolOutput, ToolError> {
    let truncation_note = if truncated { "\n[output truncated]" } else { "" };
    let exit_description =
        exit_code.map_or("ended by a signal".to_owned(), |code| format!("exit code {code}"));
    let output = ToolOutput::from_text(format!("{output}{truncation_note}\n[{exit_description}]"));
    if exit_code == Some(0) { Ok(output) } else { Err(ToolError(output)) }
}

struct Shell {
    group: ProcessGroup,
    child: Child,
}

impl Shell {
    fn spawn(call: &ToolCall<'_>, command: &str) -> io::Result<Self> {
        // Redirect stderr to stdout for a display terminal, because separate pipes do not preserve the write
        // order.
        let redirection = if call.turn.capabilities().is_v2 { "exec 2>&1; " } else { "" };
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("{redirection}{command}")]).current_dir(call.turn.session.workspace().cwd);
        // Do not inherit stdin and stdout, which carry the protocol, or the model's API key.
        shell.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).env_remove("OPENAI_API_KEY");
        let (group, child) = ProcessGroup::spawn(&mut shell)?;
        Ok(Self { group, child })
    }

    async fn wait_with_output(
        self,
        cancel: &CancellationToken,
        display: Option<&DisplayTerminal>,
    ) -> Result<CommandResult, ToolError> {
        let Self { mut group, mut child } = self;
        let stdout = capture_output(child.stdout.take(), display);
        let stderr = capture_output(child.stderr.take(), display);
        let exit = async {
            let status = child.wait().await;
            // Kill the command's remaining background processes, which would keep the pipes open.
            group.kill().await;
            status
        };
        let result = cancel.run_until_cancelled(async { tokio::try_join!(exit, stdout, stderr) }).await;
        group.kill().await;
        if let Some(display) = display {
            let _ = child.start_kill();
            display.close(child.wait().await.ok());
        }
        let (status, (stdout, is_stdout_truncated), (stderr, is_stderr_truncated)) =
            result.ok_or("Cancelled")??;
        Ok(CommandResult {
            output: stdout + &stderr,
            truncated: is_stdout_truncated || is_stderr_truncated,
            exit_code: status.code().map(i64::from),
        })
    }
}

/// Reads `pipe` to EOF. Returns the first `MAX_OUTPUT_BYTES` as text, and whether the output was truncated.
async fn capture_output(
    pipe: Option<impl AsyncRead + Unpin>,
    display: Option<&DisplayTerminal>,
) -> io::Result<(String, bool)> {
    let mut limited_reader = pipe.ok_or(io::ErrorKind::BrokenPipe)?.take(MAX_OUTPUT_BYTES);
    let mut captured = Vec::new();
    let mut buffer = vec![0; READ_BUFFER_BYTES];
    while let length @ 1.. = limited_reader.read(&mut buffer).await? {
        captured.extend_from_slice(&buffer[..length]);
        if let Some(display) = display {
            display.send_output(&buffer[..length]);
        }
    }
    let discarded_bytes = tokio::io::copy(limited_reader.get_mut(), &mut tokio::io::sink()).await?;
    Ok((String::from_utf8_lossy(&captured).into_owned(), discarded_bytes > 0))
}
