//! Invariants of the harness's framing, transcript reader and judge for arbitrary bytes.
//!
//! The property tests and the targets in `fuzz/` both call these.
#![allow(dead_code, reason = "each fuzz target uses one")]

use std::io::Cursor;

use acp_conform::judge::Judge;
use acp_conform::transcript::{
    self, Event, EventKind, Line, LineChunk, LineSplitter, Mask, Note, Party, Writer,
};

fn split_lines<'b>(reads: impl Iterator<Item = &'b [u8]>, max_line_bytes: usize) -> Vec<LineChunk> {
    let mut lines = LineSplitter::new(max_line_bytes);
    let mut chunks = Vec::new();
    for mut read in reads {
        chunks.extend(std::iter::from_fn(|| lines.next_chunk(&mut read)));
    }
    chunks.extend(lines.into_remainder().map(LineChunk::Oversized));
    chunks
}

/// Checks that `stream` yields the same chunks for any `read_size`, that none exceeds `max_line_bytes`, and that no
/// byte is lost.
pub fn check_framing_ignores_read_size(stream: &[u8], read_size: usize, max_line_bytes: usize) {
    let expected = split_lines([stream].into_iter(), max_line_bytes);
    assert_eq!(split_lines(stream.chunks(read_size), max_line_bytes), expected);
    let mut joined = Vec::new();
    for chunk in &expected {
        let (LineChunk::Line(bytes) | LineChunk::Oversized(bytes)) = chunk;
        assert!(bytes.len() <= max_line_bytes && !bytes.contains(&b'\n'));
        joined.extend_from_slice(bytes);
        joined.extend(matches!(chunk, LineChunk::Line(_)).then_some(b'\n'));
    }
    assert_eq!(joined, stream);
}

/// Checks that reading `file` does not panic, and that its events are unchanged by a write and read round trip.
pub fn check_transcript_round_trip(file: &[u8]) {
    let events: Vec<_> = transcript::read(file).filter_map(Result::ok).collect();
    assert_eq!(save_and_read(&events, Mask::default()), events);
    judge_events(&events);
}

/// Checks that judging `traffic` does not panic, and that its saved transcript produces the same findings.
///
/// The first byte of each line selects its kind: `>` client, `!` off-contract client, `#` note, any other byte agent.
pub fn check_saved_traffic_findings(traffic: &[u8]) {
    let parse_line = |line: &[u8]| {
        let (&kind, rest) = line.split_first()?;
        Some(match kind {
            b'>' | b'!' => EventKind::Line(Line {
                off_contract: kind == b'!',
                ..Line::new(Party::Client, rest.to_vec())
            }),
            b'#' => EventKind::Note(serde_json::from_slice::<Note>(rest).ok()?),
            _ => EventKind::Line(Line::new(Party::Agent, rest.to_vec())),
        })
    };
    let events: Vec<_> = traffic
        .split(|&byte| byte == b'\n')
        .filter_map(parse_line)
        .zip(0..)
        .map(|(kind, ms)| Event { ms, kind })
        .collect();
    assert_eq!(judge_events(&save_and_read(&events, Mask::default())), judge_events(&events));
}

pub fn save_and_read(events: &[Event], mask: Mask) -> Vec<Event> {
    let mut writer = Writer::new(Cursor::new(Vec::new()), mask);
    for event in events {
        writer.write_event(event).unwrap();
    }
    transcript::read(&writer.into_inner().into_inner()[..]).map(Result::unwrap).collect()
}

/// Returns the ids of the passed rules, and each finding with its count and frames.
fn judge_events(events: &[Event]) -> (Vec<&'static str>, Vec<String>) {
    let mut judge = Judge::default();
    for event in events {
        judge.observe(event);
    }
    let judgement = judge.finish();
    let findings = judgement.findings.iter().map(|finding| {
        let frames: Vec<_> = finding.frames.iter().map(|frame| frame.seq).collect();
        format!(
            "{} x{} at {frames:?} {:?}: {}",
            finding.rule.id, finding.count, finding.pointer, finding.message
        )
    });
    let mut findings: Vec<_> = findings.collect();
    findings.sort();
    (judgement.passed.into_iter().collect(), findings)
}
