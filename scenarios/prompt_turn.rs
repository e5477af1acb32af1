//! A turn from prompt to stop reason.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(plain_turn:
            PROMPT_ENDS_WHEN_MODEL_DONE, PROMPT_STOP_END_TURN, PROMPT_OUTPUT_REPORTED, PROMPT_OUTPUT_NO_ECHO,
            PROMPT_STOP_CANCELLED_HAS_CAUSE, PROMPT_NEXT_TURN_KEEPS_CONTEXT, MESSAGE_ID_UNIQUE, USAGE_COST_CUMULATIVE),
        scenario!(burst_of_chunks: PROMPT_OUTPUT_IN_ORDER, PROMPT_OUTPUT_BEFORE_RESPONSE, MESSAGE_ID_STABLE, PROMPT_OUTPUT_NO_EMPTY_CHUNKS).scripted(),
        scenario!(slow_model: PROMPT_RESPONSE_NOT_EARLY).scripted(),
        scenario!(reasoning: PROMPT_THOUGHTS_SEPARATE).scripted(),
        scenario!(text_around_a_tool: PROMPT_TOOL_RESULT_TO_MODEL, PROMPT_OUTPUT_IN_ORDER, PROMPT_ENDS_WHEN_MODEL_DONE).scripted(),
        scenario!(no_usage_reported: USAGE_SHAPE).scripted(),
        scenario!(overlapping_prompts: PROMPT_OVERLAP_ANSWERED).isolated(Process).client(Client::ReadOnly).scripted(),
    ]
}

fn list_message_ids(turn: &Turn, substring: &str) -> Vec<Value> {
    let updates = turn.list_updates_since_prompt();
    let chunks = updates.filter_by_kind(&["agent_message_chunk"]).map(|(_, chunk)| chunk);
    let matching =
        chunks.filter(|chunk| chunk["content"]["text"].as_str().is_some_and(|text| text.contains(substring)));
    matching.map(|chunk| chunk["messageId"].clone()).filter(Value::is_string).collect()
}

fn find_agent_message_id(turn: &Turn) -> Option<Value> {
    turn.list_updates_since_prompt().find_message_id("agent_message_chunk", turn.marker())
}

async fn plain_turn(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let first = session.turn([say("One")]).await?;
    if !editor.has_feature(Feature::PromptEcho) {
        let is_echoed = first.updates().join_text(&["user_message_chunk"]).contains(first.nonce());
        editor.expect(
            &PROMPT_OUTPUT_NO_ECHO,
            !is_echoed,
            "the agent echoed the prompt as `user_message_chunk`",
        );
    }
    let second = session.turn([say("Two")]).await?;
    second.require_script_executed()?;
    editor.expect(&PROMPT_ENDS_WHEN_MODEL_DONE, true, "");
    second.expect_stop_reason(&PROMPT_STOP_END_TURN, "end_turn")?;
    let is_reported =
        editor.wait_until(GRACE_PERIOD, || session.list_updates().said().contains(second.marker())).await;
    editor.expect(
        &PROMPT_OUTPUT_REPORTED,
        is_reported,
        "no `agent_message_chunk` contains the model's output",
    );
    let has_context = second.model_saw(first.nonce()) && second.model_saw(first.marker());
    editor.expect(
        &PROMPT_NEXT_TURN_KEEPS_CONTEXT,
        has_context,
        format!(
            "the second turn's model request lacks the first turn's {}",
            if second.model_saw(first.nonce()) { "output" } else { "prompt" }
        ),
    );
    if let (Some(first_id), Some(second_id)) = (find_agent_message_id(&first), find_agent_message_id(&second))
    {
        editor.expect(
            &MESSAGE_ID_UNIQUE,
            first_id != second_id,
            format!("the agent messages of two turns have the same `messageId` {first_id}"),
        );
    }
    Ok(())
}

