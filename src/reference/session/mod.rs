//! The sessions that are open on this connection, and the state shared by the turns of each session.

mod activity;
mod catalog;
mod idempotency;
mod patch;
mod replay;
mod settings;
mod setup;
mod store;
mod system_prompt;
mod updates;
mod version_adapter;
mod workspace;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

use self::activity::Activity;
pub use self::activity::CancellableItem;
use self::idempotency::IdempotencyKeys;
pub use self::idempotency::Submission;
pub use self::settings::Mode;
pub use self::setup::RestoreMode;
pub use self::store::Usage;
use self::store::{HistoryEntry, SessionRecord, Store};
pub use self::version_adapter::convert_fields_to_v2;
pub use self::workspace::Workspace;
use super::editor::Editor;
use super::ids;
use super::mcp::Servers;
use super::rpc::{Error, RpcResult};
use super::shared::Shared;

/// The params of a request that has only a `sessionId`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SessionIdParams {
    session_id: String,
}

pub struct Sessions {
    editor: Editor,
    store: Store,
    open_sessions: Shared<HashMap<String, Arc<Session>>>,
}

impl Sessions {
    pub fn new(editor: Editor) -> Self {
        Self { editor, store: Store::from_home_directory(), open_sessions: Shared::default() }
    }

    pub fn get_open_session(&self, id: &str) -> RpcResult<Arc<Session>> {
        reject_subagent_id(id)?;
        self.open_sessions.lock().get(id).cloned().ok_or_else(|| Error::unknown_session(id))
    }

    /// Cancels the running and queued turns of the session or child session `id`.
    pub fn cancel_turns(&self, id: &str) {
        for session in self.open_sessions.lock().values() {
            session.cancel_turns(id);
        }
    }

    pub async fn close_session(&self, params: SessionIdParams) -> RpcResult {
        reject_subagent_id(&params.session_id)?;
        if !self.editor.capabilities().is_v2 {
            self.get_open_session(&params.session_id)?;
        }
        self.close_if_open(&params.session_id).await;
        Ok(json!({}))
    }

    pub async fn close_all(&self) {
        let sessions = std::mem::take(&mut *self.open_sessions.lock());
        join_all(sessions.values().map(|session| session.close())).await;
    }

    async fn close_if_open(&self, id: &str) {
        let session = self.open_sessions.lock().remove(id);
        if let Some(session) = session {
            session.close().await;
        }
    }
}

fn reject_subagent_id(id: &str) -> RpcResult<()> {
    if ids::is_subagent(id) {
        return Err(Error::invalid_params("A child session takes no requests"));
    }
    Ok(())
}

pub struct Session {
    pub id: String,
    pub editor: Editor,
    servers: Shared<Arc<Servers>>,
    pub store: Store,
    pub record: Shared<SessionRecord>,
    /// Cached `allow_always` (true) and `reject_always` (false) decisions, keyed by tool name and input.
    pub permission_cache: Shared<HashMap<String, bool>>,
    /// Locked by the running turn. Later prompts wait for this lock.
    pub turn_lock: Arc<tokio::sync::Mutex<()>>,
    /// The updates of the running turn. `commit_turn` appends them to the history in `record`.
    uncommitted_updates: Shared<Vec<HistoryEntry>>,
    /// The cancellation token of each running or queued turn, with the id of its session or child session.
    turn_tokens: Shared<Vec<(String, CancellationToken)>>,
    activity: Shared<Activity>,
    idempotency_keys: Shared<IdempotencyKeys>,
}

impl Session {
    pub fn workspace(&self) -> Workspace {
        self.record.lock().workspace.clone()
    }

    pub fn servers(&self) -> Arc<Servers> {
        Arc::clone(&self.servers.lock())
    }

    /// Registers `cancel` so that `session/cancel` for `owner` triggers it, until the guard is dropped.
    pub fn register_turn(&self, owner: &str, cancel: &CancellationToken) -> DropGuard {
        let mut turns = self.turn_tokens.lock();
        turns.retain(|(_, token)| !token.is_cancelled());
        turns.push((owner.to_owned(), cancel.clone()));
        cancel.clone().drop_guard()
    }

    /// Persists the finished turn, and replaces the model's conversation with `messages`.
    pub fn commit_turn(&self, messages: Vec<Value>) -> RpcResult<()> {
        let mut record = self.record.lock();
        record.messages = messages;
        record.history.append(&mut self.uncommitted_updates.lock());
        record.update_timestamp();
        self.store.save_record(&record)?;
        self.send_transient_update(updates::build_session_info_update(&record));
        Ok(())
    }

    /// Discards the updates of the finished turn, but persists its token usage.
    pub fn discard_turn(&self) -> RpcResult<()> {
        self.uncommitted_updates.lock().clear();
        self.save_record()
    }

    fn save_record(&self) -> RpcResult<()> {
        self.store.save_record(&self.record.lock())
    }

    fn cancel_turns(&self, id: &str) {
        for (owner, cancel) in self.turn_tokens.lock().iter() {
            if owner == id {
                cancel.cancel();
            }
        }
    }

    async fn close(&self) {
        self.cancel_turns(&self.id);
        let _turn_guard = self.turn_lock.lock().await;
        self.cancel_background_jobs().await;
        // Background jobs may have added updates since the last turn. If saving fails, a replay omits only
        // those.
        let unsaved_updates = std::mem::take(&mut *self.uncommitted_updates.lock());
        if !unsaved_updates.is_empty() {
            self.record.lock().history.extend(unsaved_updates);
            let _ = self.save_record();
        }
        self.servers().disconnect().await;
    }
}
