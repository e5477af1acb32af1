//! Running commands, with and without the terminal capability.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(short_command: TERMINAL_OUTPUT_TO_MODEL, TERMINAL_CREATE_PROGRAM, TERMINAL_RELEASE_ALWAYS, PERMISSION_ONLY_SCRIPTED, TERMINAL_EMBED_BEFORE_RELEASE),
        scenario!(failing_command: TERMINAL_OUTPUT_TO_MODEL, TERMINAL_RELEASE_ALWAYS).scripted(),
        scenario!(killed_by_a_signal: TERMINAL_EXIT_NULLABLE_FIELDS).scripted(),
        scenario!(create_fails: TERMINAL_ERROR_SURVIVED).scripted(),
        scenario!(output_fails: TERMINAL_RELEASE_ALWAYS).scripted(),
        scenario!(no_terminal: TERMINAL_NEEDS_CAPABILITY, INIT_CLIENT_CAPABILITIES_ANY_COMBINATION, TRANSPORT_STDOUT_ONLY_ACP).client(Client::None),
        scenario!(terminal_false: TERMINAL_NEEDS_CAPABILITY).client(Client::ReadOnly),
        scenario!(noisy_failing_command: TRANSPORT_STDOUT_ONLY_ACP, TRANSPORT_UTF8).client(Client::None).scripted(),
        scenario!(long_output_of_emoji: TRANSPORT_UTF8, TRANSPORT_JSON_PORTABLE).client(Client::None).scripted().slow(),
    ]
}

async fn short_command(editor: Editor) -> Outcome {
    let file = editor.file()?;
    expect_output_and_release(
        &editor,
        run(format!("cat {} | tr -d ' '", quote_path(&file.path))),
        &file.marker,
    )
    .await
}

async fn failing_command(editor: Editor) -> Outcome {
    let marker = editor.create_marker("output");
    expect_output_and_release(
        &editor,
        editor.create_shell_script(&format!("echo {marker}\nexit 3\n"))?,
        &marker,
    )
    .await
}

async fn expect_output_and_release(editor: &Editor, command: Step, output: &str) -> Outcome {
    let session = editor.new_session().await?;
    let turn = session.turn([command]).await?;
    if editor.created_terminal_count() > 0 {
        editor.expect(&PERMISSION_ONLY_SCRIPTED, true, "");
        session.require_terminals_released(&TERMINAL_RELEASE_ALWAYS).await?;
    }
    turn.require_script_executed()?;
    if !turn.list_tool_results().is_empty() {
        turn.reply()?.set_as_evidence(editor);
        editor.expect(
            &TERMINAL_OUTPUT_TO_MODEL,
            turn.model_saw(output),
            "no model request contains the command's output",
        );
    }
    Ok(())
}

/// Runs a turn with a command, and skips the scenario unless the agent sends `terminal/create`.
async fn run_terminal_turn(editor: &Editor, rule: &'static Rule) -> Outcome<(Session, Turn)> {
    let session = editor.new_session().await?;
    editor.attribute_timeout_to(rule);
    let turn = session.turn([run_with_output_file("echo ran", &editor.new_path())]).await?;
    turn.require_script_executed()?;
    if turn.calls(method::TERMINAL_CREATE).is_empty() {
        skip_scenario("the model requested a command, and the agent sent no `terminal/create`")
    } else {
        Ok((session, turn))
    }
}

async fn killed_by_a_signal(editor: Editor) -> Outcome {
    let status = json!({"exitCode": null, "signal": "SIGKILL"});
    editor.answer(
        method::TERMINAL_OUTPUT,
        Answer::Result(json!({"output": "the end of it", "truncated": true, "exitStatus": status})),
    );
    editor.answer(method::TERMINAL_WAIT_FOR_EXIT, Answer::Result(status));
    let (_, turn) = run_terminal_turn(&editor, &TERMINAL_EXIT_NULLABLE_FIELDS).await?;
    turn.expect_accepted(&TERMINAL_EXIT_NULLABLE_FIELDS)
}

async fn create_fails(editor: Editor) -> Outcome {
    editor.answer(
        method::TERMINAL_CREATE,
        Answer::Error(error_code::INTERNAL_ERROR, "No terminal could be opened"),
    );
    run_terminal_turn(&editor, &TERMINAL_ERROR_SURVIVED).await?;
    editor.expect(&TERMINAL_ERROR_SURVIVED, true, "");
    Ok(())
}

async fn output_fails(editor: Editor) -> Outcome {
    editor.answer(method::TERMINAL_OUTPUT, Answer::Error(error_code::INTERNAL_ERROR, "The output is lost"));
    let (session, _) = run_terminal_turn(&editor, &TERMINAL_ERROR_SURVIVED).await?;
    session.require_terminals_released(&TERMINAL_RELEASE_ALWAYS).await
}

/// The judge reports requests that need a missing capability. This scenario records that the rule was
/// exercised.
async fn no_terminal(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let output_path = editor.new_path();
    let turn = session.turn([run_with_output_file("echo ran", &output_path)]).await?;
    editor.require_scripted_model()?;
    let has_failed = turn.require_script_executed().is_err() || turn.has_failed_call();
    if !turn.had_tools_in_smoke_test() {
        turn.require_script_executed()?;
    } else if output_path.exists() || has_failed {
        editor.expect(
            &INIT_CLIENT_CAPABILITIES_ANY_COMBINATION,
            output_path.exists(),
            "the agent could not run a command when the client lacked the `terminal` capability",
        );
    }
    editor.expect(&TERMINAL_NEEDS_CAPABILITY, true, "");
    Ok(())
}

async fn terminal_false(editor: Editor) -> Outcome {
    no_terminal(editor).await
}

/// The command writes long output with invalid UTF-8 and ANSI escapes, and uses both stdout and stderr.
async fn noisy_failing_command(editor: Editor) -> Outcome {
    let lines = "printf '\\033[31mred\\033[0m \\377\\376\\n'\necho oops >&2\nyes 'one more line' | head -n 5000\nexit 1\n";
    editor.new_session().await?.turn([editor.create_shell_script(lines)?]).await?.require_script_executed()
}

/// Two outputs consist of surrogate pairs, one offset by a code unit at each end, so truncation at any length
/// splits a pair in one of them. The final `sleep` gives an agent that streams output time to send the last
/// part.
async fn long_output_of_emoji(editor: Editor) -> Outcome {
    for padding in ["", "x"] {
        let command = editor.create_shell_script(&format!(
            "printf '{padding}'\nyes 🦀 | head -n 40000 | tr -d '\\n'\necho '{padding}'\nsleep 1\n"
        ))?;
        editor.new_session().await?.turn([command]).await?.require_script_executed()?;
    }
    Ok(())
}
