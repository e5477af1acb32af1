//! Faults in reporting a diff, and in cancelling one tool call or terminal.

use serde_json::json;

use crate::reference::faults::Fault;
use crate::reference::faults::edit::send_method_not_found;
use crate::reference::faults::names::TOOL_CALL_UPDATE;
use crate::reference::json::{iter_objects_mut, remove_member};

const CANCEL_CALL: &str = "tool_call/cancel";
const CANCEL_TERMINAL: &str = "terminal/cancel";

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("diff-without-patch", "Omits `patch` from the diff of a text file")
            .violates(&["tool.diff.patch.provided"])
            .on_update(TOOL_CALL_UPDATE, |update, _| {
                for item in iter_objects_mut(update, "content") {
                    remove_member(item, "patch");
                }
            }),
        Fault::new("every-write-is-an-add", "Reports the operation `add` for an overwritten file")
            .violates(&["tool.diff.truthful"])
            .on_update(TOOL_CALL_UPDATE, |update, _| {
                for diff in iter_objects_mut(update, "content").filter(|item| item["type"] == "diff") {
                    diff["changes"][0]["operation"] = json!("add");
                }
            }),
        Fault::new(
            "call-cancel-missing",
            "Advertises `cancel` on a tool call, but responds to it with -32601",
        )
        .violates(&["tool.cancel.confirmed"])
        .on_client_call(CANCEL_CALL, send_method_not_found),
        Fault::new(
            "terminal-cancel-missing",
            "Advertises `cancel` on a terminal, but responds to it with -32601",
        )
        .violates(&["display-terminal.cancel.confirmed"])
        .on_client_call(CANCEL_TERMINAL, send_method_not_found),
        Fault::new("call-cancel-ends-work", "Cancels the entire turn on `tool_call/cancel`")
            .violates(&["tool.cancel.rest-continues", "prompt.stop.cancelled-has-cause"])
            .on_result(CANCEL_CALL, |_, context| {
                context.cancel_session(context.params()["sessionId"].clone())
            }),
        Fault::new("cancels-unknown-call", "Accepts `tool_call/cancel` for an unknown tool call")
            .violates(&["tool.cancel.invalid-rejected"])
            .on_error(CANCEL_CALL, |_, context| context.send_result(json!({}))),
        Fault::new("cancels-unknown-terminal", "Accepts `terminal/cancel` for an unknown terminal")
            .violates(&["display-terminal.cancel.invalid-rejected"])
            .on_error(CANCEL_TERMINAL, |_, context| context.send_result(json!({}))),
    ]
}
