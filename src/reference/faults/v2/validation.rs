//! Faults that accept input that version 2 requires the agent to reject.

use serde_json::{Value, json};

use crate::reference::faults::names::{
    MCP_SERVERS, PROMPT, SESSION_LIST, SESSION_NEW, SESSION_RESUME, SET_OPTION,
};
use crate::reference::faults::{Fault, HookContext};
use crate::reference::json::{as_str_or_empty, iter_objects_mut, push_item, remove_member, retain_items};

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("skips-unknown-block", "Drops a block of an unknown type from a prompt")
            .violates(&["content.prompt.unsupported-rejected"])
            .on_client_call(PROMPT, |params, _| {
                retain_items(params, "prompt", |block| !has_custom_type(block))
            }),
        Fault::new("skips-unknown-transport", "Drops an MCP server of an unknown transport")
            .violates(&["mcp.unsupported-transport.rejected"])
            .on_client_call(SESSION_NEW, |params, _| {
                retain_items(params, MCP_SERVERS, |server| !has_custom_type(server))
            }),
        Fault::new("first-server-wins", "Keeps the first of two MCP servers with the same `name`")
            .violates(&["mcp.duplicate-name.rejected"])
            .on_client_call(SESSION_NEW, |params, _| {
                let mut names = std::collections::HashSet::new();
                retain_items(params, MCP_SERVERS, |server| names.insert(server["name"].clone()));
            }),
        Fault::new("resolves-server-command", "Resolves an MCP server's relative command against `cwd`")
            .violates(&["mcp.relative-command.rejected"])
            .on_client_call(SESSION_NEW, |params, context| {
                for server in iter_objects_mut(params, MCP_SERVERS) {
                    resolve_against_cwd(server, "command", context);
                }
            }),
        Fault::new("ignores-relative-filter", "Lists all sessions when the `cwd` filter is relative")
            .violates(&["list.filter.relative-rejected"])
            .on_client_call(SESSION_LIST, |params, _| {
                if std::path::Path::new(as_str_or_empty(&params["cwd"])).is_relative() {
                    remove_member(params, "cwd");
                }
            }),
        Fault::new("any-cursor-is-start", "Replays from the start for any `replayFrom` cursor")
            .violates(&["session.replay.unknown-cursor-rejected"])
            .on_client_call(SESSION_RESUME, |params, _| {
                if params["replayFrom"].is_object() {
                    params["replayFrom"] = json!({"type": "start"});
                }
            }),
        Fault::new("keeps-refused-value", "Stores an option's value before it checks it")
            .violates(&["config.set.invalid-no-change"])
            .on_error(SET_OPTION, |_, context| {
                *context.session_state_mut("rejected") = context.params().clone()
            })
            .on_result(SET_OPTION, |result, context| {
                let rejected = context.session_state_mut("rejected").take();
                if rejected["configId"] != context.params()["configId"] {
                    let options = iter_objects_mut(result, "configOptions")
                        .filter(|option| option["configId"] == rejected["configId"]);
                    for option in options {
                        push_item(option, "options", json!({"value": rejected["value"], "name": "Custom"}));
                        option["currentValue"] = rejected["value"].clone();
                    }
                }
            }),
    ]
}

fn has_custom_type(tagged: &Value) -> bool {
    as_str_or_empty(&tagged["type"]).starts_with('_')
}

fn resolve_against_cwd(object: &mut Value, key: &str, context: &HookContext) {
    if let Some(path) = object[key].as_str() {
        object[key] = json!(std::path::Path::new(as_str_or_empty(&context.params()["cwd"])).join(path));
    }
}
