//! Rules for the WebSocket and Streamable HTTP transports.
//!
//! They are specified only by a proposal, whose keywords apply to the client, so no rule here is a `must`.

use super::*;
use crate::Transport;
use crate::judge::decode::Framing;
use crate::transcript::{HttpExchange, HttpRequestKind, Route};

rules! {
    party Agent;
    when "a scenario drops the connection, and the agent responds to a load or resume with anything but -32601" {
        /// A session can be restored on a new connection.
        Should REMOTE_SESSION_SURVIVES "remote.session-survives" at "rfds/streamable-http-websocket-transport#v1"
            with { transports: TransportSet::REMOTE }
            why "The user loses the session on every network disconnect."
            fix "Store sessions independently of the connection's state.";
    }
    when "a WebSocket is opened" {
        /// The upgrade response has an `Acp-Connection-Id` header.
        Should WS_UPGRADE_CONNECTION_ID "ws.upgrade.connection-id" at "rfds/streamable-http-websocket-transport#connection-establishment-get-with-upgrade"
            with { transports: TransportSet::WEBSOCKET }
            why "Clients and proxies cannot identify the connection in their logs."
            fix "Add the header to the 101 response, with a unique id.";
        /// Each JSON-RPC message is sent as one WebSocket text message.
        Should WS_TEXT_FRAMES "ws.text-frames" at "rfds/streamable-http-websocket-transport#bidirectional-messaging" in ALL
            when "the agent sends a WebSocket message"
            with { transports: TransportSet::WEBSOCKET }
            why "Clients ignore binary messages, and parse each text message as one JSON value."
            fix "Send exactly one JSON-RPC message in each text message.";
    }
    when "the agent sends a response after the harness's binary message" {
        /// A binary message is ignored, and the socket remains usable.
        Should WS_BINARY_IGNORED "ws.binary-ignored" at "rfds/streamable-http-websocket-transport#bidirectional-messaging"
            with { transports: TransportSet::WEBSOCKET }
            why "Binary messages are reserved for other uses."
            fix "Check the message type, and discard binary messages.";
    }
    when "a connection is made over Streamable HTTP" {
        /// The `initialize` POST returns status 200, with the JSON-RPC response as an `application/json` body.
        Should HTTP_INITIALIZE_RESPONSE "http.initialize.response" at "rfds/streamable-http-websocket-transport#1-adds-an-http-transport"
            with { transports: TransportSet::HTTP }
            why "Clients check the status and Content-Type before they read the body."
            fix "Respond with 200 and Content-Type: application/json.";
        /// The HTTP response to `initialize` has an `Acp-Connection-Id` header.
        Should HTTP_INITIALIZE_CONNECTION_ID "http.initialize.connection-id" at "rfds/streamable-http-websocket-transport#identity-model"
            with { transports: TransportSet::HTTP }
            why "The client cannot send a second request without the connection id."
            fix "Add the header, with a unique id.";
        /// Every POST after `initialize` returns 202 with an empty body.
        Should HTTP_POST_ACCEPTED "http.post.accepted" at "rfds/streamable-http-websocket-transport#1-adds-an-http-transport"
            when "a POST other than `initialize` receives a response"
            with { transports: TransportSet::HTTP }
            why "Clients read responses only from the event streams, and treat any other status as a failure."
            fix "Dispatch the message to the agent, return 202 immediately, and send any response on an event stream.";
        /// A GET opens the event stream of the connection, or of one of its sessions.
        Should HTTP_STREAM_OPEN "http.stream.open" at "rfds/streamable-http-websocket-transport#unified-endpoint-routing"
            when "a GET for an event stream receives a response"
            with { transports: TransportSet::HTTP }
            why "No message from the agent reaches the client."
            fix "Respond with 200 and Content-Type: text/event-stream, and keep the body open.";
        /// The data of each event is one message.
        Should HTTP_STREAM_EVENT "http.stream.event" at "rfds/streamable-http-websocket-transport#streamable-http-message-flow"
            when "the agent sends an event"
            with { transports: TransportSet::HTTP }
            why "Clients parse each event as one JSON value."
            fix "Write `data:`, one message and a blank line; use SSE comments as keep-alives.";
        /// The response to a request without a `sessionId` is sent on the connection's stream.
        Should HTTP_ROUTE_CONNECTION "http.route.connection" at "rfds/streamable-http-websocket-transport#1-adds-an-http-transport"
            when "an event stream carries the result of a request that names no session"
            with { transports: TransportSet::HTTP }
            why "The client may have no other stream open."
            fix "Store each request's Acp-Session-Id, if any, and route the response by it.";
        /// A session's updates, requests and responses are sent on that session's stream.
        Should HTTP_ROUTE_SESSION "http.route.session" at "rfds/streamable-http-websocket-transport#1-adds-an-http-transport"
            when "an event stream carries a session's update or request, or the result of a prompt"
            with { transports: TransportSet::HTTP }
            why "Order is guaranteed only within one stream, so a response can arrive before earlier updates."
            fix "Route requests and notifications by params.sessionId, and a response by the sessionId of its request.";
    }
    when "an event stream carries the result of `session/load`" needs "loadSession" in V1 {
        /// The response to `session/load` is sent on the connection's stream.
        Should HTTP_ROUTE_LOAD "http.route.load" at "rfds/streamable-http-websocket-transport#streamable-http-message-flow"
            with { transports: TransportSet::HTTP }
            why "A client may wait for the response on the connection's stream."
            fix "Send the replay on the session's stream, and the response on the connection's.";
    }
    when "the harness attempts an HTTP/2 request" {
        /// The endpoint supports HTTP/2. This never fails a run: the proposal requires it, but the official SDK lacks
        /// it.
        Should HTTP_VERSION_2 "http.version-2" at "rfds/streamable-http-websocket-transport#content-negotiation-and-validation"
            with { transports: TransportSet::HTTP, is_report_only: true }
            why "Over HTTP/1.1 each session needs a socket, and a browser allows only six."
            fix "Serve HTTP/2, directly or through a reverse proxy.";
        /// A POST that is not `application/json` is rejected with 415.
        Should HTTP_POST_CONTENT_TYPE "http.post.content-type" at "rfds/streamable-http-websocket-transport#content-negotiation-and-validation"
            when "a POST of plain text receives a response"
            unmet "a POST of plain text was sent, and no HTTP status arrived"
            with { transports: TransportSet::HTTP }
            why "Any web page can POST text/plain without a CORS preflight."
            fix "Check Content-Type before reading the body.";
        /// A GET that does not accept `text/event-stream` is rejected with 406.
        Should HTTP_GET_ACCEPT "http.get.accept" at "rfds/streamable-http-websocket-transport#content-negotiation-and-validation"
            when "a GET that accepts only JSON receives a response"
            unmet "a GET that accepts only JSON was sent, and no HTTP status arrived"
            with { transports: TransportSet::HTTP }
            why "A client that expects a JSON body waits indefinitely, and consumes the stream's messages."
            fix "Check Accept before opening a stream.";
        /// Any request other than `initialize` is rejected with 400 if it lacks `Acp-Connection-Id`.
        Should HTTP_CONNECTION_ID_MISSING "http.connection-id.missing" at "rfds/streamable-http-websocket-transport#unified-endpoint-routing"
            when "a request without `Acp-Connection-Id` receives a response"
            unmet "requests without `Acp-Connection-Id` were sent, and no HTTP status arrived"
            with { transports: TransportSet::HTTP }
            why "The request is lost, or is routed to another client's connection."
            fix "Respond with 400 to a GET, a POST or a DELETE that lacks the header.";
        /// A GET or a POST with an unknown `Acp-Connection-Id` is rejected with 404.
        Should HTTP_CONNECTION_ID_UNKNOWN "http.connection-id.unknown" at "rfds/streamable-http-websocket-transport#unified-endpoint-routing"
            when "a request for an unknown connection receives a response"
            unmet "requests for an unknown connection were sent, and no HTTP status arrived"
            with { transports: TransportSet::HTTP }
            why "The 404 signals the client to reconnect after a server restart."
            fix "Look up the connection id first, and respond with 404 if it is unknown.";
        /// A session's POST is rejected with 400 without `Acp-Session-Id`.
        Should HTTP_SESSION_ID_MISSING "http.session-id.missing" at "rfds/streamable-http-websocket-transport#unified-endpoint-routing"
            when "a session's POST without `Acp-Session-Id` receives a response"
            unmet "a POST without `Acp-Session-Id` was sent, and no HTTP status arrived"
            with { transports: TransportSet::HTTP }
            why "A client that omits the header works only until a load balancer routes by it."
            fix "Respond with 400 if the params have a sessionId and the header is missing.";
        /// A batch is rejected with 501 or 400.
        Should HTTP_BATCH_REJECTED "http.batch.rejected" at "rfds/streamable-http-websocket-transport#content-negotiation-and-validation"
            when "a POST of a batch receives a response"
            unmet "a batch was sent, and no HTTP status arrived"
            with { transports: TransportSet::HTTP }
            why "A batch may span several sessions, so its responses have no single stream and the client keeps waiting."
            fix "Respond with 501 to a body that is an array.";
        /// A DELETE returns 202, closes the connection's streams, and invalidates the connection id.
        Should HTTP_DELETE "http.delete" at "rfds/streamable-http-websocket-transport#unified-endpoint-routing"
            when "a DELETE for the connection receives a response"
            with { transports: TransportSet::HTTP }
            why "Connections and their agents leak on the server."
            fix "Stop the agent, close its streams, remove the connection id, and respond with 202.";
    }
}

