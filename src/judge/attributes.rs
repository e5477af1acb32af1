//! The optional properties of a rule, which other modules read instead of parsing its id.

use crate::Transport;
use crate::protocol::Party;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Attributes {
    pub party: Party,
    pub transports: TransportSet,
    pub layer: Layer,
    /// The session settings that snapshots show in a scenario that targets the rule.
    pub topic: Option<Topic>,
    /// A violation depends on a race, so snapshots omit it.
    pub is_racy: bool,
    /// A violation is reported, and never fails a run.
    pub is_report_only: bool,
    /// Only a run with `--client` can exercise the rule.
    pub needs_profile: bool,
    /// A failed editor task violates it, with one finding for each task.
    pub is_task: bool,
}

impl Attributes {
    pub const fn new(party: Party) -> Self {
        Self {
            party,
            transports: TransportSet::ALL,
            layer: Layer::Message,
            topic: None,
            is_racy: false,
            is_report_only: false,
            needs_profile: false,
            is_task: false,
        }
    }
}

/// The lowest layer that a recording must preserve for the rule to be judged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Layer {
    /// The bytes on the wire.
    Framing,
    /// The JSON-RPC envelopes.
    Envelope,
    /// The methods, params and results.
    Message,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Topic {
    Commands,
    Modes,
    ConfigOptions,
    Title,
    RequiresAction,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct TransportSet(&'static [Transport]);

impl TransportSet {
    pub const ALL: Self = Self(&[Transport::Stdio, Transport::WebSocket, Transport::Http]);
    /// For rules about pipes, lines and processes, and about a handshake that remote servers implement themselves.
    pub const STDIO: Self = Self(&[Transport::Stdio]);
    pub const WEBSOCKET: Self = Self(&[Transport::WebSocket]);
    pub const HTTP: Self = Self(&[Transport::Http]);
    pub const REMOTE: Self = Self(&[Transport::WebSocket, Transport::Http]);
    /// For rules that need one ordered stream. Streamable HTTP has no order across streams, opens no stream
    /// for an unknown session, and rejects invalid messages with an HTTP status.
    pub const SINGLE_STREAM: Self = Self(&[Transport::Stdio, Transport::WebSocket]);

    pub fn contains(self, transport: Transport) -> bool {
        self.0.contains(&transport)
    }
}
