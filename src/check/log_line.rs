//! One line of a plain JSON-RPC log, parsed enough to infer its sender.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::judge::parse_ahead;
use crate::util::json::{deserialize_present, find_member, has_too_many_values};

pub(super) struct LogLine {
    pub bytes: Vec<u8>,
    /// The parsed JSON, which the judge reuses to avoid parsing the line twice.
    pub parsed: Option<Value>,
}

/// The routing fields of a message. Strings are unquoted, so a response whose id has a different JSON type
/// still matches its request and reaches the judge.
pub(super) struct MessageHeader {
    pub id: Option<String>,
    pub method: Option<String>,
    /// The value of `params.requestId`.
    pub target_request_id: Option<String>,
}

/// The envelope fields of a line that is too large to parse fully, or needs a lenient parser.
#[derive(Deserialize)]
#[serde(expecting = "a JSON-RPC message")]
struct Envelope<'t> {
    #[serde(borrow, default, deserialize_with = "deserialize_present")]
    id: Option<&'t RawValue>,
    method: Option<&'t RawValue>,
    result: Option<&'t RawValue>,
}

impl LogLine {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { parsed: parse_ahead(&bytes), bytes }
    }

    pub fn parse_header(&self) -> Result<MessageHeader, String> {
        if let Some(message) = self.parsed.as_ref().filter(|value| value.is_object()) {
            let to_key = |value: &Value| value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            let method = find_member(message, "method").filter(|method| !method.is_null()).map(to_key);
            let target = find_member(message, "params")
                .and_then(|params| find_member(params, "requestId"))
                .map(to_key);
            return Ok(MessageHeader {
                id: find_member(message, "id").map(to_key),
                method,
                target_request_id: target,
            });
        }
        let to_key =
            |json: &RawValue| serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned());
        let text = String::from_utf8_lossy(&self.bytes);
        parse_envelope(&text).map(|envelope| MessageHeader {
            id: envelope.id.map(to_key),
            method: envelope.method.map(to_key),
            target_request_id: None,
        })
    }

    pub fn parse_result(&self) -> Option<Cow<'_, Value>> {
        if let Some(message) = &self.parsed {
            return find_member(message, "result").filter(|result| !result.is_null()).map(Cow::Borrowed);
        }
        let envelope: Envelope =
            serde_json::from_slice(&self.bytes).ok().filter(|_| !has_too_many_values(&self.bytes))?;
        serde_json::from_str(envelope.result?.get()).ok().map(Cow::Owned)
    }
}

/// Parses the envelope of `text`. For a batch, returns the envelope of the first message.
fn parse_envelope(text: &str) -> Result<Envelope<'_>, String> {
    let parsed = match text.trim_ascii_start().bytes().next() {
        Some(b'[') => serde_json::from_str::<Vec<Envelope>>(text).map(|batch| batch.into_iter().next()),
        Some(b'{') => serde_json::from_str(text).map(Some),
        _ => Ok(None),
    };
    let advice = "so its sender cannot be determined; remove the line, or record with `tap`";
    parsed
        .map_err(|error| format!("the line is not a JSON-RPC message, {advice}: {error}"))?
        .ok_or_else(|| format!("the line is not a JSON-RPC message, {advice}"))
}
