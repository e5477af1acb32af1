//! The JSON-RPC errors that MCP defines.

use serde_json::{Value, json};

use super::protocol::{ElicitationMode, Revision};

pub(super) const METHOD_NOT_FOUND: i64 = -32601;

pub(super) enum Error {
    Parse,
    InvalidRequest(&'static str),
    MethodNotFound,
    InvalidParams(&'static str),
    /// The name of the HTTP header that is absent or differs from the body.
    HeaderMismatch(&'static str),
    MissingCapability(ElicitationMode),
    UnsupportedVersion(String),
}

impl Error {
    /// The error response. MCP forbids a null `id`, so an unreadable one is omitted.
    pub fn into_response(self, id: Option<&Value>) -> Value {
        let error = match self {
            Self::Parse => json!({"code": -32700, "message": "Parse error"}),
            Self::InvalidRequest(message) => json!({"code": -32600, "message": message}),
            Self::MethodNotFound => json!({"code": METHOD_NOT_FOUND, "message": "Method not found"}),
            Self::InvalidParams(message) => json!({"code": -32602, "message": message}),
            Self::HeaderMismatch(name) => json!({
                "code": -32020,
                "message": format!("The header {name} is missing or does not match the body"),
            }),
            Self::MissingCapability(mode) => json!({
                "code": -32021,
                "message": mode.describe_missing_capability(),
                "data": {"requiredCapabilities": {"elicitation": {mode.name(): {}}}},
            }),
            Self::UnsupportedVersion(requested) => json!({
                "code": -32022,
                "message": "Unsupported protocol version",
                "data": {"supported": Revision::ALL.map(Revision::name), "requested": requested},
            }),
        };
        match id.filter(|id| is_request_id(id)) {
            Some(id) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
            None => json!({"jsonrpc": "2.0", "error": error}),
        }
    }
}

pub(super) fn is_request_id(id: &Value) -> bool {
    id.is_string() || id.is_number()
}
