//! A pass needs evidence that the agent works, and a failed `must` needs a timeout that the harness did not cause.
#![cfg(unix)]

mod support;

use std::path::Path;
use std::process::Command;

use acp_conform::judge::Level;
use acp_conform::report::{Reason, RuleStatus, ScenarioStatus, Verdict};
use support::{PROGRAM, RunOutput};

const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/minimal.py");

fn run_agent(behaviour: &str, options: &str) -> RunOutput {
    run_agent_in(tempfile::tempdir().unwrap().path(), "run", behaviour, options)
}

fn run_agent_in(directory: &Path, subcommand: &str, behaviour: &str, options: &str) -> RunOutput {
    let arguments: Vec<_> = options.split_whitespace().chain(["--", "python3", AGENT, behaviour]).collect();
    support::run_subcommand(directory, subcommand, &arguments)
}

#[track_caller]
fn assert_insufficient(run: &RunOutput, expected_text: &str) {
    let result = (run.status, run.report.verdict, run.report.reason);
    assert_eq!(result, (3, Verdict::Incomplete, Some(Reason::InsufficientCoverage)), "{}", run.stdout);
    assert!(run.stdout.contains(expected_text), "{}", run.stdout);
}

#[track_caller]
fn assert_no_must_failed(run: &RunOutput) {
    assert!(run.report.findings.iter().all(|finding| finding.level != Level::Must), "{}", run.stdout);
}

#[test]
fn chat_only_agent_is_conformant_and_the_summary_reports_coverage() {
    let run = run_agent("", "--filter tool_calls:: --filter plain_turn");
    assert_eq!((run.status, run.report.verdict), (0, Verdict::Conformant), "{}", run.stdout);
    let musts = run.report.rules.iter().filter(|rule| rule.level == Level::Must);
    let passed_count = musts.filter(|rule| rule.status == RuleStatus::Passed).count();
    assert!(run.stdout.contains(&format!("exercised {passed_count} of ")), "{}", run.stdout);
    assert!(run.stdout.contains("tools matched: read: none, write: none, run: none"), "{}", run.stdout);

    let reference = support::run_harness(&["--agent", "reference", "--filter", "first_contact::"]);
    assert_eq!(Vec::from_iter(reference.report.agent.tools.unwrap().into_keys()), ["read", "run", "write"]);
}

#[test]
fn a_run_without_a_normal_turn_is_incomplete() {
    let cases = [
        ("fails-prompts", "--model none", "1x: `session/prompt` failed with -32603"),
        ("sends-no-update", "--model none", "no turn sent an answer in a `session/update`"),
        ("sends-only-commands", "--model none", "no turn sent an answer in a `session/update`"),
        ("sends-no-update", "", "no turn delivered the scripted model's text"),
        ("refuses", "", "1x: the turn ended with \"refusal\""),
    ];
    for (behaviour, options, expected_text) in cases {
        assert_insufficient(
            &run_agent(behaviour, &format!("{options} --filter first_contact::")),
            expected_text,
        );
    }
}

#[test]
fn an_agent_that_works_only_once_is_incomplete() {
    let filters = "--filter session_setup::relative_write --filter missing_file";
    assert_insufficient(&run_agent("calls-model-once", filters), "stopped 2 of 3 applicable scenarios");
    assert_insufficient(&run_agent("fails-later", filters), "2x: `session/prompt` failed with -32603");

    for stop_reason in ["cancelled", "max_tokens", "refusal"] {
        let run = run_agent(&format!("stops-with-{stop_reason}"), filters);
        assert_insufficient(&run, &format!("2x: the turn ended with \"{stop_reason}\""));
    }
    let run = run_agent("one-session", filters);
    assert_eq!(run.report.scenarios.iter().filter(|scenario| scenario.agent_failure.is_some()).count(), 2);

    let directory = tempfile::tempdir().unwrap();
    let options = r#"--replay {"sequence":[{"chat":0}]}"#;
    assert_eq!(
        run_agent_in(directory.path(), "fuzz", "sends-no-update", options).report.reason,
        Some(Reason::InsufficientCoverage)
    );
}

#[test]
fn merge_judges_coverage_over_all_shards() {
    let directory = tempfile::tempdir().unwrap();
    let mut selected_count = 0;
    for index in 1..=2 {
        let options = format!("--filter tool_calls:: --shard {index}/2 --report json={index}.json");
        let shard = run_agent_in(tempfile::tempdir().unwrap().path(), "run", "calls-model-once", &options);
        selected_count += shard.report.scenarios.len();
        std::fs::write(
            directory.path().join(format!("{index}.json")),
            serde_json::to_vec(&shard.report).unwrap(),
        )
        .unwrap();
    }
    let merged = support::run_subcommand(directory.path(), "merge", &["1.json", "2.json"]);
    let failure_count =
        merged.report.scenarios.iter().filter(|scenario| scenario.agent_failure.is_some()).count();
    assert_insufficient(&merged, &format!("stopped {failure_count} of "));
    assert_eq!(merged.report.coverage.selected_scenarios, Some(selected_count - 1));
}

#[test]
fn totals_include_all_selected_scenarios_after_a_deadline() {
    let run = run_agent("slow-and-fragile", "--filter transports:: --deadline 1");
    assert_eq!(run.report.reason, Some(Reason::Deadline));
    assert!(run.stdout.contains("0 of 10 scenarios"), "{}", run.stdout);
}

