//! The receiver of Streamable HTTP: one event stream for the connection, and one for each session.

use std::num::NonZero;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use foldhash::HashMap;
use indexmap::IndexMap;
use reqwest::header::ACCEPT;
use reqwest::{Method, Response};
use sse_core::{SseDecoder, SseEvent};
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::ConnectError;
use super::context::{EVENT_STREAM, HttpContext, summarize_response};
use crate::protocol::method;
use crate::protocol::routing::Envelope;
use crate::transcript::{HttpRequestKind, Route, Seq};
use crate::transport::{ExitReason, MAX_LINE_BYTES, TransportEvent};
use crate::util::lock;

/// Each stream uses a socket, or one of the 100 streams that an HTTP/2 server allows. The least recently used
/// stream is evicted.
const MAX_STREAM_COUNT: usize = 32;
/// How long a POST waits for its event stream to open. A server may delay the headers until the first event.
const OPEN_TIMEOUT: Duration = Duration::from_secs(1);
/// How long to retry on status 404 or 409, while the server registers a session or detects that its previous
/// stream closed.
const RETRY_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_DELAY: Duration = Duration::from_millis(50);
const MAX_REOPEN_COUNT: usize = 3;
/// How long the other streams must be idle before a response that may have arrived out of order is emitted.
const QUIET_PERIOD: Duration = Duration::from_millis(100);
const MAX_REORDER_DELAY: Duration = Duration::from_secs(2);

/// The event streams of one connection. Clones share the same state.
#[derive(Clone)]
pub struct Streams {
    context: Arc<HttpContext>,
    table: Arc<Mutex<StreamTable>>,
    closed_by_client: CancellationToken,
    /// Cancelled when the server closes the connection's stream.
    closed_by_server: CancellationToken,
}

#[derive(Default)]
struct StreamTable {
    /// Ordered from least to most recently used.
    streams: IndexMap<Route, Stream>,
    /// The client's pending requests that have a session id, by request id.
    client_requests: HashMap<String, PendingRequest>,
    /// The session id of each pending request from the agent, by request id.
    agent_requests: HashMap<String, String>,
    /// The number of messages received on all streams.
    received_count: u64,
}

struct Stream {
    /// Cancelled when the stream's first GET receives a response, with any status.
    responded: CancellationToken,
    start_time: Instant,
    is_open: bool,
    has_subagents: bool,
    _task: DropGuard,
}

struct PendingRequest {
    seq: Seq,
    route: Route,
    /// Whether the method is `session/load`, whose response is expected on the connection's stream.
    is_load: bool,
}

impl Streams {
    pub fn new(peer: Arc<HttpContext>) -> Self {
        Self {
            context: peer,
            table: Arc::default(),
            closed_by_client: CancellationToken::new(),
            closed_by_server: CancellationToken::new(),
        }
    }

    /// Returns a guard that closes every stream on drop.
    pub fn create_close_guard(&self) -> DropGuard {
        self.closed_by_client.clone().drop_guard()
    }

    /// Opens the streams on which the response to the outgoing `message` may arrive, and returns its session
    /// id.
    pub async fn open_response_streams(&self, message: &Envelope, seq: Seq) -> Option<String> {
        let session_id = match (&message.method, &message.id) {
            (None, Some(id)) => lock(&self.table).agent_requests.remove(id),
            _ => message.session.clone(),
        };
        let route = session_id.clone().map(Route::Session);
        if let (Some(method), Some(id), Some(route)) = (&message.method, &message.id, route.clone()) {
            lock(&self.table)
                .client_requests
                .insert(id.clone(), PendingRequest { seq, route, is_load: method == method::SESSION_LOAD });
        }
        for route in [Route::Connection].into_iter().chain(route) {
            let (responded, start_time) = self.open_stream(route, false);
            _ = timeout_at(start_time + OPEN_TIMEOUT, responded.cancelled()).await;
        }
        session_id
    }

    /// Whether the server has closed the connection's stream, or closes it within `QUIET_PERIOD`.
    pub async fn wait_for_server_close(&self) -> bool {
        tokio::time::timeout(QUIET_PERIOD, self.closed_by_server.cancelled()).await.is_ok()
    }

