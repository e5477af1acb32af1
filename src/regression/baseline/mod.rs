//! Compares a report with a baseline, and updates the baseline from a report.
//!
//! A baseline changes the exit status and never the verdict. A rule may pass in one scenario and fail in another, so
//! a partial run contradicts an entry only if it ran the entry's evidence scenarios.

mod cause;
mod file;

use std::collections::BTreeSet;

use crate::judge::{Rule, rules};
use crate::verdict::{
    BaselineRule, BaselineStatus, Catalogue, Report, RuleResult, RuleStatus, list_targeting_scenarios,
};
pub use file::Baseline;
use file::{Entry, ExpectedStatus, is_valid_scenario_name};

const MAX_EVIDENCE_SCENARIO_COUNT: usize = 3;
/// An entry for a rule with more causes lists none, which keeps the file within its size limit.
const MAX_STORED_CAUSES: usize = 200;

impl Baseline {
    /// Returns the rules whose baseline status is known, new, stale or lost. Those that fail the run are first.
    pub fn compare_report(&self, report: &Report, catalogue: &Catalogue) -> Vec<BaselineRule> {
        let run = RunCoverage { report, catalogue };
        let baseline_rules = report.rules.iter().filter_map(|result| {
            let entry = self.find_entry(&result.id);
            Some(BaselineRule {
                id: result.id.clone(),
                status: run.classify_result(result, entry)?,
                reason: entry.and_then(|entry| entry.comment.clone()),
                new_causes: run.find_new_causes(result, entry),
                absent_causes: run.find_absent_causes(result, entry),
            })
        });
        let mut baseline_rules: Vec<_> = baseline_rules.collect();
        baseline_rules.sort_by_key(|rule| rule.status as u8);
        baseline_rules
    }

    /// Updates the entries that `report` covers, and keeps the others. Returns the number of changed entries.
    pub fn bless_report(&mut self, report: &Report, catalogue: &Catalogue) -> usize {
        let run = RunCoverage { report, catalogue };
        let mut change_count = 0;
        for result in &report.rules {
            let Some(rule) = rules::find(&result.id) else { continue };
            let entry = self.find_entry(rule.id);
            let expected = entry.map(|entry| entry.expected);
            let has_changed = match (run.classify_result(result, entry), result.status) {
                (Some(BaselineStatus::New), _) if expected == Some(ExpectedStatus::Varies) => {
                    let scenarios = entry.map(|entry| entry.evidence_scenarios.clone()).unwrap_or_default();
                    self.set_entry(rule, ExpectedStatus::Varies, scenarios, run.merge_causes(rule, entry))
                }
                _ if expected == Some(ExpectedStatus::Varies) => false,
                (Some(BaselineStatus::New | BaselineStatus::Known), _) => {
                    let scenarios = run.select_failure_scenarios(rule, entry);
                    self.set_entry(rule, ExpectedStatus::Failed, scenarios, run.merge_causes(rule, entry))
                }
                // The remaining failures are below the enforced level, and need no entry.
                (Some(BaselineStatus::Lost), _) | (None, RuleStatus::Failed) if entry.is_some() => {
                    self.remove_entry(rule.id);
                    true
                }
                (Some(BaselineStatus::Stale), _) => self.set_entry(
                    rule,
                    ExpectedStatus::Passed,
                    run.select_pass_scenario(rule),
                    BTreeSet::new(),
                ),
                (None, RuleStatus::Passed) if run.can_record_pass(entry) => self.set_entry(
                    rule,
                    ExpectedStatus::Passed,
                    run.select_pass_scenario(rule),
                    BTreeSet::new(),
                ),
                _ => false,
            };
            change_count += usize::from(has_changed);
        }
        change_count
    }
}

struct RunCoverage<'r> {
    report: &'r Report,
    catalogue: &'r Catalogue,
}

