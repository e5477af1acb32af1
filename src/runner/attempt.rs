//! The result of one attempt at a scenario, and its interpretation after an earlier failed attempt.

use std::time::Duration;

use crate::judge::Rule;
use crate::judge::rules::{CLIENT_TASK_COMPLETES, EDITOR_TASK_COMPLETES, PROCESS_RELIABLE};
use crate::scenario::{AttemptOptions, Editor, FailureKey, Outcome, Profile, Scenario, ScenarioError};

/// The result of one attempt at a scenario.
pub(super) struct AttemptResult {
    pub outcome: Outcome,
    /// The last lines of the agent's stderr.
    pub stderr: Vec<String>,
    /// The rules for which the judge recorded a violation.
    pub violated_rules: Vec<&'static Rule>,
    /// The emulated editor's deviations from the protocol.
    pub deviations: Vec<&'static str>,
    pub has_exited: bool,
    /// The error, timeout or crash that kept the scenario from testing the agent.
    pub agent_failure: Option<String>,
    pub duration: Duration,
}

impl AttemptResult {
    pub fn from_error(error: impl Into<ScenarioError>) -> Self {
        Self {
            outcome: Err(error.into()),
            stderr: Vec::new(),
            violated_rules: Vec::new(),
            deviations: Vec::new(),
            has_exited: false,
            agent_failure: None,
            duration: Duration::ZERO,
        }
    }

    /// Returns the failure if the agent exited. A shortened timeout alone is inconclusive.
    pub fn to_prior_failure(&self) -> Option<PriorFailure> {
        match &self.outcome {
            Err(ScenarioError::Failed { message, .. }) if self.has_exited => {
                Some(PriorFailure::from_intermittent_failure(message))
            }
            _ => None,
        }
    }

    /// Iterates over the rule of a failed wait, if any, and then the violated rules.
    pub fn iter_failed_rules(&self) -> impl Iterator<Item = &'static Rule> {
        let suspected =
            if let Err(ScenarioError::Failed { rule, .. }) = self.outcome { Some(rule) } else { None };
        suspected.into_iter().chain(self.violated_rules.iter().copied())
    }

    pub fn is_fatal(&self) -> bool {
        matches!(self.outcome, Err(ScenarioError::Failed { .. }))
    }
}

/// The violation to record for an earlier failed attempt if the next attempt does not reproduce the failure.
pub(super) struct PriorFailure {
    pub rule: &'static Rule,
    pub message: String,
}

impl PriorFailure {
    pub fn from_intermittent_failure(failure: &str) -> Self {
        let message = format!("{failure}, but this did not recur when the scenario ran alone");
        Self { rule: &PROCESS_RELIABLE, message }
    }

    pub fn from_editor_deviations(failure: &str, deviations: &[&str], profile: Profile) -> Self {
        // List the latest deviation first, since it is the closest to the failure.
        let deviations = deviations.iter().rev().copied().collect::<Vec<_>>().join("; ");
        let message = format!(
            "{failure}. The task succeeds if {} conforms to the protocol; currently it {deviations}",
            profile.title()
        );
        Self { rule: &CLIENT_TASK_COMPLETES, message }
    }
}

/// Whether `scenario` is a typical user task in an emulated editor.
pub(super) fn is_editor_task(scenario: &Scenario) -> bool {
    scenario.targets.contains(&&EDITOR_TASK_COMPLETES)
}

/// Converts a launch diagnosis into a task failure, since the agent did start without editor emulation.
pub(super) fn into_task_failure(error: ScenarioError) -> ScenarioError {
    let ScenarioError::Diagnosed(diagnosis) = error else { return error };
    ScenarioError::Failed {
        rule: &EDITOR_TASK_COMPLETES,
        key: FailureKey::EditorHandshake,
        message: diagnosis.message,
    }
}

/// Describes the failure of the agent that kept `scenario` from testing it. A failure that violates one of the
/// scenario's target rules, which are among `violated_rules`, is the result of that test instead.
pub(super) fn find_agent_failure(
    editor: &Editor,
    scenario: &Scenario,
    outcome: &Outcome,
    violated_rules: &[&'static Rule],
) -> Option<String> {
    let has_result = violated_rules.iter().any(|rule| scenario.targets.contains(rule));
    match outcome {
        Ok(()) => editor.find_turn_failure(false),
        Err(ScenarioError::Skipped(_)) if has_result => editor.find_turn_failure(false),
        Err(ScenarioError::Skipped(_)) => {
            editor.find_turn_failure(true).or_else(|| editor.find_request_failure())
        }
        Err(ScenarioError::Failed { message, .. } | ScenarioError::KnownFailure(message)) => {
            (!has_result).then(|| message.clone())
        }
        Err(ScenarioError::Diagnosed(_) | ScenarioError::Incomplete(..)) => None,
    }
}

/// Records the reliability and task rules for `outcome`, taking `prior_failure` into account.
pub(super) fn record_outcome(
    editor: &Editor,
    scenario: &Scenario,
    options: AttemptOptions,
    outcome: &Outcome,
    prior_failure: Option<PriorFailure>,
) {
    match (outcome, prior_failure) {
        (Ok(()), None) => {
            let task_rules = [&EDITOR_TASK_COMPLETES, &CLIENT_TASK_COMPLETES]
                .into_iter()
                .filter(|_| is_editor_task(scenario));
            for rule in task_rules.chain([&PROCESS_RELIABLE]) {
                editor.expect(rule, true, "");
            }
        }
        // A skipped task is not evidence of success.
        (Err(ScenarioError::Skipped(_) | ScenarioError::KnownFailure(_)), Some(_))
            if is_editor_task(scenario) => {}
        (Ok(()) | Err(ScenarioError::Skipped(_)), Some(PriorFailure { rule, message })) => {
            editor.set_evidence([]);
            editor.expect(rule, false, message);
        }
        (Err(ScenarioError::Failed { message, .. }), Some(_))
            if is_editor_task(scenario) && !options.has_deviations =>
        {
            editor.expect(&EDITOR_TASK_COMPLETES, false, message)
        }
        _ => {}
    }
}
