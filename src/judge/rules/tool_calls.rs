//! Rules for the ids, statuses, content and locations of tool calls.

use super::*;
use crate::judge::state::{Session, ToolCall};

rules! {
    party Agent;
    when "the agent sends a `tool_call`" {
        /// A `tool_call` has a `toolCallId` and a `title`.
        Must TOOL_CREATE_SHAPE "tool.create.shape" at "tool-calls#creating" in V1
            why "Typed clients drop the call, and then each of its updates."
            fix "Send the field as the schema defines it; omit null fields.";
        /// `kind` and `status` have only the values that the schema defines.
        Must TOOL_ENUMS_CLOSED "tool.enums.closed" at "tool-calls#status" in V1
            when "a tool call has a `kind` or a `status`"
            why "Typed clients drop the update. There is no `cancelled` status."
            fix "Use `other` for an undefined kind. The status is `pending`, `in_progress`, `completed`, or `failed` for a call that did not finish.";
        /// Each tool call in a session has a unique `toolCallId`.
        Should TOOL_ID_UNIQUE "tool.id.unique" at "tool-calls#creating"
            when "a live `tool_call` follows another call in its session, or each of three parallel reads is reported once"
            unmet "the model made several tool calls, but no `tool_call` followed another and, in version 2, no three parallel reads were each completed once"
            why "The new call overwrites the old one in the editor."
            fix "Use the provider's call id, or a per-session counter.";
        /// A call is announced once; later changes use `tool_call_update`.
        Should TOOL_CREATE_ONCE "tool.create.once" at "tool-calls#updating" in V1
            when "the agent sends a live `tool_call` with a `toolCallId`"
            unmet "the model called tools, and the agent sent no `tool_call` with a `toolCallId`"
            why "Some editors show the call twice."
            fix "Track the ids of the calls that were announced.";
        /// A `tool_call_update` references an announced tool call.
        Should TOOL_UPDATE_KNOWN_ID "tool.update.known-id" at "tool-calls#updating" in V1
            when "the agent sends a live `tool_call_update` with a `toolCallId`, in a new session or for a known call"
            unmet "the model called tools, and the agent sent no `tool_call_update` with a `toolCallId`"
            why "The editor shows \"tool call not found\"."
            fix "Send `tool_call` first, with the same id.";
        /// When a turn ends normally, each of its calls is `completed` or `failed`.
        Should TOOL_STATUS_FINAL "tool.status.final" at "prompt-turn#5-tool-invocation-and-status-reporting"
            when "an uninterrupted turn that reported a tool call ends with `end_turn`; in version 2, with no background work"
            unmet "the model called a tool, and no uninterrupted turn with a reported call ended with `end_turn` and no background work"
            why "The editor shows the call as running indefinitely."
            fix "Send a final status on every path, including a rejection.";
        /// A finished call does not return to `pending` or `in_progress`.
        Should TOOL_STATUS_NO_REGRESSION "tool.status.no-regression" at "tool-calls#status"
            when "a live `tool_call_update` sets the `status` of a known call"
            why "The editor shows the call as running indefinitely."
            fix "Send a call's updates in order, from a single task.";
        /// A tool's `name` is in the first report of its call.
        Should TOOL_NAME_EARLY_AND_STABLE "tool.name.early-and-stable" at "rfds/tool-call-name"
            when "a live tool call has a `name`"
            why "Editors choose how to render a call when it first appears."
            fix "Put `name` in the `tool_call`."
            in_v2 "Put `name` in the first `tool_call_update`.";
        /// Each content item is a `content`, `diff`, `terminal` or `session` wrapper, never a bare block.
        Must TOOL_CONTENT_SHAPE "tool.content.shape" at "tool-calls#content"
            when "a tool call has a content item"
            why "Typed clients drop the item."
            fix "Wrap a block as {\"type\": \"content\", \"content\": …}.";
    }
    when "the agent reports a tool call in a session that was not restored" in V2 {
        /// The first report of a call has a title.
        Should TOOL_TITLE_FIRST_REPORT "tool.title.first-report" at "tool-calls#reporting"
            why "The editor shows a call with no name."
            fix "Put `title` in the first `tool_call_update`.";
        /// A call's `status` does not revert to `pending`, explicitly or through null.
        Should TOOL_STATUS_NO_RETURN_TO_PENDING "tool.status.no-return-to-pending" at "schema#toolcallupdate"
            when "a live update sets the `status` of an unfinished call that has left `pending`"
            why "A running tool is shown as not started. Null resets the status."
            fix "Omit `status` from an update that does not change it.";
    }
    when "a tool call has a diff with a `path`" {
        /// A diff's `path` is absolute.
        Must TOOL_DIFF_PATH_ABSOLUTE "tool.diff.path-absolute" at "overview#argument-requirements"
            unmet "the model wrote a file, and no tool call had a diff with a `path`"
            why "The editor cannot find the file to review."
            fix "Resolve the model's path against the session's `cwd`.";
        /// A diff matches the actual change; `oldText` is absent only for a new file.
        Should TOOL_DIFF_TRUTHFUL "tool.diff.truthful" at "tool-calls#diffs"
            by Scenario when "the scripted model overwrites a file, and the last tool call has a diff"
            why "The user approves a different change from the one that is applied."
            fix "Read the file first, and set `path`, `oldText` and `newText`."
            in_v2 "List the file that is written, with the operation `modify` if it existed.";
    }
    when "a tool call has a location with a `path`" {
        /// A location's `path` is absolute.
        Must TOOL_LOCATION_PATH_ABSOLUTE "tool.location.path-absolute" at "overview#argument-requirements"
            unmet "the model read a file by a relative path, and no tool call had a location with a `path`"
            why "The editor cannot navigate to the file."
            fix "Resolve the model's path against the session's `cwd`.";
        /// A location's `line` is 1-based.
        Should TOOL_LOCATION_LINE_ONE_BASED "tool.location.line-one-based" at "overview#argument-requirements"
            v2 Must at "schema#toolcalllocation"
            when "a tool call has a location with a `line`"
            why "The editor jumps to the wrong line."
            fix "Add 1 to a 0-based index, or omit `line`.";
        /// A location's `path` is the file that the tool accessed.
        Hazard TOOL_LOCATION_TRUTHFUL "tool.location.truthful" at "tool-calls#following-the-agent"
            by Scenario when "the scripted model's read of a relative path succeeds, and its tool call has an absolute location"
            unmet "the model read a file by a relative path, but the text did not reach it or no tool call had an absolute location"
            why "The editor opens a file that does not exist."
            fix "Report the resolved path that the tool uses, with no line range in it.";
    }
    when "the scripted model calls a read, write or shell tool" {
        /// A tool call that the model requests is reported to the client.
        Should TOOL_REPORTED "tool.reported" at "tool-calls#creating"
            by Scenario
            why "The agent's tool calls are invisible to the user."
            fix "Send a `tool_call` before running the tool."
            in_v2 "Send a `tool_call_update` before running the tool.";
        /// A call that is running is reported as `in_progress`.
        Should TOOL_STATUS_IN_PROGRESS "tool.status.in-progress" at "prompt-turn#5-tool-invocation-and-status-reporting"
            by Scenario when "the agent reports a tool call while the scripted model's slow command runs"
            unmet "the model's command was running, and the agent had reported no tool call"
            why "A long-running command is shown as not started."
            fix "Send `in_progress` when the tool starts.";
        /// A call that awaits approval is `pending`.
        Should TOOL_STATUS_PENDING_WHILE_ASKING "tool.status.pending-while-asking" at "tool-calls#status"
            by Scenario when "a permission request names a reported call whose tool has not run yet"
            unmet "the agent requested permission, but no reported call had the request's `toolCallId` or the tool was already running"
            why "The editor requests approval for a call that it shows as already running."
            fix "Send `in_progress` only after the permission response.";
        /// Success is `completed`, and an error is `failed`.
        Should TOOL_STATUS_TRUTHFUL "tool.status.truthful" at "tool-calls#status"
            by Scenario when "the agent reports a scripted call that is known to have succeeded or failed"
            unmet "the model called tools, and no reported call had an observable effect"
            why "A failed call is shown as successful, or the reverse."
            fix "Set the final status from the tool's outcome.";
        /// `kind` matches the tool's operation.
        Should TOOL_KIND_FITTING "tool.kind.fitting" at "tool-calls#creating"
            by Scenario when "the agent reports a standard `kind` for the scripted model's read, write or command"
            unmet "the model read, wrote and ran a command, and no reported call had a standard `kind`"
            why "Editors select icons by `kind`, and some auto-approve calls by it."
            fix "Use `read` for file reads, `edit` for file writes and `execute` for commands.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        for (definition, value) in frame.iter_typed_values() {
            match definition {
                "Diff" if facts.has_feature(Feature::StructuredDiffs) => {}
                "Diff" | "DiffPathChange" | "DiffPathPairChange" => {
                    check_absolute_path(
                        &TOOL_DIFF_PATH_ABSOLUTE,
                        "a diff's `path`",
                        &value["path"],
                        findings,
                    );
                    if definition == "DiffPathPairChange" {
                        check_absolute_path(
                            &TOOL_DIFF_PATH_ABSOLUTE,
                            "a diff's `oldPath`",
                            &value["oldPath"],
                            findings,
                        );
                    }
                }
                "ToolCallLocation" => {
                    check_absolute_path(
                        &TOOL_LOCATION_PATH_ABSOLUTE,
                        "a tool call's `locations[].path`",
                        &value["path"],
                        findings,
                    );
                    if let Some(line) =
                        value["line"].as_u64().filter(|_| facts.has_feature(Feature::OneBasedLocations))
                    {
                        findings.check_rule(
                            &TOOL_LOCATION_LINE_ONE_BASED,
                            line > 0,
                            || "a tool call location's `line` is 0: expected at least 1",
                        );
                    }
                }
                _ => {}
            }
        }
        let Some(session) = facts.find_live_session(frame) else { return };
        if let Some((kind @ ("tool_call" | "tool_call_update"), report)) = frame.update {
            check_tool_call_update(
                kind == "tool_call" && !facts.has_feature(Feature::Upserts),
                report,
                session,
                facts,
                findings,
            );
        } else if facts.detect_turn_end(frame).is_some_and(|turn_end| turn_end.stop_reason == "end_turn") {
            // An unfinished call may be background work, unless `background` is empty.
            let background = frame.update.map(|(_, idle)| &idle["background"]);
            if background.is_none_or(|entries| {
                get_items(entries).is_empty() && (entries.is_array() || findings.scenario.is_some())
            }) {
                check_turn_end(session, findings);
            }
        }
    }
}

