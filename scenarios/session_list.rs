//! Listing, deleting and naming stored sessions.

use std::path::Path;

use acp_conform::scenario::prelude::*;

use super::errors::UNKNOWN_SESSION_ID;

const LIST_CAPABILITY: &str = "sessionCapabilities.list";
const DELETE_CAPABILITY: &str = "sessionCapabilities.delete";
const TITLE_CAPABILITY: &str = "sessionCapabilities.title";
/// Pagination limit. A real user's history may exceed it, so reaching it skips the scenario.
const MAX_PAGE_COUNT: usize = 500;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(list_two_folders: LIST_INCLUDES_USED_SESSION, LIST_FILTER_CWD, LIST_PARAMS_OPTIONAL, LIST_CURSOR_ADVANCES, LIST_READ_ONLY).needs(LIST_CAPABILITY),
        scenario!(list_empty_folder: LIST_NO_MATCH_EMPTY_ARRAY).needs(LIST_CAPABILITY),
        scenario!(made_up_cursor: LIST_CURSOR_INVALID_ERRORS).needs(LIST_CAPABILITY).isolated(OffContract),
        scenario!(relative_filter: LIST_FILTER_RELATIVE_REJECTED).needs(LIST_CAPABILITY).isolated(OffContract),
        scenario!(delete: DELETE_SUCCEEDS, DELETE_REMOVES_FROM_LIST, DELETE_IDEMPOTENT).needs(DELETE_CAPABILITY),
        scenario!(resume_deleted: DELETE_THEN_NOT_FOUND).needs(DELETE_CAPABILITY),
        scenario!(rename: TITLE_SET_RETURNS_STORED, TITLE_SET_NOT_OVERWRITTEN, TITLE_SET_INACTIVE_SESSION).needs(TITLE_CAPABILITY),
        scenario!(rename_badly: TITLE_SET_UNKNOWN_SESSION, TITLE_SET_EMPTY_REJECTED).needs(TITLE_CAPABILITY).isolated(OffContract),
    ]
}

/// Returns the sessions from all pages of `session/list`, filtered by `directory` if given.
pub async fn list_all_sessions(editor: &Editor, directory: Option<&Path>) -> Outcome<Vec<Value>> {
    let mut params = directory.map_or(json!({}), |directory| json!({"cwd": directory}));
    let mut sessions = Vec::new();
    let mut cursors = Vec::new();
    while cursors.len() < MAX_PAGE_COUNT {
        let reply = editor.request(method::SESSION_LIST, params.clone()).await?;
        match (cursors.is_empty(), directory) {
            (false, _) => editor.expect_ok(&LIST_CURSOR_ADVANCES, &reply)?,
            (true, None) => editor.expect_ok(&LIST_PARAMS_OPTIONAL, &reply)?,
            (true, Some(_)) => {}
        }
        let Some(page) = reply.require_ok()?["sessions"]
            .as_array()
            .filter(|page| page.iter().all(|entry| entry["sessionId"].is_string()))
        else {
            return skip_scenario(
                "`sessions` in the `session/list` result is not an array of entries with a `sessionId`",
            );
        };
        sessions.extend(page.iter().cloned());
        let Some(cursor) = reply.result()["nextCursor"].as_str().map(str::to_owned) else {
            return Ok(sessions);
        };
        if cursors.contains(&cursor) {
            editor.expect(
                &LIST_CURSOR_ADVANCES,
                false,
                "`session/list` returned the same `nextCursor` twice, so pagination does not terminate",
            );
            return skip_scenario("`session/list` pagination does not terminate");
        }
        params["cursor"] = cursor.clone().into();
        cursors.push(cursor);
    }
    skip_scenario(format!("`session/list` has more than {MAX_PAGE_COUNT} pages"))
}

/// Finds the entry of `session`. Retries, since the agent may store the session asynchronously.
async fn find_session_entry(
    editor: &Editor,
    session: &Session,
    directory: Option<&Path>,
) -> Outcome<Option<Value>> {
    for _ in 0..6 {
        if let Some(entry) = list_all_sessions(editor, directory)
            .await?
            .into_iter()
            .find(|entry| entry["sessionId"] == session.id)
        {
            return Ok(Some(entry));
        }
        editor.wait_for_late_messages().await;
    }
    Ok(None)
}

