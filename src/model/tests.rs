//! Tests the model's routes with requests in the formats of the providers' SDKs.

use axum::http::Method;
use axum::response::Response;
use serde_json::{Value, json};

use super::*;

const CHAT: &str = "/v1/chat/completions";
const RESPONSES: &str = "/v1/responses";
const MESSAGES: &str = "/v1/messages";
const GEMINI: &str = "/v1beta/models/m:generateContent";

fn create_model() -> Model {
    Model::new(watch::Sender::new(()))
}

async fn send_request(model: &Model, method: Method, path: &str, body: Value) -> Response {
    server::handle_request(
        axum::extract::State(model.clone()),
        method,
        path.parse().unwrap(),
        body.to_string().into(),
    )
    .await
}

async fn read_body(response: Response) -> String {
    String::from_utf8(axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap().into()).unwrap()
}

async fn post_json(model: &Model, path: &str, body: Value) -> Value {
    read_body(send_request(model, Method::POST, path, body).await).await.parse().unwrap()
}

fn build_function(name: &str, argument: &str) -> Value {
    json!({"name": name, "parameters": {"properties": {argument: {"type": "string"}}, "required": [argument]}})
}

#[tokio::test]
async fn previous_response_id_continues_the_conversation() {
    let model = create_model();
    let execution = model.start_script(Script::new("1", [Step::Call(vec![Action::Run("ls".into())])]));
    let tools = [build_function("bash", "command")];
    let choice = json!({"type": "allowed_tools", "mode": "auto"});
    let call = post_json(
        &model,
        RESPONSES,
        json!({"input": execution.script.build_prompt(), "tools": tools, "tool_choice": choice}),
    )
    .await;
    assert_eq!(call["output"][0]["arguments"], r#"{"command":"ls"}"#);
    assert_eq!(call["usage"]["input_tokens_details"], json!({"cached_tokens": 0, "cache_write_tokens": 0}));

    let result = json!([{"type": "function_call_output", "output": "a.txt"}]);
    let end = post_json(
        &model,
        RESPONSES,
        json!({"previous_response_id": call["id"], "input": result, "tools": tools}),
    )
    .await;
    assert!(end.to_string().contains(&execution.script.marker));
}

#[tokio::test]
async fn title_request_before_the_turn_does_not_stall() {
    let model = create_model();
    model.attach(drop, true);
    let execution = model.start_script(Script::new("1", [Step::Stall]));
    send_request(&model, Method::POST, RESPONSES, json!({"input": execution.script.build_prompt()})).await;
    assert!(execution.list_exchanges().is_empty());
}

#[tokio::test]
async fn a_chat_stream_has_usage_only_on_request() {
    for includes_usage in [true, false] {
        let body = json!({"stream": true, "stream_options": {"include_usage": includes_usage}});
        let stream = read_body(send_request(&create_model(), Method::POST, CHAT, body).await).await;
        assert_eq!(stream.contains(r#""choices":[]"#), includes_usage);
    }
}

#[tokio::test]
async fn only_an_aborted_stream_omits_the_connection_header() {
    for (step, has_close_header) in [(Step::Disconnect, false), (Step::Truncate, true)] {
        let model = create_model();
        let body = json!({"stream": true, "input": model.start_script(Script::new("1", [step])).script.build_prompt()});
        assert_eq!(
            send_request(&model, Method::POST, RESPONSES, body).await.headers().contains_key("connection"),
            has_close_header
        );
    }
}

#[tokio::test]
async fn json_mode_returns_an_object() {
    for (path, body) in [
        (CHAT, json!({"response_format": {"type": "json_object"}})),
        (RESPONSES, json!({"text": {"format": {"type": "json_object"}}})),
        (GEMINI, json!({"generation_config": {"responseMimeType": "application/json"}})),
    ] {
        assert!(
            post_json(&create_model(), path, body).await.to_string().contains(r#""{\"text\":\"Noted\"}""#),
            "{path}"
        );
    }
}

#[tokio::test]
async fn forced_tool_choice_returns_a_tool_call() {
    let other = build_function("other", "x");
    let title = build_function("entitle", "heading");
    let any = json!({"functionCallingConfig": {"mode": "ANY", "allowed_function_names": ["entitle"]}});
    for (path, body) in [
        (
            CHAT,
            json!({"tools": [{"function": other}, {"function": title}], "tool_choice": {"type": "function", "function": title}}),
        ),
        (RESPONSES, json!({"tools": [title], "tool_choice": "required"})),
        (
            MESSAGES,
            json!({"tools": [{"name": "entitle", "input_schema": title["parameters"]}], "tool_choice": {"type": "any"}}),
        ),
        (GEMINI, json!({"tools": [{"function_declarations": [other, title]}], "toolConfig": any})),
    ] {
        let completion = post_json(&create_model(), path, body).await.to_string().replace('\\', "");
        assert!(completion.contains(r#"{"heading":"Noted"}"#), "{completion}");
    }
}

#[tokio::test]
async fn forced_call_is_skipped_if_it_has_side_effects_loops_or_approves() {
    let title = build_function("entitle", "heading");
    for body in [
        json!({"tools": [title, build_function("bash", "command")], "tool_choice": "required"}),
        json!({"tools": [title], "tool_choice": "required", "input": [{"type": "function_call_output"}]}),
        json!({"tools": [build_function("respond", "shouldBlock")], "tool_choice": "required"}),
    ] {
        assert_eq!(post_json(&create_model(), RESPONSES, body).await["output"][0]["type"], "message");
    }
}

#[tokio::test]
async fn anthropic_built_in_tools_are_matched() {
    let model = create_model();
    let actions =
        vec![Action::Run("ls".into()), Action::Read("/a".into()), Action::Write("/a".into(), "x".into())];
    let prompt = model.start_script(Script::new("1", [Step::Call(actions)])).script.build_prompt();
    let tools = json!([
        {"type": "bash_20250124", "name": "bash"},
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"},
    ]);
    let completion =
        post_json(&model, MESSAGES, json!({"messages": [{"content": prompt}], "tools": tools})).await;
    let inputs = [0, 1, 2].map(|index| &completion["content"][index]["input"]);
    let create = json!({"command": "create", "path": "/a", "file_text": "x"});
    assert_eq!(inputs, [&json!({"command": "ls"}), &json!({"command": "view", "path": "/a"}), &create]);
}

#[tokio::test]
async fn models_are_described_and_tokens_counted() {
    let model = &create_model();
    let get = async |path| {
        read_body(send_request(model, Method::GET, path, json!({})).await).await.parse::<Value>().unwrap()
    };
    let list = get("/v1/models").await;
    assert_eq!(list["models"][0]["name"], "models/mock-model");
    assert_eq!(list["data"][0]["lifecycle"], "active");
    assert_eq!(get("/v1/models/maker/large:8b").await["id"], "maker/large:8b");
    assert!(post_json(model, "/v1/responses/input_tokens", json!({})).await["input_tokens"].is_u64());
    assert!(post_json(model, "/v1beta/models/m:embedContent", json!({})).await["error"].is_object());
}

#[tokio::test]
async fn gemini_streams_a_json_array_unless_the_query_selects_sse() {
    let model = create_model();
    let path = "/v1beta/models/m:streamGenerateContent";
    for query in ["", "?key=k", "?%24alt=json"] {
        let events = post_json(&model, &format!("{path}{query}"), json!({})).await;
        assert_eq!(events[0]["candidates"][0]["content"]["parts"][0]["text"], "Noted.");
        assert_eq!(events[1]["candidates"][0]["finishReason"], "STOP");
    }
    for query in ["?alt=sse", "?key=k&%24alt=sse"] {
        let response = send_request(&model, Method::POST, &format!("{path}{query}"), json!({})).await;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        assert!(read_body(response).await.starts_with("data: {"));
    }
}

#[tokio::test]
async fn legacy_completions_are_an_unknown_endpoint() {
    let model = create_model();
    let response = send_request(&model, Method::POST, "/v1/completions", json!({"prompt": "Hello"})).await;
    assert_eq!(response.status(), 404);
    assert!(model.describe_missing_requests().contains("/v1/completions"));
}
