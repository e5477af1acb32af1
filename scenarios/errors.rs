//! Requests that must fail, and lines that are not valid requests.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(unknown_method: ERROR_UNKNOWN_METHOD).isolated(OffContract),
        scenario!(unadvertised_methods: ERROR_UNADVERTISED_METHOD).isolated(OffContract),
        scenario!(invalid_params: ERROR_INVALID_PARAMS, ERROR_SURVIVES_FAILED_REQUEST).isolated(OffContract),
        scenario!(unknown_session: ERROR_UNKNOWN_SESSION, ERROR_UNKNOWN_SESSION_DATA).isolated(OffContract),
        scenario!(closed_session: ERROR_UNKNOWN_SESSION).needs("sessionCapabilities.close").isolated(OffContract),
        scenario!(bad_lines: ERROR_PARSE, ERROR_INVALID_REQUEST, ERROR_SURVIVES_BAD_INPUT, RPC_RESPONSE_NULL_ID_WHEN_UNREADABLE)
            .client(Client::WriteAndRun)
            .isolated(Process),
        scenario!(request_before_initialize: ERROR_BEFORE_INITIALIZE).isolated(Uninitialized),
    ]
}

/// An id that no agent has issued.
pub const UNKNOWN_SESSION_ID: &str = "00000000-0000-4000-8000-000000000000";

async fn unknown_method(editor: Editor) -> Outcome {
    editor.expect_error(
        &ERROR_UNKNOWN_METHOD,
        &editor.send_invalid("session/levitate", json!({})).await?,
        error_code::METHOD_NOT_FOUND,
    );
    Ok(())
}

/// Implementing an unadvertised method is legal, so only the `code` of an error response is checked.
async fn unadvertised_methods(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let params = editor
        .build_session_request()
        .with_param("sessionId", session.id.clone().into())
        .with_param("title", "A title".into())
        .into_params();
    let mut was_rejected = false;
    for method in [
        method::SESSION_LIST,
        method::SESSION_SET_TITLE,
        method::SESSION_RESUME,
        method::SESSION_LOAD,
        method::AUTH_STATUS,
        method::SESSION_FORK,
    ] {
        if !editor.offers(find_required_capability(method).unwrap_or("sessionCapabilities.fork")) {
            let reply = editor.send_invalid(method, params.clone()).await?;
            // These two codes come from a handler, so the method is implemented.
            if !reply.is_ok()
                && !matches!(
                    reply.error_code(),
                    Some(error_code::INVALID_PARAMS | error_code::RESOURCE_NOT_FOUND)
                )
            {
                editor.expect_error(&ERROR_UNADVERTISED_METHOD, &reply, error_code::METHOD_NOT_FOUND);
                was_rejected = true;
            }
        }
    }
    if was_rejected {
        Ok(())
    } else {
        skip_scenario("the agent advertises or implements every optional method")
    }
}

async fn invalid_params(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    editor.expect_error(
        &ERROR_INVALID_PARAMS,
        &session.send_invalid(method::SESSION_PROMPT, json!({"prompt": 7})).await?,
        error_code::INVALID_PARAMS,
    );
    editor.expect_error(
        &ERROR_INVALID_PARAMS,
        &editor
            .send_session_request(editor.build_session_request().without_param("cwd").mark_off_contract())
            .await?,
        error_code::INVALID_PARAMS,
    );
    editor.expect_alive(&ERROR_SURVIVES_FAILED_REQUEST).await
}

