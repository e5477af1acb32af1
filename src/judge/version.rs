//! Detects the ACP version of a connection.

use super::frame::Frame;
use super::state::ConnectionState;
use crate::Protocol;
use crate::protocol::Party::{Agent, Client};
use crate::protocol::method;

/// Returns the protocol version of the recording, if `frame` determines it.
pub(super) fn detect_protocol(frame: &Frame, facts: &ConnectionState) -> Option<Protocol> {
    if frame.method != method::INITIALIZE {
        return (facts.initialize_params.is_none() && is_v2_only(frame)).then_some(Protocol::V2);
    }
    let requested_version = frame.params["protocolVersion"].as_u64();
    if let Some(result) = frame.match_result(Agent, method::INITIALIZE) {
        let selected = Protocol::from_handshake(result);
        return Some(if requested_version >= selected.version() { selected } else { Protocol::V1 });
    }
    let is_first = frame.is_call(Client, method::INITIALIZE) && facts.initialize_result.is_none();
    is_first.then_some(Protocol::from_handshake(frame.params))
}

/// Whether `frame` exists only in version 2. Used for a recording that started after the handshake.
fn is_v2_only(frame: &Frame) -> bool {
    let has = |key| frame.params.get(key).is_some();
    match (frame.method, frame.update, frame.result()) {
        (_, Some((kind, _)), _) => {
            matches!(kind, "state_update" | "replay_complete" | "terminal_update")
                || crate::protocol::fields::get_chunk_kind(kind).is_some()
        }
        (method::SESSION_PROMPT, _, Some(result)) => {
            result["messageId"].is_string() && result.get("stopReason").is_none()
        }
        (method::SESSION_REQUEST_PERMISSION, ..) => has("title") && !has("toolCall"),
        (method::SESSION_RESUME, ..) => has("replayFrom"),
        (method, ..) => {
            matches!(
                method,
                method::AUTH_LOGIN | method::AUTH_LOGOUT | method::TOOL_CALL_CANCEL | method::TERMINAL_CANCEL
            )
        }
    }
}

/// Whether the agent selected a version other than the judged one. If so, only envelopes and `initialize` are
/// checked.
pub(super) fn is_other_version(frame: &Frame, facts: &ConnectionState) -> bool {
    let handshake = frame.match_result(Agent, method::INITIALIZE).or(facts.initialize_result.as_ref());
    let selected =
        handshake.and_then(|result| crate::util::json::get_field(result, "protocolVersion").as_u64());
    matches!(selected, Some(1..=0xFFFF)) && selected != facts.protocol.version()
}