async fn create_session_with_turn(editor: &Editor, directory: &Path) -> Outcome<Session> {
    let session = editor.open_session(editor.build_session_request().with_cwd(directory)).await?;
    session.turn([say("Hello")]).await?.reply()?.require_ok()?;
    Ok(session)
}

async fn list_two_folders(editor: Editor) -> Outcome {
    let directory = editor.create_directory()?;
    let other_directory = editor.create_directory()?;
    let matching_session = create_session_with_turn(&editor, &directory).await?;
    let other_session = create_session_with_turn(&editor, &other_directory).await?;
    // A third session makes an agent with a small page size return `nextCursor`.
    create_session_with_turn(&editor, &directory).await?;
    let before = editor.request(method::SESSION_LIST, json!({"cwd": directory})).await?;

    let is_listed = find_session_entry(&editor, &matching_session, Some(&directory)).await?.is_some();
    editor.expect(
        &LIST_INCLUDES_USED_SESSION,
        is_listed,
        "`session/list` filtered by a session's `cwd` lacks that session, which has had a turn",
    );
    let has_other_session = list_all_sessions(&editor, Some(&directory))
        .await?
        .iter()
        .any(|entry| entry["sessionId"] == other_session.id);
    editor.expect(
        &LIST_FILTER_CWD,
        !has_other_session,
        format!(
            "`session/list` with `cwd` {directory:?} contains the session {:?}, which has another `cwd`",
            other_session.id
        ),
    );
    let is_listed = find_session_entry(&editor, &other_session, None).await?.is_some();
    editor.expect(
        &LIST_INCLUDES_USED_SESSION,
        is_listed,
        "`session/list` without a filter lacks a session that has had a turn",
    );
    let is_replayed = matching_session
        .list_updates_since(&before)
        .find_last(&["user_message_chunk", "agent_message_chunk", "user_message", "agent_message"])
        .is_some();
    editor.expect(
        &LIST_READ_ONLY,
        !is_replayed,
        "the agent replayed a session's messages after `session/list`",
    );
    Ok(())
}

async fn list_empty_folder(editor: Editor) -> Outcome {
    create_session_with_turn(&editor, editor.workspace()).await?;
    // Control request: if `session/list` always fails, an error is not specific to an empty result.
    editor.request(method::SESSION_LIST, json!({"cwd": editor.workspace()})).await?.require_ok()?;
    let reply = editor.request(method::SESSION_LIST, json!({"cwd": editor.create_directory()?})).await?;
    if reply.is_ok() && reply.result()["sessions"] != json!([]) {
        return skip_scenario("`session/list` for an unused `cwd` did not return an empty `sessions` array");
    }
    editor.expect_ok(&LIST_NO_MATCH_EMPTY_ARRAY, &reply)
}

async fn made_up_cursor(editor: Editor) -> Outcome {
    let reply = editor.send_invalid(method::SESSION_LIST, json!({"cursor": "not a cursor!"})).await?;
    if reply.error_code() != Some(error_code::METHOD_NOT_FOUND) {
        editor.expect_error(&LIST_CURSOR_INVALID_ERRORS, &reply, error_code::INVALID_PARAMS);
    }
    Ok(())
}

async fn relative_filter(editor: Editor) -> Outcome {
    editor.expect_error(
        &LIST_FILTER_RELATIVE_REJECTED,
        &editor.send_invalid(method::SESSION_LIST, json!({"cwd": "relative/folder"})).await?,
        error_code::INVALID_PARAMS,
    );
    Ok(())
}

async fn resume_deleted(editor: Editor) -> Outcome {
    let session = create_session_with_turn(&editor, &editor.create_directory()?).await?;
    session.close_after_delay().await?;
    session.delete().await?.require_ok()?;
    editor.expect_error(
        &DELETE_THEN_NOT_FOUND,
        &editor.send_session_request(session.build_resume_request()).await?,
        error_code::RESOURCE_NOT_FOUND,
    );
    Ok(())
}

