//! Reads a report's transcripts into one trace for each scenario, and locates the findings' frames in them.

use std::borrow::Cow;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use foldhash::HashMap;
use indexmap::IndexMap;
use serde::Serialize;

use super::label::{EventStyle, Labeller};
use crate::secrets::{FrameMasker, Source};
use crate::transcript;
use crate::transcript::{Event, EventKind, Mask, Note, Seq};
use crate::util::text::{sanitize_text, truncate_text};
use crate::verdict::{Frame, Report, TranscriptFile};

const MAX_LABEL_BYTES: usize = 120;
const MAX_EVENT_TEXT_BYTES: usize = 32 << 10;
/// Above this total text size, events that no finding cites keep only their labels.
const MAX_TOTAL_TEXT_BYTES: usize = 48 << 20;
/// Above this total row count, only rows that findings cite are kept.
const MAX_ROW_COUNT: usize = 250_000;

/// The recorded events of a run, truncated to the page's size limits.
#[derive(Default)]
pub struct Traffic {
    traces: IndexMap<String, ScenarioTrace>,
    /// The anchor of each cited frame, by the index of its finding and its `seq`.
    anchors: HashMap<(usize, Seq), String>,
    /// Warnings about traffic that the page omits.
    pub(super) warnings: Vec<String>,
    row_count: usize,
    text_bytes: usize,
}

pub(super) struct ScenarioTrace {
    pub name: String,
    pub rows: Vec<Row>,
}

/// One event, serialized as an array because field names would double the page size: transcript index, `seq`,
/// `ms`, style, label, text, omitted byte count, and the indexes of the findings that cite it.
#[derive(Serialize)]
pub(super) struct Row(usize, Seq, u64, EventStyle, String, String, usize, Vec<usize>);

