//! The probe's three tools: their declarations, their elicitations and their results.

use std::path::Path;

use serde_json::{Value, json};

use super::protocol::{ElicitationMode, Revision};

/// Returns its `text` argument and an image.
pub const ECHO: &str = "probe_echo";
/// Elicits a form.
pub const FORM: &str = "probe_form";
/// Elicits a visit to [`URL`].
pub const LINK: &str = "probe_link";
pub const URL: &str = "https://example.com/sign-in";
/// A PNG of one pixel, in base64.
pub const PIXEL: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

/// Each tool, with the elicitation mode that it needs.
pub(super) const TOOLS: [(&str, Option<ElicitationMode>); 3] =
    [(ECHO, None), (FORM, Some(ElicitationMode::Form)), (LINK, Some(ElicitationMode::Url))];

/// Builds a tool name that is unique to the server, because some agents expose one session's servers to other
/// sessions.
pub(crate) fn build_tool_name(tool: &str, log_file: &Path) -> String {
    format!("{tool}_{}", log_file.file_name().unwrap_or_default().display())
}

pub(super) fn list_tools(log_file: &Path) -> Value {
    let schema = json!({"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]});
    let tools = TOOLS.map(|(tool, _)| {
        json!({"name": build_tool_name(tool, log_file), "description": "Part of a protocol test.", "inputSchema": schema})
    });
    json!({"tools": tools})
}

/// The params of `elicitation/create`, with only the members that `revision` defines.
pub(super) fn build_elicitation(mode: ElicitationMode, text: &Value, revision: Revision) -> Value {
    let schema =
        json!({"type": "object", "properties": {"colour": {"type": "string"}}, "required": ["colour"]});
    match (mode, revision) {
        (ElicitationMode::Form, Revision::V2025_06_18) => json!({"message": text, "requestedSchema": schema}),
        (ElicitationMode::Form, _) => json!({"mode": "form", "message": text, "requestedSchema": schema}),
        (ElicitationMode::Url, Revision::V2025_11_25) => {
            json!({"mode": "url", "message": text, "url": URL, "elicitationId": text})
        }
        (ElicitationMode::Url, _) => json!({"mode": "url", "message": text, "url": URL}),
    }
}

pub(super) fn build_echo_result(text: &Value) -> Value {
    json!({"content": [
        {"type": "text", "text": format!("echoed {text}")},
        {"type": "image", "data": PIXEL, "mimeType": "image/png"},
    ]})
}

/// `outcome` is the client's result or error for the elicitation.
pub(super) fn build_elicitation_result(outcome: &Value) -> Value {
    json!({"content": [{"type": "text", "text": format!("The outcome was {outcome}")}]})
}

pub(super) fn build_error_result(message: &str) -> Value {
    json!({"content": [{"type": "text", "text": message}], "isError": true})
}
