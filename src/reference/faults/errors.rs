//! Faults that violate the `error` page of the specification.

use serde_json::{Value, json};

use super::edit::convert_to_internal_error;
use super::names::{INITIALIZE, PROMPT};
use super::{ANY, Fault};
use crate::reference::json::remove_member;
use crate::reference::rpc::{
    INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, METHOD_NOT_FOUND, NOT_FOUND, PARSE_ERROR,
};

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("unknown-method-internal-error", "Responds to an unknown method with -32603")
            .violates(&["error.unknown-method"])
            .on_error(ANY, |error, context| {
                // Separate rules cover extension methods and unadvertised methods.
                if !context.method().starts_with('_') && context.method() != "session/fork" {
                    convert_to_internal_error(error, METHOD_NOT_FOUND);
                }
            }),
        Fault::new("fork-stub", "Responds to the unadvertised `session/fork` with -32603")
            .violates(&["error.unadvertised-method"])
            .on_client_call("session/fork", |_, context| {
                context.send_error(INTERNAL_ERROR, "Not implemented")
            }),
        Fault::new("bad-prompt-internal-error", "Responds to a malformed prompt with -32603")
            .violates(&["error.invalid-params"])
            .on_error(PROMPT, |error, _| convert_to_internal_error(error, INVALID_PARAMS)),
        Fault::new("ignores-bad-json", "Sends no error for a line that is not JSON")
            .violates(&["error.parse"])
            .on_error("", |error, context| context.discard_frame_if(error["code"] == PARSE_ERROR)),
        Fault::new("ignores-invalid-request", "Sends no error for JSON that is not a valid request")
            .violates(&["error.invalid-request"])
            .on_error("", |error, context| context.discard_frame_if(error["code"] == INVALID_REQUEST)),
        Fault::new("bad-json-crash", "Crashes on a line that is not JSON")
            .violates(&["error.survives-bad-input"])
            .on_line(|line, context| {
                context.crash_process_if(serde_json::from_slice::<Value>(line).is_err())
            }),
        Fault::new("batch-crash", "Crashes on an array of messages")
            .violates(&["error.survives-bad-input"])
            .on_line(|line, context| context.crash_process_if(line.starts_with(b"["))),
        Fault::new("stray-response-crash", "Crashes on a response to a request that it never sent")
            .violates(&["error.survives-bad-input"])
            .on_client_result("", |_, context| context.crash_process()),
        Fault::new("exits-after-error", "Exits after sending an error response")
            .violates(&["error.survives-failed-request"])
            .on_outgoing(|frame, context| {
                if frame.get("error").is_some() && !context.method().is_empty() {
                    context.send_frame(frame.clone());
                    context.crash_process();
                }
            }),
        Fault::new(
            "unknown-session-internal-error",
            "Responds to a prompt for an unknown session with -32603",
        )
        .violates(&["error.unknown-session"])
        .on_error(PROMPT, |error, _| convert_to_internal_error(error, NOT_FOUND)),
        Fault::new("errors-without-data", "Omits `data` from errors")
            .violates(&["error.unknown-session.data"])
            .on_error(ANY, |error, _| drop(remove_member(error, "data"))),
        Fault::new("needs-no-handshake", "Accepts requests before `initialize`")
            .violates(&["error.before-initialize"])
            .on_client_call(ANY, |_, context| {
                if context.initialize_params().is_null() {
                    context.inject_request(INITIALIZE, json!({"protocolVersion": 1}));
                }
            }),
        Fault::new("unknown-code-crash", "Crashes on an error code that the specification does not list")
            .violates(&["error.unknown-code.generic"])
            .on_client_error(ANY, |error, context| {
                context.crash_process_if(!matches!(error["code"].as_i64(), Some(-32800..=-32000)))
            }),
    ]
}
