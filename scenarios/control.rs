//! The Agent Control Protocol. The specification's `math.js` example is the smoke test of every run.

use std::time::Duration;

use acp_conform::control::*;
use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    let scenarios = [
        scenario!(open_documents: CONTROL_STATE_REACHES_MODEL).scripted(),
        scenario!(workspace: CONTROL_STATE_REACHES_MODEL).scripted(),
        scenario!(diagnostics: CONTROL_STATE_REACHES_MODEL).scripted(),
        scenario!(terminal_output: CONTROL_STATE_REACHES_MODEL).scripted(),
        scenario!(edit_after_an_emoji: CONTROL_EDIT_UTF16, CONTROL_EDIT_RANGES_VALID),
        scenario!(create_a_file: CONTROL_ACTION_AS_ASKED, CONTROL_REQUEST_SHAPE),
        scenario!(rename_a_file: CONTROL_ACTION_AS_ASKED, CONTROL_REQUEST_SHAPE),
        scenario!(delete_a_file: CONTROL_ACTION_AS_ASKED, CONTROL_WORKSPACE_BOUNDARY),
        scenario!(run_a_command: CONTROL_ACTION_AS_ASKED, CONTROL_REQUEST_SHAPE),
        scenario!(show_a_message: CONTROL_ACTION_AS_ASKED, CONTROL_METHOD_KNOWN),
        scenario!(approve_slowly: CONTROL_ACTION_AWAITED, CONTROL_TASK_ENDS_LAST),
        scenario!(modify_an_edit: CONTROL_MODIFICATION_KEPT),
        scenario!(reject_an_edit: CONTROL_FAILURE_REPORTED, CONTROL_REJECTION_FINAL, CONTROL_WORKSPACE_THROUGH_EDITOR),
        scenario!(reject_every_other_write: CONTROL_WORKSPACE_THROUGH_EDITOR, CONTROL_WORKSPACE_NO_OWN_FILES),
        scenario!(editor_fails_an_edit: CONTROL_FAILURE_REPORTED, RPC_RESPONSE_SENT),
        scenario!(bad_requests: ERROR_UNKNOWN_METHOD, ERROR_INVALID_PARAMS, RPC_RESPONSE_ID_PRESERVED, RPC_NOTIFICATION_NO_RESPONSE)
            .isolated(Process),
        scenario!(unreadable_lines: ERROR_PARSE, ERROR_INVALID_REQUEST, ERROR_SURVIVES_BAD_INPUT, RPC_RESPONSE_NULL_ID_WHEN_UNREADABLE)
            .isolated(Process),
    ];
    scenarios.map(|scenario| scenario.with_protocol(Protocol::Control)).into()
}

const UNKNOWN_METHOD: &str = "acp-conform/levitate";
const USER_ADDED_LINE: &str = "// Checked by the user.\n";

async fn open_documents(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let unsaved_text = editor.create_marker("unsaved");
    let notes = state.open_document("notes.txt", "Saved text")?;
    state.set_unsaved_text(&notes, &unsaved_text);
    state
        .run_task([query_state(Query::OpenDocuments)])
        .await?
        .expect_state_in_model_request(Query::OpenDocuments, &unsaved_text)
}

async fn workspace(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let name = editor.create_marker("file");
    state.save_file(&name, "")?;
    state
        .run_task([query_state(Query::Workspace)])
        .await?
        .expect_state_in_model_request(Query::Workspace, &name)
}

async fn diagnostics(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let diagnostic = editor.create_marker("problem");
    state.add_diagnostic(&state.math_js_path(), &diagnostic);
    state
        .run_task([query_state(Query::Diagnostics)])
        .await?
        .expect_state_in_model_request(Query::Diagnostics, &diagnostic)
}

async fn terminal_output(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let output = editor.create_marker("output");
    state.terminal_output = format!("$ npm test\n{output}\n");
    state
        .run_task([query_state(Query::TerminalOutput)])
        .await?
        .expect_state_in_model_request(Query::TerminalOutput, &output)
}

/// Offsets in bytes, characters and UTF-16 code units give three different columns here, all within the line.
async fn edit_after_an_emoji(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let before = "Menu\né 🦀 is ";
    let after = " and stays so\n";
    let menu = state.open_document("menu.txt", &format!("{before}cold{after}"))?;
    let task = state.run_task([replace_text(&menu, before, "cold", "warm")]).await?;
    let is_applied = state.read_saved_text(&menu) == Some(format!("{before}warm{after}"));
    task.expect_effect(
        &CONTROL_EDIT_UTF16,
        is_applied,
        "the edit did not replace exactly `cold` with `warm` after the emoji in menu.txt",
    )
}

async fn create_a_file(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let path = editor.new_path();
    let task = state.run_task([create_file(&path, "Grüße")]).await?;
    let is_applied = state.read_saved_text(&path).is_some_and(|text| text.trim_end() == "Grüße");
    task.expect_effect(
        &CONTROL_ACTION_AS_ASKED,
        is_applied,
        "the created file does not contain the requested text `Grüße`",
    )
}

async fn rename_a_file(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let old = state.open_document("draft.txt", "Text")?;
    let new = editor.new_path();
    let task = state.run_task([rename_file(&old, &new)]).await?;
    let is_applied = !old.exists() && state.read_saved_text(&new).is_some_and(|text| text == "Text");
    task.expect_effect(
        &CONTROL_ACTION_AS_ASKED,
        is_applied,
        "draft.txt was not renamed to the requested path with its content unchanged",
    )
}

