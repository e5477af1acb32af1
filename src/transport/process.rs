//! Spawns a process, and tracks and kills its descendants.
//!
//! Killing the root process misses an agent behind `npx`, and killing its process group misses a child that
//! called `setsid`. So each process tree also has a tag that children inherit: in `TAG_VARIABLE`, and on
//! Linux in a process attribute that persists when the environment is cleared.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use foldhash::HashSet;
use sysinfo::{Process, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System, UpdateKind};
use tokio::process::{Child, Command};

use crate::os;

pub const TAG_VARIABLE: &str = "ACP_CONFORM_FAMILY";
/// Bounds the kill loop for a process tree that forks as fast as it is killed.
const MAX_SWEEP_COUNT: usize = 50;

/// The upper 32 bits of the tag of every process tree that this harness process spawns.
pub(super) static RUN_TAG: LazyLock<u32> = LazyLock::new(|| fastrand::u32(1 << 30..1 << 31));

/// The program, arguments, working directory and environment of a process to spawn.
#[derive(Clone, Debug)]
pub struct CommandSpec {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub cwd: PathBuf,
    /// The complete environment; no variable is inherited.
    pub env: BTreeMap<OsString, OsString>,
}

impl CommandSpec {
    /// Looks up the environment variable `name`, case-insensitively on Windows, where PATH is `Path`.
    pub fn find_variable(&self, name: &str) -> Option<&OsString> {
        self.env.get(OsStr::new(name)).or_else(|| {
            self.env
                .iter()
                .find(|(key, _)| os::IS_WINDOWS && key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value)
        })
    }

    /// Spawns the program as the root of a new process tree. `configure_stdio` sets its standard streams.
    pub fn spawn(
        &self,
        configure_stdio: impl FnOnce(&mut Command) -> &mut Command,
    ) -> io::Result<(Child, ProcessTree)> {
        static TREE_COUNT: AtomicU32 = AtomicU32::new(0);
        let tag = u64::from(*RUN_TAG) << 32 | u64::from(TREE_COUNT.fetch_add(1, Ordering::Relaxed));
        let mut command = Command::new(&self.program);
        command
            .args(&self.args)
            .current_dir(&self.cwd)
            .env_clear()
            .envs(&self.env)
            .env(TAG_VARIABLE, tag.to_string());
        os::isolate_process(command.as_std_mut(), tag);
        let child = configure_stdio(&mut command).spawn()?;
        let process_tree = ProcessTree { tag, root_pid: child.id(), job: os::JobObject::assign(&child) };
        Ok((child, process_tree))
    }
}

/// A spawned process and its descendants. Dropping the value kills them.
#[derive(Debug)]
pub struct ProcessTree {
    tag: u64,
    root_pid: Option<u32>,
    job: Option<os::JobObject>,
}

impl ProcessTree {
    /// Returns the executable names of the running processes in the tree.
    pub fn list_process_names(&self) -> Vec<String> {
        let Some(system) = read_process_table() else { return Vec::new() };
        let names = find_tagged_processes(&system, &|tag| tag == self.tag).into_iter().map(|process| {
            process.exe().and_then(Path::file_name).unwrap_or(process.name()).to_string_lossy().into_owned()
        });
        names.collect()
    }

    /// Returns the total CPU time of the running processes in the tree.
    pub fn measure_cpu_time(&self) -> Duration {
        let Some(system) = read_process_table() else { return Duration::ZERO };
        Duration::from_millis(
            find_tagged_processes(&system, &|tag| tag == self.tag)
                .into_iter()
                .map(Process::accumulated_cpu_time)
                .sum(),
        )
    }

    /// Whether the tree contains a launcher, such as `docker` or `ssh`, that may run the agent on another
    /// file system.
    pub fn may_be_remote(&self) -> bool {
        const LAUNCHERS: [&str; 9] =
            ["docker", "podman", "nerdctl", "kubectl", "ssh", "wsl", "lima", "bwrap", "unshare"];
        self.list_process_names()
            .iter()
            .any(|name| LAUNCHERS.iter().any(|launcher| name.starts_with(launcher)))
    }

    pub fn kill(&mut self) {
        // Kill by tag first: that finds descendants through parents that the group kill would remove.
        kill_tagged_processes(|tag| tag == self.tag);
        self.job = None;
        if let Some(pid) = self.root_pid.take() {
            os::kill_group(pid);
        }
    }

    /// Sends SIGTERM to every process in the tree.
    pub fn terminate_all(&self) {
        let Some(system) = read_process_table() else { return };
        for process in find_tagged_processes(&system, &|tag| tag == self.tag) {
            _ = os::terminate_process(process.pid().as_u32());
        }
    }

    /// Sends SIGTERM to the root process only, as editors do. Returns false if the signal cannot be sent.
    pub fn terminate_root(&self) -> bool {
        self.root_pid.is_some_and(os::terminate_process)
    }
}

impl Drop for ProcessTree {
    fn drop(&mut self) {
        if self.root_pid.is_some() {
            self.kill();
        }
    }
}

/// Kills every process whose tag satisfies `matches_tag`, and its descendants.
pub(super) fn kill_tagged_processes(matches_tag: impl Fn(u64) -> bool) {
    let mut killed = HashSet::default();
    for _ in 0..MAX_SWEEP_COUNT {
        let Some(system) = read_process_table() else { return };
        // Kill parents first, or a shell could run its next command when its child exits.
        let mut processes = find_tagged_processes(&system, &matches_tag);
        processes.sort_by_key(|process| (process.start_time(), process.pid()));
        let new_processes = processes.into_iter().filter(|process| killed.insert(process.pid()));
        if new_processes.map(Process::kill).count() == 0 {
            return;
        }
    }
}

/// Reads the process table. Returns `None` on systems without one, where the group kill still works.
fn read_process_table() -> Option<System> {
    let mut system = System::new().ok()?;
    let refresh_kind = ProcessRefreshKind::nothing()
        .without_tasks()
        .with_environ(UpdateKind::Always)
        .with_exe(UpdateKind::Always)
        .with_cpu();
    system.refresh_processes_specifics(ProcessesToUpdate::All, true, refresh_kind);
    Some(system)
}

fn find_tagged_processes<'s>(system: &'s System, matches_tag: &dyn Fn(u64) -> bool) -> Vec<&'s Process> {
    let parse_tag =
        |entry: &OsString| entry.to_str()?.strip_prefix(TAG_VARIABLE)?.strip_prefix('=')?.parse().ok();
    let read_tag = |process: &Process| {
        process.environ().iter().find_map(parse_tag).or_else(|| os::read_process_tag(process.pid().as_u32()))
    };
    // Skip kernel threads, which have no executable and make up most of the process table.
    let user_processes = system
        .processes()
        .values()
        .filter(|process| process.exe().is_some() || !process.environ().is_empty());
    let tagged: HashSet<_> = user_processes
        .filter(|process| read_tag(process).is_some_and(matches_tag))
        .map(Process::pid)
        .collect();
    let is_tagged = |process: &Process| tagged.contains(&process.pid());
    let ancestors = |process| {
        std::iter::successors(Some(process), |process: &&Process| system.process(process.parent()?))
    };
    let running = system.processes().values().filter(|process| process.status() != ProcessStatus::Zombie);
    running.filter(|&process| ancestors(process).take(system.processes().len()).any(is_tagged)).collect()
}
