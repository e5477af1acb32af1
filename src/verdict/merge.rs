//! Merges the reports of a run's shards into the report of the equivalent unsharded run.

use std::collections::BTreeMap;
use std::path::Path;

use foldhash::HashMap;
use indexmap::IndexMap;

use super::assemble::MAX_MESSAGE_BYTES;
use super::catalogue::{explain_not_exercised, find_scenario_index, sort_scenarios};
use super::dedup::merge_findings;
use super::exit_status::compute_verdict;
use super::*;
use crate::judge::rules;
use crate::util::text::truncate_text;

/// Labelled values that must be equal in all shards. `None` is an unknown value and matches any other.
type MergeKeys = Vec<(&'static str, Option<String>)>;

/// Merges `reports`, each paired with its name for error messages. A single unsharded report is returned
/// unchanged.
pub fn merge_reports(mut reports: Vec<(String, Report)>, catalogue: &Catalogue) -> Result<Report, String> {
    if matches!(&reports[..], [(_, only)] if only.scope.shard.is_none()) {
        return Ok(reports.remove(0).1);
    }
    check_keys_match(&reports, get_agent_keys, "agents").map_err(|error| error + "; try `compare`")?;
    check_keys_match(&reports, get_run_keys, "runs")?;
    check_shards(&reports)?;
    let mut shards: Vec<_> = reports.into_iter().map(|(_, report)| report).collect();
    shards.sort_by_key(|report| report.scope.shard.map(|shard| shard.index));
    // A shard whose agent failed to start has no agent information.
    let base_report = shards.iter().min_by_key(|report| report.agent.capabilities.is_null());
    let base_report = base_report.ok_or("there is no report to merge")?;

    let scenarios = merge_scenario_results(&shards, catalogue);
    let rules = merge_rule_results(&shards, &scenarios, catalogue);
    // Coverage is evaluated again for all shards combined.
    let mut incompletes = shards.iter().filter_map(|shard| shard.incomplete.clone());
    let incomplete = detect_missing_shards(&shards)
        .or_else(|| incompletes.find(|incomplete| incomplete.reason != Reason::InsufficientCoverage));
    // Every shard counts the first scenario.
    let selected_counts = shards.iter().map(|shard| shard.coverage.selected_scenarios);
    let coverage = Coverage {
        selected_scenarios: add_counts(selected_counts).map(|count| count.saturating_sub(shards.len() - 1)),
        has_normal_turn: shards.iter().filter_map(|shard| shard.coverage.has_normal_turn).max(),
        ..Coverage::from_rules(&rules)
    };
    let (verdict, reason) = compute_verdict(&rules, incomplete.as_ref());
    let mut merged = Report {
        verdict,
        reason,
        incomplete,
        date: shards.iter().map(|shard| shard.date.clone()).max().unwrap_or_default(),
        ms: shards.iter().map(|shard| shard.ms).max().unwrap_or_default(),
        scope: Scope {
            shard: None,
            strict: shards.iter().any(|shard| shard.scope.strict),
            ..base_report.scope.clone()
        },
        coverage,
        rules,
        findings: collect_findings(&shards, catalogue),
        scenarios,
        transcripts: shards.iter().flat_map(|shard| shard.transcripts.clone()).collect(),
        baseline: None,
        snapshots: merge_snapshots(&shards),
        ..base_report.clone()
    };
    merged.require_sufficient_coverage();
    Ok(merged)
}

/// Returns `None` if any report lacks its count.
fn add_counts(mut counts: impl Iterator<Item = Option<usize>>) -> Option<usize> {
    counts.try_fold(0, |sum: usize, count| Some(sum.saturating_add(count?)))
}

fn merge_snapshots(shards: &[Report]) -> Option<SnapshotResult> {
    let directory = shards.iter().find_map(|shard| shard.snapshots.as_ref())?.directory.clone();
    let changes: BTreeMap<_, _> = shards
        .iter()
        .flat_map(Report::snapshot_changes)
        .map(|change| (&change.scenario, change.clone()))
        .collect();
    Some(SnapshotResult { directory, changes: changes.into_values().collect() })
}

fn check_keys_match(
    reports: &[(String, Report)],
    get_keys: fn(&Report) -> MergeKeys,
    category: &str,
) -> Result<(), String> {
    let mut seen_values = HashMap::default();
    for (name, report) in reports {
        for (key, value) in get_keys(report).into_iter().filter_map(|(key, value)| Some((key, value?))) {
            let (first_name, first_value) = seen_values.entry(key).or_insert_with(|| (name, value.clone()));
            if *first_value != value {
                let first_value = truncate_text(first_value, MAX_MESSAGE_BYTES);
                let value = truncate_text(&value, MAX_MESSAGE_BYTES);
                let cause = format!(
                    "they are from different {category}, with the {key} `{first_value}` and `{value}`"
                );
                return Err(format!("cannot merge {first_name} and {name}: {cause}"));
            }
        }
    }
    Ok(())
}

fn check_shards(reports: &[(String, Report)]) -> Result<(), String> {
    let mut names = HashMap::default();
    for (name, report) in reports {
        let shard = report.scope.shard.ok_or(format!("cannot merge: {name} was not run with --shard"))?;
        if let Some(earlier) = names.insert(shard.index, name) {
            return Err(format!("cannot merge {earlier} and {name}: both are shard {shard}"));
        }
    }
    Ok(())
}

fn get_agent_keys(report: &Report) -> MergeKeys {
    let Agent { name, version, command, preset, capabilities, .. } = &report.agent;
    // The agent's directory may differ between machines, so compare only the file name of an absolute path.
    let arguments = command.iter().map(|argument| match Path::new(argument) {
        path if path.has_root() => path.file_name().unwrap_or_default().to_string_lossy(),
        _ => argument.into(),
    });
    let mut capabilities = capabilities.clone();
    capabilities.sort_all_objects();
    vec![
        ("names", name.clone()),
        ("versions", version.clone()),
        ("commands", Some(arguments.collect::<Vec<_>>().join(" "))),
        ("presets", Some(preset.clone().unwrap_or_default())),
        ("capabilities", (!capabilities.is_null()).then(|| capabilities.to_string())),
    ]
}

fn get_run_keys(report: &Report) -> MergeKeys {
    let mut filters = report.scope.filters.clone();
    filters.sort();
    vec![
        ("releases of acp-conform", Some(report.harness.version.clone())),
        ("protocols", Some(report.protocol.clone())),
        ("transports", Some(report.transport.unwrap_or_default().to_string())),
        ("models", Some(report.scope.model.clone())),
        ("editors", Some(report.scope.client.clone().unwrap_or_default())),
        ("filters", Some(filters.join(" "))),
        ("numbers of shards", report.scope.shard.map(|shard| shard.count.to_string())),
    ]
}

fn detect_missing_shards(shards: &[Report]) -> Option<Incomplete> {
    let present: Vec<_> = shards.iter().filter_map(|report| report.scope.shard).collect();
    let count = present.first()?.count;
    let all = (1..=count).map(|index| Shard { index, count });
    let absent: Vec<_> = all.filter(|shard| !present.contains(shard)).map(String::from).collect();
    let message =
        format!("missing the report of shard {}", truncate_text(&absent.join(", "), MAX_MESSAGE_BYTES));
    (!absent.is_empty()).then(|| Incomplete::new(Reason::MissingShard, message))
}

/// Merges the scenario results. Every shard runs the smoke test, and its worst result is kept.
fn merge_scenario_results(shards: &[Report], catalogue: &Catalogue) -> Vec<ScenarioResult> {
    use ScenarioStatus::*;
    let mut all: Vec<_> = shards.iter().flat_map(|shard| shard.scenarios.clone()).collect();
    all.sort_by_cached_key(|scenario| {
        let rank =
            [Failed, Incomplete, Passed, Skipped, NotApplicable].map(|status| status != scenario.status);
        (find_scenario_index(catalogue, Some(&scenario.name)), scenario.name.clone(), rank)
    });
    all.dedup_by(|a, b| a.name == b.name);
    all
}

fn merge_rule_results(
    shards: &[Report],
    scenarios: &[ScenarioResult],
    catalogue: &Catalogue,
) -> Vec<RuleResult> {
    use RuleStatus::*;
    let rank = |rule: &RuleResult| [Failed, Passed, NotApplicable].map(|status| status != rule.status);
    let mut merged = IndexMap::new();
    for result in shards.iter().flat_map(|shard| &shard.rules) {
        let strongest = merged.entry(&result.id).or_insert(result);
        *strongest = std::cmp::min_by_key(*strongest, result, |rule| rank(rule));
    }
    let add_reason = |result: &RuleResult| {
        let Some(rule) = rules::find(&result.id).filter(|_| result.status == NotExercised) else {
            return result.clone();
        };
        let mut targeting: Vec<_> = list_targeting_scenarios(catalogue, rule)
            .filter_map(|name| scenarios.iter().find(|scenario| scenario.name == *name))
            .collect();
        targeting.sort_by_key(|scenario| scenario.status == ScenarioStatus::NotApplicable);
        let reason = explain_not_exercised(
            catalogue,
            rule,
            targeting.iter().map(|scenario| scenario.reason.as_deref()).collect(),
        );
        RuleResult { reason: Some(truncate_text(&reason, MAX_MESSAGE_BYTES).into_owned()), ..result.clone() }
    };
    merged.into_values().map(add_reason).collect()
}

fn collect_findings(shards: &[Report], catalogue: &Catalogue) -> Vec<Finding> {
    let findings = shards.iter().flat_map(|shard| shard.findings.iter().cloned()).collect();
    let normalize =
        |finding: Finding| Finding { scenarios: sort_scenarios(catalogue, finding.scenarios), ..finding };
    merge_findings(findings, catalogue).into_iter().map(normalize).collect()
}
