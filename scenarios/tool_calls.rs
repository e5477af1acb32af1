//! How tool calls are reported.

use std::path::Path;

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(read_write_run: TOOL_REPORTED, TOOL_CREATE_ONCE, TOOL_UPDATE_KNOWN_ID, TOOL_KIND_FITTING, TOOL_STATUS_TRUTHFUL, TOOL_STATUS_FINAL, TOOL_ID_UNIQUE),
        scenario!(missing_file: TOOL_STATUS_TRUTHFUL),
        scenario!(relative_read: TOOL_LOCATION_PATH_ABSOLUTE, TOOL_LOCATION_TRUTHFUL, FS_READ_PATH_ABSOLUTE),
        scenario!(parallel_calls: TOOL_ID_UNIQUE, TOOL_STATUS_FINAL, PROMPT_TOOL_RESULT_TO_MODEL, RPC_REQUEST_ID_UNIQUE_IN_FLIGHT).scripted(),
        scenario!(overwrite_shows_a_diff: TOOL_DIFF_TRUTHFUL, TOOL_DIFF_PATH_ABSOLUTE, TOOL_DIFF_PATCH_PROVIDED).scripted(),
        scenario!(slow_command: TOOL_STATUS_IN_PROGRESS).scripted(),
        scenario!(cancel_a_call: TOOL_CANCEL_CONFIRMED, TOOL_CANCEL_REST_CONTINUES, TOOL_CANCEL_WITHDRAWN_WHEN_FINAL).scripted(),
        scenario!(cancel_a_terminal: DISPLAY_TERMINAL_CANCEL_CONFIRMED, TOOL_CANCEL_REST_CONTINUES, DISPLAY_TERMINAL_CANCEL_WITHDRAWN_ON_EXIT).scripted(),
        scenario!(cancel_unknown_items: TOOL_CANCEL_INVALID_REJECTED, DISPLAY_TERMINAL_CANCEL_INVALID_REJECTED).isolated(OffContract),
    ]
}

/// Calls each tool in a separate turn of one session.
async fn read_write_run(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    let written_path = editor.new_path();
    let command_output_path = editor.new_path();
    let calls: [(_, &[_], _); 3] = [
        // Some agents read by running a command.
        (read(&file), &["read", "execute", "search", "fetch"], None),
        (write(&written_path, "text\n"), &["edit"], Some(&written_path)),
        (run_with_output_file("echo ran", &command_output_path), &["execute"], Some(&command_output_path)),
    ];
    let mut outcome = Ok(());
    for (step, kinds, output_path) in calls {
        let turn = session.turn([step]).await?;
        if turn.require_script_executed().is_err() {
            outcome = turn.require_script_executed();
            continue;
        }
        editor.wait_until(GRACE_PERIOD / 3, || !turn.tool_calls().is_empty()).await;
        editor.expect(
            &TOOL_REPORTED,
            !turn.tool_calls().is_empty(),
            "the model called a tool, and the agent sent no `tool_call` or `tool_call_update`",
        );
        let Some(call) = turn.tool_calls().pop() else { continue };
        editor.set_evidence([call.seq]);
        if let Some(kind) = call.fields["kind"].as_str().filter(|kind| is_tool_kind(kind)) {
            editor.expect(
                &TOOL_KIND_FITTING,
                kind == "other" || kinds.contains(&kind),
                format!("the tool call has `kind` `{kind}`: expected `{}`", kinds[0]),
            );
        }
        if output_path.map_or(turn.model_saw(&file.marker), |output_path| output_path.exists()) {
            editor.expect(
                &TOOL_STATUS_TRUTHFUL,
                call.fields["status"] != "failed",
                "a successful tool call has `status` `failed`: expected `completed`",
            );
        }
    }
    outcome
}

fn is_tool_kind(kind: &str) -> bool {
    ["read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode", "other"]
        .contains(&kind)
}

async fn missing_file(editor: Editor) -> Outcome {
    let turn = editor.new_session().await?.turn([read(editor.new_path())]).await?;
    turn.require_script_executed()?;
    // A command with a nonzero exit code did run, so its tool call may be `completed`.
    if turn.lacks_read_tool() {
        return skip_scenario("the agent has no read tool, so the model read the file with a command");
    }
    let Some(call) = turn.tool_calls().pop() else {
        return skip_scenario("the agent reported no tool call for the read");
    };
    editor.set_evidence([call.seq]);
    editor.expect(
        &TOOL_STATUS_TRUTHFUL,
        call.fields["status"] != "completed",
        "the tool call that read a missing file has `status` `completed`: expected `failed`",
    );
    Ok(())
}

