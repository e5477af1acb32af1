//! Parses and writes the baseline file, which has one rule per line. Unedited lines are preserved verbatim.

use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use crate::judge::Rule;
use crate::util::input_file;
use crate::util::input_file::{InputError, Source};

const MAX_FILE_MIB: u64 = 1;
const HEADER: &str = "\
# The rules that this agent is known to fail and to pass. `acp-conform run --baseline FILE --bless`
# updates them and keeps comments, so give each failure its reason after a #.
";

/// The expected status of a rule.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ExpectedStatus {
    Failed,
    Passed,
    /// Any status is accepted.
    Varies,
}

const STATUS_KEYWORDS: [(&str, ExpectedStatus); 3] = [
    ("failed", ExpectedStatus::Failed),
    ("passed", ExpectedStatus::Passed),
    ("varies", ExpectedStatus::Varies),
];

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub rule: &'static Rule,
    pub expected: ExpectedStatus,
    /// The scenarios that produce the status. They determine whether a partial run covers the entry.
    pub evidence_scenarios: Vec<String>,
    /// The keys of the known causes. An entry without any accepts every cause.
    pub causes: BTreeSet<String>,
    pub comment: Option<String>,
}

impl Entry {
    pub fn accepts_cause(&self, key: &str) -> bool {
        self.causes.is_empty() || self.causes.contains(key)
    }
}

struct Line {
    text: String,
    entry: Option<Entry>,
}

/// The rules that an agent is known to fail and to pass. `Display` produces the file's text.
pub struct Baseline {
    lines: Vec<Line>,
    newline: &'static str,
}

impl Default for Baseline {
    fn default() -> Self {
        let lines = HEADER.lines().chain([""]).map(|text| Line { text: text.to_owned(), entry: None });
        Self { lines: lines.collect(), newline: "\n" }
    }
}

impl Baseline {
    pub fn read_file(path: &Path) -> Result<Self, InputError> {
        let source = Source::read("baseline", path, MAX_FILE_MIB)?;
        let newline = if source.text.contains("\r\n") { "\r\n" } else { "\n" };
        let mut baseline = Self { lines: Vec::new(), newline };
        // Treat a lone CR as a line ending, or a comment would include the entries after it.
        for (text, line_number) in source.text.replace("\r\n", "\n").split_terminator(['\n', '\r']).zip(1..) {
            let entry = parse_entry(text).map_err(|cause| source.build_line_error(line_number, cause))?;
            if let Some(Entry { rule, .. }) = &entry
                && let Some(first_index) = baseline.find_line_index(rule.id)
            {
                return Err(source.build_line_error(
                    line_number,
                    format!("`{}` is a duplicate of the entry on line {}", rule.id, first_index + 1),
                ));
            }
            baseline.lines.push(Line { text: text.to_owned(), entry });
        }
        Ok(baseline)
    }

    fn find_line_index(&self, rule: &str) -> Option<usize> {
        self.lines.iter().position(|line| line.entry.as_ref().is_some_and(|entry| entry.rule.id == rule))
    }

    pub(super) fn find_entry(&self, rule: &str) -> Option<&Entry> {
        self.lines[self.find_line_index(rule)?].entry.as_ref()
    }

    /// Sets the entry for `rule`, and keeps its comment. Returns whether the entry changed.
    pub(super) fn set_entry(
        &mut self,
        rule: &'static Rule,
        expected: ExpectedStatus,
        evidence_scenarios: Vec<String>,
        causes: BTreeSet<String>,
    ) -> bool {
        let old = self.find_entry(rule.id);
        if old.is_some_and(|old| {
            old.expected == expected && old.evidence_scenarios == evidence_scenarios && old.causes == causes
        }) {
            return false;
        }
        let entry = Entry {
            rule,
            expected,
            evidence_scenarios,
            causes,
            comment: old.and_then(|old| old.comment.clone()),
        };
        let line = Line { text: entry.to_string(), entry: Some(entry) };
        match self.find_line_index(rule.id) {
            Some(index) => self.lines[index] = line,
            None if expected == ExpectedStatus::Failed => {
                self.lines.insert(self.find_failure_insertion_index(), line)
            }
            None => self.lines.push(line),
        }
        true
    }

