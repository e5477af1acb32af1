//! Idempotency keys: deduplicates prompts that are already inserted or still queued.

use std::collections::HashMap;

use futures_util::FutureExt;
use futures_util::future::Shared as Broadcast;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use super::Session;
use super::store::HistoryEntry;
use crate::reference::rpc::{Error, RpcResult};

/// The first request for each key: its cancellation token, and a future for its message id.
#[derive(Default)]
pub struct IdempotencyKeys(HashMap<String, (CancellationToken, Broadcast<oneshot::Receiver<String>>)>);

/// Reserves an idempotency key for one prompt. Dropping it fails the retries that are waiting, and releases
/// the key.
pub struct KeyReservation(Option<(String, oneshot::Sender<String>)>);

pub enum Submission {
    New(KeyReservation),
    /// A retry, with the id of the message that the first attempt inserted.
    Inserted(String),
}

impl Session {
    /// Reserves `key`, or returns the id of the message already inserted with it. If an earlier request with
    /// `key` is still queued, waits for that request and returns its result.
    pub async fn reserve_idempotency_key(
        &self,
        key: Option<&str>,
        cancel: &CancellationToken,
    ) -> RpcResult<Submission> {
        let Some(key) = key else { return Ok(Submission::New(KeyReservation(None))) };
        if let Some(message_id) = self.record.lock().idempotency_keys.get(key) {
            return Ok(Submission::Inserted(message_id.clone()));
        }
        let first_result = {
            let IdempotencyKeys(attempts) = &mut *self.idempotency_keys.lock();
            attempts.retain(|_, (cancel, _)| !cancel.is_cancelled());
            let Some((_, first_result)) = attempts.get(key) else {
                let (sender, receiver) = oneshot::channel();
                attempts.insert(key.to_owned(), (cancel.clone(), receiver.shared()));
                return Ok(Submission::New(KeyReservation(Some((key.to_owned(), sender)))));
            };
            first_result.clone()
        };
        first_result.await.map(Submission::Inserted).map_err(|_| Error::cancelled())
    }

    /// Atomically persists the `updates` of a user message and its idempotency key.
    pub fn insert_user_message(
        &self,
        KeyReservation(claim): KeyReservation,
        message_id: &str,
        updates: &[Value],
    ) -> RpcResult<()> {
        let mut record = self.record.lock();
        record.history.append(&mut self.uncommitted_updates.lock());
        let previous_length = record.history.len();
        record.history.extend(
            updates.iter().map(|update| HistoryEntry { owner: self.id.clone(), update: update.clone() }),
        );
        record.idempotency_keys.extend(claim.as_ref().map(|(key, _)| (key.clone(), message_id.to_owned())));
        record.update_timestamp();
        if let Err(error) = self.store.save_record(&record) {
            record.history.truncate(previous_length);
            record.idempotency_keys.retain(|_, id| id != message_id);
            return Err(error);
        }
        if let Some((_, retry_sender)) = claim {
            let _ = retry_sender.send(message_id.to_owned());
        }
        Ok(())
    }
}
