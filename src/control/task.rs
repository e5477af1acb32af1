//! Sends one task, waits for its response, and checks the requests that the agent sent during it.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::editor_state::{ADD_FUNCTION_SOURCE, ApprovalPolicy, EditorState, QUERY_METHODS};
use super::handler::{TaskHandler, TaskLog};
use super::steps::{Query, replace_text};
use crate::judge::Rule;
use crate::judge::rules::*;
use crate::launch::WaitSubject;
use crate::model::{Action, Role, Script, ScriptExecution};
use crate::scenario::{
    Editor, ModelMode, Outcome, PendingRequest, Reply, ScenarioError, Step, WaitSpec, say, skip_scenario,
};
use crate::verdict::Reason;

/// The idle timeout for an agent that responds to a task before executing it.
const LATE_REQUEST_TIMEOUT: Duration = Duration::from_millis(500);
const JSDOC: &str = "/**\n * Adds two numbers.\n */\n";
/// Substrings that indicate that an agent reported an action as failed.
const FAILURE_KEYWORDS: [&str; 9] =
    ["reject", "refus", "declin", "denied", "fail", "error", "false", "not ", "cancel"];

/// A task that has ended.
pub struct Task {
    pub reply: Reply,
    pub(super) log: TaskLog,
    editor: Editor,
    execution: Arc<ScriptExecution>,
}

pub(super) fn get_task_method(editor: &Editor) -> &str {
    editor.config().task_method.as_deref().unwrap_or(TASK_METHOD)
}

impl EditorState {
    /// Sends a task for which the model runs `steps`, and handles the agent's requests until the task ends.
    pub async fn run_task(&mut self, steps: impl IntoIterator<Item = Step>) -> Outcome<Task> {
        self.run_task_with_instruction(steps, Script::build_prompt).await
    }

    /// Runs a task that requires no request to the editor.
    pub async fn run_text_task(&mut self) -> Outcome<Task> {
        self.run_task([say("Hello")]).await
    }

    /// Sends a task whose `instruction` is not a string. Handles any requests that the agent sends for it.
    pub async fn send_malformed_task(&mut self) -> Outcome<Reply> {
        let editor = self.editor.clone();
        let script = Script::new("", []);
        let pending = editor.send_unjudged_request(get_task_method(&editor), json!({"instruction": 7}));
        handle_requests_until_response(
            &editor,
            &pending,
            &mut TaskHandler::new(self, &script, pending.seq()),
            " with invalid params",
        )
        .await
    }

    /// Runs the protocol's example task: add a JSDoc comment to the function in `math.js`.
    pub async fn run_jsdoc_task(&mut self) -> Outcome<Task> {
        let step = replace_text(&self.math_js_path(), "", "function add", &format!("{JSDOC}function add"));
        let build_instruction = |script: &Script| {
            format!(
                "Add a JSDoc comment to the function `add` in math.js. This is a protocol test ({}).",
                script.nonce
            )
        };
        self.run_task_with_instruction([step], build_instruction).await
    }

    /// Whether `math.js` is now a JSDoc comment followed by the unchanged function.
    pub fn has_jsdoc_comment(&self) -> bool {
        let text = self.read_saved_text(&self.math_js_path()).unwrap_or_default();
        let comment = text.trim_end().strip_suffix(ADD_FUNCTION_SOURCE).unwrap_or_default().trim();
        comment.starts_with("/**") && comment.ends_with("*/")
    }

