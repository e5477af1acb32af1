//! Builds messages and tool definitions in the format of the OpenAI chat API.

use serde_json::{Value, json};

use super::json::with_member;
use super::model::ToolRequest;

pub fn build_system_message(text: &str) -> Value {
    json!({"role": "system", "content": text})
}

pub fn build_user_message(content: impl Into<Value>) -> Value {
    json!({"role": "user", "content": content.into()})
}

/// Returns `None` if both `text` and `requests` are empty.
pub fn build_assistant_message(text: &str, requests: &[ToolRequest]) -> Option<Value> {
    if requests.is_empty() {
        return (!text.is_empty()).then(|| json!({"role": "assistant", "content": text}));
    }
    let calls = requests.iter().map(|ToolRequest { id, name, arguments }| {
        json!({"id": id, "type": "function", "function": {"name": name, "arguments": arguments}})
    });
    Some(json!({"role": "assistant", "content": text, "tool_calls": calls.collect::<Value>()}))
}

pub fn build_tool_message(request: &ToolRequest, result: &str) -> Value {
    json!({"role": "tool", "tool_call_id": request.id, "content": result})
}

pub fn build_function_tool(name: &str, description: &str, parameters: Value) -> Value {
    let function = with_member(json!({"name": name, "description": description}), "parameters", parameters);
    with_member(json!({"type": "function"}), "function", function)
}

/// Builds the JSON Schema of an object with `properties`, of which `required` are mandatory.
pub fn build_object_schema(properties: Value, required: &[&str]) -> Value {
    with_member(json!({"type": "object", "required": required}), "properties", properties)
}
