//! `ask_user`: sends the model's `question` as a form elicitation with one field.

use serde_json::json;

use super::call::{ToolCall, ToolError, ToolOutput};
use crate::reference::elicitation::{self, ElicitationResult};

pub async fn ask_user(call: &ToolCall<'_>, question: &str) -> Result<ToolOutput, ToolError> {
    call.send_pending("other", &format!("Ask: {question}"), None);
    if !call.turn.capabilities().form_elicitation {
        return Err("This editor cannot show questions. Ask in your reply instead.".into());
    }
    call.send_in_progress();
    let schema = json!({
        "type": "object",
        "properties": {"answer": {"type": "string", "title": "Answer"}},
        "required": ["answer"],
    });
    match elicitation::elicit_form(call, question, &schema).await {
        ElicitationResult::Accepted(values) => {
            Ok(ToolOutput::from_text(values["answer"].as_str().unwrap_or_default()))
        }
        ElicitationResult::Declined => Err("The user declined to answer.".into()),
        ElicitationResult::Dismissed => Err("The user gave no valid answer.".into()),
    }
}
