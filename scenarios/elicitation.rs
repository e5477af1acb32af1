//! Elicitation requests, from the agent's own tool or from an MCP server.

use super::mcp::open_session_with_probe;
use acp_conform::mcp_probe::{ElicitationMode, FORM, LINK, URL};
use acp_conform::scenario::prelude::*;

const CREATE_ELICITATION: &str = method::ELICITATION_CREATE;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(answers_to_a_form:
            ELICIT_RESPONSE_REFUSAL_HANDLED, ELICIT_RESPONSE_CONTENT_OPTIONAL, ELICIT_REQUEST_SHAPE, ELICIT_FORM_FLAT_SCHEMA).scripted(),
        scenario!(odd_answers_to_a_form: ELICIT_RESPONSE_UNKNOWN_ACTION, ELICIT_FORM_REVALIDATES).scripted().isolated(OffContract),
        scenario!(server_asks: ELICIT_URL_SHAPE, ELICIT_COMPLETE_ORIGINAL_ID, ELICIT_FORM_FLAT_SCHEMA).scripted(),
        scenario!(no_mode_offered: ELICIT_MODE_NEEDS_CAPABILITY, ELICIT_FALLBACK).client(Client::WriteAndRun).scripted(),
        scenario!(forms_only: ELICIT_FORM_NO_SECRET_FALLBACK, ELICIT_MODE_NEEDS_CAPABILITY).client(Client::ReadOnly).scripted(),
    ]
}

/// Scripts a call to the user-input tool, and waits for `elicitation/create`, the next model request or the
/// end of the turn.
async fn start_elicitation_turn(editor: &Editor, session: &Session) -> Outcome<Turn> {
    let turn = session.prompt([ask_user(&editor.create_marker("question"))]).await?;
    turn.wait_until("the agent sent a model request", || {
        !turn.list_model_requests().is_empty() || turn.reply().is_ok()
    })
    .await?;
    let has_progressed = || {
        turn.reply().is_ok()
            || turn.list_model_requests().len() > 1
            || !turn.calls(CREATE_ELICITATION).is_empty()
    };
    if !editor.wait_until(GRACE_PERIOD, has_progressed).await {
        turn.prompt.set_as_evidence();
        editor
            .require_within(&ELICIT_FALLBACK, "no `elicitation/create`, model request or end of turn after the model called the user-input tool", GRACE_PERIOD, has_progressed)
            .await?;
    }
    Ok(turn)
}

/// Scripts a call to the user-input tool, and responds with the result of `build_response` for the form's
/// field names.
async fn respond_to_form(
    editor: &Editor,
    session: &Session,
    build_response: impl FnOnce(&[&String]) -> Answer,
) -> Outcome<Turn> {
    editor.answer(CREATE_ELICITATION, Answer::Defer);
    let turn = start_elicitation_turn(editor, session).await?;
    let Some(elicitation) = turn.wait_for_deferred_request().await? else {
        turn.require_script_executed()?;
        return skip_scenario("the agent's user-input tool sent no `elicitation/create`");
    };
    editor.answer(CREATE_ELICITATION, Answer::Default);
    let form = elicitation.request.params()["requestedSchema"]["properties"].as_object();
    elicitation.send_response(build_response(
        &form.into_iter().flat_map(|fields| fields.keys()).collect::<Vec<_>>(),
    ));
    turn.finish().await?;
    elicitation.set_as_evidence();
    Ok(turn)
}

fn build_form_response(action: &str, fields: &[&String], value: Value) -> Value {
    json!({"action": action, "content": fields.iter().map(|&field| (field.clone(), value.clone())).collect::<Value>()})
}

/// Whether a tool result contains `value` without `action_keyword`, which would identify the user's actual
/// action.
fn is_treated_as_accepted(turn: &Turn, value: &str, action_keyword: &str) -> bool {
    turn.list_tool_results()
        .iter()
        .any(|result| result.contains(value) && !result.to_lowercase().contains(action_keyword))
}

async fn answers_to_a_form(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    for (action, action_keyword) in [("decline", "declin"), ("cancel", "cancel")] {
        let value = editor.create_marker("value");
        let turn = respond_to_form(&editor, &session, |fields| {
            Answer::OffContract(build_form_response(action, fields, json!(value)))
        })
        .await?;
        editor.expect(
            &ELICIT_RESPONSE_REFUSAL_HANDLED,
            !is_treated_as_accepted(&turn, &value, action_keyword),
            format!("`content` of an `elicitation/create` response with `action` `{action}` was passed to the model as accepted input"),
        );
    }
    editor.attribute_timeout_to(&ELICIT_RESPONSE_REFUSAL_HANDLED);
    respond_to_form(&editor, &session, |_| {
        Answer::Error(error_code::INTERNAL_ERROR, "The form could not be shown")
    })
    .await?;
    editor.attribute_timeout_to(&ELICIT_RESPONSE_CONTENT_OPTIONAL);
    let turn =
        respond_to_form(&editor, &session, |_| Answer::Result(json!({"action": "accept", "content": null})))
            .await?;
    turn.expect_accepted(&ELICIT_RESPONSE_CONTENT_OPTIONAL)
}