    /// Removes `request` from the pending requests, since it will receive no response.
    pub fn remove_request(&self, request: &Envelope) {
        if let (Some(_), Some(id)) = (&request.method, &request.id) {
            lock(&self.table).client_requests.remove(id);
        }
    }

    /// Opens the stream for `route` unless it is open. If `is_required`, an error status is recorded for the
    /// judge.
    pub fn open_stream(&self, route: Route, is_required: bool) -> (CancellationToken, Instant) {
        let mut table = lock(&self.table);
        let stream = table.streams.shift_remove(&route).unwrap_or_else(|| {
            let responded = CancellationToken::new();
            let stop = self.closed_by_client.child_token();
            let task = self.clone().run_stream(route.clone(), is_required, responded.clone());
            tokio::spawn(stop.clone().run_until_cancelled_owned(task));
            Stream {
                responded,
                start_time: Instant::now(),
                is_open: false,
                has_subagents: false,
                _task: stop.drop_guard(),
            }
        });
        let open_state = (stream.responded.clone(), stream.start_time);
        table.streams.insert(route, stream);
        if table.streams.len() > MAX_STREAM_COUNT {
            let idle_index = table
                .streams
                .keys()
                .position(|route| *route != Route::Connection && !table.has_pending_request(route));
            if let Some(index) = idle_index {
                table.streams.shift_remove_index(index);
            }
        }
        open_state
    }

