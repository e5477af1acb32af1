//! Diagnoses a response that prevents an editor from continuing.

use serde_json::Value;

use super::Diagnosis;
use super::output::{AUTH_FIX, ProcessOutput, contains_auth_error};
use crate::Protocol;
use crate::protocol::handshake::{get_auth_method_id, has_agent_capability};
use crate::protocol::{error_code, method};
use crate::util::json::get_items;
use crate::util::text::{summarize_value, truncate_text};
use crate::verdict::Cause;

/// Only this many leading bytes of a turn's text are searched for a login error.
const MAX_LOGIN_ERROR_BYTES: usize = 4 << 10;

fn diagnose_mcp_server(message: &str) -> Diagnosis {
    let fix = "List it under the editor's MCP servers, and launch an ACP agent here.";
    Diagnosis::new(Cause::Mcp, format!("this is an MCP server, not an agent: {message}"), fix)
}

/// Diagnoses an `initialize` result that is incompatible with the `requested` protocol version.
pub(crate) fn diagnose_handshake(result: &Value, requested: Protocol) -> Option<Diagnosis> {
    let requested = requested.version()?;
    let version = &result["protocolVersion"];
    let is_date = version.as_str().is_some_and(|text| text.parse::<jiff::civil::Date>().is_ok());
    if is_date || result.get("serverInfo").is_some() && result.get("agentCapabilities").is_none() {
        return Some(diagnose_mcp_server(&format!(
            "it responded with `protocolVersion` {}",
            summarize_value(version)
        )));
    }
    version.as_u64().filter(|&version| version != requested).map(|version| {
        let fix = match version {
            1 => "The agent does not support version 2; use --protocol v1.".to_owned(),
            _ if version > requested => {
                format!(
                    "Upgrade the editor, or use a release of the agent that supports version {requested}."
                )
            }
            _ => "Upgrade the agent.".to_owned(),
        };
        Diagnosis::new(
            Cause::Version,
            format!("the agent responded with `protocolVersion` {version}, expected {requested}"),
            fix,
        )
    })
}

/// Diagnoses the `error` response to `method`. `handshake` is null before the `initialize` response.
pub(crate) fn diagnose_error_response(
    protocol: Protocol,
    method: &str,
    error: &Value,
    handshake: &Value,
    cwd: &str,
) -> Diagnosis {
    let text = error.to_string();
    let contains_any =
        |keywords: &[&str]| keywords.iter().any(|keyword| text.to_lowercase().contains(keyword));
    let summary = format!(
        "`{method}` failed with {} {}",
        summarize_value(&error["code"]),
        summarize_value(&error["message"])
    );
    let matched = ProcessOutput { stderr: text.clone(), ..ProcessOutput::default() }.match_error_patterns();
    let diagnosis = match (method, error["code"].as_i64()) {
        (_, Some(error_code::AUTH_REQUIRED)) if !contains_any(&["not initialized"]) => {
            diagnose_missing_login(&summary, handshake)
        }
        _ if contains_auth_error(&text) || matches!(method, method::AUTHENTICATE | method::AUTH_LOGIN) => {
            diagnose_missing_login(&summary, handshake)
        }
        (method::SESSION_NEW, Some(error_code::METHOD_NOT_FOUND))
            if protocol == Protocol::V2 && !has_agent_capability(handshake, "session") =>
        {
            let fix = "Advertise `capabilities.session`, and implement the session methods.";
            Diagnosis::new(
                Cause::Backend,
                "the agent does not advertise sessions, so it cannot be prompted",
                fix,
            )
        }
        (method::SESSION_NEW, Some(error_code::METHOD_NOT_FOUND)) => {
            diagnose_mcp_server("it does not implement `session/new`")
        }
        // Only MCP requires `capabilities` and uses a string as `protocolVersion`.
        (method::INITIALIZE, _)
            if contains_any(&["protocolversion"]) && contains_any(&["string"])
                || text.replace("clientCapabilities", "").contains("capabilities")
                    && !contains_any(&["\"info"]) =>
        {
            diagnose_mcp_server(&summary)
        }
        (method::INITIALIZE, code)
            if code == Some(error_code::UNSUPPORTED_VERSION) || contains_any(&["version"]) =>
        {
            Diagnosis::new(
                Cause::Version,
                format!(
                    "the agent rejected protocol version {}: {summary}",
                    protocol.version().unwrap_or_default()
                ),
                if get_items(&error["data"]["supported"]).contains(&2.into()) && protocol == Protocol::V1 {
                    "The agent supports version 2: use --protocol v2, or an editor that supports it."
                } else {
                    "Upgrade whichever side is older."
                },
            )
        }
        (method::SESSION_NEW, _)
            if (text.contains(cwd) || contains_any(&["cwd", "working directory"]))
                && contains_any(&["enoent", "no such", "not exist", "not found", "not a dir"]) =>
        {
            let fix =
                "The agent seems to run in a container or a VM; mount the project there under the same path.";
            Diagnosis::new(
                Cause::BadCwd,
                format!("the agent cannot access the session's `cwd`: {summary}"),
                fix,
            )
        }
        _ => match matched.filter(|diagnosis| diagnosis.cause == Cause::WindowsShim) {
            Some(shim) => Diagnosis { evidence: Vec::new(), ..shim },
            None => Diagnosis::new(Cause::Backend, summary, BACKEND_FIX),
        },
    };
    diagnosis.with_evidence("error", [text])
}

const BACKEND_FIX: &str = "Run the program that the agent wraps on its own, start any gateway that it needs, and check its model setting.";

/// Diagnoses a successful turn whose `text` shows that the agent did not reach its model.
pub(crate) fn diagnose_turn(text: &str, handshake: &Value) -> Option<Diagnosis> {
    if text.trim().is_empty() {
        Some(diagnose_missing_login(
            "the turn ended with no text, as happens in some agents when no model is configured",
            handshake,
        ))
    } else {
        contains_auth_error(&truncate_text(text, MAX_LOGIN_ERROR_BYTES)).then(|| {
            diagnose_missing_login("the turn's text is a login error", handshake)
                .with_evidence("text", text.lines().take(3))
        })
    }
}

pub(crate) fn diagnose_missing_login(detail: &str, handshake: &Value) -> Diagnosis {
    let list_method_ids = |is_terminal: bool| {
        let methods = get_items(&handshake["authMethods"])
            .iter()
            .filter(|method| (method["type"] == "terminal") == is_terminal);
        methods.filter_map(|method| get_auth_method_id(method).as_str()).collect::<Vec<_>>().join(", ")
    };
    let mut fix = AUTH_FIX.to_owned();
    if !list_method_ids(false).is_empty() {
        fix += &format!(
            " Some agents also need `authenticate`; this agent's methods for --auth are {}.",
            list_method_ids(false)
        );
    }
    if !list_method_ids(true).is_empty() {
        fix += &format!(" It advertises these terminal login methods: {}.", list_method_ids(true));
    }
    Diagnosis::new(Cause::Auth, format!("the agent is not logged in: {detail}"), fix)
}
