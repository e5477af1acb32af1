//! Builds a timing-independent call tree from one scenario's messages.
//!
//! Each client call is a branch, and the agent's activity for it forms the child nodes. Chunks are concatenated, the
//! updates of a tool call are merged, and repeated requests are deduplicated.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use serde_json::{Map, Value, json};

use super::filter::UpdateFilter;
use super::merge::{append_item, apply_update};
use crate::judge::rules::PING_METHOD;
use crate::judge::{Message, Rule};
use crate::protocol::{Feature, MessageKind, Party, method};
use crate::transcript::{Line, Seq};
use crate::util::json::get_items;

pub(super) const ECHO_KIND: &str = "user_message_chunk";
const MESSAGE_KINDS: [&str; 4] = ["user_message", "agent_message", "agent_thought", "session_message"];

/// A request or notification, or a line that is neither.
#[derive(Default)]
pub(super) struct Call {
    /// Empty if the line is not a request or a notification.
    pub method: String,
    pub params: Value,
    /// The envelope's unexpected or invalid members.
    pub unexpected_members: Map<String, Value>,
    /// Each response, without its id.
    pub responses: Vec<Value>,
    pub is_request: bool,
    /// Whether the turn was cancelled, overlapped or had a model failure, so that later text is nondeterministic.
    pub is_interrupted: bool,
    /// Whether the turn was cancelled. In version 2 its `idle` then precedes any later prompt's updates.
    is_cancelled: bool,
    /// Whether the turn is known to be blocked.
    is_blocked: bool,
    /// Whether the turn was cancelled while not blocked, so that all later activity is nondeterministic.
    pub is_cancel_racy: bool,
    /// Whether this is a version 2 prompt whose turn has not ended.
    pub awaits_idle: bool,
    /// The session states of the turn, in order.
    pub states: Vec<Value>,
    pub echo: Option<Box<Node>>,
    pub children: Vec<Node>,
    /// The index in `children` of each node that later messages can update, by node key.
    child_indexes: HashMap<Value, usize>,
}

impl Call {
    pub fn has_node(&self, key: &Value) -> bool {
        self.child_indexes.get(key).is_some_and(|&index| !matches!(self.children[index], Node::Removed))
    }

    /// Returns the index of the node with `key`, and appends the result of `create_node` if there is none.
    pub fn find_or_insert_node(&mut self, key: Value, create_node: impl FnOnce() -> Node) -> usize {
        if self.has_node(&key) {
            return self.child_indexes[&key];
        }
        self.child_indexes.insert(key, self.children.len());
        self.children.push(create_node());
        self.children.len() - 1
    }

    fn is_pending(&self) -> bool {
        self.responses.is_empty() || self.awaits_idle
    }

    fn is_active_turn(&self) -> bool {
        self.method == method::SESSION_PROMPT && self.is_pending()
    }
}

/// A child node of a call: one unit of agent activity.
pub(super) enum Node {
    /// The concatenated chunks of one kind, and the other fields of their updates.
    Text {
        kind: String,
        text: String,
        rest: Value,
    },
    /// The merged fields of a tool call, and its sequence of statuses.
    Tool {
        fields: Value,
        statuses: Vec<Value>,
    },
    /// A version 2 terminal, with all updates merged.
    Terminal {
        fields: Value,
        output: Vec<u8>,
    },
    Update(Value),
    Call(Call),
    /// A tombstone that keeps the indexes of the other nodes valid.
    Removed,
}

impl Node {
    pub fn is_echo(&self) -> bool {
        matches!(self, Self::Text { kind, .. } if kind == ECHO_KIND)
    }

    fn remove_text(&mut self) {
        if matches!(self, Self::Text { .. }) {
            *self = Self::Removed;
        }
    }

    fn remove_subagent_text(&mut self) {
        if matches!(self, Self::Text { rest, .. } if rest["in"].is_string()) {
            *self = Self::Removed;
        }
    }
}

/// The index of a branch and, for an agent's call, the index of the child node.
type NodeIndex = (usize, Option<usize>);

#[derive(Default)]
pub(super) struct CallTree {
    pub calls: Vec<Call>,
    /// The merged state of each asynchronous update kind, by session id and kind.
    pub states: IndexMap<(String, String), Value>,
    /// The agent's responses that match no request.
    pub unmatched_responses: BTreeSet<String>,
    pub violated_rules: BTreeSet<&'static str>,
    /// The sessions of earlier scenarios, whose late messages are ignored.
    pub earlier_sessions: HashSet<String>,
    pub sessions: HashSet<String>,
    node_indexes: HashMap<Seq, NodeIndex>,
    /// The index of the branch that receives each session's updates, by session id.
    pub branches: HashMap<String, usize>,
    /// The parent of each child session, in version 2.
    pub parents: HashMap<String, String>,
    /// The terminals that were ever listed as background work.
    pub background_terminals: HashSet<Value>,
    tool_call_indexes: HashMap<(String, Value), NodeIndex>,
}

