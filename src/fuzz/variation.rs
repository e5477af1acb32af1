//! Legal variations in the encoding and framing of a message, and the serializer that applies them.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::client::{Outgoing, OutputTransform};
use crate::judge::Rule;
use crate::judge::rules::*;
use crate::protocol::method;
use crate::util::json::encode_unicode_escapes;

pub(super) const MAX_PADDING_BYTES: usize = 6 << 20;
pub(super) const MAX_SAFE_INTEGER_ID: i64 = (1 << 53) - 1;
/// The ids of the extra requests in a coalesced write start after this value.
pub(super) const COALESCED_ID_BASE: u64 = 1_000_000_000;

/// One legal difference from the control exchange.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Variation {
    /// Each write is split at these points, with a pause at each.
    Split(Vec<SplitPoint>),
    /// This many extra requests are sent in the same write as each request.
    #[serde(rename = "joined")]
    Coalesced(u8),
    /// The prompt and each response to the agent are padded by this many bytes.
    Large(usize, Padding),
    /// The prompt and the model's output contain this text.
    Text(String),
    Escapes(Escapes),
    /// The keys of each object are reversed, and then rotated by this many positions.
    KeyOrder(u8),
    /// This white space surrounds every token.
    Space(String),
    Crlf,
    /// This many blank lines come before each message.
    BlankLines(u8),
    /// Every request has this id.
    Id(Value),
    /// Every message has this `_meta`.
    Meta(Value),
    /// This many unknown notifications come before each message.
    Notifications(u8),
    /// The model's stream is sent in chunks of this many bytes, with one delta per character.
    Packets(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SplitPoint {
    /// After this many 256ths of the write.
    At(u8),
    /// Before the UTF-8 continuation byte with this index, modulo their count.
    InCharacter(u8),
    BeforeNewline,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Padding {
    Meta,
    Space,
}

/// The characters to escape in addition to those that JSON requires.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Escapes {
    Slashes,
    NonAscii,
    Everything,
}

impl Variation {
    /// The rule that the agent violates if it fails on this variation.
    pub(super) fn rule(&self) -> &'static Rule {
        match self {
            Self::Split(_) => &TRANSPORT_READ_SPLIT_WRITES,
            Self::Coalesced(_) => &TRANSPORT_READ_COALESCED_WRITES,
            Self::Large(..) => &TRANSPORT_READ_LARGE_MESSAGE,
            Self::Text(_) | Self::Packets(_) => &TRANSPORT_TEXT_INTACT,
            Self::Escapes(_) | Self::KeyOrder(_) | Self::Space(_) => &TRANSPORT_READ_ANY_JSON,
            Self::Crlf | Self::BlankLines(_) => &TRANSPORT_READ_BLANK_LINES,
            Self::Id(_) => &RPC_REQUEST_ANY_ID,
            Self::Meta(_) => &EXT_META_NO_ASSUMPTIONS,
            Self::Notifications(_) => &EXT_NOTIFICATION_UNKNOWN_IGNORED,
        }
    }

    /// Rejects illegal values in a hand-written case, which would cause false findings.
    pub(super) fn validate_value(&self) -> Result<(), String> {
        let is_id = |id: &Value| {
            id.is_string()
                || id.is_null()
                || id
                    .as_i64()
                    .is_some_and(|number| (-MAX_SAFE_INTEGER_ID..=MAX_SAFE_INTEGER_ID).contains(&number))
        };
        Err(match self {
            Self::Large(bytes, _) if *bytes > MAX_PADDING_BYTES => {
                format!("`large` is {bytes} bytes: expected at most {MAX_PADDING_BYTES}")
            }
            Self::Space(space) if !space.trim_matches([' ', '\t']).is_empty() => {
                "`space` must contain only spaces and tabs".to_owned()
            }
            Self::Id(id) if !is_id(id) => {
                "`id` must be a string, an integer of magnitude below 2^53, or null".to_owned()
            }
            Self::Meta(meta) if !meta.is_object() && !meta.is_null() => {
                "`meta` must be an object or null".to_owned()
            }
            _ => return Ok(()),
        })
    }
}

