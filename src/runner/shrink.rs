//! Shrinks a failing case, on processes whose transcripts and findings are discarded.

use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use proptest::strategy::ValueTree;

use super::attempt::AttemptResult;
use super::worker::Worker;
use crate::fuzz::Case;
use crate::judge::Rule;
use crate::judge::rules::TRANSPORT_READ_COMBINED;
use crate::launch::Error;
use crate::scenario::{AttemptOptions, Isolation, Scenario, ScenarioError};

pub(super) fn build_case_scenario(name: &str, case: &Case) -> Scenario {
    let case = Arc::new(case.clone());
    let body = move |editor| {
        let case = case.clone();
        Box::pin(async move { case.run(&editor).await }) as _
    };
    Scenario::new("fuzz", name, Vec::new(), body).isolated(Isolation::OffContract)
}

/// Keeps `worker` in dry-run mode until it is dropped.
pub(super) struct Shrinker<'w> {
    worker: &'w mut Worker,
    /// The timeout of each wait.
    timeout: Duration,
}

impl<'w> Shrinker<'w> {
    pub fn new(worker: &'w mut Worker, timeout: Duration) -> Self {
        worker.set_dry_run(true);
        Self { worker, timeout }
    }

    /// Returns the smallest case found within `budget` that violates `rule`, and the violated rule. The rule
    /// for combined variations is replaced by that of a single variation if one suffices. Returns `None` if
    /// the original case passes in a fresh process.
    pub async fn shrink_case(
        mut self,
        mut tree: impl ValueTree<Value = Case>,
        mut rule: &'static Rule,
        budget: Duration,
    ) -> Result<Option<(Case, &'static Rule)>, Error> {
        let start = Instant::now();
        let mut smallest = None;
        let mut has_more = true;
        let mut failing = HashSet::default();
        let mut passing = HashSet::default();
        while has_more && (smallest.is_none() || start.elapsed() < budget) {
            let case = tree.current();
            let encoded_case = case.to_string();
            if !failing.contains(&encoded_case) && !passing.contains(&encoded_case) {
                let attempt = self.run_case(&case, failing.len() + passing.len()).await?;
                if *rule == TRANSPORT_READ_COMBINED && attempt.is_fatal() {
                    rule = attempt.iter_failed_rules().next().unwrap_or(rule);
                }
                let outcomes = if attempt.iter_failed_rules().any(|failed_rule| failed_rule == rule) {
                    &mut failing
                } else {
                    &mut passing
                };
                outcomes.insert(encoded_case.clone());
            }
            has_more = if failing.contains(&encoded_case) {
                smallest = Some(case);
                tree.simplify()
            } else {
                smallest.is_some() && tree.complicate()
            };
        }
        let mut shorter_cases = smallest.as_ref().map(Case::list_shorter_sequences).unwrap_or_default();
        while let Some(case) = shorter_cases.pop().filter(|_| start.elapsed() < budget) {
            if passing.insert(case.to_string()) {
                let attempt = self.run_case(&case, failing.len() + passing.len()).await?;
                if attempt.iter_failed_rules().any(|failed_rule| failed_rule == rule) {
                    shorter_cases = smallest.insert(case).list_shorter_sequences();
                }
            }
        }
        Ok(smallest.map(|case| (case, rule)))
    }

    /// Returns the first variation of `case` that fails in isolation, and the rule that it violates.
    pub async fn find_failing_variation(
        mut self,
        case: &Case,
    ) -> Result<Option<(Case, &'static Rule)>, Error> {
        for (index, variation) in case.split_variations().into_iter().enumerate() {
            let attempt = self.run_case(&variation, index).await?;
            if let Err(ScenarioError::Failed { rule, .. }) = attempt.outcome {
                return Ok(Some((variation, rule)));
            }
        }
        Ok(None)
    }

    async fn run_case(&mut self, case: &Case, index: usize) -> Result<AttemptResult, Error> {
        let options = AttemptOptions { index, timeout: Some(self.timeout), ..AttemptOptions::default() };
        self.worker.run_attempt(&build_case_scenario("shrink", case), options, None).await
    }
}

impl Drop for Shrinker<'_> {
    fn drop(&mut self) {
        self.worker.set_dry_run(false);
    }
}
