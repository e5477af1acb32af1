//! Finds the credentials in a variable, header, argument or URL.

use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use regex_lite::Regex;
use serde_json::Value;

use super::authority::get_authority_length;
use super::{HIDDEN, get_root_length};
use crate::schema;

/// A value of unknown purpose is not masked in other text unless it has this many bytes.
pub(super) const MIN_CREDENTIAL_LENGTH: usize = 8;
/// How many levels of JSON or assignments inside a value are searched.
const MAX_DEPTH: usize = 16;
/// Values of switches, which are no credentials under any name.
const SWITCH_VALUES: &str = "true false null none nil undefined yes off auto default enabled disabled required \
    optional debug info warn warning error trace verbose production development bearer basic";
/// Words of a name that mark its value as a credential, besides those of [`is_secret_name`].
const CREDENTIAL_WORDS: &str = "pass passphrase passcode pwd pw pat auth authorization cookie bearer jwt sig \
    signature cred creds dsn webhook";
/// Last words of a name that describes a credential and does not hold one.
const DESCRIPTOR_WORDS: &str = "mode type method provider scheme store helper name env";

static URL: LazyLock<Regex> = LazyLock::new(|| {
    // Package managers separate the URLs of a list by spaces, commas or bars.
    // A password may contain those commas and bars, and any slash that is not part of the next `://`.
    compile_regex(concat!(
        r"[A-Za-z][A-Za-z0-9+.-]*://",
        r#"(?:[^\s"<>/:]*:/?(?:[^\s"<>/]|[^\s"<>/:]/+)*@|[^\s"<>/]*@)?"#,
        r#"[^\s"'<>,;|\\]+"#,
    ))
});
/// A connection string without a scheme: `user:password@` before `tcp(address)/`, `host:port/` or `/database`.
static DSN: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(concat!(
        r#"(?:^|[\s="'])\w[\w.%@-]*:(/?[^\s/]\S*)@"#,
        r#"(?:[\w-]+\([^\s()]*\)/|[\w.-]+:\d{2,5}/|(?:tcp|unix)?/[\w-]*(?:[?\s"']|$))"#,
    ))
});
/// `user:password@host`, as proxy variables may have it.
static USERINFO: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r"^[\w.%-]+:([^\s/]+)@[\w.-]+(?::\d+)?/?$"));
/// The name of `NAME=VALUE`, `NAME: VALUE`, `"NAME": "VALUE"` or `--NAME VALUE`, up to its value.
static ASSIGNMENT: LazyLock<Regex> =
    LazyLock::new(|| compile_regex(r#"([\w.-]+)\\?["']?\s*[=:]\s*|(--[\w-]+)\s+"#));
static ASSIGNED_VALUE: LazyLock<Regex> = LazyLock::new(|| {
    compile_regex(r#"^(?:\\?"([^"\\]*)|'([^']*)|(?i:(?:bearer|basic|token|apikey|bot) +)?([^\s;,&"']+))"#)
});

fn compile_regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}

/// How likely a value is to be a credential, whatever its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sensitivity {
    /// An inherited variable or an argument: only its name or its form makes it a credential.
    Low,
    /// A position that often holds credentials, such as `.env` or an MCP server's `env`: any value that is
    /// not ordinary is one.
    Medium,
    /// The user passed it to the agent by an option: any value that is long enough is one.
    High,
}

/// The credentials that were found in some values.
#[derive(Default)]
pub(super) struct Credentials {
    /// Those that are distinctive enough to be masked in any text.
    pub values: Vec<String>,
    /// Whether there is also one that is too short or too common for that.
    pub has_indistinct_value: bool,
    depth: usize,
}

impl Credentials {
    pub fn scan_value(&mut self, name: &str, value: &str, sensitivity: Sensitivity) {
        if self.depth == MAX_DEPTH || value.is_empty() {
            return;
        }
        self.depth += 1;
        match serde_json::from_str(value) {
            Ok(json @ (Value::Object(_) | Value::Array(_))) => {
                // A plain setting inside the JSON is no more sensitive than one in `.env`.
                let inner_sensitivity =
                    if sensitivity == Sensitivity::High { Sensitivity::Medium } else { sensitivity };
                self.scan_json(name, &json, inner_sensitivity);
            }
            _ => self.scan_text(name, value, sensitivity),
        }
        self.depth -= 1;
        self.scan_whole_value(name, value, sensitivity);
    }

    /// `previous` is the argument before it, which names it if it is an option.
    pub fn scan_argument(&mut self, previous: &str, argument: &str) {
        let is_named = previous.starts_with('-') && !previous.contains('=') && !argument.starts_with("--");
        self.scan_value(if is_named { previous } else { "" }, argument, Sensitivity::Low);
        if let Some((name, value)) =
            argument.split_once('=').filter(|(name, _)| !name.contains([' ', '?', '"']))
        {
            self.scan_value(name, value, Sensitivity::Low);
        }
        if let Some((_, password)) = argument.split_once(':').filter(|_| ["-u", "--user"].contains(&previous))
        {
            self.add_named_value(password, Sensitivity::Low);
        }
        // The value of a header or a variable is as sensitive in an argument as in `headers` or `env`.
        let (option, setting) = argument
            .split_once('=')
            .filter(|(name, _)| name.starts_with('-'))
            .unwrap_or((previous, argument));
        if ["-H", "--header", "--headers", "-e", "--env"].contains(&option)
            && let Some((name, value)) = setting.split_once([':', '='])
        {
            self.scan_value(name, value.trim(), Sensitivity::Medium);
        }
        let is_token_character =
            |character: char| character.is_ascii_alphanumeric() || "-_".contains(character);
        if !setting.starts_with('-') && setting.chars().all(is_token_character) && is_token(setting) {
            self.values.push(setting.to_owned());
        }
    }

    /// Finds the userinfo, the query's values and the tokens in the host and path, as written and decoded.
    pub fn scan_url(&mut self, url: &str, sensitivity: Sensitivity) {
        let UrlParts { userinfo, subdomain, path, query } = split_url(url);
        let (user, password) = userinfo.split_once(':').unwrap_or((userinfo, ""));
        let mut parts = vec![("password", password)];
        // Over HTTP, a user without a password is a token.
        let is_http = url.starts_with("http") || url.starts_with("ws");
        if password.is_empty() && is_http || is_token(user) {
            parts.push(("token", user));
        } else {
            parts.push(("", user));
        }
        parts.extend(query.split('&').map(|pair| pair.split_once('=').unwrap_or(("", pair))));
        for (name, value) in parts {
            for spelling in [value, &decode_percent(value)] {
                // Unlike other values, these are masked however short they are.
                if is_secret_parameter(name) {
                    self.add_named_value(spelling, Sensitivity::High);
                } else if is_token(spelling) {
                    self.values.push(spelling.to_owned());
                } else {
                    self.scan_whole_value("", spelling, sensitivity);
                }
            }
        }
        if !password.is_empty() || is_token(user) {
            let pair = format!("{}:{}", decode_percent(user), decode_percent(password));
            self.values.push(BASE64_STANDARD.encode(pair));
        }
        self.values.extend(
            path.split('/').chain([subdomain]).filter(|segment| is_token(segment)).map(str::to_owned),
        );
    }

    fn scan_json(&mut self, name: &str, json: &Value, sensitivity: Sensitivity) {
        match json {
            Value::String(text) => self.scan_value(name, text, sensitivity),
            Value::Array(items) => {
                let mut previous = "";
                for item in items {
                    self.scan_json(name, item, sensitivity);
                    if let Some(argument) = item.as_str() {
                        self.scan_argument(previous, argument);
                        previous = argument;
                    }
                }
            }
            Value::Object(members) => {
                let is_settings = sensitivity == Sensitivity::Low && ["env", "headers"].contains(&name);
                for (key, member) in members {
                    let name = json["name"].as_str().filter(|_| key == "value").unwrap_or(key);
                    if key != "name" {
                        self.scan_json(
                            name,
                            member,
                            if is_settings { Sensitivity::Medium } else { sensitivity },
                        );
                    }
                }
            }
            _ => {}
        }
    }

    /// Finds the URLs and the assignments inside `text`.
    fn scan_text(&mut self, name: &str, text: &str, sensitivity: Sensitivity) {
        if text.contains("://") {
            for url in URL.find_iter(text) {
                self.scan_url(
                    url.as_str(),
                    if sensitivity == Sensitivity::High { Sensitivity::Medium } else { sensitivity },
                );
            }
        } else if let Some(captures) = text.contains('@').then(|| USERINFO.captures(text)).flatten() {
            self.add_named_value(&captures[1], Sensitivity::High);
        }
        if text.contains('@') {
            for captures in DSN.captures_iter(text).filter(|captures| !captures[1].contains("://")) {
                self.add_named_value(&captures[1], Sensitivity::High);
            }
        }
        if let Some((scheme, token)) = text.split_once(' ')
            && !token.contains(' ')
            && (is_credential_name(name) || ["bearer", "basic"].contains(&&*scheme.to_ascii_lowercase()))
        {
            self.add_named_value(token, sensitivity);
        }
        if name.to_ascii_lowercase().ends_with("cookie") {
            for (cookie_name, value) in text.split(';').filter_map(|cookie| cookie.split_once('=')) {
                let name = if sensitivity == Sensitivity::High { name } else { cookie_name };
                self.scan_whole_value(name, value.trim(), Sensitivity::High);
            }
        }
        if text.contains(['=', ':', ' ']) {
            self.scan_assignments(text);
        }
    }

    fn scan_assignments(&mut self, text: &str) {
        let mut offset = 0;
        while let Some(captures) = ASSIGNMENT.captures_at(text, offset) {
            let name = captures.get(1).or(captures.get(2)).map_or("", |name| name.as_str());
            offset = captures.get(0).map_or(text.len(), |assignment| assignment.end());
            let rest = &text[offset..];
            // A header has the whole argument, so its value may contain any separator.
            let is_header = text.starts_with(name) && text[..offset].trim_end().len() == name.len() + 1;
            if is_header
                && text[name.len()..].starts_with(':')
                && is_credential_name(name)
                && !rest.starts_with("//")
            {
                self.scan_value(name, rest, Sensitivity::Medium);
                return;
            }
            if is_credential_name(name)
                && !rest.starts_with('-')
                && let Some(value) =
                    ASSIGNED_VALUE.captures(rest).and_then(|value| value.iter().flatten().last())
            {
                self.add_named_value(value.as_str(), Sensitivity::Low);
                offset += value.end();
            }
        }
    }

    fn scan_whole_value(&mut self, name: &str, value: &str, sensitivity: Sensitivity) {
        let is_url =
            value.split_once("://").is_some_and(|(scheme, _)| scheme.chars().all(is_scheme_character));
        if is_url {
            // The URL itself is the credential, as with a webhook. Some clients log only its path.
            let UrlParts { path, .. } = split_url(value);
            if is_credential_name(name) && !is_plain(value) && (path.len() > 1 || !is_ordinary(value)) {
                self.values.push(value.to_owned());
                self.values.extend((path.len() >= 2 * MIN_CREDENTIAL_LENGTH).then(|| path.to_owned()));
            }
        } else if is_credential_name(name) {
            self.add_named_value(value, sensitivity);
        } else if value.len() >= MIN_CREDENTIAL_LENGTH {
            let is_credential = match sensitivity {
                Sensitivity::Low => is_secret_name(name) && is_token(value) && !is_path(value),
                Sensitivity::Medium => {
                    !is_ordinary(value) && !is_path(value) && value.parse::<u32>().is_err()
                }
                Sensitivity::High => true,
            };
            if is_credential && !is_plain(value) {
                self.values.push(value.to_owned());
            }
        }
    }

    /// Adds a value whose name or position says that it is a credential.
    fn add_named_value(&mut self, value: &str, sensitivity: Sensitivity) {
        if value.is_empty() || is_plain(value) {
            return;
        }
        let is_distinctive =
            value.len() >= MIN_CREDENTIAL_LENGTH || !is_phrase(value) && value.parse::<u32>().is_err();
        if value.len() >= super::mask::MIN_SECRET_LENGTH
            && (is_distinctive || sensitivity == Sensitivity::High)
        {
            self.values.push(value.to_owned());
        } else {
            self.has_indistinct_value = true;
        }
    }
}

/// Whether a variable with this name is withheld from the agent.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    ["KEY", "TOKEN", "SECRET", "PASSW", "CREDENTIAL", "_AUTH"].iter().any(|word| name.contains(word))
}

