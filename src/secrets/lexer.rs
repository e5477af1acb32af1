//! Locates the values in a line of JSON without parsing it, so that every other byte can stay as it is.
//!
//! It accepts what the judge accepts: text around a message, a message over several lines or cut off,
//! invalid UTF-8 and lone surrogates.

use std::borrow::Cow;
use std::ops::Range;

use memchr::{memchr, memchr2, memmem};

use super::mask::Edit;
use super::scope::Scope;

/// Deeper nesting is treated as plain text.
const MAX_DEPTH: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TokenKind {
    /// The content of a string that is no key.
    String,
    /// A number, `true`, `false` or `null`.
    Literal,
    /// Text that is not JSON.
    Text,
}

pub(super) struct Token {
    pub kind: TokenKind,
    pub range: Range<usize>,
    pub scope: Scope,
    /// The key of the value, or of its array. Empty if it is on an earlier line.
    pub key: Range<usize>,
    /// How many objects enclose it.
    pub depth: usize,
    /// Equal for the tokens of one object or array.
    pub container_id: usize,
    /// Whether its object is an item of an array.
    pub is_in_item: bool,
}

struct Container {
    id: usize,
    scope: Scope,
    is_object: bool,
    is_item: bool,
    depth: usize,
    /// The key and scope of the current member.
    key: Range<usize>,
    member_scope: Scope,
}

/// The lexer of one stream. It keeps the containers that a line leaves open.
#[derive(Default)]
pub(super) struct Lexer {
    containers: Vec<Container>,
    container_count: usize,
    /// The values of the last line.
    pub tokens: Vec<Token>,
}

impl Lexer {
    pub fn is_inside_message(&self) -> bool {
        !self.containers.is_empty()
    }

    pub fn lex_line(&mut self, line: &[u8], root: Scope) {
        self.tokens.clear();
        if line.starts_with(b"{\"") {
            self.containers.clear();
        }
        for container in &mut self.containers {
            container.key = 0..0;
        }
        let mut offset = 0;
        while offset < line.len() {
            offset = if self.is_inside_message() {
                self.lex_token(line, offset)
            } else {
                self.lex_text(line, offset, root)
            };
        }
    }

    /// Consumes the text up to the next object, and opens that. Returns the next offset.
    fn lex_text(&mut self, line: &[u8], offset: usize, root: Scope) -> usize {
        let starts_object = |index: &usize| matches!(line[index + 1..].trim_ascii_start(), [] | [b'"', ..]);
        let start = match line[offset] {
            b'{' if starts_object(&offset) => Some(offset),
            _ => memmem::find_iter(&line[offset..], b"{").map(|index| offset + index).find(starts_object),
        };
        let end = start.unwrap_or(line.len());
        if end > offset {
            self.push_token(TokenKind::Text, offset..end);
        }
        if start.is_some() {
            self.open_container(true, root);
        }
        end + 1
    }

    /// Consumes one token inside a container. Returns the next offset.
    fn lex_token(&mut self, line: &[u8], offset: usize) -> usize {
        match line[offset] {
            b',' | b':' | b' ' | b'\t' | b'\r' | b'\n' => {}
            b'{' | b'[' if self.containers.len() < MAX_DEPTH => {
                self.open_container(line[offset] == b'{', Scope::FreeForm)
            }
            b'}' | b']' => _ = self.containers.pop(),
            b'"' => {
                let content = offset + 1..find_string_end(line, offset + 1);
                let end = line.len().min(content.end + 1);
                match self.containers.last_mut() {
                    Some(object) if object.is_object && line[end..].trim_ascii_start().starts_with(b":") => {
                        object.member_scope = object.scope.enter_member(&line[content.clone()]);
                        object.key = content;
                    }
                    _ => self.push_token(TokenKind::String, content),
                }
                return end;
            }
            _ => {
                let length = line[offset..].iter().take_while(|byte| !b",]} \t\r".contains(byte)).count();
                if is_literal(&line[offset..offset + length]) {
                    self.push_token(TokenKind::Literal, offset..offset + length);
                    return offset + length;
                }
                self.containers.clear();
                return offset;
            }
        }
        offset + 1
    }

