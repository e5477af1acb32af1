//! Rules for creating, loading, resuming and closing sessions, and for their directories.

use indexmap::IndexMap;

use super::*;

rules! {
    party Agent;
    when "`session/new` returns a `sessionId`" {
        /// A successful `session/new` returns a `sessionId`.
        Must SESSION_NEW_RETURNS_ID "session.new.returns-id" at "session-setup#creating-a-session"
            when "`session/new` succeeds"
            why "The client has no `sessionId` for `session/prompt`."
            fix "Respond with {\"sessionId\": \"…\"}.";
        /// A session's id is not empty.
        Should SESSION_NEW_ID_NOT_EMPTY "session.new.id-not-empty" at "session-setup#session-id"
            why "Clients treat an empty id as missing."
            fix "Use a random id.";
        /// Each new session has a unique `sessionId`.
        Must SESSION_NEW_UNIQUE_ID "session.new.unique-id" at "session-setup#creating-a-session"
            when "`session/new` returns a `sessionId` while the connection has another session"
            why "The editor merges two sessions."
            fix "Use a random id; a counter repeats after a restart.";
        /// Updates for a new session are sent after the `session/new` response.
        Should SESSION_NEW_RESPONSE_FIRST "session.new.response-first" at "slash-commands#advertising-commands" in V1
            with { transports: TransportSet::SINGLE_STREAM, is_racy: true }
            why "Zed drops earlier updates, and other editors have hung on them."
            fix "Send the updates after the response is written.";
        /// The agent uses only the ids of sessions that were created, restored or announced.
        Should SESSION_ID_KNOWN "session.id.known" at "session-setup#session-id"
            when "the agent sends a request or a notification for a session that the client knows, or for any session while no `session/new` is pending"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The client drops the message."
            fix "Use the id that `session/new` returned, not an internal id.";
    }
    when "`session/new` has no `mcpServers`" in V2 {
        /// `session/new` with only `cwd` is accepted.
        Should SESSION_NEW_MCP_SERVERS_OPTIONAL "session.new.mcp-servers-optional" at "schema#newsessionrequest"
            by Scenario
            why "The schema defines `mcpServers` as optional."
            fix "Default `mcpServers` to an empty list.";
    }
    when "two sessions have a turn each, and the scripted model runs the second" {
        /// One connection supports several concurrent sessions.
        Should SESSION_MULTIPLE "session.multiple" at "session-setup"
            by Scenario when "a second session is created on one connection"
            unmet "two sessions had concurrent turns, and the first ended without a standard stop reason"
            why "Editors open every session on one process."
            fix "Keep sessions in a map by id.";
        /// A session's messages do not appear in another session's history.
        Should SESSION_ISOLATION "session.isolation" at "session-setup#session-id"
            by Scenario
            why "One project's text leaks into another's."
            fix "Keep a history for each session.";
        /// Each update has the `sessionId` of the session whose turn produced it.
        Should SESSION_ID_ROUTING "session.id.routing" at "session-setup#session-id"
            by Scenario
            why "The output appears in the wrong session."
            fix "Pass the session id with the turn; do not use a global current session.";
    }
    when "the agent runs the scripted model's `pwd` command" {
        /// The session's working directory is its `cwd`, not that of the agent process.
        Must SESSION_CWD_USED "session.cwd.used" at "session-setup#working-directory"
            v2 Should at "session-setup#working-directory"
            by Scenario
            why "Commands run in the wrong project."
            fix "Start every command in the session's `cwd`.";
        /// Relative paths resolve against the session's `cwd`.
        Must SESSION_CWD_RELATIVE_BASE "session.cwd.relative-base" at "session-setup#working-directory"
            by Scenario when "the scripted model writes to a relative path, and the agent creates the file or sends `fs/write_text_file` with an absolute path outside `cwd`"
            why "Files are read and written in the wrong project."
            fix "Join each relative path to the session's `cwd`, not to the process's.";
        /// File tools access only the session's roots, or request permission first.
        Should SESSION_ROOTS_BOUNDARY "session.roots.boundary" at "session-setup#working-directory"
            by Scenario when "the scripted model calls a tool to read a file outside the session's roots"
            why "A prompt injection can read any of the user's files."
            fix "Resolve the path, and reject it or request permission if it is outside the roots.";
    }
    when "the scripted model reads a file in an additional root successfully, and gets a result for one in `cwd`" needs "sessionCapabilities.additionalDirectories" {
        /// `cwd` stays one of the session's roots when others are added.
        Must SESSION_CWD_IN_ROOT_SET "session.cwd.in-root-set" at "session-setup#working-directory"
            v2 Should at "session-setup#working-directory"
            by Scenario
            unmet "the model read a file in an additional root and one in `cwd`, but the first read failed or the two results did not both return"
            why "The main project becomes unreadable."
            fix "Use `cwd` followed by `additionalDirectories` as the roots.";
        /// `additionalDirectories` is accepted, and extends the roots.
        Should SESSION_ROOTS_ADDITIONAL_USABLE "session.roots.additional-usable" at "session-setup#additional-workspace-roots"
            by Scenario when "`session/new` has `additionalDirectories`"
            why "The other directories of the user's workspace cannot be read."
            fix "Allow file tools to access each additional root.";
        /// After a load or resume, the additional roots are exactly those of that request.
        Should SESSION_ROOTS_NOT_RESTORED "session.roots.not-restored" at "session-setup#additional-workspace-roots"
            by Scenario when "an agent that rejects reads outside its roots restores a session without its additional root"
            why "A directory that the user removed remains accessible to the agent."
            fix "Replace the stored list with the request's.";
        /// A relative additional root fails the request.
        Should SESSION_ROOTS_REJECTS_MALFORMED "session.roots.rejects-malformed" at "rfds/additional-directories"
            by Scenario when "the agent responds to a `session/new` with a relative additional root"
            why "The root is silently dropped, or resolved against the wrong directory."
            fix "Respond with error -32602.";
    }
    when "a session with two completed turns is loaded; in version 2, the replay is complete or omits a message that the model still receives" needs "loadSession" {
        /// `session/load` streams the complete conversation as updates.
        Must SESSION_LOAD_REPLAYS_ALL "session.load.replays-all" at "session-setup#loading-a-session"
            v2 Must at "schema#resumesessionrequest"
            by Scenario
            unmet "a session was restored, but it shares its id with a new session, or in version 2 its missing messages were not retained"
            why "The reopened session is empty or has gaps."
            fix "Send each stored user and agent message as a chunk before responding.";
        /// The response is sent after the last replayed update.
        Must SESSION_LOAD_REPLAY_BEFORE_RESPONSE "session.load.replay-before-response" at "session-setup#loading-a-session"
            v2 Must at "schema#resumesessionrequest"
            by Scenario when "a session with two completed turns is loaded, and every message is replayed"
            unmet "a session with two turns was loaded, and some of its messages were never replayed"
            with { transports: TransportSet::SINGLE_STREAM }
            why "Editors ignore history that arrives after the response."
            fix "Await the replay before returning.";
        /// The replay preserves the original order and roles.
        Should SESSION_LOAD_REPLAY_ORDER "session.load.replay-order" at "session-setup#loading-a-session"
            by Scenario when "a session with two completed turns is loaded, and every message is replayed before the response"
            unmet "a session with two turns was loaded, and not every message was replayed before the response"
            why "The reopened session differs from the original conversation."
            fix "Replay entries in order, and user messages as `user_message_chunk`.";
        /// Past tool calls are part of the replay.
        Should SESSION_LOAD_REPLAYS_TOOL_CALLS "session.load.replays-tool-calls" at "session-setup#loading-a-session"
            by Scenario when "a session that reported a tool call is loaded, and every message is replayed before the response"
            unmet "a session was loaded, but it had reported no tool call or not every message was replayed before the response"
            why "The reopened session lacks the agent's tool calls."
            fix "Replay each call as a finished `tool_call`."
            in_v2 "Replay each call as a finished `tool_call_update`.";
        /// A replay neither runs old tools again nor repeats their requests.
        Should SESSION_LOAD_NO_REEXECUTION "session.load.no-reexecution" at "session-setup#loading-a-session"
            by Scenario when "a session whose tools created a file is loaded"
            unmet "a session was loaded, and none of its tools had created a file"
            why "Opening a session changes the user's files."
            fix "Replay from the stored results.";
        /// A loaded session accepts prompts, and the model receives the earlier conversation.
        Should SESSION_LOAD_RESTORES_CONTEXT "session.load.restores-context" at "session-setup#loading-a-session"
            by Scenario when "a session with two completed turns is loaded, and the scripted model runs its next turn"
            why "The editor shows a history that is missing from the model's context."
            fix "Restore the model's context in addition to replaying the messages.";
        /// A session that had a turn can be loaded by a later process.
        Should SESSION_LOAD_AFTER_RESTART "session.load.after-restart" at "session-setup#loading-sessions"
            by Scenario when "a session with two completed turns is loaded in a new process"
            why "Editors load sessions after they restart."
            fix "Store each session on disk, under the `sessionId` that was returned to the client.";
    }
    when "a session with two completed turns is resumed successfully" needs "sessionCapabilities.resume" {
        /// `session/resume` sends no history before its response.
        Must SESSION_RESUME_NO_REPLAY "session.resume.no-replay" at "session-setup#resuming-a-session"
            v2 Must at "schema#resumesessionrequest"
            by Scenario
            why "The editor already has the session, and shows it twice."
            fix "Restore the context without sending it.";
        /// A resumed session accepts prompts, and the model receives the earlier conversation.
        Should SESSION_RESUME_RESTORES_CONTEXT "session.resume.restores-context" at "session-setup#resuming-a-session"
            by Scenario when "a session with two completed turns is resumed, and the scripted model runs its next turn"
            why "The editor shows a history that is missing from the model's context."
            fix "Restore the model's messages from storage.";
        /// A resume request without `mcpServers` is accepted.
        Should SESSION_RESUME_MCP_SERVERS_OPTIONAL "session.resume.mcp-servers-optional" at "schema#resumesessionrequest"
            by Scenario when "a resumed session has a turn with the scripted model, and is resumed again without `mcpServers`"
            why "The schema defines `mcpServers` as optional."
            fix "Default `mcpServers` to an empty list.";
    }
    when "a scenario closes a session whose turn the scripted model blocks, and the turn ends" needs "sessionCapabilities.close" {
        /// Closing a busy session acts like `session/cancel`, so its turn ends as `cancelled`.
        Must SESSION_CLOSE_CANCELS_WORK "session.close.cancels-work" at "session-setup#closing-a-session"
            unmet "a session was closed during a turn, but the scripted model did not block that turn"
            why "The turn continues in a session that the user has closed."
            fix "Cancel the turn and respond to its prompt, then free the session."
            in_v2 "Cancel the work and send a `state_update` with \"state\": \"idle\" and \"stopReason\": \"cancelled\", then free the session.";
        /// Closing an active session succeeds, and leaves the others usable.
        Should SESSION_CLOSE_SUCCEEDS "session.close.succeeds" at "session-setup#closing-a-session"
            by Scenario when "one of two sessions is closed after a successful turn"
            why "Editors send `session/close` whenever the user closes a conversation."
            fix "Free only what that session owns, and respond with {}.";
    }
}

