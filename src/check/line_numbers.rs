//! Maps event numbers to line numbers in the input file.

use crate::transcript::Seq;

/// Stores a pair only where the offset between the event number and the line number changes.
#[derive(Default)]
pub(super) struct LineNumbers(Vec<(Seq, u64)>);

impl LineNumbers {
    pub fn add_mapping(&mut self, seq: Seq, line: u64) {
        if self.find_line(seq) != line {
            self.0.push((seq, line));
        }
    }

    pub fn find_line(&self, seq: Seq) -> u64 {
        let earlier = &self.0[..self.0.partition_point(|(from, _)| *from <= seq)];
        earlier.last().map_or(seq, |(from, line)| line + (seq - from))
    }
}
