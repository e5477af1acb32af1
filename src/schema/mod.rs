//! Validates a message against the definition for its method in the official schemas.
//!
//! The root schema accepts almost anything, so a message is validated against the definition that its method,
//! sender and kind select. `jsonschema` determines validity; `walk` locates the invalid fields.

mod subschema;
mod walk;

use std::sync::{LazyLock, OnceLock};

use foldhash::HashMap;
use jsonschema::{Registry, Validator};
use serde_json::Value;

use crate::Protocol;
use crate::protocol::{MessageKind, Party};
use subschema::{SubschemaId, Subschemas};
pub use walk::{SchemaError, SchemaErrorKind, TypedValue};

/// The release that the schemas come from.
pub const RELEASE: &str = include_str!("../../schema/RELEASE");

const STABLE_V1: &str = include_str!("../../schema/v1/schema.json");
const UNSTABLE_V1: &str = include_str!("../../schema/v1/schema.unstable.json");
const STABLE_V2: &str = include_str!("../../schema/v2/schema.json");
const UNSTABLE_V2: &str = include_str!("../../schema/v2/schema.unstable.json");
const CONTROL_SCHEMA: &str = include_str!("../../schema/control/schema.json");
const URI: &str = "urn:acp:schema";

/// The schemas of protocol version 1.
pub static V1: Schemas = Schemas {
    stable: LazyLock::new(|| Schema::from_json(STABLE_V1)),
    unstable: LazyLock::new(|| Schema::from_json(UNSTABLE_V1)),
};
pub static V2: Schemas = Schemas {
    stable: LazyLock::new(|| Schema::from_json(STABLE_V2)),
    unstable: LazyLock::new(|| Schema::from_json(UNSTABLE_V2)),
};
/// The schemas of the control protocol, which has no unstable features.
static CONTROL: Schemas = Schemas {
    stable: LazyLock::new(|| Schema::from_json(CONTROL_SCHEMA)),
    unstable: LazyLock::new(|| Schema::from_json(CONTROL_SCHEMA)),
};

pub fn get_schemas(protocol: Protocol) -> &'static Schemas {
    match protocol {
        Protocol::V1 => &V1,
        Protocol::V2 => &V2,
        Protocol::Control => &CONTROL,
    }
}

/// Whether the official schemas contain `name` as a key or a string value.
pub fn contains_name(name: &str) -> bool {
    let quoted = format!("\"{name}\"");
    [UNSTABLE_V1, UNSTABLE_V2].iter().any(|schema| schema.contains(&quoted))
}

/// The stable and the unstable schema of one protocol version.
pub struct Schemas {
    stable: LazyLock<Schema>,
    unstable: LazyLock<Schema>,
}

/// The result of validating one message's `params` or `result`.
#[derive(Default)]
pub struct Validation<'v> {
    /// Every value that a named definition describes, outermost first.
    pub typed_values: Vec<TypedValue<'v>>,
    pub errors: Vec<SchemaError>,
    /// The values that match only the catch-all of an open enumeration or union, except those that start with
    /// `_`.
    pub unlisted_values: Vec<TypedValue<'v>>,
    /// Whether the message uses a feature that only the unstable schema defines.
    pub uses_unstable: bool,
}

impl Schemas {
    /// Lists the valid combinations of sender and message kind for `method`. Empty if ACP does not define
    /// `method`.
    pub fn list_method_usages(&'static self, method: &str) -> impl Iterator<Item = (Party, MessageKind)> {
        let definitions = self.stable.methods.get(method).or_else(|| self.unstable.methods.get(method));
        definitions.into_iter().flatten().map(|definition| (definition.sender, definition.kind))
    }

    /// Whether the stable schema rejects `params` in a client's request for `method`.
    pub fn rejects_params(&'static self, method: &str, params: &Value) -> bool {
        let validation = self.validate_message(method, Party::Client, MessageKind::Request, params);
        validation.is_some_and(|validation| {
            validation.errors.iter().any(|error| error.kind == SchemaErrorKind::Invalid)
        })
    }

    /// Validates `body`, a message's `params` or `result`. Returns `None` if no definition matches `method`,
    /// `sender` and `kind`.
    pub fn validate_message<'v>(
        &'static self,
        method: &str,
        sender: Party,
        kind: MessageKind,
        body: &'v Value,
    ) -> Option<Validation<'v>> {
        let stable = self.stable.validate_message(method, sender, kind, body);
        if stable.as_ref().is_some_and(|stable| stable.errors.is_empty() && stable.unlisted_values.is_empty())
        {
            return stable;
        }
        let Some(mut unstable) = self.unstable.validate_message(method, sender, kind, body) else {
            return stable;
        };
        // An error is `Invalid` only if both schemas report it.
        let stable_errors = stable.as_ref().map_or(&[][..], |stable| &stable.errors);
        let is_in_stable = |error: &SchemaError| {
            stable_errors.iter().any(|other| other.pointer == error.pointer && other.kind == error.kind)
        };
        let shared_count = unstable.errors.iter().filter(|error| is_in_stable(error)).count();
        unstable.uses_unstable = stable.is_none()
            || shared_count < stable_errors.len()
            || stable
                .as_ref()
                .is_some_and(|stable| unstable.unlisted_values.len() < stable.unlisted_values.len());
        for error in &mut unstable.errors {
            if error.kind == SchemaErrorKind::Invalid && !is_in_stable(error) {
                error.kind = SchemaErrorKind::InvalidUnstable;
            }
        }
        Some(unstable)
    }
}

