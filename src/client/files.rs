//! Implements `fs/read_text_file` and `fs/write_text_file`, restricted to the roots of the scenario's
//! sessions.

use std::fs;
use std::io::{self, Read};
use std::path::{Component, Path, PathBuf};

use foldhash::HashMap;
use serde_json::{Value, json};

use super::RpcError;
use crate::protocol::error_code::{INTERNAL_ERROR, INVALID_PARAMS, RESOURCE_NOT_FOUND};

const MAX_FILE_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Files {
    /// The root directories, with symlinks resolved.
    pub roots: Vec<PathBuf>,
    /// Each session's working directory.
    pub cwds: HashMap<String, PathBuf>,
    /// The contents of unsaved editor buffers, by path.
    pub unsaved_buffers: HashMap<PathBuf, String>,
}

impl Files {
    pub(super) fn find_session_cwd(&self, session: &Value) -> Option<&Path> {
        session
            .as_str()
            .and_then(|session| self.cwds.get(session))
            .or(self.roots.first())
            .map(PathBuf::as_path)
    }

    /// Resolves the symlinks and `..` components of `path`. Returns `None` if the result is outside `roots`.
    pub fn resolve_path(&self, path: &Value) -> Result<Option<PathBuf>, RpcError> {
        let path = path.as_str().map(Path::new).filter(|path| path.is_absolute());
        let path = path.ok_or_else(|| (INVALID_PARAMS, "The path must be absolute".to_owned()))?;
        let mut resolved = PathBuf::new();
        for component in path.components() {
            match component {
                Component::ParentDir => _ = resolved.pop(),
                _ => resolved.push(component),
            }
            // Reject a dangling symlink: it cannot be resolved, but a write would follow it.
            if resolved.is_symlink() {
                let Ok(target) = dunce::canonicalize(&resolved) else { return Ok(None) };
                resolved = target;
            }
        }
        Ok(self.roots.iter().any(|root| resolved.starts_with(root)).then_some(resolved))
    }

    pub(super) fn read_file(&self, path: &Path, params: &Value) -> Result<Value, RpcError> {
        let text = self
            .unsaved_buffers
            .get(path)
            .cloned()
            .map_or_else(|| read_text(path), Ok)
            .map_err(|error| convert_io_error(path, &error))?;
        let count = |key: &str| params[key].as_u64().map(|number| number as usize);
        let lines = text.split_inclusive('\n').skip(count("line").unwrap_or(1).saturating_sub(1));
        Ok(json!({"content": lines.take(count("limit").unwrap_or(usize::MAX)).collect::<String>()}))
    }

    pub(super) fn write_file(&mut self, path: &Path, params: &Value) -> Result<Value, RpcError> {
        let content = params["content"]
            .as_str()
            .ok_or_else(|| (INVALID_PARAMS, "The content must be a string".to_owned()))?;
        self.unsaved_buffers.remove(path);
        let written =
            reject_special_file(path).and_then(|()| fs::create_dir_all(path.parent().unwrap_or(path)));
        written.and_then(|()| fs::write(path, content)).map_err(|error| convert_io_error(path, &error))?;
        Ok(json!({}))
    }
}

fn read_text(path: &Path) -> io::Result<String> {
    reject_special_file(path)?;
    let file = fs::File::open(path)?;
    let text = io::read_to_string(file.take(MAX_FILE_BYTES + 1));
    // In JSON, a control character takes up to six bytes.
    let encoded_length =
        |text: &String| text.len() + 5 * text.bytes().filter(|&byte| byte < b' ' && byte != b'\n').count();
    text.and_then(|text| {
        if encoded_length(&text) as u64 > MAX_FILE_BYTES {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok(text)
        }
    })
}

/// Fails if `path` exists and is not a regular file, since opening a named pipe would block indefinitely.
fn reject_special_file(path: &Path) -> io::Result<()> {
    if path.exists() && !path.is_file() { Err(io::Error::other("not a regular file")) } else { Ok(()) }
}

fn convert_io_error(path: &Path, error: &io::Error) -> RpcError {
    match error.kind() {
        io::ErrorKind::NotFound => (RESOURCE_NOT_FOUND, format!("Resource not found: {}", path.display())),
        _ => (INTERNAL_ERROR, format!("Cannot use {}: {error}", path.display())),
    }
}

#[cfg(all(test, unix))]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn rejects_paths_outside_roots() {
        let scratch = tempfile::tempdir().unwrap();
        let base = dunce::canonicalize(scratch.path()).unwrap();
        let root = base.join("root");
        fs::create_dir(&root).unwrap();
        symlink(&base, root.join("up")).unwrap();
        symlink(base.join("missing"), root.join("dangling")).unwrap();
        let files = Files { roots: vec![root.clone()], ..Files::default() };
        let resolve = |path: &str| files.resolve_path(&json!(root.join(path))).unwrap();

        for escape in ["../x", "new/../../x", "up/x", "new/../up/x", "dangling", "../root-sibling/x"] {
            assert_eq!(resolve(escape), None, "{escape}");
        }
        assert_eq!(resolve("up/root/new/x"), Some(root.join("new/x")));
    }

    #[test]
    fn write_creates_directories_and_read_applies_line_range() {
        let scratch = tempfile::tempdir().unwrap();
        let mut files = Files::default();
        let path = scratch.path().join("a/b.txt");
        assert_eq!(files.read_file(&path, &json!({})).unwrap_err().0, RESOURCE_NOT_FOUND);
        files.write_file(&path, &json!({"content": "1\r\n2\r\n3\r\n4"})).unwrap();
        assert_eq!(
            files.read_file(&path, &json!({"line": 2, "limit": 2})),
            Ok(json!({"content": "2\r\n3\r\n"}))
        );
    }
}