    /// Reads the stream for `route` and reports its end. The future is boxed because it is recursive:
    /// messages open further streams.
    fn run_stream(
        self,
        route: Route,
        is_required: bool,
        responded: CancellationToken,
    ) -> futures_util::future::BoxFuture<'static, ()> {
        Box::pin(async move {
            let result = self.read_with_retries(&route, is_required, responded).await;
            let is_session = route != Route::Connection;
            if !is_session {
                self.closed_by_server.cancel();
                self.wait_until_idle().await;
            } else if self.closed_by_server.is_cancelled() {
                return;
            }
            let mut table = lock(&self.table);
            let aborted_requests =
                table.client_requests.extract_if(|_, request| request.route == route && !request.is_load);
            let aborted_requests: Vec<_> = aborted_requests.map(|(_, request)| request.seq).collect();
            let _removed_stream = is_session.then(|| table.streams.shift_remove(&route));
            drop(table);
            match result {
                Err(error @ ConnectError::Status { .. }) if is_session => {
                    for seq in aborted_requests {
                        let reason = format!("on the GET for the session's event stream, the server {error}");
                        (self.context.on_event)(TransportEvent::Undelivered {
                            seq,
                            off_contract: true,
                            reason,
                        });
                    }
                }
                Err(error @ ConnectError::Status { .. }) => self.context.report_connect_error(error),
                Err(error) => {
                    (self.context.on_event)(TransportEvent::Closed(ExitReason::Other(error.to_string())))
                }
                Ok(()) if is_session && aborted_requests.is_empty() => {}
                Ok(()) => (self.context.on_event)(TransportEvent::Closed(ExitReason::Other(
                    "closed an event stream".to_owned(),
                ))),
            }
        })
    }

    /// Reads the stream for `route`, reopening a session's stream up to `MAX_REOPEN_COUNT` times.
    async fn read_with_retries(
        &self,
        route: &Route,
        is_required: bool,
        responded: CancellationToken,
    ) -> Result<(), ConnectError> {
        let session_id = if let Route::Session(id) = route { Some(id.as_str()) } else { None };
        let mut start_time = Instant::now();
        let mut reopen_count = 0;
        while let Some(request) = self.context.build_request(Method::GET, session_id) {
            let response = request.header(ACCEPT, EVENT_STREAM).send().await?;
            responded.cancel();
            let status = response.status().as_u16();
            let http_exchange = summarize_response(HttpRequestKind::Stream, Some(&response));
            let is_loading = || {
                lock(&self.table)
                    .client_requests
                    .values()
                    .any(|pending| pending.route == *route && pending.is_load)
            };
            if session_id.is_some()
                && matches!(status, 404 | 409)
                && (start_time.elapsed() < RETRY_TIMEOUT || is_loading())
            {
                sleep(RETRY_DELAY).await;
                continue;
            }
            // Record only the first GET: after the server closes a stream, its session may no longer exist.
            if reopen_count == 0 && (is_required || status == 200) {
                self.context.record_exchange(http_exchange);
            }
            if status != 200 {
                return Err(ConnectError::from_response(response).await);
            }
            if let Some(stream) = lock(&self.table).streams.get_mut(route) {
                stream.is_open = true;
            }
            self.read_events(route, response).await;
            if session_id.is_none() || reopen_count == MAX_REOPEN_COUNT {
                break;
            }
            start_time = Instant::now();
            reopen_count += 1;
            sleep(RETRY_DELAY).await;
        }
        Ok(())
    }

    async fn read_events(&self, route: &Route, mut response: Response) {
        let mut decoder =
            SseDecoder::with_limit(NonZero::new(MAX_LINE_BYTES).unwrap_or(NonZero::<usize>::MAX));
        while let Ok(Some(mut chunk)) = response.chunk().await {
            while let Some(event) = decoder.next(&mut chunk) {
                match event {
                    // An event with a custom name, or without data, is a keep-alive.
                    Ok(SseEvent::Message(event)) if event.event == "message" && !event.data.is_empty() => {
                        // Copy the data, since the decoder's buffers keep the capacity of the largest event
                        // so far.
                        self.receive_message(route.clone(), Bytes::copy_from_slice(event.data.as_bytes()))
                            .await;
                    }
                    Ok(_) => {}
                    Err(_) => {
                        (self.context.on_event)(TransportEvent::LineTooLong);
                        return std::future::pending().await;
                    }
                }
                // Yield: a continuously readable stream would otherwise starve the timers on this thread.
                tokio::task::coop::consume_budget().await;
            }
        }
    }

    /// Emits the agent's message `bytes`, and opens the stream of any session that it announces.
    pub async fn receive_message(&self, route: Route, bytes: Bytes) {
        let Envelope { id, method, session, new_session_id: introduces, has_result, .. } =
            Envelope::from_bytes(&bytes);
        let (may_be_out_of_order, request) = {
            let mut table = lock(&self.table);
            table.received_count += 1;
            let request =
                id.as_ref().filter(|_| method.is_none()).and_then(|id| table.client_requests.remove(id));
            let stream_session_id = if let Route::Session(id) = &route { Some(id.clone()) } else { None };
            table.agent_requests.extend(id.filter(|_| method.is_some()).zip(session.or(stream_session_id)));
            let has_children = table.streams.get_mut(&route).is_some_and(|stream| {
                stream.has_subagents |= introduces.is_some() && method.is_some();
                stream.has_subagents
            });
            let may_be_out_of_order =
                request.as_ref().is_some_and(|request| request.route != route || has_children);
            (may_be_out_of_order, request)
        };
        // The proposal requires a stream for a new session, and does not specify one for forks or subagents.
        let is_new_session = method.is_none() && request.is_none();
        if let Some(request) = request.filter(|request| request.is_load && has_result) {
            self.open_stream(request.route, false);
        }
        if may_be_out_of_order {
            self.wait_until_idle().await;
        }
        // Emit the message first, so that no event of a session precedes the announcement of its id.
        (self.context.on_event)(TransportEvent::Routed(route, bytes));
        if let Some(session_id) = introduces {
            self.open_stream(Route::Session(session_id), is_new_session);
        }
    }

    /// Waits until all streams are idle, for at most `MAX_REORDER_DELAY`. Replayed history and a subagent's
    /// last updates are sent before the response or the close, but on other streams, so they may arrive
    /// later.
    async fn wait_until_idle(&self) {
        let start = Instant::now();
        while start.elapsed() < MAX_REORDER_DELAY {
            let previous_count = lock(&self.table).received_count;
            sleep(QUIET_PERIOD).await;
            let table = lock(&self.table);
            let is_opening = |stream: &Stream| !stream.is_open && stream.start_time.elapsed() < OPEN_TIMEOUT;
            if table.received_count == previous_count && !table.streams.values().any(is_opening) {
                return;
            }
        }
    }
}

impl StreamTable {
    fn has_pending_request(&self, route: &Route) -> bool {
        self.client_requests.values().any(|request| request.route == *route)
    }
}
