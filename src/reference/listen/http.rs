//! The server side of Streamable HTTP: request validation, and routing of messages to SSE streams.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::{ACCEPT, CONTENT_TYPE};
use axum::http::{HeaderMap, StatusCode};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use futures_util::stream;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::{AgentOutput, CONNECTION_ID_HEADER, Server};
use crate::Protocol;
use crate::reference::ids;
use crate::reference::shared::Shared;

const SESSION_ID_HEADER: &str = "acp-session-id";
const JSON_MEDIA_TYPE: &str = "application/json";

pub type Connections = Shared<HashMap<String, Connection>>;
type HttpError = (StatusCode, &'static str);
/// A session id, or `None` for the connection-level stream.
type StreamScope = Option<String>;

const MISSING_CONNECTION_ID: HttpError = (StatusCode::BAD_REQUEST, "Missing Acp-Connection-Id");
const UNKNOWN_CONNECTION_ID: HttpError = (StatusCode::NOT_FOUND, "Unknown Acp-Connection-Id");

/// The state of one HTTP connection. Dropping it stops the agent and closes the streams.
pub struct Connection {
    input: UnboundedSender<Vec<u8>>,
    streams: HashMap<StreamScope, MessageQueue>,
    /// The stream for the response to each in-flight request, keyed by the JSON text of the request id.
    response_routes: HashMap<String, StreamScope>,
}

/// A queue that buffers messages until a GET request reads them.
struct MessageQueue {
    sender: UnboundedSender<Vec<u8>>,
    receiver: Arc<Mutex<UnboundedReceiver<Vec<u8>>>>,
}

impl Connection {
    /// Returns the stream for `scope`, creating it if absent. Any session id is accepted, because a client
    /// opens the stream before it sends `session/load`.
    fn get_or_create_stream(&mut self, scope: StreamScope) -> &MessageQueue {
        self.streams.entry(scope).or_insert_with(|| {
            let (sender, receiver) = unbounded_channel();
            MessageQueue { sender, receiver: Arc::new(receiver.into()) }
        })
    }

    fn route_message(&mut self, bytes: Vec<u8>) {
        let message: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let scope = match message.get("method") {
            Some(_) => get_session_id(&message).map(str::to_owned),
            None => self.response_routes.remove(&message["id"].to_string()).flatten(),
        };
        _ = self.get_or_create_stream(scope).sender.send(bytes);
    }
}

fn get_header<'h>(headers: &'h HeaderMap, name: &str) -> Option<&'h str> {
    str::from_utf8(headers.get(name)?.as_bytes()).ok()
}

fn get_session_id(message: &Value) -> Option<&str> {
    message["params"]["sessionId"].as_str()
}

pub async fn handle_post(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    body: Bytes,
) -> Result<Response, HttpError> {
    if server.protocol == Protocol::Control {
        return Err((StatusCode::UPGRADE_REQUIRED, "This protocol is served over WebSocket alone"));
    }
    let media_type = get_header(&headers, CONTENT_TYPE.as_str()).and_then(|value| value.split(';').next());
    if !media_type.is_some_and(|value| value.trim().eq_ignore_ascii_case(JSON_MEDIA_TYPE)) {
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "Expected application/json"));
    }
    // An unparsable `body` is forwarded to the agent, which responds with the parse error.
    let message: Value = serde_json::from_slice(&body).unwrap_or_default();
    if message.is_array() {
        return Err((StatusCode::NOT_IMPLEMENTED, "Batches are not supported"));
    }
    let id = match get_header(&headers, CONNECTION_ID_HEADER) {
        None if message["method"] == "initialize" && message.get("id").is_some() => {
            return handle_initialize(server, body).await;
        }
        id => id.ok_or(MISSING_CONNECTION_ID)?,
    };
    let mut connections = server.connections.lock();
    let connection = connections.get_mut(id).ok_or(UNKNOWN_CONNECTION_ID)?;
    let session_id = get_header(&headers, SESSION_ID_HEADER);
    if get_session_id(&message).is_some() && session_id.is_none() {
        return Err((StatusCode::BAD_REQUEST, "Missing Acp-Session-Id"));
    }
    if let Some(id) = message.get("method").and(message.get("id")) {
        let scope = session_id.filter(|_| message["method"] != "session/load");
        connection.response_routes.insert(id.to_string(), scope.map(str::to_owned));
    }
    _ = connection.input.send(body.into());
    Ok(StatusCode::ACCEPTED.into_response())
}

async fn handle_initialize(server: Arc<Server>, request: Bytes) -> Result<Response, HttpError> {
    let (input, mut output) = server.start_agent();
    _ = input.send(request.into());
    let mut connection = Connection { input, streams: HashMap::new(), response_routes: HashMap::new() };
    let is_response = |message: Value| message.get("method").is_none() && message.get("id").is_some();
    let response = loop {
        let bytes = output
            .receive_message()
            .await
            .ok_or((StatusCode::INTERNAL_SERVER_ERROR, "The agent has ended"))?;
        if serde_json::from_str(&String::from_utf8_lossy(&bytes)).is_ok_and(is_response) {
            break bytes;
        }
        connection.route_message(bytes);
    };
    let id = ids::generate_id("connection");
    server.connections.lock().insert(id.clone(), connection);
    tokio::spawn(route_agent_output(server, id.clone(), output));
    Ok(([(CONNECTION_ID_HEADER, id.as_str()), (CONTENT_TYPE.as_str(), JSON_MEDIA_TYPE)], response)
        .into_response())
}

async fn route_agent_output(server: Arc<Server>, id: String, mut output: AgentOutput) {
    while let Some(bytes) = output.receive_message().await {
        match server.connections.lock().get_mut(&id) {
            Some(connection) => connection.route_message(bytes),
            None => return,
        }
    }
    server.connections.lock().remove(&id);
}

pub fn open_event_stream(server: &Server, headers: &HeaderMap) -> Result<Response, HttpError> {
    if !get_header(headers, ACCEPT.as_str()).is_some_and(|accept| accept.contains("text/event-stream")) {
        return Err((StatusCode::NOT_ACCEPTABLE, "Expected Accept: text/event-stream"));
    }
    let mut connections = server.connections.lock();
    let connection = connections
        .get_mut(get_header(headers, CONNECTION_ID_HEADER).ok_or(MISSING_CONNECTION_ID)?)
        .ok_or(UNKNOWN_CONNECTION_ID)?;
    let receiver = connection
        .get_or_create_stream(get_header(headers, SESSION_ID_HEADER).map(str::to_owned))
        .receiver
        .clone();
    let receiver =
        receiver.try_lock_owned().map_err(|_| (StatusCode::CONFLICT, "The stream is already open"))?;
    let events = stream::unfold(receiver, |mut receiver| async {
        let data = String::from_utf8_lossy(&receiver.recv().await?).replace('\r', "");
        Some((Ok::<_, Infallible>(Event::default().data(data)), receiver))
    });
    Ok(Sse::new(events).keep_alive(KeepAlive::default()).into_response())
}

pub async fn handle_delete(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
) -> Result<StatusCode, HttpError> {
    let id = get_header(&headers, CONNECTION_ID_HEADER).ok_or(MISSING_CONNECTION_ID)?;
    server.connections.lock().remove(id).map(|_| StatusCode::ACCEPTED).ok_or(UNKNOWN_CONNECTION_ID)
}
