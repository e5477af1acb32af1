//! Form and URL elicitation, used by the `ask_user` tool and by MCP servers.

use serde_json::{Map, Value, json};
use url::Url;

use super::tools::ToolCall;
use super::{http_client, ids};

const FORM_KEYS: &[&str] = &["type", "title", "description", "properties", "required"];
const FIELD_TYPES: &[&str] = &["string", "number", "integer", "boolean", "array"];
#[rustfmt::skip]
const FIELD_KEYS: &[&str] = &[
    "type", "title", "description", "default", "enum", "oneOf", "format", "pattern",
    "minLength", "maxLength", "minimum", "maximum", "items", "minItems", "maxItems",
];

pub enum ElicitationResult<T> {
    Accepted(T),
    /// The user declined, or the request could not be sent to this editor.
    Declined,
    /// Any other result: a cancellation, an error, an unknown `action`, or `content` that violates the
    /// schema.
    Dismissed,
}

/// Sends a form elicitation. Returns the submitted values only if they are valid against `schema`.
pub async fn elicit_form(call: &ToolCall<'_>, message: &str, schema: &Value) -> ElicitationResult<Value> {
    let Some(schema) = sanitize_form_schema(schema).filter(|_| call.turn.capabilities().form_elicitation)
    else {
        return ElicitationResult::Declined;
    };
    let mut request = json!({"mode": "form", "message": message, "requestedSchema": schema});
    // Version 2 has no `pattern` keyword. It is removed from the request, but still applies to the response.
    let fields =
        request["requestedSchema"]["properties"].as_object_mut().filter(|_| call.turn.capabilities().is_v2);
    for field in fields.into_iter().flat_map(Map::values_mut).filter_map(Value::as_object_mut) {
        field.shift_remove("pattern");
    }
    send_elicitation(call, request, |content| {
        let content = if content.is_null() { json!({}) } else { content };
        jsonschema::validator_for(&schema).ok()?.is_valid(&content).then_some(content)
    })
    .await
}

/// Sends a URL elicitation for `url`. If the user accepts, returns the id to pass to `notify_complete`.
pub async fn elicit_url(call: &ToolCall<'_>, message: &str, url: &str) -> ElicitationResult<String> {
    if !call.turn.capabilities().url_elicitation || !Url::parse(url).is_ok_and(|url| is_safe_to_open(&url)) {
        return ElicitationResult::Declined;
    }
    // Generate a new id, because the ids of two MCP servers can collide.
    let id = ids::generate_id("elicitation");
    let request = json!({"mode": "url", "message": message, "url": url, "elicitationId": id});
    send_elicitation(call, request, |_| Some(id)).await
}

pub fn notify_complete(call: &ToolCall<'_>, id: &str) {
    call.turn.session.editor.send_notification("elicitation/complete", json!({"elicitationId": id}));
}

async fn send_elicitation<T>(
    call: &ToolCall<'_>,
    mut request: Value,
    accept: impl FnOnce(Value) -> Option<T>,
) -> ElicitationResult<T> {
    request["toolCallId"] = json!(call.id);
    let response = call.turn.request_user_input("elicitation/create", request).await.unwrap_or_default();
    match response["action"].as_str() {
        Some("accept") => accept(response["content"].clone())
            .map_or(ElicitationResult::Dismissed, ElicitationResult::Accepted),
        Some("decline") => ElicitationResult::Declined,
        _ => ElicitationResult::Dismissed,
    }
}

/// Returns `schema` without the keywords that ACP does not support, or `None` if a property has an
/// unsupported type or a required property is undefined.
fn sanitize_form_schema(schema: &Value) -> Option<Value> {
    let mut form = filter_keys(FORM_KEYS, schema.as_object()?);
    let fields = form.get_mut("properties")?.as_object_mut()?;
    for field in fields.values_mut() {
        field["type"].as_str().filter(|kind| FIELD_TYPES.contains(kind))?;
        *field = filter_keys(FIELD_KEYS, field.as_object()?);
    }
    let mut required = schema["required"].as_array().into_iter().flatten();
    required.all(|name| name.as_str().is_some_and(|name| fields.contains_key(name))).then_some(form)
}

fn filter_keys(keys: &[&str], object: &Map<String, Value>) -> Value {
    object.clone().into_iter().filter(|(key, _)| keys.contains(&key.as_str())).collect()
}

fn is_safe_to_open(url: &Url) -> bool {
    let has_credentials = !url.username().is_empty() || url.password().is_some();
    !has_credentials && (url.scheme() == "https" || (http_client::is_loopback(url) && url.scheme() == "http"))
}
