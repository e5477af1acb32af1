//! Rules for `state_update`, with which version 2 reports that a turn starts, blocks and ends.

use super::*;

rules! {
    party Agent;
    when "the scripted model blocks a turn" in V2 {
        /// When a turn starts, the agent reports `running`, or `requires_action` if it is initially blocked.
        Must STATE_ACTIVE_ON_START "state.active-on-start" at "schema#stateupdate"
            by Scenario
            why "The editor shows no Stop button, and cannot determine when the turn ends."
            fix "Send a `state_update` with \"state\": \"running\" before calling the model.";
        /// A turn that produces no further updates ends with `idle`.
        Should STATE_IDLE_ON_END "state.idle-on-end" at "schema#stateupdate"
            when "work that the agent reported as active ends with `idle`"
            why "The editor shows the turn as running indefinitely. Inactivity does not prove that the turn is complete, so this is not a `must`."
            fix "Report `idle` on every exit path of the turn. If the agent is only slow, increase --timeout.";
        /// The `idle` state that ends a turn has a `stopReason`.
        Should PROMPT_STOP_PRESENT "prompt.stop.present" at "schema#idlestateupdate"
            when "work that the agent reported as active ends with `idle`, other than after a scenario's cancel"
            why "The user cannot distinguish success from failure."
            fix "Add `stopReason`.";
    }
    when "the agent accepts `/help`, `/status`, `/about` or `/version`" in V2 {
        /// A local command also reports `running` and `idle`.
        Must STATE_LOCAL_COMMAND "state.local-command" at "schema#stateupdate"
            by Scenario
            why "The editor cannot determine when the command completes."
            fix "Report `running` before the command and `idle` after it.";
    }
    when "the agent requests permission for the scripted model's command" in V2 {
        /// The state is `requires_action` while a permission request is pending.
        Should STATE_REQUIRES_ACTION_REPORTED "state.requires-action.reported" at "schema#requiresactionstateupdate"
            by Scenario
            with { topic: Some(Topic::RequiresAction) }
            why "The editor cannot indicate which session requires user input."
            fix "Report `requires_action` when you send the request.";
        /// After `requires_action`, the agent reports `running` when the turn continues.
        Must STATE_REQUIRES_ACTION_LEFT "state.requires-action.left" at "schema#requiresactionstateupdate"
            by Scenario when "the agent reports `requires_action` for a permission request, and calls the scripted model after the approval"
            unmet "the agent requested permission, and did not report `requires_action`"
            with { topic: Some(Topic::RequiresAction) }
            why "The editor continues to indicate that user input is required."
            fix "Report `running` when the response arrives.";
    }
    when "a turn ends after the scripted model has failed its request" in V2 {
        /// A turn that ends because of a provider failure has the stop reason `error`.
        Should PROMPT_STOP_ERROR "prompt.stop.error" at "schema#idlestateupdate"
            by Scenario
            why "The editor, and any script that calls it, treats the turn as successful."
            fix "Report `idle` with \"stopReason\": \"error\".";
        /// A `state_update` with the stop reason `error` has an `error` field.
        Should PROMPT_STOP_ERROR_DETAILS "prompt.stop.error-details" at "schema#errorstopreason"
            when "work ends with the stop reason `error`"
            unmet "the provider returned HTTP 400, and the work did not end with the stop reason `error`"
            why "The editor reports a failure without its cause."
            fix "Add a JSON-RPC error object.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let Some((turn_end, idle)) = facts.detect_turn_end(frame).zip(frame.match_update("state_update"))
        else {
            return;
        };
        findings.record_pass(&STATE_IDLE_ON_END);
        // After a cancellation of a blocked turn, another rule checks `stopReason`.
        if turn_end.turn.cancel.is_none_or(|cancel| cancel.blocker.is_none()) {
            findings.check_rule(
                &PROMPT_STOP_PRESENT,
                !turn_end.stop_reason.is_null(),
                || "the `idle` `state_update` that ends the turn has no `stopReason`",
            );
        }
        if turn_end.is_failure {
            findings.check_rule(&PROMPT_STOP_ERROR_DETAILS, !idle["error"].is_null(), || {
                violation("`state_update`: `stopReason` is `error`, but the `error` field is missing")
                    .with_pointer(turn_end.pointer)
            });
        }
    }
}
