//! The set of known secrets, and their replacement in plain text.

use std::borrow::Cow;
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use foldhash::HashSet;
use indexmap::IndexMap;
use memchr::{memchr, memmem};

use super::matcher::{Match, Matcher};
use super::percent::{ESCAPE_LENGTH, OffsetMapper, decode_escapes, trim_partial_escape};
use super::{HIDDEN, PLANTED_KEY, get_root_length};
use crate::util::json::encode_unicode_escapes;

/// A shorter value would match ordinary text.
pub(super) const MIN_SECRET_LENGTH: usize = 4;
/// A line of a multi-line secret is masked by itself if it has this many bytes.
const MIN_LINE_LENGTH: usize = 16;
/// How many leading bytes of each secret are indexed, to tell whether a chunk may end inside one.
const PREFIX_LENGTH: usize = 8;
/// A longer secret is not tracked across chunks.
const MAX_STREAMED_LENGTH: usize = 16 << 10;

/// The secrets of a run. Clones share them.
///
/// Each secret has a placeholder of its own, so that equal values stay equal.
#[derive(Clone, Default)]
pub struct Mask {
    secrets: Arc<RwLock<Secrets>>,
}

/// Where a secret was learned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// The environment, the command or an option: it is known before the first frame.
    Configuration,
    /// A frame: earlier frames may contain it unmasked.
    Traffic,
}

#[derive(Default)]
pub(super) struct Secrets {
    pub values: IndexMap<String, Origin>,
    /// Names of MCP variables and headers whose values the harness generates.
    pub exempt_names: Vec<&'static str>,
    pub matcher: Matcher,
    prefixes: HashSet<Vec<u8>>,
    /// A bit for each byte value that starts a secret.
    first_bytes: [u64; 4],
    max_length: usize,
}

/// The replacement of a byte range.
#[derive(Clone)]
pub(super) struct Edit {
    pub range: Range<usize>,
    pub replacement: String,
}

impl fmt::Debug for Mask {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Mask").finish_non_exhaustive()
    }
}

impl Mask {
    pub fn add(&self, secret: &str) {
        self.add_secret(secret, Origin::Configuration);
    }

    pub(super) fn add_secret(&self, secret: &str, origin: Origin) {
        // The root of what may be a path stays visible, so that the path stays absolute.
        let secret = &secret[get_root_length(secret.as_bytes())..];
        if secret.len() >= MIN_SECRET_LENGTH && !secret.contains(HIDDEN.trim_end_matches(']')) {
            self.write_secrets().insert(secret, origin);
        }
    }

    /// Leaves the value of an MCP server's variable or header with this `name` unmasked.
    pub(crate) fn exempt_name(&self, name: &'static str) {
        self.write_secrets().exempt_names.push(name);
    }

    fn write_secrets(&self) -> RwLockWriteGuard<'_, Secrets> {
        self.secrets.write().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the secrets for searching, after compiling any new ones.
    pub(super) fn read_secrets(&self) -> RwLockReadGuard<'_, Secrets> {
        let secrets = self.secrets.read().unwrap_or_else(PoisonError::into_inner);
        if secrets.matcher.is_compiled() {
            return secrets;
        }
        drop(secrets);
        let mut secrets = self.write_secrets();
        secrets.matcher.compile();
        RwLockWriteGuard::downgrade(secrets)
    }

    /// Masks plain text. A frame needs [`Mask::mask_frame`], which preserves its structure.
    pub fn text(&self, text: impl AsRef<[u8]>) -> String {
        let text = text.as_ref();
        let edits = self.read_secrets().find_edits(text);
        String::from_utf8_lossy(&apply_edits(text, &edits)).into_owned()
    }
}

impl Secrets {
    fn insert(&mut self, secret: &str, origin: Origin) {
        if self.values.contains_key(secret) {
            return;
        }
        let (index, _) = self.values.insert_full(secret.to_owned(), origin);
        for spelling in list_spellings(secret) {
            self.matcher.add_pattern(spelling.into_bytes(), index);
        }
        // An encoder such as the one for a URL's password leaves `%` as it is and escapes other punctuation,
        // so decoding its output also decodes the escapes that are part of the secret.
        if secret
            .contains(|character: char| !character.is_ascii_alphanumeric() && !"%-._~".contains(character))
            && let Some(decoded) = decode_escapes(secret.as_bytes())
            && decoded.len() >= MIN_SECRET_LENGTH
        {
            self.matcher.add_pattern(decoded, index);
        }
        self.index_prefixes(secret.as_bytes());
        self.index_prefixes(secret.replace(' ', "+").as_bytes());
    }