fn check_tool_call_update(
    is_announcement: bool,
    report: &Value,
    session: &Session,
    facts: &ConnectionState,
    findings: &mut Findings,
) {
    let Some(id) = report["toolCallId"].as_str() else { return };
    let format_id = || summarize_value(&report["toolCallId"]);
    let known_call = session.tool_calls.get(id);
    if is_announcement {
        let announced_call = known_call.filter(|call| call.is_created);
        let build_violation = |call: &ToolCall, problem| {
            violation(format!("`tool_call`: the `toolCallId` {} {problem}", format_id()))
                .with_earlier_frame(call.seq)
        };
        if !session.tool_calls.is_empty() {
            findings.record_result(
                &TOOL_ID_UNIQUE,
                announced_call
                    .filter(|call| call.is_finished)
                    .map(|call| build_violation(call, "belongs to a finished call")),
            );
        }
        findings.record_result(
            &TOOL_CREATE_ONCE,
            announced_call
                .filter(|call| !call.is_finished)
                .map(|call| build_violation(call, "was already announced")),
        );
    } else if known_call.is_some() || !session.is_restored && facts.is_complete() {
        let is_announced = known_call.is_some() || report["title"].is_string();
        findings.check_rule(&TOOL_UPDATE_KNOWN_ID, is_announced, || {
            format!("`tool_call_update`: no tool call has the `toolCallId` {}", format_id())
        });
    }
    if facts.has_feature(Feature::Upserts) {
        check_upsert(report, known_call, session, facts, findings);
    }
    if report["name"].is_string() {
        let unnamed_call = known_call.filter(|call| call.is_created && !call.has_name);
        findings.record_result(
            &TOOL_NAME_EARLY_AND_STABLE,
            unnamed_call.map(|call| {
                violation(format!(
                    "the `name` of tool call {} was missing from its first report",
                    format_id()
                ))
                .with_earlier_frame(call.seq)
            }),
        );
    }
    if let (Some(call), Some(status), false) = (known_call, report["status"].as_str(), is_announcement) {
        findings.check_rule(
            &TOOL_STATUS_NO_REGRESSION,
            !(call.is_finished && matches!(status, "pending" | "in_progress")),
            || {
                violation(format!(
                    "the `status` of the finished tool call {} reverted to `{status}`",
                    format_id()
                ))
                .with_pointer("/params/update/status")
            },
        );
    }
}

