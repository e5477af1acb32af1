//! The probe's messages in each revision, and the rules of its HTTP transports.

use serde_json::{Value, json};
use tempfile::TempDir;

use super::client::{CAPABILITIES_KEY, VERSION_KEY};
use super::connection::Connection;
use super::*;

const STATELESS: &str = "2026-07-28";

fn build_request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": 7, "method": method, "params": params})
}

fn build_initialize(version: &str, capabilities: &Value) -> Value {
    build_request("initialize", json!({"protocolVersion": version, "capabilities": capabilities}))
}

fn build_call(tool: &str) -> Value {
    build_request("tools/call", json!({"name": format!("{tool}_log"), "arguments": {"text": "hi"}}))
}

fn add_metadata(mut request: Value, version: &str, capabilities: Value) -> Value {
    request["params"]["_meta"] = json!({VERSION_KEY: version, CAPABILITIES_KEY: capabilities});
    request
}

fn open_connection() -> (Connection, TempDir) {
    let directory = tempfile::tempdir().unwrap();
    (Connection::new(directory.path().join("log"), None), directory)
}

#[test]
fn initialize_negotiates_a_supported_revision() {
    for (requested, expected) in [
        ("2024-11-05", "2024-11-05"),
        ("2025-03-26", "2025-03-26"),
        ("2025-06-18", "2025-06-18"),
        ("1999-01-01", "2025-11-25"),
        (STATELESS, "2025-11-25"),
    ] {
        let (mut connection, _directory) = open_connection();
        let response = connection.handle_input(&build_initialize(requested, &json!({}))).unwrap();
        assert_eq!(response["result"]["protocolVersion"], expected);
    }
}

#[test]
fn only_a_declared_mode_that_the_revision_defines_is_elicited() {
    let both_modes = json!({"elicitation": {"form": {}, "url": {}}});
    for (version, capabilities, expected) in [
        ("2025-11-25", json!({}), [false, false]),
        ("2025-11-25", json!({"elicitation": {}}), [true, false]),
        ("2025-11-25", json!({"elicitation": {"url": {}}}), [false, true]),
        ("2025-11-25", both_modes.clone(), [true, true]),
        ("2025-06-18", both_modes.clone(), [true, false]),
        ("2025-03-26", both_modes, [false, false]),
    ] {
        let (mut connection, _directory) = open_connection();
        connection.handle_input(&build_initialize(version, &capabilities));
        for (tool, is_elicited) in [FORM, LINK].into_iter().zip(expected) {
            let output = connection.handle_input(&build_call(tool)).unwrap();
            assert_eq!(output["method"] == "elicitation/create", is_elicited, "{version} {capabilities}");
            assert_eq!(output["result"]["isError"] == true, !is_elicited, "{output}");
        }
    }
}

#[test]
fn a_cancelled_call_gets_no_response() {
    let (mut connection, _directory) = open_connection();
    connection.handle_input(&build_initialize("2025-11-25", &json!({"elicitation": {}})));
    let elicitation = connection.handle_input(&build_call(FORM)).unwrap();
    let cancel = json!({"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 7}});
    assert_eq!(connection.handle_input(&cancel), None);
    let response = json!({"jsonrpc": "2.0", "id": elicitation["id"], "result": {"action": "cancel"}});
    assert_eq!(connection.handle_input(&response), None);
}

#[test]
fn batches_are_accepted_only_in_their_revision() {
    let batch = json!([build_request("ping", json!({})), build_call(ECHO)]);
    for (version, expected_count) in [("2025-03-26", Some(2)), ("2025-06-18", None)] {
        let (mut connection, _directory) = open_connection();
        connection.handle_input(&build_initialize(version, &json!({})));
        assert_eq!(connection.handle_input(&batch).unwrap().as_array().map(Vec::len), expected_count);
    }
}

#[test]
fn stateless_results_have_a_type_and_cache_hints() {
    let (mut connection, _directory) = open_connection();
    for method in ["server/discover", "tools/list"] {
        let request = add_metadata(build_request(method, json!({})), STATELESS, json!({}));
        let result = &connection.handle_input(&request).unwrap()["result"];
        let members = json!([result["resultType"], result["ttlMs"], result["cacheScope"]]);
        assert_eq!(members, json!(["complete", 0, "private"]));
    }
}

#[test]
fn a_stateless_elicitation_is_an_input_request_that_a_retry_answers() {
    let (mut connection, _directory) = open_connection();
    let mut call = add_metadata(build_call(LINK), STATELESS, json!({"elicitation": {"url": {}}}));
    let result = &connection.handle_input(&call).unwrap()["result"];
    assert_eq!(result["resultType"], "input_required");
    let (key, request) = result["inputRequests"].as_object().unwrap().iter().next().unwrap();
    assert_eq!(request["params"], json!({"mode": "url", "message": "hi", "url": URL}));

    call["params"]["inputResponses"] = json!({key: {"action": "decline"}});
    let result = &connection.handle_input(&call).unwrap()["result"];
    assert_eq!(result["resultType"], "complete");
    assert!(result["content"].to_string().contains("decline"));
}

#[test]
fn invalid_requests_get_the_specified_error_codes() {
    let (mut connection, _directory) = open_connection();
    for (request, expected_code) in [
        (add_metadata(build_call(ECHO), "2099-01-01", json!({})), -32022),
        (add_metadata(build_call(FORM), STATELESS, json!({})), -32021),
        (add_metadata(build_call(ECHO), STATELESS, Value::Null), -32602),
        (add_metadata(build_call("unknown"), STATELESS, json!({})), -32602),
        (add_metadata(build_request("ping", json!({})), STATELESS, json!({})), -32601),
        (build_call(ECHO), -32602),
        (json!({"jsonrpc": "2.0", "id": null, "method": "ping"}), -32600),
    ] {
        assert_eq!(connection.handle_input(&request).unwrap()["error"]["code"], expected_code, "{request}");
    }
}

struct HttpServer {
    url: String,
    client: reqwest::Client,
    _directory: TempDir,
}

impl HttpServer {
    async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, build_router(directory.path().to_owned())).into_future());
        let client = crate::os::tls::create_plaintext_client_builder().no_proxy().build().unwrap();
        Self { url, client, _directory: directory }
    }

    async fn post(&self, path: &str, headers: &[(&str, &str)], body: &Value) -> reqwest::Response {
        let mut request = self.client.post(format!("{}{path}", self.url)).json(body);
        for &(name, value) in headers {
            request = request.header(name, value);
        }
        request.send().await.unwrap()
    }
}

