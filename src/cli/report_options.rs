//! The report options of every command with a verdict: baseline and snapshot checks, terminal output, report
//! files and exit status.

use std::io::{self, Write};
use std::path::PathBuf;

use clap::ValueEnum;

use super::output::{ReportFormat, ReportOutput};
use super::{RegressionError, output, write_stdout};
use crate::launch::Options;
use crate::regression::RegressionOptions;
use crate::report::html::Traffic;
use crate::report::terminal::Terminal;
use crate::runner::Pipeline;
use crate::scenario::Profile;
use crate::util::text::sanitize_text;
use crate::verdict::{Catalogue, Report};
use crate::{Protocol, runner, scenarios};

/// An option whose path `--bless` writes belongs to the group `blessable`.
#[derive(clap::Args)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("blessable").multiple(true))]
pub struct ReportOptions {
    /// Write a report: json, junit, markdown, html or badge. The file - is stdout; repeatable
    #[arg(long = "report", value_name = "KIND=FILE", value_parser = ReportOutput::build_parser(ReportFormat::value_variants()))]
    reports: Vec<ReportOutput>,
    /// Allow the failures listed in this file; fail on a new failure, a stale entry or lost coverage
    #[arg(long, value_name = "FILE", group = "blessable")]
    baseline: Option<PathBuf>,
    /// Update the baseline, and any snapshots of `run`, to match this result
    #[arg(long, requires = "blessable")]
    bless: bool,
    /// Fail on every finding, not only on level `must`
    #[arg(long)]
    strict: bool,
    /// Also show the evidence for advisory findings, and why rules were not exercised
    #[arg(long, short)]
    verbose: bool,
    /// Only `run` has this option.
    #[arg(skip)]
    pub snapshots: Option<PathBuf>,
    #[arg(skip)]
    pipeline: Pipeline,
}

impl ReportOptions {
    fn has_html_report(&self) -> bool {
        self.reports.iter().any(|target| target.format == ReportFormat::Html)
    }

    /// Validates the options; call it before the run. A report must not overwrite any of the `inputs` files.
    pub fn validate_paths(&mut self, inputs: &[PathBuf]) -> Result<(), RegressionError> {
        let inputs: Vec<_> = inputs.iter().chain(&self.baseline).cloned().collect();
        // The protocol is not known yet, so the snapshots of other protocols' scenarios are checked after the
        // run.
        let catalogue = runner::build_catalogue(&scenarios::all(), Protocol::default());
        self.pipeline.is_strict = self.strict;
        self.pipeline.regression = RegressionOptions {
            baseline: self.baseline.clone(),
            snapshots: self.snapshots.clone(),
            bless: self.bless,
            ..RegressionOptions::default()
        };
        self.pipeline.regression.validate_files(&catalogue, |_| true)?;
        Ok(output::validate_outputs(&self.reports, &inputs)?)
    }

    /// Creates a temporary directory for the transcripts, if the HTML report needs them.
    pub fn create_html_transcript_directory(&mut self) -> Result<Option<PathBuf>, RegressionError> {
        self.has_html_report().then(|| self.pipeline.create_temporary_transcripts()).transpose()
    }

    pub fn prepare_options(&mut self, options: &mut Options) -> Result<(), RegressionError> {
        let needs_transcripts = self.has_html_report();
        self.pipeline.prepare_options(options, needs_transcripts)
    }

    /// Applies the regression checks to `report`, prints it and writes the report files. Returns the exit
    /// status.
    pub fn publish_report(mut self, mut report: Report) -> Result<u8, RegressionError> {
        let check_result = self.apply_regression_checks(&mut report);
        let traffic = if self.has_html_report() { Traffic::load(&report) } else { Traffic::default() };
        self.pipeline.remove_temporary_transcripts(&mut report);
        self.write_outputs(&report, &traffic, check_result)
    }

    /// Like [`ReportOptions::publish_report`], with `traffic` already loaded.
    pub fn publish_report_with_traffic(
        self,
        mut report: Report,
        traffic: &Traffic,
    ) -> Result<u8, RegressionError> {
        let check_result = self.apply_regression_checks(&mut report);
        self.write_outputs(&report, traffic, check_result)
    }

    fn apply_regression_checks(&self, report: &mut Report) -> Result<(), RegressionError> {
        let notes = self.pipeline.apply_checks(report, &build_catalogue(report))?;
        for note in &notes {
            _ = writeln!(io::stderr(), "{}", sanitize_text(note));
        }
        Ok(())
    }

    /// Attempts every output even if `check_result` or another output is an error, so that the results are
    /// saved.
    fn write_outputs(
        &self,
        report: &Report,
        traffic: &Traffic,
        check_result: Result<(), RegressionError>,
    ) -> Result<u8, RegressionError> {
        let is_quiet = self.reports.iter().any(ReportOutput::is_stdout);
        let print_result =
            if is_quiet { Ok(()) } else { write_stdout(Terminal { report, verbose: self.verbose }) };
        let write_results = self
            .reports
            .iter()
            .map(|target| target.write_report(&target.format.render_report(report, traffic)?));
        write_results.fold(check_result, Result::and).and(print_result).map(|()| report.exit_status())
    }
}

/// Lists the scenarios that were available to the run of `report`.
pub fn build_catalogue(report: &Report) -> Box<Catalogue> {
    let editor = report.scope.client.as_deref().and_then(Profile::from_name);
    runner::build_catalogue(&scenarios::select_for_editor(editor), report.get_primary_protocol()).into()
}
