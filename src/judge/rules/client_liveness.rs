//! Checks that the client responds to requests, reads stderr, and tolerates messages that it does not support.
//!
//! A recording cannot prove that a response would never have arrived, or why an editor exited, so no rule here is a
//! `must`.

use super::*;
use crate::transcript::Stream;

/// The response timeout for a request that needs no user input.
pub(super) const RESPONSE_TIMEOUT_MS: u64 = 10_000;
/// A disconnect within this interval after a message is attributed to that message.
const DISCONNECT_WINDOW_MS: u64 = 250;
/// A byte count above the capacity of any pipe buffer.
const STDERR_THRESHOLD_BYTES: usize = 2 << 20;

rules! {
    party Client;
    when "the client responds to a standard request, or leaves one that needs no user or command unanswered for 10 s" {
        /// A request that needs no user input and no running command receives a response within 10 s.
        Should CLIENT_RPC_RESPONSE_SENT "client.rpc.response.sent" at "json-rpc#response_object"
            with { layer: Layer::Envelope }
            why "The turn hangs. A recording cannot prove that a response would never have arrived, so this is not a `must`."
            fix "Respond on every code path, with error -32601 for an unsupported method.";
    }
    when "the client responds to an extension request, or leaves one unanswered for 10 s" {
        /// An extension request receives a response within 10 s.
        Should CLIENT_EXT_REQUEST_ANSWERED "client.ext.request.answered" at "extensibility#custom-requests"
            why "An agent that probes for a feature waits indefinitely. The client may be waiting for user input, so this is not a `must`."
            fix "Return error -32601 in the dispatcher's default case.";
    }
    when "the agent writes over 2 MiB to stderr behind `tap`" {
        /// The agent's stderr pipe never becomes full.
        Should CLIENT_TRANSPORT_STDERR_NOT_BLOCKING "client.transport.stderr.not-blocking" at "transports#stdio"
            with { transports: TransportSet::STDIO, layer: Layer::Framing }
            why "An agent with verbose logging blocks on the write, and appears to hang."
            fix "Read stderr from the start, or send it to the null device.";
    }
    when "the client sends a message after an extension notification from the agent" {
        /// An unknown notification does not close the connection.
        Should CLIENT_EXT_NOTIFICATION_UNKNOWN_IGNORED "client.ext.notification.unknown-ignored" at "extensibility#custom-notifications"
            why "Agents send their extension notifications to every editor."
            fix "Ignore unknown notifications.";
        /// The removal of an unknown plan does not close the connection.
        Should CLIENT_PLAN_REMOVE_UNKNOWN "client.plan.remove-unknown" at "schema#planremoved"
            when "the client sends a message after a `plan_removed` for an unknown plan"
            why "The plan may have been created before a resume. The user may have quit at the same time, so this is not a `must`."
            fix "Ignore an unknown `planId`.";
        /// The completion of an unknown or finished elicitation does not close the connection.
        Should CLIENT_ELICIT_COMPLETE_UNKNOWN_IGNORED "client.elicit.complete.unknown-ignored" at "elicitation#url-completion"
            when "the client sends a message after an `elicitation/complete` for an unknown or finished elicitation"
            why "The notification can race with the user's cancellation. The user may have quit at the same time, so this is not a `must`."
            fix "Ignore an `elicitationId` that is not pending.";
        /// An option with a custom category does not close the connection.
        Should CLIENT_CONFIG_CATEGORY_TOLERATED "client.config.category.tolerated" at "session-config-options#option-categories"
            when "the client sends a message after a `config_option_update` with a private category"
            why "Agents define custom categories. The user may have quit at the same time, so this is not a `must`."
            fix "Show such an option like one that has no category.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// The ids of the active plans and pending elicitations.
    active_ids: HashSet<Value>,
    /// The rules that agent messages have exercised since the client's last message.
    exercised_rules: Vec<&'static Rule>,
    /// If the last frame exercised a rule: that rule, and the frame's sequence number and timestamp.
    last_exercised: Option<(&'static Rule, Seq, u64)>,
}

impl Checks {
    fn find_exercised_rule(&mut self, frame: &Frame) -> Option<&'static Rule> {
        let has_custom_category =
            |option: &Value| option["category"].as_str().is_some_and(|category| category.starts_with('_'));
        match (frame.method, frame.update) {
            (_, Some(("plan_update", update))) => {
                _ = self.active_ids.insert(update["plan"]["planId"].clone())
            }
            (_, Some(("plan_removed", update))) if !self.active_ids.remove(&update["planId"]) => {
                return Some(&CLIENT_PLAN_REMOVE_UNKNOWN);
            }
            (_, Some(("config_option_update", update)))
                if get_items(&update["configOptions"]).iter().any(has_custom_category) =>
            {
                return Some(&CLIENT_CONFIG_CATEGORY_TOLERATED);
            }
            (method::ELICITATION_CREATE, _) => {
                _ = self.active_ids.insert(frame.params["elicitationId"].clone())
            }
            (method::ELICITATION_COMPLETE, _) if !self.active_ids.remove(&frame.params["elicitationId"]) => {
                return Some(&CLIENT_ELICIT_COMPLETE_UNKNOWN_IGNORED);
            }
            (method, _) if method.starts_with('_') && frame.kind == MessageKind::Notification => {
                return Some(&CLIENT_EXT_NOTIFICATION_UNKNOWN_IGNORED);
            }
            _ => {}
        }
        None
    }
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if frame.from == Agent {
            self.last_exercised = self.find_exercised_rule(frame).map(|rule| (rule, frame.seq, facts.now_ms));
            let rule = self
                .last_exercised
                .map(|(rule, ..)| rule)
                .filter(|rule| !self.exercised_rules.contains(rule));
            return self.exercised_rules.extend(rule);
        }
        self.last_exercised = None;
        for rule in self.exercised_rules.drain(..) {
            findings.record_pass(rule);
        }
        if let Some(request) = frame.request() {
            findings.record_pass(select_response_rule(&request.method));
        }
    }

    fn observe_note(&mut self, note: &Note, facts: &ConnectionState, findings: &mut Findings) {
        match note {
            Note::Silence { unread, .. } if unread.contains(&Stream::Stderr) => findings.record_violation(
                &CLIENT_TRANSPORT_STDERR_NOT_BLOCKING,
                "the agent's stderr pipe is full, and the client is not reading it",
            ),
            Note::ClientClosed => {
                let mut turns = facts.sessions.values().flat_map(|session| &session.turn);
                if let Some((rule, seq, ms)) = self.last_exercised.take()
                    && facts.elapsed_ms_since(ms) <= DISCONNECT_WINDOW_MS
                    && turns.any(|turn| turn.cancel.is_none())
                    && findings.scenario.is_none()
                {
                    findings.record_violation(
                        rule,
                        violation("the client disconnected during a turn, immediately after this message")
                            .with_frames([seq]),
                    );
                }
            }
            _ => {}
        }
    }

    fn finish(&mut self, facts: &ConnectionState, findings: &mut Findings) {
        if facts.stderr_bytes > STDERR_THRESHOLD_BYTES && !facts.is_order_unreliable {
            findings.record_pass(&CLIENT_TRANSPORT_STDERR_NOT_BLOCKING);
        }
        // An editor may wait for user approval before it writes a file or runs a command.
        let methods_without_timeout = [
            method::SESSION_REQUEST_PERMISSION,
            method::ELICITATION_CREATE,
            method::TERMINAL_WAIT_FOR_EXIT,
            method::TERMINAL_CREATE,
            method::FS_WRITE_TEXT_FILE,
        ];
        for request in facts.requests(Agent).list_pending() {
            let method = request.method.as_str();
            let elapsed_ms = facts.elapsed_ms_since(request.ms);
            if elapsed_ms >= RESPONSE_TIMEOUT_MS && !methods_without_timeout.contains(&method) {
                let message = format!(
                    "{} s passed with no response to {}",
                    elapsed_ms / 1000,
                    summarize_value(&method.into())
                );
                findings.record_violation(
                    select_response_rule(method),
                    violation(message).with_frames([request.seq]),
                );
            }
        }
    }
}

pub(crate) fn select_response_rule(method: &str) -> &'static Rule {
    if method.starts_with('_') { &CLIENT_EXT_REQUEST_ANSWERED } else { &CLIENT_RPC_RESPONSE_SENT }
}
