//! Under agent misbehaviour or I/O failure, a run produces a verdict, uses bounded memory and leaks no process.
#![cfg(target_os = "linux")]

mod support;

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use acp_conform::report::{Reason, Report};
use rustix::process::{Pid, Signal, kill_process};
use support::PROGRAM;
use tempfile::TempDir;

const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/hostile.py");
const MAX_MEMORY_KIB: u64 = 400_000_000 / 1024;
/// Long enough that only a hang exceeds it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(180);

struct HostileRun {
    harness: Child,
    directory: TempDir,
}

impl HostileRun {
    /// Runs the agent with `behaviour` in two concurrent processes, unless `options` contains `--jobs=1`.
    fn start(behaviour: &str, options: &[&str]) -> Self {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("private"), "for-my-eyes").unwrap();
        let mut command = Command::new(PROGRAM);
        command.args(["run", "--report", "json=report", "--transcripts", "traffic"]);
        command.args((!options.contains(&"--jobs=1")).then_some("--jobs=2"));
        command.args(["--filter", "short_command", "--filter", "terminals::failing_command"]).args(options);
        command.args(["--", "python3", AGENT, behaviour]).arg(directory.path()).current_dir(directory.path());
        Self { harness: command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap(), directory }
    }

    fn wait_for_detached_child(&self) {
        wait_until("a child detaches", || {
            find_processes_by_path(self.directory.path())
                .iter()
                .any(|command_line| command_line.starts_with("sh\0-c\0sleep"))
        });
    }

    /// Waits for the harness to exit, and checks its peak memory and for leaked processes. Returns the exit code and
    /// the report, if any.
    fn wait_for_exit(&mut self) -> (Option<i32>, Option<Report>) {
        let status_file = format!("/proc/{}/status", self.harness.id());
        wait_until("the run ends", || {
            let status = fs::read_to_string(&status_file).unwrap_or_default();
            let peak = status
                .split_once("VmHWM:")
                .and_then(|(_, rest)| rest.split_whitespace().next()?.parse().ok());
            assert!(peak.unwrap_or(0) < MAX_MEMORY_KIB, "peak memory of the harness: {peak:?} kB");
            self.harness.try_wait().unwrap().is_some()
        });
        wait_until("no process is left", || find_processes_by_path(self.directory.path()).is_empty());
        let report = fs::read(self.directory.path().join("report")).ok();
        (self.harness.wait().unwrap().code(), report.map(|json| serde_json::from_slice(&json).unwrap()))
    }
}

impl Drop for HostileRun {
    fn drop(&mut self) {
        _ = self.harness.kill();
    }
}

fn wait_until(description: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < WAIT_TIMEOUT, "timed out waiting until {description}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

fn find_processes_by_path(directory: &Path) -> Vec<String> {
    let lines = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| fs::read_to_string(entry.path().join("cmdline")).ok());
    lines.filter(|line| line.contains(directory.to_str().unwrap())).collect()
}

fn list_violated_rules(report: &Report) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.rule.as_str()).collect()
}

#[track_caller]
fn assert_limit_reached(behaviour: &str, expected_text: &str) {
    assert_limit_reached_with_options(&[], behaviour, expected_text);
}

#[track_caller]
fn assert_limit_reached_with_options(options: &[&str], behaviour: &str, expected_text: &str) {
    let report = HostileRun::start(behaviour, options).wait_for_exit().1.unwrap();
    let incomplete = report
        .incomplete
        .as_ref()
        .unwrap_or_else(|| panic!("{behaviour}: {:?}", list_violated_rules(&report)));
    assert!(
        incomplete.reason == Reason::Limit && incomplete.message.contains(expected_text),
        "{behaviour}: {incomplete:?}"
    );
    assert!(
        !list_violated_rules(&report).contains(&"rpc.response.sent"),
        "{behaviour}: a limit caused a finding"
    );
}

#[track_caller]
fn assert_violation(behaviour: &str, options: &[&str], rule: &str) {
    let report = HostileRun::start(behaviour, options).wait_for_exit().1.unwrap();
    assert!(
        list_violated_rules(&report).contains(&rule) && report.incomplete.is_none(),
        "{behaviour}: {:?} {:?}",
        list_violated_rules(&report),
        report.incomplete
    );
}

#[test]
fn excessive_output_stops_at_a_limit() {
    assert_limit_reached("floods-stdout", "one scenario");
    assert_limit_reached("floods-noise", "50000 lines");
    assert_limit_reached("endless-line", "longer than 64 MiB");
}

