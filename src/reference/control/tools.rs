//! The model's tools. Each tool call becomes a request to the editor, with the tool's arguments as `params`.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::reference::chat;
use crate::reference::editor::Editor;
use crate::reference::model::ToolRequest;
use crate::reference::rpc::{self, Error, RpcResult};

const OPEN_DOCUMENTS: &str = "state/getOpenDocuments";
const EDIT_TEXT: &str = "action/editText";

/// The method, description and argument names of each tool. All arguments are strings.
const TOOLS: [(&str, &str, &[&str]); 10] = [
    (OPEN_DOCUMENTS, "Get the open documents, with their unsaved text.", &[]),
    ("state/getWorkspace", "List the files of the workspace.", &[]),
    ("state/getDiagnostics", "List the errors and warnings.", &[]),
    ("state/getTerminalOutput", "Get what the terminal shows.", &[]),
    (
        EDIT_TEXT,
        "Replace the first occurrence of a text in an open document.",
        &["uri", "oldText", "newText"],
    ),
    ("action/createFile", "Create a file.", &["uri", "content"]),
    ("action/renameFile", "Rename a file.", &["oldUri", "newUri"]),
    ("action/deleteFile", "Delete a file.", &["uri"]),
    ("action/runCommand", "Run a shell command in the terminal.", &["command"]),
    ("action/showMessage", "Show the user a message.", &["message"]),
];

/// The arguments of `editText`. Models compute columns unreliably, so the agent derives the range from
/// `old_text`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct EditTextArguments {
    uri: String,
    old_text: String,
    new_text: String,
}

fn to_tool_name(method: &str) -> &str {
    method.rsplit('/').next().unwrap_or(method)
}

pub fn build_tool_definitions() -> Vec<Value> {
    let build_definition = |(method, description, arguments): (&str, &str, &[&str])| {
        let properties: Value = arguments.iter().map(|&name| (name, json!({"type": "string"}))).collect();
        chat::build_function_tool(
            to_tool_name(method),
            description,
            chat::build_object_schema(properties, arguments),
        )
    };
    TOOLS.map(build_definition).into()
}

pub async fn call_tool(request: &ToolRequest, editor: &Editor) -> RpcResult {
    let mut methods = TOOLS.iter().map(|&(method, ..)| method);
    let method =
        methods.find(|method| to_tool_name(method) == request.name).ok_or(Error::method_not_found())?;
    let mut params = serde_json::from_str(&request.arguments).map_err(|_| Error::parse_error())?;
    if method == EDIT_TEXT {
        params = build_edit_params(rpc::parse_params(&params)?, editor).await?;
    }
    editor.send_request(method, params).wait_for_response().await
}

async fn build_edit_params(
    EditTextArguments { uri, old_text, new_text }: EditTextArguments,
    editor: &Editor,
) -> RpcResult {
    let open_documents = editor.send_request(OPEN_DOCUMENTS, json!({})).wait_for_response().await?;
    let document =
        open_documents["documents"].as_array().into_iter().flatten().find(|document| document["uri"] == uri);
    let content = document.and_then(|document| document["content"].as_str());
    let content = content.ok_or(Error::invalid_params("The document is not open"))?;
    let start =
        content.find(&old_text).ok_or(Error::invalid_params("The document does not have that text"))?;
    let (end, new_text) = match new_text.strip_suffix(&old_text) {
        Some(inserted) => (start, inserted),
        None => (start + old_text.len(), new_text.as_str()),
    };
    let [start, end] = [start, end].map(|offset| {
        let lines: Vec<_> = content[..offset].split('\n').collect();
        json!({"line": lines.len() - 1, "column": lines[lines.len() - 1].encode_utf16().count()})
    });
    Ok(json!({"documentUri": uri, "edits": [{"range": {"start": start, "end": end}, "newText": new_text}]}))
}
