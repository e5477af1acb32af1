//! Processes transport events, enforces the size limits, and dispatches the agent's requests.
//!
//! This is a hot path: it runs for every received line, with the connection's lock held.

use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;

use super::{Connection, Outgoing, State, with_connection};
use crate::client::emulator::EditorEmulator;
use crate::client::handler::HandlerResult;
use crate::client::{Answer, RpcError};
use crate::judge::Message;
use crate::protocol::envelope::{build_error, build_result};
use crate::protocol::{MessageKind, Party};
use crate::transcript::{EventKind, Line, Note};
use crate::transport::{MAX_LINE_BYTES, TransportEvent};
use crate::util::{json, lock};

/// The strings in a longer line are truncated before the message is stored.
const MAX_STORED_LINE_BYTES: usize = 4 << 20;
const SAMPLE_LINE_COUNT: usize = 1000;
const MAX_NON_PROTOCOL_BYTES: usize = 64 << 10;

impl Connection {
    pub(super) fn handle_event(&self, event: TransportEvent) {
        let mut state = lock(&self.0.state);
        let count_stored = |state: &State| (state.inbox.messages.len(), state.inbox.responses.len());
        let previous_counts = count_stored(&state);
        let is_line = matches!(event, TransportEvent::Line { .. } | TransportEvent::Routed(..));
        match event {
            TransportEvent::Line { bytes, unterminated } => {
                self.receive_line(&mut state, Line { unterminated, ..Line::new(Party::Agent, bytes) })
            }
            TransportEvent::Routed(route, bytes) => {
                if std::mem::replace(&mut state.route, route.clone()) != route {
                    state.record_transport_note(Note::Route { via: route });
                }
                self.receive_line(&mut state, Line::new(Party::Agent, bytes));
            }
            TransportEvent::Binary(bytes) => {
                let frame = state.seq() + 1;
                self.receive_line(&mut state, Line::new(Party::Agent, bytes));
                state.record_transport_note(Note::Binary { by: Party::Agent, frame });
            }
            TransportEvent::Note(note) => state.record_transport_note(note),
            TransportEvent::Undelivered { seq, off_contract, reason } => {
                state.undelivered.push((seq, off_contract, reason))
            }
            TransportEvent::Stderr(bytes) => {
                state.fragments[1].clear();
                return drop(state.record_event(EventKind::Stderr(bytes)));
            }
            TransportEvent::Fragment { bytes, is_stderr } => {
                return state.fragments[usize::from(is_stderr)] = bytes;
            }
            TransportEvent::LineTooLong => {
                state.record_exceeded_limit(format!("a line is longer than {} MiB", MAX_LINE_BYTES >> 20))
            }
            TransportEvent::Closed(reason) => _ = state.exit_reason.get_or_insert(reason),
        }
        // Waking every waiter for a line that is not stored would cost more than judging the line.
        let should_notify = !(is_line && state.is_sampling) || count_stored(&state) != previous_counts;
        drop(state);
        if should_notify {
            self.0.notifier.send_replace(());
        }
    }

    fn receive_line(&self, state: &mut State, line: Line) {
        let start = Instant::now();
        self.process_line(state, line);
        state.last_received_at = Instant::now();
        state.processing_time += state.last_received_at - start;
    }

