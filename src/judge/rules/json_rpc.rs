//! Rules for the JSON-RPC envelope, and for matching responses to requests.

use super::*;
use crate::judge::decode::Framing;
use crate::judge::frame::{Pairing, is_portable_id};
use crate::transcript::SUCCESSFUL_EXIT_STATUS;

rules! {
    party Agent;
    when "the agent sends a message" in ALL {
        /// Every message has `"jsonrpc": "2.0"`.
        Must RPC_VERSION_FIELD "rpc.version-field" at "json-rpc#request_object"
            with { layer: Layer::Framing }
            why "Strict clients discard a message without it."
            fix "Add \"jsonrpc\": \"2.0\", as a string, to every message.";
        /// Every message is a request, a notification or a response, and `method` is a string.
        Must RPC_MESSAGE_SHAPE "rpc.message.shape" at "json-rpc#request_object"
            with { layer: Layer::Envelope }
            why "The client cannot route the message."
            fix "Send either a method, or an id with a result or an error.";
    }
    when "the agent sends a request or a notification" in ALL {
        /// `params`, if present, is an object or an array.
        Must RPC_PARAMS_STRUCTURED "rpc.params.structured" at "json-rpc#parameter_structures"
            with { layer: Layer::Envelope }
            why "JSON-RPC libraries reject any other type."
            fix "Wrap the value in an object.";
        /// No method begins with `rpc.`.
        Must RPC_METHOD_RESERVED_PREFIX "rpc.method.reserved-prefix" at "json-rpc#request_object"
            with { layer: Layer::Envelope }
            why "JSON-RPC reserves those method names."
            fix "Prefix a custom method with an underscore.";
    }
    when "the agent sends a request" in ALL {
        /// A request id is a string, an integer or null. In version 2 an integer is within ±(2^53 - 1).
        Must RPC_REQUEST_ID_TYPE "rpc.request.id-type" at "schema#requestid"
            with { layer: Layer::Envelope }
            why "The client cannot echo another type reliably."
            fix "Number requests with a counter.";
        /// A request's `id` is not null.
        Should RPC_REQUEST_ID_NOT_NULL "rpc.request.id-not-null" at "json-rpc#request_object"
            v2 Must at "schema#requestid"
            with { layer: Layer::Envelope }
            why "The response is indistinguishable from the error response to an unparsable line."
            fix "Give each request a non-null `id`, and omit `id` from notifications.";
        /// No two pending requests have the same id.
        Should RPC_REQUEST_ID_UNIQUE_IN_FLIGHT "rpc.request.id-unique-in-flight" at "json-rpc#request_object"
            v2 Must at "schema#requestid"
            when "the agent sends a request while another of its requests is pending"
            unmet "the model made parallel tool calls, and the agent never had two requests pending"
            with { layer: Layer::Envelope }
            why "A response, such as a permission grant, is matched to the wrong request."
            fix "Use one id counter per connection.";
    }
    when "the agent responds to a request with that request's id" in ALL {
        /// Every request gets a response.
        Must RPC_RESPONSE_SENT "rpc.response.sent" at "json-rpc#response_object"
            with { layer: Layer::Envelope }
            why "The editor waits indefinitely."
            fix "Respond on every code path, including failures, and keep reading stdin in the meantime. If the agent is only slow, increase --timeout.";
        /// No request gets more than one response.
        Should RPC_RESPONSE_ONCE "rpc.response.once" at "json-rpc#response_object"
            with { layer: Layer::Envelope }
            why "The client treats the second response as an error, or matches it to a later request."
            fix "Send responses from a single code path, such as the handler's return value.";
        /// A response has the id of a request that the client sent.
        Must RPC_RESPONSE_ID_MATCHES "rpc.response.id-matches" at "json-rpc#response_object"
            with { layer: Layer::Envelope }
            why "The client's request remains pending."
            fix "Copy the request's id into its response.";
        /// A response preserves the value and JSON type of the request's id.
        Must RPC_RESPONSE_ID_PRESERVED "rpc.response.id-preserved" at "json-rpc#response_object"
            with { layer: Layer::Envelope }
            why "Editors use strings and 0 as ids; 7 and \"7\" identify different requests."
            fix "Store the id as a raw JSON value, and test for the key's presence, not for truthiness.";
        /// A response has exactly one of `result` and `error`.
        Must RPC_RESPONSE_RESULT_XOR_ERROR "rpc.response.result-xor-error" at "json-rpc#response_object"
            when "the agent sends a response"
            with { layer: Layer::Envelope }
            why "Clients test for the key's presence, so even a null value is misinterpreted."
            fix "Omit the unused key, and send {} as an empty result.";
    }
    when "the agent responds with an error" in ALL {
        /// An error is an object with an integer `code` and a string `message`.
        Must RPC_ERROR_SHAPE "rpc.error.shape" at "json-rpc#error_object"
            with { layer: Layer::Envelope }
            why "The client cannot decode the error, and its cause is lost."
            fix "Send {\"code\": -32603, \"message\": \"…\"}, with details in `data`.";
        /// `error.message` is one short line.
        Should RPC_ERROR_MESSAGE_CONCISE "rpc.error.message-concise" at "json-rpc#error_object"
            when "the agent responds with an error whose `message` is a string"
            with { layer: Layer::Envelope }
            why "Editors display the message verbatim."
            fix "Describe the failure in one sentence, and put stack traces in `data`.";
    }
    when "the agent responds to a line whose id cannot be read with an error" in ALL {
        /// The error response to a line with an unparsable id has `"id": null`.
        Must RPC_RESPONSE_NULL_ID_WHEN_UNREADABLE "rpc.response.null-id-when-unreadable" at "json-rpc#response_object"
            unmet "unreadable lines were sent, and the agent sent no error for a line without a readable id"
            with { layer: Layer::Envelope }
            why "Any other id fails an unrelated request."
            fix "Respond to a parse error with \"id\": null.";
        /// A notification gets no response, not even an error response.
        Must RPC_NOTIFICATION_NO_RESPONSE "rpc.notification.no-response" at "json-rpc#notification"
            when "the agent responds to a request that the client sent after a notification"
            with { layer: Layer::Envelope }
            why "The client has no request to match the response to."
            fix "Drop the handler's result or error when the message has no id.";
    }
    when "the fuzzer varies the id of a request that succeeds with a plain id" {
        /// The agent accepts any valid request id: a string, an integer below 2^53, or null.
        Should RPC_REQUEST_ANY_ID "rpc.request.any-id" at "schema#requestid"
            by Scenario
            unmet "the fuzzer's variations were sent, and none with a varied id could be compared with a successful plain request"
            with { layer: Layer::Envelope }
            why "Editors use different id formats."
            fix "Treat a message as a request whenever it has the key `id`, and store the value as raw JSON.";
    }
    when "the client sends a request while the agent's permission request is pending" {
        /// The agent keeps reading input while a prompt or one of its own requests is pending.
        Should RPC_DUPLEX "rpc.duplex" at "prompt-turn#cancellation"
            by Scenario
            with { layer: Layer::Envelope }
            why "`session/cancel` and all other sessions are blocked by the active turn."
            fix "Read stdin in a dedicated loop, and run each turn in a separate task.";
        /// The client's responses are matched by id, not by their order.
        Should RPC_CLIENT_RESPONSES_ANY_ORDER "rpc.client-responses.any-order" at "json-rpc#response_object"
            by Scenario when "two permission requests that name their commands are pending concurrently, and are answered in reverse order"
            with { layer: Layer::Envelope }
            why "The user's approval of one permission request is applied to another."
            fix "Store pending requests in a map keyed by id.";
        /// A client request is not mistaken for the response to an agent request with the same id.
        Should RPC_ID_SPACES_SEPARATE "rpc.id-spaces.separate" at "json-rpc#request_object"
            by Scenario when "the client sends a request with the id of the agent's pending permission request"
            unmet "a permission request was pending, and its id could not be reused: it was that of the pending prompt, or neither a string nor an integer"
            with { layer: Layer::Envelope }
            why "Both sides start their counters at small numbers, so ids often collide."
            fix "Treat a message that has `method` as a request, regardless of its id.";
    }
}

