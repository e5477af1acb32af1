//! Replaces a conversation with the model's summary of it.

use serde_json::{Value, json};

use super::{Conversation, Turn};
use crate::reference::chat::build_user_message;
use crate::reference::model::{Delta, FinishReason};
use crate::reference::rpc::{Error, RpcResult};
use crate::reference::{ids, text};

const SUMMARY_PROMPT: &str =
    "Summarise the conversation so far, so that the work can go on from the summary alone.";

impl Turn<'_> {
    /// Replaces `conversation` with a summary. Leaves it unchanged if the model returns no complete summary.
    pub(super) async fn compact_conversation(
        &self,
        conversation: &mut Conversation,
        focus: &str,
    ) -> RpcResult<()> {
        let id = ids::generate_id("compaction");
        let build_update = |status: &str| json!({"sessionUpdate": "compaction_update", "compactionId": id, "status": status});
        self.send_update(build_update("in_progress"));
        match self.request_summary(&id, &conversation.messages, focus).await {
            Ok(summary) => {
                conversation.messages =
                    vec![build_user_message(format!("Our conversation so far:\n{summary}"))];
                self.send_update(build_update("completed"));
                Ok(())
            }
            Err(error) if self.cancel.is_cancelled() => {
                self.send_update(build_update("cancelled"));
                Err(error)
            }
            Err(error) => {
                let mut update = build_update("failed");
                update["error"] = json!(error.message);
                self.send_update(update);
                Err(error)
            }
        }
    }

    async fn request_summary(
        &self,
        compaction_id: &str,
        messages: &[Value],
        focus: &str,
    ) -> RpcResult<String> {
        let request =
            [messages, &[build_user_message(format!("{SUMMARY_PROMPT} {focus}").trim_end())]].concat();
        let mut summary = String::new();
        let on_delta = |delta: Delta<'_>| {
            let Delta::Text(delta) = delta else { return };
            summary.push_str(delta);
            for chunk in text::split_chunks(delta) {
                self.send_update(json!({
                    "sessionUpdate": "compaction_summary_chunk",
                    "compactionId": compaction_id,
                    "content": text::build_text_block(chunk),
                }));
            }
        };
        let completion = self.request_completion(&request, Vec::new(), on_delta).await?;
        if completion.finish_reason != FinishReason::Done || summary.is_empty() {
            return Err(Error::internal("The model gave no complete summary"));
        }
        Ok(summary)
    }
}
