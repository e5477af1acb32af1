//! Computes a report's verdict, the findings that fail the run, and the exit status.

use super::{BaselineStatus, Coverage, Finding, Incomplete, Reason, Report, RuleResult, RuleStatus, Verdict};
use crate::judge::{Level, rules};
use crate::protocol::Party;

pub(crate) fn compute_verdict(
    rules: &[RuleResult],
    incomplete: Option<&Incomplete>,
) -> (Verdict, Option<Reason>) {
    match incomplete {
        _ if rules.iter().any(|rule| rule.level == Level::Must && rule.status == RuleStatus::Failed) => {
            (Verdict::NotConformant, None)
        }
        Some(incomplete) => (Verdict::Incomplete, Some(incomplete.reason)),
        None => (Verdict::Conformant, None),
    }
}

impl Coverage {
    pub(crate) fn from_rules<'r>(rules: impl IntoIterator<Item = &'r RuleResult> + Clone) -> Self {
        let count = |status| rules.clone().into_iter().filter(|rule| rule.status == status).count();
        let exercised = count(RuleStatus::Passed) + count(RuleStatus::Failed);
        Self {
            exercised,
            applicable: exercised + count(RuleStatus::NotExercised),
            selected_scenarios: None,
            has_normal_turn: None,
        }
    }
}

impl Report {
    /// Returns the process exit status: 1 for a failure, 3 for an incomplete run, otherwise 0. Failures that
    /// the baseline lists are ignored.
    pub fn exit_status(&self) -> u8 {
        if self.has_failed() || self.is_strict_only_failure() {
            1
        } else if self.verdict == Verdict::Incomplete || self.incomplete.is_some() {
            3
        } else {
            0
        }
    }

    fn has_failed(&self) -> bool {
        let has_rule_failure = match &self.baseline {
            Some(baseline) => baseline
                .rules
                .iter()
                .any(|rule| rule.status != BaselineStatus::Known && can_fail_run(&rule.id)),
            None => self.verdict == Verdict::NotConformant,
        };
        has_rule_failure || !self.snapshot_changes().is_empty() && self.incomplete.is_none()
    }

    pub(crate) fn is_strict_only_failure(&self) -> bool {
        self.scope.strict && !self.has_failed() && self.findings.iter().any(|finding| self.is_fatal(finding))
    }

    /// Whether the finding fails the run.
    pub fn is_fatal(&self, finding: &Finding) -> bool {
        self.is_party_judged(finding)
            && self.is_fatal_violation(&finding.rule, finding.level)
            && !self.is_known_finding(finding)
    }

    pub(crate) fn is_fatal_violation(&self, rule: &str, level: Level) -> bool {
        self.is_level_enforced(level) && can_fail_run(rule) && !self.is_known_failure(rule)
    }

    /// Whether the verdict covers the party of `finding`. Only `check` judges the client.
    pub fn is_party_judged(&self, finding: &Finding) -> bool {
        finding.party == Party::Agent || !self.recordings.is_empty()
    }

    /// Whether a violation at `level` fails the run, unless the baseline lists it.
    pub fn is_level_enforced(&self, level: Level) -> bool {
        level == Level::Must || self.scope.strict
    }

    /// Whether the baseline lists the rule and cause of `finding`.
    pub fn is_known_finding(&self, finding: &Finding) -> bool {
        self.get_finding_baseline_status(finding) == Some(BaselineStatus::Known)
    }

    /// Whether the baseline lists every failure of `rule`.
    pub fn is_known_failure(&self, rule: &str) -> bool {
        self.get_baseline_status(rule) == Some(BaselineStatus::Known)
    }
}

fn can_fail_run(rule_id: &str) -> bool {
    rules::find(rule_id).is_none_or(|rule| !rule.attributes.is_report_only)
}
