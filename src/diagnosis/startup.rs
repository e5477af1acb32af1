//! Waits for the `initialize` response, and diagnoses its absence.
//!
//! Conclusive output ends the wait early. If the process has read the request and is idle, three probe
//! processes run the same command: one with stdin closed, one with a `Content-Length` framed request, and one
//! with an Agent Control Protocol task. A process that is busy or has not read its stdin may only be slow,
//! and is not probed.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::output::{ProcessOutput, diagnose_content_length};
pub(crate) use super::process::collect_output;
use super::process::diagnose_process_exit;
use super::{Diagnosis, format_command_line, program, protocol_detection, remote};
use crate::client::Connection;
use crate::protocol::method;
use crate::transport::{CommandSpec, ExitReason, ProcessTree, Stdio, TransportEvent};
use crate::util::lock;
use crate::verdict::Cause;

const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// A process that uses no CPU time for this long is idle.
const IDLE_THRESHOLD: Duration = Duration::from_millis(400);
/// How long to wait for the response after output that indicates a failure.
const GRACE_PERIOD: Duration = Duration::from_millis(600);
/// The response timeout after the request is read, for a command that contradicts a built-in preset.
const SUSPECT_RESPONSE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long to wait for output or an exit after stdin is closed.
const STDIN_CLOSE_TIMEOUT: Duration = Duration::from_millis(1500);

pub(crate) struct StartupMonitor<'a> {
    pub connection: &'a Connection,
    pub command: &'a CommandSpec,
    pub notifications: watch::Receiver<()>,
    /// The `initialize` request that was sent.
    pub request: Value,
    pub timeout: Duration,
    /// No process of this command has completed the handshake in this run, so a delay is diagnosed.
    pub is_first_start: bool,
    /// A built-in preset shows that the command does not start ACP mode. Closing stdin could then send the
    /// request to a paid model as a prompt, so no probes run.
    pub is_command_suspect: bool,
}

