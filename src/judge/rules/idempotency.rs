//! Rules for `idempotencyKey`, which lets a client retry a prompt safely.

use foldhash::HashMap;

use super::*;

rules! {
    party Agent;
    when "a successful prompt is sent again with its key" in V2 {
        /// A retried prompt returns the original `messageId`.
        Must PROMPT_IDEMPOTENCY_DEDUPES "prompt.idempotency.dedupes" at "schema#promptrequest"
            why "A client that missed the response runs the prompt twice."
            fix "Store each session's keys with their message ids, and look up the key before inserting.";
        /// Retrying a completed prompt starts no new work.
        Should PROMPT_IDEMPOTENCY_NO_SECOND_RUN "prompt.idempotency.no-second-run" at "prompt-lifecycle#retrying-a-prompt"
            by Scenario when "the retry of a finished prompt returns the first `messageId`"
            unmet "a finished prompt was sent again with its key, and the response lacked the first `messageId`"
            why "The prompt is executed and billed twice."
            fix "Respond to a retry with the stored `messageId`, without running the prompt.";
        /// An idempotency key is recognised for as long as its message is retained, including after a restart.
        Must PROMPT_IDEMPOTENCY_DURABLE "prompt.idempotency.durable" at "schema#promptrequest"
            by Scenario when "an agent that recognises a retry replays the message after a restart, and the prompt is sent again"
            why "Idempotency keys are intended for retries after a crash."
            fix "Store the key with the message.";
        /// An idempotency key that is not a string of 1 to 255 characters returns -32602.
        Must PROMPT_IDEMPOTENCY_INVALID_KEY "prompt.idempotency.invalid-key" at "schema#promptrequest"
            by Scenario when "the agent responds to a prompt with an empty, numeric or overlong key"
            why "The client wrongly assumes that a retry is safe."
            fix "Return -32602; do not treat the key as absent.";
        /// Idempotency keys are case-sensitive and scoped to one session.
        Should PROMPT_IDEMPOTENCY_SCOPE "prompt.idempotency.scope" at "schema#idempotencykey"
            by Scenario when "the key of a successful prompt is sent again in upper case"
            why "A new prompt is treated as a retry, and dropped."
            fix "Compare keys exactly, within the session.";
        /// A rejected prompt does not consume its idempotency key.
        Should PROMPT_IDEMPOTENCY_ERROR_FREES_KEY "prompt.idempotency.error-frees-key" at "prompt-lifecycle#retrying-a-prompt"
            by Scenario when "the key of a rejected prompt is sent with a valid one"
            why "The retry is also rejected, or dropped."
            fix "Record the key only when the message is inserted.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// The `Seq` and `messageId` of the first response, keyed by active session and idempotency key.
    first_responses: HashMap<String, HashMap<String, (Seq, Value)>>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, _: &ConnectionState, findings: &mut Findings) {
        let Some(session) = frame.session else { return };
        // The agent may discard a message that it does not retain, together with its idempotency key.
        if matches!(frame.method, method::SESSION_CLOSE | method::SESSION_DELETE | method::SESSION_RESUME)
            || frame.match_update("compaction_update").is_some()
        {
            self.first_responses.remove(session);
        }
        let result = frame.match_result(Agent, method::SESSION_PROMPT).filter(|_| !frame.is_invalid_input);
        let id = result.map(|result| &result["messageId"]).filter(|id| id.is_string());
        let Some((key, id)) = frame.params["idempotencyKey"].as_str().zip(id) else { return };
        let keys = self.first_responses.entry(session.to_owned()).or_default();
        let (response_seq, first_id) = keys.entry(key.to_owned()).or_insert((frame.seq, id.clone()));
        if frame.request().is_some_and(|request| request.seq > *response_seq) {
            findings.check_rule(&PROMPT_IDEMPOTENCY_DEDUPES, id == first_id, || {
                violation(format!(
                    "the retried `session/prompt` returned the `messageId` {}: expected {}",
                    summarize_value(id),
                    summarize_value(first_id)
                ))
                .with_earlier_frame(*response_seq)
                .with_value(id)
            });
        }
    }
}
