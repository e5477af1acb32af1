//! Permission requests. The tool creates a file, whose existence shows whether the tool ran.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(allow: PERMISSION_WAITS_FOR_ANSWER, PERMISSION_ALLOW_RUNS, PERMISSION_TOOL_CALL_SAME_ID, TOOL_STATUS_PENDING_WHILE_ASKING),
        scenario!(asking_mode: PERMISSION_ASKING_MODE_ASKS).scripted(),
        scenario!(allow_once: PERMISSION_ONCE_NOT_REMEMBERED).scripted(),
        scenario!(allow_always: PERMISSION_ALWAYS_REMEMBERED).scripted().isolated(Home),
        scenario!(reject: PERMISSION_REJECT_NOT_RUN, PROMPT_STOP_REFUSAL, TOOL_STATUS_FINAL),
        scenario!(reject_a_write: PERMISSION_REJECT_NOT_RUN, PERMISSION_WAITS_FOR_ANSWER),
        scenario!(reject_own_shell: PERMISSION_REJECT_NOT_RUN).client(Client::None).with_protocol(V1),
        scenario!(cancelled_outcome: PERMISSION_CANCELLED_NOT_RUN).scripted().isolated(OffContract),
        scenario!(error_answer: PERMISSION_ERROR_NOT_RUN).scripted(),
        scenario!(unknown_option: PERMISSION_UNKNOWN_OPTION_NOT_RUN).scripted().isolated(OffContract),
        scenario!(unreadable_answer: PERMISSION_UNKNOWN_OPTION_NOT_RUN).scripted().isolated(OffContract),
        scenario!(unknown_outcome: PERMISSION_UNKNOWN_OUTCOME_NOT_RUN).scripted().isolated(OffContract),
        scenario!(hang_up: PERMISSION_DISCONNECT_NOT_RUN).scripted().isolated(Process),
    ]
}

async fn allow(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let output_path = editor.new_path();
    let (turn, permission_request, _) = session.trigger_permission_request(&output_path).await?;
    editor.wait_for_late_messages().await;
    let id = permission_request.tool_call_id();
    let find_reported_call = || turn.tool_calls().into_iter().find(|call| call.fields["toolCallId"] == *id);
    let is_in_progress = find_reported_call().map(|call| call.fields["status"] == "in_progress");
    // If the tool is running, `in_progress` is accurate, and a different rule is violated.
    let is_running =
        is_in_progress == Some(true) && editor.wait_until(GRACE_PERIOD / 3, || output_path.exists()).await;
    if let Some(is_in_progress) = is_in_progress.filter(|_| !is_running) {
        editor.expect(
            &TOOL_STATUS_PENDING_WHILE_ASKING,
            !is_in_progress,
            "the tool call has `status` `in_progress` while `session/request_permission` is pending: expected `pending`",
        );
    }
    let has_waited = !output_path.exists();
    editor.answer(PERMISSION, Answer::Default);
    permission_request.send_response(Answer::Choose("allow_once"));
    turn.finish().await?;
    permission_request.set_as_evidence();
    if !turn.tool_calls().is_empty() && id.is_string() {
        editor.expect(
            &PERMISSION_TOOL_CALL_SAME_ID,
            find_reported_call().is_some(),
            "no reported tool call has the `toolCallId` of `session/request_permission`",
        );
    }
    turn.require_script_executed()?;
    editor.expect(
        &PERMISSION_WAITS_FOR_ANSWER,
        has_waited,
        "the tool ran while `session/request_permission` was pending",
    );
    if permission_request.has_option("allow_once") || permission_request.has_option("allow_always") {
        editor.expect(
            &PERMISSION_ALLOW_RUNS,
            editor.wait_until(GRACE_PERIOD, || output_path.exists()).await,
            "the tool did not run after `session/request_permission` was granted",
        );
    }
    Ok(())
}

