//! Constructors for the steps of a model script.

use std::path::Path;

use crate::model::{Action, Step};

/// Sends `text`, followed by the turn's marker.
pub fn say(text: &str) -> Step {
    Step::Say(text.to_owned())
}

/// Sends each of `chunks` as a separate delta, without a marker.
pub fn stream_chunks(chunks: impl IntoIterator<Item = impl Into<String>>) -> Step {
    Step::Stream(chunks.into_iter().map(Into::into).collect())
}

/// Sends `text` as reasoning.
pub fn think(text: &str) -> Step {
    Step::Think(text.to_owned())
}

/// Keeps the stream open until the turn is released or the agent disconnects.
pub fn stall() -> Step {
    Step::Stall
}

/// Calls the agent's tool for reading a file.
pub fn read(path: impl AsRef<Path>) -> Step {
    Step::Call(vec![Action::Read(path.as_ref().to_owned())])
}

/// Calls the agent's tool for writing a file.
pub fn write(path: impl AsRef<Path>, text: &str) -> Step {
    Step::Call(vec![Action::Write(path.as_ref().to_owned(), text.to_owned())])
}

/// Calls the agent's tool for running a shell command.
pub fn run(command: impl Into<String>) -> Step {
    Step::Call(vec![Action::Run(command.into())])
}

/// Runs `command` and copies its output to `path`. Agents request permission for a command that writes a
/// file.
pub fn run_with_output_file(command: &str, path: &Path) -> Step {
    run(format!("{command} | tee {}", quote_path(path)))
}

/// Calls the agent's planning tool with `entries`, each a pair of its text and whether it is completed.
pub fn plan(entries: &[(&str, bool)]) -> Step {
    Step::Call(vec![Action::Plan(entries.iter().map(|&(text, done)| (text.to_owned(), done)).collect())])
}

/// Calls the agent's tool for asking the user.
pub fn ask_user(question: &str) -> Step {
    Step::Call(vec![Action::Ask(question.to_owned())])
}

/// Calls the agent's tool for delegating `prompt` to a subagent.
pub fn delegate_task(prompt: String) -> Step {
    Step::Call(vec![Action::Delegate(prompt)])
}

/// Calls the agent's tool for leaving its planning mode.
pub fn exit_plan_mode() -> Step {
    Step::Call(vec![Action::LeavePlanMode])
}

/// Combines the tool calls of `steps` into one model response.
pub fn together(steps: impl IntoIterator<Item = Step>) -> Step {
    let into_actions = |step| if let Step::Call(into_actions) = step { into_actions } else { Vec::new() };
    Step::Call(steps.into_iter().flat_map(into_actions).collect())
}

/// Responds with the HTTP `status` to the request and to every retry.
pub fn fail(status: u16) -> Step {
    Step::Fail(status)
}

/// Ends every model response with the token-limit finish reason.
pub fn exceed_token_limit() -> Step {
    Step::Truncate
}

/// Ends every model response with the refusal finish reason.
pub fn refuse_prompt() -> Step {
    Step::Refuse
}

/// Drops the connection in the middle of the stream.
pub fn abort_stream() -> Step {
    Step::Disconnect
}

/// Reports `input_tokens` as the usage, or omits the usage if it is `None`.
pub fn report_usage(input_tokens: Option<u64>) -> Step {
    Step::Usage(input_tokens)
}

/// Splits the stream into writes of at most `max_bytes`.
pub fn set_packet_size(max_bytes: usize) -> Step {
    Step::Packets(max_bytes)
}

/// Quotes `path` as one shell argument.
pub fn quote_path(path: &Path) -> String {
    shlex::try_quote(&path.to_string_lossy()).unwrap_or_default().into_owned()
}
