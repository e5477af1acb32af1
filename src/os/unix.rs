//! Linux and macOS.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};

use rustix::process::{Pid, Resource, Rlimit, Signal, setrlimit};
use signal_hook::consts::{SIGHUP, SIGINT, SIGKILL, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGXFSZ};
use signal_hook::iterator::Signals;
use tokio::process::{Child, ChildStdin};
use tokio::signal::unix::{SignalKind, signal};

/// Configures `command` to start a new session and process group with no controlling terminal, as under an
/// editor. On Linux, all descendants inherit `tag`, even if they clear their environment.
pub fn isolate_process(command: &mut Command, tag: u64) {
    // SAFETY: the closure makes system calls only, and allocates nothing.
    unsafe {
        command.pre_exec(move || {
            set_process_tag(tag);
            Ok(rustix::process::setsid().map(drop)?)
        });
    }
}

/// Stores `tag` in `RLIMIT_LOCKS`, which every child inherits and Linux has not enforced since 2.4.
#[cfg(target_os = "linux")]
fn set_process_tag(tag: u64) {
    use rustix::process::getrlimit;
    _ = setrlimit(Resource::Locks, Rlimit { current: Some(tag), ..getrlimit(Resource::Locks) });
}

#[cfg(not(target_os = "linux"))]
fn set_process_tag(_: u64) {}

pub fn read_process_tag(pid: u32) -> Option<u64> {
    let limits = std::fs::read_to_string(format!("/proc/{pid}/limits")).ok()?;
    limits.split_once("Max file locks")?.1.split_whitespace().next()?.parse().ok()
}

/// Runs `command` in a new process group, so that it does not receive this group's signals, such as Ctrl-C.
pub fn set_new_process_group(command: &mut Command) {
    command.process_group(0);
}

pub fn kill_group(leader: u32) {
    _ = to_pid(leader).map(|group| rustix::process::kill_process_group(group, Signal::KILL));
}

/// Sends SIGTERM to `process`. Returns false on failure.
pub fn terminate_process(process: u32) -> bool {
    to_pid(process).is_some_and(|pid| rustix::process::kill_process(pid, Signal::TERM).is_ok())
}

fn to_pid(process: u32) -> Option<Pid> {
    Pid::from_raw(process.try_into().ok()?)
}

/// Returns a future that completes on SIGINT (Ctrl-C) or SIGTERM (a cancelled CI job).
pub fn listen_for_interrupt() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

pub fn has_execute_bit(file: &Path) -> bool {
    file.metadata().is_ok_and(|metadata| metadata.permissions().mode() & 0o111 != 0)
}

/// Returns the free bytes of the file system that contains `directory`, or `None` if it reports no size.
pub fn get_free_bytes(directory: &Path) -> Option<u64> {
    let stats = rustix::fs::statvfs(directory).ok().filter(|stats| stats.f_blocks > 0)?;
    Some(stats.f_bavail.saturating_mul(stats.f_frsize))
}

/// A duplicate of an agent's stdin descriptor, used to detect unread bytes. It keeps the pipe open until it is
/// dropped.
pub struct PipeMonitor(OwnedFd);

impl PipeMonitor {
    /// Returns `None` outside Linux, where the write end of a pipe cannot report the unread byte count.
    pub fn from_stdin(stdin: &ChildStdin) -> Option<Self> {
        stdin.as_fd().try_clone_to_owned().ok().filter(|_| cfg!(target_os = "linux")).map(Self)
    }

    pub fn is_drained(&self) -> bool {
        !rustix::io::ioctl_fionread(&self.0).is_ok_and(|unread| unread > 0)
    }

    /// The pipe's inode number, which is the same for both ends.
    pub fn inode(&self) -> Option<u64> {
        rustix::fs::fstat(&self.0).ok().map(|stat| stat.st_ino)
    }
}

/// Configures `options` to create a file that only its owner can access.
pub fn restrict_to_owner(options: &mut OpenOptions) -> &mut OpenOptions {
    options.mode(0o600)
}

/// Takes ownership of stdin and stdout as files that close on drop. Call it only once, and do not print
/// afterwards.
pub fn take_stdin_and_stdout() -> (File, File) {
    // SAFETY: the runtime has opened both, and nothing else in `tap` uses or closes them.
    let [stdin, stdout] = [0, 1].map(|descriptor| unsafe { File::from_raw_fd(descriptor) });
    for stream in [&stdin, &stdout] {
        _ = rustix::io::ioctl_fionbio(stream, false);
    }
    (stdin, stdout)
}

