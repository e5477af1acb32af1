//! Runs a command in an editor terminal, and releases the terminal on success, error and cancellation.

use std::time::Duration;

use serde_json::{Value, json};

use super::call::{ToolCall, ToolError};
use super::command_result::{CommandResult, MAX_OUTPUT_BYTES};
use crate::reference::editor::PendingRequest;
use crate::reference::turn::Turn;

/// The timeout for the response to `terminal/kill` or `terminal/release`.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn run_in_terminal(call: &ToolCall<'_>, command: &str) -> Result<CommandResult, ToolError> {
    let turn = call.turn;
    let id = create_terminal(turn, command).await?;
    call.send_transient_content(json!({"type": "terminal", "terminalId": id}));

    let params = json!({"terminalId": id});
    let result = wait_for_exit(turn, &params).await;
    if result.is_err() {
        send_cleanup_request(turn, "terminal/kill", &params).await;
    }
    send_cleanup_request(turn, "terminal/release", &params).await;
    result
}

async fn create_terminal(turn: &Turn<'_>, command: &str) -> Result<String, ToolError> {
    let request = json!({
        "command": "sh",
        "args": ["-c", command],
        "cwd": turn.session.workspace().cwd,
        "outputByteLimit": MAX_OUTPUT_BYTES,
    });
    let mut pending = turn.start_request("terminal/create", request);
    let Some(response) = pending.wait_for_response_or_cancel(&turn.cancel).await else {
        release_when_created(turn, pending);
        return Err("Cancelled".into());
    };
    Ok(response?["terminalId"].as_str().ok_or("The editor sent no terminal id.")?.to_owned())
}

/// Releases the terminal if `creation` succeeds. The editor may complete `terminal/create` even after
/// `$/cancel_request`.
fn release_when_created(turn: &Turn<'_>, creation: PendingRequest) {
    let editor = turn.session.editor.clone();
    let session_id = turn.wire_session_id().to_owned();
    tokio::spawn(async move {
        if let Some(id) = creation.wait_for_response().await.unwrap_or_default()["terminalId"].as_str() {
            editor.send_request("terminal/release", json!({"sessionId": session_id, "terminalId": id}));
        }
    });
}

async fn wait_for_exit(turn: &Turn<'_>, params: &Value) -> Result<CommandResult, ToolError> {
    let exit = turn.send_request("terminal/wait_for_exit", params.clone()).await?;
    let captured = turn.send_request("terminal/output", params.clone()).await?;
    Ok(CommandResult {
        output: captured["output"].as_str().unwrap_or_default().to_owned(),
        truncated: captured["truncated"] == true,
        exit_code: exit["exitCode"].as_i64(),
    })
}

/// Sends `method` even if the turn is cancelled. Ignores an error response or a timeout.
async fn send_cleanup_request(turn: &Turn<'_>, method: &str, params: &Value) {
    let _ =
        tokio::time::timeout(CLEANUP_TIMEOUT, turn.start_request(method, params.clone()).wait_for_response())
            .await;
}
