//! Rules for `session/resume` in version 2: the replay, `replay_complete` and the subsequent `state_update`.

use foldhash::HashMap;

use super::*;
use crate::protocol::fields::get_chunk_kind;

rules! {
    party Agent;
    when "a valid `session/resume` succeeds, with no other resume of that session pending" in V2 {
        /// A resume sends the current state, after any replay and before its response.
        Must SESSION_RESUME_STATE_SNAPSHOT "session.resume.state-snapshot" at "schema#resumesessionresponse"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The editor cannot determine whether the session is running."
            fix "Send a `state_update` immediately before the response.";
        /// `replay_complete` is sent only if a replay was requested.
        Must SESSION_REPLAY_NO_STRAY_MARKER "session.replay.no-stray-marker" at "schema#replaycomplete"
            when "a valid `session/resume` without `replayFrom` succeeds, with no other resume of that session pending"
            why "The editor treats the preceding updates as history."
            fix "Send `replay_complete` only when `replayFrom` is set.";
        /// A cursor that the agent does not support is rejected with -32602.
        Must SESSION_REPLAY_UNKNOWN_CURSOR_REJECTED "session.replay.unknown-cursor-rejected" at "schema#replayfrom"
            by Scenario when "an agent that can resume a session responds to a `replayFrom` of an unknown type"
            why "The editor shows the wrong part of the history, or none."
            fix "Check `replayFrom.type` before resuming.";
    }
    when "the replay of an inactive session ends with `replay_complete` and a result" in V2 {
        /// A replay, even an empty one, ends with exactly one `replay_complete` before the response.
        Must SESSION_REPLAY_COMPLETE_MARKER "session.replay.complete-marker" at "schema#replaycomplete"
            when "a valid `session/resume` with `replayFrom` succeeds, with no other resume of that session pending"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The editor cannot distinguish history from live updates."
            fix "Send `replay_complete` once, after the last replayed update.";
        /// A replayed user message has the `messageId` from its `session/prompt` response.
        Must SESSION_REPLAY_USER_IDS_STABLE "session.replay.user-ids-stable" at "schema#promptresponse"
            by Scenario when "a replay has a `messageId` for a user message that was echoed live, and lacks no retained message"
            unmet "a session was resumed with `replayFrom`, but messages were not retained or no user message had a `messageId` both live and in the replay"
            why "The editor shows the prompt twice, and cannot determine whether an unacknowledged prompt was inserted."
            fix "Store the id with the message.";
        /// Replayed agent messages keep their `messageId`.
        Should SESSION_REPLAY_AGENT_IDS_STABLE "session.replay.agent-ids-stable" at "session-setup#resuming-sessions"
            by Scenario when "a replay has a `messageId` for an agent message that had one live, and lacks no retained message"
            unmet "a session was resumed with `replayFrom`, but messages were not retained or no agent message had a `messageId` both live and in the replay"
            why "An editor that has cached the session shows each agent message twice."
            fix "Store the id with the message.";
        /// A message that is replayed in chunks is first cleared by an upsert.
        Should SESSION_REPLAY_CHUNKS_RESET_FIRST "session.replay.chunks-reset-first" at "session-setup#resuming-sessions"
            when "the replay of an inactive session has a message, and ends with `replay_complete` and a result"
            why "An editor that has cached the message appends its text a second time."
            fix "Replay each message as one upsert.";
        /// Past `state_update`s are not replayed.
        Should SESSION_REPLAY_NO_OLD_STATES "session.replay.no-old-states" at "session-setup#current-state-synchronization"
            why "The editor shows completed turns as starting and ending again."
            fix "Omit `state_update` from the stored history.";
        /// Notices are not replayed.
        Should NOTICE_NOT_REPLAYED "notice.not-replayed" at "schema#notice"
            why "The user sees outdated warnings."
            fix "Omit `notice` from the stored history.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// The pending `session/resume` requests, by session id.
    resumes: HashMap<String, PendingResume>,
    /// The sessions that this connection has opened and not closed. Their live updates may race with a resume.
    active_sessions: HashSet<String>,
}

#[derive(Default)]
struct PendingResume {
    requests_replay: bool,
    was_active: bool,
    /// Whether another resume of the session is pending, so that updates cannot be attributed to either.
    has_overlap: bool,
    replay_complete_frames: Vec<Seq>,
    /// The last `state_update`.
    last_state_update: Option<Seq>,
    /// The first replayed `state_update`; `old_notice` is the first replayed `notice`.
    replayed_state_update: Option<Seq>,
    replayed_notice: Option<Seq>,
    /// The chunk kind and `messageId` of each message whose content an upsert has set.
    upserted_messages: HashSet<(&'static str, Value)>,
    chunk_without_upsert: Option<Seq>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if let Some(id) =
            frame.match_result(Agent, method::SESSION_NEW).and_then(|result| result["sessionId"].as_str())
        {
            self.active_sessions.insert(id.to_owned());
        }
        let Some(id) = frame.session else { return };
        if frame.is_call(Client, method::SESSION_RESUME) {
            let replays = !frame.params["replayFrom"].is_null();
            let overlaps = self.resumes.contains_key(id);
            let was_active = self.active_sessions.contains(id) || !facts.is_complete();
            self.resumes.insert(
                id.to_owned(),
                PendingResume {
                    requests_replay: replays,
                    was_active,
                    has_overlap: overlaps,
                    ..PendingResume::default()
                },
            );
        } else if frame.is_response(Agent, method::SESSION_RESUME) {
            let resume = self.resumes.remove(id).filter(|resume| {
                !resume.has_overlap && !frame.is_invalid_input && !facts.is_order_unreliable
            });
            if frame.result().is_some() {
                self.active_sessions.insert(id.to_owned());
                if let Some(resume) = resume {
                    resume.check_replay(findings);
                }
            }
        } else if frame.match_result(Agent, method::SESSION_CLOSE).is_some() {
            self.active_sessions.remove(id);
        } else if let (Some((kind, update)), Some(resume)) = (frame.update, self.resumes.get_mut(id)) {
            resume.record_update(frame.seq, kind, update);
        } else if frame.match_update("replay_complete").is_some() && is_unrequested_replay(frame, facts) {
            findings.record_violation(
                &SESSION_REPLAY_NO_STRAY_MARKER,
                "`replay_complete` arrived for a session that was not resumed",
            );
        }
    }
}

/// Whether no resume can explain the `replay_complete` in `frame`. One for a restored session is only late, and one
/// for a child session belongs to the parent's replay.
fn is_unrequested_replay(frame: &Frame, facts: &ConnectionState) -> bool {
    let is_new_root =
        facts.find_session(frame).is_some_and(|session| !session.is_restored && session.parent.is_none());
    is_new_root && facts.pending_restore_count == 0 && facts.is_complete() && !facts.is_order_unreliable
}

impl PendingResume {
    fn record_update(&mut self, seq: Seq, kind: &str, update: &Value) {
        let is_history = self.requests_replay && self.replay_complete_frames.is_empty() && !self.was_active;
        let id = || update["messageId"].clone();
        match kind {
            "replay_complete" if self.replay_complete_frames.len() < 2 => {
                self.replay_complete_frames.push(seq)
            }
            "state_update" => {
                self.last_state_update = Some(seq);
                self.replayed_state_update = self.replayed_state_update.or(is_history.then_some(seq));
            }
            "notice" => self.replayed_notice = self.replayed_notice.or(is_history.then_some(seq)),
            _ if !is_history => {}
            _ if let Some(chunk) = get_chunk_kind(kind) => {
                self.upserted_messages.extend(update.get("content").map(|_| (chunk, id())))
            }
            _ if let Some(chunk) = kind.strip_suffix("_chunk").and_then(get_chunk_kind) => {
                self.chunk_without_upsert = self
                    .chunk_without_upsert
                    .or((!self.upserted_messages.contains(&(chunk, id()))).then_some(seq))
            }
            _ => {}
        }
    }

    fn check_replay(self, findings: &mut Findings) {
        let marker = self.replay_complete_frames.first().copied();
        let has_state =
            self.last_state_update.is_some() && (self.last_state_update > marker || !self.requests_replay);
        findings.check_rule(&SESSION_RESUME_STATE_SNAPSHOT, has_state, || match self.last_state_update {
            Some(state) => violation("the last `state_update` arrived before the end of the replay")
                .with_earlier_frame(state),
            None => violation("no `state_update` arrived before the `session/resume` response"),
        });
        let build_violation =
            |seq: Option<Seq>, message: &str| seq.map(|seq| violation(message).with_frames([seq]));
        if !self.requests_replay {
            return findings.record_result(
                &SESSION_REPLAY_NO_STRAY_MARKER,
                build_violation(
                    marker,
                    "`replay_complete` arrived for a `session/resume` without `replayFrom`",
                ),
            );
        }
        findings.check_rule(&SESSION_REPLAY_COMPLETE_MARKER, self.replay_complete_frames.len() == 1, || {
            match marker {
                Some(_) => violation("the replay has more than one `replay_complete`")
                    .with_frames(self.replay_complete_frames.clone()),
                None => violation("no `replay_complete` arrived before the `session/resume` response"),
            }
        });
        if marker.is_some() && !self.was_active {
            findings.record_result(
                &SESSION_REPLAY_NO_OLD_STATES,
                build_violation(
                    self.replayed_state_update.filter(|_| has_state),
                    "the replay contains a past `state_update`",
                ),
            );
            findings.record_result(
                &NOTICE_NOT_REPLAYED,
                build_violation(self.replayed_notice, "the replay contains a `notice`"),
            );
            if !self.upserted_messages.is_empty() || self.chunk_without_upsert.is_some() {
                findings.record_result(
                    &SESSION_REPLAY_CHUNKS_RESET_FIRST,
                    build_violation(
                        self.chunk_without_upsert,
                        "a replayed chunk has no preceding upsert with its `messageId`",
                    ),
                );
            }
        }
    }
}
