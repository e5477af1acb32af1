//! Reads user-supplied files (reports, baselines, presets), and reports errors with line numbers.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use super::text::truncate_text;

const MAX_CAUSE_BYTES: usize = 400;

/// An error in reading or parsing an input file.
#[derive(Debug, thiserror::Error)]
#[error("cannot use the {kind} {}: {cause}", path.display())]
pub struct InputError {
    kind: &'static str,
    path: PathBuf,
    cause: String,
}

/// A file's text, with the `kind` and `path` that its error messages show.
pub(crate) struct Source {
    kind: &'static str,
    path: PathBuf,
    pub text: String,
}

impl Source {
    /// Reads `path` as UTF-8, or as UTF-16 if it has a byte order mark, as files from Windows PowerShell do.
    pub fn read(kind: &'static str, path: &Path, max_mib: u64) -> Result<Self, InputError> {
        let mut source = Self { kind, path: path.to_owned(), text: String::new() };
        let metadata = path.metadata().map_err(|error| source.build_error(error))?;
        if !metadata.is_file() || metadata.len() > max_mib << 20 {
            return Err(
                source.build_error(format!("the path is not a regular file of at most {max_mib} MiB"))
            );
        }
        let bytes = std::fs::read(path).map_err(|error| source.build_error(error))?;
        let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
        source.text = text.into_owned();
        match source.text.find(char::REPLACEMENT_CHARACTER).filter(|_| is_malformed) {
            Some(offset) => Err(source.build_line_error(
                source.find_line_at_offset(offset),
                "invalid UTF-8; save the file as UTF-8",
            )),
            None => Ok(source),
        }
    }

    pub fn find_line_at_offset(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
    }

    /// Returns the number of the first line that contains `string` as a JSON string, or 1.
    pub fn find_line_of_string(&self, string: &str) -> usize {
        self.find_line_at_offset(self.text.find(&serde_json::Value::from(string).to_string()).unwrap_or(0))
    }

    pub fn build_error(&self, cause: impl Display) -> InputError {
        InputError { kind: self.kind, path: self.path.clone(), cause: cause.to_string() }
    }

    pub fn build_line_error(&self, line: usize, cause: impl Display) -> InputError {
        self.build_error(format!("line {line}: {cause}"))
    }
}

pub(crate) fn parse_json<T: DeserializeOwned>(source: &Source) -> Result<T, InputError> {
    serde_json::from_str(&source.text).map_err(|error| {
        let message = error.to_string();
        let position = format!(" at line {} column {}", error.line(), error.column());
        let cause = append_suggestion(message.trim_end_matches(&position));
        source.build_line_error(
            error.line(),
            if error.is_data() { cause } else { format!("invalid JSON: {cause}") },
        )
    })
}

/// Returns the item of `names` that is most similar to `input`, and its similarity from 0 to 1.
pub(crate) fn find_nearest_name<'n>(
    input: &str,
    names: impl IntoIterator<Item = &'n str>,
) -> Option<(&'n str, f64)> {
    let input = truncate_text(input, MAX_CAUSE_BYTES).to_lowercase();
    let scored = names.into_iter().map(|name| (name, strsim::normalized_damerau_levenshtein(&input, name)));
    scored.max_by(|a, b| a.1.total_cmp(&b.1))
}

/// Returns "; did you mean …?", or an empty string if no item of `names` is similar to `input`.
pub(crate) fn format_suggestion<'n>(input: &str, names: impl IntoIterator<Item = &'n str>) -> String {
    let similar = find_nearest_name(input, names).filter(|(_, similarity)| *similarity >= 0.4);
    similar.map_or(String::new(), |(name, _)| format!("; did you mean `{name}`?"))
}

/// Appends the most similar name to serde's "unknown field `a`, expected one of `b`, `c`".
pub(crate) fn append_suggestion(message: &str) -> String {
    let mut quoted = message.split('`').skip(1).step_by(2);
    let input = quoted.next().filter(|_| message.starts_with("unknown "));
    truncate_text(message, MAX_CAUSE_BYTES).into_owned()
        + &input.map_or(String::new(), |input| format_suggestion(input, quoted))
}