/// Makes a write to stderr fail with `WouldBlock` after `timeout` if stderr is a socket, as under Node and Neovim.
pub fn set_stderr_write_timeout(timeout: std::time::Duration) {
    if let Ok(descriptor) = io::stderr().as_fd().try_clone_to_owned() {
        _ = std::os::unix::net::UnixStream::from(descriptor).set_write_timeout(Some(timeout));
    }
}

/// Configures `command` to receive SIGKILL when this process dies, because SIGKILL cannot be forwarded. Linux
/// only.
#[cfg(target_os = "linux")]
pub fn kill_on_parent_exit(command: &mut Command) {
    // SAFETY: the closure makes one system call, and allocates nothing.
    unsafe {
        command.pre_exec(|| Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?));
    }
}

#[cfg(not(target_os = "linux"))]
pub fn kill_on_parent_exit(_: &mut Command) {}

const TERMINATION_SIGNALS: [i32; 4] = [SIGTERM, SIGINT, SIGHUP, SIGQUIT];

/// Replaces the default handlers of the signals to forward, and returns an iterator over the received signals.
pub fn listen_for_signals() -> io::Result<impl Iterator<Item = i32> + Send> {
    let mut signals = Signals::new(TERMINATION_SIGNALS.into_iter().chain([SIGUSR1, SIGUSR2, SIGXFSZ]))?;
    // SIGXFSZ is caught and dropped, so that a file size limit fails the recording without ending the
    // connection.
    Ok(std::iter::from_fn(move || signals.forever().next()).filter(|signal| *signal != SIGXFSZ))
}

pub fn is_termination_signal(signal: i32) -> bool {
    TERMINATION_SIGNALS.contains(&signal)
}

pub fn send_signal(process: u32, signal: i32) {
    if let (Some(pid), Some(signal)) = (to_pid(process), Signal::from_named_raw(signal)) {
        _ = rustix::process::kill_process(pid, signal);
    }
}

/// Whether `status` indicates SIGKILL or a termination signal. A shell or launcher reports that as the exit
/// code 128 + signal.
pub fn was_terminated_externally(status: ExitStatus) -> bool {
    let signal = status.signal().or(status.code().map(|code| code - 128));
    signal.is_some_and(|signal| signal == SIGKILL || is_termination_signal(signal))
}

/// Raises the signal that terminated the child, or returns the child's exit code if there was none.
pub fn propagate_exit_status(status: ExitStatus) -> u8 {
    let Some(signal) = status.signal() else { return status.code().unwrap_or(1) as u8 };
    // Disable this process's core dump, since only the child's is useful.
    _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
    _ = signal_hook::low_level::emulate_default_handler(signal);
    128 + signal as u8
}

/// Opens the handle to call [`File::lock`] on. The lock ends with the process, and leaves no file behind.
pub fn open_directory_lock(directory: &Path) -> io::Result<File> {
    File::open(directory)
}

/// Returns a handle that shares its offset with a writable descriptor that this process inherited.
pub fn duplicate_inherited_descriptor(number: u16) -> io::Result<File> {
    use rustix::fs::{OFlags, fcntl_getfl};
    use rustix::io::{FdFlags, fcntl_getfd};
    // SAFETY: `fcntl` fails on a descriptor that is not open, and nothing here closes an inherited one.
    let descriptor = unsafe { std::os::fd::BorrowedFd::borrow_raw(number.into()) };
    // Every descriptor that this process opened itself has close-on-exec set.
    let is_inherited = fcntl_getfd(descriptor).is_ok_and(|flags| !flags.contains(FdFlags::CLOEXEC));
    if !is_inherited || !fcntl_getfl(descriptor)?.intersects(OFlags::WRONLY | OFlags::RDWR) {
        return Err(io::Error::other(format!("descriptor {number} is not open for writing")));
    }
    Ok(descriptor.try_clone_to_owned()?.into())
}

/// Only Windows has job objects; here [`kill_group`] serves their purpose.
#[derive(Debug)]
pub enum JobObject {}

impl JobObject {
    pub fn assign(_child: &Child) -> Option<Self> {
        None
    }
}