/// Checks that a WebSocket message or an SSE event contains one JSON-RPC message. Does nothing for stdio.
pub(super) fn check_framing(framing: Framing, findings: &mut Findings) {
    let (rule, unit) = match findings.transport {
        Transport::Stdio => return,
        Transport::WebSocket => (&WS_TEXT_FRAMES, "WebSocket message"),
        Transport::Http => (&HTTP_STREAM_EVENT, "event"),
    };
    let is_single_message =
        matches!(framing, Framing::Valid | Framing::Batch | Framing::Unportable | Framing::TooLarge);
    findings.check_rule(rule, is_single_message, || format!("the {unit} is not one JSON-RPC message"));
}

#[derive(Default)]
pub(super) struct Checks {
    /// The route on which the agent's messages currently arrive.
    route: Route,
    /// The binary message that the client has sent in this scenario.
    binary_frame: Option<Seq>,
    /// Whether the next session to be restored was open on a dropped connection.
    has_reconnected: bool,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, _: &ConnectionState, findings: &mut Findings) {
        if frame.from == Client {
            return;
        }
        if let Some(binary) = self.binary_frame.filter(|_| frame.kind == MessageKind::Response) {
            match frame.request().map(|request| request.seq) {
                Some(request) if request < binary => {}
                Some(request) if request > binary => findings.record_pass(&WS_BINARY_IGNORED),
                _ => findings.record_violation(
                    &WS_BINARY_IGNORED,
                    violation("the agent responded to a binary WebSocket message: expected no response")
                        .with_earlier_frame(binary),
                ),
            }
        }
        let is_restore = [method::SESSION_LOAD, method::SESSION_RESUME]
            .iter()
            .any(|method| frame.is_response(Agent, method));
        // Another rule covers -32601, and a new connection may require authentication (-32000).
        let is_exempt =
            matches!(frame.error_code(), Some(error_code::METHOD_NOT_FOUND | error_code::AUTH_REQUIRED));
        if is_restore && std::mem::take(&mut self.has_reconnected) && !is_exempt {
            let is_restored = frame.result().is_some();
            findings.check_rule(&REMOTE_SESSION_SURVIVES, is_restored, || {
                violation(format!(
                    "`{}` failed for the session of the dropped connection: expected a result",
                    frame.method
                ))
                .with_pointer("/error")
            });
        }
        if self.route != Route::Body && !frame.is_invalid_input && !frame.is_opaque {
            self.check_route(frame, findings);
        }
    }

    fn observe_note(&mut self, note: &Note, _: &ConnectionState, findings: &mut Findings) {
        match note {
            Note::Route { via } => self.route = via.clone(),
            Note::Binary { by: Client, frame } => self.binary_frame = Some(*frame),
            Note::Binary { by: Agent, frame } => findings.record_violation(
                &WS_TEXT_FRAMES,
                violation("the WebSocket message is binary: expected text").with_frames([*frame]),
            ),
            Note::Http(exchange) => check_exchange(exchange, findings),
            Note::Reconnected => self.has_reconnected = true,
            Note::ScenarioEnd => {
                self.binary_frame = None;
                self.has_reconnected = false;
            }
            _ => {}
        }
    }
}

