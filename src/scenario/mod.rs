//! The API for writing scenarios.
//!
//! A scenario is an async function that acts as the editor and scripts the model, one action per line. It
//! supplies the stimulus, and the judge checks all resulting traffic. [`Editor::expect`] records the checks
//! that cannot be derived from the traffic.

mod blocking;
mod deferred_request;
mod editor;
mod expect;
mod fixtures;
mod handshake;
mod health;
mod lifecycle;
mod protocol_detection;
mod remote;
mod reply;
mod request;
mod session;
mod setup;
mod steps;
mod turn;
mod turn_record;
mod turn_tracker;
mod updates;
mod wait;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

pub use crate::client::{Answer, Capabilities, PERMISSION, Profile};
use crate::diagnosis::Diagnosis;
use crate::judge::Rule;
pub use crate::launch::{FailureKey, ModelMode};
pub use crate::model::{Role, Step};
use crate::protocol::{Protocol, ProtocolSet, Transport};
pub use crate::util::json::get_items;
use crate::verdict::Reason;
pub use deferred_request::DeferredRequest;
pub(crate) use editor::AttemptOptions;
pub use editor::Editor;
pub use fixtures::{McpProbe, SlowCommand, TextFile};
pub use reply::Reply;
pub use request::PendingRequest;
pub use session::Session;
pub use setup::SessionRequest;
pub use steps::*;
pub use turn::Turn;
pub use updates::{ToolCall, Updates};
pub(crate) use wait::WaitSpec;

/// The timeout for an event that has no deadline in the specification. It elapses only if the agent fails.
pub const GRACE_PERIOD: Duration = Duration::from_secs(3);

/// The result of a scenario or of one of its actions.
pub type Outcome<T = ()> = Result<T, ScenarioError>;

/// The reason that a scenario ends early.
#[derive(Debug)]
pub enum ScenarioError {
    /// The agent's behaviour was legal, but leaves nothing to check.
    Skipped(String),
    /// The agent exited, or a wait timed out. This violates `rule` only after a rerun has confirmed it.
    Failed { rule: &'static Rule, key: FailureKey, message: String },
    /// The scenario repeated a timeout or a crash that an earlier one has confirmed.
    KnownFailure(String),
    /// The agent cannot be started or used; the diagnosis has the cause.
    Diagnosed(Box<Diagnosis>),
    /// The run cannot be completed for another reason.
    Incomplete(Reason, String),
}

impl ScenarioError {
    pub(crate) fn from_known_failure(message: &str) -> Self {
        Self::KnownFailure(format!("stopped by an earlier finding: {message}"))
    }
}

impl From<Diagnosis> for ScenarioError {
    fn from(diagnosis: Diagnosis) -> Self {
        Self::Diagnosed(Box::new(diagnosis))
    }
}

/// Skips the rest of the scenario with `reason`, without a finding.
pub fn skip_scenario<T>(reason: impl Into<String>) -> Outcome<T> {
    Err(ScenarioError::Skipped(reason.into()))
}

/// How a scenario is isolated from other scenarios, ordered from least to most isolated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Isolation {
    Shared,
    /// The scenario sends well-formed requests that a client must not send, so only another `OffContract`
    /// scenario may reuse its process.
    OffContract,
    /// The scenario's process is not reused afterwards.
    Process,
    /// The scenario gets a new process and performs the handshake itself.
    Uninitialized,
    /// The scenario may change the agent's stored settings, so the home directory is discarded too.
    Home,
}

/// A scenario function and its requirements. Create one with [`scenario!`](crate::scenario!).
#[derive(Clone)]
pub struct Scenario {
    pub name: String,
    pub targets: Vec<&'static Rule>,
    pub(crate) protocols: ProtocolSet,
    pub(crate) capabilities: Capabilities,
    pub(crate) isolation: Isolation,
    pub(crate) required_capabilities: Vec<&'static str>,
    pub(crate) requires_scripted_model: bool,
    pub(crate) is_slow: bool,
    pub(crate) body: Arc<dyn Fn(Editor) -> BoxFuture<'static, Outcome> + Send + Sync>,
}

