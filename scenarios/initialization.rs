//! The handshake, and version negotiation.

use acp_conform::scenario::prelude::*;

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(unknown_version: INIT_VERSION_FALLBACK_LATEST).isolated(Uninitialized),
        scenario!(minimal_request: INIT_MINIMAL_REQUEST).isolated(Uninitialized),
        scenario!(unknown_capabilities: INIT_CLIENT_CAPABILITIES_UNKNOWN_TOLERATED).isolated(Uninitialized),
    ]
}

/// For an unknown `protocolVersion`, the agent returns the latest version that it supports.
async fn unknown_version(editor: Editor) -> Outcome {
    let mut params = Client::All.build_initialize_params(editor.protocol());
    params["protocolVersion"] = 65535.into();
    let mut reply = editor.send_initialize(params.clone(), false).await?;
    if !reply.is_ok() && !editor.has_feature(Feature::VersionNegotiation) {
        // An agent that also supports version 2 may require that version's fields.
        params["info"] = params["clientInfo"].clone();
        params["capabilities"] = json!({});
        reply = editor.send_initialize(params, true).await?;
    }
    editor.expect_ok(&INIT_VERSION_FALLBACK_LATEST, &reply)?;
    let returned_version = &reply.result()["protocolVersion"];
    let supported_version = editor.select_by_version(1, 2);
    let is_lower =
        returned_version.as_u64().is_some_and(|returned_version| returned_version < supported_version);
    editor.expect(
        &INIT_VERSION_FALLBACK_LATEST,
        !is_lower,
        format!("`initialize` returned `protocolVersion` {returned_version}: expected at least {supported_version}, which the agent supports"),
    );
    Ok(())
}

async fn minimal_request(editor: Editor) -> Outcome {
    editor.attribute_timeout_to(&INIT_MINIMAL_REQUEST);
    let params = editor.select_by_version(
        json!({"protocolVersion": 1}),
        json!({"protocolVersion": 2, "info": Client::All.build_initialize_params(V2)["info"]}),
    );
    let reply = editor.send_initialize(params, false).await?;
    editor.expect_ok(&INIT_MINIMAL_REQUEST, &reply)
}

async fn unknown_capabilities(editor: Editor) -> Outcome {
    editor.attribute_timeout_to(&INIT_CLIENT_CAPABILITIES_UNKNOWN_TOLERATED);
    let mut params = Client::All.build_initialize_params(editor.protocol());
    let capabilities = &mut params[editor.select_by_version("clientCapabilities", "capabilities")];
    capabilities["holograms"] = json!({"depth": 3});
    capabilities["fs"]["watchFiles"] = true.into();
    let reply = editor.send_initialize(params, true).await?;
    editor.expect_ok(&INIT_CLIENT_CAPABILITIES_UNKNOWN_TOLERATED, &reply)
}
