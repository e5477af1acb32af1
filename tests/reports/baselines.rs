//! `--baseline` and `--bless`.

use super::*;

const ADVISORY_RULE: &str = "prompt.next-turn.keeps-context";
const SCENARIO: &str = "cancellation::cancel_mid_stream";

/// Compares `report` with `baseline` and returns the concatenated rule statuses. Also asserts that a blessed baseline
/// passes.
#[track_caller]
fn compare_with_baseline(status: i32, baseline: &str, report: &Value) -> String {
    let directory = TestDirectory::new();
    directory.write("known", baseline).write("a.json", report);
    directory.run(status, "merge a.json --baseline known --report json=b.json");
    let merged = directory.read_json("b.json");
    assert_eq!(merged["verdict"], report["verdict"]);
    if report["incomplete"].is_null() {
        directory.run(0, "merge a.json --baseline known --bless");
        assert_contains(&directory.run(0, "merge a.json --baseline known --bless"), "entries changed: 0");
    }
    let rules = merged["baseline"]["rules"].as_array().unwrap();
    rules.iter().map(|rule| rule["status"].as_str().unwrap()).collect()
}

fn build_filtered_report(rules: &[(&str, &str)]) -> Value {
    let mut report = build_report_with_rules(rules);
    report["scope"]["filters"] = json!(["cancel_mid_stream"]);
    report
}

#[test]
fn blessed_failure_is_accepted_and_reported_when_stale_or_lost() {
    let directory = TestDirectory::new();
    let run = |status, rest: &str| {
        directory.run(status, &format!("run --filter cancel_mid --baseline known {rest}"))
    };
    assert_contains(&run(2, "FAULTY"), "there is no baseline known; add --bless");
    run(0, "--bless FAULTY");
    assert_contains(
        &directory.read("known"),
        &format!("\n\nfailed {STOP_REASON} in {SCENARIO} causes -\npassed "),
    );
    assert_contains(&run(0, "FAULTY"), "\nnot-conformant: ");
    assert_contains(&run(1, "--agent reference"), &format!("stale[{STOP_REASON}]"));
    assert_contains(&run(1, "--model none --agent reference"), &format!("lost[{STOP_REASON}]"));
}

#[test]
fn every_rule_result_is_compared_with_every_baseline_status() {
    let cases = [
        ("", ["new", "", ""]),
        ("passed", ["new", "", "lost"]),
        ("failed", ["known", "stale", "lost"]),
        ("varies", ["known", "", ""]),
    ];
    for (expected, outcomes) in cases {
        let baseline = if expected.is_empty() { String::new() } else { format!("{expected} {STOP_REASON}") };
        for (result, expected_status) in ["failed", "passed", "not-exercised"].into_iter().zip(outcomes) {
            let status = i32::from(!["", "known"].contains(&expected_status));
            assert_eq!(
                compare_with_baseline(status, &baseline, &build_report_with_rules(&[(STOP_REASON, result)])),
                expected_status,
                "{baseline}"
            );
        }
    }
}

#[test]
fn advisory_rule_needs_an_entry_only_in_strict_mode() {
    let mut report = build_report_with_rules(&[(ADVISORY_RULE, "failed")]);
    assert_eq!(compare_with_baseline(0, &format!("passed {ADVISORY_RULE}"), &report), "");
    report["scope"]["strict"] = json!(true);
    assert_eq!(compare_with_baseline(1, "", &report), "new");
    assert_eq!(compare_with_baseline(0, ADVISORY_RULE, &report), "known");
}

#[test]
fn partial_run_is_compared_only_with_entries_that_it_covers() {
    let passing = build_filtered_report(&[(STOP_REASON, "passed"), ("plan.reported", "not-exercised")]);
    assert_eq!(compare_with_baseline(1, &format!("failed {STOP_REASON} in {SCENARIO}"), &passing), "stale");
    assert_eq!(
        compare_with_baseline(
            0,
            &format!("failed {STOP_REASON} in {SCENARIO} plans::plan_advances"),
            &passing
        ),
        ""
    );
    assert_eq!(compare_with_baseline(0, &format!("{STOP_REASON}\npassed plan.reported"), &passing), "");

    let pass = format!("passed plan.reported in {SCENARIO}");
    let mut skipped = passing.clone();
    skipped["scenarios"][1] = json!({"name": SCENARIO, "status": "skipped", "ms": 1, "reason": "no tool"});
    assert_eq!(
        [compare_with_baseline(0, &pass, &passing), compare_with_baseline(1, &pass, &skipped)],
        ["", "lost"]
    );

    let mut fuzzed = build_report_with_rules(&[(STOP_REASON, "passed")]);
    fuzzed["scope"]["fuzz"] = json!({"seed": 1, "cases": 1, "played": 1});
    assert_eq!(compare_with_baseline(0, &format!("failed {STOP_REASON} in {SCENARIO}"), &fuzzed), "");
}

#[test]
fn bless_preserves_comments_line_endings_and_uncovered_entries() {
    let before = format!(
        "# Ours\n\nfailed {STOP_REASON} in {SCENARIO} # see the tracker\n  plan.reported   #later\n\
         failed plan.complete-list in {SCENARIO} # odd\n# Basics\npassed list.filter.cwd\n"
    );
    let after = format!(
        "# Ours\n\npassed {STOP_REASON} in {SCENARIO}  # see the tracker\n  plan.reported   #later\n\
         # failed plan.complete-list in {SCENARIO} # odd\n# Basics\npassed list.filter.cwd\n"
    );
    let unexercised =
        ["plan.reported", "plan.complete-list", "list.filter.cwd"].map(|id| (id, "not-exercised"));
    let directory = TestDirectory::new();
    directory
        .write("a.json", build_filtered_report(&[&[(STOP_REASON, "passed")], &unexercised[..]].concat()));
    directory.write("known", format!("\u{feff}{}", before.replace('\n', "\r\n")));
    directory.run(0, "merge a.json --baseline known --bless");
    assert_eq!(directory.read("known"), after.replace('\n', "\r\n"));
}

#[test]
fn incomplete_run_neither_passes_nor_blesses() {
    let mut report = build_report_with_rules(&[(STOP_REASON, "failed"), ("plan.reported", "not-exercised")]);
    report["incomplete"] = json!({"reason": "deadline", "message": "late", "fix": "hurry", "evidence": []});
    assert_eq!(compare_with_baseline(3, &format!("{STOP_REASON}\npassed plan.reported"), &report), "known");
    let directory = TestDirectory::new();
    assert_contains(
        &directory.write("a.json", report).run(1, "merge a.json --baseline known --bless"),
        "nothing was blessed",
    );
    assert!(!directory.path("known").exists());
}

#[cfg(unix)]
#[test]
fn bless_replaces_the_symlink_target_atomically() {
    let directory = TestDirectory::new();
    directory.write("a.json", load_minimal_report()).write("real", "# Ours\n");
    std::os::unix::fs::symlink("real", directory.path("known")).unwrap();
    let opened_before = std::fs::File::open(directory.path("real")).unwrap();
    directory.run(0, "merge a.json --baseline known --bless");
    assert!(directory.path("known").is_symlink() && directory.read("real").contains(STOP_REASON));
    assert_eq!(std::io::read_to_string(opened_before).unwrap(), "# Ours\n");
}