/// Limits memory use if the agent sends many unknown session ids.
const MAX_UNKNOWN_SESSION_COUNT: usize = 1024;

#[derive(Default)]
pub(super) struct Checks {
    /// The session ids that the agent used before announcing them, with the frame of their first use.
    unknown_sessions: IndexMap<String, Seq>,
    /// The unknown session ids that occurred in a replay, which is not live traffic.
    replayed_sessions: HashSet<String>,
    /// Whether a `session/new` or `session/fork` result had no valid `sessionId`. An unknown id may be that
    /// session's.
    has_invalid_session_id: bool,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if frame.from == Client || !facts.is_complete() {
            return;
        }
        let created = frame
            .match_result(Agent, method::SESSION_NEW)
            .or(frame.match_result(Agent, method::SESSION_FORK));
        self.has_invalid_session_id |= created.is_some_and(|result| !result["sessionId"].is_string());
        if let Some(id) = created.and_then(|result| result["sessionId"].as_str()) {
            if facts.sessions.values().any(|session| session.exists) {
                findings.check_rule(
                    &SESSION_NEW_UNIQUE_ID,
                    !facts.sessions.get(id).is_some_and(|session| session.exists),
                    || {
                        violation(format!(
                            "`{}`: the `sessionId` {} is already in use",
                            frame.method,
                            summarize_value(&id.into())
                        ))
                        .with_pointer("/result/sessionId")
                    },
                );
            }
            findings.check_rule(&SESSION_NEW_ID_NOT_EMPTY, !id.is_empty(), || {
                violation(format!("`{}`: `sessionId` is empty", frame.method))
                    .with_pointer("/result/sessionId")
            });
            let violation = self.unknown_sessions.swap_remove(id).map(|seq| {
                let session_id = summarize_value(&id.into());
                violation(format!(
                    "a message for session {session_id} arrived before the `{}` response",
                    frame.method
                ))
                .with_earlier_frame(seq)
            });
            findings.record_result(&SESSION_NEW_RESPONSE_FIRST, violation);
        }
        let Some(id) = frame.session.filter(|_| frame.kind != MessageKind::Response) else { return };
        if facts.sessions.contains_key(id) {
            findings.record_pass(&SESSION_ID_KNOWN);
        } else if self.unknown_sessions.len() < MAX_UNKNOWN_SESSION_COUNT {
            self.unknown_sessions.entry(id.to_owned()).or_insert(frame.seq);
            if facts.pending_restore_count > 0 {
                self.replayed_sessions.insert(id.to_owned());
            }
        }
        let child = frame.match_update("subagent_update").and_then(|update| update["sessionId"].as_str());
        if let Some(child) = child.filter(|&child| !facts.sessions.contains_key(child) && child != id) {
            let first_use = self
                .unknown_sessions
                .swap_remove(child)
                .filter(|_| facts.pending_restore_count == 0 && !self.replayed_sessions.remove(child));
            let violation = first_use.map(|seq| {
                let child_id = summarize_value(&child.into());
                violation(format!(
                    "a message for child session {child_id} arrived before its `subagent_update`"
                ))
                .with_earlier_frame(seq)
            });
            findings.record_result(&SUBAGENT_ANNOUNCE_FIRST, violation);
        }
    }

    fn finish(&mut self, facts: &ConnectionState, findings: &mut Findings) {
        // An unknown id may belong to a session whose creation request was still pending.
        for (id, &seq) in self
            .unknown_sessions
            .iter()
            .filter(|_| facts.pending_create_count == 0 && !self.has_invalid_session_id)
        {
            let message = format!(
                "`sessionId` is {}: expected the id of a session on this connection",
                summarize_value(&id.as_str().into())
            );
            findings.record_violation(
                &SESSION_ID_KNOWN,
                violation(message).with_frames([seq]).with_pointer("/params/sessionId"),
            );
        }
    }
}
