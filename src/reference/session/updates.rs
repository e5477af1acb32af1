//! Sends and records `session/update`.

use serde_json::{Value, json};

use super::Session;
use super::store::{HistoryEntry, SessionRecord};
use super::version_adapter::{self, get_update_kind};
use crate::reference::json::with_member;

impl Session {
    /// Sends `update` for this session without recording it in the history.
    pub fn send_transient_update(&self, update: Value) {
        self.send_update(&self.id, update);
    }

    pub fn send_notice(&self, severity: &str, title: &str, details: &str) {
        self.send_transient_update(
            json!({"sessionUpdate": "notice", "severity": severity, "title": title, "description": details}),
        );
    }

    /// Records `update` in the running turn's history. `owner` is the id of this session or of a descendant.
    pub fn record_update(&self, owner: &str, update: Value) {
        self.uncommitted_updates.lock().push(HistoryEntry { owner: owner.to_owned(), update });
    }

    pub fn send_update(&self, owner: &str, update: Value) {
        let Some(update) = version_adapter::adapt_update(update, self.editor.capabilities()) else { return };
        let session_id = self.resolve_wire_session_id(owner);
        // Without the `subagents` capability, only a child's tool calls are sent, because permission requests
        // refer to them.
        if session_id != owner && !matches!(get_update_kind(&update), "tool_call" | "tool_call_update") {
            return;
        }
        self.editor.send_notification(
            "session/update",
            with_member(json!({"sessionId": session_id}), "update", update),
        );
    }

    /// Converts the config options and commands in `result` to the negotiated version's format.
    pub(super) fn adapt_result(&self, mut result: Value) -> Value {
        if self.editor.capabilities().is_v2 {
            version_adapter::convert_fields_to_v2(&mut result);
        }
        result
    }

    /// Returns the `sessionId` for the messages of `owner`: the root session's id if the editor lacks the
    /// `subagents` capability.
    pub fn resolve_wire_session_id<'a>(&'a self, owner: &'a str) -> &'a str {
        if self.editor.capabilities().subagents { owner } else { &self.id }
    }
}

pub fn build_session_info_update(record: &SessionRecord) -> Value {
    json!({"sessionUpdate": "session_info_update", "title": record.title, "updatedAt": record.updated_at})
}
