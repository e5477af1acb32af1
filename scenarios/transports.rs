//! Framing on stdio, and process exit.

use std::time::Duration;

use acp_conform::scenario::prelude::*;

/// Real agents take up to 4 s to exit on a busy machine.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);
const UNICODE_TEXT: &str = "日本語 é 🦀 line\u{2028}paragraph\u{2029}end";

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(split_writes: TRANSPORT_READ_SPLIT_WRITES),
        scenario!(coalesced_writes: TRANSPORT_READ_COALESCED_WRITES),
        scenario!(large_message: TRANSPORT_READ_LARGE_MESSAGE),
        scenario!(blank_lines: TRANSPORT_READ_BLANK_LINES).isolated(OffContract),
        scenario!(hard_text: TRANSPORT_TEXT_INTACT).scripted(),
        scenario!(command_reads_stdin: PROCESS_STDIN_PRIVATE).client(Client::None).scripted(),
        scenario!(stdin_closes_when_idle: PROCESS_EXITS_ON_EOF, PROCESS_NO_ORPHANS).isolated(Process),
        scenario!(stdin_closes_mid_command: PROCESS_EXITS_ON_EOF, PROCESS_NO_ORPHANS)
            .client(Client::None)
            .isolated(Process)
            .scripted(),
        scenario!(terminated: PROCESS_NO_ORPHANS).client(Client::ReadOnly).isolated(Process),
    ]
}

async fn split_writes(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    editor.attribute_timeout_to(&TRANSPORT_READ_SPLIT_WRITES);
    editor.split_next_request();
    let turn = run_turn_with_suffix(&session, "é", [say("Hello")]).await?;
    turn.expect_accepted(&TRANSPORT_READ_SPLIT_WRITES)?;
    editor.expect(
        &TRANSPORT_READ_SPLIT_WRITES,
        !has_replacement_character(&turn),
        "a UTF-8 character that was split across two writes reached the model as U+FFFD",
    );
    Ok(())
}

/// Runs a turn whose prompt text ends with `suffix`.
async fn run_turn_with_suffix<const N: usize>(
    session: &Session,
    suffix: &str,
    steps: [Step; N],
) -> Outcome<Turn> {
    let turn = session.send_custom_prompt(steps, |mut text| {
        text["text"] = format!("{} {suffix}", text["text"].as_str().unwrap_or_default()).into();
        json!({"prompt": [text]})
    });
    turn.finish().await.map(|()| turn)
}

fn has_replacement_character(turn: &Turn) -> bool {
    turn.list_model_requests()
        .iter()
        .any(|request| request.get_prompt_text(turn.nonce()).contains('\u{fffd}'))
}

async fn coalesced_writes(editor: Editor) -> Outcome {
    editor.attribute_timeout_to(&TRANSPORT_READ_COALESCED_WRITES);
    let [first, second] = editor.start_requests_in_one_write([
        ("_acp-conform/first", json!({})),
        (method::SESSION_NEW, editor.build_session_request().into_params()),
    ]);
    let reply = second.wait_for_reply().await?;
    editor.skip_if_default_session_fails(&reply).await?;
    editor.expect_ok(&TRANSPORT_READ_COALESCED_WRITES, &reply)?;
    editor.wait_for(GRACE_PERIOD, || first.peek_reply()).await;
    Ok(())
}

async fn large_message(editor: Editor) -> Outcome {
    editor.attribute_timeout_to(&TRANSPORT_READ_LARGE_MESSAGE);
    editor
        .send_session_request(
            editor
                .build_session_request()
                .with_param("_meta", json!({"acp-conform/padding": "x".repeat(1 << 20)})),
        )
        .await?;
    editor.expect(&TRANSPORT_READ_LARGE_MESSAGE, true, "");
    Ok(())
}

async fn blank_lines(editor: Editor) -> Outcome {
    editor.attribute_timeout_to(&TRANSPORT_READ_BLANK_LINES);
    editor.send_raw_line("");
    editor.send_raw_line("\r");
    let request = json!({"jsonrpc": "2.0", "id": "crlf", "method": method::SESSION_NEW, "params": editor.build_session_request().into_params()});
    let reply = editor.send_raw_line(format!("{request}\r")).wait_for_reply().await?;
    editor.skip_if_default_session_fails(&reply).await?;
    editor.expect_ok(&TRANSPORT_READ_BLANK_LINES, &reply)
}

