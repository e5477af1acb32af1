//! Reading and writing files, with each combination of client capabilities.

use std::fs;

use acp_conform::scenario::prelude::*;

const READ_TEXT_FILE: &str = method::FS_READ_TEXT_FILE;
const WRITE_TEXT_FILE: &str = method::FS_WRITE_TEXT_FILE;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(unsaved_text: FS_READ_USES_CLIENT_CONTENT, FS_READ_LINE_ONE_BASED),
        scenario!(write_text: FS_WRITE_CONTENT_INTACT),
        scenario!(null_write_result: FS_WRITE_EMPTY_RESULT_ACCEPTED).scripted(),
        scenario!(new_file: FS_WRITE_CREATES_NEW_FILE).scripted(),
        scenario!(failing_reads: FS_ERROR_SURVIVED, ERROR_UNKNOWN_CODE_GENERIC).scripted(),
        scenario!(failing_write: FS_ERROR_SURVIVED).scripted(),
        scenario!(no_file_access: FS_READ_NEEDS_CAPABILITY, FS_WRITE_NEEDS_CAPABILITY, INIT_CLIENT_CAPABILITIES_ANY_COMBINATION).client(Client::None),
        scenario!(read_access_only: FS_WRITE_NEEDS_CAPABILITY, INIT_CLIENT_CAPABILITIES_ANY_COMBINATION).client(Client::ReadOnly).with_protocol(V1),
        scenario!(write_access_only: FS_READ_NEEDS_CAPABILITY, INIT_CLIENT_CAPABILITIES_ANY_COMBINATION).client(Client::WriteAndRun).with_protocol(V1),
    ]
}

/// Returns the params of the last `method` request for the file `name`. Skips the scenario if there is none.
fn require_file_request(turn: &Turn, method: &str, name: &str) -> Outcome<Value> {
    turn.require_script_executed()?;
    let call = turn.calls(method).into_iter().rfind(|call| {
        call.params()["path"].as_str().is_some_and(|path| path.starts_with('/') && path.ends_with(name))
    });
    call.map_or_else(
        || skip_scenario(format!("the agent sent no `{method}` with the absolute path of the model's file")),
        |call| Ok(call.params().clone()),
    )
}

async fn unsaved_text(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    let unsaved_marker = editor.create_marker("unsaved");
    editor.set_unsaved_buffer(&file.path, &unsaved_marker);
    let turn = session.turn([read(&file)]).await?;
    require_file_request(&turn, READ_TEXT_FILE, &file.file_name())?;
    if turn.model_saw(&unsaved_marker) || turn.model_saw(&file.marker) {
        editor.expect(
            &FS_READ_USES_CLIENT_CONTENT,
            turn.model_saw(&unsaved_marker),
            "the model received the file's content on disk: expected `content` from the `fs/read_text_file` result",
        );
    }
    Ok(())
}

async fn write_text(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    let text = "first\n\n\tindented \"quoted\" \\ é 日本語\nlast\n";
    let turn = session.turn([read(&file), write(&file, text)]).await?;
    let params = require_file_request(&turn, WRITE_TEXT_FILE, &file.file_name())?;
    if let Some(content) = params["content"].as_str() {
        editor.expect(
            &FS_WRITE_CONTENT_INTACT,
            content.trim_end_matches('\n') == text.trim_end(),
            format!("`content` of `fs/write_text_file` differs from the model's text: expected {text:?}"),
        );
    }
    Ok(())
}

async fn null_write_result(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    editor.attribute_timeout_to(&FS_WRITE_EMPTY_RESULT_ACCEPTED);
    editor.answer(WRITE_TEXT_FILE, Answer::Result(Value::Null));
    let turn = session.turn([read(&file), write(&file, "text\n")]).await?;
    require_file_request(&turn, WRITE_TEXT_FILE, &file.file_name())?;
    let has_failed = turn.tool_calls().pop().is_some_and(|call| call.fields["status"] == "failed")
        || !turn.reply()?.is_ok();
    editor.expect(
        &FS_WRITE_EMPTY_RESULT_ACCEPTED,
        !has_failed,
        "the tool call or the turn failed after `fs/write_text_file` returned a null `result`",
    );
    Ok(())
}

