//! The client side of a connection: sends frames, records all traffic, and handles the agent's requests.
//!
//! This module neither waits for the agent, which scenarios do, nor computes verdicts, which the judge does.

mod capabilities;
mod connection;
mod emulator;
mod files;
mod handler;
mod inbox;
mod profile;
mod recorder;
mod terminals;
mod transcript_files;

pub use capabilities::Capabilities;
pub use connection::{Connection, Outgoing, OutputTransform};
pub use files::Files;
pub use handler::{Answer, PERMISSION};
pub use profile::Profile;
pub use recorder::ConnectionResult;

/// A JSON-RPC error's code and message.
type RpcError = (i64, String);
