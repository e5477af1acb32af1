//! Rules for error codes and error recovery.

use super::*;

rules! {
    party Agent;
    when "the agent responds to a request for an undefined method" {
        /// A request for an unknown method returns -32601.
        Should ERROR_UNKNOWN_METHOD "error.unknown-method" at "error#unknown-methods" in ALL
            by Scenario
            why "The client cannot distinguish an unsupported feature from a failure."
            fix "Return -32601 in the dispatcher's default case.";
        /// If the agent rejects a method whose capability it did not advertise, the error code is -32601.
        Should ERROR_UNADVERTISED_METHOD "error.unadvertised-method" at "error#unknown-methods"
            by Scenario when "the agent rejects an unadvertised method with a code other than -32602 or -32002"
            why "The client cannot distinguish an unsupported feature from a failure."
            fix "Return -32601, or advertise the capability.";
        /// A request with invalid params returns -32602.
        Should ERROR_INVALID_PARAMS "error.invalid-params" at "error#invalid-parameters" in ALL
            by Scenario when "the agent responds to a request with ill-formed params"
            why "Any other code suggests a bug in the agent instead of in the request."
            fix "Validate params before using them.";
        /// A line of invalid JSON returns -32700.
        Should ERROR_PARSE "error.parse" at "error#error-codes" in ALL
            by Scenario when "the agent responds to a request that follows a line of invalid JSON"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The client cannot detect that its message was dropped."
            fix "Respond with the code -32700 and a null `id`.";
        /// Valid JSON that is not a valid request returns -32600.
        Should ERROR_INVALID_REQUEST "error.invalid-request" at "error#error-codes" in ALL
            by Scenario when "the agent responds to a request that follows one whose `method` is a number"
            with { transports: TransportSet::SINGLE_STREAM }
            why "The client cannot detect that its message was dropped."
            fix "Respond with the code -32600.";
        /// The connection remains usable after an unparsable line or an unmatched response.
        Should ERROR_SURVIVES_BAD_INPUT "error.survives-bad-input" at "error#error-codes" in ALL
            by Scenario when "a valid request follows an unreadable line"
            why "One invalid line terminates every session."
            fix "Catch errors for each line, inside the read loop.";
        /// A failed well-formed request does not close the connection.
        Should ERROR_SURVIVES_FAILED_REQUEST "error.survives-failed-request" at "overview#error-handling"
            by Scenario when "`session/new` follows an answered request that cannot succeed"
            why "Clients probe for features, and expect the connection to remain open."
            fix "Send an error response, and continue reading.";
        /// A request for an unknown or closed session returns -32002.
        Should ERROR_UNKNOWN_SESSION "error.unknown-session" at "error#unknown-sessions"
            by Scenario when "the agent responds to a request for an unknown or closed session with anything but -32601"
            unmet "requests named an unknown or closed session, and each failed with -32601"
            why "The editor cannot detect that it should create a new session."
            fix "Look up the session first, and return -32002.";
        /// The -32002 error for an unknown session has the session id in `data.sessionId`.
        Should ERROR_UNKNOWN_SESSION_DATA "error.unknown-session.data" at "error#unknown-sessions"
            by Scenario when "the agent responds to a request for an unknown or closed session with -32002"
            unmet "requests named an unknown session, and none failed with -32002"
            why "The code -32002 also indicates a missing file."
            fix "Add \"data\": {\"sessionId\": …}.";
        /// Before the `initialize` response, other requests return -32600.
        Should ERROR_BEFORE_INITIALIZE "error.before-initialize" at "error#requests-before-initialization"
            by Scenario when "`session/new` is sent before `initialize`"
            with { transports: TransportSet::STDIO }
            why "A session that is created before initialization has no negotiated capabilities."
            fix "Reject other requests until initialization completes.";
    }
    when "the agent responds with an error that has an integer code" {
        /// Custom error codes are outside the ranges that JSON-RPC and ACP reserve.
        Should ERROR_CUSTOM_CODE_RANGE "error.custom-code.range" at "error#error-codes"
            why "A later release may give the code another meaning."
            fix "Use a code outside -32768 to -32000 and -32899 to -32800.";
    }
    when "the client fails the scripted model's `fs/read_text_file` with the code 4242" {
        /// An unknown error code from the client is treated as a generic failure.
        Must ERROR_UNKNOWN_CODE_GENERIC "error.unknown-code.generic" at "error#error-codes" in V1
            by Scenario
            why "Editors use custom error codes."
            fix "Treat any unknown code like -32603.";
    }
}

/// The error codes that ACP defines. -32003 and -32004 are only in the unstable schema.
const DEFINED_CODES: [i64; 10] = [
    error_code::PARSE_ERROR,
    error_code::INVALID_REQUEST,
    error_code::METHOD_NOT_FOUND,
    error_code::INVALID_PARAMS,
    error_code::INTERNAL_ERROR,
    error_code::REQUEST_CANCELLED,
    error_code::AUTH_REQUIRED,
    error_code::RESOURCE_NOT_FOUND,
    -32003,
    -32004,
];

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let Some(code) = frame.error_code() else { return };
        // A version 2 agent rejects an `initialize` request for version 1 with -32022.
        let is_defined = DEFINED_CODES.contains(&code)
            || code == error_code::UNSUPPORTED_VERSION
                && (facts.has_feature(Feature::VersionNegotiation) || frame.method == method::INITIALIZE);
        let is_reserved = matches!(code, -32768..=-32000 | -32899..=-32800) && !is_defined;
        findings.check_rule(
            select_sender_rule(frame.from, &ERROR_CUSTOM_CODE_RANGE, &CLIENT_ERROR_CUSTOM_CODE_RANGE),
            !is_reserved,
            || {
                violation(format!("`error.code` is {code}, which is reserved and undefined"))
                    .with_pointer("/error/code")
            },
        );
    }
}
