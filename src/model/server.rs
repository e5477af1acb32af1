//! The model's HTTP server: routing and response streaming.

use std::io;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use futures_util::stream;
use serde_json::{Value, json};
use tokio::sync::{Semaphore, mpsc};

use super::completion::{Chunk, Completion, FinishReason, INPUT_TOKENS, TextSegment};
use super::provider::anthropic::Anthropic;
use super::provider::chat::Chat;
use super::provider::gemini::Gemini;
use super::provider::responses::Responses;
use super::provider::{Framing, Provider};
use super::{ExchangeHandle, ExchangeStatus, Model};
use crate::util::json::has_too_many_values;
use crate::util::lock;

const MAX_REQUEST_BYTES: usize = 16 << 20;
const LARGE_REQUEST_BYTES: usize = 256 << 10;
/// The delay after a write that makes it a separate TCP packet.
const FLUSH_DELAY: Duration = Duration::from_millis(5);

/// Large requests are parsed one at a time, so that memory use does not grow with the number of cores.
static LARGE_REQUEST_SEMAPHORE: Semaphore = Semaphore::const_new(1);

impl Model {
    /// Builds the router for all four provider APIs. Routes match on the path's suffix, so any prefix is
    /// accepted.
    pub fn build_router(&self) -> Router {
        Router::new()
            .fallback(handle_request)
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES))
            .with_state(self.clone())
    }
}

pub(super) async fn handle_request(
    State(model): State<Model>,
    method: Method,
    uri: Uri,
    body: Bytes,
) -> Response {
    let path = uri.path();
    if let Some(reply) = build_static_response(&method, path) {
        return Json(reply).into_response();
    }
    let provider: &dyn Provider = match get_endpoint_name(path) {
        "completions" if path.ends_with("/chat/completions") => &Chat,
        "responses" => &Responses,
        "messages" => &Anthropic,
        "generateContent" | "streamGenerateContent" => &Gemini,
        _ => {
            lock(&model.state).unknown_path = Some(path.to_owned());
            return build_error_response(&Chat, 404, "The scripted model has no such endpoint.");
        }
    };
    let _permit =
        if body.len() > LARGE_REQUEST_BYTES { LARGE_REQUEST_SEMAPHORE.acquire().await.ok() } else { None };
    if has_too_many_values(&body) {
        return build_error_response(provider, 413, "The body holds too many values.");
    }
    let Ok(json) = serde_json::from_slice::<Value>(&body) else {
        return build_error_response(provider, 400, "The body is not JSON.");
    };
    let mut request = provider.parse_request(path, &json);
    request.raw_body = String::from_utf8_lossy(&body).into_owned();
    let framing = if request.stream {
        provider.select_stream_framing(uri.query().unwrap_or_default())
    } else {
        Framing::Single
    };

    let (completion, handle) = model.create_completion(provider.name(), request);
    if let FinishReason::Error(status) = completion.finish {
        if let Some(handle) = &handle {
            handle.set_status(ExchangeStatus::Sent);
        }
        return build_error_response(provider, status, "The scripted model was told to fail.");
    }
    let (content_type, chunks) = match framing {
        Framing::Single => ("application/json", build_non_streaming_chunks(provider, &completion)),
        Framing::JsonArray => ("application/json", provider.encode_stream(&completion)),
        Framing::ServerSentEvents => ("text/event-stream", provider.encode_stream(&completion)),
    };
    // With `Connection: close`, Node 20's `fetch` treats an aborted connection as the end of the body.
    let close_header =
        (!completion.text.contains(&TextSegment::Disconnect)).then_some([(header::CONNECTION, "close")]);
    let (sender, mut receiver) = mpsc::channel(1);
    tokio::spawn(async move {
        tokio::select! {
            biased;
            _ = send_chunks(chunks, framing, completion.max_packet_bytes, &sender, handle.as_ref()) => {}
            () = sender.closed() => {}
        }
    });
    let body = Body::from_stream(stream::poll_fn(move |context| receiver.poll_recv(context)));
    ([(header::CONTENT_TYPE, content_type)], close_header, body).into_response()
}

fn get_endpoint_name(path: &str) -> &str {
    path.rsplit(['/', ':']).next().unwrap_or_default()
}

