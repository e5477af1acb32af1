//! Handles the agent's requests during one task, in order, and checks the rules that need the editor's state.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::editor_state::{ActionError, ApprovalPolicy, EditorState, SHOW_MESSAGE};
use crate::judge::Message;
use crate::judge::rules::*;
use crate::model::{Action, EditorCall, Script};
use crate::protocol::{MessageKind, Party, error_code};
use crate::scenario::{Answer, Editor};
use crate::schema::{SchemaErrorKind, Validation};
use crate::transcript::Seq;
use crate::{Protocol, schema};

/// Limits the requests handled per poll, so that a request flood cannot prevent a timeout.
const MAX_REQUESTS_PER_POLL: usize = 16;

/// The agent's requests during one task, and their outcomes.
#[derive(Default)]
pub(super) struct TaskLog {
    /// The requests that the editor has responded to.
    pub requests: Vec<Arc<Message>>,
    /// The editor rejected a request that violates a rule. The resulting failures are not separate findings.
    pub has_invalid_request: bool,
    pub has_modified_write: bool,
    /// The agent sent a success response to the task before requesting the scripted action.
    pub has_early_response: bool,
    /// The agent changed a file directly, not through the editor.
    pub has_direct_write: bool,
}

impl TaskLog {
    pub fn writes(&self) -> impl Iterator<Item = &Arc<Message>> {
        self.requests.iter().filter(|request| is_write(request))
    }
}

pub(super) struct TaskHandler<'s> {
    pub log: TaskLog,
    pub state: &'s mut EditorState,
    editor: Editor,
    script: &'s Script,
    /// The sequence number of the task request.
    task_seq: Seq,
    /// When the approval delay of the first write started.
    approval_started_at: Option<Instant>,
    /// The terminal of the running command, which blocks the oldest pending request.
    running_terminal: Option<Value>,
}

impl<'s> TaskHandler<'s> {
    pub fn new(state: &'s mut EditorState, script: &'s Script, task_seq: Seq) -> Self {
        let editor = state.editor.clone();
        Self {
            log: TaskLog::default(),
            state,
            editor,
            script,
            task_seq,
            approval_started_at: None,
            running_terminal: None,
        }
    }

    /// Responds to pending requests until one blocks. Returns true if none is still pending.
    pub fn handle_pending_requests(&mut self) -> bool {
        for deferred in self.editor.list_deferred_requests().into_iter().take(MAX_REQUESTS_PER_POLL) {
            self.editor.set_evidence([deferred.request.seq]);
            let Some(answer) = self.handle_request(&deferred.request) else { return false };
            self.editor.connection().respond_to_deferred(&deferred.request, &answer);
            self.log.requests.push(deferred.request);
        }
        self.editor.list_deferred_requests().is_empty()
    }

    /// Whether the task's response arrived before the agent requested the scripted action.
    pub fn has_early_response(&self) -> bool {
        let response_seq =
            self.editor.connection().find_response(self.task_seq).map_or(0, |response| response.seq);
        let mut earlier_requests = self.log.requests.iter().filter(|request| request.seq < response_seq);
        match self.script.actions().next() {
            None => false,
            Some(Action::Editor(EditorCall::Query(_))) => earlier_requests.next().is_none(),
            Some(_) => !earlier_requests.any(|request| request.method().starts_with("action/")),
        }
    }

    /// Records a violation for each file that changed without a request to the editor.
    pub fn check_direct_writes(&mut self) {
        let files = &mut self.state.files;
        for (path, change_kind) in files.take_changes() {
            let is_hidden = files.is_hidden(&path);
            let rule =
                if is_hidden { &CONTROL_WORKSPACE_NO_OWN_FILES } else { &CONTROL_WORKSPACE_THROUGH_EDITOR };
            let name = path.strip_prefix(&files.root).unwrap_or(&path).display();
            self.editor.expect(
                rule,
                false,
                format!("{name} was {change_kind} directly, not through the editor"),
            );
            self.log.has_direct_write |= !is_hidden;
        }
    }

    /// Returns the response to `request`, or `None` during the approval delay or while a command runs.
    fn handle_request(&mut self, request: &Message) -> Option<Answer> {
        let method = request.method();
        let params = request.params();
        if !is_well_formed(request) {
            self.log.has_invalid_request = true;
            return Some(Answer::Error(error_code::INVALID_PARAMS, "Invalid params"));
        }
        if method == SHOW_MESSAGE {
            self.state.shown_messages.extend(params["message"].as_str().map(str::to_owned));
            return Some(build_action_result(true, "The message was shown."));
        }
        if !is_write(request) {
            return Some(Answer::Result(self.state.build_query_result(method, params)));
        }
        if self.running_terminal.is_some() {
            return self.poll_command_result();
        }
        let is_first = self.log.writes().next().is_none();
        if is_first {
            if self.approval_started_at.get_or_insert_with(Instant::now).elapsed() < self.state.approval_delay
            {
                return None;
            }
            self.expect_response_awaited(request);
        }
        self.check_direct_writes();
        let mut modified = params.clone();
        match self.state.approval_policy {
            ApprovalPolicy::Modify(modify) if is_first => modify(&mut modified),
            ApprovalPolicy::Approve | ApprovalPolicy::Modify(_) => {}
            ApprovalPolicy::Reject => {
                let is_repeated =
                    self.log.writes().any(|write| write.method() == method && write.params() == params);
                self.editor.expect(
                    &CONTROL_REJECTION_FINAL,
                    !is_repeated,
                    format!("the agent repeated `{method}` with the same params after the user rejected it"),
                );
                return Some(build_action_result(false, "The user rejected the action."));
            }
            ApprovalPolicy::Fail => {
                return Some(Answer::Error(error_code::INTERNAL_ERROR, "The editor failed to ask its user"));
            }
        }
        if modified == *params {
            return self.execute_action(method, params, "The user approved the action.");
        }
        self.log.has_modified_write = true;
        self.execute_action(method, &modified, &format!("The user modified the action, to {modified}"))
    }

