//! The agent process's lifecycle: restarts within a scenario, and reuse or shutdown after it.

use std::time::Duration;

use serde_json::json;

use super::{Editor, Isolation, Outcome, Profile, skip_scenario};
use crate::Transport;
use crate::launch::AgentConnection;
use crate::protocol::method;
use crate::transcript::Note;

/// The timeout for the agent to save its sessions and exit before a restart.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);
/// The timeout for closing the sessions that a scenario left open.
const SESSION_CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

impl Editor {
    /// Shuts the agent down as an editor does, and starts a new process with the same home directory.
    pub async fn restart_agent(&self) -> Outcome {
        if !self.environment().spawns_agent() {
            return skip_scenario("the harness did not start the server, and so cannot restart it");
        }
        let old_connection = self.connection();
        self.shut_down_agent().await;
        self.environment().run.connections.close_connection(&old_connection);
        self.switch_connection(
            self.environment().open_connection(self.capabilities(), self.scenario_name())?,
        );
        self.initialize_and_authenticate().await
    }

    /// Performs the editor's shutdown sequence, except for the final kill.
    async fn shut_down_agent(&self) {
        let connection = self.connection();
        match self.profile() {
            _ if self.transport() != Transport::Stdio => {
                self.disconnect(SHUTDOWN_TIMEOUT).await;
                connection.with_process(|server| server.process_tree.terminate_all());
                self.wait_for_exit(SHUTDOWN_TIMEOUT).await;
            }
            None => _ = self.close_stdin_and_wait(SHUTDOWN_TIMEOUT).await,
            Some(Profile::Zed | Profile::AgentShell) => connection.expect_exit(),
            Some(Profile::CodeCompanion) => _ = self.terminate_agent(SHUTDOWN_TIMEOUT).await,
            Some(Profile::DevoxxGenie) => {
                connection.expect_exit();
                connection.with_process(|agent| agent.process_tree.terminate_all());
                self.wait_for_exit(SHUTDOWN_TIMEOUT).await;
            }
        }
    }

    /// Closes the agent's stdin. Returns true if the agent exits within `timeout`.
    pub async fn close_stdin_and_wait(&self, timeout: Duration) -> bool {
        self.connection().close_transport();
        self.wait_for_exit(timeout).await
    }

    /// Sends SIGTERM to the launched process only. Returns true if it exits within `timeout`.
    pub async fn terminate_agent(&self, timeout: Duration) -> bool {
        let connection = self.connection();
        connection.expect_exit();
        connection.with_process(|agent| agent.process_tree.terminate_root()) == Some(true)
            && self.wait_for_exit(timeout).await
    }

    async fn wait_for_exit(&self, timeout: Duration) -> bool {
        self.wait_until(timeout, || self.connection().with_process(|agent| agent.has_exited()) != Some(false))
            .await
    }

    /// Returns the names of the agent's running processes.
    pub fn list_process_names(&self) -> Vec<String> {
        self.connection().with_process(|agent| agent.process_tree.list_process_names()).unwrap_or_default()
    }

    /// The inode of the agent's stdin, on a system where both ends of a pipe share one.
    pub fn stdin_inode(&self) -> Option<u64> {
        self.connection().with_process(|agent| agent.stdin_inode)?
    }

    /// Ends the scenario. Returns the connection if another scenario can reuse it.
    pub(crate) async fn finish_scenario(&self, isolation: Isolation) -> Option<AgentConnection> {
        let connection = self.connection();
        connection.record_note(Note::ScenarioEnd);
        let is_idle = self.is_idle();
        let mut is_reusable = is_idle && isolation <= Isolation::OffContract && !self.lock_state().is_tainted;
        // An agent that exits after an error must not be reused while its exit is in progress.
        if is_reusable
            && self
                .list_received_messages()
                .last()
                .is_some_and(|message| message.value.get("error").is_some())
        {
            self.send_barrier().await;
        }
        // Some agents keep a process for each session.
        let closes_sessions = matches!(self.profile(), None | Some(Profile::Zed));
        if is_reusable && closes_sessions && self.offers("sessionCapabilities.close") {
            let session_ids = std::mem::take(&mut self.lock_state().open_sessions);
            let close_requests: Vec<_> = session_ids
                .iter()
                .map(|id| self.start_request(method::SESSION_CLOSE, json!({"sessionId": id})))
                .collect();
            is_reusable = self
                .wait_for(SESSION_CLOSE_TIMEOUT, || {
                    close_requests.iter().all(|request| request.peek_reply().is_some()).then_some(())
                })
                .await
                .is_some();
        }
        if !(is_reusable && self.is_connection_usable()) {
            self.environment().run.connections.close_connection(&connection);
        }
        self.environment().model.reset();
        // An agent without built-in tools offers only those of a session's MCP servers.
        let first_request =
            self.observations().smoke_test.get().and_then(|smoke_test| smoke_test.model_request.as_ref());
        if first_request.is_some_and(|request| request.tools.is_empty()) {
            self.environment().model.reset_tool_detection();
        }
        self.is_connection_usable().then(|| self.lock_agent_connection().clone())
    }
}
