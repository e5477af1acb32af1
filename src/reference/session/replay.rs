//! Replays a session's history to the editor.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::Session;
use super::store::HistoryEntry;
use super::version_adapter::get_update_kind;
use crate::reference::json::remove_member;

impl Session {
    /// Replays the history synchronously, so that no live update can interleave with it.
    pub(super) fn replay_history(&self) {
        let record = self.record.lock();
        let uncommitted = self.uncommitted_updates.lock();
        let history = record.history.iter().chain(&*uncommitted);
        if self.editor.capabilities().is_v2 {
            self.replay_history_v2(history);
        } else {
            for entry in history {
                self.send_update(&entry.owner, entry.update.clone());
            }
        }
    }

    /// Replays `history` idempotently. A v2 editor may already have these updates, so the replay must not
    /// duplicate text or revert a status.
    fn replay_history_v2<'h>(&self, history: impl Iterator<Item = &'h HistoryEntry>) {
        let mut seen_ids = HashSet::new();
        let mut children = Vec::new();
        for HistoryEntry { owner, update } in history {
            let id = ["messageId", "compactionId", "sessionId"].into_iter().find_map(|key| update.get(key));
            let is_first = id.is_some_and(|id| seen_ids.insert(id));
            let mut update = update.clone();
            match get_update_kind(&update) {
                "tool_call" | "tool_call_update" | "compaction_update" => {
                    if matches!(update["status"].as_str(), Some("pending" | "in_progress")) {
                        remove_member(&mut update, "status");
                    }
                    if is_first {
                        update["summary"] = json!([]);
                    }
                }
                "subagent_update" if is_first => {
                    children.push((owner, id.and_then(Value::as_str).unwrap_or_default()));
                    remove_member(&mut update, "state");
                }
                "subagent_update" => continue,
                "session_message" if update["content"].is_null() => update["content"] = json!([]),
                kind => {
                    if let Some(upsert) = kind.strip_suffix("_chunk").filter(|_| is_first) {
                        self.send_update(
                            owner,
                            json!({"sessionUpdate": upsert, "messageId": id, "content": []}),
                        );
                    }
                }
            }
            remove_member(&mut update, "capabilities");
            // Skip a tool call update that has only `sessionUpdate` and `toolCallId`.
            if update.as_object().is_some_and(|members| members.len() > 2) || update["toolCallId"].is_null() {
                self.send_update(owner, update);
            }
        }
        for owner in children.iter().map(|(_, child)| *child).chain([self.id.as_str()]) {
            self.send_update(owner, json!({"sessionUpdate": "replay_complete"}));
        }
        // `send_current_states` reports the children that are not idle.
        for (parent, child) in children.into_iter().filter(|(_, child)| !self.is_busy(child)) {
            self.send_child_state(parent, child);
        }
    }
}
