//! Session modes.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(switch: MODE_SET_WORKS, CONFIG_MODES_IN_SYNC, MODE_UPDATE_SHAPE, MODE_UPDATE_KNOWN_MODE),
        scenario!(set_during_turn: MODE_SET_DURING_TURN).scripted(),
        scenario!(unknown_mode: MODE_SET_UNKNOWN_REJECTED).isolated(OffContract),
        scenario!(leave_planning: MODE_UPDATE_ON_OWN_CHANGE, CONFIG_UPDATE_ON_CHANGE, PLAN_MARKDOWN_PATH_ABSOLUTE).scripted().isolated(Home),
    ]
}

/// Returns the current mode id and the other mode ids. Planning modes are first, since they have no side
/// effects.
fn list_mode_ids(session: &Session) -> Outcome<(Value, Vec<Value>)> {
    let modes = &session.reply.result()["modes"];
    let current = &modes["currentModeId"];
    let mut others: Vec<_> = get_items(&modes["availableModes"])
        .iter()
        .map(|mode| mode["id"].clone())
        .filter(Value::is_string)
        .collect();
    if !others.contains(current) {
        return skip_scenario("`availableModes` is empty, or does not contain `currentModeId`");
    }
    others.retain(|mode| mode != current);
    others.sort_by_key(|mode| !is_planning_mode(mode));
    Ok((current.clone(), others))
}

fn is_planning_mode(mode: &Value) -> bool {
    mode.as_str().is_some_and(|id| id.ends_with("plan"))
}

async fn set_mode(session: &Session, mode: &Value) -> Outcome<Reply> {
    session.request(method::SESSION_SET_MODE, json!({"modeId": mode})).await
}

async fn switch(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let (current, others) = list_mode_ids(&session)?;
    // The agent's policy may reject a particular mode, so the rule is violated only if all modes are
    // rejected.
    let mut attempt = None;
    for mode in others.iter().chain([&current]) {
        if attempt.insert((mode, set_mode(&session, mode).await?)).1.is_ok() {
            break;
        }
    }
    let Some((mode, reply)) = attempt else { return Ok(()) };
    editor.expect(&MODE_SET_WORKS, reply.is_ok(), reply.describe());
    reply.require_ok()?;

    // Setting another option to its current value returns all options without changing any.
    let options = get_items(&session.reply.result()["configOptions"]);
    let is_mode = |option: &&Value| {
        option["category"] == "mode" && iter_choices(option).any(|choice| choice["value"] == *mode)
    };
    let other = options.iter().find(|option| option["type"] == "select" && option["category"] != "mode");
    if let (Some(_), Some(other)) = (options.iter().find(is_mode), other) {
        let options_reply = session
            .request(
                method::SESSION_SET_CONFIG_OPTION,
                json!({"configId": other["id"], "value": other["currentValue"]}),
            )
            .await?;
        if let Some(option) = get_items(&options_reply.result()["configOptions"]).iter().find(is_mode) {
            let message = format!(
                "`session/set_mode` set {mode}, but the mode option has `currentValue` {}",
                option["currentValue"]
            );
            editor.expect(&CONFIG_MODES_IN_SYNC, option["currentValue"] == *mode, message);
        }
    }
    set_mode(&session, &current).await.map(drop)
}

async fn set_during_turn(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let (current, _) = list_mode_ids(&session)?;
    session
        .expect_served_mid_turn(&MODE_SET_DURING_TURN, method::SESSION_SET_MODE, json!({"modeId": current}))
        .await
}

async fn unknown_mode(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let (current, _) = list_mode_ids(&session)?;
    set_mode(&session, &current).await?.require_ok()?;
    editor.expect_error(
        &MODE_SET_UNKNOWN_REJECTED,
        &session.send_invalid(method::SESSION_SET_MODE, json!({"modeId": "no-such-mode"})).await?,
        error_code::INVALID_PARAMS,
    );
    set_mode(&session, &current).await.map(drop)
}

/// In version 2 the mode is a config option.
async fn enter_planning_mode(editor: &Editor, session: &Session) -> Outcome<Reply> {
    let options = get_items(&session.reply.result()["configOptions"]);
    let option = options
        .iter()
        .find(|option| option["category"] == "mode")
        .filter(|_| editor.has_feature(Feature::ModesAsOptions));
    let modes = match option {
        Some(option) => iter_choices(option).map(|choice| choice["value"].clone()).collect(),
        None => list_mode_ids(session)?.1,
    };
    match (modes.iter().find(|mode| is_planning_mode(mode)), option) {
        (Some(planning), Some(option)) => {
            session
                .request(method::SESSION_SET_CONFIG_OPTION, editor.build_config_params(option, planning))
                .await
        }
        (Some(planning), None) => set_mode(session, planning).await,
        (None, _) => skip_scenario("no selectable mode has an id ending in `plan`"),
    }
}

/// A successful write proves that the agent has left its planning mode.
async fn leave_planning(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let output_path = editor.new_path();
    enter_planning_mode(&editor, &session).await?.require_ok()?;
    let turn = session.turn([exit_plan_mode(), write(&output_path, "text\n")]).await?;
    turn.require_script_executed()?;
    if !output_path.exists() || turn.has_failed_call() {
        return skip_scenario(
            "after the model's request to leave the planning mode, a tool call failed or the write created no file",
        );
    }
    let is_reported = turn
        .list_updates_since_prompt()
        .find_last(&["current_mode_update", "config_option_update"])
        .is_some();
    editor.expect(
        editor.select_by_version(&MODE_UPDATE_ON_OWN_CHANGE, &CONFIG_UPDATE_ON_CHANGE),
        is_reported,
        "the agent left its planning mode without a `current_mode_update` or `config_option_update`",
    );
    Ok(())
}
