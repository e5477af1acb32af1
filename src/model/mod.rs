//! The scripted model: a mock LLM provider on loopback that executes a scenario's scripts.
//!
//! Each prompt contains a nonce. The newest nonce in a request selects the turn, and the number of tool
//! results after it selects the step. A retry therefore gets the same reply, and an auxiliary request, such
//! as one for a title, does not advance the script.

mod action;
mod auxiliary;
mod completion;
mod control;
mod execution;
mod naming;
mod provider;
mod request;
mod schema;
mod script;
mod server;
#[cfg(test)]
mod tests;
mod tools;

use std::sync::{Arc, Mutex};

use tokio::sync::watch;

use crate::transcript::Note;
use crate::util::lock;
pub use action::Action;
use completion::{Completion, FinishReason, TextSegment};
pub use control::{Edit, EditorCall, Query};
use execution::ExchangeHandle;
pub use execution::{Exchange, ExchangeStatus, ScriptExecution};
pub use request::{Request, Role};
pub use script::{Script, Step};

/// A callback that records each request and the model's response.
type Observer = Arc<dyn Fn(Note) + Send + Sync>;

/// The mock model. It serves one agent process at a time.
#[derive(Clone)]
pub struct Model {
    state: Arc<Mutex<State>>,
    /// Notified when the status of an exchange changes.
    notifier: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    executions: Vec<Arc<ScriptExecution>>,
    observer: Option<Observer>,
    has_seen_tools: bool,
    completion_count: u64,
    /// Every request of the current scenario, including auxiliary requests.
    requests: Vec<Arc<Request>>,
    /// Each request and its response text, keyed by completion id.
    conversations: foldhash::HashMap<String, (Arc<Request>, String)>,
    unknown_path: Option<String>,
}

/// Limits memory use if an agent calls its model in an infinite loop.
const MAX_STORED_REQUEST_COUNT: usize = 256;

impl Model {
    pub fn new(notifier: watch::Sender<()>) -> Self {
        Self { state: Arc::default(), notifier }
    }

    /// Registers `observer` for a new agent process. If `offers_tools` is true, a request without tools is
    /// classified as auxiliary even if it arrives first, as a title request may.
    pub fn attach(&self, observer: impl Fn(Note) + Send + Sync + 'static, offers_tools: bool) {
        let mut state = lock(&self.state);
        state.observer = Some(Arc::new(observer));
        state.has_seen_tools = offers_tools;
    }

    /// Clears the previous scenario's state and releases its stalled replies.
    pub fn reset(&self) {
        let mut state = lock(&self.state);
        for execution in state.executions.drain(..) {
            execution.release();
        }
        state.requests.clear();
        state.conversations.clear();
    }

    /// Clears the flag that the process has offered tools, so that a request without tools counts as a turn.
    pub fn reset_tool_detection(&self) {
        lock(&self.state).has_seen_tools = false;
    }

    pub fn start_script(&self, script: Script) -> Arc<ScriptExecution> {
        let execution = Arc::new(ScriptExecution::new(script, self.notifier.clone()));
        lock(&self.state).executions.push(execution.clone());
        execution
    }

    pub fn requests(&self) -> Vec<Arc<Request>> {
        lock(&self.state).requests.clone()
    }

    /// Returns the error message for an agent that has sent no completion request.
    pub fn describe_missing_requests(&self) -> String {
        match &lock(&self.state).unknown_path {
            Some(path) => format!("the agent requested only {path}, which the scripted model does not serve"),
            None => "the agent never called the scripted model".to_owned(),
        }
    }

    /// Builds the completion for `request`. Also returns the exchange's handle if a script supplied the
    /// reply.
    fn create_completion(
        &self,
        provider_name: &str,
        mut request: Request,
    ) -> (Completion, Option<ExchangeHandle>) {
        let mut state = lock(&self.state);
        if let Some((previous_request, previous_reply)) =
            request.previous_completion_id.as_ref().and_then(|id| state.conversations.get(id))
        {
            let history = previous_request.messages.iter().filter(|(role, _)| *role != Role::System).cloned();
            let start = request.messages.iter().take_while(|(role, _)| *role == Role::System).count();
            request.messages.splice(start..start, history.chain([(Role::Assistant, previous_reply.clone())]));
        }
        let request = Arc::new(request);
        state.completion_count += 1;
        if state.requests.len() < MAX_STORED_REQUEST_COUNT {
            state.requests.push(request.clone());
        }
        let is_auxiliary = auxiliary::is_auxiliary_request(&request, state.has_seen_tools);
        state.has_seen_tools |= !is_auxiliary && !request.tools.is_empty();
        let turns =
            state.executions.iter().rev().filter_map(|execution| {
                Some((execution, request.find_messages_after(&execution.script.nonce)?))
            });
        let turn = turns.min_by_key(|(_, later_messages)| later_messages.len());
        let tool_result = turn.and_then(|(_, later_messages)| {
            later_messages.iter().rfind(|(role, _)| *role == Role::ToolResult)
        });
        let tool_result =
            tool_result.map(|(_, text)| truncate_at_whitespace(text).to_owned()).unwrap_or_default();

        // Unique over the whole run, since agents reuse these ids in sessions that outlive a process.
        let id = format!("{:06x}{:03}", fastrand::u32(..1 << 24), state.completion_count);
        let mut completion = Completion::new(id, &request.model);
        let handle = turn
            .filter(|_| !is_auxiliary)
            .and_then(|(execution, _)| execution.populate_completion(&request, &mut completion));
        if handle.is_none() {
            auxiliary::populate_completion(&request, &mut completion);
        }
        completion.input_tokens.take_if(|_| request.omits_usage);
        if state.conversations.len() < MAX_STORED_REQUEST_COUNT {
            state.conversations.insert(completion.id.clone(), (request.clone(), completion.join_text()));
        }
        let observer = state.observer.clone();
        drop(state);
        if let Some(observer) = observer {
            let summary =
                if handle.is_some() { completion.summarize() } else { "answered a side request".to_owned() };
            let failed = matches!(completion.finish, FinishReason::Error(_))
                || completion.text.contains(&TextSegment::Disconnect);
            observer(Note::Model { api: provider_name.to_owned(), tool_result, action: summary, failed });
        }
        self.notifier.send_replace(());
        (completion, handle)
    }
}

/// Returns at most 400 bytes of `text`. Truncates at whitespace, because a partial secret would not be
/// masked.
fn truncate_at_whitespace(text: &str) -> &str {
    let prefix = &text[..text.floor_char_boundary(400)];
    if prefix.len() == text.len() { text } else { &prefix[..prefix.rfind(char::is_whitespace).unwrap_or(0)] }
}
