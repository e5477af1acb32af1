//! Version negotiation with an agent that supports version 2.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(older_editor: INIT_VERSION_NOT_ABOVE_REQUEST, INIT_VERSION_RESPONSE_SHAPE, INIT_VERSION_UNSUPPORTED_ERROR).isolated(Uninitialized),
        scenario!(version_zero: INIT_VERSION_UNSUPPORTED_ERROR, INIT_VERSION_UNSUPPORTED_ERROR_DATA, INIT_FAILURE_RETRY).isolated(Uninitialized),
        scenario!(date_for_a_version: INIT_VERSION_MALFORMED_REJECTED).isolated(Uninitialized),
        scenario!(initialize_twice: INIT_REPEAT_ACCEPTED).isolated(Uninitialized),
        scenario!(initialize_late: INIT_REPEAT_LATE_REJECTED).isolated(Process),
    ]
}

fn build_params_with_version(version: impl Into<Value>) -> Value {
    let mut params = Client::All.build_initialize_params(V2);
    params["protocolVersion"] = version.into();
    params
}

/// The agent may accept version 1 or return the error -32022. The judge checks a successful result.
async fn older_editor(editor: Editor) -> Outcome {
    let reply = editor.send_initialize(Client::All.build_initialize_params(V1), false).await?;
    if !reply.is_ok() {
        editor.expect_error(&INIT_VERSION_UNSUPPORTED_ERROR, &reply, error_code::UNSUPPORTED_VERSION);
    }
    Ok(())
}

async fn version_zero(editor: Editor) -> Outcome {
    let reply = editor.send_initialize(build_params_with_version(0), false).await?;
    editor.expect_error(&INIT_VERSION_UNSUPPORTED_ERROR, &reply, error_code::UNSUPPORTED_VERSION);
    if reply.is_ok() {
        return Ok(());
    }
    editor.attribute_timeout_to(&INIT_FAILURE_RETRY);
    let retry_reply = editor.send_initialize(build_params_with_version(2), false).await?;
    editor.expect(&INIT_FAILURE_RETRY, retry_reply.is_ok(), retry_reply.describe());
    Ok(())
}

/// An MCP client sends a date as `protocolVersion`.
async fn date_for_a_version(editor: Editor) -> Outcome {
    editor.attribute_timeout_to(&INIT_VERSION_MALFORMED_REJECTED);
    editor.expect_error(
        &INIT_VERSION_MALFORMED_REJECTED,
        &editor.send_initialize(build_params_with_version("2025-06-18"), true).await?,
        error_code::INVALID_PARAMS,
    );
    Ok(())
}

async fn initialize_twice(editor: Editor) -> Outcome {
    editor.send_initialize(build_params_with_version(2), false).await?.require_ok()?;
    editor.attribute_timeout_to(&INIT_REPEAT_ACCEPTED);
    let retry_reply = editor.request(method::INITIALIZE, build_params_with_version(2)).await?;
    editor.expect(&INIT_REPEAT_ACCEPTED, retry_reply.is_ok(), retry_reply.describe());
    Ok(())
}

async fn initialize_late(editor: Editor) -> Outcome {
    editor.new_session().await?;
    editor.attribute_timeout_to(&INIT_REPEAT_LATE_REJECTED);
    editor.expect_error(
        &INIT_REPEAT_LATE_REJECTED,
        &editor.send_invalid(method::INITIALIZE, build_params_with_version(2)).await?,
        error_code::INVALID_REQUEST,
    );
    Ok(())
}
