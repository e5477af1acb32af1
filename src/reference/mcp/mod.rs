//! A small MCP client: connects to a session's servers, lists their tools and calls them.

mod http;
mod stdio;

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::rpc::{self, Error, RpcResult};
use super::{NAME, VERSION};

const PROTOCOL_VERSION: &str = "2025-11-25";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(20);

/// One entry of `mcpServers`. An SSE entry fails to deserialize, so the request is rejected.
#[derive(Deserialize)]
pub struct ServerConfig {
    name: String,
    #[serde(flatten)]
    transport: TransportConfig,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum TransportConfig {
    Http(http::Config),
    #[serde(untagged)]
    Stdio(stdio::Config),
}

/// An environment variable or an HTTP header.
#[derive(Deserialize)]
struct NameValuePair {
    name: String,
    value: String,
}

/// Handles the `elicitation/create` requests that a server sends while it processes a request.
pub trait Host: Sync {
    fn handle_elicitation(&self, request: &Value) -> impl Future<Output = Value> + Send;
}

/// Declines every elicitation. Used during connection setup, before the session exists.
struct DecliningHost;

impl Host for DecliningHost {
    async fn handle_elicitation(&self, _request: &Value) -> Value {
        json!({"action": "decline"})
    }
}

pub struct Tool {
    pub name: String,
    /// `mcp__<server>__<tool>`, with `_` in place of each character that the chat API does not allow.
    pub full_name: String,
    pub description: String,
    pub input_schema: Value,
}

impl Tool {
    fn parse(server: &str, definition: &Value) -> Option<Self> {
        let name = definition["name"].as_str()?;
        let is_forbidden = |character: char| !character.is_ascii_alphanumeric() && character != '-';
        Some(Self {
            name: name.to_owned(),
            full_name: format!("mcp__{server}__{name}").replace(is_forbidden, "_"),
            description: definition["description"].as_str().unwrap_or_default().to_owned(),
            input_schema: definition.get("inputSchema").cloned().unwrap_or(json!({"type": "object"})),
        })
    }
}

#[derive(Default)]
pub struct Servers {
    connected: Vec<Server>,
    failures: Vec<String>,
}

impl Servers {
    pub async fn connect(configs: &[ServerConfig], cwd: &Path) -> Self {
        let attempts =
            configs.iter().map(|config| tokio::time::timeout(CONNECT_TIMEOUT, Server::connect(config, cwd)));
        let mut servers = Self::default();
        for (config, attempt) in configs.iter().zip(join_all(attempts).await) {
            match attempt.unwrap_or_else(|elapsed| Err(to_internal_error(elapsed))) {
                Ok(server) => servers.connected.push(server),
                Err(error) => servers.failures.push(format!("Cannot connect to {}: {error}", config.name)),
            }
        }
        servers
    }

    /// One error message for each server that failed to connect.
    pub fn failures(&self) -> &[String] {
        &self.failures
    }

    pub fn tools(&self) -> impl Iterator<Item = (&Server, &Tool)> {
        self.connected.iter().flat_map(|server| server.tools.iter().map(move |tool| (server, tool)))
    }

    pub fn find_tool(&self, full_name: &str) -> Option<(&Server, &Tool)> {
        self.tools().find(|(_, tool)| tool.full_name == full_name)
    }

    pub async fn disconnect(&self) {
        for server in &self.connected {
            if let Transport::Stdio(stdio) = &server.transport {
                stdio.kill().await;
            }
        }
    }
}

pub struct Server {
    pub name: String,
    tools: Vec<Tool>,
    transport: Transport,
}

enum Transport {
    Stdio(Box<stdio::Connection>),
    Http(http::Connection),
}

impl Server {
    async fn connect(config: &ServerConfig, cwd: &Path) -> RpcResult<Self> {
        let (transport, capabilities) = match &config.transport {
            TransportConfig::Stdio(stdio) => (
                Transport::Stdio(Box::new(stdio::Connection::spawn(stdio, cwd).map_err(to_internal_error)?)),
                json!({"elicitation": {"form": {}, "url": {}}}),
            ),
            // Without an SSE stream the server cannot send requests, so elicitation is not advertised.
            TransportConfig::Http(http) => (Transport::Http(http::Connection::new(http)?), json!({})),
        };
        let mut server = Self { name: config.name.clone(), tools: Vec::new(), transport };
        let initialize_params = json!({
            "protocolVersion": PROTOCOL_VERSION,
            "capabilities": capabilities,
            "clientInfo": {"name": NAME, "version": VERSION},
        });
        let never_cancelled = CancellationToken::new();
        server.send_request("initialize", initialize_params, &DecliningHost, &never_cancelled).await?;
        server.send_notification("notifications/initialized").await?;

        let mut params = json!({});
        loop {
            let page = server.send_request("tools/list", params, &DecliningHost, &never_cancelled).await?;
            let definitions = page["tools"].as_array().into_iter().flatten();
            server.tools.extend(definitions.filter_map(|tool| Tool::parse(&config.name, tool)));
            let Some(cursor) = page["nextCursor"].as_str() else { return Ok(server) };
            params = json!({"cursor": cursor});
        }
    }

    pub async fn call_tool(
        &self,
        tool: &Tool,
        arguments: &Value,
        host: &impl Host,
        cancel: &CancellationToken,
    ) -> RpcResult {
        self.send_request("tools/call", json!({"name": tool.name, "arguments": arguments}), host, cancel)
            .await
    }

    async fn send_request(
        &self,
        method: &str,
        params: Value,
        host: &impl Host,
        cancel: &CancellationToken,
    ) -> RpcResult {
        let outcome = match &self.transport {
            Transport::Stdio(stdio) => stdio.send_request(method, params, host, cancel).await,
            Transport::Http(http) => cancel.run_until_cancelled(http.send_request(method, params)).await,
        };
        outcome.unwrap_or_else(|| Err(Error::cancelled()))
    }

    async fn send_notification(&self, method: &str) -> RpcResult<()> {
        let frame = rpc::build_notification(method, json!({}));
        match &self.transport {
            Transport::Stdio(stdio) => stdio.send_frame(&frame),
            Transport::Http(http) => drop(http.post_frame(&frame).await?),
        }
        Ok(())
    }
}

fn to_internal_error(cause: impl std::fmt::Display) -> Error {
    Error::internal(&cause.to_string())
}
