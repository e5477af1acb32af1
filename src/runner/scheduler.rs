//! The state that a run's workers share: the pending scenarios and the results of the finished ones.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use tokio::sync::RwLock;

use super::ProgressCallback;
use super::attempt::AttemptResult;
use crate::launch::{LaunchPlan, RunContext};
use crate::scenario::{Capabilities, Isolation, Scenario, ScenarioError};
use crate::util::lock;
use crate::verdict::{Incomplete, ScenarioOutcome, ScenarioRun};

pub(super) struct Scheduler {
    pub plan: LaunchPlan,
    pub run: Arc<RunContext>,
    pub scratch_root: PathBuf,
    pub progress: ProgressCallback,
    pub state: Mutex<SchedulerState>,
    /// A first attempt takes this lock shared, and a rerun takes it exclusively.
    pub rerun_lock: RwLock<()>,
}

#[derive(Default)]
pub(super) struct SchedulerState {
    pub pending_scenarios: Vec<Scenario>,
    pub scenario_runs: Vec<ScenarioRun>,
    pub incomplete: Option<Incomplete>,
    /// No more scenarios may start.
    pub is_halted: bool,
    /// The capabilities for which some worker has started a process.
    started_capabilities: BTreeSet<Capabilities>,
    pub rerun_count: usize,
}

impl SchedulerState {
    /// Removes and returns the next scenario, chosen to minimize the number of new processes and home
    /// directories.
    pub fn take_next_scenario(&mut self, can_reuse_process: impl Fn(&Scenario) -> bool) -> Option<Scenario> {
        let get_sort_key = |scenario: &Scenario| {
            let has_new_capabilities = !self.started_capabilities.contains(&scenario.capabilities);
            let is_scheduled_last = scenario.isolation >= Isolation::Uninitialized;
            (
                is_scheduled_last,
                !can_reuse_process(scenario),
                !has_new_capabilities,
                !scenario.is_slow,
                scenario.isolation,
            )
        };
        let index = (0..self.pending_scenarios.len())
            .min_by_key(|&index| get_sort_key(&self.pending_scenarios[index]))
            .filter(|_| !self.is_halted)?;
        let scenario = self.pending_scenarios.remove(index);
        self.started_capabilities.insert(scenario.capabilities);
        Some(scenario)
    }

    pub fn halt_run(&mut self, incomplete: Incomplete) {
        self.is_halted = true;
        self.incomplete.get_or_insert(incomplete);
    }
}

impl Scheduler {
    /// Converts a scenario's last attempt into its outcome. Halts the run if that outcome is incomplete.
    pub fn resolve_outcome(&self, AttemptResult { outcome, stderr, .. }: AttemptResult) -> ScenarioOutcome {
        let (message, incomplete) = match outcome {
            Ok(()) => return ScenarioOutcome::Completed,
            Err(ScenarioError::Skipped(reason) | ScenarioError::KnownFailure(reason)) => {
                return ScenarioOutcome::Skipped(reason);
            }
            Err(ScenarioError::Failed { key, message, .. }) => {
                lock(&self.run.observations.known_failures).confirm_failure(key);
                return ScenarioOutcome::Skipped(message);
            }
            Err(ScenarioError::Diagnosed(diagnosis)) => (
                diagnosis.message.clone(),
                self.plan.build_incomplete_from_diagnosis(*diagnosis, self.run.observations.has_started()),
            ),
            Err(ScenarioError::Incomplete(reason, message)) => {
                let evidence = stderr.iter().map(|line| format!("stderr: {line}")).collect();
                (
                    message.clone(),
                    Incomplete { evidence, ..self.plan.build_incomplete_from_reason(reason, message) },
                )
            }
        };
        lock(&self.state).halt_run(incomplete);
        ScenarioOutcome::Incomplete(message)
    }
}
