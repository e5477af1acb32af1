//! Runs scenario attempts, and reuses the agent process while it is reusable.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::attempt::{
    AttemptResult, PriorFailure, find_agent_failure, into_task_failure, is_editor_task, record_outcome,
};
use super::resources;
use super::scheduler::Scheduler;
use crate::Protocol;
use crate::judge::Rule;
use crate::launch::{AgentConnection, EnvironmentGuard, Error};
use crate::scenario::{AttemptOptions, Editor, Isolation, Scenario, ScenarioError};
use crate::util::lock;
use crate::util::text::get_last_lines;

struct ReusableProcess {
    agent_connection: AgentConnection,
    has_received_invalid_requests: bool,
}

impl ReusableProcess {
    fn can_run(&self, scenario: &Scenario) -> bool {
        let is_allowed = if self.has_received_invalid_requests {
            scenario.isolation == Isolation::OffContract
        } else {
            scenario.isolation != Isolation::Uninitialized
        };
        is_allowed
            && self.agent_connection.capabilities == scenario.capabilities
            && self.agent_connection.connection.exit_reason().is_none()
    }
}

pub(super) struct Worker {
    pub scheduler: Arc<Scheduler>,
    process: Option<ReusableProcess>,
    environment_guard: Option<EnvironmentGuard>,
    /// The transcripts and findings of the worker's processes are discarded.
    is_dry_run: bool,
}

impl Worker {
    pub fn new(scheduler: Arc<Scheduler>) -> Self {
        Self { scheduler, process: None, environment_guard: None, is_dry_run: false }
    }

    pub fn has_process_for(&self, scenario: &Scenario) -> bool {
        self.process.as_ref().is_some_and(|process| process.can_run(scenario))
    }

    /// Runs `scenario` once. `prior_failure` is an earlier attempt's failure, which is recorded if it does
    /// not recur.
    pub async fn run_attempt(
        &mut self,
        scenario: &Scenario,
        options: AttemptOptions,
        prior_failure: Option<PriorFailure>,
    ) -> Result<AttemptResult, Error> {
        let scheduler = self.scheduler.clone();
        let start = Instant::now();
        if self.halt_if_disk_full(None) {
            return Ok(AttemptResult::from_error(ScenarioError::Skipped("the disk is full".to_owned())));
        }
        let guard = match self.environment_guard.take() {
            Some(guard) => guard,
            None => match EnvironmentGuard::create_environment(
                &scheduler.plan,
                scheduler.run.clone(),
                &scheduler.scratch_root,
            )
            .await?
            {
                Ok(guard) => guard,
                Err(diagnosis) => return Ok(AttemptResult::from_error(diagnosis)),
            },
        };
        let environment = self.environment_guard.insert(guard).environment.clone();
        let reused = self.process.take_if(|process| process.can_run(scenario));
        self.close_process();
        let agent_connection = match reused.map_or_else(
            || environment.open_connection(scenario.capabilities, &scenario.name),
            |process| Ok(process.agent_connection),
        ) {
            Ok(agent_connection) => agent_connection,
            Err(diagnosis) => return Ok(AttemptResult::from_error(diagnosis)),
        };
        if self.is_dry_run {
            agent_connection.connection.discard_recording();
        }

        let needs_handshake = scheduler.run.config.protocol != Protocol::Control
            && agent_connection.handshake.is_null()
            && scenario.isolation != Isolation::Uninitialized;
        // The smoke test runs without editor emulation, as the reference against which a task's failure is
        // interpreted.
        let options = AttemptOptions {
            disables_emulation: scheduler.run.observations.smoke_test.get().is_none(),
            ..options
        };
        let editor = Editor::new(environment, agent_connection, &scenario.name, options);
        let scenario_future = async {
            if needs_handshake {
                editor.initialize_and_authenticate().await?;
            }
            (scenario.body)(editor.clone()).await
        };
        let mut outcome = editor.skip_if_auth_required(scenario_future.await);
        let is_stopped = matches!(outcome, Err(ScenarioError::Incomplete(..) | ScenarioError::Diagnosed(_)));
        if is_editor_task(scenario) {
            outcome = outcome.map_err(into_task_failure);
        }
        record_outcome(&editor, scenario, options, &outcome, prior_failure);
        let connection = editor.connection();
        if self.halt_if_disk_full(connection.write_error()) {
            // The full disk may have caused any of the agent's failures.
            connection.discard_recording();
            outcome = Err(ScenarioError::Skipped("the disk is full".to_owned()));
        }
        let stderr = get_last_lines(&editor.stderr_tail());
        let has_exited = connection.exit_reason().is_some();
        let agent_failure =
            find_agent_failure(&editor, scenario, &outcome, &connection.violated_in_scenario());
        scheduler
            .run
            .observations
            .normal_turn_count
            .fetch_add(editor.count_normal_turns(), Ordering::Relaxed);
        let isolation = if is_stopped { Isolation::Process } else { scenario.isolation };
        let is_off_contract = isolation == Isolation::OffContract;
        self.process = editor.finish_scenario(isolation).await.map(|agent_connection| ReusableProcess {
            agent_connection,
            has_received_invalid_requests: is_off_contract,
        });
        if isolation == Isolation::Home && scheduler.plan.spawns_agent() {
            self.environment_guard = None;
        }
        Ok(AttemptResult {
            outcome,
            stderr,
            violated_rules: connection.violated_in_scenario(),
            deviations: connection.deviations(),
            has_exited,
            agent_failure,
            duration: start.elapsed(),
        })
    }

    /// Halts the run and returns true if the scratch directory's disk is full or `write_error` is set.
    fn halt_if_disk_full(&self, write_error: Option<String>) -> bool {
        let disk_error = resources::check_free_space(&self.scheduler.scratch_root).or(write_error);
        disk_error
            .map(|message| lock(&self.scheduler.state).halt_run(resources::build_disk_full_error(message)))
            .is_some()
    }

    /// Returns the rules violated in the last scenario of the current process, if there is one.
    pub fn list_last_violated_rules(&self) -> Vec<&'static Rule> {
        self.process
            .iter()
            .flat_map(|process| process.agent_connection.connection.violated_in_scenario())
            .collect()
    }

    /// Closes the current process, and sets whether later transcripts and findings are discarded.
    pub fn set_dry_run(&mut self, is_dry_run: bool) {
        self.close_process();
        self.is_dry_run = is_dry_run;
    }

    pub fn close_process(&mut self) {
        if let Some(process) = self.process.take() {
            self.scheduler.run.connections.close_connection(&process.agent_connection.connection);
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.close_process();
    }
}
