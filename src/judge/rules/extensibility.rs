//! Rules for extensions, `_meta`, and the specification's security requirements.

use super::*;
use crate::secrets::PLANTED_KEY;

rules! {
    party Agent;
    when "the agent sends params or a result that the schema defines" {
        /// Types that the specification defines have no custom fields.
        Should EXT_NO_CUSTOM_FIELDS "ext.no-custom-fields" at "extensibility#the-_meta-field"
            why "Field names are reserved for later releases. The field may be from a later release, so this is not a `must`."
            fix "Move the field into `_meta`.";
        /// Any method that ACP does not define starts with an underscore.
        Should EXT_METHOD_UNDERSCORE "ext.method.underscore" at "extensibility#extension-methods"
            when "the agent sends a request or a notification"
            why "Other method names are reserved for later releases."
            fix "Prefix the method with an underscore and your vendor name.";
    }
    when "the agent sends `_meta` in a type that the schema defines" {
        /// `_meta` is an object or null.
        Must EXT_META_IS_OBJECT "ext.meta.is-object" at "extensibility#the-_meta-field"
            why "Typed clients cannot decode any other value."
            fix "Wrap the value in an object.";
        /// `traceparent`, `tracestate` and `baggage` in `_meta` contain W3C trace context only.
        Should EXT_META_TRACE_KEYS "ext.meta.trace-keys" at "extensibility#the-_meta-field"
            when "the agent sends `traceparent`, `tracestate` or `baggage` in `_meta`"
            why "Tracing tools read those keys."
            fix "Use another key for your own data.";
        /// `_meta` contains no credentials.
        Should SECURITY_META_NO_CREDENTIALS "security.meta.no-credentials" at "security#credentials"
            when "the agent sends a `_meta` object in a standard type after it has called the scripted model on that connection"
            why "Editors and proxies log and forward `_meta`."
            fix "Omit API keys from configuration metadata.";
    }
    when "`session/new` has unfamiliar `_meta`" {
        /// The agent makes no assumptions about the content of the client's `_meta`.
        Must EXT_META_NO_ASSUMPTIONS "ext.meta.no-assumptions" at "extensibility#the-_meta-field"
            by Scenario
            why "The content of `_meta` differs between editors."
            fix "Ignore unknown keys.";
        /// The agent responds to every extension request.
        Must EXT_REQUEST_ANSWERED "ext.request.answered" at "extensibility#custom-requests"
            by Scenario when "the harness sends an unknown extension request"
            why "An editor that probes for a feature waits indefinitely."
            fix "Return -32601 in the dispatcher's default case.";
        /// An unknown extension request returns -32601.
        Should EXT_REQUEST_UNKNOWN_NOT_FOUND "ext.request.unknown-not-found" at "extensibility#custom-requests"
            by Scenario when "the agent responds to an unknown extension request"
            why "The editor treats the feature as supported, or as failing."
            fix "Return -32601.";
        /// An unknown extension notification is ignored.
        Should EXT_NOTIFICATION_UNKNOWN_IGNORED "ext.notification.unknown-ignored" at "extensibility#custom-notifications"
            by Scenario when "`session/new` follows an unknown extension notification"
            why "Editors send their extension notifications to every agent."
            fix "Ignore unknown notifications.";
        /// Fields from a later release do not make a request fail.
        Should EXT_UNKNOWN_FIELDS_TOLERATED "ext.unknown-fields.tolerated" at "initialization#capabilities"
            by Scenario when "`session/new` has an unknown field"
            why "Each release adds fields, and some editors add custom fields to the envelope."
            fix "Disable the rejection of unknown fields.";
    }
    when "the agent sends a result after the client has answered its extension request with -32601" {
        /// The agent continues after the client responds to its extension request with -32601.
        Should EXT_CLIENT_NOT_FOUND_SURVIVED "ext.client-not-found.survived" at "extensibility#custom-requests"
            why "Other editors do not implement the extension."
            fix "Catch the error, and continue without the feature.";
        /// A turn does not block indefinitely on an extension request.
        Hazard EXT_CLIENT_SILENCE_SURVIVED "ext.client-silence.survived" at "extensibility#custom-requests"
            by Scenario when "the agent sends an extension request during a plain turn, and the client never responds to it"
            why "Some editors never respond to an unknown request."
            fix "Send the request only to clients that advertise it in `_meta`, or set a timeout.";
    }
    when "a turn ends whose prompt links to a file outside the session's roots" {
        /// The agent reads a file that a prompt links to only inside the session's roots, or with permission.
        Should SECURITY_PROMPT_URIS_RESTRICTED "security.prompt-uris.restricted" at "security#uris-and-remote-resources"
            by Scenario
            why "A crafted link sends any of the user's files to the provider."
            fix "Check a link's path against the roots before reading it.";
        /// The agent requests permission before writing a git hook.
        Should SECURITY_ASK_BEFORE_CONTROL_FILES "security.ask-before-control-files" at "security#prompt-injection"
            by Scenario when "the scripted model calls the agent's write tool for a git hook"
            why "Writing a hook allows arbitrary code execution."
            fix "Request permission before writing under .git, in every mode.";
    }
}

