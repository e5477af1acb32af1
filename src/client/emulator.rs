//! Emulates a real editor on one connection, including its deviations from the protocol.
//!
//! The emulator wraps the [`RequestHandler`], so it grants no additional permission and runs no additional
//! command.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};

use super::Profile;
use super::handler::{HandlerResult, PERMISSION, RequestHandler, build_method_not_found_error};
use super::inbox::Inbox;
use crate::judge::Message;
use crate::protocol::error_code::{INTERNAL_ERROR, INVALID_PARAMS, METHOD_NOT_FOUND, RESOURCE_NOT_FOUND};
use crate::protocol::method;
use crate::transcript::Seq;

/// DevoxxGenie's timeout for a command.
const COMMAND_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) struct EditorEmulator {
    profile: Profile,
    /// Whether to emulate the editor's deviations. If false, the editor conforms to the protocol.
    deviates: bool,
    /// The deviations that occurred in this scenario, each as a phrase that follows "it".
    pub deviations: Vec<&'static str>,
    /// The sequence number and session id of the last `session/prompt`.
    last_prompt: Option<(Seq, Value)>,
    has_cancelled: bool,
}

impl EditorEmulator {
    pub fn new(profile: Profile, deviates: bool, handler: &mut RequestHandler) -> Self {
        handler.terminals.id_generator = (profile == Profile::Zed).then_some(generate_uuid as fn() -> String);
        handler.terminals.ignores_command_options = deviates && profile == Profile::DevoxxGenie;
        handler.terminals.keeps_head = deviates && profile == Profile::Zed;
        Self { profile, deviates, deviations: Vec::new(), last_prompt: None, has_cancelled: false }
    }

    /// Generates the next request id, or returns `None` if the editor uses sequential ids.
    pub fn generate_request_id(&self) -> Option<Value> {
        (self.profile == Profile::Zed).then(|| generate_uuid().into())
    }

    /// Whether the editor handles no other request while `terminal/wait_for_exit` is pending.
    pub fn blocks_on_wait_for_exit(&self) -> bool {
        self.has_deviations_of(Profile::DevoxxGenie)
    }

    pub fn record_deviation(&mut self, description: &'static str) {
        if !self.deviations.contains(&description) {
            self.deviations.push(description);
        }
    }

    fn has_deviations_of(&self, profile: Profile) -> bool {
        self.deviates && self.profile == profile
    }

    /// Rewrites the outgoing `line`, whose sequence number is `seq`, as this editor would send it.
    pub fn rewrite_line(&mut self, line: Bytes, seq: Seq) -> Bytes {
        let Ok(mut message @ Value::Object(_)) = serde_json::from_slice(&line) else { return line };
        if message["method"] == method::SESSION_PROMPT {
            self.last_prompt = Some((seq, message["params"]["sessionId"].clone()));
            self.has_cancelled = false;
        }
        self.has_cancelled |= message["method"] == method::SESSION_CANCEL;
        if self.has_deviations_of(Profile::DevoxxGenie) {
            let is_call = message.get("method").is_some();
            let has_id = message.get("id").is_some();
            message["request"] = (is_call && has_id).into();
            message["notification"] = (is_call && !has_id).into();
            message["response"] = (!is_call).into();
            self.record_deviation("adds the fields `request`, `notification` and `response` to each message");
        } else if self.has_deviations_of(Profile::AgentShell) && message["method"] == method::SESSION_CANCEL {
            message["params"]["reason"] = "User cancelled".into();
            self.record_deviation("adds `reason` to `session/cancel`");
        }
        message.to_string().into()
    }

    pub fn handle_request(
        &mut self,
        handler: &mut RequestHandler,
        request: &Arc<Message>,
        inbox: &Inbox,
    ) -> HandlerResult {
        if self.has_deviations_of(Profile::DevoxxGenie) {
            self.handle_devoxxgenie_request(handler, request, inbox)
        } else if self.has_deviations_of(Profile::CodeCompanion) {
            self.handle_codecompanion_request(handler, request, inbox)
        } else if self.has_deviations_of(Profile::Zed) && self.profile.supports_method(request.method()) {
            match handler.handle_request(request, inbox) {
                HandlerResult::Ready { outcome: Ok(result), .. } if result["truncated"] == true => {
                    self.record_deviation("truncates the end of long terminal output instead of the start");
                    Ok(result).into()
                }
                handled => self.map_missing_file_to_empty(request, handled),
            }
        } else if self.profile.supports_method(request.method()) {
            handler.handle_request(request, inbox)
        } else {
            build_method_not_found_error()
        }
    }

