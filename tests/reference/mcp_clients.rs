//! MCP scenario results for agents whose MCP client supports fewer features than the reference agent's.
#![cfg(unix)]

use acp_conform::report::RuleStatus;

use crate::support::{RunOutput, run_harness};

/// Runs the scenarios of `filter` on the independent agent, after the Python statement `patch`.
fn run_patched_agent(patch: &str, filter: &str) -> RunOutput {
    let directory = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents/independent");
    let program = format!("import agent, mcp_client; {patch}; agent.main()");
    let python_path = format!("PYTHONPATH={directory}");
    run_harness(&["--filter", filter, "--env", &python_path, "--", "python3", "-B", "-c", &program])
}

#[track_caller]
fn assert_rule_result(run: &RunOutput, rule_id: &str, expected_status: RuleStatus, expected_reason: &str) {
    let rule = run.report.rules.iter().find(|rule| rule.id == rule_id).unwrap();
    assert_eq!(rule.status, expected_status, "{}", run.stdout);
    assert!(rule.reason.as_deref().unwrap_or_default().contains(expected_reason), "{rule:?}");
}

#[test]
fn only_declared_elicitation_modes_are_tested() {
    let run = run_patched_agent("mcp_client.StdioLink._elicitation_modes = ()", "elicitation::");
    assert_rule_result(&run, "elicit.fallback", RuleStatus::NotExercised, "declare `elicitation.form`");

    let run = run_patched_agent("mcp_client.StdioLink._elicitation_modes = ('form',)", "elicitation::");
    assert_rule_result(&run, "elicit.fallback", RuleStatus::Passed, "");
    let rule_id = "elicit.form.no-secret-fallback";
    assert_rule_result(&run, rule_id, RuleStatus::NotExercised, "declare `elicitation.url`");
}

#[test]
fn stdio_support_is_not_exercised_when_no_server_is_started() {
    let patch = "import asyncio; mcp_client.Link.start = lambda *_: asyncio.sleep(0)";
    let run = run_patched_agent(patch, "two_stdio_servers");
    assert_rule_result(&run, "mcp.connects-all", RuleStatus::Failed, "");
    assert_rule_result(&run, "mcp.stdio.supported", RuleStatus::NotExercised, "started neither");
}