    fn open_container(&mut self, is_object: bool, root: Scope) {
        let parent = self.containers.last();
        let scope = parent.map_or(root, |parent| parent.member_scope);
        self.container_count += 1;
        self.containers.push(Container {
            id: self.container_count,
            scope,
            is_object,
            is_item: parent.is_some_and(|parent| !parent.is_object),
            depth: parent.map_or(0, |parent| parent.depth) + usize::from(is_object),
            key: parent.map_or(0..0, |parent| parent.key.clone()),
            member_scope: scope,
        });
    }

    fn push_token(&mut self, kind: TokenKind, range: Range<usize>) {
        let container = self.containers.last();
        self.tokens.push(Token {
            kind,
            range,
            scope: container.map_or(Scope::FreeForm, |container| container.member_scope),
            key: container.map_or(0..0, |container| container.key.clone()),
            depth: container.map_or(0, |container| container.depth),
            container_id: container.map_or(0, |container| container.id),
            is_in_item: container.is_some_and(|container| container.is_item),
        });
    }
}

fn is_literal(word: &[u8]) -> bool {
    match word {
        b"true" | b"false" | b"null" => true,
        [b'-' | b'0'..=b'9', ..] => word.iter().all(|byte| byte.is_ascii_digit() || b"+-.eE".contains(byte)),
        _ => false,
    }
}

/// The index of the quote that closes the string whose content starts at `offset`, or the length of `line`.
pub(super) fn find_string_end(line: &[u8], mut offset: usize) -> usize {
    while let Some(index) = line.get(offset..).and_then(|rest| memchr2(b'"', b'\\', rest)) {
        if line[offset + index] == b'"' {
            return offset + index;
        }
        offset += index + 2;
    }
    line.len()
}

/// The length of the escape at the start of `raw`, and its character. `None` if there is no valid one.
fn decode_escape(raw: &[u8]) -> Option<(usize, char)> {
    let parse_unit = |offset: usize| {
        let digits = raw.get(offset..offset + 6)?.strip_prefix(b"\\u")?;
        u16::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()
    };
    let character = match raw.strip_prefix(b"\\")?.first()? {
        b'u' => {
            let units = [parse_unit(0)?, parse_unit(6).unwrap_or(0)];
            let character = char::decode_utf16(units).next()?.unwrap_or(char::REPLACEMENT_CHARACTER);
            return Some((6 * character.len_utf16(), character));
        }
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        b'b' => '\u{8}',
        b'f' => '\u{c}',
        byte @ (b'"' | b'\\' | b'/') => char::from(*byte),
        _ => return None,
    };
    Some((2, character))
}

/// The text of a string's content. An invalid escape stays as it is.
pub(super) fn decode_string(raw: &[u8]) -> Cow<'_, [u8]> {
    if memchr(b'\\', raw).is_none() {
        return raw.into();
    }
    let mut text = Vec::with_capacity(raw.len());
    let mut rest = raw;
    while let Some(index) = memchr(b'\\', rest) {
        let (length, character) = decode_escape(&rest[index..]).unwrap_or((1, '\\'));
        text.extend_from_slice(&rest[..index]);
        text.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        rest = &rest[index + length..];
    }
    text.extend_from_slice(rest);
    text.into()
}

/// Converts the ranges of `edits` from offsets in the decoded string at `content` to offsets in `line`.
pub(super) fn relocate_edits(line: &[u8], content: &Range<usize>, edits: &mut [Edit]) {
    let mut raw_offset = content.start;
    let mut decoded_offset = 0;
    for edit in edits {
        for offset in [&mut edit.range.start, &mut edit.range.end] {
            while decoded_offset < *offset {
                let escape = decode_escape(&line[raw_offset..content.end]);
                raw_offset += escape.map_or(1, |(length, _)| length);
                decoded_offset += escape.map_or(1, |(_, character)| character.len_utf8());
            }
            *offset = raw_offset;
        }
    }
}