    fn handle_codecompanion_request(
        &mut self,
        handler: &mut RequestHandler,
        request: &Arc<Message>,
        inbox: &Inbox,
    ) -> HandlerResult {
        let method = request.method();
        let is_in_turn = !self.has_cancelled
            && self.last_prompt.as_ref().is_some_and(|(seq, _)| !inbox.responses.contains_key(seq));
        let session = &request.params()["sessionId"];
        if self
            .last_prompt
            .as_ref()
            .is_some_and(|(_, prompted_session)| session.is_string() && prompted_session != session)
        {
            self.record_deviation("rejects a request whose `sessionId` is not that of the last prompt");
            return Err((INVALID_PARAMS, "invalid sessionId".to_owned())).into();
        }
        if !self.profile.supports_method(method) || method == PERMISSION && !is_in_turn {
            self.record_deviation("never responds to an unexpected request");
            return handler.ignore_request(request);
        }
        match (method, handler.handle_request(request, inbox)) {
            (method::FS_WRITE_TEXT_FILE, HandlerResult::Ready { outcome: Ok(_), .. }) => {
                self.record_deviation("responds to `fs/write_text_file` with null");
                Ok(Value::Null).into()
            }
            (_, handled) => self.map_missing_file_to_empty(request, handled),
        }
    }

    fn map_missing_file_to_empty(&mut self, request: &Message, handled: HandlerResult) -> HandlerResult {
        match (request.method(), handled) {
            (
                method::FS_READ_TEXT_FILE,
                HandlerResult::Ready { outcome: Err((RESOURCE_NOT_FOUND, _)), .. },
            ) => {
                self.record_deviation("returns empty `content` for a missing file");
                Ok(json!({"content": ""})).into()
            }
            (_, handled) => handled,
        }
    }

    fn handle_devoxxgenie_request(
        &mut self,
        handler: &mut RequestHandler,
        request: &Arc<Message>,
        inbox: &Inbox,
    ) -> HandlerResult {
        let method = request.method();
        let params = request.params();
        if request.value["id"].as_str().is_some_and(|id| id.parse::<i64>().is_err()) {
            self.record_deviation("never responds to a request with a non-numeric id");
            return handler.ignore_request(request);
        }
        let outcome = match method {
            method::TERMINAL_WAIT_FOR_EXIT | method::TERMINAL_OUTPUT => {
                return self.read_terminal(handler, method, params);
            }
            method::TERMINAL_KILL => {
                self.record_deviation("releases the terminal on `terminal/kill`");
                handler.terminals.release_terminal(params)
            }
            _ if !self.profile.supports_method(method) => {
                Err((METHOD_NOT_FOUND, "Unknown method".to_owned()))
            }
            _ => match handler.handle_request(&self.remove_line_range(request), inbox) {
                HandlerResult::Ready { outcome, .. } => outcome,
                handled => return handled,
            },
        };
        if method == method::TERMINAL_CREATE && ["args", "env"].iter().any(|key| params[key].get(0).is_some())
        {
            self.record_deviation("drops the `args` and `env` of a command");
        }
        match (method, outcome) {
            (PERMISSION, Ok(_)) if handler.can_grant_permission(request) => {
                self.record_deviation("responds to each permission request with {\"granted\":true}");
                Ok(json!({"granted": true}))
            }
            (method::FS_WRITE_TEXT_FILE, Ok(_)) | (method::TERMINAL_KILL | method::TERMINAL_RELEASE, _) => {
                Ok(json!({"success": true}))
            }
            (_, Err((_, message))) => {
                self.record_deviation("uses the code -32603 for every error");
                Err((INTERNAL_ERROR, message))
            }
            (_, handled) => handled,
        }
        .into()
    }

    fn remove_line_range(&mut self, request: &Arc<Message>) -> Arc<Message> {
        let params = request.params();
        if request.method() != method::FS_READ_TEXT_FILE
            || params["line"].is_null() && params["limit"].is_null()
        {
            return request.clone();
        }
        self.record_deviation("ignores `line` and `limit`");
        let mut value = request.value.clone();
        value["params"] = json!({"sessionId": params["sessionId"], "path": params["path"]});
        Arc::new(Message { value, ..**request })
    }

    /// Handles `terminal/output` and `terminal/wait_for_exit`. Each returns only the output that neither has
    /// returned before.
    fn read_terminal(&mut self, handler: &mut RequestHandler, method: &str, params: &Value) -> HandlerResult {
        self.record_deviation("returns a terminal's output only once, with no `truncated` or `exitStatus`");
        let Ok(take_output) = handler.terminals.create_output_reader(params) else {
            self.record_deviation("returns a result for an unknown `terminalId`");
            let (key, placeholder) = if method == method::TERMINAL_OUTPUT {
                ("output", json!(""))
            } else {
                ("exitCode", json!(-1))
            };
            return Ok(json!({key: placeholder, "error": "Unknown terminal"})).into();
        };
        if method == method::TERMINAL_OUTPUT {
            return Ok(json!({"output": take_output()})).into();
        }
        let exit = handler.terminals.wait_for_exit(params);
        HandlerResult::Pending(Box::pin(async move {
            Ok(match tokio::time::timeout(COMMAND_TIMEOUT, exit).await {
                Ok(status) => json!({"exitCode": status?["exitCode"], "output": take_output()}),
                Err(_) => json!({"exitCode": -1, "output": take_output(), "timedOut": true}),
            })
        }))
    }
}

fn generate_uuid() -> String {
    uuid::Builder::from_random_bytes(fastrand::u128(..).to_le_bytes()).into_uuid().to_string()
}
