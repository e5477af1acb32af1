//! Tracks whether a turn is running or blocked on user input, and sends the state updates.

use serde_json::{Value, json};

use super::{StopReason, Turn};
use crate::reference::rpc::RpcResult;

#[derive(Default)]
pub(super) struct ToolCallCounts {
    /// The number of unfinished tool calls.
    active_count: usize,
    /// The number of those calls that are blocked on user input, directly or through a child session.
    blocked_count: usize,
}

impl Turn<'_> {
    /// Sends a request that needs user input, and counts it as blocked until the response arrives.
    pub async fn request_user_input(&self, method: &str, params: Value) -> RpcResult {
        self.update_call_counts(&|progress| progress.blocked_count += 1);
        let response = self.send_request(method, params).await;
        self.update_call_counts(&|progress| progress.blocked_count -= 1);
        response
    }

    /// Counts `call` as active until it completes. The count is incremented before the first poll, so that it
    /// is correct when a concurrent call blocks.
    pub(super) fn track_tool_call<T>(&self, call: impl Future<Output = T>) -> impl Future<Output = T> {
        self.update_call_counts(&|progress| progress.active_count += 1);
        async {
            let result = call.await;
            self.update_call_counts(&|progress| progress.active_count -= 1);
            result
        }
    }

    pub(super) fn send_idle_state(&self, outcome: &RpcResult<StopReason>) {
        self.send_state(match outcome {
            Ok(stop_reason) => json!({"state": "idle", "stopReason": stop_reason}),
            Err(error) => json!({"state": "idle", "stopReason": "error", "error": error}),
        });
    }

    /// Sends the `state` of this turn. A child's state is also sent to its parent as a `subagent_update`,
    /// which is the only state that version 1 receives.
    pub(super) fn send_state(&self, state: Value) {
        let state = self.session.set_state(self.owner_id(), self.parent().map(Turn::owner_id), state);
        if let Some(parent) = self.parent() {
            parent.send_update(
                json!({"sessionUpdate": "subagent_update", "sessionId": self.owner_id(), "state": state}),
            );
        }
    }

    fn update_call_counts(&self, change: &dyn Fn(&mut ToolCallCounts)) {
        // In version 2 a turn is blocked only if all its calls are blocked; in version 1, if any call is.
        let is_v2 = self.capabilities().is_v2;
        let is_blocked = |progress: &ToolCallCounts| {
            progress.blocked_count > 0 && (!is_v2 || progress.blocked_count >= progress.active_count)
        };
        let mut progress = self.call_counts.lock();
        let was_blocked = is_blocked(&progress);
        change(&mut progress);
        if is_blocked(&progress) == was_blocked {
            return;
        }
        drop(progress);
        if !self.cancel.is_cancelled() {
            self.send_state(json!({"state": if was_blocked { "running" } else { "requires_action" }}));
        }
        if let Some(parent) = self.parent().filter(|_| is_v2) {
            parent.update_call_counts(&|progress| {
                progress.blocked_count =
                    if was_blocked { progress.blocked_count - 1 } else { progress.blocked_count + 1 }
            });
        }
    }
}
