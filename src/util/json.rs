//! Helpers for JSON of arbitrary structure and size.

use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

/// The maximum number of values to parse. A parsed value needs far more memory than its text, so a byte limit
/// is insufficient.
pub const MAX_VALUE_COUNT: usize = 1_000_000;
/// The number of values that an array or object counts as, because it preallocates capacity.
const CONTAINER_COST: usize = 5;
/// The bytes that [`abridged`] keeps at each end of a string.
const STRING_END_BYTES: usize = 1 << 20;

/// Returns the items of `value`, or an empty slice if it is not an array.
pub fn get_items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Like `value.get(key)`, but faster for small objects, where a linear search avoids hashing `key`.
#[inline]
pub fn find_member<'v>(value: &'v Value, key: &str) -> Option<&'v Value> {
    const MAX_LINEAR_SEARCH_COUNT: usize = 12;
    match value.as_object()? {
        members if members.len() <= MAX_LINEAR_SEARCH_COUNT => {
            members.iter().find(|(name, _)| *name == key).map(|(_, value)| value)
        }
        members => members.get(key),
    }
}

/// Like `&value[key]`, using the lookup of [`member`].
#[inline]
pub fn get_field<'v>(value: &'v Value, key: &str) -> &'v Value {
    find_member(value, key).unwrap_or(&Value::Null)
}

/// Like [`field`], for a path of nested `keys`.
#[inline]
pub fn get_nested_field<'v, const N: usize>(value: &'v Value, keys: [&str; N]) -> &'v Value {
    keys.into_iter().fold(value, get_field)
}

/// For `deserialize_with`: deserializes a null field as `Some`, to distinguish it from an absent one.
pub fn deserialize_present<'t, D: Deserializer<'t>>(member: D) -> Result<Option<&'t RawValue>, D::Error> {
    Deserialize::deserialize(member).map(Some)
}

/// Encodes `character` as a `\uXXXX` escape, or as a surrogate pair of them.
pub fn encode_unicode_escapes(character: char) -> String {
    character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}")).collect()
}

/// Yields the bytes of the JSON `text` without the content of its strings.
pub fn iter_structural_bytes(text: &[u8]) -> impl Iterator<Item = u8> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let (&byte, after) = rest.split_first()?;
        rest = after;
        let mut is_in_string = byte == b'"';
        while is_in_string {
            let end = memchr::memchr2(b'"', b'\\', rest)?;
            is_in_string = rest[end] == b'\\';
            rest = rest.get(end + 1 + usize::from(is_in_string)..)?;
        }
        Some(byte)
    })
}

/// Whether parsing `text` would exceed [`MAX_VALUE_COUNT`].
pub fn has_too_many_values(text: &[u8]) -> bool {
    let count_values = |byte| if b"{[".contains(&byte) { CONTAINER_COST } else { usize::from(byte == b',') };
    text.len() * CONTAINER_COST > MAX_VALUE_COUNT
        && iter_structural_bytes(text).map(count_values).sum::<usize>() > MAX_VALUE_COUNT
}

/// Estimates the memory usage of `value` in bytes.
pub fn estimate_memory_bytes(value: &Value) -> usize {
    let value_size = size_of::<Value>();
    value_size
        + match value {
            Value::String(text) => text.len(),
            Value::Array(items) => {
                CONTAINER_COST * value_size + items.iter().map(estimate_memory_bytes).sum::<usize>()
            }
            Value::Object(members) => {
                CONTAINER_COST * value_size
                    + members
                        .iter()
                        .map(|(key, item)| value_size + key.len() + estimate_memory_bytes(item))
                        .sum::<usize>()
            }
            _ => 0,
        }
}

/// Clones `value`, and removes the middle of each string longer than twice `STRING_END_BYTES`.
pub fn truncate_long_strings(value: &Value) -> Value {
    match value {
        Value::String(text) if text.len() > 2 * STRING_END_BYTES => {
            let start = text.floor_char_boundary(STRING_END_BYTES);
            let end = text.ceil_char_boundary(text.len() - STRING_END_BYTES);
            [&text[..start], &text[end..]].concat().into()
        }
        Value::Array(items) => items.iter().map(truncate_long_strings).collect(),
        Value::Object(members) => {
            members.iter().map(|(key, item)| (key.clone(), truncate_long_strings(item))).collect()
        }
        other => other.clone(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structural_bytes_exclude_string_content() {
        let bytes: Vec<_> = iter_structural_bytes(br#"{"a,\"{":[1,"\\"],"open,"#).collect();
        assert_eq!(String::from_utf8(bytes).unwrap(), r#"{":[1,"],"#);
    }
}
