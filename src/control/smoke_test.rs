//! The smoke test: the first task of `run` or `doctor`.

use super::task::get_task_method;
use super::{ApprovalPolicy, EditorState, Task};
use crate::diagnosis::output::{AUTH_FIX, contains_auth_error};
use crate::diagnosis::{Diagnosis, startup};
use crate::launch::SmokeTestResult;
use crate::scenario::ScenarioError;
use crate::scenario::prelude::*;
use crate::util::text::summarize_value;
use crate::verdict::{Cause, Reason};

/// Builds the first scenario of every run. A failure that would affect all other scenarios ends the run here.
pub(crate) fn build_scenario() -> Scenario {
    scenario!(document_a_function: CONTROL_ACTION_AS_ASKED, CONTROL_EDIT_SHAPE, CONTROL_FRAMING)
        .with_protocol(Protocol::Control)
}

async fn document_a_function(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let task = require_task_accepted(&editor, state.run_jsdoc_task().await).await?;
    if editor.is_scripted() && editor.list_model_requests().is_empty() {
        let message = format!(
            "{}, and {}",
            task.reply.describe(),
            editor.environment().model.describe_missing_requests()
        );
        return Err(ScenarioError::Incomplete(Reason::ModelUnreached, message));
    }
    if task.log.writes().next().is_none() && !task.log.has_direct_write {
        return Err(diagnose_missing_edit(&task).into());
    }
    let smoke_test_result = SmokeTestResult {
        handshake: Value::Null,
        model_request: editor.list_model_requests().pop(),
        accepted_prompt: !task.log.has_early_response,
        may_be_remote: false,
        can_access_scratch: true,
    };
    _ = editor.observations().smoke_test.set(smoke_test_result);

    // An invalid request and a write that bypasses the editor are reported under their own rules.
    if task.require_script_executed().is_ok() && !task.log.has_invalid_request && !task.log.has_direct_write {
        let failure_message = "math.js is not a JSDoc comment followed by the unchanged function";
        editor.expect(&CONTROL_ACTION_AS_ASKED, state.has_jsdoc_comment(), failure_message);
    }
    let (raw_output, _) = editor.connection().raw_output();
    // An unterminated line may be the start of a valid message.
    let line = raw_output.split_inclusive('\n').find(|line| line.ends_with('\n') && !line.trim().is_empty());
    editor.set_evidence([]);
    let quoted = summarize_value(&line.map(str::trim_end).into());
    editor.expect(
        &CONTROL_FRAMING,
        line.is_none(),
        format!("the agent wrote {quoted}, which is not a complete JSON-RPC message"),
    );
    task.require_script_executed()
}

/// Runs a task that requires no action, and rejects any write. Returns a diagnosis as the error.
pub(crate) async fn run_probe_task(editor: &Editor) -> Outcome<Reply> {
    let mut state = EditorState::new(editor)?;
    state.approval_policy = ApprovalPolicy::Reject;
    require_task_accepted(editor, state.run_text_task().await).await.map(|task| task.reply)
}

/// Converts an error response, a timeout or an exit during the first `task` into a launch diagnosis.
async fn require_task_accepted(editor: &Editor, task: Outcome<Task>) -> Outcome<Task> {
    if editor.list_received_messages().iter().any(|message| message.method() == get_task_method(editor)) {
        let fix = "Launch an agent, with the flag that makes it accept tasks.";
        return Err(Diagnosis::new(
            Cause::WrongFlag,
            "the program echoes the task request, so it is not an agent",
            fix,
        )
        .into());
    }
    let diagnosis = match task {
        Ok(task) if task.reply.is_ok() || editor.has_control_calls() => return Ok(task),
        Ok(task) => diagnose_error_response(editor, &task.reply),
        Err(
            ScenarioError::Skipped(timeout_message) | ScenarioError::Failed { message: timeout_message, .. },
        ) => diagnose_timeout(editor, timeout_message),
        Err(ScenarioError::Incomplete(Reason::Timeout, timeout_message)) => {
            diagnose_timeout(editor, timeout_message)
        }
        Err(other) => return Err(other),
    };
    Err(editor.detect_client_protocol().await.unwrap_or(diagnosis).into())
}

fn diagnose_error_response(editor: &Editor, reply: &Reply) -> Diagnosis {
    let error = reply.error().to_string();
    let (cause, fix) = match reply.error_code() {
        Some(error_code::METHOD_NOT_FOUND) => {
            (Cause::WrongFlag, "Set --task-method to the agent's method for tasks.")
        }
        Some(error_code::INVALID_PARAMS) => {
            (Cause::WrongFlag, "Make the agent read a task's text from `params.instruction`.")
        }
        _ if contains_auth_error(&error) => (Cause::Auth, AUTH_FIX),
        _ => (
            Cause::Backend,
            "Check the agent's model setting, and that --task-method names the method for tasks.",
        ),
    };
    let diagnosis = Diagnosis::new(cause, reply.describe(), fix).with_evidence("error", [error]);
    startup::collect_output(&editor.connection()).add_evidence_to(diagnosis)
}

fn diagnose_timeout(editor: &Editor, timeout_message: String) -> Diagnosis {
    let mut diagnosis = editor.diagnose_missing_response(get_task_method(editor), timeout_message);
    if diagnosis.cause == Cause::SilentHang
        && editor.list_received_messages().is_empty()
        && editor.list_model_requests().is_empty()
    {
        let timeout_seconds = editor.config().startup_timeout.max(editor.timeout()).as_secs_f32();
        diagnosis.message = format!("no message within {timeout_seconds} s of `{}`", get_task_method(editor));
        diagnosis.fix = "If the agent starts slowly, increase --startup-timeout. Otherwise check --task-method, and that the agent flushes each message as one line.".to_owned();
    }
    diagnosis
}

/// Diagnoses a `task` without a write request. Otherwise the run would pass without exercising the rules.
fn diagnose_missing_edit(task: &Task) -> Diagnosis {
    let (reason, fix) = match task.require_script_executed() {
        Err(ScenarioError::Skipped(reason)) => (
            reason,
            "Offer the model a tool to edit text, as docs/control.md describes, or use --model live.",
        ),
        _ => (
            task.reply.describe(),
            "The task is to document `add` in math.js; the agent must do that through `action/editText`.",
        ),
    };
    Diagnosis::new(Cause::Backend, format!("the agent requested no edit: {reason}"), fix)
        .with_evidence("result", [task.reply.result().to_string()])
}
