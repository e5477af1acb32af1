//! Rules for version negotiation and repeated `initialize` requests in version 2.

use super::*;
use crate::schema::{SchemaErrorKind, V1};

rules! {
    party Agent;
    when "the agent responds to an `initialize` for version 1 with a version number" in V2 {
        /// The returned `protocolVersion` is not greater than the requested one.
        Should INIT_VERSION_NOT_ABOVE_REQUEST "init.version.not-above-request" at "schema#initializeresponse"
            unmet "`initialize` asked for version 1, and the agent returned no version number"
            why "An older editor receives a response in a version that it cannot parse."
            fix "Return your highest version at or below the request, or fail with -32022.";
        /// The `initialize` result matches the schema of the selected version.
        Should INIT_VERSION_RESPONSE_SHAPE "init.version.response-shape" at "initialization#version-negotiation"
            when "the agent responds to an `initialize` for version 1 with version 1"
            unmet "`initialize` asked for version 1, and the agent did not select it"
            why "A version 1 editor finds no capabilities in the result."
            fix "Choose the version first, and then build that version's result.";
    }
    when "the agent responds to an `initialize` for version 0, or rejects one for version 1" in V2 {
        /// With no version at or below the request, `initialize` fails with -32022.
        Should INIT_VERSION_UNSUPPORTED_ERROR "init.version.unsupported-error" at "schema#initializeresponse"
            by Scenario
            unmet "`initialize` asked for version 1, and the agent did not reject it"
            why "The editor cannot prompt the user to upgrade."
            fix "Check the version before the other params, and return -32022.";
        /// The `data` of the -32022 error has `requested` and the `supported` list.
        Must INIT_VERSION_UNSUPPORTED_ERROR_DATA "init.version.unsupported-error.data" at "schema#error"
            when "the agent rejects `initialize` with -32022"
            unmet "`initialize` asked for version 0, and was not rejected with -32022"
            why "The editor cannot determine which side is outdated."
            fix "Add \"data\": {\"requested\": …, \"supported\": […]}.";
        /// After a failed `initialize`, a valid `initialize` is accepted.
        Should INIT_FAILURE_RETRY "init.failure.retry" at "initialization#before-initialization-completes"
            by Scenario when "the agent rejects an `initialize` for version 0, and is sent a valid one"
            unmet "`initialize` asked for version 0, and succeeded"
            with { transports: TransportSet::STDIO }
            why "The editor has to restart the agent to try another version."
            fix "Mark the connection as initialized only after `initialize` succeeds.";
    }
    when "the client's version is no integer" in V2 {
        /// A malformed `protocolVersion` returns -32602.
        Should INIT_VERSION_MALFORMED_REJECTED "init.version.malformed-rejected" at "initialization#version-negotiation"
            by Scenario
            why "An MCP client, which sends a date as the version, is mistaken for an editor."
            fix "Check that `protocolVersion` is an integer from 0 to 65535.";
    }
    when "a successful `initialize` is repeated before any other request" in V2 {
        /// Before any other request, `initialize` can be sent again.
        Should INIT_REPEAT_ACCEPTED "init.repeat.accepted" at "schema#initialize"
            by Scenario
            with { transports: TransportSet::STDIO }
            why "An editor that cannot use the first result cannot request another version."
            fix "Apply the latest successful `initialize`, until a different request arrives.";
        /// After any other request, a repeated `initialize` returns -32600.
        Should INIT_REPEAT_LATE_REJECTED "init.repeat.late-rejected" at "error#requests-before-initialization"
            by Scenario when "`initialize` is repeated after `session/new`"
            with { transports: TransportSet::STDIO }
            why "The version and capabilities change while sessions are active."
            fix "Return -32600.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, _: &ConnectionState, findings: &mut Findings) {
        if !frame.is_response(Agent, method::INITIALIZE) {
            return;
        }
        if let Some(data) = frame
            .error()
            .filter(|error| error["code"] == error_code::UNSUPPORTED_VERSION)
            .map(|error| &error["data"])
        {
            let is_valid = data["requested"].is_u64()
                && data["supported"].as_array().is_some_and(|versions| versions.iter().all(Value::is_u64));
            findings.check_rule(&INIT_VERSION_UNSUPPORTED_ERROR_DATA, is_valid, || {
                violation(format!(
                    "`error.data` is {}: expected `requested` and `supported`",
                    summarize_value(data)
                ))
                .with_pointer("/error/data")
            });
        }
        let Some(result) = frame.result().filter(|_| frame.params["protocolVersion"] == 1) else { return };
        let Some(version) = result["protocolVersion"].as_u64() else { return };
        findings.check_rule(&INIT_VERSION_NOT_ABOVE_REQUEST, version <= 1, || {
            violation(format!(
                "`initialize` returned `protocolVersion` {version}: expected at most the requested version 1"
            ))
            .with_pointer("/result/protocolVersion")
        });
        if version == 1 {
            let errors = V1
                .validate_message(method::INITIALIZE, Agent, MessageKind::Response, result)
                .unwrap_or_default()
                .errors;
            let is_v2_field = |pointer: &str| matches!(pointer, "/info" | "/capabilities");
            let error = errors
                .iter()
                .find(|error| error.kind == SchemaErrorKind::Invalid || is_v2_field(&error.pointer));
            findings.record_result(
                &INIT_VERSION_RESPONSE_SHAPE,
                error.map(|error| {
                    violation(format!("in version 1, {}", error.format_message("result")))
                        .with_pointer(format!("/result{}", error.pointer))
                }),
            );
        }
    }
}
