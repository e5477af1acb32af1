//! The HTTP with SSE transport of revision 2024-11-05: each GET opens a session with its own POST endpoint.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::sse::Event;
use axum::response::{IntoResponse, Response};

use super::connection::Connection;
use super::error::Error;
use super::http::{
    EventSender, Transport, build_error_response, generate_session_id, open_event_stream, send_message,
};
use crate::util::lock;

pub(super) struct Session {
    connection: Connection,
    stream: EventSender,
}

pub(super) async fn open_stream(
    State(transport): State<Arc<Transport<Session>>>,
    Path(server_name): Path<String>,
    uri: Uri,
) -> Response {
    let session_id = generate_session_id();
    let (stream, response) = open_event_stream();
    _ = stream.send(Event::default().event("endpoint").data(format!("{}/{session_id}", uri.path())));
    let connection = Connection::new(transport.get_log_file(&server_name), None);
    lock(&transport.sessions).insert(session_id, Session { connection, stream });
    response
}

pub(super) async fn handle_post(
    State(transport): State<Arc<Transport<Session>>>,
    Path((server_name, session_id)): Path<(String, String)>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    transport.log_token(&server_name, &headers);
    let Ok(input) = serde_json::from_slice(&body) else {
        return build_error_response(StatusCode::BAD_REQUEST, Error::Parse, None);
    };
    let mut sessions = lock(&transport.sessions);
    let Some(session) = sessions.get_mut(&session_id).filter(|session| !session.stream.is_closed()) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    if let Some(output) = session.connection.handle_input(&input) {
        send_message(&session.stream, &output);
    }
    StatusCode::ACCEPTED.into_response()
}
