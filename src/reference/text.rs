//! Truncates and splits text for titles, content blocks and frames.

use serde_json::{Value, json};

/// Some editors cannot read a line of 64 KiB, and JSON escaping can expand text by a factor of six.
const MAX_CHUNK_BYTES: usize = 8 * 1024;
const MAX_TITLE_CHARS: usize = 80;

/// Builds a text content block, which has the same format in ACP, MCP and the chat API.
pub fn build_text_block(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

/// Collapses the whitespace in `text`, and truncates it to `MAX_TITLE_CHARS` characters.
pub fn format_title(text: &str) -> String {
    let characters = text.split_whitespace().flat_map(|word| word.chars().chain([' ']));
    characters.take(MAX_TITLE_CHARS).collect::<String>().trim_end().to_owned()
}

/// Splits `text` at character boundaries into non-empty chunks of at most `MAX_CHUNK_BYTES`.
pub fn split_chunks(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let (chunk, rest) = text.split_at(text.floor_char_boundary(MAX_CHUNK_BYTES));
        text = rest;
        (!chunk.is_empty()).then_some(chunk)
    })
}

/// Truncates `text` to `MAX_CHUNK_BYTES` for display, and appends `…` if it was longer.
pub fn truncate_for_display(text: &str) -> String {
    match split_chunks(text).next() {
        Some(prefix) if prefix.len() < text.len() => format!("{prefix}…"),
        _ => text.to_owned(),
    }
}
