//! Faults that violate JSON-RPC.

use serde_json::{Value, json};

use super::Fault;
use super::names::{PERMISSION, PROMPT, SESSION_CLOSE};
use crate::reference::json::{push_item, remove_member};
use crate::reference::rpc::{INVALID_REQUEST, METHOD_NOT_FOUND, PARSE_ERROR};

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("no-jsonrpc-field", "Omits `jsonrpc` from messages")
            .violates(&["rpc.version-field"])
            .on_outgoing(|frame, _| drop(remove_member(frame, "jsonrpc"))),
        Fault::new("stringified-ids", "Responds to the request id 7 with the id \"7\"")
            .violates(&["rpc.response.id-preserved"])
            .on_outgoing(|frame, _| {
                if frame.get("method").is_none() && frame["id"].is_number() {
                    frame["id"] = frame["id"].to_string().into();
                }
            }),
        Fault::new("counter-ids-only", "Rejects a prompt whose id is not a positive 32-bit integer")
            .violates(&["rpc.request.any-id"])
            .on_client_call(PROMPT, |_, context| {
                if !matches!(context.id().as_i64(), Some(1..0x7FFF_FFFF)) {
                    context.send_error(INVALID_REQUEST, "Invalid id");
                }
            }),
        Fault::new("null-error", "Adds `\"error\": null` to each success response")
            .violates(&["rpc.response.result-xor-error"])
            .on_outgoing(|frame, _| {
                if frame.get("result").is_some() {
                    frame["error"] = Value::Null;
                }
            }),
        Fault::new("answers-twice", "Responds to `authenticate` and `session/close` twice")
            .violates(&["rpc.response.once"])
            .on_outgoing(|frame, context| {
                if matches!(context.method(), "authenticate" | SESSION_CLOSE) {
                    context.send_frame_after(frame.clone());
                }
            }),
        Fault::new("turn-end-crash", "Crashes instead of responding to a prompt")
            .violates(&["rpc.response.sent"])
            .on_result(PROMPT, |_, context| context.crash_process()),
        Fault::new("answers-notifications", "Responds to an unknown notification with -32601")
            .violates(&["rpc.notification.no-response"])
            .on_incoming(|frame, context| {
                if frame.get("id").is_none() && context.method().starts_with('_') {
                    context.send_error(METHOD_NOT_FOUND, "Method not found");
                }
            }),
        Fault::new("parse-error-id-zero", "Sends a parse error with the id 0 instead of null")
            .violates(&["rpc.response.null-id-when-unreadable"])
            .on_outgoing(|frame, _| {
                if frame["error"]["code"] == PARSE_ERROR {
                    frame["id"] = json!(0);
                }
            }),
        Fault::new("deaf-while-asking", "Handles no request while a permission request is pending")
            .violates(&["rpc.duplex"])
            .on_incoming(|frame, context| {
                if !context.is_pending(PERMISSION) {
                    context.release_held_frames();
                } else if frame.get("method").and(frame.get("id")).is_some() {
                    context.hold_frame();
                }
            }),
        Fault::new(
            "answers-matched-by-order",
            "Matches permission responses to requests by order, not by id",
        )
        .violates(&["rpc.client-responses.any-order"])
        .on_call(PERMISSION, |_, context| {
            let id = context.id().clone();
            push_item(&mut context.state, "permission_ids", id);
        })
        .on_incoming(|frame, context| {
            if context.method() == PERMISSION
                && let Some(permission_ids) = context.state["permission_ids"].as_array_mut()
                && !permission_ids.is_empty()
            {
                frame["id"] = permission_ids.remove(0);
            }
        }),
        Fault::new("one-id-space", "Crashes on a client request with the id of a pending permission request")
            .violates(&["rpc.id-spaces.separate"])
            .on_call(PERMISSION, |_, context| context.state["permission_id"] = context.id().clone())
            .on_incoming(|frame, context| {
                if context.is_pending(PERMISSION)
                    && frame.get("method").is_some()
                    && frame["id"] == context.state["permission_id"]
                {
                    context.crash_process();
                }
            }),
    ]
}
