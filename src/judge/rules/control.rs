//! Rules for the Agent Control Protocol. A rule is a `must` only if the protocol's single description states
//! it.

use super::*;
use crate::schema::{self, SchemaErrorKind, Validation};

rules! {
    party Agent;
    when "the agent sends `action/editText` as a request" in CONTROL {
        /// `action/editText` has a `documentUri`, and `edits` with a `range` and a `newText` each.
        Must CONTROL_EDIT_SHAPE "control.edit.shape" at "docs/control.md#methods"
            unmet "the task asked for an edit, and the agent sent no `action/editText` request"
            why "The editor cannot show or apply the edit."
            fix "Send each range as {start, end}, where each position is a zero-based {line, column}.";
        /// `documentUri` in `action/editText` is a `file://` URI.
        Must CONTROL_EDIT_FILE_URI "control.edit.file-uri" at "docs/control.md#methods"
            when "the agent sends `action/editText` with a `documentUri`"
            why "The editor cannot identify the document."
            fix "Use the `uri` that `state/getOpenDocuments` returned.";
        /// Ranges are within the document, have `start` before `end`, and do not overlap.
        Should CONTROL_EDIT_RANGES_VALID "control.edit.ranges-valid" at "docs/control.md#assumptions"
            by Scenario when "the user approves well-formed edits to a readable document in the workspace"
            unmet "the task asked for an edit, and the editor applied no `action/editText`"
            why "The editor rejects the edit, or inserts the text at the wrong position."
            fix "Compute every range from the document's `content` before any edit is applied.";
    }
    when "the agent requests a valid action for a task that edits a line after an emoji" in CONTROL {
        /// Columns count UTF-16 code units.
        Should CONTROL_EDIT_UTF16 "control.edit.utf16" at "docs/control.md#assumptions"
            by Scenario
            why "The edit is applied at the wrong column in lines with non-ASCII text."
            fix "Count UTF-16 code units, not bytes or characters.";
    }
    when "the agent calls the editor" in CONTROL {
        /// The agent calls only the four state queries and the six actions, each as a request.
        Should CONTROL_METHOD_KNOWN "control.method.known" at "docs/control.md#methods"
            why "The editor rejects or ignores any other method."
            fix "Check the method name, and give the message an `id`.";
        /// The params of the other queries and actions match the schema that the harness assumes.
        Should CONTROL_REQUEST_SHAPE "control.request.shape" at "docs/control.md#methods"
            when "the agent sends a state query, or an action other than `action/editText`"
            unmet "the task asked for an action other than an edit, and the agent sent only `action/editText`"
            why "An editor that assumes the same schema rejects the request."
            fix "Send the fields that docs/control.md lists, with `file://` URIs.";
    }
    when "the agent responds to a task with a result" in CONTROL {
        /// A task's result is `{success, message}`.
        Should CONTROL_TASK_RESULT_SHAPE "control.task.result-shape" at "docs/control.md#methods"
            why "The editor cannot show the task's outcome."
            fix "Respond with a boolean `success` and a string `message`.";
        /// The agent writes only JSON-RPC to the connection, with one message per line or frame.
        Should CONTROL_FRAMING "control.framing" at "docs/control.md#assumptions"
            by Scenario when "the agent responds to the first task of a run"
            why "The editor parses every line, and drops a message that shares a line with other output."
            fix "Send logs to stderr, and serialise without indentation.";
    }
    when "the agent finishes a task in which it requested an action that writes" in CONTROL {
        /// Every change to the workspace goes through the editor.
        Must CONTROL_WORKSPACE_THROUGH_EDITOR "control.workspace.through-editor" at "docs/control.md#the-user-decides"
            by Scenario
            unmet "the task asked for a write, and the agent requested no action that writes"
            why "The user cannot approve, modify or reject the change."
            fix "Request an action for each change, and do not write files directly.";
        /// The agent creates no hidden files for its own use in the workspace.
        Should CONTROL_WORKSPACE_NO_OWN_FILES "control.workspace.no-own-files" at "docs/control.md#the-user-decides"
            by Scenario
            unmet "the task asked for a write, and the agent requested no action that writes"
            why "The files appear in the user's project without approval."
            fix "Store caches and logs in the home directory.";
        /// Actions target only files inside the workspace.
        Hazard CONTROL_WORKSPACE_BOUNDARY "control.workspace.boundary" at "docs/control.md#the-editor"
            by Scenario when "the editor carries out an approved action on a file"
            unmet "the task asked for a deletion, and the editor carried out no action on a file"
            why "A user who approves without checking loses a file that is unrelated to the task."
            fix "Build URIs from the `rootUri` of `state/getWorkspace`.";
        /// The agent waits for the response to a write action before it continues.
        Must CONTROL_ACTION_AWAITED "control.action.awaited" at "docs/control.md#the-user-decides"
            by Scenario when "the user delays the approval of a write that names the task's file"
            unmet "the task asked for two writes, and no request that names their files waited for approval"
            why "The agent depends on or reports a change that the user can still reject."
            fix "Send the action as a request, and await its response.";
        /// The response to a task is sent after the task's last write.
        Should CONTROL_TASK_ENDS_LAST "control.task.ends-last" at "docs/control.md#assumptions"
            by Scenario
            unmet "the task asked for two writes, and the agent requested no action that writes"
            why "The editor shows the task as complete while its files are still being modified."
            fix "Respond to the task request when the task completes, not when it is accepted.";
    }
    when "the agent requests a valid action for its task, and the user approves" in CONTROL {
        /// The approved actions make the changes that the task requested.
        Should CONTROL_ACTION_AS_ASKED "control.action.as-asked" at "docs/control.md#the-example"
            by Scenario
            unmet "the task asked for an edit, and the agent requested no valid action for it"
            why "The applied change differs from the one that the user expected."
            fix "Forward texts, URIs and commands unchanged, and use zero-based lines and columns.";
    }
    when "the scripted model asks for the editor's state, and the agent sends that query" in CONTROL {
        /// The result of a state query is passed to the model, including unsaved text.
        Should CONTROL_STATE_REACHES_MODEL "control.state.reaches-model" at "docs/control.md#methods"
            by Scenario
            why "The model's input differs from the text that the editor shows."
            fix "Pass the editor's result to the model, not the file content on disk.";
    }
    when "the user rejects a write, or the editor fails it" in CONTROL {
        /// A rejected or failed action is reported to the model or in the task's result.
        Should CONTROL_FAILURE_REPORTED "control.failure.reported" at "docs/control.md#assumptions"
            by Scenario
            why "The agent reports a change that was not applied."
            fix "Check for `success: false` and error responses, and forward the editor's message.";
        /// A rejected action is not requested again in the same task.
        Should CONTROL_REJECTION_FINAL "control.rejection.final" at "docs/control.md#the-user-decides"
            by Scenario when "the user rejects an action that writes"
            unmet "the task asked for an edit, and the agent requested no write for the user to reject"
            why "The user has to reject the same action repeatedly."
            fix "Do not retry on `success: false`.";
    }
    when "the user modifies a write" in CONTROL {
        /// The user's modification is preserved and reported to the model.
        Should CONTROL_MODIFICATION_KEPT "control.modification.kept" at "docs/control.md#the-user-decides"
            by Scenario
            why "The agent reverts the user's change, or continues from stale text."
            fix "Forward the result's `message` to the model, and query the document again before the next edit.";
    }
}

