//! One prompt turn: calls the model, and the tools it requests, until there is a stop reason.

use std::path::PathBuf;

use agent_client_protocol::v1::{ConnectionTo, schema as acp};
use agent_client_protocol::{Client, Error, JsonRpcRequest, Result};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::CancellationToken;

use crate::model::{Choice, Model, define_tool};

const MAX_MODEL_REQUESTS: usize = 25;
const OUTPUT_BYTE_LIMIT: u64 = 64 * 1024;

/// An error is returned to the model as the tool's output text.
type ToolResult<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

#[derive(Deserialize)]
#[serde(tag = "name", content = "input", rename_all = "snake_case")]
enum Action {
    ReadFile { path: PathBuf },
    WriteFile { path: PathBuf, content: String },
    RunCommand { command: String },
}

pub struct Turn {
    pub client: ConnectionTo<Client>,
    pub capabilities: acp::ClientCapabilities,
    pub session_id: acp::SessionId,
    pub cwd: PathBuf,
    /// Ends with the user's prompt when the turn starts.
    pub history: OwnedMutexGuard<Vec<Value>>,
    pub cancel: CancellationToken,
}

impl Turn {
    pub async fn run(mut self, model: &Model) -> Result<acp::StopReason> {
        let start = self.history.len() - 1;
        let system = format!("You are a coding agent. The working directory is {}", self.cwd.display());
        let fs = &self.capabilities.fs;
        let terminal = self.capabilities.terminal;
        let tools = [
            fs.read_text_file.then(|| define_tool("read_file", "Read a text file.", &["path"])),
            fs.write_text_file.then(|| define_tool("write_file", "Write a text file.", &["path", "content"])),
            terminal.then(|| define_tool("run_command", "Run a shell command.", &["command"])),
        ];
        let tools: Vec<_> = tools.into_iter().flatten().collect();

        for _ in 0..MAX_MODEL_REQUESTS {
            let Choice { message, finish_reason } =
                self.run_until_cancelled(model.complete(&system, &self.history, &tools)).await?;
            let refused = message.refusal.is_some() || finish_reason.as_deref() == Some("content_filter");
            let text = message.refusal.or(message.content).unwrap_or_default();
            if !text.is_empty() {
                self.send_update(acp::SessionUpdate::AgentMessageChunk(acp::ContentChunk::new(
                    text.clone().into(),
                )))?;
            }
            if refused {
                self.history.truncate(start); // ACP excludes a refused turn from later prompts.
                return Ok(acp::StopReason::Refusal);
            }
            let truncated = finish_reason.as_deref() == Some("length");
            let calls = message.tool_calls.unwrap_or_default();
            if truncated || calls.is_empty() {
                self.history.push(json!({"role": "assistant", "content": text}));
                return Ok(if truncated { acp::StopReason::MaxTokens } else { acp::StopReason::EndTurn });
            }
            self.history.push(json!({"role": "assistant", "content": text, "tool_calls": calls}));
            for call in &calls {
                // Even a cancelled call needs a result: the API rejects a tool call that has none.
                let cancelled = self.cancel.is_cancelled();
                let output =
                    if cancelled { "Cancelled.".into() } else { self.call_tool(&call["function"]).await? };
                self.history.push(json!({"role": "tool", "tool_call_id": call["id"], "content": output}));
            }
        }
        Ok(acp::StopReason::MaxTurnRequests)
    }

    async fn call_tool(&self, function: &Value) -> Result<String> {
        let name = function["name"].as_str().unwrap_or_default();
        let input: Option<Value> = function["arguments"].as_str().and_then(|text| text.parse().ok());
        let kind = match name {
            "read_file" => acp::ToolKind::Read,
            "write_file" => acp::ToolKind::Edit,
            "run_command" => acp::ToolKind::Execute,
            _ => acp::ToolKind::Other,
        };
        let id = acp::ToolCallId::new(uuid::Uuid::new_v4().to_string());
        let call = acp::ToolCall::new(id.clone(), name).kind(kind).raw_input(input.clone());
        self.send_update(acp::SessionUpdate::ToolCall(call))?;
        let (status, output) = match self.execute_action(&id, json!({"name": name, "input": input})).await {
            Ok(output) => (acp::ToolCallStatus::Completed, output),
            Err(error) => (acp::ToolCallStatus::Failed, format!("Error: {error}")),
        };
        self.update_tool_call(&id, new_fields().status(status).raw_output(json!({"output": output})))?;
        Ok(output)
    }

