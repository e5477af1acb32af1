//! MCP over HTTP, for servers that respond to each POST with a JSON body instead of an SSE stream.

use std::sync::atomic::{AtomicU64, Ordering};

use reqwest::header::{ACCEPT, HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::Value;

use super::{NameValuePair, to_internal_error};
use crate::reference::http_client;
use crate::reference::rpc::{self, Message, RpcResult};
use crate::reference::shared::Shared;

const SESSION_HEADER: &str = "mcp-session-id";
const VERSION_HEADER: &str = "mcp-protocol-version";

#[derive(Deserialize)]
pub struct Config {
    url: String,
    #[serde(default)]
    headers: Vec<NameValuePair>,
}

pub struct Connection {
    http_client: reqwest::Client,
    url: String,
    /// The headers configured by the editor, plus the session id and protocol version from `initialize`.
    headers: Shared<HeaderMap>,
    next_id: AtomicU64,
}

impl Connection {
    pub fn new(config: &Config) -> RpcResult<Self> {
        let mut headers = HeaderMap::new();
        headers.insert(ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        for NameValuePair { name, value } in &config.headers {
            headers.append(
                HeaderName::try_from(name).map_err(to_internal_error)?,
                value.try_into().map_err(to_internal_error)?,
            );
        }
        let http = http_client::build_client(&config.url).map_err(to_internal_error)?;
        Ok(Self {
            http_client: http,
            url: config.url.clone(),
            headers: Shared::new(headers),
            next_id: AtomicU64::new(1),
        })
    }

    pub async fn send_request(&self, method: &str, params: Value) -> RpcResult {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let response = self.post_frame(&rpc::build_request(id, method, params)).await?;
        let body = response.bytes().await.map_err(|error| to_internal_error(error.without_url()))?;
        let Message::Response { outcome, .. } = Message::parse(&body) else {
            return Err(to_internal_error("the reply is not a JSON-RPC response"));
        };
        let result = outcome?;
        if method == "initialize"
            && let Some(Ok(version)) = result["protocolVersion"].as_str().map(HeaderValue::from_str)
        {
            self.headers.lock().insert(VERSION_HEADER, version);
        }
        Ok(result)
    }

    pub async fn post_frame(&self, frame: &Value) -> RpcResult<reqwest::Response> {
        let headers = self.headers.lock().clone();
        let result = self.http_client.post(&self.url).headers(headers).json(frame).send().await;
        // The URL may contain credentials.
        let response = result
            .and_then(reqwest::Response::error_for_status)
            .map_err(|error| to_internal_error(error.without_url()))?;
        if let Some(session_id) = response.headers().get(SESSION_HEADER) {
            self.headers.lock().insert(SESSION_HEADER, session_id.clone());
        }
        Ok(response)
    }
}
