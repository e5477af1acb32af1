//! Masks a secret that an agent streams in several chunks, none of which contains all of it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use base64::prelude::{BASE64_STANDARD, Engine};
use foldhash::HashMap;
use memchr::memmem;

use super::lexer::{Lexer, TokenKind, decode_string, find_string_end, relocate_edits};
use super::mask::{Edit, MIN_SECRET_LENGTH, Secrets, apply_edits, format_placeholder};
use super::matcher::Match;
use super::scope::Scope;
use super::{HIDDEN, Mask};

/// Past this many streams with a partial match, all are forgotten, which bounds the memory.
const MAX_OPEN_STREAMS: usize = 4096;

/// The end of a payload that is searched for the start of a secret, so that a huge one is not copied.
const MAX_TAIL_BYTES: usize = 1 << 20;

static CHUNK_MARKERS: LazyLock<AhoCorasick> =
    LazyLock::new(|| AhoCorasick::new(["_chunk\"", "\"terminal_output"]).expect("the markers are short"));

static PAYLOAD_KEYS: LazyLock<AhoCorasick> =
    LazyLock::new(|| AhoCorasick::new(["\"text\"", "\"data\""]).expect("the keys are short"));

/// The streamed string of one frame.
struct Payload {
    /// The string's content in the frame.
    content: Range<usize>,
    is_base64: bool,
}

/// A written chunk whose end may be part of a secret.
struct OpenChunk<T> {
    handle: T,
    line: Vec<u8>,
    payload: Payload,
    /// The offsets in the decoded payload of the part that is in its stream's `tail`.
    tail_range: Range<usize>,
    edits: Vec<Edit>,
}

struct OpenStream<T> {
    /// The end of the stream's text, from the earliest byte that may start a secret.
    tail: Vec<u8>,
    chunks: Vec<OpenChunk<T>>,
}

/// A line in which part of a secret has been masked.
pub(crate) struct Rewrite<T> {
    pub handle: T,
    pub old_line: Vec<u8>,
    pub new_line: Vec<u8>,
}

/// Joins the chunks of each stream of a connection. `T` identifies where a line has been written.
///
/// No line is held back. When a chunk completes a secret, the earlier chunks are returned for rewriting.
pub(crate) struct ChunkJoiner<T> {
    mask: Mask,
    lexer: Lexer,
    /// The key of the last line's stream: its session, kind of update, and tool call or terminal.
    stream_key: Vec<u8>,
    streams: HashMap<Vec<u8>, OpenStream<T>>,
}

impl<T: Clone> ChunkJoiner<T> {
    pub fn new(mask: Mask) -> Self {
        Self { mask, lexer: Lexer::default(), stream_key: Vec::new(), streams: HashMap::default() }
    }

    /// Takes a line that is about to be written. If it completes a secret, returns each line with a part of that.
    /// This line comes last, and is the only one that can grow.
    pub fn add_line(&mut self, line: &[u8], handle: T) -> Vec<Rewrite<T>> {
        let secrets = self.mask.read_secrets();
        if secrets.values.is_empty() || self.streams.is_empty() && !may_start_secret(&secrets, line) {
            return Vec::new();
        }
        let Some(payload) = find_payload(&mut self.lexer, line, &mut self.stream_key) else {
            return Vec::new();
        };
        let Some(text) = payload.decode(line).filter(|text| !text.is_empty()) else { return Vec::new() };
        let stream = if self.streams.is_empty() { None } else { self.streams.remove(&self.stream_key) };
        if stream.is_none() && secrets.find_partial_match(&text).is_none() {
            return Vec::new();
        }

        let mut stream = stream.unwrap_or(OpenStream { tail: Vec::new(), chunks: Vec::new() });
        let boundary = stream.tail.len();
        stream.tail.extend_from_slice(&text);
        let tail_range = 0..text.len();
        stream.chunks.push(OpenChunk { handle, line: line.to_vec(), payload, tail_range, edits: Vec::new() });
        let mut rewrites = Vec::new();
        let matches = if boundary == 0 { Vec::new() } else { secrets.find_matches(&stream.tail) };
        if let Some(found) =
            matches.iter().find(|found| found.range.start < boundary && found.range.end > boundary)
        {
            rewrites = stream.mask_match(found);
            stream.discard_prefix(found.range.end);
        }
        if let Some(start) = secrets.find_partial_match(&stream.tail) {
            stream.discard_prefix(start);
            if self.streams.len() == MAX_OPEN_STREAMS {
                self.streams.clear();
            }
            self.streams.insert(self.stream_key.clone(), stream);
        }
        rewrites
    }
}

impl<T: Clone> OpenStream<T> {
    /// Spreads the placeholder over the chunks of the match, so that none becomes empty and they join to it.
    fn mask_match(&mut self, found: &Match) -> Vec<Rewrite<T>> {
        let placeholder = format_placeholder(found.secret_index);
        // In more chunks than the placeholder has characters, its hyphen is repeated.
        let hyphen_index = HIDDEN.len() - 1;
        let mut rewrites = Vec::new();
        let mut chunk_start = 0;
        for chunk in &mut self.chunks {
            let chunk_end = chunk_start + chunk.tail_range.len();
            if chunk_end > found.range.start {
                let index = rewrites.len();
                let replacement = if chunk_end >= found.range.end {
                    &placeholder[index.min(hyphen_index + 1)..]
                } else {
                    &placeholder[index.min(hyphen_index)..][..1]
                };
                let to_payload_offset = |offset: usize| {
                    chunk.tail_range.start + offset.clamp(chunk_start, chunk_end) - chunk_start
                };
                let range = to_payload_offset(found.range.start)..to_payload_offset(found.range.end);
                let old_line = chunk.payload.edit_line(&chunk.line, chunk.edits.clone());
                chunk.edits.push(Edit { range, replacement: replacement.to_owned() });
                let new_line = chunk.payload.edit_line(&chunk.line, chunk.edits.clone());
                rewrites.push(Rewrite { handle: chunk.handle.clone(), old_line, new_line });
            }
            chunk_start = chunk_end;
        }
        rewrites
    }

