//! The builder API that declares a fault: its name, the rules that it violates and its hooks.

use std::fmt;

use serde_json::Value;

use super::HookContext;
use crate::Protocol;
use crate::reference::ids;

/// A wildcard that matches every method or every update kind.
pub const ANY: &str = "*";

/// The pipeline stage at which a JSON hook runs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum JsonStage {
    Incoming,
    Outgoing,
    ModelRequest,
}

/// The pipeline stage at which a byte hook runs. `Start` and `EndOfInput` pass an empty buffer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ByteStage {
    Start,
    Read,
    Line,
    EndOfInput,
}

type BoxedHook<T> = Box<dyn Fn(&mut T, &mut HookContext) + Send + Sync>;

/// An injected protocol violation or legal variation. Its hooks run in registration order.
pub struct Fault {
    /// The value for `--fault`.
    pub name: &'static str,
    /// A one-line description of the agent's behaviour.
    pub summary: &'static str,
    /// The ids of exactly the rules that the fault violates. Empty for a legal variation.
    pub violated_rules: &'static [&'static str],
    /// The protocol that the fault applies to.
    pub protocol: Protocol,
    json_hooks: Vec<(JsonStage, BoxedHook<Value>)>,
    byte_hooks: Vec<(ByteStage, BoxedHook<Vec<u8>>)>,
}

impl Fault {
    /// Creates a fault with no hooks and no violated rules.
    pub fn new(name: &'static str, summary: &'static str) -> Self {
        Self {
            name,
            summary,
            violated_rules: &[],
            protocol: Protocol::V1,
            json_hooks: Vec::new(),
            byte_hooks: Vec::new(),
        }
    }

    /// Sets the protocol that the fault applies to. The default is version 1.
    pub fn with_protocol(self, protocol: Protocol) -> Self {
        Self { protocol, ..self }
    }

