//! Code shared by the two HTTP transports: session state, token logging and event streams.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, Sse};
use axum::response::{IntoResponse, Response};
use foldhash::HashMap;
use futures_util::stream;
use serde_json::Value;
use tokio::sync::mpsc;

use super::error::Error;
use super::{TOKEN_HEADER, append_to_log};

pub(super) type EventSender = mpsc::UnboundedSender<Event>;

/// The state of one transport, whose sessions have the type `S`.
pub(super) struct Transport<S> {
    log_directory: PathBuf,
    /// Keyed by session id.
    pub sessions: Mutex<HashMap<String, S>>,
}

impl<S> Transport<S> {
    pub fn new(log_directory: PathBuf) -> Arc<Self> {
        Arc::new(Self { log_directory, sessions: Mutex::default() })
    }

    pub fn get_log_file(&self, server_name: &str) -> PathBuf {
        self.log_directory.join(server_name.replace(|character: char| !character.is_ascii_alphanumeric(), ""))
    }

    pub fn log_token(&self, server_name: &str, headers: &HeaderMap) {
        let token = get_header(headers, TOKEN_HEADER).unwrap_or_default();
        _ = append_to_log(&self.get_log_file(server_name), &format!("token {token}"));
    }
}

pub(super) fn get_header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    headers.get(name)?.to_str().ok()
}

pub(super) fn build_error_response(status: StatusCode, error: Error, id: Option<&Value>) -> Response {
    (status, Json(error.into_response(id))).into_response()
}

pub(super) fn generate_session_id() -> String {
    format!("{:032x}", fastrand::u128(..))
}

/// The response streams events until the sender is dropped.
pub(super) fn open_event_stream() -> (EventSender, Response) {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let events = stream::poll_fn(move |context| {
        receiver.poll_recv(context).map(|event| event.map(Ok::<_, Infallible>))
    });
    (sender, Sse::new(events).into_response())
}

/// Sends `message` as an SSE event. It is discarded if the client has closed `stream`.
pub(super) fn send_message(stream: &EventSender, message: &Value) {
    _ = stream.send(Event::default().event("message").data(message.to_string()));
}
