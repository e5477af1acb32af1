//! Presets: how to start an agent and configure it for the scripted model.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;

use crate::Protocol;

macro_rules! built_in {
    ($($name:literal),*) => {
        /// The name and the text of each built-in preset.
        pub const BUILT_IN: &[(&str, &str)] = &[$(($name, include_str!(concat!("../../presets/", $name, ".toml")))),*];
    };
}
built_in!(
    "reference",
    "claude",
    "codex",
    "copilot",
    "gemini",
    "kilo",
    "kimi",
    "openclaw",
    "opencode",
    "qwen",
    "vibe"
);

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Preset {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub command: Vec<String>,
    /// The arguments that are appended to `command` for each protocol.
    #[serde(default)]
    pub arguments: BTreeMap<Protocol, Vec<String>>,
    /// The URL of a remote agent. `command` then starts the server.
    pub url: Option<String>,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    pub ca_cert: Option<PathBuf>,
    pub cwd: Option<String>,
    pub auth: Option<String>,
    /// The command that installs the agent, shown when it is missing.
    pub install: Option<String>,
    /// Names that the program had in earlier releases.
    #[serde(default)]
    pub former_names: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Files to write before the agent starts, by their path under `{scratch}`.
    #[serde(default)]
    pub files: BTreeMap<String, String>,
    pub companion: Option<Companion>,
    #[serde(skip)]
    pub is_built_in: bool,
    /// The entries of `env` that come from a registry entry. They apply in every model mode.
    #[serde(skip)]
    pub registry_env: BTreeMap<String, String>,
}

/// A process that must run alongside the agent, in the same environment.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Companion {
    pub command: Vec<String>,
    /// A URL that returns a 2xx status once the companion is ready.
    pub ready: Option<String>,
}

impl Preset {
    pub fn list_built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.iter().map(|(_, text)| Self {
            is_built_in: true,
            ..toml::from_str(text).expect("built-in presets parse")
        })
    }

    /// Finds the built-in preset whose command starts with the file name of `program`.
    pub fn find_by_program(program: &str) -> Option<Self> {
        let name = get_program_name(program);
        Self::list_built_in()
            .find(|preset| preset.command.first().is_some_and(|preset_program| preset_program == name))
    }
}

/// Returns `program` without its directory and its Windows extension.
pub(super) fn get_program_name(program: &str) -> &str {
    program
        .rsplit(std::path::is_separator)
        .next()
        .unwrap_or(program)
        .trim_end_matches(".exe")
        .trim_end_matches(".cmd")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_presets_parse_and_are_found_by_their_program() {
        assert!(Preset::list_built_in().zip(BUILT_IN).all(|(preset, (name, _))| preset.name == *name));
        assert_eq!(Preset::find_by_program("/usr/bin/vibe-acp").unwrap().name, "vibe");
        assert!(Preset::find_by_program("node").is_none());
    }
}
