//! The per-turn state that the editor keeps until the scenario ends.

use std::sync::Arc;

use super::Updates;
use super::turn_tracker::TurnTracker;
use crate::model::ScriptExecution;
use crate::transcript::Seq;

/// A prompt that the scenario has sent.
pub(super) struct TurnRecord {
    pub tracker: Arc<TurnTracker>,
    pub execution: Arc<ScriptExecution>,
    pub session_id: String,
    /// The prompt is valid and contains the script's text, so a working agent passes it to the model.
    pub must_reach_model: bool,
}

impl TurnRecord {
    pub fn collect_updates(&self) -> Updates {
        Updates(self.tracker.connection.list_updates_between(
            &self.session_id,
            self.tracker.prompt_seq,
            Seq::MAX,
        ))
    }
}
