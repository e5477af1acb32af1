//! Applies the editor's file operations to the workspace, and detects external changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::json;

use crate::client::Files;

/// Limits that bound the cost of each workspace scan.
const MAX_FILE_BYTES: usize = 1 << 20;
const MAX_FILE_COUNT: usize = 100;
const MAX_ENTRY_COUNT: usize = 2000;

pub struct WorkspaceFiles {
    pub root: PathBuf,
    /// The hash of each file at the last scan, or `None` if it was unreadable.
    hashes: BTreeMap<PathBuf, Option<u64>>,
    /// The files that existed before the scenario, such as a preset's files.
    initial_paths: BTreeSet<PathBuf>,
}

impl WorkspaceFiles {
    pub fn new(root: &Path) -> Self {
        let mut files =
            Self { root: root.to_owned(), hashes: BTreeMap::new(), initial_paths: list_files(root) };
        files.take_changes();
        files
    }

    /// Resolves the symlinks in `path`. Returns `None` if the result is outside the workspace.
    pub fn resolve_path(&self, path: &Path) -> Option<PathBuf> {
        let files = Files { roots: vec![self.root.clone()], ..Files::default() };
        files.resolve_path(&json!(path.to_str()?)).ok()?
    }

    pub fn is_hidden(&self, path: &Path) -> bool {
        let mut names = path.strip_prefix(&self.root).unwrap_or(path).iter();
        names.any(|name| name.as_encoded_bytes().starts_with(b"."))
    }

    pub fn list_visible_paths(&self) -> impl Iterator<Item = &PathBuf> {
        self.hashes.keys().filter(|path| !self.is_hidden(path))
    }

    pub fn read_file(&self, path: &Path) -> io::Result<String> {
        if require_regular_file(path)?.len() > MAX_FILE_BYTES as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        fs::read_to_string(path)
    }

    pub fn write_file(&mut self, path: &Path, text: &str) -> io::Result<()> {
        if text.len() > MAX_FILE_BYTES {
            return Err(io::ErrorKind::FileTooLarge.into());
        } else if path.exists() {
            require_regular_file(path)?;
        } else {
            self.prepare_new_file(path)?;
        }
        self.record_editor_changes(fs::write(path, text))
    }

    pub fn rename_file(&mut self, old_path: &Path, new_path: &Path) -> io::Result<()> {
        require_regular_file(old_path)?;
        self.prepare_new_file(new_path)?;
        self.record_editor_changes(fs::rename(old_path, new_path))
    }

    pub fn delete_file(&mut self, path: &Path) -> io::Result<()> {
        require_regular_file(path)?;
        self.record_editor_changes(fs::remove_file(path))
    }

    /// Attributes all pending changes to the editor, since a file can have several paths. Returns `result`.
    fn record_editor_changes(&mut self, result: io::Result<()>) -> io::Result<()> {
        self.take_changes();
        result
    }

    /// Creates the parent directory of `path`. Fails if `path` exists or the file count limit is reached.
    pub fn prepare_new_file(&self, path: &Path) -> io::Result<()> {
        if path.exists() {
            Err(io::ErrorKind::AlreadyExists.into())
        } else if self.hashes.len() >= MAX_FILE_COUNT + self.initial_paths.len() {
            Err(io::ErrorKind::QuotaExceeded.into())
        } else {
            fs::create_dir_all(path.parent().unwrap_or(&self.root))
        }
    }

    /// Returns the files that changed externally since the last call, each with the kind of change.
    pub fn take_changes(&mut self) -> Vec<(PathBuf, &'static str)> {
        let mut paths = list_files(&self.root);
        paths.extend(self.hashes.keys().cloned());
        let detect_change = |path: PathBuf| {
            let before = self.hashes.get(&path).copied();
            self.update_hash(&path);
            let change_kind = match (before, self.hashes.get(&path)) {
                (None, Some(_)) => "created",
                (Some(_), None) => "deleted",
                (Some(Some(before)), Some(&Some(after))) if before != after => "changed",
                _ => return None,
            };
            Some((path, change_kind))
        };
        paths.into_iter().filter_map(detect_change).collect()
    }

    /// Stores the hash of `path`. An unreadable file has no hash, so it is never reported as changed.
    fn update_hash(&mut self, path: &Path) {
        match hash_file(path) {
            Ok(hash) => self.hashes.insert(path.to_owned(), Some(hash)),
            Err(_) if path.symlink_metadata().is_ok() => self.hashes.insert(path.to_owned(), None),
            Err(_) => self.hashes.remove(path),
        };
    }
}

/// Deletes the scenario's files, so that the workspace listing does not depend on scenario order.
/// Keeps hidden files, which the agent may still be using.
impl Drop for WorkspaceFiles {
    fn drop(&mut self) {
        for path in
            list_files(&self.root).difference(&self.initial_paths).filter(|path| !self.is_hidden(path))
        {
            _ = fs::remove_file(path);
        }
    }
}

/// Returns the metadata of `path` if it is a regular file. Opening a named pipe would block indefinitely.
fn require_regular_file(path: &Path) -> io::Result<fs::Metadata> {
    Some(path.symlink_metadata()?).filter(fs::Metadata::is_file).ok_or(io::Error::other("not a regular file"))
}

fn hash_file(path: &Path) -> io::Result<u64> {
    let metadata = path.symlink_metadata()?;
    let mut prefix = Vec::new();
    let mut hasher = DefaultHasher::new();
    if metadata.is_file() {
        fs::File::open(path)?.take(MAX_FILE_BYTES as u64).read_to_end(&mut prefix)?;
    }
    (metadata.file_type(), metadata.len(), prefix).hash(&mut hasher);
    Ok(hasher.finish())
}

/// Lists the non-directory entries under `root`. Does not follow symlinks, even if `root` is one.
fn list_files(root: &Path) -> BTreeSet<PathBuf> {
    let mut files = BTreeSet::new();
    let mut pending_paths = vec![root.to_owned()];
    let mut remaining_count = MAX_ENTRY_COUNT;
    while let Some(path) = pending_paths.pop() {
        if path.symlink_metadata().is_ok_and(|metadata| metadata.is_dir()) {
            let entries = fs::read_dir(path).into_iter().flatten().flatten().take(remaining_count);
            pending_paths.extend(entries.map(|entry| entry.path()).inspect(|_| remaining_count -= 1));
        } else {
            files.insert(path);
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn take_changes_reports_only_external_changes_once() {
        let directory = tempfile::tempdir().unwrap();
        let [a, b, c, d] = ["a", "b", "c", "new/d"].map(|name| directory.path().join(name));
        let mut files = WorkspaceFiles::new(directory.path());
        for path in [&a, &b, &c] {
            files.write_file(path, "one").unwrap();
        }
        files.rename_file(&c, &d).unwrap();
        assert_eq!(files.rename_file(&a, &b).unwrap_err().kind(), io::ErrorKind::AlreadyExists);
        assert_eq!(files.take_changes(), []);

        fs::write(&a, "two").unwrap();
        fs::rename(&b, &c).unwrap();
        assert_eq!(files.take_changes(), [(a, "changed"), (b, "deleted"), (c, "created")]);
        assert_eq!(files.take_changes(), []);
    }
}
