//! The agent's main loop: receives frames from a channel, and dispatches them to handlers.
//!
//! Independent of transports and faults.

mod handshake;
mod validation;

use std::collections::HashMap;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::stream::FuturesUnordered;
use futures_util::{StreamExt, poll};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};
use tokio_util::sync::CancellationToken;

use super::auth::Auth;
use super::editor::Editor;
use super::model::Model;
use super::rpc::{self, Error, Message, RpcResult};
use super::session::{RestoreMode, Sessions};
use super::shared::Shared;
use super::turn::{self, DeferredTurn};
use crate::Protocol;

/// Serves one connection until `incoming` closes, then cancels all requests and kills all child processes.
///
/// With [`Protocol::V2`] the agent supports versions 1 and 2; with [`Protocol::V1`], only version 1.
pub async fn serve(
    mut incoming: UnboundedReceiver<Vec<u8>>,
    outgoing: UnboundedSender<Value>,
    model: Model,
    protocol: Protocol,
) {
    if protocol == Protocol::Control {
        return super::control::serve(incoming, outgoing, model).await;
    }
    let agent = Agent::new(Editor::new(outgoing), model, protocol);
    let mut handlers = FuturesUnordered::new();
    loop {
        tokio::select! {
            frame = incoming.recv() => {
                let Some(frame) = frame else { break };
                // Poll each handler once immediately, so that frames take effect in wire order: a
                // `session/cancel` directly after `session/prompt` then finds the turn registered.
                let mut handler = Box::pin(agent.handle_message(Message::parse(&frame)));
                if poll!(&mut handler).is_pending() {
                    handlers.push(handler);
                }
            }
            Some(()) = handlers.next() => {}
        }
    }
    agent.editor.mark_disconnected();
    agent.shutdown.cancel();
    while handlers.next().await.is_some() {}
    agent.sessions.close_all().await;
}

struct Agent {
    editor: Editor,
    model: Model,
    auth: Auth,
    sessions: Sessions,
    /// The cancellation token of each in-flight request from the editor, keyed by the JSON text of its id.
    open_requests: Shared<HashMap<String, CancellationToken>>,
    shutdown: CancellationToken,
    hello_once: Once,
    max_protocol: Protocol,
    /// Whether a request has followed `initialize`. After that, the version cannot be renegotiated.
    is_version_locked: AtomicBool,
}

impl Agent {
    fn new(editor: Editor, model: Model, max_protocol: Protocol) -> Self {
        Self {
            auth: Auth::new(editor.clone()),
            sessions: Sessions::new(editor.clone()),
            editor,
            model,
            open_requests: Shared::default(),
            shutdown: CancellationToken::new(),
            hello_once: Once::new(),
            max_protocol,
            is_version_locked: AtomicBool::new(false),
        }
    }

    async fn handle_message(&self, message: Message) {
        match message {
            Message::Request { id: Value::Null, .. } if self.should_reject_null_id() => {
                self.editor
                    .send_response(&Value::Null, Err(Error::invalid_request("An id must not be null")));
            }
            Message::Request { id, method, params } => self.handle_request(&id, &method, &params).await,
            Message::Notification { method, params } => self.handle_notification(&method, &params),
            Message::Response { id, outcome } => self.editor.resolve_request(&id, outcome),
            Message::Invalid { id, error } => self.editor.send_response(&id, Err(error)),
        }
    }

    fn should_reject_null_id(&self) -> bool {
        if self.editor.is_initialized() {
            self.editor.capabilities().is_v2
        } else {
            self.max_protocol == Protocol::V2
        }
    }

