//! Client for streamed OpenAI chat completions. Independent of ACP.

use std::collections::BTreeMap;
use std::io;
use std::num::NonZero;

use serde::Deserialize;
use serde_json::{Value, json};
use sse_core::{SseDecoder, SseEvent};

use super::http_client;

pub const CONTEXT_WINDOW_TOKENS: u64 = 128_000;

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("OPENAI_BASE_URL is not set")]
    NotConfigured,
    #[error("{0}")]
    Connection(reqwest::Error),
    #[error("the provider answered {0}")]
    Provider(String),
    #[error("the provider sent an unreadable event: {0}")]
    InvalidEvent(#[from] serde_json::Error),
    #[error("the stream ended before the reply did")]
    TruncatedStream,
}

impl From<reqwest::Error> for ModelError {
    fn from(error: reqwest::Error) -> Self {
        // The URL may contain credentials.
        Self::Connection(error.without_url())
    }
}

/// An incremental fragment of a streamed completion.
pub enum Delta<'a> {
    Text(&'a str),
    Reasoning(&'a str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum FinishReason {
    Done,
    Length,
    Refused,
}

#[derive(Default)]
pub struct ToolRequest {
    pub id: String,
    pub name: String,
    /// The arguments as JSON text. The model can produce invalid JSON.
    pub arguments: String,
}

impl ToolRequest {
    /// Creates a request that originates in the agent, not in the model. Its `id` is empty.
    pub fn new_synthetic(name: &str, arguments: &Value) -> Self {
        Self { id: String::new(), name: name.to_owned(), arguments: arguments.to_string() }
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct TokenUsage {
    pub prompt_tokens: u64,
    pub completion_tokens: u64,
}

/// The parts of a completion that are not delivered as `Delta`s.
pub struct Completion {
    pub finish_reason: FinishReason,
    pub tool_requests: Vec<ToolRequest>,
    pub token_usage: Option<TokenUsage>,
}

pub struct Model {
    http_client: reqwest::Client,
    base_url: Option<String>,
    api_key: String,
    before_request: Box<dyn Fn(&mut Value) + Send + Sync>,
}

impl Model {
    /// `before_request` is called with the body of each request, and may modify it.
    pub fn from_env(before_request: impl Fn(&mut Value) + Send + Sync + 'static) -> io::Result<Self> {
        let base_url = std::env::var("OPENAI_BASE_URL").ok();
        Ok(Self {
            http_client: http_client::build_client(base_url.as_deref().unwrap_or_default())
                .map_err(io::Error::other)?,
            base_url,
            api_key: std::env::var("OPENAI_API_KEY").unwrap_or_default(),
            before_request: Box::new(before_request),
        })
    }

    pub fn is_configured(&self) -> bool {
        self.base_url.is_some()
    }

    /// Requests one completion, and calls `on_delta` for each fragment. Dropping the future closes the
    /// connection.
    pub async fn stream_completion(
        &self,
        model: &str,
        messages: Vec<Value>,
        tools: Vec<Value>,
        mut on_delta: impl FnMut(Delta<'_>),
    ) -> Result<Completion, ModelError> {
        let mut body = json!({"model": model, "stream": true, "stream_options": {"include_usage": true}});
        body["messages"] = messages.into();
        if !tools.is_empty() {
            body["tools"] = tools.into();
        }
        (self.before_request)(&mut body);

        let base_url = self.base_url.as_deref().ok_or(ModelError::NotConfigured)?.trim_end_matches('/');
        let request = self.http_client.post(format!("{base_url}/chat/completions"));
        let mut response = request.bearer_auth(&self.api_key).json(&body).send().await?;
        let status = response.status();
        if !status.is_success() {
            let body: Value = response.json().await.unwrap_or_default();
            return Err(self.build_provider_error(status.as_str(), &body["error"]));
        }

        let mut reply = CompletionBuilder::default();
        let mut decoder = SseDecoder::with_limit(NonZero::<usize>::MAX);
        while let Some(mut bytes) = response.chunk().await? {
            while let Some(event) = decoder.next(&mut bytes) {
                let Ok(SseEvent::Message(message)) = event else { continue };
                let event: Value = match message.data.trim() {
                    "" => continue,
                    "[DONE]" => return reply.into_completion(),
                    data => serde_json::from_str(data)?,
                };
                if !event["error"].is_null() {
                    return Err(self.build_provider_error("an error", &event["error"]));
                }
                reply.apply_event(&event, &mut on_delta);
            }
        }
        reply.into_completion()
    }

    fn build_provider_error(&self, status: &str, error: &Value) -> ModelError {
        let message = error["message"].as_str().unwrap_or("no details");
        // Providers include a rejected API key in the error message, so mask it.
        let contains_key = !self.api_key.is_empty() && message.contains(&self.api_key);
        let message = if contains_key { message.replace(&self.api_key, "***") } else { message.to_owned() };
        ModelError::Provider(format!("{status}: {message}"))
    }
}

/// Accumulates stream events into a `Completion`.
#[derive(Default)]
struct CompletionBuilder {
    finish_reason: Option<FinishReason>,
    tool_requests: BTreeMap<u64, ToolRequest>,
    token_usage: Option<TokenUsage>,
}

impl CompletionBuilder {
    fn apply_event(&mut self, event: &Value, on_delta: &mut impl FnMut(Delta<'_>)) {
        let choice = &event["choices"][0];
        let delta = &choice["delta"];
        if let Some(reasoning) = delta["reasoning_content"].as_str() {
            on_delta(Delta::Reasoning(reasoning));
        }
        if let Some(text) = delta["content"].as_str() {
            on_delta(Delta::Text(text));
        }
        for fragment in delta["tool_calls"].as_array().into_iter().flatten() {
            let request = self.tool_requests.entry(fragment["index"].as_u64().unwrap_or(0)).or_default();
            if request.id.is_empty() {
                request.id = fragment["id"].as_str().unwrap_or_default().to_owned();
            }
            request.name += fragment["function"]["name"].as_str().unwrap_or_default();
            request.arguments += fragment["function"]["arguments"].as_str().unwrap_or_default();
        }
        if let Some(reason) = choice["finish_reason"].as_str() {
            self.finish_reason = Some(match reason {
                "length" => FinishReason::Length,
                "content_filter" => FinishReason::Refused,
                _ => FinishReason::Done,
            });
        }
        self.token_usage = TokenUsage::deserialize(&event["usage"]).ok().or(self.token_usage);
    }

    fn into_completion(self) -> Result<Completion, ModelError> {
        let finish = self.finish_reason.ok_or(ModelError::TruncatedStream)?;
        // Discard the tool calls of an incomplete reply, because their arguments may be truncated.
        let tool_requests =
            self.tool_requests.into_values().filter(|_| finish == FinishReason::Done).collect();
        Ok(Completion { finish_reason: finish, tool_requests, token_usage: self.token_usage })
    }
}
