//! Sequences of valid operations across sessions. A state machine keeps them valid, and the standard rules
//! check them.

use std::pin::pin;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use crate::scenario::prelude::*;
use crate::util::lock;

const MAX_SESSION_COUNT: usize = 4;
/// A wait of a serial agent counts as blocked after this multiple of the slowest unblocked wait.
const BLOCKED_WAIT_FACTOR: u32 = 4;

/// A client operation. Its number selects one of the sessions whose state allows it; if there is none, the
/// operation is skipped. Any list of operations is therefore valid, also during shrinking.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    New,
    Chat(u8),
    /// A turn in which the model writes a file.
    Write(u8),
    /// A turn in which the model stalls until it is released.
    #[serde(rename = "hold")]
    Stall(u8),
    Release(u8),
    Cancel(u8),
    /// Sets the mode, or a config option, to its current value.
    Configure(u8),
    List,
    Close(u8),
    Load(u8),
    Resume(u8),
    Delete(u8),
}

#[derive(Clone, Copy)]
enum Phase {
    Idle,
    Stalled,
    Closed,
}

/// The runtime state of a session: its [`Phase`], with the stalled turn if there is one.
enum SessionState {
    Idle,
    /// Idle, and its last turn was cancelled.
    Cancelled,
    Stalled(Box<Turn>),
    Closed,
}

struct SessionSlot {
    session: Session,
    state: SessionState,
    /// The marker in the model's output of each turn.
    markers: Vec<String>,
}

impl Operation {
    /// Returns the required capability and the session selector.
    fn get_capability_and_selector(self) -> (Option<&'static str>, u8) {
        match self {
            Self::New => (None, 0),
            Self::List => (find_required_capability(method::SESSION_LIST), 0),
            Self::Close(selector) => (find_required_capability(method::SESSION_CLOSE), selector),
            Self::Load(selector) => (find_required_capability(method::SESSION_LOAD), selector),
            Self::Resume(selector) => (find_required_capability(method::SESSION_RESUME), selector),
            Self::Delete(selector) => (find_required_capability(method::SESSION_DELETE), selector),
            Self::Chat(selector) | Self::Write(selector) | Self::Stall(selector) => (None, selector),
            Self::Release(selector) | Self::Cancel(selector) | Self::Configure(selector) => (None, selector),
        }
    }

    /// Returns the index of the target session. `sessions` yields each session's phase and whether it has had
    /// a turn.
    fn select_session_index(self, sessions: impl Iterator<Item = (Phase, bool)>) -> Option<usize> {
        let is_allowed = |(phase, has_history)| match (phase, self) {
            (Phase::Closed, Self::Load(_) | Self::Resume(_)) => has_history,
            (Phase::Closed, operation) => matches!(operation, Self::Delete(_)),
            (Phase::Stalled, operation) => {
                matches!(operation, Self::Release(_) | Self::Cancel(_) | Self::Close(_))
            }
            (Phase::Idle, operation) => matches!(
                operation,
                Self::Chat(_) | Self::Write(_) | Self::Stall(_) | Self::Configure(_) | Self::Close(_)
            ),
        };
        let allowed: Vec<_> = sessions
            .enumerate()
            .filter(|(_, session)| is_allowed(*session))
            .map(|(index, _)| index)
            .collect();
        Some(allowed[usize::from(self.get_capability_and_selector().1).checked_rem(allowed.len())?])
    }
}

/// Keeps the `operations` that the state machine allows, assuming that the agent has every capability and
/// rejects nothing.
pub(super) fn retain_valid_operations(mut operations: Vec<Operation>) -> Vec<Operation> {
    let mut sessions = vec![(Phase::Idle, false)];
    operations.retain(|&operation| {
        match (operation, operation.select_session_index(sessions.iter().copied())) {
            (Operation::New, _) if sessions.len() < MAX_SESSION_COUNT => sessions.push((Phase::Idle, false)),
            (Operation::List, _) | (Operation::Configure(_), Some(_)) => {}
            (_, None) => return false,
            (Operation::Delete(_), Some(index)) => _ = sessions.remove(index),
            (Operation::Close(_), Some(index)) => sessions[index].0 = Phase::Closed,
            (Operation::Stall(_), Some(index)) => sessions[index] = (Phase::Stalled, true),
            (_, Some(index)) => sessions[index] = (Phase::Idle, true),
        }
        true
    });
    operations
}

