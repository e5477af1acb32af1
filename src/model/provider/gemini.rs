//! The Gemini API.

use serde_json::{Value, json};

use super::{Framing, Provider, extract_text};
use crate::model::completion::{Chunk, Completion, FinishReason, OUTPUT_TOKENS};
use crate::model::naming::get_member_in_either_case;
use crate::model::request::{Request, ResponseFormat, Role, Tool, ToolChoice};
use crate::util::json::get_items;

pub(in crate::model) struct Gemini;

impl Provider for Gemini {
    fn name(&self) -> &'static str {
        "gemini"
    }

    fn parse_request(&self, path: &str, body: &Value) -> Request {
        let get = get_member_in_either_case;
        let mut messages = vec![(Role::System, extract_text(&get(body, "systemInstruction")["parts"]))];
        for content in get_items(&body["contents"]) {
            messages.extend(get_items(&content["parts"]).iter().map(|part| {
                match get(part, "functionResponse") {
                    Value::Null => (Role::from_name(&content["role"]), extract_text(&part["text"])),
                    response => (Role::ToolResult, extract_text(&response["response"])),
                }
            }));
        }
        let declarations =
            get_items(&body["tools"]).iter().flat_map(|tool| get_items(get(tool, "functionDeclarations")));
        let tool = |declaration| match get(declaration, "parametersJsonSchema") {
            Value::Null => Tool::from_declaration(declaration, &declaration["parameters"]),
            parameters => Tool::from_declaration(declaration, parameters),
        };
        let config = get(body, "generationConfig");
        let schemas = ["responseJsonSchema", "responseSchema"].map(|name| get(config, name));
        let calling_config = get(get(body, "toolConfig"), "functionCallingConfig");
        let (model, method) =
            path.rsplit('/').next().and_then(|last| last.split_once(':')).unwrap_or_default();
        Request {
            model: model.to_owned(),
            stream: method == "streamGenerateContent",
            messages,
            tools: declarations.filter_map(tool).collect(),
            format: ResponseFormat::new(schemas, get(config, "responseMimeType") == "application/json"),
            tool_choice: ToolChoice::new(
                calling_config["mode"] == "ANY",
                &get(calling_config, "allowedFunctionNames")[0],
            ),
            ..Request::default()
        }
    }

    fn encode_stream(&self, completion: &Completion) -> Vec<Chunk> {
        let mut chunks: Vec<_> = build_thought_part(completion)
            .map(|part| Chunk::Event(build_response(completion, vec![part])))
            .into_iter()
            .collect();
        chunks.extend(
            completion.build_text_chunks(|text| build_response(completion, vec![json!({"text": text})])),
        );
        let last = if completion.calls.is_empty() {
            vec![json!({"text": ""})]
        } else {
            build_call_parts(completion).collect()
        };
        chunks.push(Chunk::Event(build_final_response(completion, last)));
        chunks
    }

    fn encode_body(&self, completion: &Completion) -> Value {
        let text = (!completion.text.is_empty()).then(|| json!({"text": completion.join_text()}));
        build_final_response(
            completion,
            build_thought_part(completion)
                .into_iter()
                .chain(text)
                .chain(build_call_parts(completion))
                .collect(),
        )
    }

    fn select_stream_framing(&self, query: &str) -> Framing {
        // Google's APIs accept each system parameter with or without `$`.
        let requests_sse = url::form_urlencoded::parse(query.as_bytes())
            .any(|(name, value)| matches!(&*name, "alt" | "$alt") && value == "sse");
        if requests_sse { Framing::ServerSentEvents } else { Framing::JsonArray }
    }

    fn encode_error(&self, status: u16, message: &str) -> Value {
        json!({"error": {"code": status, "message": message, "status": "INVALID_ARGUMENT"}})
    }
}

fn build_thought_part(completion: &Completion) -> Option<Value> {
    completion.thought.as_ref().map(|thought| json!({"text": thought, "thought": true}))
}

fn build_call_parts(completion: &Completion) -> impl Iterator<Item = Value> {
    completion
        .calls
        .iter()
        .map(|call| json!({"functionCall": {"id": call.id, "name": call.name, "args": call.arguments}}))
}

fn build_response(completion: &Completion, parts: Vec<Value>) -> Value {
    let candidates = json!([{"index": 0, "content": {"role": "model", "parts": parts}}]);
    json!({"candidates": candidates, "modelVersion": completion.model, "responseId": completion.id})
}

fn build_final_response(completion: &Completion, parts: Vec<Value>) -> Value {
    let mut body = build_response(completion, parts);
    body["candidates"][0]["finishReason"] = json!(match completion.finish {
        FinishReason::Length => "MAX_TOKENS",
        FinishReason::Refusal => "SAFETY",
        _ => "STOP",
    });
    if let Some(input) = completion.input_tokens {
        body["usageMetadata"] = json!({"promptTokenCount": input, "candidatesTokenCount": OUTPUT_TOKENS, "totalTokenCount": input + OUTPUT_TOKENS});
    }
    body
}
