//! Parses the case files into events. It does not depend on how the events are judged.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;
use std::sync::LazyLock;
use std::{fmt, fs};

use acp_conform::judge::rules;
use acp_conform::transcript::{EventKind, Line, Note, Party};
use serde_json::{Map, Value, json};

const CASE_DIRECTORY: &str = "tests/frames";
const PREAMBLE_FILE: &str = "preambles.frames";

type ParseResult<T> = Result<T, Box<dyn std::error::Error>>;
type Preambles = HashMap<String, Vec<EventKind>>;

/// A sequence of events and the expected result of judging it.
#[derive(Default)]
pub struct FrameCase {
    location: String,
    name: String,
    pub oddity: Option<u32>,
    pub expected_violations: BTreeSet<&'static str>,
    /// Pairs of a rule id and a subset of the fields of one expected finding.
    pub expected_findings: Vec<(&'static str, Map<String, Value>)>,
    pub expected_passes: BTreeSet<&'static str>,
    pub expected_unexercised: BTreeSet<&'static str>,
    pub events: Vec<EventKind>,
    /// The delay in milliseconds before an event, by event index.
    pub delays_ms: HashMap<usize, u64>,
}

impl fmt::Display for FrameCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.location, self.name)
    }
}

/// Loads the cases of every file. Panics with the file and line number on a parse error.
pub fn load_all() -> &'static [FrameCase] {
    static ALL: LazyLock<Vec<FrameCase>> = LazyLock::new(|| {
        let directory = Path::new(env!("CARGO_MANIFEST_DIR")).join(CASE_DIRECTORY);
        let names =
            fs::read_dir(&directory).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name.ends_with(".frames")).collect();
        names.sort_by_key(|name| (name != PREAMBLE_FILE, name.clone()));
        let mut preambles = Preambles::new();
        let read_file = |name| fs::read_to_string(directory.join(name)).unwrap();
        names.iter().flat_map(|name| parse_cases(name, &read_file(name), &mut preambles)).collect()
    });
    &ALL
}

fn parse_cases(file: &str, text: &str, preambles: &mut Preambles) -> Vec<FrameCase> {
    let lines = text.lines().zip(1..).filter(|(line, _)| !line.is_empty() && !line.trim().starts_with("//"));
    let lines: Vec<_> = lines.collect();
    let mut cases = Vec::new();
    for block in lines.chunk_by(|_, (next, _)| next.starts_with(' ')) {
        let location = |number| format!("{CASE_DIRECTORY}/{file}:{number}");
        let (header, start) = block[0];
        let (keyword, name) = split_first_word(header);
        let mut case = FrameCase { location: location(start), name: name.to_owned(), ..FrameCase::default() };
        for &(line, number) in &block[1..] {
            case.parse_line(line, preambles).unwrap_or_else(|error| panic!("{}: {error}", location(number)));
        }
        assert!(!case.events.is_empty(), "{case}: the case has no frames");
        match keyword {
            "case" => cases.push(case),
            "preamble" => {
                let earlier = preambles.insert(case.name, case.events);
                assert!(earlier.is_none(), "{}: duplicate preamble name", case.location);
            }
            _ => panic!("{}: expected `case` or `preamble`", case.location),
        }
    }
    cases
}

impl FrameCase {
    fn parse_line(&mut self, line: &str, preambles: &Preambles) -> ParseResult<()> {
        let (keyword, rest) = split_first_word(line);
        match keyword {
            "oddity" => self.oddity = Some(rest.parse()?),
            "breaks" => self.expected_violations.extend(parse_rule_ids(rest)?),
            "finds" => {
                let (id, fields) = split_first_word(rest);
                let rule = parse_rule_id(id)?;
                self.expected_violations.insert(rule);
                self.expected_findings.push((rule, serde_json::from_str(fields)?));
            }
            "holds" => self.expected_passes.extend(parse_rule_ids(rest)?),
            "skips" => self.expected_unexercised.extend(parse_rule_ids(rest)?),
            "wait" => _ = self.delays_ms.insert(self.events.len(), rest.parse()?),
            "given" => self.events.extend_from_slice(preambles.get(rest).ok_or("unknown preamble")?),
            "agent" => self.events.push(EventKind::Line(parse_frame(Party::Agent, rest)?)),
            "client" => self.events.push(EventKind::Line(parse_frame(Party::Client, rest)?)),
            "client!" => {
                self.events
                    .push(EventKind::Line(Line { off_contract: true, ..parse_frame(Party::Client, rest)? }));
            }
            "stderr" => self.events.push(EventKind::Stderr(unescape(rest)?.into())),
            "note" => self.events.push(EventKind::Note(parse_note(rest)?)),
            _ => return Err(format!("unknown keyword `{keyword}`").into()),
        }
        Ok(())
    }
}

