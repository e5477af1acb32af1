//! Detects the end of a turn: the `session/prompt` response in version 1, and the turn's `idle` state in
//! version 2.

use std::sync::{Arc, Mutex};

use super::Reply;
use crate::client::Connection;
use crate::judge::Message;
use crate::protocol::method;
use crate::protocol::turn_state::{TurnState, is_active, is_output};
use crate::transcript::Seq;
use crate::util::lock;

/// Tracks the turn that one prompt started.
pub(super) struct TurnTracker {
    pub prompt_seq: Seq,
    /// The session was already busy when the prompt was sent.
    pub was_session_busy: bool,
    pub connection: Connection,
    /// `None` in version 1.
    idle_detector: Option<Mutex<IdleDetector>>,
}

#[derive(Default)]
struct IdleDetector {
    session_id: String,
    /// The sequence number of the last processed update.
    last_seq: Seq,
    /// Set if the session was busy at the prompt. An `idle` ends this turn only after the agent has sent this
    /// marker, or has become active again.
    awaited_marker: Option<String>,
    /// The tail of the agent's output, since the marker may be split across chunks.
    output_tail: String,
    /// The prompt has been echoed or acknowledged. Before that, new activity may belong to another queued
    /// prompt.
    is_inserted: bool,
    has_been_idle: bool,
    state: TurnState,
    idle_message: Option<Arc<Message>>,
}

impl TurnTracker {
    pub fn new_v1(connection: Connection, prompt_seq: Seq) -> Self {
        Self { prompt_seq, was_session_busy: false, connection, idle_detector: None }
    }

    /// `awaited_marker` is `Some` if the prompt was sent to a busy session.
    pub fn new_v2(
        connection: Connection,
        prompt_seq: Seq,
        session_id: &str,
        awaited_marker: Option<String>,
    ) -> Self {
        let was_session_busy = awaited_marker.is_some();
        let detector = IdleDetector {
            session_id: session_id.to_owned(),
            last_seq: prompt_seq,
            awaited_marker,
            ..IdleDetector::default()
        };
        Self { prompt_seq, was_session_busy, connection, idle_detector: Some(detector.into()) }
    }

    /// Returns the message that ended the turn. For a rejected prompt, that is the error response.
    pub fn find_final_reply(&self) -> Option<Reply> {
        let build_reply = |message| Reply {
            request_seq: self.prompt_seq,
            method: method::SESSION_PROMPT.to_owned(),
            message,
        };
        let response = build_reply(self.connection.find_response(self.prompt_seq)?);
        let Some(detector) = self.idle_detector.as_ref().filter(|_| response.is_ok()) else {
            return Some(response);
        };
        let detector = &mut *lock(detector);
        if detector.idle_message.is_none() {
            let updates =
                self.connection.list_updates_between(&detector.session_id, detector.last_seq, Seq::MAX);
            for message in updates {
                detector.process_update(message, &response);
            }
        }
        detector.idle_message.clone().map(build_reply)
    }
}

impl IdleDetector {
    fn process_update(&mut self, message: Arc<Message>, response: &Reply) {
        self.last_seq = message.seq;
        let update = &message.params()["update"];
        let Some(kind) = update["sessionUpdate"].as_str() else { return };
        let is_echo = update.get("messageId").is_some_and(|id| *id == response.result()["messageId"]);
        self.is_inserted |= is_echo || message.seq > response.seq();
        self.state.apply_update(kind, update);
        if is_output(kind, update) {
            if let Some(marker) = &self.awaited_marker {
                self.output_tail.drain(
                    ..self
                        .output_tail
                        .floor_char_boundary(self.output_tail.len().saturating_sub(marker.len())),
                );
                self.output_tail +=
                    &update["content"]["text"].as_str().map_or_else(|| update.to_string(), str::to_owned);
                self.awaited_marker =
                    Some(marker.clone()).filter(|marker| !self.output_tail.contains(marker));
            }
        } else if kind == "state_update" && self.idle_message.is_none() {
            self.awaited_marker.take_if(|_| self.has_been_idle && self.is_inserted && is_active(update));
            self.has_been_idle |= update["state"] == "idle";
            if self.state.is_ended_by(update) && self.awaited_marker.is_none() {
                self.idle_message = Some(message);
            }
        }
    }
}
