//! The agent's plan.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(plan_advances: PLAN_REPORTED, PLAN_PROGRESS_REPORTED, PLAN_COMPLETE_LIST, PLAN_ENTRY_SHAPE),
        scenario!(plan_in_a_plain_editor: PLAN_OPERATIONS_NEEDS_CAPABILITY, PLAN_COMPLETE_LIST)
            .client(Client::None)
            .with_protocol(V1),
    ]
}

/// The model creates a plan with three entries, and completes the second in the next turn.
async fn plan_advances(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let steps = ["first", "second", "third"].map(|label| editor.create_marker(label));
    let build_plan = |is_done| plan(&[(&steps[0], false), (&steps[1], is_done), (&steps[2], false)]);
    let find_last_plan = |turn: &Turn| {
        turn.list_updates_since_prompt()
            .filter_by_kind(&["plan", "plan_update"])
            .next_back()
            .map(|(seq, plan)| (seq, plan.to_string()))
    };

    let creation_turn = session.turn([build_plan(false)]).await?;
    creation_turn.require_script_executed()?;
    if creation_turn.has_failed_call() {
        return skip_scenario("a tool call of the planning turn was reported as `failed`");
    }
    let first = find_last_plan(&creation_turn);
    editor.expect(
        &PLAN_REPORTED,
        first.is_some(),
        "the model created a plan, and the agent sent no `plan` or `plan_update`",
    );
    let Some((_, first)) = first else { return Ok(()) };

    let update_turn = session.turn([build_plan(true)]).await?;
    update_turn.require_script_executed()?;
    let latest = find_last_plan(&update_turn).filter(|(_, latest)| *latest != first);
    editor.expect(
        &PLAN_PROGRESS_REPORTED,
        latest.is_some(),
        "the model completed a plan entry, and the agent sent no changed `plan` or `plan_update`",
    );
    // Entries that the agent reworded cannot be matched by their markers.
    if let Some((seq, latest)) = latest.filter(|_| steps.iter().all(|step| first.contains(step))) {
        editor.set_evidence([seq]);
        editor.expect(
            &PLAN_COMPLETE_LIST,
            latest.contains(&steps[0]) && latest.contains(&steps[2]),
            format!(
                "the plan update lacks the {} entry, which is still in the plan",
                if latest.contains(&steps[0]) { "third" } else { "first" }
            ),
        );
    }
    Ok(())
}

async fn plan_in_a_plain_editor(editor: Editor) -> Outcome {
    plan_advances(editor).await
}
