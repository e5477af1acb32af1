//! Turns a transcript into findings.
//!
//! [`Judge`] takes events in wire order and tracks pending requests, sessions and turns for the
//! [`rules`]. It does no I/O and reads no clock, so a saved run and a live one get the same
//! verdict. A rule that needs external information receives it as an event.

mod attributes;
mod decode;
mod findings;
mod frame;
mod rule;
pub mod rules;
mod state;
mod turn_end;
mod version;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::Value;

use crate::protocol::{MessageKind, Party, error_code, method};
use crate::transcript::{Event, EventKind, HttpExchange, Line, Note, Seq};
use crate::util::json;
use crate::util::json::{find_member, get_field};
use crate::{Protocol, schema};
pub(crate) use attributes::{Attributes, Layer, Topic};
pub(crate) use decode::parse_ahead;
use decode::{Decoder, Framing};
use state::ConnectionState;

pub use findings::{Evidence, Finding};
use findings::{Findings, violation};
pub(crate) use frame::Request;
use frame::{Frame, Pairing};
pub use rule::{Evaluator, Level, Rule};
use rules::{Checker, WireChecks};

static EMPTY_PARAMS: LazyLock<Value> = LazyLock::new(|| Value::Object(Default::default()));

/// Checks the events of one connection against the rules.
pub struct Judge {
    seq: Seq,
    decoders: [Decoder; 2],
    wire_checks: WireChecks,
    checkers: Vec<Box<dyn Checker>>,
    state: ConnectionState,
    findings: Findings,
    incomplete_reason: Option<String>,
    outage: Option<HttpExchange>,
    /// The run selected the protocol. If false, the protocol is detected from the traffic.
    is_protocol_fixed: bool,
}

/// A message decoded from a line, returned to the caller for dispatch.
#[derive(Debug)]
pub struct Message {
    pub seq: Seq,
    pub kind: MessageKind,
    pub value: Value,
    /// For a response, the sequence number of its request.
    pub request_seq: Option<Seq>,
}

impl Message {
    /// The method name, or an empty string for a response.
    pub fn method(&self) -> &str {
        get_field(&self.value, "method").as_str().unwrap_or_default()
    }

    pub fn params(&self) -> &Value {
        get_field(&self.value, "params")
    }
}

/// The judge's results for one connection.
#[derive(Debug, Default)]
pub struct Judgement {
    /// The protocol whose rules were applied.
    pub protocol: Protocol,
    pub transport: crate::Transport,
    /// The ids of the rules that were exercised and passed at least once.
    pub passed: BTreeSet<&'static str>,
    pub findings: Vec<Finding>,
    /// The result of `initialize`.
    pub handshake: Option<Value>,
    /// Why some of the traffic could not be judged.
    pub incomplete_reason: Option<String>,
    /// The first HTTP request that failed because the server was unavailable.
    pub outage: Option<HttpExchange>,
}

impl Default for Judge {
    fn default() -> Self {
        Self {
            seq: 0,
            decoders: Default::default(),
            wire_checks: WireChecks::default(),
            checkers: rules::create_checkers(Protocol::V1),
            state: ConnectionState::default(),
            findings: Findings::default(),
            incomplete_reason: None,
            outage: None,
            is_protocol_fixed: false,
        }
    }
}

impl Judge {
    /// The sequence number of the last event.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    /// Why some of the traffic so far could not be judged.
    pub fn incomplete_reason(&self) -> Option<&str> {
        self.incomplete_reason.as_deref()
    }

