//! Faults in the `running`, `requires_action` and `idle` state transitions.

use serde_json::{Value, json};

use crate::reference::faults::Fault;
use crate::reference::faults::edit::replace_stop_reason;
use crate::reference::faults::names::{MESSAGE_CHUNK, PERMISSION, PROMPT, TOOL_CALL_UPDATE};
use crate::reference::faults::state::{append_chunk_text, is_busy, track_busy_state};
use crate::reference::ids;
use crate::reference::json::{as_str_or_empty, remove_member};
use crate::reference::text::build_text_block;

pub fn build_faults() -> Vec<Fault> {
    [build_start_faults(), build_requires_action_faults(), build_idle_faults(), build_output_faults()]
        .into_iter()
        .flatten()
        .collect()
}

fn build_start_faults() -> Vec<Fault> {
    vec![
        Fault::new("running-at-first-word", "Reports `running` only after the first model output")
            .violates(&["state.active-on-start"])
            .on_state("running", |_, context| context.hold_frame())
            .on_update(MESSAGE_CHUNK, |_, context| context.release_held_frames())
            .on_update("session_info_update", |_, context| context.release_held_frames()),
        Fault::new("command-without-states", "Reports no states for a command that needs no model")
            .violates(&["state.local-command"])
            .on_client_call(PROMPT, |params, context| {
                *context.session_state_mut("is_local") =
                    json!(as_str_or_empty(&params["prompt"][0]["text"]).starts_with('/'))
            })
            .on_update("state_update", |_, context| {
                context.discard_frame_if(context.session_state("is_local") == true)
            }),
    ]
}

fn build_requires_action_faults() -> Vec<Fault> {
    vec![
        Fault::new("never-requires-action", "Stays `running` while it waits for the user")
            .violates(&["state.requires-action.reported"])
            .on_state("requires_action", |_, context| context.discard_frame()),
        Fault::new("stays-in-requires-action", "Does not report `running` after the user responds")
            .violates(&["state.requires-action.left"])
            .on_state("requires_action", |_, context| {
                *context.session_state_mut("has_required_action") = json!(true)
            })
            .on_state("running", |_, context| {
                context.discard_frame_if(context.session_state("has_required_action") == true)
            })
            .on_state("idle", |_, context| *context.session_state_mut("has_required_action") = json!(false)),
    ]
}

fn build_idle_faults() -> Vec<Fault> {
    vec![
        Fault::new("no-idle-after-tools", "Never reports `idle` for a turn that has a tool call")
            .violates(&["prompt.ends-when-model-done"])
            .on_update(TOOL_CALL_UPDATE, |_, context| {
                *context.session_state_mut("has_tool_call") = json!(true)
            })
            .on_state("idle", |idle, context| {
                if context.session_state_mut("has_tool_call").take() == true
                    && idle["stopReason"] == "end_turn"
                {
                    context.discard_frame();
                }
            }),
        Fault::new("no-idle-after-failure", "Never reports `idle` after the provider has failed")
            .violates(&["prompt.model-failure.answered"])
            .on_state("idle", |idle, context| context.discard_frame_if(idle["stopReason"] == "error")),
        Fault::new(
            "stuck-after-rejection",
            "Sends no updates, including `idle`, after a permission rejection",
        )
        .violates(&["state.idle-on-end"])
        .on_client_result(PERMISSION, |result, context| {
            context.discard_frame_if(as_str_or_empty(&result["outcome"]["optionId"]).starts_with("reject"))
        }),
        Fault::new("child-idle-not-mirrored", "Reports a child's `idle` only in the child's own session")
            .violates(&["subagent.state.mirrored"])
            .on_update("subagent_update", |update, context| {
                context.discard_frame_if(update["state"]["state"] == "idle")
            }),
        Fault::new("failure-as-end-turn", "Reports `end_turn` after the provider has failed")
            .violates(&["prompt.stop.error"])
            .on_state("idle", |idle, _| {
                replace_stop_reason(idle, "error", "end_turn");
                remove_member(idle, "error");
            }),
        Fault::new("truncation-as-end-turn", "Reports `end_turn` for truncated model output")
            .violates(&["prompt.stop.max-tokens"])
            .on_state("idle", |idle, _| replace_stop_reason(idle, "max_tokens", "end_turn")),
    ]
}

fn build_output_faults() -> Vec<Fault> {
    vec![
        Fault::new("text-after-idle", "Flushes the model's text only after `idle`")
            .violates(&["prompt.output.before-response"])
            .with_hooks(track_busy_state)
            .on_update(MESSAGE_CHUNK, |_, context| {
                if is_busy(context) {
                    context.hold_frame();
                }
            })
            .on_state("idle", |_, context| context.release_held_frames()),
        Fault::new(
            "repeats-under-new-id",
            "Sends the full text again after its chunks, with a new `messageId`",
        )
        .violates(&["prompt.output.in-order"])
        .on_state("running", |_, context| *context.session_state_mut("message_text") = Value::Null)
        .on_update(MESSAGE_CHUNK, append_chunk_text)
        .on_state("idle", |idle, context| {
            if let Value::String(message_text) = context.session_state_mut("message_text").take()
                && idle["stopReason"].is_string()
            {
                context.send_update(json!({
                    "sessionUpdate": "agent_message",
                    "messageId": ids::generate_id("message"),
                    "content": [build_text_block(&message_text)],
                }));
            }
        }),
    ]
}
