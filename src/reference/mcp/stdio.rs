//! MCP over a child process's stdin and stdout.
//!
//! Requests are serialized, so an elicitation from the server always belongs to the single in-flight request.

use std::io;
use std::path::Path;
use std::process::Stdio;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Split};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::{Mutex, mpsc};
use tokio_util::sync::CancellationToken;

use super::{Host, NameValuePair, to_internal_error};
use crate::reference::process::ProcessGroup;
use crate::reference::rpc::{self, Error, Message, RpcResult};

#[derive(Deserialize)]
pub struct Config {
    command: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: Vec<NameValuePair>,
}

pub struct Connection {
    input: mpsc::UnboundedSender<Vec<u8>>,
    process: Mutex<Process>,
}

struct Process {
    group: ProcessGroup,
    child: Child,
    output: Split<BufReader<ChildStdout>>,
    last_id: u64,
}

impl Connection {
    pub fn spawn(config: &Config, cwd: &Path) -> io::Result<Self> {
        let mut command = Command::new(&config.command);
        command.args(&config.args).current_dir(cwd).stdin(Stdio::piped()).stdout(Stdio::piped());
        command
            .env_remove("OPENAI_API_KEY")
            .envs(config.env.iter().map(|NameValuePair { name, value }| (name, value)));
        let (group, mut child) = ProcessGroup::spawn(&mut command)?;
        let (mut stdin, stdout) =
            child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;

        // Write from a separate task, so that cancelling a request cannot leave a partial frame in the pipe.
        let (input, mut lines) = mpsc::unbounded_channel::<Vec<u8>>();
        tokio::spawn(async move {
            while let Some(line) = lines.recv().await
                && stdin.write_all(&line).await.is_ok()
            {}
        });
        let output = BufReader::new(stdout).split(b'\n');
        Ok(Self { input, process: Mutex::new(Process { group, child, output, last_id: 0 }) })
    }

    pub fn send_frame(&self, frame: &Value) {
        // Ignore the error: `send_request` detects that the server has exited when it reads EOF.
        let _ = self.input.send(rpc::encode_line(frame));
    }

    /// Returns `None` if cancelled.
    pub async fn send_request(
        &self,
        method: &str,
        params: Value,
        host: &impl Host,
        cancel: &CancellationToken,
    ) -> Option<RpcResult> {
        let mut process = cancel.run_until_cancelled(self.process.lock()).await?;
        process.last_id += 1;
        let request_id = process.last_id;
        self.send_frame(&rpc::build_request(request_id, method, params));

        while let Some(line) = cancel.run_until_cancelled(process.output.next_segment()).await {
            let Ok(Some(line)) = line else { return Some(Err(to_internal_error("the server has exited"))) };
            match Message::parse(&line) {
                Message::Response { id, outcome } if id == request_id => return Some(outcome),
                Message::Request { id, method, params } => {
                    let outcome = match method.as_str() {
                        "elicitation/create" => Ok(host.handle_elicitation(&params).await),
                        "ping" => Ok(json!({})),
                        _ => Err(Error::method_not_found()),
                    };
                    self.send_frame(&rpc::build_response(&id, outcome));
                }
                _ => {}
            }
        }
        self.send_frame(&rpc::build_notification(
            "notifications/cancelled",
            json!({"requestId": request_id}),
        ));
        None
    }

    pub async fn kill(&self) {
        let mut process = self.process.lock().await;
        process.group.kill().await;
        let _ = process.child.kill().await;
    }
}
