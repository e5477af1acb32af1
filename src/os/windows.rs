//! Windows has no sessions or signals, so a process tree is identified only by environment and parent process
//! ids.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::windows::io::{AsRawHandle, FromRawHandle};
use std::os::windows::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

use tokio::process::{Child, ChildStdin};
use tokio::signal::windows::{ctrl_break, ctrl_c};

const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;

pub fn isolate_process(command: &mut Command, _tag: u64) {
    set_new_process_group(command);
}

pub fn read_process_tag(_pid: u32) -> Option<u64> {
    None
}

pub fn set_new_process_group(command: &mut Command) {
    command.creation_flags(CREATE_NEW_PROCESS_GROUP);
}

pub fn kill_group(_leader: u32) {}

pub fn terminate_process(_process: u32) -> bool {
    false
}

/// Waits for Ctrl-C or Ctrl-Break. A process in its own process group receives only Ctrl-Break.
pub fn listen_for_interrupt() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = ctrl_c()?;
    let mut stop = ctrl_break()?;
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = stop.recv() => {}
        }
    })
}

pub fn has_execute_bit(_file: &Path) -> bool {
    false
}

pub fn get_free_bytes(_directory: &Path) -> Option<u64> {
    None
}

pub enum PipeMonitor {}

impl PipeMonitor {
    pub fn from_stdin(_stdin: &ChildStdin) -> Option<Self> {
        None
    }

    pub fn is_drained(&self) -> bool {
        match *self {}
    }

    pub fn inode(&self) -> Option<u64> {
        match *self {}
    }
}

/// Returns `options` unchanged: a new file inherits the permissions of its directory.
pub fn restrict_to_owner(options: &mut OpenOptions) -> &mut OpenOptions {
    options
}

pub fn take_stdin_and_stdout() -> (File, File) {
    let handles = (io::stdin().as_raw_handle(), io::stdout().as_raw_handle());
    // SAFETY: nothing else in `tap` uses or closes them.
    unsafe { (File::from_raw_handle(handles.0), File::from_raw_handle(handles.1)) }
}

pub fn set_stderr_write_timeout(_timeout: std::time::Duration) {}

pub fn kill_on_parent_exit(_command: &mut Command) {}

pub fn listen_for_signals() -> io::Result<impl Iterator<Item = i32> + Send> {
    Ok(std::iter::empty())
}

pub fn is_termination_signal(_signal: i32) -> bool {
    false
}

pub fn send_signal(_process: u32, _signal: i32) {}

/// Always true, because the caller of `TerminateProcess` can choose any exit code.
pub fn was_terminated_externally(_status: ExitStatus) -> bool {
    true
}

/// Exits directly, because a Windows exit code has more bits than `main` can return.
pub fn propagate_exit_status(status: ExitStatus) -> u8 {
    std::process::exit(status.code().unwrap_or(1))
}

pub fn open_directory_lock(directory: &Path) -> io::Result<File> {
    use std::os::windows::fs::OpenOptionsExt;
    const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
    let path = directory.join(".acp-conform.lock");
    File::options().write(true).create(true).custom_flags(FILE_FLAG_DELETE_ON_CLOSE).open(path)
}

pub fn duplicate_inherited_descriptor(_number: u16) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

/// Contains a process and its later descendants. They are killed when it is dropped, or when the harness exits.
#[derive(Debug)]
pub struct JobObject {
    _job: win32job::Job,
}

impl JobObject {
    /// Returns `None` if `child` has exited, or the system denies the assignment.
    pub fn assign(child: &Child) -> Option<Self> {
        let job = win32job::Job::create_with_limit_info(
            win32job::ExtendedLimitInfo::new().limit_kill_on_job_close(),
        )
        .ok()?;
        job.assign_process(child.raw_handle()? as isize).ok()?;
        Some(Self { _job: job })
    }
}
