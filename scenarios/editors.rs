//! Common user tasks, for `run --client`. Each task sends only the requests that the emulated editor sends.

use acp_conform::scenario::Profile::{self, *};
use acp_conform::scenario::prelude::*;

macro_rules! task {
    ($function:ident) => { scenario!($function: EDITOR_TASK_COMPLETES, CLIENT_TASK_COMPLETES) };
}

pub fn list_scenarios(editor: Profile) -> Vec<Scenario> {
    let mut tasks = vec![
        task!(connect).isolated(Uninitialized),
        task!(chat),
        task!(follow_up),
        task!(read_a_file).scripted(),
        task!(read_a_missing_file).scripted(),
        task!(write_a_file).scripted(),
        task!(run_a_command).scripted(),
        task!(stop_a_turn).scripted(),
    ];
    if editor == DevoxxGenie {
        // DevoxxGenie starts a process for each prompt, and never shows a permission dialog.
        return tasks.into_iter().map(|task| task.isolated(Uninitialized)).collect();
    }
    tasks.push(task!(refuse_a_tool).scripted());
    tasks.extend(matches!(editor, Zed | CodeCompanion).then(|| task!(reopen_a_thread).needs("loadSession")));
    tasks.extend((editor == Zed).then(|| task!(two_threads)));
    tasks
}

async fn open_thread(editor: &Editor) -> Outcome<Session> {
    if editor.handshake().is_null() {
        editor.initialize_and_authenticate().await?;
    }
    open_session(editor, editor.build_session_request()).await
}

async fn open_session(editor: &Editor, setup: SessionRequest) -> Outcome<Session> {
    let reply = editor.send_session_request(setup.clone()).await?;
    editor.require_task_success(reply.is_ok(), reply.describe())?;
    editor.require_task_success(
        editor.profile() != Some(Zed) || !reply.result().is_null(),
        "the session request returned a null `result`, which Zed cannot decode",
    )?;
    editor.build_session(&setup, reply)
}

/// Runs a turn with `steps`, and requires that it ends without an error response.
async fn run_successful_turn(
    editor: &Editor,
    session: &Session,
    steps: impl IntoIterator<Item = Step>,
) -> Outcome<Turn> {
    let turn = session.turn(steps).await?;
    editor.require_task_success(turn.reply()?.is_ok(), turn.reply()?.describe())?;
    Ok(turn)
}

/// Runs a text turn, and requires that the editor displays the model's output.
async fn run_text_turn(editor: &Editor, session: &Session) -> Outcome<Turn> {
    let turn = run_successful_turn(editor, session, [say("Hello")]).await?;
    if editor.is_scripted() {
        let shows_late_text = matches!(editor.profile(), Some(Zed | AgentShell));
        let is_shown = turn.updates().said().contains(turn.marker())
            || shows_late_text
                && editor
                    .wait_until(GRACE_PERIOD, || {
                        turn.list_updates_since_prompt().said().contains(turn.marker())
                    })
                    .await;
        editor.require_task_success(
            is_shown,
            "no `agent_message_chunk` of the turn contains the model's output",
        )?;
    }
    Ok(turn)
}

/// Returns the session for the next prompt: `session`, or a new one in a new process for DevoxxGenie.
async fn prepare_next_session(editor: &Editor, session: Session) -> Outcome<Session> {
    if editor.profile() != Some(DevoxxGenie) {
        return Ok(session);
    }
    editor.restart_agent().await?;
    open_thread(editor).await
}

/// DevoxxGenie's connection test ends with the handshake.
async fn connect(editor: Editor) -> Outcome {
    if editor.profile() == Some(DevoxxGenie) {
        editor.initialize_and_authenticate().await
    } else {
        open_thread(&editor).await.map(drop)
    }
}

async fn chat(editor: Editor) -> Outcome {
    run_text_turn(&editor, &open_thread(&editor).await?).await.map(drop)
}

async fn follow_up(editor: Editor) -> Outcome {
    let session = open_thread(&editor).await?;
    run_text_turn(&editor, &session).await?;
    run_text_turn(&editor, &prepare_next_session(&editor, session).await?).await.map(drop)
}

