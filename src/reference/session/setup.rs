//! `session/new`, `session/load` and `session/resume`.
//!
//! All validation precedes the first side effect, so a rejected request creates no session and replays no
//! history.

use std::path::PathBuf;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::store::SessionRecord;
use super::system_prompt::SystemPrompt;
use super::{Session, Sessions, Workspace, reject_subagent_id, updates};
use crate::reference::ids;
use crate::reference::mcp::{ServerConfig, Servers};
use crate::reference::rpc::{Error, RpcResult};
use crate::reference::shared::Shared;
use crate::reference::turn::commands;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetupParams {
    cwd: PathBuf,
    additional_directories: Option<Vec<PathBuf>>,
    mcp_servers: Option<Vec<ServerConfig>>,
    system_prompt: Option<SystemPrompt>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RestoreParams {
    session_id: String,
    #[serde(flatten)]
    setup: SetupParams,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RestoreMode {
    /// Restores the session and replays its history.
    Load,
    Resume,
}

impl SetupParams {
    fn require_server_list(&self) -> RpcResult<()> {
        self.mcp_servers.as_ref().map(drop).ok_or_else(|| Error::invalid_params("mcpServers is required"))
    }

    fn build_workspace(&self) -> RpcResult<Workspace> {
        Workspace::new(self.cwd.clone(), self.additional_directories.clone().unwrap_or_default())
    }

    async fn connect_servers(&self, cancel: &CancellationToken) -> RpcResult<Servers> {
        let connect = Servers::connect(self.mcp_servers.as_deref().unwrap_or_default(), &self.cwd);
        cancel.run_until_cancelled(connect).await.ok_or_else(Error::cancelled)
    }

    fn apply_to_record(self, workspace: Workspace, record: &mut SessionRecord) {
        record.workspace = workspace;
        record.system_prompt = self.system_prompt.or(record.system_prompt.take());
    }
}

impl Sessions {
    pub async fn create_session(&self, setup: SetupParams, cancel: &CancellationToken) -> RpcResult {
        if !self.editor.capabilities().is_v2 {
            setup.require_server_list()?;
        }
        let workspace = setup.build_workspace()?;
        let servers = setup.connect_servers(cancel).await?;
        let mut record = SessionRecord::new(ids::generate_id("session"), workspace);
        record.system_prompt = setup.system_prompt;
        let session = self.activate_session(record, servers)?;

        let mut result = session.build_setup_result();
        result["sessionId"] = json!(session.id);
        Ok(result)
    }

    pub async fn restore_session(
        &self,
        mode: RestoreMode,
        request: RestoreParams,
        cancel: &CancellationToken,
    ) -> RpcResult {
        let RestoreParams { session_id: id, setup } = request;
        let is_v2 = self.editor.capabilities().is_v2;
        reject_subagent_id(&id)?;
        if mode == RestoreMode::Load && !is_v2 {
            setup.require_server_list()?;
        }
        if !self.store.contains(&id) {
            return Err(Error::unknown_session(&id));
        }
        let session = match self.get_open_session(&id) {
            Ok(session) if is_v2 => resume_open_session(session, mode, setup, cancel).await?,
            _ => self.reopen_session(&id, mode, setup, cancel).await?,
        };
        if is_v2 {
            session.send_transient_update(updates::build_session_info_update(&session.record.lock()));
            session.send_current_states();
        }
        Ok(session.build_setup_result())
    }

    async fn reopen_session(
        &self,
        id: &str,
        mode: RestoreMode,
        setup: SetupParams,
        cancel: &CancellationToken,
    ) -> RpcResult<Arc<Session>> {
        let workspace = setup.build_workspace()?;
        let servers = setup.connect_servers(cancel).await?;
        // Close the session before loading it, so that a running turn is saved to the record.
        self.close_if_open(id).await;
        let mut record = self.store.load_record(id)?;
        setup.apply_to_record(workspace, &mut record);
        let session = self.activate_session(record, servers)?;
        if mode == RestoreMode::Load {
            session.replay_history();
        }
        Ok(session)
    }

    fn activate_session(&self, record: SessionRecord, servers: Servers) -> RpcResult<Arc<Session>> {
        self.store.save_record(&record)?;
        let session = Arc::new(Session {
            id: record.id.clone(),
            editor: self.editor.clone(),
            servers: Shared::new(Arc::new(servers)),
            store: self.store.clone(),
            record: Shared::new(record),
            permission_cache: Shared::default(),
            turn_lock: Arc::default(),
            uncommitted_updates: Shared::default(),
            turn_tokens: Shared::default(),
            activity: Shared::default(),
            idempotency_keys: Shared::default(),
        });
        self.open_sessions.lock().insert(session.id.clone(), Arc::clone(&session));
        Ok(session)
    }
}

/// Resumes an open `session` without interrupting its turns. The replay precedes any live update.
async fn resume_open_session(
    session: Arc<Session>,
    mode: RestoreMode,
    setup: SetupParams,
    cancel: &CancellationToken,
) -> RpcResult<Arc<Session>> {
    let workspace = setup.build_workspace()?;
    if mode == RestoreMode::Load {
        session.replay_history();
    }
    let servers = setup.connect_servers(cancel).await?;
    // The previous servers are dropped when the last tool call that uses them ends.
    *session.servers.lock() = Arc::new(servers);
    setup.apply_to_record(workspace, &mut session.record.lock());
    session.save_record()?;
    Ok(session)
}

impl Session {
    /// Sends `available_commands_update` in version 1. Version 2 returns the commands in the result instead.
    pub fn advertise_commands(&self) {
        let capabilities = self.editor.capabilities();
        if !capabilities.is_v2 {
            let commands = commands::build_available_commands(capabilities);
            self.send_transient_update(
                json!({"sessionUpdate": "available_commands_update", "availableCommands": commands}),
            );
        }
    }

    /// Sends a warning for each MCP server that failed to connect. The session continues without that
    /// server's tools.
    pub fn report_unreachable_servers(&self) {
        for failure in self.servers().failures() {
            eprintln!("{failure}");
            self.send_notice("warning", "An MCP server is unavailable", failure);
        }
    }

    fn build_setup_result(&self) -> Value {
        let settings = self.settings();
        let capabilities = self.editor.capabilities();
        let options = settings.build_config_options(capabilities);
        self.adapt_result(if capabilities.is_v2 {
            json!({"configOptions": options, "availableCommands": commands::build_available_commands(capabilities)})
        } else {
            json!({"modes": settings.build_mode_state(), "configOptions": options})
        })
    }
}
