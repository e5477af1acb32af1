//! Runs generated cases on reused processes, and shrinks the first failure of each rule.
//!
//! While cases run in parallel, timeouts are short and a failure is unconfirmed. It is shrunk, and is
//! reported only if the smallest case fails again, alone in a fresh process and with the full timeout.

use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::try_join_all;
use indexmap::IndexMap;
use proptest::strategy::ValueTree;

use super::attempt::{AttemptResult, PriorFailure};
use super::lifecycle::RunLifecycle;
use super::scheduler::Scheduler;
use super::shrink::{Shrinker, build_case_scenario};
use super::worker::Worker;
use super::{Progress, ProgressCallback};
use crate::fuzz::Case;
use crate::judge::Rule;
use crate::judge::rules::TRANSPORT_READ_COMBINED;
use crate::launch::{Error, LaunchPlan, Options, VersionAttempt, run_with_fallback};
use crate::scenario::AttemptOptions;
use crate::util::lock;
use crate::verdict::{FuzzSummary, Incomplete, Reason, Report, ScenarioOutcome, ScenarioRun};
use crate::{Protocol, fuzz};

/// The search timeout is this multiple of the slowest control case's duration, and at least one second.
const TIMEOUT_MULTIPLIER: u32 = 10;
/// After this many unreproducible failures, the agent is considered too flaky to fuzz.
const MAX_UNCONFIRMED_FAILURE_COUNT: usize = 16;
/// An agent that responds to `initialize` within this time gets two jobs per core.
const FAST_STARTUP_THRESHOLD: Duration = Duration::from_millis(250);

/// The source of the fuzz cases.
#[derive(Clone, Debug)]
pub enum FuzzMode {
    /// The first `case_count` cases of `seed`. `shrink_budget` is the time limit for shrinking each failure.
    Search {
        seed: u32,
        case_count: usize,
        shrink_budget: Duration,
    },
    Replay(Case),
}

#[derive(Default)]
struct FuzzState {
    next_index: usize,
    executed_count: usize,
    timeout: Duration,
    /// The rules that need no more shrinking.
    known_violations: Vec<&'static Rule>,
    /// The traits of the cases that are known to end in a crash, a hang or a new process.
    fatal_traits: Vec<Vec<String>>,
    unconfirmed_failure_count: usize,
    /// For each case that the agent survived, the failure that kept the case from testing it.
    agent_failures: Vec<String>,
    /// The cases that ran under their own scenario name.
    named_cases: IndexMap<String, Case>,
    /// The time spent on each kind of case.
    durations_by_kind: IndexMap<String, Duration>,
}

struct Fuzzer<'s> {
    scheduler: &'s Arc<Scheduler>,
    state: Mutex<FuzzState>,
}

/// Fuzzes the agent. If `interrupt` completes first, returns a partial report.
pub async fn fuzz_agent(
    options: Options,
    mode: FuzzMode,
    progress: impl Fn(Progress) + Send + Sync + 'static,
    interrupt: impl Future<Output = ()>,
) -> Result<Report, Error> {
    let progress: ProgressCallback = Arc::new(progress);
    let mut interrupt = pin!(interrupt);
    run_with_fallback(options, async |options| {
        fuzz_agent_once(options, mode.clone(), progress.clone(), &mut interrupt).await
    })
    .await
}

async fn fuzz_agent_once(
    options: Options,
    mode: FuzzMode,
    progress: ProgressCallback,
    interrupt: impl Future<Output = ()>,
) -> Result<VersionAttempt<Report>, Error> {
    if options.protocol == Some(Protocol::Control) {
        return Err(Error::Usage("`fuzz` has no cases for --protocol control".to_owned()));
    }
    let (seed, case_count) = match mode {
        FuzzMode::Search { seed, case_count, .. } => (Some(seed), case_count),
        FuzzMode::Replay(_) => (None, 1),
    };
    let (plan, run) = LaunchPlan::new(options)?;
    let lifecycle = RunLifecycle::new(plan, run, case_count + 1, progress)?;
    let fuzzer = Fuzzer { scheduler: &lifecycle.scheduler, state: Mutex::default() };
    lifecycle.run_until_interrupted(fuzzer.run_cases(mode), interrupt).await?;

    let state = std::mem::take(&mut *lock(&fuzzer.state));
    let runs_by_kind = state.durations_by_kind.into_iter().map(|(name, time)| ScenarioRun {
        name,
        targets: Vec::new(),
        outcome: ScenarioOutcome::Completed,
        agent_failure: None,
        duration: time,
    });
    lock(&lifecycle.scheduler.state).scenario_runs.extend(runs_by_kind);
    // A finding cites the earliest scenario that produced it, so this order selects its smallest case.
    let mut report =
        lifecycle.build_report(state.named_cases.keys().map(|name| (name.clone(), Vec::new())).collect());
    report.scope.fuzz = Some(FuzzSummary { seed, cases: case_count, executed_count: state.executed_count });
    report.limit_agent_failures(&state.agent_failures, state.executed_count, "cases");
    let metadata = lifecycle.scheduler.plan.build_metadata();
    for finding in &mut report.findings {
        let options = match (finding.scenario.as_ref().and_then(|name| state.named_cases.get(name)), seed) {
            (Some(case), _) => vec!["--replay".to_owned(), case.to_string()],
            (None, Some(seed)) => {
                format!("--seed {seed} --cases {case_count}").split(' ').map(str::to_owned).collect()
            }
            (None, None) => continue,
        };
        finding.rerun = metadata.build_command_line("fuzz", &options, &lifecycle.scheduler.run.config.mask);
    }
    Ok(lifecycle.to_version_attempt(report))
}