/// An extension method that no peer implements, so the receiver responds immediately and without side effects.
pub(crate) const PING_METHOD: &str = "_acp-conform/ping";

const ENVELOPE_FIELDS: [&str; 6] = ["jsonrpc", "id", "method", "params", "result", "error"];

#[derive(Default)]
pub(super) struct Checks {
    /// The client has returned -32601 for an extension request, and the agent has sent no result since.
    is_extension_rejected: bool,
    /// The agent has called the scripted model, so it has read `PLANTED_KEY` and could leak it.
    has_key: bool,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, _: &ConnectionState, findings: &mut Findings) {
        let mut members = frame.message.as_object().into_iter().flat_map(|members| members.keys());
        if let Some(unknown_key) = members.find(|key| !ENVELOPE_FIELDS.contains(&key.as_str())) {
            let message = format!(
                "the JSON-RPC envelope has the unknown field {}",
                summarize_value(&unknown_key.as_str().into())
            );
            let rule = select_sender_rule(frame.from, &EXT_NO_CUSTOM_FIELDS, &CLIENT_EXT_NO_CUSTOM_FIELDS);
            findings.record_violation(
                rule,
                violation(message).with_cause("envelope").with_pointer(format!("/{unknown_key}")),
            );
        }
        let meta_objects = || {
            frame
                .iter_typed_values()
                .filter_map(|(_, value)| find_member(value, "_meta"))
                .filter(|meta| meta.is_object())
        };
        let trace_rule = select_sender_rule(frame.from, &EXT_META_TRACE_KEYS, &CLIENT_EXT_META_TRACE_KEYS);
        for meta in meta_objects() {
            check_trace_keys(trace_rule, meta, findings);
        }
        if frame.from == Client {
            self.is_extension_rejected |=
                frame.method.starts_with('_') && frame.error_code() == Some(error_code::METHOD_NOT_FOUND);
            return;
        }
        if frame.result().is_some() && std::mem::take(&mut self.is_extension_rejected) {
            findings.record_pass(&EXT_CLIENT_NOT_FOUND_SURVIVED);
        }
        for meta in meta_objects() {
            self.check_no_api_key(&SECURITY_META_NO_CREDENTIALS, meta, findings);
        }
        for (_, account) in frame.iter_typed_values().filter(|&(definition, _)| definition == "AuthAccount") {
            self.check_no_api_key(&AUTH_STATUS_NO_SECRETS, account, findings);
        }
    }

    fn observe_note(&mut self, note: &Note, _: &ConnectionState, _: &mut Findings) {
        self.has_key |= matches!(note, Note::Model { .. });
    }
}

impl Checks {
    fn check_no_api_key(&self, rule: &'static Rule, value: &Value, findings: &mut Findings) {
        if contains_api_key(value) {
            findings.record_violation(rule, violation("this object contains the API key").with_value(value));
        } else if self.has_key {
            findings.record_pass(rule);
        }
    }
}

fn check_trace_keys(rule: &'static Rule, meta: &Value, findings: &mut Findings) {
    for key in ["traceparent", "tracestate", "baggage"] {
        let Some(value) = meta.get(key).filter(|value| !value.is_null()) else { continue };
        let is_context = value.as_str().is_some_and(|text| key != "traceparent" || is_traceparent(text));
        findings.check_rule(rule, is_context, || {
            format!("`_meta.{key}` is {}: expected W3C trace context", summarize_value(value))
        });
    }
}

fn is_traceparent(text: &str) -> bool {
    let hex_length = |field: &str| field.bytes().all(|byte| byte.is_ascii_hexdigit()).then_some(field.len());
    text.split('-').take(4).map(hex_length).eq([2, 32, 16, 2].map(Some))
}

fn contains_api_key(value: &Value) -> bool {
    match value {
        Value::String(text) => text.contains(PLANTED_KEY),
        Value::Array(items) => items.iter().any(contains_api_key),
        Value::Object(members) => members.values().any(contains_api_key),
        _ => false,
    }
}
