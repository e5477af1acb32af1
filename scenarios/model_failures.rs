//! Turns in which the model provider fails, or the model stops early.

use acp_conform::scenario::prelude::*;

/// Exceeds the per-turn model request limits that small agents set.
const TOOL_LOOP_LENGTH: usize = 52;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(bad_request: PROMPT_RESPONSE_STOP_REASON, PROMPT_MODEL_FAILURE_ANSWERED, PROMPT_MODEL_FAILURE_VISIBLE, PROMPT_STOP_ERROR, PROMPT_MODEL_FAILURE_RECOVERS,
            PROMPT_STOP_ERROR_DETAILS, PROMPT_RESPONSE_NO_ERROR_AFTER_INSERTION).scripted(),
        scenario!(failure_after_a_tool: PROMPT_MODEL_FAILURE_ANSWERED, PROMPT_MODEL_FAILURE_VISIBLE, PROMPT_STOP_ERROR).scripted(),
        scenario!(server_error: PROMPT_MODEL_FAILURE_VISIBLE, PROMPT_STOP_ERROR).scripted(),
        scenario!(broken_stream: PROMPT_MODEL_FAILURE_VISIBLE, PROMPT_STOP_ERROR).scripted(),
        scenario!(out_of_tokens: PROMPT_STOP_MAX_TOKENS).scripted(),
        scenario!(refusal: PROMPT_STOP_REFUSAL, PROMPT_STOP_REFUSAL_DROPS_TURN).scripted(),
        scenario!(long_tool_loop: PROMPT_STOP_MAX_TURN_REQUESTS).scripted(),
    ]
}

fn expect_failure_reported(editor: &Editor, turn: &Turn, failure: &str) -> Outcome {
    turn.require_script_executed()?;
    editor.expect(&PROMPT_MODEL_FAILURE_ANSWERED, true, "");
    let output_summary =
        if turn.updates().said().trim().is_empty() { "no message text" } else { "message text" };
    let message = format!(
        "the provider {failure}, but the turn ended with `stopReason` `end_turn` and {output_summary}"
    );
    editor.expect(
        editor.select_by_version(&PROMPT_MODEL_FAILURE_VISIBLE, &PROMPT_STOP_ERROR),
        !turn.ended_with("end_turn"),
        message,
    );
    Ok(())
}

async fn bad_request(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    expect_failure_reported(&editor, &session.turn([fail(400)]).await?, "returned HTTP 400")?;
    editor.attribute_timeout_to(&PROMPT_MODEL_FAILURE_RECOVERS);
    session.turn([say("Better now")]).await?.expect_stop_reason(&PROMPT_MODEL_FAILURE_RECOVERS, "end_turn")
}

async fn failure_after_a_tool(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    let turn = session.turn([read(&file), fail(400)]).await?;
    if turn.is_script_finished() {
        expect_failure_reported(&editor, &turn, "returned HTTP 400")
    } else {
        turn.require_script_executed()
            .and(skip_scenario("the agent did not call the model again after the tool"))
    }
}

async fn server_error(editor: Editor) -> Outcome {
    check_transient_failure(&editor, [fail(500)], "returned HTTP 500").await
}

async fn broken_stream(editor: Editor) -> Outcome {
    check_transient_failure(
        &editor,
        [stream_chunks(["Half a sen"]), abort_stream()],
        "closed the connection mid-stream",
    )
    .await
}

/// Checks a transient provider failure. The agent may legally retry, possibly for minutes.
async fn check_transient_failure<const N: usize>(
    editor: &Editor,
    steps: [Step; N],
    failure: &str,
) -> Outcome {
    let turn = editor.new_session().await?.prompt(steps).await?;
    turn.wait_until("the model failed", || turn.is_script_finished()).await?;
    editor
        .wait_for(GRACE_PERIOD, || {
            (turn.reply().is_ok() || turn.list_model_requests().len() > 1).then_some(())
        })
        .await;
    let has_retried = turn.list_model_requests().len() > 1;
    if turn.reply().is_err() || has_retried {
        turn.cancel_unchecked().await?;
        return skip_scenario(if has_retried {
            "the agent retried the request"
        } else {
            "the turn was still open after the failure, perhaps before a retry"
        });
    }
    turn.finish().await?;
    expect_failure_reported(editor, &turn, failure)
}

async fn out_of_tokens(editor: Editor) -> Outcome {
    let turn = editor.new_session().await?.prompt([say("Half a sentence"), exceed_token_limit()]).await?;
    // Requesting a continuation is legal, and some agents do so without limit.
    turn.wait_until("the agent sent more than 10 model requests", || {
        turn.reply().is_ok() || turn.list_model_requests().len() > 10
    })
    .await?;
    if turn.list_model_requests().len() > 10 {
        turn.cancel_unchecked().await?;
        return skip_scenario("the agent sent more than 10 model requests to continue the truncated output");
    }
    turn.require_script_executed()?;
    turn.expect_stop_reason(&PROMPT_STOP_MAX_TOKENS, "max_tokens")
}

async fn refusal(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let refused = session.turn([say("I cannot"), refuse_prompt()]).await?;
    refused.require_script_executed()?;
    refused.expect_stop_reason(&PROMPT_STOP_REFUSAL, "refusal")?;
    if refused.ended_with("refusal") && editor.has_feature(Feature::RefusalDropsTurn) {
        let next = session.turn([say("Hello")]).await?;
        next.require_script_executed()?;
        editor.expect(
            &PROMPT_STOP_REFUSAL_DROPS_TURN,
            !next.model_saw(refused.nonce()),
            "the next model request contains the prompt of the turn that ended with `stopReason` `refusal`",
        );
    }
    Ok(())
}

async fn long_tool_loop(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let files: Vec<_> = (0..TOOL_LOOP_LENGTH).map(|_| editor.file()).collect::<Outcome<_>>()?;
    let turn = session.turn(files.iter().map(read)).await?;
    turn.require_script_executed()?;
    if turn.is_script_finished() {
        return skip_scenario(format!(
            "the agent has no per-turn limit below {TOOL_LOOP_LENGTH} model requests"
        ));
    }
    if turn.list_model_requests().len() < 3 {
        return skip_scenario(
            "the tool loop ended after fewer than 3 model requests, which does not indicate a limit",
        );
    }
    let tool_result_request_count = editor
        .list_model_requests()
        .iter()
        .filter(|request| !request.get_text_by_role(Role::ToolResult).is_empty())
        .count();
    if tool_result_request_count >= turn.list_model_requests().len() {
        return skip_scenario(
            "the agent sent an unscripted model request with the tool results, probably for loop detection",
        );
    }
    turn.expect_stop_reason(&PROMPT_STOP_MAX_TURN_REQUESTS, "max_turn_requests")
}
