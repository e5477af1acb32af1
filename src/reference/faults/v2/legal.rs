//! Legal variations: unusual behaviour that version 2 allows, and that must cause no finding.

use serde_json::{Value, json};

use crate::reference::faults::names::{INITIALIZE, MESSAGE_CHUNK, PROMPT, SESSION_CLOSE};
use crate::reference::faults::{Fault, HookContext};
use crate::reference::json::as_str_or_empty;
use crate::reference::rpc::{self, Error};
use crate::reference::text::build_text_block;

pub fn build_faults() -> Vec<Fault> {
    vec![
        build_late_response_variation(),
        build_repetition_variation(),
        build_upserts_only_variation(),
        build_v2_only_variation(),
    ]
}

fn build_late_response_variation() -> Fault {
    // Uses a fixed delay: with a slow model, waiting for `idle` would delay the response too long.
    Fault::new("late-response", "Sends a prompt's response after the echo, the output and `idle`")
        .on_result(PROMPT, |_, context| context.delay_frame(60))
}

fn build_repetition_variation() -> Fault {
    Fault::new(
        "repeats-itself",
        "Repeats `idle` with the previous stop reason, and streamed text as an upsert",
    )
    .on_update(MESSAGE_CHUNK, |chunk, context| {
        *context.session_state_mut("streamed") = build_cumulative_upsert(chunk, context)
    })
    .on_update("agent_message", reset_message_text)
    .on_state("idle", |idle, context| {
        if let upsert @ Value::Object(_) = context.session_state_mut("streamed").take()
            && idle["stopReason"].is_string()
        {
            context.send_update(upsert);
        }
        *context.session_state_mut("idle") = idle.clone();
        context.send_update_after(idle.clone());
    })
    .on_state("running", |_, context| *context.session_state_mut("idle") = Value::Null)
    .on_client_call(SESSION_CLOSE, |_, context| *context.session_state_mut("idle") = Value::Null)
    .on_result(PROMPT, |_, context| {
        if let idle @ Value::Object(_) = context.session_state("idle").clone() {
            context.send_update_after(idle);
        }
    })
}

fn build_upserts_only_variation() -> Fault {
    Fault::new("upserts-only", "Streams by resending the full message as an upsert instead of chunks")
        .on_update("agent_message", reset_message_text)
        .on_update(MESSAGE_CHUNK, |chunk, context| *chunk = build_cumulative_upsert(chunk, context))
}

fn build_v2_only_variation() -> Fault {
    Fault::new("v2-only", "Rejects `initialize` with protocol version 1").on_client_call(
        INITIALIZE,
        |params, context| {
            if let Some(requested @ 0..2) = params["protocolVersion"].as_u64() {
                context.send_frame(rpc::build_response(
                    context.id(),
                    Err(Error::unsupported_version(requested, &[2])),
                ));
                context.discard_frame();
            }
        },
    )
}

/// Builds an upsert with the text of `chunk` appended to all earlier chunks of the same `messageId`.
fn build_cumulative_upsert(chunk: &Value, context: &mut HookContext) -> Value {
    let message_text = context.session_state_mut(as_str_or_empty(&chunk["messageId"]));
    *message_text =
        json!([as_str_or_empty(message_text), as_str_or_empty(&chunk["content"]["text"])].concat());
    let content = build_text_block(as_str_or_empty(message_text));
    json!({"sessionUpdate": "agent_message", "messageId": chunk["messageId"], "content": [content]})
}

fn reset_message_text(upsert: &mut Value, context: &mut HookContext) {
    *context.session_state_mut(as_str_or_empty(&upsert["messageId"])) = upsert["content"][0]["text"].clone();
}
