//! Sends the editor's requests and notifications, and waits for replies.

use std::time::Duration;

use serde_json::Value;

use super::health::is_login_method;
use super::wait::WaitSpec;
use super::{Editor, Outcome, Reply, ScenarioError};
use crate::client::{Connection, Outgoing};
use crate::diagnosis::replies::diagnose_missing_login;
use crate::judge::rules::{EXT_REQUEST_ANSWERED, RPC_RESPONSE_SENT};
use crate::launch::WaitSubject;
use crate::protocol::envelope::{build_notification, build_request};
use crate::transcript::Seq;

impl Editor {
    /// Sends a request, and waits for its reply.
    pub async fn request(&self, method: &str, params: Value) -> Outcome<Reply> {
        self.start_request(method, params).wait_for_reply().await
    }

    /// Sends a request without waiting.
    pub fn start_request(&self, method: &str, params: Value) -> PendingRequest {
        self.send_request(method, params, false)
    }

    /// Sends a request with `id`, without waiting.
    pub fn start_request_with_id(&self, id: Value, method: &str, params: Value) -> PendingRequest {
        self.send_request_with_id(id, method, params, false)
    }

    /// Sends a request that violates a client requirement, and waits for its reply.
    pub async fn send_invalid(&self, method: &str, params: Value) -> Outcome<Reply> {
        self.send_request(method, params, true).wait_for_reply().await
    }

    /// Splits the next request into several writes, including inside its first non-ASCII character and before
    /// its newline.
    pub fn split_next_request(&self) {
        self.lock_state().splits_next_request = true;
    }

    /// Sends requests in one write.
    pub fn start_requests_in_one_write<const N: usize>(
        &self,
        requests: [(&str, Value); N],
    ) -> [PendingRequest; N] {
        let connection = self.connection();
        let requests = requests.map(|(method, params)| (connection.allocate_request_id(), method, params));
        let lines = requests
            .iter()
            .map(|(id, method, params)| build_request(id, method, params).to_string().into())
            .collect();
        let mut seqs = connection.send_lines(Outgoing { lines, ..Outgoing::default() })..;
        requests.map(|(id, method, _)| {
            self.build_pending_request(seqs.next().unwrap_or_default(), id, method, false)
        })
    }

    pub fn notify(&self, method: &str, params: Value) {
        let seq = self.connection().send_lines(Outgoing::from(&build_notification(method, &params)));
        self.set_evidence([seq]);
    }

    /// Sends `line` verbatim, marked as off-contract. If it is a request, the reply can be awaited.
    pub fn send_raw_line(&self, line: impl Into<Vec<u8>>) -> PendingRequest {
        let line = line.into();
        let message = serde_json::from_slice::<Value>(&line).unwrap_or_default();
        let seq = self.connection().send_lines(Outgoing {
            // The pause prevents the agent from reading this line and the next together, which a separate
            // rule tests.
            split_offsets: vec![line.len() + 1],
            lines: vec![line.into()],
            off_contract: true,
            ..Outgoing::default()
        });
        self.set_evidence([seq]);
        self.build_pending_request(
            seq,
            message["id"].clone(),
            message["method"].as_str().unwrap_or_default(),
            true,
        )
    }

    pub(super) fn send_request(&self, method: &str, params: Value, off_contract: bool) -> PendingRequest {
        self.send_request_with_id(self.connection().allocate_request_id(), method, params, off_contract)
    }

    fn send_request_with_id(
        &self,
        id: Value,
        method: &str,
        params: Value,
        off_contract: bool,
    ) -> PendingRequest {
        let mut outgoing = Outgoing { off_contract, ..Outgoing::from(&build_request(&id, method, &params)) };
        if std::mem::take(&mut self.lock_state().splits_next_request) {
            let line = &outgoing.lines[0];
            let split_offset = line
                .iter()
                .position(|byte| !byte.is_ascii())
                .map_or(line.len() / 2, |lead_byte_index| lead_byte_index + 1);
            outgoing.split_offsets = vec![1, split_offset, line.len()];
        }
        let seq = self.connection().send_lines(outgoing);
        self.build_pending_request(seq, id, method, off_contract)
    }

    fn build_pending_request(&self, seq: Seq, id: Value, method: &str, off_contract: bool) -> PendingRequest {
        PendingRequest {
            off_contract,
            editor: self.clone(),
            connection: self.connection(),
            seq,
            method: method.to_owned(),
            id,
        }
    }
}

/// A request that has been sent.
pub struct PendingRequest {
    pub(super) editor: Editor,
    pub(super) connection: Connection,
    pub(super) seq: Seq,
    method: String,
    pub(super) off_contract: bool,
    pub id: Value,
}

impl PendingRequest {
    /// Returns the reply if it has arrived, without waiting.
    pub fn peek_reply(&self) -> Option<Reply> {
        let message = self.connection.find_response(self.seq)?;
        Some(Reply { request_seq: self.seq, method: self.method.clone(), message })
    }

    /// Returns the codes of all error responses received after this request, regardless of their `id`.
    pub fn list_later_error_codes(&self) -> Vec<i64> {
        self.connection
            .list_messages_after(self.seq)
            .iter()
            .filter_map(|message| message.value["error"]["code"].as_i64())
            .collect()
    }

    /// The sequence number of the request in the transcript.
    pub fn seq(&self) -> Seq {
        self.seq
    }

    /// Sets this request as the evidence for the next expectations.
    pub fn set_as_evidence(&self) {
        self.editor.set_evidence([self.seq]);
    }

    /// Waits for the reply.
    pub async fn wait_for_reply(&self) -> Outcome<Reply> {
        let rule = if self.method.starts_with('_') { &EXT_REQUEST_ANSWERED } else { &RPC_RESPONSE_SENT };
        let build_spec = |timeout: Duration| WaitSpec {
            timeout_override: self.classify_login_timeout(timeout),
            ..WaitSpec::new(rule, format!("no response to `{}`", self.method), vec![self.seq])
        };
        let subject = WaitSubject::Response(self.method.clone());
        let reply = self
            .editor
            .wait_for_required(subject, self.editor.timeout(), build_spec, || self.peek_reply())
            .await?;
        self.editor.set_evidence(reply.frame_seqs());
        if self.off_contract {
            self.editor.lock_state().last_error = None;
        } else {
            self.editor.record_reply(&reply);
        }
        Ok(reply)
    }

    /// A login may be waiting for user input, so its `timeout` violates no rule.
    fn classify_login_timeout(&self, timeout: Duration) -> Option<ScenarioError> {
        if !is_login_method(&self.method) {
            return None;
        }
        let seconds = timeout.as_secs_f32();
        let message = format!(
            "`{}` was still pending after {seconds} s, and may be waiting for user input",
            self.method
        );
        Some(match self.off_contract {
            true => ScenarioError::Skipped(message),
            false => diagnose_missing_login(&message, &self.editor.handshake()).into(),
        })
    }
}
