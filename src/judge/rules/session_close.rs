//! Rules that version 2 adds for `session/close`.

use foldhash::HashMap;

use super::*;

rules! {
    party Agent;
    when "a session's work ends with `idle` during `session/close`, or the close succeeds while the work is active" in V2 {
        /// The cancelled turn's `idle` is sent before the `session/close` response.
        Must SESSION_CLOSE_IDLE_BEFORE_RESPONSE "session.close.idle-before-response" at "schema#closesessionrequest"
            unmet "a session was closed during a turn, but the close failed or the work had already ended"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The editor ignores updates after the response, and shows the session as busy indefinitely."
            fix "Await the end of the turn before responding.";
        /// A pending prompt that is not inserted because of `session/close` is rejected with -32800.
        Must SESSION_CLOSE_PENDING_PROMPTS "session.close.pending-prompts" at "schema#closesessionrequest"
            by Scenario when "`session/close` is sent while a prompt is neither answered nor echoed"
            why "The editor waits indefinitely, or treats the prompt as failed."
            fix "Respond to each pending prompt with error -32800.";
    }
    when "`session/close` succeeds after the session's work has ended" in V2 {
        /// After the `session/close` response, the agent sends no further messages for the session.
        Should SESSION_CLOSE_THEN_SILENT "session.close.then-silent" at "schema#closesessionrequest"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The editor has dropped the session."
            fix "Stop the session's timers and background work before responding.";
        /// Closing a session that does not exist, or is not active, succeeds.
        Should SESSION_CLOSE_UNKNOWN "session.close.unknown" at "schema#closesessionrequest"
            by Scenario when "a session that was closed successfully is closed again"
            why "A client cannot safely retry a `session/close` whose response was lost."
            fix "Respond with {} if the session is unknown or inactive.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// The `session/close` response by session id, until the client uses that `sessionId` again.
    close_responses: HashMap<String, Seq>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let Some(id) = frame.session else { return };
        if frame.match_result(Agent, method::SESSION_CLOSE).is_some() {
            let turn = facts
                .find_session(frame)
                .filter(|session| !session.is_state_unknown)
                .and_then(|session| session.turn.as_ref());
            match turn.filter(|turn| {
                turn.state.is_active || turn.cancel.is_some_and(|cancel| cancel.blocker.is_some())
            }) {
                Some(_) => findings.record_violation(
                    &SESSION_CLOSE_IDLE_BEFORE_RESPONSE,
                    "the `session/close` response arrived before the turn's `idle` state",
                ),
                None if !facts.is_order_unreliable => {
                    self.close_responses.insert(id.to_owned(), frame.seq);
                    findings.record_pass(&SESSION_CLOSE_THEN_SILENT);
                }
                None => {}
            }
        } else if frame.from == Client && frame.kind != MessageKind::Response {
            self.close_responses.remove(id);
        } else if facts.detect_turn_end(frame).is_some() && !self.close_responses.contains_key(id) {
            let is_closing = facts
                .requests(Client)
                .iter_pending()
                .any(|request| request.method == method::SESSION_CLOSE && request.params["sessionId"] == id);
            if is_closing {
                findings.record_pass(&SESSION_CLOSE_IDLE_BEFORE_RESPONSE);
            }
        } else if let Some(&response) =
            self.close_responses.get(id).filter(|_| frame.kind != MessageKind::Response)
        {
            // A deliberately invalid client request does not reach this checker, and may have reactivated the
            // session.
            if facts.pending_restore_count == 0 && !facts.has_client_violation {
                let message_name = frame.update.map_or(frame.method, |(kind, _)| kind);
                findings.record_violation(
                    &SESSION_CLOSE_THEN_SILENT,
                    violation(format!("`{message_name}` arrived after the `session/close` response"))
                        .with_earlier_frame(response),
                );
            }
        }
    }
}
