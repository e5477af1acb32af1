//! Schema validation rules. An invalid field is reported once, under the most specific rule.

use super::initialization::{is_v1_update, is_v2_update};
use super::*;
use crate::schema::{SchemaError, SchemaErrorKind, TypedValue, V1, Validation};

rules! {
    party Agent;
    when "the agent sends a result for a method that the schema defines" {
        /// Each result matches the definition for its request's method.
        Must SCHEMA_RESULT_VALID "schema.result.valid" at "schema"
            why "Typed clients fail the request, or silently drop the invalid field."
            fix "Send the field as the schema defines it.";
        /// The params of each request match the definition for its method.
        Must SCHEMA_REQUEST_VALID "schema.request.valid" at "schema"
            when "the agent sends a request that the schema defines"
            why "Typed clients reject the request."
            fix "Send the field as the schema defines it.";
        /// The params of each notification match the definition for its method.
        Must SCHEMA_NOTIFICATION_VALID "schema.notification.valid" at "schema"
            when "the agent sends a notification that the schema defines"
            why "Typed clients silently drop the notification."
            fix "Send the field as the schema defines it.";
        /// Integers are within the range of their `format`.
        Should SCHEMA_INTEGER_IN_RANGE "schema.integer.in-range" at "schema"
            when "the agent sends `usage_update`, or any integer outside its format's range"
            why "Clients with fixed-width integers cannot decode the message."
            fix "Clamp the number, or omit the field.";
        /// A tagged value matches the variant that its tag names, even where a fallback variant accepts it.
        Should SCHEMA_VARIANT_VALID "schema.variant.valid" at "schema"
            when "the agent lists an authentication method, or sends any value that only a fallback variant accepts"
            why "The client decodes the value as a different variant."
            fix "Send the field as the tagged variant defines it.";
        /// A session update is of a kind that the schema defines.
        Should SCHEMA_UPDATE_KNOWN_KIND "schema.update.known-kind" at "schema#sessionupdate"
            when "the agent sends a session update"
            why "Clients reject unknown kinds. The kind may be from a later release, so this is not a `must`."
            fix "Send private updates as extension notifications, whose methods start with an underscore.";
        /// The agent calls only methods that the client handles.
        Should RPC_METHOD_DIRECTION "rpc.method.direction" at "overview#client"
            v2 Must at "schema"
            when "the agent calls a method that the schema defines"
            with { layer: Layer::Envelope }
            why "No client implements an agent's method."
            fix "Check the method's name against the client's methods.";
        /// Requests have an id, and notifications have none.
        Should RPC_METHOD_KIND "rpc.method.kind" at "overview#communication-model"
            v2 Must at "schema"
            when "the agent calls a method that the schema defines for agents"
            with { layer: Layer::Envelope }
            why "The client drops the message, or responds to a notification."
            fix "Send the method as a request or a notification, as the schema defines it.";
    }
    when "the agent responds to `session/load`" needs "loadSession" {
        /// An empty result of `session/load` is `{}`, not null.
        Should SCHEMA_RESULT_NOT_NULL "schema.result.not-null" at "session-setup#loading-a-session" in V1
            why "The specification's text shows null, but the schema requires an object, and Zed fails to parse null."
            fix "Respond with {}.";
    }
    when "the agent sends a login state, a session state, a notice's severity or a compaction's status" {
        /// A private value in an open enumeration starts with an underscore.
        Should SCHEMA_OPEN_ENUM_UNDERSCORE "schema.open-enum.underscore" at "extensibility"
            why "Names without an underscore are reserved for later releases."
            fix "Use a defined value, or prefix a custom value with an underscore.";
    }
    when "the agent uses a feature of the unstable schema" {
        /// A feature that exists only in the unstable schema is valid against that schema.
        Should SCHEMA_UNSTABLE_VALID "schema.unstable.valid" at "draft/schema"
            why "Clients that support the feature cannot decode it."
            fix "Send the field as the unstable schema defines it.";
        /// An unstable feature is used only once its capability is advertised.
        Should SCHEMA_UNSTABLE_NEEDS_CAPABILITY "schema.unstable.needs-capability" at "draft/schema" in V1
            when "the agent sends `cursor_update`, `prompt_suggestions_update`, `quota/status_update` or `mcp/message`"
            why "Clients on the stable schema reject the message."
            fix "Check or advertise the capability first.";
    }
}

