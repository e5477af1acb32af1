//! Atomic file writes.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::os;

/// The maximum number of symbolic links that Linux follows in one path.
const MAX_LINK_COUNT: usize = 40;

/// Returns an error if `path` is not writable.
pub fn check_writable(path: &Path) -> Result<(), String> {
    let result = match find_descriptor_number(path) {
        Some(number) => os::duplicate_inherited_descriptor(number).map(drop),
        None => create_temp_file(path).map(drop),
    };
    result.map_err(|error| format_write_error(path, &error))
}

pub fn write(path: &Path, text: &str) -> Result<(), String> {
    let replace = || {
        let Some((mut temp_file, target_path)) = create_temp_file(path)? else {
            return open_stream(path)?.write_all(text.as_bytes());
        };
        temp_file.write_all(text.as_bytes())?;
        if let Ok(old_metadata) = target_path.metadata() {
            temp_file.as_file().set_permissions(old_metadata.permissions())?;
        }
        Ok(temp_file.persist(target_path).map(drop)?)
    };
    replace().map_err(|error| format_write_error(path, &error))
}

/// Returns the absolute form of `path`, with symbolic links resolved if the file exists.
pub fn resolve_path(path: &Path) -> io::Result<PathBuf> {
    dunce::canonicalize(path).or_else(|_| std::path::absolute(path))
}

fn format_write_error(path: &Path, error: &io::Error) -> String {
    format!("cannot write {}: {error}", path.display())
}

/// Whether `path` resolves to an open file descriptor, which may appear to be a regular file.
pub fn is_descriptor(path: &Path) -> bool {
    find_descriptor_path(path).is_some()
}

/// Returns the descriptor of this process that `path` resolves to, such as 1 for `/dev/stdout`.
pub fn find_descriptor_number(path: &Path) -> Option<u16> {
    let descriptor_path = find_descriptor_path(path)?;
    let own_directory = Path::new("/proc").join(std::process::id().to_string());
    let is_own = descriptor_path.starts_with("/dev/fd") || descriptor_path.starts_with(own_directory);
    descriptor_path.file_name().filter(|_| is_own)?.to_str()?.parse().ok()
}

/// Resolves symbolic links one at a time, because the last link points from the descriptor to its file.
fn find_descriptor_path(path: &Path) -> Option<PathBuf> {
    let mut path = std::path::absolute(path).ok()?;
    for _ in 0..MAX_LINK_COUNT {
        let directory = dunce::canonicalize(path.parent()?).ok()?;
        let resolved_path = directory.join(path.file_name()?);
        if directory.starts_with("/dev/fd") || directory.starts_with("/proc") {
            return Some(resolved_path);
        }
        path = directory.join(resolved_path.read_link().ok()?);
    }
    None
}

/// Opens a device, a pipe or a descriptor without truncating it.
fn open_stream(path: &Path) -> io::Result<File> {
    match find_descriptor_number(path) {
        // Opening the path again would give a second offset, and the two writers would overwrite each other.
        Some(number) => os::duplicate_inherited_descriptor(number),
        None => File::options().append(true).create(true).open(path),
    }
}

/// Creates a temporary file, and returns it with the path that it will replace. Returns `None` for a device, a
/// pipe or an open descriptor, which a rename cannot replace.
fn create_temp_file(path: &Path) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if is_descriptor(path) || path.symlink_metadata().is_ok() && !path.is_file() {
        return Ok(None);
    }
    let target_path = resolve_path(path)?;
    let directory = target_path.parent().unwrap_or(&target_path);
    fs::create_dir_all(directory)?;
    // Use the default permissions, because `tempfile` would restrict the file to its owner.
    let temp_file = tempfile::Builder::new().make_in(directory, |temp_path| File::create_new(temp_path))?;
    Ok(Some((temp_file, target_path)))
}
