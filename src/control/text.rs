//! Text positions and range-based edits.

use serde::{Deserialize, Serialize};

/// A zero-based position. `column` counts UTF-16 code units.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Position {
    #[serde(deserialize_with = "deserialize_integer")]
    pub line: usize,
    #[serde(deserialize_with = "deserialize_integer")]
    pub column: usize,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Range {
    pub start: Position,
    pub end: Position,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TextEdit {
    range: Range,
    new_text: String,
}

/// Deserializes through `f64`, because JSON Schema also treats `1.0` and `1e30` as integers.
fn deserialize_integer<'d, D: serde::Deserializer<'d>>(deserializer: D) -> Result<usize, D::Error> {
    f64::deserialize(deserializer).map(|number| number as usize)
}

impl Position {
    /// Returns the position at the end of `text`.
    pub fn from_text_end(text: &str) -> Self {
        let last_line = text.rsplit('\n').next().unwrap_or_default();
        Self { line: text.matches('\n').count(), column: last_line.encode_utf16().count() }
    }

    /// Converts the position to a byte offset. `lines` holds each line's byte offset and text.
    fn to_byte_offset(self, lines: &[(usize, &str)]) -> Result<usize, String> {
        let Self { line, column } = self;
        let (start, text) = lines.get(line).ok_or_else(|| format!("the document has no line {line}"))?;
        let mut characters = text.chars();
        let mut unit_count = 0;
        while unit_count < column {
            unit_count +=
                characters.next().ok_or_else(|| format!("line {line} has no column {column}"))?.len_utf16();
        }
        if unit_count > column {
            return Err(format!("{line}:{column} is inside a character"));
        }
        Ok(start + text.len() - characters.as_str().len())
    }
}

/// Applies `edits` to `text`. Every range refers to the original `text`.
pub fn apply_edits(text: &str, edits: &[TextEdit]) -> Result<String, String> {
    let mut next_offset = 0;
    let lines = text.split('\n').map(|line| {
        let start = next_offset;
        next_offset += line.len() + 1;
        (start, line.strip_suffix('\r').unwrap_or(line))
    });
    let lines: Vec<_> = lines.collect();
    let spans = edits.iter().map(|TextEdit { range, new_text }| {
        Ok(((range.start.to_byte_offset(&lines)?, range.end.to_byte_offset(&lines)?), new_text.as_str()))
    });
    let mut spans = spans.collect::<Result<Vec<_>, String>>()?;
    // The sort is stable, so insertions at the same offset keep their order.
    spans.sort_by_key(|&(span, _)| span);

    let mut edited = String::new();
    let mut copied_offset = 0;
    for ((start, end), new_text) in spans {
        if end < start {
            return Err("a range ends before it starts".to_owned());
        }
        edited += text.get(copied_offset..start).ok_or("two ranges overlap")?;
        edited += new_text;
        copied_offset = end;
    }
    Ok(edited + &text[copied_offset..])
}

#[cfg(test)]
mod tests {
    use super::*;

    fn apply_to_sample(edits: &[([usize; 4], &str)]) -> Result<String, String> {
        let position = |line, column| Position { line, column };
        let edits = edits.iter().map(|&([start_line, start_column, end_line, end_column], text)| TextEdit {
            range: Range { start: position(start_line, start_column), end: position(end_line, end_column) },
            new_text: text.to_owned(),
        });
        apply_edits("é🦀x\r\nab\n", &edits.collect::<Vec<_>>())
    }

    #[test]
    fn edit_ranges_refer_to_the_original_text() {
        let edits = [([2, 0, 2, 0], "1"), ([0, 3, 1, 1], "-"), ([2, 0, 2, 0], "2"), ([0, 3, 0, 3], "\n")];
        assert_eq!(apply_to_sample(&edits).unwrap(), "é🦀\n-b\n12");
    }

    #[test]
    fn invalid_ranges_are_rejected() {
        assert_eq!(apply_to_sample(&[([0, 2, 0, 3], "")]).unwrap_err(), "0:2 is inside a character");
        assert_eq!(apply_to_sample(&[([0, 0, 0, 5], "")]).unwrap_err(), "line 0 has no column 5");
        assert_eq!(apply_to_sample(&[([3, 0, 3, 0], "")]).unwrap_err(), "the document has no line 3");
        assert_eq!(apply_to_sample(&[([1, 1, 1, 0], "")]).unwrap_err(), "a range ends before it starts");
        assert_eq!(
            apply_to_sample(&[([0, 0, 1, 1], ""), ([1, 0, 1, 0], "")]).unwrap_err(),
            "two ranges overlap"
        );
    }
}