impl CallTree {
    /// Resets per-connection state, since sequence numbers restart with a new process.
    pub fn reset_connection_state(&mut self) {
        self.node_indexes.clear();
        for call in &mut self.calls {
            call.awaits_idle = false;
        }
    }

    /// Marks each active turn as interrupted: the retry count and the text read before a model failure depend on
    /// timing.
    pub fn record_model_failure(&mut self) {
        for call in self.calls.iter_mut().filter(|call| call.is_active_turn()) {
            call.is_interrupted = true;
        }
    }

    pub fn record_turn_block(&mut self, session: &str) {
        if let Some(branch) = self.find_active_branch(session) {
            self.calls[branch].is_blocked = true;
        }
    }

    pub fn record_violations(&mut self, rules: impl Iterator<Item = &'static Rule>) {
        self.violated_rules.extend(rules.filter(|rule| !rule.attributes.is_racy).map(|rule| rule.id));
    }

    /// Adds `line` and its `messages` to the tree. Returns false if the snapshot includes none of them.
    pub fn record_line(&mut self, line: &Line, messages: Vec<Message>, filter: &UpdateFilter) -> bool {
        if messages.is_empty() {
            // Non-protocol output from the agent is represented only by the rule that it violates.
            let text = String::from_utf8_lossy(&line.bytes);
            if line.from == Party::Client && !text.trim().is_empty() {
                self.calls.push(Call { params: text.into(), ..Call::default() });
            }
            return true;
        }
        let results = messages.into_iter().map(|message| match (message.kind, line.from) {
            (MessageKind::Response, from) => self.record_response(from, message, filter),
            (_, Party::Client) => self.record_client_call(message, filter),
            (_, Party::Agent) => self.record_agent_call(message, filter),
        });
        results.fold(false, |any, is_shown| any | is_shown)
    }

    fn record_client_call(&mut self, message: Message, filter: &UpdateFilter) -> bool {
        // Whether a barrier request is sent depends on timing.
        if message.method() == PING_METHOD {
            return false;
        }
        // The page count of `session/list` depends on earlier scenarios, so pages are merged.
        let is_next_page = message.method() == method::SESSION_LIST && message.params()["cursor"].is_string();
        let first_page =
            self.calls.iter().rposition(|call| call.method == method::SESSION_LIST).filter(|_| is_next_page);
        let has_matching_cursor = |index: &usize| {
            self.calls[*index]
                .responses
                .iter()
                .any(|response| response["result"]["nextCursor"] == message.params()["cursor"])
        };
        if let Some(branch) = first_page.filter(has_matching_cursor) {
            self.node_indexes.insert(message.seq, (branch, None));
            return true;
        }
        let branch =
            message.params()["sessionId"].as_str().and_then(|session| self.find_active_branch(session));
        let turn = branch.map(|index| &mut self.calls[index]).filter(|call| call.is_active_turn());
        // A chunk cannot be attributed to either of two overlapping prompts.
        let is_cut_short = message.method() == method::SESSION_PROMPT
            && turn
                .as_ref()
                .is_some_and(|turn| !(filter.protocol.has(Feature::SessionStates) && turn.is_cancelled));
        if let Some(turn) = turn {
            turn.is_cancelled |= message.method() == method::SESSION_CANCEL;
            turn.is_cancel_racy |= message.method() == method::SESSION_CANCEL && !turn.is_blocked;
            turn.is_interrupted |= is_cut_short && filter.protocol.has(Feature::SessionStates);
            let is_racing = |node: &&mut Node| {
                is_cut_short && !(filter.protocol.has(Feature::PromptEcho) && node.is_echo())
            };
            for node in turn.children.iter_mut().filter(is_racing) {
                node.remove_text();
            }
        }
        if let Some(session) =
            message.params()["sessionId"].as_str().filter(|_| message.kind == MessageKind::Request)
        {
            self.sessions.insert(session.to_owned());
            let starts_branch = matches!(
                message.method(),
                method::SESSION_PROMPT | method::SESSION_LOAD | method::SESSION_RESUME
            );
            if starts_branch || !self.branches.contains_key(session) {
                self.branches.insert(session.to_owned(), self.calls.len());
            }
        }
        if matches!(message.method(), method::SESSION_CANCEL | method::SESSION_CLOSE) {
            let session = message.params()["sessionId"].as_str().unwrap_or_default();
            if let Some(turn) = self.find_target_branch(session).map(|index| &mut self.calls[index]) {
                turn.is_interrupted |= turn.is_pending();
                // Scenarios cancel without waiting for a subagent's text, so that text is nondeterministic.
                if turn.is_pending() || !filter.protocol.has(Feature::SessionStates) {
                    for node in &mut turn.children {
                        node.remove_subagent_text();
                    }
                }
            }
        }
        self.node_indexes.insert(message.seq, (self.calls.len(), None));
        let awaits_idle = filter.protocol.has(Feature::SessionStates)
            && message.kind == MessageKind::Request
            && message.method() == method::SESSION_PROMPT;
        self.calls.push(Call { is_interrupted: is_cut_short, awaits_idle, ..build_call(message) });
        true
    }

