//! The reference agent for the Agent Control Protocol: a model loop with one tool per editor method.

mod tools;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use super::chat;
use super::editor::Editor;
use super::model::{Delta, Model};
use super::rpc::{self, Error, Message, RpcResult};

const SYSTEM_PROMPT: &str =
    "You work in the user's editor, through its tools. The user may modify or reject a change.";
const MAX_MODEL_REQUESTS: usize = 32;

#[derive(Deserialize)]
struct TaskParams {
    instruction: String,
}

/// Serves one connection until `input` closes.
pub async fn serve(mut input: UnboundedReceiver<Vec<u8>>, output: UnboundedSender<Value>, model: Model) {
    let editor = &Editor::new(output);
    let model = &model;
    let mut tasks = FuturesUnordered::new();
    loop {
        let frame = tokio::select! {
            frame = input.recv() => frame,
            Some(()) = tasks.next() => continue,
        };
        match frame.as_deref().map(Message::parse) {
            None => return,
            Some(Message::Request { id, method, params }) if method == "task/request" => {
                tasks.push(async move { editor.send_response(&id, run_task(&params, editor, model).await) });
            }
            Some(Message::Request { id, .. }) => editor.send_response(&id, Err(Error::method_not_found())),
            Some(Message::Response { id, outcome }) => editor.resolve_request(&id, outcome),
            Some(Message::Invalid { id, error }) => editor.send_response(&id, Err(error)),
            Some(Message::Notification { .. }) => {}
        }
    }
}

/// Handles `task/request`. The result's `success` is true if every tool call succeeded.
async fn run_task(params: &Value, editor: &Editor, model: &Model) -> RpcResult {
    let TaskParams { instruction } = rpc::parse_params(params)?;
    let mut messages = vec![chat::build_system_message(SYSTEM_PROMPT), chat::build_user_message(instruction)];
    let mut success = true;
    for _ in 0..MAX_MODEL_REQUESTS {
        let mut reply_text = String::new();
        let on_delta = |delta: Delta| {
            if let Delta::Text(text) = delta {
                reply_text += text;
            }
        };
        let completion = model
            .stream_completion("reference", messages.clone(), tools::build_tool_definitions(), on_delta)
            .await;
        let calls =
            completion.map_err(|cause| Error::internal("The model failed").with_cause(cause))?.tool_requests;
        if calls.is_empty() {
            return Ok(json!({"success": success, "message": reply_text}));
        }
        messages.extend(chat::build_assistant_message(&reply_text, &calls));
        for call in calls {
            let result = tools::call_tool(&call, editor).await;
            let result = result.unwrap_or_else(|error| json!({"success": false, "message": error.message}));
            success &= result["success"] != false;
            messages.push(chat::build_tool_message(&call, &result.to_string()));
        }
    }
    Ok(
        json!({"success": false, "message": format!("The model was not done after {MAX_MODEL_REQUESTS} requests.")}),
    )
}
