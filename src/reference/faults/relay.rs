//! Forwards frames between a transport and the agent, through the hooks of the fault, if any.
//!
//! It pairs each response with its request, so that hooks can be selected by method.

use std::collections::HashMap;

use serde_json::Value;
use tokio::sync::mpsc::UnboundedSender;

use super::context::{CallInfo, Party, TransportCommand};
use super::fault::{ByteStage, JsonStage};
use super::{Fault, HookContext};
use crate::reference::rpc;
use crate::reference::shared::Shared;

pub struct Relay {
    fault: Option<&'static Fault>,
    context: Shared<HookContext>,
    /// Each party's pending requests, keyed by the serialized id that the other party received.
    client_requests: Shared<HashMap<String, CallInfo>>,
    agent_requests: Shared<HashMap<String, CallInfo>>,
}

impl Relay {
    pub fn start(
        fault: Option<&'static Fault>,
        to_agent: UnboundedSender<Vec<u8>>,
        to_client: UnboundedSender<TransportCommand>,
    ) -> Self {
        let context = Shared::new(HookContext::new(to_agent, to_client));
        let relay =
            Self { fault, context, client_requests: Shared::default(), agent_requests: Shared::default() };
        relay.run_without_frame(|fault, context| {
            fault.run_byte_hooks(ByteStage::Start, &mut Vec::new(), context)
        });
        relay
    }

    pub fn handle_read(&self, bytes: &mut Vec<u8>) {
        self.run_without_frame(|fault, context| fault.run_byte_hooks(ByteStage::Read, bytes, context));
    }

    pub fn handle_model_request(&self, body: &mut Value) {
        self.run_without_frame(|fault, context| fault.run_json_hooks(JsonStage::ModelRequest, body, context));
    }

    pub fn handle_incoming(&self, mut line: Vec<u8>) {
        let context = &mut *self.context.lock();
        if let Some(fault) = self.fault {
            fault.run_byte_hooks(ByteStage::Line, &mut line, context);
            if let Ok(mut frame @ Value::Object(_)) = serde_json::from_slice(&line) {
                if frame["method"] == "initialize" {
                    context.initialize_params = frame["params"].clone();
                }
                self.intercept_frame(fault, Party::Client, &mut frame, context);
                line = context.encode_frame(&frame);
            }
        }
        context.dispatch_frame(Some((Party::Agent, line)));
    }

    pub fn handle_outgoing(&self, mut frame: Value) {
        let context = &mut *self.context.lock();
        let Some(fault) = self.fault else { return context.send_bytes(rpc::encode_line(&frame)) };
        if context.is_injected_request(&frame["id"]) {
            return;
        }
        self.intercept_frame(fault, Party::Agent, &mut frame, context);
        context.dispatch_frame(Some((Party::Client, context.encode_frame(&frame))));
    }

    pub fn handle_end_of_input(&self) {
        let mut is_suppressed = false;
        self.run_without_frame(|fault, context| {
            fault.run_byte_hooks(ByteStage::EndOfInput, &mut Vec::new(), context);
            is_suppressed = context.is_discarding();
        });
        if !is_suppressed {
            self.context.lock().close_agent_input();
        }
    }

    /// Calls `run_hooks` at a stage that has no frame to deliver.
    fn run_without_frame(&self, run_hooks: impl FnOnce(&Fault, &mut HookContext)) {
        if let Some(fault) = self.fault {
            let context = &mut *self.context.lock();
            run_hooks(fault, context);
            context.dispatch_frame(None);
        }
    }

    fn intercept_frame(&self, fault: &Fault, sender: Party, frame: &mut Value, context: &mut HookContext) {
        let (stage, own_requests, peer_requests) = match sender {
            Party::Client => (JsonStage::Incoming, &self.client_requests, &self.agent_requests),
            Party::Agent => (JsonStage::Outgoing, &self.agent_requests, &self.client_requests),
        };
        let id = frame["id"].clone();
        let is_call = frame.get("method").is_some();
        context.call = if is_call {
            let method = frame["method"].as_str().unwrap_or_default().to_owned();
            CallInfo { caller: Some(sender), id, method, params: frame["params"].clone() }
        } else {
            let request = peer_requests.lock().remove(&id.to_string());
            request.unwrap_or(CallInfo { id, ..CallInfo::default() })
        };

        let list_methods = |requests: &Shared<HashMap<String, CallInfo>>| -> Vec<String> {
            requests.lock().values().map(|request| request.method.clone()).collect()
        };
        context.pending_methods = [own_requests, peer_requests].map(list_methods).concat();

        fault.run_json_hooks(stage, frame, context);
        if let Some(id) = frame.get("id").filter(|_| is_call && !context.is_discarding()) {
            own_requests.lock().insert(id.to_string(), context.call.clone());
        }
    }
}