    fn discard_prefix(&mut self, mut length: usize) {
        self.tail.drain(..length);
        self.chunks.retain_mut(|chunk| {
            let discarded_length = length.min(chunk.tail_range.len());
            chunk.tail_range.start += discarded_length;
            length -= discarded_length;
            !chunk.tail_range.is_empty()
        });
    }
}

impl Payload {
    fn decode<'l>(&self, line: &'l [u8]) -> Option<Cow<'l, [u8]>> {
        let text = decode_string(&line[self.content.clone()]);
        if self.is_base64 { BASE64_STANDARD.decode(text).ok().map(Cow::Owned) } else { Some(text) }
    }

    /// Applies `edits`, whose ranges are offsets in the decoded payload.
    fn edit_line(&self, line: &[u8], mut edits: Vec<Edit>) -> Vec<u8> {
        if self.is_base64 && !edits.is_empty() {
            let replacement =
                BASE64_STANDARD.encode(apply_edits(&self.decode(line).unwrap_or_default(), &edits));
            edits = vec![Edit { range: self.content.clone(), replacement }];
        } else {
            relocate_edits(line, &self.content, &mut edits);
        }
        apply_edits(line, &edits).into_owned()
    }
}

/// Whether a payload in `line` may end with the start of a secret. Most lines are not lexed, because of this test.
fn may_start_secret(secrets: &Secrets, line: &[u8]) -> bool {
    PAYLOAD_KEYS.find_iter(line).any(|key| {
        let value = line[key.end()..].trim_ascii_start().strip_prefix(b":").map(<[u8]>::trim_ascii_start);
        let Some([b'"', rest @ ..]) = value else { return false };
        let content = &rest[..find_string_end(rest, 0)];
        let tail = &content[content.len().saturating_sub(MAX_TAIL_BYTES)..];
        // The value of `data` may be in base64.
        &line[key.range()] == b"\"data\"" || secrets.find_partial_match(&decode_string(tail)).is_some()
    })
}

/// Finds the streamed string if `line` is a chunk, and sets `stream_key` to identify its stream.
fn find_payload(lexer: &mut Lexer, line: &[u8], stream_key: &mut Vec<u8>) -> Option<Payload> {
    if !CHUNK_MARKERS.is_match(line) {
        return None;
    }
    lexer.lex_line(line, Scope::Envelope);
    let mut ids: [&[u8]; 3] = [b""; 3];
    let mut payloads = [None, None, None];
    for token in lexer.tokens.iter().filter(|token| token.kind == TokenKind::String) {
        let content = token.range.clone();
        match (token.scope, &line[token.key.clone()]) {
            (Scope::Identifier, b"sessionUpdate") => ids[0] = &line[content],
            (Scope::Identifier, b"sessionId") if token.depth == 2 => ids[1] = &line[content],
            (Scope::Identifier, b"toolCallId" | b"terminalId") => ids[2] = &line[content],
            (Scope::Protocol, b"text") => payloads[0] = Some(Payload { content, is_base64: false }),
            (Scope::Base64, b"data") => payloads[1] = Some(Payload { content, is_base64: true }),
            (Scope::TerminalMeta, b"data") => payloads[2] = Some(Payload { content, is_base64: false }),
            _ => {}
        }
    }
    stream_key.clear();
    for id in ids {
        stream_key.extend_from_slice(id);
        stream_key.push(b'"');
    }
    let [text, terminal_data, extension_data] = payloads;
    match ids[0] {
        b"terminal_output_chunk" => terminal_data,
        kind if kind.ends_with(b"_chunk") => text,
        _ => extension_data,
    }
}

/// Masks the start of a chunk's text if it ends a secret, its end if it starts one, and all if it is inside one.
pub(super) fn mask_fragments<'l>(secrets: &Secrets, line: &'l [u8]) -> Cow<'l, [u8]> {
    let payload = find_payload(&mut Lexer::default(), line, &mut Vec::new());
    let Some((payload, text)) = payload.as_ref().and_then(|payload| Some((payload, payload.decode(line)?)))
    else {
        return line.into();
    };
    let mut head_length = 0;
    let mut tail_length = 0;
    for secret in secrets.values.keys().map(String::as_bytes) {
        if text.len() >= MIN_SECRET_LENGTH && memmem::find(secret, &text).is_some() {
            head_length = text.len();
        }
        for length in MIN_SECRET_LENGTH..secret.len().min(text.len() + 1) {
            if text.starts_with(&secret[secret.len() - length..]) {
                head_length = head_length.max(length);
            }
            if text.ends_with(&secret[..length]) {
                tail_length = tail_length.max(length);
            }
        }
    }
    let ranges = [0..head_length, (text.len() - tail_length).max(head_length)..text.len()];
    let edits: Vec<_> = (ranges.into_iter().filter(|range| !range.is_empty()))
        .map(|range| Edit { range, replacement: HIDDEN.to_owned() })
        .collect();
    if edits.is_empty() { line.into() } else { payload.edit_line(line, edits).into() }
}
