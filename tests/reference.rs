//! The reference agent passes every rule, and its reports match the snapshots.

#[path = "reference/mcp_clients.rs"]
mod mcp_clients;
#[path = "reference/protocols.rs"]
mod protocols;
mod support;
#[path = "reference/version_2.rs"]
mod version_2;

use std::fs::File;
use std::io::BufReader;

use acp_conform::judge::Judge;
use acp_conform::reference::faults;
use acp_conform::report::{RuleStatus, Verdict};
use acp_conform::transcript;

#[test]
fn reference_agent_has_no_finding_and_exercises_every_stable_rule() {
    for protocol in ["v1", "v2"] {
        let run = support::run_harness(&["--agent", "reference", "--protocol", protocol, "--strict"]);
        assert_eq!((run.status, run.report.verdict), (0, Verdict::Conformant), "{}", run.stdout);
        assert!(run.report.findings.is_empty(), "{}", run.stdout);

        let unexercised = run.report.rules.iter().filter(|rule| rule.status == RuleStatus::NotExercised);
        // The reference agent uses no feature of the unstable schema.
        let unexercised: Vec<_> =
            unexercised.filter(|rule| !rule.id.starts_with("schema.unstable.")).collect();
        assert!(unexercised.is_empty(), "{unexercised:#?}");
        assert!(run.report.coverage.exercised >= 220);
    }
}

#[test]
fn fault_names_are_unique() {
    let mut names = std::collections::BTreeSet::new();
    let duplicates: Vec<_> = faults::list_faults().filter(|fault| !names.insert(fault.name)).collect();
    assert!(duplicates.is_empty(), "{duplicates:?}");
}

#[test]
fn saved_transcript_reproduces_the_findings_of_its_run() {
    let directory = tempfile::tempdir().unwrap();
    let transcript_directory = directory.path().to_str().unwrap();
    let run = support::run_with_fault(
        "cancel-ends-turn",
        &["--filter", "cancellation::", "--transcripts", transcript_directory],
    );
    let mut replayed_violations = std::collections::BTreeSet::new();
    for entry in directory.path().read_dir().unwrap() {
        let mut judge = Judge::default();
        for event in transcript::read(BufReader::new(File::open(entry.unwrap().path()).unwrap())) {
            judge.observe(&event.unwrap());
        }
        replayed_violations.extend(judge.finish().findings.iter().map(|finding| finding.rule.id));
    }
    assert!(replayed_violations.contains("prompt.cancel.stop-reason"));
    assert_eq!(replayed_violations, run.collect_violated_rules());
}

#[test]
fn must_finding_is_rendered_with_frames_and_fix() {
    let run = support::run_with_fault("cancel-ends-turn", &["--filter", "cancel_mid_stream"]);
    assert_eq!(run.status, 1);
    let filters = vec![
        (r" *\d+ ms", "     N ms"),
        (r"[0-9a-f]{16,}", "ID"),
        (r#""id":\d+"#, r#""id":N"#),
        (r" +\^+", "    ^^^"),
        (r#"\{"jsonrpc".*"session/prompt".*"#, "[the prompt]"),
        (r#","_meta".*"#, "…"),
        (r"-- \S+acp-conform\S*", "-- acp-conform"),
        (r"in [\d.]+ s", "in N s"),
        (r"\d+ of \d+", "N of N"),
    ];
    insta::with_settings!({snapshot_path => "../snapshots", omit_expression => true, filters => filters}, {
        insta::assert_snapshot!("terminal-report", run.stdout);
    });
}

#[test]
fn reference_agent_starts_without_system_certificates() {
    let mut agent = assert_cmd::Command::new(support::PROGRAM);
    agent.arg("agent").env_remove("OPENAI_BASE_URL");
    agent
        .envs([("SSL_CERT_FILE", "/dev/null"), ("SSL_CERT_DIR", "/none")])
        .write_stdin("")
        .assert()
        .success();
}
