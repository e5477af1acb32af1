//! Faults in the handling of a session's MCP servers.

use serde_json::{Value, json};

use super::edit::{insert_message, remove_tools};
use super::names::{INITIALIZE, MCP_SERVERS, SESSION_LOAD, SESSION_NEW};
use super::{ANY, Fault};
use crate::reference::json::{iter_objects_mut, retain_items};
use crate::reference::rpc::INVALID_PARAMS;

const TOOL_PREFIX: &str = "mcp__";

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("refuses-stdio-servers", "Rejects a session that has a stdio MCP server")
            .violates(&["mcp.stdio.supported"])
            .on_client_call(SESSION_NEW, |params, context| {
                if iter_objects_mut(params, MCP_SERVERS).any(|server| server.get("command").is_some()) {
                    context.send_error(INVALID_PARAMS, "MCP servers are not supported");
                }
            }),
        Fault::new("first-server-only", "Connects only to the first MCP server")
            .violates(&["mcp.connects-all"])
            .on_client_call(SESSION_NEW, |params, _| {
                let mut is_first = true;
                retain_items(params, MCP_SERVERS, |_| std::mem::take(&mut is_first));
            }),
        Fault::new("server-env-dropped", "Starts an MCP server without its `env`")
            .violates(&["mcp.stdio.args-and-env"])
            .on_client_call(ANY, |params, _| clear_server_field(params, "env")),
        Fault::new(
            "server-tools-hidden",
            "Connects to MCP servers, but omits their tools from model requests",
        )
        .violates(&["mcp.tools-reach-model"])
        .on_model_request(|body, _| remove_tools(body, TOOL_PREFIX)),
        Fault::new("server-tools-late", "Omits MCP tools from the model requests of a session's first turn")
            .violates(&["mcp.tools-before-first-prompt"])
            .on_model_request(|body, _| {
                if iter_objects_mut(body, "messages").filter(|message| message["role"] == "user").count() == 1
                {
                    remove_tools(body, TOOL_PREFIX);
                }
            }),
        Fault::new("load-ignores-servers", "Ignores `mcpServers` in `session/load`")
            .violates(&["mcp.reconnects-on-restore"])
            .on_client_call(SESSION_LOAD, |params, _| retain_items(params, MCP_SERVERS, |_| false)),
        Fault::new(
            "server-env-to-model",
            "Sends the MCP server configuration, including `env`, to the model",
        )
        .violates(&["mcp.env-private"])
        .on_client_call(SESSION_NEW, |params, context| {
            context.state[MCP_SERVERS] = params[MCP_SERVERS].clone()
        })
        .on_model_request(|body, context| {
            insert_message(body, json!({"role": "system", "content": context.state.to_string()}));
        }),
        Fault::new("no-http-servers", "Does not advertise MCP over HTTP")
            .violates(&["mcp.http.recommended"])
            .on_result(INITIALIZE, |result, _| {
                result["agentCapabilities"]["mcpCapabilities"]["http"] = json!(false)
            }),
        Fault::new("server-headers-dropped", "Connects to an HTTP MCP server without its `headers`")
            .violates(&["mcp.http.works"])
            .on_client_call(ANY, |params, _| clear_server_field(params, "headers")),
        Fault::new("ignores-sse-servers", "Advertises MCP over SSE, and ignores such servers")
            .violates(&["mcp.sse.works"])
            .on_result(INITIALIZE, |result, _| {
                result["agentCapabilities"]["mcpCapabilities"]["sse"] = json!(true)
            })
            .on_client_call(ANY, |params, _| {
                retain_items(params, MCP_SERVERS, |server| server["type"] != "sse")
            }),
    ]
}

fn clear_server_field(params: &mut Value, key: &str) {
    for server in iter_objects_mut(params, MCP_SERVERS) {
        retain_items(server, key, |_| false);
    }
}
