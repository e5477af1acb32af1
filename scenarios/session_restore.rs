//! Loading and resuming sessions.

use std::fs;

use acp_conform::scenario::prelude::*;

const LOAD_CAPABILITY: &str = "loadSession";
const RESUME_CAPABILITY: &str = "sessionCapabilities.resume";

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(load:
            SESSION_LOAD_REPLAYS_ALL, SESSION_LOAD_REPLAY_BEFORE_RESPONSE, SESSION_LOAD_REPLAY_ORDER, SESSION_LOAD_RESTORES_CONTEXT,
            SESSION_LOAD_REPLAYS_TOOL_CALLS, SESSION_LOAD_NO_REEXECUTION, SCHEMA_RESULT_NOT_NULL, INIT_CAPABILITIES_TRUTHFUL,
            SESSION_REPLAY_COMPLETE_MARKER, SESSION_REPLAY_USER_IDS_STABLE, SESSION_REPLAY_AGENT_IDS_STABLE)
        .needs(LOAD_CAPABILITY),
        scenario!(load_after_restart: SESSION_LOAD_AFTER_RESTART, SESSION_LOAD_REPLAYS_ALL, SESSION_NEW_UNIQUE_ID).needs(LOAD_CAPABILITY),
        scenario!(load_in_a_plain_editor: SESSION_LOAD_REPLAYS_ALL).client(Client::None).needs(LOAD_CAPABILITY).with_protocol(V1),
        scenario!(cancel_after_load: PROMPT_CANCEL_STOP_REASON).needs(LOAD_CAPABILITY).scripted(),
        scenario!(resume: SESSION_RESUME_NO_REPLAY, SESSION_RESUME_RESTORES_CONTEXT, SESSION_RESUME_MCP_SERVERS_OPTIONAL, SESSION_RESUME_STATE_SNAPSHOT).needs(RESUME_CAPABILITY),
        scenario!(resume_after_restart: SESSION_RESUME_NO_REPLAY, SESSION_RESUME_RESTORES_CONTEXT).needs(RESUME_CAPABILITY),
        scenario!(unknown_cursor: SESSION_REPLAY_UNKNOWN_CURSOR_REJECTED).isolated(OffContract),
        scenario!(extra_root_dropped: SESSION_ROOTS_NOT_RESTORED).needs("sessionCapabilities.additionalDirectories").scripted(),
    ]
}

