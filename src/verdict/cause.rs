//! The causes of a failed launch that `doctor` and the reports identify.

use serde::{Deserialize, Serialize};

/// The cause of a launch failure. The kebab-case names are a stable interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    NotFound,
    GuiPath,
    Quoting,
    BadCwd,
    NotExecutable,
    NoInterpreter,
    Crlf,
    Arch,
    SystemLibs,
    Signature,
    WindowsShim,
    NodeVersion,
    BrokenInstall,
    PackageFetch,
    SlowStart,
    WrongFlag,
    Interactive,
    ReadsToEof,
    Unflushed,
    StdoutNoise,
    ContentLength,
    Mcp,
    StdoutNotPipe,
    Version,
    OtherProtocol,
    InitializeShape,
    Auth,
    Backend,
    SilentHang,
    EarlyExit,
    Refused,
    Unreachable,
    Certificate,
    Unauthorized,
    WrongPath,
    Redirect,
    PortInUse,
    Dropped,
}

impl std::fmt::Display for Cause {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}
