//! The WebSocket transport: one JSON-RPC message per text message. It does not parse the messages.

use std::sync::Arc;

use futures_util::stream::{SplitSink, SplitStream};
use futures_util::{SinkExt, StreamExt};
use reqwest::header::{CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, UPGRADE};
use reqwest::{Client, StatusCode, Upgraded};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

use super::context::{HttpContext, summarize_response};
use super::{ConnectError, OutgoingMessage, WriteCommand};
use crate::transcript::HttpRequestKind;
use crate::transport::{ExitReason, MAX_LINE_BYTES, TransportEvent};
use crate::util::lock;

type Socket = WebSocketStream<Upgraded>;

pub async fn run_connection(context: Arc<HttpContext>, commands: UnboundedReceiver<WriteCommand>) {
    let (sink, stream) = match upgrade_connection(&context).await {
        Ok(socket) => socket.split(),
        Err(error) => return context.report_connect_error(error),
    };
    *lock(&context.connect_error) = None;
    // Read and write concurrently, since a server may stop reading until its output is consumed.
    let reader = async { (context.on_event)(read_messages(&context, stream).await) };
    tokio::join!(reader, write_messages(&context, sink, commands));
}

/// Performs the handshake with the HTTP client, so that TLS, cookies and redirects work as in Streamable
/// HTTP.
async fn upgrade_connection(context: &HttpContext) -> Result<Socket, ConnectError> {
    let key = generate_key();
    let request = |client: &Client| {
        let request = client.get(context.endpoint.url.clone()).header(CONNECTION, "Upgrade");
        request
            .header(UPGRADE, "websocket")
            .header(SEC_WEBSOCKET_VERSION, "13")
            .header(SEC_WEBSOCKET_KEY, &key)
    };
    let (_, response) = context.send_first_request(false, request).await?;
    context.record_exchange(summarize_response(HttpRequestKind::Upgrade, Some(&response)));
    if response.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(ConnectError::from_response(response).await);
    }
    if response
        .headers()
        .get(SEC_WEBSOCKET_ACCEPT)
        .is_none_or(|accept_key| *accept_key != derive_accept_key(key.as_bytes()))
    {
        return Err(ConnectError::InvalidEndpoint(
            "switched protocols with a missing or incorrect Sec-WebSocket-Accept header",
        ));
    }
    let config = WebSocketConfig::default()
        .max_message_size(Some(MAX_LINE_BYTES))
        .max_frame_size(Some(MAX_LINE_BYTES));
    Ok(Socket::from_raw_socket(response.upgrade().await?, Role::Client, Some(config)).await)
}

/// Emits an event for each message of `stream`, and returns the event that ends it.
async fn read_messages(context: &HttpContext, mut stream: SplitStream<Socket>) -> TransportEvent {
    loop {
        match stream.next().await {
            Some(Ok(Message::Text(text))) => {
                (context.on_event)(TransportEvent::Line { bytes: text.into(), unterminated: false })
            }
            // Accept JSON in a binary frame, so that it causes one finding and no timeouts. Ignore other
            // binary data.
            Some(Ok(Message::Binary(bytes))) if bytes.starts_with(b"{") => {
                (context.on_event)(TransportEvent::Binary(bytes))
            }
            Some(Ok(Message::Close(Some(CloseFrame { code, reason })))) => {
                let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
                return TransportEvent::Closed(ExitReason::Other(format!(
                    "closed the socket with close code {code}{reason}"
                )));
            }
            Some(Ok(Message::Close(None))) | None => {
                return TransportEvent::Closed(ExitReason::Other("closed the socket".to_owned()));
            }
            Some(Ok(_)) => {}
            Some(Err(Error::Capacity(_))) => return TransportEvent::LineTooLong,
            Some(Err(error)) => {
                return TransportEvent::Closed(ExitReason::Other(format!(
                    "aborted the connection ({error})"
                )));
            }
        }
        // Yield: a continuously readable socket would otherwise starve the timers on this thread.
        tokio::task::coop::consume_budget().await;
    }
}

async fn write_messages(
    context: &HttpContext,
    mut sink: SplitSink<Socket, Message>,
    mut commands: UnboundedReceiver<WriteCommand>,
) {
    while let Some(WriteCommand::Send(OutgoingMessage { bytes, is_binary, .. })) = commands.recv().await {
        let length = bytes.len();
        let text = bytes.clone().try_into().ok().filter(|_| !is_binary);
        // The reader reports the closed connection, so a write error needs no event.
        if sink.send(text.map_or(Message::Binary(bytes), Message::Text)).await.is_err() {
            return;
        }
        context.reduce_backlog(length);
    }
    _ = sink.send(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))).await;
}
