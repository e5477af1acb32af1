//! Implements the five `terminal/*` methods with real processes.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Child;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::RpcError;
use crate::protocol::error_code::{INTERNAL_ERROR, INVALID_PARAMS, RESOURCE_NOT_FOUND};
use crate::transport::{CommandSpec, ProcessTree};
use crate::util::json::get_items;
use crate::util::lock;

const MAX_TERMINAL_COUNT: usize = 32;
/// The size of each terminal's output buffer, unless `outputByteLimit` is lower.
const MAX_OUTPUT_BYTES: usize = 1 << 20;
/// How long after a command's exit its pipes are read, since a background child may keep them open.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

pub struct Terminals {
    /// Commands run with the agent's environment, which excludes the user's API keys.
    base_command: CommandSpec,
    created_count: u64,
    /// The number of terminals created in the current scenario.
    pub created_in_scenario: usize,
    open: HashMap<String, Terminal>,
    /// Generates terminal ids. If `None`, ids are sequential.
    pub(super) id_generator: Option<fn() -> String>,
    /// Whether to run `command` in a shell, ignoring `args`, `env` and `outputByteLimit`.
    pub(super) ignores_command_options: bool,
    /// Whether truncation drops the newest output instead of the oldest.
    pub(super) keeps_head: bool,
}

struct Terminal {
    process_tree: ProcessTree,
    output: Arc<Mutex<OutputBuffer>>,
    exit: watch::Receiver<Option<Value>>,
}

struct OutputBuffer {
    bytes: VecDeque<u8>,
    max_bytes: usize,
    keeps_head: bool,
    truncated: bool,
}

impl Terminals {
    pub fn new(launch: CommandSpec) -> Self {
        Self {
            base_command: launch,
            created_count: 0,
            created_in_scenario: 0,
            open: HashMap::default(),
            id_generator: None,
            ignores_command_options: false,
            keeps_head: false,
        }
    }

    pub fn kill_all(&mut self) {
        self.open.clear();
        self.created_in_scenario = 0;
    }

    pub fn are_all_released(&self) -> bool {
        self.open.is_empty()
    }

    pub fn create_terminal(&mut self, params: &Value, session_cwd: Option<&Path>) -> Result<Value, RpcError> {
        if self.open.len() == MAX_TERMINAL_COUNT {
            return Err((INTERNAL_ERROR, format!("There are already {MAX_TERMINAL_COUNT} terminals")));
        }
        let command = params["command"]
            .as_str()
            .ok_or_else(|| (INVALID_PARAMS, "The command must be a string".to_owned()))?;
        let cwd_only_params = self.ignores_command_options.then(|| json!({"cwd": params["cwd"]}));
        let params = cwd_only_params.as_ref().unwrap_or(params);
        let list = |key: &str| get_items(&params[key]).iter();
        let mut spec = self.base_command.clone();
        spec.program = command.into();
        spec.args = list("args").filter_map(Value::as_str).map(Into::into).collect();
        // The specification does not say whether `command` runs in a shell, so accept a complete command line
        // too.
        if spec.args.is_empty() && !Path::new(command).is_file() {
            spec.program = "sh".into();
            spec.args = vec!["-c".into(), command.into()];
        }
        spec.cwd =
            session_cwd.map_or(spec.cwd, PathBuf::from).join(params["cwd"].as_str().unwrap_or_default());
        spec.env.extend(list("env").filter_map(|variable| {
            Some((variable["name"].as_str()?.into(), variable["value"].as_str()?.into()))
        }));

        let spawned =
            spec.spawn(|builder| builder.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        let (child, process_tree) =
            spawned.map_err(|error| (INTERNAL_ERROR, format!("Cannot start the command: {error}")))?;
        let limit = params["outputByteLimit"]
            .as_u64()
            .map_or(MAX_OUTPUT_BYTES, |limit| limit.min(MAX_OUTPUT_BYTES as u64) as usize);
        let output = Arc::new(Mutex::new(OutputBuffer {
            bytes: VecDeque::new(),
            max_bytes: limit,
            keeps_head: self.keeps_head,
            truncated: false,
        }));
        let (exit_sender, exit) = watch::channel(None);
        tokio::spawn(supervise_process(child, output.clone(), exit_sender));
        self.created_count += 1;
        self.created_in_scenario += 1;
        let id = self
            .id_generator
            .map_or_else(|| format!("terminal-{}", self.created_count), |generate_id| generate_id());
        self.open.insert(id.clone(), Terminal { process_tree, output, exit });
        Ok(json!({"terminalId": id}))
    }

    pub fn read_output(&mut self, params: &Value) -> Result<Value, RpcError> {
        let terminal = self.find_terminal(params)?;
        // Read the exit status before the output, or the result could have a status but lack the last output.
        let status = terminal.exit.borrow().clone();
        let output = lock(&terminal.output);
        let mut result = json!({"output": output.to_text(), "truncated": output.truncated});
        if let Some(status) = status {
            result["exitStatus"] = status;
        }
        Ok(result)
    }

    /// Returns a closure that removes and returns the terminal's buffered output.
    pub fn create_output_reader(
        &mut self,
        params: &Value,
    ) -> Result<impl FnOnce() -> String + use<>, RpcError> {
        let output = self.find_terminal(params)?.output.clone();
        Ok(move || {
            let mut output = lock(&output);
            let text = output.to_text();
            output.bytes.clear();
            text
        })
    }

    pub fn wait_for_exit(&mut self, params: &Value) -> BoxFuture<'static, Result<Value, RpcError>> {
        let exit = self.find_terminal(params).map(|terminal| terminal.exit.clone());
        Box::pin(async move {
            Ok(exit?
                .wait_for(Option::is_some)
                .await
                .ok()
                .and_then(|status| status.clone())
                .unwrap_or(json!({})))
        })
    }

