//! Merges the options with the agent's preset, and validates the result.

use std::ffi::OsString;
use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use super::endpoint::EndpointTemplate;
use super::env_vars::EnvVars;
use super::placeholder::check_placeholders;
use super::{Error, ModelMode, Options, Preset, RunConfig, RunContext, registry};
use crate::client::Profile;
use crate::secrets::{HIDDEN, is_secret_name, redacted};
use crate::verdict::RunMetadata;
use crate::{Protocol, Transport};

pub(crate) struct LaunchPlan {
    pub options: Options,
    /// The preset with `options` applied.
    pub preset: Preset,
    /// `None` on stdio.
    pub endpoint_template: Option<EndpointTemplate>,
    /// The preset was selected by the program's name.
    pub is_preset_detected: bool,
    pub current_directory: PathBuf,
    /// The base for the agent's environment variables.
    pub inherited_env: EnvVars,
    /// The shell that starts the agent. `None` spawns the agent directly.
    pub shell: Option<OsString>,
}

impl LaunchPlan {
    pub fn new(options: Options) -> Result<(Self, RunContext), Error> {
        let mut preset = options.resolve_preset()?;
        let protocol = options.protocol.unwrap_or_default();
        if options.client.is_some() && protocol != Protocol::V1 {
            return Err(Error::Usage(format!("the editors of --client support only v1, not {protocol}")));
        }
        if options.task_method.is_some() && protocol != Protocol::Control {
            return Err(Error::Usage("--task-method needs --protocol control".to_owned()));
        }
        check_placeholders(&options, &preset)?;
        let mask = options.build_mask_for_preset(&preset)?;
        let address = EndpointTemplate::from_options(&options, &mut preset)?;
        if preset.command.is_empty() && address.is_none() {
            return Err(Error::Usage(match &options.agent {
                Some(entry) if registry::is_registry_entry(entry) => format!(
                    "{entry} has no npx or uvx distribution; install the agent's binary, and give its command after --"
                ),
                Some(preset) => format!("the preset {preset} has no `command`; add one, or give it after --"),
                None => "specify the agent: --agent NAME, --url URL, or its command after --".to_owned(),
            }));
        }
        let is_unconfigured = preset.env.is_empty() && preset.files.is_empty();
        preset.env.extend(options.resolve_variables().collect::<Result<Vec<_>, _>>()?);

        let is_home_variable = |name: &str| {
            ["HOME", "XDG_", "CONFIG_DIR", "APPDATA", "PROFILE"].iter().any(|keyword| name.contains(keyword))
        };
        let has_user_credentials = preset
            .env
            .iter()
            .any(|(name, value)| !value.starts_with('{') && (is_home_variable(name) || is_secret_name(name)));
        // Use the emulated editor's timeout if it is longer, unless the user set `timeout`.
        let client_timeout =
            options.client.and_then(Profile::request_timeout).filter(|_| !options.has_custom_timeout());
        let config = RunConfig {
            protocol,
            task_method: options.task_method.clone(),
            model_mode: options.model,
            profile: options.client,
            timeout: options
                .timeout
                .max(Duration::from_secs(client_timeout.map_or(0, |timeout| timeout.seconds))),
            startup_timeout: options.startup_timeout,
            auth: options.auth.clone().or(preset.auth.clone()),
            has_scratch_home: options.model != ModelMode::Live
                && !has_user_credentials
                && !preset.command.is_empty(),
            is_unconfigured: is_unconfigured && !preset.command.is_empty(),
            transcript_directories: options
                .private_transcripts
                .iter()
                .chain(&options.transcripts)
                .cloned()
                .collect(),
            mask,
        };
        let current_directory = std::env::current_dir()
            .map_err(|source| Error::Io { action: "find the current directory".to_owned(), source })?;
        let is_preset_detected = options.agent.is_none() && preset.is_built_in;
        let inherited_env = std::env::vars_os().collect();
        Ok((
            Self {
                options,
                preset,
                endpoint_template: address,
                is_preset_detected,
                current_directory,
                inherited_env,
                shell: None,
            },
            RunContext::new(config),
        ))
    }

    pub fn transport(&self) -> Transport {
        self.endpoint_template.as_ref().map_or(Transport::Stdio, |address| address.transport)
    }

    /// Whether the harness starts the agent's process.
    pub fn spawns_agent(&self) -> bool {
        !self.preset.command.is_empty()
    }