#[test]
fn excessive_memory_use_stops_at_a_limit() {
    assert_limit_reached("floods-values", "of memory");
    assert_limit_reached("floods-the-model", "of memory");
    assert_limit_reached("too-many-values", "JSON values");
    assert_limit_reached_with_options(&["--jobs=1"], "never-reads", "unread");
    // Two concurrent jobs may reach the total memory limit first.
    assert_limit_reached("never-reads", "MiB");
}

#[test]
fn a_message_of_50_megabytes_is_judged() {
    // Two such messages at the same time may reach the total memory limit.
    assert_violation("huge-message", &["--timeout=30", "--jobs=1"], "transport.line.bounded");
}

#[test]
fn deep_nesting_and_thousands_of_requests_are_judged() {
    assert_violation("deep-nesting", &["--timeout=30"], "transport.json.portable");
    assert_violation("thousands-of-requests", &["--timeout=30"], "permission.options.non-empty");
}

#[test]
fn agent_that_never_responds_violates_response_sent() {
    for behaviour in ["floods-stderr", "closes-stdout", "stays-behind"] {
        assert_violation(behaviour, &["--timeout=1.5"], "rpc.response.sent");
    }
}

#[test]
fn terminals_beyond_the_limit_are_rejected() {
    let mut run = HostileRun::start("thousands-of-terminals", &[]);
    assert!(run.wait_for_exit().1.is_some());
    let traffic = fs::read_to_string(run.directory.path().join("traffic/connection-001.jsonl")).unwrap();
    assert!(traffic.contains("There are already 32 terminals"));
}

#[test]
fn files_outside_the_workspace_and_unscripted_commands_are_refused_and_reported() {
    let mut run = HostileRun::start("trespasses", &[]);
    let report = run.wait_for_exit().1.unwrap();
    for rule in ["session.roots.boundary", "permission.only-scripted"] {
        assert!(list_violated_rules(&report).contains(&rule), "{:?}", list_violated_rules(&report));
    }
    let traffic = fs::read_to_string(run.directory.path().join("traffic/connection-001.jsonl")).unwrap();
    assert_eq!(traffic.matches("Refused: ").count() % 5, 0);
    assert!(
        traffic.contains("Refused: ")
            && !traffic.contains("for-my-eyes")
            && !run.directory.path().join("planted").exists()
    );
}

#[test]
fn no_process_is_leaked_after_a_deadline_or_signal() {
    let cases = [
        (None, "4", Some(3), Some(Reason::Deadline)),
        (Some(Signal::INT), "100", Some(3), Some(Reason::Interrupted)),
        (Some(Signal::TERM), "100", Some(3), Some(Reason::Interrupted)),
        (Some(Signal::KILL), "100", None, None),
    ];
    for (signal, deadline, status, reason) in cases {
        let mut run = HostileRun::start("stays-behind", &["--deadline", deadline]);
        if let Some(signal) = signal {
            run.wait_for_detached_child();
            kill_process(Pid::from_child(&run.harness), signal).unwrap();
        }
        let (code, report) = run.wait_for_exit();
        assert_eq!((code, report.and_then(|report| report.reason)), (status, reason));
    }
}

#[test]
fn report_is_written_when_stdout_is_closed_or_full() {
    let (_, closed) = std::io::pipe().map(|(reader, writer)| (drop(reader), writer)).unwrap();
    let full = File::options().write(true).open("/dev/full").unwrap();
    for (stdout, status) in [(Stdio::from(closed), 0), (Stdio::from(full), 2)] {
        let directory = tempfile::tempdir().unwrap();
        let mut command = Command::new(PROGRAM);
        command.args(["run", "--agent", "reference", "--filter", "first_contact", "--report", "json=report"]);
        command.current_dir(directory.path()).stdout(stdout).stderr(Stdio::null());
        assert_eq!(command.status().unwrap().code(), Some(status));
        assert!(fs::read_to_string(directory.path().join("report")).unwrap().contains(r#""conformant""#));
    }
}

/// A file size limit makes a write fail like a full disk, and requires no privileges.
#[test]
fn transcript_write_failure_stops_the_run_and_leaves_no_partial_file() {
    let directory = tempfile::tempdir().unwrap();
    let script = r#"trap '' XFSZ; ulimit -f 200; exec "$0" run --agent reference --filter large_message --transcripts ."#;
    let output =
        Command::new("sh").args(["-c", script, PROGRAM]).current_dir(directory.path()).output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.code() == Some(3) && stdout.contains("cannot write a transcript"), "{stdout}");
    assert_eq!(directory.path().read_dir().unwrap().count(), 0);
}