/// The line length in bytes that every line reader is assumed to accept.
const SAFE_LINE_BYTES: usize = 4096;
const MAX_ERROR_MESSAGE_BYTES: usize = 500;

#[derive(Default)]
pub(super) struct Checks {
    /// For each party, the sent messages that could explain a response without a usable id.
    sent: [NullIdTracker; 2],
}

#[derive(Default)]
struct NullIdTracker {
    /// The number of invalid lines that may still cause an error response with a null id.
    invalid_line_count: usize,
    /// An invalid line was sent since the last notification. One line may cause several error responses.
    has_sent_invalid_line: bool,
    /// The party has sent a line longer than `SAFE_LINE_BYTES`, which the peer may reject.
    has_sent_long_line: bool,
    /// The ids of the party's unmatched responses, which the peer may treat as invalid requests.
    unmatched_ids: HashSet<Value>,
    last_notification: Option<Seq>,
    /// The first notification. A response to any later request proves that the peer has read it.
    first_notification: Option<Seq>,
}

impl Checks {
    pub fn observe_line(&mut self, line: &Line, is_utf8: bool, decoded: &DecodedLine) {
        let sent = &mut self.sent[line.from as usize];
        let is_unreadable =
            !is_utf8 || decoded.framing != Framing::Valid || decoded.messages.iter().any(is_malformed);
        sent.invalid_line_count += usize::from(is_unreadable);
        sent.has_sent_invalid_line |= is_unreadable;
        sent.has_sent_long_line |= line.bytes.len() > SAFE_LINE_BYTES;
        let has_extra_fields = |message: &Value| message.as_object().is_some_and(|members| members.len() > 3);
        let is_invalid_response = |message: &&Value| {
            find_member(message, "method").is_none() && (line.off_contract || has_extra_fields(message))
        };
        if let Some(response) = decoded.messages.iter().find(is_invalid_response) {
            sent.invalid_line_count += 1;
            sent.unmatched_ids.extend(response.get("id").cloned());
        }
    }