    /// Waits for the pending `DELETE` request of each closed remote connection.
    pub async fn wait_for_pending_deletes(&self) {
        if let Some(address) = &self.endpoint_template {
            address.wait_for_pending_deletes().await;
        }
    }

    /// Returns the number of concurrent agent processes, or `None` if it depends on the machine's resources.
    pub fn get_fixed_job_count(&self) -> Option<usize> {
        let requested_jobs = self.options.jobs.map(NonZero::get);
        match &self.endpoint_template {
            // A fixed port allows only one server or one scripted model.
            Some(template)
                if self.spawns_agent() && !template.has_port_placeholder()
                    || self.options.model_port.is_some() =>
            {
                Some(1)
            }
            // Default to one job, to limit the load on an external server.
            Some(_) if !self.spawns_agent() => requested_jobs.or(Some(1)),
            _ => requested_jobs,
        }
    }

    /// Builds the report's metadata for this run, including the arguments that rerun it.
    pub fn build_metadata(&self) -> RunMetadata {
        let options = &self.options;
        RunMetadata {
            protocol: options.protocol.unwrap_or_default(),
            command: self
                .preset
                .command
                .iter()
                .map(|argument| argument.replace("{self}", "acp-conform"))
                .collect(),
            transport: self.transport(),
            url: self.endpoint_template.as_ref().map(|address| redacted(&address.url)),
            preset: Some(self.preset.name.clone()).filter(|name| !name.is_empty()),
            model: get_model_name(options.model),
            client: options.client.map(Profile::name),
            filters: options.filters.clone(),
            shard: options.shard,
            rerun_options: build_rerun_options(options),
            rerun_command: options.command.clone(),
            ..RunMetadata::default()
        }
    }
}

fn get_model_name(model: ModelMode) -> String {
    <&str>::from(model).to_owned()
}

/// Returns the command-line options that reproduce the launch settings in `options`.
fn build_rerun_options(options: &Options) -> Vec<String> {
    // Every field is named, so that a new one does not compile until it is handled here.
    let Options {
        agent,
        url,
        headers,
        ca_cert,
        model_port,
        env,
        cwd,
        auth,
        protocol,
        task_method,
        model,
        client,
        timeout,
        startup_timeout,
        command: _,
        is_timeout_explicit: _,
        deadline: _,
        jobs: _,
        filters: _,
        shard: _,
        transcripts: _,
        private_transcripts: _,
    } = options;
    let mut arguments = Vec::new();
    let mut add_option = |name: &str, value: Option<String>| {
        if let Some(value) = value {
            arguments.extend([name.to_owned(), value]);
        }
    };
    add_option("--agent", agent.clone());
    add_option("--url", url.as_deref().map(redacted));
    for (name, _) in headers {
        // Hidden even if the value is too short to be masked in other text.
        add_option("--header", Some(format!("{name}: {HIDDEN}")));
    }
    add_option("--ca-cert", ca_cert.as_ref().map(|file| file.display().to_string()));
    add_option("--model-port", model_port.map(|port| port.to_string()));
    for (name, value) in env {
        add_option("--env", Some(value.as_ref().map_or(name.clone(), |value| format!("{name}={value}"))));
    }
    add_option(
        "--protocol",
        protocol.filter(|&protocol| protocol != Protocol::V1).map(|protocol| protocol.to_string()),
    );
    add_option("--task-method", task_method.clone());
    add_option("--client", client.map(Profile::name));
    add_option("--cwd", cwd.clone());
    add_option("--auth", auth.clone());
    add_option("--model", (*model != ModelMode::Scripted).then(|| get_model_name(*model)));
    add_option("--timeout", options.has_custom_timeout().then(|| timeout.as_secs_f32().to_string()));
    let has_custom_startup_timeout = *startup_timeout != Options::default().startup_timeout;
    add_option(
        "--startup-timeout",
        has_custom_startup_timeout.then(|| startup_timeout.as_secs_f32().to_string()),
    );
    arguments
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_explicit_timeout_overrides_the_client_timeout() {
        let get_timeout = |is_timeout_explicit| {
            let client = Some(Profile::DevoxxGenie);
            let options = Options {
                command: vec!["agent".to_owned()],
                client,
                is_timeout_explicit,
                ..Options::default()
            };
            LaunchPlan::new(options).unwrap().1.config.timeout.as_secs()
        };
        assert_eq!([get_timeout(false), get_timeout(true)], [120, 30]);
    }
}
