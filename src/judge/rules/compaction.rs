//! Notices and compaction. Only the schema describes them.

use foldhash::HashMap;

use super::*;

rules! {
    party Agent;
    when "the agent sends a notice, or asks its model for a summary, for a client without `session.notices`" {
        /// `notice` is sent only to a client that advertised `session.notices`.
        Must NOTICE_NEEDS_CAPABILITY "notice.needs-capability" at "schema#notice" in V1
            by Scenario
            why "Other clients reject the update."
            fix "Check the capability; without it, omit the notice or send a message chunk.";
        /// A notice has a severity and a title that is not empty.
        Must NOTICE_SHAPE "notice.shape" at "schema#notice"
            when "the agent sends a notice"
            unmet "the model reported a full context twice, and the agent sent no notice"
            why "Typed clients drop the notice."
            fix "Send the field as the schema defines it.";
    }
    when "the agent sends a compaction update, or asks its model for a summary, for a client without `session.compaction`" {
        /// Compaction updates are sent only to a client that advertised `session.compaction`.
        Must COMPACTION_NEEDS_CAPABILITY "compaction.needs-capability" at "schema#compactionupdate" in V1
            by Scenario
            why "Other clients reject the update."
            fix "Check the capability; without it, compact silently.";
        /// Each compaction in a session has a unique id.
        Should COMPACTION_ID_UNIQUE "compaction.id.unique" at "schema#compactionid"
            when "a live compaction update with `in_progress` follows another compaction update on that connection"
            unmet "the model reported a full context twice, and the agent did not report the start of a second compaction"
            why "The new compaction overwrites the previous one in the editor."
            fix "Generate a new id for each compaction.";
        /// A compaction that starts in a turn ends as `completed`, `failed` or `cancelled`.
        Should COMPACTION_REACHES_END "compaction.reaches-end" at "rfds/session-compaction"
            when "a live compaction update has a final status, or a turn ends after the one that started the compaction"
            unmet "the model reported a full context twice, and the agent reported no final status of a compaction"
            why "The editor shows it as running indefinitely."
            fix "Send a final status on every code path.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// Keyed by session id and compaction id.
    compactions: HashMap<(String, String), Compaction>,
}

struct Compaction {
    start_seq: Seq,
    turn: u64,
    has_ended: bool,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        match frame.update {
            Some(("notice", _)) => {
                check_receiver_capability(&NOTICE_NEEDS_CAPABILITY, "session.notices", frame, facts, findings)
            }
            Some(("compaction_update" | "compaction_summary_chunk", update)) => {
                check_receiver_capability(
                    &COMPACTION_NEEDS_CAPABILITY,
                    "session.compaction",
                    frame,
                    facts,
                    findings,
                );
                self.track_compaction(frame, update, facts, findings);
            }
            _ => {}
        }
    }

    fn finish(&mut self, facts: &ConnectionState, findings: &mut Findings) {
        // A compaction may run in the background, so report it only after a later turn has finished.
        let mut unfinished_seqs: Vec<_> = (self.compactions.iter())
            .filter(|((session, _), compaction)| {
                !compaction.has_ended
                    && facts.sessions[session].turn_count > compaction.turn
                    && facts.sessions[session].turn.is_none()
            })
            .map(|(_, compaction)| compaction.start_seq)
            .collect();
        unfinished_seqs.sort_unstable();
        for start_seq in unfinished_seqs {
            findings.record_violation(
                &COMPACTION_REACHES_END,
                violation("the compaction had no final `status` after a later turn ended")
                    .with_frames([start_seq]),
            );
        }
    }
}

impl Checks {
    fn track_compaction(
        &mut self,
        frame: &Frame,
        update: &Value,
        facts: &ConnectionState,
        findings: &mut Findings,
    ) {
        let (Some(id), Some(session)) = (frame.session, facts.find_live_session(frame)) else {
            return;
        };
        let Some(compaction) = update["compactionId"].as_str() else { return };
        let is_first = self.compactions.is_empty();
        let new_compaction = Compaction { start_seq: frame.seq, turn: session.turn_count, has_ended: false };
        let compaction =
            self.compactions.entry((id.to_owned(), compaction.to_owned())).or_insert(new_compaction);
        if update["status"] == "in_progress" && !is_first {
            findings.check_rule(&COMPACTION_ID_UNIQUE, !compaction.has_ended, || {
                violation("`compactionId` reuses the id of a finished compaction")
                    .with_earlier_frame(compaction.start_seq)
            });
        } else if update["status"].as_str().is_some_and(|status| status != "in_progress") {
            compaction.has_ended = true;
            findings.record_pass(&COMPACTION_REACHES_END);
        }
    }
}
