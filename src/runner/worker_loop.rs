//! A worker's loop: takes each scenario, and runs it until the retry policy accepts its outcome.

use std::sync::Arc;
use std::time::Duration;

use super::Progress;
use super::attempt::{AttemptResult, PriorFailure, is_editor_task};
use super::retry::{MAX_RERUN_COUNT, RetryDecision, RetryState, decide_retry};
use super::scheduler::Scheduler;
use super::worker::Worker;
use crate::judge::rules::{MCP_HTTP_WORKS, MCP_SSE_WORKS};
use crate::launch::{Error, SmokeTestResult};
use crate::protocol::handshake::{has_agent_capability, resolve_capability_path};
use crate::scenario::{AttemptOptions, Capabilities, FailureKey, ModelMode, Scenario, ScenarioError};
use crate::util::lock;
use crate::verdict::{Incomplete, Reason, ScenarioOutcome, ScenarioRun};

impl Worker {
    /// Runs the smoke test on a new worker, and returns that worker. Returns `None` and halts the run if the
    /// test fails.
    pub async fn run_smoke_test(scheduler: &Arc<Scheduler>) -> Result<Option<Self>, Error> {
        let mut worker = Self::new(scheduler.clone());
        worker.run_scenario(&super::build_smoke_test(scheduler.run.config.protocol)).await?;
        if scheduler.run.observations.smoke_test.get().is_some() {
            if scheduler.run.config.profile.is_some() {
                worker.close_process();
            }
            return Ok(Some(worker));
        }
        let mut state = lock(&scheduler.state);
        let reason = state
            .scenario_runs
            .last()
            .and_then(|scenario_run| scenario_run.outcome.reason())
            .unwrap_or("its turn did not end");
        let message = format!("the first prompt failed, so no other scenario was run: {reason}");
        let fix = "Check the agent's last messages in the transcript (--transcripts). If the agent is slow, increase --timeout.".to_owned();
        state.halt_run(Incomplete { fix, ..Incomplete::new(Reason::Timeout, message) });
        Ok(None)
    }

    pub async fn run_pending_scenarios(mut self) -> Result<(), Error> {
        loop {
            let Some(scenario) =
                lock(&self.scheduler.state).take_next_scenario(|scenario| self.has_process_for(scenario))
            else {
                return Ok(());
            };
            self.run_scenario(&scenario).await?;
        }
    }

    async fn run_scenario(&mut self, scenario: &Scenario) -> Result<(), Error> {
        let (outcome, agent_failure, duration) = match self.find_skip_outcome(scenario) {
            Some(outcome) => (outcome, None, Duration::ZERO),
            None => {
                let (mut attempt, duration) = self.run_with_retries(scenario).await?;
                // A user's scenario without target rules may expect its prompts to fail.
                let is_expected = attempt.outcome.is_ok() && scenario.targets.is_empty();
                let agent_failure = attempt.agent_failure.take().filter(|_| !is_expected);
                (self.scheduler.resolve_outcome(attempt), agent_failure, duration)
            }
        };
        let scenario_run = ScenarioRun {
            name: scenario.name.clone(),
            targets: scenario.targets.clone(),
            outcome,
            agent_failure,
            duration,
        };
        (self.scheduler.progress)(Progress::ScenarioFinished(&scenario_run));
        lock(&self.scheduler.state).scenario_runs.push(scenario_run);
        Ok(())
    }

    /// Returns the outcome of `scenario` if it is not applicable or must be skipped without running.
    fn find_skip_outcome(&self, scenario: &Scenario) -> Option<ScenarioOutcome> {
        let run = &self.scheduler.run;
        let SmokeTestResult { handshake, can_access_scratch: sees_scratch, .. } =
            run.observations.smoke_test.get()?;
        if let Some(missing) = scenario
            .required_capabilities
            .iter()
            .find(|capability| !has_agent_capability(handshake, capability))
        {
            let missing = resolve_capability_path(handshake, missing);
            return Some(ScenarioOutcome::NotApplicable(format!("the agent does not advertise `{missing}`")));
        }
        let targets_on_external_server =
            |rule| scenario.targets.contains(&rule) && !self.scheduler.plan.spawns_agent();
        if targets_on_external_server(&MCP_HTTP_WORKS) || targets_on_external_server(&MCP_SSE_WORKS) {
            return Some(ScenarioOutcome::Skipped(
                "the server may be remote, and unable to reach the MCP probe".to_owned(),
            ));
        }
        // With fewer client capabilities, the agent uses its own file system.
        if scenario.capabilities != Capabilities::All && !sees_scratch && !self.scheduler.plan.spawns_agent()
        {
            return Some(ScenarioOutcome::Skipped(
                "the server's access to the scratch directory could not be verified".to_owned(),
            ));
        }
        (scenario.requires_scripted_model && run.config.model_mode != ModelMode::Scripted)
            .then(|| ScenarioOutcome::Skipped("it needs the scripted model".to_owned()))
    }

