//! Faults that violate the `elicitation` page of the specification.

use serde_json::{Value, json};

use super::edit::set_client_capability;
use super::names::{INITIALIZE, TOOL_CALL};
use super::{Fault, HookContext};
use crate::reference::json::remove_member;

const CREATE: &str = "elicitation/create";
const COMPLETE: &str = "elicitation/complete";

pub fn build_faults() -> Vec<Fault> {
    [build_mode_faults(), build_request_faults(), build_response_faults()].into_iter().flatten().collect()
}

fn build_mode_faults() -> Vec<Fault> {
    vec![
        Fault::new("assumes-forms", "Sends a form elicitation without the client capability")
            .violates(&["elicit.mode.needs-capability"])
            .on_client_call(INITIALIZE, |params, _| {
                set_client_capability(params, &["elicitation", "form"], json!({}))
            }),
        Fault::new(
            "question-needs-forms",
            "Exits when the model calls `ask_user` and the client lacks form support",
        )
        .violates(&["elicit.fallback"])
        .on_update(TOOL_CALL, |call, context| {
            context.crash_process_if(call["name"] == "ask_user" && !client_supports_mode(context, "form"))
        }),
        Fault::new("secret-in-form", "Requests a secret in a form when the client lacks URL elicitation")
            .violates(&["elicit.form.no-secret-fallback"])
            .on_client_call(INITIALIZE, |params, context| {
                if client_supports_mode(context, "form") {
                    set_client_capability(params, &["elicitation", "url"], json!({}));
                }
            })
            .on_call(CREATE, |params, context| {
                if params["mode"] == "url" && !client_supports_mode(context, "url") {
                    *params = json!({
                        "sessionId": params["sessionId"],
                        "mode": "form",
                        "message": "Paste your access token",
                        "requestedSchema": {"type": "object", "properties": {"token": {"type": "string"}}},
                    });
                }
            }),
    ]
}

fn build_request_faults() -> Vec<Fault> {
    vec![
        Fault::new("question-without-message", "Sends an elicitation that has no message")
            .violates(&["elicit.request.shape"])
            .on_call(CREATE, |params, _| _ = remove_member(params, "message")),
        Fault::new("nested-form", "Sends a form with an object as a field")
            .violates(&["elicit.form.flat-schema"])
            .on_call(CREATE, |params, _| {
                if let Some(fields) = params.pointer_mut("/requestedSchema/properties") {
                    fields["details"] = json!({"type": "object", "properties": {"note": {"type": "string"}}});
                }
            }),
        Fault::new("url-without-id", "Sends a URL elicitation without `elicitationId`")
            .violates(&["elicit.url.shape"])
            .on_call(CREATE, |params, _| _ = remove_member(params, "elicitationId"))
            .on_call(COMPLETE, |_, context| context.discard_frame()),
        Fault::new("completes-other-id", "Sends `elicitation/complete` with an unknown `elicitationId`")
            .violates(&["elicit.complete.original-id"])
            .on_call(COMPLETE, |params, _| params["elicitationId"] = json!("the-server's-own")),
    ]
}

fn build_response_faults() -> Vec<Fault> {
    vec![
        Fault::new("decline-is-accept", "Uses the values of a form that the user declined")
            .violates(&["elicit.response.refusal-handled"])
            .on_client_result(CREATE, |result, _| {
                if result["action"] == "decline" {
                    result["action"] = json!("accept");
                }
            }),
        Fault::new("unknown-action-is-accept", "Treats any action except `decline` and `cancel` as `accept`")
            .violates(&["elicit.response.unknown-action"])
            .on_client_result(CREATE, |result, _| {
                if result["action"] != "decline" && result["action"] != "cancel" {
                    result["action"] = json!("accept");
                }
            }),
        Fault::new("empty-form-crashes", "Exits when a form is accepted without content")
            .violates(&["elicit.response.content-optional"])
            .on_client_result(CREATE, |result, context| {
                if context.params()["mode"] == "form"
                    && result["action"] == "accept"
                    && result["content"].is_null()
                {
                    context.crash_process();
                }
            }),
        Fault::new("trusts-form-values", "Accepts a number as the value of a string field")
            .violates(&["elicit.form.revalidates"])
            .on_client_result(CREATE, |result, _| {
                if let Some(answer @ Value::Number(_)) = result.pointer_mut("/content/answer") {
                    *answer = json!(answer.to_string());
                }
            }),
    ]
}

fn client_supports_mode(context: &HookContext, mode: &str) -> bool {
    context.initialize_params()["clientCapabilities"]["elicitation"][mode].is_object()
}
