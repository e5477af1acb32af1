//! Cancelling a turn with `session/cancel`, and any request with `$/cancel_request`.

use foldhash::HashMap;

use super::*;
use crate::judge::state::Cancel;
use crate::judge::turn_end::TurnEnd;
use crate::transcript::Blocker;

rules! {
    party Agent;
    when "a scenario cancels a turn that the scripted model or a command blocks, and the turn ends without an error" {
        /// A cancelled turn ends with the stop reason `cancelled`.
        Must PROMPT_CANCEL_STOP_REASON "prompt.cancel.stop-reason" at "prompt-turn#cancellation"
            unmet "a turn was cancelled, but the scripted model did not block it or it ended with an error"
            why "The editor cannot otherwise confirm the cancellation, and shows a partial response as complete."
            fix "Abort the model and the tools, flush pending updates, and return {\"stopReason\":\"cancelled\"}."
            in_v2 "Abort the model and the tools, flush pending updates, and send a `state_update` with \"state\": \"idle\" and \"stopReason\": \"cancelled\".";
        /// A cancelled turn does not end with an error response.
        Must PROMPT_CANCEL_NOT_AN_ERROR "prompt.cancel.not-an-error" at "prompt-turn#cancellation"
            when "a scenario cancels a turn that the scripted model, a command or a permission request blocks, and the turn ends"
            unmet "a turn was cancelled, but the scripted model did not block it"
            why "The editor shows an error for a cancellation that the user requested."
            fix "Catch the abort from the model or tool, and return {\"stopReason\":\"cancelled\"}."
            in_v2 "Catch the abort from the model or tool, and report `cancelled`, not `error`.";
        /// The cancelled turn's content and tool updates all precede its response.
        Must PROMPT_CANCEL_UPDATES_BEFORE_RESPONSE "prompt.cancel.updates-before-response" at "prompt-turn#cancellation"
            when "a cancelled turn ends with `cancelled` or, in version 2, a scenario cancels a turn that it blocks"
            unmet "a turn was cancelled, but it did not end with `cancelled` or, in version 2, was not blocked"
            why "Late updates are dropped, or attributed to the next turn."
            fix "Wait for the model and the tools to stop before sending the response."
            in_v2 "Wait for the model and the tools to stop before reporting `idle`.";
        /// Pending model requests are aborted promptly, and the turn sends no new ones.
        Should PROMPT_CANCEL_STOPS_MODEL "prompt.cancel.stops-model" at "prompt-turn#cancellation"
            by Scenario when "a turn that the scripted model blocks is cancelled, and ends"
            unmet "a turn was cancelled, and there was no scripted model to observe the disconnect"
            why "The user is billed for output after the cancellation."
            fix "Pass an abort signal to the provider's client.";
        /// Running tools are stopped promptly.
        Should PROMPT_CANCEL_STOPS_TOOLS "prompt.cancel.stops-tools" at "prompt-turn#cancellation"
            by Scenario when "a turn is cancelled during a foreground command, and ends"
            why "A command keeps causing side effects after the cancellation."
            fix "Kill the command's process group, or its terminal.";
        /// The session accepts a new prompt after a cancelled one.
        Should PROMPT_CANCEL_SESSION_REUSABLE "prompt.cancel.session-reusable" at "prompt-turn#cancellation"
            by Scenario when "a prompt follows a cancelled turn, in an agent that accepts plain prompts"
            why "Cancelling a turn makes the session unusable."
            fix "Create a new abort signal for each turn.";
        /// Cancelling one session leaves the others running.
        Should PROMPT_CANCEL_SCOPED_TO_SESSION "prompt.cancel.scoped-to-session" at "schema#cancelnotification"
            by Scenario when "one of two concurrent turns is cancelled, and the other ends with an error or a standard stop reason"
            unmet "one of two turns was cancelled, and the other ended without a standard stop reason"
            why "Cancelling one session aborts the turn of another."
            fix "Look up the turn by the notification's session id.";
    }
    when "a scenario cancels a turn that a permission request blocks, and the turn ends without an error" {
        /// A turn that is cancelled during a pending permission request ends with the stop reason `cancelled`.
        Must PROMPT_CANCEL_DURING_PERMISSION "prompt.cancel.during-permission" at "prompt-turn#cancellation"
            unmet "a turn was cancelled during a permission request, and it ended with an error"
            why "The agent treats the cancellation as a rejected permission, and continues the turn."
            fix "Check for cancellation after the permission response, and return {\"stopReason\":\"cancelled\"}."
            in_v2 "Stop waiting for the permission response, and send a `state_update` with \"state\": \"idle\" and \"stopReason\": \"cancelled\".";
    }
    when "a turn is cancelled while a permission request is pending" in V2 {
        /// Each pending permission request of the cancelled work is withdrawn with `$/cancel_request`.
        Must PROMPT_CANCEL_WITHDRAWS_PERMISSIONS "prompt.cancel.withdraws-permissions" at "schema#session-cancel"
            by Scenario when "a cancelled turn ends while its permission request is unanswered"
            why "The editor keeps showing an obsolete permission prompt."
            fix "Send `$/cancel_request` with the id of each pending request.";
        /// The cancelled work ends without waiting for the responses to its permission requests.
        Must PROMPT_CANCEL_PERMISSION_NOT_AWAITED "prompt.cancel.permission-not-awaited" at "schema#session-cancel"
            by Scenario
            why "The cancellation has no effect until the user responds to the permission prompt."
            fix "Race the request against the abort signal, and treat an abort as a rejection.";
        /// A response that arrives after its work has ended does not restart the work.
        Should STATE_LATE_ANSWERS_IGNORED "state.late-answers-ignored" at "schema#stateupdate"
            by Scenario when "a permission is granted after its request was withdrawn, for a tool that has not run yet"
            unmet "the permission was granted late, but the tool had run before the cancel"
            why "An approval that races with the cancellation runs the cancelled tool."
            fix "Remove the pending request when you withdraw it.";
    }
    when "a turn is cancelled during an elicitation, and the agent ends the turn or withdraws the request" in V2 {
        /// A pending elicitation that cancelled work no longer awaits is withdrawn with `$/cancel_request`.
        Must ELICIT_WITHDRAWN_ON_CANCEL "elicit.withdrawn-on-cancel" at "schema#createelicitationrequest"
            by Scenario
            why "The editor keeps showing an obsolete form."
            fix "Send `$/cancel_request` with the id of the request.";
    }
    when "the agent accepts a prompt that immediately follows a cancel" in V2 {
        /// The cancelled work's `idle` comes before any new work.
        Must PROMPT_CANCEL_IDLE_BEFORE_NEW_WORK "prompt.cancel.idle-before-new-work" at "schema#session-cancel"
            by Scenario
            why "The editor attributes the new output to the cancelled turn, or marks the new turn as cancelled."
            fix "Queue new work until the cancelled work has reported `idle`.";
    }
    when "a prompt follows the cancel of an idle session, in an agent that accepts plain prompts" {
        /// `session/cancel` for an idle session has no effect.
        Should PROMPT_CANCEL_IDLE_HARMLESS "prompt.cancel.idle-harmless" at "prompt-turn#cancellation"
            by Scenario
            why "`session/cancel` can always race with the end of the turn."
            fix "Ignore the notification; do not apply it to the next turn.";
        /// `$/cancel_request` for a finished or unknown request has no effect.
        Should CANCEL_REQUEST_UNKNOWN_ID_HARMLESS "cancel-request.unknown-id-harmless" at "cancellation"
            v2 Must at "schema#cancelrequestnotification"
            by Scenario when "`session/new` follows a `$/cancel_request` for an unknown id"
            why "`$/cancel_request` can always race with the response."
            fix "Ignore an id that matches no pending request.";
    }
    when "`$/cancel_request` names an pending prompt" {
        /// A cancelled request still receives a valid result or error -32800.
        Must CANCEL_REQUEST_STILL_ANSWERED "cancel-request.still-answered" at "cancellation"
            by Scenario
            why "The caller may wait for the response."
            fix "Return the stop reason `cancelled`, or error -32800.";
    }
    when "the agent sends `$/cancel_request`" {
        /// `requestId` identifies a request that the agent sent.
        Should CANCEL_REQUEST_OUTGOING_OWN_ID "cancel-request.outgoing.own-id" at "cancellation"
            unmet "a turn was cancelled during a permission request, and the agent sent no `$/cancel_request`"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The client cancels no request, or the wrong one."
            fix "Send the id of your own request, with the same JSON type.";
    }
}

