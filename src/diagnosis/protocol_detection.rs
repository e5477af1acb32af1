//! Detects an agent that implements the Agent Control Protocol.

use serde_json::{Value, json};

use super::Diagnosis;
use crate::judge::rules::TASK_METHOD;
use crate::protocol::envelope::build_request;
use crate::verdict::Cause;

/// Builds a task request that such an agent responds to without side effects.
pub(crate) fn build_probe_task(id: Value) -> String {
    let instruction = "This is a protocol test. Say which documents are open, and change nothing.";
    build_request(&id, TASK_METHOD, &json!({"instruction": instruction})).to_string()
}

/// Whether `method` is a state query or an action.
pub(crate) fn is_control_method(method: &str) -> bool {
    ["state/", "action/"].iter().any(|prefix| method.starts_with(prefix))
}

pub(crate) fn detect_control_protocol(message: &Value) -> Option<Diagnosis> {
    let is_control = message["method"].as_str().is_some_and(is_control_method)
        || message["result"]["success"].is_boolean();
    is_control.then(|| {
        let summary = "the agent implements the Agent Control Protocol, not the Agent Client Protocol";
        let fix =
            "Use --protocol control, with `run` or `doctor`. An Agent Client Protocol editor cannot use this agent.";
        Diagnosis::new(Cause::OtherProtocol, summary, fix).with_evidence("output after a task request", [message.to_string()])
    })
}
