//! Turn cancellation. The judge checks `stopReason` and the messages after it.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(cancel_mid_stream:
            PROMPT_CANCEL_STOP_REASON, PROMPT_CANCEL_NOT_AN_ERROR, PROMPT_CANCEL_UPDATES_BEFORE_RESPONSE,
            PROMPT_CANCEL_STOPS_MODEL, PROMPT_CANCEL_SESSION_REUSABLE),
        scenario!(cancel_before_first_word: PROMPT_CANCEL_STOP_REASON, PROMPT_CANCEL_NOT_AN_ERROR).scripted(),
        scenario!(cancel_during_permission: PROMPT_CANCEL_DURING_PERMISSION, PERMISSION_CANCELLED_NOT_RUN, CANCEL_REQUEST_OUTGOING_OWN_ID),
        scenario!(cancel_during_command: PROMPT_CANCEL_STOP_REASON, PROMPT_CANCEL_STOPS_TOOLS, TERMINAL_RELEASE_AFTER_CANCEL, TERMINAL_RELEASE_AFTER_KILL).scripted(),
        scenario!(cancel_own_shell: PROMPT_CANCEL_STOP_REASON, PROMPT_CANCEL_STOPS_TOOLS).client(Client::None).scripted().with_protocol(V1),
        scenario!(cancel_and_never_answer: PROMPT_CANCEL_WITHDRAWS_PERMISSIONS, PROMPT_CANCEL_PERMISSION_NOT_AWAITED, STATE_LATE_ANSWERS_IGNORED).scripted(),
        scenario!(cancel_during_a_form: ELICIT_WITHDRAWN_ON_CANCEL).scripted(),
        scenario!(cancel_and_prompt_at_once: PROMPT_CANCEL_IDLE_BEFORE_NEW_WORK).scripted(),
        scenario!(cancel_one_of_two: PROMPT_CANCEL_SCOPED_TO_SESSION).scripted(),
        scenario!(cancel_when_idle: PROMPT_CANCEL_IDLE_HARMLESS, RPC_NOTIFICATION_NO_RESPONSE),
        scenario!(cancel_unknown_request: CANCEL_REQUEST_UNKNOWN_ID_HARMLESS),
        scenario!(cancel_the_prompt_request: CANCEL_REQUEST_STILL_ANSWERED).scripted().with_protocol(V1),
    ]
}

/// Cancelling while the model is still streaming ends the turn, and the session stays usable.
async fn cancel_mid_stream(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let turn = session.prompt([say("Once upon"), stall(), stream_chunks([" a time"])]).await?;
    turn.until_stalled().await?;
    session.cancel().await?;
    turn.finish().await?;
    if editor.is_scripted() {
        editor.expect(
            &PROMPT_CANCEL_STOPS_MODEL,
            turn.wait_for_model_disconnect().await,
            "the model request was still open after `session/cancel`",
        );
    }
    // If the agent did not abort the model stream, it resumes now, and its text must not reach the editor.
    turn.release_block();
    editor.wait_for_late_messages().await;
    editor.attribute_timeout_to(&PROMPT_CANCEL_SESSION_REUSABLE);
    let next = session.turn([say("Back again")]).await?;
    next.expect_accepted(&PROMPT_CANCEL_SESSION_REUSABLE)?;
    editor.expect(
        &PROMPT_CANCEL_SESSION_REUSABLE,
        !next.ended_with("cancelled"),
        "the turn after the cancelled one also ended with `stopReason` `cancelled`",
    );
    Ok(())
}

async fn cancel_before_first_word(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let turn = session.prompt([stall(), say("Too late")]).await?;
    turn.until_stalled().await?;
    session.cancel().await?;
    turn.finish().await
}

async fn cancel_during_permission(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let output_path = editor.new_path();
    let (turn, permission_request, _) = session.trigger_permission_request(&output_path).await?;
    let has_run_before_response = output_path.exists();
    session.cancel().await?;
    turn.finish().await?;
    editor.wait_for_late_messages().await;
    turn.require_script_executed()?;
    permission_request.set_as_evidence();
    if !has_run_before_response {
        editor.expect(
            &PERMISSION_CANCELLED_NOT_RUN,
            !output_path.exists(),
            "the tool ran after `session/request_permission` returned the outcome `cancelled`",
        );
    }
    Ok(())
}

