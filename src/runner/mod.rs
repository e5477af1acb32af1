//! Runs the scenarios on parallel, reused agent processes, and builds the report.
//!
//! The runner never prints. It reports progress through a callback, and returns a [`Report`].

mod attempt;
mod fuzzer;
mod jobs;
mod lifecycle;
mod pipeline;
mod resources;
mod retry;
mod scheduler;
mod selection;
mod shrink;
mod smoke_test;
mod worker;
mod worker_loop;

use std::pin::pin;
use std::sync::Arc;

use tokio::task::JoinSet;

use crate::Protocol;
use crate::judge::Rule;
use crate::launch::{Error, LaunchPlan, VersionAttempt, run_with_fallback};
pub use crate::launch::{Options, Preset};
use crate::scenario::Scenario;
use crate::util::lock;
use crate::verdict::{Report, ScenarioRun};
pub(crate) use fuzzer::{FuzzMode, fuzz_agent};
use lifecycle::RunLifecycle;
pub(crate) use pipeline::Pipeline;
use scheduler::Scheduler;
use worker::Worker;

/// A progress event of a run.
pub(crate) enum Progress<'a> {
    /// `preset` is set if the preset was detected from the program's name.
    Started {
        scenario_count: usize,
        preset: Option<&'a str>,
    },
    ScenarioFinished(&'a ScenarioRun),
    Rerunning {
        scenario: &'a str,
        reason: &'a str,
    },
    /// A generated case has finished or was skipped.
    CaseFinished,
    /// The case `case_number` may violate `rule`, and is being shrunk.
    Shrinking {
        case_number: usize,
        rule: &'a str,
    },
}

type ProgressCallback = Arc<dyn Fn(Progress) + Send + Sync>;

/// Builds the smoke test of `protocol`: the first scenario of every run, regardless of filters.
pub(crate) fn build_smoke_test(protocol: Protocol) -> Scenario {
    let scenario = match protocol {
        Protocol::V1 | Protocol::V2 => smoke_test::build_scenario(),
        Protocol::Control => crate::control::build_smoke_test(),
    };
    scenario.with_group("first_contact")
}

/// Returns the name and target rules of the smoke test, then of each of `scenarios` that supports `protocol`.
pub(crate) fn build_catalogue(
    scenarios: &[Scenario],
    protocol: Protocol,
) -> Vec<(String, Vec<&'static Rule>)> {
    let smoke_test = build_smoke_test(protocol);
    let supported = [&smoke_test]
        .into_iter()
        .chain(scenarios.iter().filter(|scenario| scenario.supports_protocol(protocol)));
    supported.map(|scenario| (scenario.name.clone(), scenario.targets.clone())).collect()
}

/// Runs `scenarios` against the agent. If `interrupt` completes first, returns a partial report.
pub(crate) async fn run_scenarios(
    options: Options,
    scenarios: Vec<Scenario>,
    progress: impl Fn(Progress) + Send + Sync + 'static,
    interrupt: impl Future<Output = ()>,
) -> Result<Report, Error> {
    let progress: ProgressCallback = Arc::new(progress);
    let mut interrupt = pin!(interrupt);
    run_with_fallback(options, async |options| {
        run_scenarios_once(options, scenarios.clone(), progress.clone(), &mut interrupt).await
    })
    .await
}

/// Like [`run_scenarios`], without the fallback to another protocol version.
pub(crate) async fn run_scenarios_once(
    options: Options,
    scenarios: Vec<Scenario>,
    progress: ProgressCallback,
    interrupt: impl Future<Output = ()>,
) -> Result<VersionAttempt<Report>, Error> {
    let (plan, run) = LaunchPlan::new(options)?;
    plan.check_filters(&scenarios)?;
    let catalogue = build_catalogue(&scenarios, run.config.protocol);
    let selected = plan.select_scenarios(scenarios);
    let selected_count = selected.len() + 1;
    let lifecycle = RunLifecycle::new(plan, run, selected_count, progress)?;
    let mut workers = JoinSet::new();
    let outcome = lifecycle
        .run_until_interrupted(run_workers(&lifecycle.scheduler, &mut workers, selected), interrupt)
        .await;
    workers.shutdown().await;
    outcome?;
    let mut report = lifecycle.build_report(catalogue);
    report.coverage.selected_scenarios = Some(selected_count);
    Ok(lifecycle.to_version_attempt(report))
}

async fn run_workers(
    scheduler: &Arc<Scheduler>,
    workers: &mut JoinSet<Result<(), Error>>,
    scenarios: Vec<Scenario>,
) -> Result<(), Error> {
    let Some(first_worker) = Worker::run_smoke_test(scheduler).await? else { return Ok(()) };
    let fixed_job_count = scheduler.plan.get_fixed_job_count();
    let job_count = fixed_job_count.unwrap_or_else(|| jobs::compute_job_count(1));
    let mut scaler =
        jobs::JobScaler::new(job_count, fixed_job_count.is_none(), scheduler.run.observations.startup_time());
    let mut new_job_count = job_count.min(scenarios.len()).saturating_sub(1);
    lock(&scheduler.state).pending_scenarios = scenarios;
    workers.spawn(first_worker.run_pending_scenarios());
    loop {
        for _ in 0..new_job_count {
            workers.spawn(Worker::new(scheduler.clone()).run_pending_scenarios());
        }
        new_job_count = tokio::select! {
            result = workers.join_next() => match result {
                Some(result) => result?.map(|()| 0)?,
                None => return Ok(()),
            },
            new_job_count = scaler.wait_for_capacity() => new_job_count,
        };
    }
}