/// Returns the specific rule for the schema type `definition`, if one exists.
fn find_shape_rule(definition: &str) -> Option<&'static Rule> {
    Some(match definition {
        "ProtocolVersion" => &INIT_VERSION_INTEGER,
        "ContentBlock" => &CONTENT_BLOCK_SHAPE,
        "ToolKind" | "ToolCallStatus" => &TOOL_ENUMS_CLOSED,
        "ToolCallContent" => &TOOL_CONTENT_SHAPE,
        "ToolCall" => &TOOL_CREATE_SHAPE,
        "RequestPermissionRequest" => &PERMISSION_REQUEST_SHAPE,
        "UsageUpdate" => &USAGE_SHAPE,
        "PlanEntry" => &PLAN_ENTRY_SHAPE,
        "CurrentModeUpdate" => &MODE_UPDATE_SHAPE,
        "SessionConfigOption" => &CONFIG_OPTION_SHAPE,
        "AvailableCommand" => &COMMAND_SHAPE,
        "ElicitationUrlMode" => &ELICIT_URL_SHAPE,
        "CreateElicitationRequest" => &ELICIT_REQUEST_SHAPE,
        "Notice" => &NOTICE_SHAPE,
        "ListSessionsResponse" => &LIST_RETURNS_SESSIONS,
        "AgentCapabilities" => &INIT_CAPABILITIES_OBJECTS,
        _ => return None,
    })
}

/// Returns the specific rule for `field` of `definition`, if one exists.
fn find_common_field_rule(definition: &str, field: &str) -> Option<&'static Rule> {
    Some(match (definition, field) {
        (_, "_meta") => &EXT_META_IS_OBJECT,
        ("InitializeResponse", "protocolVersion") => &INIT_VERSION_INTEGER,
        ("NewSessionResponse", "sessionId") => &SESSION_NEW_RETURNS_ID,
        ("PromptResponse" | "StopReason", "stopReason") => &PROMPT_RESPONSE_STOP_REASON,
        ("SessionConfigSelect" | "SessionConfigBoolean", "currentValue") => &CONFIG_HAS_DEFAULT,
        _ => return None,
    })
}

/// Like [`field_rule`], for constraints that only the version 2 schema has.
fn find_v2_field_rule(definition: &str, field: &str) -> Option<&'static Rule> {
    Some(match (definition, field) {
        ("InitializeResponse", "info") => &INIT_AGENT_INFO,
        ("AuthMethodTerminal", "args" | "env") => &AUTH_METHODS_TERMINAL_SHAPE,
        ("PromptResponse", "messageId") => &PROMPT_RESPONSE_MESSAGE_ID,
        ("ContentChunk" | "UserMessage" | "AgentMessage" | "AgentThought", "messageId") => {
            &MESSAGE_ID_REQUIRED
        }
        ("ToolCallLocation", "line") => &TOOL_LOCATION_LINE_ONE_BASED,
        ("RequestPermissionRequest", "options") => &PERMISSION_OPTIONS_NON_EMPTY,
        ("Diff", "changes") => &TOOL_DIFF_CHANGES_NON_EMPTY,
        ("PlanItems" | "PlanMarkdown" | "PlanUpdateContent", "planId") => &PLAN_ID_REQUIRED,
        _ => return None,
    })
}

