//! The root directories that a session may access.

use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::reference::rpc::{Error, RpcResult};

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Workspace {
    pub cwd: PathBuf,
    pub extra_roots: Vec<PathBuf>,
}

impl Workspace {
    pub fn new(cwd: PathBuf, extra_roots: Vec<PathBuf>) -> RpcResult<Self> {
        let workspace = Self { cwd, extra_roots };
        if !workspace.iter_roots().all(|root| root.is_absolute()) {
            return Err(Error::invalid_params("cwd and additionalDirectories must be absolute paths"));
        }
        if !workspace.cwd.is_dir() {
            return Err(Error::invalid_params("cwd is not a directory"));
        }
        Ok(workspace)
    }

    /// Returns the absolute form of `path`, or `None` if it is outside all roots after resolving symlinks.
    pub fn resolve_path(&self, path: &Path) -> Option<PathBuf> {
        let absolute = normalize_path(&self.cwd.join(path));
        // `path` may not exist yet, so check its nearest existing ancestor.
        let existing_ancestor = absolute.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
        let canonical = existing_ancestor.canonicalize().ok()?;
        let is_inside_root = self
            .iter_roots()
            .filter_map(|root| root.canonicalize().ok())
            .any(|root| canonical.starts_with(root));
        is_inside_root.then_some(absolute)
    }

    fn iter_roots(&self) -> impl Iterator<Item = &PathBuf> {
        std::iter::once(&self.cwd).chain(&self.extra_roots)
    }
}

fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir => drop(normalized.pop()),
            _ => normalized.push(component),
        }
    }
    normalized
}
