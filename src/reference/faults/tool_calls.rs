//! Faults in how tool calls are reported.

use serde_json::{Value, json};

use super::edit::make_path_relative;
use super::names::{PROMPT, TOOL_CALL, TOOL_CALL_UPDATE};
use super::{ANY, Fault};
use crate::reference::json::{iter_objects_mut, remove_member};

pub fn build_faults() -> Vec<Fault> {
    [build_id_faults(), build_status_faults(), build_field_faults()].into_iter().flatten().collect()
}

fn build_id_faults() -> Vec<Fault> {
    vec![
        Fault::new("hides-tool-calls", "Runs tools without reporting them")
            .violates(&["tool.reported"])
            .on_update(TOOL_CALL, |_, context| context.discard_frame())
            .on_update(TOOL_CALL_UPDATE, |_, context| context.discard_frame()),
        Fault::new("updates-unannounced-call", "Sends a call's updates without its `tool_call`")
            .violates(&["tool.update.known-id"])
            .on_update(TOOL_CALL, |_, context| context.discard_frame()),
        Fault::new("announces-call-twice", "Sends each `tool_call` twice")
            .violates(&["tool.create.once"])
            .on_update(TOOL_CALL, |call, context| context.send_update(call.clone())),
        Fault::new("call-ids-restart", "Restarts `toolCallId` numbering in each turn")
            .violates(&["tool.id.unique"])
            .on_client_call(PROMPT, |_, context| *context.session_state_mut("calls") = json!({}))
            .on_call(ANY, |params, context| {
                for pointer in ["/update/toolCallId", "/toolCall/toolCallId", "/toolCallId"] {
                    if let Some(id) = params.pointer_mut(pointer)
                        && let Some(calls) = context.session_state_mut("calls").as_object_mut()
                    {
                        let next_id = json!(format!("call_{}", calls.len() + 1));
                        *id = calls.entry(id.to_string()).or_insert(next_id).clone();
                    }
                }
            }),
    ]
}

fn build_status_faults() -> Vec<Fault> {
    vec![
        Fault::new("failed-call-unfinished", "Sends no final status for a failed or rejected tool call")
            .violates(&["tool.status.final"])
            .on_update(TOOL_CALL_UPDATE, |update, context| {
                context.discard_frame_if(update["status"] == "failed")
            }),
        Fault::new("never-in-progress", "Leaves a call `pending` while it runs")
            .violates(&["tool.status.in-progress"])
            .on_update(TOOL_CALL_UPDATE, |update, context| {
                context.discard_frame_if(update["status"] == "in_progress")
            }),
        Fault::new("in-progress-while-asking", "Reports a tool call as `in_progress` before it is permitted")
            .violates(&["tool.status.pending-while-asking"])
            .on_update(TOOL_CALL, |call, _| call["status"] = json!("in_progress")),
        Fault::new("failure-as-completed", "Reports a failed call as `completed`")
            .violates(&["tool.status.truthful"])
            .on_update(TOOL_CALL_UPDATE, |update, _| {
                if update["status"] == "failed" {
                    update["status"] = json!("completed");
                }
            }),
    ]
}

fn build_field_faults() -> Vec<Fault> {
    vec![
        Fault::new("every-kind-is-read", "Reports every tool call with the kind `read`")
            .violates(&["tool.kind.fitting"])
            .on_update(TOOL_CALL, |call, _| call["kind"] = json!("read")),
        Fault::new("relative-locations", "Reports locations with a relative `path`")
            .violates(&["tool.location.path-absolute"])
            .on_update(TOOL_CALL, |call, _| {
                for location in iter_objects_mut(call, "locations") {
                    make_path_relative(location);
                }
            }),
        Fault::new("line-in-location-path", "Appends the line number to the `path` of a location")
            .violates(&["tool.location.truthful"])
            .on_update(TOOL_CALL, |call, _| {
                for location in iter_objects_mut(call, "locations") {
                    if let (Some(line), Some(path)) =
                        (remove_member(location, "line"), location["path"].as_str())
                    {
                        location["path"] = json!(format!("{path}:{line}"));
                    }
                }
            }),
        Fault::new("relative-diff-path", "Reports a diff with a relative `path`")
            .violates(&["tool.diff.path-absolute"])
            .on_update(TOOL_CALL_UPDATE, |update, _| {
                for diff in find_diffs(update) {
                    make_path_relative(diff);
                }
            }),
        Fault::new("diff-without-old-text", "Sends a null `oldText` in the diff of an overwritten file")
            .violates(&["tool.diff.truthful"])
            .on_update(TOOL_CALL_UPDATE, |update, _| {
                for diff in find_diffs(update) {
                    diff["oldText"] = Value::Null;
                }
            }),
    ]
}

fn find_diffs(update: &mut Value) -> impl Iterator<Item = &mut Value> {
    iter_objects_mut(update, "content").filter(|item| item["type"] == "diff")
}
