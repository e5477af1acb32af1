//! Rules for `initialize`: protocol version and capabilities.

use super::*;
use crate::judge::findings::Violation;

rules! {
    party Agent;
    when "the agent responds to a valid `initialize` with a result" {
        /// A valid `initialize` request returns a result.
        Must INIT_RESPONDS "init.responds" at "initialization"
            v2 Should at "initialization"
            why "The client cannot send any other request."
            fix "Respond with the protocol version and your capabilities.";
        /// `protocolVersion` is an integer from 0 to 65535.
        Must INIT_VERSION_INTEGER "init.version.integer" at "initialization#protocol-version"
            when "the agent responds to `initialize` with a result in the run's version"
            why "Clients compare it as a number."
            fix "Send \"protocolVersion\": 1."
            in_v2 "Send \"protocolVersion\": 2.";
        /// The agent returns the requested version if it supports that version.
        Must INIT_VERSION_ECHO_SUPPORTED "init.version.echo-supported" at "initialization#version-negotiation"
            when "the agent responds to `initialize` with the requested version"
            why "The client disconnects if it receives a version that it did not request."
            fix "Return the requested version whenever you support it.";
        /// For an unsupported version, the agent returns its latest version, not an error or the requested version.
        Must INIT_VERSION_FALLBACK_LATEST "init.version.fallback-latest" at "initialization#version-negotiation"
            when "the agent responds to an `initialize` for version 65535 with a version number"
            why "A newer editor cannot fall back to a version that both sides support."
            fix "Return the lower of the requested version and your latest version.";
        /// The `initialize` result includes the agent's name and version.
        Should INIT_AGENT_INFO "init.agent-info" at "initialization#implementation-information"
            v2 Must at "schema#initializeresponse"
            when "the agent responds to `initialize` with a result in the run's version"
            why "Editors display the name and version, and bug reports need them."
            fix "Add \"agentInfo\": {\"name\": …, \"version\": …}."
            in_v2 "Add \"info\": {\"name\": …, \"version\": …}.";
        /// Unknown client capabilities do not make `initialize` fail.
        Should INIT_CLIENT_CAPABILITIES_UNKNOWN_TOLERATED "init.client-capabilities.unknown-tolerated" at "initialization#capabilities"
            by Scenario when "`initialize` has unknown client capabilities"
            why "Releases add capabilities without changing the protocol version."
            fix "Ignore unknown keys.";
        /// An `initialize` request with only the required fields is accepted.
        Should INIT_MINIMAL_REQUEST "init.minimal-request" at "schema#initializerequest"
            by Scenario when "`initialize` has only the required fields"
            why "Every other field is optional."
            fix "Give `clientCapabilities` and `clientInfo` defaults."
            in_v2 "Give `capabilities` a default.";
        /// The agent sends no standard request or notification before its `initialize` response.
        Should INIT_NO_EARLY_CALLS "init.no-early-calls" at "initialization"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The client cannot parse the message before the version is negotiated."
            fix "Queue the message until the response is written.";
    }
    when "the agent advertises capabilities" in V2 {
        /// A capability is an object or null, never a boolean.
        Must INIT_CAPABILITIES_OBJECTS "init.capabilities.objects" at "schema#agentcapabilities"
            why "Typed clients treat `true` as unsupported, or fail the handshake."
            fix "Send {} for each supported capability.";
    }
    when "the agent responds to a valid `session/new` or `session/prompt`; in version 2, an agent that advertises sessions" {
        /// Every agent handles `session/new` and `session/prompt`.
        Must INIT_BASELINE_METHODS "init.baseline-methods" at "initialization#session-capabilities"
            why "No editor can use the agent."
            fix "Implement the method.";
    }
    when "the agent responds to a valid request for an advertised optional method that has no rule of its own for -32601" {
        /// Each advertised method is implemented.
        Should INIT_CAPABILITIES_TRUTHFUL "init.capabilities.truthful" at "initialization#capabilities"
            unmet "the session was restored with `session/resume`, which is not optional in version 2, and no optional method was called"
            why "The editor offers its user a feature that then fails."
            fix "Implement the method, or stop advertising it.";
    }
    when "the agent sends a session update after the handshake" {
        /// After version negotiation, the agent sends no message that exists only in another version.
        Must INIT_VERSION_OBEYED "init.version.obeyed" at "initialization#protocol-version"
            v2 Should at "initialization#protocol-version"
            why "The client cannot parse the message."
            fix "Serialize each message for the negotiated version.";
    }
    when "an agent that offered file or shell tools to a full client is asked to use them for a client with fewer capabilities, and they work or fail" {
        /// The agent works with every combination of client capabilities.
        Should INIT_CLIENT_CAPABILITIES_ANY_COMBINATION "init.client-capabilities.any-combination" at "initialization#capabilities"
            by Scenario
            unmet "the model asked for tools under a client with fewer capabilities, but the agent had not offered them all in the smoke test, or they neither worked nor failed"
            why "Many editors have no terminal capability, and some have no file system capability."
            fix "Fall back to the local file system and shell.";
    }
}

