//! Rules for `tool_call/cancel` and `terminal/cancel`, which cancel one item without ending the turn.

use foldhash::HashMap;

use super::*;
use crate::judge::state::is_final_status;
use crate::protocol::fields::get_permission_tool_call;

rules! {
    party Agent;
    when "the tool call of the scripted model's running command advertises `cancel`" in V2 {
        /// `tool_call/cancel` succeeds, and a final status follows.
        Should TOOL_CANCEL_CONFIRMED "tool.cancel.confirmed" at "schema#canceltoolcallrequest"
            by Scenario
            why "The call's Stop button does nothing."
            fix "Abort the tool, and report the status `cancelled`.";
        /// Cancelling one tool call or terminal does not end the turn.
        Should TOOL_CANCEL_REST_CONTINUES "tool.cancel.rest-continues" at "schema#canceltoolcallrequest"
            by Scenario when "the agent confirms the cancel of a tool call or a terminal, and the turn ends"
            why "The entire turn is cancelled when the user only skips one step."
            fix "Use a separate abort signal for each tool call, and report the cancellation to the model.";
        /// A finished tool call stops advertising `cancel`.
        Should TOOL_CANCEL_WITHDRAWN_WHEN_FINAL "tool.cancel.withdrawn-when-final" at "schema#toolcallcapabilities"
            when "a tool call that advertised `cancel` withdraws it, or has a final status when its turn ends"
            why "The editor shows a Stop button on a finished call."
            fix "Send \"capabilities\": null with the final status.";
    }
    when "the terminal of the scripted model's running command advertises `cancel`" in V2 {
        /// `terminal/cancel` succeeds, and an `exitStatus` follows.
        Should DISPLAY_TERMINAL_CANCEL_CONFIRMED "display-terminal.cancel.confirmed" at "schema#cancelterminalrequest"
            by Scenario
            why "The terminal's Stop button does nothing."
            fix "Kill the process, and report its exit.";
        /// A terminal that has exited stops advertising `cancel`.
        Should DISPLAY_TERMINAL_CANCEL_WITHDRAWN_ON_EXIT "display-terminal.cancel.withdrawn-on-exit" at "schema#terminalcapabilities"
            when "a terminal that advertised `cancel` withdraws it, or has exited when its turn ends"
            why "The editor shows a Stop button on a finished command."
            fix "Send \"capabilities\": null with `exitStatus`.";
    }
    when "the agent responds to `tool_call/cancel` for an unknown call with anything but -32601" in V2 {
        /// `tool_call/cancel` for an unknown tool call returns -32602.
        Should TOOL_CANCEL_INVALID_REJECTED "tool.cancel.invalid-rejected" at "schema#canceltoolcallrequest"
            by Scenario
            unmet "`tool_call/cancel` named an unknown call, and failed with -32601"
            why "The editor waits indefinitely for a final status."
            fix "Return -32602.";
        /// `terminal/cancel` for an unknown terminal returns -32602.
        Should DISPLAY_TERMINAL_CANCEL_INVALID_REJECTED "display-terminal.cancel.invalid-rejected" at "schema#cancelterminalrequest"
            by Scenario when "the agent responds to `terminal/cancel` for an unknown terminal with anything but -32601"
            unmet "`terminal/cancel` named an unknown terminal, and failed with -32601"
            why "The editor waits indefinitely for an `exitStatus`."
            fix "Return -32602.";
    }
    when "the client cancels a tool call or a terminal of a session that was created on this connection" in V2 {
        /// The client cancels only an item that has advertised `cancel`.
        Must CLIENT_ITEM_CANCEL_NEEDS_CAPABILITY "client.item-cancel.needs-capability" at "schema#canceltoolcallrequest"
            with { party: Client }
            why "The agent rejects the request."
            fix "Show Stop only on an item whose `capabilities` have `cancel`.";
    }
}

/// Identifies a tool call or terminal: session id, name of the id field, and item id.
type ItemKey = (String, &'static str, String);

#[derive(Default)]
pub(super) struct Checks {
    /// The items that have ever advertised `cancel`. A cancel request can race with the capability's removal.
    ever_cancellable: HashSet<ItemKey>,
    /// The items that currently advertise `cancel`, each with the `Seq` of its final update, if any.
    cancellable: HashMap<ItemKey, Option<Seq>>,
}

fn get_removal_rule(field: &str) -> &'static Rule {
    if field == "toolCallId" {
        &TOOL_CANCEL_WITHDRAWN_WHEN_FINAL
    } else {
        &DISPLAY_TERMINAL_CANCEL_WITHDRAWN_ON_EXIT
    }
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let Some(session) = frame.session.filter(|_| frame.kind != MessageKind::Response) else { return };
        let (field, item) = match (frame.method, frame.update) {
            (method::TOOL_CALL_CANCEL, _) => ("toolCallId", frame.params),
            (method::TERMINAL_CANCEL, _) => ("terminalId", frame.params),
            (method::SESSION_REQUEST_PERMISSION, _) => ("toolCallId", get_permission_tool_call(frame.params)),
            (_, Some(("tool_call_update", update))) => ("toolCallId", update),
            (_, Some(("terminal_update", update))) => ("terminalId", update),
            _ if facts.detect_turn_end(frame).is_some() => {
                return self.check_capability_removed(session, findings);
            }
            _ => return,
        };
        let Some(key) = item[field].as_str().map(|id| (session.to_owned(), field, id.to_owned())) else {
            return;
        };
        if frame.from == Agent {
            self.apply_item_update(key, frame.seq, item, findings);
        } else if facts.is_complete()
            && !facts.is_order_unreliable
            && facts.find_session(frame).is_some_and(|session| !session.is_restored)
        {
            findings.check_rule(
                &CLIENT_ITEM_CANCEL_NEEDS_CAPABILITY,
                self.ever_cancellable.contains(&key),
                || {
                    violation(format!(
                        "`{}` has the `{field}` {}, which never advertised `cancel`",
                        frame.method,
                        summarize_value(&item[field])
                    ))
                    .with_value(&item[field])
                },
            );
        }
    }
}

impl Checks {
    fn apply_item_update(&mut self, key: ItemKey, seq: Seq, update: &Value, findings: &mut Findings) {
        if update["capabilities"]["cancel"].is_object() {
            self.ever_cancellable.insert(key.clone());
            self.cancellable.entry(key.clone()).or_default();
        } else if update.get("capabilities").is_some() && self.cancellable.remove(&key).is_some() {
            findings.record_pass(get_removal_rule(key.1));
        }
        let has_ended =
            update["exitStatus"].is_object() || update["status"].as_str().is_some_and(is_final_status);
        if let Some(end) = self.cancellable.get_mut(&key).filter(|_| has_ended) {
            end.get_or_insert(seq);
        }
    }

    /// Reports finished items of `session` that still advertise `cancel`. Runs when the turn ends, because a
    /// separate update may remove the capability.
    fn check_capability_removed(&mut self, session: &str, findings: &mut Findings) {
        let ended =
            self.cancellable.extract_if(|(item_session, ..), end| item_session == session && end.is_some());
        let mut ended: Vec<_> = ended.map(|((_, field, _), end)| (end, field)).collect();
        ended.sort_unstable();
        for (end, field) in ended {
            findings.record_violation(
                get_removal_rule(field),
                violation(format!(
                    "the item with this `{field}` has finished, but still advertises `cancel`"
                ))
                .with_frames(end),
            );
        }
    }
}
