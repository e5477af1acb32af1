//! The `merge` command.

use std::path::PathBuf;

use super::RegressionError;
use super::report_options::{ReportOptions, build_catalogue};
use crate::util::input_file::InputError;
use crate::verdict::Report;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 passed, 1 failed, 2 usage error or invalid report, 3 incomplete.")]
pub struct Arguments {
    /// The JSON report of each shard, or one report of an unsharded run
    #[arg(value_name = "REPORT", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    report_options: ReportOptions,
}

pub fn run_command(Arguments { files, mut report_options }: Arguments) -> Result<u8, RegressionError> {
    let reports = read_reports(&files)?;
    report_options.validate_paths(&files)?;
    let catalogue = build_catalogue(&reports[0].1);
    report_options.publish_report(crate::verdict::merge_reports(reports, &catalogue)?)
}

/// Reads each of `files`, and returns its path with its report.
pub fn read_reports(files: &[PathBuf]) -> Result<Vec<(String, Report)>, InputError> {
    files.iter().map(|path| Ok((path.display().to_string(), Report::read(path)?))).collect()
}
