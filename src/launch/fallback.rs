//! The default protocol: version 1, or version 2 for an agent that rejects version 1.

use std::fs::{self, File, TryLockError};
use std::path::Path;

use super::{Error, Options};
use crate::Protocol;

/// The result of running a command with one protocol version.
pub(crate) struct VersionAttempt<T> {
    pub result: T,
    pub is_version_rejected: bool,
}

/// Calls `run_once`, and calls it again for version 2 if `options.protocol` is unset and the agent rejects
/// version 1. If the agent rejects both versions, returns the result for version 1.
pub(crate) async fn run_with_fallback<T>(
    options: Options,
    mut run_once: impl AsyncFnMut(Options) -> Result<VersionAttempt<T>, Error>,
) -> Result<T, Error> {
    let _transcripts_lock = options.transcripts.as_deref().map(lock_transcripts).transpose()?;
    let first = run_once(options.clone()).await?;
    if !first.is_version_rejected {
        return Ok(first.result);
    }
    let Some(fallback_options) = options.to_fallback() else { return Ok(first.result) };
    let second = run_once(fallback_options).await?;
    let has_transcripts = options.transcripts.is_some() || options.private_transcripts.is_some();
    match (second.is_version_rejected, has_transcripts) {
        (false, _) => Ok(second.result),
        (true, false) => Ok(first.result),
        // The second run has replaced the first one's transcripts.
        (true, true) => Ok(run_once(options).await?.result),
    }
}

impl Options {
    /// Returns the options for an agent that rejects the default version, or `None` if the version is fixed.
    pub(crate) fn to_fallback(&self) -> Option<Self> {
        let is_default = self.protocol.is_none() && self.client.is_none();
        is_default.then(|| Self { protocol: Some(Protocol::V2), ..self.clone() })
    }
}

/// Fails if another run writes to `directory`, since each would replace the other's files.
fn lock_transcripts(directory: &Path) -> Result<File, Error> {
    let to_error =
        |source| Error::Io { action: format!("write transcripts to {}", directory.display()), source };
    fs::create_dir_all(directory).map_err(to_error)?;
    let handle = crate::os::open_directory_lock(directory).map_err(to_error)?;
    match handle.try_lock() {
        Ok(()) => Ok(handle),
        Err(TryLockError::Error(source)) => Err(to_error(source)),
        Err(TryLockError::WouldBlock) => Err(Error::Usage(format!(
            "another run is writing transcripts to {}; give each run its own --transcripts directory",
            directory.display()
        ))),
    }
}
