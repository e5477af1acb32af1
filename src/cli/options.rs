//! The options for launching or connecting to an agent, which all commands share.

use std::num::NonZero;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::Protocol;
use crate::launch::Options;

#[derive(clap::Args)]
#[group(skip)]
pub struct AgentArguments {
    /// A preset: a name from `list agents`, a TOML file, or an agent.json of the ACP registry
    #[arg(long, value_name = "NAME|FILE", value_hint = clap::ValueHint::FilePath)]
    agent: Option<String>,
    /// Connect to the agent at a ws://, wss://, http:// or https:// URL; CMD then starts the server, and {port} is a free port
    #[arg(long, value_name = "URL", value_hint = clap::ValueHint::Url)]
    url: Option<String>,
    /// Send this header with every request to the URL, and mask it in all output; repeatable
    #[arg(long, value_name = "NAME: VALUE")]
    header: Vec<String>,
    /// Also trust the certificate authorities in this PEM file
    #[arg(long, value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// Serve the scripted model on this loopback port, for a server that is already running
    #[arg(long, value_name = "PORT", value_parser = parse_positive::<NonZero<u16>>)]
    model_port: Option<NonZero<u16>>,
    /// Set an environment variable for the agent, or forward one; {model_url}, {home}, {workspace} and
    /// {scratch} are expanded
    #[arg(long, value_name = "KEY[=VALUE]", value_parser = parse_variable)]
    env: Vec<(String, Option<String>)>,
    /// Working directory of the agent's process
    #[arg(long, value_name = "DIR")]
    cwd: Option<String>,
    /// Call `authenticate` with this method first
    #[arg(long, value_name = "METHOD")]
    auth: Option<String>,
    /// Protocol to use [default: v1, or v2 if the agent does not support v1]
    #[arg(long, value_enum)]
    protocol: Option<Protocol>,
    /// With --protocol control, the method name of a task request [default: task/request]
    #[arg(long, value_name = "METHOD")]
    task_method: Option<String>,
    /// Timeout for one step [default: 30]
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Timeout from launch to the `initialize` response
    #[arg(long, value_name = "SECS", value_parser = parse_seconds, default_value = "120")]
    startup_timeout: Duration,
    /// The agent's command; it replaces the preset's
    #[arg(last = true, value_name = "CMD")]
    command: Vec<String>,
}

impl AgentArguments {
    /// The path in `--agent`, if it names an existing file.
    pub fn find_preset_file(&self) -> Option<PathBuf> {
        self.agent.as_ref().map(PathBuf::from).filter(|path| path.is_file())
    }
}

impl From<AgentArguments> for Options {
    fn from(arguments: AgentArguments) -> Self {
        Self {
            agent: arguments.agent,
            command: arguments.command,
            url: arguments.url,
            headers: arguments.header.iter().map(|header| split_header(header)).collect(),
            ca_cert: arguments.ca_cert,
            model_port: arguments.model_port,
            env: arguments.env,
            cwd: arguments.cwd,
            auth: arguments.auth,
            protocol: arguments.protocol,
            task_method: arguments.task_method,
            timeout: arguments.timeout.unwrap_or(Self::default().timeout),
            is_timeout_explicit: arguments.timeout.is_some(),
            startup_timeout: arguments.startup_timeout,
            ..Self::default()
        }
    }
}

/// Splits `header` at the first colon. A missing name is rejected later, since a clap error would print the
/// secret value.
fn split_header(header: &str) -> (String, String) {
    let (name, value) = header.split_once(':').unwrap_or(("", header));
    (name.trim().to_owned(), value.trim().to_owned())
}

fn parse_variable(text: &str) -> Result<(String, Option<String>), &'static str> {
    let (name, value) =
        text.split_once('=').map_or((text, None), |(name, value)| (name, Some(value.to_owned())));
    if name.is_empty() { Err("the name is missing") } else { Ok((name.to_owned(), value)) }
}

pub fn parse_positive<T: FromStr>(text: &str) -> Result<T, &'static str> {
    text.parse().map_err(|_| "expected a positive integer in range")
}

pub fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    const SECONDS_PER_YEAR: f64 = 365.0 * 86_400.0;
    let seconds = text.parse::<f64>().ok().filter(|seconds| *seconds > 0.0 && *seconds <= SECONDS_PER_YEAR);
    seconds.map(Duration::from_secs_f64).ok_or("expected a positive number of seconds")
}
