//! Params that violate the schema. Each mutation is applied to each value of a valid request, and the schema
//! decides which results are invalid.

use std::sync::LazyLock;

use super::liveness::expect_responsive;
use crate::scenario::ModelMode;
use crate::scenario::prelude::*;
use crate::schema;

/// The methods to mutate. None changes the login state or can affect a session that the run did not create.
pub(super) const METHODS: [&str; 9] = [
    method::SESSION_NEW,
    method::SESSION_PROMPT,
    method::SESSION_SET_MODE,
    method::SESSION_SET_CONFIG_OPTION,
    method::SESSION_LOAD,
    method::SESSION_RESUME,
    method::SESSION_LIST,
    method::SESSION_CLOSE,
    method::SESSION_DELETE,
];

fn build_valid_params(method: &str, session: &str, cwd: &Value) -> Value {
    match method {
        method::SESSION_NEW => json!({"cwd": cwd, "mcpServers": [], "_meta": {}}),
        method::SESSION_PROMPT => {
            let link = json!({"type": "resource_link", "name": "notes", "uri": "file:///acp-conform/notes"});
            let text = json!({"type": "text", "text": "Hello", "annotations": {"priority": 1}});
            json!({"sessionId": session, "prompt": [text, link]})
        }
        method::SESSION_SET_MODE => json!({"sessionId": session, "modeId": "acp-conform"}),
        method::SESSION_SET_CONFIG_OPTION => {
            json!({"sessionId": session, "configId": "acp-conform", "value": "acp-conform"})
        }
        method::SESSION_LOAD | method::SESSION_RESUME => {
            json!({"sessionId": session, "cwd": cwd, "mcpServers": []})
        }
        method::SESSION_LIST => json!({"cwd": cwd, "cursor": null}),
        _ => json!({"sessionId": session}),
    }
}

/// A change to one value in the valid params of `method`.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct ParamsMutation {
    pub method: &'static str,
    pub pointer: String,
    /// `None` removes the value at `pointer`.
    pub replacement: Option<Value>,
}

/// Every mutation that violates the schema, with the simplest methods and pointers first.
pub(super) static INVALID_MUTATIONS: LazyLock<Vec<ParamsMutation>> = LazyLock::new(|| {
    let replacements = [
        None,
        Some(Value::Null),
        Some(json!(7)),
        Some(json!(true)),
        Some(json!("text")),
        Some(json!([7])),
        Some(json!({})),
    ];
    let mut mutations = Vec::new();
    for method in METHODS {
        let params = build_valid_params(method, "session", &json!("/workspace"));
        for pointer in list_pointers(&params, "") {
            let is_invalid = |replacement: &&Option<Value>| {
                mutate_params(&params, &pointer, replacement.as_ref())
                    .is_some_and(|mutated| schema::V1.rejects_params(method, &mutated))
            };
            let build_mutation = |replacement: &Option<Value>| ParamsMutation {
                method,
                pointer: pointer.clone(),
                replacement: replacement.clone(),
            };
            mutations.extend(replacements.iter().filter(is_invalid).map(build_mutation));
        }
    }
    mutations
});

/// Returns the JSON pointer of each descendant of `value`, whose own pointer is `prefix`.
fn list_pointers(value: &Value, prefix: &str) -> Vec<String> {
    let members =
        value.as_object().into_iter().flatten().map(|(key, child)| (format!("{prefix}/{key}"), child));
    let children = members.chain(
        get_items(value).iter().enumerate().map(|(index, child)| (format!("{prefix}/{index}"), child)),
    );
    children
        .flat_map(|(pointer, child)| [vec![pointer.clone()], list_pointers(child, &pointer)].concat())
        .collect()
}

fn mutate_params(params: &Value, pointer: &str, replacement: Option<&Value>) -> Option<Value> {
    let mut params = params.clone();
    let (parent, key) = pointer.rsplit_once('/')?;
    match replacement {
        Some(replacement) => *params.pointer_mut(pointer)? = replacement.clone(),
        None => _ = params.pointer_mut(parent)?.as_object_mut()?.shift_remove(key)?,
    }
    Some(params)
}

pub(super) async fn send_invalid_params(
    editor: &Editor,
    method: &str,
    pointer: &str,
    replacement: Option<&Value>,
) -> Outcome {
    let uses_live_model = method == method::SESSION_PROMPT && editor.config().model_mode == ModelMode::Live;
    if uses_live_model
        || find_required_capability(method).is_some_and(|capability| !editor.offers(capability))
    {
        return Ok(());
    }
    let session = editor.new_session().await?;
    let mut params = build_valid_params(method, &session.id, &json!(session.cwd));
    let schema = schema::get_schemas(editor.protocol());
    if editor.has_feature(Feature::TaggedValues) && method == method::SESSION_SET_CONFIG_OPTION {
        params["type"] = "id".into();
    }
    let Some(invalid_params) =
        mutate_params(&params, pointer, replacement).filter(|mutated| schema.rejects_params(method, mutated))
    else {
        return Ok(());
    };
    let reply = editor.send_invalid(method, invalid_params).await?;
    session.wait_until_idle().await;

    // The official SDKs ignore an invalid optional field or list item. Only an invalid required field must be
    // rejected.
    let is_required =
        mutate_params(&params, pointer, None).is_some_and(|mutated| schema.rejects_params(method, &mutated));
    let requires_error =
        is_required && params.get(&pointer[1..]).is_some_and(|original| !original.is_array());
    if requires_error && reply.error_code() != Some(error_code::METHOD_NOT_FOUND) {
        editor.expect_error(&ERROR_INVALID_PARAMS, &reply, error_code::INVALID_PARAMS);
    }
    let rule = if reply.is_ok() { &ERROR_SURVIVES_BAD_INPUT } else { &ERROR_SURVIVES_FAILED_REQUEST };
    expect_responsive(editor, rule, &editor.evidence()).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schema_accepts_valid_params_and_rejects_mutations() {
        for method in METHODS {
            assert!(
                !schema::V1.rejects_params(method, &build_valid_params(method, "s", &json!("/w"))),
                "{method}"
            );
            assert!(INVALID_MUTATIONS.iter().any(|mutation| mutation.method == method));
        }
        let build_mutation = |pointer: &str, replacement| ParamsMutation {
            method: "session/prompt",
            pointer: pointer.into(),
            replacement,
        };
        assert!(INVALID_MUTATIONS.contains(&build_mutation("/prompt/0/text", Some(json!(7)))));
        assert!(!INVALID_MUTATIONS.contains(&build_mutation("/prompt/0/annotations", None)));
    }
}