fn find_field_rule(definition: &str, field: &str, findings: &Findings) -> Option<&'static Rule> {
    let find_v2_rule = || find_v2_field_rule(definition, field).filter(|_| findings.protocol == Protocol::V2);
    find_common_field_rule(definition, field)
        .filter(|rule| rule.applies_to(findings.protocol))
        .or_else(find_v2_rule)
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if frame.kind != MessageKind::Response {
            check_method(frame, facts, findings);
        }
        let Some(validation) = &frame.schema else { return };
        let is_null_documented = matches!(frame.method, method::SESSION_LOAD | method::FS_WRITE_TEXT_FILE);
        let is_null = frame.result().is_some_and(Value::is_null);
        if frame.is_response(Agent, method::SESSION_LOAD) {
            findings.check_rule(&SCHEMA_RESULT_NOT_NULL, !is_null, || {
                violation("`session/load`: result is null: expected {}").with_pointer("/result")
            });
        }
        let is_other_version = |requested: u64| facts.protocol.by_version(requested > 1, requested != 2);
        let requests_other_version = frame.is_call(Client, method::INITIALIZE)
            && frame.params["protocolVersion"].as_u64().is_some_and(is_other_version);
        if is_null && is_null_documented || requests_other_version {
            return;
        }
        for error in &validation.errors {
            report_schema_error(frame, error, &validation.errors, findings);
        }
        findings.record_pass(select_validity_rule(frame));
        if frame.from == Client {
            return findings.record_pass(&CLIENT_EXT_NO_CUSTOM_FIELDS);
        }
        findings.record_pass(&EXT_NO_CUSTOM_FIELDS);
        for (definition, value) in frame.iter_typed_values() {
            record_schema_passes(definition, value, findings);
        }
        check_open_enum_values(validation, facts, findings);
        if validation.uses_unstable {
            findings.record_pass(&SCHEMA_UNSTABLE_VALID);
            check_unstable_capability(frame, facts, findings);
        }
    }
}

fn select_validity_rule(frame: &Frame) -> &'static Rule {
    match (frame.from, frame.kind) {
        (Client, _) => &CLIENT_SCHEMA_VALID,
        (Agent, MessageKind::Response) => &SCHEMA_RESULT_VALID,
        (Agent, MessageKind::Request) => &SCHEMA_REQUEST_VALID,
        (Agent, MessageKind::Notification) => &SCHEMA_NOTIFICATION_VALID,
    }
}

