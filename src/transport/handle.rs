//! A common handle for the stdio and remote transports.

use std::io;

use super::remote::{Endpoint, ReconnectState, Remote, Server};
use super::{CommandSpec, Stdio, TransportEvent};
use crate::Transport;

/// How to open a connection.
pub enum ConnectMode<'e> {
    Stdio,
    /// Spawn a server, then connect to the endpoint.
    Launch(&'e Endpoint),
    /// Connect to a running server, with the state of the previous connection.
    Attach(&'e Endpoint, ReconnectState),
}

pub enum TransportHandle {
    Stdio(Stdio),
    Remote(Remote),
}

impl ConnectMode<'_> {
    pub fn transport(&self) -> Transport {
        match self {
            Self::Stdio => Transport::Stdio,
            Self::Launch(endpoint) | Self::Attach(endpoint, _) => endpoint.transport,
        }
    }

    /// Opens the transport. `on_event` is called for every event, and must not block.
    pub fn open_transport(
        self,
        command: &CommandSpec,
        on_event: impl Fn(TransportEvent) + Clone + Send + Sync + 'static,
    ) -> io::Result<TransportHandle> {
        let (endpoint, reconnect_state) = match self {
            Self::Stdio => return Stdio::spawn(command, on_event).map(TransportHandle::Stdio),
            Self::Launch(endpoint) => (endpoint, Server::spawn(command, on_event.clone())?.into()),
            Self::Attach(endpoint, reconnect_state) => (endpoint, reconnect_state),
        };
        Ok(TransportHandle::Remote(Remote::open(endpoint, reconnect_state, on_event)))
    }
}

impl TransportHandle {
    /// The agent's process, or `None` if the harness did not spawn it.
    pub fn process(&self) -> Option<&Stdio> {
        match self {
            Self::Stdio(process) => Some(process),
            Self::Remote(remote) => remote.process(),
        }
    }

    /// The number of queued bytes that have not been written to the agent.
    pub fn backlog_bytes(&self) -> usize {
        match self {
            Self::Stdio(process) => process.backlog_bytes(),
            Self::Remote(remote) => remote.backlog_bytes(),
        }
    }

    /// Closes the agent's stdin, or the remote connection.
    pub fn close(&mut self) {
        match self {
            Self::Stdio(process) => process.close_stdin(),
            Self::Remote(remote) => remote.close(),
        }
    }
}