impl StartupMonitor<'_> {
    /// Waits until `has_response` returns true. Fails on an exit, a timeout or a conclusive diagnosis.
    pub async fn wait_for_response(mut self, has_response: impl Fn() -> bool) -> Result<(), Diagnosis> {
        let start = Instant::now();
        let mut cpu_monitor = CpuMonitor::default();
        // Polled here instead of spawned, so that the probe processes are killed before this function
        // returns.
        let mut probes = FuturesUnordered::new();
        let mut has_started_probes = false;
        let mut probe_result = None;
        // The output checks and the probes apply only to stdio.
        let is_remote = self.connection.with_remote(|_| ()).is_some();
        let mut last_check = start;
        let mut candidate_since = None;
        let mut read_since = None;
        loop {
            let has_exited = self.connection.exit_reason().is_some();
            if has_response() || self.connection.exceeded_limit().is_some() {
                return Ok(());
            } else if has_exited {
                return Err(diagnose_exit(self.connection, self.command, method::INITIALIZE));
            } else if is_remote && start.elapsed() > self.timeout {
                let event =
                    format!("did not respond to `initialize` within {} s", self.timeout.as_secs_f32());
                let diagnose_timeout =
                    || remote::diagnose_lost_connection(self.connection, Cause::SilentHang, &event);
                return Err(remote::diagnose_connect_failure(self.connection, self.command)
                    .unwrap_or_else(diagnose_timeout));
            } else if start.elapsed() > self.timeout {
                return Err(self.diagnose_timeout(cpu_monitor.is_idle(), &has_response).await);
            }
            tokio::select! {
                _ = timeout(POLL_INTERVAL, self.notifications.changed()) => {}
                Some(Some(diagnosis)) = probes.next() => probe_result = probe_result.or(Some(diagnosis)),
            }
            if is_remote || !self.is_first_start || last_check.elapsed() < 2 * POLL_INTERVAL {
                continue;
            }
            last_check = Instant::now();

            let output = collect_output(self.connection);
            let has_read = self.connection.with_process(Stdio::is_stdin_drained) == Some(true);
            let candidate = self
                .connection
                .has_raw_output()
                .then(|| diagnose_missing_newline(&output).or_else(|| output.diagnose_running_process()))
                .flatten();
            // Sampling CPU time is expensive, so skip it during a normal startup.
            if candidate.is_some() || has_read && start.elapsed() > IDLE_THRESHOLD {
                self.connection.with_process(|agent| cpu_monitor.sample_cpu_time(&agent.process_tree));
            }
            candidate_since = candidate.as_ref().map(|_| candidate_since.unwrap_or(last_check));
            let is_persistent = candidate_since.is_some_and(|since| since.elapsed() > GRACE_PERIOD);
            if let Some(diagnosis) = candidate
                .filter(|_| is_persistent && (cpu_monitor.is_idle() || output.has_screen_control_codes()))
            {
                return if has_response() { Ok(()) } else { Err(output.add_evidence_to(diagnosis)) };
            }
            read_since = read_since.or(has_read.then_some(last_check));
            let is_overdue = read_since.is_some_and(|since| since.elapsed() > SUSPECT_RESPONSE_TIMEOUT);
            if self.is_command_suspect && (is_overdue || cpu_monitor.is_idle_for(4 * IDLE_THRESHOLD)) {
                let diagnosis = Diagnosis::new(
                    Cause::SilentHang,
                    "the process has read `initialize` but has not responded",
                    "",
                );
                return if has_response() { Ok(()) } else { Err(output.add_evidence_to(diagnosis)) };
            } else if has_read && cpu_monitor.is_idle() && !self.is_command_suspect {
                if !std::mem::replace(&mut has_started_probes, true) {
                    probes.extend(self.build_probes());
                }
                // The main process started before the probe, so it has had at least as long to respond.
                if let Some(diagnosis) = probe_result.take() {
                    sleep(GRACE_PERIOD / 2).await;
                    return if has_response() {
                        Ok(())
                    } else {
                        Err(collect_output(self.connection).add_evidence_to(diagnosis))
                    };
                }
            }
        }
    }

    fn build_probes(&self) -> [BoxFuture<'static, Option<Diagnosis>>; 3] {
        let command = self.command.clone();
        let request = self.request.to_string();
        let closed_stdin = probe_closed_stdin(command.clone(), request.clone());
        let control_task = probe_control_protocol(command.clone());
        let framed_request = async move {
            let probe =
                ProbeProcess::spawn(&command, format!("Content-Length: {}\r\n\r\n{request}", request.len()))?;
            // An error about the header from a line-based agent is not a framed response.
            while !probe.get_stdout().to_lowercase().contains("content-length:")
                || !probe.get_stdout().contains("\"id\"")
                || probe.get_stdout().starts_with('{')
            {
                sleep(POLL_INTERVAL).await;
            }
            Some(
                diagnose_content_length()
                    .with_evidence("output after a framed request", probe.get_stdout().lines().take(1)),
            )
        };
        [closed_stdin.boxed(), control_task.boxed(), framed_request.boxed()]
    }

    /// Diagnoses a startup timeout. Closes stdin as a final probe, unless `is_command_suspect` is set.
    async fn diagnose_timeout(&self, was_idle: bool, has_response: &impl Fn() -> bool) -> Diagnosis {
        let before = collect_output(self.connection);
        let process_names =
            self.connection.with_process(|agent| agent.process_tree.list_process_names()).unwrap_or_default();
        let has_read = self.connection.with_process(Stdio::is_stdin_drained) == Some(true);
        let is_busy = !was_idle && self.is_busy().await;
        if !self.is_command_suspect {
            self.connection.close_transport();
        }
        let start = Instant::now();
        while !has_response()
            && self.connection.exit_reason().is_none()
            && start.elapsed() < STDIN_CLOSE_TIMEOUT.min(self.timeout)
        {
            sleep(POLL_INTERVAL / 5).await;
        }
        let after = collect_output(self.connection);
        let summary = format!("no response to `initialize` within {} s", self.timeout.as_secs_f32());
        let matched = before.match_error_patterns().filter(|diagnosis| {
            matches!(
                diagnosis.cause,
                Cause::PackageFetch | Cause::NodeVersion | Cause::Auth | Cause::Interactive
            )
        });
        let diagnosis = match matched {
            _ if has_response() && has_read => diagnose_unflushed_output(),
            _ if has_response() => {
                diagnose_slow_start(&format!("{summary}, but one arrived shortly afterwards"))
            }
            Some(diagnosis) => diagnosis,
            // Every agent exits at EOF on stdin, so only new output shows that it was waiting for EOF.
            None if has_read
                && after.exit.is_some()
                && (after.stdout != before.stdout || after.stderr != before.stderr) =>
            {
                diagnose_read_to_eof(&format!(
                    "{summary}; the process reads its stdin, and writes output only at EOF"
                ))
            }
            None => {
                let state = format!(
                    "{}, and {}",
                    if is_busy { "the process is busy" } else { "the process is idle" },
                    if has_read { "has read the request" } else { "has not read its stdin" }
                );
                let fix = "If the agent starts slowly, raise --startup-timeout. Otherwise check its ACP flag, and try it with an empty HOME.";
                Diagnosis::new(Cause::SilentHang, format!("{summary}; {state}"), fix)
                    .with_evidence("processes", [process_names.join(", ")])
            }
        };
        before.add_evidence_to(diagnosis)
    }

    async fn is_busy(&self) -> bool {
        let measure_cpu_time = || self.connection.with_process(|agent| agent.process_tree.measure_cpu_time());
        let before = measure_cpu_time();
        sleep(2 * POLL_INTERVAL).await;
        measure_cpu_time() > before
    }
}

