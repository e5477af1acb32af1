//! Reads the params and the result of `initialize` in either protocol version.
//!
//! Rules and scenarios identify a capability by its dotted version 1 path, which this module maps to version 2.

use std::borrow::Cow;

use serde_json::Value;

use super::Protocol;
use crate::util::json::get_items;

/// The agent's name and version.
pub(crate) fn get_agent_info(result: &Value) -> &Value {
    &result[Protocol::from_handshake(result).by_version("agentInfo", "info")]
}

pub(crate) fn get_agent_capabilities(result: &Value) -> &Value {
    &result[Protocol::from_handshake(result).by_version("agentCapabilities", "capabilities")]
}

/// The id of the authentication method `method`.
pub(crate) fn get_auth_method_id(method: &Value) -> &Value {
    method.get("methodId").unwrap_or(&method["id"])
}

/// Converts the version 1 capability `path` to the protocol version of `result`.
pub(crate) fn resolve_capability_path<'p>(result: &Value, path: &'p str) -> Cow<'p, str> {
    match Protocol::from_handshake(result) {
        Protocol::V1 | Protocol::Control => path.into(),
        Protocol::V2 => to_v2_path(path),
    }
}

fn to_v2_path(path: &str) -> Cow<'_, str> {
    match path.split_once('.').unwrap_or((path, "")) {
        ("loadSession", _) | ("sessionCapabilities", "list" | "resume" | "close") => "session".into(),
        ("sessionCapabilities", rest) => format!("session.{rest}").into(),
        ("promptCapabilities", rest) => format!("session.prompt.{rest}").into(),
        ("mcpCapabilities", rest) => format!("session.mcp.{rest}").into(),
        ("auth", "logout") => "authMethods".into(),
        _ => path.into(),
    }
}

/// Whether `result` advertises the capability at `path`.
pub(crate) fn has_agent_capability(result: &Value, path: &str) -> bool {
    read_agent_capability(result, path) == Some(true)
}

/// Whether `result` advertises the capability at `path`, or `None` if the value there is a string or a number.
pub(crate) fn read_agent_capability(result: &Value, path: &str) -> Option<bool> {
    match &*resolve_capability_path(result, path) {
        "authMethods" => Some(!get_items(&result["authMethods"]).is_empty()),
        // Version 1 requires stdio support from every agent.
        "mcpCapabilities.stdio" => Some(true),
        path => read_capability(get_agent_capabilities(result), path),
    }
}

/// Like [`agent_offers`], for the client's params.
pub(crate) fn read_client_capability(params: &Value, protocol: Protocol, path: &str) -> Option<bool> {
    match (protocol, path.split('.').next()) {
        (Protocol::V1 | Protocol::Control, _) => read_capability(&params["clientCapabilities"], path),
        // In version 2 these need no capability.
        (Protocol::V2, Some("session" | "plan" | "subagents")) => Some(true),
        (Protocol::V2, _) => read_capability(&params["capabilities"], path),
    }
}

/// Reads the capability at `path`. `true` or an object means supported; a string or a number gives `None`.
fn read_capability(capabilities: &Value, path: &str) -> Option<bool> {
    let value = path.split('.').fold(capabilities, |value, key| &value[key]);
    (!value.is_string() && !value.is_number()).then(|| value == true || value.is_object())
}
