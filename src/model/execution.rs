//! The execution state of a script: the turn's requests and the status of each reply.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use tokio::sync::watch;

use super::completion::Completion;
use super::{MAX_STORED_REQUEST_COUNT, Request, Script};
use crate::util::lock;

/// One model request of a turn, and the status of its reply.
#[derive(Clone)]
pub struct Exchange {
    pub request: Arc<Request>,
    /// The index of the script reply that was selected.
    reply_index: usize,
    pub status: ExchangeStatus,
    /// The action for which the request offered no tool.
    pub unmatched_action: Option<&'static str>,
    pub received_at: Instant,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeStatus {
    Streaming,
    Stalled,
    /// The complete reply was sent, either a completion or a scripted failure.
    Sent,
    /// The agent disconnected before the reply was complete.
    Dropped,
}

/// A running script.
pub struct ScriptExecution {
    pub script: Script,
    exchanges: Mutex<Vec<Exchange>>,
    released: watch::Sender<bool>,
    notifier: watch::Sender<()>,
}

impl ScriptExecution {
    pub(super) fn new(script: Script, notifier: watch::Sender<()>) -> Self {
        Self { script, exchanges: Mutex::default(), released: watch::Sender::new(false), notifier }
    }

    /// Populates `completion` with the reply to `request`. Returns `None` if the script has no reply left.
    pub(super) fn populate_completion(
        self: &Arc<Self>,
        request: &Arc<Request>,
        completion: &mut Completion,
    ) -> Option<ExchangeHandle> {
        let (reply_index, unmatched) = self.script.populate_completion(
            request.find_messages_after(&self.script.nonce)?,
            &request.tools,
            completion,
        )?;
        let mut exchanges = lock(&self.exchanges);
        exchanges.truncate(MAX_STORED_REQUEST_COUNT);
        exchanges.push(Exchange {
            request: request.clone(),
            reply_index,
            status: ExchangeStatus::Streaming,
            unmatched_action: unmatched,
            received_at: Instant::now(),
        });
        Some(ExchangeHandle { execution: self.clone(), index: exchanges.len() - 1 })
    }

    /// Returns the turn's exchanges. If any request has tools, those without tools are excluded as auxiliary.
    pub fn list_exchanges(&self) -> Vec<Exchange> {
        let mut exchanges = lock(&self.exchanges).clone();
        if exchanges.iter().any(|exchange| !exchange.request.tools.is_empty()) {
            exchanges.retain(|exchange| !exchange.request.tools.is_empty());
        }
        exchanges
    }

    pub fn is_stalled(&self) -> bool {
        self.list_exchanges().iter().any(|exchange| exchange.status == ExchangeStatus::Stalled)
    }

    /// Whether the script's last reply has been sent.
    pub fn is_finished(&self) -> bool {
        let is_last = |exchange: &Exchange| {
            exchange.reply_index + 1 == self.script.replies.len() || exchange.unmatched_action.is_some()
        };
        self.list_exchanges()
            .iter()
            .any(|exchange| is_last(exchange) && exchange.status == ExchangeStatus::Sent)
    }

    pub fn is_released(&self) -> bool {
        *self.released.borrow()
    }

    /// Resumes stalled replies and disables later stalls.
    pub fn release(&self) {
        self.released.send_replace(true);
    }
}

/// The server's handle on one exchange.
pub(super) struct ExchangeHandle {
    execution: Arc<ScriptExecution>,
    index: usize,
}

impl ExchangeHandle {
    pub fn set_status(&self, status: ExchangeStatus) {
        lock(&self.execution.exchanges)[self.index].status = status;
        self.execution.notifier.send_replace(());
    }

    pub async fn wait_for_release(&self) {
        let mut released = self.execution.released.subscribe();
        if !*released.borrow() {
            self.set_status(ExchangeStatus::Stalled);
            _ = released.wait_for(|&released| released).await;
            self.set_status(ExchangeStatus::Streaming);
        }
    }
}

impl Drop for ExchangeHandle {
    fn drop(&mut self) {
        let status = lock(&self.execution.exchanges)[self.index].status;
        if status != ExchangeStatus::Sent {
            self.set_status(ExchangeStatus::Dropped);
        }
    }
}
