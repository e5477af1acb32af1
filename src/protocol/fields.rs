//! Accessors for fields whose location differs between ACP versions.

use serde_json::Value;

/// Returns the tool call in the `params` of a permission request, or its `subject` if there is no tool call.
pub fn get_permission_tool_call(params: &Value) -> &Value {
    let subject = &params["subject"];
    params.get("toolCall").or(subject.get("toolCall")).unwrap_or(subject)
}

/// The id of a config option.
pub fn get_option_id(option: &Value) -> &Value {
    option.get("configId").unwrap_or(&option["id"])
}

/// Returns the chunk update kind that corresponds to the update kind `upsert`.
pub fn get_chunk_kind(upsert: &str) -> Option<&'static str> {
    match upsert {
        "user_message" => Some("user_message_chunk"),
        "agent_message" => Some("agent_message_chunk"),
        "agent_thought" => Some("agent_thought_chunk"),
        _ => None,
    }
}
