//! Tracks the states of a session and its children, background jobs, and individually cancellable items.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::{Session, Sessions};
use crate::reference::ids;
use crate::reference::json::with_member;
use crate::reference::rpc::{Error, RpcResult};

#[derive(Default)]
pub struct Activity {
    /// The non-idle sessions among this session and its children, keyed by id, ancestors first.
    busy_sessions: IndexMap<String, BusySession>,
    background_jobs: Vec<BackgroundJob>,
    /// The token of each item that advertises the `cancel` capability, keyed by owning session id and item.
    cancellable_items: HashMap<(String, CancellableItem), CancellationToken>,
}

struct BusySession {
    parent: Option<String>,
    state: Value,
}

/// A command that continues to run after its tool call has completed.
struct BackgroundJob {
    terminal_id: String,
    cancel: CancellationToken,
    task: Option<JoinHandle<()>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum CancellableItem {
    ToolCall(String),
    Terminal(String),
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CancelToolCallParams {
    session_id: String,
    tool_call_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct CancelTerminalParams {
    session_id: String,
    terminal_id: String,
}

impl Sessions {
    pub fn cancel_tool_call(&self, request: CancelToolCallParams) -> RpcResult {
        self.cancel_item(request.session_id, CancellableItem::ToolCall(request.tool_call_id))
    }

    pub fn cancel_terminal(&self, request: CancelTerminalParams) -> RpcResult {
        self.cancel_item(request.session_id, CancellableItem::Terminal(request.terminal_id))
    }

    fn cancel_item(&self, owner: String, item: CancellableItem) -> RpcResult {
        if !ids::is_subagent(&owner) {
            self.get_open_session(&owner)?;
        }
        let key = (owner, item);
        let cancel = self
            .open_sessions
            .lock()
            .values()
            .find_map(|session| session.activity.lock().cancellable_items.get(&key).cloned());
        cancel.ok_or_else(|| Error::invalid_params("Nothing of that id can be cancelled"))?.cancel();
        Ok(json!({}))
    }
}

impl Session {
    /// Records and sends the `state` of `owner`, which is this session or a child. Returns `state` with its
    /// `background` list added.
    pub fn set_state(&self, owner: &str, parent: Option<&str>, state: Value) -> Value {
        if state["state"] == "idle" {
            self.activity.lock().busy_sessions.shift_remove(owner);
        } else {
            let busy_session = BusySession { parent: parent.map(str::to_owned), state: state.clone() };
            self.activity.lock().busy_sessions.insert(owner.to_owned(), busy_session);
        }
        self.send_state(owner, state)
    }

    fn send_state(&self, owner: &str, state: Value) -> Value {
        // Only the root session has background jobs.
        let activity = self.activity.lock();
        let jobs = activity.background_jobs.iter().filter(|_| owner == self.id);
        let entries = jobs.map(|job| json!({"type": "terminal", "terminalId": job.terminal_id}));
        let state = with_member(state, "background", entries.collect());
        self.send_update(owner, with_member(state.clone(), "sessionUpdate", json!("state_update")));
        state
    }

    /// Sends the current states of this session and its non-idle children, after `session/resume`.
    pub(super) fn send_current_states(&self) {
        let activity = self.activity.lock();
        let children = activity
            .busy_sessions
            .iter()
            .filter_map(|(id, session)| Some((session.parent.clone()?, id.clone())));
        let children: Vec<_> = children.collect();
        drop(activity);
        for (parent, child) in &children {
            self.send_child_state(parent, child);
        }
        self.send_state(&self.id, self.get_state(&self.id));
    }

    /// Resends the `subagent_update` of `child`, because the editor resets its state and capabilities on
    /// resume.
    pub(super) fn send_child_state(&self, parent: &str, child: &str) {
        let state = self.get_state(child);
        self.send_update(
            parent,
            json!({
                "sessionUpdate": "subagent_update",
                "sessionId": child,
                "capabilities": self.is_busy(child).then(|| json!({"cancel": {}})),
                "state": with_member(state.clone(), "background", json!([])),
            }),
        );
        self.send_state(child, state);
    }

    pub(super) fn is_busy(&self, owner: &str) -> bool {
        self.activity.lock().busy_sessions.contains_key(owner)
    }

    fn get_state(&self, owner: &str) -> Value {
        self.activity
            .lock()
            .busy_sessions
            .get(owner)
            .map_or(json!({"state": "idle"}), |session| session.state.clone())
    }

    /// Registers `cancel` as the token of `item`, and returns the `capabilities` object that advertises
    /// cancellation.
    pub fn register_cancellable(
        &self,
        owner: &str,
        item: CancellableItem,
        cancel: &CancellationToken,
    ) -> Value {
        self.activity.lock().cancellable_items.insert((owner.to_owned(), item), cancel.clone());
        json!({"cancel": {}})
    }

    /// Unregisters `item`. Returns whether it was registered.
    pub fn unregister_cancellable(&self, owner: &str, item: CancellableItem) -> bool {
        self.activity.lock().cancellable_items.remove(&(owner.to_owned(), item)).is_some()
    }

    /// Spawns `future`, and lists `terminal_id` as a background job until it completes. `cancel` must make it
    /// complete.
    pub fn run_in_background(
        self: &Arc<Self>,
        terminal_id: String,
        cancel: CancellationToken,
        future: impl Future<Output = ()> + Send + 'static,
    ) {
        let session = Arc::clone(self);
        let id = terminal_id.clone();
        let mut activity = self.activity.lock();
        let task = tokio::spawn(async move {
            future.await;
            session.activity.lock().background_jobs.retain(|job| job.terminal_id != id);
            session.send_state(&session.id, session.get_state(&session.id));
        });
        activity.background_jobs.push(BackgroundJob { terminal_id, cancel, task: Some(task) });
        drop(activity);
        self.send_state(&self.id, self.get_state(&self.id));
    }

    pub(super) async fn cancel_background_jobs(&self) {
        let cancel_job = |job: &mut BackgroundJob| {
            job.cancel.cancel();
            job.task.take()
        };
        let tasks: Vec<_> = self.activity.lock().background_jobs.iter_mut().filter_map(cancel_job).collect();
        join_all(tasks).await;
    }
}
