//! Detects the start and end of a turn. In version 1 a turn is one `session/prompt` request; in version 2 it is the
//! foreground work between two `state_update` notifications.

use serde_json::Value;

use super::frame::Frame;
use super::state::{ConnectionState, Session, Turn};
use crate::protocol::Party::Agent;
use crate::protocol::turn_state::is_active;
use crate::protocol::{Feature, method};

/// Describes the frame that ends a turn.
pub(super) struct TurnEnd<'a> {
    pub turn: &'a Turn,
    /// `Value::Null` if the frame has no stop reason.
    pub stop_reason: &'a Value,
    pub is_failure: bool,
    /// The JSON pointer to the stop reason or to the error.
    pub pointer: &'static str,
}

impl ConnectionState {
    pub fn detect_turn_end<'a>(&'a self, frame: &Frame<'a>) -> Option<TurnEnd<'a>> {
        if self.has_feature(Feature::SessionStates) {
            let state = frame.match_update("state_update")?;
            let turn =
                self.find_live_session(frame)?.turn.as_ref().filter(|turn| turn.state.is_ended_by(state))?;
            let stop_reason = &state["stopReason"];
            return Some(TurnEnd {
                turn,
                stop_reason,
                is_failure: stop_reason == "error",
                pointer: "/params/update/stopReason",
            });
        }
        let turn = frame
            .is_response(Agent, method::SESSION_PROMPT)
            .then(|| self.find_session(frame)?.turn.as_ref())??;
        let stop_reason = frame.result().map_or(&Value::Null, |result| &result["stopReason"]);
        let is_failure = frame.result().is_none();
        Some(TurnEnd {
            turn,
            stop_reason,
            is_failure,
            pointer: if is_failure { "/error" } else { "/result/stopReason" },
        })
    }
}

/// State transitions for version 2.
impl Session {
    pub(super) fn apply_prompt(&mut self) {
        if self.turn.as_ref().is_none_or(|turn| !turn.state.is_active && !turn.state.has_output) {
            self.begin_turn();
        }
    }

    pub(super) fn apply_update(&mut self, kind: &str, update: &Value) {
        if kind == "state_update" {
            self.is_state_unknown = update["state"] == "unknown";
        }
        match (kind, &mut self.turn) {
            ("state_update", None) if is_active(update) => self.begin_turn().state.is_active = true,
            ("state_update", Some(turn)) if turn.state.is_ended_by(update) => {
                self.has_unmatched_cancel = turn.cancel.is_some() && update["stopReason"] != "cancelled";
                self.turn = None;
            }
            (_, Some(turn)) => turn.state.apply_update(kind, update),
            (_, None) => {}
        }
    }

    fn begin_turn(&mut self) -> &mut Turn {
        let was_cancelled = self.turn.take().is_some_and(|unstarted| unstarted.cancel.is_some());
        let disturbed = std::mem::take(&mut self.has_unmatched_cancel) || was_cancelled;
        self.start_turn(Turn { is_interrupted: disturbed, ..Turn::default() })
    }
}