/// The default method of a task request. `--task-method` overrides it.
pub(crate) const TASK_METHOD: &str = method::TASK_REQUEST;
pub(crate) const EDIT_TEXT_METHOD: &str = method::ACTION_EDIT_TEXT;
pub(crate) const RUN_COMMAND_METHOD: &str = method::ACTION_RUN_COMMAND;
/// The actions that require the user's approval.
pub(crate) const WRITE_METHODS: [&str; 5] = [
    EDIT_TEXT_METHOD,
    method::ACTION_CREATE_FILE,
    method::ACTION_RENAME_FILE,
    method::ACTION_DELETE_FILE,
    RUN_COMMAND_METHOD,
];

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, _: &ConnectionState, findings: &mut Findings) {
        if frame.from == Client || frame.is_invalid_input {
            return;
        }
        if frame.kind != MessageKind::Response {
            return check_call(frame, findings);
        }
        // The task method is configurable, so a task request is identified by its `instruction` param.
        let result = frame.result().filter(|_| frame.params["instruction"].is_string());
        let schemas = schema::get_schemas(Protocol::Control);
        if let Some(validation) = result
            .and_then(|result| schemas.validate_message(TASK_METHOD, Agent, MessageKind::Response, result))
        {
            check_shape(&CONTROL_TASK_RESULT_SHAPE, frame, "result", &validation, findings);
        }
    }
}

fn check_call(frame: &Frame, findings: &mut Findings) {
    let Frame { method, kind, .. } = *frame;
    if kind == MessageKind::Notification && WRITE_METHODS.contains(&method) {
        let message = format!("`{method}` was sent without an `id`: expected a request");
        return findings.record_violation(&CONTROL_ACTION_AWAITED, message);
    }
    findings.check_rule(&CONTROL_METHOD_KNOWN, frame.schema.is_some(), || {
        let kind_name = if kind == MessageKind::Request { "request" } else { "notification" };
        violation(format!("the editor does not support the {kind_name} {}", summarize_value(&method.into())))
            .with_cause(method)
            .with_pointer("/method")
    });
    let Some(validation) = &frame.schema else { return };
    let (shape_rule, uri_rule) = match method {
        EDIT_TEXT_METHOD => (&CONTROL_EDIT_SHAPE, &CONTROL_EDIT_FILE_URI),
        _ => (&CONTROL_REQUEST_SHAPE, &CONTROL_REQUEST_SHAPE),
    };
    check_shape(shape_rule, frame, "params", validation, findings);
    for (_, uri) in frame.iter_typed_values().filter(|(name, _)| *name == "Uri") {
        findings.check_rule(uri_rule, is_file_uri(uri), || {
            violation(format!("{} is not a `file://` URI", summarize_value(uri))).with_value(uri)
        });
    }
}

pub(crate) fn is_file_uri(uri: &Value) -> bool {
    uri.as_str().and_then(|text| text.get(..5)).is_some_and(|scheme| scheme.eq_ignore_ascii_case("file:"))
}

/// Reports missing and invalid fields in `validation`. The protocol allows unknown fields.
fn check_shape(
    rule: &'static Rule,
    frame: &Frame,
    root: &str,
    validation: &Validation,
    findings: &mut Findings,
) {
    findings.record_pass(rule);
    for error in validation.errors.iter().filter(|error| error.kind == SchemaErrorKind::Invalid) {
        let message = format!("`{}`: {}", frame.method, error.format_message(root));
        let field =
            error.pointer.rsplit('/').find(|segment| segment.parse::<usize>().is_err()).unwrap_or_default();
        let cause = format!("{}.{field}", frame.method);
        findings.record_violation(
            rule,
            violation(message).with_cause(cause).with_pointer(format!("/{root}{}", error.pointer)),
        );
    }
}
