//! Queries and expectations on a turn's messages and model requests.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Turn;
use crate::judge::rules::PROMPT_STOP_END_TURN;
use crate::judge::{Message, Rule};
use crate::model::{Action, Request};
use crate::protocol::turn_state::is_active;
use crate::protocol::{Feature, error_code, method};
use crate::scenario::{ModelMode, Outcome, Reply, Role, ToolCall, Updates, skip_scenario};
use crate::transcript::Seq;

impl Turn {
    /// Returns the response or the `idle` update that ended the turn. Skips the scenario if the turn has not
    /// ended.
    pub fn reply(&self) -> Outcome<Reply> {
        self.tracker.find_final_reply().map_or_else(|| skip_scenario("the turn has not ended"), Ok)
    }

    /// Whether the turn has ended with `stop_reason`.
    pub fn ended_with(&self, stop_reason: &str) -> bool {
        self.tracker.find_final_reply().is_some_and(|reply| reply.result()["stopReason"] == stop_reason)
    }

    /// Checks `rule`: the turn ended with `stop_reason`. A stop reason that is not in the schema has a
    /// separate rule.
    pub fn expect_stop_reason(&self, rule: &'static Rule, stop_reason: &str) -> Outcome {
        let reply = self.reply()?;
        let standard_reasons = ["end_turn", "max_tokens", "max_turn_requests", "refusal", "cancelled"];
        let is_checked_by_judge = rule.id == PROMPT_STOP_END_TURN.id && self.ended_with("cancelled");
        if !reply.is_ok()
            || !is_checked_by_judge && standard_reasons.iter().any(|reason| self.ended_with(reason))
        {
            reply.set_as_evidence(self.editor());
            let message = format!("{}: expected \"{stop_reason}\"", reply.describe());
            self.editor().expect(rule, self.ended_with(stop_reason), message);
        }
        Ok(())
    }

    /// Checks `rule`: the prompt was not rejected. Ends the scenario if it was.
    pub fn expect_accepted(&self, rule: &'static Rule) -> Outcome {
        let reply = self.reply()?;
        let run = &self.editor().environment().run;
        // An error is inconclusive if the smoke test's prompt failed too, or if a live provider may have
        // caused it.
        let is_inconclusive =
            run.observations.smoke_test.get().is_none_or(|smoke_test| !smoke_test.accepted_prompt)
                || run.config.model_mode == ModelMode::Live
                    && reply.error_code() != Some(error_code::INVALID_PARAMS);
        if is_inconclusive {
            reply.require_ok()?;
        }
        self.editor().expect_ok(rule, &reply)
    }

    /// Returns the `messageId` of the agent's echo of the prompt, in version 2.
    pub fn find_echo_message_id(&self) -> Option<Value> {
        self.list_updates_since_prompt().find_message_id("user_message_chunk", self.nonce())
    }

    /// Whether the session has been `running` or `requires_action` since the prompt.
    pub fn has_started(&self) -> bool {
        self.tracker.was_session_busy
            || self
                .list_updates_since_prompt()
                .filter_by_kind(&["state_update"])
                .any(|(_, state)| is_active(state))
    }

    /// The `messageId` of the `session/prompt` response, in version 2.
    pub fn message_id(&self) -> Option<Value> {
        self.prompt
            .peek_reply()
            .map(|response| response.result()["messageId"].clone())
            .filter(Value::is_string)
    }

    /// Skips the scenario unless the scripted model received this turn and found a tool for each scripted
    /// call.
    pub fn require_script_executed(&self) -> Outcome {
        self.editor().require_scripted_model()?;
        let exchanges = self.execution.list_exchanges();
        let uses_files =
            |action: &Action| matches!(action, Action::Read(_) | Action::Write(..) | Action::Run(_));
        let lacks_scratch_access = self
            .editor()
            .observations()
            .smoke_test
            .get()
            .is_some_and(|smoke_test| !smoke_test.can_access_scratch);
        match exchanges.iter().find_map(|exchange| exchange.unmatched_action) {
            _ if exchanges.is_empty() => skip_scenario(self.describe_missing_exchange()),
            Some(action) => {
                let names: Vec<_> =
                    exchanges[0].request.tools.iter().map(|tool| tool.name.as_str()).collect();
                let available_tools = if names.len() > 8 {
                    format!("{} tools", names.len())
                } else {
                    format!("[{}]", names.join(", "))
                };
                skip_scenario(format!("the model found no tool to {action} among {available_tools}"))
            }
            None if lacks_scratch_access && self.execution.script.actions().any(uses_files) => skip_scenario(
                "the agent's access to the scratch directory could not be verified; mount {scratch} in its environment",
            ),
            None => Ok(()),
        }
    }

