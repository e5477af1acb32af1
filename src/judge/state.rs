//! Reduces frames to the connection state that several rules share.
//!
//! A rule sees the state from before the frame that it checks.

use foldhash::HashMap;
use serde_json::Value;

use super::frame::{Frame, RequestTracker};
use crate::Protocol;
use crate::protocol::Party::{Agent, Client};
use crate::protocol::fields::get_permission_tool_call;
use crate::protocol::turn_state::TurnState;
use crate::protocol::{Feature, MessageKind, Party, handshake, method};
use crate::transcript::{Blocker, Note, Seq};
use crate::util::json::get_items;

#[derive(Default)]
pub(super) struct ConnectionState {
    pub protocol: Protocol,
    /// The params of `initialize`. `None` if the recording started after the handshake.
    pub initialize_params: Option<Value>,
    /// The result of `initialize`.
    pub initialize_result: Option<Value>,
    pub sessions: HashMap<String, Session>,
    /// The number of pending `session/new` and `session/fork` requests.
    pub pending_create_count: usize,
    /// The number of pending `session/load` and `session/resume` requests.
    pub pending_restore_count: usize,
    /// The client has violated a `must` rule, or intentionally violated any requirement.
    pub has_client_violation: bool,
    /// The client's `initialize` params violate the schema, so its capabilities are unknown.
    pub has_invalid_initialize: bool,
    pub was_initialize_sent: bool,
    /// The timestamp of the current event, in milliseconds.
    pub now_ms: u64,
    /// The timestamp of the client's disconnect, in milliseconds.
    pub disconnect_ms: Option<u64>,
    /// The recording is known to start at the launch of the agent process.
    pub has_launch_event: bool,
    /// The recorded order of two frames is reliable only if one party sent both.
    pub is_order_unreliable: bool,
    pub stderr_bytes: usize,
    /// The body of some message could not be parsed.
    has_unparsed_message: bool,
    requests: [RequestTracker; 2],
}

#[derive(Default)]
pub(super) struct Session {
    /// The agent has confirmed the session. If false, the client has only referenced its id.
    pub exists: bool,
    /// A load or resume request is pending, so updates may be replayed history.
    pub is_replaying: bool,
    /// The session was loaded or resumed, so it has history from before this connection.
    pub is_restored: bool,
    pub parent: Option<String>,
    pub turn: Option<Turn>,
    /// A cancel arrived with no recorded active turn, and may race with the start of the next turn.
    pub has_unmatched_cancel: bool,
    /// The session's last reported state is `unknown`.
    pub is_state_unknown: bool,
    /// The number of turns that have started in the session.
    pub turn_count: u64,
    pub tool_calls: HashMap<String, ToolCall>,
    /// The ids of the tool calls that were first reported in the latest turn.
    pub latest_tool_call_ids: Vec<String>,
}

#[derive(Default)]
pub(super) struct Turn {
    pub blocker: Option<Blocker>,
    pub cancel: Option<Cancel>,
    /// A client action other than `cancel` may end the turn with `cancelled`.
    pub is_interrupted: bool,
    /// A permission request was rejected, after which the specification requires no particular stop reason.
    pub has_rejection: bool,
    pub state: TurnState,
    /// In version 1, the number of further prompts that were sent while this one was pending.
    pub overlap_count: usize,
}

#[derive(Clone, Copy)]
pub(super) struct Cancel {
    pub seq: Seq,
    pub is_close: bool,
    /// What blocked the turn when the cancel was sent. If `None`, the response may have raced with the cancel.
    pub blocker: Option<Blocker>,
}

impl Session {
    pub fn start_turn(&mut self, turn: Turn) -> &mut Turn {
        self.turn_count += 1;
        self.latest_tool_call_ids.clear();
        self.turn.insert(turn)
    }
}

impl Turn {
    pub fn has_overlap(&self) -> bool {
        self.overlap_count > 0
    }
}

#[derive(Default)]
pub(super) struct ToolCall {
    pub seq: Seq,
    /// The number of the turn in which the call was first reported; 0 for replayed history.
    pub turn: u64,
    /// An update that creates the call has been received.
    pub is_created: bool,
    pub has_name: bool,
    /// The call has had a status other than `pending`.
    pub is_started: bool,
    pub is_finished: bool,
}

