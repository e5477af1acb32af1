//! The state that the tasks of one remote connection share: the HTTP client, connection id and status.

use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use reqwest::cookie::Jar;
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response};

use super::{ConnectError, Endpoint, EventSink};
use crate::transcript::{HttpExchange, HttpRequestKind, Note};
use crate::transport::{ExitReason, TransportEvent};
use crate::util::lock;

pub const CONNECTION_ID: &str = "acp-connection-id";
pub const SESSION_ID: &str = "acp-session-id";
pub const JSON: &str = "application/json";
pub const EVENT_STREAM: &str = "text/event-stream";

/// The interval between connection attempts while a spawned server starts.
const CONNECT_RETRY_INTERVAL: Duration = Duration::from_millis(10);
/// After this time, a pending attempt sets `connect_error` to `NoResponse`, replacing any earlier `Refused`.
const REFUSAL_TIMEOUT: Duration = Duration::from_millis(200);

pub struct HttpContext {
    pub endpoint: Endpoint,
    pub cookies: Arc<Jar>,
    /// Whether the harness spawned the server, which may then not be listening yet.
    pub is_server_spawned: bool,
    pub on_event: EventSink,
    /// The client that received the server's first response.
    pub client: OnceLock<Client>,
    pub connection_id: OnceLock<HeaderValue>,
    pub protocol_version: OnceLock<u64>,
    /// `None` once the connection is established.
    pub connect_error: Mutex<Option<ConnectError>>,
    pub backlog_bytes: AtomicUsize,
}

impl HttpContext {
    /// Sends the first request of a connection, retrying while a spawned server refuses to connect.
    pub async fn send_first_request(
        &self,
        only_http2: bool,
        build_request: impl Fn(&Client) -> RequestBuilder,
    ) -> Result<(Client, Response), ConnectError> {
        let client = self.endpoint.build_client(self.cookies.clone(), only_http2)?;
        loop {
            let mut attempt = pin!(build_request(&client).send());
            let result = match tokio::time::timeout(REFUSAL_TIMEOUT, &mut attempt).await {
                Ok(result) => result,
                Err(_) => {
                    *lock(&self.connect_error) = Some(ConnectError::NoResponse);
                    attempt.await
                }
            };
            match result.map_err(ConnectError::from) {
                Err(ConnectError::Refused) if self.is_server_spawned => {
                    *lock(&self.connect_error) = Some(ConnectError::Refused)
                }
                result => return result.map(|response| (client, response)),
            }
            tokio::time::sleep(CONNECT_RETRY_INTERVAL).await;
        }
    }

    /// Builds a request without a connection id. Returns `None` until the server has responded once.
    pub fn build_anonymous_request(&self, method: Method) -> Option<RequestBuilder> {
        let request = self.client.get()?.request(method, self.endpoint.url.clone());
        Some(match self.protocol_version.get() {
            Some(version) => request.header("acp-protocol-version", *version),
            None => request,
        })
    }

    /// Builds a request with the connection id. Omits `session_id` if it is not a valid header value.
    pub fn build_request(&self, method: Method, session_id: Option<&str>) -> Option<RequestBuilder> {
        let request = self.build_anonymous_request(method)?.header(CONNECTION_ID, self.connection_id.get()?);
        let session_id = session_id.and_then(|id| HeaderValue::from_str(id).ok());
        Some(match session_id {
            Some(id) => request.header(SESSION_ID, id),
            None => request,
        })
    }

    pub fn record_exchange(&self, exchange: HttpExchange) {
        (self.on_event)(TransportEvent::Note(Note::Http(exchange)));
    }

    pub fn reduce_backlog(&self, byte_count: usize) {
        self.backlog_bytes.fetch_sub(byte_count, Ordering::Relaxed);
    }

    /// Stores `error` as the reason that the connection failed, and emits `TransportEvent::Closed`.
    pub fn report_connect_error(&self, error: ConnectError) {
        let reason = ExitReason::Other(error.to_string());
        *lock(&self.connect_error) = Some(error);
        (self.on_event)(TransportEvent::Closed(reason));
    }
}

pub fn summarize_response(kind: HttpRequestKind, response: Option<&Response>) -> HttpExchange {
    let header = |name| response?.headers().get(name)?.to_str().ok();
    let media_type =
        header(CONTENT_TYPE.as_str()).and_then(|value| value.split(';').next()).unwrap_or_default();
    HttpExchange {
        kind,
        status: response.map(|response| response.status().as_u16()),
        media_type: media_type.trim().to_ascii_lowercase(),
        has_connection_id: header(CONNECTION_ID).is_some_and(|id| !id.is_empty()),
        has_body: false,
        has_response: false,
        frame: None,
    }
}