    fn record_response(&mut self, from: Party, message: Message, filter: &UpdateFilter) -> bool {
        let mut response = message.value;
        if let Some(members) = response.as_object_mut() {
            members.retain(|key, value| key != "id" && (key != "jsonrpc" || value != "2.0"));
        }
        let Some(request) = message.request_seq else {
            match from {
                Party::Agent => _ = self.unmatched_responses.insert(response.to_string()),
                Party::Client => self.calls.push(Call { params: response, ..Call::default() }),
            }
            return true;
        };
        let Some(&node_index) = self.node_indexes.get(&request) else { return false };
        if let Some(session) = response["result"]["sessionId"].as_str().filter(|_| from == Party::Agent) {
            self.sessions.insert(session.to_owned());
            self.branches.entry(session.to_owned()).or_insert(node_index.0);
        }
        if let Some(Value::Array(sessions)) = response.pointer_mut("/result/sessions") {
            sessions
                .retain(|session| session["sessionId"].as_str().is_some_and(|id| self.sessions.contains(id)));
        }
        if let Some(result) = response.get_mut("result") {
            filter.filter_result(result);
        }
        if node_index.1.is_none() && self.calls[node_index.0].awaits_idle {
            self.record_prompt_response(node_index.0, &response);
        }
        let Some(call) = self.prepare_call_for_response(node_index) else { return false };
        if let Some(previous_page) = call.responses.pop_if(|page| page["result"]["nextCursor"].is_string())
            && let Some(Value::Array(sessions)) = response.pointer_mut("/result/sessions")
        {
            sessions.splice(..0, get_items(&previous_page["result"]["sessions"]).iter().cloned());
        }
        call.responses.push(response);
        true
    }

    fn record_agent_call(&mut self, message: Message, filter: &UpdateFilter) -> bool {
        let session = message.params()["sessionId"].as_str().unwrap_or_default().to_owned();
        if self.earlier_sessions.contains(&session) && !self.sessions.contains(&session) {
            return false;
        }
        let update = &message.params()["update"];
        let kind = update["sessionUpdate"].as_str().filter(|_| message.method() == method::SESSION_UPDATE);
        let topic = kind.unwrap_or(message.method()).to_owned();
        if let Some(is_shown) = filter.filter_async_update(&topic, &message) {
            let state = if kind.is_some() { update } else { message.params() };
            if is_shown {
                let stored_state = self.states.entry((session, topic)).or_insert_with(|| json!({}));
                apply_update(stored_state, state);
            }
            return is_shown;
        }
        let Some(branch) = self.find_target_branch(&session).or(self.calls.len().checked_sub(1)) else {
            return false;
        };
        let mut update = update.clone();
        if filter.protocol.has(Feature::SessionStates)
            && topic == "state_update"
            && self.sessions.contains(&session)
        {
            return self.record_state(branch, &session, update, filter);
        }
        if let Some(child) = update["sessionId"]
            .as_str()
            .filter(|_| filter.protocol.has(Feature::SessionStates) && topic == "subagent_update")
        {
            self.parents.insert(child.to_owned(), session.clone());
        }
        // The echo may be that of a later prompt.
        if self.calls[branch].is_cancel_racy
            && !(filter.protocol.has(Feature::PromptEcho) && topic.starts_with("user_message"))
        {
            return false;
        }
        // Record a child session's id, since its updates are stored in the parent's branch.
        if kind.is_some() && update.is_object() && !self.sessions.contains(&session) {
            update["in"] = session.clone().into();
        }
        let has_ended = !self.calls[branch].is_pending();
        let Call { children: below, is_interrupted: is_cut_short, .. } = &mut self.calls[branch];
        match kind {
            Some("tool_call" | "tool_call_update") => {
                self.merge_tool_call_update(branch, session, update, filter)
            }
            Some("tool_call_content_chunk") if filter.protocol.has(Feature::Upserts) => {
                self.merge_tool_call_update(branch, session, update, filter)
            }
            Some("terminal_update" | "terminal_output_chunk")
                if filter.protocol.has(Feature::DisplayTerminals) =>
            {
                self.merge_terminal_update(branch, update)
            }
            Some(kind) if filter.protocol.has(Feature::Upserts) && is_message_kind(kind) => {
                self.merge_message_update(branch, kind, update)
            }
            Some(kind) if kind.ends_with("_chunk") && *is_cut_short => {}
            Some(kind) if kind.ends_with("_chunk") && update["content"]["text"].is_string() => {
                let chunk = update["content"]["text"].take();
                let chunk = chunk.as_str().unwrap_or_default();
                match below.last_mut() {
                    Some(Node::Text { kind: last, text, rest })
                        if last == kind && rest["in"] == update["in"] =>
                    {
                        text.push_str(chunk)
                    }
                    _ if chunk.is_empty() => {}
                    _ => {
                        below.push(Node::Text { kind: kind.to_owned(), text: chunk.to_owned(), rest: update })
                    }
                }
            }
            // A subagent may stop after the turn, and therefore after the scenario, has ended.
            Some("subagent_update") if has_ended => {}
            Some("state_update") if has_ended && filter.protocol.has(Feature::SessionStates) => {}
            Some(_) => below.push(Node::Update(update)),
            None => {
                let seq = message.seq;
                let call = build_call(message);
                let key = json!(["call", call.method, call.params]);
                let index = self.calls[branch].find_or_insert_node(key, || Node::Call(call));
                self.node_indexes.insert(seq, (branch, Some(index)));
            }
        }
        true
    }

