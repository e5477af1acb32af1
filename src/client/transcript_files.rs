//! The files that one connection's transcript is written to.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::PathBuf;

/// Each file receives the same bytes.
pub(super) struct TranscriptFiles(Vec<(PathBuf, File)>);

impl TranscriptFiles {
    /// Returns `None` if there are no paths.
    pub fn create(paths: Vec<PathBuf>) -> io::Result<Option<Self>> {
        let mut files = Vec::new();
        for path in paths {
            let file = File::create(&path)?;
            files.push((path, file));
        }
        Ok((!files.is_empty()).then_some(Self(files)))
    }

    /// The file that the run's report names.
    pub fn first_path(&self) -> PathBuf {
        self.0[0].0.clone()
    }

    pub fn remove_all(&self) {
        for (path, _) in &self.0 {
            _ = fs::remove_file(path);
        }
    }
}

impl Write for TranscriptFiles {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        for (_, file) in &mut self.0 {
            file.write_all(bytes)?;
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Seek for TranscriptFiles {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        let mut offset = 0;
        for (_, file) in &mut self.0 {
            offset = file.seek(position)?;
        }
        Ok(offset)
    }
}
