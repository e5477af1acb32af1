//! `session/prompt`: queues a turn, runs it, and commits or discards its history.
//!
//! Version 1 responds when the turn ends, and version 2 when it starts.

use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::OwnedMutexGuard;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::commands::Command;
use super::content::Prompt;
use super::{Conversation, StopReason, Turn};
use crate::reference::chat::build_user_message;
use crate::reference::model::Model;
use crate::reference::rpc::{Error, RpcResult};
use crate::reference::session::{Session, Sessions, Submission};
use crate::reference::{ids, text};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PromptParams {
    session_id: String,
    prompt: Vec<Value>,
    #[serde(default)]
    idempotency_key: Value,
}

pub async fn handle_prompt_v1(
    sessions: &Sessions,
    model: &Model,
    request: PromptParams,
    cancel: CancellationToken,
) -> RpcResult {
    let session = sessions.get_open_session(&request.session_id)?;
    let prompt = Prompt::parse(request.prompt)?;
    let _registered = session.register_turn(&session.id, &cancel);
    let turn = Turn::new(&session, model, cancel);
    let stop_reason = match turn.cancel.run_until_cancelled(session.turn_lock.lock()).await {
        Some(_turn_guard) => {
            // Record the updates without sending them, because the editor already displays the user's prompt.
            let updates = prompt.build_updates(&ids::generate_id("message"), turn.capabilities());
            for update in updates {
                session.record_update(&session.id, update);
            }
            turn.process_prompt(&prompt).await?
        }
        None => StopReason::Cancelled,
    };
    Ok(build_traced_result("stopReason", json!(stop_reason)))
}

/// Handles a v2 `session/prompt`: waits until the session is idle, and inserts the message. Sets
/// `deferred_turn` unless the request is a retry.
pub async fn handle_prompt_v2(
    sessions: &Sessions,
    request: PromptParams,
    cancel: CancellationToken,
    deferred_turn: &mut Option<DeferredTurn>,
) -> RpcResult {
    let session = sessions.get_open_session(&request.session_id)?;
    let prompt = Prompt::parse(request.prompt)?;
    let _registered = session.register_turn(&session.id, &cancel);
    let reservation = match session.reserve_idempotency_key(request.idempotency_key.as_str(), &cancel).await?
    {
        Submission::New(reservation) => reservation,
        Submission::Inserted(message_id) => return Ok(build_traced_result("messageId", json!(message_id))),
    };
    let turn_guard = cancel.run_until_cancelled(Arc::clone(&session.turn_lock).lock_owned()).await;
    // The `session/cancel` that released the turn lock also applies to this queued prompt.
    let turn_guard = turn_guard.filter(|_| !cancel.is_cancelled()).ok_or_else(Error::cancelled)?;

    let message_id = ids::generate_id("message");
    let echo = prompt.build_updates(&message_id, session.editor.capabilities());
    session.insert_user_message(reservation, &message_id, &echo)?;
    *deferred_turn = Some(DeferredTurn {
        session,
        prompt,
        echo_updates: echo,
        cancel,
        _registered,
        _turn_guard: turn_guard,
    });
    Ok(build_traced_result("messageId", json!(message_id)))
}

fn build_traced_result(key: &str, value: Value) -> Value {
    json!({key: value, "_meta": {"traceparent": ids::generate_traceparent()}})
}

/// The turn of an inserted v2 prompt, which runs after the response is sent.
pub struct DeferredTurn {
    session: Arc<Session>,
    prompt: Prompt,
    echo_updates: Vec<Value>,
    cancel: CancellationToken,
    _registered: DropGuard,
    _turn_guard: OwnedMutexGuard<()>,
}

impl DeferredTurn {
    pub async fn run(self, model: &Model) {
        let turn = Turn::new(&self.session, model, self.cancel);
        for update in self.echo_updates {
            turn.send_transient_update(update);
        }
        turn.send_state(json!({"state": "running"}));
        turn.send_idle_state(&turn.process_prompt(&self.prompt).await);
    }
}

impl Turn<'_> {
    async fn process_prompt(&self, prompt: &Prompt) -> RpcResult<StopReason> {
        let session = self.session;
        let mut conversation =
            Conversation { messages: session.record.lock().messages.clone(), is_context_exceeded: false };

        let fallback = (!self.model.is_configured()).then_some(Command::HELP);
        let outcome = match Command::parse(prompt.first_text(), self.capabilities()).or(fallback) {
            Some(command) => self.run_command(command, &mut conversation).await,
            None => self.run_prompt(prompt, &mut conversation).await,
        };
        let outcome = if self.cancel.is_cancelled() { Ok(StopReason::Cancelled) } else { outcome };

        // Version 2 keeps an inserted message in the history even after a `refusal`.
        if matches!(outcome, Ok(StopReason::Refusal)) && !self.capabilities().is_v2 {
            session.discard_turn()?;
        } else {
            self.set_default_title(prompt);
            session.commit_turn(conversation.messages)?;
        }
        outcome
    }

    async fn run_prompt(&self, prompt: &Prompt, conversation: &mut Conversation) -> RpcResult<StopReason> {
        conversation.messages.push(build_user_message(prompt.to_chat_parts()));
        let stop_reason = self.run_model_loop(conversation).await?;
        // Compact only between turns, so that the current prompt stays in the model's context.
        if conversation.is_context_exceeded
            && !matches!(stop_reason, StopReason::Refusal | StopReason::Cancelled)
        {
            self.session.send_notice("info", "The context is full", "Earlier messages are being summarised.");
            // A failed compaction does not fail the turn. The next context overflow retries it.
            let _ = self.compact_conversation(conversation, "").await;
        }
        Ok(stop_reason)
    }

    fn set_default_title(&self, prompt: &Prompt) {
        let title = text::format_title(prompt.first_text());
        if !title.is_empty() {
            self.session.record.lock().title.get_or_insert(title);
        }
    }
}
