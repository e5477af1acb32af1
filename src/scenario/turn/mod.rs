//! One prompt turn: waits for its stages, and classifies a timeout.

mod inspection;

use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::turn_tracker::TurnTracker;
use super::wait::WaitSpec;
use super::{
    DeferredRequest, Editor, ModelMode, Outcome, PendingRequest, Reply, ScenarioError, SlowCommand,
    skip_scenario,
};
use crate::judge::rules::*;
use crate::launch::WaitSubject;
use crate::model::{ExchangeStatus, ScriptExecution};
use crate::protocol::Feature;
use crate::transcript::{Blocker, Note};
use crate::util::lock;
use crate::verdict::Reason;

/// The wait for a cancelled turn to end before the model or command that blocks it is released. Stopping
/// promptly is only a SHOULD, so an agent that waits for the blocker must still be able to respond.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(3);
/// The wait for streamed text from an agent that is known to buffer it.
const BUFFERED_TEXT_TIMEOUT: Duration = Duration::from_millis(300);

/// A sent prompt and the turn that it started.
pub struct Turn {
    pub prompt: PendingRequest,
    tracker: Arc<TurnTracker>,
    session_id: String,
    execution: Arc<ScriptExecution>,
    block: Mutex<TurnBlock>,
}

#[derive(Default)]
struct TurnBlock {
    blocker: Option<Blocker>,
    command_hold_file: Option<PathBuf>,
    /// The cancelled turn did not end within `CANCEL_TIMEOUT`, so the blocker was released.
    was_force_released: bool,
}

impl Turn {
    pub(super) fn new(
        prompt: PendingRequest,
        tracker: Arc<TurnTracker>,
        session_id: String,
        execution: Arc<ScriptExecution>,
    ) -> Self {
        Self { prompt, tracker, session_id, execution, block: Mutex::default() }
    }

    /// The unique string in this turn's prompt.
    pub fn nonce(&self) -> &str {
        &self.execution.script.nonce
    }

    /// The unique string in the model's output for this turn.
    pub fn marker(&self) -> &str {
        &self.execution.script.marker
    }

    /// Waits until the model's stream stalls. Without the scripted model, waits for the agent's first text
    /// instead.
    pub async fn until_stalled(&self) -> Outcome {
        let has_text = || !self.updates().said().is_empty();
        if !self.editor().is_scripted() {
            return self.wait_until("the agent sent any text", has_text).await;
        }
        self.wait_until("the model stalled", || self.execution.is_stalled()).await?;
        if self.execution.script.has_text_before_stall() {
            // A cancel sent before the agent starts streaming would test a race, not the cancellation of a
            // stream.
            let buffers_text = &self.editor().observations().buffers_text;
            let timeout =
                if buffers_text.load(Ordering::Relaxed) { BUFFERED_TEXT_TIMEOUT } else { CANCEL_TIMEOUT };
            let has_timed_out = self.editor().wait_for(timeout, || has_text().then_some(())).await.is_none();
            buffers_text.fetch_or(has_timed_out, Ordering::Relaxed);
        }
        self.record_blocker(Blocker::Model);
        Ok(())
    }

    /// Waits until `command` blocks the turn. The script should stall after that step, since some agents move
    /// a long command to the background and continue.
    pub async fn wait_until_running(&self, command: &SlowCommand) -> Outcome {
        self.wait_until("the command started", || command.has_started() || self.execution.is_stalled())
            .await?;
        if !command.has_started() {
            self.cancel_unchecked().await?;
            return skip_scenario("the agent did not run the command");
        }
        lock(&self.block).command_hold_file = Some(command.hold_file.clone());
        self.editor().lock_state().command_hold_files.push(command.hold_file.clone());
        self.record_blocker(Blocker::Command);
        Ok(())
    }

    /// Waits for a deferred request of this session. Returns `None` if the turn ends without one.
    pub async fn wait_for_deferred_request(&self) -> Outcome<Option<DeferredRequest>> {
        let find_request = || {
            self.editor()
                .list_deferred_requests()
                .into_iter()
                .find(|deferred| deferred.request.params()["sessionId"] == self.session_id)
        };
        let found = self.wait_during_turn(find_request).await?;
        if let Some(request) = &found {
            // Without the scripted model, only a delay can show that the turn is blocked on the response.
            if !self.editor().is_scripted() {
                self.editor().wait_for_late_messages().await;
            }
            request.set_as_evidence();
            self.record_blocker(Blocker::Permission);
        }
        Ok(found)
    }