/// Whether `status` is a final tool call status in version 2.
pub(super) fn is_final_status(status: &str) -> bool {
    matches!(status, "completed" | "failed" | "cancelled")
}

impl ConnectionState {
    pub fn requests(&self, from: Party) -> &RequestTracker {
        &self.requests[from as usize]
    }

    pub fn requests_mut(&mut self, from: Party) -> &mut RequestTracker {
        &mut self.requests[from as usize]
    }

    /// Whether `party` advertised the capability at `path`. Returns `None` if that party's handshake message was
    /// not recorded or is inconclusive.
    pub fn has_capability(&self, party: Party, path: &str) -> Option<bool> {
        match party {
            Agent => handshake::read_agent_capability(self.initialize_result.as_ref()?, path),
            Client => {
                let params = self.initialize_params.as_ref().filter(|_| !self.has_invalid_initialize)?;
                handshake::read_client_capability(params, self.protocol, path)
            }
        }
    }

    /// Resets the state that was derived from client violations, after those findings were discarded.
    pub fn clear_client_violations(&mut self) {
        self.has_client_violation = false;
        self.requests[Client as usize].clear_invalid_flags();
    }

    /// Whether the client has requested version 2, and the agent can still select version 1.
    pub fn is_negotiating(&self) -> bool {
        self.has_feature(Feature::VersionNegotiation)
            && self.initialize_params.is_some()
            && self.initialize_result.is_none()
    }

    pub fn has_feature(&self, feature: Feature) -> bool {
        self.protocol.has(feature)
    }

    /// Whether every message so far was recorded and parsed, so that a missing message is known not to have been
    /// sent.
    pub fn is_complete(&self) -> bool {
        self.initialize_params.is_some() && !self.has_unparsed_message
    }

    /// Whether the recording is known to contain the connection's first message.
    pub fn has_first_message(&self) -> bool {
        self.initialize_params.is_some() || self.protocol == Protocol::Control && self.has_launch_event
    }

    /// Returns the milliseconds from timestamp `ms` to the client's disconnect, or else to the current event.
    pub fn elapsed_ms_since(&self, ms: u64) -> u64 {
        self.disconnect_ms.unwrap_or(self.now_ms).saturating_sub(ms)
    }

    pub fn find_session(&self, frame: &Frame) -> Option<&Session> {
        self.sessions.get(frame.session?)
    }

    /// The session `id` and then its ancestors. The length is bounded even if the parents form a cycle.
    pub fn iter_ancestors<'f>(&'f self, id: &'f str) -> impl Iterator<Item = &'f str> {
        let lineage = std::iter::successors(Some(id), |id| self.sessions.get(*id)?.parent.as_deref());
        lineage.take(self.sessions.len() + 1)
    }

    /// Returns the session of `frame`, unless the frame may be replayed history. A child session is replayed with
    /// its parent.
    pub fn find_live_session(&self, frame: &Frame) -> Option<&Session> {
        self.find_session(frame).filter(|session| {
            !session.is_replaying && (session.parent.is_none() || self.pending_restore_count == 0)
        })
    }

    pub fn apply_note(&mut self, note: &Note) {
        match note {
            Note::TurnBlocked { session, by } => {
                if let Some(turn) = self.turn_mut(session) {
                    turn.blocker = Some(*by);
                }
            }
            Note::ClientClosed => {
                self.disconnect_ms.get_or_insert(self.now_ms);
                let turns = self.sessions.values_mut().flat_map(|session| &mut session.turn);
                for turn in turns {
                    turn.is_interrupted = true;
                }
            }
            Note::Launch { .. } | Note::Scenario { .. } => self.has_launch_event = true,
            Note::Imported { .. } => self.is_order_unreliable = true,
            _ => {}
        }
    }

