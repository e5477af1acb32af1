//! The keys under which a baseline stores the causes of a rule's findings.
//!
//! A cause is an identifier, such as a method or a schema field, and never part of a message. The
//! agent controls some causes, so a key omits the parts that may differ between runs and machines.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use regex_lite::{Captures, Regex};

use crate::verdict::Report;

/// The key of a finding that has no cause.
const EMPTY_CAUSE_KEY: &str = "-";
const MAX_KEY_BYTES: usize = 100;
/// The characters that delimit the words and the comment of an entry, and the escape character.
const ESCAPED_CHARACTERS: &AsciiSet = &CONTROLS.add(b' ').add(b'#').add(b'%');

/// A masked secret, a UUID, or a member name that is an absolute path or a URL. `~1` is a JSON pointer's `/`.
static VOLATILE_TEXT: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?s)\[masked[^\]]*\]|[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}|(^|\.)(?:~1|[A-Za-z]:\\|[a-z]+:~1~1).*";
    Regex::new(pattern).expect("the pattern is valid")
});
static WORD: LazyLock<Regex> = LazyLock::new(|| Regex::new("[A-Za-z0-9]+").expect("the pattern is valid"));

/// Returns the keys of all causes for which `rule_id` failed in `report`.
pub(super) fn collect_keys(report: &Report, rule_id: &str) -> BTreeSet<String> {
    report.list_causes(rule_id).map(build_key).collect()
}

/// Encodes `cause` as one ASCII word, with each generated id, number and path replaced by `*`.
pub(super) fn build_key(cause: &str) -> String {
    match cause {
        "" => return EMPTY_CAUSE_KEY.to_owned(),
        EMPTY_CAUSE_KEY => return "%2D".to_owned(),
        _ => {}
    }
    let without_paths = VOLATILE_TEXT.replace_all(cause, "${1}*");
    let without_ids = WORD.replace_all(&without_paths, |word: &Captures| {
        if is_generated(&word[0]) { "*".to_owned() } else { word[0].to_owned() }
    });
    let mut key = utf8_percent_encode(&without_ids, ESCAPED_CHARACTERS).to_string();
    key.truncate(MAX_KEY_BYTES);
    key
}

/// Whether `word` is a port, a timestamp or a random id, unlike `sha256` or `field12`.
fn is_generated(word: &str) -> bool {
    let digit_count = word.bytes().filter(u8::is_ascii_digit).count();
    let is_hexadecimal = word.len() >= 8 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
    let digit_runs = word.split(|character: char| !character.is_ascii_digit()).filter(|run| !run.is_empty());
    digit_count >= 4 || is_hexadecimal || word.len() >= 12 && digit_runs.count() >= 2
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_keep_identifiers_and_omit_volatile_text() {
        let cases = [
            ("ToolCall.toolCallId", "ToolCall.toolCallId"),
            ("fs/read_text_file", "fs/read_text_file"),
            ("Diff.sha256", "Diff.sha256"),
            ("", "-"),
            ("-", "%2D"),
            ("a b#c%\né", "a%20b%23c%25%0A%C3%A9"),
            ("trace_6cb8d6e4-abcd-4527-beef-0f3c9a7efeed", "trace_*"),
            ("job/1767225600/done", "job/*/done"),
            ("span_deadbeef", "span_*"),
            ("call_xK3pQzR7vLmNwT", "call_*"),
            ("~1home~1ann~1a.txt", "*"),
            ("Plan.C:\\Users\\ann", "Plan.*"),
            ("key_[masked-1]", "key_*"),
        ];
        for (cause, expected_key) in cases {
            assert_eq!(build_key(cause), expected_key, "{cause:?}");
        }
        assert_eq!(build_key(&"é".repeat(500)).len(), MAX_KEY_BYTES);
    }
}
