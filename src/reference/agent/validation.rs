//! Request validation: version-specific methods, and the constraints on params that apply only to version 2.

use std::collections::HashSet;
use std::path::Path;

use serde_json::Value;

use crate::reference::rpc::{Error, RpcResult};

const V1_ONLY_METHODS: [&str; 4] = ["authenticate", "logout", "session/load", "session/set_mode"];
const V2_ONLY_METHODS: [&str; 4] = ["auth/login", "auth/logout", "tool_call/cancel", "terminal/cancel"];
const MAX_IDEMPOTENCY_KEY_CHARS: usize = 255;

pub fn validate_request(method: &str, params: &Value, is_v2: bool) -> RpcResult<()> {
    if (if is_v2 { V1_ONLY_METHODS } else { V2_ONLY_METHODS }).contains(&method) {
        return Err(Error::method_not_found());
    }
    match method {
        _ if !is_v2 => Ok(()),
        "session/new" => validate_mcp_servers(&params["mcpServers"]),
        "session/resume" => {
            let cursor = &params["replayFrom"];
            ensure_valid_params(cursor.is_null() || cursor["type"] == "start", "Unknown replay cursor")?;
            validate_mcp_servers(&params["mcpServers"])
        }
        "session/list" => ensure_valid_params(!is_relative(&params["cwd"]), "cwd must be an absolute path"),
        "session/set_config_option" => {
            let type_and_value = (params["type"].as_str(), &params["value"]);
            let is_valid =
                matches!(type_and_value, (Some("id"), Value::String(_)) | (Some("boolean"), Value::Bool(_)));
            ensure_valid_params(is_valid, "The value must be an id or a boolean, as its type says")
        }
        "session/prompt" => {
            let key = &params["idempotencyKey"];
            let is_valid = key
                .as_str()
                .is_some_and(|key| (1..=MAX_IDEMPOTENCY_KEY_CHARS).contains(&key.chars().count()));
            ensure_valid_params(
                key.is_null() || is_valid,
                "idempotencyKey must be a string of 1 to 255 characters",
            )
        }
        _ => Ok(()),
    }
}

fn validate_mcp_servers(servers: &Value) -> RpcResult<()> {
    let mut names = HashSet::new();
    servers.as_array().into_iter().flatten().try_for_each(|server| {
        let required_field = match server["type"].as_str() {
            Some("stdio") => "command",
            Some("http") => "url",
            _ => return Err(Error::invalid_params("Unsupported MCP transport")),
        };
        ensure_valid_params(
            server[required_field].is_string(),
            "An MCP server lacks its command or its URL",
        )?;
        ensure_valid_params(
            !is_relative(&server["command"]),
            "An MCP server's command must be an absolute path",
        )?;
        ensure_valid_params(names.insert(&server["name"]), "Two MCP servers have the same name")
    })
}

fn is_relative(path: &Value) -> bool {
    path.as_str().is_some_and(|path| Path::new(path).is_relative())
}

fn ensure_valid_params(condition: bool, message: &str) -> RpcResult<()> {
    if condition { Ok(()) } else { Err(Error::invalid_params(message)) }
}
