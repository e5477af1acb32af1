//! Reads the values that an agent may load from a `.env` file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

const FILE_NAMES: [&str; 2] = [".env", ".env.local"];
const MAX_FILE_BYTES: u64 = 1 << 20;

/// The name and value of each variable. A missing file or a malformed line is the agent's to report.
pub(super) fn read_variables(directory: &Path) -> Vec<(String, String)> {
    let mut variables = Vec::new();
    for name in FILE_NAMES {
        // `.env` is also a common name for a virtualenv, and opening a named pipe would block.
        let path = directory.join(name);
        let Some(Ok(file)) = path.is_file().then(|| File::open(path)) else { continue };
        let mut bytes = Vec::new();
        _ = file.take(MAX_FILE_BYTES).read_to_end(&mut bytes);
        variables.extend(parse_variables(&encoding_rs::UTF_8.decode(&bytes).0));
    }
    variables
}

/// Loaders disagree: shells expand `$` and escapes, while Node and Docker take a line literally.
/// The agent may use either kind, so both readings are returned.
fn parse_variables(text: &str) -> Vec<(String, String)> {
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let mut variables: Vec<_> = dotenvy::from_read_iter(text.as_bytes()).flatten().collect();
    for line in text.lines().filter(|line| !line.trim_start().starts_with('#')) {
        let Some((name, value)) = line.split_once('=') else { continue };
        let name = name.split_whitespace().next_back().unwrap_or_default();
        let value = value.split_once(" #").map_or(value, |(value, _)| value);
        variables.push((name.to_owned(), value.trim().trim_matches(['"', '\'', '`']).to_owned()));
    }
    variables
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_read_however_the_file_is_saved() {
        let text = "\u{feff}A=first\r\nnot a variable\r\nexport B='second' # note\r\nC=\"two\\nlines\"\r\n\
            D=pa$$ word\r\nE=\"unclosed\r\nF = last";
        let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let directory = tempfile::tempdir().unwrap();
        for bytes in [text.as_bytes(), &utf16] {
            std::fs::write(directory.path().join(".env"), bytes).unwrap();
            let variables = read_variables(directory.path());
            for (name, value) in
                [("A", "first"), ("B", "second"), ("C", "two\nlines"), ("D", "pa$$ word"), ("F", "last")]
            {
                assert!(variables.contains(&(name.to_owned(), value.to_owned())), "{name}: {variables:?}");
            }
        }
    }
}
