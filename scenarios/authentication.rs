//! Login and logout. The harness never guesses an authentication method, since one may open a browser.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(status: AUTH_STATUS_NO_SIDE_EFFECTS, AUTH_STATUS_TRUTHFUL, AUTH_STATUS_NO_SECRETS).needs("auth.status"),
        scenario!(unknown_method: AUTH_AUTHENTICATE_UNKNOWN_METHOD).isolated(Process),
        scenario!(log_out_and_in:
            AUTH_LOGOUT_WORKS, AUTH_LOGOUT_GATES_AGAIN, AUTH_STATUS_NEVER_AUTH_REQUIRED, AUTH_REQUIRED_ERROR_CODE,
            AUTH_REQUIRED_OFFERS_METHOD, AUTH_STATUS_UPDATE_ONLY_ON_CHANGE)
        .needs("auth.logout")
        .isolated(Home),
    ]
}

/// Two `auth/status` requests return the same `state`, which is consistent with a successful `session/new`.
async fn status(editor: Editor) -> Outcome {
    editor.new_session().await?.turn([say("Hello")]).await?;
    let mut states = Vec::new();
    for _ in 0..2 {
        states.push(editor.request(method::AUTH_STATUS, json!({})).await?.require_ok()?["state"].clone());
    }
    editor.expect(
        &AUTH_STATUS_TRUTHFUL,
        states[0] != "unauthenticated",
        "`auth/status` returned `state` `unauthenticated` although `session/new` succeeded",
    );
    // A pending credential lookup may complete between the two requests, so other transitions are legal.
    let was_logged_out = states[0] == "authenticated" && states[1] == "unauthenticated";
    editor.expect(
        &AUTH_STATUS_NO_SIDE_EFFECTS,
        !was_logged_out,
        "`state` changed from `authenticated` to `unauthenticated` between two `auth/status` requests",
    );
    Ok(())
}

async fn unknown_method(editor: Editor) -> Outcome {
    if editor.list_auth_method_ids().is_empty() || !editor.has_scratch_home() {
        return skip_scenario("`authMethods` is empty, or the agent may be using the user's credentials");
    }
    editor.attribute_timeout_to(&AUTH_AUTHENTICATE_UNKNOWN_METHOD);
    let reply = editor
        .send_invalid(
            editor.select_by_version(method::AUTHENTICATE, method::AUTH_LOGIN),
            json!({"methodId": editor.create_marker("method")}),
        )
        .await?;
    editor.expect(
        &AUTH_AUTHENTICATE_UNKNOWN_METHOD,
        !reply.is_ok(),
        format!(
            "`{}` succeeded with a `methodId` that is not in `authMethods`: expected an error response",
            editor.select_by_version(method::AUTHENTICATE, method::AUTH_LOGIN)
        ),
    );
    Ok(())
}

async fn log_out_and_in(editor: Editor) -> Outcome {
    if !editor.has_scratch_home() {
        return skip_scenario(
            "`logout` is not sent without a scratch home, since the agent may be using the user's credentials",
        );
    }
    editor.expect_ok(
        &AUTH_LOGOUT_WORKS,
        &editor.request(editor.select_by_version(method::LOGOUT, method::AUTH_LOGOUT), json!({})).await?,
    )?;
    // An API key in the environment may remain valid, so only `auth/status` proves that the agent is logged
    // out.
    let is_logged_out = editor.offers("auth.status")
        && editor.request(method::AUTH_STATUS, json!({})).await?.result()["state"] == "unauthenticated";
    let reply = editor.send_session_request(editor.build_session_request()).await?;
    if is_logged_out {
        editor.expect(
            &AUTH_LOGOUT_GATES_AGAIN,
            !reply.is_ok(),
            "`session/new` succeeded although `auth/status` returned `unauthenticated`: expected an error response",
        );
    }
    if !reply.is_ok() {
        editor.expect_error(&AUTH_REQUIRED_ERROR_CODE, &reply, error_code::AUTH_REQUIRED);
    }
    if editor.authenticate_if_configured().await? {
        editor.new_session().await?;
    }
    Ok(())
}
