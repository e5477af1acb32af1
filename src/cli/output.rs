//! The `--report` option: report formats and their output files.

use std::path::{Path, PathBuf};

use clap::ValueEnum;

use super::{RegressionError, write_stdout};
use crate::report::html::Traffic;
use crate::report::{badge, html, junit, markdown};
use crate::util::text::escape_ci_commands_in_json;
use crate::util::{atomic_file, input_file};
use crate::verdict::Report;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum ReportFormat {
    Json,
    Junit,
    Markdown,
    Html,
    Badge,
}

impl ReportFormat {
    fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn render_report(self, report: &Report, traffic: &Traffic) -> Result<String, RegressionError> {
        Ok(match self {
            Self::Json => render_json(report)?,
            Self::Junit => junit::render_junit(report)?,
            Self::Markdown => markdown::render_markdown(report),
            Self::Html => html::render_html(report, traffic)?,
            Self::Badge => badge::render_badge(report)?,
        })
    }
}

/// One `KIND=FILE` value of `--report`.
#[derive(Clone)]
pub struct ReportOutput {
    pub format: ReportFormat,
    path: PathBuf,
}

impl ReportOutput {
    /// Builds a `KIND=FILE` parser that accepts only `kinds`.
    pub fn build_parser(kinds: &'static [ReportFormat]) -> impl Fn(&str) -> Result<Self, String> + Clone {
        move |text| {
            let names: Vec<_> = kinds.iter().map(|kind| kind.name()).collect();
            let parts = text.split_once('=').filter(|(_, file)| !file.is_empty());
            let (name, file) = parts.ok_or(format!("expected KIND=FILE, as in {}=report", names[0]))?;
            let kind = kinds.iter().find(|kind| kind.name() == name).ok_or_else(|| {
                let hint = input_file::format_suggestion(name, names.iter().map(String::as_str));
                format!(
                    "this command does not support the `{name}` report format, only {}{hint}",
                    names.join(", ")
                )
            })?;
            Ok(Self { format: *kind, path: file.into() })
        }
    }

    /// Whether the report is written to stdout, where it replaces the command's normal output.
    pub fn is_stdout(&self) -> bool {
        self.is_dash() || atomic_file::find_descriptor_number(&self.path) == Some(1)
    }

    fn is_dash(&self) -> bool {
        self.path == Path::new("-")
    }

    pub fn write_report(&self, text: &str) -> Result<(), RegressionError> {
        if self.is_dash() { write_stdout(text) } else { Ok(atomic_file::write(&self.path, text)?) }
    }
}

/// Fails if a target is not writable, or has the same path as one of `inputs` or another target. Call it
/// before the run.
pub fn validate_outputs(targets: &[ReportOutput], inputs: &[PathBuf]) -> Result<(), String> {
    if targets.iter().filter(|target| target.is_dash()).count() > 1 {
        return Err("only one report can be written to stdout".to_owned());
    }
    let mut used_paths: Vec<_> = inputs.iter().flat_map(|path| atomic_file::resolve_path(path)).collect();
    let mut paths: Vec<_> =
        targets.iter().filter(|target| !target.is_dash()).map(|target| &target.path).collect();
    // Writes to file descriptors append, so they may share a file, but not with a report that replaces that
    // file.
    paths.sort_by_key(|path| atomic_file::is_descriptor(path));
    for path in paths {
        atomic_file::check_writable(path)?;
        // A device such as /dev/null accepts any number of reports.
        let Some(resolved_path) =
            atomic_file::resolve_path(path).ok().filter(|path| path.is_file() || !path.exists())
        else {
            continue;
        };
        if used_paths.contains(&resolved_path) {
            return Err(format!(
                "cannot write a report to {}: this command already reads or writes that file",
                path.display()
            ));
        }
        if !atomic_file::is_descriptor(path) {
            used_paths.push(resolved_path);
        }
    }
    Ok(())
}

pub fn render_json(report: &impl serde::Serialize) -> serde_json::Result<String> {
    Ok(escape_ci_commands_in_json(serde_json::to_string_pretty(report)?) + "\n")
}