/// Streams 60 deltas without delay: 59 numbered and one empty.
async fn burst_of_chunks(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let deltas: Vec<_> =
        (1..=60).map(|number| if number == 30 { String::new() } else { format!("§{number}; ") }).collect();
    let turn = session.turn([stream_chunks(&deltas), say("End")]).await?;
    turn.require_script_executed()?;
    editor.wait_for_late_messages().await;
    let text_before_end = turn.updates().said();
    let all_text = turn.list_updates_since_prompt().said();
    if !all_text.contains('§') {
        return skip_scenario("no `agent_message_chunk` contains the model's output");
    }
    let parse_numbers = |text: &str| {
        text.split('§')
            .skip(1)
            .map(|rest| rest.split(';').next().unwrap_or_default().to_owned())
            .collect::<Vec<_>>()
    };
    let sent = parse_numbers(&deltas.concat());
    let received = parse_numbers(&all_text);
    editor.expect(
        &PROMPT_OUTPUT_IN_ORDER,
        received == sent,
        format!("the text of `agent_message_chunk` has {} numbered deltas: expected the model's {} in order; it first differs at index {}", received.len(), sent.len(), sent.iter().zip(&received).take_while(|(expected, actual)| expected == actual).count()),
    );
    let is_before_end = parse_numbers(&text_before_end) == received
        && text_before_end.contains(turn.marker()) == all_text.contains(turn.marker());
    editor.expect(
        &PROMPT_OUTPUT_BEFORE_RESPONSE,
        is_before_end,
        format!(
            "an `agent_message_chunk` with the model's output arrived after {}",
            editor.select_by_version("the `session/prompt` response", "`idle`")
        ),
    );
    let mut ids = list_message_ids(&turn, "§");
    if ids.len() > 1 {
        ids.dedup();
        editor.expect(
            &MESSAGE_ID_STABLE,
            ids.len() == 1,
            format!("the chunks of one message have {} `messageId` values: expected 1", ids.len()),
        );
    }
    Ok(())
}

async fn slow_model(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let turn = session.prompt([stall(), say("At last")]).await?;
    editor.wait_for(3 * GRACE_PERIOD, || turn.list_model_requests().pop()).await;
    editor.wait_for_late_messages().await;
    turn.require_script_executed()?;
    let is_early = turn.ended_with("end_turn");
    turn.release_block();
    turn.finish().await?;
    editor.expect(
        &PROMPT_RESPONSE_NOT_EARLY,
        !is_early,
        "the turn ended with `stopReason` `end_turn` while the model request was pending",
    );
    Ok(())
}

async fn reasoning(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let thought = editor.create_marker("thought");
    let turn = session.turn([think(&thought), say("Hello")]).await?;
    turn.require_script_executed()?;
    editor.expect(
        &PROMPT_THOUGHTS_SEPARATE,
        !turn.list_updates_since_prompt().said().contains(&thought),
        "the model's reasoning arrived as `agent_message_chunk`: expected `agent_thought_chunk`",
    );
    Ok(())
}

async fn text_around_a_tool(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    let turn = session.turn([say("Before"), read(&file), say("After")]).await?;
    turn.require_script_executed()?;
    if turn.has_failed_call() {
        return skip_scenario("the tool call that reads the file has `status` `failed`");
    }
    editor.expect(
        &PROMPT_TOOL_RESULT_TO_MODEL,
        turn.model_saw(&file.marker),
        "no model request contains the result of the read tool",
    );
    if turn.is_script_finished() {
        editor.expect(&PROMPT_ENDS_WHEN_MODEL_DONE, true, "");
    }
    let message_text = turn.list_updates_since_prompt().said();
    if turn.is_script_finished() && message_text.contains(turn.marker()) {
        turn.expect_stop_reason(&PROMPT_STOP_END_TURN, "end_turn")?;
        let counts = ["Before (", "After ("].map(|text| message_text.matches(text).count());
        editor.expect(
            &PROMPT_OUTPUT_IN_ORDER,
            counts.iter().all(|&count| count <= 1),
            format!("the text before and after a tool call appears {} and {} times in `agent_message_chunk`: expected once each", counts[0], counts[1]),
        );
    }
    Ok(())
}

/// Many providers report no token usage. The judge checks any `usage_update` that the agent sends in that
/// case.
async fn no_usage_reported(editor: Editor) -> Outcome {
    editor.new_session().await?.turn([report_usage(None), say("Hello")]).await?.require_script_executed()
}

/// The agent may queue or reject a second prompt, or replace the first, but must respond to both.
async fn overlapping_prompts(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let first = session.prompt([say("First"), stall()]).await?;
    first.wait_until("the model stalled", || !first.list_model_requests().is_empty()).await?;
    let second = session.prompt([say("Second")]).await?;
    editor.send_barrier().await;
    first.release_block();
    // Clients should not overlap prompts, so a missing response is only a hazard.
    editor.attribute_timeout_to(&PROMPT_OVERLAP_ANSWERED);
    first.finish().await?;
    second.finish().await?;
    editor.expect(&PROMPT_OVERLAP_ANSWERED, true, "");
    Ok(())
}
