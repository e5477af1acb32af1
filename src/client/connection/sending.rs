//! Sends the client's lines, and records the exact bytes of each.

use bytes::Bytes;
use serde_json::Value;

use super::{Connection, State};
use crate::client::emulator::EditorEmulator;
use crate::protocol::Party;
use crate::transcript::{EventKind, Line, Note, Seq};
use crate::transport::TransportHandle;
use crate::transport::remote::OutgoingMessage;
use crate::util::lock;

const MAX_BACKLOG_BYTES: usize = 32 << 20;

/// A batch of lines to send together.
#[derive(Default)]
pub struct Outgoing {
    pub lines: Vec<Bytes>,
    /// The number of lines that precede the main line, whose sequence number `send_lines` returns.
    pub prefix_line_count: usize,
    /// The byte offsets in the concatenated lines at which the write is split.
    pub split_offsets: Vec<usize>,
    pub off_contract: bool,
    /// Whether to send the lines as binary messages. Applies only to WebSocket.
    pub is_binary: bool,
}

impl From<&Value> for Outgoing {
    fn from(message: &Value) -> Self {
        Self { lines: vec![message.to_string().into()], ..Self::default() }
    }
}

/// Changes the formatting or framing of outgoing lines, but not their meaning.
pub type OutputTransform = Box<dyn FnMut(Outgoing) -> Outgoing + Send>;

impl Connection {
    pub fn allocate_request_id(&self) -> Value {
        let mut state = lock(&self.0.state);
        state.last_id += 1;
        state.emulator.as_ref().and_then(EditorEmulator::generate_request_id).unwrap_or(state.last_id.into())
    }

    /// Sends `outgoing`, and returns the sequence number of the first line after its `prefix_line_count`
    /// lines.
    pub fn send_lines(&self, outgoing: Outgoing) -> Seq {
        lock(&self.0.state).send_lines(outgoing)
    }

    /// Applies `transform` to all later output, including responses to the agent's requests.
    pub fn set_output_transform(&self, transform: Option<OutputTransform>) {
        lock(&self.0.state).output_transform = transform;
    }
}

impl State {
    pub(super) fn send_lines(&mut self, outgoing: Outgoing) -> Seq {
        let Outgoing { lines, prefix_line_count: lead, split_offsets: cuts, off_contract, is_binary } =
            match &mut self.output_transform {
                Some(transform) => transform(outgoing),
                None => outgoing,
            };
        let first_seq = self.seq() + 1 + lead as Seq;
        if self.is_closed_by_client {
            return first_seq;
        }
        if self.transport.as_ref().is_some_and(|transport| transport.backlog_bytes() > MAX_BACKLOG_BYTES) {
            let input =
                if matches!(self.transport, Some(TransportHandle::Stdio(_))) { "stdin" } else { "input" };
            self.record_exceeded_limit(format!(
                "the agent left over {} MiB of its {input} unread",
                MAX_BACKLOG_BYTES >> 20
            ));
            return first_seq;
        }
        let mut joined = Vec::new();
        for mut line in lines {
            let seq = self.seq() + 1;
            if let Some(emulator) = &mut self.emulator {
                line = emulator.rewrite_line(line, seq);
            }
            match &self.transport {
                Some(TransportHandle::Remote(remote)) => {
                    remote.send_message(OutgoingMessage { bytes: line.clone(), seq, off_contract, is_binary })
                }
                _ => {
                    joined.extend_from_slice(&line);
                    joined.push(b'\n');
                }
            }
            self.record_event(EventKind::Line(Line { off_contract, ..Line::new(Party::Client, line) }));
            if is_binary {
                self.record_event(EventKind::Note(Note::Binary { by: Party::Client, frame: seq }));
            }
        }
        let joined = Bytes::from(joined);
        let bounds: Vec<_> = [0].into_iter().chain(cuts).chain([joined.len()]).collect();
        if let Some(TransportHandle::Stdio(transport)) = &self.transport {
            transport.send_chunks(bounds.windows(2).map(|range| joined.slice(range[0]..range[1])));
        }
        first_seq
    }
}
