//! The connection state and the operations that are available to a hook.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::names::{CANCEL, SESSION_UPDATE};
use crate::reference::ids;
use crate::reference::rpc::{self, Error, RpcResult};

/// A command for the transport.
pub enum TransportCommand {
    Bytes(Vec<u8>),
    Crash,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Party {
    Client,
    Agent,
}

/// The request or notification that a frame is, or responds to, before any hook modified it.
#[derive(Clone, Default)]
pub(super) struct CallInfo {
    pub caller: Option<Party>,
    pub id: Value,
    pub method: String,
    pub params: Value,
}

/// How the relay handles the current frame after the hooks have run.
#[derive(Default)]
enum Disposition {
    #[default]
    Pass,
    Discard,
    Hold,
    Delay(Duration),
    Encode(fn(&Value) -> Vec<u8>),
}

/// The recipient and the bytes of a frame to deliver.
type QueuedFrame = (Party, Vec<u8>);

#[derive(Clone)]
struct Senders {
    to_client: UnboundedSender<TransportCommand>,
    /// `None` once the input has ended.
    to_agent: Option<UnboundedSender<Vec<u8>>>,
}

impl Senders {
    /// Sends `bytes` to `recipient`. Ignores send errors, which only mean that `recipient` has disconnected.
    fn deliver_frame(&self, (recipient, bytes): QueuedFrame) {
        match (recipient, &self.to_agent) {
            (Party::Client, _) => drop(self.to_client.send(TransportCommand::Bytes(bytes))),
            (Party::Agent, Some(agent)) => drop(agent.send(bytes)),
            (Party::Agent, None) => {}
        }
    }
}

/// A hook's access to the connection while it processes one frame, the current frame.
///
/// Frames that a hook sends bypass all hooks. They are written before the current frame, unless the
/// method documents otherwise.
pub struct HookContext {
    /// The fault's state: a JSON object with the lifetime of the connection.
    pub state: Value,
    pub(super) initialize_params: Value,
    pub(super) call: CallInfo,
    /// The methods of both parties' pending requests.
    pub(super) pending_methods: Vec<String>,
    /// The ids of the requests that the fault injected into the agent's input.
    injected_request_ids: Vec<Value>,
    disposition: Disposition,
    held_frames: Vec<QueuedFrame>,
    trailing_frames: Vec<QueuedFrame>,
    senders: Senders,
}

impl HookContext {
    /// The method of the current frame, or of the request that it responds to; otherwise `""`.
    pub fn method(&self) -> &str {
        &self.call.method
    }

    /// The params of the current frame, or of the request that it responds to, before any hook ran.
    pub fn params(&self) -> &Value {
        &self.call.params
    }

    /// The id of the current frame, or null.
    pub fn id(&self) -> &Value {
        &self.call.id
    }

    /// The params of the client's `initialize`, before any hook ran; null until then.
    pub fn initialize_params(&self) -> &Value {
        &self.initialize_params
    }

    /// Whether a request of `method` is pending, excluding the current frame.
    pub fn is_pending(&self, method: &str) -> bool {
        self.pending_methods.iter().any(|pending| pending == method)
    }

    /// The fault's mutable state under `key`, scoped to the `sessionId` in [`params`](Self::params).
    pub fn session_state_mut(&mut self, key: &str) -> &mut Value {
        let key = self.build_session_key(key);
        &mut self.state[key]
    }

    /// The read-only form of [`session_state_mut`](Self::session_state_mut).
    pub fn session_state(&self, key: &str) -> &Value {
        &self.state[self.build_session_key(key)]
    }

    /// Increments the counter `key` and returns its new value. The first call returns 1.
    pub fn increment_counter(&mut self, key: &str) -> u64 {
        let count = self.state[key].as_u64().unwrap_or(0) + 1;
        self.state[key] = json!(count);
        count
    }

    /// Drops the current frame.
    pub fn discard_frame(&mut self) {
        self.disposition = Disposition::Discard;
    }

    pub fn discard_frame_if(&mut self, condition: bool) {
        if condition {
            self.discard_frame();
        }
    }

    /// Buffers the current frame until [`release_held_frames`](Self::release_held_frames) is called.
    pub fn hold_frame(&mut self) {
        self.disposition = Disposition::Hold;
    }

    /// Delivers all held frames, in order, after the current frame.
    pub fn release_held_frames(&mut self) {
        self.trailing_frames.append(&mut self.held_frames);
    }

    /// Delays the current frame by `millis` milliseconds. Later frames are not delayed.
    pub fn delay_frame(&mut self, millis: u64) {
        self.disposition = Disposition::Delay(Duration::from_millis(millis));
    }

    /// Serializes the current frame with `encode`, which must also write the line ending.
    pub fn encode_with(&mut self, encode: fn(&Value) -> Vec<u8>) {
        self.disposition = Disposition::Encode(encode);
    }

    /// Drops the current frame, and sends `result` as the response to the request that it belongs to.
    pub fn send_result(&mut self, result: Value) {
        self.send_response(Ok(result));
    }

    /// Like [`send_result`](Self::send_result), but responds with the error `code` and `message`.
    pub fn send_error(&mut self, code: i64, message: &str) {
        self.send_response(Err(Error::new(code, message)));
    }