/// The frames that findings cite, by transcript and `seq`, each with the index of its finding.
type FrameIndex<'r> = HashMap<(&'r str, Seq), Vec<(usize, &'r Frame)>>;

impl Traffic {
    /// Loads the transcripts of `report`. An unreadable transcript produces a warning on the page, not an
    /// error.
    pub fn load(report: &Report) -> Self {
        Self::load_masked(report, &Mask::default())
    }

    /// Masks the transcripts again, since `mask` may have secrets that were unknown when an event was written.
    pub(crate) fn load_masked(report: &Report, mask: &Mask) -> Self {
        let mut traffic = Self::default();
        for scenario in &report.scenarios {
            traffic.get_or_insert_trace(&scenario.name);
        }
        let frame_index = index_cited_frames(report);
        let mut unreadable_count = 0;
        let mut dropped_count = 0;
        for (index, transcript) in report.transcripts.iter().enumerate() {
            match traffic.read_transcript(index, transcript, &frame_index, mask) {
                Some(count) => dropped_count += count,
                None => unreadable_count += 1,
            }
        }

        let transcript_count = report.transcripts.len();
        let warnings = [
            (transcript_count == 0, "The report references no transcripts, so there are no diagrams. Add --transcripts DIR to the run, or --report html=FILE.".to_owned()),
            (unreadable_count > 0, format!("{unreadable_count} of {transcript_count} transcripts are missing or have changed, so their traffic is not shown.")),
            (traffic.text_bytes > MAX_TOTAL_TEXT_BYTES, format!("After {} MiB, events are shown without their text, unless a finding cites them.", MAX_TOTAL_TEXT_BYTES >> 20)),
            (dropped_count > 0, format!("{dropped_count} events after the first {MAX_ROW_COUNT} are omitted. No finding cites them.")),
        ];
        traffic.warnings =
            warnings.into_iter().filter_map(|(applies, warning)| applies.then_some(warning)).collect();
        traffic
    }

    pub(super) fn traces(&self) -> impl ExactSizeIterator<Item = &ScenarioTrace> {
        self.traces.values()
    }

    pub(super) fn get_frame_anchor(&self, finding: &usize, frame: &Frame) -> Option<&String> {
        self.anchors.get(&(*finding, frame.seq))
    }

    pub(super) fn get_scenario_anchor(&self, name: &str) -> Option<String> {
        self.traces.get_index_of(name).map(|index| format!("scenario-{index}"))
    }

    fn get_or_insert_trace(&mut self, name: &str) -> usize {
        let entry = self.traces.entry(name.to_owned());
        let index = entry.index();
        entry.or_insert_with(|| ScenarioTrace { name: name.to_owned(), rows: Vec::new() });
        index
    }

    /// Appends the events of `transcript`. Returns the number of dropped events, or `None` if it is
    /// unreadable.
    fn read_transcript(
        &mut self,
        index: usize,
        transcript: &TranscriptFile,
        frame_index: &FrameIndex,
        mask: &Mask,
    ) -> Option<usize> {
        let path = Some(Path::new(&transcript.file)).filter(|path| transcript.matches_file(path))?;
        let mut labeller = Labeller::default();
        let mut current_trace = None;
        let mut dropped_count = 0;
        let mut masker = FrameMasker::new(mask.clone());
        for (event, seq) in transcript::read(BufReader::new(File::open(path).ok()?)).zip(1..) {
            let Event { ms, mut kind } = event.ok()?;
            mask_event(&mut masker, &mut kind);
            let matches_event = |frame: &Frame| {
                frame.ms == ms && matches!(&kind, EventKind::Line(line) if line.from == frame.from)
            };
            let citations = frame_index.get(&(&transcript.file, seq)).into_iter().flatten();
            let findings: Vec<_> =
                citations.filter(|(_, frame)| matches_event(frame)).map(|(finding, _)| *finding).collect();
            let has_capacity = self.row_count < MAX_ROW_COUNT;
            if let EventKind::Note(Note::Scenario { name }) = &kind
                && (has_capacity || self.traces.contains_key(name))
            {
                current_trace = Some(self.get_or_insert_trace(name));
            }
            if !has_capacity && findings.is_empty() {
                dropped_count += 1;
                continue;
            }

            let (shape, label) = labeller.label_event(&kind);
            let max_bytes = if findings.is_empty() && self.text_bytes > MAX_TOTAL_TEXT_BYTES {
                0
            } else {
                MAX_EVENT_TEXT_BYTES
            };
            let (text, omitted_bytes) = truncate_event_text(&kind, max_bytes);
            self.text_bytes += text.len();
            self.row_count += 1;
            let trace_index = *current_trace
                .get_or_insert_with(|| self.get_or_insert_trace(&format!("connection {}", index + 1)));
            let trace = &mut self.traces[trace_index];
            for &finding in &findings {
                self.anchors.insert((finding, seq), format!("scenario-{trace_index}-{}", trace.rows.len()));
            }
            let label = sanitize_text(&truncate_text(label.trim_end(), MAX_LABEL_BYTES));
            trace.rows.push(Row(index, seq, ms, shape, label, text, omitted_bytes, findings));
        }
        Some(dropped_count)
    }
}

fn mask_event(masker: &mut FrameMasker, kind: &mut EventKind) {
    let (source, bytes) = match kind {
        EventKind::Line(line) => (line.from.into(), &mut line.bytes),
        EventKind::Stderr(bytes) => (Source::Stderr, bytes),
        EventKind::Note(_) => return,
    };
    if let Cow::Owned(masked) = masker.mask_line(source, bytes) {
        *bytes = masked.into();
    }
}

fn index_cited_frames(report: &Report) -> FrameIndex<'_> {
    let mut frame_index = FrameIndex::default();
    for (index, finding) in report.findings.iter().enumerate() {
        let Some(file) = &finding.transcript else { continue };
        for frame in &finding.frames {
            frame_index.entry((file, frame.seq)).or_default().push((index, frame));
        }
    }
    frame_index
}

/// Returns up to `max_bytes` of the event's text, and the number of omitted bytes.
fn truncate_event_text(kind: &EventKind, max_bytes: usize) -> (String, usize) {
    let bytes = match kind {
        EventKind::Line(line) => line.bytes.clone(),
        EventKind::Stderr(bytes) => bytes.clone(),
        EventKind::Note(note) => serde_json::to_vec(note).unwrap_or_default().into(),
    };
    let (kept, rest) = bytes.split_at(bytes.len().min(max_bytes));
    (String::from_utf8_lossy(kept).into_owned(), rest.len())
}