fn report_schema_error(
    frame: &Frame,
    error: &SchemaError,
    all_errors: &[SchemaError],
    findings: &mut Findings,
) {
    let (parent, field) = error.pointer.rsplit_once('/').unwrap_or_default();
    let rule = match (frame.from, error.kind) {
        // A misspelled field is already reported as a missing field.
        (_, SchemaErrorKind::UnknownField)
            if all_errors.iter().any(|other| is_missing_from(parent, other)) =>
        {
            return;
        }
        // The schema documents a default for an authentication method's `type`.
        (_, SchemaErrorKind::UnknownField)
            if field == "type" && error.definitions.last() == Some(&"AuthMethodAgent") =>
        {
            return;
        }
        (_, SchemaErrorKind::Invalid)
            if error.pointer.is_empty() && frame.kind != MessageKind::Response && is_scalar(frame.params) =>
        {
            return;
        }
        // The specification's text and the schema disagree on `env` here, and on unwrapped text below.
        (Client, SchemaErrorKind::Invalid)
            if field == "env" && error.definitions.last() == Some(&"McpServerStdio") =>
        {
            return;
        }
        // The agent may be echoing an invalid id that the client sent.
        (Agent, SchemaErrorKind::Invalid)
            if field.ends_with("Id")
                && findings.iter_causes(&CLIENT_SCHEMA_VALID).any(|cause| cause.ends_with(field)) =>
        {
            return;
        }
        (Agent, SchemaErrorKind::Invalid)
            if is_unwrapped_text_in_permission_request(frame, error) && findings.protocol == Protocol::V1 =>
        {
            &SCHEMA_VARIANT_VALID
        }
        (from, SchemaErrorKind::UnknownField) => {
            select_sender_rule(from, &EXT_NO_CUSTOM_FIELDS, &CLIENT_EXT_NO_CUSTOM_FIELDS)
        }
        (Client, SchemaErrorKind::Invalid) => &CLIENT_SCHEMA_VALID,
        (Client, _) => return,
        (Agent, SchemaErrorKind::Invalid) => {
            let within = error.definitions.iter().rev();
            let by_field =
                error.definitions.last().and_then(|definition| find_field_rule(definition, field, findings));
            by_field
                .or_else(|| {
                    within
                        .filter_map(|definition| find_shape_rule(definition))
                        .find(|rule| findings.is_applicable(rule))
                })
                .unwrap_or(select_validity_rule(frame))
        }
        (Agent, SchemaErrorKind::Tolerated) if error.definitions.contains(&"AuthMethodTerminal") => {
            &AUTH_METHODS_TERMINAL_SHAPE
        }
        (Agent, SchemaErrorKind::Tolerated) => &SCHEMA_VARIANT_VALID,
        (Agent, SchemaErrorKind::InvalidUnstable) => &SCHEMA_UNSTABLE_VALID,
        (Agent, SchemaErrorKind::OutOfRange) => &SCHEMA_INTEGER_IN_RANGE,
        (Agent, SchemaErrorKind::UnknownUpdate)
            if frame.update.is_some_and(|(kind, _)| is_v2_update(kind)) =>
        {
            return;
        }
        (Agent, SchemaErrorKind::UnknownUpdate) => &SCHEMA_UPDATE_KNOWN_KIND,
    };
    let root = if frame.kind == MessageKind::Response { "result" } else { "params" };
    let message = format!("{}: {}", frame.method, error.format_message(root));
    // The cause is the type and the field, independent of the enclosing message.
    let field = if field.parse::<usize>().is_ok() { "[]" } else { field };
    let owner = error.definitions.last().copied().unwrap_or(frame.method);
    let cause = if error.kind == SchemaErrorKind::UnknownField {
        field.to_owned()
    } else {
        format!("{owner}.{field}")
    };
    findings.record_violation(
        rule,
        violation(message).with_cause(cause).with_pointer(format!("/{root}{}", error.pointer)),
    );
}

fn is_missing_from(parent: &str, error: &SchemaError) -> bool {
    error.is_missing && error.pointer.rsplit_once('/').is_some_and(|(error_parent, _)| error_parent == parent)
}

fn is_unwrapped_text_in_permission_request(frame: &Frame, error: &SchemaError) -> bool {
    let is_tag = frame.method == method::SESSION_REQUEST_PERMISSION
        && error.definitions.last() == Some(&"ToolCallContent");
    is_tag && frame.params.pointer(&error.pointer).is_some_and(|tag| tag == "text")
}

/// Whether `params` is a scalar, which `rpc.params.structured` reports.
fn is_scalar(params: &Value) -> bool {
    matches!(params, Value::String(_) | Value::Number(_) | Value::Bool(_))
}

/// Records a pass for each rule that covers `definition` or a field of `value`. A violation takes precedence.
fn record_schema_passes(definition: &str, value: &Value, findings: &mut Findings) {
    if let Some(rule) = find_shape_rule(definition) {
        findings.record_pass(rule);
    }
    for field in value.as_object().into_iter().flat_map(|members| members.keys()) {
        if let Some(rule) = find_field_rule(definition, field, findings) {
            findings.record_pass(rule);
        }
    }
    let open_value = match definition {
        "SessionUpdate" => return findings.record_pass(&SCHEMA_UPDATE_KNOWN_KIND),
        "UsageUpdate" => return findings.record_pass(&SCHEMA_INTEGER_IN_RANGE),
        "AuthMethod" => return findings.record_pass(&SCHEMA_VARIANT_VALID),
        "AuthMethodTerminal" => return findings.record_pass(&AUTH_METHODS_TERMINAL_SHAPE),
        "StateUpdate" => &value["state"],
        _ if V1_OPEN_ENUMS.contains(&definition) => value,
        _ => return,
    };
    if open_value.is_string() {
        findings.record_pass(&SCHEMA_OPEN_ENUM_UNDERSCORE);
    }
}

