//! Detects the format of an input file, and converts its content to events.

use std::io::{BufRead, BufReader, Read};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::entry::Entry;
use super::json_rpc_log::JsonRpcLogReader;
use super::zed;
use crate::transcript::{self, EventKind, JsonLines, Note, ReadError};

const EXPECTED_FORMATS: &str =
    "expected a transcript, JSON-RPC with one message per line, or the log of Zed's ACP view";

/// The fields of the first line that identify the file format.
#[derive(Deserialize)]
struct FormatProbe {
    from: Option<IgnoredAny>,
    #[serde(rename = "_direction")]
    direction: Option<IgnoredAny>,
    jsonrpc: Option<IgnoredAny>,
    method: Option<IgnoredAny>,
}

/// Passes each entry of `input` to `on_entry`, and returns notes about the file.
pub(super) fn read_entries(
    input: impl Read,
    mut on_entry: impl FnMut(Entry),
) -> Result<Vec<String>, ReadError> {
    let decoded =
        encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut input = BufReader::with_capacity(256 << 10, decoded);
    let (blank_lines, first_byte) = skip_whitespace(&mut input).map_err(|error| ReadError::new(1, error))?;
    let offset_error = |error: ReadError| ReadError { line: error.line + blank_lines, ..error };
    let on_entry = |entry| match entry {
        Entry::Event(line, event, parsed) => on_entry(Entry::Event(line + blank_lines, event, parsed)),
        Entry::NewConnection => on_entry(Entry::NewConnection),
    };
    let (mut remarks, truncated_line) = match first_byte {
        None => (Vec::new(), None),
        Some(b'[') => {
            let mut log = zed::LogReader::default();
            let truncated_line = log.read_array(input, on_entry).map_err(offset_error)?;
            (describe_skipped(log.skipped_count, zed::SKIPPED_DESCRIPTION), truncated_line)
        }
        Some(b'{') => read_lines(JsonLines::new(input), on_entry).map_err(offset_error)?,
        Some(_) => {
            return Err(offset_error(ReadError::new(
                1,
                format!("the content is not JSON; {EXPECTED_FORMATS}"),
            )));
        }
    };
    remarks
        .extend(truncated_line.map(|line| format!("the file is truncated at line {}", line + blank_lines)));
    Ok(remarks)
}

/// Skips leading whitespace. Returns the number of skipped lines and the next byte.
fn skip_whitespace(input: &mut impl BufRead) -> std::io::Result<(usize, Option<u8>)> {
    let mut lines = 0;
    loop {
        match input.fill_buf()?.first().copied() {
            Some(byte) if byte.is_ascii_whitespace() => lines += usize::from(byte == b'\n'),
            next => return Ok((lines, next)),
        }
        input.consume(1);
    }
}

/// Returns the notes about the file, and the number of the truncated last line, if any.
fn read_lines(
    mut lines: JsonLines<impl BufRead>,
    mut on_entry: impl FnMut(Entry),
) -> Result<(Vec<String>, Option<usize>), ReadError> {
    let Some((line_number, text)) = lines.next().transpose()? else {
        return Ok((Vec::new(), lines.truncated_line));
    };
    let probe = serde_json::from_slice::<FormatProbe>(&text);
    let probe = probe.map_err(|error| {
        ReadError::new(
            line_number,
            format!("the line is not a complete JSON object ({error}); {EXPECTED_FORMATS}"),
        )
    })?;
    let all_lines = [Ok((line_number, text))].into_iter().chain(&mut lines);
    let (count, description) = match probe {
        FormatProbe { from: Some(_), jsonrpc: None, .. } => {
            (read_transcript(all_lines, &mut on_entry)?, "events of an unknown kind")
        }
        FormatProbe { direction: Some(_), .. } => {
            let mut log = zed::LogReader::default();
            for line in all_lines {
                let (line_number, text) = line?;
                log.process_entry(line_number, &text, &mut on_entry)?;
            }
            (log.skipped_count, zed::SKIPPED_DESCRIPTION)
        }
        FormatProbe { jsonrpc: Some(_), .. } | FormatProbe { method: Some(_), .. } => (
            JsonRpcLogReader::read_log(all_lines, &mut on_entry)?,
            "messages whose sender cannot be determined",
        ),
        _ => {
            return Err(ReadError::new(
                line_number,
                format!("the object has neither `from` nor `jsonrpc`; {EXPECTED_FORMATS}"),
            ));
        }
    };
    Ok((describe_skipped(count, description), lines.truncated_line))
}

fn describe_skipped(count: usize, description: &str) -> Vec<String> {
    Vec::from_iter((count > 0).then(|| format!("{description} were not judged: {count}")))
}

/// Passes each event to `on_entry`. Returns the number of events of an unknown kind.
fn read_transcript(
    lines: impl Iterator<Item = Result<(usize, Vec<u8>), ReadError>>,
    on_entry: &mut impl FnMut(Entry),
) -> Result<usize, ReadError> {
    let mut unknown_count = 0;
    let mut has_ended = false;
    for line in lines {
        let (line_number, text) = line?;
        let event = transcript::parse_event(&text)
            .map_err(|cause| ReadError::new(line_number, format!("invalid transcript event: {cause}")))?;
        // The file may contain several concatenated transcripts.
        let starts_connection = match &event.kind {
            EventKind::Note(Note::Launch { .. }) => true,
            EventKind::Note(Note::Scenario { .. }) | EventKind::Line(_) => has_ended,
            _ => false,
        };
        if starts_connection {
            on_entry(Entry::NewConnection);
        }
        has_ended =
            has_ended && !starts_connection || matches!(event.kind, EventKind::Note(Note::End { .. }));
        unknown_count += usize::from(event.kind == EventKind::Note(Note::Unknown));
        on_entry(Entry::Event(line_number, event, None));
    }
    Ok(unknown_count)
}
