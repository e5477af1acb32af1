//! The handle and the state of one connection to an agent.

mod receiving;
mod sending;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use tokio::sync::watch;

use super::Profile;
use super::emulator::EditorEmulator;
use super::handler::RequestHandler;
use super::inbox::{Inbox, select_messages_between};
use super::recorder::{ConnectionResult, Recorder};
use crate::judge::{Finding, Message, Rule};
use crate::protocol::Party;
use crate::transcript::{EventKind, Mask, Note, Route, Seq};
use crate::transport::remote::{ReconnectState, Remote};
use crate::transport::{CommandSpec, ConnectMode, ExitReason, Stdio, TransportHandle};
use crate::util::lock;
use crate::{Protocol, Transport};
pub use sending::{Outgoing, OutputTransform};

/// A handle to a connection. Clones share the same state.
#[derive(Clone)]
pub struct Connection(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// Notified when a transport event is received.
    notifier: watch::Sender<()>,
}

struct State {
    /// `transport` and `recorder` are `None` once the connection is closed.
    transport: Option<TransportHandle>,
    recorder: Option<Recorder>,
    handler: RequestHandler,
    emulator: Option<EditorEmulator>,
    /// The requests that are queued while the emulated editor blocks on `terminal/wait_for_exit`.
    queued_requests: Option<Vec<Arc<Message>>>,
    last_id: i64,
    inbox: Inbox,
    /// Maps the sequence number of each deferred request to that of its response.
    deferred_responses: HashMap<Seq, Seq>,
    /// The route of the agent's last message over Streamable HTTP.
    route: Route,
    /// The client messages that the server rejected in this scenario, as `(seq, off_contract, reason)`.
    undelivered: Vec<(Seq, bool, String)>,
    output_transform: Option<OutputTransform>,
    /// The rules violated in the last scenario, saved when the recorder is dropped.
    last_violated_rules: Vec<&'static Rule>,
    last_received_at: Instant,
    /// The total time that the harness has spent processing received lines.
    processing_time: Duration,
    /// Whether only the first `SAMPLE_LINE_COUNT` lines are stored, in which case the inbox limits do not
    /// apply.
    is_sampling: bool,
    /// The first stdout lines that were not JSON-RPC messages.
    non_protocol_output: String,
    /// The unterminated last lines of stdout and stderr.
    fragments: [Bytes; 2],
    exit_reason: Option<ExitReason>,
    is_closed_by_client: bool,
    /// True until the first `begin_scenario`. `open` records the first scenario's name, since the agent may
    /// write before any request.
    is_first_scenario: bool,
}

impl PartialEq for Connection {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Connection {
    pub fn open(
        command: &CommandSpec,
        mode: ConnectMode,
        protocol: Protocol,
        scenario: &str,
        transcript_paths: Vec<PathBuf>,
        mask: Mask,
        notifier: watch::Sender<()>,
    ) -> io::Result<Self> {
        let state = State {
            transport: None,
            recorder: None,
            handler: RequestHandler::new(command.clone(), protocol),
            emulator: None,
            queued_requests: None,
            last_id: 0,
            inbox: Inbox::default(),
            deferred_responses: HashMap::default(),
            route: Route::Body,
            undelivered: Vec::new(),
            output_transform: None,
            last_violated_rules: Vec::new(),
            last_received_at: Instant::now(),
            processing_time: Duration::ZERO,
            is_sampling: false,
            non_protocol_output: String::new(),
            fragments: Default::default(),
            exit_reason: None,
            is_closed_by_client: false,
            is_first_scenario: true,
        };
        let shared = Arc::new(Shared { state: Mutex::new(state), notifier });
        let weak = Arc::downgrade(&shared);
        // Hold the lock until `recorder` is set, so that the first event is recorded.
        let mut state = lock(&shared.state);
        let transport = mode.transport();
        state.transport = Some(mode.open_transport(command, move |event| {
            with_connection(&weak, |connection| connection.handle_event(event))
        })?);
        state.recorder = Some(Recorder::new(transcript_paths, mask));
        if protocol != Protocol::V1 {
            state.record_event(EventKind::Note(Note::Protocol { name: protocol }));
        }
        if transport != Transport::Stdio {
            state.record_event(EventKind::Note(Note::Transport { name: transport }));
        }
        state.record_event(EventKind::Note(Note::Scenario { name: scenario.to_owned() }));
        drop(state);
        Ok(Self(shared))
    }

    /// Starts `scenario`: clears the received messages and restores the handler's default responses.
    pub fn begin_scenario(&self, scenario: &str) {
        let mut state = lock(&self.0.state);
        if std::mem::take(&mut state.is_first_scenario) {
            return;
        }
        state.record_event(EventKind::Note(Note::Scenario { name: scenario.to_owned() }));
        state.inbox = Inbox::default();
        state.deferred_responses.clear();
        state.undelivered.clear();
        state.output_transform = None;
        state.queued_requests = None;
        state.handler.reset();
    }