async fn delete(editor: Editor) -> Outcome {
    let directory = editor.create_directory()?;
    let deleted = create_session_with_turn(&editor, &directory).await?;
    let kept = create_session_with_turn(&editor, &directory).await?;
    deleted.close_after_delay().await?;
    let mut were_listed = editor.offers(LIST_CAPABILITY) && deleted.id != kept.id;
    for session in [&deleted, &kept] {
        were_listed = were_listed && find_session_entry(&editor, session, Some(&directory)).await?.is_some();
    }
    let reply = deleted.delete().await?;
    // The agent may reject the deletion of an active session, and without `session/close` this session is
    // still active.
    if !editor.offers("sessionCapabilities.close") {
        reply.require_ok()?;
    }
    editor.expect_ok(&DELETE_SUCCEEDS, &reply)?;
    if were_listed {
        let remaining = list_all_sessions(&editor, Some(&directory)).await?;
        let is_listed = |session: &Session| remaining.iter().any(|entry| entry["sessionId"] == session.id);
        editor.expect(
            &DELETE_REMOVES_FROM_LIST,
            !is_listed(&deleted) && is_listed(&kept),
            format!(
                "after `session/delete`, `session/list` {}",
                if is_listed(&deleted) {
                    "still contains the deleted session"
                } else {
                    "lacks a session that was not deleted"
                }
            ),
        );
    }
    editor.expect_ok(&DELETE_IDEMPOTENT, &deleted.delete().await?)?;
    if editor.has_scratch_home() {
        let unknown_params = json!({"sessionId": UNKNOWN_SESSION_ID});
        editor
            .expect_ok(&DELETE_IDEMPOTENT, &editor.request(method::SESSION_DELETE, unknown_params).await?)?;
    }
    Ok(())
}

async fn rename(editor: Editor) -> Outcome {
    let session =
        editor.open_session(editor.build_session_request().with_cwd(&editor.create_directory()?)).await?;
    session.turn([say("Hello")]).await?;
    let renamed =
        session.request(method::SESSION_SET_TITLE, json!({"title": editor.create_marker("title")})).await?;
    editor.expect_ok(&TITLE_SET_RETURNS_STORED, &renamed)?;
    let stored = &renamed.result()["title"];
    let fetch_listed_title = async || match editor.offers(LIST_CAPABILITY) {
        true => Ok(find_session_entry(&editor, &session, Some(&session.cwd))
            .await?
            .map(|entry| entry["title"].clone())),
        false => Outcome::Ok(None),
    };
    let initial_title = fetch_listed_title().await?;
    editor.expect(
        &TITLE_SET_RETURNS_STORED,
        initial_title.as_ref().is_none_or(|title| title == stored),
        format!(
            "`title` in `session/list` is {}: expected {}, which `session/set_title` returned",
            json!(initial_title),
            json!(stored)
        ),
    );

    session.turn([say("More")]).await?;
    session.close_after_delay().await?;
    let updates = session.list_updates_since(&renamed);
    let is_overwritten = updates
        .filter_by_kind(&["session_info_update"])
        .any(|(_, info)| info["title"].is_string() && info["title"] != *stored);
    let is_kept = !is_overwritten && fetch_listed_title().await? == initial_title;
    editor.expect(
        &TITLE_SET_NOT_OVERWRITTEN,
        is_kept,
        "the `title` set by `session/set_title` changed after a later turn",
    );
    if editor.offers("sessionCapabilities.close") {
        editor.expect_ok(
            &TITLE_SET_INACTIVE_SESSION,
            &session.request(method::SESSION_SET_TITLE, json!({"title": "Closed"})).await?,
        )?;
    }
    Ok(())
}

async fn rename_badly(editor: Editor) -> Outcome {
    let mut session = create_session_with_turn(&editor, editor.workspace()).await?;
    editor.expect_error(
        &TITLE_SET_EMPTY_REJECTED,
        &session.send_invalid(method::SESSION_SET_TITLE, json!({"title": ""})).await?,
        error_code::INVALID_PARAMS,
    );
    session.id = UNKNOWN_SESSION_ID.to_owned();
    editor.expect_error(
        &TITLE_SET_UNKNOWN_SESSION,
        &session.send_invalid(method::SESSION_SET_TITLE, json!({"title": "A title"})).await?,
        error_code::RESOURCE_NOT_FOUND,
    );
    Ok(())
}
