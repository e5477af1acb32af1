//! Rules for plan updates.

use super::*;

rules! {
    party Agent;
    when "the scripted model calls the agent's planning tool, and no call fails" {
        /// A plan that the model creates is reported to the client.
        Should PLAN_REPORTED "plan.reported" at "agent-plan#creating-plans"
            by Scenario
            why "The editor's plan view stays empty."
            fix "Convert the planning tool's list to a `plan` update."
            in_v2 "Convert the planning tool's list to a `plan_update`.";
        /// Progress on the plan produces further updates.
        Should PLAN_PROGRESS_REPORTED "plan.progress-reported" at "agent-plan#updating-plans"
            by Scenario when "the agent reports the scripted model's plan, and the model then completes a step"
            unmet "the model created a plan, and no plan update arrived"
            why "The editor shows no progress on the plan."
            fix "Send an update each time the list changes.";
        /// Each update lists all current entries.
        Must PLAN_COMPLETE_LIST "plan.complete-list" at "agent-plan#updating-plans"
            by Scenario when "the agent reports the scripted model's plan verbatim, and then a changed plan"
            unmet "the model created a plan, and the agent did not report both its entries verbatim and a later change"
            why "The client replaces the complete plan, so omitted entries are removed."
            fix "Send every entry, changed or not.";
    }
    when "the agent sends a plan with an entry" {
        /// An entry has `content`, and a `priority` and a `status` that the schema defines.
        Must PLAN_ENTRY_SHAPE "plan.entry.shape" at "agent-plan#plan-entries"
            unmet "the model created a plan, and the agent sent no plan entry"
            why "Typed clients drop the entry."
            fix "Map internal states to `pending`, `in_progress` and `completed`, and always set `priority`.";
        /// `plan_update` and `plan_removed` are sent only to a client that advertised `plan`.
        Must PLAN_OPERATIONS_NEEDS_CAPABILITY "plan.operations.needs-capability" at "schema#sessionupdate" in V1
            when "the agent sends a plan update to a client without `plan`"
            unmet "the model created a plan for a client without `plan`, and no plan update arrived"
            why "Clients without the capability reject the update."
            fix "Send a `plan` update to clients without the capability.";
    }
    when "the agent sends a plan" in V2 {
        /// Every plan has a `planId`.
        Must PLAN_ID_REQUIRED "plan.id.required" at "schema#planupdatecontent"
            why "Typed clients drop the plan."
            fix "Set `planId`, and keep it constant across updates.";
    }
    when "the agent sends a Markdown plan with a `path`" {
        /// The `path` of a Markdown plan is absolute.
        Must PLAN_MARKDOWN_PATH_ABSOLUTE "plan.markdown.path-absolute" at "schema#planmarkdown"
            unmet "the model exited the planning mode, and the agent sent no Markdown plan with a `path`"
            why "The editor cannot open the plan."
            fix "Resolve the path before sending it.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        match frame.update {
            Some(("plan", _)) if facts.has_capability(Client, "plan") == Some(false) => {
                findings.record_pass(&PLAN_OPERATIONS_NEEDS_CAPABILITY)
            }
            Some(("plan_update" | "plan_removed", update)) => {
                check_receiver_capability(&PLAN_OPERATIONS_NEEDS_CAPABILITY, "plan", frame, facts, findings);
                if update["plan"]["type"] == "markdown" {
                    check_absolute_path(
                        &PLAN_MARKDOWN_PATH_ABSOLUTE,
                        "`plan.path` in `session/update`",
                        &update["plan"]["path"],
                        findings,
                    );
                }
            }
            _ => {}
        }
    }
}
