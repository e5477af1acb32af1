//! The MCP servers that a client passes in `mcpServers`.

use std::time::Duration;

use acp_conform::mcp_probe::{ARGUMENT, ECHO};
use acp_conform::scenario::prelude::*;

const STDIO_CAPABILITY: &str = "mcpCapabilities.stdio";

pub fn list_scenarios() -> Vec<Scenario> {
    vec![
        scenario!(two_stdio_servers: MCP_STDIO_SUPPORTED, MCP_CONNECTS_ALL, MCP_STDIO_ARGS_AND_ENV, MCP_ENV_PRIVATE).needs(STDIO_CAPABILITY),
        scenario!(tool_call: MCP_TOOLS_REACH_MODEL, CONTENT_BINARY_BASE64, CONTENT_URI_AND_MIME_WELL_FORMED).needs(STDIO_CAPABILITY).scripted(),
        scenario!(slow_server: MCP_TOOLS_BEFORE_FIRST_PROMPT).needs(STDIO_CAPABILITY).scripted().slow(),
        scenario!(server_on_restore: MCP_RECONNECTS_ON_RESTORE).needs(STDIO_CAPABILITY),
        scenario!(server_left_out_on_resume: MCP_NOT_RESTORED).needs(STDIO_CAPABILITY).scripted(),
        scenario!(http_server: MCP_HTTP_WORKS).needs("mcpCapabilities.http"),
        scenario!(sse_server: MCP_SSE_WORKS).needs("mcpCapabilities.sse"),
        scenario!(unknown_transport: MCP_UNSUPPORTED_TRANSPORT_REJECTED).isolated(OffContract),
        scenario!(bad_servers: MCP_DUPLICATE_NAME_REJECTED, MCP_RELATIVE_COMMAND_REJECTED).needs(STDIO_CAPABILITY).isolated(OffContract),
    ]
}

/// Returns whether the agent connected to all `probes`. Runs a turn first, since the agent may connect
/// lazily.
async fn wait_for_connections(editor: &Editor, session: &Session, probes: &[&McpProbe]) -> Outcome<bool> {
    session.turn([say("Hello")]).await?;
    let has_connected =
        editor.wait_until(GRACE_PERIOD, || probes.iter().all(|probe| probe.was_contacted())).await;
    session.reply.set_as_evidence(editor);
    Ok(has_connected)
}

/// Opens a session with a stdio probe, and waits up to `GRACE_PERIOD` for the agent's `tools/list`.
pub async fn open_session_with_probe(editor: &Editor) -> Outcome<(Session, McpProbe)> {
    let probe = editor.create_stdio_probe(Duration::ZERO)?;
    let session = editor.open_session(editor.build_session_request().with_mcp_servers([&probe])).await?;
    if !wait_for_connections(editor, &session, &[&probe]).await? {
        return skip_scenario("the agent did not connect to the MCP server");
    }
    editor.wait_until(GRACE_PERIOD, || probe.has_logged("tools/list")).await;
    Ok((session, probe))
}

async fn two_stdio_servers(editor: Editor) -> Outcome {
    let first = editor.create_stdio_probe(Duration::ZERO)?;
    let second = editor.create_stdio_probe(Duration::ZERO)?;
    let setup = editor.build_session_request().with_mcp_servers([&first, &second]);
    let reply = editor.send_session_request(setup.clone()).await?;
    if !reply.is_ok() {
        editor.expect(&MCP_STDIO_SUPPORTED, false, reply.describe());
    }
    let session = editor.build_session(&setup, reply)?;
    let has_connected = wait_for_connections(&editor, &session, &[&first, &second]).await?;
    let count = [&first, &second].iter().filter(|probe| probe.was_contacted()).count();
    editor.expect(
        &MCP_CONNECTS_ALL,
        has_connected,
        format!("the agent connected to {count} of the 2 servers in `mcpServers`"),
    );
    let started_probe = [&first, &second].into_iter().find(|probe| probe.was_started());
    if let Some(probe) = started_probe {
        editor.expect(
            &MCP_STDIO_ARGS_AND_ENV,
            probe.has_logged(ARGUMENT) && probe.has_received_token(),
            if probe.has_logged(ARGUMENT) {
                "the stdio MCP server was started without the variable in its `env`".to_owned()
            } else {
                format!("the stdio MCP server was started without {ARGUMENT:?} from its `args`")
            },
        );
    }
    let is_in_model_request =
        editor.list_model_requests().iter().any(|request| request.contains_text(&first.token));
    let is_in_client_message = editor
        .list_received_messages()
        .iter()
        .any(|message| message.value.to_string().contains(&first.token));
    let leak_location = if is_in_model_request {
        "a model request"
    } else if is_in_client_message {
        "a message to the client"
    } else {
        "the agent's stderr"
    };
    editor.expect(
        &MCP_ENV_PRIVATE,
        !is_in_model_request && !is_in_client_message && !editor.stderr_tail().contains(&first.token),
        format!("a value from the MCP server's `env` appeared in {leak_location}"),
    );
    // An agent that supports stdio may still ignore a server, so this neither proves nor disproves the MUST.
    if count == 0 {
        let cause = if started_probe.is_some() { "sent no MCP request to either" } else { "started neither" };
        return skip_scenario(format!("the agent accepted a session with 2 stdio MCP servers, and {cause}"));
    }
    editor.expect(&MCP_STDIO_SUPPORTED, true, "");
    Ok(())
}

