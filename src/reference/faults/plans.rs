//! Faults that violate the `agent-plan` page of the specification.

use serde_json::{Value, json};

use super::edit::{make_path_relative, set_client_capability};
use super::names::INITIALIZE;
use super::{ANY, Fault};
use crate::reference::json::remove_member;

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("hides-plan", "Does not report the model's plan")
            .violates(&["plan.reported"])
            .on_update(ANY, |update, context| context.discard_frame_if(get_plan_entries(update).is_some())),
        Fault::new("plan-never-advances", "Sends only the first version of a plan")
            .violates(&["plan.progress-reported"])
            .on_update(ANY, |update, context| {
                if get_plan_entries(update).is_some()
                    && std::mem::replace(context.session_state_mut("shown"), json!(true)) == true
                {
                    context.discard_frame();
                }
            }),
        Fault::new("plan-changes-only", "Sends only the entries of a plan that have changed")
            .violates(&["plan.complete-list"])
            .on_update(ANY, |update, context| {
                if let Some(entries) = get_plan_entries(update)
                    && let Value::Array(previous_entries) =
                        std::mem::replace(context.session_state_mut("plan"), json!(entries))
                {
                    entries.retain(|entry| !previous_entries.contains(entry));
                }
            }),
        Fault::new("plan-without-priority", "Omits `priority` from plan entries")
            .violates(&["plan.entry.shape"])
            .on_update(ANY, |update, _| {
                for entry in get_plan_entries(update).into_iter().flatten() {
                    remove_member(entry, "priority");
                }
            }),
        Fault::new("assumes-plan-updates", "Sends `plan_update` without the client capability")
            .violates(&["plan.operations.needs-capability"])
            .on_client_call(INITIALIZE, |params, _| set_client_capability(params, &["plan"], json!({}))),
        Fault::new("relative-plan-path", "Reports a Markdown plan with a relative `path`")
            .violates(&["plan.markdown.path-absolute"])
            .on_update("plan_update", |update, _| make_path_relative(&mut update["plan"])),
    ]
}

/// Returns the plan entries of a `plan` or `plan_update` update.
fn get_plan_entries(update: &mut Value) -> Option<&mut Vec<Value>> {
    let pointer = if update["sessionUpdate"] == "plan" { "/entries" } else { "/plan/entries" };
    update.pointer_mut(pointer)?.as_array_mut()
}
