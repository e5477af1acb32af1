//! The user's options, and the preset and secret mask that derive from them.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use super::{Error, ModelMode, Preset};
use crate::client::Profile;
use crate::transcript::Mask;
use crate::verdict::Shard;
use crate::{Protocol, mcp_probe};

/// Selects the agent and configures the run.
#[derive(Clone, Debug)]
pub struct Options {
    /// The name of a built-in preset, or the path of a preset file or of the ACP registry's `agent.json`.
    pub agent: Option<String>,
    /// Replaces the preset's command.
    pub command: Vec<String>,
    /// The agent's WebSocket or Streamable HTTP URL. `command`, if any, starts the server.
    pub url: Option<String>,
    /// The name and the value of each header to send with every request.
    pub headers: Vec<(String, String)>,
    /// A PEM file of CA certificates to trust in addition to the system's.
    pub ca_cert: Option<PathBuf>,
    /// The scripted model's port, for a server that is already running.
    pub model_port: Option<NonZero<u16>>,
    /// Environment variables to set. A variable without a value is forwarded from the caller's environment.
    pub env: Vec<(String, Option<String>)>,
    pub cwd: Option<String>,
    pub auth: Option<String>,
    /// Defaults to version 1, or to version 2 if the agent does not support version 1.
    pub protocol: Option<Protocol>,
    /// The method name of a task request in the Agent Control Protocol. Defaults to `task/request`.
    pub task_method: Option<String>,
    pub model: ModelMode,
    /// The editor to emulate. Its tasks are the scenarios of the run.
    pub client: Option<Profile>,
    /// The timeout for one step.
    pub timeout: Duration,
    /// Whether `timeout` applies even if it equals the default, which a longer timeout of `client` otherwise
    /// replaces.
    pub is_timeout_explicit: bool,
    /// The timeout from launch to the `initialize` response.
    pub startup_timeout: Duration,
    pub deadline: Option<Duration>,
    pub jobs: Option<NonZero<usize>>,
    /// A scenario runs if its name contains one of these strings, or if it targets a rule with that id.
    pub filters: Vec<String>,
    /// Runs only this shard of the scenarios that match `filters`.
    pub shard: Option<Shard>,
    pub transcripts: Option<PathBuf>,
    /// A second transcript directory, whose paths the report lists. No other process writes to it.
    #[doc(hidden)]
    pub private_transcripts: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            agent: None,
            command: Vec::new(),
            url: None,
            headers: Vec::new(),
            ca_cert: None,
            model_port: None,
            env: Vec::new(),
            cwd: None,
            auth: None,
            protocol: None,
            task_method: None,
            model: ModelMode::Scripted,
            client: None,
            timeout: Duration::from_secs(30),
            is_timeout_explicit: false,
            startup_timeout: Duration::from_secs(120),
            deadline: None,
            jobs: None,
            filters: Vec::new(),
            shard: None,
            transcripts: None,
            private_transcripts: None,
        }
    }
}

impl Options {
    pub(super) fn has_custom_timeout(&self) -> bool {
        self.is_timeout_explicit || self.timeout != Self::default().timeout
    }

    /// Loads the preset in `agent`, or the built-in preset of the program, and applies `command`, `url` and
    /// `cwd` to it.
    pub(super) fn resolve_preset(&self) -> Result<Preset, Error> {
        let mut preset = match &self.agent {
            Some(agent) => Preset::load(agent)?,
            None => {
                self.command.first().and_then(|program| Preset::find_by_program(program)).unwrap_or_default()
            }
        };
        let arguments = preset.arguments.remove(&self.protocol.unwrap_or_default());
        if !self.command.is_empty() {
            preset.command.clone_from(&self.command);
        } else if !preset.command.is_empty() {
            preset.command.extend(arguments.into_iter().flatten());
        }
        if self.model == ModelMode::Live && preset.is_built_in {
            // The other fields configure the agent for the scripted model, so drop them.
            let Preset { name, command, install, registry_env: env, .. } = preset;
            preset = Preset { name, command, install, env, is_built_in: true, ..Preset::default() };
        }
        Ok(Preset { url: self.url.clone().or(preset.url), cwd: self.cwd.clone().or(preset.cwd), ..preset })
    }

    /// The name and the value of each variable in `env`.
    pub(super) fn resolve_variables(&self) -> impl Iterator<Item = Result<(String, String), Error>> {
        self.env.iter().map(|(name, value)| {
            let unset = || Error::Usage(format!("--env {name} forwards a variable that is not set"));
            Ok((name.clone(), value.clone().or_else(|| std::env::var(name).ok()).ok_or_else(unset)?))
        })
    }

    /// Merges `headers` into the headers of `preset`, replacing those with the same name.
    pub(super) fn merge_headers(&self, preset: &Preset) -> Vec<(String, String)> {
        let is_replaced = |name: &String| {
            self.headers.iter().any(|(header_name, _)| header_name.eq_ignore_ascii_case(name))
        };
        let kept = preset.headers.clone().into_iter().filter(|(name, _)| !is_replaced(name));
        kept.chain(self.headers.clone()).collect()
    }

    /// Builds the mask for the secrets in these options.
    pub(crate) fn build_mask(&self) -> Result<Mask, Error> {
        self.build_mask_for_preset(&self.resolve_preset()?)
    }

    pub(super) fn build_mask_for_preset(&self, preset: &Preset) -> Result<Mask, Error> {
        let mask = Mask::default();
        if let Some(url) = &preset.url {
            for (name, value) in &self.merge_headers(preset) {
                mask.add_header(name, value);
            }
            mask.add_url(url);
        }
        for (name, value) in &preset.env {
            mask.add_variable(name, value, false);
        }
        mask.add_process_environment();
        if let Some(cwd) = &preset.cwd {
            mask.add_dotenv(cwd.as_ref());
        }
        // Snapshots and findings identify a probe by its token.
        mask.exempt_name(mcp_probe::TOKEN_VARIABLE);
        mask.exempt_name(mcp_probe::TOKEN_HEADER);
        for variable in self.resolve_variables() {
            let (name, value) = variable?;
            mask.add_variable(&name, &value, true);
        }
        mask.add_command(&preset.command);
        Ok(mask)
    }
}
