//! Protocol definitions: versions, transports, methods, error codes and JSON-RPC envelopes.

pub mod envelope;
pub mod error_code;
mod feature;
pub mod fields;
pub mod handshake;
pub mod method;
mod party;
pub mod routing;
pub mod turn_state;

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::{EnumMessage, EnumString, IntoStaticStr, VariantArray};

pub use envelope::MessageKind;
pub use feature::Feature;
pub use party::Party;

/// A protocol or protocol version. Each run uses exactly one.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    EnumMessage,
    IntoStaticStr,
    VariantArray,
    EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    /// The Agent Client Protocol, version 1
    #[default]
    V1,
    /// The Agent Client Protocol, version 2, which is a draft
    V2,
    /// The Agent Control Protocol
    Control,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::V1, Self::V2, Self::Control];

    /// Parses `name` as it appears in a report or in `--protocol`.
    pub fn from_name(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    /// Returns the ACP version in `payload`, the params or result of `initialize`. An unknown version maps to
    /// version 1.
    pub(crate) fn from_handshake(payload: &serde_json::Value) -> Self {
        let number = payload["protocolVersion"].as_u64();
        Self::ALL
            .into_iter()
            .find(|protocol| number.is_some() && protocol.version() == number)
            .unwrap_or_default()
    }

    /// The `protocolVersion` of its handshake, if it has one.
    pub fn version(self) -> Option<u64> {
        match self {
            Self::V1 => Some(1),
            Self::V2 => Some(2),
            Self::Control => None,
        }
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The transport between the client and the agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Transport {
    #[default]
    Stdio,
    WebSocket,
    /// Streamable HTTP, which preserves order only within each stream.
    Http,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// The set of protocols that a rule or a scenario applies to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProtocolSet(u8);

impl ProtocolSet {
    pub const V1: Self = Self::from_protocol(Protocol::V1);
    pub const V2: Self = Self::from_protocol(Protocol::V2);
    pub const CONTROL: Self = Self::from_protocol(Protocol::Control);
    /// Both versions of the Agent Client Protocol.
    pub const ACP: Self = Self(Self::V1.0 | Self::V2.0);
    /// All protocols, for rules and scenarios that depend only on JSON-RPC or a transport.
    pub const ALL: Self = Self(Self::ACP.0 | Self::CONTROL.0);

    pub const fn from_protocol(protocol: Protocol) -> Self {
        Self(1 << protocol as u8)
    }

    pub fn contains(self, protocol: Protocol) -> bool {
        self.0 & Self::from_protocol(protocol).0 != 0
    }
}
