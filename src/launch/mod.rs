//! Turns options and a preset into running agent processes, and holds the state that a run shares.
//!
//! This module does not depend on scenarios, so `doctor` uses it without the runner.

mod agent_environment;
mod connections;
mod context;
mod endpoint;
mod env_vars;
mod environment_guard;
mod error;
mod fallback;
mod hints;
mod known_failures;
mod observations;
mod options;
mod placeholder;
mod plan;
mod preset;
mod preset_loader;
mod registry;
mod scratch;

pub(crate) use agent_environment::{AgentConnection, AgentEnvironment};
pub use context::ModelMode;
pub(crate) use context::{RunConfig, RunContext};
pub(crate) use env_vars::EnvVars;
pub(crate) use environment_guard::EnvironmentGuard;
pub use error::Error;
pub(crate) use fallback::{VersionAttempt, run_with_fallback};
pub use known_failures::FailureKey;
pub(crate) use known_failures::{WaitKey, WaitSubject};
pub(crate) use observations::{AgentObservations, SmokeTestResult};
pub use options::Options;
pub(crate) use plan::LaunchPlan;
pub use preset::{BUILT_IN, Preset};
pub(crate) use scratch::ScratchDirectory;