    /// Removes the entry for `rule`. A line with a comment is commented out instead, to preserve the comment.
    pub(super) fn remove_entry(&mut self, rule: &str) {
        let Some(index) = self.find_line_index(rule) else { return };
        let Line { text, entry } = self.lines.remove(index);
        if entry.is_some_and(|entry| entry.comment.is_some()) {
            self.lines.insert(index, Line { text: format!("# {text}"), entry: None });
        }
    }

    /// Returns the index at which to insert a `failed` entry, so that failures are grouped at the top.
    fn find_failure_insertion_index(&self) -> usize {
        let is_pass =
            |line: &Line| line.entry.as_ref().is_some_and(|entry| entry.expected == ExpectedStatus::Passed);
        let Some(first_pass) = self.lines.iter().position(is_pass) else { return self.lines.len() };
        // Do not separate an entry from the comments directly above it.
        let is_comment = |line: &&Line| line.text.trim_start().starts_with('#');
        first_pass - self.lines[..first_pass].iter().rev().take_while(is_comment).count()
    }
}

/// `[failed|passed|varies] RULE [in SCENARIO…] [causes KEY…] [# COMMENT]`
fn parse_entry(line: &str) -> Result<Option<Entry>, String> {
    let (text, comment) =
        line.split_once('#').map_or((line, None), |(text, comment)| (text, Some(comment.trim())));
    let words: Vec<_> = text.split_whitespace().collect();
    let (expected, id, rest) = match &words[..] {
        [] => return Ok(None),
        [word, rest @ ..] if !word.contains('.') => {
            let Some((_, expected)) = STATUS_KEYWORDS.into_iter().find(|(known, _)| known == word) else {
                let hint = input_file::format_suggestion(word, STATUS_KEYWORDS.map(|(known, _)| known));
                return Err(format!(
                    "the line starts with `{word}`: expected `failed`, `passed`, `varies` or a rule id{hint}"
                ));
            };
            let (id, rest) = rest.split_first().ok_or(format!("`{word}` needs a rule's id after it"))?;
            (expected, id, rest)
        }
        [id, rest @ ..] => (ExpectedStatus::Failed, id, rest),
    };
    let rule = crate::judge::rules::require(id)?;
    let causes_index = rest.iter().position(|word| *word == "causes").unwrap_or(rest.len());
    let (scenario_words, cause_words) = rest.split_at(causes_index);
    let causes = match cause_words {
        [] => BTreeSet::new(),
        _ if expected == ExpectedStatus::Passed => {
            return Err("a `passed` entry cannot have `causes`".to_owned());
        }
        [_] => return Err("`causes` needs at least one key after it".to_owned()),
        [_, keys @ ..] => keys.iter().map(|&key| key.to_owned()).collect(),
    };
    let evidence_scenarios = match scenario_words {
        [] => Vec::new(),
        ["in", names @ ..] if !names.is_empty() && names.iter().all(|name| is_valid_scenario_name(name)) => {
            names.iter().map(|&name| name.to_owned()).collect()
        }
        _ => {
            return Err("only `in SCENARIO…` and `causes KEY…` may follow the rule; put a # before a reason"
                .to_owned());
        }
    };
    Ok(Some(Entry {
        rule,
        expected,
        evidence_scenarios,
        causes,
        comment: comment.filter(|comment| !comment.is_empty()).map(str::to_owned),
    }))
}

/// Whether `name` can be stored in an entry, and can be distinguished from a comment that lacks its `#`.
pub(super) fn is_valid_scenario_name(name: &str) -> bool {
    name.contains("::")
        && !name.contains(|character: char| {
            character.is_whitespace() || character.is_control() || character == '#'
        })
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = STATUS_KEYWORDS
            .into_iter()
            .find(|(_, expected)| *expected == self.expected)
            .map_or("", |(word, _)| word);
        write!(f, "{word} {}", self.rule.id)?;
        if !self.evidence_scenarios.is_empty() {
            write!(f, " in {}", self.evidence_scenarios.join(" "))?;
        }
        if !self.causes.is_empty() {
            write!(f, " causes")?;
        }
        for key in &self.causes {
            write!(f, " {key}")?;
        }
        if let Some(comment) = &self.comment {
            write!(f, "  # {comment}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Baseline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.lines.iter().try_for_each(|line| write!(f, "{}{}", line.text, self.newline))
    }
}