    /// Sends `frame` to the client.
    pub fn send_frame(&mut self, frame: Value) {
        self.send_bytes(rpc::encode_line(&frame));
    }

    /// Sends `frame` to the client, after the current frame.
    pub fn send_frame_after(&mut self, frame: Value) {
        self.trailing_frames.push((Party::Client, rpc::encode_line(&frame)));
    }

    /// Sends the client `update` for the `sessionId` in [`params`](Self::params).
    pub fn send_update(&mut self, update: Value) {
        self.send_frame(Self::build_update(&self.params()["sessionId"], update));
    }

    /// Like [`send_update`](Self::send_update), after the current frame.
    pub fn send_update_after(&mut self, update: Value) {
        self.send_frame_after(Self::build_update(&self.params()["sessionId"], update));
    }

    /// Writes `bytes` to the client unchanged.
    pub fn send_bytes(&mut self, bytes: impl Into<Vec<u8>>) {
        self.senders.deliver_frame((Party::Client, bytes.into()));
    }

    /// Injects `frame` into the agent's input, as if the client had sent it.
    pub fn inject_frame(&mut self, frame: Value) {
        self.inject_bytes(rpc::encode_line(&frame));
    }

    /// Sends the agent a `session/cancel`.
    pub fn cancel_session(&mut self, session_id: Value) {
        self.inject_frame(rpc::build_notification(CANCEL, json!({"sessionId": session_id})));
    }

    /// Injects a request into the agent's input. The relay drops its response.
    pub fn inject_request(&mut self, method: &str, params: Value) {
        let request = Self::build_request(method, params);
        self.injected_request_ids.push(request["id"].clone());
        self.inject_frame(request);
    }

    /// Injects `bytes` into the agent's input as one frame.
    pub fn inject_bytes(&mut self, bytes: impl Into<Vec<u8>>) {
        self.senders.deliver_frame((Party::Agent, bytes.into()));
    }

    /// Exits the process with status 1, after all output before the current frame is written.
    pub fn crash_process(&mut self) {
        self.discard_frame();
        let _ = self.senders.to_client.send(TransportCommand::Crash);
    }

    pub fn crash_process_if(&mut self, condition: bool) {
        if condition {
            self.crash_process();
        }
    }

    /// Builds a request, with an id that the agent never uses, so that the agent ignores the response.
    pub fn build_request(method: &str, params: Value) -> Value {
        json!({"jsonrpc": "2.0", "id": ids::generate_id("request"), "method": method, "params": params})
    }

    /// Builds a `session/update`.
    pub fn build_update(session_id: &Value, update: Value) -> Value {
        rpc::build_notification(SESSION_UPDATE, json!({"sessionId": session_id, "update": update}))
    }

    fn build_session_key(&self, key: &str) -> String {
        format!("{key} {}", self.params()["sessionId"])
    }

    fn send_response(&mut self, outcome: RpcResult) {
        self.discard_frame();
        // A frame without a caller is an unparsable line from the client, or the error response to that line.
        let caller = self.call.caller.unwrap_or(Party::Client);
        self.senders.deliver_frame((caller, rpc::encode_line(&rpc::build_response(self.id(), outcome))));
    }
}

/// The methods that the relay calls.
impl HookContext {
    pub(super) fn new(
        to_agent: UnboundedSender<Vec<u8>>,
        to_client: UnboundedSender<TransportCommand>,
    ) -> Self {
        Self {
            state: json!({}),
            initialize_params: Value::Null,
            call: CallInfo::default(),
            pending_methods: Vec::new(),
            injected_request_ids: Vec::new(),
            disposition: Disposition::Pass,
            held_frames: Vec::new(),
            trailing_frames: Vec::new(),
            senders: Senders { to_client, to_agent: Some(to_agent) },
        }
    }

    pub(super) fn is_discarding(&self) -> bool {
        matches!(self.disposition, Disposition::Discard)
    }

    pub(super) fn is_injected_request(&self, id: &Value) -> bool {
        self.injected_request_ids.contains(id)
    }

    pub(super) fn encode_frame(&self, frame: &Value) -> Vec<u8> {
        if let Disposition::Encode(encode) = self.disposition {
            encode(frame)
        } else {
            rpc::encode_line(frame)
        }
    }

    /// Applies the disposition that the hooks set to `frame`, if any, and resets the per-frame state.
    pub(super) fn dispatch_frame(&mut self, frame: Option<QueuedFrame>) {
        match (std::mem::take(&mut self.disposition), frame) {
            (Disposition::Discard, _) | (_, None) => {}
            (Disposition::Pass | Disposition::Encode(_), Some(frame)) => self.senders.deliver_frame(frame),
            (Disposition::Hold, Some(frame)) => self.held_frames.push(frame),
            (Disposition::Delay(delay), Some(frame)) => {
                let senders = self.senders.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    senders.deliver_frame(frame);
                });
            }
        }
        for queued_frame in self.trailing_frames.drain(..) {
            self.senders.deliver_frame(queued_frame);
        }
        self.call = CallInfo::default();
    }

    pub(super) fn close_agent_input(&mut self) {
        self.senders.to_agent = None;
    }
}
