//! Loads a preset by its built-in name, or from a TOML file or a registry entry.

use std::path::Path;

use super::{BUILT_IN, Error, Preset, registry};
use crate::util::input_file;
use crate::util::input_file::{InputError, Source};

const MAX_FILE_MIB: u64 = 1;

impl Preset {
    /// Returns the built-in preset named `name_or_file`, or else parses the file at that path.
    pub fn load(name_or_file: &str) -> Result<Self, Error> {
        if let Some(preset) = Self::list_built_in().find(|preset| preset.name == name_or_file) {
            return Ok(preset);
        }
        let path = Path::new(name_or_file);
        if !path.exists() {
            let names: Vec<_> = BUILT_IN.iter().map(|(name, _)| *name).collect();
            let hint = input_file::format_suggestion(name_or_file, names.iter().copied());
            return Err(Error::Usage(format!(
                "cannot use the preset {name_or_file}: it is neither a file nor one of {}{hint}",
                names.join(", ")
            )));
        }
        let parse =
            if registry::is_registry_entry(name_or_file) { registry::parse_entry } else { Self::from_toml };
        let preset = Source::read("preset", path, MAX_FILE_MIB).and_then(|source| parse(&source));
        let mut preset = preset.map_err(|error| Error::Usage(error.to_string()))?;
        if preset.name.is_empty() {
            preset.name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        }
        Ok(preset)
    }

    fn from_toml(source: &Source) -> Result<Self, InputError> {
        // The `Display` text of the TOML error quotes the line, which may contain a secret.
        toml::from_str(&source.text).map_err(|error| {
            let line = source.find_line_at_offset(error.span().map_or(0, |span| span.start));
            source.build_line_error(line, input_file::append_suggestion(error.message()))
        })
    }
}
