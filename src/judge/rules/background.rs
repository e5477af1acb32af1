//! The `background` list of a `state_update`.

use foldhash::HashMap;

use super::*;
use crate::judge::state::is_final_status;
use crate::protocol::fields::get_permission_tool_call;

rules! {
    party Agent;
    when "a live `state_update` follows one with a `background` list" in V2 {
        /// An agent that reports `background` includes it in every `state_update` of that session.
        Must BACKGROUND_ALWAYS_INCLUDED "background.always-included" at "schema#runningstateupdate"
            unmet "a detached command was listed, and no later `state_update` came"
            why "The editor cannot determine which work is running."
            fix "Send the complete list each time, and [] when nothing is running.";
        /// An item is reported in its own update before it appears in `background`.
        Must BACKGROUND_ANNOUNCED_FIRST "background.announced-first" at "schema#backgroundwork"
            when "a `background` list of a new session names a terminal, a tool call or a subagent"
            unmet "a detached command was listed, and not as a terminal, a tool call or a subagent"
            why "The editor has no data to display for the item."
            fix "Send the update for the terminal, tool call or subagent first.";
        /// A terminal or tool call gets its final status before an idle session removes it, except during a close.
        Must BACKGROUND_FINALIZED_BEFORE_REMOVAL "background.finalized-before-removal" at "schema#backgroundwork"
            when "an `idle` state removes an announced terminal or tool call from `background`, outside a close"
            unmet "a listed command was allowed to exit, and no `idle` state removed its terminal or tool call from `background`"
            why "The editor shows it as running indefinitely."
            fix "Send the item's final update before the `state_update`.";
    }
    when "a turn is cancelled while a detached command runs and is listed in `background`" in V2 {
        /// `session/cancel` leaves listed work running.
        Should PROMPT_CANCEL_SPARES_BACKGROUND "prompt.cancel.spares-background" at "schema#session-cancel"
            by Scenario
            why "Cancelling one turn kills the user's development server."
            fix "Scope background work to the session, not to the turn's abort signal.";
        /// `session/close` stops the work listed in `background`.
        Must SESSION_CLOSE_STOPS_BACKGROUND "session.close.stops-background" at "schema#session-close"
            by Scenario when "a session is closed while a detached command runs and is listed in `background`"
            why "An orphaned process keeps running, and the editor no longer shows it."
            fix "Kill the session's background processes before freeing it.";
    }
}

/// An item's type and id.
type Item = (&'static str, String);

#[derive(Default)]
pub(super) struct Checks {
    sessions: HashMap<String, Session>,
    /// The sessions with a pending or successful `session/close`, until they are resumed.
    closing: HashSet<String>,
}

#[derive(Default)]
struct Session {
    /// The sequence number and items of the last `state_update` with a `background` list.
    last_list: Option<(Seq, Vec<Item>)>,
    /// Each item that has had an update, and whether it has ended.
    reported_items: HashMap<Item, bool>,
}

fn parse_item(work: &Value) -> Option<Item> {
    let kinds = [("terminal", "terminalId"), ("tool_call", "toolCallId"), ("subagent", "sessionId")];
    let (kind, key) = kinds.into_iter().find(|(kind, _)| work["type"] == *kind)?;
    Some((kind, work[key].as_str()?.to_owned()))
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let Some(id) = frame.session else { return };
        if frame.is_call(Client, method::SESSION_RESUME) {
            self.sessions.remove(id);
            self.closing.remove(id);
        } else if frame.is_call(Client, method::SESSION_CLOSE) {
            self.closing.insert(id.to_owned());
        } else if frame.is_response(Agent, method::SESSION_CLOSE) && frame.error().is_some() {
            self.closing.remove(id);
        }
        let permission_call = frame
            .is_call(Agent, method::SESSION_REQUEST_PERMISSION)
            .then(|| ("tool_call_update", get_permission_tool_call(frame.params)));
        let Some((kind, update)) = frame.update.or(permission_call) else { return };
        let (item, key, has_ended) = match kind {
            "terminal_update" | "terminal_output_chunk" => {
                ("terminal", "terminalId", update["exitStatus"].is_object())
            }
            "tool_call_update" | "tool_call_content_chunk" => {
                ("tool_call", "toolCallId", update["status"].as_str().is_some_and(is_final_status))
            }
            "subagent_update" => ("subagent", "sessionId", true),
            "state_update" => {
                // A close also stops the session's descendants.
                let is_closing = facts.iter_ancestors(id).any(|ancestor| self.closing.contains(ancestor));
                let session = self.sessions.entry(id.to_owned()).or_default();
                return session.check_state_update(frame, update, is_closing, facts, findings);
            }
            _ => return,
        };
        if let Some(item_id) = update[key].as_str() {
            let known = &mut self.sessions.entry(id.to_owned()).or_default().reported_items;
            *known.entry((item, item_id.to_owned())).or_default() |= has_ended;
        }
    }
}

impl Session {
    fn check_state_update(
        &mut self,
        frame: &Frame,
        state: &Value,
        is_closing: bool,
        facts: &ConnectionState,
        findings: &mut Findings,
    ) {
        let is_standard = is_active(state) || state["state"] == "idle" || state["state"] == "unknown";
        let Some(session) = facts.find_live_session(frame).filter(|_| is_standard) else { return };
        let list = state["background"].as_array();
        if let Some((previous_seq, _)) = self.last_list {
            findings.check_rule(&BACKGROUND_ALWAYS_INCLUDED, list.is_some(), || {
                violation("`state_update` has no `background`, but an earlier one in this session did")
                    .with_earlier_frame(previous_seq)
            });
        }
        let Some(list) = list else { return };
        let current_items: Vec<_> = list.iter().filter_map(parse_item).collect();
        let describe_item =
            |(kind, id): &Item| format!("the {kind} {}", summarize_value(&id.as_str().into()));
        // In a restored session or an incomplete recording, the item's first update may not be recorded.
        for item in current_items.iter().filter(|_| !session.is_restored && facts.is_complete()) {
            findings.check_rule(&BACKGROUND_ANNOUNCED_FIRST, self.reported_items.contains_key(item), || {
                format!("`background` lists {} before any update for it", describe_item(item))
            });
        }
        // In an active session, an item may also be removed because it became foreground work.
        let (previous_seq, previous_items) =
            self.last_list.replace((frame.seq, current_items.clone())).unwrap_or_default();
        for item in previous_items
            .iter()
            .filter(|item| state["state"] == "idle" && item.0 != "subagent" && !current_items.contains(item))
        {
            // A close needs no final updates for listed work.
            if let Some(&has_ended) =
                self.reported_items.get(item).filter(|&&has_ended| has_ended || !is_closing)
            {
                findings.check_rule(&BACKGROUND_FINALIZED_BEFORE_REMOVAL, has_ended, || {
                    violation(format!(
                        "{} was removed from `background` without a final status",
                        describe_item(item)
                    ))
                    .with_earlier_frame(previous_seq)
                });
            }
        }
    }
}
