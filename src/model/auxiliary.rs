//! Auxiliary requests: model requests outside the turn, such as for a title, a summary or an approval
//! decision.

use serde_json::json;

use super::completion::{Completion, TextSegment};
use super::naming::has_word;
use super::request::{Request, ResponseFormat, Role, Tool, ToolChoice};
use super::schema::Schema;
use super::tools;

const PLACEHOLDER_TEXT: &str = "Noted";
const APPROVAL_WORDS: &[&str] =
    &["block", "blocked", "deny", "allow", "allowed", "approve", "approved", "safe"];

pub(super) fn is_auxiliary_request(request: &Request, agent_offers_tools: bool) -> bool {
    match request.format {
        _ if request.tool_choice != ToolChoice::Auto => true,
        ResponseFormat::Schema(_) => true,
        ResponseFormat::Json => request.tools.is_empty(),
        ResponseFormat::Text => request.tools.is_empty() && agent_offers_tools,
    }
}

/// Populates `completion` with the minimal response that is valid for `request`.
pub(super) fn populate_completion(request: &Request, completion: &mut Completion) {
    if let Some(tool) = find_forced_tool(request) {
        let arguments = Some(tool.schema().generate_value(PLACEHOLDER_TEXT))
            .filter(|value| value.is_object() || tool.freeform);
        return completion.add_tool_call((tool.name.clone(), arguments.unwrap_or(json!({}))));
    }
    completion.text.push(TextSegment::Text(match &request.format {
        ResponseFormat::Text => format!("{PLACEHOLDER_TEXT}."),
        ResponseFormat::Json => json!({"text": PLACEHOLDER_TEXT}).to_string(),
        ResponseFormat::Schema(schema) => Schema::new(schema).generate_value(PLACEHOLDER_TEXT).to_string(),
    }));
}

fn find_forced_tool(request: &Request) -> Option<&Tool> {
    let tool = match &request.tool_choice {
        ToolChoice::Auto => None,
        ToolChoice::AnyTool => request.tools.first(),
        ToolChoice::Tool(name) => request.tools.iter().find(|tool| tool.name == *name),
    }?;
    // The agent would execute a call to a file or shell tool.
    let may_be_turn = tools::has_file_or_shell_tool(&request.tools);
    let would_loop = request.messages.last().is_some_and(|(role, _)| *role == Role::ToolResult);
    // An agent requests permission only if the model returns no approval decision for a tool call.
    let is_approval_decision =
        tool.schema().required_properties().any(|(name, _)| has_word(name, APPROVAL_WORDS));
    (!may_be_turn && !would_loop && !is_approval_decision).then_some(tool)
}
