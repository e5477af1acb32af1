//! Converts an update to the negotiated protocol version and the editor's capabilities.
//!
//! Internally the agent uses one update format, a superset of both versions, so that a history can be
//! replayed in the other version or to an editor with fewer capabilities.

use serde_json::{Value, json};

use super::patch;
use crate::reference::editor::Capabilities;
use crate::reference::json::{iter_objects_mut, remove_member, retain_items};

pub fn get_update_kind(update: &Value) -> &str {
    update["sessionUpdate"].as_str().unwrap_or_default()
}

/// Converts `update` for an editor with `capabilities`. Returns `None` if it has no supported equivalent.
pub fn adapt_update(update: Value, capabilities: Capabilities) -> Option<Value> {
    if capabilities.is_v2 { to_v2(update) } else { filter_by_capabilities(to_v1(update)?, capabilities) }
}

/// Converts the config options, commands and diffs in `container` (an update, a result or a tool call) to the
/// v2 format.
pub fn convert_fields_to_v2(container: &mut Value) {
    for option in iter_objects_mut(container, "configOptions").filter_map(Value::as_object_mut) {
        if let Some(id) = option.shift_remove("id") {
            option.shift_insert(0, "configId".to_owned(), id);
        }
    }
    for command in iter_objects_mut(container, "availableCommands") {
        command["type"] = json!("command");
        if let Some(input) = command.get_mut("input") {
            input["type"] = json!("text");
        }
    }
    for item in iter_objects_mut(container, "content") {
        if let (Some(path), Some(new_text)) = (item["path"].as_str(), item["newText"].as_str()) {
            *item = patch::build_diff(path, item["oldText"].as_str(), new_text);
        }
    }
}

fn to_v2(mut update: Value) -> Option<Value> {
    match get_update_kind(&update) {
        "current_mode_update" => return None,
        "tool_call" => update["sessionUpdate"] = json!("tool_call_update"),
        _ => {}
    }
    convert_fields_to_v2(&mut update);
    Some(update)
}

fn to_v1(mut update: Value) -> Option<Value> {
    match get_update_kind(&update) {
        "state_update" | "terminal_update" | "terminal_output_chunk" | "replay_complete" => return None,
        // The agent sends an upsert only to start a message, with at most one content block.
        kind @ ("user_message" | "agent_message") => {
            update["sessionUpdate"] = json!(format!("{kind}_chunk"));
            update["content"] = update["content"].get_mut(0)?.take();
        }
        // A running tool call has at most one content item, so replacing `content` is equivalent to
        // appending.
        "tool_call_content_chunk" => {
            update["sessionUpdate"] = json!("tool_call_update");
            update["content"] = json!([update["content"].take()]);
        }
        "tool_call_update" => {
            remove_member(&mut update, "capabilities");
            if update["status"] == "cancelled" {
                update["status"] = json!("failed");
            }
            // In version 1 the editor owns terminals, and they are released before the tool call ends.
            retain_items(&mut update, "content", |item| item["type"] != "terminal");
        }
        "subagent_update" => _ = update.get_mut("state").and_then(|state| remove_member(state, "background")),
        _ => {}
    }
    Some(update)
}

fn filter_by_capabilities(mut update: Value, capabilities: Capabilities) -> Option<Value> {
    match get_update_kind(&update) {
        "notice" if !capabilities.notices => None,
        "compaction_update" | "compaction_summary_chunk" if !capabilities.compaction => None,
        "subagent_update" | "session_message" | "session_message_chunk" if !capabilities.subagents => None,
        "plan_update" if !capabilities.plans => {
            // A Markdown plan has no `entries`, so it cannot be converted to a `plan` update.
            Some(json!({"sessionUpdate": "plan", "entries": update["plan"].get("entries")?}))
        }
        "plan_removed" if !capabilities.plans => Some(json!({"sessionUpdate": "plan", "entries": []})),
        "tool_call_update" if !capabilities.subagents => {
            retain_items(&mut update, "content", |item| item["type"] != "session");
            Some(update)
        }
        _ => Some(update),
    }
}