impl Checks {
    /// Checks `self.route` against the expected route of `frame`. The proposal specifies no route for other session
    /// lifecycle methods, error responses, or calls without a `sessionId`.
    fn check_route(&self, frame: &Frame, findings: &mut Findings) {
        const UNSPECIFIED_METHODS: [&str; 4] =
            [method::SESSION_RESUME, method::SESSION_FORK, method::SESSION_CLOSE, method::SESSION_DELETE];
        let is_result = frame.result().and(frame.request()).is_some();
        let (rule, expected) = match (frame.session, frame.method) {
            (None, _) if is_result => (&HTTP_ROUTE_CONNECTION, Route::Connection),
            (_, method::SESSION_LOAD) if is_result => (&HTTP_ROUTE_LOAD, Route::Connection),
            (Some(id), method)
                if frame.kind != MessageKind::Response
                    || is_result && !UNSPECIFIED_METHODS.contains(&method) =>
            {
                (&HTTP_ROUTE_SESSION, Route::Session(id.to_owned()))
            }
            _ => return,
        };
        findings.check_rule(rule, self.route == expected, || {
            format!("the message arrived on {}: expected {expected}", self.route)
        });
    }
}

fn check_exchange(exchange: &HttpExchange, findings: &mut Findings) {
    use HttpRequestKind::*;
    let HttpExchange { kind: purpose, status, ref media_type, has_connection_id, has_body, frame, .. } =
        *exchange;
    let mut check = |rule, is_satisfied, message: String| {
        findings.check_rule(rule, is_satisfied, || violation(message).with_frames(frame))
    };
    let describe_missing_id = || format!("the response to {purpose} has no `Acp-Connection-Id` header");
    let (rule, expected_statuses, expected_media_type): (_, &[u16], _) = match (purpose, status) {
        (Upgrade, Some(101)) => {
            return check(&WS_UPGRADE_CONNECTION_ID, has_connection_id, describe_missing_id());
        }
        (Http2, _) => return check(&HTTP_VERSION_2, status.is_some(), exchange.to_string()),
        // A 404 may be for a session that the agent has closed, and a request with no status is inconclusive.
        (Upgrade, _) | (SessionPost, Some(404)) | (_, None) => return,
        (Initialize, _) => {
            check(&HTTP_INITIALIZE_CONNECTION_ID, has_connection_id, describe_missing_id());
            (&HTTP_INITIALIZE_RESPONSE, &[200], Some("application/json"))
        }
        (Post | SessionPost, Some(202)) if has_body => {
            return check(&HTTP_POST_ACCEPTED, false, format!("{exchange}, with a body"));
        }
        (Post | SessionPost, _) => (&HTTP_POST_ACCEPTED, &[202], None),
        (Stream, _) => (&HTTP_STREAM_OPEN, &[200], Some("text/event-stream")),
        (Delete, _) => (&HTTP_DELETE, &[202], None),
        (PostAfterDelete, _) => (&HTTP_DELETE, &[404], None),
        (PostAsText, _) => (&HTTP_POST_CONTENT_TYPE, &[415], None),
        (GetAsJson, _) => (&HTTP_GET_ACCEPT, &[406], None),
        (GetWithoutConnection | PostWithoutConnection | DeleteWithoutConnection, _) => {
            (&HTTP_CONNECTION_ID_MISSING, &[400], None)
        }
        (GetUnknownConnection | PostUnknownConnection, _) => (&HTTP_CONNECTION_ID_UNKNOWN, &[404], None),
        (PostWithoutSession, _) => (&HTTP_SESSION_ID_MISSING, &[400], None),
        (PostBatch, _) => (&HTTP_BATCH_REJECTED, &[501, 400], None),
    };
    let is_status_expected = expected_statuses.iter().any(|expected| status == Some(*expected));
    match expected_media_type.filter(|expected| is_status_expected && expected != media_type) {
        Some(expected) => check(
            rule,
            false,
            format!("{purpose} returned the Content-Type {media_type:?}: expected {expected}"),
        ),
        None => check(rule, is_status_expected, format!("{exchange}: expected {}", expected_statuses[0])),
    }
}
