//! `initialize`: negotiates the protocol version, and returns the agent's capabilities in that version's
//! format.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::Protocol;
use crate::reference::editor::{Capabilities, Editor};
use crate::reference::json::with_member;
use crate::reference::rpc::{self, Error, RpcResult};
use crate::reference::{NAME, VERSION, auth};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct InitializeParams {
    protocol_version: u16,
}

#[derive(Deserialize)]
#[expect(dead_code, reason = "the fields are deserialized only to validate their presence")]
struct Implementation {
    name: String,
    version: String,
}

/// Handles `initialize`. `max_protocol` is the highest version that the agent supports. On error, `editor` is
/// unchanged.
pub fn handle_initialize(editor: &Editor, max_protocol: Protocol, params: &Value) -> RpcResult {
    let InitializeParams { protocol_version: requested } = rpc::parse_params(params)?;
    let capabilities = match requested {
        // Version 1 defines no error for an unsupported `protocolVersion`.
        _ if max_protocol == Protocol::V1 => Capabilities::from_v1(&params["clientCapabilities"]),
        0 => return Err(Error::unsupported_version(0, &[1, 2])),
        1 => Capabilities::from_v1(&params["clientCapabilities"]),
        2 => {
            rpc::parse_params::<Implementation>(&params["info"])
                .map_err(|_| Error::invalid_params("info must have a name and a version"))?;
            Capabilities::from_v2(&params["capabilities"])
        }
        // The params of later versions are not validated, because their schema is unknown.
        _ => Capabilities::from_v2(&params["capabilities"]),
    };
    editor.set_capabilities(capabilities);
    let info = json!({"name": NAME, "title": "ACP reference agent", "version": VERSION});
    let result = if capabilities.is_v2 { build_v2_result(info) } else { build_v1_result(info) };
    Ok(with_member(result, "authMethods", auth::list_methods(capabilities).into()))
}

fn build_v1_result(info: Value) -> Value {
    json!({
        "protocolVersion": 1,
        "agentInfo": info,
        "agentCapabilities": {
            "loadSession": true,
            "promptCapabilities": {"image": true, "audio": true, "embeddedContext": true},
            "mcpCapabilities": {"http": true, "sse": false},
            "sessionCapabilities": {
                "list": {},
                "delete": {},
                "resume": {},
                "close": {},
                "title": {},
                "additionalDirectories": {},
                "systemPrompt": {"mode": {"override": {}}},
            },
            "auth": {"status": {}, "logout": {}},
            "_meta": {"acp-conform": {"hello": true}},
        },
    })
}

fn build_v2_result(info: Value) -> Value {
    json!({
        "protocolVersion": 2,
        "info": info,
        "capabilities": {
            "session": {
                "prompt": {"image": {}, "audio": {}, "embeddedContext": {}},
                "mcp": {"stdio": {}, "http": {}},
                "delete": {},
                "title": {},
                "additionalDirectories": {},
                "systemPrompt": {"mode": {"override": {}}},
            },
            "auth": {"status": {}},
            "_meta": {"acp-conform": {"hello": true}},
        },
    })
}
