//! A run's temporary directory.

use std::path::PathBuf;

use tempfile::TempDir;

use super::Error;
use crate::transport::watchdog::Watchdog;

/// The parent directory of a run's agent environments, with a watchdog that cleans up if the harness is
/// killed.
pub(crate) struct ScratchDirectory {
    pub root: PathBuf,
    _directory: TempDir,
    _watchdog: Watchdog,
}

impl ScratchDirectory {
    pub fn new() -> Result<Self, Error> {
        // Keep the name short: agents create Unix sockets under it, and socket paths have a length limit.
        let directory = tempfile::Builder::new().prefix("acp-").tempdir().map_err(Error::from_scratch_io)?;
        let root = dunce::canonicalize(directory.path()).map_err(Error::from_scratch_io)?;
        let watchdog = Watchdog::spawn(&root);
        let watchdog =
            watchdog.map_err(|source| Error::Io { action: "start the watchdog".to_owned(), source })?;
        Ok(Self { root, _directory: directory, _watchdog: watchdog })
    }
}