async fn read_event_data(stream: &mut reqwest::Response) -> String {
    let mut event = String::new();
    while !event.ends_with("\n\n") {
        event += str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
    }
    event.split_once("data: ").unwrap().1.trim().to_owned()
}

#[tokio::test]
async fn streamable_http_validates_headers() {
    let server = HttpServer::start().await;
    let call = add_metadata(build_call(ECHO), STATELESS, json!({}));
    let unknown = add_metadata(build_request("unknown", json!({})), STATELESS, json!({}));
    let ping = build_request("ping", json!({}));
    let version = ("mcp-protocol-version", STATELESS);
    let method = ("mcp-method", "tools/call");
    let encoded_name = ("mcp-name", "=?base64?cHJvYmVfZWNob19sb2c=?=");
    for (headers, body, expected) in [
        (&[version, method, encoded_name][..], &call, (200, None)),
        (&[version, method], &call, (400, Some(-32020))),
        (&[version, encoded_name], &call, (400, Some(-32020))),
        (&[method, encoded_name], &call, (400, Some(-32020))),
        (&[version, ("mcp-method", "unknown")], &unknown, (404, Some(-32601))),
        (&[("mcp-protocol-version", "1999-01-01")], &ping, (400, Some(-32022))),
        (&[("mcp-session-id", "unknown")], &ping, (404, Some(-32600))),
        (&[("origin", "http://example.invalid")], &ping, (403, Some(-32600))),
        (&[("origin", "http://localhost:1")], &ping, (200, None)),
    ] {
        let response = server.post("/mcp/log", headers, body).await;
        let status = response.status().as_u16();
        let code = response.json::<Value>().await.unwrap()["error"]["code"].as_i64();
        assert_eq!((status, code), expected, "{headers:?}");
    }
}

#[tokio::test]
async fn streamable_http_elicits_on_the_stream_of_the_call() {
    let server = HttpServer::start().await;
    let initialize = build_initialize("2025-11-25", &json!({"elicitation": {}}));
    let initialized = server.post("/mcp/log", &[], &initialize).await;
    let session = [("mcp-session-id", initialized.headers()["mcp-session-id"].to_str().unwrap())];
    let mut stream = server.post("/mcp/log", &session, &build_call(FORM)).await;
    let elicitation: Value = read_event_data(&mut stream).await.parse().unwrap();

    let response = json!({"jsonrpc": "2.0", "id": elicitation["id"], "result": {"action": "decline"}});
    assert_eq!(server.post("/mcp/log", &session, &response).await.status(), 202);
    assert!(stream.text().await.unwrap().contains(r#""id":7,"result""#));
}

#[tokio::test]
async fn each_sse_stream_is_a_separate_session() {
    let server = HttpServer::start().await;
    let mut sessions = Vec::new();
    for version in ["2024-11-05", "2025-11-25"] {
        let mut stream = server.client.get(format!("{}/sse/log", server.url)).send().await.unwrap();
        sessions.push((version, read_event_data(&mut stream).await, stream));
    }
    for (version, endpoint, mut stream) in sessions {
        assert_eq!(server.post(&endpoint, &[], &build_initialize(version, &json!({}))).await.status(), 202);
        assert!(read_event_data(&mut stream).await.contains(version));
    }
    // A client that tries Streamable HTTP first falls back to SSE on this status.
    assert_eq!(server.post("/sse/log", &[], &json!({})).await.status(), 405);
}