impl SessionState {
    fn phase(&self) -> Phase {
        match self {
            Self::Idle | Self::Cancelled => Phase::Idle,
            Self::Stalled(_) => Phase::Stalled,
            Self::Closed => Phase::Closed,
        }
    }
}

struct SequenceRunner<'e> {
    editor: &'e Editor,
    slots: Vec<SessionSlot>,
    timing: Mutex<Timing>,
}

/// Latency observations of the agent.
#[derive(Default)]
struct Timing {
    slowest_unblocked_wait: Duration,
    /// A stalled turn has blocked a wait, so the agent handles one session at a time.
    is_serial: bool,
}

pub(super) async fn run_sequence(editor: &Editor, operations: &[Operation]) -> Outcome {
    editor.require_scripted_model()?;
    let mut runner = SequenceRunner { editor, slots: Vec::new(), timing: Mutex::default() };
    for &operation in [Operation::New].iter().chain(operations) {
        runner.apply_operation(operation).await?;
        runner.finish_turns(Turn::is_released_or_ended).await?;
    }
    runner.finish_turns(|_| true).await?;
    for (slot, other) in runner.iter_session_pairs() {
        let message_text = editor.list_session_updates(&slot.session.id).said();
        let is_misrouted = other.markers.iter().any(|marker| message_text.contains(marker));
        editor.expect(
            &SESSION_ID_ROUTING,
            !is_misrouted,
            "one session's output arrived in a `session/update` with another session's `sessionId`",
        );
    }
    Ok(())
}