/// In version 2 the agent cancels its own permission request. The client sends `allow_once` only after the
/// turn ends.
async fn cancel_and_never_answer(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let output_path = editor.new_path();
    let (turn, permission_request, _) = session.trigger_permission_request(&output_path).await?;
    let has_run_before_response = output_path.exists();
    session.send_cancel_only();
    editor
        .wait_for(GRACE_PERIOD, || {
            (permission_request.is_cancelled_by_agent() && turn.reply().is_ok()).then_some(())
        })
        .await;
    let was_request_cancelled = permission_request.is_cancelled_by_agent();
    let has_ended = turn.reply().is_ok();
    if !has_ended {
        // If the turn ends after the response, the agent was blocked on the permission request.
        permission_request.respond_cancelled();
        turn.finish().await?;
    }
    permission_request.set_as_evidence();
    editor.expect_with_rerun(
        &PROMPT_CANCEL_PERMISSION_NOT_AWAITED,
        has_ended,
        "the cancelled turn ended only after the response to its `session/request_permission`",
    )?;
    editor.expect_with_rerun(
        &PROMPT_CANCEL_WITHDRAWS_PERMISSIONS,
        was_request_cancelled,
        "the agent sent no `$/cancel_request` for its pending `session/request_permission`",
    )?;
    permission_request.send_response(Answer::ChooseAfterCancel("allow_once"));
    editor.wait_for_late_messages().await;
    permission_request.set_as_evidence();
    if !has_run_before_response {
        editor.expect(
            &STATE_LATE_ANSWERS_IGNORED,
            !output_path.exists(),
            "the tool ran on an `allow_once` response that was sent after `session/cancel`",
        );
    }
    Ok(())
}

async fn cancel_during_a_form(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    editor.answer(method::ELICITATION_CREATE, Answer::Defer);
    let turn = session.prompt([ask_user(&editor.create_marker("question"))]).await?;
    let Some(elicitation) = turn.wait_for_deferred_request().await? else {
        turn.require_script_executed()?;
        return skip_scenario(
            "the model called the agent's user-input tool, and the turn ended without `elicitation/create`",
        );
    };
    session.send_cancel_only();
    let has_ended = turn.wait_for_end(GRACE_PERIOD).await;
    let was_request_cancelled =
        editor.wait_until(GRACE_PERIOD / 3, || elicitation.is_cancelled_by_agent()).await;
    elicitation.respond_cancelled();
    turn.finish().await?;
    if !has_ended && !was_request_cancelled {
        return skip_scenario(
            "the agent was still waiting for the `elicitation/create` response after `session/cancel`",
        );
    }
    elicitation.set_as_evidence();
    editor.expect_with_rerun(
        &ELICIT_WITHDRAWN_ON_CANCEL,
        was_request_cancelled,
        "the cancelled turn ended, and the agent sent no `$/cancel_request` for its pending `elicitation/create`",
    )
}

/// Sends `session/cancel` and then `session/prompt`, without waiting for the cancelled turn to end.
async fn cancel_and_prompt_at_once(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let cancelled_turn = session.prompt([say("Once upon"), stall()]).await?;
    cancelled_turn.until_stalled().await?;
    session.cancel().await?;
    let next = session.prompt([say("Instead")]).await?;
    if !next.wait_for_end(2 * GRACE_PERIOD).await {
        cancelled_turn.release_block();
    }
    cancelled_turn.finish().await?;
    editor.attribute_timeout_to(&PROMPT_CANCEL_SESSION_REUSABLE);
    next.finish().await?;
    next.expect_accepted(&PROMPT_CANCEL_SESSION_REUSABLE)?;
    let is_interleaved = cancelled_turn.updates().said().contains(next.marker());
    editor.expect(
        &PROMPT_CANCEL_IDLE_BEFORE_NEW_WORK,
        !is_interleaved,
        "the model's output for the new prompt arrived before the cancelled turn's `idle` state",
    );
    Ok(())
}