    /// Emulates the editor `profile` in this scenario, including its protocol deviations if `deviates` is
    /// true.
    pub fn emulate_editor(&self, profile: Profile, deviates: bool) {
        let mut state = lock(&self.0.state);
        state.emulator = Some(EditorEmulator::new(profile, deviates, &mut state.handler));
        state.record_event(EventKind::Note(Note::Profile {
            editor: profile.title().to_owned(),
            timeout: profile.request_timeout(),
        }));
    }

    /// Records a deviation in which the emulated editor omits a step.
    pub fn record_deviation(&self, description: &'static str) {
        if let Some(emulator) = &mut lock(&self.0.state).emulator {
            emulator.record_deviation(description);
        }
    }

    /// The emulated editor's protocol deviations in this scenario.
    pub fn deviations(&self) -> Vec<&'static str> {
        lock(&self.0.state).emulator.iter().flat_map(|emulator| emulator.deviations.clone()).collect()
    }

    /// Records `note`, and returns its sequence number.
    pub fn record_note(&self, note: Note) -> Seq {
        let mut state = lock(&self.0.state);
        state.record_event(EventKind::Note(note));
        state.seq()
    }

    /// Returns a closure that records notes through a weak reference to the connection.
    pub fn create_note_recorder(&self) -> impl Fn(Note) + Send + Sync + use<> {
        let weak = Arc::downgrade(&self.0);
        move |note| with_connection(&weak, |connection| _ = connection.record_note(note))
    }

    pub fn find_deferred_response(&self, request: Seq) -> Option<Seq> {
        lock(&self.0.state).deferred_responses.get(&request).copied()
    }

    /// The time since the agent's last line was received.
    pub fn idle_time(&self) -> Duration {
        lock(&self.0.state).last_received_at.elapsed()
    }

    /// The total time that the harness has spent judging and handling the agent's lines.
    pub fn processing_time(&self) -> Duration {
        lock(&self.0.state).processing_time
    }

    pub fn find_response(&self, request: Seq) -> Option<Arc<Message>> {
        lock(&self.0.state).inbox.responses.get(&request).cloned()
    }

    pub fn has_pending_request(&self) -> bool {
        lock(&self.0.state).recorder.as_ref().is_none_or(Recorder::has_pending_request)
    }

    /// Returns the agent's messages in this scenario with a sequence number greater than `seq`.
    pub fn list_messages_after(&self, seq: Seq) -> Vec<Arc<Message>> {
        self.list_messages_between(seq, Seq::MAX)
    }

    pub fn list_messages_between(&self, after: Seq, before: Seq) -> Vec<Arc<Message>> {
        select_messages_between(&lock(&self.0.state).inbox.messages, after, before)
    }

    pub fn list_updates_between(&self, session: &str, after: Seq, before: Seq) -> Vec<Arc<Message>> {
        let inbox = &mut lock(&self.0.state).inbox;
        inbox
            .find_session(session)
            .map_or_else(Vec::new, |session| select_messages_between(&session.updates, after, before))
    }

    pub fn is_busy(&self, session: &str) -> bool {
        lock(&self.0.state).inbox.find_session(session).is_some_and(|session| session.is_busy)
    }

    pub fn with_handler<T>(&self, callback: impl FnOnce(&mut RequestHandler) -> T) -> T {
        callback(&mut lock(&self.0.state).handler)
    }

    /// Calls `callback` with the agent's process. Returns `None` if the connection is closed or the harness
    /// did not spawn the server.
    pub fn with_process<T>(&self, callback: impl FnOnce(&Stdio) -> T) -> Option<T> {
        lock(&self.0.state).transport.as_ref()?.process().map(callback)
    }

    /// Calls `callback` with the remote transport. Returns `None` if the connection is closed or uses stdio.
    pub fn with_remote<T>(&self, callback: impl FnOnce(&mut Remote) -> T) -> Option<T> {
        match &mut lock(&self.0.state).transport {
            Some(TransportHandle::Remote(remote)) => Some(callback(remote)),
            _ => None,
        }
    }

    /// Takes the server process and the cookies, for use by the next connection.
    pub fn take_reconnect_state(&self) -> Option<ReconnectState> {
        self.with_remote(Remote::take_reconnect_state)
    }

    /// Returns the reason that the server rejected a client message. An `off_contract` message counts only if
    /// `is_awaited` returns true for it.
    pub fn find_delivery_error(&self, is_awaited: impl Fn(Seq) -> bool) -> Option<String> {
        let undelivered = lock(&self.0.state).undelivered.clone();
        undelivered
            .into_iter()
            .find(|(seq, off_contract, _)| !off_contract || is_awaited(*seq))
            .map(|(.., reason)| reason)
    }

