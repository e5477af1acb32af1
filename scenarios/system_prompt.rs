//! System prompts that the client supplies.

use super::session_list::list_all_sessions;
use acp_conform::mcp_probe::PIXEL;
use acp_conform::scenario::prelude::*;

const SYSTEM_PROMPT_CAPABILITY: &str = "sessionCapabilities.systemPrompt";

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(append: SYSTEM_PROMPT_TEXT_ACCEPTED, SYSTEM_PROMPT_APPEND_APPLIED, SYSTEM_PROMPT_APPEND_SYSTEM_LEVEL).needs(SYSTEM_PROMPT_CAPABILITY),
        scenario!(replace: SYSTEM_PROMPT_OVERRIDE_REPLACES, SYSTEM_PROMPT_OVERRIDE_KEEPS_TOOLS)
            .needs("sessionCapabilities.systemPrompt.mode.override")
            .scripted(),
        scenario!(unknown_mode: SYSTEM_PROMPT_UNSUPPORTED_MODE_ERRORS, SYSTEM_PROMPT_ERROR_NO_SESSION).needs(SYSTEM_PROMPT_CAPABILITY).isolated(OffContract),
        scenario!(image: SYSTEM_PROMPT_UNSUPPORTED_CONTENT_ERRORS).needs(SYSTEM_PROMPT_CAPABILITY).isolated(OffContract),
    ]
}

fn with_system_prompt(setup: SessionRequest, mode: &str, text: &str) -> SessionRequest {
    setup.with_param("systemPrompt", json!({"mode": mode, "content": [{"type": "text", "text": text}]}))
}

async fn append(editor: Editor) -> Outcome {
    let marker = editor.create_marker("instruction");
    let session = editor
        .expect_session_opens(
            &SYSTEM_PROMPT_TEXT_ACCEPTED,
            with_system_prompt(editor.build_session_request(), "append", &marker),
        )
        .await?;
    expect_system_prompt_applied(&editor, &session, &marker).await?;
    session.close_after_delay().await?;
    let restored =
        editor.open_session(with_system_prompt(session.build_restore_request()?, "append", &marker)).await?;
    expect_system_prompt_applied(&editor, &restored, &marker).await
}

async fn expect_system_prompt_applied(editor: &Editor, session: &Session, marker: &str) -> Outcome {
    let turn = session.turn([say("Hello")]).await?;
    turn.require_script_executed()?;
    editor.expect(
        &SYSTEM_PROMPT_APPEND_APPLIED,
        turn.model_saw(marker),
        "no model request contains the text of `systemPrompt`",
    );
    if turn.model_saw(marker) {
        let is_system = turn
            .list_model_requests()
            .iter()
            .any(|request| request.get_text_by_role(Role::System).contains(marker));
        editor.expect(
            &SYSTEM_PROMPT_APPEND_SYSTEM_LEVEL,
            is_system,
            "the text of `systemPrompt` is in the model request, but not in a system message",
        );
    }
    Ok(())
}

async fn replace(editor: Editor) -> Outcome {
    let marker = editor.create_marker("instruction");
    let default_turn = editor.new_session().await?.turn([say("Plain")]).await?;
    let session = editor
        .expect_session_opens(
            &SYSTEM_PROMPT_OVERRIDE_REPLACES,
            with_system_prompt(editor.build_session_request(), "override", &marker),
        )
        .await?;
    let turn = session.turn([say("Replaced")]).await?;
    // A model request without tools is classified as auxiliary, so search all requests.
    let request_without_tools = editor
        .list_model_requests()
        .into_iter()
        .rfind(|request| request.contains_text(turn.nonce()) && request.contains_text(&marker));
    let (Some(before), Some(after)) = (
        default_turn.list_model_requests().pop(),
        turn.list_model_requests().pop().or(request_without_tools),
    ) else {
        return default_turn.require_script_executed().and(turn.require_script_executed());
    };

    // Lines about the workspace may remain, so only half of the default sentences must be removed.
    let default_instructions = before.get_system_prompt();
    let new_instructions = after.get_system_prompt();
    let sentences: Vec<_> = default_instructions
        .split(['\n', '.'])
        .filter(|sentence| sentence.len() > 20 && !sentence.contains('/'))
        .collect();
    let is_replaced = 2 * sentences.iter().filter(|sentence| new_instructions.contains(*sentence)).count()
        <= sentences.len();
    editor.expect(
        &SYSTEM_PROMPT_OVERRIDE_REPLACES,
        is_replaced && after.contains_text(&marker),
        format!(
            "with `systemPrompt.mode` `override`, the model request {}",
            if is_replaced {
                "lacks the client's text"
            } else {
                "still contains most of the agent's default instructions"
            }
        ),
    );
    let missing_tool =
        before.tools.iter().find(|tool| !after.tools.iter().any(|kept| kept.name == tool.name));
    editor.expect(
        &SYSTEM_PROMPT_OVERRIDE_KEEPS_TOOLS,
        missing_tool.is_none(),
        format!(
            "with `systemPrompt.mode` `override`, the model request lacks the tool {:?}",
            missing_tool.map_or("", |tool| &tool.name)
        ),
    );
    Ok(())
}

async fn unknown_mode(editor: Editor) -> Outcome {
    let directory = editor.create_directory()?;
    let reply = editor
        .send_session_request(
            with_system_prompt(editor.build_session_request().with_cwd(&directory), "_unknown", "Be brief.")
                .mark_off_contract(),
        )
        .await?;
    editor.expect(
        &SYSTEM_PROMPT_UNSUPPORTED_MODE_ERRORS,
        !reply.is_ok(),
        "`session/new` succeeded with `systemPrompt.mode` `_unknown`: expected an error response",
    );
    if !reply.is_ok() && editor.offers("sessionCapabilities.list") {
        let is_stored = list_all_sessions(&editor, Some(&directory))
            .await?
            .iter()
            .any(|entry| entry["cwd"] == json!(directory));
        // An agent that lists only sessions with a turn would also omit the rejected session.
        let control = editor.open_session(editor.build_session_request().with_cwd(&directory)).await?;
        if !list_all_sessions(&editor, Some(&directory))
            .await?
            .iter()
            .any(|entry| entry["sessionId"] == control.id)
        {
            return skip_scenario("`session/list` omits sessions without a turn");
        }
        reply.set_as_evidence(&editor);
        editor.expect(
            &SYSTEM_PROMPT_ERROR_NO_SESSION,
            !is_stored,
            "`session/list` contains a session for the rejected `session/new`",
        );
    }
    Ok(())
}

/// An agent may support more than text, so only an image that is accepted and then dropped fails.
async fn image(editor: Editor) -> Outcome {
    let content = json!([{"type": "text", "text": "Be brief."}, {"type": "image", "data": PIXEL, "mimeType": "image/png"}]);
    let setup = editor
        .build_session_request()
        .with_param("systemPrompt", json!({"mode": "append", "content": content}))
        .mark_off_contract();
    let reply = editor.send_session_request(setup.clone()).await?;
    let mut is_dropped = false;
    if reply.is_ok() {
        let turn = editor.build_session(&setup, reply.clone())?.turn([say("Hello")]).await?;
        turn.require_script_executed()?;
        is_dropped = !turn.model_saw("image/");
    }
    reply.set_as_evidence(&editor);
    editor.expect(
        &SYSTEM_PROMPT_UNSUPPORTED_CONTENT_ERRORS,
        !is_dropped,
        "`session/new` accepted an `image` block in `systemPrompt`, but no model request contains it",
    );
    Ok(())
}