impl SequenceRunner<'_> {
    async fn apply_operation(&mut self, operation: Operation) -> Outcome {
        let (editor, (required_capability, _)) = (self.editor, operation.get_capability_and_selector());
        if required_capability.is_some_and(|capability| !editor.offers(capability)) {
            return Ok(());
        }
        match operation {
            Operation::New if self.slots.len() < MAX_SESSION_COUNT => return self.open_session().await,
            Operation::List => {
                return self
                    .await_with_release(
                        editor.request(method::SESSION_LIST, json!({"cwd": editor.workspace()})),
                    )
                    .await
                    .map(drop);
            }
            _ => {}
        }
        let sessions = self.slots.iter().map(|slot| (slot.state.phase(), !slot.markers.is_empty()));
        let Some(index) = operation.select_session_index(sessions) else { return Ok(()) };
        let state = std::mem::replace(&mut self.slots[index].state, SessionState::Idle);
        let session = &self.slots[index].session;
        self.slots[index].state = match (operation, state) {
            (Operation::Chat(_), state) => self.send_prompt(index, &state, vec![say("Hello")]).await?,
            (Operation::Write(_), state) => {
                self.send_prompt(index, &state, vec![write(editor.new_path(), "written\n")]).await?
            }
            (Operation::Stall(_), state) => {
                self.send_prompt(index, &state, vec![say("Once upon"), stall()]).await?
            }
            (Operation::Release(_), SessionState::Stalled(turn)) => {
                turn.release_block();
                self.await_with_release(turn.finish()).await.map(|()| SessionState::Idle)?
            }
            (Operation::Cancel(_), SessionState::Stalled(turn)) => {
                session.cancel().await?;
                self.await_with_release(turn.finish()).await.map(|()| SessionState::Cancelled)?
            }
            (Operation::Close(_), state) => {
                let closing = session.start_close_request();
                if let SessionState::Stalled(turn) = state {
                    editor.attribute_timeout_to(&SESSION_CLOSE_CANCELS_WORK);
                    self.await_with_release(turn.finish()).await?;
                }
                self.await_with_release(closing.wait_for_reply()).await?.require_ok()?;
                editor.clear_timeout_attribution();
                SessionState::Closed
            }
            (Operation::Load(_) | Operation::Resume(_), _) => {
                let setup = if matches!(operation, Operation::Load(_)) {
                    session.build_load_request()
                } else {
                    session.build_resume_request()
                };
                if self.await_with_release(editor.send_session_request(setup)).await?.is_ok() {
                    SessionState::Idle
                } else {
                    SessionState::Closed
                }
            }
            (Operation::Delete(_), _) => {
                self.await_with_release(session.delete()).await?;
                self.slots.remove(index);
                return Ok(());
            }
            (_, state) => {
                self.await_with_release(reapply_current_config(editor, session)).await.map(|()| state)?
            }
        };
        Ok(())
    }

    async fn open_session(&mut self) -> Outcome {
        let session = self.await_with_release(self.editor.new_session()).await?;
        if self.slots.iter().any(|slot| slot.session.id == session.id) {
            return skip_scenario("two `session/new` requests returned the same `sessionId`");
        }
        self.slots.push(SessionSlot { session, state: SessionState::Idle, markers: Vec::new() });
        Ok(())
    }

    async fn send_prompt(
        &mut self,
        index: usize,
        previous_state: &SessionState,
        steps: Vec<Step>,
    ) -> Outcome<SessionState> {
        let stalls = matches!(steps.last(), Some(Step::Stall));
        let is_only_turn = self.iter_stalled_turns().next().is_none();
        let turn = self.slots[index].session.prompt(steps).await?;
        self.slots[index].markers.push(turn.marker().to_owned());
        if stalls {
            return self
                .await_with_release(turn.until_stalled())
                .await
                .map(|()| SessionState::Stalled(Box::new(turn)));
        }
        self.await_with_release(turn.finish()).await?;
        if is_only_turn && matches!(previous_state, SessionState::Cancelled) {
            turn.expect_accepted(&PROMPT_CANCEL_SESSION_REUSABLE)?;
        }
        let id = &self.slots[index].session.id;
        for (_, other) in self
            .iter_session_pairs()
            .filter(|(slot, _)| slot.session.id == *id && turn.require_script_executed().is_ok())
        {
            let has_leaked = other.markers.iter().any(|marker| turn.model_saw(marker));
            self.editor.expect(
                &SESSION_ISOLATION,
                !has_leaked,
                "a model request contains the model output of another session",
            );
        }
        Ok(SessionState::Idle)
    }

    /// Awaits `wait`, and releases the stalled turns if it exceeds the release delay: handling one session at
    /// a time is legal.
    async fn await_with_release<T>(&self, wait: impl Future<Output = T>) -> T {
        let mut wait = pin!(wait);
        let start = Instant::now();
        if let Ok(output) = tokio::time::timeout(self.get_release_delay(), &mut wait).await {
            let mut timing = lock(&self.timing);
            timing.slowest_unblocked_wait = timing.slowest_unblocked_wait.max(start.elapsed());
            return output;
        }
        for turn in self.iter_stalled_turns() {
            lock(&self.timing).is_serial = true;
            turn.release_block();
        }
        wait.await
    }

    /// A release affects all later operations, so the delay must exceed the latency of an agent that is
    /// merely slow.
    fn get_release_delay(&self) -> Duration {
        let max_delay = self.editor.timeout() / 3;
        let timing = lock(&self.timing);
        if !timing.is_serial {
            return max_delay;
        }
        (timing.slowest_unblocked_wait * BLOCKED_WAIT_FACTOR).max(GRACE_PERIOD / 2).min(max_delay)
    }

    /// A released turn must end before the next operation, or `session/cancel` could race with its response.
    async fn finish_turns(&mut self, should_release: fn(&Turn) -> bool) -> Outcome {
        for turn in self.iter_stalled_turns().filter(|turn| should_release(turn)) {
            turn.release_block();
        }
        for slot in &mut self.slots {
            if let SessionState::Stalled(turn) = &slot.state
                && turn.is_released_or_ended()
            {
                turn.finish().await?;
                slot.state = SessionState::Idle;
            }
        }
        Ok(())
    }

    fn iter_stalled_turns(&self) -> impl Iterator<Item = &Turn> {
        self.slots.iter().filter_map(|slot| {
            if let SessionState::Stalled(turn) = &slot.state { Some(&**turn) } else { None }
        })
    }

    /// Pairs each session with each other session that has had a turn.
    fn iter_session_pairs(&self) -> impl Iterator<Item = (&SessionSlot, &SessionSlot)> {
        let pairs = self.slots.iter().flat_map(|slot| self.slots.iter().map(move |other| (slot, other)));
        pairs.filter(|(slot, other)| slot.session.id != other.session.id && !other.markers.is_empty())
    }
}

/// Sets an option or the mode to its current value. A different value might persist in the agent's home directory and affect
/// later cases.
async fn reapply_current_config(editor: &Editor, session: &Session) -> Outcome {
    let result = session.reply.result();
    match (
        get_items(&result["configOptions"]).iter().find(|option| option["type"] == "select"),
        result["modes"].get("currentModeId"),
    ) {
        (Some(option), _) => {
            let params = editor.build_config_params(option, &option["currentValue"]);
            session.request(method::SESSION_SET_CONFIG_OPTION, params).await.map(drop)
        }
        (_, Some(mode)) => session.request(method::SESSION_SET_MODE, json!({"modeId": mode})).await.map(drop),
        _ => Ok(()),
    }
}
