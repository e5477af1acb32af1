//! Splits a byte stream into lines, independent of read boundaries.

use bytes::Bytes;

/// How many bytes at the end of an oversized line are searched for a word boundary to split at.
const MAX_WORD_BYTES: usize = 4 << 10;

/// A segment of a byte stream.
#[derive(Debug, PartialEq, Eq)]
pub enum LineChunk {
    /// A line, without its newline.
    Line(Bytes),
    /// The start of an oversized line. The remainder follows in the next chunk.
    Oversized(Bytes),
}

/// The line splitter for one stream.
pub struct LineSplitter {
    buffer: Vec<u8>,
    max_bytes: usize,
}

impl LineSplitter {
    /// Creates a splitter whose chunks are at most `max_bytes` long.
    pub fn new(max_bytes: usize) -> Self {
        Self { buffer: Vec::new(), max_bytes: max_bytes.max(1) }
    }

    /// Consumes bytes from `input` until a chunk is complete. Returns `None` when `input` is exhausted.
    pub fn next_chunk(&mut self, input: &mut &[u8]) -> Option<LineChunk> {
        let capacity = self.max_bytes - self.buffer.len();
        let newline = memchr::memchr(b'\n', &input[..input.len().min(capacity + 1)]);
        let (taken, rest) = input.split_at(newline.unwrap_or(input.len().min(capacity)));
        self.buffer.extend_from_slice(taken);
        *input = &rest[usize::from(newline.is_some())..];
        if newline.is_some() {
            return Some(LineChunk::Line(std::mem::take(&mut self.buffer).into()));
        }
        (!input.is_empty()).then(|| LineChunk::Oversized(self.take_to_word_boundary()))
    }

    /// The bytes buffered since the last chunk.
    pub fn buffered_bytes(&self) -> &[u8] {
        &self.buffer
    }

    /// The last line, if the stream ended before its newline.
    pub fn into_remainder(self) -> Option<Bytes> {
        (!self.buffer.is_empty()).then(|| self.buffer.into())
    }

    /// Takes the buffer up to its last word boundary, because a secret that is split in two would not be
    /// masked.
    fn take_to_word_boundary(&mut self) -> Bytes {
        let is_boundary = |byte: &u8| byte.is_ascii_whitespace() || *byte == b'"';
        let word_length = self.buffer.iter().rev().take(MAX_WORD_BYTES).position(is_boundary).unwrap_or(0);
        let rest = self.buffer.split_off(self.buffer.len() - word_length);
        std::mem::replace(&mut self.buffer, rest).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn oversized_line_is_split_at_word_boundary() {
        let mut splitter = LineSplitter::new(8);
        let mut input = &b"12345678\nkey secret\nend"[..];
        let chunks: Vec<_> = std::iter::from_fn(|| splitter.next_chunk(&mut input)).collect();
        let expected = [
            LineChunk::Line("12345678".into()),
            LineChunk::Oversized("key ".into()),
            LineChunk::Line("secret".into()),
        ];
        assert_eq!((chunks, splitter.into_remainder()), (expected.into(), Some("end".into())));
    }
}