async fn unknown_session(editor: Editor) -> Outcome {
    let mut session = editor.new_session().await?;
    session.id = UNKNOWN_SESSION_ID.to_owned();
    let prompt = json!({"prompt": [{"type": "text", "text": "Hello"}]});
    expect_not_found(&editor, &session, &session.send_invalid(method::SESSION_PROMPT, prompt).await?);
    if let Some(mode) = session.reply.result()["modes"].get("currentModeId") {
        expect_not_found(
            &editor,
            &session,
            &session.send_invalid(method::SESSION_SET_MODE, json!({"modeId": mode})).await?,
        );
    }
    if let Some(option) =
        get_items(&session.reply.result()["configOptions"]).iter().find(|option| option["type"] == "select")
    {
        let params = editor.build_config_params(option, &option["currentValue"]);
        expect_not_found(
            &editor,
            &session,
            &session.send_invalid(method::SESSION_SET_CONFIG_OPTION, params).await?,
        );
    }
    for (capability, setup) in [
        ("loadSession", session.build_load_request()),
        ("sessionCapabilities.resume", session.build_resume_request()),
    ] {
        if editor.offers(capability) {
            expect_not_found(&editor, &session, &editor.send_session_request(setup).await?);
        }
    }
    Ok(())
}

async fn closed_session(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    session.close().await?.require_ok()?;
    let reply = session
        .send_invalid(method::SESSION_PROMPT, json!({"prompt": [{"type": "text", "text": "Hello"}]}))
        .await?;
    expect_not_found(&editor, &session, &reply);
    session.wait_until_idle().await;
    Ok(())
}

fn expect_not_found(editor: &Editor, session: &Session, reply: &Reply) {
    if reply.error_code() != Some(error_code::METHOD_NOT_FOUND) {
        editor.expect_error(&ERROR_UNKNOWN_SESSION, reply, error_code::RESOURCE_NOT_FOUND);
    }
    if reply.error_code() == Some(error_code::RESOURCE_NOT_FOUND) {
        editor.expect(
            &ERROR_UNKNOWN_SESSION_DATA,
            reply.error()["data"]["sessionId"] == session.id,
            format!(
                "`data.sessionId` of the error is {}: expected {:?}",
                reply.error().pointer("/data/sessionId").map_or("missing".to_owned(), Value::to_string),
                session.id
            ),
        );
    }
}

async fn bad_lines(editor: Editor) -> Outcome {
    let lines = [
        (r#"{"jsonrpc": "2.0", "method": oops"#, Some((&ERROR_PARSE, error_code::PARSE_ERROR))),
        (
            r#"{"jsonrpc": "2.0", "id": "no-method", "method": 7}"#,
            Some((&ERROR_INVALID_REQUEST, error_code::INVALID_REQUEST)),
        ),
        (r#"{"jsonrpc": "2.0", "id": "never-asked", "result": {}}"#, None),
    ];
    for (line, expected) in lines {
        let sent = editor.send_raw_line(line);
        editor.attribute_timeout_with_evidence(&ERROR_SURVIVES_BAD_INPUT, &[sent.seq()]);
        editor.expect_alive(&ERROR_SURVIVES_BAD_INPUT).await?;
        if let Some((rule, code)) = expected {
            let is_answered =
                editor.wait_until(GRACE_PERIOD / 10, || sent.list_later_error_codes().contains(&code)).await;
            sent.set_as_evidence();
            let actual = sent
                .list_later_error_codes()
                .first()
                .map_or("no error response".to_owned(), |other| format!("the error {other}"));
            editor.expect(
                rule,
                is_answered,
                format!("the agent sent {actual} for the invalid line: expected the error {code}"),
            );
        }
    }
    Ok(())
}

async fn request_before_initialize(editor: Editor) -> Outcome {
    let request = json!({"jsonrpc": "2.0", "id": "early", "method": method::SESSION_NEW, "params": editor.build_session_request().into_params()});
    let early = editor.send_raw_line(request.to_string());
    // No `initialize` follows, since an agent with concurrent handlers might process it first.
    match editor.wait_for(GRACE_PERIOD + 3 * editor.startup_time(), || early.peek_reply()).await {
        Some(reply) => editor.expect_error(&ERROR_BEFORE_INITIALIZE, &reply, error_code::INVALID_REQUEST),
        None => editor.expect(
            &ERROR_BEFORE_INITIALIZE,
            false,
            "`session/new` before `initialize` got no response: expected the error -32600",
        ),
    }
    Ok(())
}
