//! Tests `run --client`: each editor profile, and the party that a failure is attributed to.

use std::fs;

use acp_conform::report::{ScenarioStatus, Verdict};
use acp_conform::transcript::{self, EventKind, Party};
use serde_json::Value;
use tempfile::tempdir;

use crate::support::{RunOutput, run_harness, run_with_fault};

/// Runs the reference agent with the `editor` profile. Also returns the client messages of each connection.
fn run_with_editor(editor: &str) -> (RunOutput, Vec<Vec<Value>>) {
    let directory = tempdir().unwrap();
    let run = run_harness(&[
        "--agent",
        "reference",
        "--client",
        editor,
        "--transcripts",
        directory.path().to_str().unwrap(),
    ]);
    let read_client_messages = |file| {
        let text = fs::read(file).unwrap();
        let events = transcript::read(&text[..]).map(|event| event.unwrap().kind);
        let lines =
            events.filter_map(|kind| if let EventKind::Line(line) = kind { Some(line) } else { None });
        lines
            .filter(|line| line.from == Party::Client)
            .map(|line| serde_json::from_slice(&line.bytes).unwrap())
            .collect()
    };
    (run, transcript::list_files(directory.path()).unwrap().into_iter().map(read_client_messages).collect())
}

/// Returns the failed tasks that are attributed to `party`.
fn list_failed_tasks(run: &RunOutput, party: Party) -> Vec<&str> {
    let findings = run
        .report
        .findings
        .iter()
        .filter(|finding| finding.rule.ends_with(".task.completes") && finding.party == party);
    findings.filter_map(|finding| finding.scenario.as_deref()?.strip_prefix("editors::")).collect()
}

#[test]
fn conformant_agent_passes_with_compatible_editor_profiles() {
    for (editor, expected_violations) in [
        ("zed", &[][..]),
        ("agent-shell", &["client.ext.no-custom-fields"]),
        ("codecompanion", &["client.ext.request.answered"]),
    ] {
        let (run, connections) = run_with_editor(editor);
        assert_eq!(
            (run.status, &Vec::from_iter(run.collect_violated_rules())[..]),
            (0, expected_violations),
            "{}",
            run.stdout
        );
        assert!(
            run.report.scenarios.iter().all(|scenario| scenario.status == ScenarioStatus::Passed),
            "{}",
            run.stdout
        );
        let mut requests =
            connections[1..].iter().flatten().filter(|message| message["method"] == "session/prompt");
        assert!(
            requests
                .all(|request| request["id"].as_str().is_some_and(|id| id.len() == 36) == (editor == "zed"))
        );
    }
}

#[test]
fn devoxxgenie_violations_and_task_failures_are_attributed_to_the_client() {
    let (run, connections) = run_with_editor("devoxxgenie");
    assert_eq!((run.status, run.report.verdict), (0, Verdict::Conformant));
    assert!(run.report.findings.iter().all(|finding| finding.party == Party::Client), "{}", run.stdout);
    assert_eq!(list_failed_tasks(&run, Party::Client), ["run_a_command", "write_a_file"]);
    let mut frames = run
        .report
        .findings
        .iter()
        .filter(|finding| finding.rule == "client.schema.valid")
        .flat_map(|finding| &finding.frames);
    assert!(frames.any(|frame| frame.line.contains(r#""result":{"granted":true}"#)));

    let profile_connections: Vec<_> =
        connections.iter().filter(|messages| messages[0]["request"] == true).collect();
    let calls = profile_connections.iter().map(|messages| {
        messages.iter().filter_map(|message| message["method"].as_str()).collect::<Vec<_>>().join(" ")
    });
    let mut calls: Vec<_> = calls.collect();
    calls.sort();
    calls.dedup();
    assert_eq!(calls, ["initialize", "initialize session/new session/prompt"]);
}

#[test]
fn agent_fault_is_attributed_to_the_agent_in_every_editor() {
    for editor in ["zed", "agent-shell"] {
        let run = run_with_fault("cancel-ends-turn", &["--client", editor, "--filter", "stop_a_turn"]);
        assert_eq!(
            (run.status, list_failed_tasks(&run, Party::Agent), list_failed_tasks(&run, Party::Client)),
            (1, vec!["stop_a_turn"], vec![])
        );
        assert!(
            run.collect_violated_rules().contains("prompt.cancel.stop-reason")
                && run.stdout.contains("by the agent's fault")
        );
    }
}

/// The agent exits on an envelope member that JSON-RPC does not define.
#[cfg(unix)]
#[test]
fn crash_caused_by_a_client_violation_is_not_an_agent_violation() {
    let strict_agent = r#"while IFS= read -r line; do case $line in *'"request":'*) exit;; esac; printf '%s\n' "$line"; done | "$0" agent"#;
    let options = ["--client", "devoxxgenie", "--agent", "reference", "--jobs", "1", "--"];
    let run = run_harness(&[&options[..], &["sh", "-c", strict_agent, crate::support::PROGRAM]].concat());
    assert_eq!((run.status, list_failed_tasks(&run, Party::Client)), (0, vec!["connect"]), "{}", run.stdout);
    assert!(run.report.findings.iter().all(|finding| finding.party == Party::Client), "{}", run.stdout);
}

/// The agent accepts only numeric ids, so `initialize` succeeds with the default client and fails with Zed.
#[cfg(unix)]
#[test]
fn editor_specific_handshake_failure_is_a_failed_task() {
    let numeric_id_agent = r#"while IFS= read -r line; do case $line in *'"id":"'*'"initialize"'* | *'"initialize"'*'"id":"'*) exit;; esac; printf '%s\n' "$line"; done | "$0" agent"#;
    let options = ["--client", "zed", "--agent", "reference", "--jobs", "1", "--"];
    let run = run_harness(&[&options[..], &["sh", "-c", numeric_id_agent, crate::support::PROGRAM]].concat());
    assert_eq!(list_failed_tasks(&run, Party::Agent).len(), 1, "{}", run.stdout);
    assert!(
        run.report.verdict != Verdict::Incomplete && run.stdout.contains("1 task fails there"),
        "{}",
        run.stdout
    );
}

/// The agent exits on the first `session/cancel` that any of its processes receives.
#[cfg(unix)]
#[test]
fn unreproducible_failure_is_not_attributed_to_the_editor() {
    let directory = tempdir().unwrap();
    let flaky_agent = r#"while IFS= read -r line; do case $line in *session/cancel*) mkdir "$1/once" && exit;; esac; printf '%s\n' "$line"; done | "$0" agent"#;
    let options = ["--client", "agent-shell", "--agent", "reference", "--filter", "stop_a_turn", "--"];
    let command = ["sh", "-c", flaky_agent, crate::support::PROGRAM, directory.path().to_str().unwrap()];
    let run = run_harness(&[&options[..], &command].concat());
    assert!(
        list_failed_tasks(&run, Party::Client).is_empty() && list_failed_tasks(&run, Party::Agent).is_empty(),
        "{}",
        run.stdout
    );
    assert!(run.collect_violated_rules().contains("process.reliable"), "{}", run.stdout);
}