/// Diagnoses an exit or disconnection that occurred before the response to `method`.
pub(crate) fn diagnose_exit(connection: &Connection, command: &CommandSpec, method: &str) -> Diagnosis {
    if connection.with_remote(|_| ()).is_some() && connection.with_process(Stdio::has_exited) != Some(true) {
        let event =
            format!("{} before it responded to `{method}`", connection.exit_reason().unwrap_or_default());
        return remote::diagnose_connect_failure(connection, command)
            .unwrap_or_else(|| remote::diagnose_lost_connection(connection, Cause::Dropped, &event));
    }
    diagnose_process_exit(connection, command, method)
}

/// Diagnoses the `error` from spawning `command`.
pub(crate) fn diagnose_spawn_error(command: &CommandSpec, error: &std::io::Error) -> Diagnosis {
    let exit = Some(ExitReason::Other(format!("could not be started: {error}")));
    let output = ProcessOutput { exit, ..ProcessOutput::default() };
    let diagnose_denied = || {
        Diagnosis::new(
            Cause::NotExecutable,
            "the program or its interpreter is not executable",
            "Run chmod +x on both.",
        )
    };
    match program::inspect_program(command)
        .or_else(|| (error.kind() == std::io::ErrorKind::PermissionDenied).then(diagnose_denied))
    {
        Some(diagnosis) => output.add_evidence_to(diagnosis),
        None => output.diagnose_exit(method::INITIALIZE, &format_command_line([&command.program])),
    }
}

pub(crate) fn diagnose_slow_start(message: &str) -> Diagnosis {
    Diagnosis::new(
        Cause::SlowStart,
        message,
        "Install the agent beforehand and launch it directly; npx and uvx download it on the first start.",
    )
}

fn diagnose_unflushed_output() -> Diagnosis {
    let fix = "Flush stdout after each line, and respond to each request as it is read; as a workaround, set PYTHONUNBUFFERED=1 or use stdbuf -oL.";
    Diagnosis::new(Cause::Unflushed, "the `initialize` response arrives only after stdin is closed", fix)
}

fn diagnose_read_to_eof(message: &str) -> Diagnosis {
    Diagnosis::new(
        Cause::ReadsToEof,
        message,
        "Check the flag that starts ACP mode; in that mode the program must not wait for piped input.",
    )
}

fn diagnose_missing_newline(output: &ProcessOutput) -> Option<Diagnosis> {
    let last_line = serde_json::from_str::<Value>(output.stdout.rsplit('\n').next()?).ok()?;
    let build_diagnosis = || {
        Diagnosis::new(
            Cause::Unflushed,
            "the response has no trailing newline",
            "End each message with a newline.",
        )
    };
    last_line
        .get("id")
        .filter(|_| !output.stdout.to_lowercase().contains("content-length"))
        .map(|_| build_diagnosis())
}

/// Detects when a process tree stops using CPU time.
#[derive(Default)]
struct CpuMonitor {
    last_change: Option<(Duration, Instant)>,
    last_sample_time: Option<Instant>,
}

