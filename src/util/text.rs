//! Truncates and escapes untrusted text for display.

use std::borrow::Cow;

use serde_json::Value;

const CI_COMMAND_PREFIXES: [&str; 3] = ["##[", "##vso[", "##teamcity["];

/// Formats `value` for a message: a scalar in full, and a non-empty container by its type.
///
/// A long string is replaced by its length, because a truncated secret would not be masked.
pub fn summarize_value(value: &Value) -> String {
    match value {
        Value::String(text) if text.len() > 300 => format!("a string of {} bytes", text.len()),
        Value::Array(items) if !items.is_empty() => "an array".to_owned(),
        Value::Object(members) if !members.is_empty() => "an object".to_owned(),
        scalar => scalar.to_string(),
    }
}

/// Truncates `text` to `max_bytes`, and appends an ellipsis if it was longer. Mask secrets before calling this.
pub fn truncate_text(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        text.into()
    } else {
        format!("{}…", &text[..text.floor_char_boundary(max_bytes)]).into()
    }
}

/// Returns the last 12 non-blank lines of `log`.
pub fn get_last_lines(log: &str) -> Vec<String> {
    let lines: Vec<_> = log.lines().filter(|line| !line.trim().is_empty()).collect();
    lines[lines.len().saturating_sub(12)..].iter().map(|&line| line.to_owned()).collect()
}

/// Escapes control and bidirectional formatting characters, so that a terminal does not interpret them.
pub fn escape_control(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            safe.extend(character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// Like [`escape_control`], and also escapes the commands that a CI runner executes from a job's output:
/// `::` at the start of a line, and each of `CI_COMMAND_PREFIXES` anywhere.
pub fn sanitize_text(text: &str) -> String {
    let mut safe = escape_ci_prefixes(escape_control(text), "\\u{23}");
    if safe.trim_start().starts_with(':') {
        safe = safe.replacen(':', "\\u{3a}", 1);
    }
    safe
}

/// Escapes the CI commands inside the strings of `json`, without changing its parsed value.
pub fn escape_ci_commands_in_json(json: String) -> String {
    escape_ci_prefixes(json, "\\u0023")
}

/// Replaces the first `#` of each prefix with `escape`.
fn escape_ci_prefixes(text: String, escape: &str) -> String {
    if !text.contains("##") {
        return text;
    }
    CI_COMMAND_PREFIXES
        .iter()
        .fold(text, |text, prefix| text.replace(prefix, &prefix.replacen('#', escape, 1)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_other_text_is_preserved() {
        assert_eq!(sanitize_text("é\x1b[2J\n\u{202e}\"x\""), "é\\u{1b}[2J\\n\\u{202e}\"x\"");
    }

    #[test]
    fn truncation_respects_character_boundaries() {
        assert_eq!(truncate_text("aé", 2), "a…");
    }
}
