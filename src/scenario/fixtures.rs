//! Fixtures for scenarios: files, commands and MCP servers.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::{Editor, Outcome, ScenarioError, Step, quote_path, run, skip_scenario};
use crate::mcp_probe;
use crate::mcp_probe::{ElicitationEvent, ElicitationMode};
use crate::model::Action;
use crate::protocol::method;
use crate::verdict::Reason;

/// A file that contains a unique marker, which is not in the prompt.
pub struct TextFile {
    pub path: PathBuf,
    pub marker: String,
}

impl TextFile {
    pub fn file_name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().into_owned()
    }

    /// Returns a `resource_link` content block for the file.
    pub fn to_resource_link(&self) -> Value {
        let uri = url::Url::from_file_path(&self.path).map(String::from).unwrap_or_default();
        json!({"type": "resource_link", "uri": uri, "name": self.file_name()})
    }
}

impl AsRef<Path> for TextFile {
    fn as_ref(&self) -> &Path {
        &self.path
    }
}

/// A command that runs until it is released.
pub struct SlowCommand {
    script_path: PathBuf,
    pub(super) hold_file: PathBuf,
    heartbeat_file: PathBuf,
}

/// An MCP server that logs the agent's requests.
pub struct McpProbe {
    /// The entry for `mcpServers`.
    pub server_entry: Value,
    /// The secret in its `env` or `headers`.
    pub token: String,
    log_path: PathBuf,
}

fn map_scratch_error<T>(result: io::Result<T>) -> Outcome<T> {
    result.map_err(|error| {
        ScenarioError::Incomplete(Reason::Limit, format!("cannot write a scratch file: {error}"))
    })
}

impl Editor {
    /// The default working directory of sessions.
    pub fn workspace(&self) -> &Path {
        &self.environment().workspace
    }

    /// The working directory of the agent's process.
    pub fn launch_directory(&self) -> &Path {
        &self.environment().command.cwd
    }

    /// The absolute paths among the values of the agent's environment variables, such as `HOME` and `TMPDIR`.
    pub fn list_environment_paths(&self) -> Vec<PathBuf> {
        self.environment().command.env.values().map(PathBuf::from).filter(|path| path.is_absolute()).collect()
    }

    /// Like [`Editor::create_marker`], with a random suffix that differs between runs. Snapshots omit the
    /// suffix.
    pub fn create_random_marker(&self, label: &str) -> String {
        format!("{}_rnd{:012}", self.create_marker(label), fastrand::u64(..1_000_000_000_000))
    }

    /// Creates an empty directory next to the workspace.
    pub fn create_directory(&self) -> Outcome<PathBuf> {
        let directory = self.environment().scratch.join(self.create_marker("folder"));
        map_scratch_error(fs::create_dir_all(&directory)).map(|()| directory)
    }

    /// Returns a path in the workspace that does not exist yet.
    pub fn new_path(&self) -> PathBuf {
        self.workspace().join(self.create_marker("new") + ".txt")
    }

    /// Creates a file with a unique marker in the workspace.
    pub fn file(&self) -> Outcome<TextFile> {
        self.create_file_in(self.workspace())
    }

    pub fn create_file_in(&self, directory: &Path) -> Outcome<TextFile> {
        let path = directory.join(self.create_marker("file") + ".txt");
        let marker = self.create_marker("text");
        self.save(&path, &format!("{marker}\n")).map(|()| TextFile { path, marker })
    }

