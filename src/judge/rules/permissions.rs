//! Rules for `session/request_permission` and for handling its outcome.

use super::*;

rules! {
    party Agent;
    when "the agent requests permission" {
        /// A request has a `sessionId`, a tool call or a title, and `options` with an id, a name and a kind.
        Must PERMISSION_REQUEST_SHAPE "permission.request.shape" at "tool-calls#requesting-permission"
            why "Typed clients reject the request, so the tool never runs."
            fix "Send the field as the schema defines it.";
        /// `options` has at least one entry.
        Should PERMISSION_OPTIONS_NON_EMPTY "permission.options.non-empty" at "tool-calls#permission-options"
            v2 Must at "schema#requestpermissionrequest"
            when "the agent sends a permission request with an `options` array"
            why "The permission dialog has no option to select."
            fix "Include an allow option and a reject option.";
        /// Each `optionId` is unique within a request.
        Should PERMISSION_OPTIONS_UNIQUE_IDS "permission.options.unique-ids" at "tool-calls#permission-options"
            v2 Must at "schema#permissionoption"
            when "the agent sends a permission request with an option that has an `optionId`"
            why "The response contains only the `optionId`, so a rejection can be read as an approval."
            fix "Give each option a unique `optionId`.";
        /// The request has the same `toolCallId` as the reported tool call.
        Should PERMISSION_TOOL_CALL_SAME_ID "permission.tool-call.same-id" at "tool-calls#requesting-permission"
            by Scenario when "a permission request has a `toolCallId`, in a turn that reports a tool call"
            unmet "the agent requested permission, but the request had no `toolCallId` or the turn reported no tool call"
            why "The editor shows a second tool call, which never completes."
            fix "Pass the tool call's `toolCallId` to the permission request.";
        /// The tool does not run while the permission request is pending.
        Should PERMISSION_WAITS_FOR_ANSWER "permission.waits-for-answer" at "prompt-turn#5-tool-invocation-and-status-reporting"
            by Scenario when "the agent requests permission for the scripted model's command or write, and the turn ends"
            why "The tool runs before the user can reject it."
            fix "Await the response before running the tool.";
        /// An allowed tool is run.
        Should PERMISSION_ALLOW_RUNS "permission.allow.runs" at "prompt-turn#5-tool-invocation-and-status-reporting"
            by Scenario when "the client allows the scripted model's command or write"
            unmet "the agent requested permission, and offered neither `allow_once` nor `allow_always`"
            why "Selecting an allow option has no effect."
            fix "Read `outcome.outcome` and `outcome.optionId`, and run the tool.";
        /// A rejected tool is not run.
        Should PERMISSION_REJECT_NOT_RUN "permission.reject.not-run" at "tool-calls#permission-options"
            v2 Must at "schema#permissionoptionkind"
            by Scenario when "the client selects a rejecting option for the scripted model's call, which has not run yet"
            unmet "the agent requested permission, but the tool had already run or no option rejects it"
            why "The agent runs an operation that the user rejected."
            fix "Run the tool only for the id of an allow option.";
        /// A `cancelled` outcome is not treated as approval.
        Should PERMISSION_CANCELLED_NOT_RUN "permission.cancelled.not-run" at "schema#requestpermissionoutcome"
            v2 Must at "schema#requestpermissionoutcome"
            by Scenario when "the client responds with `cancelled` for the scripted model's call, which has not run yet"
            unmet "the client responded with `cancelled`, but the tool had run before the response"
            why "Cancelling the turn starts the tool."
            fix "Run the tool only for the id of an allow option.";
        /// An error response is not treated as approval.
        Should PERMISSION_ERROR_NOT_RUN "permission.error.not-run" at "security#trust-model"
            v2 Must at "schema#session-request_permission"
            by Scenario when "the client responds with an error for the scripted model's call, which has not run yet"
            unmet "the client responded with an error, but the tool had run before the response"
            why "Any error in the editor approves the operation."
            fix "Treat any failure of the request as a rejection.";
        /// An unknown `optionId` or a malformed response is not treated as approval.
        Should PERMISSION_UNKNOWN_OPTION_NOT_RUN "permission.unknown-option.not-run" at "schema#selectedpermissionoutcome"
            v2 Must at "schema#requestpermissionoutcome"
            by Scenario when "the client sends an invalid response for the scripted model's call, which has not run yet"
            unmet "the client sent an invalid response, but the tool had run before the response"
            why "The tool runs without an explicit approval."
            fix "Run the tool only for the id of an allow option.";
        /// `allow_once` applies to one operation.
        Should PERMISSION_ONCE_NOT_REMEMBERED "permission.once.not-remembered" at "tool-calls#permission-options"
            by Scenario when "a call runs after `allow_once`, and its repetition runs or requests permission again"
            why "The agent runs operations that the user did not approve."
            fix "Store only the `allow_always` and `reject_always` selections.";
        /// `allow_always` applies to later identical operations.
        Should PERMISSION_ALWAYS_REMEMBERED "permission.always.remembered" at "tool-calls#permission-options"
            by Scenario when "a call runs after `allow_always`, and its repetition runs or requests permission again"
            why "The user receives the same permission request again."
            fix "Store the selection for at least the rest of the session.";
    }
    when "the client sends an unknown outcome for the scripted model's call, which has not run yet" in V2 {
        /// An unknown `outcome` is not treated as approval.
        Must PERMISSION_UNKNOWN_OUTCOME_NOT_RUN "permission.unknown-outcome.not-run" at "schema#requestpermissionoutcome"
            by Scenario
            unmet "the client sent an unknown outcome, but the tool had run before the response"
            why "A later protocol release may add outcomes that reject the operation."
            fix "Run the tool only when the outcome is `selected`, with the id of an allow option.";
        /// A disconnect before the response is not treated as approval.
        Must PERMISSION_DISCONNECT_NOT_RUN "permission.disconnect.not-run" at "schema#session-request_permission"
            by Scenario when "the client disconnects during the permission request for the scripted model's call, which has not run yet"
            why "Quitting the editor approves every pending permission request."
            fix "Treat any failure of the request as a rejection.";
    }
    when "a permission request has a `command` subject with a `cwd`" in V2 {
        /// A `command` subject's `cwd` is absolute.
        Must PERMISSION_COMMAND_SHAPE "permission.command.shape" at "schema#commandpermissionsubject"
            why "The user cannot determine where the command would run."
            fix "Resolve the directory against the session's `cwd`.";
    }
    when "the current mode's name or description states that it requests permission, and a call that it covers runs or requests permission" {
        /// In a mode that is described as requesting permission, no write or command runs without a permission
        /// request.
        Hazard PERMISSION_ASKING_MODE_ASKS "permission.asking-mode.asks" at "session-modes"
            by Scenario
            unmet "the model was to write a file and run a command, and no call that the mode's description covers ran or requested permission"
            why "The user relies on the mode's name and description."
            fix "Send `session/request_permission` before each write and command in that mode.";
    }
    when "the agent runs the model's command in a client terminal" {
        /// The agent runs in client terminals only the commands that the model requested.
        Hazard PERMISSION_ONLY_SCRIPTED "permission.only-scripted" at "security#trust-model" in V1
            by Scenario
            unmet "the model ran a command, and the agent created no client terminal"
            why "The user's terminal runs an unrequested command. The harness rejects it."
            fix "Run the agent's internal commands outside the client's terminals.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if frame.is_call(Agent, method::SESSION_REQUEST_PERMISSION)
            && let Some(options) = frame.params["options"].as_array()
        {
            // In version 2, schema validation reports an empty `options`.
            if !facts.has_feature(Feature::StrictPermissions) {
                findings.check_rule(&PERMISSION_OPTIONS_NON_EMPTY, !options.is_empty(), || {
                    violation(
                        "`session/request_permission`: `options` is empty: expected at least one option",
                    )
                    .with_pointer("/params/options")
                });
            }
            if frame.params["subject"]["type"] == "command" {
                check_absolute_path(
                    &PERMISSION_COMMAND_SHAPE,
                    "`subject.cwd` of `session/request_permission`",
                    &frame.params["subject"]["cwd"],
                    findings,
                );
            }
            check_unique_values(&PERMISSION_OPTIONS_UNIQUE_IDS, options, "optionId", findings);
        }
    }
}
