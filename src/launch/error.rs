//! Usage errors and internal errors of the harness.

use std::io;

/// An error of the harness or of its usage. Never represents a failure of the agent.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0}")]
    Usage(String),
    #[error("cannot {action}: {source}")]
    Io { action: String, source: io::Error },
    #[error("a scenario failed inside the harness: {0}")]
    Internal(#[from] tokio::task::JoinError),
}

impl Error {
    pub(super) fn from_scratch_io(source: io::Error) -> Self {
        Self::Io {
            action: format!("prepare a scratch directory in {}", std::env::temp_dir().display()),
            source,
        }
    }
}
