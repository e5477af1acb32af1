//! Rules for version 2 prompts, whose response confirms that the user message was inserted into the session.

use foldhash::HashMap;

use super::*;

rules! {
    party Agent;
    when "the agent accepts a prompt" in V2 {
        /// The `session/prompt` response has the `messageId` of the inserted message.
        Must PROMPT_RESPONSE_MESSAGE_ID "prompt.response.message-id" at "schema#promptresponse"
            why "The editor cannot match its prompt with the echo."
            fix "Return {\"messageId\": \"…\"}.";
        /// The `session/prompt` response is sent on insertion, without waiting for the turn to end.
        Must PROMPT_RESPONSE_ON_INSERTION "prompt.response.on-insertion" at "schema#session-prompt"
            by Scenario when "the agent responds to or echoes a prompt while the scripted model blocks the turn"
            unmet "the model blocked the turn, and the agent neither answered nor echoed the prompt"
            why "The editor shows the prompt as unsent until the turn ends."
            fix "Respond as soon as the message has an id, and run the turn in a background task.";
        /// The inserted message is reported as a user message.
        Must PROMPT_ECHO_SENT "prompt.echo.sent" at "schema#promptresponse"
            by Scenario when "the agent responds to a plain prompt with a `messageId`"
            why "Editors render the conversation only from updates, so the prompt is missing."
            fix "Send a `user_message` update when you insert the message.";
        /// The echoed user message has the same `messageId` as the response.
        Must PROMPT_ECHO_SAME_ID "prompt.echo.same-id" at "schema#promptresponse"
            by Scenario when "the agent responds to a plain prompt with a `messageId`, and echoes it"
            why "The editor shows the prompt twice."
            fix "Use one id for the update and the response.";
        /// Separate prompts get distinct `messageId`s.
        Should PROMPT_MESSAGE_ID_DISTINCT "prompt.message-id.distinct" at "schema#messageid"
            when "two prompts without an idempotency key get a `messageId` on one connection"
            why "The new prompt overwrites the old one in the editor."
            fix "Generate a new id for each prompt, regardless of its text.";
    }
    when "the agent sends a message or a chunk of one" in V2 {
        /// Every message and chunk has a `messageId`.
        Must MESSAGE_ID_REQUIRED "message-id.required" at "schema#contentchunk"
            why "Typed clients drop the update."
            fix "Generate an id for each message, and send it with each chunk.";
    }
    when "a prompt is rejected, or its work ends with the stop reason `error`" in V2 {
        /// A prompt gets an error response or an echo, never both.
        Must PROMPT_RESPONSE_NO_ERROR_AFTER_INSERTION "prompt.response.no-error-after-insertion" at "schema#session-prompt"
            by Scenario
            unmet "the provider answered 400, and the turn ended with neither an error response nor the stop reason `error`"
            why "An error response indicates that the editor can safely resend the prompt."
            fix "Validate the prompt before inserting it, and report a later failure as `idle` with `error`.";
    }
    when "the agent responds to a prompt that was sent while the scripted model blocked a turn" in V2 {
        /// A prompt that is sent during a turn is inserted or queued, not rejected.
        Should PROMPT_BUSY_NOT_REJECTED "prompt.busy.not-rejected" at "prompt-lifecycle#prompts-during-active-work"
            by Scenario
            why "The user cannot send further instructions during a turn."
            fix "Keep a queue of prompts for each session.";
        /// Prompts are inserted in arrival order.
        Should PROMPT_BUSY_ORDER_KEPT "prompt.busy.order-kept" at "prompt-lifecycle#prompts-during-active-work"
            by Scenario when "the agent echoes the text of two prompts that were sent during a turn"
            unmet "two prompts were sent during a turn, and the agent did not echo the text of both"
            why "The user's instructions are executed in the wrong order."
            fix "Process queued prompts in FIFO order.";
    }
    when "`session/cancel` is sent while a prompt is neither answered nor echoed" in V2 {
        /// After `session/cancel`, earlier prompts that are not yet inserted return -32800.
        Must PROMPT_CANCEL_HELD_PROMPTS "prompt.cancel.held-prompts" at "schema#session-cancel"
            by Scenario
            why "Cancelling only starts the next queued prompt."
            fix "On `session/cancel`, clear the queue and respond to each prompt with -32800.";
        /// A queued prompt that returned -32800 is never inserted.
        Should CANCEL_REQUEST_HELD_PROMPT "cancel-request.held-prompt" at "prompt-lifecycle#prompts-during-active-work"
            by Scenario when "a pending prompt fails after `$/cancel_request`"
            unmet "`$/cancel_request` named a pending prompt, and the prompt still succeeded"
            why "The agent runs a prompt that the user cancelled."
            fix "Remove the prompt from the queue when you respond.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// The response's `Seq` and the prompt's idempotency key, keyed by session id and message id.
    inserted_messages: HashMap<(String, String), (Seq, Value)>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, _: &ConnectionState, findings: &mut Findings) {
        let result = frame.match_result(Agent, method::SESSION_PROMPT).filter(|_| !frame.is_invalid_input);
        let Some((session, id)) = frame.session.zip(result.and_then(|result| result["messageId"].as_str()))
        else {
            return;
        };
        let key = &frame.params["idempotencyKey"];
        let is_first = self.inserted_messages.is_empty();
        let earlier =
            self.inserted_messages.insert((session.to_owned(), id.to_owned()), (frame.seq, key.clone()));
        let is_retry = earlier.as_ref().is_some_and(|(_, earlier)| key.is_string() && earlier == key);
        // The rule `prompt.idempotency.scope` reports distinct keys that were treated as equal.
        if !(is_first || is_retry || key.is_string() && findings.scenario.is_some()) {
            let violation = earlier.map(|(seq, _)| {
                violation(format!(
                    "`session/prompt` returned the `messageId` {} of an earlier prompt",
                    summarize_value(&id.into())
                ))
                .with_earlier_frame(seq)
                .with_pointer("/result/messageId")
            });
            findings.record_result(&PROMPT_MESSAGE_ID_DISTINCT, violation);
        }
    }
}
