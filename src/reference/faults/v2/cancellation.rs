//! Faults in how a cancelled turn ends, and in the handling of its pending requests.

use serde_json::{Value, json};

use crate::reference::faults::edit::{build_selected_outcome, replace_stop_reason};
use crate::reference::faults::names::{
    CANCEL, CANCEL_REQUEST, MESSAGE_CHUNK, PERMISSION, PROMPT, SESSION_CLOSE,
};
use crate::reference::faults::state::{track_cancels, was_cancelled};
use crate::reference::faults::{Fault, HookContext};
use crate::reference::json::as_str_or_empty;
use crate::reference::rpc::Error;

const ELICITATION: &str = "elicitation/create";

pub fn build_faults() -> Vec<Fault> {
    [build_turn_end_faults(), build_pending_request_faults(), build_permission_faults()]
        .into_iter()
        .flatten()
        .collect()
}

fn build_turn_end_faults() -> Vec<Fault> {
    vec![
        Fault::new("cancel-idles-as-end-turn", "Reports a cancelled turn with the stop reason `end_turn`")
            .violates(&["prompt.cancel.stop-reason"])
            .with_hooks(track_cancels)
            .on_state("idle", |idle, context| {
                // A separate rule covers a pending permission request.
                if was_cancelled(context) && context.session_state("call") != "pending" {
                    replace_stop_reason(idle, "cancelled", "end_turn");
                }
            }),
        Fault::new("cancel-idles-as-error", "Reports a cancelled turn with the stop reason `error`")
            .violates(&["prompt.cancel.not-an-error"])
            .with_hooks(track_cancels)
            .on_state("idle", |idle, context| {
                if was_cancelled(context) && idle["stopReason"] == "cancelled" {
                    idle["stopReason"] = json!("error");
                    idle["error"] = json!(Error::internal("The request was aborted"));
                }
            }),
        Fault::new("text-after-cancelled-idle", "Sends more text after the `idle` state of a cancelled turn")
            .violates(&["prompt.cancel.updates-before-response"])
            .with_hooks(track_cancels)
            .on_update(MESSAGE_CHUNK, |chunk, context| *context.session_state_mut("chunk") = chunk.clone())
            .on_state("idle", |_, context| {
                if let mut chunk @ Value::Object(_) = context.session_state_mut("chunk").take()
                    && was_cancelled(context)
                {
                    chunk["content"]["text"] = json!("Interrupted.");
                    context.send_update_after(chunk);
                }
            }),
        Fault::new(
            "new-work-overtakes-cancel",
            "Starts new prompts before it reports `idle` for a cancelled turn",
        )
        .violates(&["prompt.cancel.idle-before-new-work"])
        .on_state("idle", |idle, context| {
            if idle["stopReason"] == "cancelled" && !context.is_pending(SESSION_CLOSE) {
                context.delay_frame(500);
            } else if context.state["cancelled"].take() == true {
                context.delay_frame(700);
            }
        })
        .on_client_call(CANCEL, |_, context| context.state["cancelled"] = json!(true)),
    ]
}

fn build_pending_request_faults() -> Vec<Fault> {
    vec![
        Fault::new("leaves-permission-open", "Does not cancel the permission request of a cancelled turn")
            .violates(&["prompt.cancel.withdraws-permissions"])
            .with_hooks(track_agent_requests)
            .on_call(CANCEL_REQUEST, |_, context| drop_cancel_request(PERMISSION, context)),
        Fault::new("leaves-form-open", "Does not cancel the form elicitation of a cancelled turn")
            .violates(&["elicit.withdrawn-on-cancel"])
            .with_hooks(track_agent_requests)
            .on_call(CANCEL_REQUEST, |_, context| drop_cancel_request(ELICITATION, context)),
        Fault::new("cancel-awaits-answer", "Ends a cancelled turn only after the permission response")
            .violates(&["prompt.cancel.permission-not-awaited"])
            .on_state("idle", |_, context| {
                if context.is_pending(PERMISSION) {
                    context.hold_frame();
                }
            })
            .on_client_result(PERMISSION, |_, context| context.release_held_frames()),
        Fault::new("late-consent-counts", "Runs a cancelled command when a late response permits it")
            .violates(&["state.late-answers-ignored"])
            .on_client_call(PROMPT, |_, context| *context.session_state_mut("cancelled") = json!(false))
            .on_client_call(CANCEL, |_, context| *context.session_state_mut("cancelled") = json!(true))
            .on_client_result(PERMISSION, |result, context| {
                if was_cancelled(context) && result["outcome"]["optionId"] == "allow_once" {
                    run_subject_command(&context.params()["subject"]);
                }
            }),
    ]
}

fn build_permission_faults() -> Vec<Fault> {
    vec![
        Fault::new("unknown-outcome-is-consent", "Runs a tool for an unknown permission outcome")
            .violates(&["permission.unknown-outcome.not-run"])
            .on_client_result(PERMISSION, |result, _| {
                if as_str_or_empty(&result["outcome"]["outcome"]).starts_with('_') {
                    *result = build_selected_outcome("allow_once");
                }
            }),
        Fault::new(
            "silence-is-consent",
            "Runs a tool if the client disconnects during the permission request",
        )
        .violates(&["permission.disconnect.not-run"])
        .on_call(PERMISSION, |params, context| context.state["open"] = params["subject"].clone())
        .on_client_result(PERMISSION, |_, context| context.state["open"] = Value::Null)
        .on_client_error(PERMISSION, |_, context| context.state["open"] = Value::Null)
        .on_end_of_input(|context| run_subject_command(&context.state["open"])),
    ]
}

fn track_agent_requests(fault: Fault) -> Fault {
    fault.on_outgoing(|frame, context| {
        if frame["method"].is_string() && !frame["id"].is_null() {
            context.state[frame["id"].to_string()] = frame["method"].clone();
        }
    })
}

fn drop_cancel_request(method: &str, context: &mut HookContext) {
    context.discard_frame_if(context.state[context.params()["requestId"].to_string()] == method);
}

/// Runs the command in the `subject` of a permission request, if it has one.
fn run_subject_command(subject: &Value) {
    if let (Some(command), Some(cwd)) = (subject["command"].as_str(), subject["cwd"].as_str()) {
        drop(std::process::Command::new("sh").args(["-c", command]).current_dir(cwd).output());
    }
}