async fn tool_call(editor: Editor) -> Outcome {
    let (session, probe) = open_session_with_probe(&editor).await?;
    editor.wait_for_late_messages().await;
    let turn = session.turn([probe.build_call_step(ECHO, &editor.create_marker("echo"))]).await?;
    let is_searchable =
        |name: &str| name.to_lowercase().contains("tool") && name.to_lowercase().contains("search");
    let may_be_hidden = turn.list_model_requests().iter().any(|request| {
        request.get_system_prompt().contains(probe.name())
            || request.tools.iter().any(|tool| is_searchable(&tool.name) || tool.name.contains(probe.name()))
    });
    if may_be_hidden || turn.list_model_requests().is_empty() {
        turn.require_script_executed()?;
    }
    editor.expect(
        &MCP_TOOLS_REACH_MODEL,
        probe.has_logged("tools/call"),
        "the MCP server received no `tools/call`: the model request lacked the tool, or the agent did not forward the call",
    );
    Ok(())
}

async fn slow_server(editor: Editor) -> Outcome {
    let probe = editor.create_stdio_probe(GRACE_PERIOD / 2)?;
    let session = editor.open_session(editor.build_session_request().with_mcp_servers([&probe])).await?;
    let was_available = session
        .turn([probe.build_call_step(ECHO, &editor.create_marker("echo"))])
        .await?
        .require_script_executed()
        .is_ok();
    if !was_available {
        if !editor.wait_until(GRACE_PERIOD, || probe.has_logged("tools/list")).await {
            return skip_scenario("the agent sent no `tools/list` to the MCP server");
        }
        editor.wait_for_late_messages().await;
        // The slow start is the cause only if the tool is available in a later turn.
        session
            .turn([probe.build_call_step(ECHO, &editor.create_marker("echo"))])
            .await?
            .require_script_executed()?;
    }
    editor.expect(
        &MCP_TOOLS_BEFORE_FIRST_PROMPT,
        was_available,
        "the first turn's model request lacked the tools of an MCP server that took 1.5 s to start",
    );
    Ok(())
}

async fn server_on_restore(editor: Editor) -> Outcome {
    let (session, _) = open_session_with_probe(&editor).await?;
    let setup = session.build_restore_request()?;
    let probe = editor.create_stdio_probe(Duration::ZERO)?;
    session.close_after_delay().await?;
    let restored = editor.open_session(setup.with_mcp_servers([&probe])).await?;
    editor.expect(
        &MCP_RECONNECTS_ON_RESTORE,
        wait_for_connections(&editor, &restored, &[&probe]).await?,
        "the agent did not connect to the server in `mcpServers` of the restored session",
    );
    Ok(())
}

async fn server_left_out_on_resume(editor: Editor) -> Outcome {
    let (session, probe) = open_session_with_probe(&editor).await?;
    let call = || [probe.build_call_step(ECHO, &editor.create_marker("echo"))];
    session.turn(call()).await?.require_script_executed()?;
    session.close_after_delay().await?;
    let turn = editor.open_session(session.build_resume_request()).await?.turn(call()).await?;
    editor.expect(
        &MCP_NOT_RESTORED,
        turn.require_script_executed().is_err(),
        "model requests still include the tool of a server that `session/resume` omitted from `mcpServers`",
    );
    Ok(())
}

async fn http_server(editor: Editor) -> Outcome {
    check_remote_server(&editor, "http", &MCP_HTTP_WORKS).await
}

async fn sse_server(editor: Editor) -> Outcome {
    check_remote_server(&editor, "sse", &MCP_SSE_WORKS).await
}

async fn check_remote_server(editor: &Editor, transport: &str, rule: &'static Rule) -> Outcome {
    let probe = editor.create_remote_probe(transport);
    let session =
        editor.expect_session_opens(rule, editor.build_session_request().with_mcp_servers([&probe])).await?;
    let has_connected = wait_for_connections(editor, &session, &[&probe]).await?;
    editor.expect(
        rule,
        has_connected && probe.has_received_token(),
        format!(
            "the agent {} the `{transport}` MCP server",
            if has_connected {
                "omitted the configured `headers` in its requests to"
            } else {
                "did not connect to"
            }
        ),
    );
    Ok(())
}

async fn unknown_transport(editor: Editor) -> Outcome {
    let server = json!({"type": "_acp-conform", "name": editor.create_marker("mcp")});
    expect_setup_rejected(
        &editor,
        &MCP_UNSUPPORTED_TRANSPORT_REJECTED,
        editor.build_session_request().with_param("mcpServers", json!([server])),
    )
    .await
}

async fn bad_servers(editor: Editor) -> Outcome {
    let mut probe = editor.create_stdio_probe(Duration::ZERO)?;
    expect_setup_rejected(
        &editor,
        &MCP_DUPLICATE_NAME_REJECTED,
        editor.build_session_request().with_mcp_servers([&probe, &probe]),
    )
    .await?;
    probe.server_entry["command"] = "relative/program".into();
    expect_setup_rejected(
        &editor,
        &MCP_RELATIVE_COMMAND_REJECTED,
        editor.build_session_request().with_mcp_servers([&probe]),
    )
    .await
}

async fn expect_setup_rejected(editor: &Editor, rule: &'static Rule, setup: SessionRequest) -> Outcome {
    let reply = editor.send_session_request(setup.mark_off_contract()).await?;
    editor.skip_if_default_session_fails(&reply).await?;
    editor.expect_error(rule, &reply, error_code::INVALID_PARAMS);
    Ok(())
}
