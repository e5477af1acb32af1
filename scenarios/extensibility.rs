//! Extension methods, `_meta`, and fields from later releases.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(unknown_request: EXT_REQUEST_ANSWERED, EXT_REQUEST_UNKNOWN_NOT_FOUND, ERROR_SURVIVES_FAILED_REQUEST),
        scenario!(unknown_notification: EXT_NOTIFICATION_UNKNOWN_IGNORED, RPC_NOTIFICATION_NO_RESPONSE),
        scenario!(unfamiliar_meta: EXT_META_NO_ASSUMPTIONS),
        scenario!(unknown_fields: EXT_UNKNOWN_FIELDS_TOLERATED).isolated(OffContract),
        scenario!(extension_never_answered: EXT_CLIENT_SILENCE_SURVIVED).client(Client::WriteAndRun),
    ]
}

async fn unknown_request(editor: Editor) -> Outcome {
    let reply = editor.request("_acp-conform/unknown", json!({})).await?;
    editor.expect(&EXT_REQUEST_ANSWERED, true, "");
    editor.expect_error(&EXT_REQUEST_UNKNOWN_NOT_FOUND, &reply, error_code::METHOD_NOT_FOUND);
    editor.expect_alive(&ERROR_SURVIVES_FAILED_REQUEST).await
}

/// The judge reports any response to the notification. The next request proves that the agent read the
/// notification.
async fn unknown_notification(editor: Editor) -> Outcome {
    editor.notify("_acp-conform/unknown", json!({}));
    editor.expect_alive(&EXT_NOTIFICATION_UNKNOWN_IGNORED).await?;
    editor.expect(&RPC_NOTIFICATION_NO_RESPONSE, true, "");
    Ok(())
}

async fn unfamiliar_meta(editor: Editor) -> Outcome {
    let meta = json!({"example.com/anything": [1, {"deep": null}], "acp-conform": "text", "": false});
    let session = editor
        .expect_session_opens(
            &EXT_META_NO_ASSUMPTIONS,
            editor.build_session_request().with_param("_meta", meta.clone()),
        )
        .await?;
    let turn = session.send_custom_prompt([say("Hello")], |mut text| {
        text["_meta"] = meta.clone();
        json!({"prompt": [text], "_meta": meta})
    });
    turn.finish().await?;
    turn.expect_accepted(&EXT_META_NO_ASSUMPTIONS)
}

async fn unknown_fields(editor: Editor) -> Outcome {
    editor.attribute_timeout_to(&EXT_UNKNOWN_FIELDS_TOLERATED);
    editor
        .expect_session_opens(
            &EXT_UNKNOWN_FIELDS_TOLERATED,
            editor.build_session_request().with_param("laterField", json!({})).mark_off_contract(),
        )
        .await
        .map(drop)
}

/// Some editors send no response to a request with an unknown method.
async fn extension_never_answered(editor: Editor) -> Outcome {
    editor.answer("_", Answer::Defer);
    let session = editor.new_session().await?;
    let turn = session.prompt([say("Hello")]).await?;
    turn.wait_until("the agent sent an extension request", || !editor.list_deferred_requests().is_empty())
        .await?;
    editor
        .require_within(
            &EXT_CLIENT_SILENCE_SURVIVED,
            "no end of the turn while the agent's extension request had no response",
            3 * GRACE_PERIOD,
            || turn.reply().is_ok(),
        )
        .await
}
