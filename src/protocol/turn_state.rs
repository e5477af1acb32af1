//! When a turn ends in a protocol with session states.

use serde_json::Value;

/// The state of a turn, derived from its updates.
#[derive(Clone, Copy, Debug, Default)]
pub struct TurnState {
    /// The session has been `running` or `requires_action`.
    pub is_active: bool,
    pub has_output: bool,
}

impl TurnState {
    /// Applies a `session/update` whose `sessionUpdate` is `kind`.
    pub fn apply_update(&mut self, kind: &str, update: &Value) {
        self.is_active |= kind == "state_update" && is_active(update);
        self.has_output |= is_output(kind, update);
    }

    /// Whether the `state_update` `state` ends the turn. An agent may repeat `idle` at any time, with its
    /// previous stop reason, so it ends only a turn that has been active or has produced output.
    pub fn is_ended_by(self, state: &Value) -> bool {
        state["state"] == "idle" && (self.is_active || self.has_output && !state["stopReason"].is_null())
    }
}

/// Whether the `state_update` `state` reports foreground work in progress.
pub fn is_active(state: &Value) -> bool {
    state["state"] == "running" || state["state"] == "requires_action"
}

/// Whether `update` is part of the agent's output. Later updates of a tool call may be background work.
pub fn is_output(kind: &str, update: &Value) -> bool {
    kind.starts_with("agent_") || kind == "tool_call_update" && update["title"].is_string()
}
