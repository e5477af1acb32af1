//! Anthropic Messages.

use serde_json::{Value, json};

use super::{Provider, extract_text};
use crate::model::completion::{Chunk, Completion, FinishReason, INPUT_TOKENS, OUTPUT_TOKENS};
use crate::model::request::{Request, ResponseFormat, Role, Tool, ToolChoice};
use crate::util::json::get_items;

/// Clients pass a thinking block's signature back without reading it.
const SIGNATURE: &str = "c2NyaXB0ZWQ=";

pub(in crate::model) struct Anthropic;

impl Provider for Anthropic {
    fn name(&self) -> &'static str {
        "anthropic"
    }

    fn parse_request(&self, _path: &str, body: &Value) -> Request {
        let mut messages = vec![(Role::System, extract_text(&body["system"]))];
        for message in get_items(&body["messages"]) {
            let role = Role::from_name(&message["role"]);
            messages.extend(message["content"].as_str().map(|text| (role, text.to_owned())));
            messages.extend(get_items(&message["content"]).iter().map(
                |block| match block["type"].as_str() {
                    Some("tool_result") => (Role::ToolResult, extract_text(&block["content"])),
                    Some("tool_use") => (role, String::new()),
                    _ => (role, extract_text(block)),
                },
            ));
        }
        let choice = &body["tool_choice"];
        let schemas = [&body["output_config"]["format"], &body["output_format"]];
        Request {
            messages,
            tools: get_items(&body["tools"]).iter().filter_map(parse_tool).collect(),
            format: ResponseFormat::new(schemas.map(|format| &format["schema"]), false),
            tool_choice: ToolChoice::new(
                choice["type"] == "any" || choice["type"] == "tool",
                &choice["name"],
            ),
            ..Request::from_common_fields(body)
        }
    }

    fn encode_stream(&self, completion: &Completion) -> Vec<Chunk> {
        let mut chunks = vec![Chunk::Event(
            json!({"type": "message_start", "message": build_message(completion, Vec::new(), None)}),
        )];
        for (index, block) in build_content_blocks(completion).into_iter().enumerate() {
            let start = |block| {
                Chunk::Event(json!({"type": "content_block_start", "index": index, "content_block": block}))
            };
            let delta = |delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
            match block["type"].as_str() {
                Some("thinking") => chunks.extend([
                    start(json!({"type": "thinking", "thinking": "", "signature": ""})),
                    Chunk::Event(delta(json!({"type": "thinking_delta", "thinking": block["thinking"]}))),
                    Chunk::Event(delta(json!({"type": "signature_delta", "signature": SIGNATURE}))),
                ]),
                Some("text") => {
                    chunks.push(start(json!({"type": "text", "text": ""})));
                    chunks.extend(
                        completion
                            .build_text_chunks(|text| delta(json!({"type": "text_delta", "text": text}))),
                    );
                }
                _ => chunks.extend([
                    start(json!({"type": "tool_use", "id": block["id"], "name": block["name"], "input": {}})),
                    Chunk::Event(delta(
                        json!({"type": "input_json_delta", "partial_json": block["input"].to_string()}),
                    )),
                ]),
            }
            chunks.push(Chunk::Event(json!({"type": "content_block_stop", "index": index})));
        }
        let final_delta = json!({"stop_reason": get_stop_reason(completion), "stop_sequence": null});
        chunks.push(Chunk::Event(
            json!({"type": "message_delta", "delta": final_delta, "usage": {"output_tokens": OUTPUT_TOKENS}}),
        ));
        chunks.push(Chunk::Event(json!({"type": "message_stop"})));
        chunks
    }

    fn encode_body(&self, completion: &Completion) -> Value {
        build_message(completion, build_content_blocks(completion), Some(get_stop_reason(completion)))
    }

    fn encode_error(&self, _status: u16, message: &str) -> Value {
        json!({"type": "error", "error": {"type": "invalid_request_error", "message": message}})
    }
}

/// Parses a tool declaration. Anthropic's built-in tools have no `input_schema`, so they get the subset of
/// their documented schema that scripts use.
fn parse_tool(declaration: &Value) -> Option<Tool> {
    let text = json!({"type": "string"});
    let schema = match declaration["type"].as_str().and_then(|tool_type| tool_type.rsplit_once('_')) {
        Some(("bash", _version)) => &json!({"properties": {"command": text}}),
        Some(("text_editor", _version)) => &json!({
            "properties": {"command": {"enum": ["view", "create"]}, "path": text, "file_text": text},
            "required": ["command", "path"],
        }),
        _ => &declaration["input_schema"],
    };
    Tool::from_declaration(declaration, schema)
}

fn build_message(completion: &Completion, content: Vec<Value>, stop_reason: Option<&str>) -> Value {
    json!({
        "id": format!("msg_{}", completion.id), "type": "message", "role": "assistant", "model": completion.model,
        "content": content, "stop_reason": stop_reason, "stop_sequence": null,
        // This API always reports usage.
        "usage": {"input_tokens": completion.input_tokens.unwrap_or(INPUT_TOKENS), "output_tokens": OUTPUT_TOKENS},
    })
}

fn build_content_blocks(completion: &Completion) -> Vec<Value> {
    let thought = completion
        .thought
        .iter()
        .map(|thought| json!({"type": "thinking", "thinking": thought, "signature": SIGNATURE}));
    let text = (!completion.text.is_empty()).then(|| json!({"type": "text", "text": completion.join_text()}));
    let calls = completion
        .calls
        .iter()
        .map(|call| json!({"type": "tool_use", "id": call.id, "name": call.name, "input": call.arguments}));
    thought.chain(text).chain(calls).collect()
}

fn get_stop_reason(completion: &Completion) -> &'static str {
    match completion.finish {
        FinishReason::Length => "max_tokens",
        FinishReason::Refusal => "refusal",
        _ if completion.calls.is_empty() => "end_turn",
        _ => "tool_use",
    }
}