/// Returns the agent capability that the optional `method` requires, and the client rule that checks it.
pub(super) fn find_capability_rule(method: &str) -> Option<(&'static str, &'static Rule)> {
    Some(match method {
        method::SESSION_LOAD => ("loadSession", &CLIENT_SESSION_LOAD_NEEDS_CAPABILITY),
        method::SESSION_RESUME => ("sessionCapabilities.resume", &CLIENT_SESSION_RESUME_NEEDS_CAPABILITY),
        method::SESSION_CLOSE => ("sessionCapabilities.close", &CLIENT_SESSION_CLOSE_NEEDS_CAPABILITY),
        method::SESSION_LIST => ("sessionCapabilities.list", &CLIENT_LIST_NEEDS_CAPABILITY),
        method::SESSION_DELETE => ("sessionCapabilities.delete", &CLIENT_DELETE_NEEDS_CAPABILITY),
        method::SESSION_SET_TITLE => ("sessionCapabilities.title", &CLIENT_TITLE_NEEDS_CAPABILITY),
        method::AUTH_STATUS => ("auth.status", &CLIENT_AUTH_STATUS_NEEDS_CAPABILITY),
        method::LOGOUT | method::AUTH_LOGOUT => ("auth.logout", &CLIENT_AUTH_LOGOUT_NEEDS_CAPABILITY),
        _ => return None,
    })
}

pub(crate) fn find_required_capability(method: &str) -> Option<&'static str> {
    find_capability_rule(method).map(|(capability, _)| capability)
}

/// Whether `kind` replaces a version 1 mechanism, so that no later release of version 1 can add it.
pub(super) fn is_v2_update(kind: &str) -> bool {
    matches!(kind, "user_message" | "agent_message" | "agent_thought" | "replay_complete")
}

/// Whether `kind` is a version 1 update that version 2 has replaced.
pub(super) fn is_v1_update(kind: &str) -> bool {
    matches!(kind, "tool_call" | "plan" | "current_mode_update")
}

#[derive(Default)]
pub(super) struct Checks {
    /// A deferred violation: a message before the `initialize` response that only version 2 forbids.
    deferred_violation: Option<Violation>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if frame.from == Client || frame.is_invalid_input {
            return;
        }
        if let Some(result) = frame.match_result(Agent, method::INITIALIZE) {
            if let Some(violation) = self.deferred_violation.take().filter(|_| result["protocolVersion"] == 2)
            {
                findings.record_violation(&INIT_NO_EARLY_CALLS, violation);
            }
            return check_handshake(frame, result, facts, findings);
        }
        if frame.kind != MessageKind::Response {
            self.check_early_message(frame, facts, findings);
            return check_update(frame, facts, findings);
        }
        let rule = match frame.method {
            // `auth/logout` has its own rule. In version 2, session support is optional.
            method::AUTH_LOGOUT => return,
            _ if facts.has_feature(Feature::OptionalSessions)
                && facts.has_capability(Agent, "session") != Some(true) =>
            {
                return;
            }
            method::SESSION_LIST | method::SESSION_RESUME | method::SESSION_CLOSE
                if facts.has_feature(Feature::OptionalSessions)
                    && get_items(&frame.params["mcpServers"]).is_empty() =>
            {
                &INIT_BASELINE_METHODS
            }
            // If the method has already done work, -32601 may be a propagated error from a nested call.
            method::SESSION_NEW | method::SESSION_PROMPT
                if frame.result().is_none() && has_started_work(frame, facts) =>
            {
                return;
            }
            method::SESSION_NEW | method::SESSION_PROMPT => &INIT_BASELINE_METHODS,
            method
                if find_required_capability(method)
                    .and_then(|capability| facts.has_capability(Agent, capability))
                    == Some(true) =>
            {
                &INIT_CAPABILITIES_TRUTHFUL
            }
            _ => return,
        };
        findings.check_rule(rule, frame.error_code() != Some(error_code::METHOD_NOT_FOUND), || {
            violation(format!(
                "`{}` returned -32601 (method not found): expected it to be implemented",
                frame.method
            ))
            .with_cause(frame.method)
        });
    }
}