    fn index_prefixes(&mut self, bytes: &[u8]) {
        self.prefixes.extend((1..=bytes.len().min(PREFIX_LENGTH)).map(|length| bytes[..length].to_vec()));
        self.first_bytes[usize::from(bytes[0] / 64)] |= 1 << (bytes[0] % 64);
        self.max_length = self.max_length.max(bytes.len().min(MAX_STREAMED_LENGTH));
    }

    /// The secrets in `text`. The harness's dummy key stays visible, because rules search for it.
    pub fn find_matches(&self, text: &[u8]) -> Vec<Match> {
        let mut matches = self.matcher.find_matches(text);
        matches.retain(|Match { range, .. }| {
            let margin = PLANTED_KEY.len() - 1;
            let context = &text[range.start.saturating_sub(margin)..text.len().min(range.end + margin)];
            let contains_key = |bytes| memmem::find(bytes, PLANTED_KEY.as_bytes()).is_some();
            !contains_key(context) || range.len() > PLANTED_KEY.len()
        });
        matches
    }

    pub fn find_edits(&self, text: &[u8]) -> Vec<Edit> {
        create_edits(text, self.find_matches(text))
    }

    /// The offset of the longest suffix of `text` that may be the start of a secret, literal or percent-encoded.
    pub fn find_partial_match(&self, text: &[u8]) -> Option<usize> {
        let literal_start = self.find_literal_prefix(text);
        let window_start = text.len().saturating_sub(ESCAPE_LENGTH * self.max_length);
        let window = &text[window_start..];
        if memchr(b'%', window).is_none() {
            return literal_start;
        }
        let complete = trim_partial_escape(window);
        let decoded = decode_escapes(complete);
        let encoded_start = match self.find_literal_prefix(decoded.as_deref().unwrap_or(complete)) {
            Some(start) => Some(OffsetMapper::new(complete).map_offset(start)),
            // A partial escape may encode the first byte of a secret.
            None => (complete.len() < window.len()).then_some(complete.len()),
        };
        encoded_start.map(|start| window_start + start).into_iter().chain(literal_start).min()
    }

    fn find_literal_prefix(&self, text: &[u8]) -> Option<usize> {
        (text.len().saturating_sub(self.max_length)..text.len()).find(|&start| {
            let byte = text[start];
            self.first_bytes[usize::from(byte / 64)] >> (byte % 64) & 1 == 1
                && self.prefixes.contains(&text[start..text.len().min(start + PREFIX_LENGTH)])
        })
    }
}

pub(super) fn format_placeholder(secret_index: usize) -> String {
    format!("[masked-{}]", secret_index + 1)
}

/// One edit for each line of each match, so that the line count of `text` does not change.
pub(super) fn create_edits(text: &[u8], matches: Vec<Match>) -> Vec<Edit> {
    let mut edits = Vec::new();
    for Match { range, secret_index } in matches {
        let mut start = range.start;
        for line in text[range].split(|byte| b"\r\n".contains(byte)) {
            if !line.is_empty() {
                edits.push(Edit {
                    range: start..start + line.len(),
                    replacement: format_placeholder(secret_index),
                });
            }
            start += line.len() + 1;
        }
    }
    edits
}

/// `edits` must be in order and must not overlap.
pub(super) fn apply_edits<'t>(text: &'t [u8], edits: &[Edit]) -> Cow<'t, [u8]> {
    if edits.is_empty() {
        return text.into();
    }
    let mut edited = Vec::with_capacity(text.len());
    let mut copied_length = 0;
    for Edit { range, replacement } in edits {
        edited.extend_from_slice(&text[copied_length..range.start]);
        edited.extend_from_slice(replacement.as_bytes());
        copied_length = range.end;
    }
    edited.extend_from_slice(&text[copied_length..]);
    edited.into()
}