/// Serializes JSON with configurable escapes, key order and whitespace.
#[derive(Default)]
pub(super) struct JsonFormatter<'v> {
    pub escapes: Option<Escapes>,
    pub rotation: Option<usize>,
    pub space: &'v str,
}

impl JsonFormatter<'_> {
    pub fn format_value(&self, value: &Value) -> String {
        let (open, mut parts, close): (_, Vec<_>, _) = match value {
            Value::Array(items) => ("[", items.iter().map(|item| self.format_value(item)).collect(), "]"),
            Value::Object(members) => {
                let member = |(key, member_value): (&String, _)| {
                    [&self.format_string(key), ":", &self.format_value(member_value)].concat()
                };
                ("{", members.iter().map(member).collect(), "}")
            }
            Value::String(text) => return self.format_string(text),
            scalar => return self.pad_token(&scalar.to_string()),
        };
        if let Some(rotation) = self.rotation.filter(|_| value.is_object() && !parts.is_empty()) {
            let count = parts.len();
            parts.reverse();
            parts.rotate_left(rotation % count);
        }
        self.pad_token(&[open, &parts.join(","), close].concat())
    }

    fn pad_token(&self, text: &str) -> String {
        [self.space, text, self.space].concat()
    }

    fn format_string(&self, text: &str) -> String {
        let plain = || Value::from(text).to_string();
        let escape_non_ascii = |character: char| {
            if character <= '~' { character.to_string() } else { encode_unicode_escapes(character) }
        };
        self.pad_token(&match self.escapes {
            None => plain(),
            Some(Escapes::Slashes) => plain().replace('/', "\\/"),
            Some(Escapes::NonAscii) => plain().chars().map(escape_non_ascii).collect(),
            Some(Escapes::Everything) => {
                format!("\"{}\"", text.chars().map(encode_unicode_escapes).collect::<String>())
            }
        })
    }
}

/// Returns a transform that applies `variations` to each outgoing message.
pub(super) fn build_output_transform(variations: Vec<Variation>) -> OutputTransform {
    let mut coalesced_id = COALESCED_ID_BASE;
    Box::new(move |outgoing| {
        let [line] = &outgoing.lines[..] else { return outgoing };
        let Ok(message) = serde_json::from_slice(line) else { return outgoing };
        let lines = build_lines(message, &variations, &mut coalesced_id);
        let cuts = compute_split_offsets(&(lines.join("\n") + "\n"), &variations);
        Outgoing {
            prefix_line_count: lines.len() - 1,
            lines: lines.into_iter().map(Into::into).collect(),
            split_offsets: cuts,
            ..outgoing
        }
    })
}

/// Returns the lines to write for `message`. The last line is the message itself.
fn build_lines(mut message: Value, variations: &[Variation], coalesced_id: &mut u64) -> Vec<String> {
    const PLACEHOLDER: &str = "acp-conform/padding";
    let is_request = message.get("method").and(message.get("id")).is_some();
    let body = if message.get("method").is_some() { "params" } else { "result" };
    let has_body = message[body].is_object();
    let mut formatter = JsonFormatter::default();
    let mut lines = Vec::new();
    let mut line_suffix = "";
    let mut padding = None;
    for variation in variations {
        match variation {
            Variation::Coalesced(count) if is_request => lines.extend((0..*count).map(|_| {
                *coalesced_id += 1;
                json!({"jsonrpc": "2.0", "id": coalesced_id, "method": PING_METHOD, "params": {}}).to_string()
            })),
            Variation::Notifications(count) => {
                let unknown = json!({"jsonrpc": "2.0", "method": "_acp-conform/unknown", "params": {}});
                lines.extend((0..*count).map(|_| unknown.to_string()));
            }
            Variation::BlankLines(count) => lines.extend((0..*count).map(|_| String::new())),
            Variation::Large(bytes, padding_kind) if has_body && message["method"] != method::SESSION_NEW => {
                padding = Some((*bytes, *padding_kind));
            }
            Variation::Id(id) if is_request => message["id"] = id.clone(),
            Variation::Meta(meta) if has_body => message[body]["_meta"] = meta.clone(),
            Variation::Escapes(escapes) => formatter.escapes = Some(*escapes),
            Variation::KeyOrder(rotation) => formatter.rotation = Some(usize::from(*rotation)),
            Variation::Space(space) => formatter.space = space,
            Variation::Crlf => line_suffix = "\r",
            _ => {}
        }
    }
    // Padding is inserted last, since escaping it would make the line six times the requested length.
    lines.push(match padding {
        None => formatter.format_value(&message),
        Some((bytes, Padding::Space)) => {
            formatter.format_value(&message).replacen(':', &(" ".repeat(bytes) + ":"), 1)
        }
        Some((bytes, Padding::Meta)) => {
            message[body]["_meta"][PLACEHOLDER] = json!("");
            let member = |text: &str| [&formatter.format_string(PLACEHOLDER), ":", text].concat();
            let filled = member(&format!("\"{}\"", "x".repeat(bytes)));
            formatter.format_value(&message).replacen(&member(&formatter.format_string("")), &filled, 1)
        }
    });
    for line in &mut lines {
        line.push_str(line_suffix);
    }
    lines
}

