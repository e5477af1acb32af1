//! Runs each fault of the reference agent end to end: it must violate exactly the rules that it declares.
//!
//! A fault runs on the scenarios that target its rules. A fault that declares no rules is valid behaviour and runs on
//! all scenarios, as every fault does with `ALL_SCENARIOS=1`. `SCENARIO_OVERRIDES` lists the exceptions. A fault must
//! also change a snapshot.

mod support;

use std::collections::BTreeSet;

use acp_conform::reference::faults::{self, Fault};
use acp_conform::report::ChangeKind;
use acp_conform::scenario::Scenario;
use acp_conform::{Protocol, Transport};
use libtest_mimic::{Arguments, Failed, Trial};

/// The tests are I/O-bound, so the thread count exceeds the core count.
const THREAD_COUNT: usize = 6;

/// Faults that only affect a race or fail the first attempt. Neither may change a snapshot.
const SNAPSHOT_NEUTRAL_FAULTS: [&str; 2] = ["early-update", "first-run-crash"];

/// Scenario filters by fault name. Other scenarios would only wait for a timeout or add no coverage.
const SCENARIO_OVERRIDES: [(&str, &[&str]); 7] = [
    ("no-idle-after-tools", &["tool_calls::missing_file"]),
    ("no-idle-after-failure", &["model_failures::failure_after_a_tool"]),
    ("stuck-after-rejection", &["permissions::reject$"]),
    ("late-response", TURN_SCENARIOS),
    ("repeats-itself", TURN_SCENARIOS),
    ("upserts-only", TURN_SCENARIOS),
    ("v2-only", &["negotiation::", "initialization::"]),
];

const TURN_SCENARIOS: &[&str] = &[
    "prompt_turn::",
    "insertion::echo",
    "insertion::prompts_while_busy",
    "idempotency::",
    "cancel_mid_stream",
    "cancel_and_prompt",
    "session_restore::load",
];

/// Faults that never send the awaited message, so they use a shorter timeout.
const HANGING_FAULTS: [&str; 4] =
    ["no-idle-after-tools", "no-idle-after-failure", "stuck-after-rejection", "command-without-states"];

fn main() -> std::process::ExitCode {
    let mut arguments = Arguments::from_args();
    arguments.test_threads.get_or_insert(THREAD_COUNT);
    let trials = faults::list_faults().map(|fault| Trial::test(fault.name, || check_fault(fault)));
    let controls = [Protocol::V1, Protocol::V2].map(|protocol| {
        Trial::test(format!("no-fault-changes-no-snapshot-{protocol}"), move || {
            check_snapshots_without_fault(protocol)
        })
    });
    libtest_mimic::run(&arguments, trials.chain(controls).collect()).exit_code()
}

/// Verifies that snapshots match without a fault. Otherwise an unstable snapshot would be attributed to every fault.
fn check_snapshots_without_fault(protocol: Protocol) -> Result<(), Failed> {
    let run = run_with_snapshots(protocol, &["--timeout", "5", "--strict"], &[])?;
    if run.status == 0 && run.report.snapshots.is_some() { Ok(()) } else { Err(run.stdout.into()) }
}

fn run_with_snapshots(
    protocol: Protocol,
    options: &[&str],
    fault: &[&str],
) -> std::io::Result<support::RunOutput> {
    // Use a copy, because a run writes `.snap.new` files next to the snapshots.
    let snapshots = tempfile::tempdir()?;
    let protocol = protocol.to_string();
    let files =
        std::fs::read_dir(format!("snapshots/reference-{protocol}").trim_end_matches("-v1"))?.flatten();
    for file in files.filter(|file| !file.file_name().to_string_lossy().starts_with("acp__")) {
        std::fs::copy(file.path(), snapshots.path().join(file.file_name()))?;
    }
    let common_options = ["--verbose", "--snapshots", snapshots.path().to_str().unwrap()];
    let agent = [
        "--agent",
        "reference",
        "--protocol",
        &protocol,
        "--",
        support::PROGRAM,
        "agent",
        "--protocol",
        &protocol,
    ];
    Ok(support::run_harness(&[&common_options, options, &agent, fault].concat()))
}

fn is_targeted(rule_id: &str, protocol: Protocol) -> bool {
    let is_match = |scenario: &Scenario| {
        scenario.supports_protocol(protocol)
            && scenario.supports_transport(Transport::Stdio)
            && scenario.targets.iter().any(|rule| rule.id == rule_id)
    };
    acp_conform::scenarios::select_for_editor(None).iter().any(is_match)
}

fn check_fault(fault: &Fault) -> Result<(), Failed> {
    let mut options = vec!["--timeout", if HANGING_FAULTS.contains(&fault.name) { "2" } else { "5" }];
    if std::env::var_os("ALL_SCENARIOS").is_none() {
        let scenario_override = SCENARIO_OVERRIDES.iter().find(|(name, _)| *name == fault.name);
        let filters = scenario_override.map_or(fault.violated_rules, |(_, scenarios)| scenarios);
        let has_scenario = |filter: &&str| scenario_override.is_some() || is_targeted(filter, fault.protocol);
        options.extend(filters.iter().copied().filter(has_scenario).flat_map(|filter| ["--filter", filter]));
        // The smoke test always runs, so this filter restricts the run even if no scenario targets the rule.
        options
            .extend(fault.violated_rules.first().into_iter().flat_map(|_| ["--filter", "first_contact::"]));
    }
    let run = run_with_snapshots(fault.protocol, &options, &["--fault", fault.name])?;
    let declared: BTreeSet<_> = fault.violated_rules.iter().copied().collect();
    if run.collect_violated_rules() == declared {
        let has_changed =
            run.report.snapshot_changes().iter().any(|change| change.kind == ChangeKind::Changed);
        return if has_changed || declared.is_empty() || SNAPSHOT_NEUTRAL_FAULTS.contains(&fault.name) {
            Ok(())
        } else {
            Err("no snapshot changed".into())
        };
    }
    let findings: Vec<_> = run.stdout.lines().filter(|line| !line.starts_with("not-exercised")).collect();
    Err(format!(
        "declared {declared:?}, violated {:?}\n{}",
        run.collect_violated_rules(),
        findings.join("\n")
    )
    .into())
}
