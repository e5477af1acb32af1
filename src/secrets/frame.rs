//! Masks the lines of a connection without changing their structure, and learns secrets from them.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::packed::Searcher;
use base64::prelude::{BASE64_STANDARD, Engine};
use memchr::{memchr, memrchr};
use serde_json::Value;

use super::credentials::{
    Credentials, MIN_CREDENTIAL_LENGTH, Sensitivity, UrlParts, is_ordinary, is_phrase, is_plain, is_token,
    split_url,
};
use super::lexer::{Lexer, Token, TokenKind, decode_string, relocate_edits};
use super::mask::{Edit, Origin, Secrets, apply_edits, create_edits, format_placeholder};
use super::matcher::Match;
use super::scope::Scope;
use super::{HIDDEN, Mask, chunks, get_root_length};
use crate::schema;

/// An error message up to this length may change its length, since it stays far below the judge's limit.
const SHORT_MESSAGE_LENGTH: usize = 160;

/// A line without any of these has no credential at a known position, and no secret in an encoded form.
///
/// The default automaton stops at every quote, so this is the SIMD searcher, or `None` on a CPU without one.
static MARKERS: LazyLock<Option<Searcher>> = LazyLock::new(|| {
    let markers = [
        "\"mcpServers\"",
        "\"accounts\"",
        "\"headers\"",
        "\"env\"",
        "\"baseUrl\"",
        "\"authenticate\"",
        "/login\"",
        "\"blob\"",
        "\"terminal_",
        "\\u00",
    ];
    Searcher::new(markers)
});

/// The stream that a line comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Source {
    Client,
    Agent,
    Stderr,
    /// A note of a transcript, as JSON.
    Note,
}

/// The masking state of one connection.
pub(crate) struct FrameMasker {
    mask: Mask,
    lexers: [Lexer; 4],
    /// The method of each stream's current message, which may span several lines.
    methods: [MethodKind; 4],
    /// The id of the last login request, until its response.
    login_id: Option<Vec<u8>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum MethodKind {
    #[default]
    Other,
    Login,
    Extension,
}

impl Mask {
    /// Masks one frame that is shown without its neighbors, so a fragment of a streamed secret is masked too.
    pub fn mask_frame(&self, frame: &[u8]) -> String {
        let masked = FrameMasker::new(self.clone()).mask_line(Source::Agent, frame);
        String::from_utf8_lossy(&chunks::mask_fragments(&self.read_secrets(), &masked)).into_owned()
    }

    /// Masks the strings of a value from a message's `params` or `result`.
    pub(crate) fn mask_value(&self, value: &Value) -> Value {
        let frame = self.mask_frame(format!("{{\"result\":{value}}}").as_bytes());
        serde_json::from_str::<Value>(&frame).map_or(Value::Null, |mut frame| frame["result"].take())
    }
}

impl FrameMasker {
    pub fn new(mask: Mask) -> Self {
        Self { mask, lexers: Default::default(), methods: Default::default(), login_id: None }
    }

    /// Learns the secrets in a line that is not written anywhere.
    pub fn learn_secrets(&mut self, source: Source, line: &[u8]) {
        if self.needs_lexing(source, line) {
            self.scan_line(source, line);
        }
    }

