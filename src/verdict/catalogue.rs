//! The scenarios available to a run: their order and their target rules.

use indexmap::IndexSet;

use crate::judge::{Evaluator, Rule};

/// Every scenario's name and target rules, in order. The smoke test is first.
pub type Catalogue = [(String, Vec<&'static Rule>)];

pub(super) fn find_scenario_index(catalogue: &Catalogue, scenario: Option<&String>) -> usize {
    catalogue.iter().position(|(name, _)| Some(name) == scenario).unwrap_or(usize::MAX)
}

/// Deduplicates `scenarios` and sorts them in the order of `catalogue`.
pub(super) fn sort_scenarios(catalogue: &Catalogue, scenarios: Vec<String>) -> Vec<String> {
    let mut scenarios = Vec::from_iter(IndexSet::<_>::from_iter(scenarios));
    scenarios.sort_by_cached_key(|name| find_scenario_index(catalogue, Some(name)));
    scenarios
}

pub(super) fn is_target_rule(rule: &Rule, targets: &[&Rule]) -> bool {
    targets.iter().any(|target| target.id == rule.id)
}

/// Returns the names of the scenarios that target `rule`.
pub(crate) fn list_targeting_scenarios<'c>(
    catalogue: &'c Catalogue,
    rule: &Rule,
) -> impl Iterator<Item = &'c String> {
    catalogue.iter().filter(|(_, targets)| is_target_rule(rule, targets)).map(|(name, _)| name)
}

/// Builds the reason for the status `not-exercised`: the cause, followed by the rule's precondition.
///
/// `stop_reasons` has one entry for each executed scenario that targets `rule`: why it stopped early, or
/// `None`. `catalogue` is empty for `check`, which runs no scenario.
pub(super) fn explain_not_exercised(
    catalogue: &Catalogue,
    rule: &Rule,
    stop_reasons: Vec<Option<&str>>,
) -> String {
    let has_completed = stop_reasons.contains(&None);
    let targeting_scenario = list_targeting_scenarios(catalogue, rule).next();
    // A completed scenario is more informative than one that stopped early, so `unmet` has priority.
    let unmet = rule.unmet.filter(|_| has_completed);
    let stop_reason = stop_reasons.into_iter().flatten().next();
    let cause = match (unmet, stop_reason, rule.evaluator) {
        (Some(unmet), ..) => unmet.to_owned(),
        (None, Some(stop_reason), _) => format!("a scenario that targets it did not complete: {stop_reason}"),
        _ if has_completed => "its scenario completed without meeting the precondition".to_owned(),
        _ if let Some(name) = targeting_scenario => format!("no scenario that targets it was run, such as {name}"),
        (.., Evaluator::Scenario) => "only a scenario can check it, and none did".to_owned(),
        (.., Evaluator::Judge) if catalogue.is_empty() => {
            "no recording meets its precondition, including any handshake, order or framing that the check requires"
                .to_owned()
        }
        (.., Evaluator::Judge) => "no traffic of this run met its precondition".to_owned(),
    };
    let scope = if rule.evaluator == Evaluator::Scenario { ", in its scenario," } else { "" };
    format!("{cause}; it is exercised when{scope} {}", rule.when)
}
