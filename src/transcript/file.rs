//! The transcript file format: JSON Lines, with one event per line.

use std::borrow::Cow;
use std::io::{self, BufRead};
use std::ops::Not;
use std::path::{Path, PathBuf};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

use super::{Event, EventKind, JsonLines, Line, Note, ReadError};
use crate::protocol::Party;

#[derive(Serialize, Deserialize)]
struct Record<'a> {
    #[serde(default)]
    ms: u64,
    #[serde(borrow)]
    from: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    line: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    base64: Option<String>,
    #[serde(default, skip_serializing_if = "Not::not")]
    unterminated: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    off_contract: bool,
}

#[derive(Serialize)]
struct NoteRecord<'a> {
    ms: u64,
    #[serde(flatten)]
    note: &'a Note,
}

/// Returns the transcript file name for connection `number` of a run.
pub fn build_file_name(number: usize) -> String {
    format!("connection-{number:03}.jsonl")
}

/// Returns the transcript files in `directory`, sorted by connection number.
pub fn list_files(directory: &Path) -> io::Result<Vec<PathBuf>> {
    let parse_number = |file: &Path| {
        file.file_name()?.to_str()?.strip_prefix("connection-")?.strip_suffix(".jsonl")?.parse::<usize>().ok()
    };
    let mut files: Vec<_> = directory
        .read_dir()?
        .flatten()
        .map(|entry| entry.path())
        .filter(|file| parse_number(file).is_some())
        .collect();
    files.sort_by_key(|file| parse_number(file));
    Ok(files)
}

pub(super) fn encode_note(ms: u64, note: &Note) -> io::Result<Vec<u8>> {
    Ok(serde_json::to_vec(&NoteRecord { ms, note })?)
}

/// Appends the record of `bytes`, with the sender and flags of `line`, or as stderr if that is `None`.
/// The bytes are encoded in base64 if `is_binary` is set or they are not UTF-8.
pub(super) fn encode_line(
    output: &mut impl io::Write,
    ms: u64,
    line: Option<&Line>,
    bytes: &[u8],
    is_binary: bool,
) -> io::Result<()> {
    let from = match line.map(|line| line.from) {
        Some(Party::Agent) => "agent",
        Some(Party::Client) => "client",
        None => "stderr",
    };
    let text = str::from_utf8(bytes).ok().filter(|_| !is_binary);
    let record = Record {
        ms,
        from: from.into(),
        line: text.map(Cow::Borrowed),
        base64: text.is_none().then(|| BASE64_STANDARD.encode(bytes)),
        unterminated: line.is_some_and(|line| line.unterminated),
        off_contract: line.is_some_and(|line| line.off_contract),
    };
    Ok(serde_json::to_writer(output, &record)?)
}

/// Streams the events of a transcript file. A truncated last line is skipped.
pub fn read(input: impl BufRead) -> impl Iterator<Item = Result<Event, ReadError>> {
    JsonLines::new(input).map(|line| {
        line.and_then(|(number, text)| parse_event(&text).map_err(|cause| ReadError::new(number, cause)))
    })
}

pub(crate) fn parse_event(text: &[u8]) -> Result<Event, Box<dyn std::error::Error>> {
    let record: Record = serde_json::from_slice(text)?;
    let from = match &*record.from {
        "agent" => Some(Party::Agent),
        "client" => Some(Party::Client),
        "stderr" => None,
        other if record.line.is_some() => {
            return Err(format!("`from` is {other:?}: expected \"agent\", \"client\" or \"stderr\"").into());
        }
        _ => return Ok(Event { ms: record.ms, kind: EventKind::Note(serde_json::from_slice(text)?) }),
    };
    let bytes = match (record.line, record.base64) {
        (Some(line), _) => line.into_owned().into(),
        (None, Some(encoded)) => BASE64_STANDARD.decode(encoded)?.into(),
        (None, None) => return Err("the event has neither `line` nor `base64`".into()),
    };
    let Record { unterminated, off_contract, .. } = record;
    let kind = match from {
        Some(from) => EventKind::Line(Line { from, bytes, unterminated, off_contract }),
        None => EventKind::Stderr(bytes),
    };
    Ok(Event { ms: record.ms, kind })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::transcript::{Mask, write_event};

    fn build_events() -> Vec<Event> {
        let truncated = Line { unterminated: true, ..Line::new(Party::Agent, &b"{\"a\":\"\xff"[..]) };
        let note = Note::Scenario { name: "a::b".into() };
        [
            EventKind::Note(note),
            EventKind::Line(Line::new(Party::Client, "{}")),
            EventKind::Stderr("é".into()),
            EventKind::Line(truncated),
        ]
        .into_iter()
        .zip(1..)
        .map(|(kind, ms)| Event { ms, kind })
        .collect()
    }

    fn serialize_events() -> String {
        let mut file = Vec::new();
        for event in build_events() {
            write_event(&mut file, &event, &Mask::default()).unwrap();
        }
        String::from_utf8(file).unwrap()
    }

    #[test]
    fn read_accepts_bom_crlf_and_truncated_last_line() {
        let resaved = format!("\u{feff}{}", serialize_events().replace('\n', "\r\n\r\n"));
        let truncated = serialize_events() + "{\"ms\":5,\"from\":\"ag";
        for file in [serialize_events(), resaved, truncated] {
            assert_eq!(read(file.as_bytes()).collect::<Result<Vec<_>, _>>().unwrap(), build_events());
        }
    }

    #[test]
    fn read_error_includes_line_number() {
        let error = read(&b"\n{\"from\":\"agent\"}"[..]).next().unwrap().unwrap_err();
        assert_eq!(error.to_string(), "line 2: the event has neither `line` nor `base64`");
    }

    #[test]
    fn unknown_event_kind_parses_as_unknown_note() {
        let event = read(&br#"{"ms":1,"from":"weather","rain":true}"#[..]).next().unwrap().unwrap();
        assert_eq!(event.kind, EventKind::Note(Note::Unknown));
    }
}