impl Fuzzer<'_> {
    async fn run_cases(&self, mode: FuzzMode) -> Result<(), Error> {
        let Some(mut first_worker) = Worker::run_smoke_test(self.scheduler).await? else { return Ok(()) };
        let [control_case, ..] = Case::list_control_cases();
        lock(&self.state)
            .named_cases
            .insert(super::build_smoke_test(self.scheduler.run.config.protocol).name, control_case);
        lock(&self.state).known_violations = first_worker.list_last_violated_rules();
        let (seed, case_count, shrink_budget) = match mode {
            FuzzMode::Search { seed, case_count, shrink_budget } => (seed, case_count, shrink_budget),
            FuzzMode::Replay(case) => {
                lock(&self.state).executed_count = 1;
                lock(&self.state).timeout = self.scheduler.run.config.timeout;
                let variation =
                    Shrinker::new(&mut first_worker, self.timeout()).find_failing_variation(&case).await?;
                let case = variation.map_or(case, |(variation, _)| variation);
                return self.confirm_case(&mut first_worker, "replay", &case, None).await.map(drop);
            }
        };
        self.run_control_cases(&mut first_worker).await?;
        // A fast agent and the harness mostly wait for each other, so one core can run two jobs.
        let starts_fast = self.scheduler.run.observations.startup_time() < FAST_STARTUP_THRESHOLD;
        let job_count = self
            .scheduler
            .plan
            .get_fixed_job_count()
            .unwrap_or_else(|| super::jobs::compute_job_count(if starts_fast { 2 } else { 1 }));
        let other_workers = (1..job_count.min(case_count)).map(|_| Worker::new(self.scheduler.clone()));
        let workers = [first_worker].into_iter().chain(other_workers);
        try_join_all(workers.map(|worker| self.run_worker(worker, seed, case_count, shrink_budget)))
            .await
            .map(drop)
    }

    /// Runs the control cases, to calibrate the timeout and to find the rules that the agent violates without
    /// fuzzing.
    async fn run_control_cases(&self, worker: &mut Worker) -> Result<(), Error> {
        for (index, case) in Case::list_control_cases().iter().enumerate() {
            let name = format!("plain_{}", index + 1);
            let control_scenario = build_case_scenario(&name, case);
            let attempt = worker.run_attempt(&control_scenario, AttemptOptions::default(), None).await?;
            if attempt.is_fatal() {
                self.confirm_case(worker, &name, case, attempt.to_prior_failure()).await?;
                continue;
            }
            let mut state = lock(&self.state);
            state.timeout = state.timeout.max(TIMEOUT_MULTIPLIER * attempt.duration);
            state.known_violations.extend(attempt.iter_failed_rules());
            state.named_cases.insert(control_scenario.name, case.clone());
            self.scheduler.resolve_outcome(attempt);
        }
        Ok(())
    }

    async fn run_worker(
        &self,
        mut worker: Worker,
        seed: u32,
        case_count: usize,
        shrink_budget: Duration,
    ) -> Result<(), Error> {
        while let Some(index) = self.take_next_index(case_count) {
            let tree = fuzz::generate_case_tree(seed, index);
            let case = tree.current();
            let shared_guard = self.scheduler.rerun_lock.read().await;
            let traits = case.list_tags();
            if !lock(&self.state)
                .fatal_traits
                .iter()
                .any(|fatal_traits| fatal_traits.iter().all(|name| traits.contains(name)))
            {
                let scenario = build_case_scenario(&case.kind(), &case);
                let options =
                    AttemptOptions { index, timeout: Some(self.timeout()), ..AttemptOptions::default() };
                let attempt = worker.run_attempt(&scenario, options, None).await?;
                drop(shared_guard);
                lock(&self.state).executed_count += 1;
                *lock(&self.state).durations_by_kind.entry(scenario.name).or_default() += attempt.duration;
                self.shrink_and_confirm(&mut worker, (seed, index), &attempt, shrink_budget).await?;
                if !attempt.is_fatal() {
                    let failure = attempt
                        .agent_failure
                        .as_ref()
                        .map(|failure| self.scheduler.run.config.mask.text(failure));
                    lock(&self.state).agent_failures.extend(failure);
                    self.scheduler.resolve_outcome(attempt);
                }
            }
            (self.scheduler.progress)(Progress::CaseFinished);
        }
        Ok(())
    }

    fn take_next_index(&self, case_count: usize) -> Option<usize> {
        let mut state = lock(&self.state);
        state.next_index += 1;
        Some(state.next_index - 1)
            .filter(|&index| index < case_count && !lock(&self.scheduler.state).is_halted)
    }

    fn timeout(&self) -> Duration {
        lock(&self.state).timeout.max(Duration::from_secs(1))
    }

    /// Shrinks and confirms each failure of `attempt` whose rule is not yet known to be violated.
    async fn shrink_and_confirm(
        &self,
        worker: &mut Worker,
        (seed, index): (u32, usize),
        attempt: &AttemptResult,
        budget: Duration,
    ) -> Result<(), Error> {
        let is_known = |rule| lock(&self.state).known_violations.contains(&rule);
        if attempt.is_fatal() && attempt.iter_failed_rules().take(1).all(is_known) {
            lock(&self.state).fatal_traits.push(fuzz::generate_case_tree(seed, index).current().list_tags());
        }
        for rule in attempt.iter_failed_rules().filter(|rule| !is_known(rule)) {
            let _exclusive_guard = self.scheduler.rerun_lock.write().await;
            if is_known(rule) || lock(&self.scheduler.state).is_halted {
                continue;
            }
            (self.scheduler.progress)(Progress::Shrinking { case_number: index + 1, rule: rule.id });
            let mut shrunk = Shrinker::new(worker, self.timeout())
                .shrink_case(fuzz::generate_case_tree(seed, index), rule, budget)
                .await?;
            if let Some((case, _)) = shrunk.as_ref().filter(|(_, rule)| **rule == TRANSPORT_READ_COMBINED) {
                shrunk = Shrinker::new(worker, self.timeout()).find_failing_variation(case).await?.or(shrunk);
            }
            if shrunk.as_ref().is_some_and(|(_, rule)| is_known(rule)) {
                continue;
            }
            // An exit is reported even if it is not reproducible.
            let candidate = shrunk.or_else(|| {
                attempt.to_prior_failure().map(|_| (fuzz::generate_case_tree(seed, index).current(), rule))
            });
            let mut is_confirmed = false;
            if let Some((smallest, rule)) = candidate {
                let name = format!("case_{}", index + 1);
                is_confirmed = self
                    .confirm_case(worker, &name, &smallest, attempt.to_prior_failure())
                    .await?
                    .contains(&rule);
            }

            let mut state = lock(&self.state);
            // A violation that the judge recorded remains valid, even if it depends on state from earlier
            // cases.
            state
                .known_violations
                .extend(attempt.violated_rules.iter().filter(|violated_rule| **violated_rule == rule));
            if !is_confirmed {
                state.unconfirmed_failure_count += 1;
                state.timeout = state.timeout.max(Duration::from_secs(1)) * 3 / 2;
            }
            if state.unconfirmed_failure_count == MAX_UNCONFIRMED_FAILURE_COUNT {
                let message = format!(
                    "{MAX_UNCONFIRMED_FAILURE_COUNT} failures could not be reproduced in a fresh process"
                );
                let fix = "Try --jobs 1, on a machine that is not busy.".to_owned();
                lock(&self.scheduler.state)
                    .halt_run(Incomplete { fix, ..Incomplete::new(Reason::Timeout, message) });
            }
        }
        Ok(())
    }

    /// Runs `case` in a fresh process, so that its failures are confirmed. Returns the violated rules.
    async fn confirm_case(
        &self,
        worker: &mut Worker,
        name: &str,
        case: &Case,
        prior_failure: Option<PriorFailure>,
    ) -> Result<Vec<&'static Rule>, Error> {
        let duplicate_count =
            lock(&self.state).named_cases.keys().filter(|key| key.split("::").nth(1) == Some(name)).count();
        let scenario = build_case_scenario(
            &if duplicate_count == 0 { name.to_owned() } else { format!("{name}::{}", duplicate_count + 1) },
            case,
        );
        lock(&self.state).named_cases.insert(scenario.name.clone(), case.clone());
        worker.close_process();
        let attempt = worker.run_attempt(&scenario, AttemptOptions::CONFIRMING, prior_failure).await?;
        let violated_rules = attempt.violated_rules.clone();
        let duration = attempt.duration;
        let mut state = lock(&self.state);
        state.known_violations.extend(&violated_rules);
        state.fatal_traits.extend(attempt.is_fatal().then(|| case.list_tags()));
        let outcome = if attempt.is_fatal() {
            ScenarioOutcome::Completed
        } else {
            self.scheduler.resolve_outcome(attempt)
        };
        lock(&self.scheduler.state).scenario_runs.push(ScenarioRun {
            name: scenario.name,
            targets: violated_rules.clone(),
            outcome,
            agent_failure: None,
            duration,
        });
        Ok(violated_rules)
    }
}