fn is_credential_name(name: &str) -> bool {
    let mut words = name.split(|character: char| !character.is_ascii_alphanumeric());
    let is_descriptor = words.clone().next_back().is_some_and(|word| is_listed(DESCRIPTOR_WORDS, word));
    // The shell's `PWD` is the working directory.
    name != "PWD"
        && !is_descriptor
        && (is_secret_name(name) || words.any(|word| is_listed(CREDENTIAL_WORDS, word)))
}

fn is_secret_parameter(name: &str) -> bool {
    is_credential_name(&format!("_{name}"))
}

fn is_listed(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed.eq_ignore_ascii_case(word))
}

fn is_scheme_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || "+.-".contains(character)
}

/// Whether the value is no credential under any name: a placeholder, an existing path or a keyword.
pub(super) fn is_plain(value: &str) -> bool {
    value.contains("{model_")
        || value.starts_with("${")
        || value.starts_with('{') && !value.contains('"')
        || value.ends_with("_API_KEY")
        || is_listed(SWITCH_VALUES, value)
        || std::env::split_paths(value).any(|path| path.is_absolute() && path.exists())
        || is_phrase(value) && schema::contains_name(value)
}

/// Whether the value has the form of a path. A base64 key may start with a slash too, but has no ordinary word.
fn is_path(value: &str) -> bool {
    let has_root =
        get_root_length(value.as_bytes()) > 0 || value.starts_with("./") || value.starts_with("~/");
    has_root
        && !value.contains(['+', '='])
        && value.split(['/', '\\']).any(|name| name.len() > 2 && is_phrase(name))
}

