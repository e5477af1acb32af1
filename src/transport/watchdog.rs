//! Cleans up if the harness is killed without a chance to do so, as by SIGKILL.
//!
//! The watchdog is a second process that blocks on a pipe. The pipe closes on any exit of the harness. The
//! watchdog then kills every process tree of the run and removes the scratch directory.

use std::io;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use super::process::{RUN_TAG, kill_tagged_processes};

const REMOVAL_RETRY_COUNT: u32 = 20;
const REMOVAL_RETRY_DELAY: Duration = Duration::from_millis(100);

/// The first argument of the watchdog process.
pub const ROLE_ARGUMENT: &str = "--acp-conform-watchdog";

/// The watchdog process, with the write end of its stdin pipe.
pub struct Watchdog(Child);

impl Watchdog {
    /// Starts this executable again, to run [`run_watchdog`] on the run's tag and `scratch`.
    pub fn spawn(scratch: &Path) -> io::Result<Self> {
        let mut helper = Command::new(std::env::current_exe()?);
        helper
            .arg(ROLE_ARGUMENT)
            .arg(RUN_TAG.to_string())
            .arg(scratch)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        crate::os::set_new_process_group(&mut helper);
        helper.spawn().map(Self)
    }
}

impl Drop for Watchdog {
    /// Kills the watchdog before it cleans up: this run has done so itself, and other runs in this process
    /// may still be active.
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

/// The entry point of the watchdog process.
pub fn run_watchdog(run_tag: u64, scratch: &Path) -> io::Result<()> {
    // Ignore signals: one sent to every process of a CI job, or of this executable, also reaches the
    // watchdog.
    let _ignored_signals = crate::os::listen_for_signals()?;
    io::copy(&mut io::stdin(), &mut io::sink())?;
    kill_tagged_processes(|tag| tag >> 32 == run_tag);
    // A killed process may still create a file before it exits.
    for _ in 0..REMOVAL_RETRY_COUNT {
        match std::fs::remove_dir_all(scratch) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => std::thread::sleep(REMOVAL_RETRY_DELAY),
            _ => return Ok(()),
        }
    }
    std::fs::remove_dir_all(scratch)
}
