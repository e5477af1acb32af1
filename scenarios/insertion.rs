//! Prompts in version 2: insertion, session states, and prompts sent while the session is busy.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(echo: PROMPT_RESPONSE_MESSAGE_ID, PROMPT_ECHO_SENT, PROMPT_ECHO_SAME_ID, PROMPT_MESSAGE_ID_DISTINCT, PROMPT_STOP_PRESENT, STATE_IDLE_ON_END),
        scenario!(slow_model: PROMPT_RESPONSE_ON_INSERTION, STATE_ACTIVE_ON_START).scripted(),
        scenario!(waiting_for_the_user: STATE_REQUIRES_ACTION_REPORTED, STATE_REQUIRES_ACTION_LEFT)
            .scripted(),
        scenario!(prompts_while_busy: PROMPT_BUSY_NOT_REJECTED, PROMPT_BUSY_ORDER_KEPT).scripted(),
        scenario!(cancel_with_a_held_prompt: PROMPT_CANCEL_HELD_PROMPTS).scripted(),
        scenario!(close_with_a_held_prompt: SESSION_CLOSE_PENDING_PROMPTS).scripted(),
        scenario!(take_a_held_prompt_back: CANCEL_REQUEST_STILL_ANSWERED, CANCEL_REQUEST_HELD_PROMPT)
            .scripted()
            .with_protocol(V2),
    ]
}

/// Sends two prompts, so that the judge can compare their `messageId` values.
async fn echo(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    for text in ["One", "Two"] {
        let turn = session.turn([say(text)]).await?;
        let Some(id) = turn.message_id() else {
            return skip_scenario("the `session/prompt` result has no `messageId`");
        };
        let has_id = || {
            turn.list_updates_since_prompt()
                .filter_by_kind(&["user_message", "user_message_chunk"])
                .any(|(_, update)| update["messageId"] == id)
        };
        turn.prompt.set_as_evidence();
        // The agent chooses the echo's content, so either its `messageId` or its text identifies it.
        editor
            .require_within(
                &PROMPT_ECHO_SENT,
                "no `user_message` or `user_message_chunk` update for an inserted prompt",
                GRACE_PERIOD,
                || has_id() || turn.find_echo_message_id().is_some(),
            )
            .await?;
        let is_same = editor.wait_until(GRACE_PERIOD / 3, has_id).await;
        editor.expect(
            &PROMPT_ECHO_SAME_ID,
            is_same,
            format!(
                "the `session/prompt` result has `messageId` {id}, but the echoed user message has {}",
                turn.find_echo_message_id().unwrap_or_default()
            ),
        );
    }
    Ok(())
}

/// A model request with the prompt implies that the prompt was inserted and the turn has started.
async fn slow_model(editor: Editor) -> Outcome {
    let turn = editor.new_session().await?.prompt([stall(), say("At last")]).await?;
    turn.until_stalled().await?;
    turn.prompt.set_as_evidence();
    editor
        .require_within(
            &STATE_ACTIVE_ON_START,
            "no `running` state while a model request was pending",
            GRACE_PERIOD,
            || turn.has_started(),
        )
        .await?;
    // An agent may defer insertion until the model's first output, in which case it has sent no echo yet.
    let is_answered = editor.wait_for(GRACE_PERIOD, || turn.prompt.peek_reply()).await.is_some();
    if is_answered || turn.find_echo_message_id().is_some() {
        editor.expect_with_rerun(
            &PROMPT_RESPONSE_ON_INSERTION,
            is_answered,
            "the agent echoed the prompt, but did not respond to `session/prompt` while the model request was pending",
        )?;
    }
    turn.release_block();
    turn.finish().await
}

async fn waiting_for_the_user(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    editor.answer(PERMISSION, Answer::Defer);
    let turn = session.prompt([run_with_output_file("echo ran", &editor.new_path()), stall()]).await?;
    turn.wait_until("the agent sent `session/request_permission`", || {
        !editor.list_deferred_requests().is_empty() || turn.is_stalled()
    })
    .await?;
    let Some(permission_request) = editor.list_deferred_requests().pop() else {
        turn.cancel_unchecked().await?;
        return skip_scenario("the agent sent no `session/request_permission`");
    };
    let is_blocked = || {
        session
            .list_updates()
            .find_last(&["state_update"])
            .is_some_and(|update| update["state"] == "requires_action")
    };
    let is_reported = editor.wait_until(GRACE_PERIOD / 3, is_blocked).await;
    permission_request.set_as_evidence();
    editor.expect(
        &STATE_REQUIRES_ACTION_REPORTED,
        is_reported,
        "`state` is not `requires_action` while `session/request_permission` is pending",
    );
    editor.answer(PERMISSION, Answer::Default);
    permission_request.send_response(Answer::Choose("allow_once"));
    turn.until_stalled().await?;
    if is_reported {
        permission_request.set_as_evidence();
        editor
            .require_within(
                &STATE_REQUIRES_ACTION_LEFT,
                "no `running` state after the permission was granted and the turn resumed",
                GRACE_PERIOD,
                || !is_blocked(),
            )
            .await?;
    }
    turn.release_block();
    turn.finish().await
}

