//! Message builders and JSON transformations that several fault modules share.

use std::path::Path;

use serde_json::{Value, json};

use super::HookContext;
use super::names::{MESSAGE_CHUNK, PROMPT};
use crate::reference::json::{as_str_or_empty, retain_items};
use crate::reference::rpc::{self, INTERNAL_ERROR, METHOD_NOT_FOUND};
use crate::reference::text::build_text_block;

/// Inserts `message` directly after the system message of the model request `body`.
pub fn insert_message(body: &mut Value, message: Value) {
    if let Some(messages) = body["messages"].as_array_mut() {
        messages.insert(messages.len().min(1), message);
    }
}

/// Removes the tools whose names start or end with `affix` from the model request `body`.
pub fn remove_tools(body: &mut Value, affix: &str) {
    retain_items(body, "tools", |tool| {
        let name = as_str_or_empty(&tool["function"]["name"]);
        !name.starts_with(affix) && !name.ends_with(affix)
    });
}

/// Sets the client capability at the key path `capability` to `value` in the `params` of `initialize`.
pub fn set_client_capability(params: &mut Value, capability: &[&str], value: Value) {
    let slot = capability.iter().fold(&mut params["clientCapabilities"], |parent, key| {
        if !parent.is_object() {
            *parent = json!({});
        }
        &mut parent[key]
    });
    *slot = value;
}

/// Removes the messages between the system message and the latest prompt from the model request `body`.
pub fn remove_history(body: &mut Value) {
    if let Some(messages) = body["messages"].as_array_mut()
        && let Some(prompt_index @ 1..) = messages.iter().rposition(|message| message["role"] == "user")
    {
        messages.drain(1..prompt_index);
    }
}

/// Builds an `agent_message_chunk` update with `text`.
pub fn build_message_chunk(text: &str) -> Value {
    json!({"sessionUpdate": MESSAGE_CHUNK, "content": build_text_block(text)})
}

/// Builds the response to the prompt request `id`, with the stop reason `reason`.
pub fn build_stop_response(id: &Value, reason: &str) -> Value {
    rpc::build_response(id, Ok(json!({"stopReason": reason})))
}

pub fn replace_stop_reason(result: &mut Value, from: &str, to: &str) {
    if result["stopReason"] == from {
        result["stopReason"] = json!(to);
    }
}

/// Builds the permission result that selects `option_id`.
pub fn build_selected_outcome(option_id: &str) -> Value {
    json!({"outcome": {"outcome": "selected", "optionId": option_id}})
}

/// Replaces the `path` member of `object` with its file name.
pub fn make_path_relative(object: &mut Value) {
    if let Some(name) = object["path"].as_str().and_then(|path| Path::new(path).file_name()) {
        object["path"] = json!(name.to_string_lossy());
    }
}

/// Changes the code of `error` to -32603 (internal error) if it equals `code`.
pub fn convert_to_internal_error(error: &mut Value, code: i64) {
    if error["code"] == code {
        error["code"] = json!(INTERNAL_ERROR);
    }
}

/// Responds to the current request with -32603 if any `session/prompt` is pending.
pub fn reject_during_turn(_: &mut Value, context: &mut HookContext) {
    if context.is_pending(PROMPT) {
        context.send_error(INTERNAL_ERROR, "The session is busy");
    }
}

pub fn send_method_not_found(_: &mut Value, context: &mut HookContext) {
    context.send_error(METHOD_NOT_FOUND, "Method not found");
}
