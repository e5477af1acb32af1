//! Session config options.

use acp_conform::scenario::prelude::*;

const SET_CONFIG_OPTION: &str = method::SESSION_SET_CONFIG_OPTION;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(set_and_restore: CONFIG_SET_WORKS, CONFIG_SET_RETURNS_ALL, CONFIG_UPDATE_COMPLETE, CONFIG_SET_SUPPORTED),
        scenario!(options_in_a_plain_editor: CONFIG_BOOLEAN_NEEDS_CAPABILITY, CONFIG_SET_RETURNS_ALL)
            .client(Client::None)
            .with_protocol(V1),
        scenario!(set_during_turn: CONFIG_SET_DURING_TURN).scripted(),
        scenario!(unknown_option_or_value: CONFIG_SET_UNKNOWN_REJECTED, CONFIG_SET_INVALID_NO_CHANGE)
            .isolated(OffContract),
        scenario!(switch_model: CONFIG_SET_TAKES_EFFECT).scripted().isolated(Home),
    ]
}

/// The session's options as last reported.
fn get_current_options(session: &Session) -> Vec<Value> {
    let latest = session
        .list_updates()
        .find_last(&["config_option_update"])
        .unwrap_or_else(|| session.reply.result().clone());
    get_items(&latest["configOptions"]).to_vec()
}

/// The values of `option` other than its `currentValue`.
fn list_other_values(option: &Value) -> Vec<Value> {
    let listed = iter_choices(option).map(|choice| choice["value"].clone()).filter(Value::is_string);
    let values = option["currentValue"].as_bool().map_or_else(|| listed.collect(), |flag| vec![json!(!flag)]);
    values.into_iter().filter(|value| *value != option["currentValue"]).collect()
}

/// The options whose `currentValue` can be restored. The model option is last, since it has the most side
/// effects.
fn list_restorable_options(session: &Session) -> Outcome<Vec<Value>> {
    let mut options = get_current_options(session);
    if options.is_empty() {
        return skip_scenario("the session has no `configOptions`");
    }
    options.retain(|option| {
        get_option_id(option).is_string()
            && (option["type"] == "boolean" && option["currentValue"].is_boolean()
                || iter_choices(option)
                    .any(|choice| choice["value"].is_string() && choice["value"] == option["currentValue"]))
    });
    options.sort_by_key(is_model_option);
    if options.is_empty() {
        skip_scenario("no config option is a boolean, or a select that lists its `currentValue`")
    } else {
        Ok(options)
    }
}

fn is_model_option(option: &Value) -> bool {
    option["category"] == "model" || get_option_id(option) == "model"
}

fn find_missing_option_id<'o>(list: &Value, expected: &'o [Value]) -> Option<&'o Value> {
    let list = list.as_array()?;
    expected
        .iter()
        .map(get_option_id)
        .find(|id| id.is_string() && !list.iter().any(|option| get_option_id(option) == *id))
}

async fn set_and_restore(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let options = list_restorable_options(&session)?;
    // A new value may remove dependent options, so completeness is checked by setting the current value.
    let unchanged = session
        .request(SET_CONFIG_OPTION, editor.build_config_params(&options[0], &options[0]["currentValue"]))
        .await?;
    if editor.has_feature(Feature::StrictConfigOptions) {
        editor.expect(
            &CONFIG_SET_SUPPORTED,
            unchanged.error_code() != Some(error_code::METHOD_NOT_FOUND),
            unchanged.describe(),
        );
    }
    if !editor.has_feature(Feature::StrictConfigOptions)
        || unchanged.error_code() != Some(error_code::METHOD_NOT_FOUND)
    {
        editor.expect(&CONFIG_SET_WORKS, unchanged.is_ok(), unchanged.describe());
    }
    let before = get_items(&session.reply.result()["configOptions"]);
    let missing = find_missing_option_id(&unchanged.require_ok()?["configOptions"], before)
        .filter(|id| get_current_options(&session).iter().any(|option| get_option_id(option) == *id));
    editor.expect(
        &CONFIG_SET_RETURNS_ALL,
        missing.is_none(),
        format!(
            "`configOptions` in the `session/set_config_option` result lacks the option {}",
            missing.unwrap_or(&Value::Null)
        ),
    );

    // Changing the model might select a hosted one. Without a scratch home, a change would alter the user's
    // settings.
    for option in options.iter().filter(|option| !is_model_option(option) && editor.has_scratch_home()) {
        let Some(value) = list_other_values(option).into_iter().next() else { continue };
        let changed = session.request(SET_CONFIG_OPTION, editor.build_config_params(option, &value)).await?;
        // The agent's policy may reject a particular value.
        if let Some(updated) = get_items(&changed.result()["configOptions"])
            .iter()
            .find(|entry| get_option_id(entry) == get_option_id(option))
        {
            editor.expect(
                &CONFIG_SET_WORKS,
                updated["currentValue"] == value,
                format!(
                    "`session/set_config_option` set {} to {value}, but its `currentValue` is {}",
                    get_option_id(option),
                    updated["currentValue"]
                ),
            );
        }
        session
            .request(SET_CONFIG_OPTION, editor.build_config_params(option, &option["currentValue"]))
            .await?;
    }
    if let Some(mode) = session.reply.result()["modes"].get("currentModeId").filter(|mode| mode.is_string()) {
        session.request(method::SESSION_SET_MODE, json!({"modeId": mode})).await?;
    }
    editor.wait_for_late_messages().await;
    if let Some((seq, update)) =
        session.list_updates_since(&unchanged).filter_by_kind(&["config_option_update"]).next_back()
    {
        // Options may depend on the values of others, so only a list with at most one entry is provably
        // incomplete.
        let missing = find_missing_option_id(&update["configOptions"], before)
            .filter(|_| get_items(&update["configOptions"]).len() <= 1);
        editor.set_evidence([seq]);
        editor.expect(
            &CONFIG_UPDATE_COMPLETE,
            missing.is_none(),
            format!(
                "`configOptions` in `config_option_update` lacks the option {}",
                missing.unwrap_or(&Value::Null)
            ),
        );
    }
    Ok(())
}