impl CpuMonitor {
    fn sample_cpu_time(&mut self, process_tree: &ProcessTree) {
        // Event loops and garbage collectors use some CPU time even when idle.
        const IDLE_CPU_TOLERANCE: Duration = Duration::from_millis(20);
        let cpu_time = process_tree.measure_cpu_time();
        if self.last_change.is_none_or(|(earlier, _)| cpu_time.abs_diff(earlier) > IDLE_CPU_TOLERANCE) {
            self.last_change = Some((cpu_time, Instant::now()));
        }
        self.last_sample_time = Some(Instant::now());
    }

    fn is_idle(&self) -> bool {
        self.is_idle_for(IDLE_THRESHOLD)
    }

    fn is_idle_for(&self, duration: Duration) -> bool {
        self.last_change
            .zip(self.last_sample_time)
            .is_some_and(|((_, since), sample_time)| sample_time - since > duration)
    }
}

/// An additional process of the agent's command, which is not recorded in the transcript.
struct ProbeProcess {
    process: Stdio,
    /// The process's stdout, stderr and exit reason.
    captured: Arc<Mutex<ProcessOutput>>,
}

impl ProbeProcess {
    fn spawn(command: &CommandSpec, input: String) -> Option<Self> {
        const MAX_OUTPUT_BYTES: usize = 64 << 10;
        let output = Arc::new(Mutex::new(ProcessOutput::default()));
        let shared = output.clone();
        let process = Stdio::spawn(command, move |event| {
            let output = &mut *lock(&shared);
            let (text, bytes) = match event {
                TransportEvent::Line { bytes, .. } | TransportEvent::Fragment { bytes, is_stderr: false } => {
                    (&mut output.stdout, bytes)
                }
                TransportEvent::Stderr(bytes) => (&mut output.stderr, bytes),
                TransportEvent::Closed(reason) => return output.exit = Some(reason),
                _ => return,
            };
            if text.len() < MAX_OUTPUT_BYTES {
                *text += &(String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_OUTPUT_BYTES)]) + "\n");
            }
        });
        let process = process.ok()?;
        process.send_chunks([Bytes::from(input)]);
        Some(Self { process, captured: output })
    }

    fn get_stdout(&self) -> String {
        lock(&self.captured).stdout.clone()
    }
}

async fn probe_control_protocol(command: CommandSpec) -> Option<Diagnosis> {
    let probe = ProbeProcess::spawn(&command, protocol_detection::build_probe_task(1.into()) + "\n")?;
    loop {
        sleep(POLL_INTERVAL).await;
        let detect_protocol =
            |line| protocol_detection::detect_control_protocol(&serde_json::from_str(line).ok()?);
        if let Some(diagnosis) = probe.get_stdout().lines().find_map(detect_protocol) {
            return Some(diagnosis);
        }
    }
}

/// Starts a probe process, waits until it is idle, then closes its stdin and diagnoses any new output.
async fn probe_closed_stdin(command: CommandSpec, request: String) -> Option<Diagnosis> {
    let probe = ProbeProcess::spawn(&command, request + "\n")?;
    let mut cpu_monitor = CpuMonitor::default();
    while !(probe.process.is_stdin_drained() && cpu_monitor.is_idle()) {
        sleep(2 * POLL_INTERVAL).await;
        cpu_monitor.sample_cpu_time(&probe.process.process_tree);
    }
    // A probe that has already exited, for example on a port or lock conflict, is inconclusive.
    let before = Some(lock(&probe.captured))
        .filter(|output| output.exit.is_none())
        .map(|output| (output.stdout.len(), output.stderr.len()))?;
    probe.process.close_stdin();
    while lock(&probe.captured).exit.is_none() && probe.get_stdout().len() == before.0 {
        sleep(POLL_INTERVAL / 5).await;
    }
    sleep(POLL_INTERVAL).await;
    let output = lock(&probe.captured);
    let stdout = &output.stdout[before.0..];
    let stderr = &output.stderr[before.1..];
    if stdout.contains("\"jsonrpc\"") {
        return Some(diagnose_unflushed_output());
    }
    // A slow agent may also exit at EOF on stdin, with or without an error message.
    let has_reacted = !stdout.trim().is_empty() || super::output::contains_auth_error(stderr);
    let lines = stdout.lines().chain(stderr.lines()).filter(|line| !line.trim().is_empty()).take(3);
    has_reacted.then(|| {
        diagnose_read_to_eof("the program reads stdin until EOF, and then runs as a non-ACP command")
            .with_evidence("after closing stdin", lines)
    })
}
