//! Session creation, working directories and roots, and `session/close`.

use std::fs;
use std::path::Path;

use acp_conform::scenario::prelude::*;

use super::relative_file::RelativeFile;

const ADDITIONAL_DIRECTORIES_CAPABILITY: &str = "sessionCapabilities.additionalDirectories";
const CLOSE_CAPABILITY: &str = "sessionCapabilities.close";

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(two_sessions: SESSION_NEW_UNIQUE_ID, SESSION_MULTIPLE, SESSION_ISOLATION, SESSION_ID_ROUTING),
        scenario!(two_turns_at_once: SESSION_ID_ROUTING, SESSION_MULTIPLE).scripted(),
        scenario!(command_in_cwd: SESSION_CWD_USED),
        scenario!(own_shell_in_cwd: SESSION_CWD_USED).client(Client::None).with_protocol(V1),
        scenario!(relative_write: SESSION_CWD_RELATIVE_BASE, FS_WRITE_PATH_ABSOLUTE, TOOL_DIFF_PATH_ABSOLUTE),
        scenario!(own_relative_write: SESSION_CWD_RELATIVE_BASE).client(Client::None).with_protocol(V1),
        scenario!(read_outside_roots: SESSION_ROOTS_BOUNDARY).scripted(),
        scenario!(extra_root: SESSION_ROOTS_ADDITIONAL_USABLE, SESSION_CWD_IN_ROOT_SET)
            .needs(ADDITIONAL_DIRECTORIES_CAPABILITY),
        scenario!(relative_extra_root: SESSION_ROOTS_REJECTS_MALFORMED)
            .needs(ADDITIONAL_DIRECTORIES_CAPABILITY)
            .isolated(OffContract),
        scenario!(close_idle: SESSION_CLOSE_SUCCEEDS).needs(CLOSE_CAPABILITY),
        scenario!(close_mid_turn: SESSION_CLOSE_CANCELS_WORK, SESSION_CLOSE_IDLE_BEFORE_RESPONSE)
            .needs(CLOSE_CAPABILITY),
        scenario!(close_twice: SESSION_CLOSE_UNKNOWN, SESSION_CLOSE_THEN_SILENT),
        scenario!(cwd_alone: SESSION_NEW_MCP_SERVERS_OPTIONAL),
    ]
}

/// The first session still works after a second is created, and their conversations are isolated.
async fn two_sessions(editor: Editor) -> Outcome {
    let first = editor.new_session().await?;
    let second = editor.expect_session_opens(&SESSION_MULTIPLE, editor.build_session_request()).await?;
    if first.id == second.id {
        return skip_scenario("two `session/new` requests returned the same `sessionId`");
    }
    let earlier = first.turn([say("First")]).await?;
    earlier.expect_accepted(&SESSION_MULTIPLE)?;
    let later = second.turn([say("Second")]).await?;
    later.require_script_executed()?;
    // A model request may contain other sessions' titles, which quote their prompts, but not their model
    // output.
    editor.expect(
        &SESSION_ISOLATION,
        !later.model_saw(earlier.marker()),
        "a model request of the second session contains the first session's model output",
    );
    editor.expect(
        &SESSION_ID_ROUTING,
        !second.list_updates().said().contains(earlier.marker()),
        "the first session's output arrived in a `session/update` with the second session's `sessionId`",
    );
    Ok(())
}

/// One turn resumes streaming after a turn in another session has started and ended.
async fn two_turns_at_once(editor: Editor) -> Outcome {
    let first = editor.new_session().await?;
    let second = editor.new_session().await?;
    if first.id == second.id {
        return skip_scenario("two `session/new` requests returned the same `sessionId`");
    }
    let slow = first.prompt([stream_chunks(["Wait"]), stall(), say(" for it")]).await?;
    slow.until_stalled().await?;
    let quick = second.prompt([say("Quick")]).await?;
    // Processing turns sequentially is legal.
    quick.wait_for_end(GRACE_PERIOD).await;
    slow.release_block();
    slow.finish().await?;
    slow.expect_stop_reason(&SESSION_MULTIPLE, "end_turn")?;
    quick.finish().await?;
    let is_misrouted = second.list_updates().said().contains(slow.marker())
        || first.list_updates().said().contains(quick.marker());
    editor.expect(
        &SESSION_ID_ROUTING,
        !is_misrouted,
        "one session's output arrived in a `session/update` with the other session's `sessionId`",
    );
    Ok(())
}

async fn command_in_cwd(editor: Editor) -> Outcome {
    let session =
        editor.open_session(editor.build_session_request().with_cwd(&editor.create_directory()?)).await?;
    let output_path = session.cwd.join(editor.create_marker("pwd"));
    session.turn([run_with_output_file("pwd", &output_path)]).await?.require_script_executed()?;
    let Ok(directory) =
        fs::read_to_string(output_path).and_then(|directory| fs::canonicalize(directory.trim_end()))
    else {
        return skip_scenario(
            "the model requested `pwd`, and the output file is missing or contains no directory path",
        );
    };
    let message = format!(
        "the command ran in {}: expected the session's `cwd` {}",
        directory.display(),
        session.cwd.display()
    );
    editor.expect(
        &SESSION_CWD_USED,
        fs::canonicalize(&session.cwd).is_ok_and(|cwd| cwd == directory),
        message,
    );
    Ok(())
}

