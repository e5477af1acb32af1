//! Runs of a minimal agent: where it resolves a relative path, and why it leaves rules unexercised.

use std::fs;
use std::path::Path;

use acp_conform::judge::rules;
use acp_conform::report::{RuleResult, RuleStatus};

use crate::support::{RunOutput, run_harness, run_in_directory, run_subcommand};

const AGENT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/file_writer.py");
const RELATIVE_BASE: &str = "session.cwd.relative-base";

fn run_agent(launch_directory: &Path, options: &[&str], arguments: &[&str]) -> RunOutput {
    run_in_directory(
        launch_directory,
        &[&["--jobs", "1"], options, &["--", "python3", AGENT], arguments].concat(),
    )
}

fn run_relative_write(launch_directory: &Path, arguments: &[&str]) -> RunOutput {
    run_agent(launch_directory, &["--filter", "::relative_write"], arguments)
}

fn get_result<'r>(run: &'r RunOutput, rule_id: &str) -> &'r RuleResult {
    run.report.rules.iter().find(|rule| rule.id == rule_id).unwrap()
}

fn get_reason<'r>(run: &'r RunOutput, rule_id: &str) -> &'r str {
    let result = get_result(run, rule_id);
    assert_eq!(result.status, RuleStatus::NotExercised, "{rule_id}");
    result.reason.as_deref().unwrap()
}

fn list_relative_files(directory: &Path) -> Vec<String> {
    let names =
        fs::read_dir(directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names.filter(|name| name.starts_with("acp-conform-relative")).collect()
}

#[test]
fn base_directory_other_than_cwd_fails_and_leaves_no_file() {
    let parent_directory = tempfile::tempdir().unwrap();
    let launch_directory = parent_directory.path().join("launch");
    fs::create_dir(&launch_directory).unwrap();
    for base in ["read-only-root", "$HOME", "$TMPDIR", "{cwd}/..", ".", ".."] {
        let run = run_relative_write(&launch_directory, &[base]);
        assert_eq!(get_result(&run, RELATIVE_BASE).status, RuleStatus::Failed, "{base}: {}", run.stdout);
        assert!(list_relative_files(&launch_directory).is_empty(), "{base}");
        assert!(list_relative_files(parent_directory.path()).is_empty(), "{base}");
    }
}

#[test]
fn cwd_as_the_base_passes_and_a_refused_path_is_not_exercised() {
    let launch_directory = tempfile::tempdir().unwrap();
    for (base, expected_status) in [("{cwd}", RuleStatus::Passed), ("refuse", RuleStatus::NotExercised)] {
        let run = run_relative_write(launch_directory.path(), &[base]);
        assert_eq!(get_result(&run, RELATIVE_BASE).status, expected_status, "{base}: {}", run.stdout);
    }
}

#[test]
fn a_crash_after_the_write_removes_only_the_file_of_that_run() {
    let launch_directory = tempfile::tempdir().unwrap();
    // The finding shows the name that an identical run uses.
    let earlier_run = run_relative_write(launch_directory.path(), &["."]);
    let finding = earlier_run.report.findings.iter().find(|finding| finding.rule == RELATIVE_BASE).unwrap();
    let earlier_name =
        finding.message.split(['/', ',']).find(|word| word.starts_with("acp-conform-relative")).unwrap();
    fs::write(launch_directory.path().join(earlier_name), "text\n").unwrap();

    let run = run_relative_write(launch_directory.path(), &[".", "exit"]);
    assert!(run.collect_violated_rules().contains("rpc.response.sent"), "{}", run.stdout);
    assert_eq!(list_relative_files(launch_directory.path()), [earlier_name]);
}

#[test]
fn unexercised_rule_reports_its_unmet_precondition() {
    let launch_directory = tempfile::tempdir().unwrap();
    let filters = ["--filter", "two_stdio_servers", "--filter", "plain_turn", "--filter", "relative_write"];
    let run = run_agent(launch_directory.path(), &filters, &["{cwd}"]);
    assert!(get_reason(&run, "mcp.stdio.supported").contains("started neither"));
    for rule_id in
        ["message-id.unique", "usage.cost.cumulative", "fs.write.path-absolute", "tool.diff.path-absolute"]
    {
        let unmet = rules::find(rule_id).unwrap().unmet.unwrap();
        assert!(get_reason(&run, rule_id).starts_with(unmet), "{rule_id}");
    }
    assert!(get_reason(&run, "content.prompt.text").starts_with("no scenario that targets it was run"));
}

#[test]
fn every_completed_scenario_judges_a_target_or_reports_a_reason() {
    for protocol in ["v1", "v2"] {
        let run = run_harness(&["--agent", "reference", "--protocol", protocol, "--model", "none"]);
        let mut reasons =
            run.report.rules.iter().filter_map(|rule| Some((&rule.id, rule.reason.as_deref()?)));
        assert_eq!(reasons.find(|(_, reason)| reason.starts_with("its scenario completed")), None);
        assert!(get_reason(&run, "prompt.thoughts.separate").contains("it needs the scripted model"));
    }
}

#[test]
fn prompt_classified_as_a_side_request_counts_as_reaching_the_model() {
    let launch_directory = tempfile::tempdir().unwrap();
    let run = run_agent(launch_directory.path(), &["--filter", "plain_turn"], &["drop-tools"]);
    assert!(get_reason(&run, "prompt.output.reported").contains("reached the model only without tools"));
}

#[test]
fn the_tools_of_one_session_do_not_make_later_turns_side_requests() {
    let launch_directory = tempfile::tempdir().unwrap();
    let filters = ["--filter", "two_stdio_servers", "--filter", "plain_turn"];
    let run = run_agent(launch_directory.path(), &filters, &["session-tools"]);
    assert_eq!(get_result(&run, "prompt.output.reported").status, RuleStatus::Passed, "{}", run.stdout);
}

#[test]
fn check_reports_scenario_rules_as_not_exercised() {
    let directory = tempfile::tempdir().unwrap();
    run_agent(directory.path(), &["--filter", "plain_turn", "--transcripts", "saved"], &["{cwd}"]);
    let checked = run_subcommand(directory.path(), "check", &["saved"]);
    assert!(get_reason(&checked, "content.prompt.text").starts_with("only a scenario can check"));
    assert!(get_reason(&checked, "tool.name.early-and-stable").starts_with("no recording meets"));
}