/// The secret as it is, and as common serializers quote it.
fn list_spellings(secret: &str) -> Vec<String> {
    // Inside a frame the secret is escaped once, and twice where a frame quotes JSON.
    let in_json = escape_json(secret);
    let in_quoted_json = escape_json(&in_json);
    // Python's `repr` and shells quote in ways of their own.
    let in_repr = secret.replace('\\', "\\\\").replace('\'', "\\'");
    let in_shell = secret.replace('\'', "'\\''");
    // JSON writers differ in what else they escape: Python all but ASCII, Go markup, PHP the slash.
    let in_python = escape_characters(&in_json, |character| !character.is_ascii());
    let in_go = escape_characters(&in_json, |character| "<>&".contains(character));
    let in_php = in_python.replace('/', "\\/");
    let mut spellings = vec![secret.to_owned(), in_json, in_quoted_json, escape_json(&in_repr), in_repr];
    spellings.extend([&in_python, &in_go, &in_php].map(|spelling| escape_json(spelling)));
    spellings.extend([in_shell, in_python, in_go, in_php]);
    // Form encoding writes a space as `+`. The matcher decodes `%XX` itself.
    spellings.push(secret.replace(' ', "+"));
    spellings.extend(secret.lines().filter(|line| line.len() >= MIN_LINE_LENGTH).map(str::to_owned));
    spellings.sort_unstable();
    spellings.dedup();
    spellings
}

fn escape_json(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn escape_characters(text: &str, is_escaped: fn(char) -> bool) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if is_escaped(character) {
            escaped += &encode_unicode_escapes(character);
        } else {
            escaped.push(character);
        }
    }
    escaped
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_hidden_raw_and_escaped_and_frames_stay_valid() {
        let mask = Mask::default();
        mask.add("pass");
        mask.add("pass\"word");
        mask.add("it's\\mine");
        assert_eq!(mask.text(r"['it\'s\\mine']"), "['[masked-3]']");
        mask.add("a/é&b");
        assert_eq!(mask.text(r"a/\u00e9&b a/é\u0026b a\/\u00e9&b"), "[masked-4] [masked-4] [masked-4]");
        assert_eq!(mask.text(r"a/\\u00e9&b"), "[masked-4]");
        assert_eq!(mask.text("?q=a%2F%C3%A9%26b"), "?q=[masked-4]");
        assert_eq!(mask.text("pass\"word, pass"), "[masked-2], [masked-1]");
        assert_eq!(mask.text(r#"{"a":"pass\"word"}"#), r#"{"a":"[masked-2]"}"#);
    }

    #[test]
    fn a_percent_encoded_secret_is_masked_whichever_bytes_are_escaped() {
        for (secret, encoded) in [
            ("Dummy@pass!99x", "Dummy%40pass!99x"),
            ("Dummy@pass!99x", "%44ummy%40pass%2199%78"),
            ("Dummy@pass!99x", "Dummy%2540pass!99x"),
            ("ab/cd+ef=", "ab/cd%2Bef%3d"),
            ("ab/cd+ef=", "ab%2fcd+ef%3D"),
            ("a b+c é", "a+b%2Bc+%C3%a9"),
            ("a b+c é", "a%20b+c%20%C3%A9"),
            ("two words", "two+words"),
            ("ab%ff@cd", "ab%ff%40cd"),
            ("ab%ff@cd", "ab%25ff%40cd"),
        ] {
            let mask = Mask::default();
            mask.add(secret);
            assert!(mask.read_secrets().matcher.is_match(encoded.as_bytes()), "{encoded}");
            let masked = mask.text(format!("5% %zz%20{encoded}%26{encoded} %4"));
            assert_eq!(masked, "5% %zz%20[masked-1]%26[masked-1] %4", "{encoded}");
        }
    }

    #[test]
    fn each_prefix_of_a_percent_encoded_secret_is_a_partial_match() {
        let mask = Mask::default();
        mask.add("@my pass/99!");
        let text = b"x%20%40my+pass%2f99%21";
        for end in 5..text.len() {
            assert_eq!(mask.read_secrets().find_partial_match(&text[..end]), Some(4), "{end}");
        }
        assert_eq!(mask.read_secrets().find_partial_match(b"50% of%20it"), None);
    }
}
