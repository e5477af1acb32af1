//! Converts an `agent.json` of the ACP registry to a preset.

use std::collections::BTreeMap;
use std::env::consts::{ARCH, OS};
use std::path::Path;

use serde::Deserialize;

use super::Preset;
use crate::util::input_file;
use crate::util::input_file::{InputError, Source};

#[derive(Deserialize)]
struct Entry {
    id: String,
    distribution: Distribution,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Distribution {
    npx: Option<Package>,
    uvx: Option<Package>,
    /// Keyed by platform, such as `linux-x86_64`.
    binary: Option<BTreeMap<String, Binary>>,
}

/// The user installs the archive and gives the command, so only `env` is read.
#[derive(Deserialize)]
struct Binary {
    #[serde(default)]
    env: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Package {
    package: String,
    #[serde(default)]
    args: Vec<String>,
    #[serde(default)]
    env: BTreeMap<String, String>,
}

pub(super) fn is_registry_entry(file: &str) -> bool {
    Path::new(file).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json"))
}

/// Parses a registry entry. The preset has no command if the entry has only binary distributions.
pub(super) fn parse_entry(source: &Source) -> Result<Preset, InputError> {
    let Entry { id, distribution } = input_file::parse_json(source)?;
    // Without --yes, npx prompts for confirmation on stdin, which is the protocol's channel.
    let npx = distribution.npx.map(|package| (&["npx", "--yes"][..], package));
    let launcher = npx.or(distribution.uvx.map(|package| (&["uvx"][..], package)));

    // The entry provides the command, and a matching built-in preset provides the scripted model's
    // configuration.
    let package =
        launcher.as_ref().map_or(id.as_str(), |(_, distribution)| strip_version(&distribution.package));
    let is_same_agent = |preset: &Preset| {
        let installs_package =
            preset.install.as_ref().is_some_and(|command| command.ends_with(&format!(" {package}")));
        let is_same_program = launcher.is_none() && preset.command[0] == id;
        installs_package || is_same_program || preset.former_names.contains(&id)
    };
    let built_in = Preset::list_built_in().find(is_same_agent).unwrap_or_default();
    let mut preset = Preset { name: id, command: Vec::new(), install: None, ..built_in };

    if let Some((runner, Package { package, args, env })) = launcher {
        if package.is_empty() || package.starts_with('-') {
            return Err(source.build_line_error(
                source.find_line_of_string("package"),
                "`package` is not the name of a package",
            ));
        }
        preset.command =
            runner.iter().map(|&argument| argument.to_owned()).chain([package]).chain(args).collect();
        preset.registry_env = env;
    } else if let Some(binary) = distribution.binary.and_then(select_host_binary) {
        preset.registry_env = binary.env;
    }
    preset.env.extend(preset.registry_env.clone());
    Ok(preset)
}

/// Selects the build for this operating system and architecture, or else its musl variant.
fn select_host_binary(mut binaries: BTreeMap<String, Binary>) -> Option<Binary> {
    let system = if OS == "macos" { "darwin" } else { OS };
    let platform = format!("{system}-{ARCH}");
    binaries.remove(&platform).or_else(|| binaries.remove(&format!("{platform}-musl")))
}

/// Returns the package name in `@scope/name@1.0`, `name==1.0` or `name[extra]@1.0`.
fn strip_version(package: &str) -> &str {
    let end = package.match_indices(['@', '=', '[']).find(|(index, _)| *index > 0);
    &package[..end.map_or(package.len(), |(index, _)| index)]
}
