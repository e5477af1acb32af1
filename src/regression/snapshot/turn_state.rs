//! Attributes updates to prompts by session state, since version 2 responds to a prompt before its turn ends.

use serde_json::Value;

use super::filter::UpdateFilter;
use super::tree::{Call, CallTree, ECHO_KIND, Node};
use crate::protocol::method;
use crate::protocol::turn_state::TurnState;
use crate::util::json::get_items;

impl CallTree {
    /// Returns the index of the replay in progress for `session`, or else of its oldest prompt that awaits `idle`.
    pub(super) fn find_active_branch(&self, session: &str) -> Option<usize> {
        let ancestors =
            std::iter::successors(Some(session), |child| self.parents.get(*child).map(|parent| &**parent));
        // The limit guards against a cycle in `parents`.
        let root = ancestors.take(self.parents.len() + 1).last()?;
        let latest = *self.branches.get(root)?;
        let oldest = self.calls.iter().position(|call| call.awaits_idle && call.params["sessionId"] == root);
        Some(oldest.filter(|_| !self.calls[latest].is_replaying()).unwrap_or(latest))
    }

    /// Clears `awaits_idle` of the prompt at `branch` if `response` is an error or the prompt is a retry.
    pub(super) fn record_prompt_response(&mut self, branch: usize, response: &Value) {
        let id = &response["result"]["messageId"];
        let session = &self.calls[branch].params["sessionId"];
        let is_first_attempt =
            |call: &Call| call.params["sessionId"] == *session && call.message_id() == Some(id);
        if response.get("result").is_none() || self.calls[..branch].iter().any(is_first_attempt) {
            self.calls[branch].awaits_idle = false;
        }
    }

    /// Records `state`, ignoring repetitions, which an agent may send at any time. Returns whether it is included.
    pub(super) fn record_state(
        &mut self,
        branch: usize,
        session: &str,
        state: Value,
        filter: &UpdateFilter,
    ) -> bool {
        let terminal_ids = get_items(&state["background"]).iter().map(|item| item["terminalId"].clone());
        self.background_terminals.extend(terminal_ids);
        let call = &mut self.calls[branch];
        if call.is_replaying() {
            call.children.push(Node::Update(state));
            return true;
        }
        let last = call.states.last().map(|previous| &previous["state"]);
        let is_active = last.is_some_and(|last| last != "idle");
        if state["state"] != "idle" {
            call.awaits_idle = call.method == method::SESSION_PROMPT;
            // Whether a pending agent request blocks the turn depends on the timing of its concurrent work.
            let is_deterministic = state["state"] != "requires_action" || filter.includes_requires_action();
            let name = if is_deterministic { state["state"].clone() } else { "running".into() };
            if last != Some(&name) {
                call.states.push(serde_json::json!({"state": name}));
            }
            return true;
        }
        let has_activity = call.is_interrupted || call.children.iter().any(|node| !node.is_echo());
        if !(TurnState { is_active, has_output: call.awaits_idle && has_activity }).is_ended_by(&state) {
            return false;
        }
        call.states.push(state);
        call.awaits_idle = false;
        // Prompts that were inserted during the turn may end with the same `idle`.
        for call in &mut self.calls {
            if call.params["sessionId"] == session && call.message_id().is_some() {
                call.awaits_idle = false;
            }
        }
        true
    }

    /// Moves each echo to the prompt with its `messageId`. Runs last, since an echo may precede the prompt's
    /// response.
    pub fn assign_echoes(&mut self) {
        for source_index in 0..self.calls.len() {
            for index in 0..self.calls[source_index].children.len() {
                let call = &self.calls[source_index];
                let Node::Text { kind, rest, .. } = &call.children[index] else { continue };
                let is_matching_prompt = |candidate: &Call| {
                    candidate.params["sessionId"] == call.params["sessionId"]
                        && candidate.message_id() == Some(&rest["messageId"])
                };
                let prompt = self.calls.iter().position(is_matching_prompt);
                if let Some(prompt) =
                    prompt.filter(|_| kind == ECHO_KIND && call.method == method::SESSION_PROMPT)
                {
                    let echo =
                        std::mem::replace(&mut self.calls[source_index].children[index], Node::Removed);
                    self.calls[prompt].echo = Some(Box::new(echo));
                }
            }
        }
    }
}

impl Call {
    /// The id of the message that a version 2 prompt inserted.
    pub(super) fn message_id(&self) -> Option<&Value> {
        self.responses.first().filter(|_| self.method == method::SESSION_PROMPT)?["result"].get("messageId")
    }

    pub(super) fn is_replaying(&self) -> bool {
        self.method == method::SESSION_RESUME && self.responses.is_empty()
    }
}