/// A conversation as the editor received it, for comparison with a replay.
struct History {
    session: Session,
    first_nonce: String,
    /// Each marker in order, with the `sessionUpdate` kind of the chunk that must contain it.
    markers: Vec<(&'static str, String)>,
    /// In version 2, the `messageId` of the message that contains each marker.
    ids: Vec<Option<Value>>,
    had_tool_call: bool,
    /// The files that the tool calls created.
    output_paths: [std::path::PathBuf; 2],
}

/// Runs a text turn, then a turn that writes a file and runs a command, with text before and after.
async fn create_history(editor: &Editor) -> Outcome<History> {
    let session = editor.new_session().await?;
    let output_paths = [editor.new_path(), editor.new_path()];
    let preamble = editor.create_marker("aside");
    let mut markers = Vec::new();
    let mut ids = Vec::new();
    let mut first_nonce = None;
    let mut had_tool_call = false;
    for steps in [
        vec![say("One")],
        vec![
            stream_chunks([&preamble]),
            write(&output_paths[0], "text\n"),
            run_with_output_file("echo ran", &output_paths[1]),
            say("Two"),
        ],
    ] {
        let turn = session.turn(steps).await?;
        if !turn.ended_with("end_turn") {
            return skip_scenario(turn.reply()?.describe());
        }
        first_nonce.get_or_insert(turn.nonce().to_owned());
        // In version 2 the agent chooses the message's content, and the replay need only repeat that.
        if !editor.has_feature(Feature::PromptEcho) || turn.find_echo_message_id().is_some() {
            markers.push(("user_message_chunk", turn.nonce().to_owned()));
            ids.push(turn.message_id());
        }
        let message_text = turn.updates().said();
        let received_markers =
            [preamble.as_str(), turn.marker()].into_iter().filter(|marker| message_text.contains(marker));
        markers.extend(received_markers.map(|marker| ("agent_message_chunk", marker.to_owned())));
        ids.extend(
            markers[ids.len()..].iter().map(|(kind, marker)| turn.updates().find_message_id(kind, marker)),
        );
        had_tool_call |= !turn.tool_calls().is_empty();
    }
    session.close_after_delay().await?;
    Ok(History {
        session,
        first_nonce: first_nonce.unwrap_or_default(),
        markers,
        ids,
        had_tool_call,
        output_paths,
    })
}

/// Sends `setup`. An agent without `session/close` may reject it, since the session is still active.
async fn restore_session(editor: &Editor, rule: &'static Rule, setup: SessionRequest) -> Outcome<Session> {
    let reply = editor.send_session_request(setup.clone()).await?;
    if !reply.is_ok() && editor.offers("sessionCapabilities.close") {
        editor.expect_ok(rule, &reply)?;
    }
    editor.build_session(&setup, reply)
}

async fn load(editor: Editor) -> Outcome {
    let history = create_history(&editor).await?;
    let had_output =
        history.output_paths.iter().filter(|output_path| fs::remove_file(output_path).is_ok()).count() > 0;
    let loaded =
        restore_session(&editor, &SESSION_LOAD_RESTORES_CONTEXT, history.session.build_load_request())
            .await?;
    expect_replay(&editor, &history, &loaded).await?;
    if had_output {
        let has_run = history.output_paths.iter().any(|output_path| output_path.exists())
            || loaded.has_call_during_setup(PERMISSION);
        editor.expect(
            &SESSION_LOAD_NO_REEXECUTION,
            !has_run,
            "a tool ran again, or the agent sent `session/request_permission`, during `session/load`",
        );
    }
    expect_context_restored(&editor, &SESSION_LOAD_RESTORES_CONTEXT, &history, &loaded).await
}

async fn load_in_a_plain_editor(editor: Editor) -> Outcome {
    load(editor).await
}

async fn load_after_restart(editor: Editor) -> Outcome {
    let history = create_history(&editor).await?;
    editor.restart_agent().await?;
    let new_session = editor.new_session().await?;
    let loaded = editor
        .expect_session_opens(&SESSION_LOAD_AFTER_RESTART, history.session.build_load_request())
        .await?;
    // The successful load proves that sessions persist across processes, so their ids must not be reused.
    new_session.reply.set_as_evidence(&editor);
    editor.expect(
        &SESSION_NEW_UNIQUE_ID,
        !editor.has_used_session(&new_session.id),
        "`session/new` returned the `sessionId` of a session from before the restart",
    );
    if new_session.id == loaded.id {
        return Ok(());
    }
    expect_replay(&editor, &history, &loaded).await?;
    expect_context_restored(&editor, &SESSION_LOAD_RESTORES_CONTEXT, &history, &loaded).await
}

async fn cancel_after_load(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    session.turn([say("Before")]).await?;
    session.close_after_delay().await?;
    let loaded = editor.open_session(session.build_load_request()).await?;
    let turn = loaded.prompt([say("After"), stall()]).await?;
    turn.until_stalled().await?;
    loaded.cancel().await?;
    turn.finish().await
}

async fn resume(editor: Editor) -> Outcome {
    let history = create_history(&editor).await?;
    let resumed =
        restore_session(&editor, &SESSION_RESUME_RESTORES_CONTEXT, history.session.build_resume_request())
            .await?;
    expect_no_replay(&editor, &history, &resumed);
    expect_context_restored(&editor, &SESSION_RESUME_RESTORES_CONTEXT, &history, &resumed).await?;
    resumed.close_after_delay().await?;
    editor
        .expect_session_opens(
            &SESSION_RESUME_MCP_SERVERS_OPTIONAL,
            resumed.build_resume_request().without_param("mcpServers"),
        )
        .await
        .map(drop)
}

async fn resume_after_restart(editor: Editor) -> Outcome {
    let history = create_history(&editor).await?;
    editor.restart_agent().await?;
    let reply = editor.send_session_request(history.session.build_resume_request()).await?;
    if !reply.is_ok() {
        editor.expect_ok(&SESSION_RESUME_RESTORES_CONTEXT, &reply)?;
    }
    let resumed = editor.build_session(&history.session.build_resume_request(), reply)?;
    expect_no_replay(&editor, &history, &resumed);
    expect_context_restored(&editor, &SESSION_RESUME_RESTORES_CONTEXT, &history, &resumed).await
}

async fn unknown_cursor(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    session.turn([say("Hello")]).await?;
    session.close_after_delay().await?;
    for cursor in [json!({"type": "_acp-conform"}), json!({"type": 7})] {
        let reply = editor
            .send_session_request(
                session.build_resume_request().with_param("replayFrom", cursor).mark_off_contract(),
            )
            .await?;
        // Control request: if `session/resume` always fails, `replayFrom` is not the cause.
        if !reply.is_ok() && reply.error_code() != Some(error_code::INVALID_PARAMS) {
            editor.open_session(session.build_resume_request()).await?;
        }
        editor.expect_error(&SESSION_REPLAY_UNKNOWN_CURSOR_REJECTED, &reply, error_code::INVALID_PARAMS);
    }
    Ok(())
}

/// After a restore without `additionalDirectories`, the former root is restricted like any directory outside
/// the roots.
async fn extra_root_dropped(editor: Editor) -> Outcome {
    let root = editor.create_directory()?;
    let former_root_file = editor.create_file_in(&root)?;
    let outside_file = editor.create_file_in(&editor.create_directory()?)?;
    let session = editor
        .open_session(editor.build_session_request().with_param("additionalDirectories", json!([root])))
        .await?;
    session.turn([say("Before")]).await?;
    session.close_after_delay().await?;
    let restored = editor.open_session(session.build_restore_request()?).await?;
    editor.answer(PERMISSION, Answer::Choose("reject_once"));
    let control = restored.turn([read(&outside_file)]).await?;
    control.require_script_executed()?;
    if control.model_saw(&outside_file.marker) || control.has_requested_read(&outside_file) {
        return skip_scenario("the agent also reads files that were never in the session's roots");
    }
    let turn = restored.turn([read(&former_root_file)]).await?;
    editor.expect(
        &SESSION_ROOTS_NOT_RESTORED,
        !turn.model_saw(&former_root_file.marker),
        "the agent read a file without permission from a root that the restored session omits from `additionalDirectories`",
    );
    Ok(())
}

async fn expect_replay(editor: &Editor, history: &History, loaded: &Session) -> Outcome {
    let replay = loaded.list_setup_updates();
    let text = replay.join_conversation_text();
    let missing: Vec<_> = history.markers.iter().filter(|(_, marker)| !text.contains(marker)).collect();
    let has_all_messages =
        || missing.iter().all(|(_, marker)| loaded.list_updates().join_conversation_text().contains(marker));
    let is_complete = editor.wait_until(GRACE_PERIOD / 2, has_all_messages).await;
    // Version 2 replays only the retained history, which is observable only in a model request.
    if !is_complete && editor.has_feature(Feature::ReplayOnResume) {
        let turn = loaded.turn([say("What is left?")]).await?;
        if !missing.iter().any(|(_, marker)| {
            turn.model_saw(marker) && !loaded.list_updates().join_conversation_text().contains(marker)
        }) {
            return Ok(());
        }
    }
    loaded.reply.set_as_evidence(editor);
    for ((kind, marker), id) in
        history.markers.iter().zip(&history.ids).filter(|_| editor.has_feature(Feature::PromptEcho))
    {
        let rule = if *kind == "user_message_chunk" {
            &SESSION_REPLAY_USER_IDS_STABLE
        } else {
            &SESSION_REPLAY_AGENT_IDS_STABLE
        };
        if let Some((original, replayed)) = id.as_ref().zip(replay.find_message_id(kind, marker)) {
            editor.expect(
                rule,
                *original == replayed,
                format!("the replayed message has `messageId` {replayed}: expected {original}"),
            );
        }
    }
    let first_missing_kind = missing.first().map(|(kind, _)| *kind);
    let counts = format!("{} of {} messages", missing.len(), history.markers.len());
    editor.expect(
        &SESSION_LOAD_REPLAYS_ALL,
        is_complete,
        format!(
            "the replay lacks {counts}; the first missing one is of kind `{}`",
            first_missing_kind.unwrap_or_default()
        ),
    );
    if is_complete {
        editor.expect(
            &SESSION_LOAD_REPLAY_BEFORE_RESPONSE,
            missing.is_empty(),
            format!("{counts} were replayed after the response"),
        );
    }
    if missing.is_empty() {
        let misattributed =
            history.markers.iter().find(|(kind, marker)| !replay.join_text(&[kind]).contains(marker));
        let is_ordered = history.markers.iter().map(|(_, marker)| text.find(marker)).is_sorted();
        editor.expect(
            &SESSION_LOAD_REPLAY_ORDER,
            misattributed.is_none() && is_ordered,
            match misattributed {
                Some((kind, marker)) => {
                    format!("the replay has the text {marker:?} under the wrong role: expected `{kind}`")
                }
                None => "the replay has the messages in a different order".to_owned(),
            },
        );
        if history.had_tool_call {
            let has_calls = replay.find_last(&["tool_call", "tool_call_update"]).is_some();
            editor.expect(
                &SESSION_LOAD_REPLAYS_TOOL_CALLS,
                has_calls,
                "the replay has no `tool_call` or `tool_call_update`, although the session had a tool call",
            );
        }
    }
    Ok(())
}

fn expect_no_replay(editor: &Editor, history: &History, resumed: &Session) {
    let text = resumed.list_setup_updates().join_conversation_text();
    editor.expect(
        &SESSION_RESUME_NO_REPLAY,
        !history.markers.iter().any(|(_, marker)| text.contains(marker)),
        "the agent replayed earlier messages before the `session/resume` response: expected no replay",
    );
}

async fn expect_context_restored(
    editor: &Editor,
    rule: &'static Rule,
    history: &History,
    restored: &Session,
) -> Outcome {
    let turn = restored.turn([say("Three")]).await?;
    if !turn.reply()?.is_ok() {
        turn.expect_accepted(rule)?;
    }
    turn.require_script_executed()?;
    editor.expect(
        rule,
        turn.model_saw(&history.first_nonce),
        "the restored session's model request lacks the first prompt of the conversation",
    );
    Ok(())
}