    /// Sets the ids of the rules that the fault violates.
    pub fn violates(self, rule_ids: &'static [&'static str]) -> Self {
        Self { violated_rules: rule_ids, ..self }
    }

    /// Adds hooks that several faults share.
    pub fn with_hooks(self, add_hooks: fn(Self) -> Self) -> Self {
        add_hooks(self)
    }

    /// Runs `hook` on the `result` of each agent response to `method`.
    pub fn on_result(self, method: &'static str, hook: fn(&mut Value, &mut HookContext)) -> Self {
        self.on_member(JsonStage::Outgoing, method, "result", hook)
    }

    /// Runs `hook` on the `error` of each agent response to `method` (`""` for an unparsable request).
    pub fn on_error(self, method: &'static str, hook: fn(&mut Value, &mut HookContext)) -> Self {
        self.on_member(JsonStage::Outgoing, method, "error", hook)
    }

    /// Runs `hook` on the `params` of the agent's requests and notifications of `method`.
    pub fn on_call(self, method: &'static str, hook: fn(&mut Value, &mut HookContext)) -> Self {
        self.on_member(JsonStage::Outgoing, method, "params", hook)
    }

    /// Runs `hook` on the `update` of each `session/update` of this `kind`.
    pub fn on_update(self, kind: &'static str, hook: fn(&mut Value, &mut HookContext)) -> Self {
        self.on_json(JsonStage::Outgoing, move |frame, context| {
            if let Some(update) = frame.pointer_mut("/params/update")
                && (kind == ANY || update["sessionUpdate"] == kind)
            {
                hook(update, context);
            }
        })
    }

    /// Runs `hook` on each `state_update` with this `state`, unless it is a child session's.
    pub fn on_state(self, state: &'static str, hook: fn(&mut Value, &mut HookContext)) -> Self {
        self.on_json(JsonStage::Outgoing, move |frame, context| {
            let is_child = context.params()["sessionId"].as_str().is_some_and(ids::is_subagent);
            if let Some(update) = frame.pointer_mut("/params/update").filter(|_| !is_child)
                && update["state"] == state
            {
                hook(update, context);
            }
        })
    }

    /// Runs `hook` on the `params` of the client's requests and notifications of `method`.
    pub fn on_client_call(self, method: &'static str, hook: fn(&mut Value, &mut HookContext)) -> Self {
        self.on_member(JsonStage::Incoming, method, "params", hook)
    }

    /// Runs `hook` on the `result` of each client response to `method`, if it is an object.
    pub fn on_client_result(self, method: &'static str, hook: fn(&mut Value, &mut HookContext)) -> Self {
        self.on_member(JsonStage::Incoming, method, "result", hook)
    }

    /// Runs `hook` on the `error` of each client response to `method`.
    pub fn on_client_error(self, method: &'static str, hook: fn(&mut Value, &mut HookContext)) -> Self {
        self.on_member(JsonStage::Incoming, method, "error", hook)
    }

    /// Runs `hook` on every complete frame that the agent sends.
    pub fn on_outgoing(self, hook: fn(&mut Value, &mut HookContext)) -> Self {
        self.on_json(JsonStage::Outgoing, hook)
    }

    /// Runs `hook` on every complete JSON object that the client sends.
    pub fn on_incoming(self, hook: fn(&mut Value, &mut HookContext)) -> Self {
        self.on_json(JsonStage::Incoming, hook)
    }

    /// Runs `hook` on the body of each model request. It can modify the body, but not block the request.
    pub fn on_model_request(self, hook: fn(&mut Value, &mut HookContext)) -> Self {
        self.on_json(JsonStage::ModelRequest, hook)
    }

    /// Runs `hook` on each line from the client before it is parsed, with its line ending.
    pub fn on_line(self, hook: fn(&mut Vec<u8>, &mut HookContext)) -> Self {
        self.on_bytes(ByteStage::Line, hook)
    }

    /// Runs `hook` on the bytes of each read from the pipe, before they are split into lines.
    pub fn on_read(self, hook: fn(&mut Vec<u8>, &mut HookContext)) -> Self {
        self.on_bytes(ByteStage::Read, hook)
    }

    /// Runs `hook` before anything is read or written.
    pub fn on_start(self, hook: fn(&mut HookContext)) -> Self {
        self.on_bytes(ByteStage::Start, move |_, context| hook(context))
    }

    /// Runs `hook` when the client disconnects. [`HookContext::discard_frame`] keeps the agent's input open.
    pub fn on_end_of_input(self, hook: fn(&mut HookContext)) -> Self {
        self.on_bytes(ByteStage::EndOfInput, move |_, context| hook(context))
    }

    /// Runs `hook` only if `member` is an object, so that assigning to a key cannot panic.
    fn on_member(
        self,
        stage: JsonStage,
        method: &'static str,
        member: &'static str,
        hook: fn(&mut Value, &mut HookContext),
    ) -> Self {
        self.on_json(stage, move |frame, context| {
            if (method == ANY || context.method() == method)
                && let Some(value) = frame.get_mut(member).filter(|value| value.is_object())
            {
                hook(value, context);
            }
        })
    }

    fn on_json(
        mut self,
        stage: JsonStage,
        hook: impl Fn(&mut Value, &mut HookContext) + Send + Sync + 'static,
    ) -> Self {
        self.json_hooks.push((stage, Box::new(hook)));
        self
    }

    fn on_bytes(
        mut self,
        stage: ByteStage,
        hook: impl Fn(&mut Vec<u8>, &mut HookContext) + Send + Sync + 'static,
    ) -> Self {
        self.byte_hooks.push((stage, Box::new(hook)));
        self
    }

    pub(super) fn run_json_hooks(&self, stage: JsonStage, json: &mut Value, context: &mut HookContext) {
        for (_, hook) in self.json_hooks.iter().filter(|(hook_stage, _)| *hook_stage == stage) {
            hook(json, context);
        }
    }

    pub(super) fn run_byte_hooks(&self, stage: ByteStage, bytes: &mut Vec<u8>, context: &mut HookContext) {
        for (_, hook) in self.byte_hooks.iter().filter(|(hook_stage, _)| *hook_stage == stage) {
            hook(bytes, context);
        }
    }
}

impl fmt::Debug for Fault {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Fault").field("name", &self.name).finish_non_exhaustive()
    }
}