/// Builds the response of a token-count or model-metadata endpoint. The providers share these paths, so the
/// response has the fields of all of them.
fn build_static_response(method: &Method, path: &str) -> Option<Value> {
    let describe = |id: &str| {
        json!({
            "id": id, "object": "model", "created": 1, "owned_by": "acp-conform",
            "type": "model", "display_name": id, "created_at": "1970-01-01T00:00:01Z", "lifecycle": "active",
            "name": format!("models/{id}"), "supportedGenerationMethods": ["generateContent", "countTokens"],
        })
    };
    Some(match get_endpoint_name(path) {
        "count_tokens" => json!({"input_tokens": INPUT_TOKENS}),
        "input_tokens" => json!({"object": "response.input_tokens", "input_tokens": INPUT_TOKENS}),
        "countTokens" => json!({"totalTokens": INPUT_TOKENS}),
        "models" => {
            let models = [describe("mock-model")];
            json!({"object": "list", "data": models, "has_more": false, "models": models})
        }
        _ => describe(path.split_once("/models/").filter(|_| method == Method::GET)?.1),
    })
}

fn build_error_response(provider: &dyn Provider, status: u16, message: &str) -> Response {
    (
        StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_REQUEST),
        Json(provider.encode_error(status, message)),
    )
        .into_response()
}

/// Builds the chunks of a non-streaming response. A stall delays the body, and a disconnect prevents it.
fn build_non_streaming_chunks(provider: &dyn Provider, completion: &Completion) -> Vec<Chunk> {
    let interruptions = completion.text.iter().filter_map(|segment| match segment {
        TextSegment::Text(_) => None,
        TextSegment::Stall => Some(Chunk::Stall),
        TextSegment::Disconnect => Some(Chunk::Disconnect),
    });
    interruptions.chain([Chunk::Event(provider.encode_body(completion))]).collect()
}

async fn send_chunks(
    chunks: Vec<Chunk>,
    framing: Framing,
    max_packet_bytes: Option<usize>,
    body: &mpsc::Sender<io::Result<Bytes>>,
    handle: Option<&ExchangeHandle>,
) -> Option<()> {
    let mut chunks = chunks.into_iter().peekable();
    let mut buffer = String::new();
    let mut array_delimiter = "[";
    while let Some(chunk) = chunks.next() {
        // A client may disconnect on the final event, so set the status to `Sent` before writing that event.
        let is_final_event = matches!(chunk, Chunk::Disconnect)
            || chunks.peek().is_none_or(|next| matches!(next, Chunk::Done));
        if is_final_event && let Some(handle) = &handle {
            handle.set_status(ExchangeStatus::Sent);
        }
        let text = match chunk {
            Chunk::Event(event) if framing == Framing::Single => event.to_string(),
            Chunk::Event(event) if framing == Framing::JsonArray => {
                let prefix = std::mem::replace(&mut array_delimiter, ",\r\n");
                let suffix = if chunks.peek().is_none() { "]" } else { "" };
                format!("{prefix}{event}{suffix}")
            }
            Chunk::Event(event) => match event["type"].as_str() {
                Some(name) => format!("event: {name}\ndata: {event}\n\n"),
                None => format!("data: {event}\n\n"),
            },
            Chunk::Done => "data: [DONE]\n\n".to_owned(),
            Chunk::Stall => {
                handle?.wait_for_release().await;
                continue;
            }
            Chunk::Disconnect => {
                tokio::time::sleep(FLUSH_DELAY).await;
                return body.send(Err(io::ErrorKind::ConnectionAborted.into())).await.ok();
            }
        };
        buffer += &text;
        let has_next_event = matches!(chunks.peek(), Some(Chunk::Event(_) | Chunk::Done));
        if has_next_event && max_packet_bytes.is_some_and(|max_packet_bytes| buffer.len() < max_packet_bytes)
        {
            continue;
        }
        let mut bytes = Bytes::from(std::mem::take(&mut buffer));
        if let Some(max_packet_bytes) = max_packet_bytes {
            while bytes.len() > max_packet_bytes {
                body.send(Ok(bytes.split_to(max_packet_bytes))).await.ok()?;
            }
        } else if let Some(lead_byte_index) = bytes.iter().position(|byte| !byte.is_ascii()) {
            // A network can split a stream at any byte, so test the worst case: inside a UTF-8 sequence.
            body.send(Ok(bytes.split_to(lead_byte_index + 1))).await.ok()?;
            tokio::time::sleep(FLUSH_DELAY).await;
        }
        body.send(Ok(bytes)).await.ok()?;
    }
    Some(())
}