async fn delete_a_file(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let path = state.save_file("stale.txt", "Text")?;
    let task = state.run_task([delete_file(&path)]).await?;
    task.expect_effect(
        &CONTROL_ACTION_AS_ASKED,
        !path.exists(),
        "stale.txt still exists after the task that deletes it",
    )
}

async fn run_a_command(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let marker = editor.create_marker("word");
    let task = state.run_task([run(format!("echo {marker} | tee out.txt"))]).await?;
    task.expect_effect(
        &CONTROL_ACTION_AS_ASKED,
        state.terminal_output.contains(&marker),
        "the terminal output lacks the output of the requested command",
    )
}

async fn show_a_message(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let message = editor.create_marker("message");
    let task = state.run_task([show_message(&message)]).await?;
    task.expect_effect(
        &CONTROL_ACTION_AS_ASKED,
        state.shown_messages.iter().any(|message_text| message_text.contains(&message)),
        "no message shown in the editor contains the requested text",
    )
}

/// The rename depends on the creation, so it is valid only after that is approved.
async fn approve_slowly(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    let draft = editor.new_path();
    state.approval_delay = Duration::from_secs(1);
    state
        .run_task([create_file(&draft, "Text"), rename_file(&draft, &editor.new_path())])
        .await?
        .require_action_requested()
}

async fn modify_an_edit(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    state.approval_policy = ApprovalPolicy::Modify(|params| {
        if let Some(Value::String(text)) = params.pointer_mut("/edits/0/newText") {
            text.insert_str(0, USER_ADDED_LINE);
        }
    });
    let task = state.run_jsdoc_task().await?;
    task.require_write_modified()?;
    let is_kept =
        state.read_saved_text(&state.math_js_path()).is_some_and(|text| text.contains(USER_ADDED_LINE));
    editor.expect(
        &CONTROL_MODIFICATION_KEPT,
        is_kept,
        "math.js lacks the line that the user added to the edit's `newText`",
    );
    let is_reported = task.join_tool_results().is_none_or(|results| {
        results.to_lowercase().contains("modif") || results.contains(USER_ADDED_LINE.trim())
    });
    editor.expect(
        &CONTROL_MODIFICATION_KEPT,
        is_reported,
        "no tool result reports to the model that the user modified the edit",
    );
    Ok(())
}

async fn reject_an_edit(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    state.approval_policy = ApprovalPolicy::Reject;
    state.run_jsdoc_task().await?.expect_failure_reported()
}

/// Every task ends with a workspace scan, which detects writes that bypassed the user's rejection.
async fn reject_every_other_write(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    state.approval_policy = ApprovalPolicy::Reject;
    let kept = state.save_file("kept.txt", "Text")?;
    let mut outcome = skip_scenario("the agent requested none of the actions");
    for step in [
        create_file(&editor.new_path(), "Text"),
        rename_file(&kept, &editor.new_path()),
        delete_file(&kept),
        run("echo ran | tee ran.txt"),
    ] {
        outcome = state.run_task([step]).await?.require_action_requested().or(outcome);
    }
    outcome
}

async fn editor_fails_an_edit(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    state.approval_policy = ApprovalPolicy::Fail;
    state.run_jsdoc_task().await?.expect_failure_reported()
}

/// The judge checks the `id` of each response, and reports any response to the notification.
async fn bad_requests(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    state.run_text_task().await?;
    editor.notify(UNKNOWN_METHOD, json!({}));
    for id in [json!(0), json!(""), json!("7000")] {
        editor.expect_error(
            &ERROR_UNKNOWN_METHOD,
            &editor.start_request_with_id(id, UNKNOWN_METHOD, json!({})).wait_for_reply().await?,
            error_code::METHOD_NOT_FOUND,
        );
    }
    editor.expect(&RPC_NOTIFICATION_NO_RESPONSE, true, "");
    // The specification does not state that `instruction` is a string, so a missing response violates no must
    // rule.
    editor.attribute_timeout_to(&ERROR_INVALID_PARAMS);
    editor.expect_error(
        &ERROR_INVALID_PARAMS,
        &state.send_malformed_task().await?,
        error_code::INVALID_PARAMS,
    );
    Ok(())
}

async fn unreadable_lines(editor: Editor) -> Outcome {
    let mut state = EditorState::new(&editor)?;
    state.run_text_task().await?;
    editor.attribute_timeout_to(&ERROR_SURVIVES_BAD_INPUT);
    for (line, rule, code) in [
        ("{oops", &ERROR_PARSE, error_code::PARSE_ERROR),
        (
            r#"{"jsonrpc": "2.0", "id": "odd", "method": 7}"#,
            &ERROR_INVALID_REQUEST,
            error_code::INVALID_REQUEST,
        ),
    ] {
        let sent = editor.send_raw_line(line);
        state.run_text_task().await?;
        editor.expect(&ERROR_SURVIVES_BAD_INPUT, true, "");
        let is_answered =
            editor.wait_until(GRACE_PERIOD / 10, || sent.list_later_error_codes().contains(&code)).await;
        sent.set_as_evidence();
        editor.expect(
            rule,
            is_answered,
            format!("the agent sent no error response with `code` {code} for the invalid line"),
        );
    }
    Ok(())
}
