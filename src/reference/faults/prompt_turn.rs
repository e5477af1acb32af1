//! Faults that violate the `prompt-turn` page of the specification.

use serde_json::{Value, json};

use super::edit::{
    build_message_chunk, build_stop_response, insert_message, remove_history, replace_stop_reason,
};
use super::names::{MESSAGE_CHUNK, PROMPT, SESSION_LOAD, SESSION_NEW, SESSION_RESUME, TOOL_CALL};
use super::state::{append_chunk_text, get_pending_prompt_id, track_turns};
use super::{Fault, HookContext};
use crate::reference::ids;
use crate::reference::json::iter_objects_mut;
use crate::reference::rpc::INTERNAL_ERROR;
use crate::reference::text::build_text_block;

pub fn build_faults() -> Vec<Fault> {
    [
        build_response_faults(),
        build_stop_reason_faults(),
        build_model_input_faults(),
        build_output_faults(),
        build_usage_faults(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn build_response_faults() -> Vec<Fault> {
    vec![
        Fault::new("tool-turn-hangs", "Never responds to a prompt whose turn has a tool call")
            .violates(&["prompt.ends-when-model-done"])
            .on_update(TOOL_CALL, |_, context| *context.session_state_mut("has_tool_call") = json!(true))
            .on_result(PROMPT, |result, context| {
                if context.session_state_mut("has_tool_call").take() == true
                    && result["stopReason"] == "end_turn"
                {
                    context.discard_frame();
                }
            }),
        Fault::new("answers-prompt-at-once", "Responds to a prompt immediately, and then runs the turn")
            .violates(&["prompt.response.not-early"])
            .on_client_call(PROMPT, |_, context| {
                context.send_frame(build_stop_response(context.id(), "end_turn"))
            })
            .on_result(PROMPT, |_, context| context.discard_frame())
            .on_error(PROMPT, |_, context| context.discard_frame()),
        Fault::new("drops-second-prompt", "Ignores a prompt that arrives during a turn")
            .violates(&["prompt.overlap.answered"])
            .on_client_call(PROMPT, |_, context| {
                context.discard_frame_if(!get_pending_prompt_id(context).is_null())
            })
            // Added last, so that the hook above still reads the id of the previous prompt.
            .with_hooks(track_turns),
        Fault::new("model-failure-hangs", "Never responds to a prompt after a provider error")
            .violates(&["prompt.model-failure.answered"])
            .on_error(PROMPT, |error, context| context.discard_frame_if(error["code"] == INTERNAL_ERROR)),
        Fault::new("model-failure-ends-turn", "Returns `end_turn` after a provider error")
            .violates(&["prompt.model-failure.visible"])
            .on_error(PROMPT, |error, context| replace_error_with_stop_reason(error, context, "end_turn")),
        Fault::new("model-failure-stays-busy", "Rejects a session's prompts after a provider error")
            .violates(&["prompt.model-failure.recovers"])
            .on_error(PROMPT, |error, context| {
                *context.session_state_mut("busy") = json!(error["code"] == INTERNAL_ERROR)
            })
            .on_client_call(PROMPT, |_, context| {
                if context.session_state("busy") == true {
                    context.send_error(INTERNAL_ERROR, "A turn is already running");
                }
            }),
    ]
}

fn build_stop_reason_faults() -> Vec<Fault> {
    vec![
        Fault::new("stop-reason-error", "Reports a provider's failure as the stop reason `error`")
            .violates(&["prompt.response.stop-reason"])
            .on_error(PROMPT, |error, context| replace_error_with_stop_reason(error, context, "error")),
        Fault::new("success-as-cancelled", "Returns `cancelled` for a successful turn")
            .violates(&["prompt.stop.cancelled-has-cause"])
            .on_result(PROMPT, |result, _| replace_stop_reason(result, "end_turn", "cancelled")),
        Fault::new("success-as-max-tokens", "Returns `max_tokens` for a successful turn")
            .violates(&["prompt.stop.end-turn"])
            .on_result(PROMPT, |result, _| replace_stop_reason(result, "end_turn", "max_tokens")),
        Fault::new("max-tokens-ends-turn", "Returns `end_turn` for truncated model output")
            .violates(&["prompt.stop.max-tokens"])
            .on_result(PROMPT, |result, _| replace_stop_reason(result, "max_tokens", "end_turn")),
        Fault::new("loop-cap-ends-turn", "Returns `end_turn` when it reaches the model request limit")
            .violates(&["prompt.stop.max-turn-requests"])
            .on_result(PROMPT, |result, _| replace_stop_reason(result, "max_turn_requests", "end_turn")),
        Fault::new("refusal-ends-turn", "Returns `end_turn` for a model refusal")
            .violates(&["prompt.stop.refusal"])
            .on_result(PROMPT, |result, _| replace_stop_reason(result, "refusal", "end_turn")),
    ]
}

fn build_model_input_faults() -> Vec<Fault> {
    vec![
        Fault::new("loses-prompt-text", "Calls the model without the user's text")
            .violates(&["prompt.reaches-model"])
            .on_model_request(|body, _| rewrite_messages(body, "user", "[object Object]")),
        Fault::new("loses-tool-results", "Replaces tool results with \"Done\" in model requests")
            .violates(&["prompt.tool-result.to-model"])
            .on_model_request(|body, _| rewrite_messages(body, "tool", "Done")),
        Fault::new("forgets-history", "Omits earlier turns from model requests")
            .violates(&["prompt.next-turn.keeps-context"])
            // Excludes restored sessions: separate rules cover their context.
            .on_client_call(SESSION_NEW, |_, context| context.state["restored"] = json!(false))
            .on_client_call(SESSION_LOAD, |_, context| context.state["restored"] = json!(true))
            .on_client_call(SESSION_RESUME, |_, context| context.state["restored"] = json!(true))
            .on_model_request(|body, context| {
                if context.state["restored"] == false {
                    remove_history(body);
                }
            }),
        Fault::new("keeps-refused-prompt", "Sends a refused prompt to the model again in the next turn")
            .violates(&["prompt.stop.refusal-drops-turn"])
            .on_result(PROMPT, |result, context| {
                if result["stopReason"] == "refusal" {
                    context.state["refused"] = context.params()["prompt"].clone();
                }
            })
            .on_model_request(|body, context| {
                if let refused @ Value::Array(_) = context.state["refused"].take() {
                    insert_message(body, json!({"role": "user", "content": refused}));
                }
            }),
    ]
}

fn build_output_faults() -> Vec<Fault> {
    vec![
        Fault::new("swallows-answer", "Never sends the model's text")
            .violates(&["prompt.output.reported"])
            .with_hooks(track_turns)
            .on_update(MESSAGE_CHUNK, |_, context| {
                context.discard_frame_if(!get_pending_prompt_id(context).is_null())
            }),
        Fault::new("repeats-answer", "Sends the full text again after its chunks")
            .violates(&["prompt.output.in-order"])
            .on_client_call(PROMPT, |_, context| *context.session_state_mut("message_text") = Value::Null)
            .on_update(MESSAGE_CHUNK, append_chunk_text)
            .on_result(PROMPT, |_, context| {
                if let Value::String(message_text) = context.session_state_mut("message_text").take() {
                    context.send_update(build_message_chunk(&message_text));
                }
            }),
        Fault::new("text-after-response", "Flushes the model's text only after the response")
            .violates(&["prompt.output.before-response"])
            .with_hooks(track_turns)
            .on_update(MESSAGE_CHUNK, |_, context| {
                if !get_pending_prompt_id(context).is_null() {
                    context.hold_frame();
                }
            })
            .on_result(PROMPT, |_, context| context.release_held_frames()),
        Fault::new("echoes-prompt", "Echoes each prompt as a `user_message_chunk`")
            .violates(&["prompt.output.no-echo"])
            .on_client_call(PROMPT, |params, context| {
                if let Some(text) = params["prompt"][0]["text"].as_str() {
                    context.send_update(
                        json!({"sessionUpdate": "user_message_chunk", "content": build_text_block(text)}),
                    );
                }
            }),
        Fault::new("empty-chunks", "Sends the provider's empty last delta as a chunk")
            .violates(&["prompt.output.no-empty-chunks"])
            .on_result(PROMPT, |_, context| context.send_update(build_message_chunk(""))),
        Fault::new("thoughts-as-text", "Sends the model's reasoning as message text")
            .violates(&["prompt.thoughts.separate"])
            .on_update("agent_thought_chunk", |chunk, _| chunk["sessionUpdate"] = json!(MESSAGE_CHUNK)),
        Fault::new("message-id-per-chunk", "Generates a new `messageId` for each chunk")
            .violates(&["message-id.stable"])
            .on_update(MESSAGE_CHUNK, |chunk, _| chunk["messageId"] = json!(ids::generate_id("message"))),
        Fault::new("one-message-id", "Uses the same `messageId` for all messages")
            .violates(&["message-id.unique"])
            .on_update(MESSAGE_CHUNK, |chunk, _| chunk["messageId"] = json!("message")),
    ]
}

fn build_usage_faults() -> Vec<Fault> {
    vec![
        Fault::new("usage-null", "Reports a null `used` when the provider returns no usage")
            .violates(&["usage.shape"])
            .on_update("usage_update", |_, context| *context.session_state_mut("has_usage") = json!(true))
            .on_result(PROMPT, |_, context| {
                if context.session_state_mut("has_usage").take().is_null() {
                    context
                        .send_update(json!({"sessionUpdate": "usage_update", "used": null, "size": 200_000}));
                }
            }),
        Fault::new("cost-counts-down", "Reports the remaining budget as the cost")
            .violates(&["usage.cost.cumulative"])
            .on_update("usage_update", |usage, _| {
                usage["cost"]["amount"] = json!(100.0 - usage["cost"]["amount"].as_f64().unwrap_or_default());
            }),
    ]
}

fn replace_error_with_stop_reason(error: &Value, context: &mut HookContext, reason: &str) {
    if error["code"] == INTERNAL_ERROR {
        context.send_result(json!({"stopReason": reason}));
    }
}

fn rewrite_messages(body: &mut Value, role: &str, content: &str) {
    for message in iter_objects_mut(body, "messages").filter(|message| message["role"] == role) {
        message["content"] = json!(content);
    }
}
