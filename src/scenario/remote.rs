//! The scenario actions that are specific to remote transports.

use std::time::Duration;

use serde_json::json;

use super::{Capabilities, Editor, Outcome};
use crate::Transport;
use crate::client::Outgoing;
use crate::judge::rules::PING_METHOD;
use crate::protocol::envelope::build_request;
use crate::transcript::{HttpRequestKind, Note};

/// The timeout of an HTTP probe request.
const PROBE_TIMEOUT: Duration = Duration::from_secs(5);

impl Editor {
    /// The transport of this run.
    pub fn transport(&self) -> Transport {
        self.environment().endpoint.as_ref().map_or(Transport::Stdio, |endpoint| endpoint.transport)
    }

    /// Sends an HTTP request of `kind` outside the JSON-RPC traffic, and records its status for the judge.
    pub async fn send_http_probe(&self, kind: HttpRequestKind) {
        let session_id = self.lock_state().open_sessions.last().cloned().unwrap_or_default();
        let connection = self.connection();
        if let Some(probe) = connection
            .with_remote(|remote| remote.send_probe(kind, &session_id, PROBE_TIMEOUT.min(self.timeout())))
        {
            connection.record_note(Note::Http(probe.await));
        }
    }

    /// Sends a request in a binary WebSocket message.
    pub fn send_binary_request(&self) {
        let connection = self.connection();
        let request = build_request(&connection.allocate_request_id(), PING_METHOD, &json!({}));
        let frame = connection.send_lines(Outgoing {
            off_contract: true,
            is_binary: true,
            ..Outgoing::from(&request)
        });
        self.set_evidence([frame]);
    }

    /// Closes the WebSocket, or sends the HTTP DELETE. Returns true if the server closes the connection
    /// within `timeout`.
    pub async fn disconnect(&self, timeout: Duration) -> bool {
        let connection = self.connection();
        connection.close_transport();
        self.wait_until(timeout, || connection.exit_reason().is_some()).await
    }

    /// Drops the connection to simulate a network failure, and initializes a new connection to the same
    /// server.
    pub async fn reconnect(&self) -> Outcome {
        self.replace_connection(self.capabilities()).await?;
        self.initialize_and_authenticate().await?;
        self.connection().record_note(Note::Reconnected);
        Ok(())
    }

    /// Switches to a new, uninitialized connection to the same server.
    pub(crate) async fn replace_connection(&self, capabilities: Capabilities) -> Outcome {
        let reconnect_state = self.connection().take_reconnect_state();
        self.environment().run.connections.close_connection(&self.connection());
        // A server may reject a session that it still considers open on the old connection.
        self.wait_for_late_messages().await;
        self.switch_connection(self.environment().open_connection_with(
            capabilities,
            self.scenario_name(),
            reconnect_state,
        )?);
        Ok(())
    }
}