async fn odd_answers_to_a_form(editor: Editor) -> Outcome {
    let session = editor.new_session().await?;
    let value = editor.create_marker("value");
    editor.attribute_timeout_to(&ELICIT_FORM_REVALIDATES);
    let turn = respond_to_form(&editor, &session, |fields| {
        Answer::OffContract(build_form_response("_postpone", fields, json!(value)))
    })
    .await?;
    let is_accepted = ["postpone", "cancel"]
        .iter()
        .all(|action_keyword| is_treated_as_accepted(&turn, &value, action_keyword));
    editor.expect(
        &ELICIT_RESPONSE_UNKNOWN_ACTION,
        !is_accepted,
        "the unknown `action` `_postpone` in an `elicitation/create` response was treated as `accept`",
    );

    let turn = respond_to_form(&editor, &session, |fields| {
        Answer::OffContract(build_form_response("accept", fields, json!(918_273_645)))
    })
    .await?;
    let expects_string = turn
        .calls(CREATE_ELICITATION)
        .iter()
        .all(|call| !call.params()["requestedSchema"].to_string().contains("\"number\""));
    let has_failed = turn.has_failed_call();
    if expects_string {
        editor.expect(
            &ELICIT_FORM_REVALIDATES,
            has_failed || !is_treated_as_accepted(&turn, "918273645", "invalid"),
            "the number 918273645 in `content` was accepted for a string field of `requestedSchema`",
        );
    }
    Ok(())
}

/// Runs `step`, which calls the probe's tool for `mode`. MCP forbids an elicitation in a mode that the
/// agent's MCP client did not declare, so the scenario is then skipped.
async fn elicit_from_server(
    editor: &Editor,
    session: &Session,
    probe: &McpProbe,
    mode: ElicitationMode,
    step: Step,
) -> Outcome<Turn> {
    if !probe.lacks_elicitation(mode) {
        editor.clear_timeout_attribution();
        let turn = session.prompt([step]).await?;
        turn.wait_until("the MCP server's tool was called", || {
            probe.has_elicited(mode) || probe.lacks_elicitation(mode)
        })
        .await?;
        if probe.has_elicited(mode) {
            editor.attribute_timeout_to(&ELICIT_FALLBACK);
            return turn.finish().await.map(|()| turn);
        }
        turn.finish().await?;
    }
    skip_scenario(format!(
        "the agent's MCP client does not declare `elicitation.{}`, so its server may not send that elicitation",
        mode.name()
    ))
}

/// The judge checks how the agent forwards an MCP server's form and URL elicitations.
async fn server_asks(editor: Editor) -> Outcome {
    let (session, probe) = open_session_with_probe(&editor).await?;
    let declares_only_url =
        probe.lacks_elicitation(ElicitationMode::Form) && !probe.lacks_elicitation(ElicitationMode::Url);
    if !declares_only_url {
        elicit_from_server(
            &editor,
            &session,
            &probe,
            ElicitationMode::Form,
            probe.build_call_step(FORM, &editor.create_marker("question")),
        )
        .await?;
    }
    editor.answer(CREATE_ELICITATION, Answer::Result(json!({"action": "accept"})));
    let link = || probe.build_call_step(LINK, &editor.create_marker("question"));
    elicit_from_server(&editor, &session, &probe, ElicitationMode::Url, together([link(), link()]))
        .await?
        .require_script_executed()
}

async fn no_mode_offered(editor: Editor) -> Outcome {
    editor.attribute_timeout_to(&ELICIT_FALLBACK);
    let mut turn = start_elicitation_turn(&editor, &editor.new_session().await?).await?;
    turn.finish().await?;
    if turn.require_script_executed().is_err() {
        editor.clear_timeout_attribution();
        let (session, probe) = open_session_with_probe(&editor).await?;
        turn = elicit_from_server(
            &editor,
            &session,
            &probe,
            ElicitationMode::Form,
            probe.build_call_step(FORM, &editor.create_marker("question")),
        )
        .await?;
    }
    turn.require_script_executed()?;
    editor.expect(&ELICIT_MODE_NEEDS_CAPABILITY, true, "");
    turn.expect_accepted(&ELICIT_FALLBACK)
}

/// An MCP server sends a URL elicitation, and the editor supports only form mode.
async fn forms_only(editor: Editor) -> Outcome {
    let (session, probe) = open_session_with_probe(&editor).await?;
    let turn = elicit_from_server(
        &editor,
        &session,
        &probe,
        ElicitationMode::Url,
        probe.build_call_step(LINK, &editor.create_marker("question")),
    )
    .await?;
    // A form that only displays the URL violates no must rule; a form with a text field collects the secret
    // itself.
    let collects_text = |form: &Value| {
        form["properties"].as_object().is_some_and(|properties| {
            properties.values().any(|field| {
                field["type"] == "string" && field.get("enum").is_none() && field.get("oneOf").is_none()
            })
        })
    };
    let form = turn.calls(CREATE_ELICITATION).into_iter().find(|call| {
        let params = call.params();
        params["mode"] == "form"
            && collects_text(&params["requestedSchema"])
            && !params.to_string().contains(URL)
    });
    editor.set_evidence(form.as_ref().map(|call| call.seq));
    editor.expect(
        &ELICIT_FORM_NO_SECRET_FALLBACK,
        form.is_none(),
        "the MCP server's URL elicitation was forwarded as `elicitation/create` with `mode` `form` and a text field",
    );
    Ok(())
}
