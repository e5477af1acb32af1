//! Reads a JSON report and resolves the paths of its transcripts.

use std::path::{Path, PathBuf};

use foldhash::HashMap;
use serde::Deserialize;

use super::{FORMAT, Report};
use crate::util::input_file;
use crate::util::input_file::{InputError, Source};

const MAX_FILE_MIB: u64 = 64;

/// The fields that identify the report type in every release.
#[derive(Deserialize)]
#[serde(expecting = "a report of acp-conform")]
struct ReportHeader {
    format: u32,
    /// Present only in a `doctor` report.
    healthy: Option<bool>,
}

impl Report {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        let source = Source::read("report", path, MAX_FILE_MIB)?;
        let ReportHeader { format, healthy } = input_file::parse_json(&source)?;
        if format != FORMAT {
            let cause = format!("its format is {format}, and this release of acp-conform reads {FORMAT}");
            return Err(source.build_line_error(source.find_line_of_string("format"), cause));
        }
        if healthy.is_some() {
            return Err(source.build_error("it is a report of `doctor`, which has no verdict"));
        }
        let mut report: Self = input_file::parse_json(&source)?;
        let baseline_ids = report.baseline.iter().flat_map(|baseline| &baseline.rules).map(|rule| &rule.id);
        let violated_ids = report.findings.iter().map(|finding| &finding.rule);
        for id in report.rules.iter().map(|rule| &rule.id).chain(violated_ids).chain(baseline_ids) {
            crate::judge::rules::require(id)
                .map_err(|cause| source.build_line_error(source.find_line_of_string(id), cause))?;
        }
        report.resolve_transcript_paths(path.parent().unwrap_or(path));
        Ok(report)
    }

    /// Resolves transcript paths against `report_directory`: a report and its transcripts may have been moved
    /// together, for example as CI artifacts.
    fn resolve_transcript_paths(&mut self, report_directory: &Path) {
        let mut relocated_paths = HashMap::default();
        for transcript in &mut self.transcripts {
            let stored_path = PathBuf::from(&transcript.file);
            let parts: Vec<_> = stored_path.components().collect();
            let get_suffix = |length| parts[parts.len().saturating_sub(length)..].iter().collect::<PathBuf>();
            let candidates = [
                report_directory.join(&stored_path),
                report_directory.join(get_suffix(2)),
                report_directory.join(get_suffix(1)),
            ];
            let Some(found) = candidates.into_iter().find(|path| transcript.matches_file(path)) else {
                continue;
            };
            let stored_path = std::mem::replace(&mut transcript.file, found.display().to_string());
            relocated_paths.insert(stored_path, &transcript.file);
        }
        for file in self.findings.iter_mut().filter_map(|finding| finding.transcript.as_mut()) {
            if let Some(found) = relocated_paths.get(file) {
                file.clone_from(found);
            }
        }
    }
}
