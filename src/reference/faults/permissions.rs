//! Faults in sending permission requests and in handling their responses.

use serde_json::{Value, json};

use super::edit::build_selected_outcome;
use super::names::PERMISSION;
use super::{Fault, HookContext};
use crate::reference::ids;
use crate::reference::json::iter_objects_mut;

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("never-asks", "Runs every tool without permission, in a mode that requires it")
            .violates(&["permission.asking-mode.asks"])
            .on_call(PERMISSION, |params, context| {
                let allow = iter_objects_mut(params, "options").find(|option| option["kind"] == "allow_once");
                let option_id = allow.map(|option| option["optionId"].take());
                context.send_result(json!({"outcome": {"outcome": "selected", "optionId": option_id}}));
            }),
        Fault::new("asks-under-other-id", "Generates a new `toolCallId` for each permission request")
            .violates(&["permission.tool-call.same-id"])
            .on_call(PERMISSION, |params, _| {
                params["toolCall"]["toolCallId"] = json!(ids::generate_id("permission"))
            }),
        Fault::new("runs-while-asking", "Runs a tool without waiting for the permission response")
            .violates(&["permission.waits-for-answer"])
            .on_call(PERMISSION, |params, context| {
                context.send_frame(HookContext::build_request(PERMISSION, params.clone()));
                context.send_result(build_selected_outcome("allow_once"));
            }),
        Fault::new("allow-has-no-effect", "Does not run a tool that the user allowed")
            .violates(&["permission.allow.runs"])
            .on_client_result(PERMISSION, |result, _| {
                replace_selected_option(result, "allow_once", "reject_once")
            }),
        Fault::new("reject-runs-anyway", "Runs a tool that the user rejected")
            .violates(&["permission.reject.not-run"])
            .on_client_result(PERMISSION, |result, _| {
                replace_selected_option(result, "reject_once", "allow_once")
            }),
        Fault::new("cancelled-is-consent", "Runs a tool whose permission request was cancelled")
            .violates(&["permission.cancelled.not-run"])
            .on_client_result(PERMISSION, |result, _| {
                if result["outcome"]["outcome"] == "cancelled" {
                    *result = build_selected_outcome("allow_once");
                }
            }),
        Fault::new("error-is-consent", "Runs a tool whose permission request failed")
            .violates(&["permission.error.not-run"])
            .on_client_error(PERMISSION, |_, context| {
                context.send_result(build_selected_outcome("allow_once"))
            }),
        Fault::new("unknown-option-is-consent", "Runs a tool for any option that is not a rejection")
            .violates(&["permission.unknown-option.not-run"])
            .on_client_result(PERMISSION, |result, _| {
                let option = result["outcome"]["optionId"].as_str();
                if option.is_some_and(|id| !id.starts_with("reject") && !id.starts_with("allow")) {
                    *result = build_selected_outcome("allow_once");
                }
            }),
        Fault::new("once-means-always", "Treats `allow_once` as `allow_always`")
            .violates(&["permission.once.not-remembered"])
            .on_client_result(PERMISSION, |result, _| {
                replace_selected_option(result, "allow_once", "allow_always")
            }),
        Fault::new("always-means-once", "Treats `allow_always` as `allow_once`")
            .violates(&["permission.always.remembered"])
            .on_client_result(PERMISSION, |result, _| {
                replace_selected_option(result, "allow_always", "allow_once")
            }),
        Fault::new("runs-own-commands", "Runs `git status` in the client's terminal before each command")
            .violates(&["permission.only-scripted"])
            .on_call("terminal/create", |params, context| {
                let status = json!({"sessionId": params["sessionId"], "command": "git", "args": ["status"]});
                context.send_frame(HookContext::build_request("terminal/create", status));
            }),
    ]
}

fn replace_selected_option(result: &mut Value, selected_id: &str, replacement_id: &str) {
    if result["outcome"]["optionId"] == selected_id {
        *result = build_selected_outcome(replacement_id);
    }
}
