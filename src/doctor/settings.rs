//! Reads the agent entries in an editor's settings file. The file is never modified.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::Value;
use strum::{EnumMessage, IntoStaticStr, VariantArray};

use super::EntrySelection;
use crate::client::Profile;
use crate::launch::Error;

const MAX_FILE_BYTES: u64 = 16 << 20;

/// An editor whose settings are a data file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum SettingsSource {
    Zed,
    JetBrains,
    DevoxxGenie,
}

pub(super) struct Entry {
    pub name: String,
    pub command: Vec<String>,
    pub env: Vec<(String, String)>,
}

impl SettingsSource {
    pub(super) fn title(self) -> &'static str {
        match self {
            Self::Zed => "Zed",
            Self::JetBrains => "JetBrains",
            Self::DevoxxGenie => "DevoxxGenie",
        }
    }

    /// The emulation profile of this editor, if it has one.
    pub(super) fn to_profile(self) -> Option<Profile> {
        match self {
            Self::Zed => Some(Profile::Zed),
            Self::JetBrains => None,
            Self::DevoxxGenie => Some(Profile::DevoxxGenie),
        }
    }

    /// The keys of the settings objects whose `agent_servers` override the top-level ones, in merge order.
    fn list_override_keys(self) -> &'static [&'static str] {
        // Zed's keys for operating systems are the values of `OS`.
        if self == Self::Zed { &["stable", std::env::consts::OS] } else { &[] }
    }

    fn find_default_file(self) -> PathBuf {
        let home = std::env::home_dir().unwrap_or_default();
        let read_variable =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let config = match std::env::consts::OS {
            "windows" => read_variable("APPDATA").unwrap_or_default(),
            "macos" if self == Self::Zed => home.join(".config"),
            "macos" => home.join("Library/Application Support"),
            _ => read_variable("XDG_CONFIG_HOME").unwrap_or(home.join(".config")),
        };
        match self {
            Self::Zed => config.join("zed/settings.json"),
            Self::JetBrains => home.join(".jetbrains/acp.json"),
            // Each IDE release has its own directory; the most recently modified file is the active one.
            Self::DevoxxGenie => {
                let file = "options/DevoxxGenieSettingsPlugin.xml";
                let ides = ["JetBrains", "Google"]
                    .into_iter()
                    .flat_map(|vendor| config.join(vendor).read_dir())
                    .flatten()
                    .flatten();
                let timestamped_paths = ides
                    .map(|ide| ide.path().join(file))
                    .filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path)));
                timestamped_paths
                    .max()
                    .map_or_else(|| config.join("JetBrains/*").join(file), |(_, newest)| newest)
            }
        }
    }
}

/// Returns the selected entries, and a note for each entry that has no command.
pub(super) fn read_entries(selection: &EntrySelection) -> Result<(Vec<Entry>, Vec<String>), Error> {
    let file = selection.settings.clone().unwrap_or_else(|| selection.client.find_default_file());
    let build_error = |cause: String| Error::Usage(format!("{}: {cause}", file.display()));
    let text = read_text(&file).map_err(|error| {
        build_error(format!("{error}; give the path of the settings file with --settings"))
    })?;
    let text = text.trim_start_matches('\u{feff}');
    let mut entries = if selection.client == SettingsSource::DevoxxGenie {
        parse_xml_entries(text)
    } else {
        parse_json_entries(text, selection.client.list_override_keys(), selection.entry.as_deref())
    }
    .map_err(build_error)?;

    // Only Zed expands `~`, and only in the command.
    for program in entries
        .iter_mut()
        .filter(|_| selection.client == SettingsSource::Zed)
        .filter_map(|entry| entry.command.first_mut())
    {
        if let (Some(rest), Some(home)) = (program.strip_prefix("~/"), std::env::home_dir()) {
            *program = home.join(rest).display().to_string();
        }
    }
    if let Some(requested) = &selection.entry {
        let names: Vec<_> = entries.iter().map(|entry| entry.name.clone()).collect();
        entries.retain(|entry| entry.name.eq_ignore_ascii_case(requested));
        if entries.is_empty() {
            return Err(build_error(format!("there is no entry {requested:?}, only {names:?}")));
        }
    }
    let (skipped, entries): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| entry.command.is_empty());
    let notes = skipped.iter().map(|entry| format!("{:?} was not checked: it is disabled, or the editor installs it and the settings have no command", entry.name));
    let notes: Vec<_> = notes.collect();
    let key = if selection.client == SettingsSource::DevoxxGenie { "acpTools" } else { "agent_servers" };
    if entries.is_empty() {
        return Err(build_error(
            [format!("`{key}` has no agent with a command")]
                .into_iter()
                .chain(notes)
                .collect::<Vec<_>>()
                .join("; "),
        ));
    }
    Ok((entries, notes))
}