/// Returns the rule that a cancelled turn violates if its stop reason is not `cancelled`.
pub(crate) fn select_cancel_rule(by_close: bool, blocker: Blocker) -> &'static Rule {
    match blocker {
        _ if by_close => &SESSION_CLOSE_CANCELS_WORK,
        Blocker::Permission => &PROMPT_CANCEL_DURING_PERMISSION,
        Blocker::Model | Blocker::Command => &PROMPT_CANCEL_STOP_REASON,
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// The sessions whose last turn was cancelled, until new work starts in them.
    cancelled: HashMap<String, CancelledTurn>,
}

#[derive(Clone, Copy)]
struct CancelledTurn {
    end_seq: Seq,
    /// A scenario scripted the turn, so later updates cannot come from background work.
    is_scripted: bool,
    /// Whether to check tool call updates. In version 2 a tool may continue in the background, unless none was
    /// running.
    covers_tools: bool,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if frame.is_call(Agent, method::CANCEL_REQUEST) && facts.is_complete() {
            let id = &frame.params["requestId"];
            findings.check_rule(
                &CANCEL_REQUEST_OUTGOING_OWN_ID,
                facts.requests(Agent).is_known_id(id),
                || {
                    violation(format!(
                        "`$/cancel_request` has the `requestId` {}, which matches no request from the agent",
                        summarize_value(id)
                    ))
                    .with_pointer("/params/requestId")
                },
            );
        }
        let (Some(id), Some(session)) = (frame.session, facts.find_session(frame)) else { return };
        let is_new_work = frame.match_update("state_update").is_some_and(is_active);
        if frame.from == Client && frame.kind == MessageKind::Request
            || is_new_work && facts.has_feature(Feature::SessionStates)
        {
            self.cancelled.remove(id);
        } else if let Some(turn_end) = facts.detect_turn_end(frame) {
            // With two pending prompts, this may be the error response to the other one.
            let Some(cancel) = turn_end.turn.cancel.filter(|_| !turn_end.turn.has_overlap()) else { return };
            check_turn_end(&turn_end, cancel, findings);
            if turn_end.stop_reason == "cancelled" {
                let covers_tools = frame.update.is_none_or(|(_, idle)| {
                    get_items(&idle["background"]).is_empty()
                        && matches!(cancel.blocker, Some(Blocker::Model | Blocker::Permission))
                });
                let cancelled_turn =
                    CancelledTurn { end_seq: frame.seq, is_scripted: cancel.blocker.is_some(), covers_tools };
                self.cancelled.insert(id.to_owned(), cancelled_turn);
                if cancelled_turn.is_scripted || covers_tools {
                    findings.record_pass(&PROMPT_CANCEL_UPDATES_BEFORE_RESPONSE);
                }
            }
        } else if let (Some(cancelled_turn), Some((kind, update))) = (self.cancelled.get(id), frame.update) {
            let call = update["toolCallId"].as_str().and_then(|call| session.tool_calls.get(call));
            let belongs_to_turn = match kind {
                "agent_message_chunk" | "agent_thought_chunk" => {
                    cancelled_turn.is_scripted && update["content"]["text"] != ""
                }
                "agent_message" | "agent_thought" if facts.has_feature(Feature::Upserts) => {
                    cancelled_turn.is_scripted && !get_items(&update["content"]).is_empty()
                }
                "tool_call" | "tool_call_update" | "tool_call_content_chunk"
                    if cancelled_turn.covers_tools =>
                {
                    call.map_or(cancelled_turn.is_scripted, |call| call.turn == session.turn_count)
                }
                _ => false,
            };
            if belongs_to_turn {
                let end = facts.protocol.by_version("response", "`idle`");
                let message = format!("`{kind}` arrived after the cancelled turn's {end}");
                findings.record_violation(
                    &PROMPT_CANCEL_UPDATES_BEFORE_RESPONSE,
                    violation(message).with_earlier_frame(cancelled_turn.end_seq),
                );
            }
        }
    }

    fn observe_note(&mut self, note: &Note, _: &ConnectionState, _: &mut Findings) {
        if *note == Note::ScenarioEnd {
            self.cancelled.clear();
        }
    }
}

fn check_turn_end(turn_end: &TurnEnd, cancel: Cancel, findings: &mut Findings) {
    // The end of the turn can race with the cancel, so check only a turn that was blocked at that time.
    let Some(blocker) = cancel.blocker else { return };
    let rule = select_cancel_rule(cancel.is_close, blocker);
    let build_violation =
        |message: String| violation(message).with_earlier_frame(cancel.seq).with_pointer(turn_end.pointer);
    if turn_end.is_failure {
        let rule = if cancel.is_close { rule } else { &PROMPT_CANCEL_NOT_AN_ERROR };
        return findings
            .record_violation(rule, build_violation("the cancelled turn ended with an error".to_owned()));
    }
    if !cancel.is_close {
        findings.record_pass(&PROMPT_CANCEL_NOT_AN_ERROR);
    }
    findings.check_rule(rule, turn_end.stop_reason == "cancelled", || {
        build_violation(format!(
            "`stopReason` of the cancelled turn is {}: expected \"cancelled\"",
            summarize_value(turn_end.stop_reason)
        ))
    });
}
