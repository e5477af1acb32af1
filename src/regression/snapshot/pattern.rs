//! Compiles the regular expressions that are used for redaction.

use regex_lite::Regex;

/// Compiles `source`. Panics if it is not a valid regular expression.
pub(super) fn compile_pattern(source: &str) -> Regex {
    Regex::new(source).expect("the pattern is valid")
}