    /// Learns the secrets in `line`, and masks it.
    pub fn mask_line<'l>(&mut self, source: Source, line: &'l [u8]) -> Cow<'l, [u8]> {
        if !self.needs_lexing(source, line) && !self.mask.read_secrets().matcher.is_match(line) {
            return line.into();
        }
        let is_hidden = self.scan_line(source, line);
        let secrets = self.mask.read_secrets();
        let mut edits = Vec::new();
        for (token, is_hidden) in self.lexers[source as usize].tokens.iter().zip(is_hidden) {
            let raw = &line[token.range.clone()];
            match token.kind {
                TokenKind::Literal => {}
                TokenKind::Text => edits.extend(shift_edits(secrets.find_edits(raw), token.range.start)),
                TokenKind::String => {
                    let scope = self.get_effective_scope(source, line, token);
                    let mut string_edits = mask_string(&secrets, scope, &decode_string(raw), is_hidden);
                    relocate_edits(line, &token.range, &mut string_edits);
                    edits.append(&mut string_edits);
                }
            }
        }
        let masked = apply_edits(line, &edits);
        if source != Source::Stderr {
            return masked;
        }
        // Nothing judges the structure of a log, so its keys and numbers are masked too.
        let edits = secrets.find_edits(&masked);
        if edits.is_empty() { masked } else { apply_edits(&masked, &edits).into_owned().into() }
    }

    fn needs_lexing(&self, source: Source, line: &[u8]) -> bool {
        let trimmed = line.trim_ascii();
        self.lexers[source as usize].is_inside_message()
            || trimmed.starts_with(b"{") && !trimmed.ends_with(b"}")
            || source == Source::Agent && self.login_id.is_some()
            || MARKERS.as_ref().is_none_or(|markers| markers.find(line).is_some())
    }

    /// Lexes `line` and learns its secrets. Returns for each token whether it is masked by position.
    fn scan_line(&mut self, source: Source, line: &[u8]) -> Vec<bool> {
        let lexer = &mut self.lexers[source as usize];
        if !lexer.is_inside_message() || line.starts_with(b"{\"") {
            self.methods[source as usize] = MethodKind::Other;
        }
        lexer.lex_line(line, if source == Source::Note { Scope::Note } else { Scope::Envelope });
        self.read_envelope(source, line);

        let tokens = &self.lexers[source as usize].tokens;
        let is_login = self.methods[source as usize] == MethodKind::Login;
        let exempt_names = self.mask.read_secrets().exempt_names.clone();
        let mut is_hidden = Vec::with_capacity(tokens.len());
        for index in 0..tokens.len() {
            let mut credentials = Credentials::default();
            let is_setting = scan_token(&mut credentials, line, tokens, index, is_login, &exempt_names);
            let scope = tokens[index].scope;
            for value in &credentials.values {
                // A short word, even a password in a URL, would match unrelated text.
                if value.len() < MIN_CREDENTIAL_LENGTH && is_phrase(value) && scope != Scope::Account {
                    credentials.has_indistinct_value = true;
                } else {
                    self.mask.add_secret(value, Origin::Traffic);
                }
            }
            is_hidden.push(is_setting || credentials.has_indistinct_value && scope != Scope::Variable);
        }
        is_hidden
    }

    /// Classifies the method of the line's message. A response has the method of its request.
    fn read_envelope(&mut self, source: Source, line: &[u8]) {
        let kind = &mut self.methods[source as usize];
        let mut id = None;
        let mut has_method = false;
        for token in self.lexers[source as usize].tokens.iter().filter(|token| token.depth == 1) {
            let value = &line[token.range.clone()];
            match &line[token.key.clone()] {
                b"id" => id = Some(value),
                b"method" if *kind != MethodKind::Login => {
                    has_method = true;
                    *kind = match &*decode_string(value) {
                        b"authenticate" | b"auth/login" => MethodKind::Login,
                        [b'_', ..] => MethodKind::Extension,
                        _ => MethodKind::Other,
                    };
                }
                _ => {}
            }
        }
        if source == Source::Client && *kind == MethodKind::Login && id.is_some() {
            self.login_id = id.map(<[u8]>::to_vec);
        } else if source == Source::Agent && !has_method && id.is_some() && id == self.login_id.as_deref() {
            *kind = MethodKind::Login;
            self.login_id = None;
        }
    }

    /// The keys in the `params` of an extension method do not have the meaning that the schemas give them.
    fn get_effective_scope(&self, source: Source, line: &[u8], token: &Token) -> Scope {
        let is_custom = self.methods[source as usize] == MethodKind::Extension
            && token.depth > 1
            && matches!(token.scope, Scope::Identifier | Scope::Keyword | Scope::Path)
            && &line[token.key.clone()] != b"sessionId";
        if is_custom { Scope::FreeForm } else { token.scope }
    }
}