    async fn execute_action(&self, id: &acp::ToolCallId, action: Value) -> ToolResult<String> {
        let build_file_fields = |verb, path: &PathBuf| {
            new_fields()
                .title(format!("{verb} {}", path.display()))
                .locations(vec![acp::ToolCallLocation::new(path)])
        };
        match serde_json::from_value(action)? {
            Action::ReadFile { path } if self.capabilities.fs.read_text_file => {
                let path = self.cwd.join(path);
                self.update_tool_call(
                    id,
                    build_file_fields("Read", &path).status(acp::ToolCallStatus::InProgress),
                )?;
                Ok(self
                    .send_request(acp::ReadTextFileRequest::new(self.session_id.clone(), path))
                    .await?
                    .content)
            }
            Action::WriteFile { path, content } if self.capabilities.fs.write_text_file => {
                let path = self.cwd.join(path);
                self.require_permission(id, build_file_fields("Write", &path)).await?;
                self.send_request(acp::WriteTextFileRequest::new(self.session_id.clone(), &path, content))
                    .await?;
                Ok(format!("Wrote {}", path.display()))
            }
            Action::RunCommand { command } if self.capabilities.terminal => {
                self.require_permission(id, new_fields().title(format!("Run {command}"))).await?;
                let create = acp::CreateTerminalRequest::new(self.session_id.clone(), "sh")
                    .args(vec!["-c".into(), command])
                    .cwd(self.cwd.clone())
                    .output_byte_limit(OUTPUT_BYTE_LIMIT);
                // Creation is not cancellable: its response has the id needed to release the terminal.
                let terminal = self.client.send_request(create).block_task().await?.terminal_id;
                let result = self.wait_for_output(id, &terminal).await;
                // Releasing also kills a command that is still running.
                let release = acp::ReleaseTerminalRequest::new(self.session_id.clone(), terminal);
                self.client.send_request(release).block_task().await?;
                result
            }
            _ => Err("the client does not support this tool".into()),
        }
    }

    async fn wait_for_output(&self, id: &acp::ToolCallId, terminal: &acp::TerminalId) -> ToolResult<String> {
        let embedded = acp::ToolCallContent::Terminal(acp::Terminal::new(terminal.clone()));
        self.update_tool_call(id, new_fields().content(vec![embedded]))?;
        let wait = acp::WaitForTerminalExitRequest::new(self.session_id.clone(), terminal.clone());
        let exit = self.send_request(wait).await?.exit_status;
        let read = acp::TerminalOutputRequest::new(self.session_id.clone(), terminal.clone());
        let output = self.send_request(read).await?.output;
        match exit.exit_code {
            Some(0) => Ok(output),
            Some(code) => Err(format!("{output}\nExit status: {code}").into()),
            None => Err(format!("{output}\nExit status: {}", exit.signal.unwrap_or_default()).into()),
        }
    }

    /// Marks the call as running if the user allows it, and fails otherwise.
    async fn require_permission(
        &self,
        id: &acp::ToolCallId,
        fields: acp::ToolCallUpdateFields,
    ) -> ToolResult<()> {
        let options = vec![
            acp::PermissionOption::new("allow", "Allow", acp::PermissionOptionKind::AllowOnce),
            acp::PermissionOption::new("reject", "Reject", acp::PermissionOptionKind::RejectOnce),
        ];
        let call = acp::ToolCallUpdate::new(id.clone(), fields.clone());
        let request = acp::RequestPermissionRequest::new(self.session_id.clone(), call, options);
        match self.send_request(request).await?.outcome {
            acp::RequestPermissionOutcome::Selected(choice) if &*choice.option_id.0 == "allow" => {
                Ok(self.update_tool_call(id, fields.status(acp::ToolCallStatus::InProgress))?)
            }
            acp::RequestPermissionOutcome::Cancelled => {
                self.cancel.cancel();
                Err(Error::request_cancelled().into())
            }
            _ => Err("the user rejected this call".into()),
        }
    }

    /// If the turn is cancelled first, the request is dropped and the SDK sends `$/cancel_request`.
    async fn send_request<R: JsonRpcRequest>(&self, request: R) -> Result<R::Response> {
        self.run_until_cancelled(async { self.client.send_request(request).block_task().await }).await
    }

    async fn run_until_cancelled<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Error::request_cancelled()),
            result = future => result,
        }
    }

    fn update_tool_call(&self, id: &acp::ToolCallId, fields: acp::ToolCallUpdateFields) -> Result<()> {
        self.send_update(acp::SessionUpdate::ToolCallUpdate(acp::ToolCallUpdate::new(id.clone(), fields)))
    }

    fn send_update(&self, update: acp::SessionUpdate) -> Result<()> {
        self.client.send_notification(acp::SessionNotification::new(self.session_id.clone(), update))
    }
}

fn new_fields() -> acp::ToolCallUpdateFields {
    acp::ToolCallUpdateFields::new()
}