    /// Like [`Turn::wait_for_deferred_request`]. In version 2, where ignoring a rejection violates a `must`,
    /// skips the scenario if the request does not mention `file`.
    pub async fn wait_for_request_about_file(&self, file: &Path) -> Outcome<Option<DeferredRequest>> {
        let request = self.wait_for_deferred_request().await?;
        if self.editor().has_feature(Feature::StrictPermissions)
            && request.as_ref().is_some_and(|request| !request.mentions_file(file))
        {
            self.cancel_unchecked().await?;
            return skip_scenario("the agent's request does not refer to the scripted tool call");
        }
        Ok(request)
    }

    /// Waits until `condition` is true. If the turn ends first, skips the scenario with `description` in the
    /// reason.
    pub async fn wait_until(&self, description: &str, mut condition: impl FnMut() -> bool) -> Outcome {
        if self.wait_during_turn(|| condition().then_some(())).await?.is_some() {
            return Ok(());
        }
        self.require_script_executed()?;
        skip_scenario(format!("the turn ended before {description}"))
    }

    /// Polls `probe` until it returns `Some`. Returns `None` if the turn ends first.
    async fn wait_during_turn<T>(&self, mut probe: impl FnMut() -> Option<T>) -> Outcome<Option<T>> {
        self.wait_for_required(|| {
            // Check for the end before calling `probe`, so that an event just before the end is still found.
            let has_ended = self.tracker.find_final_reply().is_some();
            probe().map(Some).or(has_ended.then_some(None))
        })
        .await
    }

    /// Releases the stalled model stream and the command that blocks the turn.
    pub fn release_block(&self) {
        self.execution.release();
        if let Some(hold_file) = &lock(&self.block).command_hold_file {
            _ = std::fs::remove_file(hold_file);
        }
    }

    /// Whether the model's stream is stalled.
    pub fn is_stalled(&self) -> bool {
        self.execution.is_stalled()
    }

    /// Whether the turn has been released or has ended.
    pub fn is_released_or_ended(&self) -> bool {
        self.execution.is_released() || self.tracker.find_final_reply().is_some()
    }

    /// Waits up to `timeout` for the turn to end. Returns false on timeout, without a finding.
    pub async fn wait_for_end(&self, timeout: Duration) -> bool {
        self.editor().wait_for(timeout, || self.tracker.find_final_reply()).await.is_some()
    }

    /// Waits for the turn's end: the prompt's response, and in version 2 the `idle` too.
    pub async fn finish(&self) -> Outcome {
        let editor = self.editor();
        let is_blocked = lock(&self.block).blocker.is_some();
        if self.is_cancelled() && is_blocked && !self.wait_for_end(CANCEL_TIMEOUT).await {
            lock(&self.block).was_force_released = true;
            self.release_block();
        }
        let reply = self.wait_for_required(|| self.tracker.find_final_reply()).await?;
        if editor.has_feature(Feature::SessionStates) {
            self.expect_error_or_echo(&reply);
        }
        editor.set_evidence(reply.frame_seqs());
        // A turn that had a reason to fail may use -32000 as JSON-RPC's generic server error.
        let is_valid = !self.prompt.off_contract;
        if is_valid && editor.requires_login(&reply) && editor.expects_normal_end(&self.execution) {
            editor.record_reply(&reply);
        }
        Ok(())
    }

    fn expect_error_or_echo(&self, final_reply: &Reply) {
        if let Some(response) = self.prompt.peek_reply().filter(|_| !final_reply.is_ok()) {
            response.set_as_evidence(self.editor());
            let message = format!("the prompt was echoed, and then {}", response.describe());
            self.editor().expect(
                &PROMPT_RESPONSE_NO_ERROR_AFTER_INSERTION,
                response.is_ok() || self.find_echo_message_id().is_none(),
                message,
            );
        }
    }

    /// Cancels a turn that is no longer needed, without checking its stop reason.
    pub async fn cancel_unchecked(&self) -> Outcome {
        self.editor().send_cancel(&self.session_id);
        for request in self.editor().list_deferred_requests() {
            request.respond_cancelled();
        }
        if !self.wait_for_end(CANCEL_TIMEOUT).await {
            self.editor().lock_state().is_tainted = true;
        }
        Ok(())
    }