async fn relative_read(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    let turn = session.turn([read(file.file_name())]).await?;
    turn.require_script_executed()?;
    for call in turn.tool_calls().iter().filter(|_| turn.model_saw(&file.marker)) {
        let paths =
            get_items(&call.fields["locations"]).iter().filter_map(|location| location["path"].as_str());
        for path in paths.filter(|path| Path::new(path).is_absolute()) {
            editor.set_evidence([call.seq]);
            editor.expect(
                &TOOL_LOCATION_TRUTHFUL,
                Path::new(path).exists(),
                format!("the tool call's `locations` has the `path` {path}, which does not exist"),
            );
        }
    }
    Ok(())
}

async fn parallel_calls(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let files = [editor.file()?, editor.file()?, editor.file()?];
    let turn = session.turn([together(files.iter().map(read))]).await?;
    turn.require_script_executed()?;
    let result_count = files.iter().filter(|file| turn.model_saw(&file.marker)).count();
    if result_count > 0 {
        editor.expect(
            &PROMPT_TOOL_RESULT_TO_MODEL,
            result_count == files.len(),
            format!("the model received {result_count} of 3 parallel tool results"),
        );
    }
    // Version 2 has no update that only creates, but each call is completed once.
    let is_unique_per_call = |update: &Value| {
        if editor.has_feature(Feature::Upserts) {
            update["status"] == "completed"
        } else {
            update["sessionUpdate"] == "tool_call"
        }
    };
    let call_count =
        turn.tool_calls().iter().flat_map(|call| call.history.clone()).filter(is_unique_per_call).count();
    if call_count == files.len() {
        editor.expect(
            &TOOL_ID_UNIQUE,
            turn.tool_calls().len() == call_count,
            format!(
                "{call_count} parallel tool calls have {} distinct `toolCallId` values",
                turn.tool_calls().len()
            ),
        );
    }
    // Two parallel writes, each with a permission request, for the judge to check.
    let writes = [editor.new_path(), editor.new_path()].map(|path| write(path, "text\n"));
    session.turn([together(writes)]).await.map(drop)
}

async fn overwrite_shows_a_diff(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    let new_text = editor.create_marker("fresh");
    let turn = session.turn([read(&file), write(&file, &format!("{new_text}\n"))]).await?;
    turn.require_script_executed()?;
    if !std::fs::read_to_string(&file).is_ok_and(|text| text.contains(&new_text)) {
        return skip_scenario("the model's write did not change the file");
    }
    let Some(call) = turn.tool_calls().pop() else {
        return skip_scenario("the agent reported no tool call for the write");
    };
    let diff = call
        .history
        .iter()
        .flat_map(|update| get_items(&update["content"]))
        .rfind(|target| target["type"] == "diff");
    let Some(diff) = diff.filter(|diff| diff["newText"].is_string() || diff["changes"].is_array()) else {
        return skip_scenario("the last tool call has no diff with `newText` or `changes`");
    };
    editor.set_evidence([call.seq]);
    if editor.has_feature(Feature::StructuredDiffs) {
        let is_listed = get_items(&diff["changes"])
            .iter()
            .any(|change| change["operation"] == "modify" && change["path"] == json!(file.path));
        let patch = diff["patch"]["text"].as_str();
        editor.expect(
            &TOOL_DIFF_TRUTHFUL,
            is_listed,
            format!(
                "the diff's `changes` has no entry with `operation` `modify` and `path` {}",
                file.path.display()
            ),
        );
        editor.expect(
            &TOOL_DIFF_TRUTHFUL,
            patch.is_none_or(|text| text.contains(&file.marker) && text.contains(&new_text)),
            format!(
                "`patch.text` of the diff for {} lacks the file's {} text",
                file.path.display(),
                if patch.is_some_and(|text| text.contains(&file.marker)) { "new" } else { "old" }
            ),
        );
        editor.expect(
            &TOOL_DIFF_PATCH_PROVIDED,
            patch.is_some(),
            format!("the diff for the text file {} has no `patch.text`", file.path.display()),
        );
        return Ok(());
    }
    let field_contains =
        |key: &str, text: &str| diff[key].as_str().is_some_and(|content| content.contains(text));
    let has_old_text = field_contains("oldText", &file.marker);
    let (field, version) = if has_old_text { ("newText", "new") } else { ("oldText", "old") };
    editor.expect(
        &TOOL_DIFF_TRUTHFUL,
        has_old_text && field_contains("newText", &new_text),
        format!("`{field}` of the diff for {} lacks the file's {version} text", file.path.display()),
    );
    if let Some(path) = diff["path"].as_str().map(Path::new).filter(|path| path.is_absolute()) {
        editor.expect(
            &TOOL_DIFF_TRUTHFUL,
            path.exists(),
            format!("the diff's `path` {} does not exist: expected {}", path.display(), file.path.display()),
        );
    }
    Ok(())
}

