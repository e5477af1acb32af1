//! Multi-pattern search over a set of patterns that grows between searches.

use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};

use super::percent::{OffsetMapper, decode_escapes};

/// An automaton is merged with the next one unless it is this many times larger.
const GROWTH_FACTOR: usize = 4;
/// How many times text is percent-decoded. A URL in the query of another URL is encoded twice.
const MAX_DECODING_DEPTH: usize = 2;

/// An automaton cannot be extended, so the patterns are split over automata of geometrically decreasing size.
/// Each pattern is then compiled a logarithmic number of times, however additions and searches interleave.
#[derive(Default)]
pub(super) struct Matcher {
    /// Each pattern with the index of its secret.
    patterns: Vec<(Vec<u8>, usize)>,
    /// Each automaton with its range of `patterns`.
    automata: Vec<(Range<usize>, AhoCorasick)>,
}

pub(super) struct Match {
    pub range: Range<usize>,
    pub secret_index: usize,
}

impl Matcher {
    pub fn add_pattern(&mut self, pattern: Vec<u8>, secret_index: usize) {
        self.patterns.push((pattern, secret_index));
    }

    fn count_compiled_patterns(&self) -> usize {
        self.automata.last().map_or(0, |(range, _)| range.end)
    }

    pub fn is_compiled(&self) -> bool {
        self.count_compiled_patterns() == self.patterns.len()
    }

    /// Makes the patterns that were added since the last call searchable.
    pub fn compile(&mut self) {
        if self.is_compiled() {
            return;
        }
        let mut range = self.count_compiled_patterns()..self.patterns.len();
        while let Some((merged, _)) =
            self.automata.pop_if(|(last, _)| last.len() < GROWTH_FACTOR * range.len())
        {
            range.start = merged.start;
        }
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(self.patterns[range.clone()].iter().map(|(pattern, _)| pattern))
            .expect("the patterns have fewer than 2^31 bytes");
        self.automata.push((range, automaton));
    }

    pub fn is_match(&self, text: &[u8]) -> bool {
        self.is_match_at_depth(text, 0)
    }

    fn is_match_at_depth(&self, text: &[u8], depth: usize) -> bool {
        self.automata.iter().any(|(_, automaton)| automaton.is_match(text))
            || self
                .decode_text(text, depth)
                .is_some_and(|decoded| self.is_match_at_depth(&decoded, depth + 1))
    }

    /// The text to search after `text`, which has been percent-decoded `depth` times.
    fn decode_text(&self, text: &[u8], depth: usize) -> Option<Vec<u8>> {
        if depth == MAX_DECODING_DEPTH || self.automata.is_empty() { None } else { decode_escapes(text) }
    }

    /// The matches in `text`, literal or percent-encoded, in order. Overlapping matches are merged into the first.
    pub fn find_matches(&self, text: &[u8]) -> Vec<Match> {
        self.find_matches_at_depth(text, 0)
    }

    fn find_matches_at_depth(&self, text: &[u8], depth: usize) -> Vec<Match> {
        let mut matches = Vec::new();
        for (range, automaton) in &self.automata {
            for found in automaton.find_iter(text) {
                let secret_index = self.patterns[range.start + found.pattern().as_usize()].1;
                matches.push(Match { range: found.range(), secret_index });
            }
        }
        if let Some(decoded) = self.decode_text(text, depth) {
            let mut mapper = OffsetMapper::new(text);
            for Match { range, secret_index } in self.find_matches_at_depth(&decoded, depth + 1) {
                let range = mapper.map_offset(range.start)..mapper.map_offset(range.end);
                matches.push(Match { range, secret_index });
            }
        }
        matches.sort_by_key(|found| (found.range.start, std::cmp::Reverse(found.range.end)));
        matches.dedup_by(|later, earlier| {
            let overlaps = later.range.start < earlier.range.end;
            if overlaps {
                earlier.range.end = earlier.range.end.max(later.range.end);
            }
            overlaps
        });
        matches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_that_are_added_between_searches_need_few_automata() {
        let mut matcher = Matcher::default();
        for index in 0..1000 {
            matcher.add_pattern(format!("<{index}>").into_bytes(), index);
            matcher.compile();
            assert!(matcher.automata.len() <= 6);
        }
        let indices: Vec<_> =
            matcher.find_matches(b"<999><0> <1000> <512>").iter().map(|found| found.secret_index).collect();
        assert_eq!(indices, [999, 0, 512]);
    }
}
