//! Merges partial updates into JSON objects.

use serde_json::{Value, json};

/// Copies each member of `update` into `state`, replacing any existing value.
pub(super) fn apply_update(state: &mut Value, update: &Value) {
    for (key, value) in update.as_object().into_iter().flatten() {
        state[key] = value.clone();
    }
}

/// Appends `item` to the array `object[key]`. Any other value under `key` is replaced by a new array.
pub(super) fn append_item(object: &mut Value, key: &str, item: Value) {
    match &mut object[key] {
        Value::Array(items) => items.push(item),
        other => *other = json!([item]),
    }
}
