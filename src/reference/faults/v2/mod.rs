//! The faults and legal variations for protocol version 2.

mod background;
mod cancellation;
mod idempotency;
mod insertion;
mod legal;
mod negotiation;
mod sessions;
mod states;
mod tools;
mod validation;

use serde_json::Value;

use super::{Fault, HookContext};
use crate::Protocol;
use crate::reference::rpc::{CANCELLED, INTERNAL_ERROR};

pub fn build_faults() -> Vec<Fault> {
    let sections = [
        negotiation::build_faults(),
        validation::build_faults(),
        sessions::build_faults(),
        insertion::build_faults(),
        idempotency::build_faults(),
        states::build_faults(),
        cancellation::build_faults(),
        background::build_faults(),
        tools::build_faults(),
        legal::build_faults(),
    ];
    sections.into_iter().flatten().map(|fault| fault.with_protocol(Protocol::V2)).collect()
}

/// Replaces the -32800 `error` of a prompt that was never inserted with -32603.
fn fail_queued_prompt(error: &Value, context: &mut HookContext) {
    if error["code"] == CANCELLED {
        context.send_error(INTERNAL_ERROR, "The request was aborted");
    }
}
