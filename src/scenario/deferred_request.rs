//! Configures the editor's responses to agent requests, and exposes the deferred requests.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Answer, Editor, get_items};
use crate::judge::Message;
use crate::protocol::fields::get_permission_tool_call;
use crate::protocol::method;

/// A request of the agent that the editor has not answered yet.
pub struct DeferredRequest {
    editor: Editor,
    pub request: Arc<Message>,
}

impl Editor {
    /// Responds with `answer` to all later agent requests of `method`. The method `_` matches any extension
    /// method.
    pub fn answer(&self, method: &'static str, answer: Answer) {
        self.lock_state().has_interfered = true;
        self.connection().with_handler(|handler| handler.overrides.insert(method, answer));
    }

    /// Returns the agent requests whose responses are deferred.
    pub fn list_deferred_requests(&self) -> Vec<DeferredRequest> {
        let deferred = self.connection().with_handler(|handler| handler.deferred_requests.clone());
        deferred.into_iter().map(|request| DeferredRequest { editor: self.clone(), request }).collect()
    }
}

impl DeferredRequest {
    pub fn send_response(&self, answer: Answer) {
        self.editor.connection().respond_to_deferred(&self.request, &answer);
    }

    /// Sends the response that the protocol requires after the turn is cancelled.
    pub fn respond_cancelled(&self) {
        let is_elicitation = self.request.method() == method::ELICITATION_CREATE;
        self.send_response(Answer::Result(if is_elicitation {
            json!({"action": "cancel"})
        } else {
            json!({"outcome": {"outcome": "cancelled"}})
        }));
    }

    /// The request's `toolCallId`; null if it has none.
    pub fn tool_call_id(&self) -> &Value {
        &get_permission_tool_call(self.request.params())["toolCallId"]
    }

    /// Whether the agent has cancelled the request with `$/cancel_request`.
    pub fn is_cancelled_by_agent(&self) -> bool {
        let later_messages = self.editor.connection().list_messages_after(self.request.seq);
        later_messages.iter().any(|message| {
            message.method() == method::CANCEL_REQUEST
                && message.params()["requestId"] == self.request.value["id"]
        })
    }

    /// Whether the request has a permission option of `kind`.
    pub fn has_option(&self, kind: &str) -> bool {
        get_items(&self.request.params()["options"]).iter().any(|option| option["kind"] == kind)
    }

    /// Whether the request, or an update of its tool call, contains the file name of `path`.
    pub fn mentions_file(&self, path: &Path) -> bool {
        let id = self.tool_call_id();
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        let received = self.editor.list_received_messages();
        let mut related_messages = received
            .iter()
            .filter(|message| id.is_string() && message.params()["update"]["toolCallId"] == *id)
            .chain([&self.request]);
        related_messages.any(|message| message.value.to_string().contains(&*file_name))
    }

    /// Sets this request and the editor's response, if any, as the evidence for the next expectations.
    pub fn set_as_evidence(&self) {
        self.editor.set_evidence(
            [self.request.seq]
                .into_iter()
                .chain(self.editor.connection().find_deferred_response(self.request.seq)),
        );
    }
}
