//! Merges duplicate findings, for both the connections of one run and the shards of a distributed run.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};

use super::Finding;
use super::catalogue::{Catalogue, find_scenario_index};
use crate::judge::Level;

/// The fields of a finding that accumulate over its duplicates.
pub(super) struct Occurrences<'f> {
    pub count: &'f mut u64,
    pub scenarios: &'f mut Vec<String>,
    pub overflow_causes: &'f mut BTreeSet<String>,
}

pub(super) trait Mergeable {
    /// Returns the level, rule id and cause. Findings with equal keys are duplicates.
    fn to_key(&self) -> (Level, String, String);
    /// The scenario that the finding's frames are from.
    fn first_scenario(&self) -> Option<&String>;
    fn occurrences_mut(&mut self) -> Occurrences<'_>;
}

/// Returns one finding for each key, sorted by key, so `must` findings are first.
///
/// Each result has the message and frames of the duplicate whose scenario is earliest in `catalogue`.
pub(super) fn merge_findings<F: Mergeable>(mut findings: Vec<F>, catalogue: &Catalogue) -> Vec<F> {
    findings.sort_by_cached_key(|finding| find_scenario_index(catalogue, finding.first_scenario()));
    let mut merged = BTreeMap::new();
    for mut finding in findings {
        match merged.entry(finding.to_key()) {
            Entry::Vacant(entry) => _ = entry.insert(finding),
            Entry::Occupied(entry) => {
                let total = entry.into_mut().occurrences_mut();
                let duplicate = finding.occurrences_mut();
                *total.count = total.count.saturating_add(*duplicate.count);
                total.scenarios.append(duplicate.scenarios);
                total.overflow_causes.append(duplicate.overflow_causes);
            }
        }
    }
    merged.into_values().collect()
}

impl Mergeable for Finding {
    fn to_key(&self) -> (Level, String, String) {
        (self.level, self.rule.clone(), self.cause.clone())
    }

    fn first_scenario(&self) -> Option<&String> {
        self.scenario.as_ref()
    }

    fn occurrences_mut(&mut self) -> Occurrences<'_> {
        let Self { count, scenarios, overflow_causes, .. } = self;
        Occurrences { count, scenarios, overflow_causes }
    }
}