/// Returns a new session and its turn, which is blocked on a stalled model request.
async fn create_busy_session(editor: &Editor) -> Outcome<(Session, Turn)> {
    let session = editor.new_session().await?;
    let turn = session.prompt([say("Working"), stall()]).await?;
    turn.until_stalled().await.map(|()| (session, turn))
}

/// The agent may send both prompts in one model request, so the scenario waits only for their insertion.
async fn prompts_while_busy(editor: Editor) -> Outcome {
    let (session, first) = create_busy_session(&editor).await?;
    let later = [session.prompt([say("Second")]).await?, session.prompt([say("Third")]).await?];
    editor.send_barrier().await;
    editor.wait_for_late_messages().await;
    first.release_block();
    for turn in &later {
        let reply = turn.prompt.wait_for_reply().await?;
        editor.expect(&PROMPT_BUSY_NOT_REJECTED, reply.is_ok(), reply.describe());
        reply.require_ok()?;
    }
    later[1].wait_for_end(GRACE_PERIOD).await;
    // An agent that reordered the prompts may not have echoed the earlier one yet.
    editor.wait_for(GRACE_PERIOD / 3, || later[0].find_echo_message_id()).await;
    let echoes = session.list_updates().join_text(&["user_message_chunk"]);
    if let [Some(second), Some(third)] = later.each_ref().map(|turn| echoes.find(turn.nonce())) {
        editor.expect(&PROMPT_BUSY_ORDER_KEPT, second < third, "the third prompt was echoed before the second: expected the order of the `session/prompt` requests");
    }
    Ok(())
}

/// Returns a busy session, its running turn, and a second prompt that the agent has queued.
async fn queue_second_prompt(editor: &Editor) -> Outcome<(Session, Turn, Turn)> {
    let (session, first) = create_busy_session(editor).await?;
    let queued = session.prompt([say("Held")]).await?;
    editor.send_barrier().await;
    if editor
        .wait_for(GRACE_PERIOD / 3, || {
            queued.prompt.peek_reply().map(drop).or(queued.find_echo_message_id().map(drop))
        })
        .await
        .is_some()
    {
        first.cancel_unchecked().await?;
        return skip_scenario(
            "the agent answered or echoed the second prompt while the first turn was running",
        );
    }
    Ok((session, first, queued))
}

async fn expect_prompt_cancelled(
    editor: &Editor,
    rule: &'static Rule,
    first: &Turn,
    queued: &Turn,
) -> Outcome {
    first.finish().await?;
    editor.attribute_timeout_to(rule);
    let reply = queued.prompt.wait_for_reply().await?;
    // A result is legal only if insertion raced with the cancellation, which a rerun is unlikely to
    // reproduce.
    editor.expect_with_rerun(
        rule,
        reply.error_code() == Some(error_code::REQUEST_CANCELLED),
        &format!("{}: expected the error -32800", reply.describe()),
    )
}

async fn cancel_with_a_held_prompt(editor: Editor) -> Outcome {
    let (session, first, queued) = queue_second_prompt(&editor).await?;
    session.cancel().await?;
    expect_prompt_cancelled(&editor, &PROMPT_CANCEL_HELD_PROMPTS, &first, &queued).await
}

async fn close_with_a_held_prompt(editor: Editor) -> Outcome {
    let (session, first, queued) = queue_second_prompt(&editor).await?;
    let closing = session.start_close_request();
    expect_prompt_cancelled(&editor, &SESSION_CLOSE_PENDING_PROMPTS, &first, &queued).await?;
    closing.wait_for_reply().await.map(drop)
}

/// The agent may ignore `$/cancel_request`, so the first turn is released afterwards.
async fn take_a_held_prompt_back(editor: Editor) -> Outcome {
    let (session, first, queued) = queue_second_prompt(&editor).await?;
    editor.notify(method::CANCEL_REQUEST, json!({"requestId": queued.prompt.id}));
    editor.send_barrier().await;
    first.release_block();
    editor.attribute_timeout_to(&CANCEL_REQUEST_STILL_ANSWERED);
    let reply = queued.prompt.wait_for_reply().await?;
    editor.clear_timeout_attribution();
    editor.expect(
        &CANCEL_REQUEST_STILL_ANSWERED,
        reply.is_ok() || reply.error_code() == Some(error_code::REQUEST_CANCELLED),
        reply.describe(),
    );
    first.finish().await?;
    editor.wait_for_late_messages().await;
    session.wait_until_idle().await;
    if !reply.is_ok() {
        reply.set_as_evidence(&editor);
        editor.expect(
            &CANCEL_REQUEST_HELD_PROMPT,
            queued.find_echo_message_id().is_none() && queued.list_model_requests().is_empty(),
            "the prompt was echoed or sent to the model although `session/prompt` returned an error",
        );
    }
    Ok(())
}
