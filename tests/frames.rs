//! Runs the judge on the cases in `tests/frames/`: each must produce exactly the findings that it declares.
//!
//! The files are read at run time, so a new case needs no rebuild. `tests/frames/README.md` has their
//! format.

#[path = "frames/case.rs"]
mod case;

use std::collections::BTreeSet;

use acp_conform::judge::{Evaluator, Finding, Judge, Judgement, Level, rules};
use acp_conform::reference::faults;
use acp_conform::transcript::Event;
use case::FrameCase;
use serde_json::{Value, json};

const ODDITY_COUNT: u32 = 42;
/// Rules whose violation requires two attempts at a task; see `tests/traffic/editors.rs`.
const PROFILE_TESTED_RULES: [&str; 2] = ["editor.task.completes", "client.task.completes"];

fn judge_case(case: &FrameCase) -> Judgement {
    let mut judge = Judge::default();
    let mut ms = 0;
    for (index, kind) in case.events.iter().cloned().enumerate() {
        ms += case.delays_ms.get(&index).unwrap_or(&1);
        judge.observe(&Event { ms, kind });
    }
    judge.finish()
}

/// Serializes `finding` with the field names that a `finds` line uses.
fn serialize_finding(finding: &Finding) -> Value {
    let Finding { level, cause, message, scenarios, frames, pointer, count, .. } = finding;
    let frames: Vec<_> = frames.iter().map(|frame| frame.seq).collect();
    json!({
        "level": level, "cause": cause, "message": message, "scenarios": scenarios,
        "frames": frames, "pointer": pointer, "count": count,
    })
}

/// Returns one line for each difference between the judge's result and the expectations of `case`.
fn list_differences(case: &FrameCase) -> Vec<String> {
    let Judgement { passed, findings, .. } = judge_case(case);
    let violated: BTreeSet<_> = findings.iter().map(|finding| finding.rule.id).collect();
    let unexpected = findings.iter().filter(|finding| !case.expected_violations.contains(finding.rule.id));
    let unmatched = case.expected_findings.iter().filter_map(|(rule, expected_fields)| {
        let actual: Vec<_> =
            findings.iter().filter(|finding| finding.rule.id == *rule).map(serialize_finding).collect();
        let is_found = actual
            .iter()
            .any(|fields| expected_fields.iter().all(|(key, value)| fields.get(key) == Some(value)));
        (!is_found).then(|| format!("no finding of {rule} has {}: {}", json!(expected_fields), json!(actual)))
    });
    (unexpected.map(|finding| format!("unexpected violation of {}: {}", finding.rule.id, finding.message)))
        .chain(
            case.expected_violations.difference(&violated).map(|rule| format!("missing violation of {rule}")),
        )
        .chain(unmatched)
        .chain(case.expected_passes.difference(&passed).map(|rule| format!("did not exercise {rule}")))
        .chain(
            case.expected_unexercised.intersection(&passed).map(|rule| format!("unexpected pass of {rule}")),
        )
        .collect()
}

#[track_caller]
fn assert_empty(description: &str, items: impl Iterator<Item = impl ToString>) {
    let items: Vec<_> = items.map(|item| item.to_string()).collect();
    assert!(items.is_empty(), "{description} ({}):\n{}", items.len(), items.join("\n"));
}

#[test]
fn each_case_produces_exactly_the_expected_findings() {
    let failures = case::load_all().iter().filter_map(|case| {
        let differences = list_differences(case);
        (!differences.is_empty()).then(|| format!("{case}\n    {}", differences.join("\n    ")))
    });
    assert_empty("these cases produced unexpected results", failures);
}

#[test]
fn no_oddity_case_expects_a_must_violation() {
    let is_must = |id: &&str| rules::find(id).is_some_and(|rule| rule.level == Level::Must);
    let oddities = case::load_all().iter().filter(|case| case.oddity.is_some());
    assert_empty(
        "these `oddity` cases expect a `must` violation",
        oddities.filter(|case| case.expected_violations.iter().any(is_must)),
    );
}

#[test]
fn every_oddity_number_has_a_case() {
    let covered: BTreeSet<_> = case::load_all().iter().filter_map(|case| case.oddity).collect();
    let all: BTreeSet<_> = (1..=ODDITY_COUNT).collect();
    assert_empty(
        "these `oddity` numbers have no case or are out of range",
        all.symmetric_difference(&covered),
    );
}

#[test]
fn every_rule_has_a_violating_case_or_fault() {
    let by_frames = case::load_all().iter().flat_map(|case| &case.expected_violations);
    let tested_rules: BTreeSet<_> =
        by_frames.chain(faults::list_faults().flat_map(|fault| fault.violated_rules)).collect();
    assert_empty(
        "no case in tests/frames/ and no fault of the reference agent violates these rules",
        rules::all()
            .map(|rule| rule.id)
            .filter(|id| !tested_rules.contains(id) && !PROFILE_TESTED_RULES.contains(id)),
    );
}

/// A rule that can never pass is reported as not exercised, even after its precondition has occurred.
#[test]
fn frame_cases_pass_exactly_the_judge_evaluated_rules() {
    let passed: BTreeSet<_> = case::load_all().iter().flat_map(|case| judge_case(case).passed).collect();
    let mismatches = rules::all().filter_map(|rule| match (rule.evaluator, passed.contains(rule.id)) {
        (Evaluator::Scenario, true) => Some(format!("{}: a case passes it; remove `by Scenario`", rule.id)),
        (Evaluator::Judge, false) => {
            Some(format!("{}: add a case that passes it, or `by Scenario`", rule.id))
        }
        _ => None,
    });
    assert_empty("the evaluator of these rules is inconsistent with tests/frames/", mismatches);
}
