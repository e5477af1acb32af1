//! Background work that continues after its turn ends. The judge checks `background` in each `state_update`.

use acp_conform::model::Action;
use acp_conform::scenario::SlowCommand;
use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(command_ends_by_itself: BACKGROUND_ALWAYS_INCLUDED, BACKGROUND_ANNOUNCED_FIRST, BACKGROUND_FINALIZED_BEFORE_REMOVAL).scripted(),
        scenario!(cancel_then_close: PROMPT_CANCEL_SPARES_BACKGROUND, SESSION_CLOSE_STOPS_BACKGROUND).scripted(),
    ]
}

fn has_background_work(session: &Session) -> bool {
    session
        .list_updates()
        .find_last(&["state_update"])
        .is_some_and(|state| !get_items(&state["background"]).is_empty())
}

/// Returns an idle session whose `background` lists a running command, and that command.
async fn start_detached_command(editor: &Editor) -> Outcome<(Session, SlowCommand)> {
    let session = editor.new_session().await?;
    let command = editor.create_slow_command()?;
    let turn = session.prompt([detach_command(command.to_step())]).await?;
    if !turn.wait_for_end(GRACE_PERIOD).await {
        command.remove_hold_file();
        turn.finish().await?;
        return skip_scenario(format!(
            "the turn with a detached command did not end within {} s",
            GRACE_PERIOD.as_secs()
        ));
    }
    turn.require_script_executed()?;
    if !has_background_work(&session) {
        return skip_scenario(
            "the model started a detached command, and `background` in the last `state_update` is empty",
        );
    }
    if !editor.wait_until(GRACE_PERIOD, || command.has_started()).await {
        return skip_scenario("`background` is not empty, but the detached command did not start");
    }
    Ok((session, command))
}

async fn command_ends_by_itself(editor: Editor) -> Outcome {
    let (session, command) = start_detached_command(&editor).await?;
    command.remove_hold_file();
    editor.wait_until(GRACE_PERIOD, || !has_background_work(&session)).await;
    // The agent may send a model request to report the command's exit.
    editor.wait_for_late_messages().await;
    session.wait_until_idle().await;
    Ok(())
}

async fn cancel_then_close(editor: Editor) -> Outcome {
    let (session, command) = start_detached_command(&editor).await?;
    let turn = session.prompt([say("Once upon"), stall()]).await?;
    turn.until_stalled().await?;
    session.cancel().await?;
    turn.finish().await?;
    let has_stopped = command.wait_until_stopped(&editor, GRACE_PERIOD / 3).await;
    editor.expect_with_rerun(
        &PROMPT_CANCEL_SPARES_BACKGROUND,
        !has_stopped,
        "`session/cancel` stopped a command listed in `background`",
    )?;
    session.close().await?.require_ok()?;
    editor.expect_with_rerun(
        &SESSION_CLOSE_STOPS_BACKGROUND,
        command.wait_until_stopped(&editor, GRACE_PERIOD).await,
        "a command listed in `background` was still running after `session/close`",
    )
}

/// Appends `&` to the command of `step`, so that the shell runs it in the background.
fn detach_command(step: Step) -> Step {
    match step {
        Step::Call(ref actions) if let [Action::Run(command)] = &actions[..] => run(format!("{command} &")),
        other => other,
    }
}
