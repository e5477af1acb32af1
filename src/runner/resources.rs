//! Detects memory and disk exhaustion, so that the run ends without attributing failures to the agent.

use std::path::Path;
use std::thread;
use std::time::Duration;

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};
use tokio::sync::oneshot;

use crate::os;
use crate::verdict::{Incomplete, Reason};

/// The maximum growth of the harness's resident memory. Each input has its own limit; this one bounds their
/// sum.
const MAX_MEMORY_GROWTH_BYTES: u64 = 240 << 20;
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// With less free space than this, the agent's writes may already have failed.
const MIN_FREE_BYTES: u64 = 1 << 20;

/// Waits until resident memory has grown by `MAX_MEMORY_GROWTH_BYTES`, and returns an error message.
pub(super) async fn wait_for_memory_limit() -> String {
    let (sender, receiver) = oneshot::channel();
    // Use a dedicated thread, since the runtime's threads are busy while memory grows.
    _ = thread::Builder::new().spawn(move || monitor_memory(sender));
    if receiver.await.is_err() {
        std::future::pending::<()>().await;
    }
    format!("the agent's output uses over {} MiB of memory", MAX_MEMORY_GROWTH_BYTES >> 20)
}

fn monitor_memory(sender: oneshot::Sender<()>) -> Option<()> {
    let mut system = System::new().ok()?;
    let pid = sysinfo::get_current_pid().ok()?;
    let mut read_resident_bytes = || {
        let refresh_kind = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, refresh_kind);
        system.process(pid).map(Process::memory)
    };
    let initial_bytes = read_resident_bytes()?;
    while read_resident_bytes()? < initial_bytes + MAX_MEMORY_GROWTH_BYTES && !sender.is_closed() {
        thread::sleep(POLL_INTERVAL);
    }
    sender.send(()).ok()
}

/// Returns an error message if the file system of `directory` has less than `MIN_FREE_BYTES` free.
pub(super) fn check_free_space(directory: &Path) -> Option<String> {
    let is_full = os::get_free_bytes(directory)? < MIN_FREE_BYTES;
    is_full.then(|| {
        format!("the disk that contains {} is full", directory.parent().unwrap_or(directory).display())
    })
}

pub(super) fn build_disk_full_error(message: String) -> Incomplete {
    let fix = "Free some disk space, or select another disk with TMPDIR and --transcripts.".to_owned();
    Incomplete { fix, ..Incomplete::new(Reason::Limit, message) }
}
