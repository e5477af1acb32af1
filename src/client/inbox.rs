//! Stores the messages that the agent sends in one scenario, up to size limits.

use std::sync::Arc;

use foldhash::HashMap;

use crate::judge::Message;
use crate::protocol::method;
use crate::protocol::turn_state::is_active;
use crate::transcript::Seq;
use crate::util::json;

/// Real scenarios use less than 1% of each limit.
const MAX_LINE_COUNT: usize = 50_000;
const MAX_RECEIVED_BYTES: usize = 1 << 30;
const MAX_STORED_BYTES: usize = 128 << 20;

#[derive(Default)]
pub(super) struct Inbox {
    pub messages: Vec<Arc<Message>>,
    /// Keyed by the sequence number of the request.
    pub responses: HashMap<Seq, Arc<Message>>,
    pub line_count: usize,
    received_bytes: usize,
    stored_bytes: usize,
    /// The updates in the first `indexed_count` messages, by session id. Indexed lazily, to keep the read
    /// path fast.
    sessions: HashMap<String, SessionUpdates>,
    indexed_count: usize,
}

/// The updates of one session.
#[derive(Default)]
pub(super) struct SessionUpdates {
    pub updates: Vec<Arc<Message>>,
    /// Whether the session's last `state_update` reports an active state.
    pub is_busy: bool,
}

impl Inbox {
    /// Counts a line of `length` bytes. Returns an error message if a limit is exceeded.
    pub fn count_line(&mut self, length: usize) -> Option<String> {
        self.line_count += 1;
        self.received_bytes += length;
        if self.line_count > MAX_LINE_COUNT || self.received_bytes > MAX_RECEIVED_BYTES {
            return Some(format!(
                "the agent sent over {MAX_LINE_COUNT} lines or {} MiB in one scenario",
                MAX_RECEIVED_BYTES >> 20
            ));
        }
        (self.stored_bytes > MAX_STORED_BYTES).then(|| {
            format!("the messages of one scenario use over {} MiB of memory", MAX_STORED_BYTES >> 20)
        })
    }

    pub fn has_capacity(&self) -> bool {
        self.messages.len() < MAX_LINE_COUNT
    }

    pub fn store_message(&mut self, message: Arc<Message>) {
        self.stored_bytes += json::estimate_memory_bytes(&message.value);
        self.messages.push(message);
    }

    pub fn find_session(&mut self, id: &str) -> Option<&SessionUpdates> {
        let unindexed = &self.messages[std::mem::replace(&mut self.indexed_count, self.messages.len())..];
        for message in unindexed.iter().filter(|message| message.method() == method::SESSION_UPDATE) {
            let params = message.params();
            let update = &params["update"];
            let Some(id) = params["sessionId"].as_str() else { continue };
            let session = self.sessions.entry(id.to_owned()).or_default();
            session.updates.push(message.clone());
            if update["sessionUpdate"] == "state_update" {
                session.is_busy = is_active(update);
            }
        }
        self.sessions.get(id)
    }
}

/// Returns the `messages` whose sequence number is greater than `after` and less than `before`.
pub(super) fn select_messages_between(
    messages: &[Arc<Message>],
    after: Seq,
    before: Seq,
) -> Vec<Arc<Message>> {
    let later = &messages[messages.partition_point(|message| message.seq <= after)..];
    later[..later.partition_point(|message| message.seq < before)].to_vec()
}