async fn slow_command(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let command = editor.create_slow_command()?;
    let turn = session.prompt([command.to_step(), stall()]).await?;
    turn.wait_until_running(&command).await?;
    let is_running = editor
        .wait_until(GRACE_PERIOD / 2, || {
            turn.tool_calls().iter().any(|call| call.fields["status"] == "in_progress")
        })
        .await;
    if let Some(call) = turn.tool_calls().pop() {
        editor.set_evidence([call.seq]);
        editor.expect(
            &TOOL_STATUS_IN_PROGRESS,
            is_running,
            "no tool call has `status` `in_progress` while the command is running",
        );
    }
    turn.release_block();
    turn.finish().await
}

/// A cancellable resource of a running command: its tool call or its terminal.
struct CancelTarget {
    method: &'static str,
    update_kind: &'static str,
    id_field: &'static str,
    has_ended: fn(&Value) -> bool,
    confirmation_rule: &'static Rule,
    rejection_rule: &'static Rule,
}

static TOOL_CALL_TARGET: CancelTarget = CancelTarget {
    method: method::TOOL_CALL_CANCEL,
    update_kind: "tool_call_update",
    id_field: "toolCallId",
    has_ended: |update| ["cancelled", "completed", "failed"].iter().any(|status| update["status"] == *status),
    confirmation_rule: &TOOL_CANCEL_CONFIRMED,
    rejection_rule: &TOOL_CANCEL_INVALID_REJECTED,
};

static TERMINAL_TARGET: CancelTarget = CancelTarget {
    method: method::TERMINAL_CANCEL,
    update_kind: "terminal_update",
    id_field: "terminalId",
    has_ended: |update| update["exitStatus"].is_object(),
    confirmation_rule: &DISPLAY_TERMINAL_CANCEL_CONFIRMED,
    rejection_rule: &DISPLAY_TERMINAL_CANCEL_INVALID_REJECTED,
};

async fn cancel_a_call(editor: Editor) -> Outcome {
    cancel_target(&editor, &TOOL_CALL_TARGET).await
}

async fn cancel_a_terminal(editor: Editor) -> Outcome {
    cancel_target(&editor, &TERMINAL_TARGET).await
}

async fn cancel_target(editor: &Editor, target: &CancelTarget) -> Outcome {
    let session = editor.new_session().await?;
    let command = editor.create_slow_command()?;
    let turn = session.prompt([command.to_step(), stall(), say("After")]).await?;
    turn.wait_until_running(&command).await?;
    let updates = || {
        turn.list_updates_since_prompt()
            .filter_by_kind(&[target.update_kind])
            .map(|(_, update)| update.clone())
            .collect::<Vec<_>>()
    };
    let capability_update =
        updates().into_iter().rfind(|update| update.get("capabilities").is_some()).unwrap_or_default();
    if !capability_update["capabilities"]["cancel"].is_object() {
        turn.release_block();
        turn.finish().await?;
        return skip_scenario(format!("no `{}` advertises `capabilities.cancel`", target.update_kind));
    }
    let reply =
        session.request(target.method, json!({target.id_field: capability_update[target.id_field]})).await?;
    editor.expect(target.confirmation_rule, reply.is_ok(), reply.describe());
    reply.require_ok()?;
    let has_ended = || {
        updates().iter().any(|update| {
            update[target.id_field] == capability_update[target.id_field] && (target.has_ended)(update)
        })
    };
    editor
        .require_within(
            target.confirmation_rule,
            &format!("no update that confirms `{}`", target.method),
            2 * GRACE_PERIOD,
            has_ended,
        )
        .await?;
    turn.release_block();
    turn.finish().await?;
    editor.expect(
        &TOOL_CANCEL_REST_CONTINUES,
        !turn.ended_with("cancelled"),
        format!(
            "`{}` ended the turn with `stopReason` `cancelled`: expected the turn to continue",
            target.method
        ),
    );
    Ok(())
}

async fn cancel_unknown_items(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    for target in [&TOOL_CALL_TARGET, &TERMINAL_TARGET] {
        let reply = session.send_invalid(target.method, json!({target.id_field: "never-reported"})).await?;
        if reply.error_code() != Some(error_code::METHOD_NOT_FOUND) {
            editor.expect_error(target.rejection_rule, &reply, error_code::INVALID_PARAMS);
        }
    }
    Ok(())
}