/// Creates a [`Scenario`] from an `async fn(Editor) -> Outcome` and its target rules.
#[macro_export]
macro_rules! scenario {
    ($function:ident $(: $($rule:ident),+ $(,)?)?) => {
        $crate::scenario::Scenario::new(
            module_path!(),
            stringify!($function),
            vec![$($(&$crate::judge::rules::$rule),+)?],
            |editor| Box::pin($function(editor)),
        )
    };
}

impl Scenario {
    #[doc(hidden)]
    pub fn new(
        module: &str,
        function: &str,
        targets: Vec<&'static Rule>,
        body: impl Fn(Editor) -> BoxFuture<'static, Outcome> + Send + Sync + 'static,
    ) -> Self {
        let name = format!("{}::{function}", module.rsplit("::").next().unwrap_or(module));
        Self {
            name,
            targets,
            protocols: ProtocolSet::ACP,
            capabilities: Capabilities::All,
            isolation: Isolation::Shared,
            required_capabilities: Vec::new(),
            requires_scripted_model: false,
            is_slow: false,
            body: Arc::new(body),
        }
    }

    /// Replaces the module in the scenario's name, which reports and snapshots store.
    pub(crate) fn with_group(self, group: &str) -> Self {
        let (_, function) = self.name.split_once("::").unwrap_or_default();
        Self { name: format!("{group}::{function}"), ..self }
    }

    /// Sets the `capabilities` that the editor advertises. The default is all of them.
    pub fn client(self, capabilities: Capabilities) -> Self {
        Self { capabilities, ..self }
    }

    /// Restricts the scenario to `protocol`. By default it runs in each ACP version that has one of its
    /// target rules.
    pub fn with_protocol(self, protocol: Protocol) -> Self {
        Self { protocols: ProtocolSet::from_protocol(protocol), ..self }
    }

    /// Whether the scenario runs in `protocol`.
    pub fn supports_protocol(&self, protocol: Protocol) -> bool {
        let has_rule = self.targets.is_empty() || self.targets.iter().any(|rule| rule.applies_to(protocol));
        self.protocols.contains(protocol) && has_rule
    }

    /// Whether the scenario has no target rules, or one that applies to `transport`.
    pub fn supports_transport(&self, transport: Transport) -> bool {
        self.targets.is_empty() || self.targets.iter().any(|rule| rule.applies_over(transport))
    }

    pub fn isolated(self, isolation: Isolation) -> Self {
        Self { isolation, ..self }
    }

    /// Requires the agent to advertise `capability`, a dotted path.
    pub fn needs(mut self, capability: &'static str) -> Self {
        self.required_capabilities.push(capability);
        self
    }

    /// Marks a scenario that takes at least a second with any agent, so that it is scheduled early.
    pub fn slow(self) -> Self {
        Self { is_slow: true, ..self }
    }

    /// Requires the scripted model.
    pub fn scripted(self) -> Self {
        Self { requires_scripted_model: true, ..self }
    }
}

/// The common imports of a scenario file.
pub mod prelude {
    pub use serde_json::{Value, json};

    pub use super::Capabilities as Client;
    pub use super::Isolation::*;
    pub use super::steps::*;
    pub use super::{
        Answer, Editor, McpProbe, Outcome, Reply, Role, Scenario, Session, SessionRequest, Step, Turn,
        skip_scenario,
    };
    pub use super::{GRACE_PERIOD, PERMISSION, get_items};
    pub use crate::Protocol::{self, V1, V2};
    pub use crate::judge::Rule;
    pub use crate::judge::rules::*;
    pub use crate::protocol::{Feature, error_code, method};
    pub use crate::scenario;
}