fn read_text(file: &Path) -> std::io::Result<String> {
    match file.metadata()? {
        metadata if metadata.is_file() && metadata.len() <= MAX_FILE_BYTES => std::fs::read_to_string(file),
        _ => Err(std::io::Error::other("it is not a regular file of at most 16 MiB")),
    }
}

/// Parses the JSON settings of Zed or JetBrains. Zed's file allows comments and trailing commas.
fn parse_json_entries(
    text: &str,
    override_keys: &[&str],
    requested_name: Option<&str>,
) -> Result<Vec<Entry>, String> {
    // The parser's defaults are more lenient than the editors' parsers.
    let options = jsonc_parser::ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..Default::default()
    };
    let settings: Value = jsonc_parser::parse_to_serde_value(text, &options).map_err(|error| {
        format!("line {}, column {}: {}", error.line_display(), error.column_display(), error.kind())
    })?;
    // An override replaces the whole entry of the same name. Each entry keeps the offset of its section in `text`.
    let mut servers = IndexMap::new();
    let overrides = override_keys.iter().map(|key| (&settings[key], find_key(text, key)));
    for (section, offset) in [(&settings, 0)].into_iter().chain(overrides) {
        match &section["agent_servers"] {
            Value::Object(entries) => {
                servers.extend(entries.iter().map(|(name, server)| (name, (server, offset))))
            }
            Value::Null => {}
            _ => return Err("`agent_servers` is not an object".to_owned()),
        }
    }
    let parse_entry = |(name, (server, offset)): (&String, (&Value, usize))| {
        // The error omits the field's value, which may be a secret.
        fn read_field<T: Default + for<'de> Deserialize<'de>>(
            server: &Value,
            key: &str,
            expected: &str,
        ) -> Result<T, String> {
            Option::<T>::deserialize(&server[key])
                .map(Option::unwrap_or_default)
                .map_err(|_| format!("`{key}` is not {expected}"))
        }
        let read = || {
            let program: Option<String> = read_field(server, "command", "a string")?;
            let arguments: Vec<String> = read_field(server, "args", "a list of strings")?;
            let env: std::collections::BTreeMap<String, String> =
                read_field(server, "env", "an object of strings")?;
            if program.is_none() && server["type"] == "custom" {
                return Err("`command` is missing".to_owned());
            }
            let command = program.map(|program| [vec![program], arguments].concat()).unwrap_or_default();
            Ok(Entry { name: name.clone(), command, env: env.into_iter().collect() })
        };
        // Skip parsing the other entries, so that an invalid one does not block the requested one.
        if requested_name.is_some_and(|requested_name| !requested_name.eq_ignore_ascii_case(name)) {
            return Ok(Entry { name: name.clone(), command: Vec::new(), env: Vec::new() });
        }
        read().map_err(|cause: String| {
            let line = 1 + text[..offset + find_key(&text[offset..], name)].matches('\n').count();
            format!("line {line}: in the entry {name:?}, {cause}")
        })
    };
    servers.into_iter().map(parse_entry).collect()
}

/// The byte offset of the first quoted `key` in `text`, or 0.
fn find_key(text: &str, key: &str) -> usize {
    text.find(&format!("\"{key}\"")).unwrap_or(0)
}

/// Parses DevoxxGenie's XML settings. IntelliJ omits each option that has its default value.
fn parse_xml_entries(text: &str) -> Result<Vec<Entry>, String> {
    let document = roxmltree::Document::parse(text).map_err(|error| {
        // The parser reports no position for a truncated file.
        let is_truncated =
            matches!(error, roxmltree::Error::UnclosedRootNode | roxmltree::Error::UnexpectedEndOfStream);
        format!(
            "line {}: {error}",
            if is_truncated { text.lines().count() } else { error.pos().row as usize }
        )
    })?;
    let list = document
        .descendants()
        .filter(|node| node.attribute("name") == Some("acpTools") || node.has_tag_name("acpTools"));
    let tools = list.flat_map(|list| list.descendants()).filter(|node| node.has_tag_name("AcpToolConfig"));
    let parse_entry = |tool: roxmltree::Node| {
        let read_option = |name: &str| {
            let child = tool.children().find(|child| child.attribute("name") == Some(name));
            child.and_then(|child| child.attribute("value")).or(tool.attribute(name)).map(str::to_owned)
        };
        // DevoxxGenie passes `acpFlag` as one argument, even if it contains spaces.
        let command = [
            read_option("executablePath").unwrap_or_default(),
            read_option("acpFlag").unwrap_or("acp".to_owned()),
        ];
        let name = read_option("name").or(read_option("type")).unwrap_or("CUSTOM".to_owned());
        let is_enabled = read_option("enabled").is_none_or(|enabled| enabled != "false");
        Entry { name, command: if is_enabled { command.into() } else { Vec::new() }, env: Vec::new() }
    };
    Ok(tools.map(parse_entry).collect())
}
