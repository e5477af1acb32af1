//! OpenAI chat completions.

use serde_json::{Value, json};

use super::{Provider, extract_text};
use crate::model::completion::{Chunk, Completion, FinishReason, OUTPUT_TOKENS, ToolCall};
use crate::model::request::{Request, ResponseFormat, Role, Tool, ToolChoice};
use crate::util::json::get_items;

pub(in crate::model) struct Chat;

impl Provider for Chat {
    fn name(&self) -> &'static str {
        "openai-chat"
    }

    fn parse_request(&self, _path: &str, body: &Value) -> Request {
        let functions = get_items(&body["tools"]).iter().map(|tool| &tool["function"]);
        let format = &body["response_format"];
        Request {
            messages: get_items(&body["messages"])
                .iter()
                .map(|message| (Role::from_name(&message["role"]), extract_text(&message["content"])))
                .collect(),
            tools: functions
                .filter_map(|function| Tool::from_declaration(function, &function["parameters"]))
                .collect(),
            format: ResponseFormat::new([&format["json_schema"]["schema"]], format["type"] == "json_object"),
            tool_choice: ToolChoice::from_openai(&body["tool_choice"]),
            omits_usage: body["stream"] == true && body["stream_options"]["include_usage"] != true,
            ..Request::from_common_fields(body)
        }
    }

    fn encode_stream(&self, completion: &Completion) -> Vec<Chunk> {
        let chunk = |choices| build_envelope(completion, "chat.completion.chunk", choices);
        let delta = |delta| chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}]));
        let mut chunks = vec![Chunk::Event(delta(json!({"role": "assistant"})))];
        chunks.extend(
            completion
                .thought
                .iter()
                .map(|thought| Chunk::Event(delta(json!({"reasoning_content": thought})))),
        );
        chunks.extend(completion.build_text_chunks(|text| delta(json!({"content": text}))));
        for (index, call) in completion.calls.iter().enumerate() {
            // Arguments follow the name, as they do from a real model.
            let name_delta = json!({"index": index, "id": call.id, "type": "function", "function": {"name": call.name, "arguments": ""}});
            let arguments_delta =
                json!({"index": index, "function": {"arguments": call.arguments.to_string()}});
            chunks.extend(
                [name_delta, arguments_delta].map(|part| Chunk::Event(delta(json!({"tool_calls": [part]})))),
            );
        }
        chunks.push(Chunk::Event(chunk(
            json!([{"index": 0, "delta": {}, "finish_reason": get_finish_reason(completion)}]),
        )));
        if completion.input_tokens.is_some() {
            chunks.push(Chunk::Event(add_usage(completion, chunk(json!([])))));
        }
        chunks.push(Chunk::Done);
        chunks
    }

    fn encode_body(&self, completion: &Completion) -> Value {
        let call = |call: &ToolCall| json!({"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments.to_string()}});
        let mut message = json!({"role": "assistant", "content": Some(completion.join_text()).filter(|text| !text.is_empty())});
        if let Some(thought) = &completion.thought {
            message["reasoning_content"] = json!(thought);
        }
        if !completion.calls.is_empty() {
            message["tool_calls"] = completion.calls.iter().map(call).collect();
        }
        let choices =
            json!([{"index": 0, "message": message, "finish_reason": get_finish_reason(completion)}]);
        add_usage(completion, build_envelope(completion, "chat.completion", choices))
    }
}

fn build_envelope(completion: &Completion, object: &str, choices: Value) -> Value {
    json!({"id": format!("chatcmpl-{}", completion.id), "object": object, "created": 1, "model": completion.model, "choices": choices})
}

fn add_usage(completion: &Completion, mut body: Value) -> Value {
    if let Some(input) = completion.input_tokens {
        body["usage"] = json!({"prompt_tokens": input, "completion_tokens": OUTPUT_TOKENS, "total_tokens": input + OUTPUT_TOKENS});
    }
    body
}

fn get_finish_reason(completion: &Completion) -> &'static str {
    match completion.finish {
        FinishReason::Length => "length",
        FinishReason::Refusal => "content_filter",
        _ if completion.calls.is_empty() => "stop",
        _ => "tool_calls",
    }
}
