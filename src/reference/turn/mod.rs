//! A turn: the loop of model requests and tool calls, for a session or a child session.

pub mod commands;
mod compaction;
mod content;
mod prompt;
mod state;
mod subagent;

use std::sync::Arc;

use futures_util::future::join_all;
use serde::Serialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use self::prompt::{DeferredTurn, handle_prompt_v1, handle_prompt_v2};
use self::state::ToolCallCounts;
use self::subagent::Subagent;
use super::chat::{build_assistant_message, build_tool_message};
use super::editor::{Capabilities, PendingRequest};
use super::model::{CONTEXT_WINDOW_TOKENS, Completion, Delta, FinishReason, Model, TokenUsage};
use super::rpc::{Error, RpcResult};
use super::session::{Session, Usage};
use super::shared::Shared;
use super::{ids, text, tools};

const MAX_MODEL_REQUESTS: usize = 25;
const TOKENS_PER_DOLLAR: f64 = 1_000_000.0;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StopReason {
    EndTurn,
    MaxTokens,
    MaxTurnRequests,
    Refusal,
    Cancelled,
}

pub struct Turn<'a> {
    /// The root session, even if this is the turn of a child session.
    pub session: &'a Arc<Session>,
    pub cancel: CancellationToken,
    model: &'a Model,
    subagent: Option<Subagent<'a>>,
    call_counts: Shared<ToolCallCounts>,
}

/// The messages sent to the model.
#[derive(Default)]
struct Conversation {
    messages: Vec<Value>,
    /// Whether the model reported more `prompt_tokens` than `CONTEXT_WINDOW_TOKENS`.
    is_context_exceeded: bool,
}

impl<'a> Turn<'a> {
    fn new(session: &'a Arc<Session>, model: &'a Model, cancel: CancellationToken) -> Self {
        Self { session, cancel, model, subagent: None, call_counts: Shared::default() }
    }

    pub fn capabilities(&self) -> Capabilities {
        self.session.editor.capabilities()
    }

    pub fn is_subagent(&self) -> bool {
        self.subagent.is_some()
    }

    /// Sends `update`, and records it for replay.
    pub fn send_update(&self, update: Value) {
        self.session.record_update(self.owner_id(), update.clone());
        self.send_transient_update(update);
    }

    /// Sends `update` without recording it for replay.
    pub fn send_transient_update(&self, update: Value) {
        self.session.send_update(self.owner_id(), update);
    }

    /// The `sessionId` of this turn's requests.
    pub fn wire_session_id(&self) -> &str {
        self.session.resolve_wire_session_id(self.owner_id())
    }

    /// Sends a request with this turn's `sessionId` to the editor, even if the turn is cancelled.
    pub fn start_request(&self, method: &str, mut params: Value) -> PendingRequest {
        params["sessionId"] = json!(self.wire_session_id());
        self.session.editor.send_request(method, params)
    }

    /// Sends a request to the editor, and waits for the response. Cancelling the turn cancels the request.
    pub async fn send_request(&self, method: &str, params: Value) -> RpcResult {
        if self.cancel.is_cancelled() {
            return Err(Error::cancelled());
        }
        let response = self.start_request(method, params).wait_for_response_or_cancel(&self.cancel).await;
        response.unwrap_or_else(|| Err(Error::cancelled()))
    }

    /// The id of the session or child session that owns this turn.
    pub fn owner_id(&self) -> &str {
        self.subagent.as_ref().map_or(&self.session.id, |subagent| &subagent.id)
    }

    /// Alternates model requests and tool calls until there is a stop reason.
    async fn run_model_loop(&self, conversation: &mut Conversation) -> RpcResult<StopReason> {
        for _ in 0..MAX_MODEL_REQUESTS {
            let (text, completion) = self.stream_reply(&conversation.messages).await;
            let requests = completion.as_ref().map_or(&[][..], |completion| &completion.tool_requests);
            // Keep a partial reply too, because it was already sent to the editor.
            conversation.messages.extend(build_assistant_message(&text, requests));
            let results =
                join_all(requests.iter().map(|request| self.track_tool_call(tools::run_tool(self, request))))
                    .await;
            conversation.messages.extend(
                requests.iter().zip(results).map(|(request, result)| build_tool_message(request, &result)),
            );

            // Check cancellation before `completion`, which contains only the abort error after a cancel.
            if self.cancel.is_cancelled() {
                return Ok(StopReason::Cancelled);
            }
            let Completion { finish_reason: finish, tool_requests, token_usage: tokens } = completion?;
            conversation.is_context_exceeded |=
                tokens.is_some_and(|tokens| tokens.prompt_tokens > CONTEXT_WINDOW_TOKENS);
            match finish {
                FinishReason::Length => return Ok(StopReason::MaxTokens),
                FinishReason::Refused => return Ok(StopReason::Refusal),
                FinishReason::Done if tool_requests.is_empty() => return Ok(StopReason::EndTurn),
                FinishReason::Done => {}
            }
        }
        Ok(StopReason::MaxTurnRequests)
    }

