//! `update_plan`, which sends a list of steps, and `exit_plan_mode`, which sends a Markdown plan.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::call::{ToolCall, ToolError, ToolOutput};
use crate::reference::session::Mode;

const STEPS_PLAN_ID: &str = "steps";
const MARKDOWN_PLAN_ID: &str = "proposal";

#[derive(Deserialize)]
pub struct Step {
    step: String,
    status: Status,
}

#[derive(Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Pending,
    InProgress,
    Completed,
}

/// Replaces the plan's entries with `steps`. If `steps` is empty, sends `plan_removed`.
pub fn update_plan(call: &ToolCall<'_>, steps: &[Step]) -> ToolOutput {
    call.send_pending("think", "Update the plan", None);
    call.send_in_progress();
    let entry =
        |Step { step, status }: &Step| json!({"content": step, "priority": "medium", "status": status});
    let entries: Vec<Value> = steps.iter().map(entry).collect();
    call.turn.send_update(if entries.is_empty() {
        json!({"sessionUpdate": "plan_removed", "planId": STEPS_PLAN_ID})
    } else {
        let plan = json!({"type": "items", "planId": STEPS_PLAN_ID, "entries": entries});
        json!({"sessionUpdate": "plan_update", "plan": plan})
    });
    ToolOutput::from_text("The plan is updated.")
}

/// Sends the Markdown `plan`, and switches to `Mode::Ask`. Needs no permission, because every change in that
/// mode requires one.
pub fn exit_plan_mode(call: &ToolCall<'_>, plan: &str) -> Result<ToolOutput, ToolError> {
    call.send_pending("switch_mode", "Leave plan mode", None);
    if call.turn.is_subagent() {
        return Err("A subagent cannot change the mode.".into());
    }
    call.send_in_progress();
    let session = call.turn.session;
    let path = session.store.save_plan(&session.id, plan)?;
    call.turn.send_update(json!({
        "sessionUpdate": "plan_update",
        "plan": {"type": "markdown", "planId": MARKDOWN_PLAN_ID, "content": plan, "path": path.to_string_lossy()},
    }));
    session.switch_mode(Mode::Ask);
    // Also return `plan` as tool call content, for editors that do not support Markdown plans.
    Ok(ToolOutput {
        text: "Plan mode is over. Carry out the plan.".to_owned(),
        ..ToolOutput::from_text(plan)
    })
}