/// Whether the value consists of words and small numbers, as `us-east-1` and `bypassPermissions` do.
pub(super) fn is_phrase(value: &str) -> bool {
    let is_word = |word: &str| {
        let bytes = word.as_bytes();
        if bytes.iter().all(u8::is_ascii_digit) {
            return bytes.len() <= 5;
        }
        let is_hump = |pair: &&[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
        let hump_count = bytes.windows(2).filter(is_hump).count();
        let has_only_letters = bytes.iter().all(u8::is_ascii_alphabetic);
        has_only_letters && (6 * hump_count..14 + 6 * hump_count).contains(&bytes.len())
            || bytes.len() <= 5 && bytes.iter().all(u8::is_ascii_alphanumeric)
    };
    value.split(['-', '_', '.', '/', ':', ',', ';', '=', ' ']).all(is_word)
}

/// Whether the value is likely to occur in unrelated text.
pub(super) fn is_ordinary(value: &str) -> bool {
    is_phrase(value) && (value.len() < 20 || value.contains(['/', '.', ',']))
}

/// Whether the value looks like a generated token, and not like a name or a version.
pub(super) fn is_token(value: &str) -> bool {
    value.len() >= 2 * MIN_CREDENTIAL_LENGTH
        && !is_ordinary(value)
        && (value.len() >= 32 || !is_dated_phrase(value))
}

/// Whether the value is a lowercase phrase with an optional `YYYYMMDD` suffix, as names of models and packages are.
fn is_dated_phrase(value: &str) -> bool {
    let undated =
        value.rsplit_once("-20").filter(|(_, date)| date.len() == 6).map_or(value, |(name, _)| name);
    is_phrase(undated) && !undated.contains(|character: char| character.is_ascii_uppercase())
}

fn decode_percent(text: &str) -> String {
    percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// Slices of a URL, as written. A URL with a placeholder for its port does not parse.
pub(super) struct UrlParts<'u> {
    pub userinfo: &'u str,
    /// The first label of the host; empty if it has only one.
    pub subdomain: &'u str,
    pub path: &'u str,
    /// With any fragment.
    pub query: &'u str,
}

pub(super) fn split_url(url: &str) -> UrlParts<'_> {
    let (scheme, rest) = url.split_once("://").unwrap_or(("", url));
    let (authority, rest) = rest.split_at(get_authority_length(scheme, rest));
    let (path, query) = rest.split_once(['?', '#']).unwrap_or((rest, &rest[rest.len()..]));
    let host = &authority[authority.rfind('@').map_or(0, |index| index + 1)..];
    let subdomain = &host[..host.find('.').unwrap_or(0)];
    UrlParts { subdomain, userinfo: &authority[..authority.rfind('@').unwrap_or(0)], path, query }
}

