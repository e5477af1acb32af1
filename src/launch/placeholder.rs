//! The placeholders of presets and options: their expansion, and the detection of mistyped ones.

use std::sync::LazyLock;

use regex_lite::Regex;

use super::{Error, Options, Preset};

const PLACEHOLDER_NAMES: [&str; 7] =
    ["model_url", "model_key", "port", "home", "workspace", "scratch", "self"];
/// A name of at most this length is within edit distance 1 of many ordinary words.
const SHORT_NAME_LENGTH: usize = 4;

/// The value of each placeholder for one agent process.
pub(super) struct Placeholders {
    pub model_url: String,
    pub model_key: String,
    pub port: String,
    pub home: String,
    pub workspace: String,
    pub scratch: String,
    pub current_exe: String,
}

impl Placeholders {
    pub fn expand_text(&self, text: &str) -> String {
        let Self { model_url, model_key, port, home, workspace, scratch, current_exe: own_program } = self;
        let values = [model_url, model_key, port, home, workspace, scratch, own_program];
        PLACEHOLDER_NAMES
            .iter()
            .zip(values)
            .fold(text.to_owned(), |text, (name, value)| text.replace(&format!("{{{name}}}"), value))
    }
}

/// Fails if an expandable field of `options` or `preset` contains a misspelled placeholder.
pub(super) fn check_placeholders(options: &Options, preset: &Preset) -> Result<(), Error> {
    let check = |location: &str, text: &str| match find_typo(text) {
        Some((typo, name)) => Err(Error::Usage(format!(
            "{location} has the unknown placeholder {typo}; did you mean {{{name}}}?"
        ))),
        None => Ok(()),
    };
    for (name, value) in &options.env {
        check(&format!("--env {name}"), value.as_deref().unwrap_or_default())?;
    }
    for (name, value) in &preset.env {
        check(&format!("the preset's variable {name}"), value)?;
    }
    for (name, value) in options.merge_headers(preset) {
        check(&format!("the header {name}"), &value)?;
    }
    for (path, content) in &preset.files {
        check("the path of a preset's file", path)?;
        check(&format!("the preset's file {path}"), content)?;
    }
    for argument in &preset.command {
        check("the command", argument)?;
    }
    if let Some(companion) = &preset.companion {
        for argument in companion.command.iter().chain(&companion.ready) {
            check("the companion", argument)?;
        }
    }
    check("the URL", preset.url.as_deref().unwrap_or_default())?;
    check("the working directory", preset.cwd.as_deref().unwrap_or_default())
}

/// Returns the first word in braces that resembles a placeholder without being one, and that placeholder's name.
fn find_typo(text: &str) -> Option<(&str, &'static str)> {
    static BRACED_WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\$?\{[\w .-]{3,16}\}").expect("the pattern is valid"));
    // Source code has variables such as `{post}` in braces, and always has whitespace.
    let may_be_source = text.contains(char::is_whitespace);
    BRACED_WORD.find_iter(text).find_map(|braced| {
        // `${NAME}` is a shell variable.
        let word = braced.as_str().strip_prefix('{')?.strip_suffix('}')?;
        let resembles = |name: &str| {
            let distance = strsim::osa_distance(&normalize_name(word), &normalize_name(name));
            match name.len() <= SHORT_NAME_LENGTH {
                // Replacing one letter of a short name gives another word, such as `{sort}`.
                true => {
                    distance <= 1 && !may_be_source && strsim::hamming(&normalize_name(word), name) != Ok(1)
                }
                // JavaScript destructures with `{ workspace }`.
                false if may_be_source && word.starts_with(' ') => distance == 0 && name.contains('_'),
                false => distance <= 1,
            }
        };
        let name = PLACEHOLDER_NAMES.into_iter().find(|name| resembles(name)).filter(|name| *name != word)?;
        Some((braced.as_str(), name))
    })
}

fn normalize_name(word: &str) -> String {
    word.replace(['_', '-', '.', ' '], "").to_lowercase()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn detects_misspelled_placeholders() {
        let cases = [
            ("{model-url}/v1", "model_url"),
            ("{MODEL_URL}", "model_url"),
            ("{modelUrl}", "model_url"),
            ("{ model_url }/v1", "model_url"),
            (r#"{"baseUrl": "{model_uri}/v1"}"#, "model_url"),
            ("{model_url} {modelkey}", "model_key"),
            ("{HOME}/.config", "home"),
            ("ws://127.0.0.1:{prot}/acp", "port"),
            ("cd {worksapce}", "workspace"),
        ];
        for (text, expected) in cases {
            assert_eq!(find_typo(text).map(|(_, name)| name), Some(expected), "{text}");
        }
    }

    #[test]
    fn accepts_braces_that_are_not_placeholders() {
        let texts = [
            r#"{"home":{"port":1}}"#,
            "{model_url}/deployments/{model}/{model_id}",
            "${HOME}/${MODEL_URL}",
            "print(f'{post} {request_id}')",
            "const { port } = a, { workspace } = b",
            "{env:HOME}",
            "http://localhost/items?order={sort}",
            "{}",
        ];
        for text in texts {
            assert_eq!(find_typo(text), None, "{text}");
        }
    }
}
