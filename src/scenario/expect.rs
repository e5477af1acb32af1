//! Records expectations: rule results that the judge cannot derive from the traffic, with their evidence
//! frames.

use super::health::describe_auth_required;
use super::{Editor, FailureKey, Outcome, Reply, ScenarioError, skip_scenario};
use crate::judge::Rule;
use crate::judge::rules::{
    AUTH_LOGOUT_GATES_AGAIN, AUTH_REQUIRED_ERROR_CODE, EDITOR_TASK_COMPLETES, PROCESS_RELIABLE,
};
use crate::protocol::error_code;
use crate::transcript::{Note, Seq};

/// The rules that can still be judged after an "authentication required" error.
static LOGIN_INDEPENDENT_RULES: [&Rule; 3] =
    [&AUTH_REQUIRED_ERROR_CODE, &AUTH_LOGOUT_GATES_AGAIN, &PROCESS_RELIABLE];

impl Editor {
    /// Records a pass of `rule` if `passed`, and otherwise a violation with `failure_message` and the current
    /// evidence, by default the last exchange.
    pub fn expect(&self, rule: &'static Rule, passed: bool, failure_message: impl Into<String>) {
        // The editor's deviations are deterministic, so an intermittent failure is still attributed to the
        // agent.
        if !passed && self.has_deviations() && *rule != PROCESS_RELIABLE {
            return;
        }
        if let Some(reason) =
            self.find_auth_skip_reason().filter(|_| !LOGIN_INDEPENDENT_RULES.contains(&rule))
        {
            self.lock_state().skipped_expectation_reason = Some(reason);
            return;
        }
        let (message, frames) =
            if passed { Default::default() } else { (failure_message.into(), self.evidence()) };
        self.connection().record_note(Note::Expectation {
            rule: rule.id.to_owned(),
            passed,
            message,
            frames,
        });
    }

    /// Like [`Editor::expect`], for a timing-dependent check. A failure ends the scenario, and is a violation
    /// only if it recurs when the scenario runs alone in a fresh process.
    pub fn expect_with_rerun(&self, rule: &'static Rule, passed: bool, failure_message: &str) -> Outcome {
        if !passed {
            return self.report_suspected_violation(rule, failure_message.to_owned());
        }
        self.expect(rule, true, "");
        Ok(())
    }

    /// Reports a violation of `rule` that may be intermittent. Like a timeout, it requires confirmation by a
    /// rerun.
    pub(crate) fn report_suspected_violation<T>(&self, rule: &'static Rule, message: String) -> Outcome<T> {
        self.find_auth_skip_reason().map_or(Ok(()), skip_scenario)?;
        if self.is_confirming() {
            self.expect(rule, false, &message);
        }
        Err(ScenarioError::Failed { rule, key: FailureKey::Expectation(rule.id), message })
    }

    /// Fails the editor task with `failure_message` unless `passed`. A rerun attributes the failure to the
    /// editor or the agent.
    pub fn require_task_success(&self, passed: bool, failure_message: impl Into<String>) -> Outcome {
        if passed {
            return Ok(());
        }
        self.find_auth_skip_reason().map_or(Ok(()), skip_scenario)?;
        let key = FailureKey::Task(self.scenario_name().to_owned());
        Err(ScenarioError::Failed { rule: &EDITOR_TASK_COMPLETES, key, message: failure_message.into() })
    }

    /// Checks `rule`: `reply` is a result. Ends the scenario if it is an error.
    pub fn expect_ok(&self, rule: &'static Rule, reply: &Reply) -> Outcome {
        self.set_evidence(reply.frame_seqs());
        self.record_reply(reply);
        // "Method not found" has a separate rule.
        if reply.error_code() != Some(error_code::METHOD_NOT_FOUND) {
            self.expect(rule, reply.is_ok(), reply.describe());
        }
        reply.require_ok().map(drop)
    }

    /// Checks `rule`: `reply` is an error with `code`.
    pub fn expect_error(&self, rule: &'static Rule, reply: &Reply, code: i64) {
        self.set_evidence(reply.frame_seqs());
        if self.requires_login(reply) && reply.error_code() != Some(code) {
            self.lock_state().skipped_expectation_reason = Some(describe_auth_required(reply));
            return;
        }
        self.expect(
            rule,
            reply.error_code() == Some(code),
            format!("{}: expected the error {code}", reply.describe()),
        );
    }

    /// Checks `rule`: the agent can still create a session.
    pub async fn expect_alive(&self, rule: &'static Rule) -> Outcome {
        self.attribute_timeout_to(rule);
        let reply = self.send_session_request(self.build_session_request()).await?;
        // After an error response the agent is still responsive, and an earlier scenario may have caused the
        // error.
        if reply.is_ok() {
            self.expect_ok(rule, &reply)
        } else {
            self.report_suspected_violation(rule, reply.describe())
        }
    }

    /// Sets `frames` as the evidence for the next expectations.
    pub fn set_evidence(&self, frames: impl IntoIterator<Item = Seq>) {
        self.lock_state().evidence = frames.into_iter().collect();
    }

    pub(crate) fn evidence(&self) -> Vec<Seq> {
        self.lock_state().evidence.clone()
    }

    /// Reports any later timeout or exit as a violation of `rule`.
    pub fn attribute_timeout_to(&self, rule: &'static Rule) {
        let attribution = &mut self.lock_state().timeout_attribution;
        if attribution.as_ref().is_none_or(|(current_rule, _)| *current_rule != rule) {
            *attribution = Some((rule, Vec::new()));
        }
    }

    /// Like [`Editor::attribute_timeout_to`], with `frames` as the evidence of the cause.
    pub(crate) fn attribute_timeout_with_evidence(&self, rule: &'static Rule, frames: &[Seq]) {
        self.lock_state().timeout_attribution = Some((rule, frames.to_vec()));
    }

    /// Reverts [`Editor::attribute_timeout_to`].
    pub fn clear_timeout_attribution(&self) {
        self.lock_state().timeout_attribution = None;
    }
}

impl Reply {
    /// Sets the request and this reply as the evidence for the next expectations.
    pub fn set_as_evidence(&self, editor: &Editor) {
        editor.set_evidence(self.frame_seqs());
    }
}