async fn options_in_a_plain_editor(editor: Editor) -> Outcome {
    set_and_restore(editor).await
}

async fn set_during_turn(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let option = &list_restorable_options(&session)?[0];
    session
        .expect_served_mid_turn(
            &CONFIG_SET_DURING_TURN,
            SET_CONFIG_OPTION,
            editor.build_config_params(option, &option["currentValue"]),
        )
        .await
}

async fn unknown_option_or_value(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let options = list_restorable_options(&session)?;
    let option = &options[0];
    let restore = editor.build_config_params(option, &option["currentValue"]);
    session.request(SET_CONFIG_OPTION, restore.clone()).await?.require_ok()?;
    let unknown_option = session
        .send_invalid(
            SET_CONFIG_OPTION,
            editor.build_config_params(&json!({"id": "no-such-option"}), &json!("x")),
        )
        .await?;
    editor.expect_error(&CONFIG_SET_UNKNOWN_REJECTED, &unknown_option, error_code::INVALID_PARAMS);
    if editor.has_feature(Feature::StrictConfigOptions) {
        let unknown_type = json!({"configId": get_option_id(option), "type": "_acp-conform", "value": {}});
        editor.expect_error(
            &CONFIG_SET_UNKNOWN_REJECTED,
            &session.send_invalid(SET_CONFIG_OPTION, unknown_type).await?,
            error_code::INVALID_PARAMS,
        );
    }
    if editor.has_scratch_home() {
        let unknown_value = session
            .send_invalid(SET_CONFIG_OPTION, editor.build_config_params(option, &json!("no-such-value")))
            .await?;
        editor.expect_error(&CONFIG_SET_UNKNOWN_REJECTED, &unknown_value, error_code::INVALID_PARAMS);
        // Setting another option to its current value returns all options without changing any.
        if let Some(other) = options
            .get(1)
            .filter(|_| editor.has_feature(Feature::StrictConfigOptions) && !unknown_value.is_ok())
        {
            let reply = session
                .request(SET_CONFIG_OPTION, editor.build_config_params(other, &other["currentValue"]))
                .await?;
            let is_stored = get_items(&reply.require_ok()?["configOptions"])
                .iter()
                .any(|option| option["currentValue"] == "no-such-value");
            editor.expect(
                &CONFIG_SET_INVALID_NO_CHANGE,
                !is_stored,
                "`session/set_config_option` rejected `no-such-value`, but an option now has it as `currentValue`",
            );
        }
    }
    session.request(SET_CONFIG_OPTION, restore).await.map(drop)
}

async fn switch_model(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let Some(option) = list_restorable_options(&session)?.into_iter().find(is_model_option) else {
        return skip_scenario("the agent has no model option that lists its `currentValue`");
    };
    // A configured agent may also list hosted models, so only a model with the same name prefix is safe to
    // select.
    let get_name_prefix =
        |value: &Value| value.as_str().and_then(|name| name.split(['-', '/', ':']).next()).map(str::to_owned);
    let is_scripted_model = |value: &Value| {
        editor.is_configured_by_environment()
            || get_name_prefix(value) == get_name_prefix(&option["currentValue"])
    };
    let Some(other) = list_other_values(&option).into_iter().find(is_scripted_model) else {
        return skip_scenario("no other value of the model option is known to use the scripted model");
    };
    let before = session.turn([say("Before")]).await?;
    let changed = session.request(SET_CONFIG_OPTION, editor.build_config_params(&option, &other)).await?;
    changed.require_ok()?;
    let after = session.turn([say("After")]).await?;
    let (Some(before), Some(after)) = (before.list_model_requests().pop(), after.list_model_requests().pop())
    else {
        return before.require_script_executed().and(after.require_script_executed());
    };
    changed.set_as_evidence(&editor);
    editor.expect(
        &CONFIG_SET_TAKES_EFFECT,
        before.model != after.model,
        format!(
            "the model option was set to {other}, but model requests still have `model` {:?}",
            after.model
        ),
    );
    Ok(())
}
