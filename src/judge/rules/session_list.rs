//! Rules for `session/list`, `session/delete` and `session/set_title`.

use jiff::Timestamp;
use jiff::fmt::temporal::Pieces;

use super::*;

rules! {
    party Agent;
    when "`session/list` succeeds" needs "sessionCapabilities.list" {
        /// The result has a `sessions` array whose entries have `sessionId` and `cwd`.
        Must LIST_RETURNS_SESSIONS "list.returns-sessions" at "session-list#listing-sessions"
            why "The editor's history stays empty."
            fix "Send the field as the schema defines it.";
        /// Empty params return the first page.
        Should LIST_PARAMS_OPTIONAL "list.params-optional" at "session-list#listing-sessions"
            by Scenario when "the agent responds to `session/list` with empty params, with anything but -32601"
            why "Both `cwd` and `cursor` are optional."
            fix "Without a filter, list the sessions of every directory.";
        /// When no session matches, `sessions` is an empty array.
        Must LIST_NO_MATCH_EMPTY_ARRAY "list.no-match.empty-array" at "session-list#listing-sessions"
            v2 Should at "session-list#listing-sessions"
            by Scenario when "an agent that lists a used directory responds to the filter for an unused one with an error or an empty array"
            why "Every new project has no sessions."
            fix "Respond with {\"sessions\": []}.";
        /// With a `cwd` filter, sessions from other directories are omitted.
        Should LIST_FILTER_CWD "list.filter.cwd" at "session-list#listing-sessions"
            by Scenario when "sessions in two directories have had a turn, and a filtered listing is readable"
            why "A project's history shows other projects' sessions."
            fix "Filter by `cwd` before paging.";
        /// Each listed `cwd` and additional root is absolute.
        Must LIST_PATHS_ABSOLUTE "list.paths-absolute" at "schema#sessioninfo"
            when "`session/list` returns a session with a `cwd`"
            why "The editor passes the path back to load the session."
            fix "Store the `cwd` that the client sent.";
        /// A session that completed a turn is listed under its id.
        Should LIST_INCLUDES_USED_SESSION "list.includes-used-session" at "session-list"
            by Scenario when "a session has had a turn, and the listing for its directory is readable"
            why "The user cannot reopen the session."
            fix "List the stored sessions of every directory, under the `sessionId` that was returned to the client.";
        /// A page has no duplicate `sessionId`.
        Should LIST_UNIQUE_IDS "list.unique-ids" at "schema#sessioninfo"
            when "`session/list` returns a session with a `sessionId`"
            why "The history shows duplicates."
            fix "Merge active and stored sessions by id.";
        /// A returned `nextCursor` is accepted, and pagination terminates.
        Should LIST_CURSOR_ADVANCES "list.cursor.advances" at "session-list#pagination"
            by Scenario when "`session/list` returns a `nextCursor`, and the scenario follows it"
            unmet "three sessions were created and listed, and no page had a `nextCursor`"
            why "The editor paginates indefinitely, or never lists older sessions."
            fix "Continue after the cursor, and omit `nextCursor` from the last page.";
        /// An invalid cursor is rejected with -32602.
        Should LIST_CURSOR_INVALID_ERRORS "list.cursor.invalid-errors" at "session-list#pagination"
            by Scenario when "the agent responds to an invalid cursor with anything but -32601"
            unmet "`session/list` had an invalid cursor, and was rejected with -32601"
            why "The editor receives a wrong page without an error."
            fix "Respond with error -32602.";
        /// Listing neither restores nor replays a session.
        Should LIST_READ_ONLY "list.read-only" at "session-list#interaction-with-other-session-methods"
            by Scenario when "sessions have had a turn, and both a filtered and an unfiltered listing are readable"
            why "Opening the history panel appends old messages to open sessions."
            fix "Read only the sessions' metadata.";
    }
    when "the agent sends an `updatedAt` string" {
        /// `updatedAt` is an ISO 8601 timestamp.
        Should LIST_UPDATED_AT_ISO8601 "list.updated-at.iso8601" at "schema#sessioninfo" in V1
            why "Editors sort the history by `updatedAt`."
            fix "Send a time such as 2027-01-02T09:30:00Z.";
    }
    when "the agent sends an `updatedAt` string" in V2 {
        /// `updatedAt` is an RFC 3339 timestamp, with an offset.
        Should LIST_UPDATED_AT_RFC3339 "list.updated-at.rfc3339" at "schema#sessioninfo"
            why "Editors sort the history by `updatedAt`."
            fix "Send a time such as 2027-01-02T09:30:00Z.";
    }
    when "one page lists two sessions with valid `updatedAt` timestamps" needs "sessionCapabilities.list" in V2 {
        /// Sessions are sorted by last activity, most recent first.
        Should LIST_ORDER_RECENT_FIRST "list.order.recent-first" at "schema#listsessionsresponse"
            why "The most recently used session can be on the last page."
            fix "Sort by the time of the last activity before paging.";
        /// A relative `cwd` filter is rejected with -32602.
        Should LIST_FILTER_RELATIVE_REJECTED "list.filter.relative-rejected" at "session-list#listing-sessions"
            by Scenario when "the agent responds to `session/list` with a relative `cwd`"
            why "The editor treats the empty result as an empty history."
            fix "Respond with error -32602.";
    }
    when "a session is resumed after its successful deletion" needs "sessionCapabilities.delete" in V2 {
        /// `session/resume` for a deleted session is rejected with -32002.
        Should DELETE_THEN_NOT_FOUND "delete.then-not-found" at "session-delete#semantics"
            by Scenario
            why "A deleted session can still be opened."
            fix "Remove the session from the storage that `session/resume` reads.";
    }
    when "a closed session is deleted, or the deletion of an open one succeeds" needs "sessionCapabilities.delete" {
        /// Deleting a stored, inactive session succeeds.
        Should DELETE_SUCCEEDS "delete.succeeds" at "session-delete#deleting-a-session"
            by Scenario
            why "The user cannot clear their history."
            fix "Remove the stored session, and respond with {}.";
        /// Later listings omit the deleted session and keep the rest.
        Should DELETE_REMOVES_FROM_LIST "delete.removes-from-list" at "session-delete#semantics"
            by Scenario when "one of two listed sessions is deleted successfully"
            unmet "a session was deleted, but it and a second one had not both been listed before"
            why "The deleted session is still listed, or other sessions are lost."
            fix "Remove exactly that session from the storage that `session/list` reads.";
        /// Deleting twice, or deleting an id that never existed, succeeds.
        Should DELETE_IDEMPOTENT "delete.idempotent" at "session-delete#semantics"
            by Scenario when "a session that was deleted successfully is deleted again"
            why "Two windows may delete the same session."
            fix "Respond with {} if the session does not exist.";
    }
    when "the agent responds to `session/set_title` with anything but -32601" needs "sessionCapabilities.title" {
        /// `session/set_title` stores the title, and returns what it stored.
        Should TITLE_SET_RETURNS_STORED "title.set.returns-stored" at "schema#setsessiontitleresponse"
            by Scenario
            with { topic: Some(Topic::Title) }
            why "The title reverts when sessions are listed."
            fix "Store the title where `session/list` reads it.";
        /// A stored session can be renamed without being opened.
        Should TITLE_SET_INACTIVE_SESSION "title.set.inactive-session" at "schema#setsessiontitlerequest"
            by Scenario when "a session that was renamed successfully is closed and renamed again"
            unmet "a session was renamed, and the agent has no `session/close` with which to make it inactive"
            why "Users rename sessions from the history panel."
            fix "Look the session up in storage too.";
        /// Renaming an unknown session is rejected with -32002.
        Should TITLE_SET_UNKNOWN_SESSION "title.set.unknown-session" at "schema#setsessiontitlerequest"
            by Scenario when "the agent responds to `session/set_title` for an unknown session"
            why "The editor cannot detect that the session no longer exists."
            fix "Respond with error -32002.";
        /// An empty title is rejected with -32602.
        Should TITLE_SET_EMPTY_REJECTED "title.set.empty-rejected" at "schema#setsessiontitlerequest"
            by Scenario when "the agent responds to `session/set_title` with an empty title"
            why "The session has no title."
            fix "Respond with error -32602.";
        /// A generated title never overwrites one that the client set.
        Should TITLE_SET_NOT_OVERWRITTEN "title.set.not-overwritten" at "schema#setsessiontitlerequest"
            by Scenario when "a session that was renamed successfully has another turn"
            why "The title that the user set is lost."
            fix "Flag the title as user-defined, and stop generating titles.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, _: &ConnectionState, findings: &mut Findings) {
        for (definition, value) in frame.iter_typed_values() {
            match definition {
                "ListSessionsResponse" => {
                    check_unique_values(
                        &LIST_UNIQUE_IDS,
                        get_items(&value["sessions"]),
                        "sessionId",
                        findings,
                    );
                    check_session_order(get_items(&value["sessions"]), findings);
                }
                "SessionInfo" => {
                    for path in get_items(&value["additionalDirectories"]).iter().chain([&value["cwd"]]) {
                        check_absolute_path(
                            &LIST_PATHS_ABSOLUTE,
                            "a directory in the `session/list` result",
                            path,
                            findings,
                        );
                    }
                    check_timestamp(&value["updatedAt"], findings);
                }
                "SessionInfoUpdate" => check_timestamp(&value["updatedAt"], findings),
                _ => {}
            }
        }
    }
}

fn check_timestamp(time: &Value, findings: &mut Findings) {
    if let Some(text) = time.as_str() {
        findings.check_rule(&LIST_UPDATED_AT_ISO8601, Pieces::parse(text).is_ok(), || {
            violation(format!("`updatedAt` is {}: expected an ISO 8601 timestamp", summarize_value(time)))
                .with_value(time)
        });
        findings.check_rule(&LIST_UPDATED_AT_RFC3339, text.parse::<Timestamp>().is_ok(), || {
            violation(format!("`updatedAt` is {}: expected an RFC 3339 timestamp", summarize_value(time)))
                .with_value(time)
        });
    }
}

fn check_session_order(sessions: &[Value], findings: &mut Findings) {
    let times: Vec<Timestamp> =
        sessions.iter().filter_map(|session| session["updatedAt"].as_str()?.parse().ok()).collect();
    if times.len() > 1 {
        findings.check_rule(
            &LIST_ORDER_RECENT_FIRST,
            times.iter().rev().is_sorted(),
            || "`session/list`: `sessions` is not sorted by `updatedAt` in descending order",
        );
    }
}
