//! Compares a run with a baseline and snapshots. Shared by the command line and the library.

mod baseline;
mod snapshot;

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use crate::os;
use crate::transcript::Mask;
use crate::util::atomic_file;
use crate::verdict::{BaselineResult, Catalogue, ChangeKind, Report, ScenarioStatus, SnapshotResult};
use baseline::Baseline;
use snapshot::SnapshotStore;

pub(crate) type RegressionError = Box<dyn Error + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct RegressionOptions {
    pub baseline: Option<PathBuf>,
    pub snapshots: Option<PathBuf>,
    /// Whether to update the baseline and the snapshots from the run.
    pub bless: bool,
    /// Masks the run's secrets in snapshots.
    pub mask: Mask,
}

impl RegressionOptions {
    /// Validates the baseline and the snapshots before the run starts, so that an invalid file fails early.
    pub fn validate_files(
        &self,
        catalogue: &Catalogue,
        is_selected: impl Fn(&str) -> bool,
    ) -> Result<(), RegressionError> {
        if let Some(path) = &self.baseline {
            self.read_baseline(path)?;
            if self.bless {
                atomic_file::check_writable(path)?;
            }
        }
        self.snapshots
            .as_deref()
            .map(|path| SnapshotStore::open(path, catalogue, is_selected))
            .transpose()?;
        Ok(())
    }

    /// Blesses if `bless` is set, then adds the comparison results to `report`. Returns messages about the blessing.
    pub fn compare_report(
        &self,
        report: &mut Report,
        catalogue: &Catalogue,
    ) -> Result<Vec<String>, RegressionError> {
        let bless = self.bless && report.incomplete.is_none();
        let mut notes = Vec::new();
        if self.bless && !bless {
            notes.push("nothing was blessed, since the run is incomplete".to_owned());
        }
        if let Some(path) = &self.baseline {
            let real_path = atomic_file::resolve_path(path)?;
            let _lock = real_path.parent().filter(|_| bless).map(lock_directory).transpose()?;
            // Read the baseline again, since it may have been edited during the run.
            let mut baseline = self.read_baseline(path)?;
            let file = path.display().to_string();
            if bless {
                let change_count = baseline.bless_report(report, catalogue);
                if change_count > 0 || !path.exists() {
                    atomic_file::write(path, &baseline.to_string())?;
                }
                notes.push(format!("blessed {file}; entries changed: {change_count}"));
            }
            report.baseline =
                Some(BaselineResult { file, rules: baseline.compare_report(report, catalogue) });
        }
        if let Some(path) = &self.snapshots {
            let _lock = bless.then(|| lock_directory(path)).transpose()?;
            let is_full_run = report.scope.is_full_suite();
            // A partial run does not compare the snapshots of other scenarios, and does not report them as stale.
            let is_covered = |name: &str| is_full_run || report.find_scenario(name).is_some();
            let store = SnapshotStore::open(path, catalogue, is_covered)?;
            let actual = build_report_snapshots(report, catalogue, &self.mask)?;
            let mut changes = store.compare_snapshots(&actual);
            if report.incomplete.is_some() {
                // Changed snapshots help to diagnose an incomplete run, but are not written.
                changes.retain(|change| change.kind == ChangeKind::Changed);
            } else {
                store.write_changes(&actual, &changes, bless)?;
            }
            if bless {
                notes.push(format!("blessed {}; snapshots changed: {}", path.display(), changes.len()));
                changes.clear();
            }
            let has_compared = report.incomplete.is_none() || !changes.is_empty();
            report.snapshots =
                has_compared.then(|| SnapshotResult { directory: path.display().to_string(), changes });
        }
        Ok(notes)
    }

    fn read_baseline(&self, path: &Path) -> Result<Baseline, RegressionError> {
        match path.try_exists() {
            Ok(false) if self.bless => Ok(Baseline::default()),
            Ok(false) => {
                Err(format!("there is no baseline {}; add --bless to write it", path.display()).into())
            }
            _ => Ok(Baseline::read_file(path)?),
        }
    }
}

/// Takes an exclusive lock on `directory`, so that concurrent runs with `--bless` do not overwrite each other.
fn lock_directory(directory: &Path) -> Result<File, String> {
    let lock = || -> std::io::Result<File> {
        fs::create_dir_all(directory)?;
        let handle = os::open_directory_lock(directory)?;
        handle.lock()?;
        Ok(handle)
    };
    lock().map_err(|error| format!("cannot lock {}: {error}", directory.display()))
}

fn build_report_snapshots(
    report: &Report,
    catalogue: &Catalogue,
    mask: &Mask,
) -> Result<BTreeMap<String, String>, RegressionError> {
    let files: Vec<_> = report.transcripts.iter().map(|transcript| PathBuf::from(&transcript.file)).collect();
    // A scenario's target rules select the topics of its snapshot, so exclude the rules of other protocols.
    let mut catalogue = catalogue.to_vec();
    for (_, targets) in &mut catalogue {
        targets.retain(|rule| rule.applies_to(report.get_primary_protocol()));
    }
    let mut snapshots = snapshot::build_snapshots(&files, &catalogue, mask)
        .map_err(|error| format!("cannot read a transcript: {error}"))?;
    snapshots.retain(|name, _| {
        report.find_scenario(name).is_some_and(|scenario| scenario.status != ScenarioStatus::NotApplicable)
    });
    Ok(snapshots)
}
