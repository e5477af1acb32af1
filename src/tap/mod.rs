//! `tap`: a proxy that an editor launches in place of the agent, and that records their traffic.
//!
//! It does not judge the traffic, and is transparent to both sides. Each stream has a blocking thread, which
//! adds less latency than an async runtime.

mod recorder;

use std::ffi::OsString;
use std::io::{self, IsTerminal, Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::os;
use crate::protocol::Party;
use crate::transcript::Stream;
use crate::transport::describe_exit;
use crate::util::text::sanitize_text;
use recorder::TapRecorder;

/// How long to keep reading the agent's pipes after it exits. A surviving child process can keep them open.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);
/// The size of each write to stderr. Small writes make the progress of a slow reader observable.
const STDERR_WRITE_BYTES: usize = 1 << 10;
/// A blocked write to a socket wakes only when most of its buffer has drained, so it is retried at this interval.
const STDERR_RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// Runs `program` with `args`, and records its traffic to `record_path`. Returns its exit status, or raises the
/// signal that terminated it.
pub fn run_proxy(record_path: &Path, program: &OsString, args: &[OsString]) -> io::Result<u8> {
    // On Windows, `Command` does not resolve `npx` to `npx.cmd`.
    let path = std::env::var_os("PATH");
    let resolved_path =
        os::IS_WINDOWS.then(|| os::find_program(program, path.as_ref(), Path::new("."))).flatten();
    let mut command =
        Command::new(resolved_path.as_ref().map_or(&**program, |resolved_path| resolved_path.as_os_str()));
    os::kill_on_parent_exit(command.args(args));
    let signals = os::listen_for_signals()?;

    // Editors run the same command in a terminal for login, which needs the terminal and must not be recorded.
    let recorder = Arc::new(if io::stdin().is_terminal() {
        print_warning("stdin is a terminal and not an editor, so nothing is recorded");
        TapRecorder::new_disabled()
    } else {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        TapRecorder::start_recording(record_path, [program].into_iter().chain(args))
    });
    let mut agent = match command.spawn() {
        Ok(agent) => agent,
        Err(error) => {
            print_warning(&format!("cannot start {}: {error}", program.display()));
            recorder.finish_recording(Party::Agent, format!("could not be started ({error})"));
            return Ok(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 });
        }
    };

    let is_running = Arc::new(AtomicBool::new(true));
    let is_terminating = Arc::new(AtomicBool::new(false));
    thread::spawn({
        let recorder = recorder.clone();
        let pid = agent.id();
        let is_running = is_running.clone();
        let is_terminating = is_terminating.clone();
        move || {
            for signal in signals {
                if os::is_termination_signal(signal) {
                    is_terminating.store(true, Ordering::Relaxed);
                    recorder.record_client_close();
                }
                // After the agent exits, `pid` may be reused by another process.
                if is_running.load(Ordering::Relaxed) {
                    os::send_signal(pid, signal);
                }
            }
        }
    });
    let outputs = connect_pipes(&mut agent, &recorder);
    let status = agent.wait()?;
    is_running.store(false, Ordering::Relaxed);
    drain_outputs(&outputs, || recorder.is_output_waiting() && !is_terminating.load(Ordering::Relaxed));

    let ended_by = if os::was_terminated_externally(status) { Party::Client } else { Party::Agent };
    recorder.finish_recording(ended_by, describe_exit(Ok(status)));
    Ok(os::propagate_exit_status(status))
}

/// Connects the agent's pipes to this process's standard streams. Returns the threads that forward stdout and
/// stderr.
fn connect_pipes(agent: &mut Child, recorder: &Arc<TapRecorder>) -> Vec<JoinHandle<()>> {
    let (Some(stdin), Some(stdout), Some(stderr)) =
        (agent.stdin.take(), agent.stdout.take(), agent.stderr.take())
    else {
        return Vec::new();
    };
    let (from_editor, to_editor) = os::take_stdin_and_stdout();
    os::set_stderr_write_timeout(STDERR_RETRY_INTERVAL);
    let monitor_recorder = recorder.clone();
    thread::spawn(move || monitor_recorder.monitor_idle_time());
    spawn_forwarder(Stream::Stdin, from_editor, stdin, recorder.clone());
    vec![
        spawn_forwarder(Stream::Stdout, stdout, to_editor, recorder.clone()),
        spawn_forwarder(Stream::Stderr, stderr, io::stderr(), recorder.clone()),
    ]
}

/// Spawns a thread that copies `source` to `sink` until either closes, and then closes the other.
fn spawn_forwarder(
    stream: Stream,
    mut source: impl Read + Send + 'static,
    mut sink: impl Write + Send + 'static,
    recorder: Arc<TapRecorder>,
) -> JoinHandle<()> {
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        let is_source_closed = loop {
            let bytes = match source.read(&mut buffer) {
                Ok(length @ 1..) => &buffer[..length],
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                _ => break true,
            };
            // Record before forwarding, so that no response precedes its request and a kill loses no received
            // data.
            recorder.record_bytes(stream, bytes);
            if forward_bytes(stream, bytes, &mut sink, &recorder).is_err() {
                break false;
            }
        };
        recorder.close_stream(stream);
        match (stream, is_source_closed) {
            (Stream::Stdin, true) | (Stream::Stdout, false) => recorder.record_close(Party::Client),
            (Stream::Stdout, true) => recorder.record_close(Party::Agent),
            _ => {}
        }
    })
}

fn forward_bytes(
    stream: Stream,
    mut bytes: &[u8],
    sink: &mut impl Write,
    recorder: &TapRecorder,
) -> io::Result<()> {
    if stream != Stream::Stderr {
        return recorder.track_write(stream, || sink.write_all(bytes));
    }
    while !bytes.is_empty() {
        let chunk = &bytes[..bytes.len().min(STDERR_WRITE_BYTES)];
        bytes = &bytes[recorder.track_write(stream, || write_with_retry(sink, chunk))?..];
    }
    Ok(())
}

/// Blocks until `sink` accepts some of `bytes`, and returns how many.
fn write_with_retry(sink: &mut impl Write, bytes: &[u8]) -> io::Result<usize> {
    loop {
        match sink.write(bytes) {
            Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {
                thread::sleep(Duration::from_millis(1));
            }
            result => return result,
        }
    }
}

/// Waits for the `outputs` threads to finish, for at most `DRAIN_TIMEOUT`. The timeout restarts while
/// `is_output_pending` returns true.
fn drain_outputs(outputs: &[JoinHandle<()>], is_output_pending: impl Fn() -> bool) {
    let mut start_time = Instant::now();
    while !outputs.iter().all(JoinHandle::is_finished) && start_time.elapsed() < DRAIN_TIMEOUT {
        thread::sleep(Duration::from_millis(1));
        if is_output_pending() {
            start_time = Instant::now();
        }
    }
}

fn print_warning(message: &str) {
    _ = writeln!(io::stderr(), "acp-conform tap: {}", sanitize_text(message));
}
