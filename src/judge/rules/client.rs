//! The format of the client's messages and errors. Checks that apply to both parties are in the agent's modules.

use super::*;
use crate::schema::V1;

rules! {
    party Client;
    when "the client sends a message" {
        /// Every message is well-formed UTF-8.
        Must CLIENT_TRANSPORT_UTF8 "client.transport.utf8" at "transports"
            with { layer: Layer::Framing }
            why "A strict agent drops the line or the connection."
            fix "Encode what you write to the agent as UTF-8.";
        /// The client writes only protocol messages to the agent's stdin.
        Must CLIENT_TRANSPORT_STDIN_ONLY_ACP "client.transport.stdin.only-acp" at "transports#stdio"
            with { transports: TransportSet::STDIO, layer: Layer::Framing }
            why "The agent parses every line."
            fix "Write only JSON-RPC messages, with no headers.";
        /// A message contains no newline.
        Must CLIENT_TRANSPORT_NO_EMBEDDED_NEWLINE "client.transport.no-embedded-newline" at "transports#stdio"
            with { transports: TransportSet::STDIO, layer: Layer::Framing }
            why "A newline ends a message, so the agent sees only fragments."
            fix "Serialise without indentation.";
        /// Each line contains one JSON object.
        Should CLIENT_TRANSPORT_FRAMING "client.transport.framing" at "transports#stdio"
            with { layer: Layer::Framing }
            why "Agents read one message from each line."
            fix "Write each message with its own newline.";
        /// Messages follow JSON-RPC's rules for the version, ids, results and errors.
        Must CLIENT_RPC_ENVELOPE "client.rpc.envelope" at "json-rpc#request_object"
            with { layer: Layer::Envelope }
            why "The agent cannot route the message."
            fix "Send the envelope as JSON-RPC defines it.";
        /// Pending requests have distinct ids.
        Should CLIENT_RPC_REQUEST_ID_UNIQUE_IN_FLIGHT "client.rpc.request.id-unique-in-flight" at "json-rpc#request_object"
            v2 Must at "schema#requestid"
            when "the client sends a request while another of its requests is pending"
            with { layer: Layer::Envelope }
            why "A response is matched to the wrong request."
            fix "Use one counter for the entire connection.";
        /// The client calls only agent methods, each as a request or notification as the schema specifies.
        Should CLIENT_RPC_METHOD_KIND "client.rpc.method.kind" at "overview#agent"
            v2 Must at "schema"
            when "the client calls a method that the schema defines"
            with { layer: Layer::Envelope }
            why "The agent drops or rejects the message."
            fix "Send `session/cancel` without an id, and requests with one.";
        /// Params and results match the schema definition for their method.
        Must CLIENT_SCHEMA_VALID "client.schema.valid" at "schema"
            when "the client sends params or a result that the schema defines"
            why "Typed agents reject the message, or decode it incorrectly."
            fix "Send the field as the schema defines it.";
        /// Custom data is sent in `_meta`, not in additional fields.
        Should CLIENT_EXT_NO_CUSTOM_FIELDS "client.ext.no-custom-fields" at "extensibility#the-_meta-field"
            when "the client sends params or a result that the schema defines"
            why "Strict agents reject the message. The field may come from a later release, so this is not a `must`."
            fix "Move the field into `_meta`.";
        /// Custom method names start with an underscore.
        Should CLIENT_EXT_METHOD_UNDERSCORE "client.ext.method.underscore" at "extensibility#extension-methods"
            when "the client sends a request or a notification"
            why "Other names are reserved for later releases."
            fix "Prefix the method name with an underscore and your own namespace.";
    }
    when "the client sends trace context in `_meta`" {
        /// `traceparent`, `tracestate` and `baggage` in `_meta` contain W3C trace context only.
        Should CLIENT_EXT_META_TRACE_KEYS "client.ext.meta.trace-keys" at "extensibility#the-_meta-field"
            why "Tracing tools read those keys."
            fix "Use another key for your own data.";
    }
    when "the client returns an error for an undefined method or an unadvertised file or terminal method, or -32601 for an extension" {
        /// A method that is unknown, or was not advertised, is rejected with -32601.
        Should CLIENT_ERROR_UNKNOWN_METHOD "client.error.unknown-method" at "error#unknown-methods"
            why "The agent cannot distinguish an unsupported method from a failure, so it does not use its fallback."
            fix "Return error -32601 in the dispatcher's default case.";
    }
    when "the client responds to a file, terminal or elicitation request that it advertised" {
        /// Each advertised method is implemented; `terminal` covers all five terminal methods.
        Should CLIENT_INIT_CAPABILITIES_TRUTHFUL "client.init.capabilities.truthful" at "initialization#client-capabilities"
            why "The agent uses the method instead of its own file system or shell."
            fix "Implement the method, or stop advertising it.";
        /// Every client handles `session/request_permission`.
        Should CLIENT_PERMISSION_SUPPORTED "client.permission.supported" at "overview#client"
            when "the client responds to `session/request_permission`"
            why "No tool that needs permission can run."
            fix "Implement the method; it needs no capability.";
    }
    when "the client's error says that a file to read in full does not exist, or responds to a call for an unknown or released terminal" {
        /// A missing file or an unknown terminal returns error -32002.
        Should CLIENT_ERROR_NOT_FOUND "client.error.not-found" at "error#unknown-sessions" in V1
            why "Agents read a file before they create it, and continue only after that error code."
            fix "Return error -32002.";
    }
    when "the client responds to a request" {
        /// Each request receives at most one response.
        Should CLIENT_RPC_RESPONSE_ONCE "client.rpc.response.once" at "json-rpc#response_object"
            with { layer: Layer::Envelope }
            why "The second response may be matched to a later request."
            fix "Remove a pending request when you respond to it.";
        /// Notifications receive no response.
        Must CLIENT_RPC_NOTIFICATION_NO_RESPONSE "client.rpc.notification.no-response" at "json-rpc#notification"
            when "the client responds to a request that the agent sent after a notification"
            with { layer: Layer::Envelope }
            why "The agent has no request to match the response to."
            fix "Drop the handler's result or error when the message has no id.";
        /// Custom error codes are outside the reserved ranges.
        Should CLIENT_ERROR_CUSTOM_CODE_RANGE "client.error.custom-code.range" at "error#error-codes"
            when "the client responds with an error that has an integer code"
            why "A later release may give the code another meaning."
            fix "Use a code outside -32768 to -32000 and -32899 to -32800.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if frame.from != Client || frame.request().is_none() {
            return;
        }
        let method = frame.method;
        let code = frame.error_code();
        let describe_response = || {
            let outcome = code.map_or("a result".to_owned(), |code| format!("error {code}"));
            format!("{} returned {outcome}", summarize_value(&method.into()))
        };
        let expect_code = |rule, expected, findings: &mut Findings| {
            findings.check_rule(rule, code == Some(expected), || {
                violation(format!("{}: expected {expected}", describe_response())).with_pointer("/error/code")
            });
        };
        match find_client_capability(frame).map(|capability| facts.has_capability(Client, capability)) {
            Some(Some(true)) => findings.check_rule(
                &CLIENT_INIT_CAPABILITIES_TRUTHFUL,
                code != Some(error_code::METHOD_NOT_FOUND),
                || violation(describe_response()).with_cause(method).with_pointer("/error/code"),
            ),
            // A client may implement a method that it did not advertise.
            Some(Some(false)) if code.is_some() && method != method::ELICITATION_CREATE => {
                expect_code(&CLIENT_ERROR_UNKNOWN_METHOD, error_code::METHOD_NOT_FOUND, findings)
            }
            Some(Some(false)) if code.is_some() => {
                let expected = if facts.has_capability(Client, "elicitation") == Some(false)
                    && code == Some(error_code::METHOD_NOT_FOUND)
                {
                    error_code::METHOD_NOT_FOUND
                } else {
                    error_code::INVALID_PARAMS
                };
                expect_code(&CLIENT_ELICIT_UNADVERTISED_MODE, expected, findings);
            }
            Some(_) => {}
            None if method == method::SESSION_REQUEST_PERMISSION => findings.check_rule(
                &CLIENT_PERMISSION_SUPPORTED,
                code != Some(error_code::METHOD_NOT_FOUND),
                describe_response,
            ),
            None if code == Some(error_code::METHOD_NOT_FOUND)
                || code.is_some() && is_undefined_method(method, facts) =>
            {
                expect_code(&CLIENT_ERROR_UNKNOWN_METHOD, error_code::METHOD_NOT_FOUND, findings)
            }
            None => {}
        }
    }
}

/// Returns the client capability that the method of `frame` requires.
fn find_client_capability(frame: &Frame) -> Option<&'static str> {
    Some(match frame.method {
        method::FS_READ_TEXT_FILE => "fs.readTextFile",
        method::FS_WRITE_TEXT_FILE => "fs.writeTextFile",
        method::ELICITATION_CREATE if frame.params["mode"] == "form" => "elicitation.form",
        method::ELICITATION_CREATE if frame.params["mode"] == "url" => "elicitation.url",
        method if method.starts_with("terminal/") && V1.list_method_usages(method).next().is_some() => {
            "terminal"
        }
        _ => return None,
    })
}

/// Whether no client can implement `method`. A third-party extension may be implemented, unlike the harness's own.
fn is_undefined_method(method: &str, facts: &ConnectionState) -> bool {
    method.starts_with("_acp-conform/")
        || !method.starts_with('_')
            && crate::schema::get_schemas(facts.protocol).list_method_usages(method).next().is_none()
}
