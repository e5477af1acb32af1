//! State tracking that several fault modules share. Pass a `track_` function to [`Fault::with_hooks`].

use serde_json::{Value, json};

use super::names::{CANCEL, PROMPT};
use super::{ANY, Fault, HookContext};
use crate::reference::json::as_str_or_empty;

/// Adds the hooks that [`get_pending_prompt_id`] requires.
pub fn track_turns(fault: Fault) -> Fault {
    fault
        .on_client_call(PROMPT, |_, context| *context.session_state_mut("prompt") = context.id().clone())
        .on_result(PROMPT, |_, context| *context.session_state_mut("prompt") = Value::Null)
        .on_error(PROMPT, |_, context| *context.session_state_mut("prompt") = Value::Null)
}

/// Returns the request id of the session's pending prompt, or null.
pub fn get_pending_prompt_id(context: &HookContext) -> Value {
    context.session_state("prompt").clone()
}

/// Adds the hooks for [`was_cancelled`], and stores the status of the unfinished tool call under `call`.
pub fn track_cancels(fault: Fault) -> Fault {
    track_turns(fault)
        .on_client_call(PROMPT, |_, context| {
            *context.session_state_mut("cancelled") = json!(false);
            *context.session_state_mut("call") = Value::Null;
        })
        .on_client_call(CANCEL, |_, context| *context.session_state_mut("cancelled") = json!(true))
        .on_update(ANY, |update, context| match update["status"].as_str() {
            _ if was_cancelled(context) || update["toolCallId"].is_null() => {}
            Some(status @ ("pending" | "in_progress")) => *context.session_state_mut("call") = json!(status),
            Some(_) => *context.session_state_mut("call") = Value::Null,
            None => {}
        })
}

/// Whether the session's latest turn received `session/cancel`. A separate rule covers `session/close`.
pub fn was_cancelled(context: &HookContext) -> bool {
    context.session_state("cancelled") == true
}

/// Adds the hooks for [`is_busy`].
pub fn track_busy_state(fault: Fault) -> Fault {
    fault
        .on_state("running", |_, context| *context.session_state_mut("busy") = json!(true))
        .on_state("idle", |_, context| *context.session_state_mut("busy") = json!(false))
}

pub fn is_busy(context: &HookContext) -> bool {
    context.session_state("busy") == true
}

/// Appends the text of `chunk` to the session state under `message_text`.
pub fn append_chunk_text(chunk: &mut Value, context: &mut HookContext) {
    let message_text = context.session_state_mut("message_text");
    *message_text =
        json!([as_str_or_empty(message_text), as_str_or_empty(&chunk["content"]["text"])].concat());
}

/// Stores the `requestId` of a `$/cancel_request` in the state under `cancelled_id`.
pub fn record_cancelled_id(params: &mut Value, context: &mut HookContext) {
    context.state["cancelled_id"] = params["requestId"].clone();
}
