//! The `compare` command.

use std::path::PathBuf;

use super::output::{self, ReportFormat, ReportOutput};
use super::{RegressionError, merge, write_stdout};
use crate::report::compare::Comparison;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 0 regardless of the verdicts, 2 usage error or invalid report.")]
pub struct Arguments {
    /// A JSON report of each agent or version
    #[arg(value_name = "REPORT", required = true)]
    files: Vec<PathBuf>,
    /// Write the comparison: markdown or html. The file - is stdout; repeatable
    #[arg(long, value_name = "KIND=FILE", value_parser = ReportOutput::build_parser(&[ReportFormat::Markdown, ReportFormat::Html]))]
    report: Vec<ReportOutput>,
    /// Also list the rules that only some of the reports exercise
    #[arg(long, short)]
    verbose: bool,
}

pub fn run_command(Arguments { files, report: targets, verbose }: Arguments) -> Result<u8, RegressionError> {
    let reports = merge::read_reports(&files)?;
    output::validate_outputs(&targets, &files)?;
    let comparison = Comparison::new(&reports);
    for target in &targets {
        target.write_report(&if target.format == ReportFormat::Html {
            comparison.render_html()?
        } else {
            comparison.render_markdown()
        })?;
    }
    if !targets.iter().any(ReportOutput::is_stdout) {
        write_stdout(comparison.render_terminal(verbose))?;
    }
    Ok(0)
}
