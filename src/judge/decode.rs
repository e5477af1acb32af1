//! Decodes lines into messages, and recovers messages from invalid framing.
//!
//! A recovered message is still routed and judged, so that one framing error causes one finding and no timeouts.

use std::borrow::Cow;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::util::json::{deserialize_present, find_member, has_too_many_values, iter_structural_bytes};

/// The maximum size of a buffered multi-line message. A longer one is classified as non-protocol output.
const MAX_MULTILINE_BYTES: usize = 1 << 20;

/// The classification of a line's framing, independent of its encoding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Valid,
    Blank,
    /// The start of a message that may continue on the next line.
    Partial,
    /// The last line of a multi-line message.
    Multiline,
    /// Non-protocol output, alone or on the same line as a message.
    NonProtocol,
    /// Several messages with no newline between them.
    Concatenated,
    Batch,
    /// Valid JSON that common parsers reject.
    Unportable,
    /// Too many values to parse.
    TooLarge,
}

pub struct DecodedLine {
    pub framing: Framing,
    pub messages: Vec<Value>,
    /// Only the envelope could be parsed; `params` and `result` are placeholders.
    pub is_opaque: bool,
}

impl DecodedLine {
    fn new(framing: Framing, messages: Vec<Value>) -> Self {
        Self { framing, messages, is_opaque: false }
    }
}

/// Decodes the lines that one party sends.
#[derive(Default)]
pub struct Decoder {
    buffer: String,
    depth: isize,
}

impl Decoder {
    /// Discards the buffered part of an incomplete message.
    pub fn discard_buffer(&mut self) {
        self.depth = 0;
        self.buffer = String::new();
    }

    pub fn is_mid_message(&self) -> bool {
        !self.buffer.is_empty()
    }

    /// Accepts `message`, a result of [`parse_ahead`]. Returns `None` if the line needs [`Decoder::decode_line`].
    pub fn accept_parsed(&self, message: Value) -> Option<DecodedLine> {
        (!self.is_mid_message() && is_message(&message))
            .then(|| DecodedLine::new(Framing::Valid, vec![message]))
    }

    pub fn decode_line(&mut self, text: &str) -> DecodedLine {
        if has_too_many_values(text.as_bytes()) {
            return DecodedLine {
                framing: Framing::TooLarge,
                messages: parse_envelope(text),
                is_opaque: true,
            };
        }
        let parsed = serde_json::from_str::<Value>(text);
        match parsed {
            Ok(message)
                if is_message(&message) && (!self.is_mid_message() || message.get("jsonrpc").is_some()) =>
            {
                self.discard_buffer();
                DecodedLine::new(Framing::Valid, vec![message])
            }
            _ if self.is_mid_message() => self.buffer_line(text),
            Ok(Value::Array(batch)) if batch.iter().any(is_message) => {
                DecodedLine::new(Framing::Batch, batch.into_iter().filter(is_message).collect())
            }
            Ok(_) => DecodedLine::new(Framing::NonProtocol, Vec::new()),
            Err(_) if text.trim_ascii().is_empty() => DecodedLine::new(Framing::Blank, Vec::new()),
            Err(error) if error.is_eof() && text.starts_with('{') => self.buffer_line(text),
            Err(_) if serde_json::from_str::<IgnoredAny>(text).is_ok() => decode_unportable(text),
            Err(_) => recover_messages(text),
        }
    }

    fn buffer_line(&mut self, text: &str) -> DecodedLine {
        self.buffer.push_str(text);
        let nesting = |byte| isize::from(b"{[".contains(&byte)) - isize::from(b"}]".contains(&byte));
        self.depth += iter_structural_bytes(text.as_bytes()).map(nesting).sum::<isize>();
        if self.depth > 0 && self.buffer.len() < MAX_MULTILINE_BYTES {
            return DecodedLine::new(Framing::Partial, Vec::new());
        }
        let parsed = serde_json::from_str(&self.buffer);
        self.discard_buffer();
        match parsed {
            Ok(message) if is_message(&message) => DecodedLine::new(Framing::Multiline, vec![message]),
            _ => DecodedLine::new(Framing::NonProtocol, Vec::new()),
        }
    }
}

/// Parses `bytes` if they are valid JSON of at most 128 KiB. Needs no judge state, so it can run on another thread.
pub fn parse_ahead(bytes: &[u8]) -> Option<Value> {
    const MAX_LINE_BYTES: usize = 128 << 10;
    serde_json::from_str(str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_LINE_BYTES)?).ok()
}

/// Decodes `bytes` as UTF-8. Invalid bytes become `?`, because U+FFFD could triple the size of a large line.
pub fn decode_utf8_lossy(bytes: &[u8]) -> Cow<'_, str> {
    let replacement = |chunk: std::str::Utf8Chunk<'_>| if chunk.invalid().is_empty() { "" } else { "?" };
    str::from_utf8(bytes).map_or_else(
        |_| {
            bytes
                .utf8_chunks()
                .flat_map(|chunk| [chunk.valid(), replacement(chunk)])
                .collect::<String>()
                .into()
        },
        Cow::Borrowed,
    )
}

/// Distinguishes a JSON-RPC message, even an invalid one, from other JSON such as a log record.
fn is_message(value: &Value) -> bool {
    let has = |key| find_member(value, key).is_some();
    has("jsonrpc")
        || has("method") && (has("id") || has("params"))
        || has("id") && (has("result") || has("error"))
}

