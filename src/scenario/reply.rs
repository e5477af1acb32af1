//! The scenario API's view of an agent response.

use std::sync::Arc;

use serde_json::Value;

use super::{Outcome, skip_scenario};
use crate::judge::Message;
use crate::transcript::Seq;
use crate::util::text::summarize_value;

/// The agent's response to a request. In version 2, it also represents the `idle` update that ends a turn.
#[derive(Clone)]
pub struct Reply {
    pub(super) request_seq: Seq,
    pub(super) method: String,
    pub(super) message: Arc<Message>,
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        match self.idle_update() {
            Some(idle) => idle["stopReason"] != "error",
            None => self.message.value.get("result").is_some() && self.error().is_null(),
        }
    }

    /// The `result` field; null for an error response.
    pub fn result(&self) -> &Value {
        self.idle_update().unwrap_or(&self.message.value["result"])
    }

    /// The `error` field; null for a successful response.
    pub fn error(&self) -> &Value {
        &self.idle_update().unwrap_or(&self.message.value)["error"]
    }

    fn idle_update(&self) -> Option<&Value> {
        Some(&self.message.params()["update"]).filter(|_| self.message.request_seq.is_none())
    }

    /// The sequence number of the reply in the transcript.
    pub fn seq(&self) -> Seq {
        self.message.seq
    }

    pub fn error_code(&self) -> Option<i64> {
        self.error()["code"].as_i64()
    }

    /// Returns the result, or skips the scenario if the reply is an error.
    pub fn require_ok(&self) -> Outcome<&Value> {
        if self.is_ok() { Ok(self.result()) } else { skip_scenario(self.describe()) }
    }

    /// Describes the reply for a finding's message.
    pub fn describe(&self) -> String {
        match self.result()["stopReason"].as_str() {
            Some("error") if self.error().is_object() => {
                format!("the turn ended with the error {}", summarize_value(&self.error()["message"]))
            }
            Some(_) => format!("the turn ended with {}", summarize_value(&self.result()["stopReason"])),
            None if self.is_ok() => format!("`{}` succeeded", self.method),
            None => format!(
                "`{}` failed with {} {}",
                self.method,
                summarize_value(&self.error()["code"]),
                summarize_value(&self.error()["message"])
            ),
        }
    }

    pub(super) fn frame_seqs(&self) -> [Seq; 2] {
        [self.request_seq, self.message.seq]
    }
}
