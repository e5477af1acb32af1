//! One tool call as the editor sees it: `pending`, `in_progress`, then `completed`, `failed` or `cancelled`.

use std::fmt::Display;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::content_item;
use crate::reference::json::with;
use crate::reference::model::ToolRequest;
use crate::reference::session::Item;
use crate::reference::shared::Shared;
use crate::reference::turn::Turn;
use crate::reference::{ids, text};

/// What a tool produced: `text` for the model, and `content` for the user.
pub struct Output {
    pub text: String,
    pub content: Vec<Value>,
}

impl Output {
    /// Shows the user the start of what the model is told.
    pub fn text(text: impl Into<String>) -> Self {
        let text = text.into();
        let shown = (!text.is_empty()).then(|| content_item(&text::block(&text::preview(&text))));
        Self { content: shown.into_iter().collect(), text }
    }
}

/// The output of a tool that failed. Any error converts to it, since only the model will act on it.
pub struct Failure(pub Output);

impl<E: Display> From<E> for Failure {
    fn from(error: E) -> Self {
        Self(Output::text(format!("Error: {error}")))
    }
}

pub struct Call<'a> {
    pub turn: &'a Turn<'a>,
    /// Our own, since a provider may repeat its ids.
    pub id: String,
    pub name: &'a str,
    pub input: Value,
    /// Fires with the turn's, or for this call alone.
    pub cancel: CancellationToken,
    announcement: Shared<Value>,
}

impl<'a> Call<'a> {
    pub(super) fn new(turn: &'a Turn<'a>, request: &'a ToolRequest) -> Self {
        let input = match request.arguments.trim() {
            "" => json!({}),
            arguments => serde_json::from_str(arguments).unwrap_or_else(|_| json!(arguments)),
        };
        let (id, cancel) = (ids::fresh("call"), turn.cancel.child_token());
        Self { turn, id, name: &request.name, input, cancel, announcement: Shared::default() }
    }

    pub(super) fn announce(&self, kind: &str, title: &str, location: Option<Value>) {
        let mut call = json!({
            "toolCallId": self.id,
            "title": text::title(title),
            "name": self.name,
            "kind": kind,
            "status": "pending",
            "locations": location.as_slice(),
            "rawInput": self.input,
        });
        self.announcement.lock().clone_from(&call);
        call["sessionUpdate"] = json!("tool_call");
        self.turn.report(call);
    }

    /// The call as it was announced, for a permission request to repeat.
    pub(super) fn announcement(&self) -> Value {
        self.announcement.lock().clone()
    }

    pub(super) fn start(&self) {
        self.turn.report(self.update("status", json!("in_progress")));
    }

    /// Starts a call that heeds [`cancel`](Self::cancel), which the editor may then ask for.
    pub(super) fn start_cancellable(&self) {
        let offer = self.turn.session.offer_cancel(self.turn.owner(), self.item(), &self.cancel);
        self.turn.report(with(self.update("status", json!("in_progress")), "capabilities", offer));
    }

    /// Shows `item` until the call finishes. It is not replayed.
    pub(super) fn show_while_running(&self, item: Value) {
        self.turn.report_live(with(
            self.update("content", item),
            "sessionUpdate",
            json!("tool_call_content_chunk"),
        ));
    }

    pub(super) fn finish(&self, result: Result<Output, Failure>) -> String {
        let (status, output) = match result {
            Ok(output) => ("completed", output),
            Err(Failure(output)) if self.cancel.is_cancelled() => ("cancelled", output),
            Err(Failure(output)) => ("failed", output),
        };
        let mut update = self.update("status", json!(status));
        update["content"] = output.content.into();
        update["rawOutput"] = json!({"text": text::preview(&output.text)});
        if self.turn.session.withdraw_cancel(self.turn.owner(), self.item()) {
            update["capabilities"] = Value::Null;
        }
        self.turn.report(update);
        output.text
    }

    fn item(&self) -> Item {
        Item::ToolCall(self.id.clone())
    }

    fn update(&self, field: &str, value: Value) -> Value {
        json!({"sessionUpdate": "tool_call_update", "toolCallId": self.id, field: value})
    }
}