    /// After a cancel, waits for the agent to close the stalled model stream. Returns false on timeout, or if
    /// the harness had to release the stream.
    pub async fn wait_for_model_disconnect(&self) -> bool {
        let has_disconnected = || {
            self.execution.list_exchanges().iter().all(|exchange| {
                !matches!(exchange.status, ExchangeStatus::Stalled | ExchangeStatus::Streaming)
            })
        };
        let was_force_released = lock(&self.block).was_force_released;
        !was_force_released && self.editor().wait_until(CANCEL_TIMEOUT, has_disconnected).await
    }

    fn editor(&self) -> &Editor {
        &self.prompt.editor
    }

    fn is_cancelled(&self) -> bool {
        self.prompt.connection.with_handler(|handler| handler.cancelled_sessions.contains(&self.session_id))
    }

    fn record_blocker(&self, blocker: Blocker) {
        lock(&self.block).blocker = Some(blocker);
        // The note enables the judge's cancellation checks. A deviating editor's cancel may be malformed, so
        // it is omitted then.
        if !self.editor().has_deviations() {
            self.prompt
                .connection
                .record_note(Note::TurnBlocked { session: self.session_id.clone(), by: blocker });
        }
    }

    async fn wait_for_required<T>(&self, probe: impl FnMut() -> Option<T>) -> Outcome<T> {
        self.editor()
            .wait_for_required(
                WaitSubject::Turn,
                self.editor().timeout(),
                |timeout| self.build_wait_spec(timeout),
                probe,
            )
            .await
    }

    /// Selects the violated rule or the skip reason for a `timeout`, based on the turn's progress.
    fn build_wait_spec(&self, timeout: Duration) -> WaitSpec {
        let run = &self.editor().environment().run;
        let exchanges = self.execution.list_exchanges();
        // In version 2 the response arrives early, so the missing message may be the `idle` state.
        let is_answered = self.prompt.peek_reply().is_some();
        let (missing_description, default_rule) = if is_answered {
            ("no `idle` state", &STATE_IDLE_ON_END)
        } else {
            ("no response to `session/prompt`", &RPC_RESPONSE_SENT)
        };
        let build_spec = |rule, suffix: &str| {
            let rule = if self.editor().has_feature(Feature::SessionStates) && !is_answered {
                &RPC_RESPONSE_SENT
            } else {
                rule
            };
            let spec = WaitSpec::new(rule, format!("{missing_description}{suffix}"), vec![self.prompt.seq]);
            WaitSpec { has_called_model: !exchanges.is_empty(), ..spec }
        };
        let build_inconclusive_spec =
            |error| WaitSpec { timeout_override: Some(error), ..build_spec(default_rule, "") };
        let blocker = lock(&self.block).blocker.filter(|_| self.is_cancelled());
        let is_retrying = exchanges.len() > 1
            && exchanges.last().is_some_and(|last| last.received_at.elapsed() < timeout * 2 / 3);
        let idle_time = self.prompt.connection.idle_time();
        match blocker {
            _ if self.tracker.was_session_busy && is_answered && !self.editor().is_busy(&self.session_id) => {
                build_inconclusive_spec(ScenarioError::Skipped(
                    "the turn's updates are indistinguishable from those of the session's earlier activity"
                        .to_owned(),
                ))
            }
            Some(blocker) => build_spec(select_cancel_rule(false, blocker), " after `session/cancel`"),
            None if run.config.model_mode == ModelMode::Live => {
                build_inconclusive_spec(ScenarioError::Incomplete(
                    Reason::Timeout,
                    format!("a turn timed out after {} s", timeout.as_secs_f32()),
                ))
            }
            None if self.execution.is_stalled() || !self.editor().list_deferred_requests().is_empty() => {
                build_inconclusive_spec(ScenarioError::Skipped(
                    "the turn was blocked before it reached the state that the scenario requires".to_owned(),
                ))
            }
            None if self.execution.is_finished() && self.execution.script.ends_normally() => {
                build_spec(&PROMPT_ENDS_WHEN_MODEL_DONE, " after the model had finished")
            }
            None if is_retrying || !self.execution.is_finished() && idle_time < timeout / 3 => {
                build_inconclusive_spec(ScenarioError::Skipped(
                    "the agent was still active when the wait timed out".to_owned(),
                ))
            }
            None if self.execution.is_finished() => {
                build_spec(&PROMPT_MODEL_FAILURE_ANSWERED, " after the model had failed")
            }
            None if exchanges.is_empty() => build_spec(default_rule, ""),
            None => build_spec(default_rule, " after the model had called a tool"),
        }
    }
}