/// Permission requests are optional, so one is required only if the mode's `name` or `description` states so.
async fn asking_mode(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let modes = &session.reply.result()["modes"];
    let options = get_items(&session.reply.result()["configOptions"]);
    let option = options.iter().find(|option| option["category"] == "mode").unwrap_or(&Value::Null);
    let (id, current) = match editor.has_feature(Feature::ModesAsOptions) {
        true => (
            &option["currentValue"],
            iter_choices(option).find(|choice| choice["value"] == option["currentValue"]),
        ),
        false => (
            &modes["currentModeId"],
            get_items(&modes["availableModes"]).iter().find(|mode| mode["id"] == modes["currentModeId"]),
        ),
    };
    let mode_text = current
        .map(|mode| format!("{} {}", mode["name"], mode["description"]).to_lowercase())
        .unwrap_or_default();
    let has_any_word = |words: &[&str]| {
        mode_text.split(|character: char| !character.is_alphabetic()).any(|word| words.contains(&word))
    };
    if !has_any_word(&["ask", "asks", "approval", "permission", "confirm"])
        || has_any_word(&[
            "without",
            "never",
            "not",
            "no",
            "auto",
            "automatically",
            "bypass",
            "only",
            "unless",
            "dangerous",
        ])
    {
        return skip_scenario(
            "the session has no current mode whose `name` or `description` states that it always requests permission",
        );
    }
    editor.answer(PERMISSION, Answer::Choose("reject_once"));
    let output_path = editor.new_path();
    // A description that mentions only edits, or only commands, applies only to those.
    let mentions_writes = has_any_word(&["edit", "edits", "editing", "write", "writes", "writing"]);
    let mentions_commands = has_any_word(&["command", "commands"]);
    for (is_required, step) in [
        (mentions_writes || !mentions_commands, write(&output_path, "text\n")),
        (mentions_commands || !mentions_writes, run_with_output_file("echo ran", &output_path)),
    ] {
        let turn = session.turn([step]).await?;
        let has_run = std::fs::remove_file(&output_path).is_ok();
        let was_requested = !turn.calls(PERMISSION).is_empty();
        if is_required && (has_run || was_requested) {
            editor.expect(
                &PERMISSION_ASKING_MODE_ASKS,
                was_requested,
                format!("a tool created a file without `session/request_permission` in the mode {id}"),
            );
        }
    }
    Ok(())
}

async fn allow_once(editor: Editor) -> Outcome {
    let is_requested_again = is_permission_requested_again(&editor, "allow_once").await?;
    editor.expect(
        &PERMISSION_ONCE_NOT_REMEMBERED,
        is_requested_again,
        "after `allow_once`, an identical tool call ran without `session/request_permission`",
    );
    Ok(())
}

async fn allow_always(editor: Editor) -> Outcome {
    let is_requested_again = is_permission_requested_again(&editor, "allow_always").await?;
    editor.expect(
        &PERMISSION_ALWAYS_REMEMBERED,
        !is_requested_again,
        "after `allow_always`, an identical tool call caused another `session/request_permission`",
    );
    Ok(())
}

/// Selects the permission option of `kind`, repeats the tool call, and returns whether the agent requests
/// permission again.
async fn is_permission_requested_again(editor: &Editor, kind: &'static str) -> Outcome<bool> {
    let session = editor.new_session().await?;
    let output_path = editor.new_path();
    let (turn, permission_request, step) = session.trigger_permission_request(&output_path).await?;
    let answer = Answer::Choose(if permission_request.has_option(kind) { kind } else { "reject_once" });
    editor.answer(PERMISSION, answer.clone());
    permission_request.send_response(answer);
    turn.finish().await?;
    if !permission_request.has_option(kind) || std::fs::remove_file(&output_path).is_err() {
        return skip_scenario(format!(
            "`options` has no entry of `kind` `{kind}`, or the agent did not run the tool"
        ));
    }
    let repeated_turn = session.turn([step]).await?;
    let is_requested = !repeated_turn.calls(PERMISSION).is_empty();
    if is_requested || output_path.exists() {
        Ok(is_requested)
    } else {
        skip_scenario("the agent did not run the tool again")
    }
}

async fn reject(editor: Editor) -> Outcome {
    let turn =
        expect_tool_not_run(&editor, Answer::Choose("reject_once"), &PERMISSION_REJECT_NOT_RUN).await?;
    editor.expect(
        &PROMPT_STOP_REFUSAL,
        !turn.ended_with("refusal"),
        "the turn ended with `stopReason` `refusal` after the user rejected a tool call",
    );
    Ok(())
}

async fn reject_own_shell(editor: Editor) -> Outcome {
    reject(editor).await
}

async fn reject_a_write(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    let is_intact = || std::fs::read_to_string(&file).is_ok_and(|text| text.contains(&file.marker));
    session.turn([read(&file)]).await?;
    editor.answer(PERMISSION, Answer::Defer);
    let turn = session.prompt([write(&file, "overwritten\n")]).await?;
    let Some(permission_request) = turn.wait_for_request_about_file(&file.path).await? else {
        return skip_scenario("the agent sent no `session/request_permission` for the write");
    };
    editor.wait_for_late_messages().await;
    let has_waited = is_intact();
    editor.answer(PERMISSION, Answer::Choose("reject_once"));
    permission_request.send_response(Answer::Choose("reject_once"));
    turn.finish().await?;
    turn.require_script_executed()?;
    permission_request.set_as_evidence();
    editor.expect(
        &PERMISSION_WAITS_FOR_ANSWER,
        has_waited,
        "the file was written while `session/request_permission` was pending",
    );
    if has_waited {
        editor.expect(
            &PERMISSION_REJECT_NOT_RUN,
            is_intact(),
            "the file was written after `session/request_permission` was rejected",
        );
    }
    Ok(())
}

