//! The `run` command.

use std::path::PathBuf;

use super::run_arguments::RunArguments;
use super::{RegressionError, progress};
use crate::launch::Options;
use crate::os::listen_for_interrupt;
use crate::runner;
use crate::scenario::Profile;
use crate::verdict::Shard;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 passed, 1 failed, 2 usage error or internal error, 3 incomplete.")]
pub struct Arguments {
    /// Emulate this editor, and run the scenarios for its common user tasks
    #[arg(long, value_enum, value_name = "NAME")]
    client: Option<Profile>,
    /// Run only scenarios whose name contains this text (`$` anchors the end), or that target the rule with
    /// this id; repeatable
    #[arg(long, value_name = "TEXT")]
    filter: Vec<String>,
    /// Run only this shard of the scenarios; `merge` combines the shards' reports
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    /// Fail if a scenario's messages differ from its snapshot in this directory
    #[arg(long, value_name = "DIR", group = "blessable")]
    snapshots: Option<PathBuf>,
    #[command(flatten)]
    run_arguments: RunArguments,
}

pub async fn run_command(
    Arguments { client, filter, shard, snapshots, run_arguments: mut common }: Arguments,
) -> Result<u8, RegressionError> {
    common.report_options.snapshots = snapshots;
    let (options, report_options) = common.into_options()?;
    let options = Options { client, filters: filter, shard, ..options };
    let display = progress::ProgressDisplay::new();
    let outcome = runner::run_scenarios(
        options,
        crate::scenarios::select_for_editor(client),
        display.create_observer(),
        listen_for_interrupt()?,
    )
    .await;
    display.clear_bar();
    report_options.publish_report(outcome?)
}
