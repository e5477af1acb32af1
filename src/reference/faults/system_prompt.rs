//! Faults in the handling of the client's system prompt.

use serde_json::{Value, json};

use super::edit::{insert_message, remove_tools};
use super::names::SESSION_NEW;
use super::{ANY, Fault, HookContext};
use crate::reference::json::{remove_member, retain_items};
use crate::reference::rpc::INVALID_PARAMS;

const SYSTEM_PROMPT: &str = "systemPrompt";

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("append-refused", "Advertises system prompts, but rejects the mode `append`")
            .violates(&["system-prompt.text-accepted"])
            .on_client_call(ANY, |params, context| {
                if is_text_append(params) {
                    context.send_error(INVALID_PARAMS, "System prompts are not supported");
                }
            }),
        Fault::new("append-ignored", "Accepts text for its system prompt, and drops it")
            .violates(&["system-prompt.append.applied"])
            .on_client_call(ANY, |params, _| {
                if is_text_append(params) {
                    remove_member(params, SYSTEM_PROMPT);
                }
            }),
        Fault::new("append-as-user", "Sends appended system prompt text to the model as a user message")
            .violates(&["system-prompt.append.system-level"])
            .on_client_call(SESSION_NEW, |_, context| context.state[SYSTEM_PROMPT] = Value::Null)
            .on_client_call(ANY, |params, context| {
                if is_text_append(params) {
                    context.state[SYSTEM_PROMPT] = remove_member(params, SYSTEM_PROMPT).unwrap_or_default();
                }
            })
            .on_model_request(|body, context| {
                if let Some(content) = context.state[SYSTEM_PROMPT].get("content") {
                    insert_message(body, json!({"role": "user", "content": content}));
                }
            }),
        Fault::new("unknown-mode-appends", "Treats a system prompt of an unknown mode as `append`")
            .violates(&["system-prompt.unsupported-mode.errors"])
            .on_client_call(ANY, |params, _| {
                if let Some(mode) =
                    params.pointer_mut("/systemPrompt/mode").filter(|mode| *mode != "override")
                {
                    *mode = json!("append");
                }
            }),
        Fault::new("system-image-dropped", "Silently drops the non-text blocks of a system prompt")
            .violates(&["system-prompt.unsupported-content.errors"])
            .on_client_call(ANY, |params, _| {
                if let Some(prompt) = params.get_mut(SYSTEM_PROMPT) {
                    retain_items(prompt, "content", |block| block["type"] == "text");
                }
            }),
        Fault::new("refused-session-stored", "Stores a session before it checks the system prompt")
            .violates(&["system-prompt.error.no-session"])
            .on_error(SESSION_NEW, |_, context| {
                let mut setup = context.params().clone();
                if remove_member(&mut setup, SYSTEM_PROMPT).is_some() {
                    context.state["unannounced"] = json!(true);
                    context.inject_request(SESSION_NEW, setup);
                }
            })
            .on_update("available_commands_update", |_, context| {
                if context.state["unannounced"].take() == true {
                    context.discard_frame();
                }
            }),
        Fault::new("override-appends", "Treats the system prompt mode `override` as `append`")
            .violates(&["system-prompt.override.replaces"])
            .on_client_call(ANY, |params, _| {
                if params[SYSTEM_PROMPT]["mode"] == "override" {
                    params[SYSTEM_PROMPT]["mode"] = json!("append");
                }
            }),
        Fault::new("override-drops-shell", "Removes the shell tool when the system prompt is overridden")
            .violates(&["system-prompt.override.keeps-tools"])
            .on_client_call(SESSION_NEW, record_mode)
            .on_model_request(|body, context| {
                if context.state["mode"] == "override" {
                    remove_tools(body, "run_command");
                }
            }),
        Fault::new("override-drops-tools", "Removes all tools when the system prompt is overridden")
            .violates(&["system-prompt.override.keeps-tools"])
            .on_client_call(SESSION_NEW, record_mode)
            .on_model_request(|body, context| {
                if context.state["mode"] == "override" {
                    remove_member(body, "tools");
                }
            }),
    ]
}

fn record_mode(params: &mut Value, context: &mut HookContext) {
    context.state["mode"] = params[SYSTEM_PROMPT]["mode"].clone();
}

/// Whether `params` appends only text blocks. Separate rules cover other modes and block types.
fn is_text_append(params: &Value) -> bool {
    let blocks = params[SYSTEM_PROMPT]["content"].as_array();
    params[SYSTEM_PROMPT]["mode"] == "append"
        && blocks.is_some_and(|blocks| blocks.iter().all(|block| block["type"] == "text"))
}
