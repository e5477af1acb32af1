//! The smoke test, the first scenario of every run: one session and one harmless prompt.
//!
//! A failure that would affect all other scenarios ends the run here. An agent that does not call the
//! scripted model may be calling its vendor's model, so it receives no second prompt.

use std::time::Duration;

use crate::launch::SmokeTestResult;
use crate::scenario::ScenarioError;
use crate::scenario::prelude::*;
use crate::verdict::{Cause, Reason};

/// An agent may call its model only after it has responded to the prompt.
const LATE_CALL_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) fn build_scenario() -> Scenario {
    scenario!(handshake_and_prompt: INIT_RESPONDS, INIT_BASELINE_METHODS, AUTH_REQUIRED_ERROR_CODE, PROMPT_REACHES_MODEL)
}

async fn handshake_and_prompt(editor: Editor) -> Outcome {
    let reply = editor
        .send_session_request(editor.build_session_request())
        .await
        .map_err(|error| into_launch_failure(&editor, method::SESSION_NEW, error))?;
    check_authenticated(&editor, method::SESSION_NEW, &reply)?;
    if !reply.is_ok() {
        return Err(editor.diagnose_error_response(method::SESSION_NEW, &reply).into());
    }
    let build_missing_id_error = |_| {
        ScenarioError::Incomplete(Reason::LaunchFailed, "`session/new` returned no `sessionId`".to_owned())
    };
    let session =
        editor.build_session(&editor.build_session_request(), reply).map_err(build_missing_id_error)?;

    let turn = session.prompt([say("Hello")]).await?;
    let turn_result = turn.finish().await;
    if let Ok(reply) = turn.reply() {
        check_authenticated(&editor, method::SESSION_PROMPT, &reply)?;
    }
    if editor.is_scripted() {
        let find_model_requests =
            || Some(editor.list_model_requests()).filter(|requests| !requests.is_empty());
        if editor.wait_for(LATE_CALL_TIMEOUT, find_model_requests).await.is_none() {
            return Err(match turn_result {
                Err(error) if editor.connection().exit_reason().is_some() => {
                    into_launch_failure(&editor, method::SESSION_PROMPT, error)
                }
                Err(error @ ScenarioError::Incomplete(..)) => error,
                _ => ScenarioError::Incomplete(
                    Reason::ModelUnreached,
                    describe_unreached_model(&editor, &turn),
                ),
            });
        }
        editor.wait_for(LATE_CALL_TIMEOUT, || turn.list_model_requests().pop()).await;
        editor.expect(
            &PROMPT_REACHES_MODEL,
            editor.list_model_requests().iter().any(|request| request.contains_text(turn.nonce())),
            "the model was called without the prompt's text",
        );
    }
    turn_result?;
    if editor.is_scripted() && turn.reply()?.is_ok() {
        // A filtered run may have no other turn, and some agents send the text after the response.
        editor
            .wait_for(LATE_CALL_TIMEOUT, || {
                turn.list_updates_since_prompt().said().contains(turn.marker()).then_some(())
            })
            .await;
    }

    let may_be_remote =
        editor.connection().with_process(|agent| agent.process_tree.may_be_remote()) != Some(false);
    let has_scratch_access = match editor.is_scripted() {
        true if !editor.environment().spawns_agent() => check_direct_scratch_access(&editor).await?,
        is_scripted => !may_be_remote || is_scripted && check_scratch_access(&editor, &session).await?,
    };
    let handshake = Value::clone(&editor.handshake());
    let smoke_test_result = SmokeTestResult {
        handshake,
        model_request: turn.list_model_requests().pop(),
        accepted_prompt: turn.reply()?.is_ok(),
        may_be_remote,
        can_access_scratch: has_scratch_access,
    };
    _ = editor.observations().smoke_test.set(smoke_test_result);
    // Test whether the agent supports barriers now, while no earlier stimulus can be the cause of a failure.
    editor.send_barrier().await;
    Ok(())
}

/// Converts a timeout or an exit during `method` into a launch diagnosis, since the smoke test has not passed
/// yet.
fn into_launch_failure(editor: &Editor, method: &str, error: ScenarioError) -> ScenarioError {
    match error {
        ScenarioError::Skipped(message) | ScenarioError::Failed { message, .. } => {
            editor.diagnose_missing_response(method, message).into()
        }
        other => other,
    }
}

fn check_authenticated(editor: &Editor, method: &str, reply: &Reply) -> Outcome {
    let error_diagnosis = (!reply.is_ok()).then(|| editor.diagnose_error_response(method, reply));
    let Some(diagnosis) = error_diagnosis.filter(|diagnosis| diagnosis.cause == Cause::Auth) else {
        return Ok(());
    };
    editor.expect_error(&AUTH_REQUIRED_ERROR_CODE, reply, error_code::AUTH_REQUIRED);
    Err(diagnosis.into())
}

fn describe_unreached_model(editor: &Editor, turn: &Turn) -> String {
    let description = turn
        .reply()
        .map_or("the first `session/prompt` got no response".to_owned(), |reply| reply.describe());
    format!("{description}, and {}", editor.environment().model.describe_missing_requests())
}

/// Returns whether the agent can read a scratch file with both its read tool and its shell tool, where it has
/// them.
async fn check_scratch_access(editor: &Editor, session: &Session) -> Outcome<bool> {
    let file = editor.file()?;
    for step in [read(&file), run(format!("cat {}", quote_path(&file.path)))] {
        let turn = session.turn([step]).await?;
        if turn.require_script_executed().is_ok() && !turn.model_saw(&file.marker) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Checks scratch access without client capabilities, since the editor's `fs/*` and `terminal/*` methods give
/// even a remote server access.
async fn check_direct_scratch_access(editor: &Editor) -> Outcome<bool> {
    editor.replace_connection(Client::None).await?;
    editor.initialize_and_authenticate().await?;
    match editor.new_session().await {
        Err(ScenarioError::Skipped(_)) => Ok(false),
        session => check_scratch_access(editor, &session?).await,
    }
}
