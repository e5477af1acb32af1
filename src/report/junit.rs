//! The report as JUnit XML. It contains a failure if and only if the exit status is 1. Skipped and
//! unexercised items are never reported as passed.

use std::time::Duration;

use quick_junit::{NonSuccessKind, Property, SerializeError, TestCase, TestCaseStatus, TestSuite};

use super::terminal::{format_change, format_findings, format_incomplete};
use crate::util::text::sanitize_text;
use crate::verdict::{
    BaselineStatus, Finding, Recording, Report, RuleResult, RuleStatus, ScenarioResult, ScenarioStatus,
};

pub fn render_junit(report: &Report) -> Result<String, SerializeError> {
    let mut run = TestSuite::new("run");
    let summary = [
        ("agent", report.agent.format_title()),
        ("verdict", report.format_verdict()),
        ("coverage", report.describe_coverage()),
        ("played", report.describe_execution()),
    ];
    let baseline = report.baseline.as_ref().map(|baseline| ("baseline", baseline.summarize()));
    let properties = summary.into_iter().chain(report.list_properties()).chain(baseline);
    run.add_properties(properties.map(|(name, value)| Property::new(name, sanitize_xml_text(&value))));
    let completion = report.incomplete.as_ref().map_or(TestCaseStatus::success(), |incomplete| {
        let error = TestCaseStatus::non_success(NonSuccessKind::Error);
        add_status_details(
            error,
            &incomplete.reason.to_string(),
            &incomplete.message,
            &format_incomplete(incomplete),
        )
    });
    run.add_test_case(build_test_case("run", "completes", completion));
    let footer: Vec<_> = report.build_footer_lines().iter().map(|line| sanitize_xml_text(line)).collect();
    if !footer.is_empty() {
        run.set_system_out(footer.join("\n"));
    }

    let mut rules = TestSuite::new("rules");
    rules.add_test_cases(report.rules.iter().map(|rule| build_rule_case(report, rule)));
    let mut scenarios = TestSuite::new("scenarios");
    scenarios.add_test_cases(report.scenarios.iter().map(|scenario| build_scenario_case(report, scenario)));

    let mut junit =
        quick_junit::Report::new(sanitize_xml_text(&format!("acp-conform: {}", report.format_title())));
    junit.set_time(Duration::from_millis(report.ms)).add_test_suites([run, rules, scenarios]);
    if !report.recordings.is_empty() {
        let mut recordings = TestSuite::new("recordings");
        for same_file in report.recordings.chunk_by(|a, b| a.file == b.file) {
            recordings.add_test_cases(same_file.iter().zip(1..).map(|(recording, number)| {
                let suffix = if number == 1 { String::new() } else { format!(", connection {number}") };
                build_test_case(
                    "recordings",
                    &format!("{}{suffix}", recording.file),
                    build_recording_status(report, recording),
                )
            }));
        }
        junit.add_test_suite(recordings);
    }
    if report.snapshots.is_some() && report.incomplete.is_none() {
        let mut snapshots = TestSuite::new("snapshots");
        snapshots.add_test_cases(report.snapshot_changes().iter().map(|change| {
            build_test_case(
                "snapshots",
                &change.scenario,
                build_failure_status(&change.kind.to_string(), &change.file, &format_change(change)),
            )
        }));
        junit.add_test_suite(snapshots);
    }
    // The library always writes `skipped` on the root element, where Jenkins's junit-10.xsd forbids it.
    let root_attribute = format!(r#" skipped="{}""#, junit.skipped);
    Ok(junit.to_string()?.replacen(&root_attribute, "", 1) + "\n")
}

fn build_rule_case(report: &Report, rule: &RuleResult) -> TestCase {
    let findings: Vec<_> = report.findings.iter().filter(|finding| finding.rule == rule.id).collect();
    let baseline_rule =
        report.baseline.iter().flat_map(|baseline| &baseline.rules).find(|entry| entry.id == rule.id);
    let status = match (baseline_rule, rule.status) {
        (Some(baseline_rule), _)
            if matches!(baseline_rule.status, BaselineStatus::Stale | BaselineStatus::Lost) =>
        {
            let reason = rule.reason.as_deref().unwrap_or_default();
            build_failure_status(
                &baseline_rule.status.to_string(),
                &baseline_rule.explain_status(),
                &sanitize_text(reason),
            )
        }
        (_, RuleStatus::Passed) => TestCaseStatus::success(),
        (_, RuleStatus::Failed) => build_violation_status(report, &findings),
        (_, status) => build_skipped_status(&status.to_string(), rule.reason.as_deref()),
    };
    build_test_case(&format!("rules.{}", rule.level), &rule.id, status)
}

fn build_scenario_case(report: &Report, scenario: &ScenarioResult) -> TestCase {
    let name = &scenario.name;
    let is_in_scenario = |finding: &&Finding| finding.occurs_in_scenario(name);
    let status = match scenario.status {
        ScenarioStatus::Passed => TestCaseStatus::success(),
        ScenarioStatus::Failed => {
            build_violation_status(report, &Vec::from_iter(report.findings.iter().filter(is_in_scenario)))
        }
        status => build_skipped_status(&status.to_string(), scenario.reason.as_deref()),
    };
    let (group, name) = name.split_once("::").unwrap_or(("other", name));
    let mut case = build_test_case(&format!("scenarios.{group}"), name, status);
    case.set_time(Duration::from_millis(scenario.ms));
    case
}

/// Returns the status of `recording`. It lists only rule ids; the rules' test cases contain the evidence.
fn build_recording_status(report: &Report, recording: &Recording) -> TestCaseStatus {
    let Some(violated_rules) = &recording.violated_rules else {
        return build_skipped_status("unknown", None);
    };
    let fatal = violated_rules.iter().filter(|(rule, level)| report.is_fatal_violation(rule, **level));
    let fatal: Vec<_> = fatal.map(|(rule, level)| format!("{level}[{rule}]")).collect();
    match (violated_rules.keys().find(|rule| report.is_known_failure(rule)), &report.incomplete) {
        _ if !fatal.is_empty() => {
            build_failure_status("failed", &fatal.join(", "), &recording.build_footer_lines().join("\n"))
        }
        (Some(rule), _) => build_skipped_status("known", Some(rule)),
        (None, Some(incomplete)) => build_skipped_status("incomplete", Some(&incomplete.message)),
        (None, None) => TestCaseStatus::success(),
    }
}

/// Returns a failure if any of `findings` fails the run. Advisory findings and known failures are reported as
/// skipped.
fn build_violation_status(report: &Report, findings: &[&Finding]) -> TestCaseStatus {
    let evidence = format_findings(findings);
    if let Some(fatal) = findings.iter().find(|finding| report.is_fatal(finding)) {
        return build_failure_status(&fatal.level.to_string(), &fatal.message, &evidence);
    }
    let Some(first) = findings.first() else { return build_skipped_status("failed", None) };
    let kind = if report.is_known_finding(first) {
        BaselineStatus::Known.to_string()
    } else {
        first.level.to_string()
    };
    add_status_details(TestCaseStatus::skipped(), &kind, &first.message, &evidence)
}

fn build_failure_status(kind: &str, message: &str, details: &str) -> TestCaseStatus {
    add_status_details(TestCaseStatus::non_success(NonSuccessKind::Failure), kind, message, details)
}

fn build_skipped_status(kind: &str, reason: Option<&str>) -> TestCaseStatus {
    add_status_details(TestCaseStatus::skipped(), kind, reason.unwrap_or("no reason is known"), "")
}

fn add_status_details(
    mut status: TestCaseStatus,
    kind: &str,
    message: &str,
    details: &str,
) -> TestCaseStatus {
    status.set_message(sanitize_xml_text(&format!("{kind}: {message}")));
    // JUnit's schema has no `type` attribute on `skipped`.
    if matches!(status, TestCaseStatus::NonSuccess { .. }) {
        status.set_type(kind);
    }
    if !details.is_empty() {
        status.set_description(details.lines().map(sanitize_xml_text).collect::<Vec<_>>().join("\n"));
    }
    status
}

fn build_test_case(class: &str, name: &str, status: TestCaseStatus) -> TestCase {
    let mut case = TestCase::new(sanitize_xml_text(name), status);
    case.set_classname(sanitize_xml_text(class));
    case
}

/// Escapes control characters, and replaces U+FFFE and U+FFFF, which XML forbids and `quick_junit` does not
/// remove.
fn sanitize_xml_text(line: &str) -> String {
    sanitize_text(line).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}