impl RunCoverage<'_> {
    fn classify_result(&self, result: &RuleResult, entry: Option<&Entry>) -> Option<BaselineStatus> {
        match (result.status, entry.map(|entry| entry.expected)) {
            (RuleStatus::Failed, Some(ExpectedStatus::Failed | ExpectedStatus::Varies)) => {
                Some(if self.find_new_causes(result, entry).is_empty() {
                    BaselineStatus::Known
                } else {
                    BaselineStatus::New
                })
            }
            (RuleStatus::Failed, _) => {
                self.report.is_level_enforced(result.level).then_some(BaselineStatus::New)
            }
            (_, None | Some(ExpectedStatus::Varies)) | (RuleStatus::Passed, Some(ExpectedStatus::Passed)) => {
                None
            }
            (RuleStatus::Passed, _) => self.covers_entry(entry?).then_some(BaselineStatus::Stale),
            (RuleStatus::NotExercised | RuleStatus::NotApplicable, _) => {
                self.covers_entry(entry?).then_some(BaselineStatus::Lost)
            }
        }
    }

    /// Returns the causes of `result` that `entry` does not accept and that fail the run, without key encoding.
    fn find_new_causes(&self, result: &RuleResult, entry: Option<&Entry>) -> Vec<String> {
        let Some(entry) = entry.filter(|_| self.report.is_level_enforced(result.level)) else {
            return Vec::new();
        };
        let causes = self.report.list_causes(&result.id);
        let new_causes = causes.filter(|cause| !entry.accepts_cause(&cause::build_key(cause)));
        new_causes.map(str::to_owned).collect()
    }

    /// Returns the cause keys of `entry` that no longer occur, if the rule still fails and the run covers all causes.
    fn find_absent_causes(&self, result: &RuleResult, entry: Option<&Entry>) -> Vec<String> {
        match entry {
            Some(entry) if result.status == RuleStatus::Failed && self.covers_all_causes(entry) => {
                entry.causes.difference(&cause::collect_keys(self.report, &result.id)).cloned().collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether the run included every scenario that is known to fail the rule of `entry`.
    fn covers_all_causes(&self, entry: &Entry) -> bool {
        // A list of the maximum length may have been truncated.
        let lists_all_scenarios = (1..MAX_EVIDENCE_SCENARIO_COUNT).contains(&entry.evidence_scenarios.len());
        entry.expected == ExpectedStatus::Failed
            && (self.is_full_run() || lists_all_scenarios && self.covers_entry(entry))
    }

    /// Returns the cause keys to store for the failed `rule`. A partial run keeps the keys of `entry` that it may not
    /// cover.
    fn merge_causes(&self, rule: &Rule, entry: Option<&Entry>) -> BTreeSet<String> {
        let mut keys = cause::collect_keys(self.report, rule.id);
        if let Some(entry) = entry
            && entry.expected != ExpectedStatus::Passed
            && !self.covers_all_causes(entry)
        {
            if entry.causes.is_empty() {
                return BTreeSet::new();
            }
            keys.extend(entry.causes.iter().cloned());
        }
        if keys.len() > MAX_STORED_CAUSES { BTreeSet::new() } else { keys }
    }

    fn is_full_run(&self) -> bool {
        self.report.scope.is_full_suite() && self.report.incomplete.is_none()
    }

    /// Whether the run covers `entry`: an unchanged agent would have produced the expected status.
    fn covers_entry(&self, entry: &Entry) -> bool {
        let Report { scope, incomplete, .. } = self.report;
        if self.is_full_run() {
            return true;
        }
        // A different fuzzer seed may find what this run did not.
        if incomplete.is_some() || scope.fuzz.is_some() {
            return false;
        }
        let mut scenarios: Vec<_> = entry.evidence_scenarios.iter().collect();
        if entry.expected == ExpectedStatus::Passed {
            // An evidence scenario that still completes may not be the one that exercised the rule.
            return scenarios.iter().any(|name| {
                self.report.find_scenario(name).is_some_and(|scenario| scenario.reason.is_some())
            });
        }
        if scenarios.is_empty() && scope.shard.is_none() {
            scenarios.extend(list_targeting_scenarios(self.catalogue, entry.rule));
        }
        !scenarios.is_empty() && scenarios.iter().all(|name| self.report.find_scenario(name).is_some())
    }

    fn can_record_pass(&self, entry: Option<&Entry>) -> bool {
        match entry {
            Some(entry) => entry.expected == ExpectedStatus::Passed && self.is_full_run(),
            None => self.report.scope.fuzz.is_none(),
        }
    }

    /// Returns the evidence scenarios for the failed `rule`. Keeps the valid ones of `entry`, so that blessing is
    /// idempotent.
    fn select_failure_scenarios(&self, rule: &Rule, entry: Option<&Entry>) -> Vec<String> {
        let findings = self.report.findings.iter().filter(|finding| finding.rule == rule.id);
        let failing = findings.flat_map(|finding| finding.scenario.iter().chain(&finding.scenarios));
        let failing: Vec<_> =
            failing.filter(|name| self.report.scope.fuzz.is_none() && is_valid_scenario_name(name)).collect();
        let previous = entry
            .filter(|entry| entry.expected == ExpectedStatus::Failed)
            .map_or(&[][..], |entry| &entry.evidence_scenarios);
        let was_not_run = |name: &str| !self.is_full_run() && self.report.find_scenario(name).is_none();
        let kept = previous.iter().filter(|name| failing.contains(name) || was_not_run(name));
        let distinct: indexmap::IndexSet<_> = kept.chain(failing.iter().copied()).collect();
        distinct.into_iter().take(MAX_EVIDENCE_SCENARIO_COUNT).cloned().collect()
    }

    fn select_pass_scenario(&self, rule: &Rule) -> Vec<String> {
        let has_ended = |name: &&String| {
            self.report.find_scenario(name).is_some_and(|scenario| scenario.reason.is_none())
        };
        list_targeting_scenarios(self.catalogue, rule)
            .filter(has_ended)
            .filter(|name| is_valid_scenario_name(name))
            .take(1)
            .cloned()
            .collect()
    }
}