#[test]
fn crash_does_not_shorten_timeouts() {
    let run = run_agent(
        "slow-and-fragile",
        "--jobs 1 --timeout 6 --filter large_message --filter cancel_unknown_request --filter errors::unknown_method",
    );
    assert!(run.collect_violated_rules().contains("transport.read.large-message"), "{}", run.stdout);
    let statuses: Vec<_> = run.report.scenarios.iter().map(|scenario| scenario.status).collect();
    assert!(!statuses.contains(&ScenarioStatus::Skipped), "{:?}", run.report.scenarios);
    assert_eq!(run.report.verdict, Verdict::Conformant, "{}", run.stdout);
}

#[test]
fn a_confirmed_timeout_counts_for_every_scenario_that_it_stops() {
    let run = run_agent(
        "hangs-later",
        "--jobs 1 --timeout 2 --filter session_setup::relative_write$ --filter command_in_cwd$ --filter tool_calls::missing_file$",
    );
    let failures = run.report.scenarios.iter().filter_map(|scenario| scenario.agent_failure.as_ref());
    assert_eq!(failures.filter(|failure| failure.contains("no response to `session/prompt`")).count(), 3);
    assert_eq!(run.stderr.matches("retrying once in isolation").count(), 1, "{}", run.stderr);
}

#[test]
fn auth_required_error_violates_no_rule() {
    let run = run_agent("requires-login", "--filter system_prompt::append --filter session_list::");
    assert_no_must_failed(&run);
    let violated: Vec<_> = run
        .collect_violated_rules()
        .into_iter()
        .filter(|id| id.starts_with("list.") || id.starts_with("system-"))
        .collect();
    assert_eq!(violated, [""; 0], "{}", run.stdout);
    let rule = run.report.rules.iter().find(|rule| rule.id == "system-prompt.text-accepted").unwrap();
    assert_eq!(rule.status, RuleStatus::NotExercised);
    assert!(rule.reason.as_ref().unwrap().contains("--auth"), "{rule:?}");
    assert_insufficient(&run, "failed with -32000");
}

#[test]
fn a_pending_login_is_incomplete() {
    let run = run_agent("", "--auth browser --timeout 1");
    assert_eq!((run.status, run.report.reason), (3, Some(Reason::AuthRequired)), "{}", run.stdout);
    assert_no_must_failed(&run);
    assert!(run.stdout.contains("waiting for user input"), "{}", run.stdout);
}

#[test]
fn an_agent_may_wait_for_a_model_stream_that_the_harness_stalls() {
    let sequences = [
        r#"{"sequence":[{"hold":0},{"cancel":0},{"chat":0}]}"#,
        r#"{"sequence":[{"hold":0},{"cancel":0},"new",{"hold":1},{"cancel":0},{"chat":0}]}"#,
    ];
    for sequence in sequences {
        let options = format!("--timeout 8 --replay {sequence}");
        let run = run_agent_in(tempfile::tempdir().unwrap().path(), "fuzz", "waits-for-model", &options);
        assert_no_must_failed(&run);
        assert_eq!(run.report.find_scenario("fuzz::replay").unwrap().reason, None, "{}", run.stdout);
    }
}

#[test]
fn a_stream_stays_stalled_for_an_agent_that_is_slow_to_call_its_model() {
    let run = run_agent("slow-to-call-model", "--timeout 4 --filter cancel_mid_stream$");
    let scenario = run.report.find_scenario("cancellation::cancel_mid_stream").unwrap();
    assert_ne!(scenario.status, ScenarioStatus::Skipped, "{scenario:?}");
}

#[test]
fn rerun_repeats_the_timeouts_and_selects_one_scenario() {
    let run = run_agent("refuses", "--filter plain_turn --timeout 30 --startup-timeout 200");
    let rerun = run.report.findings.iter().find_map(|finding| finding.rerun.as_ref()).unwrap();
    assert!(
        rerun.contains("--timeout 30 --startup-timeout 200 --filter '") && rerun.contains("$' -- "),
        "{rerun}"
    );
}

#[test]
fn agent_text_is_never_printed_as_a_ci_command() {
    for text in
        ["::error::injected", " ::add-mask::a", "a\n::error::b", "a ##[error]b", "##vso[task.complete]"]
    {
        for options in [
            "run",
            "run --report markdown=-",
            "run --report json=-",
            "run --report junit=-",
            "doctor --prompt",
        ] {
            let directory = tempfile::tempdir().unwrap();
            let script =
                format!("TEXT={} exec python3 {AGENT} fails-prompts", shlex::try_quote(text).unwrap());
            std::fs::write(directory.path().join("agent.sh"), script).unwrap();
            let mut command = Command::new(PROGRAM);
            command.current_dir(directory.path()).args(options.split(' '));
            if options.starts_with("run") {
                command.args(["--model", "none", "--filter", "first_contact::"]);
            }
            let output = command.args(["--", "sh", "agent.sh"]).output().unwrap();
            let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            let is_command = |line: &str| {
                line.trim_start().starts_with("::") || line.contains("##[") || line.contains("##vso[")
            };
            assert!(printed.contains("-32603") && !printed.lines().any(is_command), "{options}: {printed}");
        }
    }
}

/// Diagnosing an unresponsive agent spawns three more agent processes.
#[test]
fn no_process_outlives_a_startup_timeout() {
    for _ in 0..3 {
        let directory = tempfile::tempdir().unwrap();
        let script = "echo $$ >>pids; cat >/dev/null; exec sleep 30";
        let run = support::run_in_directory(
            directory.path(),
            &["--startup-timeout", "2", "--", "sh", "-c", script],
        );
        assert_eq!(run.report.reason, Some(Reason::Timeout));
        let pids = std::fs::read_to_string(directory.path().join("pids")).unwrap();
        std::thread::sleep(std::time::Duration::from_millis(300));
        for pid in pids.lines() {
            let command_line = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            assert!(command_line.is_empty(), "process {pid} is still running");
        }
    }
}
