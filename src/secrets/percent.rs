//! Percent-decodes text for searching, and maps offsets in the result back to the text.

use std::borrow::Cow;

use memchr::memchr;
use percent_encoding::percent_decode;

/// The length of `%XX`.
pub(super) const ESCAPE_LENGTH: usize = 3;

/// The decoded `text`, or `None` if it contains no escape.
pub(super) fn decode_escapes(text: &[u8]) -> Option<Vec<u8>> {
    memchr(b'%', text)?;
    match percent_decode(text).into() {
        Cow::Owned(decoded) => Some(decoded),
        Cow::Borrowed(_) => None,
    }
}

/// `text` without a trailing `%` or `%X`.
pub(super) fn trim_partial_escape(text: &[u8]) -> &[u8] {
    match text {
        [rest @ .., b'%'] => rest,
        [rest @ .., b'%', digit] if digit.is_ascii_hexdigit() => rest,
        _ => text,
    }
}

/// Maps offsets in the decoded text to offsets in the encoded text, in one pass.
pub(super) struct OffsetMapper<'t> {
    encoded: &'t [u8],
    encoded_offset: usize,
    decoded_offset: usize,
}

impl<'t> OffsetMapper<'t> {
    pub fn new(encoded: &'t [u8]) -> Self {
        Self { encoded, encoded_offset: 0, decoded_offset: 0 }
    }

    /// `decoded_offset` must not decrease between calls.
    pub fn map_offset(&mut self, decoded_offset: usize) -> usize {
        while self.decoded_offset < decoded_offset {
            self.encoded_offset += match self.encoded[self.encoded_offset..] {
                [b'%', high, low, ..] if high.is_ascii_hexdigit() && low.is_ascii_hexdigit() => ESCAPE_LENGTH,
                _ => 1,
            };
            self.decoded_offset += 1;
        }
        self.encoded_offset
    }
}