    /// Describes why the model executed no step of this turn's script.
    fn describe_missing_exchange(&self) -> &'static str {
        let requests = self.editor().list_model_requests();
        match requests.iter().rfind(|request| request.contains_text(self.nonce())) {
            Some(request) if request.tools.is_empty() => {
                "the prompt reached the model only without tools, and was answered as a side request"
            }
            Some(_) => "the prompt reached the model, and was answered as a side request",
            None => "the prompt did not reach the model",
        }
    }

    /// Whether the agent has no tool for reading, so that the model had to run a command.
    pub fn lacks_read_tool(&self) -> bool {
        self.list_model_requests().iter().all(|request| !request.has_read_tool())
    }

    /// Whether the model reached the end of its script.
    pub fn is_script_finished(&self) -> bool {
        self.execution.is_finished()
    }

    /// Whether the agent had a tool for each scripted call in the smoke test, with all client capabilities.
    pub fn had_tools_in_smoke_test(&self) -> bool {
        let first_request = self
            .editor()
            .observations()
            .smoke_test
            .get()
            .and_then(|smoke_test| smoke_test.model_request.as_ref());
        first_request
            .is_some_and(|request| self.execution.script.actions().all(|action| request.has_tool_for(action)))
    }

    /// The turn's requests to the model, retries included.
    pub fn list_model_requests(&self) -> Vec<Arc<Request>> {
        self.execution.list_exchanges().into_iter().map(|exchange| exchange.request).collect()
    }

    /// Whether any of the turn's model requests contains `text`.
    pub fn model_saw(&self, text: &str) -> bool {
        self.list_model_requests().iter().any(|request| request.contains_text(text))
    }

    /// Returns the tool results that the agent sent to the model in this turn.
    pub fn list_tool_results(&self) -> Vec<String> {
        let Some(last_request) = self.list_model_requests().pop() else { return Vec::new() };
        let messages = last_request.find_messages_after(self.nonce()).unwrap_or_default().iter();
        messages.filter(|(role, _)| *role == Role::ToolResult).map(|(_, text)| text.clone()).collect()
    }

    /// The session's updates from the prompt up to the turn's end.
    pub fn updates(&self) -> Updates {
        Updates(self.prompt.connection.list_updates_between(
            &self.session_id,
            self.prompt.seq,
            self.end_seq(),
        ))
    }

    /// Returns the session's updates since the prompt, including those after the turn's end.
    pub fn list_updates_since_prompt(&self) -> Updates {
        Updates(self.prompt.connection.list_updates_between(&self.session_id, self.prompt.seq, Seq::MAX))
    }

    /// Returns the agent's calls of `method` during the turn.
    pub fn calls(&self, method: &str) -> Vec<Arc<Message>> {
        let messages = self.prompt.connection.list_messages_between(self.prompt.seq, self.end_seq());
        messages.into_iter().filter(|message| message.method() == method).collect()
    }

    /// Whether the agent sent `fs/read_text_file` for `file` during the turn.
    pub fn has_requested_read(&self, file: impl AsRef<Path>) -> bool {
        self.calls(method::FS_READ_TEXT_FILE).iter().any(|call| call.params()["path"] == json!(file.as_ref()))
    }

    /// The tool calls that the agent has reported since the prompt.
    pub fn tool_calls(&self) -> Vec<ToolCall> {
        self.list_updates_since_prompt().merge_tool_calls(self.editor().has_feature(Feature::Upserts))
    }

    /// Whether any of the turn's tool calls has the status `failed`.
    pub fn has_failed_call(&self) -> bool {
        self.tool_calls().iter().any(|call| call.fields["status"] == "failed")
    }

    fn end_seq(&self) -> Seq {
        self.tracker.find_final_reply().map_or(Seq::MAX, |reply| reply.seq())
    }
}