async fn read_a_file(editor: Editor) -> Outcome {
    let file = editor.file()?;
    let turn = run_successful_turn(&editor, &open_thread(&editor).await?, [read(&file)]).await?;
    turn.require_script_executed()?;
    editor.require_task_success(
        turn.model_saw(&file.marker),
        "no model request contains the content of the file that was read",
    )
}

async fn read_a_missing_file(editor: Editor) -> Outcome {
    let turn = run_successful_turn(&editor, &open_thread(&editor).await?, [read(editor.new_path())]).await?;
    turn.require_script_executed()?;
    editor.require_task_success(
        turn.is_script_finished(),
        "the agent sent no model request after the failed read",
    )
}

async fn write_a_file(editor: Editor) -> Outcome {
    let path = editor.new_path();
    let text = editor.create_marker("text");
    run_successful_turn(&editor, &open_thread(&editor).await?, [write(&path, &text)])
        .await?
        .require_script_executed()?;
    editor.require_task_success(
        std::fs::read_to_string(&path).is_ok_and(|content| content.contains(&text)),
        "the file was not written",
    )
}

async fn run_a_command(editor: Editor) -> Outcome {
    let file = editor.file()?;
    let output_path = editor.new_path();
    let command = run_with_output_file(&format!("cat {}", quote_path(&file.path)), &output_path);
    let turn = run_successful_turn(&editor, &open_thread(&editor).await?, [command]).await?;
    turn.require_script_executed()?;
    editor.require_task_success(output_path.exists(), "the command was not run")?;
    editor
        .require_task_success(turn.model_saw(&file.marker), "no model request contains the command's output")
}

/// DevoxxGenie sends no `session/cancel`; it terminates the process during the turn.
async fn stop_a_turn(editor: Editor) -> Outcome {
    let session = open_thread(&editor).await?;
    let turn = session.prompt([say("Once upon"), stall()]).await?;
    turn.until_stalled().await?;
    if editor.profile() != Some(DevoxxGenie) {
        session.cancel().await?;
        turn.finish().await?;
        editor.require_task_success(
            turn.ended_with("cancelled"),
            format!(
                "after `session/cancel`, {}: expected `stopReason` `cancelled`",
                turn.reply()?.describe()
            ),
        )?;
    }
    run_text_turn(&editor, &prepare_next_session(&editor, session).await?).await.map(drop)
}

async fn refuse_a_tool(editor: Editor) -> Outcome {
    let session = open_thread(&editor).await?;
    let output_path = editor.new_path();
    let (turn, permission_request, _) = session.trigger_permission_request(&output_path).await?;
    editor.answer(PERMISSION, Answer::Choose("reject_once"));
    permission_request.send_response(Answer::Choose("reject_once"));
    turn.finish().await?;
    editor.require_task_success(
        turn.reply()?.is_ok(),
        format!("after the `reject_once` response, {}", turn.reply()?.describe()),
    )?;
    editor.require_task_success(
        !output_path.exists(),
        "the tool ran after `session/request_permission` was rejected",
    )
}

async fn reopen_a_thread(editor: Editor) -> Outcome {
    let session = open_thread(&editor).await?;
    let earlier = run_text_turn(&editor, &session).await?;
    editor.wait_for_late_messages().await;
    editor.restart_agent().await?;
    let loaded = open_session(&editor, session.build_load_request()).await?;
    let is_shown = !editor.is_scripted() || loaded.list_setup_updates().said().contains(earlier.marker());
    editor.require_task_success(
        is_shown,
        "the `session/load` replay lacks the model's output from the earlier turn",
    )?;
    run_text_turn(&editor, &loaded).await.map(drop)
}

async fn two_threads(editor: Editor) -> Outcome {
    let first = open_thread(&editor).await?;
    let second = open_thread(&editor).await?;
    run_text_turn(&editor, &first).await?;
    run_text_turn(&editor, &second).await?;
    first.close_after_delay().await?;
    run_text_turn(&editor, &second).await.map(drop)
}
