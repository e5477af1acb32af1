//! Faults that violate the rules for `session/cancel` and `$/cancel_request`.

use serde_json::json;

use super::Fault;
use super::edit::{build_message_chunk, build_selected_outcome, replace_stop_reason};
use super::names::{
    CANCEL, CANCEL_REQUEST, PERMISSION, PROMPT, SESSION_NEW, TERMINAL_KILL, TERMINAL_RELEASE,
    TOOL_CALL_UPDATE,
};
use super::state::{get_pending_prompt_id, record_cancelled_id, track_cancels, track_turns, was_cancelled};
use crate::reference::json::push_item;
use crate::reference::rpc::INTERNAL_ERROR;

pub fn build_faults() -> Vec<Fault> {
    [
        build_response_faults(),
        build_running_turn_faults(),
        build_next_turn_faults(),
        build_cancel_request_faults(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn build_response_faults() -> Vec<Fault> {
    vec![
        Fault::new("cancel-ends-turn", "Ends a cancelled turn with the stop reason `end_turn`")
            .violates(&["prompt.cancel.stop-reason"])
            .with_hooks(track_cancels)
            .on_result(PROMPT, |result, context| {
                // A separate rule covers a pending permission request.
                if was_cancelled(context) && context.session_state("call") != "pending" {
                    replace_stop_reason(result, "cancelled", "end_turn");
                }
            }),
        Fault::new("cancel-as-error", "Ends a cancelled turn with the error -32603")
            .violates(&["prompt.cancel.not-an-error"])
            .with_hooks(track_cancels)
            .on_result(PROMPT, |_, context| {
                if was_cancelled(context) {
                    context.send_error(INTERNAL_ERROR, "The request was aborted");
                }
            }),
        Fault::new("text-after-cancel", "Sends more text after the response to a cancelled prompt")
            .violates(&["prompt.cancel.updates-before-response"])
            .with_hooks(track_cancels)
            .on_result(PROMPT, |_, context| {
                if was_cancelled(context) {
                    context.send_update_after(build_message_chunk("Interrupted."));
                }
            }),
        Fault::new(
            "cancel-as-rejection",
            "Treats a cancel during a permission request as a rejection, and continues",
        )
        .violates(&["prompt.cancel.during-permission"])
        .with_hooks(track_cancels)
        .on_client_call(CANCEL, |_, context| {
            context.discard_frame_if(context.session_state("call") == "pending")
        })
        .on_client_result(PERMISSION, |result, _| {
            if result["outcome"]["outcome"] == "cancelled" {
                *result = build_selected_outcome("reject_once");
            }
        }),
    ]
}

fn build_running_turn_faults() -> Vec<Fault> {
    vec![
        Fault::new("cancel-waits-for-model", "Waits for the model to finish before it returns `cancelled`")
            .violates(&["prompt.cancel.stops-model"])
            .with_hooks(track_cancels)
            .on_client_call(CANCEL, |_, context| {
                context.discard_frame_if(
                    context.session_state("call").is_null() && !get_pending_prompt_id(context).is_null(),
                )
            })
            .on_result(PROMPT, |result, context| {
                if was_cancelled(context) {
                    result["stopReason"] = json!("cancelled");
                }
            }),
        Fault::new("cancel-waits-for-command", "Handles a cancel only after the running command exits")
            .violates(&["prompt.cancel.stops-tools"])
            .with_hooks(track_cancels)
            .on_client_call(CANCEL, |_, context| {
                context.discard_frame_if(context.session_state("call") == "in_progress")
            })
            .on_update(TOOL_CALL_UPDATE, |update, context| {
                if update["status"] == "completed" && was_cancelled(context) {
                    context.cancel_session(context.params()["sessionId"].clone());
                }
            }),
        Fault::new("cancel-spares-command", "Does not kill the command of a cancelled turn")
            .violates(&["prompt.cancel.stops-tools"])
            .on_call(CANCEL_REQUEST, |_, context| context.discard_frame())
            .on_call(TERMINAL_KILL, |_, context| context.send_result(json!({})))
            .on_call("terminal/wait_for_exit", |_, context| context.state["running"] = json!(true))
            .on_call(TERMINAL_RELEASE, |_, context| {
                if context.state["running"] == true {
                    context.hold_frame();
                }
            })
            .on_client_result("terminal/wait_for_exit", |_, context| {
                context.state["running"] = json!(false);
                context.release_held_frames();
            }),
        Fault::new("cancel-hits-all-sessions", "Applies `session/cancel` to all sessions")
            .violates(&["prompt.cancel.scoped-to-session"])
            .on_result(SESSION_NEW, |result, context| {
                push_item(&mut context.state, "sessions", result["sessionId"].clone())
            })
            .on_client_call(CANCEL, |_, context| {
                for id in context.state["sessions"].as_array().cloned().unwrap_or_default() {
                    context.cancel_session(id);
                }
            }),
    ]
}

fn build_next_turn_faults() -> Vec<Fault> {
    vec![
        Fault::new("cancel-loses-session", "Rejects a session's prompts after a cancelled turn")
            .violates(&["prompt.cancel.session-reusable"])
            .with_hooks(track_cancels)
            .on_result(PROMPT, |_, context| {
                *context.session_state_mut("lost") = json!(was_cancelled(context))
            })
            .on_client_call(PROMPT, |_, context| {
                if context.session_state("lost") == true {
                    context.send_error(INTERNAL_ERROR, "The session was aborted");
                }
            }),
        Fault::new("cancel-flag-sticks", "Applies a cancel received while idle to the next turn")
            .violates(&["prompt.cancel.idle-harmless"])
            .with_hooks(track_turns)
            .on_client_call(CANCEL, |_, context| {
                *context.session_state_mut("flag") = json!(get_pending_prompt_id(context).is_null())
            })
            .on_result(PROMPT, |result, context| {
                if context.session_state_mut("flag").take() == true {
                    result["stopReason"] = json!("cancelled");
                }
            }),
    ]
}

fn build_cancel_request_faults() -> Vec<Fault> {
    vec![
        Fault::new(
            "unknown-cancel-crashes",
            "Exits when `$/cancel_request` has any id but the latest prompt's",
        )
        .violates(&["cancel-request.unknown-id-harmless"])
        .on_client_call(PROMPT, |_, context| context.state["prompt"] = context.id().clone())
        .on_client_call(CANCEL_REQUEST, |params, context| {
            context.crash_process_if(params["requestId"] != context.state["prompt"])
        }),
        Fault::new(
            "withdrawn-prompt-fails",
            "Responds with -32603 to a prompt cancelled by `$/cancel_request`",
        )
        .violates(&["cancel-request.still-answered"])
        .on_client_call(CANCEL_REQUEST, record_cancelled_id)
        .on_result(PROMPT, |_, context| {
            if context.state["cancelled_id"] == *context.id() {
                context.send_error(INTERNAL_ERROR, "The request was aborted");
            }
        }),
        Fault::new("cancels-by-string-id", "Sends a numeric `requestId` as a string in `$/cancel_request`")
            .violates(&["cancel-request.outgoing.own-id"])
            .on_call(CANCEL_REQUEST, |params, _| {
                params["requestId"] = json!(params["requestId"].to_string())
            }),
    ]
}
