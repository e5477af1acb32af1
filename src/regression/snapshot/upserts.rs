//! Merges version 2's message and terminal updates: an upsert replaces the fields that it has, and a chunk appends.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::merge::{append_item, apply_update};
use super::tree::{CallTree, ECHO_KIND, Node};
use crate::util::json::get_items;

/// The limit on a terminal's stored output. No scenario's command reaches it.
const MAX_OUTPUT_BYTES: usize = 16 << 20;

impl CallTree {
    pub(super) fn merge_message_update(&mut self, branch: usize, kind: &str, mut update: Value) {
        let content = update.as_object_mut().and_then(|members| members.remove("content"));
        let is_chunk = kind.ends_with("_chunk");
        let kind = if is_chunk { kind.to_owned() } else { format!("{kind}_chunk") };
        let call = &mut self.calls[branch];
        if call.is_interrupted && kind != ECHO_KIND {
            return;
        }
        let key = json!(["message", kind, update["messageId"], update["in"]]);
        let index =
            call.find_or_insert_node(key, || Node::Text { kind, text: String::new(), rest: json!({}) });
        let Node::Text { text, rest, .. } = &mut call.children[index] else { return };
        apply_update(rest, &update);
        let Some(content) = content else { return };
        if !is_chunk {
            text.clear();
            rest.as_object_mut().and_then(|members| members.remove("blocks"));
        }
        for block in if is_chunk { std::slice::from_ref(&content) } else { get_items(&content) } {
            match block["text"].as_str() {
                Some(block_text) => text.push_str(block_text),
                None => append_item(rest, "blocks", block.clone()),
            }
        }
    }

    pub(super) fn merge_terminal_update(&mut self, branch: usize, mut update: Value) {
        let key = json!(["terminal", update["terminalId"]]);
        // A replay creates a new node. Otherwise the update applies to the node under the prompt that started it.
        let first_branch = if self.calls[branch].is_replaying() { branch } else { 0 };
        let existing_branch =
            (first_branch..self.calls.len()).find(|&branch| self.calls[branch].has_node(&key));
        let call = &mut self.calls[existing_branch.unwrap_or(branch)];
        let index =
            call.find_or_insert_node(key, || Node::Terminal { fields: json!({}), output: Vec::new() });
        let (Node::Terminal { fields, output }, Some(members)) =
            (&mut call.children[index], update.as_object_mut())
        else {
            return;
        };
        let snapshot = members.remove("output").inspect(|_| output.clear());
        if let Some(Value::String(data)) =
            snapshot.map(|snapshot| snapshot["data"].clone()).or(members.remove("data"))
            && output.len() < MAX_OUTPUT_BYTES
        {
            output.extend(BASE64_STANDARD.decode(&data).unwrap_or_else(|_| data.into_bytes()));
        }
        members.remove("sessionUpdate");
        apply_update(fields, &update);
    }
}

/// Returns the distinct lines of `output`, sorted, since stdout and stderr interleave nondeterministically.
pub(super) fn sort_distinct_lines(output: &[u8]) -> String {
    let text = String::from_utf8_lossy(output);
    BTreeSet::from_iter(text.split_inclusive('\n')).into_iter().collect()
}