/// Sends text in both directions that per-chunk decoding or splitting on Unicode line separators corrupts.
async fn hard_text(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    editor.attribute_timeout_to(&TRANSPORT_TEXT_INTACT);
    let turn =
        run_turn_with_suffix(&session, UNICODE_TEXT, [stream_chunks([UNICODE_TEXT]), say("!")]).await?;
    turn.require_script_executed()?;
    editor.expect(
        &TRANSPORT_TEXT_INTACT,
        turn.model_saw(UNICODE_TEXT),
        format!("no model request contains the prompt text {UNICODE_TEXT:?} unchanged"),
    );
    let message_text = turn.list_updates_since_prompt().said();
    if message_text.contains(turn.marker()) {
        editor.expect(
            &TRANSPORT_TEXT_INTACT,
            message_text.contains(UNICODE_TEXT),
            format!(
                "the `agent_message_chunk` text does not contain the model's output {UNICODE_TEXT:?} unchanged"
            ),
        );
    }
    // Exceeds a pipe buffer, so the agent's internal pipes also split it. The agent may truncate it, but not
    // corrupt it.
    editor.attribute_timeout_to(&TRANSPORT_READ_LARGE_MESSAGE);
    let long_turn = run_turn_with_suffix(&session, &"語".repeat(25_000), [say("Long")]).await?;
    editor.expect(
        &TRANSPORT_READ_SPLIT_WRITES,
        !has_replacement_character(&long_turn),
        "a prompt of 25000 three-byte characters reached the model with U+FFFD in it",
    );
    Ok(())
}

/// The command only prints the inode of its stdin, since reading it would race with the agent.
async fn command_reads_stdin(editor: Editor) -> Outcome {
    let Some(inode) = editor.stdin_inode() else {
        return skip_scenario("the inode of the agent's stdin pipe is not available on this system");
    };
    let session = editor.new_session().await?;
    let output_path = editor.new_path();
    let turn = session
        .turn([editor.create_shell_script(&format!("ls -iL /dev/stdin > {}\n", quote_path(&output_path)))?])
        .await?;
    turn.require_script_executed()?;
    let Ok(listing) = std::fs::read_to_string(output_path) else {
        return skip_scenario("the agent did not run the command");
    };
    let is_shared = listing.split_whitespace().next() == Some(&inode.to_string());
    editor.expect(
        &PROCESS_STDIN_PRIVATE,
        !is_shared,
        "the command inherited the agent's stdin, which is the protocol pipe",
    );
    Ok(())
}

async fn stdin_closes_when_idle(editor: Editor) -> Outcome {
    open_session_with_mcp_server(&editor).await?;
    expect_exit_on_eof(&editor).await
}

async fn stdin_closes_mid_command(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let command = editor.create_slow_command()?;
    session.prompt([command.to_step(), stall()]).await?.wait_until_running(&command).await?;
    expect_exit_on_eof(&editor).await
}

/// Editors signal only the process that they started, which may be a launcher such as `npx`.
async fn terminated(editor: Editor) -> Outcome {
    open_session_with_mcp_server(&editor).await?;
    if !editor.terminate_agent(EXIT_TIMEOUT).await {
        return skip_scenario(format!(
            "the agent was still running {} s after SIGTERM",
            EXIT_TIMEOUT.as_secs()
        ));
    }
    expect_no_orphans(&editor, "SIGTERM").await
}

async fn open_session_with_mcp_server(editor: &Editor) -> Outcome {
    let probe = editor.create_stdio_probe(Duration::ZERO).ok();
    if editor.send_session_request(editor.build_session_request().with_mcp_servers(&probe)).await?.is_ok() {
        editor.wait_for_late_messages().await;
    }
    Ok(())
}

async fn expect_exit_on_eof(editor: &Editor) -> Outcome {
    let has_exited = editor.close_stdin_and_wait(EXIT_TIMEOUT).await;
    editor.set_evidence([]);
    editor.expect(
        &PROCESS_EXITS_ON_EOF,
        has_exited,
        format!("the agent was still running {} s after its stdin closed", EXIT_TIMEOUT.as_secs()),
    );
    if has_exited { expect_no_orphans(editor, "its stdin closed").await } else { Ok(()) }
}

async fn expect_no_orphans(editor: &Editor, cause: &str) -> Outcome {
    let is_clean = editor.wait_until(EXIT_TIMEOUT / 2, || editor.list_process_names().is_empty()).await;
    let mut orphans = editor.list_process_names();
    orphans.sort();
    editor.set_evidence([]);
    editor.expect(
        &PROCESS_NO_ORPHANS,
        is_clean,
        format!("the agent exited after {cause}, and left {} running", orphans.join(", ")),
    );
    Ok(())
}
