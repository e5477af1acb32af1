//! Faults in handling a prompt's idempotency key.

use serde_json::{Value, json};

use crate::reference::faults::names::PROMPT;
use crate::reference::faults::{Fault, HookContext};
use crate::reference::json::{as_str_or_empty, remove_member};
use crate::reference::rpc::INVALID_PARAMS;

const IDEMPOTENCY_KEY: &str = "idempotencyKey";

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("ignores-keys", "Validates `idempotencyKey`, and then ignores it")
            .violates(&["prompt.idempotency.dedupes"])
            .on_client_call(PROMPT, |params, _| {
                if is_valid_key(&params[IDEMPOTENCY_KEY]) {
                    remove_member(params, IDEMPOTENCY_KEY);
                }
            }),
        Fault::new("retry-runs-again", "Responds to a retry with the original id, but runs the prompt again")
            .violates(&["prompt.idempotency.no-second-run"])
            .on_result(PROMPT, |_, context| {
                let mut params = context.params().clone();
                if remove_member(&mut params, IDEMPOTENCY_KEY).is_some()
                    && std::mem::replace(get_key_state(context), json!(true)) == true
                {
                    context.inject_request(PROMPT, params);
                }
            }),
        Fault::new("keys-in-memory", "Loses idempotency keys on restart, but keeps their messages")
            .violates(&["prompt.idempotency.durable"])
            .on_client_call(PROMPT, |params, _| {
                if is_valid_key(&params[IDEMPOTENCY_KEY]) {
                    params[IDEMPOTENCY_KEY] = json!(format!(
                        "{} {}",
                        std::process::id(),
                        as_str_or_empty(&params[IDEMPOTENCY_KEY])
                    ));
                }
            }),
        Fault::new("bad-key-is-no-key", "Treats an invalid `idempotencyKey` as omitted")
            .violates(&["prompt.idempotency.invalid-key"])
            .on_client_call(PROMPT, |params, _| {
                if !is_valid_key(&params[IDEMPOTENCY_KEY]) {
                    remove_member(params, IDEMPOTENCY_KEY);
                }
            }),
        Fault::new("keys-ignore-case", "Compares idempotency keys case-insensitively")
            .violates(&["prompt.idempotency.scope"])
            .on_client_call(PROMPT, |params, _| {
                if let Some(Value::String(key)) = params.get_mut(IDEMPOTENCY_KEY) {
                    key.make_ascii_lowercase();
                }
            }),
        Fault::new("refusal-spends-key", "Rejects a prompt that reuses the key of a rejected prompt")
            .violates(&["prompt.idempotency.error-frees-key"])
            .on_error(PROMPT, |_, context| *get_key_state(context) = json!("spent"))
            .on_client_call(PROMPT, |params, context| {
                if params[IDEMPOTENCY_KEY].is_string() && *get_key_state(context) == "spent" {
                    context.send_error(INVALID_PARAMS, "The key has been used");
                }
            }),
    ]
}

fn is_valid_key(key: &Value) -> bool {
    (1..=255).contains(&as_str_or_empty(key).len())
}

/// Returns the session state for the `idempotencyKey` of the current prompt.
fn get_key_state(context: &mut HookContext) -> &mut Value {
    context.session_state_mut(&context.params()[IDEMPOTENCY_KEY].to_string())
}
