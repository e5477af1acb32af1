//! JSON accessors and mutators, used by the agent and its faults.

use serde_json::Value;

/// Returns `object` with `key` set to `member`. Moves `member`, whereas `json!` would clone it.
pub fn with_member(mut object: Value, key: &str, member: Value) -> Value {
    object[key] = member;
    object
}

/// Removes the member `key` from `object` and returns it.
pub fn remove_member(object: &mut Value, key: &str) -> Option<Value> {
    object.as_object_mut()?.shift_remove(key)
}

/// Renames the member `from` of `object` to `to`.
pub fn rename_member(object: &mut Value, from: &str, to: &str) {
    if let Some(value) = remove_member(object, from) {
        object[to] = value;
    }
}

/// Retains the items of the array `object[key]` for which `predicate` is true.
pub fn retain_items(object: &mut Value, key: &str, predicate: impl FnMut(&Value) -> bool) {
    if let Some(Value::Array(items)) = object.get_mut(key) {
        items.retain(predicate);
    }
}

/// Appends `item` to the array `object[key]`, creating the array if it is absent or null.
pub fn push_item(object: &mut Value, key: &str, item: Value) {
    match &mut object[key] {
        Value::Array(items) => items.push(item),
        absent @ Value::Null => *absent = Value::Array(vec![item]),
        _ => {}
    }
}

/// Iterates mutably over the objects in the array `object[key]`.
pub fn iter_objects_mut<'v>(
    object: &'v mut Value,
    key: &str,
) -> impl Iterator<Item = &'v mut Value> + use<'v> {
    object.get_mut(key).and_then(Value::as_array_mut).into_iter().flatten().filter(|item| item.is_object())
}

/// Returns `value` as a string slice, or `""` if it is not a string.
pub fn as_str_or_empty(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
