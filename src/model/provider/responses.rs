//! OpenAI Responses.

use serde_json::{Value, json};

use super::{Provider, extract_text};
use crate::model::completion::{Chunk, Completion, FinishReason, OUTPUT_TOKENS};
use crate::model::request::{Request, ResponseFormat, Role, Tool, ToolChoice};
use crate::util::json::get_items;

pub(in crate::model) struct Responses;

impl Provider for Responses {
    fn name(&self) -> &'static str {
        "openai-responses"
    }

    fn parse_request(&self, _path: &str, body: &Value) -> Request {
        let message = |item: &Value| match item["type"].as_str() {
            Some(kind) if kind.ends_with("_output") => (Role::ToolResult, extract_text(&item["output"])),
            None | Some("message") => (Role::from_name(&item["role"]), extract_text(&item["content"])),
            Some(_) => (Role::Assistant, String::new()),
        };
        let mut messages = vec![(Role::System, extract_text(&body["instructions"]))];
        messages.extend(body["input"].as_str().map(|text| (Role::User, text.to_owned())));
        messages.extend(get_items(&body["input"]).iter().map(message));
        // Some models get their tools in an item of the input.
        let in_input = get_items(&body["input"]).iter().filter(|item| item["type"] == "additional_tools");
        let declared = in_input.chain([body]).flat_map(|container| get_items(&container["tools"]));
        let format = &body["text"]["format"];
        Request {
            messages,
            tools: declared.filter_map(|tool| Tool::from_declaration(tool, &tool["parameters"])).collect(),
            format: ResponseFormat::new([&format["schema"]], format["type"] == "json_object"),
            previous_completion_id: body["previous_response_id"]
                .as_str()
                .and_then(|id| id.strip_prefix("resp_"))
                .map(str::to_owned),
            tool_choice: ToolChoice::from_openai(&body["tool_choice"]),
            ..Request::from_common_fields(body)
        }
    }

    fn encode_stream(&self, completion: &Completion) -> Vec<Chunk> {
        let initial_response = build_response(completion, "in_progress", Vec::new());
        let mut chunks =
            vec![Chunk::Event(json!({"type": "response.created", "response": initial_response}))];
        for (index, item) in build_output_items(completion).into_iter().enumerate() {
            append_item_events(completion, index, &item, &mut chunks);
        }
        let final_event_type = if completion.finish == FinishReason::Stop {
            "response.completed"
        } else {
            "response.incomplete"
        };
        chunks
            .push(Chunk::Event(json!({"type": final_event_type, "response": self.encode_body(completion)})));
        for (index, chunk) in chunks.iter_mut().enumerate() {
            if let Chunk::Event(event) = chunk {
                event["sequence_number"] = index.into();
                if event["type"].as_str().is_some_and(|kind| kind.starts_with("response.output_text")) {
                    event["logprobs"] = json!([]);
                }
            }
        }
        chunks
    }

    fn encode_body(&self, completion: &Completion) -> Value {
        let reason = match completion.finish {
            FinishReason::Length => Some("max_output_tokens"),
            FinishReason::Refusal => Some("content_filter"),
            _ => None,
        };
        let mut body = build_response(
            completion,
            if reason.is_some() { "incomplete" } else { "completed" },
            build_output_items(completion),
        );
        body["incomplete_details"] = reason.map(|reason| json!({"reason": reason})).into();
        if let Some(input) = completion.input_tokens {
            body["usage"] = json!({
                "input_tokens": input, "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
                "output_tokens": OUTPUT_TOKENS, "output_tokens_details": {"reasoning_tokens": 0},
                "total_tokens": input + OUTPUT_TOKENS,
            });
        }
        body
    }
}

fn build_response(completion: &Completion, status: &str, output: Vec<Value>) -> Value {
    let id = format!("resp_{}", completion.id);
    json!({"id": id, "object": "response", "created_at": 1, "model": completion.model, "status": status, "output": output,
        "error": null, "incomplete_details": null, "parallel_tool_calls": true, "tool_choice": "auto", "tools": []})
}

fn build_output_items(completion: &Completion) -> Vec<Value> {
    let mut items = Vec::new();
    if let Some(thought) = &completion.thought {
        let summary = json!([{"type": "summary_text", "text": thought}]);
        items.push(json!({"type": "reasoning", "id": format!("rs_{}", completion.id), "summary": summary}));
    }
    if !completion.text.is_empty() {
        let content = json!([{"type": "output_text", "text": completion.join_text(), "annotations": []}]);
        let id = format!("msg_{}", completion.id);
        items.push(json!({"type": "message", "id": id, "role": "assistant", "status": "completed", "content": content}));
    }
    for call in &completion.calls {
        let (kind, key, text) = match &call.arguments {
            Value::String(input) => ("custom_tool_call", "input", input.clone()),
            arguments => ("function_call", "arguments", arguments.to_string()),
        };
        let id = format!("fc_{}", call.id);
        items.push(json!({"type": kind, "id": id, "call_id": call.id, "name": call.name, "status": "completed", key: text}));
    }
    items
}

fn append_item_events(completion: &Completion, index: usize, item: &Value, chunks: &mut Vec<Chunk>) {
    let build_item_event =
        |kind: &str, item: &Value| Chunk::Event(json!({"type": kind, "output_index": index, "item": item}));
    let build_part_event = |kind: &str, index_key: &str, key: &str, value: Value| json!({"type": format!("response.{kind}"), "item_id": item["id"], "output_index": index, index_key: 0, key: value});
    let mut initial_item = item.clone();
    initial_item["status"] = "in_progress".into();
    for (key, empty) in
        [("content", json!([])), ("summary", json!([])), ("arguments", json!("")), ("input", json!(""))]
    {
        if let Some(field) = initial_item.get_mut(key) {
            *field = empty;
        }
    }
    chunks.push(build_item_event("response.output_item.added", &initial_item));
    match item["type"].as_str() {
        Some("reasoning") => {
            let event = |kind, key, value| Chunk::Event(build_part_event(kind, "summary_index", key, value));
            chunks.push(event(
                "reasoning_summary_part.added",
                "part",
                json!({"type": "summary_text", "text": ""}),
            ));
            chunks.push(event("reasoning_summary_text.delta", "delta", json!(completion.thought)));
            chunks.push(event("reasoning_summary_part.done", "part", item["summary"][0].clone()));
        }
        Some("message") => {
            let event = |kind, key, value| build_part_event(kind, "content_index", key, value);
            let empty = json!({"type": "output_text", "text": "", "annotations": []});
            chunks.push(Chunk::Event(event("content_part.added", "part", empty)));
            chunks.extend(
                completion.build_text_chunks(|text| event("output_text.delta", "delta", text.into())),
            );
            chunks.push(Chunk::Event(event("output_text.done", "text", completion.join_text().into())));
            chunks.push(Chunk::Event(event("content_part.done", "part", item["content"][0].clone())));
        }
        Some("function_call") => {
            let event = |kind, key| {
                Chunk::Event(build_part_event(kind, "content_index", key, item["arguments"].clone()))
            };
            chunks.push(event("function_call_arguments.delta", "delta"));
            chunks.push(event("function_call_arguments.done", "arguments"));
        }
        _ => {}
    }
    chunks.push(build_item_event("response.output_item.done", item));
}