    pub fn kill_terminal(&mut self, params: &Value) -> Result<Value, RpcError> {
        self.find_terminal(params)?.process_tree.kill();
        Ok(json!({}))
    }

    pub fn release_terminal(&mut self, params: &Value) -> Result<Value, RpcError> {
        self.open
            .remove(params["terminalId"].as_str().unwrap_or_default())
            .map(|_| json!({}))
            .ok_or_else(build_unknown_terminal_error)
    }

    fn find_terminal(&mut self, params: &Value) -> Result<&mut Terminal, RpcError> {
        self.open
            .get_mut(params["terminalId"].as_str().unwrap_or_default())
            .ok_or_else(build_unknown_terminal_error)
    }
}

fn build_unknown_terminal_error() -> RpcError {
    (RESOURCE_NOT_FOUND, "No such terminal".to_owned())
}

impl OutputBuffer {
    fn push_bytes(&mut self, bytes: &[u8]) {
        self.bytes.extend(bytes);
        let excess = self.bytes.len().saturating_sub(self.max_bytes);
        self.truncated |= excess > 0;
        self.bytes.drain(if self.keeps_head {
            self.bytes.len() - excess..self.bytes.len()
        } else {
            0..excess
        });
    }

    /// Decodes the buffer as UTF-8, dropping a character that truncation has split.
    fn to_text(&self) -> String {
        let bytes: Vec<_> = self.bytes.iter().copied().skip_while(|byte| byte & 0xC0 == 0x80).collect();
        let mut text = String::from_utf8_lossy(&bytes).into_owned();
        if self.keeps_head && self.truncated && text.ends_with('\u{fffd}') {
            text.pop();
        }
        text
    }
}

async fn supervise_process(
    mut child: Child,
    output: Arc<Mutex<OutputBuffer>>,
    exit_sender: watch::Sender<Option<Value>>,
) {
    let mut readers = JoinSet::new();
    readers.spawn(collect_output(child.stdout.take().expect("stdout is piped"), output.clone()));
    readers.spawn(collect_output(child.stderr.take().expect("stderr is piped"), output));
    let status = child.wait().await.ok();
    _ = tokio::time::timeout(DRAIN_TIMEOUT, readers.join_all()).await;
    exit_sender.send_replace(Some(
        json!({"exitCode": status.and_then(|status| status.code()), "signal": status.and_then(parse_signal_name)}),
    ));
}

async fn collect_output(mut pipe: impl AsyncRead + Unpin, output: Arc<Mutex<OutputBuffer>>) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
        lock(&output).push_bytes(&buffer[..length]);
    }
}

/// Parses the signal name from the `Display` text of `status`, such as "signal: 9 (SIGKILL)", since no method
/// returns it.
fn parse_signal_name(status: ExitStatus) -> Option<String> {
    status.to_string().split(['(', ')']).nth(1).map(str::to_owned)
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn create_terminals() -> Terminals {
        Terminals::new(CommandSpec {
            program: "".into(),
            args: Vec::new(),
            cwd: "/".into(),
            env: std::env::vars_os().collect(),
        })
    }

    #[tokio::test]
    async fn truncates_start_of_output_at_character_boundary() {
        let mut terminals = create_terminals();
        let env = json!([{"name": "TEXT", "value": "aéé"}]);
        let params = json!({"command": "sh", "args": ["-c", "printf $TEXT; exit 3"], "env": env, "outputByteLimit": 3});
        let id = terminals.create_terminal(&params, None).unwrap();
        let status = json!({"exitCode": 3, "signal": null});
        assert_eq!(terminals.wait_for_exit(&id).await, Ok(status.clone()));
        assert_eq!(
            terminals.read_output(&id),
            Ok(json!({"output": "é", "truncated": true, "exitStatus": status}))
        );
    }

    #[tokio::test]
    async fn keeps_terminal_id_after_kill_and_removes_it_on_release() {
        let mut terminals = create_terminals();
        let id = terminals.create_terminal(&json!({"command": "sleep 60 | cat"}), None).unwrap();
        terminals.kill_terminal(&id).unwrap();
        assert_eq!(terminals.wait_for_exit(&id).await, Ok(json!({"exitCode": null, "signal": "SIGKILL"})));
        terminals.release_terminal(&id).unwrap();
        assert_eq!(terminals.read_output(&id), Err(build_unknown_terminal_error()));
    }
}
