//! The environment that scenarios run in: a scratch home, a scripted model and the agent's command.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use foldhash::HashSet;
use serde_json::Value;
use tokio::sync::watch;

use super::{ModelMode, RunContext};
use crate::client::{Capabilities, Connection};
use crate::diagnosis::startup::diagnose_spawn_error;
use crate::diagnosis::{Diagnosis, remote};
use crate::model::Model;
use crate::transcript;
use crate::transport::remote::{Endpoint, ReconnectState};
use crate::transport::{CommandSpec, ConnectMode};

pub(crate) struct AgentEnvironment {
    pub run: Arc<RunContext>,
    pub scratch: PathBuf,
    pub workspace: PathBuf,
    /// Its `program` is empty if the agent is a server that is already running.
    pub command: CommandSpec,
    /// `None` on stdio.
    pub endpoint: Option<Endpoint>,
    /// A built-in preset shows that the command does not start ACP mode.
    pub is_command_suspect: bool,
    pub model: Model,
    /// The origin of the model and of the HTTP probes.
    pub model_url: String,
    /// Notified when the agent or the model emits an event.
    pub notifier: watch::Sender<()>,
    /// The ids of the sessions that have run a prompt turn in this environment.
    pub used_sessions: Mutex<HashSet<String>>,
}

/// An open connection to the agent.
#[derive(Clone)]
pub(crate) struct AgentConnection {
    pub connection: Connection,
    pub capabilities: Capabilities,
    /// The result of `initialize`, or null before the response.
    pub handshake: Arc<Value>,
}

impl AgentEnvironment {
    pub fn open_connection(
        &self,
        capabilities: Capabilities,
        scenario: &str,
    ) -> Result<AgentConnection, Diagnosis> {
        self.open_connection_with(capabilities, scenario, None)
    }

    /// Whether the harness starts the agent's process.
    pub fn spawns_agent(&self) -> bool {
        !self.command.program.is_empty()
    }

    /// Opens a connection. With the `reconnect_state` of an earlier connection, it reconnects to the same
    /// server.
    pub fn open_connection_with(
        &self,
        capabilities: Capabilities,
        scenario: &str,
        reconnect_state: Option<ReconnectState>,
    ) -> Result<AgentConnection, Diagnosis> {
        let mode = match &self.endpoint {
            None => ConnectMode::Stdio,
            Some(endpoint) if reconnect_state.is_some() || !self.spawns_agent() => {
                ConnectMode::Attach(endpoint, reconnect_state.unwrap_or_default())
            }
            // Another process listens on the port. It has no scratch home, so do not test it by mistake.
            Some(endpoint) if endpoint.is_port_in_use() => {
                return Err(remote::diagnose_port_in_use(endpoint));
            }
            Some(endpoint) => ConnectMode::Launch(endpoint),
        };
        let run = &self.run;
        let number = run.connections.allocate_number();
        let file_name = transcript::build_file_name(number);
        let transcript_paths =
            run.config.transcript_directories.iter().map(|directory| directory.join(&file_name)).collect();
        let connection = Connection::open(
            &self.command,
            mode,
            run.config.protocol,
            scenario,
            transcript_paths,
            run.config.mask.clone(),
            self.notifier.clone(),
        )
        .map_err(|error| diagnose_spawn_error(&self.command, &error))?;
        run.connections.register_connection(&connection);
        connection
            .with_handler(|handler| handler.is_model_scripted = run.config.model_mode == ModelMode::Scripted);
        let first_request =
            run.observations.smoke_test.get().and_then(|smoke_test| smoke_test.model_request.as_ref());
        let offers_tools = capabilities == Capabilities::All
            && first_request.is_some_and(|request| !request.tools.is_empty());
        self.model.attach(connection.create_note_recorder(), offers_tools);
        Ok(AgentConnection { connection, capabilities, handshake: Arc::default() })
    }
}