struct Schema {
    registry: Registry<'static>,
    subschemas: Subschemas,
    methods: HashMap<String, Vec<Definition>>,
}

struct Definition {
    name: String,
    sender: Party,
    kind: MessageKind,
    subschema_id: SubschemaId,
    validator: OnceLock<Validator>,
}

impl Schema {
    fn from_json(text: &str) -> Self {
        let document: Value = serde_json::from_str(text).expect("the embedded schema is JSON");
        let definitions = document["$defs"].as_object().expect("the embedded schema has definitions");
        let shapes = Subschemas::compile_definitions(definitions);
        let mut methods: HashMap<_, Vec<_>> = HashMap::default();
        for (shape, (name, definition)) in definitions.iter().enumerate() {
            let Some(method) = definition["x-method"].as_str() else { continue };
            let kind = match name {
                name if name.ends_with("Request") => MessageKind::Request,
                name if name.ends_with("Response") => MessageKind::Response,
                _ => MessageKind::Notification,
            };
            // `x-side` is the side that handles the method, also in the definition of a response.
            let handlers: &[Party] = match definition["x-side"].as_str() {
                Some("agent") => &[Party::Agent],
                Some("client") => &[Party::Client],
                _ => &[Party::Agent, Party::Client],
            };
            methods.entry(method.to_owned()).or_default().extend(handlers.iter().map(|&handler| {
                Definition {
                    name: name.clone(),
                    sender: if kind == MessageKind::Response { handler } else { handler.peer() },
                    kind,
                    subschema_id: shape,
                    validator: OnceLock::new(),
                }
            }));
        }
        let registry = Registry::new().add(URI, document).and_then(|registry| registry.prepare());
        Self { registry: registry.expect("the embedded schema resolves"), subschemas: shapes, methods }
    }

    fn validate_message<'v>(
        &'static self,
        method: &str,
        sender: Party,
        kind: MessageKind,
        body: &'v Value,
    ) -> Option<Validation<'v>> {
        let definition = self
            .methods
            .get(method)?
            .iter()
            .find(|definition| definition.sender == sender && definition.kind == kind)?;
        let validator = definition.validator.get_or_init(|| {
            jsonschema::options()
                .with_registry(&self.registry)
                .build_at(URI, &format!("/$defs/{}", definition.name))
                .expect("the embedded schema compiles")
        });
        let mut validation = walk::validate_value(&self.subschemas, definition.subschema_id, body);
        if validator.is_valid(body) {
            // A union's fallback branch matched, so the value is valid.
            for error in validation.errors.iter_mut().filter(|error| error.kind == SchemaErrorKind::Invalid) {
                error.kind = SchemaErrorKind::Tolerated;
            }
        } else if !validation
            .errors
            .iter()
            .any(|error| matches!(error.kind, SchemaErrorKind::Invalid | SchemaErrorKind::UnknownUpdate))
            && let Err(error) = validator.validate(body)
        {
            validation.errors.push(SchemaError {
                kind: SchemaErrorKind::Invalid,
                pointer: error.instance_path().to_string(),
                definitions: Vec::new(),
                is_missing: false,
                message: format!("does not match {}: {}", definition.name, error.masked()),
            });
        }
        Some(validation)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn validate_update(update: Value) -> Vec<(SchemaErrorKind, String)> {
        let body = json!({"sessionId": "s", "update": update});
        let validation =
            V1.validate_message("session/update", Party::Agent, MessageKind::Notification, &body).unwrap();
        validation.errors.iter().map(|error| (error.kind, error.format_message("params"))).collect()
    }

    #[test]
    fn reports_one_error_with_path_per_invalid_field() {
        let cases = [
            (
                json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text"}}),
                "params.update.content.text is missing: expected a string",
            ),
            (
                json!({"sessionUpdate": "usage_update", "used": null, "size": 1}),
                "params.update.used is null: expected an integer",
            ),
            (
                json!({"sessionUpdate": "tool_call_update", "toolCallId": "t", "status": "cancelled"}),
                r#"params.update.status is "cancelled": expected one of "pending", "in_progress", "completed", "failed""#,
            ),
            (
                json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "", "content": [{"type": "text", "text": ""}]}),
                r#"params.update.content[0].type is "text": expected one of "content", "diff", "terminal", "session""#,
            ),
            (
                json!({"sessionUpdate": "tool_call", "toolCallId": "t", "title": "", "kind": null}),
                "params.update.kind is null: expected a string",
            ),
        ];
        for (update, expected) in cases {
            assert_eq!(validate_update(update), [(SchemaErrorKind::Invalid, expected.to_owned())]);
        }
    }

    #[test]
    fn does_not_report_unstable_or_unknown_features_as_invalid() {
        let error_kinds =
            |update| validate_update(update).into_iter().map(|(kind, _)| kind).collect::<Vec<_>>();
        assert_eq!(error_kinds(json!({"sessionUpdate": "prompt_suggestions_update", "suggestions": []})), []);
        assert_eq!(
            error_kinds(json!({"sessionUpdate": "prompt_suggestions_update"})),
            [SchemaErrorKind::InvalidUnstable]
        );
        assert_eq!(error_kinds(json!({"sessionUpdate": "weather"})), [SchemaErrorKind::UnknownUpdate]);
        assert_eq!(
            error_kinds(json!({"sessionUpdate": "plan", "entries": [], "x": 1})),
            [SchemaErrorKind::UnknownField]
        );
        assert_eq!(error_kinds(json!({"sessionUpdate": "plan", "entries": [], "_meta": {"x": 1}})), []);
    }
}
