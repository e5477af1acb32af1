//! `check`: judges both parties of recorded traffic, one event at a time.
//!
//! Every input format is converted to transcript events, so the judge handles only one format.

mod connection;
mod entry;
mod input;
mod json_rpc_log;
mod line_numbers;
mod log_line;
mod prefetch;
mod stall;
mod zed;

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Instant;

use foldhash::HashMap;

use crate::report::html::Traffic;
use crate::transcript;
use crate::transcript::Mask;
use crate::verdict::{Report, RunMetadata, TranscriptFile};
use connection::{CheckedConnection, ConnectionChecker};
use entry::Entry;

/// An error that prevents a file from being checked.
#[derive(Debug, thiserror::Error)]
#[error("cannot check {file}: {cause}")]
pub struct Error {
    file: String,
    cause: String,
}

fn build_error(path: &Path, cause: impl ToString) -> Error {
    Error { file: format_file_name(path), cause: cause.to_string() }
}

fn format_file_name(path: &Path) -> String {
    if path == Path::new("-") { "stdin".to_owned() } else { path.display().to_string() }
}

/// Returns `paths` with each directory replaced by the `.jsonl` files in it.
pub fn expand_paths(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let entries =
            path.read_dir().map_err(|error| build_error(path, error))?.flatten().map(|entry| entry.path());
        let mut directory_files: Vec<_> =
            entries.filter(|file| file.extension().is_some_and(|extension| extension == "jsonl")).collect();
        if directory_files.is_empty() {
            return Err(build_error(path, "the directory has no .jsonl file"));
        }
        directory_files.sort_by_key(|file| (file.as_os_str().len(), file.clone()));
        files.extend(directory_files);
    }
    Ok(files)
}

/// Judges `files`, where `-` is stdin. If `spool_directory` is set, also returns the traffic for the HTML
/// report.
pub fn check_files(files: &[PathBuf], spool_directory: Option<&Path>) -> Result<(Report, Traffic), Error> {
    let start = Instant::now();
    let mask = Mask::default();
    mask.add_process_environment();
    let mut connections = Vec::new();
    for file in files {
        check_file(file, spool_directory, &mask, &mut connections)?;
    }

    let incomplete = connection::find_incomplete_reason(&connections);
    let command = connections.iter().find_map(|connection| connection.command.clone()).unwrap_or_default();
    let recordings = connections.iter().map(|connection| connection.recording.to_masked(&mask)).collect();
    let metadata = RunMetadata { command, recordings, duration: start.elapsed(), ..RunMetadata::default() };
    let judgements = connections
        .iter_mut()
        .map(|connection| (std::mem::take(&mut connection.judgement), Some(connection.spool_path.clone())));
    let mut report = Report::new(metadata, Vec::new(), judgements.collect(), incomplete, &mask);
    let traffic =
        if spool_directory.is_some() { Traffic::load_masked(&report, &mask) } else { Traffic::default() };
    set_source_locations(&mut report, &connections);
    Ok((report, traffic))
}

/// Checks each connection in `file`, and appends the results to `connections`.
fn check_file(
    file: &Path,
    spool_directory: Option<&Path>,
    mask: &Mask,
    connections: &mut Vec<CheckedConnection>,
) -> Result<(), Error> {
    let input: Box<dyn Read + Send> = if file == Path::new("-") {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(file).map_err(|error| build_error(file, error))?)
    };
    let first_index = connections.len();
    let mut current = None::<ConnectionChecker>;
    let on_entry = |entry| match entry {
        Entry::NewConnection => {
            connections.extend(current.take().map(ConnectionChecker::finish_check));
            Vec::new()
        }
        Entry::Event(line, event, parsed) => {
            let create_checker = || {
                let name = spool_directory
                    .unwrap_or(Path::new(""))
                    .join(transcript::build_file_name(connections.len() + 1));
                ConnectionChecker::new(format_file_name(file), name, spool_directory.is_some(), mask.clone())
            };
            current.get_or_insert_with(create_checker).observe_event(line, &event, parsed)
        }
    };
    let remarks = prefetch::read_entries(input, on_entry).map_err(|error| build_error(file, error))?;
    connections.extend(current.map(ConnectionChecker::finish_check));
    match &mut connections[first_index..] {
        file_connections if file_connections.iter().all(CheckedConnection::is_empty) => {
            let causes: String = remarks.iter().map(|remark| format!("; {remark}")).collect();
            return Err(build_error(file, format!("the file contains no ACP traffic{causes}")));
        }
        [.., last] => last.recording.notes.extend(remarks),
        [] => {}
    }
    Ok(())
}

/// Replaces the spool paths and event numbers in `report` with the input files and their line numbers.
fn set_source_locations(report: &mut Report, connections: &[CheckedConnection]) {
    let by_spool: HashMap<_, _> =
        connections.iter().map(|connection| (connection.spool_path.as_path(), connection)).collect();
    for finding in &mut report.findings {
        let source = finding.transcript.as_deref().and_then(|spool| by_spool.get(Path::new(spool)));
        let Some(source) = source else { continue };
        for frame in &mut finding.frames {
            frame.file_line =
                Some(source.line_numbers.find_line(frame.seq)).filter(|line| *line != frame.seq);
        }
        finding.transcript = Some(source.recording.file.clone());
    }
    // Only transcripts from `tap` or `run` are known to be masked, so only those are listed for `merge` to
    // embed in an HTML report.
    let transcripts =
        connections.iter().filter(|connection| connection.is_native_transcript).filter_map(|connection| {
            let bytes = Path::new(&connection.recording.file).metadata().ok()?.len();
            Some(TranscriptFile { file: connection.recording.file.clone(), bytes: Some(bytes) })
        });
    report.transcripts = transcripts.collect();
    report.transcripts.dedup_by(|a, b| a.file == b.file);
}
