//! Determines how many agent processes run in parallel.

use std::num::NonZero;
use std::time::Duration;

use sysinfo::{MINIMUM_CPU_UPDATE_INTERVAL, Process, ProcessRefreshKind, ProcessesToUpdate, System};

/// Real agents use up to 700 MB each, with higher peaks.
const MEMORY_PER_JOB_BYTES: u64 = 3 << 29;
const MAX_JOB_COUNT: usize = 8;
const MAX_JOBS_PER_CORE: usize = 4;
/// The maximum startup time when all jobs on one core start concurrently.
const MAX_CONCURRENT_STARTUP_TIME: Duration = Duration::from_secs(3);
/// Above this CPU load, agents contend for the processors.
const TARGET_CPU_LOAD: f32 = 0.8;

/// Returns `jobs_per_core` times the core count, limited by free memory and clamped to `1..=MAX_JOB_COUNT`.
pub(super) fn compute_job_count(jobs_per_core: usize) -> usize {
    (count_cores() * jobs_per_core)
        .min((read_free_memory_bytes().unwrap_or(u64::MAX) / MEMORY_PER_JOB_BYTES) as usize)
        .clamp(1, MAX_JOB_COUNT)
}

fn count_cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

fn read_free_memory_bytes() -> Option<u64> {
    let mut system = System::new().ok()?;
    let pid = sysinfo::get_current_pid().ok()?;
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, ProcessRefreshKind::nothing());
    let limits = system.process(pid).and_then(Process::cgroup_limits).or_else(|| system.cgroup_limits());
    Some(system.available_memory().min(limits.map_or(u64::MAX, |limits| limits.total_memory)))
}

/// Adds jobs while processors are idle, since scenarios spend much of their time waiting.
pub(super) struct JobScaler {
    system: Option<System>,
    job_count: usize,
    max_job_count: usize,
    sample_interval: Duration,
}

impl JobScaler {
    /// `startup_time` is the agent's startup time, which is also the delay before a new job affects the CPU
    /// load.
    pub fn new(job_count: usize, may_grow: bool, startup_time: Duration) -> Self {
        let mut system = System::new().ok();
        if let Some(system) = &mut system {
            system.refresh_cpu_usage();
        }
        let max_job_count =
            if may_grow { compute_job_count(compute_max_jobs_per_core(startup_time)) } else { job_count };
        Self {
            system,
            job_count,
            max_job_count,
            sample_interval: MINIMUM_CPU_UPDATE_INTERVAL.max(3 * startup_time),
        }
    }

    /// Waits until there is CPU capacity for more jobs, and returns their number.
    pub async fn wait_for_capacity(&mut self) -> usize {
        while let Some(system) = self.system.as_mut().filter(|_| self.job_count < self.max_job_count) {
            tokio::time::sleep(self.sample_interval).await;
            system.refresh_cpu_usage();
            // The usage includes other processes, and a container may be limited to fewer cores than the
            // system reports.
            let busy_cores = system.global_cpu_usage() / 100.0 * system.cpus().len() as f32;
            let new_job_count = scale_job_count(self.job_count, busy_cores / count_cores() as f32)
                .min(self.max_job_count)
                - self.job_count;
            if new_job_count > 0 {
                self.job_count += new_job_count;
                return new_job_count;
            }
        }
        std::future::pending().await
    }
}

/// An agent with a long `startup_time` may idle at times, and still be slowed down by other jobs on its core.
fn compute_max_jobs_per_core(startup_time: Duration) -> usize {
    (MAX_CONCURRENT_STARTUP_TIME.div_duration_f32(startup_time) as usize).clamp(1, MAX_JOBS_PER_CORE)
}

/// Returns the job count that would reach `TARGET_CPU_LOAD`, given the `load` of `job_count` jobs. It at most
/// doubles.
fn scale_job_count(job_count: usize, load: f32) -> usize {
    ((job_count as f32 * TARGET_CPU_LOAD / load) as usize).clamp(job_count, 2 * job_count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn job_count_scales_with_idle_cpu_and_at_most_doubles() {
        let loads = [0.0, 0.1, 0.5, 0.7, 1.0, 30.0, f32::NAN];
        assert_eq!(loads.map(|load| scale_job_count(4, load)), [8, 8, 6, 4, 4, 4, 4]);
    }

    #[test]
    fn jobs_per_core_decrease_with_startup_time() {
        assert_eq!(
            [0, 700, 1200, 2000].map(|ms| compute_max_jobs_per_core(Duration::from_millis(ms))),
            [4, 4, 2, 1]
        );
    }
}
