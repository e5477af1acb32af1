//! The Streamable HTTP transport. Revisions with `initialize` get a session; later ones are stateless.

use std::sync::Arc;

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

use super::client::{Client, VERSION_KEY, parse_revision};
use super::connection::Connection;
use super::error::{Error, METHOD_NOT_FOUND};
use super::http::{
    EventSender, Transport, build_error_response, generate_session_id, get_header, open_event_stream,
    send_message,
};
use super::protocol::Revision;
use crate::util::lock;

const SESSION_HEADER: &str = "mcp-session-id";
const VERSION_HEADER: &str = "mcp-protocol-version";
const METHOD_HEADER: &str = "mcp-method";
const NAME_HEADER: &str = "mcp-name";

pub(super) struct Session {
    connection: Connection,
    /// The response stream of each `tools/call` that awaits an elicitation, with the call's id.
    streams: Vec<(Value, EventSender)>,
}

pub(super) async fn handle_post(
    State(transport): State<Arc<Transport<Session>>>,
    Path(server_name): Path<String>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    transport.log_token(&server_name, &headers);
    let Ok(input) = serde_json::from_slice::<Value>(&body) else {
        return build_error_response(StatusCode::BAD_REQUEST, Error::Parse, None);
    };
    let revision = match validate_headers(&headers, &input) {
        Ok(revision) => revision,
        Err(error) => return build_error_response(StatusCode::BAD_REQUEST, error, input.get("id")),
    };
    let log_file = transport.get_log_file(&server_name);
    if input["method"] == "initialize" {
        let mut session = Session { connection: Connection::new(log_file, None), streams: Vec::new() };
        let response = session.handle_input(&input);
        let session_id = generate_session_id();
        lock(&transport.sessions).insert(session_id.clone(), session);
        return ([(SESSION_HEADER, session_id)], response).into_response();
    }
    if revision.is_stateless() {
        let output = Connection::new(log_file, None).handle_input(&input);
        return build_json_response(output, revision);
    }
    let Some(session_id) = get_header(&headers, SESSION_HEADER) else {
        // The session id is optional here. Without it, no capability of the client is known.
        let client = Client::new(revision, &Value::Null);
        return build_json_response(Connection::new(log_file, Some(client)).handle_input(&input), revision);
    };
    match lock(&transport.sessions).get_mut(session_id) {
        Some(session) => session.handle_input(&input),
        None => build_error_response(
            StatusCode::NOT_FOUND,
            Error::InvalidRequest("Unknown session"),
            input.get("id"),
        ),
    }
}

impl Session {
    fn handle_input(&mut self, input: &Value) -> Response {
        let output = self.connection.handle_input(input);
        let is_response = input.is_object() && input.get("method").is_none();
        let response = match output {
            Some(elicitation) if elicitation.get("method").is_some() => {
                let (stream, response) = open_event_stream();
                send_message(&stream, &elicitation);
                self.streams.push((input["id"].clone(), stream));
                response
            }
            // The client's response completes a call, whose result belongs on that call's stream.
            Some(result) if is_response && result.get("result").is_some() => {
                if let Some((_, stream)) = self.streams.iter().find(|(call_id, _)| *call_id == result["id"]) {
                    send_message(stream, &result);
                }
                StatusCode::ACCEPTED.into_response()
            }
            output => build_json_response(output, Revision::V2025_11_25),
        };
        self.streams.retain(|(call_id, _)| self.connection.is_pending(call_id));
        response
    }
}

/// Returns the revision of the request, after checking the headers that mirror a stateless request's body.
fn validate_headers(headers: &HeaderMap, input: &Value) -> Result<Revision, Error> {
    let header_version = get_header(headers, VERSION_HEADER);
    let body_version = input["params"]["_meta"][VERSION_KEY].as_str();
    let is_request = input.get("id").is_some() && input["method"].is_string();
    let has_mirrored_headers = is_request && input["method"] != "initialize";
    if has_mirrored_headers && body_version.is_some() && body_version != header_version {
        return Err(Error::HeaderMismatch(VERSION_HEADER));
    }
    let revision = header_version.map_or(Ok(Revision::V2025_03_26), parse_revision)?;
    if has_mirrored_headers && revision.is_stateless() {
        if get_header(headers, METHOD_HEADER) != input["method"].as_str() {
            return Err(Error::HeaderMismatch(METHOD_HEADER));
        }
        let tool_name = get_header(headers, NAME_HEADER).and_then(decode_header_value);
        if input["method"] == "tools/call" && tool_name.as_deref() != input["params"]["name"].as_str() {
            return Err(Error::HeaderMismatch(NAME_HEADER));
        }
    }
    Ok(revision)
}

fn decode_header_value(value: &str) -> Option<String> {
    match value.strip_prefix("=?base64?").and_then(|rest| rest.strip_suffix("?=")) {
        Some(encoded) => String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok(),
        None => Some(value.to_owned()),
    }
}

/// Stateless revisions also report an error in the status; earlier ones only if it has no request id.
fn build_json_response(output: Option<Value>, revision: Revision) -> Response {
    let Some(output) = output else { return StatusCode::ACCEPTED.into_response() };
    let status = match output["error"]["code"].as_i64() {
        Some(METHOD_NOT_FOUND) if revision.is_stateless() => StatusCode::NOT_FOUND,
        Some(_) if revision.is_stateless() || output.get("id").is_none() => StatusCode::BAD_REQUEST,
        _ => StatusCode::OK,
    };
    (status, Json(output)).into_response()
}