fn compute_split_offsets(text: &str, variations: &[Variation]) -> Vec<usize> {
    let to_offset = |split_point: &SplitPoint| match *split_point {
        SplitPoint::At(fraction) => Some(text.len() * usize::from(fraction) / 256),
        SplitPoint::BeforeNewline => Some(text.len() - 1),
        SplitPoint::InCharacter(number) => {
            let continuation_offsets: Vec<_> =
                (0..text.len()).filter(|&offset| !text.is_char_boundary(offset)).collect();
            continuation_offsets.get(usize::from(number).checked_rem(continuation_offsets.len())?).copied()
        }
    };
    let split_points = variations.iter().flat_map(|variation| {
        if let Variation::Split(split_points) = variation { &split_points[..] } else { &[] }
    });
    let mut offsets: Vec<_> = split_points.filter_map(to_offset).map(|offset| offset.max(1)).collect();
    offsets.sort_unstable();
    offsets.dedup();
    offsets
}

#[cfg(test)]
mod tests {
    use proptest::strategy::ValueTree;

    use super::*;
    use crate::fuzz::{Case, generate_case_tree};

    #[test]
    fn variations_preserve_the_message_in_the_last_line() {
        let request = json!({"jsonrpc": "2.0", "id": 1, "method": "session/prompt", "params": {"a": ["é/\"🦀", 1, {}]}});
        for index in 0..400 {
            let Case::Legal(legal) = generate_case_tree(1, index).current() else { continue };
            let Outgoing { lines, prefix_line_count: lead, split_offsets: cuts, .. } =
                build_output_transform(legal.variations.clone())(Outgoing::from(&request));
            let mut parsed: Value = serde_json::from_slice(&lines[lead]).unwrap();
            parsed["params"].as_object_mut().unwrap().remove("_meta");
            parsed["id"] = json!(1);
            assert_eq!(parsed, request, "{legal:?}");

            let bytes: usize = lines.iter().map(|line| line.len() + 1).sum();
            assert!(cuts.is_sorted() && cuts.iter().all(|cut| (1..bytes).contains(cut)), "{legal:?}");
            let padding = legal.variations.iter().filter_map(|variation| {
                if let Variation::Large(bytes, _) = variation { Some(*bytes) } else { None }
            });
            assert!(bytes > padding.min().unwrap_or(0), "{legal:?}");
        }
    }

    #[test]
    fn formatter_applies_escapes_key_order_and_whitespace() {
        let value = json!({"a": "/é", "b": [1]});
        let format_value =
            |escapes, rotation, space| JsonFormatter { escapes, rotation, space }.format_value(&value);
        assert_eq!(format_value(Some(Escapes::Slashes), Some(0), ""), r#"{"b":[1],"a":"\/é"}"#);
        assert_eq!(format_value(Some(Escapes::NonAscii), None, ""), r#"{"a":"/\u00e9","b":[1]}"#);
        assert_eq!(
            format_value(Some(Escapes::Everything), None, " "),
            r#" { "\u0061" : "\u002f\u00e9" , "\u0062" : [ 1 ] } "#
        );
    }
}
