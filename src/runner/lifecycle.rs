//! The lifecycle of a run: its scratch directory, early termination, and the final report.

use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use tokio::sync::RwLock;

use super::scheduler::Scheduler;
use super::{Progress, ProgressCallback, resources};
use crate::judge::Rule;
use crate::launch::{Error, LaunchPlan, RunContext, ScratchDirectory, VersionAttempt};
use crate::util::lock;
use crate::verdict::{Incomplete, Reason, Report, RunMetadata};
use crate::{Protocol, transcript};

pub(super) struct RunLifecycle {
    pub scheduler: Arc<Scheduler>,
    start_time: Instant,
    _scratch: ScratchDirectory,
}

impl RunLifecycle {
    /// `step_count` is the number of scenarios or fuzz cases to run.
    pub fn new(
        plan: LaunchPlan,
        run: RunContext,
        step_count: usize,
        progress: ProgressCallback,
    ) -> Result<Self, Error> {
        let start = Instant::now();
        for directory in &run.config.transcript_directories {
            prepare_transcripts(directory)?;
        }
        let scratch = ScratchDirectory::new()?;
        progress(Progress::Started {
            scenario_count: step_count,
            preset: plan.is_preset_detected.then_some(&plan.preset.name),
        });
        Ok(Self {
            scheduler: Arc::new(Scheduler {
                plan,
                run: Arc::new(run),
                scratch_root: scratch.root.clone(),
                progress,
                state: Mutex::default(),
                rerun_lock: RwLock::default(),
            }),
            start_time: start,
            _scratch: scratch,
        })
    }

    /// Awaits `task` until `interrupt` completes or the deadline or memory limit is reached, then stops the
    /// agents.
    pub async fn run_until_interrupted(
        &self,
        task: impl Future<Output = Result<(), Error>>,
        interrupt: impl Future<Output = ()>,
    ) -> Result<(), Error> {
        let deadline = self.scheduler.plan.options.deadline.unwrap_or(Duration::MAX);
        // Halt before the agents are killed; otherwise a worker would report the kill as a launch failure.
        let halt = |reason, message: &str| {
            lock(&self.scheduler.state).halt_run(Incomplete::new(reason, message.to_owned()));
            Ok(())
        };
        let outcome = tokio::select! {
            result = task => result,
            () = interrupt => halt(Reason::Interrupted, "the run was interrupted"),
            () = tokio::time::sleep(deadline) => halt(Reason::Deadline, "the run reached its deadline"),
            message = resources::wait_for_memory_limit() => halt(Reason::Limit, &message),
        };
        self.scheduler.run.connections.close_all();
        self.scheduler.plan.wait_for_pending_deletes().await;
        outcome
    }

    pub fn to_version_attempt(&self, report: Report) -> VersionAttempt<Report> {
        VersionAttempt {
            result: report,
            is_version_rejected: self.scheduler.run.observations.is_version_rejected(),
        }
    }

    /// Builds the report. `catalogue` has each scenario's name and target rules, in report order.
    pub fn build_report(&self, catalogue: Vec<(String, Vec<&'static Rule>)>) -> Report {
        let Scheduler { plan, run, state, .. } = &*self.scheduler;
        run.connections.close_all();
        let mut state = std::mem::take(&mut *lock(state));
        let mut judgements = Vec::new();
        for recording in run.connections.take_results() {
            if let Some(error) = recording.write_error {
                state.halt_run(resources::build_disk_full_error(error));
            }
            judgements.push((recording.judgement, recording.file));
        }
        let emulation = run.config.profile.zip(run.observations.smoke_test.get());
        let remarks = emulation.map(|(profile, smoke_test)| {
            profile.list_caveats(&plan.preset.command, &smoke_test.handshake, run.config.auth.is_some())
        });
        let first_request =
            run.observations.smoke_test.get().and_then(|smoke_test| smoke_test.model_request.as_ref());
        let has_turns = run.config.protocol != Protocol::Control;
        let metadata = RunMetadata {
            tools: first_request.filter(|_| has_turns).map(|request| request.match_tools()),
            catalogue,
            notes: remarks.unwrap_or_default(),
            duration: self.start_time.elapsed(),
            ..plan.build_metadata()
        };
        let mut report =
            Report::new(metadata, state.scenario_runs, judgements, state.incomplete, &run.config.mask);
        report.coverage.has_normal_turn =
            has_turns.then(|| run.observations.normal_turn_count.load(Ordering::Relaxed) > 0);
        report.require_sufficient_coverage();
        report
    }
}

/// Creates `directory`, and removes the transcripts of an earlier run, which would be mistaken for this
/// run's.
fn prepare_transcripts(directory: &Path) -> Result<(), Error> {
    let prepare = || {
        std::fs::create_dir_all(directory)?;
        transcript::list_files(directory)?.into_iter().try_for_each(std::fs::remove_file)
    };
    prepare().map_err(|source| Error::Io {
        action: format!("write transcripts to {}", directory.display()),
        source,
    })
}