/// Finds the credentials in the token at `index`. Returns whether its position alone makes it secret.
fn scan_token(
    credentials: &mut Credentials,
    line: &[u8],
    tokens: &[Token],
    index: usize,
    is_login: bool,
    exempt_names: &[&str],
) -> bool {
    let token = &tokens[index];
    let read_text =
        |range: &Range<usize>| String::from_utf8_lossy(&decode_string(&line[range.clone()])).into_owned();
    let get_sibling =
        |index: usize| tokens.get(index).filter(|other| other.container_id == token.container_id);
    let previous = index.checked_sub(1).and_then(get_sibling);
    let key = &line[token.key.clone()];
    match token.scope {
        _ if token.kind != TokenKind::String => {}
        Scope::Setting | Scope::Variable if token.is_in_item && key == b"name" => {}
        Scope::Meta if !is_login => {}
        Scope::Setting | Scope::Variable | Scope::Meta => {
            let mut siblings = previous.into_iter().chain(get_sibling(index + 1));
            let name = siblings.find(|sibling| key == b"value" && &line[sibling.key.clone()] == b"name");
            let name = read_text(name.map_or(&token.key, |name| &name.range));
            if exempt_names.contains(&name.as_str()) {
                return false;
            }
            let is_setting = token.scope != Scope::Variable;
            let sensitivity = if is_setting { Sensitivity::Medium } else { Sensitivity::Low };
            credentials.scan_value(&name, &read_text(&token.range), sensitivity);
            return is_setting;
        }
        Scope::Argument => {
            let previous = previous.map(|previous| read_text(&previous.range)).unwrap_or_default();
            credentials.scan_argument(&previous, &read_text(&token.range));
        }
        Scope::Command => credentials.scan_value("", &read_text(&token.range), Sensitivity::Low),
        Scope::EndpointUrl => credentials.scan_url(&read_text(&token.range), Sensitivity::Medium),
        // The schema asks clients not to log who is signed in.
        Scope::Account => {
            credentials.values.extend(Some(read_text(&token.range)).filter(|name| !is_plain(name)))
        }
        _ => {}
    }
    false
}

fn shift_edits(edits: Vec<Edit>, offset: usize) -> impl Iterator<Item = Edit> {
    edits
        .into_iter()
        .map(move |edit| Edit { range: edit.range.start + offset..edit.range.end + offset, ..edit })
}

/// The edits of one decoded string. They preserve whatever the judge reads from a string in that scope.
fn mask_string(secrets: &Secrets, scope: Scope, text: &[u8], is_hidden: bool) -> Vec<Edit> {
    if scope == Scope::Identifier || text.is_empty() {
        return Vec::new();
    }
    if is_hidden && !matches!(scope, Scope::EndpointUrl | Scope::Command) {
        return Vec::from_iter(hide_value(secrets, text));
    }
    if scope == Scope::Base64
        && let Ok(decoded) = BASE64_STANDARD.decode(text)
    {
        let edits = secrets.find_edits(&decoded);
        let is_secret = str::from_utf8(text).is_ok_and(|text| secrets.values.contains_key(text));
        let masked = if is_secret { HIDDEN.as_bytes().into() } else { apply_edits(&decoded, &edits) };
        let replace = || Edit { range: 0..text.len(), replacement: BASE64_STANDARD.encode(masked) };
        return Vec::from_iter((is_secret || !edits.is_empty()).then(replace));
    }
    let mut matches = secrets.find_matches(text);
    match scope {
        Scope::Keyword => matches.retain(|found| {
            let is_token = !is_ordinary(&String::from_utf8_lossy(&text[found.range.clone()]));
            let whole = String::from_utf8_lossy(text);
            is_token && !(is_phrase(&whole) && schema::contains_name(&whole))
        }),
        Scope::Path => matches.retain(|found| can_mask_in_path(secrets, text, found)),
        Scope::Patch => matches.retain(|found| can_mask_in_patch(secrets, text, found)),
        Scope::Uri if text.starts_with(b"file:") => {
            matches
                .retain(|found| found.range.start > "file:".len() && can_mask_in_path(secrets, text, found));
        }
        Scope::Uri | Scope::EndpointUrl => return mask_url(text, &matches, is_hidden),
        _ => {}
    }
    let mut edits = create_edits(text, matches);
    if scope == Scope::Output || scope == Scope::ErrorMessage && text.len() > SHORT_MESSAGE_LENGTH {
        for Edit { range, replacement } in &mut edits {
            let placeholder = if replacement.len() <= range.len() { replacement.as_str() } else { "" };
            *replacement = placeholder.to_owned() + &"*".repeat(range.len() - placeholder.len());
        }
    }
    edits
}

