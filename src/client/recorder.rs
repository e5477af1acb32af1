//! Timestamps each event, passes it to the judge, and writes it to the transcript file.

use std::collections::VecDeque;
use std::io::{self, BufWriter};
use std::path::PathBuf;
use std::time::Instant;

use bytes::Bytes;

use super::transcript_files::TranscriptFiles;
use crate::judge::{Finding, Judge, Judgement, Message, Rule};
use crate::protocol::Party;
use crate::secrets::FrameMasker;
use crate::transcript::{Event, EventKind, Mask, Seq, Writer};

const STDERR_TAIL_LINE_COUNT: usize = 200;
/// Stderr output beyond this limit is drained, but not written to the transcript.
const MAX_STDERR_BYTES: usize = 16 << 20;

/// The result of a closed connection.
#[derive(Debug)]
pub struct ConnectionResult {
    pub judgement: Judgement,
    pub file: Option<PathBuf>,
    pub write_error: Option<String>,
}

pub(super) struct Recorder {
    judge: Judge,
    start_time: Instant,
    /// Collects the secrets in the traffic when there is no `file` writer to collect them.
    masker: FrameMasker,
    file: Option<Writer<BufWriter<TranscriptFiles>>>,
    write_error: Option<io::Error>,
    is_discarded: bool,
    stderr: VecDeque<Bytes>,
    stderr_bytes: usize,
}

impl Recorder {
    pub fn new(paths: Vec<PathBuf>, mask: Mask) -> Self {
        let (file, write_error) = match TranscriptFiles::create(paths) {
            Ok(files) => (files.map(|files| Writer::new(BufWriter::new(files), mask.clone())), None),
            Err(error) => (None, Some(error)),
        };
        Self {
            judge: Judge::default(),
            start_time: Instant::now(),
            masker: FrameMasker::new(mask),
            file,
            write_error,
            is_discarded: false,
            stderr: VecDeque::new(),
            stderr_bytes: 0,
        }
    }

    pub fn seq(&self) -> Seq {
        self.judge.seq()
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.judge.findings()
    }

    pub fn violated_in_scenario(&self) -> &[&'static Rule] {
        self.judge.recent_violations()
    }

    pub fn has_pending_request(&self) -> bool {
        !self.judge.list_pending_requests(Party::Client).is_empty()
    }

    pub fn write_error(&self) -> Option<String> {
        self.write_error.as_ref().map(|error| format!("cannot write a transcript: {error}"))
    }

    pub fn discard_recording(&mut self) {
        self.is_discarded = true;
        self.remove_file();
    }

    fn remove_file(&mut self) {
        if let Some(file) = self.file.take() {
            file.into_inner().get_ref().remove_all();
        }
    }

    pub fn exceeded_limit(&self) -> Option<&str> {
        self.judge.incomplete_reason()
    }

    pub fn record_event(&mut self, kind: EventKind) -> Vec<Message> {
        if let EventKind::Stderr(line) = &kind {
            if self.stderr.len() == STDERR_TAIL_LINE_COUNT {
                self.stderr.pop_front();
            }
            self.stderr.push_back(line.clone());
            self.stderr_bytes += line.len() + 1;
            if self.stderr_bytes > MAX_STDERR_BYTES {
                return Vec::new();
            }
        }
        let event = Event { ms: self.start_time.elapsed().as_millis() as u64, kind };
        let messages = self.judge.observe(&event);
        if let Some(file) = self.file.as_mut().filter(|_| self.write_error.is_none()) {
            self.write_error = file.write_event(&event).err();
        } else if let EventKind::Line(line) = &event.kind {
            self.masker.learn_secrets(line.from.into(), &line.bytes);
        }
        messages
    }

    /// Returns the last `STDERR_TAIL_LINE_COUNT` lines of stderr, unmasked.
    pub fn stderr_tail(&self) -> String {
        self.stderr.iter().map(|line| String::from_utf8_lossy(line) + "\n").collect()
    }

    pub fn finish_recording(mut self) -> Option<ConnectionResult> {
        let flushed = self.file.as_mut().map(Writer::flush);
        self.write_error = self.write_error.take().or(flushed.and_then(Result::err));
        // A partial transcript could be mistaken for a complete one.
        if self.write_error.is_some() {
            self.remove_file();
        }
        let write_error = self.write_error();
        let file = self.file.map(|file| file.into_inner().get_ref().first_path());
        (!self.is_discarded).then(|| ConnectionResult { judgement: self.judge.finish(), file, write_error })
    }
}