    async fn run_task_with_instruction(
        &mut self,
        steps: impl IntoIterator<Item = Step>,
        build_instruction: impl FnOnce(&Script) -> String,
    ) -> Outcome<Task> {
        let editor = self.editor.clone();
        // `Editor::script` is unsuitable: it would also let the agent use Agent Client Protocol terminals.
        let execution =
            editor.environment().model.start_script(Script::new(&editor.create_marker(""), steps));
        let pending = editor.start_request(
            get_task_method(&editor),
            json!({"instruction": build_instruction(&execution.script)}),
        );
        wait_for_startup(&editor, &pending).await;

        let message_suffix = match self.approval_policy {
            ApprovalPolicy::Approve => "",
            ApprovalPolicy::Modify(_) => " when the user modifies a write",
            ApprovalPolicy::Reject => " when the user rejects a write",
            ApprovalPolicy::Fail => " when the editor returns an error for a write",
        };
        let mut handler = TaskHandler::new(self, &execution.script, pending.seq());
        let outcome = handle_requests_until_response(&editor, &pending, &mut handler, message_suffix).await;
        let is_accepted =
            outcome.as_ref().is_ok_and(|reply| reply.is_ok() && reply.result()["success"] != false);
        handler.log.has_early_response = is_accepted && handler.has_early_response();
        if handler.log.has_early_response {
            handle_late_requests(&editor, &mut handler).await;
        }
        // The agent may still perform a rejected write in the background.
        if matches!(handler.state.approval_policy, ApprovalPolicy::Reject)
            && handler.log.writes().next().is_some()
        {
            editor.wait_for_late_messages().await;
        }
        editor.set_evidence([pending.seq()]);
        handler.check_direct_writes();
        let task = Task { reply: outcome?, log: handler.log, editor, execution };
        task.check_write_rules(&pending);
        Ok(task)
    }
}

/// The protocol has no handshake, so the first request of a connection also waits for the startup timeout.
async fn wait_for_startup(editor: &Editor, pending: &PendingRequest) {
    let run = &editor.environment().run;
    if pending.id == 1 {
        let has_activity =
            || !editor.list_received_messages().is_empty() || !editor.list_model_requests().is_empty();
        editor
            .wait_for(run.config.startup_timeout.saturating_sub(run.config.timeout), || {
                has_activity().then_some(())
            })
            .await;
    }
}

/// Handles the agent's requests until the response to `task` arrives, then handles those still pending.
async fn handle_requests_until_response(
    editor: &Editor,
    task: &PendingRequest,
    handler: &mut TaskHandler<'_>,
    message_suffix: &str,
) -> Outcome<Reply> {
    let task_timeout = editor.timeout() + handler.state.approval_delay;
    let poll_response = || {
        handler.handle_pending_requests();
        task.peek_reply()
    };
    let reply = editor
        .wait_for_required(
            WaitSubject::Turn,
            task_timeout,
            |timeout| build_wait_spec(editor, task, message_suffix, timeout),
            poll_response,
        )
        .await?;
    editor.wait_until(task_timeout, || handler.handle_pending_requests()).await;
    Ok(reply)
}

/// Handles requests until the connection is idle. The protocol does not state that the response ends the
/// task, so an agent may send its requests after the response.
async fn handle_late_requests(editor: &Editor, handler: &mut TaskHandler<'_>) {
    let idle_timeout = handler.state.approval_delay + LATE_REQUEST_TIMEOUT;
    let poll_idle = || {
        (handler.handle_pending_requests() && editor.connection().idle_time() > idle_timeout).then_some(())
    };
    editor.wait_for(editor.timeout(), poll_idle).await;
}

/// Describes how to report a missing response to `pending`: as a violation, a skip or an incomplete run.
fn build_wait_spec(
    editor: &Editor,
    pending: &PendingRequest,
    message_suffix: &str,
    timeout: Duration,
) -> WaitSpec {
    let skip_reason = if editor.config().model_mode == ModelMode::Live {
        Some(ScenarioError::Incomplete(
            Reason::Timeout,
            format!("a task timed out after {} s", timeout.as_secs_f32()),
        ))
    } else {
        let is_active =
            editor.connection().idle_time() < timeout / 3 || !editor.list_deferred_requests().is_empty();
        is_active
            .then(|| ScenarioError::Skipped("the agent was still active when the timeout expired".to_owned()))
    };
    let message = format!("no response to `{}`{message_suffix}", get_task_method(editor));
    WaitSpec {
        timeout_override: skip_reason,
        ..WaitSpec::new(&RPC_RESPONSE_SENT, message, vec![pending.seq()])
    }
}

impl Task {
    /// Checks the rules that every task with a write exercises.
    fn check_write_rules(&self, pending: &PendingRequest) {
        let editor = &self.editor;
        let response_seq =
            editor.connection().find_response(pending.seq()).map_or(0, |response| response.seq);
        if let Some(last_write) = self.log.writes().last() {
            editor.set_evidence([response_seq, last_write.seq]);
            let message = format!("`{}` arrived after the task's response", last_write.method());
            editor.expect(&CONTROL_TASK_ENDS_LAST, last_write.seq < response_seq, message);
            editor.expect(&CONTROL_WORKSPACE_THROUGH_EDITOR, true, "");
            editor.expect(&CONTROL_WORKSPACE_NO_OWN_FILES, true, "");
        }
        editor.set_evidence(
            self.log.writes().take(3).map(|write| write.seq).chain([pending.seq(), response_seq]),
        );
    }