    fn execute_action(&mut self, method: &str, params: &Value, message: &str) -> Option<Answer> {
        let outcome = if method == RUN_COMMAND_METHOD {
            self.start_command(params)
        } else {
            self.state.apply_file_action(method, params)
        };
        match outcome {
            Ok(()) if method == RUN_COMMAND_METHOD => None,
            Ok(()) => {
                self.editor.expect(&CONTROL_WORKSPACE_BOUNDARY, true, "");
                Some(build_action_result(true, message))
            }
            Err(ActionError(reason, rule)) => {
                if let Some(rule) = rule {
                    self.editor.expect(rule, false, &reason);
                }
                self.log.has_invalid_request |= rule.is_some();
                Some(build_action_result(false, &format!("The editor refused the action: {reason}.")))
            }
        }
    }

    fn start_command(&mut self, params: &Value) -> Result<(), ActionError> {
        let command_line = params["command"].as_str().unwrap_or_default().trim();
        // A tool that takes an argument list receives the scripted command line after `sh -c`.
        let arguments = shlex::split(command_line).unwrap_or_default();
        let is_scripted_command = |action: &Action| match action {
            Action::Run(line) => line == command_line || arguments == ["sh", "-c", line],
            _ => false,
        };
        if !self.script.actions().any(is_scripted_command) {
            let rule = Some(&CONTROL_ACTION_AS_ASKED).filter(|_| self.editor.is_scripted());
            return Err(ActionError("the task did not ask for this command".to_owned(), rule));
        }
        let command = json!({"command": command_line});
        let root = &self.state.files.root;
        let terminal = self
            .editor
            .connection()
            .with_handler(|handler| handler.terminals.create_terminal(&command, Some(root)));
        self.running_terminal = Some(terminal.map_err(|(_, reason)| ActionError(reason, None))?);
        Ok(())
    }

    fn poll_command_result(&mut self) -> Option<Answer> {
        let terminal = self.running_terminal.as_ref()?;
        let connection = self.editor.connection();
        let state = connection.with_handler(|handler| handler.terminals.read_output(terminal)).ok()?;
        let exit_code = &state.get("exitStatus")?["exitCode"];
        _ = connection.with_handler(|handler| handler.terminals.release_terminal(terminal));
        self.running_terminal = None;
        // The editor ran the command, so its file changes are not violations.
        self.state.files.take_changes();
        let output = state["output"].as_str().unwrap_or_default();
        self.state.terminal_output += output;
        Some(build_action_result(
            exit_code == 0,
            &format!("The command exited with {exit_code}, and printed:\n{output}"),
        ))
    }

    /// Expects the agent to wait for the response to `request`, which is still pending. The agent may send
    /// independent requests concurrently, or fail the task.
    fn expect_response_awaited(&self, request: &Message) {
        // If the agent continues after its response, the request may belong to an earlier task.
        if self.editor.observations().smoke_test.get().is_some_and(|smoke_test| !smoke_test.accepted_prompt) {
            return;
        }
        let contains_target = |message: &Message, target: &str| message.params().to_string().contains(target);
        let mut targets =
            self.script.actions().map(Action::get_target_text).filter(|target| !target.is_empty());
        let Some(target) = targets.find(|target| contains_target(request, target)) else { return };
        let depends_on_request = |later: &Arc<Message>| match later.request_seq {
            Some(request_seq) => request_seq == self.task_seq && later.value["result"]["success"] == true,
            None => is_write(later) && later.method() != request.method() && contains_target(later, &target),
        };
        let dependent =
            self.editor.connection().list_messages_after(request.seq).into_iter().find(depends_on_request);
        let description = match dependent.as_ref().map(|message| message.method()) {
            None | Some("") => "responded to the task with `success: true`".to_owned(),
            Some(method) => format!("sent `{method}` for the same file"),
        };
        self.editor
            .set_evidence([request.seq].into_iter().chain(dependent.as_ref().map(|message| message.seq)));
        let message = format!("the agent {description} while `{}` was pending approval", request.method());
        self.editor.expect(&CONTROL_ACTION_AWAITED, dependent.is_none(), message);
        self.editor.set_evidence([request.seq]);
    }
}

fn is_write(request: &Message) -> bool {
    WRITE_METHODS.contains(&request.method())
}

fn is_well_formed(request: &Message) -> bool {
    // JSON-RPC allows a request to omit `params`.
    let empty_params = json!({});
    let params = if request.params().is_null() { &empty_params } else { request.params() };
    let validation = schema::get_schemas(Protocol::Control).validate_message(
        request.method(),
        Party::Agent,
        MessageKind::Request,
        params,
    );
    validation.is_some_and(|Validation { errors: flaws, typed_values: parts, .. }| {
        flaws.iter().all(|error| error.kind != SchemaErrorKind::Invalid)
            && parts.iter().all(|typed| typed.name != "Uri" || is_file_uri(typed.value))
    })
}

fn build_action_result(success: bool, message: &str) -> Answer {
    Answer::Result(json!({"success": success, "message": message}))
}
