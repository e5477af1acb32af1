//! Handles the agent's requests with conforming default responses, which a scenario can override.
//!
//! The handler permits and runs only scripted actions, and restricts file access to the session's roots.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};

use super::RpcError;
use super::files::Files;
use super::inbox::Inbox;
use super::terminals::Terminals;
use crate::Protocol;
use crate::judge::rules::{PERMISSION_ONLY_SCRIPTED, SESSION_ROOTS_BOUNDARY, select_response_rule};
use crate::judge::{Message, Rule};
use crate::protocol::error_code::{INVALID_PARAMS, METHOD_NOT_FOUND};
use crate::protocol::fields::get_permission_tool_call;
use crate::protocol::{Feature, method};
use crate::transcript::{Note, Seq};
use crate::transport::CommandSpec;
use crate::util::json;
use crate::util::json::get_items;
use crate::util::text::summarize_value;

/// The method of the agent's permission requests.
pub const PERMISSION: &str = method::SESSION_REQUEST_PERMISSION;
/// The number of recent messages that are searched for the updates of a tool call.
const RECENT_MESSAGE_COUNT: usize = 500;

/// How the editor responds to a request from the agent.
#[derive(Clone, Debug)]
pub enum Answer {
    /// Use the default response.
    Default,
    /// Defer the response until the scenario provides one.
    Defer,
    /// For a permission request: select the first option of this kind.
    Choose(&'static str),
    /// Like `Choose`, but after a cancellation, when the protocol requires the outcome `cancelled`.
    ChooseAfterCancel(&'static str),
    Result(Value),
    /// A result that deliberately violates the protocol's requirements for clients.
    OffContract(Value),
    Error(i64, &'static str),
}

pub(super) enum HandlerResult {
    Ready { outcome: Result<Value, RpcError>, off_contract: bool },
    Pending(BoxFuture<'static, Result<Value, RpcError>>),
    Deferred,
}

impl From<Result<Value, RpcError>> for HandlerResult {
    fn from(outcome: Result<Value, RpcError>) -> Self {
        Self::Ready { outcome, off_contract: false }
    }
}

pub struct RequestHandler {
    pub files: Files,
    pub terminals: Terminals,
    /// The file names and commands of this scenario's scripted actions, normalized by
    /// [`strip_non_alphanumeric`].
    targets: Vec<String>,
    /// Whether the agent uses the scripted model, so that any unscripted action originates in the agent.
    pub is_model_scripted: bool,
    /// False in protocol version 2, which has no `fs/*` or `terminal/*` methods.
    has_files_and_terminals: bool,
    /// Overrides of the default responses, by method.
    pub overrides: HashMap<&'static str, Answer>,
    pub deferred_requests: VecDeque<Arc<Message>>,
    /// Sessions whose turn was cancelled; their permission requests get the outcome `cancelled`.
    pub cancelled_sessions: HashSet<String>,
    /// The sequence numbers of permission requests for unscripted actions.
    unscripted_requests: HashSet<Seq>,
    notes: Vec<Note>,
}

impl RequestHandler {
    pub(super) fn new(command: CommandSpec, protocol: Protocol) -> Self {
        Self {
            files: Files::default(),
            terminals: Terminals::new(command),
            targets: Vec::new(),
            is_model_scripted: false,
            has_files_and_terminals: protocol.has(Feature::ClientFilesAndTerminals),
            overrides: HashMap::default(),
            deferred_requests: VecDeque::new(),
            cancelled_sessions: HashSet::default(),
            unscripted_requests: HashSet::default(),
            notes: Vec::new(),
        }
    }

    pub(super) fn reset(&mut self) {
        self.files = Files::default();
        self.terminals.kill_all();
        self.targets.clear();
        self.overrides.clear();
        self.deferred_requests.clear();
        self.unscripted_requests.clear();
        self.cancelled_sessions.clear();
    }

    /// Allows requests that contain one of `targets`, which are file names and commands.
    pub fn allow_targets(&mut self, targets: impl Iterator<Item = String>) {
        self.targets.extend(targets.map(|target| strip_non_alphanumeric(&target)));
    }

    /// Removes and returns the notes of the violations detected while handling requests.
    pub(super) fn take_notes(&mut self) -> Vec<Note> {
        std::mem::take(&mut self.notes)
    }

    /// Handles `request`. `inbox` has the agent's earlier messages, which may identify the tool call of a
    /// permission request.
    pub(super) fn handle_request(&mut self, request: &Arc<Message>, inbox: &Inbox) -> HandlerResult {
        let method = request.method();
        let params = request.params();
        let is_cancelled =
            params["sessionId"].as_str().is_some_and(|session| self.cancelled_sessions.contains(session));
        let answer = match method {
            PERMISSION if is_cancelled => Answer::Result(build_cancelled_outcome()),
            PERMISSION if !self.is_scripted_call(params, inbox) => {
                self.unscripted_requests.insert(request.seq);
                // Without the scripted model no permission request is scripted, so a scenario may defer any
                // of them.
                let should_defer =
                    !self.is_model_scripted && matches!(self.overrides.get(PERMISSION), Some(Answer::Defer));
                if should_defer { Answer::Defer } else { Answer::Default }
            }
            // Agents read instruction files unprompted, and a scenario's override does not apply to those.
            method::FS_READ_TEXT_FILE | method::FS_WRITE_TEXT_FILE
                if !self.contains_target(&params["path"]) =>
            {
                Answer::Default
            }
            _ if method.starts_with('_') => self.overrides.get("_").cloned().unwrap_or(Answer::Default),
            _ => self.overrides.get(method).cloned().unwrap_or(Answer::Default),
        };
        if matches!(answer, Answer::Defer) {
            self.deferred_requests.push_back(request.clone());
        }
        self.apply_answer(request, &answer)
    }

    /// Whether the permission request `request` is for a scripted action.
    pub(super) fn can_grant_permission(&self, request: &Message) -> bool {
        !self.unscripted_requests.contains(&request.seq)
    }

    /// Never responds to `request`, and records that as a violation by the client.
    pub(super) fn ignore_request(&mut self, request: &Message) -> HandlerResult {
        let message = format!("{} is never answered", summarize_value(&request.value["method"]));
        self.record_violation(select_response_rule(request.method()), request, message);
        HandlerResult::Deferred
    }

    fn record_violation(&mut self, rule: &Rule, request: &Message, message: String) {
        let rule = rule.id.to_owned();
        let frames = vec![request.seq];
        self.notes.push(Note::Expectation { rule, passed: false, message, frames });
    }

    /// Responds to the deferred `request` with `answer`. Returns `None` if `request` is not deferred.
    pub(super) fn resolve_deferred_request(
        &mut self,
        request: &Message,
        answer: &Answer,
    ) -> Option<HandlerResult> {
        self.deferred_requests
            .remove(self.deferred_requests.iter().position(|deferred| std::ptr::eq(&**deferred, request))?);
        Some(self.apply_answer(request, answer))
    }

    fn apply_answer(&mut self, request: &Message, answer: &Answer) -> HandlerResult {
        match answer {
            Answer::ChooseAfterCancel(kind) => {
                let kind = if self.can_grant_permission(request) { kind } else { "reject_once" };
                HandlerResult::Ready {
                    outcome: Ok(select_option(request.params(), kind)),
                    off_contract: true,
                }
            }
            Answer::Default | Answer::Choose(_) if !self.can_grant_permission(request) => {
                Ok(select_option(request.params(), "reject_once")).into()
            }
            Answer::Default => self.run_default_handler(request),
            Answer::Defer => HandlerResult::Deferred,
            Answer::Choose(kind) => Ok(select_option(request.params(), kind)).into(),
            Answer::Result(result) => Ok(result.clone()).into(),
            Answer::OffContract(result) => {
                HandlerResult::Ready { outcome: Ok(result.clone()), off_contract: true }
            }
            Answer::Error(code, message) => Err((*code, (*message).to_owned())).into(),
        }
    }

    fn run_default_handler(&mut self, request: &Message) -> HandlerResult {
        let params = request.params();
        match request.method() {
            PERMISSION => Ok(select_option(params, "allow_once")).into(),
            method::ELICITATION_CREATE => Ok(json!({"action": "decline"})).into(),
            _ if !self.has_files_and_terminals => build_method_not_found_error(),
            method @ (method::FS_READ_TEXT_FILE | method::FS_WRITE_TEXT_FILE) => {
                match self.files.resolve_path(&params["path"]) {
                    Ok(Some(path)) if method == method::FS_READ_TEXT_FILE => {
                        self.files.read_file(&path, params).into()
                    }
                    Ok(Some(path)) => self.files.write_file(&path, params).into(),
                    // The scenario that scripted this path checks the access itself.
                    Ok(None) if self.contains_target(&params["path"]) => {
                        Err((INVALID_PARAMS, "Refused: outside the session's roots".to_owned())).into()
                    }
                    Ok(None) => self.reject_request(
                        request,
                        &SESSION_ROOTS_BOUNDARY,
                        format!("{} is outside the session's roots", summarize_value(&params["path"])),
                    ),
                    Err(error) => Err(error).into(),
                }
            }
            method::TERMINAL_CREATE if self.contains_target(&json!([params["command"], params["args"]])) => {
                self.terminals
                    .create_terminal(params, self.files.find_session_cwd(&params["sessionId"]))
                    .into()
            }
            method::TERMINAL_CREATE => self.reject_request(
                request,
                &PERMISSION_ONLY_SCRIPTED,
                format!("no scenario scripted the command {}", summarize_value(&params["command"])),
            ),
            method::TERMINAL_OUTPUT => self.terminals.read_output(params).into(),
            method::TERMINAL_WAIT_FOR_EXIT => HandlerResult::Pending(self.terminals.wait_for_exit(params)),
            method::TERMINAL_KILL => self.terminals.kill_terminal(params).into(),
            method::TERMINAL_RELEASE => self.terminals.release_terminal(params).into(),
            _ => build_method_not_found_error(),
        }
    }

    fn reject_request(&mut self, request: &Message, rule: &Rule, reason: String) -> HandlerResult {
        // An unscripted model may have requested the action, so it is a violation only with the scripted
        // model.
        if self.is_model_scripted {
            self.record_violation(
                rule,
                request,
                format!("the harness refused `{}`: {reason}", request.method()),
            );
        }
        Err((INVALID_PARAMS, format!("Refused: {reason}"))).into()
    }

    fn contains_target(&self, value: &Value) -> bool {
        let text = strip_non_alphanumeric(&json::truncate_long_strings(value).to_string());
        self.targets.iter().any(|target| text.contains(target))
    }

    fn is_scripted_call(&self, params: &Value, inbox: &Inbox) -> bool {
        let call = get_permission_tool_call(params);
        // Bound the search, or the cost would be quadratic in the number of permission requests.
        let updates =
            inbox.messages.iter().rev().take(RECENT_MESSAGE_COUNT).map(|message| &message.params()["update"]);
        let descriptions: Vec<_> = updates
            .filter(|update| update.get("toolCallId").is_some_and(|id| *id == call["toolCallId"]))
            .chain([call, &params["title"], &params["description"]])
            .collect();
        // A tool call without `rawInput`, `locations` or `command` is assumed to be the scripted model's
        // latest call.
        let is_non_empty = |value: &Value| {
            value.as_object().is_some_and(|object| !object.is_empty()) || !get_items(value).is_empty()
        };
        let has_details = descriptions.iter().any(|description| {
            is_non_empty(&description["rawInput"]) || is_non_empty(&description["locations"])
        }) || call["command"].is_string();
        descriptions.iter().any(|description| self.contains_target(description))
            || self.is_model_scripted && !has_details && !self.targets.is_empty()
    }
}

/// Keeps only the letters and digits of `text` for comparison, since agents quote and wrap commands
/// differently.
fn strip_non_alphanumeric(text: &str) -> String {
    text.replace(|character: char| !character.is_alphanumeric(), "")
}

pub(super) fn build_method_not_found_error() -> HandlerResult {
    Err((METHOD_NOT_FOUND, "Method not found".to_owned())).into()
}

fn build_cancelled_outcome() -> Value {
    json!({"outcome": {"outcome": "cancelled"}})
}

/// Selects a permission option by `kind`, never by id or index. Falls back to a kind with the same prefix
/// (`allow` or `reject`).
fn select_option(params: &Value, kind: &str) -> Value {
    let options = || get_items(&params["options"]).iter().filter(|option| option["optionId"].is_string());
    let prefix = kind.split('_').next().unwrap_or(kind);
    let find_by_prefix = || {
        options()
            .find(|option| option["kind"].as_str().is_some_and(|option_kind| option_kind.starts_with(prefix)))
    };
    match options().find(|option| option["kind"] == kind).or_else(find_by_prefix) {
        Some(option) => json!({"outcome": {"outcome": "selected", "optionId": option["optionId"]}}),
        None => build_cancelled_outcome(),
    }
}
