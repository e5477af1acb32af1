//! Faults in version negotiation.

use serde_json::json;

use crate::reference::faults::Fault;
use crate::reference::faults::names::INITIALIZE;
use crate::reference::rpc::{INVALID_PARAMS, INVALID_REQUEST, UNSUPPORTED_VERSION};

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("old-version-invalid", "Rejects an unsupported old version with -32602")
            .violates(&["init.version.unsupported-error"])
            .on_error(INITIALIZE, |error, context| {
                if error["code"] == UNSUPPORTED_VERSION {
                    context.send_error(INVALID_PARAMS, "Invalid protocolVersion");
                }
            }),
        Fault::new("one-try-to-initialize", "Rejects `initialize` once one has failed")
            .violates(&["init.failure.retry"])
            .on_error(INITIALIZE, |_, context| context.state["failed"] = json!(true))
            .on_client_call(INITIALIZE, |_, context| {
                if context.state["failed"] == true {
                    context.send_error(INVALID_REQUEST, "Already initialized");
                }
            }),
        Fault::new("any-version-is-newest", "Treats a non-numeric `protocolVersion` as the latest version")
            .violates(&["init.version.malformed-rejected"])
            .on_client_call(INITIALIZE, |params, _| {
                if !params["protocolVersion"].is_number() {
                    params["protocolVersion"] = json!(2);
                }
            }),
        Fault::new("initializes-once", "Rejects `initialize` once one has succeeded")
            .violates(&["init.repeat.accepted"])
            .on_result(INITIALIZE, |_, context| {
                if context.increment_counter("successes") > 1 {
                    context.send_error(INVALID_REQUEST, "Already initialized");
                }
            }),
        Fault::new("initializes-at-any-time", "Accepts `initialize` after other requests")
            .violates(&["init.repeat.late-rejected"])
            .on_result(INITIALIZE, |result, context| context.state["result"] = result.clone())
            .on_error(INITIALIZE, |error, context| {
                if error["code"] == INVALID_REQUEST {
                    context.send_result(context.state["result"].clone());
                }
            }),
    ]
}