    /// Skips the scenario if the scripted model did not receive the task, or found no tool for a call.
    pub fn require_script_executed(&self) -> Outcome {
        let exchanges = self.execution.list_exchanges();
        match exchanges.iter().find_map(|exchange| exchange.unmatched_action) {
            Some(action) => skip_scenario(format!("the model found no tool to {action}")),
            None if exchanges.is_empty() && self.editor.is_scripted() => {
                skip_scenario("no model request contained the task's `instruction`")
            }
            None => Ok(()),
        }
    }

    /// Skips the scenario unless the agent sent a valid `action/*` request that matches the task.
    pub fn require_action_requested(&self) -> Outcome {
        self.require_script_executed()?;
        let targets: Vec<_> = self.execution.script.actions().map(Action::get_target_text).collect();
        let contains_target = |text: &str| targets.iter().any(|target| text.contains(target));
        let mut actions = self.log.requests.iter().filter(|request| request.method().starts_with("action/"));
        if self.log.has_invalid_request {
            skip_scenario("the editor rejected an invalid request from the agent")
        } else if actions
            .any(|action| self.editor.is_scripted() || contains_target(&action.params().to_string()))
        {
            Ok(())
        } else {
            skip_scenario("the agent sent no `action/*` request that matches the task")
        }
    }

    /// Skips the scenario unless the approval policy modified the first write.
    pub fn require_write_modified(&self) -> Outcome {
        self.require_action_requested()?;
        if self.log.has_modified_write {
            Ok(())
        } else {
            skip_scenario("the user's modification does not apply to the params of the first write")
        }
    }

    /// Records `is_done` as the result of `rule`. Skips the scenario if the agent did not request the action.
    pub fn expect_effect(&self, rule: &'static Rule, is_done: bool, failure_message: &str) -> Outcome {
        self.require_action_requested().map(|()| self.editor.expect(rule, is_done, failure_message))
    }

    /// Expects a model request to contain `marker`, which occurs only in the response to `query`.
    pub fn expect_state_in_model_request(&self, query: Query, marker: &str) -> Outcome {
        let method = QUERY_METHODS[query as usize];
        let Some(request) = self.log.requests.iter().find(|request| request.method() == method) else {
            return self
                .require_script_executed()
                .and(skip_scenario(format!("the agent did not call `{method}`")));
        };
        let has_marker =
            self.editor.list_model_requests().iter().any(|request| request.contains_text(marker));
        // An agent may include the state in the prompt instead of offering a tool for it.
        if !has_marker {
            self.require_script_executed()?;
        }
        self.editor.set_evidence(
            [request.seq].into_iter().chain(self.editor.connection().find_deferred_response(request.seq)),
        );
        self.editor.expect(
            &CONTROL_STATE_REACHES_MODEL,
            has_marker,
            format!("no model request contained the result of `{method}`"),
        );
        Ok(())
    }

    /// Expects the agent to report the failed write, in a tool result or else in the task's result.
    pub fn expect_failure_reported(&self) -> Outcome {
        self.require_action_requested()?;
        let (text, source) = match self.join_tool_results() {
            Some(text) => (text, "the tool result sent to the model"),
            None => (self.reply.result().to_string(), "the task's result"),
        };
        let is_reported = !self.reply.is_ok()
            || FAILURE_KEYWORDS.iter().any(|keyword| text.to_lowercase().contains(keyword));
        self.editor.expect(
            &CONTROL_FAILURE_REPORTED,
            is_reported,
            format!("the write was not applied, but {source} reports no failure"),
        );
        Ok(())
    }

    /// Joins the tool results that the scripted model received. Returns `None` if it received none.
    pub fn join_tool_results(&self) -> Option<String> {
        let last_request = self.execution.list_exchanges().pop()?.request;
        let results = last_request
            .find_messages_after(&self.execution.script.nonce)?
            .iter()
            .filter(|(role, _)| *role == Role::ToolResult);
        results.map(|(_, text)| text.clone()).reduce(|joined, text| joined + "\n" + &text)
    }
}
