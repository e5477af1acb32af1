//! The arguments that `run` and `fuzz` share: the launch options and the report options.

use std::num::NonZero;
use std::path::PathBuf;
use std::time::Duration;

use super::RegressionError;
use super::options::{AgentArguments, parse_seconds};
use super::report_options::ReportOptions;
use crate::launch::Options;
use crate::scenario::ModelMode;

#[derive(clap::Args)]
pub struct RunArguments {
    #[command(flatten)]
    agent: AgentArguments,
    /// Which language model the agent uses
    #[arg(long, value_enum, default_value_t)]
    model: ModelMode,
    /// Timeout for the entire run
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    deadline: Option<Duration>,
    /// Number of concurrent agent processes [default: based on CPU cores and memory]
    #[arg(long, short, value_name = "N", value_parser = super::options::parse_positive::<NonZero<usize>>)]
    jobs: Option<NonZero<usize>>,
    /// Write each connection's transcript to this directory, replacing those of an earlier run
    #[arg(long, value_name = "DIR")]
    transcripts: Option<PathBuf>,
    #[command(flatten)]
    pub report_options: ReportOptions,
}

impl RunArguments {
    pub fn into_options(self) -> Result<(Options, ReportOptions), RegressionError> {
        let Self { agent, model, deadline, jobs, transcripts, mut report_options } = self;
        report_options.validate_paths(agent.find_preset_file().as_slice())?;
        let mut options = Options { model, deadline, jobs, transcripts, ..agent.into() };
        report_options.prepare_options(&mut options)?;
        Ok((options, report_options))
    }
}
