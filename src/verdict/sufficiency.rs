//! Decides whether a run has enough evidence that the agent works for the verdict `conformant`.

use indexmap::IndexMap;

use super::{Incomplete, Reason, Report, ScenarioStatus, Verdict};

/// The agent's failures may stop at most one in this many scenarios.
const SCENARIOS_PER_FAILURE: usize = 10;
const MAX_EVIDENCE_LINE_COUNT: usize = 5;

impl Report {
    /// Changes a `conformant` verdict to `incomplete` if no turn ended normally, or the agent stopped too many scenarios.
    pub(crate) fn require_sufficient_coverage(&mut self) {
        let applicable =
            self.scenarios.iter().filter(|scenario| scenario.status != ScenarioStatus::NotApplicable);
        let applicable_count = applicable.clone().count();
        let failures: Vec<_> = applicable.filter_map(|scenario| scenario.agent_failure.clone()).collect();
        if self.coverage.has_normal_turn == Some(false) {
            let message = match self.scope.model.as_str() {
                "scripted" => {
                    "no turn delivered the scripted model's text and ended with a normal stop reason"
                }
                _ => "no turn sent an answer in a `session/update` and ended with a normal stop reason",
            };
            let fix = "Make one prompt work first: stream the answer as `agent_message_chunk` updates, and end with `end_turn`. \
                       --transcripts keeps the agent's messages and stderr.";
            self.mark_insufficient(message.to_owned(), fix, &failures);
        }
        self.limit_agent_failures(&failures, applicable_count, "applicable scenarios");
    }

    /// Changes a `conformant` verdict to `incomplete` if `failures` stopped over a tenth of `total_count` `units`.
    pub(crate) fn limit_agent_failures(&mut self, failures: &[String], total_count: usize, units: &str) {
        if failures.len() * SCENARIOS_PER_FAILURE > total_count {
            let message = format!(
                "the agent's failures stopped {} of {total_count} {units}, which is more than a tenth",
                failures.len()
            );
            let fix = "Fix the most frequent failure first; --transcripts keeps the agent's messages and stderr. \
                       If it needs a login, select a method with --auth. If it is only slow, raise --timeout.";
            self.mark_insufficient(message, fix, failures);
        }
    }

    fn mark_insufficient(&mut self, message: String, fix: &str, failures: &[String]) {
        if self.verdict != Verdict::Conformant {
            return;
        }
        let mut counts = IndexMap::<_, usize>::new();
        for failure in failures {
            *counts.entry(failure).or_default() += 1;
        }
        counts.sort_by_key(|_, count| std::cmp::Reverse(*count));
        let evidence = counts
            .iter()
            .take(MAX_EVIDENCE_LINE_COUNT)
            .map(|(failure, count)| format!("{count}x: {failure}"));
        let reason = Reason::InsufficientCoverage;
        self.verdict = Verdict::Incomplete;
        self.reason = Some(reason);
        self.incomplete = Some(Incomplete {
            reason,
            cause: None,
            message,
            fix: fix.to_owned(),
            evidence: evidence.collect(),
        });
    }
}
