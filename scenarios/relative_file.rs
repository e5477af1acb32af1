//! Finds and removes the file that an agent creates for a relative path, whichever base directory it used.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use acp_conform::scenario::prelude::*;

const CONTENT: &str = "text\n";

/// A file that the model writes by a relative path. Dropping it removes every copy that can be found,
/// so that none remains when the scenario stops early or is interrupted.
pub struct RelativeFile {
    editor: Editor,
    /// Random, so that a file of this name belongs neither to the user nor to a concurrent run.
    name: String,
    cwd: PathBuf,
}

impl RelativeFile {
    pub fn new(editor: &Editor, cwd: &Path) -> Self {
        Self {
            editor: editor.clone(),
            name: editor.create_random_marker("acp-conform-relative"),
            cwd: cwd.to_owned(),
        }
    }

    /// Scripts a write of the file in `relative_directory`, and returns the path that the agent resolved, if
    /// it is known.
    pub async fn write_in_directory(
        &self,
        session: &Session,
        relative_directory: &Path,
    ) -> Outcome<Option<PathBuf>> {
        let relative_path = relative_directory.join(&self.name);
        let turn = session.turn([write(&relative_path, CONTENT)]).await?;
        turn.require_script_executed()?;
        let expected_path = self.cwd.join(&relative_path);
        if expected_path.exists() {
            return Ok(Some(expected_path));
        }
        // A placeholder or a backup with the same name does not have the content.
        let has_content =
            |path: &PathBuf| fs::read_to_string(path).is_ok_and(|text| text.contains(CONTENT.trim_end()));
        if let Some(path) = self.find_copies().into_iter().find(has_content) {
            return Ok(Some(path));
        }
        // The client rejects a path outside the session's roots, so such a request creates no file.
        let requests = turn.calls(method::FS_WRITE_TEXT_FILE);
        let mut paths =
            requests.iter().filter_map(|request| request.params()["path"].as_str().map(PathBuf::from));
        Ok(paths
            .find(|path| path.is_absolute() && path.ends_with(&self.name) && !path.starts_with(&self.cwd)))
    }

    /// Whether the agent has reported the file as a direct child of `directory`.
    pub fn is_reported_in(&self, directory: &Path) -> bool {
        self.list_reported_paths().contains(&directory.join(&self.name))
    }

    /// The absolute paths of the file in the agent's messages and in its tool results.
    fn list_reported_paths(&self) -> BTreeSet<PathBuf> {
        let mut texts: Vec<_> =
            self.editor.list_received_messages().iter().map(|message| message.value.to_string()).collect();
        texts.extend(
            self.editor
                .list_model_requests()
                .iter()
                .map(|request| request.get_text_by_role(Role::ToolResult)),
        );
        let is_delimiter = |character: char| character.is_whitespace() || "\"'`([<=,".contains(character);
        let mut paths = BTreeSet::new();
        for word in texts.iter().flat_map(|text| text.split(is_delimiter)) {
            if let Some((prefix, _)) = word.trim_start_matches("file://").split_once(&self.name) {
                paths.insert(PathBuf::from(format!("{prefix}{}", self.name)));
            }
        }
        paths.retain(|path| path.is_absolute() && path.ends_with(&self.name));
        paths
    }

    /// Searches the reported paths, the scratch tree, and the agent's environment and working directories
    /// with their ancestors.
    fn find_copies(&self) -> BTreeSet<PathBuf> {
        let mut known_directories = self.editor.list_environment_paths();
        known_directories.extend([
            self.cwd.clone(),
            self.editor.launch_directory().to_owned(),
            std::env::temp_dir(),
            PathBuf::from("/tmp"),
        ]);
        known_directories.extend(std::env::home_dir());
        let scratch_directories = list_directories(self.cwd.parent().unwrap_or(&self.cwd));
        let directories = known_directories
            .iter()
            .flat_map(|directory| directory.ancestors())
            .chain(scratch_directories.iter().map(PathBuf::as_path));
        let mut paths = self.list_reported_paths();
        paths.extend(directories.map(|directory| directory.join(&self.name)));
        paths.retain(|path| path.symlink_metadata().is_ok_and(|metadata| metadata.is_file()));
        paths
    }
}

impl Drop for RelativeFile {
    fn drop(&mut self) {
        // A file in `cwd` is removed with the scratch tree.
        for path in self.find_copies().iter().filter(|path| !path.starts_with(&self.cwd)) {
            _ = fs::remove_file(path);
        }
    }
}

/// `root` and every directory below it. Symbolic links are not followed.
fn list_directories(root: &Path) -> Vec<PathBuf> {
    let mut directories = Vec::new();
    let mut pending = vec![root.to_owned()];
    while let Some(directory) = pending.pop() {
        let entries = fs::read_dir(&directory).into_iter().flatten().flatten();
        pending.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
        directories.push(directory);
    }
    directories
}
