//! Reports a command that the agent executes locally as a version 2 display-only terminal.

use std::process::ExitStatus;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::call::ToolCall;
use crate::reference::ids;
use crate::reference::json::with_member;
use crate::reference::session::{CancellableItem, Session};
use crate::reference::shared::Shared;

/// The number of trailing output bytes retained for replay.
const MAX_RETAINED_BYTES: usize = 32 * 1024;

pub struct DisplayTerminal {
    pub id: String,
    /// Cancels only the command, not the tool call or the turn.
    pub cancel: CancellationToken,
    session: Arc<Session>,
    owner: String,
    retained_output: Shared<Vec<u8>>,
}

impl DisplayTerminal {
    pub fn open(call: &ToolCall<'_>, command: &str, cancel: CancellationToken) -> Self {
        let session = Arc::clone(call.turn.session);
        let owner = call.turn.owner_id().to_owned();
        let id = ids::generate_id("terminal");
        call.turn.send_update(json!({
            "sessionUpdate": "terminal_update",
            "terminalId": id,
            "command": command,
            "cwd": session.workspace().cwd,
            "size": {"cols": 80, "rows": 24},
            "capabilities": session.register_cancellable(&owner, CancellableItem::Terminal(id.clone()), &cancel),
        }));
        let display = Self { id, cancel, session, owner, retained_output: Shared::default() };
        call.send_transient_content(display.to_content_item());
        display
    }

    /// Builds the tool call content item that references this terminal.
    pub fn to_content_item(&self) -> Value {
        json!({"type": "terminal", "terminalId": self.id})
    }

    pub fn send_output(&self, bytes: &[u8]) {
        let mut retained = self.retained_output.lock();
        retained.extend_from_slice(bytes);
        let excess = retained.len().saturating_sub(MAX_RETAINED_BYTES);
        retained.drain(..excess);
        let data = BASE64_STANDARD.encode(bytes);
        let chunk = json!({"sessionUpdate": "terminal_output_chunk", "terminalId": self.id, "data": data});
        self.session.send_update(&self.owner, chunk);
    }

    /// Sends the exit `status`, and records the retained output for replay. `status` is `None` if it is
    /// unknown.
    pub fn close(&self, status: Option<ExitStatus>) {
        self.session.unregister_cancellable(&self.owner, CancellableItem::Terminal(self.id.clone()));
        let update = json!({
            "sessionUpdate": "terminal_update",
            "terminalId": self.id,
            "exitStatus": {"exitCode": status.and_then(|exit| exit.code()), "signal": status.and_then(signal_name)},
            "capabilities": null,
        });
        self.session.send_update(&self.owner, update.clone());
        let snapshot = json!({"data": BASE64_STANDARD.encode(&*self.retained_output.lock())});
        self.session.record_update(&self.owner, with_member(update, "output", snapshot));
    }
}

#[cfg(unix)]
fn signal_name(status: ExitStatus) -> Option<&'static str> {
    signal_hook::low_level::signal_name(std::os::unix::process::ExitStatusExt::signal(&status)?)
}

#[cfg(not(unix))]
fn signal_name(_: ExitStatus) -> Option<&'static str> {
    None
}