fn has_started_work(frame: &Frame, facts: &ConnectionState) -> bool {
    match facts.find_session(frame) {
        Some(session) => {
            session.turn_count > 1 || session.turn.as_ref().is_some_and(|turn| turn.state.has_output)
        }
        None => {
            facts.sessions.values().any(|session| session.exists)
                || !get_items(&frame.params["mcpServers"]).is_empty()
        }
    }
}

fn check_handshake(frame: &Frame, result: &Value, facts: &ConnectionState, findings: &mut Findings) {
    findings.record_pass(&INIT_RESPONDS);
    findings.record_pass(&INIT_NO_EARLY_CALLS);
    let version = result["protocolVersion"].as_u64();
    match (frame.params["protocolVersion"].as_u64(), version) {
        (Some(1), Some(1)) | (Some(2), Some(2)) => findings.record_pass(&INIT_VERSION_ECHO_SUPPORTED),
        // A different version is a violation only if the result's fields show that version 1 is supported.
        (Some(1), Some(other @ 2..=0xFFFF))
            if result.get("agentCapabilities").is_some() && result.get("info").is_none() =>
        {
            let message = format!("`initialize` returned `protocolVersion` {other} in a version 1 result: expected 1");
            findings.record_violation(&INIT_VERSION_ECHO_SUPPORTED, violation(message).with_pointer("/result/protocolVersion"));
        }
        (Some(0xFFFF), Some(returned_version)) => {
            findings.check_rule(&INIT_VERSION_FALLBACK_LATEST, returned_version != 0xFFFF, || {
                violation("`initialize` returned `protocolVersion` 65535: expected a version that the agent supports").with_pointer("/result/protocolVersion")
            })
        }
        _ => {}
    }
    if version == Some(1) && !facts.has_feature(Feature::VersionNegotiation) {
        findings.check_rule(
            &INIT_AGENT_INFO,
            !result["agentInfo"].is_null(),
            || "the `initialize` result has no `agentInfo`",
        );
    }
}

impl Checks {
    fn check_early_message(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if facts.initialize_params.is_none()
            || facts.initialize_result.is_some()
            || facts.has_client_violation
        {
            return;
        }
        let violation = violation(format!("`{}` arrived before the `initialize` response", frame.method));
        if frame.schema.is_some()
            && !matches!(frame.method, method::CANCEL_REQUEST | method::ELICITATION_CREATE)
        {
            findings.record_violation(&INIT_NO_EARLY_CALLS, violation);
        } else {
            self.deferred_violation.get_or_insert(violation.with_frames([frame.seq]));
        }
    }
}

fn check_update(frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
    if let Some((kind, _)) = frame.update.filter(|_| facts.initialize_result.is_some()) {
        let (is_from_other_version, other_version) =
            facts.protocol.by_version((is_v2_update(kind), 2), (is_v1_update(kind), 1));
        findings.check_rule(&INIT_VERSION_OBEYED, !is_from_other_version, || {
            format!("`session/update` has the kind `{kind}`, which exists only in version {other_version}")
        });
    }
}