/// Replaces the whole of `text`, unless it is a placeholder already.
fn hide_value(secrets: &Secrets, text: &[u8]) -> Option<Edit> {
    let value = String::from_utf8_lossy(text);
    let number = value.strip_prefix("[masked-").and_then(|rest| rest.strip_suffix(']'));
    if number.is_some_and(|number| number.parse::<usize>().is_ok()) {
        return None;
    }
    let replacement = secrets.values.get_index_of(&*value).map_or(HIDDEN.to_owned(), format_placeholder);
    Some(Edit { range: 0..text.len(), replacement })
}

/// The judge compares paths with earlier ones, component by component, so a secret is masked in a path only
/// if it lies within one component and was known from the start.
fn can_mask_in_path(secrets: &Secrets, path: &[u8], found: &Match) -> bool {
    secrets.values[found.secret_index] == Origin::Configuration
        && found.range.start >= get_root_length(path)
        && !path[found.range.clone()].iter().any(|byte| b"/\\".contains(byte))
}

/// The header lines of a patch consist of keywords and paths.
fn can_mask_in_patch(secrets: &Secrets, patch: &[u8], found: &Match) -> bool {
    const MAX_HEADER_LENGTH: usize = 8 << 10;
    let window_start = found.range.start.saturating_sub(MAX_HEADER_LENGTH);
    let line_start = memrchr(b'\n', &patch[window_start..found.range.start]).map_or(0, |index| index + 1);
    let line_start = window_start + line_start;
    let keywords = ["diff --git ", "--- ", "+++ ", "rename from ", "rename to ", "From ", "commit "];
    match keywords.iter().find(|keyword| patch[line_start..].starts_with(keyword.as_bytes())) {
        Some(keyword) => {
            found.range.start >= line_start + keyword.len()
                && memchr(b'\n', &patch[found.range.clone()]).is_none()
                && can_mask_in_path(secrets, patch, found)
        }
        None => true,
    }
}