    /// Streams one completion to the editor. Returns the text received, even if the request failed.
    async fn stream_reply(&self, messages: &[Value]) -> (String, RpcResult<Completion>) {
        let message_id = ids::generate_id("message");
        let thought_id = ids::generate_id("thought");
        let mut text = String::new();
        let on_delta = |delta: Delta<'_>| match delta {
            Delta::Text(fragment) => {
                text.push_str(fragment);
                for update in build_text_chunks("agent_message_chunk", &message_id, fragment) {
                    self.send_update(update);
                }
            }
            Delta::Reasoning(fragment) if self.session.settings().show_thoughts => {
                for update in build_text_chunks("agent_thought_chunk", &thought_id, fragment) {
                    self.send_update(update);
                }
            }
            Delta::Reasoning(_) => {}
        };
        let completion =
            self.request_completion(messages, tools::build_tool_definitions(self), on_delta).await;
        (text, completion)
    }

    async fn request_completion(
        &self,
        messages: &[Value],
        tools: Vec<Value>,
        on_delta: impl FnMut(Delta<'_>),
    ) -> RpcResult<Completion> {
        let model = self.session.settings().model;
        let messages = [&[self.session.build_system_message()], messages].concat();
        let reply =
            self.cancel.run_until_cancelled(self.model.stream_completion(&model, messages, tools, on_delta));
        let reply = reply.await.ok_or_else(Error::cancelled)?;
        let completion =
            reply.map_err(|cause| Error::internal("The model request failed").with_cause(cause))?;
        if let Some(TokenUsage { prompt_tokens, completion_tokens }) = completion.token_usage {
            self.record_token_usage(prompt_tokens.saturating_add(completion_tokens));
        }
        Ok(completion)
    }

    /// Records the `tokens` of one model request as this turn's context size, and adds them to the billed
    /// total of this turn and its ancestors.
    fn record_token_usage(&self, tokens: u64) {
        self.update_usage(|usage| usage.context_tokens = tokens);
        for turn in self.iter_ancestors() {
            turn.update_usage(|usage| usage.billed_tokens = usage.billed_tokens.saturating_add(tokens));
            turn.send_usage_update();
        }
    }

    fn update_usage<T>(&self, change: impl FnOnce(&mut Usage) -> T) -> T {
        match &self.subagent {
            Some(subagent) => change(&mut subagent.usage.lock()),
            None => change(&mut self.session.record.lock().usage),
        }
    }

    fn send_usage_update(&self) {
        let usage = self.update_usage(|usage| *usage);
        self.send_transient_update(json!({
            "sessionUpdate": "usage_update",
            "used": usage.context_tokens,
            "size": CONTEXT_WINDOW_TOKENS,
            "cost": {"amount": usage.billed_tokens as f64 / TOKENS_PER_DOLLAR, "currency": "USD"},
        }));
    }

    /// Sends `text` as an agent message that does not come from the model.
    fn send_agent_message(&self, text: &str) {
        let updates = build_message_updates(
            "agent_message",
            &ids::generate_id("message"),
            text::split_chunks(text).map(text::build_text_block),
        );
        for update in updates {
            self.send_update(update);
        }
    }
}

/// Builds the updates for a complete message: an upsert with the first of `blocks`, and a chunk for each
/// other block.
fn build_message_updates(
    kind: &str,
    message_id: &str,
    mut blocks: impl Iterator<Item = Value>,
) -> Vec<Value> {
    let upsert = build_content_update(kind, message_id, &blocks.next().into_iter().collect());
    let rest = blocks.map(|block| build_content_update(&format!("{kind}_chunk"), message_id, &block));
    std::iter::once(upsert).chain(rest).collect()
}

fn build_content_update(kind: &str, message_id: &str, content: &Value) -> Value {
    json!({"sessionUpdate": kind, "messageId": message_id, "content": content})
}

fn build_text_chunks(kind: &str, message_id: &str, text: &str) -> impl Iterator<Item = Value> {
    text::split_chunks(text)
        .map(move |fragment| build_content_update(kind, message_id, &text::build_text_block(fragment)))
}
