//! JSON-RPC 2.0: frame parsing, frame construction and error codes. Independent of ACP methods.

use std::collections::HashMap;
use std::fmt::Display;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::json::with_member;

pub const PARSE_ERROR: i64 = -32700;
pub const INVALID_REQUEST: i64 = -32600;
pub const METHOD_NOT_FOUND: i64 = -32601;
pub const INVALID_PARAMS: i64 = -32602;
pub const INTERNAL_ERROR: i64 = -32603;
pub const CANCELLED: i64 = -32800;
pub const AUTH_REQUIRED: i64 = -32000;
pub const NOT_FOUND: i64 = -32002;
pub const UNSUPPORTED_VERSION: i64 = -32022;

/// The `result` or the `error` of a response.
pub type RpcResult<T = Value> = Result<T, Error>;

#[derive(Clone, Debug, Deserialize, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: i64,
    pub message: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
}

impl Error {
    pub fn new(code: i64, message: &str) -> Self {
        Self { code, message: message.to_owned(), data: None }
    }

    pub fn parse_error() -> Self {
        Self::new(PARSE_ERROR, "The frame is not JSON in UTF-8")
    }

    pub fn invalid_request(message: &str) -> Self {
        Self::new(INVALID_REQUEST, message)
    }

    pub fn method_not_found() -> Self {
        Self::new(METHOD_NOT_FOUND, "Method not found")
    }

    pub fn invalid_params(message: &str) -> Self {
        Self::new(INVALID_PARAMS, message)
    }

    pub fn internal(message: &str) -> Self {
        Self::new(INTERNAL_ERROR, message)
    }

    pub fn cancelled() -> Self {
        Self::new(CANCELLED, "Cancelled")
    }

    pub fn auth_required() -> Self {
        Self::new(AUTH_REQUIRED, "Authentication required")
    }

    pub fn unknown_session(id: &str) -> Self {
        Self { data: Some(json!({"sessionId": id})), ..Self::new(NOT_FOUND, "Session not found") }
    }

    pub fn unsupported_version(requested: u64, supported: &[u64]) -> Self {
        let data = Some(json!({"requested": requested, "supported": supported}));
        Self { data, ..Self::new(UNSUPPORTED_VERSION, "Unsupported protocol version") }
    }

    /// Stores `cause` in `data.details`, so that `message` remains one short sentence.
    pub fn with_cause(self, cause: impl Display) -> Self {
        Self { data: Some(json!({"details": super::text::truncate_for_display(&cause.to_string())})), ..self }
    }
}

pub enum Message {
    Request {
        id: Value,
        method: String,
        params: Value,
    },
    Notification {
        method: String,
        params: Value,
    },
    Response {
        id: Value,
        outcome: RpcResult,
    },
    /// An invalid frame. It requires a response with `error` and `id`.
    Invalid {
        id: Value,
        error: Error,
    },
}

impl Message {
    pub fn parse(frame: &[u8]) -> Self {
        let invalid = |id, message| Self::Invalid { id, error: Error::invalid_request(message) };
        let mut members = match decode_frame(frame) {
            Some(Value::Object(members)) => members,
            Some(_) => return invalid(Value::Null, "A frame must be a single JSON object"),
            None => return Self::Invalid { id: Value::Null, error: Error::parse_error() },
        };
        let id = members.remove("id");
        let method = members.remove("method");
        if method.is_none() && (members.contains_key("result") || members.contains_key("error")) {
            let outcome = match members.remove("error").filter(|error| !error.is_null()) {
                Some(error) => Err(Error::deserialize(error).unwrap_or(Error::internal("Unreadable error"))),
                None => Ok(members.remove("result").unwrap_or_default()),
            };
            return Self::Response { id: id.unwrap_or_default(), outcome };
        }

        // Absent or null `params` are treated as an empty object.
        let params = members.remove("params").filter(|params| !params.is_null()).unwrap_or(json!({}));
        let is_well_formed = members.get("jsonrpc").is_some_and(|version| version == "2.0")
            && (params.is_object() || params.is_array());
        match (id, method) {
            (Some(Value::Bool(_) | Value::Array(_) | Value::Object(_)), _) => {
                invalid(Value::Null, "An id must be a string, a number or null")
            }
            (None, Some(Value::String(method))) => Self::Notification { method, params },
            (Some(id), Some(Value::String(method))) if is_well_formed => Self::Request { id, method, params },
            (id, _) => invalid(id.unwrap_or_default(), "The frame is not a JSON-RPC 2.0 request"),
        }
    }
}

/// Parses `frame` as JSON. `Value` rejects some valid JSON (a lone surrogate, `1e999`, deep nesting). A
/// member that contains such a value becomes null, so that the response can still use the request's `id`.
fn decode_frame(frame: &[u8]) -> Option<Value> {
    let text = str::from_utf8(frame).ok()?;
    serde_json::from_str(text).ok().or_else(|| {
        let members: HashMap<String, &RawValue> = serde_json::from_str(text).ok()?;
        let parse_member = |raw: &RawValue| serde_json::from_str::<Value>(raw.get()).unwrap_or_default();
        Some(members.into_iter().map(|(key, raw)| (key, parse_member(raw))).collect())
    })
}

/// Deserializes a request's `params`. Unknown fields are ignored.
pub fn parse_params<T: DeserializeOwned>(params: &Value) -> RpcResult<T> {
    if !params.is_object() {
        return Err(Error::invalid_params("Params must be an object"));
    }
    T::deserialize(params).map_err(|cause| Error::invalid_params("Invalid params").with_cause(cause))
}

pub fn build_request(id: u64, method: &str, params: Value) -> Value {
    with_member(json!({"jsonrpc": "2.0", "id": id, "method": method}), "params", params)
}

pub fn build_notification(method: &str, params: Value) -> Value {
    with_member(json!({"jsonrpc": "2.0", "method": method}), "params", params)
}

pub fn build_response(id: &Value, outcome: RpcResult) -> Value {
    match outcome {
        Ok(result) => with_member(json!({"jsonrpc": "2.0", "id": id}), "result", result),
        Err(error) => json!({"jsonrpc": "2.0", "id": id, "error": error}),
    }
}

/// Serializes `frame` as one newline-terminated line.
pub fn encode_line(frame: &Value) -> Vec<u8> {
    let mut line = serde_json::to_vec(frame).expect("serializing a Value cannot fail");
    line.push(b'\n');
    line
}
