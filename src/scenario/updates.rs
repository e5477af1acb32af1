//! A session's updates, and the text and tool calls that result from applying them.

use std::sync::Arc;

use foldhash::HashMap;
use indexmap::IndexMap;
use serde_json::{Value, json};

use super::get_items;
use crate::judge::Message;
use crate::protocol::fields::get_chunk_kind;
use crate::transcript::Seq;

/// A range of one session's updates, in order.
pub struct Updates(pub(super) Vec<Arc<Message>>);

/// A tool call with all its updates applied.
pub struct ToolCall {
    /// The sequence number of the last update.
    pub seq: Seq,
    pub fields: Value,
    /// All updates, including overwritten values. A chunk's `content` is wrapped in a one-element array.
    pub history: Vec<Value>,
}

impl Updates {
    /// Iterates over the updates whose `sessionUpdate` is in `kinds`, with their sequence numbers.
    pub fn filter_by_kind<'u>(
        &'u self,
        kinds: &'u [&str],
    ) -> impl DoubleEndedIterator<Item = (Seq, &'u Value)> {
        let updates = self.0.iter().map(|message| (message.seq, &message.params()["update"]));
        updates.filter(|(_, update)| kinds.iter().any(|kind| update["sessionUpdate"] == *kind))
    }

    /// Returns the last update whose `sessionUpdate` is in `kinds`.
    pub fn find_last(&self, kinds: &[&str]) -> Option<Value> {
        self.filter_by_kind(kinds).next_back().map(|(_, update)| update.clone())
    }

    /// Concatenates the text of the chunks of `kinds`, with message upserts applied.
    pub fn join_text(&self, kinds: &[&str]) -> String {
        self.collect_text_segments(kinds).into_iter().map(|(_, text)| text).collect()
    }

    /// Groups the chunks of `kind` by `messageId`, and returns the id of the first message that contains
    /// `substring`.
    pub fn find_message_id(&self, kind: &str, substring: &str) -> Option<Value> {
        let mut messages = IndexMap::<_, String>::new();
        for (id, text) in self.collect_text_segments(&[kind]) {
            *messages.entry(id).or_default() += &text;
        }
        messages
            .into_iter()
            .find(|(_, text)| text.contains(substring))
            .map(|(id, _)| id.clone())
            .filter(Value::is_string)
    }

    /// Returns each text segment with its `messageId`. An upsert replaces its message's first segment and
    /// clears the others.
    fn collect_text_segments<'u>(&'u self, kinds: &[&str]) -> Vec<(&'u Value, String)> {
        let get_text = |block: &'u Value| {
            block["text"].as_str().or(block["resource"]["text"].as_str()).unwrap_or_default()
        };
        let mut segments = Vec::new();
        let mut indices_by_message = HashMap::<_, Vec<usize>>::default();
        for update in self.0.iter().map(|message| &message.params()["update"]) {
            let update_kind = update["sessionUpdate"].as_str().unwrap_or_default();
            let id = &update["messageId"];
            let chunk_kind = get_chunk_kind(update_kind).unwrap_or(update_kind);
            let Some(content) = update.get("content").filter(|_| kinds.contains(&chunk_kind)) else {
                continue;
            };
            let indices = indices_by_message.entry((chunk_kind, id)).or_default();
            indices.push(segments.len());
            segments.push((id, get_text(content).to_owned()));
            if chunk_kind != update_kind {
                for index in indices.drain(1..) {
                    segments[index].1.clear();
                }
                segments[indices[0]].1 = get_items(content).iter().map(get_text).collect();
            }
        }
        segments
    }

    pub(super) fn merge_tool_calls(&self, null_clears_field: bool) -> Vec<ToolCall> {
        let mut calls = IndexMap::new();
        for (seq, update) in
            self.filter_by_kind(&["tool_call", "tool_call_update", "tool_call_content_chunk"])
        {
            let create_empty_call = || ToolCall { seq, fields: json!({}), history: Vec::new() };
            let call = calls.entry(&update["toolCallId"]).or_insert_with(create_empty_call);
            let is_chunk = update["sessionUpdate"] == "tool_call_content_chunk";
            let mut update = update.clone();
            if is_chunk {
                update["content"] = json!([update["content"]]);
            }
            // Null clears a field in version 2, and leaves it unchanged in version 1.
            let fields = update.as_object().into_iter().flatten();
            for (key, value) in fields.filter(|(_, value)| null_clears_field || !value.is_null()) {
                match &mut call.fields[key] {
                    Value::Array(content) if is_chunk && key == "content" => {
                        content.extend_from_slice(get_items(value))
                    }
                    field => *field = value.clone(),
                }
            }
            call.seq = seq;
            call.history.push(update);
        }
        calls.into_values().collect()
    }

    /// Returns the concatenated text of the agent's messages.
    pub fn said(&self) -> String {
        self.join_text(&["agent_message_chunk"])
    }

    /// Concatenates the text of the user messages, agent messages and agent thoughts.
    pub fn join_conversation_text(&self) -> String {
        self.join_text(&["user_message_chunk", "agent_message_chunk", "agent_thought_chunk"])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::MessageKind;

    fn build_updates<const N: usize>(updates: [Value; N]) -> Updates {
        let build_message = |(update, seq)| {
            let value = json!({"params": {"update": update}});
            Arc::new(Message { seq, kind: MessageKind::Notification, value, request_seq: None })
        };
        Updates(updates.into_iter().zip(1..).map(build_message).collect())
    }

    #[test]
    fn upsert_replaces_message_at_its_first_index() {
        let build_chunk = |id, text| json!({"sessionUpdate": "agent_message_chunk", "messageId": id, "content": {"text": text}});
        let build_upsert = |id, text| json!({"sessionUpdate": "agent_message", "messageId": id, "content": [{"text": text}]});
        let sent = [
            build_chunk(1, "a"),
            build_chunk(2, "b"),
            build_chunk(1, "c"),
            build_upsert(3, "D"),
            build_upsert(1, "E"),
            build_chunk(1, "f"),
        ];
        assert_eq!(build_updates(sent).said(), "EbDf");
    }

    #[test]
    fn chunk_appends_content_and_update_replaces_it() {
        let build_update =
            |kind, content| json!({"sessionUpdate": kind, "toolCallId": "t", "content": content});
        let build_chunk = |item| build_update("tool_call_content_chunk", json!(item));
        let calls = build_updates([
            build_chunk(1),
            build_update("tool_call_update", json!([2])),
            build_chunk(3),
            build_chunk(4),
        ])
        .merge_tool_calls(true);
        assert_eq!(calls[0].fields["content"], json!([2, 3, 4]));
    }
}
