//! Replaces the path of a scratch directory with `{scratch}`, for any TMPDIR and any escaping of the path.

use std::borrow::Cow;
use std::path::{Component, Path};
use std::sync::LazyLock;

use regex_lite::Regex;

use super::pattern::compile_pattern;

/// Matches the run's directory and an agent environment's subdirectory. Some agents replace slashes with dashes.
const SCRATCH_SUFFIX: &str = r"acp-[A-Za-z0-9]{6}[/\\-]+[A-Za-z0-9]{3}";
/// Matches the quotes and backslashes that a shell or JSON may add around a special character.
const QUOTING: &str = r"[\\'\x22]*";

/// A scratch directory whose path has no whitespace, quote or other delimiter.
static PLAIN_PATH: LazyLock<Regex> =
    LazyLock::new(|| compile_pattern(&format!(r"[^\s\x22'`(=:]*{SCRATCH_SUFFIX}")));
/// The contexts that quote a path only if it has special characters: the scenarios' commands and Git patch headers.
/// Other quotes are kept, since the agent may add them to every path.
static QUOTED_PATHS: LazyLock<[(Regex, &str); 3]> = LazyLock::new(|| {
    let path = r"(\{scratch\}[^\s\\'\x22]*)";
    let quoted_path = format!(r"\\*['\x22]{path}\\*['\x22]");
    [
        (compile_pattern(&format!(r"((?:\btee|\bcat|\bsh|-e|>) ){quoted_path}")), "$1$2"),
        (compile_pattern(&format!(r"--git {quoted_path} {quoted_path}")), "--git $1 $2"),
        (compile_pattern(&format!(r"(--- |\+\+\+ )\x22?{path}\x22?\t?")), "$1$2"),
    ]
});

pub(super) static SCRATCH_PATH_REDACTOR: LazyLock<ScratchPathRedactor> = LazyLock::new(|| {
    let directory = std::env::temp_dir();
    ScratchPathRedactor::new(&dunce::canonicalize(&directory).unwrap_or(directory))
});

pub(super) struct ScratchPathRedactor {
    /// Matches the temporary directory and the suffix after it. `None` if no character in it is special.
    special_directory: Option<Regex>,
}

impl ScratchPathRedactor {
    fn new(temporary_directory: &Path) -> Self {
        let mut names = String::new();
        for component in temporary_directory.components() {
            if let Component::Normal(name) = component {
                names.extend([&name.to_string_lossy(), std::path::MAIN_SEPARATOR_STR]);
            }
        }
        let is_plain = |character: char| character.is_ascii_alphanumeric() || "_-.".contains(character);
        if names.chars().all(|character| is_plain(character) || std::path::is_separator(character)) {
            return Self { special_directory: None };
        }
        let names_pattern: String = names.chars().map(build_character_pattern).collect();
        Self { special_directory: Some(compile_pattern(&format!("{names_pattern}({SCRATCH_SUFFIX})"))) }
    }

    /// Returns `text` with each scratch directory replaced by `{scratch}`.
    pub fn replace_paths<'t>(&self, text: &'t str) -> Cow<'t, str> {
        let Some(special_directory) = &self.special_directory else {
            return PLAIN_PATH.replace_all(text, "{scratch}");
        };
        let plain_text = special_directory.replace_all(text, "tmp/$1");
        let mut replaced = PLAIN_PATH.replace_all(&plain_text, "{scratch}").into_owned();
        for (quoted_path, replacement) in QUOTED_PATHS.iter() {
            replaced = quoted_path.replace_all(&replaced, *replacement).into_owned();
        }
        replaced.into()
    }
}

/// Returns a pattern for `character`, literal or as escaped in a shell, a URL, JSON, Git or a path-derived name.
fn build_character_pattern(character: char) -> String {
    if character.is_ascii_alphanumeric() {
        return character.to_string();
    }
    let bytes = character.to_string().into_bytes();
    let percent_encoded: String = bytes.iter().map(|byte| format!("%{byte:02x}")).collect();
    let octal_escaped: String = bytes.iter().map(|byte| format!(r"\\+{byte:03o}")).collect();
    let unicode_escaped = crate::util::json::encode_unicode_escapes(character).replace('\\', r"\\+");
    let literal = format!(r"\x{{{:x}}}", u32::from(character));
    format!("(?:{QUOTING}{literal}{QUOTING}|(?i:{percent_encoded}|{unicode_escaped})|{octal_escaped}|-+)")
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    fn redact_encoded_paths(temporary_directory: &str) -> Vec<String> {
        let path = format!("{temporary_directory}/acp-4qVnbv/tdY/workspace/a.txt");
        let encoded_paths = [
            format!("Read {path}."),
            format!("no such file, open '{path}'"),
            format!("echo ran | tee {}", shlex::try_quote(&path).unwrap()),
            serde_json::json!({"path": path}).to_string(),
            url::Url::from_file_path(&path).unwrap().to_string(),
            path.replace(|character: char| !character.is_ascii_alphanumeric(), "-"),
        ];
        let scratch_paths = ScratchPathRedactor::new(Path::new(temporary_directory));
        encoded_paths.iter().map(|text| scratch_paths.replace_paths(text).into_owned()).collect()
    }

    #[test]
    fn replaces_paths_with_special_characters_in_the_temporary_directory() {
        let expected = redact_encoded_paths("/tmp");
        assert_eq!(expected[2], "echo ran | tee {scratch}/workspace/a.txt");
        for name in ["First Last", "café 🦀", "it's", "it's \"$x\" !", "a=b:c (d)", "100%20#?", "a`b\\c"] {
            assert_eq!(redact_encoded_paths(&format!("/var/{name}/tmp")), expected, "{name}");
        }
    }
}
