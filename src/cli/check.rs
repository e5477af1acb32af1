//! The `check` command.

use std::path::PathBuf;

use super::RegressionError;
use super::report_options::ReportOptions;
use crate::check;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 passed, 1 either party failed, 2 usage error or invalid file, 3 incomplete."
)]
pub struct Arguments {
    /// A transcript, plain JSON-RPC, or the log of Zed's ACP view; a directory of .jsonl files; or - for stdin
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    #[command(flatten)]
    report_options: ReportOptions,
}

pub fn run_command(Arguments { files, mut report_options }: Arguments) -> Result<u8, RegressionError> {
    let files = check::expand_paths(&files)?;
    report_options.validate_paths(&files)?;
    let transcript_directory = report_options.create_html_transcript_directory()?;
    let (report, traffic) = check::check_files(&files, transcript_directory.as_deref())?;
    report_options.publish_report_with_traffic(report, &traffic)
}
