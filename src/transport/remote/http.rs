//! The sender of Streamable HTTP: `initialize` opens the connection, and each later message is a POST.

use std::sync::Arc;
use std::time::Duration;

use reqwest::header::{ACCEPT, CONTENT_TYPE};
use reqwest::{Client, Method, Response, StatusCode};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::task::JoinSet;

use super::body::read_body;
use super::context::{CONNECTION_ID, EVENT_STREAM, HttpContext, JSON, summarize_response};
use super::streams::Streams;
use super::{ConnectError, OutgoingMessage, WriteCommand};
use crate::protocol::routing::Envelope;
use crate::transcript::{HttpExchange, HttpRequestKind, Route};
use crate::transport::{ExitReason, MAX_LINE_BYTES, TransportEvent};
use crate::util::lock;

/// How long a pending POST delays the next one. A server that responds only after processing a message may
/// need the next message to finish.
const POST_ORDERING_TIMEOUT: Duration = Duration::from_secs(2);

pub async fn run_connection(context: Arc<HttpContext>, mut commands: UnboundedReceiver<WriteCommand>) {
    let streams = Streams::new(context.clone());
    let _close_guard = streams.create_close_guard();
    let mut posts = JoinSet::new();
    loop {
        let message = match commands.recv().await {
            Some(WriteCommand::Send(message)) => message,
            Some(WriteCommand::Close) => break,
            // The connection was dropped; its `DeleteGuard` determines whether a DELETE is sent.
            None => return,
        };
        if context.connection_id.get().is_none() {
            match send_initialize(&context, &streams, message).await {
                Ok(()) => continue,
                Err(error) => return context.report_connect_error(error),
            }
        }
        let envelope = Envelope::from_bytes(&message.bytes);
        let session_id = streams.open_response_streams(&envelope, message.seq).await;
        // Serialize the POSTs, or `session/cancel` could arrive before its `session/prompt`.
        let (done_sender, done_receiver) = tokio::sync::oneshot::channel::<()>();
        let context = context.clone();
        let streams = streams.clone();
        posts.spawn(async move {
            post_message(&context, &streams, message, envelope, session_id).await;
            drop(done_sender);
        });
        _ = tokio::time::timeout(POST_ORDERING_TIMEOUT, done_receiver).await;
        while posts.try_join_next().is_some() {}
    }
    match context.build_request(Method::DELETE, None) {
        Some(request) => context
            .record_exchange(summarize_response(HttpRequestKind::Delete, request.send().await.ok().as_ref())),
        None => (context.on_event)(TransportEvent::Closed(ExitReason::Other(
            "had no open connection to close".to_owned(),
        ))),
    }
    // Keep the event streams open until the server closes them.
    std::future::pending().await
}

async fn send_initialize(
    context: &HttpContext,
    streams: &Streams,
    OutgoingMessage { bytes, seq, .. }: OutgoingMessage,
) -> Result<(), ConnectError> {
    let build_request = |client: &Client| {
        client
            .post(context.endpoint.url.clone())
            .header(CONTENT_TYPE, JSON)
            .header(ACCEPT, JSON)
            .body(bytes.clone())
    };
    let (client, response) = connect_with_http2_fallback(context, build_request).await?;
    context.reduce_backlog(bytes.len());
    let status = response.status();
    let headers = response.headers().clone();
    let http_exchange =
        HttpExchange { frame: Some(seq), ..summarize_response(HttpRequestKind::Initialize, Some(&response)) };
    if http_exchange.media_type == EVENT_STREAM {
        return Err(ConnectError::InvalidEndpoint(
            "responded to `initialize` with an event stream, as an MCP server does",
        ));
    }
    let Some(body) = read_body(response, MAX_LINE_BYTES).await else {
        (context.on_event)(TransportEvent::LineTooLong);
        return Ok(());
    };
    let envelope = Envelope::from_bytes(String::from_utf8_lossy(&body).as_bytes());
    let is_rejected = matches!(status.as_u16(), 401 | 403 | 404 | 407 | 429);
    if is_rejected
        || !(envelope.is_response_to(&Envelope::from_bytes(&bytes))
            || status.is_success() && envelope.id.is_some())
    {
        return Err(ConnectError::from_parts(status.as_u16(), &headers, &body));
    }
    let has_connection_id = http_exchange.has_connection_id;
    if envelope.has_result {
        context.record_exchange(http_exchange);
    }
    if envelope.has_result && !has_connection_id {
        return Err(ConnectError::InvalidEndpoint(
            "responded to `initialize` without an Acp-Connection-Id header",
        ));
    }
    *lock(&context.connect_error) = None;
    _ = context.client.set(client);
    if let Some(version) = envelope.protocol_version {
        _ = context.protocol_version.set(version);
    }
    if let Some(id) = headers.get(CONNECTION_ID) {
        _ = context.connection_id.set(id.clone());
    }
    (context.on_event)(TransportEvent::Routed(Route::Body, body));
    if envelope.has_result {
        streams.open_stream(Route::Connection, true);
    }
    Ok(())
}

/// Sends the first request. TLS negotiates the HTTP version; without TLS, this tries HTTP/1.1, which most
/// servers support, then HTTP/2, which they should support.
async fn connect_with_http2_fallback(
    context: &HttpContext,
    build_request: impl Fn(&Client) -> reqwest::RequestBuilder,
) -> Result<(Client, Response), ConnectError> {
    let first_result = context.send_first_request(false, &build_request).await;
    let may_need_http2 = match &first_result {
        Ok((_, response)) => matches!(response.status().as_u16(), 426 | 505),
        Err(error) => matches!(error, ConnectError::Aborted(_)),
    };
    if !may_need_http2 || context.endpoint.is_encrypted() {
        return first_result;
    }
    context.send_first_request(true, &build_request).await.or(first_result)
}

async fn post_message(
    context: &HttpContext,
    streams: &Streams,
    message: OutgoingMessage,
    envelope: Envelope,
    session_id: Option<String>,
) {
    let OutgoingMessage { bytes, seq, off_contract, .. } = message;
    let Some(request) = context.build_request(Method::POST, session_id.as_deref()) else { return };
    let result = request.header(CONTENT_TYPE, JSON).body(bytes.clone()).send().await;
    context.reduce_backlog(bytes.len());
    let response = match result {
        Ok(response) => response,
        Err(error) => {
            return (context.on_event)(TransportEvent::Closed(ExitReason::Other(
                ConnectError::from(error).to_string(),
            )));
        }
    };
    let kind = if session_id.is_some() { HttpRequestKind::SessionPost } else { HttpRequestKind::Post };
    let status = response.status();
    let http_exchange = summarize_response(kind, Some(&response));
    // Status 404 is correct for a closed connection, which the event stream's task reports.
    if status == StatusCode::NOT_FOUND && streams.wait_for_server_close().await {
        return;
    }
    let Some(body) = read_body(response, MAX_LINE_BYTES).await else {
        return (context.on_event)(TransportEvent::LineTooLong);
    };
    let has_response = Envelope::from_bytes(&body).is_response_to(&envelope);
    let http_exchange =
        HttpExchange { has_body: !body.is_empty(), has_response, frame: Some(seq), ..http_exchange };
    let reason = http_exchange.to_string();
    if !off_contract {
        context.record_exchange(http_exchange);
    }
    // Accept a JSON-RPC response in the POST's response body, so that it causes one finding and no timeouts.
    if has_response {
        streams.receive_message(Route::Body, body).await;
    } else if !status.is_success() {
        streams.remove_request(&envelope);
        (context.on_event)(TransportEvent::Undelivered { seq, off_contract, reason });
    }
}
