//! Retrying a prompt with its `idempotencyKey`. The judge compares the `messageId` of the two responses.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(retry: PROMPT_IDEMPOTENCY_DEDUPES, PROMPT_IDEMPOTENCY_NO_SECOND_RUN),
        scenario!(retry_after_restart: PROMPT_IDEMPOTENCY_DURABLE),
        scenario!(similar_keys: PROMPT_IDEMPOTENCY_SCOPE),
        scenario!(invalid_keys: PROMPT_IDEMPOTENCY_INVALID_KEY).isolated(OffContract),
        scenario!(key_of_a_refused_prompt: PROMPT_IDEMPOTENCY_ERROR_FREES_KEY).isolated(OffContract),
    ]
}

/// Runs a turn with `key` as its `idempotencyKey`. Returns the turn, and the params for a retry.
async fn run_turn_with_key(session: &Session, key: &str) -> Outcome<(Turn, Value)> {
    let mut params = Value::Null;
    let turn = session.send_custom_prompt([say("Hello")], |text| {
        params = json!({"prompt": [text], "idempotencyKey": key});
        params.clone()
    });
    turn.finish().await.map(|()| (turn, params))
}

async fn retry(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let (turn, params) = run_turn_with_key(&session, &editor.create_marker("key")).await?;
    turn.reply()?.require_ok()?;
    let retry_reply = session.request(method::SESSION_PROMPT, params).await?;
    editor.expect(&PROMPT_IDEMPOTENCY_DEDUPES, retry_reply.is_ok(), retry_reply.describe());
    editor.wait_for_late_messages().await;
    session.wait_until_idle().await;
    // A different `messageId` means that the agent did not deduplicate the prompt, which the judge reports.
    if turn.message_id().is_some_and(|id| retry_reply.result()["messageId"] == id) {
        let updates = turn.list_updates_since_prompt();
        let end = turn.reply()?.seq();
        let has_run = updates
            .filter_by_kind(&["state_update"])
            .any(|(seq, state)| seq > end && state["state"] == "running");
        retry_reply.set_as_evidence(&editor);
        editor.expect(
            &PROMPT_IDEMPOTENCY_NO_SECOND_RUN,
            !has_run,
            "a `session/prompt` retry with the same `idempotencyKey` caused a new `running` state",
        );
    }
    Ok(())
}

async fn retry_after_restart(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let (turn, params) = run_turn_with_key(&session, &editor.create_marker("key")).await?;
    let Some(id) = turn.message_id() else {
        return skip_scenario("the `session/prompt` result has no `messageId`");
    };
    // Another rule reports an agent that ignores `idempotencyKey`.
    if session.request(method::SESSION_PROMPT, params.clone()).await?.result()["messageId"] != id {
        session.wait_until_idle().await;
        return skip_scenario("a retry with the same `idempotencyKey` returned a different `messageId`");
    }
    session.close_after_delay().await?;
    editor.restart_agent().await?;
    let loaded = editor.open_session(session.build_load_request()).await?;
    if !loaded.list_setup_updates().join_conversation_text().contains(turn.nonce()) {
        return skip_scenario("the replay after the restart lacks the prompt's text");
    }
    let retry_reply = loaded.request(method::SESSION_PROMPT, params).await?;
    let message = format!(
        "after a restart, the `session/prompt` retry returned {}: expected `messageId` {id}",
        retry_reply.require_ok().map_or(retry_reply.error(), |result| &result["messageId"])
    );
    editor.expect(&PROMPT_IDEMPOTENCY_DURABLE, retry_reply.result()["messageId"] == id, message);
    loaded.wait_until_idle().await;
    Ok(())
}

/// A key that differs in letter case, and the same key in another session, each identify a new prompt.
async fn similar_keys(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let other = editor.new_session().await?;
    let key = editor.create_marker("key");
    run_turn_with_key(&session, &key).await?.0.reply()?.require_ok()?;
    for (session, key) in [(&session, key.to_uppercase()), (&other, key)] {
        let turn = session
            .send_custom_prompt([say("Hello")], |text| json!({"prompt": [text], "idempotencyKey": key}));
        turn.prompt.wait_for_reply().await?;
        let is_new = editor.wait_for(GRACE_PERIOD, || turn.has_started().then_some(())).await.is_some();
        editor.expect_with_rerun(&PROMPT_IDEMPOTENCY_SCOPE, is_new, "`session/prompt` started no turn for an `idempotencyKey` that differs only in letter case or session")?;
        turn.finish().await?;
    }
    Ok(())
}

async fn invalid_keys(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    for key in [json!(""), json!(7), json!("k".repeat(256))] {
        let turn = session
            .send_invalid_prompt([say("Hello")], |text| json!({"prompt": [text], "idempotencyKey": key}));
        turn.finish().await?;
        editor.expect_error(
            &PROMPT_IDEMPOTENCY_INVALID_KEY,
            &turn.prompt.wait_for_reply().await?,
            error_code::INVALID_PARAMS,
        );
    }
    Ok(())
}

async fn key_of_a_refused_prompt(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let key = editor.create_marker("key");
    let rejected = session.send_invalid_prompt(
        [say("Hello")],
        |text| json!({"prompt": [text, {"type": "_acp-conform"}], "idempotencyKey": key}),
    );
    rejected.finish().await?;
    if rejected.message_id().is_some() {
        return skip_scenario("the agent accepted a prompt with an unknown content block `type`");
    }
    editor.attribute_timeout_to(&PROMPT_IDEMPOTENCY_ERROR_FREES_KEY);
    run_turn_with_key(&session, &key).await?.0.expect_accepted(&PROMPT_IDEMPOTENCY_ERROR_FREES_KEY)
}
