//! Child sessions. Each runs one turn, with the parent's workspace and settings.

use serde_json::json;

use super::{Conversation, StopReason, Turn, build_text_chunks};
use crate::reference::chat::build_user_message;
use crate::reference::session::Usage;
use crate::reference::shared::Shared;
use crate::reference::{ids, text};

/// The maximum nesting depth, which prevents unbounded recursive delegation.
const MAX_DEPTH: usize = 3;

pub(super) struct Subagent<'a> {
    pub id: String,
    pub usage: Shared<Usage>,
    parent: &'a Turn<'a>,
}

impl<'a> Turn<'a> {
    /// Iterates over this turn and its ancestors, up to the root session's turn.
    pub(super) fn iter_ancestors(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |turn| turn.parent())
    }

    pub(super) fn parent(&self) -> Option<&Self> {
        self.subagent.as_ref().map(|subagent| subagent.parent)
    }

    /// Creates a child session for `task`, and sends its `subagent_update`. Returns `None` if it would exceed
    /// `MAX_DEPTH`.
    pub fn create_child_session(&'a self, task: &str) -> Option<ChildSession<'a>> {
        if self.iter_ancestors().count() > MAX_DEPTH {
            return None;
        }
        let id = ids::generate_subagent_id();
        self.send_update(json!({
            "sessionUpdate": "subagent_update",
            "sessionId": id,
            "title": text::format_title(task),
            "description": "Works on one delegated task",
            "capabilities": {"cancel": {}},
            "cwd": self.session.workspace().cwd,
            "state": {"state": "running", "background": []},
        }));
        self.session.set_state(&id, Some(self.owner_id()), json!({"state": "running"}));
        let subagent = Some(Subagent { id, usage: Shared::default(), parent: self });
        let turn = Turn { subagent, ..Turn::new(self.session, self.model, self.cancel.child_token()) };
        Some(ChildSession { turn, parent: self })
    }
}

/// A child session that has been announced to the editor but has not started.
pub struct ChildSession<'a> {
    turn: Turn<'a>,
    parent: &'a Turn<'a>,
}

impl ChildSession<'_> {
    pub fn id(&self) -> &str {
        self.turn.owner_id()
    }

    /// Runs `task`. Returns the child's last assistant message, or an error message if it did not end with
    /// `end_turn`.
    pub async fn run(self, task: &str) -> Result<String, String> {
        let turn = &self.turn;
        let _registered = turn.session.register_turn(turn.owner_id(), &turn.cancel);
        let options = turn.session.settings().build_read_only_options();
        turn.send_update(json!({"sessionUpdate": "config_option_update", "configOptions": options}));
        send_task_message(self.parent, turn, task);

        let mut conversation =
            Conversation { messages: vec![build_user_message(task)], is_context_exceeded: false };
        let outcome = turn.run_model_loop(&mut conversation).await;
        turn.send_idle_state(&outcome);

        let last_message = conversation.messages.last().filter(|message| message["role"] == "assistant");
        match outcome {
            Ok(StopReason::EndTurn) => {
                Ok(last_message.and_then(|message| message["content"].as_str()).unwrap_or("Done.").to_owned())
            }
            Ok(stop_reason) => Err(format!("The subagent stopped early: {}", json!(stop_reason))),
            Err(error) => Err(format!("The subagent failed: {error}")),
        }
    }
}

/// Sends `task` as a `session_message` in both sessions: in chunks for `parent`, and as one update for
/// `child`.
fn send_task_message(parent: &Turn<'_>, child: &Turn<'_>, task: &str) {
    let sent_id = ids::generate_id("message");
    let received_id = ids::generate_id("message");
    parent.send_update(json!({
        "sessionUpdate": "session_message",
        "messageId": sent_id,
        "senderSessionId": parent.owner_id(),
        "recipientSessionId": child.owner_id(),
        "recipientMessageId": received_id,
    }));
    for update in build_text_chunks("session_message_chunk", &sent_id, task) {
        parent.send_update(update);
    }
    child.send_update(json!({
        "sessionUpdate": "session_message",
        "messageId": received_id,
        "senderSessionId": parent.owner_id(),
        "recipientSessionId": child.owner_id(),
        "senderMessageId": sent_id,
        "content": [text::build_text_block(task)],
    }));
}