    pub fn apply_frame(&mut self, frame: &Frame) {
        self.has_client_violation |= frame.is_invalid_input;
        self.has_unparsed_message |= frame.is_opaque;
        match (frame.from, frame.kind) {
            (Client, MessageKind::Response) => self.apply_client_response(frame),
            (Client, _) => self.apply_client_call(frame),
            (Agent, MessageKind::Response) => self.apply_agent_response(frame),
            (Agent, _) => self.apply_agent_call(frame),
        }
    }

    fn turn_mut(&mut self, session: &str) -> Option<&mut Turn> {
        self.sessions.get_mut(session)?.turn.as_mut()
    }

    fn apply_client_call(&mut self, frame: &Frame) {
        self.was_initialize_sent |= frame.method == method::INITIALIZE;
        match frame.method {
            // A repeated `initialize` takes effect only after its successful response.
            method::INITIALIZE if self.initialize_result.is_none() && !frame.is_opaque => {
                self.initialize_params = Some(frame.params.clone())
            }
            method::SESSION_NEW | method::SESSION_FORK => self.pending_create_count += 1,
            method::SESSION_LOAD | method::SESSION_RESUME => self.pending_restore_count += 1,
            method::CANCEL_REQUEST => {
                let target = self.requests(Client).find_by_id(&frame.params["requestId"]).next();
                let session =
                    target.and_then(|request| request.params["sessionId"].as_str()).map(str::to_owned);
                if let Some(turn) = session.and_then(|session| self.turn_mut(&session)) {
                    turn.is_interrupted = true;
                }
            }
            _ => {}
        }
        let Some(id) = frame.session else { return };
        let has_states = self.has_feature(Feature::SessionStates);
        let session = self.sessions.entry(id.to_owned()).or_default();
        match (frame.method, &mut session.turn) {
            (method::SESSION_PROMPT, _) if has_states => session.apply_prompt(),
            (method::SESSION_CANCEL | method::SESSION_CLOSE | method::SESSION_DELETE, None) => {
                session.has_unmatched_cancel = true
            }
            (method::SESSION_PROMPT, Some(turn)) => {
                turn.is_interrupted = true;
                turn.overlap_count += 1;
            }
            (method::SESSION_PROMPT, None) => {
                session.start_turn(Turn::default());
            }
            (method::SESSION_CANCEL | method::SESSION_CLOSE, Some(turn)) => {
                let by_close = frame.method == method::SESSION_CLOSE;
                turn.cancel.get_or_insert(Cancel {
                    seq: frame.seq,
                    is_close: by_close,
                    blocker: turn.blocker,
                });
            }
            (method::SESSION_DELETE, Some(turn)) => turn.is_interrupted = true,
            (method::SESSION_LOAD | method::SESSION_RESUME, _) => {
                session.is_replaying = true;
                session.is_restored = true;
                session.tool_calls.clear();
                session.latest_tool_call_ids.clear();
            }
            _ => {}
        }
    }

    fn apply_client_response(&mut self, frame: &Frame) {
        let result = frame.result().unwrap_or(&Value::Null);
        let is_permission = frame.method == method::SESSION_REQUEST_PERMISSION;
        let is_rejected = is_permission && is_rejection(frame.params, result);
        let may_cancel_turn = match frame.method {
            method::ELICITATION_CREATE => result["action"] != "accept",
            _ => is_permission && (frame.is_invalid_input || result["outcome"]["outcome"] != "selected"),
        };
        // In version 2, a reject option may also request that the agent stop.
        let may_cancel_turn = may_cancel_turn || is_rejected && self.has_feature(Feature::StrictPermissions);
        if let Some(turn) = frame.session.and_then(|id| self.turn_mut(id)) {
            turn.is_interrupted |= may_cancel_turn;
            turn.has_rejection |= is_rejected;
            let was_blocking =
                matches!(frame.method, method::SESSION_REQUEST_PERMISSION | method::ELICITATION_CREATE);
            turn.blocker.take_if(|blocker| was_blocking && *blocker == Blocker::Permission);
        }
    }

