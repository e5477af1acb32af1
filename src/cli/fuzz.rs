//! The `fuzz` command.

use std::num::NonZero;
use std::time::Duration;

use super::options::parse_seconds;
use super::run_arguments::RunArguments;
use super::{RegressionError, progress};
use crate::fuzz::Case;
use crate::os::listen_for_interrupt;
use crate::runner::{self, FuzzMode};

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 passed, 1 failed, 2 usage error or internal error, 3 incomplete.")]
pub struct Arguments {
    /// Seed for generating the cases [default: random, and shown in the report]
    #[arg(long, value_name = "N")]
    seed: Option<u32>,
    /// Number of cases to run
    #[arg(long, value_name = "N", default_value = "200", value_parser = super::options::parse_positive::<NonZero<u32>>)]
    cases: NonZero<u32>,
    /// Timeout for shrinking each failing case
    #[arg(long, value_name = "SECS", value_parser = parse_seconds, default_value = "30")]
    shrink_time: Duration,
    /// Run only this case, as given in a finding's rerun command
    #[arg(long, value_name = "CASE", conflicts_with_all = ["seed", "cases", "shrink_time"])]
    replay: Option<Case>,
    #[command(flatten)]
    run_arguments: RunArguments,
}

pub async fn run_command(
    Arguments { seed, cases, shrink_time, replay, run_arguments: common }: Arguments,
) -> Result<u8, RegressionError> {
    let build_search_mode = || FuzzMode::Search {
        seed: seed.unwrap_or_else(|| fastrand::u32(..)),
        case_count: cases.get() as usize,
        shrink_budget: shrink_time,
    };
    let (options, report_options) = common.into_options()?;
    let display = progress::ProgressDisplay::new();
    let outcome = runner::fuzz_agent(
        options,
        replay.map_or_else(build_search_mode, FuzzMode::Replay),
        display.create_observer(),
        listen_for_interrupt()?,
    )
    .await;
    display.clear_bar();
    report_options.publish_report(outcome?)
}