fn check_upsert(
    report: &Value,
    known_call: Option<&ToolCall>,
    session: &Session,
    facts: &ConnectionState,
    findings: &mut Findings,
) {
    match (known_call, report.get("status")) {
        (None, _) if !session.is_restored && facts.is_complete() => findings.check_rule(
            &TOOL_TITLE_FIRST_REPORT,
            report["title"].is_string(),
            || "the first `tool_call_update` of a tool call has no `title`",
        ),
        // `tool.status.no-regression` reports a change from a final status.
        (Some(call), Some(status)) if call.is_started && (!call.is_finished || status.is_null()) => findings
            .check_rule(&TOOL_STATUS_NO_RETURN_TO_PENDING, !status.is_null() && status != "pending", || {
                violation(format!(
                    "`tool_call_update`: `status` is {}, which resets a started call to `pending`",
                    summarize_value(status)
                ))
                .with_value(status)
            }),
        _ => {}
    }
}

fn check_turn_end(session: &Session, findings: &mut Findings) {
    if session.turn.as_ref().is_none_or(|turn| turn.cancel.is_some() || turn.is_interrupted) {
        return;
    }
    let calls = || {
        session
            .latest_tool_call_ids
            .iter()
            .map(|id| (id, &session.tool_calls[id]))
            .filter(|(_, call)| call.is_created)
    };
    if calls().next().is_some() {
        let unfinished =
            calls().filter(|(_, call)| !call.is_finished).min_by_key(|(_, call)| call.seq).map(|(id, call)| {
                violation(format!("the turn ended with the tool call {} unfinished: expected the `status` `completed` or `failed`", summarize_value(&id.as_str().into())))
                    .with_earlier_frame(call.seq)
            });
        findings.record_result(&TOOL_STATUS_FINAL, unfinished);
    }
}