    /// The reason that the agent exited or disconnected, or `None` if it is still connected.
    pub fn exit_reason(&self) -> Option<String> {
        lock(&self.0.state).exit_reason.as_ref().map(ExitReason::to_string)
    }

    /// The same reason as [`Connection::exit_reason`], as a value that callers can match on.
    pub(crate) fn typed_exit_reason(&self) -> Option<ExitReason> {
        lock(&self.0.state).exit_reason.clone()
    }

    /// The message for the harness limit that the agent has exceeded, if any.
    pub fn exceeded_limit(&self) -> Option<String> {
        lock(&self.0.state).recorder.as_ref()?.exceeded_limit().map(str::to_owned)
    }

    /// The last lines of stderr, unmasked.
    pub fn stderr_tail(&self) -> String {
        lock(&self.0.state).recorder.as_ref().map(Recorder::stderr_tail).unwrap_or_default()
    }

    /// Returns the non-JSON-RPC stdout lines and the last stderr lines, unmasked, each including its
    /// unterminated line.
    pub fn raw_output(&self) -> (String, String) {
        let stderr = self.stderr_tail();
        let state = lock(&self.0.state);
        let [stdout_fragment, stderr_fragment] =
            state.fragments.each_ref().map(|fragment| String::from_utf8_lossy(fragment));
        (state.non_protocol_output.clone() + &stdout_fragment, stderr + &stderr_fragment)
    }

    /// Whether `raw_output` is non-empty for stdout or stderr.
    pub fn has_raw_output(&self) -> bool {
        let (stdout, stderr) = self.raw_output();
        !stdout.is_empty() || !stderr.is_empty()
    }

    /// The findings so far.
    pub fn findings(&self) -> Vec<Finding> {
        lock(&self.0.state).recorder.iter().flat_map(Recorder::findings).cloned().collect()
    }

    /// The rules violated in the current scenario.
    pub fn violated_in_scenario(&self) -> Vec<&'static Rule> {
        let state = lock(&self.0.state);
        state
            .recorder
            .as_ref()
            .map_or(&state.last_violated_rules[..], Recorder::violated_in_scenario)
            .to_vec()
    }

    /// The error from writing the transcript, if any.
    pub fn write_error(&self) -> Option<String> {
        lock(&self.0.state).recorder.as_ref()?.write_error()
    }

    /// Deletes the transcript file and makes `close` return `None`. Events are still judged.
    pub fn discard_recording(&self) {
        if let Some(recorder) = &mut lock(&self.0.state).recorder {
            recorder.discard_recording();
        }
    }

    /// Stores only the first `SAMPLE_LINE_COUNT` lines. Later lines are still judged.
    pub fn enable_sampling(&self) {
        lock(&self.0.state).is_sampling = true;
    }

    /// Closes the agent's stdin or the connection, as an editor does when it quits.
    pub fn close_transport(&self) {
        self.expect_exit();
        if let Some(transport) = &mut lock(&self.0.state).transport {
            transport.close();
        }
    }

    /// Attributes any later exit of the agent to the client, and stops sending.
    pub fn expect_exit(&self) {
        let mut state = lock(&self.0.state);
        state.is_closed_by_client = state.exit_reason.is_none();
        state.record_event(EventKind::Note(Note::ClientClosed));
    }

    /// Kills the remaining processes and finishes the recording. Returns `None` if the connection is already
    /// closed or its recording was discarded.
    pub fn close(&self) -> Option<ConnectionResult> {
        let mut state = lock(&self.0.state);
        let by = if state.exit_reason.is_some() && !state.is_closed_by_client {
            Party::Agent
        } else {
            Party::Client
        };
        let is_spawned = state.transport.as_ref().is_none_or(|transport| transport.process().is_some());
        let status = if is_spawned { "was killed by the harness" } else { "was disconnected by the harness" };
        let status =
            state.exit_reason.get_or_insert_with(|| ExitReason::Other(status.to_owned())).to_string();
        state.record_event(EventKind::Note(Note::End { by, status }));
        state.handler.reset();
        state.transport = None;
        let recorder = state.recorder.take()?;
        state.last_violated_rules = recorder.violated_in_scenario().to_vec();
        recorder.finish_recording()
    }
}

impl State {
    fn seq(&self) -> Seq {
        self.recorder.as_ref().map_or(0, Recorder::seq)
    }

    fn record_event(&mut self, kind: EventKind) -> Vec<Message> {
        self.recorder.as_mut().map(|recorder| recorder.record_event(kind)).unwrap_or_default()
    }

    fn record_exceeded_limit(&mut self, message: String) {
        self.record_event(EventKind::Note(Note::Limit { message }));
    }
}

fn with_connection(weak: &Weak<Shared>, callback: impl FnOnce(&Connection)) {
    if let Some(shared) = weak.upgrade() {
        callback(&Connection(shared));
    }
}
