//! `fuzz` detects each framing fault of the reference agent, shrinks the failing case, and replays it.
//!
//! `SEEDS=20 cargo test --test fuzz` runs 20 seeds per fault instead of one.

mod support;

use acp_conform::Protocol;
use acp_conform::fuzz::{Case, Illegal, Legal, ToolAction, Variation};
use acp_conform::reference::faults;
use support::{PROGRAM, RunOutput};

fn run_fuzz(fault: &str, options: &[&str]) -> RunOutput {
    let agent = ["--timeout", "5", "--agent", "reference", "--", PROGRAM, "agent", "--fault", fault];
    support::run_subcommand(tempfile::tempdir().unwrap().path(), "fuzz", &[options, &agent].concat())
}

/// Asserts that `fuzz` detects `fault` and shrinks it to a replayable case that satisfies `is_minimal`.
#[track_caller]
fn assert_shrinks_to(fault: &str, is_minimal: impl Fn(&Case) -> bool) {
    let expected_rules = faults::find_fault(fault).unwrap().violated_rules;
    let rule = expected_rules[0];
    for seed in 1..=std::env::var("SEEDS").map_or(1, |seeds| seeds.parse().unwrap()) {
        let run = run_fuzz(fault, &["--seed", &seed.to_string(), "--cases", "200", "--verbose"]);
        assert_eq!(
            run.collect_violated_rules(),
            expected_rules.iter().copied().collect(),
            "{fault}, seed {seed}:\n{}",
            run.stdout
        );
        let finding = run.report.findings.iter().find(|finding| finding.rule == rule).unwrap();
        let arguments = shlex::split(finding.rerun.as_ref().unwrap()).unwrap();
        let case = arguments
            .iter()
            .skip_while(|argument| *argument != "--replay")
            .nth(1)
            .unwrap_or_else(|| panic!("{fault}: {arguments:?}"));
        assert!(
            is_minimal(&case.parse().unwrap()) && !finding.frames.is_empty(),
            "{fault}, seed {seed}: {case}"
        );
        assert!(
            run_fuzz(fault, &["--replay", case]).collect_violated_rules().contains(rule),
            "{fault}: {case} does not replay"
        );
    }
}

fn match_variations(predicate: impl Fn(&[Variation]) -> bool) -> impl Fn(&Case) -> bool {
    move |case| matches!(case, Case::Legal(Legal { tool_action: ToolAction::Chat, variations }) if predicate(variations))
}

#[test]
fn line_splitting_faults_shrink_to_one_variation() {
    use Variation::*;
    for fault in ["decodes-each-read", "garbles-split-character"] {
        assert_shrinks_to(
            fault,
            match_variations(|variations| matches!(variations, [Split(cuts)] if cuts.len() == 1)),
        );
    }
    assert_shrinks_to("one-request-per-read", match_variations(|variations| variations == [Coalesced(1)]));
    assert_shrinks_to("line-limit", match_variations(|variations| matches!(variations, [Large(0x10000, _)])));
    assert_shrinks_to("crlf-crash", match_variations(|variations| variations == [Crlf]));
}

#[test]
fn parsing_faults_shrink_to_one_variation() {
    use Variation::*;
    assert_shrinks_to(
        "searches-for-method",
        match_variations(|variations| matches!(variations, [Escapes(_) | Space(_)])),
    );
    assert_shrinks_to(
        "method-before-params",
        match_variations(|variations| matches!(variations, [KeyOrder(_)])),
    );
    assert_shrinks_to("counter-ids-only", match_variations(|variations| matches!(variations, [Id(_)])));
    assert_shrinks_to(
        "answers-notifications",
        match_variations(|variations| variations == [Notifications(1)]),
    );
    assert_shrinks_to(
        "line-separator-lost",
        match_variations(|variations| variations == [Text("\u{2028}".into())]),
    );
    assert_shrinks_to(
        "latin1-prompts",
        match_variations(|variations| matches!(variations, [Text(text)] if text.chars().count() == 1)),
    );
}

