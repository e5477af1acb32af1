//! Faults that violate the `authentication` page of the specification.

use serde_json::json;

use super::edit::{convert_to_internal_error, send_method_not_found};
use super::names::SESSION_NEW;
use super::{ANY, Fault};
use crate::reference::json::iter_objects_mut;
use crate::reference::rpc::{AUTH_REQUIRED, INTERNAL_ERROR};

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("any-auth-method", "Accepts any method id in `authenticate`")
            .violates(&["auth.authenticate.unknown-method"])
            .on_error("authenticate", |_, context| context.send_result(json!({}))),
        Fault::new(
            "no-authenticate-method",
            "Lists an auth method, but responds to `authenticate` with -32601",
        )
        .violates(&["auth.authenticate.available"])
        .on_client_call("authenticate", send_method_not_found),
        Fault::new("sign-in-loop", "Requires authentication even after `authenticate` succeeded")
            .violates(&["auth.authenticate.unlocks-sessions"])
            .on_client_call(SESSION_NEW, |_, context| {
                context.send_error(AUTH_REQUIRED, "Authentication required")
            }),
        Fault::new("signed-out-internal-error", "Rejects an unauthenticated request with -32603")
            .violates(&["auth.required.error-code"])
            .on_error(ANY, |error, _| convert_to_internal_error(error, AUTH_REQUIRED)),
        Fault::new("logout-fails", "Responds to `logout` with an error")
            .violates(&["auth.logout.works"])
            .on_client_call("logout", |_, context| context.send_error(INTERNAL_ERROR, "No credentials file")),
        Fault::new(
            "logout-keeps-credentials",
            "Reports `unauthenticated` after `logout`, but still accepts requests",
        )
        .violates(&["auth.logout.gates-again"])
        .on_client_call("authenticate", |_, context| context.state["signed_out"] = json!(false))
        .on_client_call("logout", |_, context| {
            context.state["signed_out"] = json!(true);
            context.send_result(json!({}));
        })
        .on_result("auth/status", |status, context| {
            if context.state["signed_out"] == true {
                *status = json!({"state": "unauthenticated"});
            }
        }),
        Fault::new("status-needs-sign-in", "Responds to `auth/status` with -32000 when unauthenticated")
            .violates(&["auth.status.never-auth-required"])
            .on_result("auth/status", |status, context| {
                if status["state"] == "unauthenticated" {
                    context.send_error(AUTH_REQUIRED, "Authentication required");
                }
            }),
        Fault::new("status-signs-out", "Logs out as a side effect of `auth/status`")
            .violates(&["auth.status.no-side-effects"])
            .on_result("auth/status", |_, context| context.inject_request("logout", json!({}))),
        Fault::new("status-always-signed-out", "Reports `unauthenticated` while authenticated")
            .violates(&["auth.status.truthful"])
            .on_result("auth/status", |status, _| *status = json!({"state": "unauthenticated"})),
        Fault::new("status-quotes-key", "Puts the API key in an account's `label`")
            .violates(&["auth.status.no-secrets"])
            .on_result("auth/status", |status, _| {
                let key = std::env::var("OPENAI_API_KEY").unwrap_or_default();
                for account in iter_objects_mut(status, "accounts") {
                    account["label"] = json!(key);
                }
            }),
        Fault::new("status-update-twice", "Sends each `auth/status_update` twice")
            .violates(&["auth.status-update.only-on-change"])
            .on_outgoing(|frame, context| {
                if context.method() == "auth/status_update" {
                    context.send_frame(frame.clone());
                }
            }),
    ]
}