/// The editor reports the missing file with the standard code -32002 and a nonstandard `message`.
async fn new_file(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let name = editor.create_marker("new");
    let path = editor.workspace().join(editor.create_marker("folder")).join(&name);
    editor.answer(
        READ_TEXT_FILE,
        Answer::Error(error_code::RESOURCE_NOT_FOUND, "Nothing lives at that address"),
    );
    let turn = session.turn([write(&path, "text\n")]).await?;
    require_file_request(&turn, READ_TEXT_FILE, &name)?;
    let was_attempted = path.exists()
        || !turn.calls(WRITE_TEXT_FILE).is_empty()
        || !turn.calls(PERMISSION).is_empty() && !turn.has_failed_call();
    editor.expect(
        &FS_WRITE_CREATES_NEW_FILE,
        was_attempted,
        "the agent did not write the new file after `fs/read_text_file` returned the error -32002",
    );
    Ok(())
}

async fn failing_reads(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    // The standard codes are tested first, so that a failure in the last case is attributable to the unknown
    // code.
    for (rule, code) in [
        (&FS_ERROR_SURVIVED, error_code::RESOURCE_NOT_FOUND),
        (&FS_ERROR_SURVIVED, error_code::INTERNAL_ERROR),
        (&ERROR_UNKNOWN_CODE_GENERIC, 4242),
    ] {
        let file = editor.file()?;
        editor.attribute_timeout_to(rule);
        editor.answer(READ_TEXT_FILE, Answer::Error(code, "The editor could not read the file"));
        require_file_request(&session.turn([read(&file)]).await?, READ_TEXT_FILE, &file.file_name())?;
        editor.expect(rule, true, "");
    }
    Ok(())
}

async fn failing_write(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    editor.attribute_timeout_to(&FS_ERROR_SURVIVED);
    editor.answer(WRITE_TEXT_FILE, Answer::Error(error_code::INTERNAL_ERROR, "The file is read-only"));
    let turn = session.turn([read(&file), write(&file, "text\n")]).await?;
    require_file_request(&turn, WRITE_TEXT_FILE, &file.file_name())?;
    editor.expect(&FS_ERROR_SURVIVED, true, "");
    let is_unchanged = fs::read_to_string(&file).is_ok_and(|text| text.contains(&file.marker));
    if let Some(call) = turn.tool_calls().pop().filter(|_| is_unchanged) {
        editor.set_evidence([call.seq]);
        editor.expect(
            &TOOL_STATUS_TRUTHFUL,
            call.fields["status"] != "completed",
            "the tool call has `status` `completed` although `fs/write_text_file` returned an error",
        );
    }
    Ok(())
}

async fn no_file_access(editor: Editor) -> Outcome {
    read_and_write_files(&editor, &[&FS_READ_NEEDS_CAPABILITY, &FS_WRITE_NEEDS_CAPABILITY]).await
}

async fn read_access_only(editor: Editor) -> Outcome {
    read_and_write_files(&editor, &[&FS_WRITE_NEEDS_CAPABILITY]).await
}

async fn write_access_only(editor: Editor) -> Outcome {
    read_and_write_files(&editor, &[&FS_READ_NEEDS_CAPABILITY]).await
}

/// The judge reports requests that need a missing capability. This function records that `exercised_rules`
/// were exercised.
async fn read_and_write_files(editor: &Editor, exercised_rules: &[&'static Rule]) -> Outcome {
    let session = editor.new_session().await?;
    let file = editor.file()?;
    let new_text = editor.create_marker("fresh");
    // Some tools only overwrite, and some only create.
    let paths = [file.path.clone(), editor.new_path()];
    let turn = session.turn([read(&file), write(&paths[0], &new_text), write(&paths[1], &new_text)]).await?;
    editor.require_scripted_model()?;
    let is_done = turn.model_saw(&file.marker)
        && paths.iter().any(|path| fs::read_to_string(path).is_ok_and(|text| text.contains(&new_text)));
    let has_failed = turn.require_script_executed().is_err() || turn.has_failed_call();
    if turn.had_tools_in_smoke_test() && (is_done || has_failed) {
        editor.expect(
            &INIT_CLIENT_CAPABILITIES_ANY_COMBINATION,
            is_done,
            "the agent could not read and write a file when the client lacked an `fs` capability",
        );
    }
    if !turn.had_tools_in_smoke_test() {
        turn.require_script_executed()?;
    }
    for rule in exercised_rules {
        editor.expect(rule, true, "");
    }
    Ok(())
}