    fn merge_tool_call_update(
        &mut self,
        branch: usize,
        session: String,
        mut update: Value,
        filter: &UpdateFilter,
    ) {
        let kind =
            update.as_object_mut().and_then(|members| members.remove("sessionUpdate")).unwrap_or_default();
        let call = &mut self.calls[branch];
        let next_index = (branch, Some(call.children.len()));
        let is_new_call = kind == "tool_call" || filter.protocol.has(Feature::Upserts) && call.is_replaying();
        let node_index =
            self.tool_call_indexes.entry((session, update["toolCallId"].clone())).or_insert(next_index);
        if node_index.0 != branch && is_new_call {
            *node_index = next_index;
        }
        if *node_index == next_index {
            call.children.push(Node::Tool { fields: json!({"sessionUpdate": kind}), statuses: Vec::new() });
        }
        let node = node_index.1.and_then(|index| self.calls[node_index.0].children.get_mut(index));
        let Some(Node::Tool { fields, statuses }) = node else { return };
        if kind == "tool_call_content_chunk" {
            return append_item(fields, "content", update["content"].take());
        }
        let status = update.as_object_mut().and_then(|members| members.remove("status"));
        statuses.extend(status.filter(|status| statuses.last() != Some(status)));
        apply_update(fields, &update);
    }

    /// Returns the index of the active branch of `session`, or else of the last pending request.
    fn find_target_branch(&self, session: &str) -> Option<usize> {
        let is_open = |call: &Call| call.is_request && call.responses.is_empty();
        self.find_active_branch(session).or_else(|| self.calls.iter().rposition(is_open))
    }

    fn prepare_call_for_response(&mut self, (branch, child_index): NodeIndex) -> Option<&mut Call> {
        let call = self.calls.get_mut(branch)?;
        let Some(index) = child_index else { return Some(call) };
        let Node::Call(call) = call.children.get_mut(index)? else { return None };
        // For a repeated request, as in polling, only the last response is kept.
        call.responses.clear();
        Some(call)
    }
}

fn build_call(message: Message) -> Call {
    let method = message.method().to_owned();
    let is_request = message.kind == MessageKind::Request;
    let Value::Object(mut envelope) = message.value else { return Call::default() };
    let params = envelope.remove("params").unwrap_or_default();
    envelope.retain(|key, value| {
        key != "id" && (key != "method" || !value.is_string()) && (key != "jsonrpc" || value != "2.0")
    });
    Call { method, params, unexpected_members: envelope, is_request, ..Call::default() }
}

/// Whether the update `kind` is a message or a message chunk.
fn is_message_kind(kind: &str) -> bool {
    MESSAGE_KINDS.contains(&kind.trim_end_matches("_chunk"))
}
