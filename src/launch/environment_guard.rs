//! Builds the environment of one worker's agent: scratch directories, a model server, the preset's files and companion.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::num::NonZero;
use std::path::{Component, Path};
use std::process::Stdio;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tempfile::TempDir;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::env_vars::HOME_VARIABLES;
use super::placeholder::Placeholders;
use super::preset::Companion;
use super::{AgentEnvironment, Error, LaunchPlan, ModelMode, RunContext, env_vars};
use crate::diagnosis::{Diagnosis, format_command_line, program};
use crate::mcp_probe;
use crate::model::Model;
use crate::os::tls;
use crate::secrets::PLANTED_KEY;
use crate::transport::{CommandSpec, ProcessTree, describe_exit};
use crate::util::text::get_last_lines;
use crate::verdict::Cause;

/// Owns the resources of an agent's environment. Dropping it kills the companion, then removes the directories.
pub(crate) struct EnvironmentGuard {
    pub environment: Arc<AgentEnvironment>,
    /// The resolved path of the agent's program.
    pub program: OsString,
    _companion: Option<ProcessTree>,
    _server: JoinSet<()>,
    _scratch: TempDir,
}

impl EnvironmentGuard {
    /// Creates the environment under `root`. The inner error means that the agent or its companion cannot be started.
    pub async fn create_environment(
        plan: &LaunchPlan,
        run: Arc<RunContext>,
        root: &Path,
    ) -> Result<Result<Self, Diagnosis>, Error> {
        let scratch = tempfile::Builder::new()
            .prefix("")
            .rand_bytes(3)
            .tempdir_in(root)
            .map_err(Error::from_scratch_io)?;
        let home = scratch.path().join("home");
        let workspace = scratch.path().join("workspace");
        for directory in HOME_VARIABLES.iter().map(|(_, path)| home.join(path)).chain([workspace.clone()]) {
            fs::create_dir_all(directory).map_err(Error::from_scratch_io)?;
        }
        let notifier = watch::Sender::new(());
        let model = Model::new(notifier.clone());
        let (url, server) = start_server(plan, &model, scratch.path()).await?;
        let placeholders = Placeholders {
            model_url: url.clone(),
            model_key: PLANTED_KEY.to_owned(),
            port: find_free_port()?.to_string(),
            home: home.display().to_string(),
            workspace: workspace.display().to_string(),
            scratch: scratch.path().display().to_string(),
            current_exe: std::env::current_exe().map_err(Error::from_scratch_io)?.display().to_string(),
        };
        let expand = |text: &str| placeholders.expand_text(text);
        for (path, text) in &plan.preset.files {
            write_scratch_file(scratch.path(), &home.join(expand(path)), &expand(text))?;
        }
        let template = build_command_template(plan, &run, &home, &placeholders)?;
        let endpoint =
            plan.endpoint_template.as_ref().map(|template| template.build_endpoint(expand)).transpose()?;
        let (mut command, companion) =
            match prepare_agent(plan, &run, template, &placeholders, scratch.path()).await {
                Ok(prepared) => prepared,
                Err(diagnosis) => return Ok(Err(diagnosis)),
            };
        let program = command.program.clone();
        if let Some(shell) = &plan.shell {
            let shell_command = format_command_line([&command.program].into_iter().chain(&command.args));
            command.program = shell.clone();
            command.args = vec!["-c".into(), shell_command.into()];
        }
        let environment = AgentEnvironment {
            run,
            scratch: scratch.path().to_owned(),
            workspace,
            command,
            endpoint,
            is_command_suspect: plan.is_command_suspect(),
            model,
            model_url: url,
            notifier,
            used_sessions: Default::default(),
        };
        Ok(Ok(Self {
            environment: Arc::new(environment),
            program,
            _companion: companion,
            _server: server,
            _scratch: scratch,
        }))
    }
}

fn to_listen_error(source: std::io::Error) -> Error {
    Error::Io { action: "listen on loopback".to_owned(), source }
}

fn find_free_port() -> Result<u16, Error> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).map_err(to_listen_error)?;
    Ok(listener.local_addr().map_err(to_listen_error)?.port())
}

/// Serves `model` and the HTTP MCP probes on loopback. Returns the server's origin and its task.
async fn start_server(
    plan: &LaunchPlan,
    model: &Model,
    scratch: &Path,
) -> Result<(String, JoinSet<()>), Error> {
    let port = plan.options.model_port.map_or(0, NonZero::get);
    let listener =
        tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await.map_err(to_listen_error)?;
    let url = format!("http://{}", listener.local_addr().map_err(to_listen_error)?);
    let routes = mcp_probe::build_router(scratch.to_owned()).merge(model.build_router());
    let listener = axum::serve::ListenerExt::tap_io(listener, |socket| _ = socket.set_nodelay(true));
    let mut server = JoinSet::new();
    server.spawn(async move { _ = axum::serve(listener, routes).await });
    Ok((url, server))
}

