//! The interface of a provider API, and helpers for parsing its requests.

pub(super) mod anthropic;
pub(super) mod chat;
pub(super) mod gemini;
pub(super) mod responses;

use serde_json::{Value, json};

use super::completion::{Chunk, Completion};
use super::request::Request;

/// How a response body delimits the events of a completion.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Framing {
    /// One JSON value, which is not streamed.
    Single,
    ServerSentEvents,
    /// One JSON array, streamed element by element.
    JsonArray,
}

/// One provider's wire format.
pub(super) trait Provider: Sync {
    fn name(&self) -> &'static str;
    fn parse_request(&self, path: &str, body: &Value) -> Request;
    /// Encodes `completion` as a stream of events.
    fn encode_stream(&self, completion: &Completion) -> Vec<Chunk>;
    /// Encodes `completion` as a non-streaming response body.
    fn encode_body(&self, completion: &Completion) -> Value;

    /// Returns the framing of a streamed completion, given the `query` of the request's URL.
    fn select_stream_framing(&self, _query: &str) -> Framing {
        Framing::ServerSentEvents
    }

    fn encode_error(&self, _status: u16, message: &str) -> Value {
        json!({"error": {"message": message, "type": "invalid_request_error", "param": null, "code": null}})
    }
}

/// Joins all strings in a message's `content`, at any nesting depth.
pub(super) fn extract_text(content: &Value) -> String {
    let texts: Vec<_> = match content {
        Value::String(text) => return text.clone(),
        Value::Array(parts) => parts.iter().map(extract_text).collect(),
        Value::Object(members) => {
            members.iter().filter(|(key, _)| *key != "type").map(|(_, member)| extract_text(member)).collect()
        }
        _ => Vec::new(),
    };
    texts.join("\n")
}