    fn process_line(&self, state: &mut State, line: Line) {
        if state.recorder.as_ref().is_none_or(|recorder| recorder.exceeded_limit().is_some()) {
            return;
        }
        let limit_error = state.inbox.count_line(line.bytes.len());
        let is_full =
            limit_error.is_some() || state.is_sampling && state.inbox.line_count > SAMPLE_LINE_COUNT;
        if let Some(limit_error) = limit_error.filter(|_| !state.is_sampling) {
            return state.record_exceeded_limit(limit_error);
        }
        state.fragments[0].clear();
        let bytes = line.bytes.clone();
        let messages = state.record_event(EventKind::Line(line));
        if messages.is_empty() && state.non_protocol_output.len() + bytes.len() < MAX_NON_PROTOCOL_BYTES {
            state.non_protocol_output += &(String::from_utf8_lossy(&bytes) + "\n");
        }
        let should_truncate = bytes.len() > MAX_STORED_LINE_BYTES;
        drop(bytes);
        let has_capacity = state.inbox.has_capacity();
        // Store `state_update` even if `is_full`: it ends the turn in version 2, as a response does in
        // version 1.
        let should_store = |message: &Message| {
            !is_full
                || has_capacity
                    && json::get_nested_field(message.params(), ["update", "sessionUpdate"]) == "state_update"
        };
        for mut message in messages
            .into_iter()
            .filter(|message| message.kind != MessageKind::Notification || should_store(message))
            .map(Arc::new)
        {
            if message.kind == MessageKind::Request {
                self.dispatch_request(state, &message);
            }
            // A deferred request is not truncated, since it is handled later.
            if let Some(message) = Arc::get_mut(&mut message).filter(|_| should_truncate) {
                message.value = json::truncate_long_strings(&message.value);
            }
            state.inbox.responses.extend(message.request_seq.map(|request| (request, message.clone())));
            if should_store(&message) {
                state.inbox.store_message(message);
            }
        }
    }

    fn dispatch_request(&self, state: &mut State, request: &Arc<Message>) {
        let handled = match (&mut state.queued_requests, &mut state.emulator) {
            (Some(queue), _) => return queue.push(request.clone()),
            (None, Some(emulator)) => emulator.handle_request(&mut state.handler, request, &state.inbox),
            (None, None) => state.handler.handle_request(request, &state.inbox),
        };
        self.send_handler_result(state, request, handled);
    }

    /// Responds to the deferred `request` with `answer`.
    pub fn respond_to_deferred(&self, request: &Message, answer: &Answer) {
        let mut state = lock(&self.0.state);
        if let Some(handled) = state.handler.resolve_deferred_request(request, answer) {
            self.send_handler_result(&mut state, request, handled);
            let seq = state.seq();
            state.deferred_responses.insert(request.seq, seq);
        }
    }

    fn send_handler_result(&self, state: &mut State, request: &Message, handled: HandlerResult) {
        let id = request.value["id"].clone();
        for note in state.handler.take_notes() {
            state.record_event(EventKind::Note(note));
        }
        match handled {
            HandlerResult::Deferred => {}
            HandlerResult::Ready { outcome, off_contract } => {
                _ = state.send_lines(Outgoing { off_contract, ..build_response(id, outcome) })
            }
            // Use a separate task, so that waiting for a command never blocks the reader.
            HandlerResult::Pending(outcome) => {
                let weak = Arc::downgrade(&self.0);
                state.queued_requests = state
                    .emulator
                    .as_ref()
                    .is_some_and(EditorEmulator::blocks_on_wait_for_exit)
                    .then(Vec::new);
                tokio::spawn(async move {
                    let outgoing = build_response(id, outcome.await);
                    with_connection(&weak, |connection| {
                        let state = &mut *lock(&connection.0.state);
                        state.send_lines(outgoing);
                        for request in state.queued_requests.take().iter().flatten() {
                            connection.dispatch_request(state, request);
                        }
                    });
                });
            }
        }
    }
}

impl State {
    /// Records the transport's `note` unless a limit has been exceeded, as for the agent's lines.
    fn record_transport_note(&mut self, note: Note) {
        if self.recorder.as_ref().is_some_and(|recorder| recorder.exceeded_limit().is_none()) {
            self.record_event(EventKind::Note(note));
        }
    }
}

fn build_response(id: Value, outcome: Result<Value, RpcError>) -> Outgoing {
    Outgoing::from(&match outcome {
        Ok(result) => build_result(&id, &result),
        Err((code, message)) => build_error(&id, code, &message),
    })
}
