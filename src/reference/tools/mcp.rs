//! Calls an MCP server's tool, and forwards the server's elicitation requests to the editor.

use serde_json::{Value, json};

use super::build_content_item;
use super::call::{ToolCall, ToolError, ToolOutput};
use super::permission::{self, Subject};
use crate::reference::elicitation::{self, ElicitationResult};
use crate::reference::mcp::{Host, Server, Tool};
use crate::reference::shared::Shared;
use crate::reference::text;

pub async fn call_mcp_tool(
    call: &ToolCall<'_>,
    server: &Server,
    tool: &Tool,
) -> Result<ToolOutput, ToolError> {
    call.send_pending("other", &format!("Call {} on {}", tool.name, server.name), None);
    permission::check_permission(call, Subject::Call).await?;
    call.send_in_progress();

    let host = ElicitationForwarder { call, accepted_url_ids: Shared::default() };
    let result = server.call_tool(tool, &call.input, &host, &call.turn.cancel).await;
    // The MCP call has ended, so mark all its accepted URL elicitations as complete.
    for id in host.accepted_url_ids.lock().iter() {
        elicitation::notify_complete(call, id);
    }

    let result = result?;
    let blocks = result["content"].as_array().map_or(&[][..], Vec::as_slice);
    let output = ToolOutput {
        text: blocks.iter().map(to_model_text).collect::<Vec<_>>().join("\n"),
        content: blocks.iter().filter_map(to_editor_block).map(|block| build_content_item(&block)).collect(),
    };
    if result["isError"] == true { Err(ToolError(output)) } else { Ok(output) }
}

/// Forwards the server's `elicitation/create` requests to the editor.
struct ElicitationForwarder<'a> {
    call: &'a ToolCall<'a>,
    /// The ids of the URL elicitations that the user accepted.
    accepted_url_ids: Shared<Vec<String>>,
}

impl Host for ElicitationForwarder<'_> {
    async fn handle_elicitation(&self, request: &Value) -> Value {
        let message = request["message"].as_str().unwrap_or_default();
        match request["mode"].as_str().unwrap_or("form") {
            "form" => {
                let result = elicitation::elicit_form(self.call, message, &request["requestedSchema"]).await;
                build_elicitation_response(result, |content| json!({"action": "accept", "content": content}))
            }
            "url" => {
                let url = request["url"].as_str().unwrap_or_default();
                build_elicitation_response(elicitation::elicit_url(self.call, message, url).await, |id| {
                    self.accepted_url_ids.lock().push(id);
                    json!({"action": "accept"})
                })
            }
            _ => json!({"action": "decline"}),
        }
    }
}

fn build_elicitation_response<T>(result: ElicitationResult<T>, accept: impl FnOnce(T) -> Value) -> Value {
    match result {
        ElicitationResult::Accepted(value) => accept(value),
        ElicitationResult::Declined => json!({"action": "decline"}),
        ElicitationResult::Dismissed => json!({"action": "cancel"}),
    }
}

/// Converts `block` to text for a tool message. A block without text or a URI becomes the placeholder
/// `[type]`.
fn to_model_text(block: &Value) -> String {
    let block_text =
        [&block["text"], &block["resource"]["text"], &block["uri"]].into_iter().find_map(Value::as_str);
    block_text.map_or_else(|| format!("[{}]", block["type"].as_str().unwrap_or("content")), str::to_owned)
}

/// Copies the known fields of `block`, so that the server's invalid or unknown fields are not sent to the
/// editor.
fn to_editor_block(block: &Value) -> Option<Value> {
    let field = |name: &str| block[name].as_str();
    Some(match field("type")? {
        "text" => text::build_text_block(&text::truncate_for_display(field("text")?)),
        kind @ ("image" | "audio") => {
            json!({"type": kind, "data": field("data")?, "mimeType": field("mimeType")?})
        }
        kind @ "resource_link" => {
            json!({"type": kind, "uri": field("uri")?, "name": field("name")?, "mimeType": field("mimeType")})
        }
        kind @ "resource" => {
            let resource = &block["resource"];
            let body_key = if resource["text"].is_string() { "text" } else { "blob" };
            let (uri, mime_type) = (resource["uri"].as_str()?, resource["mimeType"].as_str());
            let resource = json!({"uri": uri, "mimeType": mime_type, body_key: resource[body_key].as_str()?});
            json!({"type": kind, "resource": resource})
        }
        _ => return None,
    })
}
