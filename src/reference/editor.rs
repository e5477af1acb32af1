//! The agent's handle to the editor: its capabilities, outgoing frames and pending requests.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::rpc::{self, Error, RpcResult};
use super::shared::Shared;

/// The capabilities that the editor advertised. An absent or malformed capability is `false`.
#[derive(Clone, Copy, Default)]
pub struct Capabilities {
    /// Whether protocol version 2 was negotiated.
    pub is_v2: bool,
    pub read_files: bool,
    pub write_files: bool,
    pub terminals: bool,
    pub terminal_auth: bool,
    pub form_elicitation: bool,
    pub url_elicitation: bool,
    pub plans: bool,
    pub subagents: bool,
    pub notices: bool,
    pub compaction: bool,
    pub boolean_options: bool,
}

impl Capabilities {
    pub fn from_v1(advertised: &Value) -> Self {
        Self {
            is_v2: false,
            read_files: advertised["fs"]["readTextFile"] == true,
            write_files: advertised["fs"]["writeTextFile"] == true,
            terminals: advertised["terminal"] == true,
            terminal_auth: advertised["auth"]["terminal"] == true,
            form_elicitation: advertised["elicitation"]["form"].is_object(),
            url_elicitation: advertised["elicitation"]["url"].is_object(),
            plans: advertised["plan"].is_object(),
            subagents: advertised["subagents"].is_object(),
            notices: advertised["session"]["notices"].is_object(),
            compaction: advertised["session"]["compaction"].is_object(),
            boolean_options: advertised["session"]["configOptions"]["boolean"].is_object(),
        }
    }

    /// Version 2 has no `fs/*` or `terminal/*` client methods, and allows every update type without a
    /// capability.
    pub fn from_v2(advertised: &Value) -> Self {
        Self {
            is_v2: true,
            read_files: false,
            write_files: false,
            terminals: false,
            terminal_auth: advertised["auth"]["terminal"].is_object(),
            plans: true,
            subagents: true,
            notices: true,
            compaction: true,
            boolean_options: true,
            ..Self::from_v1(advertised)
        }
    }
}

#[derive(Clone)]
pub struct Editor {
    frame_sender: mpsc::UnboundedSender<Value>,
    state: Arc<Shared<EditorState>>,
}

#[derive(Default)]
struct EditorState {
    /// `None` until `initialize`.
    capabilities: Option<Capabilities>,
    next_id: u64,
    pending_requests: HashMap<u64, oneshot::Sender<RpcResult>>,
    is_disconnected: bool,
}

impl Editor {
    pub fn new(frames: mpsc::UnboundedSender<Value>) -> Self {
        Self { frame_sender: frames, state: Arc::default() }
    }

    pub fn set_capabilities(&self, capabilities: Capabilities) {
        self.state.lock().capabilities = Some(capabilities);
    }

    pub fn is_initialized(&self) -> bool {
        self.state.lock().capabilities.is_some()
    }

    pub fn capabilities(&self) -> Capabilities {
        self.state.lock().capabilities.unwrap_or_default()
    }

    pub fn send_response(&self, id: &Value, outcome: RpcResult) {
        self.send_frame(rpc::build_response(id, outcome));
    }

    pub fn send_notification(&self, method: &str, params: Value) {
        self.send_frame(rpc::build_notification(method, params));
    }

    /// Sends a request immediately. The caller may await or drop the returned `PendingRequest`.
    pub fn send_request(&self, method: &str, params: Value) -> PendingRequest {
        let (sender, receiver) = oneshot::channel();
        let mut state = self.state.lock();
        let id = state.next_id;
        state.next_id += 1;
        if !state.is_disconnected {
            state.pending_requests.insert(id, sender);
            self.send_frame(rpc::build_request(id, method, params));
        }
        PendingRequest { id, response_receiver: receiver, editor: self.clone() }
    }

    /// Completes the pending request `id` with `outcome`. Ignores an unknown or already completed `id`.
    pub fn resolve_request(&self, id: &Value, outcome: RpcResult) {
        if let Some(waiter) = id.as_u64().and_then(|id| self.state.lock().pending_requests.remove(&id)) {
            let _ = waiter.send(outcome);
        }
    }

    /// Fails all pending and future requests. Called when the input closes and no response can arrive.
    pub fn mark_disconnected(&self) {
        let mut state = self.state.lock();
        state.is_disconnected = true;
        state.pending_requests.clear();
    }

    fn send_frame(&self, frame: Value) {
        // Fails only if the transport is closed, in which case the error cannot be reported.
        let _ = self.frame_sender.send(frame);
    }
}

/// A request to the editor that has no response yet.
pub struct PendingRequest {
    id: u64,
    response_receiver: oneshot::Receiver<RpcResult>,
    editor: Editor,
}

impl PendingRequest {
    pub async fn wait_for_response(self) -> RpcResult {
        self.response_receiver.await.unwrap_or_else(|_| Err(Error::cancelled()))
    }

    /// Waits for the response. If `cancel` fires first, sends `$/cancel_request` and returns `None`.
    pub async fn wait_for_response_or_cancel(&mut self, cancel: &CancellationToken) -> Option<RpcResult> {
        tokio::select! {
            // Poll `cancel` first, so that a permission granted at the same time does not start a tool.
            biased;
            () = cancel.cancelled() => {
                if self.editor.state.lock().pending_requests.contains_key(&self.id) {
                    self.editor.send_notification("$/cancel_request", json!({"requestId": self.id}));
                }
                None
            }
            response = &mut self.response_receiver => Some(response.unwrap_or_else(|_| Err(Error::cancelled()))),
        }
    }
}
