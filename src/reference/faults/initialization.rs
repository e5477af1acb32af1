//! Faults that violate the `initialization` page of the specification.

use serde_json::json;

use super::Fault;
use super::edit::{remove_tools, send_method_not_found};
use super::names::{INITIALIZE, PROMPT, SESSION_LOAD};
use crate::reference::json::remove_member;
use crate::reference::rpc::INVALID_PARAMS;

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("handshake-needs-private-field", "Rejects `initialize` without a non-standard field")
            .violates(&["init.responds"])
            .on_client_call(INITIALIZE, |_, context| {
                context.send_error(INVALID_PARAMS, "workspaceId is required")
            }),
        Fault::new("version-as-string", "Returns `protocolVersion` as a string")
            .violates(&["init.version.integer"])
            .on_result(INITIALIZE, |result, _| result["protocolVersion"] = json!("1")),
        Fault::new("echoes-version", "Returns any `protocolVersion` that the client requests")
            .violates(&["init.version.fallback-latest"])
            .on_result(INITIALIZE, |result, context| {
                result["protocolVersion"] = context.params()["protocolVersion"].clone();
            }),
        Fault::new("refuses-newer-version", "Responds to a newer protocol version with an error")
            .violates(&["init.version.fallback-latest"])
            .on_client_call(INITIALIZE, |params, context| {
                if params["protocolVersion"] != 1 {
                    context.send_error(INVALID_PARAMS, "Unsupported protocol version");
                }
            }),
        Fault::new("anonymous", "Omits `agentInfo` from the `initialize` result")
            .violates(&["init.agent-info"])
            .on_result(INITIALIZE, |result, _| drop(remove_member(result, "agentInfo"))),
        Fault::new("needs-client-info", "Rejects `initialize` without `clientInfo`")
            .violates(&["init.minimal-request"])
            .on_client_call(INITIALIZE, |params, context| {
                if params.get("clientInfo").is_none() {
                    context.send_error(INVALID_PARAMS, "clientInfo is required");
                }
            }),
        Fault::new("strict-capabilities", "Rejects an unknown `fs` capability")
            .violates(&["init.client-capabilities.unknown-tolerated"])
            .on_client_call(INITIALIZE, |_, context| {
                let capabilities = context.params()["clientCapabilities"]["fs"].as_object();
                if capabilities
                    .is_some_and(|capabilities| capabilities.keys().any(|key| !key.ends_with("TextFile")))
                {
                    context.send_error(INVALID_PARAMS, "Unknown capability");
                }
            }),
        Fault::new("no-prompt-method", "Responds to `session/prompt` with -32601")
            .violates(&["init.baseline-methods"])
            .on_client_call(PROMPT, send_method_not_found),
        Fault::new("no-load-method", "Advertises `session/load`, but responds to it with -32601")
            .violates(&["init.capabilities.truthful"])
            .on_client_call(SESSION_LOAD, send_method_not_found),
        Fault::new("needs-client-files", "Has no file tools without the client capability `fs.readTextFile`")
            .violates(&["init.client-capabilities.any-combination"])
            .on_model_request(|body, context| {
                if context.initialize_params()["clientCapabilities"]["fs"]["readTextFile"] != true {
                    remove_tools(body, "_file");
                }
            }),
    ]
}
