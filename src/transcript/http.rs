//! HTTP metadata that remote transports record in addition to the messages.

use std::ops::Not;

use serde::{Deserialize, Serialize};

use super::Seq;

/// An HTTP request from the harness and the server's response. The media type is the only header value stored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HttpExchange {
    #[serde(rename = "purpose")]
    pub kind: HttpRequestKind,
    /// `None` if no response was received.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<u16>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub media_type: String,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_connection_id: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_body: bool,
    /// The body contains the JSON-RPC response to the line at `frame`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub has_response: bool,
    /// The `Seq` of the line in the request body.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frame: Option<Seq>,
}

impl HttpExchange {
    /// Whether the request failed for a reason unrelated to its content: authentication, a timeout, a rate
    /// limit or a server error.
    pub fn is_outage(&self) -> bool {
        matches!(self.kind, HttpRequestKind::Post | HttpRequestKind::SessionPost | HttpRequestKind::Stream)
            && matches!(self.status, Some(401 | 403 | 407 | 408 | 429 | 500..))
            && !self.has_response
    }
}

/// The kind of an HTTP request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum HttpRequestKind {
    Upgrade,
    Initialize,
    Post,
    SessionPost,
    Stream,
    Delete,
    // The remaining variants are probes, which contain no transcript line.
    Http2,
    PostAsText,
    GetAsJson,
    GetWithoutConnection,
    PostWithoutConnection,
    DeleteWithoutConnection,
    GetUnknownConnection,
    PostUnknownConnection,
    PostWithoutSession,
    PostBatch,
    PostAfterDelete,
}

impl std::fmt::Display for HttpRequestKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(match self {
            Self::Upgrade => "the WebSocket upgrade",
            Self::Initialize => "the POST of `initialize`",
            Self::Post => "a POST",
            Self::SessionPost => "a session's POST",
            Self::Stream => "the GET of a stream",
            Self::Delete => "the DELETE",
            Self::Http2 => "a request in HTTP/2",
            Self::PostAsText => "a POST of text/plain",
            Self::GetAsJson => "a GET that accepts only JSON",
            Self::GetWithoutConnection => "a GET without a connection id",
            Self::PostWithoutConnection => "a POST without a connection id",
            Self::DeleteWithoutConnection => "a DELETE without a connection id",
            Self::GetUnknownConnection => "a GET with an unknown connection id",
            Self::PostUnknownConnection => "a POST with an unknown connection id",
            Self::PostWithoutSession => "a session's POST without its session id",
            Self::PostBatch => "the POST of a batch",
            Self::PostAfterDelete => "a POST after the DELETE",
        })
    }
}

impl std::fmt::Display for HttpExchange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.status {
            Some(status) => write!(f, "{} returned the status {status}", self.kind),
            None => write!(f, "{} got no response", self.kind),
        }
    }
}

/// The channel on which a message arrives over Streamable HTTP.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Route {
    /// The response body of a POST.
    #[default]
    Body,
    Connection,
    Session(String),
}

impl std::fmt::Display for Route {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Body => f.write_str("the response to a POST"),
            Self::Connection => f.write_str("the connection's stream"),
            Self::Session(id) => write!(f, "the stream of the session {id:?}"),
        }
    }
}
