//! Redacts the values that differ between runs: ids, paths, timestamps and counts.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use foldhash::HashMap;
use indexmap::IndexMap;
use regex_lite::{Captures, Regex};
use serde_json::Value;

use super::pattern::compile_pattern;
use super::scratch_path::SCRATCH_PATH_REDACTOR;
use crate::transcript::Mask;

/// The placeholder for an omitted value.
pub(super) const ELIDED: &str = "…";
const MAX_TEXT_BYTES: usize = 160;
/// Text is truncated to this many bytes before redaction.
const MAX_INPUT_BYTES: usize = 4096;
/// A number of at least this value is treated as a timestamp.
const MIN_TIMESTAMP: f64 = 1e9;
/// Shorter ids are not replaced inside text, since they could match part of any word.
const MIN_EMBEDDED_ID_BYTES: usize = 8;

/// A longer or empty idempotency key is invalid, and gets no placeholder.
const MAX_IDEMPOTENCY_KEY_LENGTH: usize = 255;

/// The members that contain a generated id, each with the prefix of its placeholder.
const ID_MEMBERS: [(&str, &str); 9] = [
    ("sessionId", "session"),
    ("in", "session"),
    ("toolCallId", "call"),
    ("terminalId", "terminal"),
    ("messageId", "message"),
    ("elicitationId", "elicitation"),
    ("planId", "plan"),
    ("compactionId", "compaction"),
    ("idempotencyKey", "key"),
];
/// Members that are omitted, since they contain timestamps, token counts or arbitrary agent data.
const VOLATILE_MEMBERS: [&str; 8] =
    ["requestId", "_meta", "rawOutput", "usage", "used", "cost", "updatedAt", "nextCursor"];

/// Matches a path in the agent's home directory, where file names are agent-defined.
static HOME_PATH: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"\{scratch\}(?:/home|-)[^\s\x22'`\])]*"));
/// Matches from the first path or ellipsis to the end of the text.
static PATH_TO_END: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"(?s)\S*(?:[/\\…]|\.\.\.).*"));
/// Matches a text that the agent truncated, from its first path. The truncation point depends on the path's length.
static TRUNCATED_PATH_SUFFIX: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(r"(?s)\S*[/\\].*(?:…|\.\.\.)$"));
static FILE_MARKER: LazyLock<Regex> = LazyLock::new(|| compile_pattern(r"\{(new|file)\d+\}"));
/// Matches a placeholder in braces, or a word that contains a digit. A UUID may start with groups that have no digit.
static WORD_WITH_DIGIT: LazyLock<Regex> = LazyLock::new(|| {
    compile_pattern(
        r"\{[a-z-]+\d+\}|(?:[a-f]{8}-(?:[a-f]{4}-)?)?[A-Za-z0-9]*\d[A-Za-z0-9]*(?:[-_.:,][A-Fa-f0-9]*\d[A-Za-z0-9]*|-[A-Fa-f]{4,}\b)*",
    )
});

/// The paths of the harness executable and of its working directory, each with its placeholder.
static HARNESS_PATHS: LazyLock<Vec<(String, &str)>> = LazyLock::new(|| {
    let paths = [(std::env::current_exe(), "{self}"), (std::env::current_dir(), "{cwd}")];
    let available_paths = paths.into_iter().filter_map(|(path, placeholder)| Some((path.ok()?, placeholder)));
    available_paths
        .filter(|(path, _)| path.parent().is_some())
        .map(|(path, placeholder)| (path.display().to_string(), placeholder))
        .collect()
});

pub(super) struct Redactor {
    /// Matches the scenario's markers, and captures their label and number.
    marker_pattern: Regex,
    /// Concatenating chunks can produce a secret that no single frame contained.
    mask: Mask,
    /// The placeholder of each id, by its kind and value.
    placeholders: HashMap<&'static str, HashMap<String, String>>,
    /// The placeholders of the ids that are also replaced inside text, in order of first occurrence.
    text_placeholders: IndexMap<String, String>,
    /// The distinct lengths of those ids, used for substring lookup. An agent's ids have few distinct lengths.
    id_lengths: BTreeSet<usize>,
}

impl Redactor {
    /// `tags` are the possible tags of the scenario's markers.
    pub fn new(tags: &[String], mask: Mask) -> Self {
        Self {
            marker_pattern: compile_pattern(&format!(r"([a-z-]*?)(?:{})0?(\d+)(?:_rnd\d*)?", tags.join("|"))),
            mask,
            placeholders: HashMap::default(),
            text_placeholders: IndexMap::new(),
            id_lengths: BTreeSet::new(),
        }
    }

    pub fn redact_value(&mut self, value: &Value) -> Value {
        self.assign_placeholders(value);
        self.redact_member("", value)
    }