#[test]
fn fault_that_requires_two_variations_shrinks_to_both() {
    assert_shrinks_to(
        "trims-one-end",
        match_variations(|variations| variations.len() == 2 && variations.contains(&Variation::Crlf)),
    );
}

#[test]
fn invalid_input_faults_shrink_to_the_shortest_input() {
    let match_illegal = |expected: Illegal| move |case: &Case| *case == Case::Illegal(expected.clone());
    for fault in ["bad-json-crash", "ignores-bad-json", "parse-error-id-zero"] {
        assert_shrinks_to(fault, |case| {
            matches!(
                case,
                Case::Illegal(Illegal::Truncated(1) | Illegal::Corrupted(1, _) | Illegal::BadUtf8(_))
            )
        });
    }
    assert_shrinks_to("batch-crash", match_illegal(Illegal::Batch(0)));
    assert_shrinks_to("ignores-invalid-request", |case| {
        matches!(case, Case::Illegal(Illegal::Envelope(_) | Illegal::Batch(0)))
    });
    assert_shrinks_to("stray-response-crash", |case| {
        matches!(case, Case::Illegal(Illegal::UnsolicitedResult(_) | Illegal::DuplicateResponse))
    });
}

#[test]
fn output_faults_shrink_to_no_variation() {
    for fault in [
        "stdout-banner",
        "stdout-json-log",
        "stdout-escape",
        "pretty-json",
        "double-newline",
        "missing-newline",
        "batched-updates",
        "latin1-output",
        "half-an-emoji",
    ] {
        assert_shrinks_to(fault, match_variations(<[_]>::is_empty));
    }
}

#[test]
fn cancellation_fault_shrinks_to_two_calls() {
    assert_shrinks_to("cancel-ends-turn", |case| matches!(case, Case::Sequence(steps) if steps.len() == 2));
}

#[test]
fn conformant_agent_passes_and_its_processes_are_reused() {
    let directory = tempfile::tempdir().unwrap();
    let options = [
        "--agent",
        "reference",
        "--seed",
        "7",
        "--cases",
        "500",
        "--jobs",
        "2",
        "--strict",
        "--transcripts",
        "kept",
    ];
    let run = support::run_subcommand(directory.path(), "fuzz", &options);
    assert!(run.status == 0 && run.report.findings.is_empty(), "{}", run.stdout);
    assert!(run.stdout.contains("500 of 500 cases of seed 7"), "{}", run.stdout);
    assert_eq!(directory.path().join("kept").read_dir().unwrap().count(), 2);
}

#[test]
fn faults_without_declared_rules_produce_no_finding() {
    for oddity in faults::list_faults()
        .filter(|fault| fault.violated_rules.is_empty() && fault.protocol != Protocol::Control)
    {
        let run = run_fuzz(
            oddity.name,
            &["--seed", "1", "--cases", "50", "--protocol", &oddity.protocol.to_string()],
        );
        assert!(run.status == 0 && run.report.findings.is_empty(), "{}: {}", oddity.name, run.stdout);
    }
}

#[test]
fn invalid_replay_case_is_rejected() {
    for (case, cause) in
        [("{", "invalid fuzz case"), (r#"{"legal":{"vary":[{"space":"\n"}]}}"#, "spaces and tabs")]
    {
        let output = std::process::Command::new(PROGRAM)
            .args(["fuzz", "--agent", "reference", "--replay", case])
            .output()
            .unwrap();
        assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains(cause));
    }
}

#[test]
fn failure_is_attributed_to_the_causing_variation_and_shows_the_corrupted_text() {
    let case = r#"{"legal":{"vary":["crlf",{"text":"é"}]}}"#;
    let run = run_fuzz("latin1-prompts", &["--replay", case]);
    assert_eq!(Vec::from_iter(run.collect_violated_rules()), ["transport.text.intact"]);
    assert!(
        run.report.findings[0].message.ends_with(r#"sent "from\u{e9}to", received "from\u{c3}\u{a9}to""#),
        "{}",
        run.stdout
    );
}