    /// The findings so far.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.violations.values().flatten()
    }

    /// The rules that were violated since the current scenario started.
    pub fn recent_violations(&self) -> &[&'static Rule] {
        &self.findings.recent_violations
    }

    /// Returns the pending requests sent by `from`, oldest first.
    pub(crate) fn list_pending_requests(&self, from: Party) -> Vec<&Request> {
        self.state.requests(from).list_pending()
    }

    /// Whether any version 2 session has an active turn.
    pub(crate) fn has_active_turn(&self) -> bool {
        self.state.sessions.values().flat_map(|session| &session.turn).any(|turn| turn.state.is_active)
    }

    /// The params of `initialize`.
    pub(crate) fn initialize_params(&self) -> Option<&Value> {
        self.state.initialize_params.as_ref()
    }

    /// Returns the rules of [`Judge::recent_violations`], and clears that list.
    pub(crate) fn take_recent_violations(&mut self) -> Vec<&'static Rule> {
        std::mem::take(&mut self.findings.recent_violations)
    }

    /// Judges the next event, and returns the messages in it.
    pub fn observe(&mut self, event: &Event) -> Vec<Message> {
        self.observe_parsed(event, None)
    }

    /// Like [`Judge::observe`], where `parsed` is the result of [`parse_ahead`] for the event's line.
    pub(crate) fn observe_parsed(&mut self, event: &Event, parsed: Option<Value>) -> Vec<Message> {
        self.seq += 1;
        self.state.now_ms = event.ms;
        self.findings.current_seqs = [None, None];
        match &event.kind {
            EventKind::Line(line) => return self.observe_line(event.ms, line, parsed),
            EventKind::Note(note) => self.observe_note(note),
            EventKind::Stderr(bytes) => self.state.stderr_bytes += bytes.len(),
        }
        Vec::new()
    }

    pub fn finish(mut self) -> Judgement {
        self.findings.current_seqs = [None, None];
        self.wire_checks.check_stream_end(Party::Client, &mut self.findings);
        for checker in &mut self.checkers {
            checker.finish(&self.state, &mut self.findings);
        }
        // If the agent selected version 1, cap the severity of earlier findings at their version 1 level.
        if self.state.initialize_result.as_ref().is_some_and(|result| result["protocolVersion"] == 1) {
            let findings = self.findings.violations.values_mut().flatten();
            for finding in findings {
                finding.level = finding.level.max(finding.rule.level);
            }
        }
        Judgement {
            protocol: self.state.protocol,
            transport: self.findings.transport,
            passed: self
                .findings
                .passed
                .values()
                .filter(|rule| self.findings.is_applicable(rule))
                .map(|rule| rule.id)
                .collect(),
            findings: self.findings.violations.into_values().flatten().collect(),
            handshake: self.state.initialize_result,
            incomplete_reason: self.incomplete_reason,
            outage: self.outage,
        }
    }

    fn observe_line(&mut self, ms: u64, line: &Line, parsed: Option<Value>) -> Vec<Message> {
        self.findings.store_frame(Evidence { seq: self.seq, ms, from: line.from, bytes: line.bytes.clone() });
        let decoder = &mut self.decoders[line.from as usize];
        let (decoded, is_utf8) = match parsed.and_then(|message| decoder.accept_parsed(message)) {
            Some(decoded) => (decoded, true),
            None => {
                let text = decode::decode_utf8_lossy(&line.bytes);
                (decoder.decode_line(&text), matches!(text, std::borrow::Cow::Borrowed(_)))
            }
        };
        if line.off_contract {
            decoder.discard_buffer();
            self.state.has_client_violation = true;
        }
        if decoded.framing == Framing::TooLarge {
            self.incomplete_reason
                .get_or_insert(format!("a message contains more than {} JSON values", json::MAX_VALUE_COUNT));
        }
        self.wire_checks.check_line(line, self.seq, is_utf8, &decoded, &self.state, &mut self.findings);
        decoded
            .messages
            .into_iter()
            .map(|value| self.observe_message(line, value, decoded.is_opaque))
            .collect()
    }

    fn observe_message(&mut self, line: &Line, message: Value, opaque: bool) -> Message {
        let seq = self.seq;
        let from = line.from;
        let kind = MessageKind::from_message(&message);
        // A parse error refers to a line, so it must not match a request whose id is null.
        let id = find_member(&message, "id")
            .filter(|id| !id.is_null() || message["error"]["code"] != error_code::PARSE_ERROR);
        let is_id_rejection =
            id.is_some_and(Value::is_null) && message["error"]["code"] == error_code::INVALID_REQUEST;
        let requests = self.state.requests_mut(from.peer());
        let pairing = (kind == MessageKind::Response).then(|| {
            if is_id_rejection { requests.match_id_rejection() } else { requests.match_response(id) }
        });
        let request = pairing.as_ref().and_then(Pairing::request);
        let (method, params) = match request {
            Some(request) => (request.method.as_str(), &request.params),
            None => {
                (get_field(&message, "method").as_str().unwrap_or_default(), get_field(&message, "params"))
            }
        };
        let is_update =
            from == Party::Agent && method == method::SESSION_UPDATE && kind != MessageKind::Response;
        let mut frame = Frame {
            seq,
            from,
            kind,
            message: &message,
            method,
            params,
            pairing: pairing.as_ref(),
            session: get_field(params, "sessionId").as_str(),
            update: is_update
                .then(|| get_field(params, "update"))
                .and_then(|update| Some((get_field(update, "sessionUpdate").as_str()?, update))),
            schema: None,
            is_opaque: opaque,
            is_invalid_input: line.off_contract || request.is_some_and(|request| request.is_invalid_input),
        };
        let request_seq = request.map(|request| request.seq);
        self.findings.current_seqs[1] = request_seq;

        let previous_violation_count = self.findings.client_violation_count;
        if let Some(protocol) =
            version::detect_protocol(&frame, &self.state).filter(|_| !self.is_protocol_fixed)
        {
            self.set_protocol(protocol);
        }
        if !line.off_contract {
            self.wire_checks.check_frame(&frame, &self.state, &mut self.findings);
            let is_judged_version = !version::is_other_version(&frame, &self.state);
            // The receiver never dispatched a request whose id it rejected, so no rule about the method applies.
            let is_rejected = matches!(pairing, Some(Pairing::IdRejected(_)));
            if !opaque && !is_rejected && (is_judged_version || method == method::INITIALIZE) {
                // JSON-RPC allows a call to omit `params`.
                let params = if params.is_null() { &EMPTY_PARAMS } else { params };
                let body = if kind == MessageKind::Response { frame.result() } else { Some(params) };
                frame.schema = body.filter(|_| is_judged_version).and_then(|body| {
                    schema::get_schemas(self.state.protocol).validate_message(method, from, kind, body)
                });
                for checker in &mut self.checkers {
                    checker.observe_frame(&frame, &self.state, &mut self.findings);
                }
            }
        }
        // Do not attribute the effects of a client violation to the agent.
        if from == Party::Client && self.findings.client_violation_count > previous_violation_count {
            frame.is_invalid_input = true;
            self.state.has_invalid_initialize |= method == method::INITIALIZE;
        }
        self.findings.resolve_pointers(&message);
        self.state.apply_frame(&frame);
        if kind == MessageKind::Request {
            let id = get_field(&message, "id").clone();
            let method = method.to_owned();
            let params = json::truncate_long_strings(params);
            let ms = self.state.now_ms;
            let off_contract = frame.is_invalid_input;
            self.state.requests_mut(from).add_request(Request {
                seq,
                ms,
                id,
                method,
                params,
                is_invalid_input: off_contract,
            });
        }
        Message { seq, kind, value: message, request_seq }
    }

    fn set_protocol(&mut self, protocol: Protocol) {
        if protocol != self.state.protocol {
            self.state.protocol = protocol;
            self.findings.protocol = protocol;
            self.checkers = rules::create_checkers(protocol);
            // Without a recorded handshake, the earlier frames were checked against the wrong version.
            let was_wrong_version = self.state.initialize_params.is_none();
            self.findings.retain_rules(|rule| {
                rule.applies_to(protocol) && (!was_wrong_version || rule.attributes.layer <= Layer::Envelope)
            });
            if was_wrong_version && self.findings.client_violation_count == 0 {
                self.state.clear_client_violations();
            }
        }
    }

    /// The cause of a violation that a note reports: the failed task, or the method of the unanswered request.
    fn find_cause(&self, rule: &'static Rule, frames: &[Seq]) -> Option<String> {
        if rule.attributes.is_task {
            return self.findings.scenario.clone();
        }
        if *rule != rules::RPC_RESPONSE_SENT {
            return None;
        }
        let pending_requests = self.state.requests(Party::Client).list_pending();
        let request = pending_requests.iter().find(|request| frames.contains(&request.seq))?;
        Some(request.method.clone())
    }

    fn observe_note(&mut self, note: &Note) {
        match note {
            Note::Scenario { name } => {
                self.findings.scenario = Some(name.clone());
                self.findings.recent_violations.clear();
                self.findings.is_client_scripted = true;
                self.is_protocol_fixed = true;
            }
            Note::Protocol { name } => {
                self.set_protocol(*name);
                self.is_protocol_fixed = true;
            }
            Note::Transport { name } => self.findings.transport = *name,
            Note::Profile { .. } => self.findings.is_client_scripted = false,
            Note::Limit { message } => _ = self.incomplete_reason.get_or_insert_with(|| message.clone()),
            Note::Http(exchange) if exchange.is_outage() => _ = self.outage.get_or_insert(exchange.clone()),
            Note::Expectation { rule, passed: true, .. } => {
                if let Some(rule) = rules::find(rule) {
                    self.findings.record_pass(rule);
                }
            }
            Note::Expectation { rule, message, frames, .. }
            | Note::Timeout { rule, message, frames, confirmed: true } => {
                if let Some(rule) = rules::find(rule) {
                    let cause = self.find_cause(rule, frames).unwrap_or_default();
                    self.findings.record_violation(
                        rule,
                        violation(message).with_cause(cause).with_frames(frames.iter().copied()),
                    );
                }
            }
            Note::Silence { unread, unfinished } if unread.is_empty() => {
                for party in unfinished {
                    self.wire_checks.check_stall(*party, &mut self.findings);
                }
            }
            Note::End { by, status } => {
                self.wire_checks.check_stream_end(*by, &mut self.findings);
                if *by == Party::Agent {
                    self.wire_checks.check_agent_exit(status, &self.state, &mut self.findings);
                }
            }
            _ => {}
        }
        for checker in &mut self.checkers {
            checker.observe_note(note, &self.state, &mut self.findings);
        }
        self.state.apply_note(note);
    }
}
