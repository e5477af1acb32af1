//! The steps before and after a run that the command line and `Suite` share.

use std::path::PathBuf;

use crate::launch::{Options, ScratchDirectory};
use crate::regression::{RegressionError, RegressionOptions};
use crate::verdict::{Catalogue, Report};

#[derive(Default)]
pub(crate) struct Pipeline {
    pub regression: RegressionOptions,
    pub is_strict: bool,
    /// The user's `--transcripts` directory.
    user_transcript_directory: Option<PathBuf>,
    /// The source of snapshots and HTML reports, since other processes may modify the user's directory.
    temporary_transcripts: Option<ScratchDirectory>,
}

impl Pipeline {
    /// Completes `options` for a run. `needs_transcripts` is true if the caller reads the transcripts
    /// afterwards.
    pub fn prepare_options(
        &mut self,
        options: &mut Options,
        needs_transcripts: bool,
    ) -> Result<(), RegressionError> {
        self.regression.mask = options.build_mask()?;
        self.user_transcript_directory.clone_from(&options.transcripts);
        if needs_transcripts || self.regression.snapshots.is_some() {
            options.private_transcripts = Some(self.create_temporary_transcripts()?);
        }
        Ok(())
    }

    pub fn create_temporary_transcripts(&mut self) -> Result<PathBuf, RegressionError> {
        Ok(self.temporary_transcripts.insert(ScratchDirectory::new()?).root.clone())
    }

    /// Applies `--strict`, the baseline and the snapshots to `report`. Returns notes on what was blessed.
    pub fn apply_checks(
        &self,
        report: &mut Report,
        catalogue: &Catalogue,
    ) -> Result<Vec<String>, RegressionError> {
        report.scope.strict |= self.is_strict;
        self.regression.compare_report(report, catalogue)
    }

    /// Deletes any temporary transcripts, and replaces their paths in `report` with those of the user's copies.
    pub fn remove_temporary_transcripts(&mut self, report: &mut Report) {
        if self.temporary_transcripts.take().is_some() {
            report.relocate_transcripts(self.user_transcript_directory.as_deref());
        }
    }
}