    /// Assigns a placeholder to each id in `value`. Runs first, since a text may contain an id before its member
    /// does.
    fn assign_placeholders(&mut self, value: &Value) {
        for (key, member) in value
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| !VOLATILE_MEMBERS.contains(&key.as_str()))
        {
            if let (Some(kind), Some(id)) = (find_id_kind(key), member.as_str())
                && (kind != "key" || (1..=MAX_IDEMPOTENCY_KEY_LENGTH).contains(&id.chars().count()))
            {
                self.assign_placeholder(kind, id);
            }
            self.assign_placeholders(member);
        }
        for item in crate::util::json::get_items(value) {
            self.assign_placeholders(item);
        }
    }

    fn assign_placeholder(&mut self, kind: &'static str, id: &str) {
        let placeholders = self.placeholders.entry(kind).or_default();
        let number = placeholders.len() + 1;
        let placeholder = placeholders.entry(id.to_owned()).or_insert_with(|| format!("{{{kind}{number}}}"));
        if id.len() >= MIN_EMBEDDED_ID_BYTES {
            self.text_placeholders.entry(id.to_owned()).or_insert_with(|| placeholder.clone());
            self.id_lengths.insert(id.len());
        }
    }

    fn redact_member(&self, key: &str, value: &Value) -> Value {
        match value {
            // Agents truncate titles, and the truncation point depends on the length of a path.
            Value::String(text) if key == "title" => {
                self.redact_text(&PATH_TO_END.replace(text, ELIDED)).into()
            }
            Value::String(text) => {
                let placeholder = find_id_kind(key).and_then(|kind| self.placeholders.get(kind)?.get(text));
                let is_truncated =
                    text.len() < MAX_INPUT_BYTES && (text.ends_with(ELIDED) || text.ends_with("..."));
                let text =
                    if is_truncated { TRUNCATED_PATH_SUFFIX.replace(text, ELIDED) } else { text.into() };
                placeholder.cloned().unwrap_or_else(|| self.redact_text(&text)).into()
            }
            Value::Number(number) if number.as_f64().is_some_and(|number| number >= MIN_TIMESTAMP) => {
                "#".into()
            }
            Value::Array(items) => items.iter().map(|item| self.redact_member("", item)).collect(),
            Value::Object(members) => {
                let stable_members =
                    members.iter().filter(|(key, _)| !VOLATILE_MEMBERS.contains(&key.as_str()));
                let mut redacted: Value = stable_members
                    .map(|(key, member)| (self.redact_text(key), self.redact_member(key, member)))
                    .collect();
                redacted.sort_all_objects();
                redacted
            }
            other => other.clone(),
        }
    }

    /// Returns the number of the first scenario marker in `value`.
    pub fn find_first_marker(&self, value: &Value) -> Option<usize> {
        self.marker_pattern.captures(&value.to_string())?[2].parse().ok()
    }

    /// Redacts `text` and removes the numbers from file markers, since parallel tool results arrive in any order.
    pub fn redact_message_text(&self, text: &str) -> String {
        FILE_MARKER.replace_all(&self.redact_text(text), "{$1}").into_owned()
    }

    pub fn redact_text(&self, text: &str) -> String {
        let text = self.replace_ids(self.mask.text(&text[..text.floor_char_boundary(MAX_INPUT_BYTES)]));
        let text = SCRATCH_PATH_REDACTOR.replace_paths(&text).replace("{scratch}/workspace", "{workspace}");
        let text =
            HARNESS_PATHS.iter().fold(text, |text, (path, placeholder)| text.replace(path, placeholder));
        let text = HOME_PATH.replace_all(&text, "{home}/…");
        let text = self.marker_pattern.replace_all(&text, "{$1$2}");
        let text = WORD_WITH_DIGIT.replace_all(&text, |word: &Captures| {
            if word[0].starts_with('{') { word[0].to_owned() } else { "#".to_owned() }
        });
        crate::util::text::truncate_text(&text, MAX_TEXT_BYTES).into_owned()
    }

    /// Replaces the ids in `text` with their placeholders. Looks up each substring, since ids may far outnumber them.
    fn replace_ids(&self, text: String) -> String {
        let list_substrings = |length| {
            let text = &text;
            (0..text.len()).filter_map(move |start| text.get(start..start + length))
        };
        let substrings = self.id_lengths.range(..=text.len()).flat_map(list_substrings);
        let found_ids: BTreeSet<_> =
            substrings.filter_map(|substring| self.text_placeholders.get_full(substring)).collect();
        found_ids.into_iter().fold(text, |text, (_, id, placeholder)| text.replace(id, placeholder))
    }
}

fn find_id_kind(key: &str) -> Option<&'static str> {
    ID_MEMBERS.iter().find(|(member, _)| *member == key).map(|(_, kind)| *kind)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn redacts_ids_paths_markers_and_timestamps_and_keeps_words() {
        let value = json!({
            "text": "Read /var/tmp/acp-4qVnbv/tdY/workspace/file8290db01.txt in 1.25s for 6cb8d6e4-abcd-4527",
            "sessionId": "6cb8d6e4-abcd-4527",
            "note": "2027-01-02T11:21:24.225Z, run 0f3c9a7e-feed-4f60-8a7b, ffddfdfc-feed-4f60",
            "line": 3,
            "cut": "Running: tee /var/tmp/acp-4qVnbv/tdY/works…",
            "title": "Creating ...nbv/tdY/workspace/fi",
            "_meta": {"ms": 3},
        });
        let expected = json!({
            "cut": "Running: tee …",
            "line": 3,
            "note": "#, run #, #",
            "sessionId": "{session1}",
            "text": "Read {workspace}/{file1}.txt in # for {session1}",
            "title": "Creating …",
        });
        assert_eq!(
            Redactor::new(&["8290db".to_owned()], Mask::default()).redact_value(&value).to_string(),
            expected.to_string()
        );
    }
}