fn recover_messages(text: &str) -> DecodedLine {
    let start = text.find("{\"").unwrap_or(text.len());
    let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<Value>();
    let messages: Vec<_> = values.by_ref().map_while(Result::ok).take_while(is_message).collect();
    let is_joined = start == 0 && messages.len() > 1 && text[values.byte_offset()..].trim_ascii().is_empty();
    DecodedLine::new(if is_joined { Framing::Concatenated } else { Framing::NonProtocol }, messages)
}

fn decode_unportable(text: &str) -> DecodedLine {
    let decoded = match serde_json::from_str(&replace_surrogates(text)) {
        Ok(message) => DecodedLine::new(Framing::Unportable, vec![message]),
        Err(_) => {
            DecodedLine { framing: Framing::Unportable, messages: parse_envelope(text), is_opaque: true }
        }
    };
    if decoded.messages.iter().any(is_message) {
        decoded
    } else {
        DecodedLine::new(Framing::NonProtocol, Vec::new())
    }
}

/// Replaces each `\uD800` to `\uDFFF` escape by U+FFFD.
fn replace_surrogates(text: &str) -> Cow<'_, str> {
    let mut text = Cow::Borrowed(text);
    let mut search_start = 0;
    while let Some(index) =
        text.get(search_start..).and_then(|rest| rest.find('\\')).map(|offset| search_start + offset)
    {
        let code_unit = text
            .get(index + 1..index + 6)
            .and_then(|escape| u16::from_str_radix(escape.strip_prefix('u')?, 16).ok());
        if matches!(code_unit, Some(0xD800..=0xDFFF)) {
            text.to_mut().replace_range(index + 2..index + 6, "FFFD");
        }
        search_start = index + 2;
    }
    text
}

/// Parses only the top-level members of a message whose body cannot be parsed.
fn parse_envelope(text: &str) -> Vec<Value> {
    const MAX_MEMBER_BYTES: usize = 4096;
    #[derive(Deserialize)]
    struct Envelope<'t> {
        #[serde(borrow, default, deserialize_with = "deserialize_present")]
        jsonrpc: Option<&'t RawValue>,
        #[serde(borrow, default, deserialize_with = "deserialize_present")]
        id: Option<&'t RawValue>,
        #[serde(borrow, default, deserialize_with = "deserialize_present")]
        method: Option<&'t RawValue>,
        #[serde(borrow, default, deserialize_with = "deserialize_present")]
        params: Option<&'t RawValue>,
        #[serde(borrow, default, deserialize_with = "deserialize_present")]
        result: Option<&'t RawValue>,
        #[serde(borrow, default, deserialize_with = "deserialize_present")]
        error: Option<&'t RawValue>,
    }

    let parsed = serde_json::from_str(text).ok().filter(|_| text.trim_ascii_start().starts_with('{'));
    let Some(Envelope { jsonrpc, id, method, params, result, error }) = parsed else { return Vec::new() };
    let member = |raw: &RawValue| {
        let short_text = Some(raw.get()).filter(|text| text.len() <= MAX_MEMBER_BYTES);
        short_text
            .and_then(|text| serde_json::from_str(text).ok())
            .unwrap_or_else(|| Value::Object(Default::default()))
    };
    let members = ["jsonrpc", "id", "method", "params", "result", "error"].into_iter();
    let members = members.zip([jsonrpc, id, method, params, result, error]);
    let envelope: Value = members.filter_map(|(key, raw)| Some((key, member(raw?)))).collect();
    Vec::from_iter(is_message(&envelope).then_some(envelope))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::util::json::MAX_VALUE_COUNT;

    const RESPONSE: &str = r#"{"jsonrpc":"2.0","id":1,"result":{}}"#;

    fn decode_last_line(lines: &str) -> (Framing, usize) {
        let mut decoder = Decoder::default();
        let decoded = lines.split('\n').map(|line| decoder.decode_line(line)).last().unwrap();
        assert!(decoded.messages.iter().all(|message| message["id"] == 1));
        (decoded.framing, decoded.messages.len())
    }

    #[test]
    fn classifies_invalid_framing_and_recovers_messages() {
        let with_result = |result: &str| RESPONSE.replace("{}", result);
        let cases = [
            (format!("{RESPONSE}\r"), Framing::Valid, 1),
            (format!("{{ starting\n{RESPONSE}"), Framing::Valid, 1),
            (format!("\x1b[0m{RESPONSE}"), Framing::NonProtocol, 1),
            (r#"{"level":"info","id":7}"#.to_owned(), Framing::NonProtocol, 0),
            (format!("{RESPONSE}{RESPONSE}"), Framing::Concatenated, 2),
            (format!("[{RESPONSE}]"), Framing::Batch, 1),
            (RESPONSE.replace(',', ",\n"), Framing::Multiline, 1),
            (with_result(r#""\ud83d \\ud83d""#), Framing::Unportable, 1),
            (with_result("1e999"), Framing::Unportable, 1),
            (with_result(&("[".repeat(500) + &"]".repeat(500))), Framing::Unportable, 1),
            (with_result(&format!("[{}0]", "0,".repeat(MAX_VALUE_COUNT))), Framing::TooLarge, 1),
            (with_result(&format!("\"{}\"", "0,".repeat(MAX_VALUE_COUNT))), Framing::Valid, 1),
        ];
        for (text, framing, message_count) in cases {
            assert_eq!(
                decode_last_line(&text),
                (framing, message_count),
                "{}",
                crate::util::text::truncate_text(&text, 80)
            );
        }
    }
}