/// Returns the working directory and variables that the agent and its companion share, with no program.
fn build_command_template(
    plan: &LaunchPlan,
    run: &RunContext,
    home: &Path,
    placeholders: &Placeholders,
) -> Result<CommandSpec, Error> {
    let expand = |text: &str| placeholders.expand_text(text);
    let mut env = plan.inherited_env.clone();
    if run.config.model_mode != ModelMode::Live {
        env_vars::copy_toolchain_config(home).map_err(Error::from_scratch_io)?;
        env = env_vars::build_scratch_env(&env, home);
        env.extend(env_vars::list_model_variables(&placeholders.model_url));
    }
    env.extend(plan.preset.env.iter().map(|(name, value)| (name.into(), expand(value).into())));
    let cwd = plan.current_directory.join(plan.preset.cwd.as_deref().map(expand).unwrap_or_default());
    Ok(CommandSpec { program: OsString::new(), args: Vec::new(), cwd, env })
}

/// Resolves the agent's command, and starts the companion if the preset has one.
async fn prepare_agent(
    plan: &LaunchPlan,
    run: &RunContext,
    template: CommandSpec,
    placeholders: &Placeholders,
    scratch: &Path,
) -> Result<(CommandSpec, Option<ProcessTree>), Diagnosis> {
    if !plan.spawns_agent() {
        return Ok((template, None));
    }
    let resolve_command = |command: &[String]| {
        let mut arguments = command.iter().map(|argument| OsString::from(placeholders.expand_text(argument)));
        let program = arguments.next().unwrap_or_default();
        program::resolve_program(CommandSpec { program, args: arguments.collect(), ..template.clone() })
    };
    let agent_command = resolve_command(&plan.preset.command)?;
    plan.diagnose_missing_dashes().map_or(Ok(()), Err)?;
    let Some(Companion { command, ready }) = &plan.preset.companion else { return Ok((agent_command, None)) };
    let ready_url = ready.as_deref().map(|url| placeholders.expand_text(url));
    let companion = start_companion(&resolve_command(command)?, ready_url, scratch, run).await?;
    Ok((agent_command, Some(companion)))
}

/// Writes `text` to `path`. Fails if `path` is outside `scratch`, so that a preset cannot overwrite the
/// user's files.
fn write_scratch_file(scratch: &Path, path: &Path, text: &str) -> Result<(), Error> {
    if !path.starts_with(scratch) || path.components().any(|component| component == Component::ParentDir) {
        return Err(Error::Usage(format!("the preset's file {} is outside {{scratch}}", path.display())));
    }
    fs::create_dir_all(path.parent().unwrap_or(scratch))
        .and_then(|()| fs::write(path, text))
        .map_err(Error::from_scratch_io)
}

async fn start_companion(
    command: &CommandSpec,
    ready_url: Option<String>,
    scratch: &Path,
    run: &RunContext,
) -> Result<ProcessTree, Diagnosis> {
    let log_path = scratch.join("companion.log");
    let build_diagnosis = |event: String| {
        let output = get_last_lines(&String::from_utf8_lossy(&fs::read(&log_path).unwrap_or_default()));
        let fix = format!(
            "Run it manually, and read its output: {}",
            format_command_line([&command.program].into_iter().chain(&command.args))
        );
        Diagnosis::new(Cause::Backend, format!("the companion process {event}"), fix)
            .with_evidence("output", output)
    };
    let spawn = || {
        let output = File::create(&log_path)?;
        let errors = output.try_clone()?;
        command.spawn(|builder| builder.stdin(Stdio::null()).stdout(output).stderr(errors))
    };
    let (mut child, process_tree) =
        spawn().map_err(|error| build_diagnosis(format!("did not start: {error}")))?;
    let Some(ready_url) = ready_url else { return Ok(process_tree) };
    let client = tls::create_plaintext_client_builder().no_proxy().timeout(Duration::from_secs(2)).build();
    let client = client.map_err(|error| build_diagnosis(format!("cannot be reached: {error}")))?;
    let start = Instant::now();
    while !client.get(&ready_url).send().await.is_ok_and(|response| response.status().is_success()) {
        if let Ok(status) = tokio::time::timeout(Duration::from_millis(100), child.wait()).await {
            return Err(build_diagnosis(describe_exit(status)));
        }
        if start.elapsed() > run.config.startup_timeout {
            return Err(build_diagnosis(format!(
                "was not ready at {ready_url} within {} s",
                run.config.startup_timeout.as_secs_f32()
            )));
        }
    }
    Ok(process_tree)
}
