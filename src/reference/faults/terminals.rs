//! Faults that violate the `terminals` page of the specification.

use serde_json::json;

use super::edit::set_client_capability;
use super::names::{INITIALIZE, TERMINAL_KILL, TERMINAL_RELEASE, TOOL_CALL_UPDATE};
use super::state::{track_cancels, was_cancelled};
use super::{ANY, Fault};
use crate::reference::json::remove_member;

const CREATE: &str = "terminal/create";

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("assumes-terminals", "Calls `terminal/create` without the client capability")
            .violates(&["terminal.needs-capability"])
            .on_client_call(INITIALIZE, |params, _| {
                set_client_capability(params, &["terminal"], json!(true))
            }),
        Fault::new("shell-line-as-command", "Puts the entire shell command line in `command`")
            .violates(&["terminal.create.program"])
            .on_call(CREATE, |params, _| {
                params["command"] = remove_member(params, "args").unwrap_or_default()[1].clone()
            }),
        Fault::new("loses-command-output", "Sends the model a command's exit status without its output")
            .violates(&["terminal.output.to-model"])
            .on_client_result("terminal/output", |result, _| result["output"] = json!("")),
        Fault::new("leaks-finished-terminal", "Releases a terminal only if its turn is cancelled")
            .violates(&["terminal.release.always"])
            .with_hooks(track_cancels)
            .on_call(TERMINAL_RELEASE, |_, context| {
                if !was_cancelled(context) {
                    context.send_result(json!({}));
                }
            }),
        Fault::new("leaks-killed-terminal", "Does not release a terminal that it has killed")
            .violates(&["terminal.release.after-kill"])
            .on_call(TERMINAL_KILL, |_, context| *context.session_state_mut("killed") = json!(true))
            .on_call(TERMINAL_RELEASE, |_, context| {
                if context.session_state_mut("killed").take() == true {
                    context.send_result(json!({}));
                }
            }),
        Fault::new("cancel-abandons-terminal", "Neither kills nor releases a cancelled terminal")
            .violates(&["terminal.release.after-cancel", "prompt.cancel.stops-tools"])
            .with_hooks(track_cancels)
            .on_call(ANY, |_, context| {
                if matches!(context.method(), TERMINAL_KILL | TERMINAL_RELEASE) && was_cancelled(context) {
                    context.send_result(json!({}));
                }
            }),
        Fault::new("null-exit-code-crashes", "Exits when a command's `exitCode` is null after a signal")
            .violates(&["terminal.exit.nullable-fields"])
            .on_client_result("terminal/wait_for_exit", |status, context| {
                context.crash_process_if(status["exitCode"].is_null())
            }),
        Fault::new("terminal-error-crashes", "Exits on an error response to `terminal/create`")
            .violates(&["terminal.error.survived"])
            .on_client_error(CREATE, |_, context| context.crash_process()),
        Fault::new("embeds-released-terminal", "Embeds a terminal in a tool call only after releasing it")
            .violates(&["terminal.embed.before-release"])
            .on_update(TOOL_CALL_UPDATE, |update, context| {
                if update["content"][0]["type"] == "terminal" {
                    context.hold_frame();
                }
            })
            .on_call(TERMINAL_RELEASE, |_, context| context.release_held_frames()),
    ]
}
