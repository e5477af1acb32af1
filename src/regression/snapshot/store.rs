//! Reads and writes a directory of snapshot files in insta's format, for use with `cargo insta review`.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use crate::util::atomic_file;
use crate::util::input_file::{InputError, Source};
use crate::verdict::{Catalogue, Change, ChangeKind};

/// The header of each snapshot file. It distinguishes them from other tools' files in the directory.
const HEADER: &str = "---\nsource: acp-conform\n---\n";
const MAX_FILE_MIB: u64 = 16;

/// The stored snapshots, by scenario.
pub struct SnapshotStore {
    directory: PathBuf,
    snapshots: BTreeMap<String, String>,
}

impl SnapshotStore {
    /// Reads the snapshots in `path` for which `is_selected` is true. A missing directory is treated as empty.
    ///
    /// A file without the `acp-conform` header is ignored, or is an error if it is named after a scenario in
    /// `catalogue`.
    pub fn open(path: &Path, catalogue: &Catalogue, is_selected: impl Fn(&str) -> bool) -> io::Result<Self> {
        let entries = match fs::read_dir(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            entries => {
                entries.and_then(Iterator::collect).map_err(|error| add_path_context(path, "read", error))?
            }
        };
        let mut stored = BTreeMap::new();
        for file in entries.iter().map(fs::DirEntry::path) {
            let stem = file.file_name().and_then(|name| name.to_str()?.strip_suffix(".snap"));
            let Some(scenario) = stem.map(|stem| stem.replace("__", "::")).filter(|name| is_selected(name))
            else {
                continue;
            };
            match read_body(&file) {
                Ok(body) => _ = stored.insert(scenario, body),
                Err(error) if catalogue.iter().any(|(name, _)| *name == scenario) => {
                    return Err(io::Error::other(error));
                }
                Err(_) => {}
            }
        }
        Ok(Self { directory: path.to_owned(), snapshots: stored })
    }

    pub fn compare_snapshots(&self, actual: &BTreeMap<String, String>) -> Vec<Change> {
        let build_change = |scenario: &String, kind, diff| Change {
            scenario: scenario.clone(),
            file: self.build_file_path(scenario).display().to_string(),
            kind,
            diff,
        };
        let differing = actual.iter().filter_map(|(scenario, new)| {
            match (self.snapshots.get(scenario), normalize_whitespace(new)) {
                (None, _) => Some(build_change(scenario, ChangeKind::Missing, String::new())),
                (Some(old), new) if *old != new => {
                    let diff = similar::TextDiff::from_lines(old, &new).unified_diff().to_string();
                    Some(build_change(scenario, ChangeKind::Changed, diff))
                }
                _ => None,
            }
        });
        let stale = self.snapshots.keys().filter(|scenario| !actual.contains_key(*scenario));
        differing
            .chain(stale.map(|scenario| build_change(scenario, ChangeKind::Stale, String::new())))
            .collect()
    }

    /// If `bless` is true, applies `changes`. Otherwise writes each new snapshot to a `.snap.new` file for review.
    pub fn write_changes(
        &self,
        actual: &BTreeMap<String, String>,
        changes: &[Change],
        bless: bool,
    ) -> io::Result<()> {
        let build_pending_path = |scenario| self.build_file_path(scenario).with_extension("snap.new");
        for scenario in actual.keys() {
            _ = fs::remove_file(build_pending_path(scenario));
        }
        for Change { scenario, .. } in changes {
            let file = if bless { self.build_file_path(scenario) } else { build_pending_path(scenario) };
            match actual.get(scenario) {
                Some(text) => {
                    atomic_file::write(&file, &format!("{HEADER}{text}")).map_err(io::Error::other)?
                }
                None if bless => {
                    fs::remove_file(&file).map_err(|error| add_path_context(&file, "remove", error))?
                }
                None => {}
            }
        }
        Ok(())
    }

    fn build_file_path(&self, scenario: &str) -> PathBuf {
        self.directory.join(format!("{}.snap", scenario.replace("::", "__")))
    }
}

/// Returns the text of `file` after the header. Fails if the header is not that of `acp-conform`.
fn read_body(file: &Path) -> Result<String, InputError> {
    let source = Source::read("snapshot", file, MAX_FILE_MIB)?;
    let text = normalize_whitespace(&source.text);
    let parts = text.strip_prefix("---\n").and_then(|rest| rest.split_once("---\n"));
    let (header, body) = parts.ok_or_else(|| {
        source.build_line_error(1, "a snapshot starts with a header between two `---` lines")
    })?;
    if !header.lines().any(|line| HEADER.lines().any(|expected| expected == line)) {
        return Err(source
            .build_error("the file is named after a scenario, but its header lacks `source: acp-conform`"));
    }
    Ok(body.to_owned())
}

/// Normalizes line endings, and removes trailing whitespace and blank lines, which an editor or Git may change.
fn normalize_whitespace(text: &str) -> String {
    text.lines().map(str::trim_end).filter(|line| !line.is_empty()).flat_map(|line| [line, "\n"]).collect()
}

fn add_path_context(path: &Path, verb: &str, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}
