//! Matches names independently of their case convention.

use serde_json::Value;

/// Splits `text`, an identifier in any case convention or a sentence, into lower-case words.
pub(super) fn split_words(text: &str) -> Vec<String> {
    let mut spaced = String::new();
    let mut after_lower = false;
    for character in text.chars() {
        if character.is_uppercase() && after_lower {
            spaced.push(' ');
        }
        after_lower = character.is_lowercase();
        spaced.push(if character.is_alphabetic() { character.to_ascii_lowercase() } else { ' ' });
    }
    spaced.split_whitespace().map(str::to_owned).collect()
}

pub(super) fn has_word(text: &str, keywords: &[&str]) -> bool {
    split_words(text).iter().any(|word| keywords.contains(&word.as_str()))
}

/// Returns the member `name` of `object`, in camel case or else in snake case. Gemini accepts both, and its
/// SDKs use both.
pub(super) fn get_member_in_either_case<'v>(object: &'v Value, name: &str) -> &'v Value {
    let snake_case = name.chars().flat_map(|character| {
        character.is_uppercase().then_some('_').into_iter().chain(character.to_lowercase())
    });
    object.get(name).unwrap_or_else(|| &object[snake_case.collect::<String>()])
}