    pub fn check_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let select_rule = |rule| select_sender_rule(frame.from, rule, &CLIENT_RPC_ENVELOPE);
        let message = frame.message;
        findings.check_rule(select_rule(&RPC_VERSION_FIELD), get_field(message, "jsonrpc") == "2.0", || {
            violation(format!(
                "`jsonrpc` is {}: expected \"2.0\"",
                summarize_optional_value(find_member(message, "jsonrpc"))
            ))
            .with_pointer("/jsonrpc")
        });
        let has_field = |key| find_member(message, key).is_some();
        let has_valid_shape = match frame.kind {
            MessageKind::Response => has_field("id") || has_field("result") || has_field("error"),
            _ => get_field(message, "method").is_string(),
        };
        findings.check_rule(
            select_rule(&RPC_MESSAGE_SHAPE),
            has_valid_shape,
            || "the message is not a request, a notification or a response",
        );
        match frame.pairing {
            _ if !has_valid_shape => {}
            Some(pairing) => self.check_response(frame, pairing, facts, findings),
            None => self.check_call(frame, facts, findings),
        }
    }

    fn check_call(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let select_rule = |rule| select_sender_rule(frame.from, rule, &CLIENT_RPC_ENVELOPE);
        let is_structured = match find_member(frame.message, "params") {
            Some(Value::Null) => {
                !facts.has_feature(Feature::StrictEnvelopes) || frame.from == Agent && facts.is_negotiating()
            }
            params => params.is_none_or(|params| params.is_object() || params.is_array()),
        };
        findings.check_rule(select_rule(&RPC_PARAMS_STRUCTURED), is_structured, || {
            violation(format!("`params` is {}: expected an object", summarize_value(frame.params)))
                .with_pointer("/params")
        });
        findings.check_rule(
            select_rule(&RPC_METHOD_RESERVED_PREFIX),
            !frame.method.starts_with("rpc."),
            || violation("`method` starts with the reserved prefix `rpc.`").with_pointer("/method"),
        );
        let Some(id) = find_member(frame.message, "id") else {
            let sent = &mut self.sent[frame.from as usize];
            sent.last_notification = Some(frame.seq);
            sent.has_sent_invalid_line = false;
            sent.first_notification.get_or_insert(frame.seq);
            return;
        };
        let is_valid_id =
            id.is_string() || id.is_null() || id.as_f64().is_some_and(|number| number.fract() == 0.0);
        findings.check_rule(select_rule(&RPC_REQUEST_ID_TYPE), is_valid_id, || {
            violation(format!("`id` is {}: expected a string or an integer", summarize_value(id)))
                .with_pointer("/id")
        });
        let may_fall_back = frame.from == Agent && facts.is_negotiating();
        if is_valid_id && id.is_number() && facts.has_feature(Feature::StrictEnvelopes) && !may_fall_back {
            findings.check_rule(select_rule(&RPC_REQUEST_ID_TYPE), is_portable_id(id), || {
                let message = format!(
                    "`id` is {}: expected a string, or an integer within ±(2^53 - 1)",
                    summarize_value(id)
                );
                violation(message).with_cause("range").with_pointer("/id")
            });
        }
        if frame.from == Agent || facts.has_feature(Feature::StrictEnvelopes) {
            findings.check_rule(select_rule(&RPC_REQUEST_ID_NOT_NULL), !id.is_null(), || {
                violation("the request's `id` is null: expected a string or an integer").with_pointer("/id")
            });
        }
        let unique_rule = select_sender_rule(
            frame.from,
            &RPC_REQUEST_ID_UNIQUE_IN_FLIGHT,
            &CLIENT_RPC_REQUEST_ID_UNIQUE_IN_FLIGHT,
        );
        let requests = facts.requests(frame.from);
        if requests.iter_pending().next().is_some()
            && !(facts.is_order_unreliable && facts.has_feature(Feature::StrictEnvelopes))
        {
            findings.check_rule(unique_rule, !requests.is_pending(id), || {
                violation(format!("a request with the id {} is still pending", summarize_value(id)))
                    .with_pointer("/id")
            });
        }
    }

    fn check_response(
        &mut self,
        frame: &Frame,
        pairing: &Pairing,
        facts: &ConnectionState,
        findings: &mut Findings,
    ) {
        let select_rule = |rule| select_sender_rule(frame.from, rule, &CLIENT_RPC_ENVELOPE);
        let once_rule = select_sender_rule(frame.from, &RPC_RESPONSE_ONCE, &CLIENT_RPC_RESPONSE_ONCE);
        let id = find_member(frame.message, "id");
        let unmatched_ids = &self.sent[frame.from.peer() as usize].unmatched_ids;
        let may_be_line_error = frame.error_code() == Some(error_code::PARSE_ERROR)
            || frame.error().is_some() && id.is_some_and(|id| id.is_null() || unmatched_ids.contains(id));
        match pairing {
            Pairing::Exact(request) => {
                for rule in [&RPC_RESPONSE_SENT, &RPC_RESPONSE_ID_MATCHES, &RPC_RESPONSE_ID_PRESERVED] {
                    findings.record_pass(select_rule(rule));
                }
                findings.record_pass(once_rule);
                let notification = self.sent[frame.from.peer() as usize].first_notification;
                if notification.is_some_and(|seq| seq < request.seq) {
                    findings.record_pass(get_notification_rule(frame.from));
                }
            }
            Pairing::IdRejected(request) => {
                let peer = &mut self.sent[frame.from.peer() as usize];
                let was_counted = has_malformed_type(&request.id);
                peer.invalid_line_count = peer.invalid_line_count.saturating_sub(usize::from(was_counted));
                findings.record_pass(select_rule(&RPC_RESPONSE_NULL_ID_WHEN_UNREADABLE));
            }
            Pairing::IdTypeMismatch(request) => {
                let message = format!(
                    "`id` is {}: expected {}",
                    summarize_optional_value(id),
                    summarize_value(&request.id)
                );
                findings.record_violation(
                    select_rule(&RPC_RESPONSE_ID_PRESERVED),
                    violation(message).with_pointer("/id"),
                );
            }
            Pairing::Duplicate if !may_be_line_error => {
                findings.record_violation(
                    once_rule,
                    violation(format!("the request {} already has a response", summarize_optional_value(id)))
                        .with_pointer("/id"),
                );
            }
            Pairing::Duplicate | Pairing::Unmatched => self.check_unmatched_response(frame, facts, findings),
        }

        let result = find_member(frame.message, "result");
        let error = find_member(frame.message, "error");
        findings.check_rule(
            select_rule(&RPC_RESPONSE_RESULT_XOR_ERROR),
            result.is_some() != error.is_some(),
            || {
                let description = if result.is_some() {
                    "both `result` and `error`"
                } else {
                    "neither `result` nor `error`"
                };
                format!("the response has {description}")
            },
        );
        let Some(error) = frame.error().filter(|_| !frame.is_opaque) else { return };
        let has_code = error["code"].as_f64().is_some_and(|code| code.fract() == 0.0);
        findings.check_rule(select_rule(&RPC_ERROR_SHAPE), has_code && error["message"].is_string(), || {
            let (key, expected) = if has_code { ("message", "a string") } else { ("code", "an integer") };
            violation(format!(
                "`error.{key}` is {}: expected {expected}",
                summarize_optional_value(error.get(key))
            ))
            .with_pointer(format!("/error/{key}"))
        });
        if let Some(text) = error["message"].as_str().map(str::trim).filter(|_| frame.from == Agent) {
            let is_concise =
                !text.is_empty() && !text.contains('\n') && text.len() <= MAX_ERROR_MESSAGE_BYTES;
            findings.check_rule(&RPC_ERROR_MESSAGE_CONCISE, is_concise, || {
                let size = format!("{} bytes in {} lines", text.len(), text.lines().count());
                violation(format!("`error.message` has {size}: expected one short sentence"))
                    .with_pointer("/error/message")
            });
        }
    }

    /// Determines the cause of a response that matches no pending request, and reports the corresponding rule.
    fn check_unmatched_response(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let select_rule = |rule| select_sender_rule(frame.from, rule, &CLIENT_RPC_ENVELOPE);
        let id = find_member(frame.message, "id");
        self.sent[frame.from as usize].unmatched_ids.extend(id.cloned());
        let peer = &mut self.sent[frame.from.peer() as usize];
        let is_error = frame.error().is_some();
        let lacks_id = id.is_none_or(Value::is_null);
        let is_parse_error =
            matches!(frame.error_code(), Some(error_code::PARSE_ERROR | error_code::INVALID_REQUEST));
        // The request may precede the recording, or the error may refer to an unmatched response from the peer.
        if !facts.has_first_message()
            || is_error && !lacks_id && id.is_some_and(|id| peer.unmatched_ids.contains(id))
        {
            return;
        }
        // -32600 may be a response to a valid notification, unless an invalid or overlong line could have caused it.
        let has_pending_request = facts.requests(frame.from.peer()).iter_pending().next().is_some();
        let has_other_cause = peer.last_notification.is_none()
            || peer.has_sent_invalid_line
            || has_pending_request && peer.has_sent_long_line;
        let is_line_error = is_error && peer.invalid_line_count > 0 && (lacks_id || is_parse_error)
            || lacks_id
                && (frame.error_code() == Some(error_code::PARSE_ERROR) || is_parse_error && has_other_cause);
        if is_line_error {
            peer.invalid_line_count = peer.invalid_line_count.saturating_sub(1);
            findings.check_rule(
                select_rule(&RPC_RESPONSE_NULL_ID_WHEN_UNREADABLE),
                id.is_some_and(Value::is_null),
                || {
                    violation(format!("`id` is {}: expected null", summarize_optional_value(id)))
                        .with_pointer("/id")
                },
            );
        } else if let Some(notification) = peer.last_notification.filter(|_| lacks_id) {
            let rule = get_notification_rule(frame.from);
            findings.record_violation(
                rule,
                violation("a notification got a response: expected none").with_earlier_frame(notification),
            );
        } else if !is_error || peer.invalid_line_count == 0 {
            // An error after an invalid line is skipped: its id may come from that line, which the judge cannot
            // parse.
            let message =
                format!("`id` is {}: expected the id of a pending request", summarize_optional_value(id));
            findings.record_violation(
                select_rule(&RPC_RESPONSE_ID_MATCHES),
                violation(message).with_pointer("/id"),
            );
        }
    }
}

