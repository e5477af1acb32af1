//! Parses only the fields of a message that Streamable HTTP needs to route it.

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// A longer id or name is treated as absent.
const MAX_FIELD_BYTES: usize = 4096;

#[derive(Debug, Default, PartialEq)]
pub struct Envelope {
    /// The id as normalized JSON text.
    pub id: Option<String>,
    pub method: Option<String>,
    /// The value of `params.sessionId`.
    pub session: Option<String>,
    /// The id of the session that the message announces: a new session, or a subagent's.
    pub new_session_id: Option<String>,
    pub protocol_version: Option<u64>,
    pub has_result: bool,
}

/// The fields used for routing, at any nesting level.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 't"))]
struct RoutingFields<'t> {
    #[serde(deserialize_with = "deserialize_present")]
    id: Option<&'t RawValue>,
    method: Option<&'t RawValue>,
    params: Option<&'t RawValue>,
    #[serde(deserialize_with = "deserialize_present")]
    result: Option<&'t RawValue>,
    update: Option<&'t RawValue>,
    session_update: Option<&'t RawValue>,
    session_id: Option<&'t RawValue>,
    protocol_version: Option<&'t RawValue>,
}

fn deserialize_present<'t, D: Deserializer<'t>>(member: D) -> Result<Option<&'t RawValue>, D::Error> {
    Deserialize::deserialize(member).map(Some)
}

fn parse_fields(json: &[u8]) -> RoutingFields<'_> {
    let object = Some(json).filter(|json| json.trim_ascii_start().starts_with(b"{"));
    object.and_then(|json| serde_json::from_slice(json).ok()).unwrap_or_default()
}

fn parse_nested_fields(member: Option<&RawValue>) -> RoutingFields<'_> {
    parse_fields(member.map_or("", RawValue::get).as_bytes())
}

fn parse_bounded_value<T: serde::de::DeserializeOwned>(member: Option<&RawValue>) -> Option<T> {
    serde_json::from_str(member.map(RawValue::get).filter(|json| json.len() <= MAX_FIELD_BYTES)?).ok()
}

impl Envelope {
    pub fn from_bytes(message: &[u8]) -> Self {
        let message = parse_fields(message);
        let params = parse_nested_fields(message.params);
        let result = parse_nested_fields(message.result);
        let update = parse_nested_fields(params.update);
        let is_announcement = parse_bounded_value::<String>(update.session_update)
            .is_some_and(|kind| kind == "subagent_update");
        Self {
            id: parse_bounded_value::<Value>(message.id).map(|id| id.to_string()),
            method: parse_bounded_value(message.method),
            session: parse_bounded_value(params.session_id),
            new_session_id: parse_bounded_value(if is_announcement {
                update.session_id
            } else {
                result.session_id
            }),
            protocol_version: parse_bounded_value(result.protocol_version),
            has_result: message.result.is_some(),
        }
    }

    /// Whether this is the response to `request`. A null id never matches, since it identifies no request.
    pub fn is_response_to(&self, request: &Self) -> bool {
        let is_request = request.method.is_some() && request.id.as_ref().is_some_and(|id| id != "null");
        is_request && self.method.is_none() && self.id == request.id
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn envelope_parses_escaped_keys_and_ignores_invalid_fields() {
        let envelope = Envelope::from_bytes(
            br#" {"\u0069d":"\u0061","method":"m","params":{"sessionId":"s","update":7,"x":"\ud83d"}}"#,
        );
        assert_eq!((envelope.id.as_deref(), envelope.session.as_deref()), (Some("\"a\""), Some("s")));
        assert_eq!(
            Envelope::from_bytes(br#"{"id":null,"result":{"sessionId":"n"}}"#).new_session_id.as_deref(),
            Some("n")
        );
        assert_eq!(Envelope::from_bytes(b"[1,2]"), Envelope::default());
    }
}
