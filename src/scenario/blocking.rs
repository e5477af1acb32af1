//! Releases what the harness blocks: stalled model streams, running commands and deferred agent requests.
//!
//! An agent may legally wait for any of them, so a timeout is inconclusive while one is blocked.

use super::{Answer, Editor};

impl Editor {
    /// Ends the model streams of turns that have ended. A provider's stream would have ended by itself.
    pub(super) fn release_ended_turns(&self) {
        let turns = self.lock_state().turns.clone();
        for turn in turns.iter().filter(|turn| turn.tracker.find_final_reply().is_some()) {
            turn.execution.release();
        }
    }

    /// Releases everything that the harness blocks. Returns a description of it, or `None` if nothing was blocked.
    pub(super) fn release_all_blockers(&self) -> Option<&'static str> {
        let mut released = None;
        let scripts = self.lock_state().scripts.clone();
        if scripts.iter().any(|script| script.is_stalled()) {
            released = Some("ended a stalled model stream");
        }
        let hold_files = std::mem::take(&mut self.lock_state().command_hold_files);
        for hold_file in hold_files {
            if std::fs::remove_file(hold_file).is_ok() {
                released = Some("ended a running command");
            }
        }
        let deferred_requests = self.list_deferred_requests();
        // A slow agent may not have reached the stall or the request that the scenario needs.
        if released.is_none() && deferred_requests.is_empty() {
            return None;
        }
        for script in scripts {
            script.release();
        }
        self.connection()
            .with_handler(|handler| handler.overrides.retain(|_, answer| !matches!(answer, Answer::Defer)));
        for deferred in deferred_requests {
            let session_id = deferred.request.params()["sessionId"].as_str().unwrap_or_default();
            if self.connection().with_handler(|handler| handler.cancelled_sessions.contains(session_id)) {
                deferred.respond_cancelled();
            } else {
                deferred.send_response(Answer::Default);
            }
            released = Some("answered a pending request of the agent");
        }
        released
    }
}
