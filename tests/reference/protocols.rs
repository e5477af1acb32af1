//! Tests each command with each protocol, and agents that implement a protocol other than `--protocol`.

use std::path::Path;

use acp_conform::Protocol;
use acp_conform::doctor::DoctorReport;
use acp_conform::report::{Cause, Reason};

use crate::support::{PROGRAM, run_doctor, run_harness, run_in_directory, run_subcommand, run_with_fault};

const CONTROL_AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/control_agent.py");

fn run_scripted_doctor(arguments: &[&str]) -> DoctorReport {
    run_doctor(&[&["--model", "scripted"], arguments].concat())
}

#[test]
fn doctor_runs_a_v2_turn_and_a_control_task() {
    let v2 = run_scripted_doctor(&["--prompt", "--protocol", "v2", "--agent", "reference"]);
    assert!(v2.healthy && v2.message.contains("responds to a prompt"), "{v2:?}");
    assert!(
        v2.agent["agentInfo"]["name"].is_string() && v2.agent["agentCapabilities"]["session"].is_object()
    );

    for url in [&[][..], &["--url", "ws://127.0.0.1:{port}/acp"]] {
        let control =
            run_scripted_doctor(&[&["--protocol", "control", "--agent", "reference"], url].concat());
        assert!(control.healthy && control.message.contains("responds to a task"), "{control:?}");
    }
}

#[test]
fn protocol_mismatch_is_diagnosed() {
    // This agent ignores the unknown `initialize` request.
    let ignoring_agent = format!("grep --line-buffered -v '\"initialize\"' | python3 -B {CONTROL_AGENT}");
    let cases: [(&[&str], &str); 5] = [
        (&["--", PROGRAM, "agent", "--protocol", "control"], "Use --protocol control"),
        (&["--protocol", "v2", "--", "python3", "-B", CONTROL_AGENT], "Use --protocol control"),
        (&["--", "sh", "-c", &ignoring_agent], "Use --protocol control"),
        (&["--protocol", "control", "--", PROGRAM, "agent"], "Omit --protocol control"),
        (&["--protocol", "control", "--", PROGRAM, "agent", "--fault", "v2-only"], "Omit --protocol control"),
    ];
    for (arguments, fix) in cases {
        let checkup = run_scripted_doctor(arguments);
        assert_eq!(checkup.cause, Some(Cause::OtherProtocol), "{checkup:?}");
        assert!(checkup.fix.unwrap().contains(fix));
    }
    let run = run_harness(&["--", "python3", "-B", CONTROL_AGENT]);
    assert_eq!((run.status, run.report.reason), (3, Some(Reason::LaunchFailed)), "{}", run.stdout);
    assert!(
        run.collect_violated_rules().is_empty() && run.stdout.contains("--protocol control"),
        "{}",
        run.stdout
    );
}

#[test]
fn fallback_to_v2_requires_a_v2_only_agent_and_no_protocol_option() {
    let filter = ["--filter", "first_contact::"];
    assert_eq!(run_harness(&[&filter[..], &["--agent", "reference"]].concat()).report.protocol, "v1");
    let fallback_run = run_with_fault("v2-only", &filter);
    assert_eq!(
        (fallback_run.status, fallback_run.report.protocol.as_str()),
        (0, "v2"),
        "{}",
        fallback_run.stdout
    );
    let refused = run_with_fault("v2-only", &["--protocol", "v1"]);
    assert!(refused.status == 3 && refused.collect_violated_rules().is_empty(), "{}", refused.stdout);
    assert!(refused.stdout.contains("--protocol v2"), "{}", refused.stdout);

    let command = ["--", PROGRAM, "agent", "--fault", "v2-only"];
    let checkup = run_scripted_doctor(&command);
    assert_eq!((checkup.healthy, checkup.protocol), (true, Protocol::V2), "{checkup:?}");
    assert!(checkup.notes[0].contains("does not support version 1"));
    let checkup = run_scripted_doctor(&[&["--protocol", "v1"], &command[..]].concat());
    assert_eq!(checkup.cause, Some(Cause::Version));
}

#[test]
fn fuzzing_v2_produces_no_finding() {
    let arguments = ["--protocol", "v2", "--agent", "reference", "--seed", "3", "--cases", "60", "--strict"];
    let run = run_subcommand(tempfile::tempdir().unwrap().path(), "fuzz", &arguments);
    assert_eq!((run.status, run.report.protocol.as_str()), (0, "v2"), "{}", run.stdout);
    assert_eq!(run.report.scope.fuzz.unwrap().executed_count, 60);
}

#[test]
fn check_detects_the_version_from_a_recorded_handshake() {
    let directory = tempfile::tempdir().unwrap();
    let recording = directory.path().join("acp.jsonl");
    let recording = recording.to_str().unwrap();
    let tapped = [PROGRAM, "tap", "--record", recording, "--", PROGRAM, "agent", "--protocol", "v2"];
    assert!(run_scripted_doctor(&[&["--prompt", "--protocol", "v2", "--"], &tapped[..]].concat()).healthy);
    let check = |directory: &Path| run_subcommand(directory, "check", &["--strict", recording]);
    let clean = check(directory.path());
    assert_eq!((clean.status, clean.report.protocol.as_str()), (0, "v2"), "{}", clean.stdout);

    let text = std::fs::read_to_string(recording).unwrap();
    std::fs::write(recording, text.replace("messageId", "_messageId")).unwrap();
    assert!(check(directory.path()).collect_violated_rules().contains("message-id.required"));
}

#[test]
fn process_exit_during_work_violates_only_idle_on_end() {
    let directory = tempfile::tempdir().unwrap();
    // The agent exits just before it would report that the work was cancelled.
    let script = format!(
        "import subprocess, sys\nagent = subprocess.Popen([{PROGRAM:?}, 'agent', '--protocol', 'v2'], stdout=-1)\n\
         for line in agent.stdout:\n  if b'\"cancelled\"' in line: sys.exit(agent.kill())\n  \
         sys.stdout.buffer.write(line); sys.stdout.flush()"
    );
    let command = ["--protocol", "v2", "--filter", "cancel_mid_stream", "--", "python3", "-c", &script];
    let run = run_in_directory(directory.path(), &command);
    assert_eq!(Vec::from_iter(run.collect_violated_rules()), ["state.idle-on-end"], "{}", run.stdout);
}

#[test]
fn control_results_match_between_stdio_and_websocket() {
    let arguments = ["--protocol", "control", "--agent", "reference", "--strict"];
    let stdio_run = run_harness(&arguments);
    let websocket_run = run_harness(&[&arguments[..], &["--url", "ws://127.0.0.1:{port}/acp"]].concat());
    assert_eq!(websocket_run.status, 0, "{}", websocket_run.stdout);
    let collect_control_results = |run: &crate::support::RunOutput| {
        let rules = run.report.rules.iter().filter(|rule| rule.id.starts_with("control."));
        rules.map(|rule| (rule.id.clone(), rule.status)).collect::<Vec<_>>()
    };
    assert!(!collect_control_results(&stdio_run).is_empty());
    assert_eq!(collect_control_results(&stdio_run), collect_control_results(&websocket_run));
}
