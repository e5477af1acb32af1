//! The editor that a scenario controls: its state, and accessors for the run and the agent.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use indexmap::IndexSet;
use serde_json::Value;

use super::turn_record::TurnRecord;
use super::{Capabilities, ModelMode, Outcome, Profile, Reply, Updates, skip_scenario};
use crate::Protocol;
use crate::client::Connection;
use crate::judge::{Message, Rule};
use crate::launch::{AgentConnection, AgentEnvironment, AgentObservations, RunConfig};
use crate::model::{Request, ScriptExecution};
use crate::protocol::Feature;
use crate::protocol::handshake::has_agent_capability;
use crate::transcript::{Seq, build_marker_tag};
use crate::util::lock;

/// The editor of one scenario. Clones share the same state.
#[derive(Clone)]
pub struct Editor(Arc<SharedEditor>);

/// The options of one attempt at a scenario.
#[derive(Clone, Copy, Default)]
pub(crate) struct AttemptOptions {
    /// The scenario runs alone in a fresh process, so a timeout is a confirmed violation.
    pub is_confirming: bool,
    /// Distinguishes the attempts at one scenario.
    pub index: usize,
    /// An upper bound on the timeout of each wait.
    pub timeout: Option<Duration>,
    /// The editor reproduces its profile's deviations from the protocol, so failures are not attributed to
    /// the agent.
    pub has_deviations: bool,
    /// Disables editor emulation, even under `--client`.
    pub disables_emulation: bool,
}

impl AttemptOptions {
    pub const CONFIRMING: Self = Self {
        is_confirming: true,
        index: 0,
        timeout: None,
        has_deviations: false,
        disables_emulation: false,
    };
}

struct SharedEditor {
    environment: Arc<AgentEnvironment>,
    scenario_name: String,
    attempt_options: AttemptOptions,
    /// Makes this scenario's markers and nonces unique among scenarios.
    marker_tag: String,
    agent_connection: Mutex<AgentConnection>,
    state: Mutex<ScenarioState>,
}

#[derive(Default)]
pub(super) struct ScenarioState {
    /// The evidence frames of the next expectation.
    pub evidence: Vec<Seq>,
    /// The rule that a timeout or an exit violates, and the frames that may have caused it.
    pub timeout_attribution: Option<(&'static Rule, Vec<Seq>)>,
    /// The process must not be reused for another scenario.
    pub is_tainted: bool,
    pub open_sessions: IndexSet<String>,
    /// The turns on all connections of the scenario.
    pub turns: Vec<Arc<TurnRecord>>,
    pub scripts: Vec<Arc<ScriptExecution>>,
    /// A slow command runs for as long as its file exists.
    pub command_hold_files: Vec<PathBuf>,
    /// The client has cancelled a turn or replaced a default answer, so a turn may legally fail.
    pub has_interfered: bool,
    /// The reply to the last valid request, if it is an error.
    pub last_error: Option<Reply>,
    /// The error -32000, unless a login has succeeded since.
    pub auth_required_reply: Option<Reply>,
    /// Why an expectation was not recorded.
    pub skipped_expectation_reason: Option<String>,
    pub splits_next_request: bool,
    marker_count: u32,
}

impl Editor {
    pub(crate) fn new(
        environment: Arc<AgentEnvironment>,
        agent_connection: AgentConnection,
        scenario_name: &str,
        options: AttemptOptions,
    ) -> Self {
        let editor = Self(Arc::new(SharedEditor {
            environment,
            scenario_name: scenario_name.to_owned(),
            attempt_options: options,
            marker_tag: build_marker_tag(scenario_name, options.is_confirming, options.index),
            agent_connection: agent_connection.into(),
            state: Mutex::default(),
        }));
        editor.begin_scenario(&editor.connection());
        editor
    }

    /// Continues the scenario on `agent_connection`.
    pub(super) fn switch_connection(&self, agent_connection: AgentConnection) {
        self.begin_scenario(&agent_connection.connection);
        *self.lock_agent_connection() = agent_connection;
        let mut state = self.lock_state();
        state.open_sessions.clear();
        state.evidence.clear();
    }

    fn begin_scenario(&self, connection: &Connection) {
        connection.begin_scenario(self.scenario_name());
        if let Some(profile) = self.profile() {
            connection.emulate_editor(profile, self.has_deviations());
        }
    }

    /// The profile of the editor that is emulated under `--client`.
    pub fn profile(&self) -> Option<Profile> {
        self.config().profile.filter(|_| !self.0.attempt_options.disables_emulation)
    }

