//! Reads JSON Lines, and tolerates a byte order mark, CRLF, blank lines and a truncated last line.

use std::fmt::Display;
use std::io::{BufRead, Read};

use serde::de::IgnoredAny;

const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";
/// Large enough for the longest message with every byte escaped.
const MAX_LINE_BYTES: u64 = 160 << 20;

/// An error in reading or parsing a transcript file.
#[derive(Debug, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct ReadError {
    pub line: usize,
    pub cause: String,
}

impl ReadError {
    pub(crate) fn new(line: usize, cause: impl Display) -> Self {
        // Remove the parser's position, which is relative to the record and not to the file.
        let cause = cause.to_string();
        Self { line, cause: cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause).to_owned() }
    }
}

type NumberedLine = Result<(usize, Vec<u8>), ReadError>;

/// Yields each non-blank line with its line number.
pub(crate) struct JsonLines<R> {
    input: R,
    line_number: usize,
    /// One line of lookahead, to detect the last line.
    next: Option<NumberedLine>,
    /// The number of the last line if it is truncated. That line is not yielded.
    pub truncated_line: Option<usize>,
}

impl<R: BufRead> JsonLines<R> {
    pub fn new(input: R) -> Self {
        let mut lines = Self { input, line_number: 0, next: None, truncated_line: None };
        lines.next = lines.read_line();
        lines
    }

    fn read_line(&mut self) -> Option<NumberedLine> {
        let mut line = Vec::new();
        while line.is_empty() {
            self.line_number += 1;
            match self.input.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line) {
                Ok(0) => return None,
                Ok(length) if length as u64 == MAX_LINE_BYTES => {
                    let cause = format!("the line is longer than {} MiB", MAX_LINE_BYTES >> 20);
                    return Some(Err(ReadError::new(self.line_number, cause)));
                }
                Ok(_) => {}
                Err(error) => return Some(Err(ReadError::new(self.line_number, error))),
            }
            line.truncate(line.trim_ascii_end().len());
            if line.starts_with(BYTE_ORDER_MARK) {
                line.drain(..BYTE_ORDER_MARK.len());
            }
        }
        Some(Ok((self.line_number, line)))
    }
}

impl<R: BufRead> Iterator for JsonLines<R> {
    type Item = NumberedLine;

    fn next(&mut self) -> Option<NumberedLine> {
        let current = self.next.take()?;
        if let Ok((number, text)) = &current {
            self.next = self.read_line();
            if self.next.is_none()
                && serde_json::from_slice::<IgnoredAny>(text).is_err_and(|error| error.is_eof())
            {
                self.truncated_line = Some(*number);
                return None;
            }
        }
        Some(current)
    }
}