/// Reports the oldest pending client request if the agent exited on its own. Skipped in a scenario, which
/// confirms the failure itself; after an invalid client frame, which may have caused the exit; and for status
/// 0, which may follow an unrecorded signal.
pub(super) fn check_exit(status: &str, facts: &ConnectionState, findings: &mut Findings) {
    let client_frame_rules = [
        &CLIENT_TRANSPORT_FRAMING,
        &CLIENT_RPC_METHOD_KIND,
        &CLIENT_RPC_REQUEST_ID_UNIQUE_IN_FLIGHT,
        &CLIENT_RPC_RESPONSE_ONCE,
        &CLIENT_EXT_NO_CUSTOM_FIELDS,
    ];
    let has_external_cause = facts.has_client_violation
        || status == SUCCESSFUL_EXIT_STATUS
        || findings.client_violation_count > 0
        || client_frame_rules.iter().any(|rule| findings.has_violation(rule));
    if has_external_cause
        || findings.scenario.is_some()
        || facts.disconnect_ms.is_some()
        || facts.initialize_result.is_none()
    {
        return;
    }
    if let Some(request) = facts.requests(Client).list_pending().first() {
        let message = format!(
            "the agent {status}, with no response to {}",
            summarize_value(&request.method.as_str().into())
        );
        findings.record_violation(
            &RPC_RESPONSE_SENT,
            violation(message).with_cause(&request.method).with_frames([request.seq]),
        );
    }
}

fn get_notification_rule(receiver: Party) -> &'static Rule {
    select_sender_rule(receiver, &RPC_NOTIFICATION_NO_RESPONSE, &CLIENT_RPC_NOTIFICATION_NO_RESPONSE)
}

/// Whether `id` has a JSON type that JSON-RPC does not allow for an id.
fn has_malformed_type(id: &Value) -> bool {
    id.is_object() || id.is_array() || id.is_boolean()
}

fn is_malformed(message: &Value) -> bool {
    let is_response = find_member(message, "result").is_some() || find_member(message, "error").is_some();
    let is_scalar = |value: &Value| !value.is_object() && !value.is_array();
    get_field(message, "jsonrpc") != "2.0"
        || !find_member(message, "method").map_or(is_response, Value::is_string)
        || has_malformed_type(get_field(message, "id"))
        || !get_field(message, "params").is_null() && is_scalar(get_field(message, "params"))
}

fn summarize_optional_value(value: Option<&Value>) -> String {
    value.map_or("missing".to_owned(), summarize_value)
}
