//! The model's tools, and the dispatch of a tool request to its implementation.

mod ask;
mod call;
mod catalog;
mod command_result;
mod delegate;
mod display_terminal;
mod files;
mod mcp;
mod permission;
mod plan;
mod probe;
mod shell;
mod terminal;

use serde::Deserialize;
use serde_json::{Value, json};

pub use self::call::ToolCall;
use self::call::{ToolError, ToolOutput};
pub use self::catalog::build_tool_definitions;
use super::model::ToolRequest;
use super::turn::Turn;

#[derive(Deserialize)]
#[serde(tag = "name", content = "arguments", rename_all = "snake_case")]
enum BuiltIn {
    ReadFile(files::Read),
    WriteFile(files::Write),
    RunCommand(shell::Run),
    UpdatePlan { plan: Vec<plan::Step> },
    ExitPlanMode { plan: String },
    AskUser { question: String },
    DelegateTask { prompt: String },
}

/// Runs the tool for `request`, sends its status updates to the editor, and returns the result text for the
/// model.
pub async fn run_tool(turn: &Turn<'_>, request: &ToolRequest) -> String {
    let call = ToolCall::new(turn, request);
    let result = dispatch_call(&call).await;
    call.send_result(result)
}

/// `/permission`: runs a tool call that only requests permission.
pub async fn run_permission_demo(turn: &Turn<'_>) -> String {
    let request = ToolRequest::new_synthetic("ask_only", &json!({"call": super::ids::generate_id("demo")}));
    let call = ToolCall::new(turn, &request);
    call.send_pending("other", "Do nothing, if you allow it", None);
    let result = permission::check_permission(&call, permission::Subject::Call).await;
    call.send_result(result.map(|()| ToolOutput::from_text("The user allowed it.")))
}

pub async fn run_probe(turn: &Turn<'_>) -> String {
    let request = ToolRequest::new_synthetic("probe", &json!({}));
    let call = ToolCall::new(turn, &request);
    let result = probe::probe_editor(&call).await;
    call.send_result(result)
}

/// Runs the tool named by `call`. Each tool sends the initial `tool_call` itself, because the title, kind and
/// locations are tool-specific.
async fn dispatch_call(call: &ToolCall<'_>) -> Result<ToolOutput, ToolError> {
    if let Some((server, tool)) = call.turn.session.servers().find_tool(call.name) {
        return mcp::call_mcp_tool(call, server, tool).await;
    }
    match BuiltIn::deserialize(json!({"name": call.name, "arguments": call.input})) {
        Ok(BuiltIn::ReadFile(arguments)) => files::read_file(call, arguments).await,
        Ok(BuiltIn::WriteFile(arguments)) => files::write_file(call, arguments).await,
        Ok(BuiltIn::RunCommand(arguments)) => shell::run_command(call, arguments).await,
        Ok(BuiltIn::UpdatePlan { plan }) => Ok(plan::update_plan(call, &plan)),
        Ok(BuiltIn::ExitPlanMode { plan }) => plan::exit_plan_mode(call, &plan),
        Ok(BuiltIn::AskUser { question }) => ask::ask_user(call, &question).await,
        Ok(BuiltIn::DelegateTask { prompt }) => delegate::delegate_task(call, &prompt).await,
        Err(cause) => {
            call.send_pending("other", &format!("Call {}", call.name), None);
            Err(format!("No such tool, or wrong arguments: {cause}").into())
        }
    }
}

/// Wraps a content block as an item of a tool call's content.
fn build_content_item(block: &Value) -> Value {
    json!({"type": "content", "content": block})
}