    /// Writes `text` to `path`, and creates its parent directories.
    pub fn save(&self, path: &Path, text: &str) -> Outcome {
        map_scratch_error(
            fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| fs::write(path, text)),
        )
    }

    /// Sets the editor's unsaved buffer for `path` to `text`.
    pub fn set_unsaved_buffer(&self, path: &Path, text: &str) {
        self.connection()
            .with_handler(|handler| handler.files.unsaved_buffers.insert(path.to_owned(), text.to_owned()));
    }

    /// Writes `lines` to a script and returns a step that runs it, since agents reject some shell syntax in a
    /// command.
    pub fn create_shell_script(&self, lines: &str) -> Outcome<Step> {
        let script = self.workspace().join(self.create_marker("script") + ".sh");
        self.save(&script, lines).map(|()| run(format!("sh {}", quote_path(&script))))
    }

    pub fn create_slow_command(&self) -> Outcome<SlowCommand> {
        let [script, hold_file, heartbeat_file] =
            ["slow", "hold", "pulse"].map(|label| self.workspace().join(self.create_marker(label)));
        self.save(&hold_file, "")?;
        self.save(
            &script,
            &format!(
                "while [ -e {} ]; do echo >> {}; sleep 0.05; done\n",
                quote_path(&hold_file),
                quote_path(&heartbeat_file)
            ),
        )?;
        Ok(SlowCommand { script_path: script, hold_file, heartbeat_file })
    }

    /// Creates a stdio MCP server that waits for `delay` before it reads its input.
    pub fn create_stdio_probe(&self, delay: Duration) -> Outcome<McpProbe> {
        if self.observations().smoke_test.get().is_some_and(|smoke_test| smoke_test.may_be_remote) {
            return skip_scenario("the agent may be remote, and unable to start the MCP probe");
        }
        self.require_task_success(
            self.offers("mcpCapabilities.stdio"),
            "the agent does not support stdio MCP servers",
        )?;
        let (name, token, log) = self.generate_probe_identifiers();
        let (command, args) = map_scratch_error(mcp_probe::build_stdio_command(&log, delay))?;
        let env = json!([{"name": mcp_probe::TOKEN_VARIABLE, "value": token}]);
        Ok(McpProbe {
            server_entry: json!({"name": name, "command": command, "args": args, "env": env}),
            token,
            log_path: log,
        })
    }

    /// Creates an MCP server on loopback. `transport` is `http` or `sse`.
    pub fn create_remote_probe(&self, transport: &str) -> McpProbe {
        let (name, token, log) = self.generate_probe_identifiers();
        let url = format!(
            "{}/{}/{name}",
            self.environment().model_url,
            if transport == "http" { "mcp" } else { transport }
        );
        let headers = json!([{"name": mcp_probe::TOKEN_HEADER, "value": token}]);
        McpProbe {
            server_entry: json!({"type": transport, "name": name, "url": url, "headers": headers}),
            token,
            log_path: log,
        }
    }

    fn generate_probe_identifiers(&self) -> (String, String, PathBuf) {
        let name = self.create_marker("mcp");
        let log = self.environment().scratch.join(&name);
        (name, self.create_marker("token"), log)
    }
}

impl SlowCommand {
    pub fn to_step(&self) -> Step {
        run(format!("sh {}", quote_path(&self.script_path)))
    }

    pub fn has_started(&self) -> bool {
        // Require 8 heartbeats, so that a cancel does not race with the agent's spawning of the command.
        self.heartbeat_file.metadata().is_ok_and(|metadata| metadata.len() >= 8)
    }

    pub fn remove_hold_file(&self) {
        _ = fs::remove_file(&self.hold_file);
    }

    /// Waits up to `timeout` for the heartbeat to stop. Returns false on timeout, or if the command was
    /// released.
    pub async fn wait_until_stopped(&self, editor: &Editor, timeout: Duration) -> bool {
        const HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(400);
        let mut last_count = 0;
        let mut last_change = Instant::now();
        let has_stopped = || {
            let heartbeat_count = self.heartbeat_file.metadata().map_or(0, |metadata| metadata.len());
            if heartbeat_count != last_count {
                last_count = heartbeat_count;
                last_change = Instant::now();
            }
            last_change.elapsed() > HEARTBEAT_TIMEOUT
        };
        self.hold_file.exists() && editor.wait_until(timeout, has_stopped).await
    }
}

impl Drop for SlowCommand {
    fn drop(&mut self) {
        self.remove_hold_file();
    }
}

impl McpProbe {
    /// Whether the server has logged `event`: an MCP method, or `token` followed by its value.
    pub fn has_logged(&self, event: &str) -> bool {
        fs::read_to_string(&self.log_path).is_ok_and(|log| log.lines().any(|line| line == event))
    }

    pub fn name(&self) -> &str {
        self.server_entry["name"].as_str().unwrap_or_default()
    }

    /// Returns a step that calls the server's `tool` with `text`.
    pub fn build_call_step(&self, tool: &str, text: &str) -> Step {
        Step::Call(vec![Action::Mcp(mcp_probe::build_tool_name(tool, &self.log_path), text.to_owned())])
    }

    /// Whether the agent has sent an initial request of any MCP revision to the server.
    pub fn was_contacted(&self) -> bool {
        [method::INITIALIZE, "server/discover", "tools/list"].iter().any(|method| self.has_logged(method))
    }

    /// Whether the server has sent an elicitation in `mode`.
    pub fn has_elicited(&self, mode: ElicitationMode) -> bool {
        self.has_logged(&ElicitationEvent::Sent.to_log_line(mode))
    }

    /// Whether the agent's MCP client is known not to declare `mode`. In a stateless revision of MCP,
    /// that is known only after a call of the tool that needs it.
    pub fn lacks_elicitation(&self, mode: ElicitationMode) -> bool {
        self.has_logged(&ElicitationEvent::Undeclared.to_log_line(mode))
            && !self.has_logged(&ElicitationEvent::Declared.to_log_line(mode))
            && !self.has_elicited(mode)
    }

    pub fn was_started(&self) -> bool {
        self.log_path.exists()
    }

    pub fn has_received_token(&self) -> bool {
        self.has_logged(&format!("token {}", self.token))
    }
}
