//! Reads the output of "Copy All Messages" in Zed's ACP view: a JSON array with one entry per message.
//!
//! The entries have no timestamps or JSON-RPC envelopes, and store a result or an error in `params`.

use std::cell::Cell;
use std::fmt;
use std::io::{self, Read};

use serde::Deserialize;
use serde::de::{Deserializer, Error, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::entry::{Entry, build_import_entry};
use crate::protocol::Party;
use crate::transcript::{Event, EventKind, Line, ReadError};

/// The maximum size of an entry, including indentation.
const MAX_ENTRY_BYTES: usize = 160 << 20;
/// The `method` that Zed logs for a response whose request is not in its log. The request may still have been
/// sent.
const UNMATCHED_METHOD: &str = r#""[unrecognized response]""#;
pub(super) const SKIPPED_DESCRIPTION: &str = "responses that Zed could not match to a request";

#[derive(Deserialize)]
#[serde(expecting = "an entry of the log of Zed's ACP view")]
struct Record<'a> {
    #[serde(rename = "_direction")]
    direction: Direction,
    #[serde(rename = "_type")]
    kind: Kind,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<&'a RawValue>,
    params: Option<&'a RawValue>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Direction {
    Incoming,
    Outgoing,
    Stderr,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Kind {
    Request,
    Response,
    Notification,
    Stderr,
}

/// The fields that distinguish an error from a result. No ACP result has both of them.
#[derive(Deserialize)]
#[expect(dead_code, reason = "only whether it parses matters")]
struct RpcError {
    code: i64,
    message: String,
}

#[derive(Default)]
pub(super) struct LogReader {
    has_started: bool,
    pub skipped_count: usize,
}

impl LogReader {
    pub fn process_entry(
        &mut self,
        line: usize,
        text: &[u8],
        on_entry: &mut impl FnMut(Entry),
    ) -> Result<(), ReadError> {
        let Record { direction, kind, id, method, params } =
            serde_json::from_slice(text).map_err(|error| ReadError::new(line, error))?;
        let [id, method, body] = [id, method, params].map(|member| member.map_or("null", RawValue::get));
        if kind == Kind::Response && method == UNMATCHED_METHOD {
            self.skipped_count += 1;
            return Ok(());
        }
        // JSON strings contain no raw newlines, so this removes only the indentation.
        let body: String = body.lines().map(str::trim_ascii).collect();
        let params = if body == "null" { String::new() } else { format!(r#","params":{body}"#) };
        let fields = match kind {
            Kind::Request => format!(r#""id":{id},"method":{method}{params}"#),
            Kind::Notification => format!(r#""method":{method}{params}"#),
            Kind::Response if body.starts_with('{') && serde_json::from_str::<RpcError>(&body).is_ok() => {
                format!(r#""id":{id},"error":{body}"#)
            }
            Kind::Response => format!(r#""id":{id},"result":{body}"#),
            Kind::Stderr => String::new(),
        };
        let frame = |from| EventKind::Line(Line::new(from, format!(r#"{{"jsonrpc":"2.0",{fields}}}"#)));
        let event_kind = match direction {
            Direction::Incoming if kind != Kind::Stderr => frame(Party::Agent),
            Direction::Outgoing if kind != Kind::Stderr => frame(Party::Client),
            _ => EventKind::Stderr(serde_json::from_str::<String>(&body).unwrap_or(body).into()),
        };
        if !std::mem::replace(&mut self.has_started, true) {
            on_entry(build_import_entry(line, true));
        }
        on_entry(Entry::Event(line, Event { ms: 0, kind: event_kind }, None));
        Ok(())
    }

    /// Passes each entry to `on_entry`. Returns the line number at which the log is truncated, if it is.
    pub fn read_array(
        &mut self,
        input: impl Read,
        on_entry: impl FnMut(Entry),
    ) -> Result<Option<usize>, ReadError> {
        let position = Position { line: Cell::new(1), bytes: Cell::new(0) };
        let mut failure = None;
        let mut parser = serde_json::Deserializer::from_reader(CountingReader { input, position: &position });
        let parsed = parser.deserialize_seq(EntryVisitor {
            log: self,
            position: &position,
            on_entry,
            failure: &mut failure,
        });
        match (parsed.and_then(|()| parser.end()), failure) {
            (_, Some(failure)) => Err(failure),
            (Err(error), _) if error.is_eof() => Ok(Some(error.line())),
            (Err(error), _) => Err(ReadError::new(position.line.get(), error)),
            (Ok(()), _) => Ok(None),
        }
    }
}

struct Position {
    line: Cell<usize>,
    /// The bytes read since the previous entry.
    bytes: Cell<usize>,
}

/// A reader that updates `position`. The position is exact because the parser reads one byte at a time.
struct CountingReader<'p, R> {
    input: R,
    position: &'p Position,
}

impl<R: Read> Read for CountingReader<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        let Position { line, bytes } = self.position;
        line.update(|line| line + buffer[..length].iter().filter(|&&byte| byte == b'\n').count());
        bytes.update(|bytes| bytes + length);
        if bytes.get() > MAX_ENTRY_BYTES {
            return Err(io::Error::other(format!("an entry is longer than {} MiB", MAX_ENTRY_BYTES >> 20)));
        }
        Ok(length)
    }
}

struct EntryVisitor<'a, F> {
    log: &'a mut LogReader,
    position: &'a Position,
    on_entry: F,
    failure: &'a mut Option<ReadError>,
}

impl<'de, F: FnMut(Entry)> Visitor<'de> for EntryVisitor<'_, F> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the log of Zed's ACP view")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut entries: A) -> Result<(), A::Error> {
        while let Some(entry) = entries.next_element::<Box<RawValue>>()? {
            self.position.bytes.set(0);
            let line = self.position.line.get() - entry.get().matches('\n').count();
            if let Err(failure) = self.log.process_entry(line, entry.get().as_bytes(), &mut self.on_entry) {
                *self.failure = Some(failure);
                return Err(A::Error::custom("invalid entry"));
            }
        }
        Ok(())
    }
}
