//! The agent's behaviour that a run has observed so far.

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use serde_json::Value;

use super::known_failures::KnownFailures;
use crate::model::Request;

#[derive(Default)]
pub(crate) struct AgentObservations {
    pub smoke_test: OnceLock<SmokeTestResult>,
    pub known_failures: Mutex<KnownFailures>,
    /// How many turns have ended normally.
    pub normal_turn_count: AtomicUsize,
    /// Zero until a handshake has succeeded.
    pub slowest_start_ms: AtomicU64,
    /// Whether the agent responded to the first barrier, which is an extension request.
    pub supports_barriers: OnceLock<bool>,
    /// At least once, the agent did not forward the text that the model streamed before a stall.
    pub buffers_text: AtomicBool,
    has_rejected_version: AtomicBool,
}

/// The agent's properties that the smoke test observed.
pub(crate) struct SmokeTestResult {
    pub handshake: Value,
    /// A model request made for a client that has every capability.
    pub model_request: Option<Arc<Request>>,
    pub accepted_prompt: bool,
    /// The agent may run in a container or on another machine.
    pub may_be_remote: bool,
    pub can_access_scratch: bool,
}

impl AgentObservations {
    /// The longest time from launch to the `initialize` response.
    pub fn startup_time(&self) -> Duration {
        Duration::from_millis(self.slowest_start_ms.load(Ordering::Relaxed))
    }

    /// Whether any process has completed the handshake.
    pub fn has_started(&self) -> bool {
        self.slowest_start_ms.load(Ordering::Relaxed) > 0
    }

    pub fn record_version_rejection(&self) {
        self.has_rejected_version.store(true, Ordering::Relaxed);
    }

    /// Whether the agent rejected the run's protocol version, and never accepted it.
    pub fn is_version_rejected(&self) -> bool {
        self.has_rejected_version.load(Ordering::Relaxed) && !self.has_started()
    }
}
