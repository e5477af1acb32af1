//! The remote transports, which connect to an agent's URL over WebSocket or Streamable HTTP.
//!
//! They record HTTP statuses and headers as transcript notes, and leave their validation to the judge.

mod body;
mod context;
mod endpoint;
mod error;
mod http;
mod probes;
mod server;
mod streams;
mod websocket;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use reqwest::cookie::Jar;
use reqwest::{Method, RequestBuilder};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_util::task::TaskTracker;

use super::{Stdio, TransportEvent};
use crate::Transport;
use crate::transcript::{HttpExchange, HttpRequestKind, Seq};
use crate::util::lock;
use context::HttpContext;
pub use endpoint::Endpoint;
pub use error::ConnectError;
pub use server::Server;

/// The timeout of the background DELETE request for a dropped connection.
const DELETE_TIMEOUT: Duration = Duration::from_secs(2);

type EventSink = Arc<dyn Fn(TransportEvent) + Send + Sync>;

/// One message to send.
pub struct OutgoingMessage {
    pub bytes: Bytes,
    pub seq: Seq,
    pub off_contract: bool,
    /// Whether to send a binary message. Applies only to WebSocket.
    pub is_binary: bool,
}

enum WriteCommand {
    Send(OutgoingMessage),
    Close,
}

/// The state that a connection transfers to the next one on a reconnect.
#[derive(Default)]
pub struct ReconnectState {
    pub server: Option<Server>,
    cookies: Option<Arc<Jar>>,
    /// Defers the previous connection's DELETE until the next connection is dropped, since a DELETE also
    /// closes sessions.
    delete_guard: Option<DeleteGuard>,
}

impl From<Server> for ReconnectState {
    fn from(server: Server) -> Self {
        Self { server: Some(server), ..Self::default() }
    }
}

/// A remote connection. Dropping the value closes it, and kills the server if the harness spawned it.
pub struct Remote {
    context: Arc<HttpContext>,
    commands: mpsc::UnboundedSender<WriteCommand>,
    server: Option<Server>,
    is_closed: bool,
    _previous_delete_guard: Option<DeleteGuard>,
    _task: JoinSet<()>,
}

impl Remote {
    /// Connects to `endpoint` in a background task. `on_event` must not block.
    pub fn open(
        endpoint: &Endpoint,
        ReconnectState { server, cookies, delete_guard }: ReconnectState,
        on_event: impl Fn(TransportEvent) + Send + Sync + 'static,
    ) -> Self {
        let on_event: EventSink = Arc::new(on_event);
        if let Some(server) = &server {
            server.set_sink(on_event.clone());
        }
        let context = Arc::new(HttpContext {
            endpoint: endpoint.clone(),
            cookies: cookies.unwrap_or_else(|| endpoint.create_cookie_jar()),
            is_server_spawned: server.is_some(),
            on_event,
            client: Default::default(),
            connection_id: Default::default(),
            protocol_version: Default::default(),
            connect_error: Mutex::new(Some(ConnectError::NoResponse)),
            backlog_bytes: Default::default(),
        });
        let (commands, queue) = mpsc::unbounded_channel();
        let mut task = JoinSet::new();
        match endpoint.transport {
            Transport::Http => task.spawn(http::run_connection(context.clone(), queue)),
            _ => task.spawn(websocket::run_connection(context.clone(), queue)),
        };
        Self {
            context,
            commands,
            server,
            is_closed: false,
            _previous_delete_guard: delete_guard,
            _task: task,
        }
    }

    /// Queues `message`. Never blocks.
    pub fn send_message(&self, message: OutgoingMessage) {
        self.context.backlog_bytes.fetch_add(message.bytes.len(), Ordering::Relaxed);
        _ = self.commands.send(WriteCommand::Send(message));
    }

    /// The number of queued bytes that have not been sent to the server.
    pub fn backlog_bytes(&self) -> usize {
        self.context.backlog_bytes.load(Ordering::Relaxed)
    }

    /// Queues a WebSocket close frame or an HTTP DELETE after all pending messages.
    pub fn close(&mut self) {
        self.is_closed = true;
        _ = self.commands.send(WriteCommand::Close);
    }

    pub fn endpoint(&self) -> &Endpoint {
        &self.context.endpoint
    }

    /// The temporary or permanent reason that the connection is not established, or `None` if it is.
    pub fn connect_error(&self) -> Option<ConnectError> {
        lock(&self.context.connect_error).clone()
    }

    /// The server process, or `None` if the harness did not spawn it.
    pub fn process(&self) -> Option<&Stdio> {
        self.server.as_ref().map(|server| &server.process)
    }

    pub fn take_reconnect_state(&mut self) -> ReconnectState {
        ReconnectState {
            delete_guard: self.take_delete_guard(),
            server: self.server.take(),
            cookies: Some(self.context.cookies.clone()),
        }
    }

    /// Returns `None` if the connection is already closed, or ends when its server process is killed.
    fn take_delete_guard(&mut self) -> Option<DeleteGuard> {
        let needs_delete = !std::mem::replace(&mut self.is_closed, true) && self.server.is_none();
        let tracker = self.context.endpoint.pending_deletes.clone();
        needs_delete.then(|| DeleteGuard {
            request: self.context.build_request(Method::DELETE, None).map(Box::new),
            tracker,
        })
    }

    /// Sends the probe request for `kind`, bypassing the write queue, and returns its HTTP status and
    /// headers.
    pub fn send_probe(
        &self,
        kind: HttpRequestKind,
        session_id: &str,
        timeout: Duration,
    ) -> impl Future<Output = HttpExchange> + use<> {
        let request = probes::build_request(&self.context, kind, session_id);
        async move {
            let response = async { request?.timeout(timeout).send().await.ok() };
            context::summarize_response(kind, response.await.as_ref())
        }
    }
}

/// Sends a connection's DELETE request on drop. A long-running server would otherwise leak the connection.
struct DeleteGuard {
    request: Option<Box<RequestBuilder>>,
    tracker: TaskTracker,
}

impl Drop for DeleteGuard {
    fn drop(&mut self) {
        if let (Some(request), Ok(runtime)) = (self.request.take(), tokio::runtime::Handle::try_current()) {
            self.tracker.spawn_on(request.timeout(DELETE_TIMEOUT).send(), &runtime);
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        drop(self.take_delete_guard());
    }
}
