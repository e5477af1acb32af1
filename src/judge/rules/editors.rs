//! Rules for compatibility with a specific editor. They apply only to `run --client`.

use super::*;
use crate::transcript::ClientTimeout;

rules! {
    party Agent;
    when "a task of `run --client` completes, or fails without the editor's deviations from the protocol" in V1 {
        /// A common task completes in the emulated editor, at least with the editor's protocol deviations disabled.
        Hazard EDITOR_TASK_COMPLETES "editor.task.completes" at "overview"
            by Scenario
            with { needs_profile: true, is_task: true }
            why "The editor's users cannot complete that task with this agent."
            fix "Rerun the task with --transcripts, and compare the editor's capabilities with what the agent relies on.";
        /// No task fails because of the editor's own protocol deviations.
        Hazard CLIENT_TASK_COMPLETES "client.task.completes" at "overview"
            by Scenario when "a task of `run --client` completes at its first attempt, or only without the editor's deviations from the protocol"
            with { needs_profile: true, is_task: true, party: Client }
            why "The editor's users cannot complete that task with a conforming agent."
            fix "Report the deviation to the editor's maintainers. The agent needs no change.";
    }
    when "the agent responds to a request to which the editor of `run --client` applies a timeout" in V1 {
        /// The agent responds to requests within the editor's timeout.
        Hazard EDITOR_ANSWERS_IN_TIME "editor.answers-in-time" at "overview"
            with { needs_profile: true }
            why "The request times out, and the editor reports a failure."
            fix "Respond first, and do slow start-up work afterwards.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    editor_timeout: Option<(String, ClientTimeout)>,
}

impl Checker for Checks {
    fn observe_note(&mut self, note: &Note, _: &ConnectionState, _: &mut Findings) {
        if let Note::Profile { editor, timeout } = note {
            self.editor_timeout = timeout.map(|timeout| (editor.clone(), timeout));
        }
    }

    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if let Some((editor, ClientTimeout { seconds, for_prompts })) = &self.editor_timeout
            && let Some(request) = frame.request().filter(|_| frame.from == Agent)
            && (*for_prompts || frame.method != method::SESSION_PROMPT)
        {
            let elapsed_ms = facts.now_ms.saturating_sub(request.ms);
            findings.check_rule(&EDITOR_ANSWERS_IN_TIME, elapsed_ms <= seconds.saturating_mul(1000), || {
                let method = frame.method;
                let elapsed_seconds = elapsed_ms as f64 / 1000.0;
                violation(format!(
                    "`{method}` took {elapsed_seconds:.1} s: {editor} times out after {seconds} s"
                ))
                .with_cause(method)
            });
        }
    }
}
