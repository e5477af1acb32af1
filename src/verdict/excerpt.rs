//! Truncates a frame to an excerpt around the invalid value.

use std::ops::Range;

use foldhash::HashMap;
use serde_json::value::RawValue;

use super::Frame;
use crate::judge::Evidence;
use crate::transcript::Mask;

const MAX_LINE_BYTES: usize = 1000;

pub(crate) fn build_frame(evidence: &Evidence, pointer: Option<&str>, mask: &Mask) -> Frame {
    let text = mask.mask_frame(&evidence.bytes);
    let (line, span) = truncate_around_span(
        &text,
        pointer.and_then(|pointer| find_pointer_span(&text, pointer)),
        MAX_LINE_BYTES,
    );
    Frame {
        seq: evidence.seq,
        file_line: None,
        ms: evidence.ms,
        from: evidence.from,
        line,
        span: span.map(|span| [span.start, span.end]),
    }
}

/// Returns the byte range in `text` of the value at `pointer`, or of its nearest existing ancestor.
fn find_pointer_span(text: &str, pointer: &str) -> Option<Range<usize>> {
    let mut found = None;
    for token in jsonptr::Pointer::parse(pointer).ok()?.tokens() {
        let token = token.decoded();
        let outer = found.unwrap_or(text);
        let member = || serde_json::from_str::<HashMap<String, &RawValue>>(outer).ok()?.remove(&*token);
        let item =
            || serde_json::from_str::<Vec<&RawValue>>(outer).ok()?.get(token.parse::<usize>().ok()?).copied();
        let Some(inner) = member().or_else(item) else { break };
        found = Some(inner.get());
    }
    let start = found?.as_ptr().addr() - text.as_ptr().addr();
    Some(start..start + found?.len())
}

/// Returns about `width` bytes of `text` that include the start of `span`, and `span` relative to that
/// excerpt.
pub(crate) fn truncate_around_span(
    text: &str,
    span: Option<Range<usize>>,
    width: usize,
) -> (String, Option<Range<usize>>) {
    let required_end = span.as_ref().map_or(0, |span| span.end.min(span.start + width / 2));
    let start = text.ceil_char_boundary(if required_end <= width {
        0
    } else {
        (required_end - width * 3 / 4).min(text.len().saturating_sub(width))
    });
    let end = text.floor_char_boundary(start + width);
    let prefix = if start > 0 { "…" } else { "" };
    let suffix = if end < text.len() { "…" } else { "" };
    let translate_offset = |offset: usize| offset.clamp(start, end) - start + prefix.len();
    (
        format!("{prefix}{}{suffix}", &text[start..end]),
        span.map(|span| translate_offset(span.start)..translate_offset(span.end)),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn excerpt_contains_the_invalid_value() {
        let text = format!(r#"{{"pad":"{}","list":[{{"a":1}},{{"a":"é"}}]}}"#, "é".repeat(200));
        for (pointer, expected) in [("/list/1/a", r#""é""#), ("/list/0/missing", r#"{"a":1}"#)] {
            let (line, span) = truncate_around_span(&text, find_pointer_span(&text, pointer), 40);
            assert_eq!(&line[span.unwrap()], expected);
            assert!(line.len() < 50);
        }
    }
}
