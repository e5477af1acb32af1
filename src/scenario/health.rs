//! Detects whether the agent functioned in a scenario, independently of the rules. A verdict requires this
//! evidence.

use super::turn_record::TurnRecord;
use super::{Editor, Outcome, Reply, ScenarioError, skip_scenario};
use crate::Protocol;
use crate::model::ScriptExecution;
use crate::protocol::{error_code, method};

const ABNORMAL_STOP_REASONS: [&str; 4] = ["refusal", "cancelled", "max_tokens", "max_turn_requests"];

impl Editor {
    /// Whether `reply` is ACP's "authentication required". That error cannot apply before the handshake has succeeded.
    pub(super) fn requires_login(&self, reply: &Reply) -> bool {
        reply.error_code() == Some(error_code::AUTH_REQUIRED)
            && reply.method != method::INITIALIZE
            && !self.handshake().is_null()
    }

    /// Records the `reply` to a valid request. After "authentication required", expectations are not
    /// recorded.
    pub(super) fn record_reply(&self, reply: &Reply) {
        let requires_login = self.requires_login(reply);
        let mut state = self.lock_state();
        if requires_login {
            state.auth_required_reply = Some(reply.clone());
        } else if reply.is_ok() && is_login_method(&reply.method) {
            state.auth_required_reply = None;
        }
        state.last_error = Some(reply.clone()).filter(|reply| !reply.is_ok());
    }

    /// Returns a skip reason if the agent has responded with "authentication required".
    pub(super) fn find_auth_skip_reason(&self) -> Option<String> {
        self.lock_state().auth_required_reply.as_ref().map(describe_auth_required)
    }

    /// Replaces `outcome` with a skip if "authentication required" stopped the scenario or suppressed an
    /// expectation.
    pub(crate) fn skip_if_auth_required(&self, outcome: Outcome) -> Outcome {
        let expectation_reason = self.lock_state().skipped_expectation_reason.clone();
        let reason = match &outcome {
            Ok(()) => expectation_reason,
            Err(ScenarioError::Skipped(_)) => self.find_auth_skip_reason().or(expectation_reason),
            Err(_) => None,
        };
        reason.map_or(outcome, skip_scenario)
    }

    /// Counts the turns that had a normal stop reason and delivered output: with the scripted model, its text.
    pub(crate) fn count_normal_turns(&self) -> usize {
        let turns = self.lock_state().turns.clone();
        turns.iter().filter(|turn| self.is_normal_turn(turn)).count()
    }

    fn is_normal_turn(&self, turn: &TurnRecord) -> bool {
        let Some(reply) = turn.tracker.find_final_reply().filter(Reply::is_ok) else { return false };
        let has_answer = match self.is_scripted() {
            true => turn.collect_updates().said().contains(&turn.execution.script.marker),
            false => has_output(turn),
        };
        has_answer && !has_abnormal_stop_reason(&reply)
    }

    /// Describes how the agent's turns failed: all of them, or the last one of a scenario that `was_skipped`.
    pub(crate) fn find_turn_failure(&self, was_skipped: bool) -> Option<String> {
        let turns = self.lock_state().turns.clone();
        let mut ordinary_turns = turns.iter().filter(|turn| turn.must_reach_model);
        let failure = self.describe_turn_failure(ordinary_turns.next_back()?)?;
        (was_skipped || ordinary_turns.all(|turn| self.describe_turn_failure(turn).is_some()))
            .then_some(failure)
    }

    fn describe_turn_failure(&self, turn: &TurnRecord) -> Option<String> {
        let reply = turn.tracker.find_final_reply()?;
        let script = &turn.execution.script;
        let is_cancelled = reply.result()["stopReason"] == "cancelled" && self.lock_state().has_interfered;
        let has_reached_model = || {
            !turn.execution.list_exchanges().is_empty()
                || self.list_model_requests().iter().any(|request| request.contains_text(&script.nonce))
        };
        if self.is_scripted() && !is_cancelled && !has_reached_model() {
            return Some(format!("{}, and the prompt did not reach the model", reply.describe()));
        }
        if !self.expects_normal_end(&turn.execution) {
            return None;
        }
        // An agent may limit a tool loop.
        let is_limited =
            script.actions().next().is_some() && reply.result()["stopReason"] == "max_turn_requests";
        if !reply.is_ok() || has_abnormal_stop_reason(&reply) && !is_limited {
            return Some(reply.describe());
        }
        if !self.is_scripted() {
            return (!has_output(turn))
                .then(|| format!("{}, and no update contained an answer", reply.describe()));
        }
        let has_lost_text = turn.execution.is_finished() && turn.collect_updates().said().is_empty();
        has_lost_text
            .then(|| format!("{}, and no `agent_message_chunk` contained the model's text", reply.describe()))
    }

    /// Whether the turn should succeed: the script of `execution` ends normally, and the client has not
    /// interfered.
    pub(super) fn expects_normal_end(&self, execution: &ScriptExecution) -> bool {
        execution.script.ends_normally() && !self.lock_state().has_interfered
    }

    /// Describes the error response to the scenario's last valid request. A missing optional method is no failure.
    pub(crate) fn find_request_failure(&self) -> Option<String> {
        let reply = self.lock_state().last_error.clone()?;
        let is_optional =
            reply.error_code() == Some(error_code::METHOD_NOT_FOUND) && reply.method != method::SESSION_NEW;
        (!is_optional && self.protocol() != Protocol::Control).then(|| reply.describe())
    }
}

fn has_abnormal_stop_reason(reply: &Reply) -> bool {
    ABNORMAL_STOP_REASONS.iter().any(|reason| reply.result()["stopReason"] == *reason)
}

/// Whether any update since the prompt of `turn` is part of an answer, unlike the session's commands or state.
fn has_output(turn: &TurnRecord) -> bool {
    let kinds = [
        "agent_message_chunk",
        "agent_message",
        "agent_thought_chunk",
        "agent_thought",
        "tool_call",
        "tool_call_update",
    ];
    turn.collect_updates().find_last(&kinds).is_some()
}

pub(super) fn is_login_method(method: &str) -> bool {
    matches!(method, method::AUTHENTICATE | method::AUTH_LOGIN)
}

pub(super) fn describe_auth_required(reply: &Reply) -> String {
    format!("{}, which means that authentication is required (select a method with --auth)", reply.describe())
}