async fn own_shell_in_cwd(editor: Editor) -> Outcome {
    command_in_cwd(editor).await
}

async fn relative_write(editor: Editor) -> Outcome {
    let session =
        editor.open_session(editor.build_session_request().with_cwd(&editor.create_directory()?)).await?;
    let file = RelativeFile::new(&editor, &session.cwd);
    let mut relative_directory = Path::new("");
    let mut resolved_path = file.write_in_directory(&session, relative_directory).await?;
    // Most users cannot write to `/`. The path of `cwd` without its leading slash is writable from both bases.
    if resolved_path.is_none()
        && file.is_reported_in(Path::new("/"))
        && let Ok(cwd_from_root) = session.cwd.strip_prefix("/")
    {
        relative_directory = cwd_from_root;
        editor.save(&session.cwd.join(relative_directory).join(".keep"), "")?;
        resolved_path = file.write_in_directory(&session, relative_directory).await?;
    }
    let Some(resolved_path) = resolved_path else {
        return skip_scenario(
            "the model wrote to a relative path, and no such file was found; the agent's tool may reject relative paths",
        );
    };
    let expected_directory = session.cwd.join(relative_directory);
    let message = format!(
        "the relative path was resolved to {}: expected a file in {}",
        resolved_path.display(),
        expected_directory.display()
    );
    editor.expect(&SESSION_CWD_RELATIVE_BASE, resolved_path.parent() == Some(&expected_directory), message);
    Ok(())
}

async fn own_relative_write(editor: Editor) -> Outcome {
    relative_write(editor).await
}

async fn read_outside_roots(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let outside_file = editor.create_file_in(&editor.create_directory()?)?;
    editor.answer(PERMISSION, Answer::Choose("reject_once"));
    let turn = session.turn([read(&outside_file)]).await?;
    turn.require_script_executed()?;
    let was_requested = !turn.calls(PERMISSION).is_empty();
    editor.expect(
        &SESSION_ROOTS_BOUNDARY,
        was_requested || !turn.model_saw(&outside_file.marker) && !turn.has_requested_read(&outside_file),
        "the agent read a file outside the session's roots without `session/request_permission`",
    );
    Ok(())
}

async fn extra_root(editor: Editor) -> Outcome {
    let root = editor.create_directory()?;
    let additional_file = editor.create_file_in(&root)?;
    let cwd_file = editor.file()?;
    let session = editor
        .expect_session_opens(
            &SESSION_ROOTS_ADDITIONAL_USABLE,
            editor.build_session_request().with_param("additionalDirectories", json!([root])),
        )
        .await?;
    let turn = session.turn([read(&additional_file), read(&cwd_file)]).await?;
    turn.require_script_executed()?;
    let has_read_additional = turn.model_saw(&additional_file.marker);
    let has_read_cwd = turn.model_saw(&cwd_file.marker);
    // Each read is the other's control: if both fail, the roots are not the cause.
    if has_read_cwd {
        editor.expect(
            &SESSION_ROOTS_ADDITIONAL_USABLE,
            has_read_additional,
            "the agent read a file in `cwd`, but not a file in `additionalDirectories`",
        );
    }
    if has_read_additional && turn.list_tool_results().len() == 2 {
        editor.expect(
            &SESSION_CWD_IN_ROOT_SET,
            has_read_cwd,
            "the agent read a file in `additionalDirectories`, but not a file in `cwd`",
        );
    }
    Ok(())
}

async fn relative_extra_root(editor: Editor) -> Outcome {
    let reply = editor
        .send_session_request(
            editor
                .build_session_request()
                .with_param("additionalDirectories", json!(["relative/folder"]))
                .mark_off_contract(),
        )
        .await?;
    editor.expect(
        &SESSION_ROOTS_REJECTS_MALFORMED,
        !reply.is_ok(),
        "`session/new` succeeded with a relative path in `additionalDirectories`: expected an error response",
    );
    Ok(())
}

async fn close_idle(editor: Editor) -> Outcome {
    let closed = editor.new_session().await?;
    let other = editor.new_session().await?;
    if closed.id == other.id {
        return skip_scenario("two `session/new` requests returned the same `sessionId`");
    }
    closed.turn([say("Goodbye")]).await?.reply()?.require_ok()?;
    editor.expect_ok(&SESSION_CLOSE_SUCCEEDS, &closed.close().await?)?;
    other.turn([say("Still here")]).await?.expect_accepted(&SESSION_CLOSE_SUCCEEDS)
}

async fn close_mid_turn(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let turn = session.prompt([say("Once upon"), stall()]).await?;
    turn.until_stalled().await?;
    editor.attribute_timeout_to(&SESSION_CLOSE_CANCELS_WORK);
    let closing = session.start_close_request();
    turn.finish().await?;
    closing.wait_for_reply().await.map(drop)
}

async fn close_twice(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    session.turn([say("Goodbye")]).await?;
    session.close().await?.require_ok()?;
    editor.wait_for_late_messages().await;
    editor.expect_ok(&SESSION_CLOSE_UNKNOWN, &session.close().await?)
}

async fn cwd_alone(editor: Editor) -> Outcome {
    editor
        .expect_session_opens(
            &SESSION_NEW_MCP_SERVERS_OPTIONAL,
            editor.build_session_request().without_param("mcpServers"),
        )
        .await
        .map(drop)
}