    /// Returns the last attempt, and the total duration of all attempts, excluding waits for another
    /// scenario's rerun.
    async fn run_with_retries(&mut self, scenario: &Scenario) -> Result<(AttemptResult, Duration), Error> {
        let scheduler = self.scheduler.clone();
        let known_failures = &scheduler.run.observations.known_failures;
        let profile = scheduler.run.config.profile.filter(|_| is_editor_task(scenario));
        if profile.is_some() && lock(known_failures).is_confirmed(&FailureKey::EditorHandshake) {
            let error =
                ScenarioError::from_known_failure("the agent does not complete the editor's handshake");
            return Ok((AttemptResult::from_error(error), Duration::ZERO));
        }
        let first_options = AttemptOptions { has_deviations: profile.is_some(), ..AttemptOptions::default() };
        let shared_guard = scheduler.rerun_lock.read().await;
        let mut attempt = self.run_attempt(scenario, first_options, None).await?;
        drop(shared_guard);
        let mut total_duration = attempt.duration;
        let Err(ScenarioError::Failed { key, message, .. }) = &attempt.outcome else {
            return Ok((attempt, total_duration));
        };
        let message = message.clone();
        let deviations = attempt.deviations.clone();
        // A task's wrong result does not depend on load, so its rerun needs no exclusive lock.
        let _guards = match key {
            FailureKey::Task(_) => (Some(scheduler.rerun_lock.read().await), None),
            _ => (None, Some(scheduler.rerun_lock.write().await)),
        };
        let mut state = RetryState {
            attempt_count: 1,
            is_editor_task: profile.is_some(),
            has_deviations: !deviations.is_empty(),
            ..RetryState::default()
        };
        while let Err(ScenarioError::Failed { key, .. }) = &attempt.outcome {
            state.is_known_failure = lock(known_failures).is_confirmed(key);
            state.rerun_count = lock(&scheduler.state).rerun_count;
            let decision = decide_retry(state);
            // Recorded while the guard is held, so that a scenario that is waiting for its own rerun finds it.
            let is_editor_failure =
                decision == RetryDecision::ConfirmWithoutDeviations && *key == FailureKey::EditorHandshake;
            if decision == RetryDecision::AcceptFailure || is_editor_failure {
                lock(known_failures).confirm_failure(key.clone());
            }
            let (options, prior_failure) = match (decision, profile) {
                (RetryDecision::AcceptFailure, _) => break,
                (RetryDecision::SkipAsKnown, _) => {
                    attempt.outcome = Err(ScenarioError::from_known_failure(&message));
                    break;
                }
                (RetryDecision::AbortRun, _) => {
                    let message = format!(
                        "{message}, and {MAX_RERUN_COUNT} earlier failures had reached the rerun limit"
                    );
                    attempt.outcome = Err(ScenarioError::Incomplete(Reason::Timeout, message));
                    break;
                }
                (RetryDecision::RepeatWithDeviations, _) => (
                    AttemptOptions { index: 1, ..first_options },
                    PriorFailure::from_intermittent_failure(&message),
                ),
                (RetryDecision::ConfirmWithoutDeviations, Some(profile)) => (
                    AttemptOptions::CONFIRMING,
                    PriorFailure::from_editor_deviations(&message, &deviations, profile),
                ),
                (RetryDecision::Confirm | RetryDecision::ConfirmWithoutDeviations, _) => {
                    (AttemptOptions::CONFIRMING, PriorFailure::from_intermittent_failure(&message))
                }
            };
            if state.attempt_count == 1 {
                lock(&scheduler.state).rerun_count += 1;
                let reason = &scheduler.run.config.mask.text(&message);
                (scheduler.progress)(Progress::Rerunning { scenario: &scenario.name, reason });
            }
            self.close_process();
            attempt = self.run_attempt(scenario, options, Some(prior_failure)).await?;
            total_duration += attempt.duration;
            state.attempt_count += 1;
            state.was_confirming = options.is_confirming;
        }
        Ok((attempt, total_duration))
    }
}
