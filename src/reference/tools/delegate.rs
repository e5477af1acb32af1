//! `delegate_task`: runs a child session, and returns its last message to the model.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::json;

use super::call::{ToolCall, ToolError, ToolOutput};

/// Returns a boxed future, because the child's turn can call this function recursively.
pub fn delegate_task<'a>(
    call: &'a ToolCall<'a>,
    task: &'a str,
) -> BoxFuture<'a, Result<ToolOutput, ToolError>> {
    async move {
        call.send_pending("think", &format!("Delegate: {task}"), None);
        let child =
            call.turn.create_child_session(task).ok_or("Subagents are nested too deep. Do this yourself.")?;
        let reference = json!({"type": "session", "sessionId": child.id()});
        call.send_in_progress();
        call.send_transient_content(reference.clone());

        // The reply is in the child session's updates, so the call's `content` only references that session.
        let output = |text| ToolOutput { text, content: vec![reference.clone()] };
        child.run(task).await.map(output).map_err(|message| ToolError(output(message)))
    }
    .boxed()
}
