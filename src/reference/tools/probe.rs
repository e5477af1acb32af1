//! `/probe`: sends each type of `fs/*` and `terminal/*` request, so that a recording contains the editor's
//! responses.
//!
//! It creates two temporary files and one temporary directory, and removes them afterwards.

use std::time::Duration;

use serde_json::{Value, json};

use super::call::{ToolCall, ToolError, ToolOutput};
use crate::reference::ids;
use crate::reference::turn::Turn;

pub async fn probe_editor(call: &ToolCall<'_>) -> Result<ToolOutput, ToolError> {
    call.send_pending("execute", "Try the editor's files and terminals", None);
    // No permission request: the user ran `/probe` explicitly, and editors without permission support must be
    // testable too.
    call.send_in_progress();
    let turn = call.turn;
    let name = ids::generate_id("acp-conform-probe");
    let cwd = &turn.session.workspace().cwd;
    let file = cwd.join(&name).with_extension("txt");
    let directory = cwd.join(&name);
    let mut probed_features = Vec::new();
    let mut warning = "";
    if turn.capabilities().read_files && turn.capabilities().write_files {
        // Reading a sibling file proves in the recording that the parent directory exists.
        let sibling_file = file.with_extension("md");
        _ = std::fs::write(&sibling_file, "A neighbour\n");
        _ = turn.send_request("fs/read_text_file", json!({"path": sibling_file})).await;
        if turn.send_request("fs/read_text_file", json!({"path": file})).await.is_ok() {
            warning = " The editor served a file that does not exist, which a recording cannot show.";
        }
        probe_files(turn, json!(file)).await;
        for file in [file, sibling_file] {
            _ = std::fs::remove_file(file);
        }
        probed_features.push("files");
    }
    if turn.capabilities().terminals {
        let terminal_cwd = if std::fs::create_dir(&directory).is_ok() { &directory } else { cwd };
        probe_terminals(turn, json!(terminal_cwd)).await;
        _ = std::fs::remove_dir(&directory);
        probed_features.push("terminals");
    }
    if probed_features.is_empty() {
        return Err("This editor offers neither files nor terminals.".into());
    }
    Ok(ToolOutput::from_text(format!(
        "Tried: {}. Run `acp-conform check` on the recording.{warning}",
        probed_features.join(", ")
    )))
}

async fn probe_files(turn: &Turn<'_>, path: Value) {
    let write = |content: &str| ("fs/write_text_file", json!({"path": path, "content": content}));
    let read = || ("fs/read_text_file", json!({"path": path}));
    let partial_read = ("fs/read_text_file", json!({"path": path, "line": 2, "limit": 1}));
    for (method, params) in [write("one\n"), read(), write("one\ntwo\nthree\n"), read(), partial_read] {
        _ = turn.send_request(method, params).await;
    }
}

async fn probe_terminals(turn: &Turn<'_>, directory: Value) {
    let commands = [
        json!({"command": "echo", "args": ["two", "words"]}),
        json!({"command": "printenv", "args": ["ACP_PROBE"], "env": [{"name": "ACP_PROBE", "value": "deserialize_present"}]}),
        json!({"command": "pwd", "cwd": directory}),
        // `outputByteLimit` splits a multi-byte character, whether the line ends in LF or in CRLF.
        json!({"command": "echo", "args": ["一二三四五六七八九十"], "outputByteLimit": 15}),
        json!({"command": "sleep", "args": ["5"]}),
    ];
    for request in commands {
        let is_slow = request["command"] == "sleep";
        let Ok(response) = turn.send_request("terminal/create", request).await else { continue };
        let Some(id) = response["terminalId"].as_str() else { continue };
        let send_request = |method| turn.send_request(method, json!({"terminalId": id}));
        let kill = async {
            if is_slow {
                tokio::time::sleep(Duration::from_millis(200)).await;
                _ = send_request("terminal/kill").await;
            }
        };
        _ = tokio::join!(send_request("terminal/wait_for_exit"), kill);
        _ = send_request("terminal/output").await;
        _ = send_request("terminal/output").await;
        // Send `terminal/release` even if the turn is cancelled.
        let release = turn.start_request("terminal/release", json!({"terminalId": id}));
        _ = turn.cancel.run_until_cancelled(release.wait_for_response()).await;
    }
}