async fn cancel_during_command(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let command = editor.create_slow_command()?;
    let turn = session.prompt([command.to_step(), stall()]).await?;
    turn.wait_until_running(&command).await?;
    session.cancel().await?;
    turn.finish().await?;
    if !get_items(&turn.reply()?.result()["background"]).is_empty() {
        return skip_scenario(
            "the command is listed in `background`, so `session/cancel` does not apply to it",
        );
    }
    editor.expect(
        &PROMPT_CANCEL_STOPS_TOOLS,
        command.wait_until_stopped(&editor, GRACE_PERIOD).await,
        format!("the command was still running {} s after `session/cancel`", GRACE_PERIOD.as_secs()),
    );
    let was_killed =
        editor.list_received_messages().iter().any(|message| message.method() == method::TERMINAL_KILL);
    let rule = if was_killed { &TERMINAL_RELEASE_AFTER_KILL } else { &TERMINAL_RELEASE_AFTER_CANCEL };
    // The agent may keep the terminal of a command that is still running, so end the command first.
    if editor.created_terminal_count() > 0 {
        command.remove_hold_file();
        session.require_terminals_released(rule).await?;
        editor.expect(&TERMINAL_RELEASE_AFTER_CANCEL, true, "");
    }
    Ok(())
}

async fn cancel_own_shell(editor: Editor) -> Outcome {
    cancel_during_command(editor).await
}

async fn cancel_one_of_two(editor: Editor) -> Outcome {
    let cancelled = editor.new_session().await?;
    let unaffected = editor.new_session().await?;
    let unaffected_turn = unaffected.prompt([say("Lasting"), stall()]).await?;
    unaffected_turn.until_stalled().await?;
    let cancelled_turn = cancelled.prompt([say("Brief"), stall()]).await?;
    if cancelled.id == unaffected.id {
        return skip_scenario("two `session/new` requests returned the same `sessionId`");
    }
    if editor.wait_for(2 * GRACE_PERIOD, || cancelled_turn.list_model_requests().pop()).await.is_none() {
        return skip_scenario(
            "the agent sent no model request for the second session while the first session's turn was running",
        );
    }
    cancelled_turn.until_stalled().await?;
    let was_running = unaffected_turn.reply().is_err();
    cancelled.cancel().await?;
    cancelled_turn.finish().await?;
    editor.wait_for_late_messages().await;
    unaffected_turn.release_block();
    unaffected_turn.finish().await?;
    if was_running {
        unaffected_turn.expect_stop_reason(&PROMPT_CANCEL_SCOPED_TO_SESSION, "end_turn")
    } else {
        skip_scenario("the first session's turn ended before the second was cancelled")
    }
}

async fn cancel_when_idle(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    editor.attribute_timeout_to(&PROMPT_CANCEL_IDLE_HARMLESS);
    session.cancel().await?;
    editor.send_barrier().await;
    editor.wait_for_late_messages().await;
    let turn = session.turn([say("Hello")]).await?;
    turn.expect_accepted(&PROMPT_CANCEL_IDLE_HARMLESS)?;
    editor.expect(
        &PROMPT_CANCEL_IDLE_HARMLESS,
        !turn.ended_with("cancelled"),
        "the turn ended with `stopReason` `cancelled`, although `session/cancel` was sent before its prompt",
    );
    Ok(())
}

async fn cancel_unknown_request(editor: Editor) -> Outcome {
    editor.notify(method::CANCEL_REQUEST, json!({"requestId": "never-sent"}));
    editor.expect_alive(&CANCEL_REQUEST_UNKNOWN_ID_HARMLESS).await
}

/// The agent may ignore `$/cancel_request`, so the stalled model is released afterwards.
async fn cancel_the_prompt_request(editor: Editor) -> Outcome {
    let turn = editor.new_session().await?.prompt([say("Once upon"), stall()]).await?;
    turn.until_stalled().await?;
    editor.attribute_timeout_to(&CANCEL_REQUEST_STILL_ANSWERED);
    editor.notify(method::CANCEL_REQUEST, json!({"requestId": turn.prompt.id}));
    editor.send_barrier().await;
    turn.release_block();
    turn.finish().await?;
    let reply = turn.reply()?;
    editor.expect(
        &CANCEL_REQUEST_STILL_ANSWERED,
        reply.is_ok() || reply.error_code() == Some(error_code::REQUEST_CANCELLED),
        reply.describe(),
    );
    Ok(())
}
