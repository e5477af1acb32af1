//! Rules for a prompt turn, from `session/prompt` to its `stopReason`.

use foldhash::HashMap;

use super::*;
use crate::judge::turn_end::TurnEnd;
use crate::util::json;

rules! {
    party Agent;
    when "the agent responds to a prompt with a result" {
        /// The `session/prompt` result has one of the five defined values of `stopReason`.
        Must PROMPT_RESPONSE_STOP_REASON "prompt.response.stop-reason" at "prompt-turn#stop-reasons" in V1
            unmet "the provider returned HTTP 400, and the agent returned no prompt result"
            why "Typed clients fail the turn on any other value."
            fix "Use a defined stop reason, and report a failure as a JSON-RPC error.";
        /// The stop reason is `cancelled` only after a cancellation by the client.
        Should PROMPT_STOP_CANCELLED_HAS_CAUSE "prompt.stop.cancelled-has-cause" at "prompt-turn#stop-reasons"
            when "a turn of a top-level session ends without an error, and the scenario has sent no cancel"
            unmet "two prompts were sent, and neither turn ended without an error"
            why "The editor shows a completed turn as interrupted."
            fix "Store the cancellation flag per turn, not per session.";
    }
    when "the scripted model answers the second prompt of a session" {
        /// The turn ends once the model has finished and no tool call is pending.
        Must PROMPT_ENDS_WHEN_MODEL_DONE "prompt.ends-when-model-done" at "prompt-turn#4-check-for-completion"
            v2 Must at "schema#stateupdate"
            by Scenario when "the scripted model completes a turn"
            unmet "the model requested a read, and the agent did not request the model's final answer"
            why "The editor shows the turn as running indefinitely."
            fix "Respond to `session/prompt` when the model's stream ends."
            in_v2 "Report `idle` when the model's stream ends.";
        /// The `session/prompt` response is sent at the end of the turn, not as an acknowledgement.
        Should PROMPT_RESPONSE_NOT_EARLY "prompt.response.not-early" at "prompt-turn#4-check-for-completion" in V1
            by Scenario when "the scripted model delays its answer to a prompt"
            why "The editor hides its Stop button, and may drop later output."
            fix "Await the turn before responding.";
        /// The prompt's text is forwarded to the model.
        Should PROMPT_REACHES_MODEL "prompt.reaches-model" at "prompt-turn#2-agent-processing"
            by Scenario when "the agent calls the scripted model for the first prompt"
            unmet "a prompt was sent, and there was no scripted model to receive it"
            why "The model receives different input from what the user entered."
            fix "Send the complete text of the prompt.";
        /// The model's output is sent to the client as `agent_message_chunk` updates.
        Should PROMPT_OUTPUT_REPORTED "prompt.output.reported" at "prompt-turn#3-agent-reports-output"
            by Scenario
            why "The turn ends with no visible output."
            fix "Send each text delta as it arrives.";
        /// Chunks are deltas that arrive in order, with no loss or duplication.
        Should PROMPT_OUTPUT_IN_ORDER "prompt.output.in-order" at "prompt-turn#3-agent-reports-output"
            by Scenario when "the scripted model's text reaches the client as message chunks"
            unmet "the model requested a read, and its final answer did not reach the client"
            why "The editor concatenates the chunks, so the message is corrupted or duplicated."
            fix "Send each delta once, and do not send the complete text afterwards.";
        /// A turn's output is sent before its response.
        Should PROMPT_OUTPUT_BEFORE_RESPONSE "prompt.output.before-response" at "prompt-turn#the-prompt-turn-lifecycle"
            by Scenario when "the scripted model's burst of chunks reaches the client"
            why "Some editors drop text that arrives after the turn has ended."
            fix "Flush pending updates before responding."
            in_v2 "Flush pending updates before reporting `idle`.";
        /// The live prompt is not echoed as `user_message_chunk`.
        Hazard PROMPT_OUTPUT_NO_ECHO "prompt.output.no-echo" at "prompt-turn#1-user-message" in V1
            by Scenario when "the first turn of a session ends"
            why "The editor has already shown the prompt, and may show it twice."
            fix "Send `user_message_chunk` only in a replay.";
        /// Message chunks are not empty.
        Hazard PROMPT_OUTPUT_NO_EMPTY_CHUNKS "prompt.output.no-empty-chunks" at "prompt-turn#3-agent-reports-output"
            when "the agent sends an `agent_message_chunk` with text content"
            unmet "the model streamed text, and the agent sent no `agent_message_chunk` with text content"
            why "Some editors show a blank message for an empty chunk."
            fix "Skip a delta that has no text.";
        /// Reasoning, if reported, is sent as `agent_thought_chunk`.
        Should PROMPT_THOUGHTS_SEPARATE "prompt.thoughts.separate" at "schema#sessionupdate"
            by Scenario when "the scripted model answers with reasoning"
            why "The editor shows the model's reasoning as its reply."
            fix "Map reasoning deltas to thought chunks.";
        /// A tool's result is returned to the model, and the turn continues.
        Should PROMPT_TOOL_RESULT_TO_MODEL "prompt.tool-result.to-model" at "prompt-turn#6-continue-conversation"
            by Scenario when "the scripted model reads a file, and no tool call fails"
            unmet "the model read three files in parallel, and none of their text reached it"
            why "The model continues without the tool's output."
            fix "Add the result to the conversation, and call the model again.";
        /// A later prompt builds on earlier turns.
        Should PROMPT_NEXT_TURN_KEEPS_CONTEXT "prompt.next-turn.keeps-context" at "prompt-turn#cancellation"
            by Scenario
            why "The model loses the conversation history."
            fix "Send the session's history with each model request.";
        /// A turn that the model completed normally ends with `end_turn`.
        Should PROMPT_STOP_END_TURN "prompt.stop.end-turn" at "prompt-turn#stop-reasons"
            by Scenario when "a turn that the scripted model completed ends with an error, or a standard stop reason other than `cancelled`"
            unmet "the model completed a turn, which ended with `cancelled` or without a standard stop reason"
            why "The editor shows a successful turn as a failure."
            fix "Use the stop reason `end_turn`.";
    }
    when "a second prompt is sent while the scripted model blocks a turn" {
        /// Overlapping prompts are queued, rejected or replaced, and each receives a response.
        Hazard PROMPT_OVERLAP_ANSWERED "prompt.overlap.answered" at "prompt-turn" in V1
            by Scenario
            why "Some editors send a prompt during a turn, and then wait indefinitely."
            fix "Store the id of each pending prompt until its response is sent.";
    }
    when "the scripted model fails a request, and the agent stops retrying" {
        /// The turn ends even when the provider fails.
        Must PROMPT_MODEL_FAILURE_ANSWERED "prompt.model-failure.answered" at "json-rpc#response_object"
            v2 Must at "schema#stateupdate"
            by Scenario
            why "The editor shows the turn as running indefinitely."
            fix "Catch the provider's error, and respond to `session/prompt` with a JSON-RPC error."
            in_v2 "Catch the provider's error, and report `idle` with the stop reason `error`.";
        /// A provider failure is not reported as `end_turn`.
        Hazard PROMPT_MODEL_FAILURE_VISIBLE "prompt.model-failure.visible" at "prompt-turn#stop-reasons" in V1
            by Scenario when "a turn ends after the scripted model has failed its request"
            why "The editor, and any script that calls it, treats the turn as successful."
            fix "Respond to `session/prompt` with a JSON-RPC error that states the cause.";
        /// The session accepts prompts after a provider failure.
        Hazard PROMPT_MODEL_FAILURE_RECOVERS "prompt.model-failure.recovers" at "prompt-turn"
            by Scenario when "the turn after a provider failure ends with an error or a standard stop reason"
            unmet "a prompt followed the provider's failure, and ended without a standard stop reason"
            why "One transient error makes the session unusable."
            fix "Reset the turn's state on every exit path.";
        /// A turn that reaches the token limit ends with `max_tokens`.
        Should PROMPT_STOP_MAX_TOKENS "prompt.stop.max-tokens" at "prompt-turn#stop-reasons"
            by Scenario when "a turn ends with an error or a standard stop reason, within ten model requests that hit the token limit"
            unmet "the model hit its token limit, and the turn ended without a standard stop reason"
            why "Truncated output is shown as complete."
            fix "Map the provider's length stop to `max_tokens`.";
        /// A turn that reaches the agent's limit on model requests ends with `max_turn_requests`.
        Should PROMPT_STOP_MAX_TURN_REQUESTS "prompt.stop.max-turn-requests" at "prompt-turn#stop-reasons"
            by Scenario when "the agent ends the scripted model's tool loop early by itself, with an error or a standard stop reason"
            unmet "the agent ended the model's tool loop early, without a standard stop reason"
            why "Unfinished work is shown as complete."
            fix "Use the stop reason `max_turn_requests` when the loop's limit is reached.";
        /// A turn ends with `refusal` if, and only if, the model refused it.
        Should PROMPT_STOP_REFUSAL "prompt.stop.refusal" at "prompt-turn#stop-reasons"
            by Scenario when "a turn that the scripted model refused ends with an error or a standard stop reason, or a permission is rejected"
            unmet "the model refused, and the turn ended without a standard stop reason"
            why "The editor removes a prompt from the session exactly when the stop reason is `refusal`."
            fix "Map the provider's refusal or content filter, and nothing else, to `refusal`.";
        /// After `refusal`, the refused prompt is removed from the model's context.
        Should PROMPT_STOP_REFUSAL_DROPS_TURN "prompt.stop.refusal-drops-turn" at "schema#stopreason" in V1
            by Scenario when "the scripted model answers a prompt that follows a turn ending with `refusal`"
            unmet "the model refused, and the turn did not end with `refusal`"
            why "The editor shows the prompt as removed, but the model still receives it and refuses later turns."
            fix "Truncate the history to before the refused prompt.";
    }
    when "at least two chunks of the scripted model's streamed answer have a `messageId`" {
        /// All chunks of one message have the same `messageId`.
        Should MESSAGE_ID_STABLE "message-id.stable" at "prompt-turn#message-ids"
            by Scenario
            unmet "the model streamed one answer in many chunks, and fewer than two of its chunks had a `messageId`"
            why "Each chunk is shown as a separate message."
            fix "Generate one `messageId` per message.";
        /// Each message of a session has a unique `messageId`.
        Should MESSAGE_ID_UNIQUE "message-id.unique" at "prompt-turn#message-ids"
            by Scenario when "the scripted model's answers in two turns both have a `messageId`"
            unmet "the model answered two prompts, and the two answers did not both arrive with a `messageId`"
            why "A new message is appended to an earlier one."
            fix "Generate a new `messageId` for each message.";
    }
    when "the agent sends `usage_update`" {
        /// `used` and `size` are non-negative integers; a `cost` has an amount and a currency.
        Must USAGE_SHAPE "usage.shape" at "prompt-turn#session-usage-updates"
            unmet "the model answered without token counts, and the agent sent no `usage_update`"
            why "Typed clients reject the update."
            fix "Skip the update when the provider returned no token counts.";
        /// `cost.amount` is the session's cumulative total, so it does not decrease.
        Should USAGE_COST_CUMULATIVE "usage.cost.cumulative" at "schema#cost"
            when "the agent reports a session's `cost` twice in one currency, with no restore between"
            unmet "two turns ended, and the agent did not report a `cost` twice in one currency"
            why "The editor shows `cost.amount` as the session's total cost."
            fix "Add each turn's cost to the session's total.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// The last `cost` and its frame, by session id.
    costs: HashMap<String, (Seq, Value)>,
    /// Whether the current scenario has sent `session/cancel`. Other rules then cover a misapplied cancellation.
    scenario_cancelled: bool,
    in_scenario: bool,
}

impl Checker for Checks {
    fn observe_note(&mut self, note: &Note, _: &ConnectionState, _: &mut Findings) {
        if matches!(note, Note::Scenario { .. }) {
            self.in_scenario = true;
            self.scenario_cancelled = false;
        }
    }

    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let Some(id) = frame.session else { return };
        self.scenario_cancelled |= self.in_scenario && frame.is_call(Client, method::SESSION_CANCEL);
        // A child session's turn may be cancelled by its parent.
        if let Some(TurnEnd { turn, stop_reason, is_failure: false, pointer: at }) =
            facts.detect_turn_end(frame)
            && !self.scenario_cancelled
            && !(facts.has_feature(Feature::SessionStates)
                && facts.find_session(frame).is_some_and(|session| session.parent.is_some()))
        {
            let is_reason_valid = stop_reason != "cancelled"
                || turn.cancel.is_some()
                || turn.is_interrupted
                || turn.has_rejection;
            findings.check_rule(&PROMPT_STOP_CANCELLED_HAS_CAUSE, is_reason_valid, || {
                violation("`stopReason` is `cancelled`, but the client cancelled nothing").with_pointer(at)
            });
        }
        match frame.update {
            Some(("agent_message_chunk", chunk))
                if json::get_nested_field(chunk, ["content", "type"]) == "text" =>
            {
                findings.check_rule(
                    &PROMPT_OUTPUT_NO_EMPTY_CHUNKS,
                    json::get_nested_field(chunk, ["content", "text"]) != "",
                    || {
                        violation("`agent_message_chunk`: `content.text` is empty")
                            .with_pointer("/params/update/content/text")
                    },
                );
            }
            Some(("usage_update", usage)) if usage["cost"]["amount"].is_number() => {
                let cost = &usage["cost"];
                let previous_cost = self.costs.insert(id.to_owned(), (frame.seq, cost.clone()));
                if let Some((seq, previous_cost)) =
                    previous_cost.filter(|(_, previous_cost)| previous_cost["currency"] == cost["currency"])
                {
                    findings.check_rule(
                        &USAGE_COST_CUMULATIVE,
                        cost["amount"].as_f64() >= previous_cost["amount"].as_f64(),
                        || {
                            violation(format!(
                                "`usage_update`: `cost.amount` decreased from {} to {}",
                                previous_cost["amount"], cost["amount"]
                            ))
                            .with_earlier_frame(seq)
                        },
                    );
                }
            }
            None if matches!(frame.method, method::SESSION_LOAD | method::SESSION_RESUME) => {
                _ = self.costs.remove(id)
            }
            _ => {}
        }
    }
}