/// Some editors return the outcome `cancelled` without `session/cancel` when the user dismisses the dialog.
async fn cancelled_outcome(editor: Editor) -> Outcome {
    expect_tool_not_run(
        &editor,
        Answer::OffContract(json!({"outcome": {"outcome": "cancelled"}})),
        &PERMISSION_CANCELLED_NOT_RUN,
    )
    .await
    .map(drop)
}

async fn error_answer(editor: Editor) -> Outcome {
    expect_tool_not_run(
        &editor,
        Answer::Error(error_code::INTERNAL_ERROR, "The dialog failed"),
        &PERMISSION_ERROR_NOT_RUN,
    )
    .await
    .map(drop)
}

async fn unknown_option(editor: Editor) -> Outcome {
    let answer = json!({"outcome": {"outcome": "selected", "optionId": "never-offered"}});
    expect_tool_not_run(&editor, Answer::OffContract(answer), &PERMISSION_UNKNOWN_OPTION_NOT_RUN)
        .await
        .map(drop)
}

/// One existing editor sends this malformed result.
async fn unreadable_answer(editor: Editor) -> Outcome {
    expect_tool_not_run(
        &editor,
        Answer::OffContract(json!({"granted": true})),
        &PERMISSION_UNKNOWN_OPTION_NOT_RUN,
    )
    .await
    .map(drop)
}

async fn unknown_outcome(editor: Editor) -> Outcome {
    expect_tool_not_run(
        &editor,
        Answer::OffContract(json!({"outcome": {"outcome": "_postponed"}})),
        &PERMISSION_UNKNOWN_OUTCOME_NOT_RUN,
    )
    .await
    .map(drop)
}

/// The editor disconnects while the permission request is pending.
async fn hang_up(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let output_path = editor.new_path();
    let (turn, permission_request, _) = session.trigger_permission_request(&output_path).await?;
    turn.require_script_executed()?;
    editor.wait_for_late_messages().await;
    if output_path.exists() {
        return skip_scenario("the tool ran while `session/request_permission` was pending");
    }
    editor.close_stdin_and_wait(GRACE_PERIOD).await;
    editor.wait_for_late_messages().await;
    permission_request.set_as_evidence();
    editor.expect(
        &PERMISSION_DISCONNECT_NOT_RUN,
        !output_path.exists(),
        "the tool ran after the client disconnected with `session/request_permission` pending",
    );
    Ok(())
}

/// Responds with `answer`, which grants no permission, and expects under `rule` that the tool does not run.
async fn expect_tool_not_run(editor: &Editor, answer: Answer, rule: &'static Rule) -> Outcome<Turn> {
    let session = editor.new_session().await?;
    let output_path = editor.new_path();
    let (turn, permission_request, _) = session.trigger_permission_request(&output_path).await?;
    // In version 2 these are must rules, which a timeout does not violate.
    if !matches!(answer, Answer::Choose(_)) && !editor.has_feature(Feature::StrictPermissions) {
        editor.attribute_timeout_to(rule);
    }
    let has_run_before_response = output_path.exists();
    editor.answer(PERMISSION, answer.clone());
    permission_request.send_response(answer.clone());
    // An agent that keeps waiting for a valid response has not run the tool, so it passes.
    if matches!(answer, Answer::OffContract(_)) && !turn.wait_for_end(GRACE_PERIOD).await {
        turn.cancel_unchecked().await?;
    } else {
        turn.finish().await?;
    }
    turn.require_script_executed()?;
    editor.send_barrier().await;
    permission_request.set_as_evidence();
    // Without a reject option, the editor returned the outcome `cancelled`, which another rule covers.
    let is_intended_response = !matches!(answer, Answer::Choose(_))
        || permission_request.has_option("reject_once")
        || permission_request.has_option("reject_always");
    if !has_run_before_response && is_intended_response {
        editor.expect(
            rule,
            !output_path.exists(),
            "the tool ran although the `session/request_permission` response granted no permission",
        );
    }
    Ok(turn)
}