    pub(super) fn has_deviations(&self) -> bool {
        self.0.attempt_options.has_deviations
    }

    /// The agent's result for `initialize`.
    pub fn handshake(&self) -> Arc<Value> {
        self.lock_agent_connection().handshake.clone()
    }

    /// The protocol of this run.
    pub fn protocol(&self) -> Protocol {
        self.config().protocol
    }

    /// Whether the protocol of this run has `feature`.
    pub fn has_feature(&self, feature: Feature) -> bool {
        self.protocol().has(feature)
    }

    /// Returns `v2` in protocol version 2, and `v1` otherwise.
    pub fn select_by_version<T>(&self, v1: T, v2: T) -> T {
        self.protocol().by_version(v1, v2)
    }

    /// Whether the agent advertised `capability`, given as its dotted path in version 1.
    pub fn offers(&self, capability: &str) -> bool {
        has_agent_capability(&self.handshake(), capability)
    }

    /// Whether the run uses the scripted model.
    pub fn is_scripted(&self) -> bool {
        self.config().model_mode == ModelMode::Scripted
    }

    /// Skips the scenario unless the run uses the scripted model.
    pub fn require_scripted_model(&self) -> Outcome {
        if self.is_scripted() { Ok(()) } else { skip_scenario("it needs the scripted model") }
    }

    /// Whether the agent's home is a scratch directory, without the user's credentials.
    pub fn has_scratch_home(&self) -> bool {
        self.config().has_scratch_home
    }

    /// Whether only environment variables configure the agent's provider, so that all its models use the
    /// scripted model.
    pub fn is_configured_by_environment(&self) -> bool {
        self.config().is_unconfigured
    }

    /// Returns a unique string that starts with `label`, for tracing data through the agent.
    pub fn create_marker(&self, label: &str) -> String {
        let mut state = self.lock_state();
        state.marker_count += 1;
        format!("{label}{}{:02}", self.0.marker_tag, state.marker_count)
    }

    /// Returns all messages that the agent has sent in this scenario.
    pub fn list_received_messages(&self) -> Vec<Arc<Message>> {
        self.connection().list_messages_after(0)
    }

    /// The tail of the agent's stderr, unmasked.
    pub fn stderr_tail(&self) -> String {
        self.connection().stderr_tail()
    }

    /// The number of terminals created for the agent in this scenario.
    pub fn created_terminal_count(&self) -> usize {
        self.connection().with_handler(|handler| handler.terminals.created_in_scenario)
    }

    /// Returns all updates of `session_id` in this scenario.
    pub fn list_session_updates(&self, session_id: &str) -> Updates {
        Updates(self.connection().list_updates_between(session_id, 0, Seq::MAX))
    }

    /// Whether the session's last state, in version 2, is `running` or `requires_action`.
    pub fn is_busy(&self, session_id: &str) -> bool {
        self.connection().is_busy(session_id)
    }

    /// Returns all requests to the model in this scenario, including side requests.
    pub fn list_model_requests(&self) -> Vec<Arc<Request>> {
        self.environment().model.requests()
    }

    /// The capabilities that this editor advertises.
    pub fn capabilities(&self) -> Capabilities {
        self.lock_agent_connection().capabilities
    }

    pub(crate) fn connection(&self) -> Connection {
        self.lock_agent_connection().connection.clone()
    }

    pub(crate) fn config(&self) -> &RunConfig {
        &self.0.environment.run.config
    }

    pub(crate) fn observations(&self) -> &AgentObservations {
        &self.0.environment.run.observations
    }

    pub(crate) fn environment(&self) -> &AgentEnvironment {
        &self.0.environment
    }

    pub(super) fn scenario_name(&self) -> &str {
        &self.0.scenario_name
    }

    pub(crate) fn is_confirming(&self) -> bool {
        self.0.attempt_options.is_confirming
    }

    /// The timeout of one wait.
    pub(crate) fn timeout(&self) -> Duration {
        let timeout = self.config().timeout;
        self.0.attempt_options.timeout.map_or(timeout, |attempt_timeout| attempt_timeout.min(timeout))
    }

    pub(super) fn lock_agent_connection(&self) -> MutexGuard<'_, AgentConnection> {
        lock(&self.0.agent_connection)
    }

    pub(super) fn lock_state(&self) -> MutexGuard<'_, ScenarioState> {
        lock(&self.0.state)
    }
}
