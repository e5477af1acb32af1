//! The remote transports, on one endpoint: a GET with an upgrade header opens a WebSocket, and every other
//! request is Streamable HTTP.
//!
//! The agent executes commands without authentication, so it binds only to loopback and rejects requests with
//! a non-loopback `Origin`.

mod http;
mod websocket;

use std::io::{self, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::Router;
use axum::extract::ws::WebSocketUpgrade;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::header::ORIGIN;
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::serve::ListenerExt;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::connection::serve_connection;
use super::faults::relay::Relay;
use super::faults::{Fault, TransportCommand};
use super::http_client;
use crate::Protocol;

const CONNECTION_ID_HEADER: &str = "acp-connection-id";
const MAX_MESSAGE_BYTES: usize = 64 << 20;

struct Server {
    fault: Option<&'static Fault>,
    protocol: Protocol,
    connections: http::Connections,
}

/// Parses `text` as `PORT` or `HOST:PORT`.
///
/// # Errors
/// Fails if `text` is malformed or is not a loopback address.
pub fn parse_loopback_address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.strip_prefix("localhost:").unwrap_or(text).parse();
    let address =
        port.map(|port: u16| (Ipv4Addr::LOCALHOST, port).into()).or_else(|_| text.parse::<SocketAddr>());
    let address = address.map_err(|_| "expected a port, or an address such as 127.0.0.1:8080")?;
    address
        .ip()
        .is_loopback()
        .then_some(address)
        .ok_or("expected a loopback address, because the agent executes commands without authentication")
}

pub async fn serve(address: SocketAddr, fault: Option<&'static Fault>, protocol: Protocol) -> io::Result<()> {
    let listener = tokio::net::TcpListener::bind(address).await;
    let listener = listener
        .map_err(|error| io::Error::new(error.kind(), format!("cannot listen on {address}: {error}")))?;
    let address = listener.local_addr()?;
    let http_suffix =
        if protocol == Protocol::Control { String::new() } else { format!(" and http://{address}/acp") };
    _ = writeln!(io::stdout(), "listening on ws://{address}/acp{http_suffix}");
    let routes = Router::new()
        .route("/acp", get(handle_get).post(http::handle_post).delete(http::handle_delete))
        .layer(DefaultBodyLimit::max(MAX_MESSAGE_BYTES))
        .layer(middleware::from_fn(reject_non_loopback_origin))
        .with_state(Arc::new(Server { fault, protocol, connections: Default::default() }));
    axum::serve(listener.tap_io(|socket| _ = socket.set_nodelay(true)), routes).await
}

/// Rejects a request whose `Origin` is not loopback. Browsers allow any page to open a WebSocket to loopback,
/// but always send `Origin`.
async fn reject_non_loopback_origin(request: Request, next: Next) -> Response {
    let is_local = |origin: &axum::http::HeaderValue| {
        origin
            .to_str()
            .ok()
            .and_then(|text| url::Url::parse(text).ok())
            .is_some_and(|url| http_client::is_loopback(&url))
    };
    if request.headers().get_all(ORIGIN).iter().all(is_local) {
        return next.run(request).await;
    }
    (StatusCode::FORBIDDEN, "Only pages on loopback may connect").into_response()
}

async fn handle_get(
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Response {
    match upgrade {
        Ok(upgrade) => websocket::accept_upgrade(server, upgrade),
        Err(_) => http::open_event_stream(&server, &headers).into_response(),
    }
}

/// The outgoing messages of one agent.
struct AgentOutput(UnboundedReceiver<TransportCommand>);

impl AgentOutput {
    /// Receives the next message, without its trailing newline. `Output::Crash` returns `None`, which closes
    /// only this connection.
    async fn receive_message(&mut self) -> Option<Vec<u8>> {
        let TransportCommand::Bytes(mut bytes) = self.0.recv().await? else { return None };
        bytes.pop_if(|last| *last == b'\n');
        Some(bytes)
    }
}

impl Server {
    /// Spawns an agent, which runs until the returned sender is dropped.
    fn start_agent(&self) -> (UnboundedSender<Vec<u8>>, AgentOutput) {
        let (input, mut frames) = unbounded_channel();
        let (to_client, output) = unbounded_channel();
        let read_input = |relay: Arc<Relay>| async move {
            while let Some(frame) = frames.recv().await {
                relay.handle_incoming(frame);
            }
            relay.handle_end_of_input();
        };
        tokio::spawn(serve_connection(self.fault, self.protocol, to_client, read_input));
        (input, AgentOutput(output))
    }
}
