//! The server side of the WebSocket transport. Forwards messages without parsing them.

use std::sync::Arc;

use axum::extract::ws::{Message, WebSocket, WebSocketUpgrade};
use axum::response::{IntoResponse, Response};
use futures_util::{SinkExt, StreamExt};

use super::{CONNECTION_ID_HEADER, MAX_MESSAGE_BYTES, Server};
use crate::reference::ids;

pub fn accept_upgrade(server: Arc<Server>, upgrade: WebSocketUpgrade) -> Response {
    let upgrade = upgrade.max_message_size(MAX_MESSAGE_BYTES).max_frame_size(MAX_MESSAGE_BYTES);
    let response = upgrade.on_upgrade(move |socket| forward_messages(server, socket));
    ([(CONNECTION_ID_HEADER, ids::generate_id("connection"))], response).into_response()
}

async fn forward_messages(server: Arc<Server>, socket: WebSocket) {
    let (mut sink, mut stream) = socket.split();
    let (input, mut output) = server.start_agent();
    let read = async {
        while let Some(Ok(message)) = stream.next().await {
            if let Message::Text(text) = message {
                _ = input.send(text.as_bytes().to_vec());
            }
        }
    };
    let write = async {
        while let Some(bytes) = output.receive_message().await {
            sink.send(Message::text(&*String::from_utf8_lossy(&bytes))).await?;
        }
        sink.close().await
    };
    tokio::select! {
        () = read => {}
        _ = write => {}
    }
}