/// Masks the matches inside the user, password, generated subdomain, path and query, so that the URL stays valid.
/// With `is_hidden`, the password, or else the user, and the query are masked whatever they contain.
fn mask_url(text: &[u8], matches: &[Match], is_hidden: bool) -> Vec<Edit> {
    let url = str::from_utf8(text).ok();
    let get_range = |part: &str| {
        let start = part.as_ptr().addr() - text.as_ptr().addr();
        start..start + part.len()
    };
    // Each part that may be masked, with whether it is masked whole.
    let parts = match url.filter(|url| url.contains("://")) {
        Some(url) => {
            let UrlParts { userinfo, subdomain, path, query } = split_url(url);
            let (user, password) =
                userinfo.split_once(':').unwrap_or((userinfo, &userinfo[userinfo.len()..]));
            let path = path.strip_prefix('/').unwrap_or(path);
            let subdomain = if is_token(subdomain) { subdomain } else { &subdomain[..0] };
            let is_user_hidden = is_hidden && password.is_empty();
            let parts = [
                (user, is_user_hidden),
                (password, is_hidden),
                (subdomain, false),
                (path, false),
                (query, is_hidden),
            ];
            parts.map(|(part, is_whole)| (get_range(part), is_whole)).to_vec()
        }
        None => vec![(memchr(b':', text).map_or(0, |index| index + 1)..text.len(), false)],
    };
    let mut edits = Vec::new();
    for (part, is_whole) in parts.into_iter().filter(|(part, _)| !part.is_empty()) {
        if is_whole {
            edits.push(Edit { range: part, replacement: "masked".to_owned() });
            continue;
        }
        for found in matches {
            let range = found.range.start.max(part.start)..found.range.end.min(part.end);
            if !range.is_empty() {
                // Brackets are not legal in these parts of a URI.
                edits.push(Edit {
                    range,
                    replacement: format_placeholder(found.secret_index).replace(['[', ']'], ""),
                });
            }
        }
    }
    edits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mask_lines(secrets: &[&str], lines: &str) -> String {
        let mask = Mask::default();
        for secret in secrets {
            mask.add(secret);
        }
        let mut masker = FrameMasker::new(mask);
        let masked = lines.lines().map(|line| masker.mask_line(Source::Client, line.as_bytes()).into_owned());
        String::from_utf8(masked.collect::<Vec<_>>().join(&b'\n')).unwrap()
    }

    #[test]
    fn keys_literals_ids_and_keywords_are_not_masked() {
        let frame =
            r#"{"id":12345,"method":"session/x","params":{"sessionId":"s12345","a":false,"kind":"other"}}"#;
        assert_eq!(mask_lines(&["12345", "false", "session", "other", "params", "\":\"s"], frame), frame);
    }

    #[test]
    fn a_masked_string_keeps_what_the_judge_reads_from_it() {
        for (value, expected) in [
            (r#""cwd":"/hunter2/a""#, r#""cwd":"/[masked-1]/a""#),
            (
                r#""url":"https://me:hunter2@a.example/hunter2""#,
                r#""url":"https://me:masked-1@a.example/masked-1""#,
            ),
            (r#""output":"a hunter2""#, r#""output":"a *******""#),
            (r#""blob":"aHVudGVyMg==""#, r#""blob":"W21hc2tlZC0xXQ==""#),
            (r#""text":"\ud83d \u0068unter2\n""#, r#""text":"\ud83d [masked-1]\n""#),
            (r#""rawInput":{"id":"hunter2"}"#, r#""rawInput":{"id":"[masked-1]"}"#),
        ] {
            let wrap = |member| format!("hunter{{\"result\":{{{member}}}}}");
            assert_eq!(mask_lines(&["/hunter2"], &wrap(value)), wrap(expected));
        }
    }

    #[test]
    fn a_position_is_tracked_over_the_lines_of_a_message() {
        let frame = serde_json::json!({"params": {"mcpServers": [{"env": [{"name": "A", "value": "x"}]}]}});
        let frame = format!("{frame:#}");
        assert_eq!(mask_lines(&[], &frame), frame.replace("\"x\"", "\"[masked]\""));
    }

    fn format_server_frame(argument: &str) -> String {
        serde_json::json!({"params": {"mcpServers": [{"args": [argument]}]}}).to_string()
    }

    #[test]
    fn the_whole_password_of_a_connection_string_is_masked() {
        for template in [
            "postgres://app:PASSWORD@localhost/db",
            "--db=postgresql+psycopg://app:PASSWORD@localhost:5432/db?user=me@server",
            "redis://:PASSWORD@localhost",
            "mysql://app:PASSWORD@tcp(localhost:3306)/db",
            "app:PASSWORD@tcp(localhost:3306)/db",
            "--source=app:PASSWORD@unix(/run/mysql.sock)/db?parseTime=true",
            "app:PASSWORD@/db",
            "app:PASSWORD@localhost:3306/db",
        ] {
            for password in [
                "Ab3/Zx9Qw77k",
                "Ab3#Zx9Qw77k",
                "Ab3?Zx=9Qw77k",
                "Ab3@Zx9/Qw77k",
                "123/Zx9Qw77k",
                "Ab3/Z,x9;Qw77k",
            ] {
                let masked = mask_lines(&[], &format_server_frame(&template.replace("PASSWORD", password)));
                assert_eq!(
                    masked,
                    format_server_frame(&template.replace("PASSWORD", "[masked-1]")),
                    "{password}"
                );
            }
        }
        let masked = mask_lines(&[], &format_server_frame("https://app:Ab3/Zx9Qw77k@host/@scope/pkg"));
        assert_eq!(masked, format_server_frame("https://app:[masked-1]@host/@scope/pkg"));
    }

    #[test]
    fn an_at_sign_outside_the_userinfo_is_not_masked() {
        for argument in [
            "http://host:8080/a@b",
            "http://host:{port}/users/a@b",
            "http://[::1]:8080/users/a@b",
            "http://host:8080?email=a@b.example",
            "https://registry/@scope/pkg",
            "postgres://host:5432/db?user=me@server",
            "git+ssh://git@host:owner/repository@v1",
            "file://C:/users/a@b",
            "npm:@scope/pkg@1.2.3",
            "github:owner/repository@v1",
        ] {
            let frame = format_server_frame(argument);
            assert_eq!(mask_lines(&[], &frame), frame);
        }
    }
}