    fn apply_agent_response(&mut self, frame: &Frame) {
        let has_states = self.has_feature(Feature::SessionStates);
        let session = frame.session.and_then(|id| self.sessions.get_mut(id));
        match (frame.method, session) {
            (method::INITIALIZE, _) if frame.result().is_some() && !frame.is_opaque => {
                self.initialize_result = frame.result().cloned();
                self.initialize_params = self.initialize_params.take().map(|_| frame.params.clone());
            }
            (method::SESSION_DELETE, Some(session)) if frame.result().is_some() => session.exists = false,
            (method::SESSION_NEW | method::SESSION_FORK, _) => {
                self.pending_create_count = self.pending_create_count.saturating_sub(1);
                if let Some(id) = frame.result().and_then(|result| result["sessionId"].as_str()) {
                    self.sessions.entry(id.to_owned()).or_default().exists = true;
                }
            }
            (method::SESSION_LOAD | method::SESSION_RESUME, session) => {
                self.pending_restore_count = self.pending_restore_count.saturating_sub(1);
                if let Some(session) = session {
                    session.is_replaying = false;
                    session.exists |= frame.result().is_some();
                }
            }
            (method::SESSION_PROMPT, Some(session)) if !has_states => {
                let overlapping = session.turn.take().and_then(|turn| turn.overlap_count.checked_sub(1));
                session.turn = overlapping.map(|overlapping| Turn {
                    overlap_count: overlapping,
                    is_interrupted: true,
                    ..Turn::default()
                });
            }
            _ => {}
        }
    }

    fn apply_agent_call(&mut self, frame: &Frame) {
        let Some(id) = frame.session else { return };
        let protocol = self.protocol;
        let has_upserts = self.has_feature(Feature::Upserts);
        let has_states = self.has_feature(Feature::SessionStates);
        if has_states && self.initialize_params.is_none() && !self.sessions.contains_key(id) {
            // The recording started after the session was created.
            self.sessions.insert(id.to_owned(), Session::default());
        }
        match (self.sessions.get_mut(id), frame.update) {
            (Some(session), Some((kind, update))) if has_states => session.apply_update(kind, update),
            (Some(Session { turn: Some(turn), .. }), update) if !has_states => {
                turn.state.has_output |=
                    update.is_none_or(|(kind, _)| kind.ends_with("_chunk") || kind.starts_with("tool_call"))
            }
            _ => {}
        }
        if let Some(child) =
            frame.match_update("subagent_update").and_then(|update| update["sessionId"].as_str())
        {
            let restored = self.sessions.get(id).is_some_and(|parent| parent.is_restored);
            let child = self.sessions.entry(child.to_owned()).or_default();
            if !child.exists {
                child.exists = true;
                child.parent = Some(id.to_owned());
                child.is_restored = restored;
            }
        }
        let (call_fields, is_creation) = match frame.update {
            Some(("tool_call", call_fields)) => (call_fields, true),
            Some(("tool_call_update", call_fields)) => (call_fields, has_upserts),
            None if frame.method == method::SESSION_REQUEST_PERMISSION => {
                (get_permission_tool_call(frame.params), false)
            }
            _ => return,
        };
        let (Some(session), Some(call)) = (self.sessions.get_mut(id), call_fields["toolCallId"].as_str())
        else {
            return;
        };
        let call = session.tool_calls.entry(call.to_owned()).or_insert_with(|| {
            session.latest_tool_call_ids.extend(session.turn.is_some().then(|| call.to_owned()));
            let turn = if session.turn.is_some() { session.turn_count } else { 0 };
            ToolCall { seq: frame.seq, turn, ..ToolCall::default() }
        });
        call.is_created |= is_creation;
        call.has_name |= call_fields["name"].is_string();
        if let Some(status) = call_fields["status"].as_str() {
            call.is_started |= status != "pending";
            call.is_finished =
                protocol.by_version(!matches!(status, "pending" | "in_progress"), is_final_status(status));
        }
    }
}

fn is_rejection(params: &Value, result: &Value) -> bool {
    let selected_option = get_items(&params["options"])
        .iter()
        .find(|option| option["optionId"] == result["outcome"]["optionId"]);
    !selected_option.is_some_and(|option| option["kind"] == "allow_once" || option["kind"] == "allow_always")
}
