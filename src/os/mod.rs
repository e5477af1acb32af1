//! Platform-specific functions. `unix.rs` and `windows.rs` have the same interface.
//!
//! The reference agent has its own platform-specific code, because it shares no code with the judge.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;
pub mod tls;

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

pub use system::*;

pub const IS_UNIX: bool = cfg!(unix);
pub const IS_MACOS: bool = cfg!(target_os = "macos");
pub const IS_WINDOWS: bool = cfg!(windows);

/// Searches `path` for the program `name`, or resolves it against `cwd` if it has a directory component. On
/// Windows, the extensions in PATHEXT are tried, so `npx` resolves to `npx.cmd`.
pub fn find_program(name: &OsStr, path: Option<&OsString>, cwd: &Path) -> Option<PathBuf> {
    which::which_in(name, path, cwd).ok()
}