/// The open enumerations of version 1. In version 2 nearly all enumerations are open.
const V1_OPEN_ENUMS: [&str; 5] =
    ["AuthState", "NoticeSeverity", "CompactionStatus", "StateUpdate", "IdleStateUpdate"];

fn check_open_enum_values(validation: &Validation, facts: &ConnectionState, findings: &mut Findings) {
    for &TypedValue { name, value } in &validation.unlisted_values {
        let rule = match name {
            _ if !facts.has_feature(Feature::OpenEnums) && !V1_OPEN_ENUMS.contains(&name) => continue,
            // These types have dedicated rules, or accept any value.
            "SessionConfigOptionCategory" | "ElicitationPropertySchema" | "StringFormat" => continue,
            "SessionUpdate" if value.as_str().is_some_and(is_v1_update) => continue,
            "SessionUpdate" => &SCHEMA_UPDATE_KNOWN_KIND,
            _ => &SCHEMA_OPEN_ENUM_UNDERSCORE,
        };
        findings.record_violation(
            rule,
            violation(format!("{} is not a defined value of {name}", summarize_value(value)))
                .with_cause(name)
                .with_value(value),
        );
    }
}

fn check_method(frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
    let Frame { method, from, kind, .. } = *frame;
    if method.is_empty() || method.starts_with("rpc.") {
        return;
    }
    let is_private = method.starts_with('_') || method.starts_with("$/") && method != method::CANCEL_REQUEST;
    let schemas = crate::schema::get_schemas(facts.protocol);
    let is_defined = !is_private && schemas.list_method_usages(method).next().is_some();
    if !is_defined && from == Agent && V1.list_method_usages(method).next().is_some() {
        let message = format!("`{method}` is a method of version 1");
        return findings.record_violation(
            &INIT_VERSION_OBEYED,
            violation(message).with_cause(method).with_pointer("/method"),
        );
    }
    let underscore_rule = select_sender_rule(from, &EXT_METHOD_UNDERSCORE, &CLIENT_EXT_METHOD_UNDERSCORE);
    findings.check_rule(underscore_rule, is_private || is_defined, || {
        violation(format!("ACP has no method {}", summarize_value(&method.into())))
            .with_cause(method)
            .with_pointer("/method")
    });
    if !is_defined {
        return;
    }
    let kinds = || {
        schemas
            .list_method_usages(method)
            .filter(|&(sender, kind)| sender == from && kind != MessageKind::Response)
    };
    let may_send = kinds().next().is_some();
    findings.check_rule(
        select_sender_rule(from, &RPC_METHOD_DIRECTION, &CLIENT_RPC_METHOD_KIND),
        may_send,
        || {
            violation(format!("the schema does not allow the {from} to send `{method}`"))
                .with_cause(method)
                .with_pointer("/method")
        },
    );
    if may_send {
        findings.check_rule(
            select_sender_rule(from, &RPC_METHOD_KIND, &CLIENT_RPC_METHOD_KIND),
            kinds().any(|(_, defined_kind)| defined_kind == kind),
            || {
                let problem = if kind == MessageKind::Request {
                    "with an id: expected a notification"
                } else {
                    "without an id: expected a request"
                };
                violation(format!("`{method}` was sent {problem}")).with_cause(method)
            },
        );
    }
}

fn check_unstable_capability(frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
    let (party, capability) = match frame.update.map_or(frame.method, |(kind, _)| kind) {
        "cursor_update" => (Client, "session.cursors"),
        "prompt_suggestions_update" => (Client, "session.promptSuggestions"),
        "quota/status_update" => (Agent, "quota"),
        method::MCP_MESSAGE => (Agent, "mcpCapabilities.acp"),
        _ => return,
    };
    if let Some(is_advertised) = facts.has_capability(party, capability) {
        findings.check_rule(&SCHEMA_UNSTABLE_NEEDS_CAPABILITY, is_advertised, || {
            violation(format!("the message requires `{capability}`, which the {party} did not advertise"))
                .with_cause(capability)
        });
    }
}