/// The URL without its credentials, even those that are too short or too common to be masked in other text.
pub fn redacted(url: &str) -> String {
    let UrlParts { userinfo, query, .. } = split_url(url);
    let pairs = query.split('&').map(|pair| match pair.split_once('=') {
        Some((name, _)) if is_secret_parameter(name) => format!("{name}={HIDDEN}"),
        _ => pair.to_owned(),
    });
    let url = url.replacen(&format!("?{query}"), &format!("?{}", pairs.collect::<Vec<_>>().join("&")), 1);
    url.replacen(&format!("://{userinfo}@"), &format!("://{HIDDEN}@"), 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find_values(name: &str, value: &str, sensitivity: Sensitivity) -> Vec<String> {
        let mut credentials = Credentials::default();
        credentials.scan_value(name, value, sensitivity);
        credentials.values
    }

    #[test]
    fn a_credential_is_found_inside_an_inherited_variable() {
        for (name, value) in [
            ("DOCKER_PASS", "hunter2"),
            ("DB", "postgres://me:hunter2@host/db?ssl=1"),
            ("DB", "postgres://host/db?ssl=1&key=hunter2"),
            ("DB", "Server=x;Password=hunter2;Port=1"),
            ("GOPROXY", "https://a.example,https://me:hunter2@b.example|direct"),
            ("PIP_EXTRA_INDEX_URL", "http://a.example/a http://me:hunter2@b.example/b"),
            ("HTTPS_PROXY", "me:hunter2@proxy.example:3128"),
            ("NODE_OPTIONS", "--no-warnings --auth-token hunter2"),
            ("GOFLAGS", "-ldflags=-X=main.apiKey=hunter2"),
            ("--header", "Authorization:Bearer hunter2"),
            ("--header", "Cookie: theme=dark; auth=hunter2"),
            ("CONFIG", r#"{"a":[{"b":"{\"apiKey\":\"hunter2\"}"}]}"#),
            ("CONFIG", r#"{"args":["--token","hunter2"]}"#),
        ] {
            assert!(find_values(name, value, Sensitivity::Low).contains(&"hunter2".to_owned()), "{value}");
        }
    }

    #[test]
    fn a_token_is_found_in_an_argument_whatever_its_name() {
        const TOKEN: &str = "a1b2c3d4e5f6a7b8c9";
        for (previous, prefix, suffix) in [
            ("serve", "", ""),
            ("serve", "--workspace=", ""),
            ("--header", "X-Tenant: ", ""),
            ("-e", "TENANT=", ""),
            ("serve", "https://", ".example.com/mcp"),
        ] {
            let mut credentials = Credentials::default();
            credentials.scan_argument(previous, &format!("{prefix}{TOKEN}{suffix}"));
            assert!(credentials.values.contains(&TOKEN.to_owned()), "{previous} {prefix}");
        }
    }

    #[test]
    fn an_ordinary_value_is_not_learned() {
        for value in [
            "1",
            "true",
            "info",
            "production",
            "us-east-1",
            "en_US.UTF-8",
            "application/json, text/event-stream",
            "127.0.0.1:8080",
            "/home/me/project2024",
            "https://api.example.com/v1",
        ] {
            assert!(find_values("ANYTHING", value, Sensitivity::Medium).is_empty(), "{value}");
        }
        for value in ["1", "/", "false", "{home}/config", "end_turn", "http://localhost:8080"] {
            assert!(find_values("SOME_TOKEN", value, Sensitivity::High).is_empty(), "{value}");
        }
        assert_eq!(find_values("ANYTHING", "hunter2hunter2", Sensitivity::Medium), ["hunter2hunter2"]);
        assert_eq!(find_values("ANYTHING", "two words", Sensitivity::High), ["two words"]);
    }
}