    async fn handle_request(&self, id: &Value, method: &str, params: &Value) {
        let cancel = self.shutdown.child_token();
        self.open_requests.lock().insert(id.to_string(), cancel.clone());
        let mut deferred_turn = None;
        let outcome = self.dispatch_request(method, params, cancel, &mut deferred_turn).await;
        self.open_requests.lock().remove(&id.to_string());

        let opened_session_id = match (method, &outcome) {
            ("session/new", Ok(result)) => result["sessionId"].as_str().map(str::to_owned),
            ("session/load" | "session/resume", Ok(_)) => params["sessionId"].as_str().map(str::to_owned),
            _ => None,
        };
        self.editor.send_response(id, outcome);
        // Send these after the response, because editors drop updates for a session id that they have not
        // received.
        if let Some(session) = opened_session_id.and_then(|id| self.sessions.get_open_session(&id).ok()) {
            session.advertise_commands();
            session.report_unreachable_servers();
            if method == "session/new" {
                self.hello_once.call_once(|| drop(self.editor.send_request("_acp-conform/hello", json!({}))));
            }
        }
        if let Some(deferred_turn) = deferred_turn {
            deferred_turn.run(&self.model).await;
        }
    }

    /// Dispatches a request by `method`. A handler sets `deferred_turn` to a turn that must run after the
    /// response is sent.
    async fn dispatch_request(
        &self,
        method: &str,
        params: &Value,
        cancel: CancellationToken,
        deferred_turn: &mut Option<DeferredTurn>,
    ) -> RpcResult {
        if method == "initialize" {
            if self.max_protocol == Protocol::V2 && self.is_version_locked.load(Ordering::Relaxed) {
                return Err(Error::invalid_request("initialize cannot follow another request"));
            }
            return handshake::handle_initialize(&self.editor, self.max_protocol, params);
        }
        if !self.editor.is_initialized() {
            return Err(Error::invalid_request("Send initialize first"));
        }
        self.is_version_locked.store(true, Ordering::Relaxed);
        let is_v2 = self.editor.capabilities().is_v2;
        validation::validate_request(method, params, is_v2)?;
        if matches!(method, "session/new" | "session/load" | "session/resume") {
            self.auth.require_signed_in()?;
        }
        let sessions = &self.sessions;
        match method {
            "authenticate" | "auth/login" => self.auth.authenticate(rpc::parse_params(params)?),
            "logout" | "auth/logout" => Ok(self.auth.logout()),
            "auth/status" => Ok(self.auth.build_status()),
            "session/new" => sessions.create_session(rpc::parse_params(params)?, &cancel).await,
            "session/load" => {
                sessions.restore_session(RestoreMode::Load, rpc::parse_params(params)?, &cancel).await
            }
            "session/resume" => {
                let restore_mode = if is_v2 && !params["replayFrom"].is_null() {
                    RestoreMode::Load
                } else {
                    RestoreMode::Resume
                };
                sessions.restore_session(restore_mode, rpc::parse_params(params)?, &cancel).await
            }
            "session/close" => sessions.close_session(rpc::parse_params(params)?).await,
            "session/list" => sessions.list_sessions(rpc::parse_params(params)?),
            "session/delete" => sessions.delete_session(rpc::parse_params(params)?).await,
            "session/set_title" => sessions.set_title(rpc::parse_params(params)?),
            "session/set_mode" => sessions.set_mode(rpc::parse_params(params)?),
            "session/set_config_option" => sessions.set_option(rpc::parse_params(params)?),
            "session/prompt" if is_v2 => {
                turn::handle_prompt_v2(sessions, rpc::parse_params(params)?, cancel, deferred_turn).await
            }
            "session/prompt" => {
                turn::handle_prompt_v1(sessions, &self.model, rpc::parse_params(params)?, cancel).await
            }
            "tool_call/cancel" => sessions.cancel_tool_call(rpc::parse_params(params)?),
            "terminal/cancel" => sessions.cancel_terminal(rpc::parse_params(params)?),
            _ => Err(Error::method_not_found()),
        }
    }

    fn handle_notification(&self, method: &str, params: &Value) {
        match method {
            "session/cancel" => self.sessions.cancel_turns(params["sessionId"].as_str().unwrap_or_default()),
            "$/cancel_request" => {
                if let Some(cancel) = self.open_requests.lock().get(&params["requestId"].to_string()) {
                    cancel.cancel();
                }
            }
            _ => {}
        }
    }
}