fn parse_rule_id(id: &str) -> Result<&'static str, String> {
    rules::find(id).map(|rule| rule.id).ok_or(format!("unknown rule `{id}`"))
}

fn parse_rule_ids(list: &str) -> Result<Vec<&'static str>, String> {
    list.split_whitespace().map(parse_rule_id).collect()
}

fn parse_frame(from: Party, text: &str) -> ParseResult<Line> {
    let message = match split_first_word(text) {
        ("raw", bytes) => return Ok(Line::new(from, unescape(bytes)?)),
        ("cut", bytes) => return Ok(Line { unterminated: true, ..Line::new(from, unescape(bytes)?) }),
        (id, rest) if id.starts_with('#') => match split_first_word(rest) {
            ("error", error) => {
                json!({"jsonrpc": "2.0", "id": parse_json(&id[1..])?, "error": parse_json(error)?})
            }
            _ => json!({"jsonrpc": "2.0", "id": parse_json(&id[1..])?, "result": parse_json(rest)?}),
        },
        (head, rest) if head == "update" || head.starts_with("update@") => {
            let (kind, fields) = split_first_word(rest);
            let mut update = parse_json(fields)?;
            update["sessionUpdate"] = kind.into();
            let params = json!({"sessionId": head.strip_prefix("update@").unwrap_or("s"), "update": update});
            json!({"jsonrpc": "2.0", "method": "session/update", "params": params})
        }
        (method, rest) => match rest.strip_prefix('#').map(split_first_word) {
            Some((id, params)) => {
                json!({"jsonrpc": "2.0", "id": parse_json(id)?, "method": method, "params": parse_json(params)?})
            }
            None => json!({"jsonrpc": "2.0", "method": method, "params": parse_json(rest)?}),
        },
    };
    Ok(Line::new(from, message.to_string()))
}

fn parse_note(text: &str) -> ParseResult<Note> {
    let (kind, fields) = split_first_word(text);
    let mut note = if fields.is_empty() { json!({}) } else { parse_json(fields)? };
    note["from"] = kind.into();
    match serde_json::from_value(note)? {
        Note::Expectation { .. } | Note::Timeout { .. } => {
            Err("`expectation` and `timeout` notes bypass the rule's check; add a fault for that rule".into())
        }
        Note::Unknown => Err(format!("unknown note kind `{kind}`").into()),
        note => Ok(note),
    }
}

/// Expands `<FF>` to the byte 0xFF, and `<20*9>` to nine 0x20 bytes.
fn unescape(text: &str) -> ParseResult<Vec<u8>> {
    let mut segments = text.split('<');
    let mut bytes = segments.next().unwrap_or_default().as_bytes().to_vec();
    for segment in segments {
        let (escape, rest) = segment.split_once('>').ok_or("unclosed `<`; escape a literal `<` as <3C>")?;
        let (byte, count) = escape.split_once('*').unwrap_or((escape, "1"));
        bytes.extend([u8::from_str_radix(byte, 16)?].repeat(count.parse()?));
        bytes.extend(rest.as_bytes());
    }
    Ok(bytes)
}

fn parse_json(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(text)
}

/// Splits `text` into its first word and the remainder.
fn split_first_word(text: &str) -> (&str, &str) {
    let text = text.trim();
    text.split_once(' ').map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}
