//! The state that all workers of a run share.

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::connections::ConnectionRegistry;
use super::observations::AgentObservations;
use crate::Protocol;
use crate::client::Profile;
use crate::transcript::Mask;

/// Which language model the agent uses.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum ModelMode {
    /// The harness's scripted model, which needs no network or API key
    #[default]
    Scripted,
    /// The agent's configured model, with your environment; this incurs model costs
    Live,
    /// The agent has no model
    None,
}

/// The settings of a run, which never change after its start.
pub(crate) struct RunConfig {
    pub protocol: Protocol,
    /// Replaces `task/request` in the Agent Control Protocol.
    pub task_method: Option<String>,
    pub model_mode: ModelMode,
    /// The editor that the harness emulates.
    pub profile: Option<Profile>,
    pub timeout: Duration,
    pub startup_timeout: Duration,
    pub auth: Option<String>,
    /// The agent's home has no user credentials, so `logout` is safe to send.
    pub has_scratch_home: bool,
    /// Only environment variables configure the agent's provider, so all its models are the scripted one.
    pub is_unconfigured: bool,
    /// Every transcript is written to each directory. The report lists the paths in the first.
    pub transcript_directories: Vec<PathBuf>,
    pub mask: Mask,
}

pub(crate) struct RunContext {
    pub config: RunConfig,
    pub observations: AgentObservations,
    pub connections: ConnectionRegistry,
}

impl RunContext {
    pub fn new(config: RunConfig) -> Self {
        Self {
            config,
            observations: AgentObservations::default(),
            connections: ConnectionRegistry::default(),
        }
    }
}
