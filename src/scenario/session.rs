//! The operations on an open session.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde_json::{Value, json};

use super::turn_record::TurnRecord;
use super::turn_tracker::TurnTracker;
use super::{
    Answer, DeferredRequest, Editor, GRACE_PERIOD, Outcome, PERMISSION, PendingRequest, Reply, Step, Turn,
    Updates, get_items, run_with_output_file, say, skip_scenario, stall, write,
};
use crate::judge::Rule;
use crate::model::{Script, ScriptExecution};
use crate::protocol::fields::get_option_id;
use crate::protocol::{Feature, method};
use crate::transcript::Seq;
use crate::util::lock;

/// A session that the agent has created, loaded or resumed.
pub struct Session {
    pub(super) editor: Editor,
    pub id: String,
    pub cwd: PathBuf,
    /// The reply to the request that opened the session.
    pub reply: Reply,
}

impl Editor {
    /// Registers `steps` for a model conversation that no editor prompt starts, such as a subagent's.
    pub fn register_script(&self, steps: impl IntoIterator<Item = Step>) -> Arc<ScriptExecution> {
        let script = Script::new(&self.create_marker(""), steps);
        self.connection().with_handler(|handler| {
            handler.allow_targets(script.actions().map(|action| action.get_target_text()))
        });
        let execution = self.environment().model.start_script(script);
        self.lock_state().scripts.push(execution.clone());
        execution
    }

    /// Whether `session_id` has had a turn in any process with this home directory.
    pub fn has_used_session(&self, session_id: &str) -> bool {
        lock(&self.environment().used_sessions).contains(session_id)
    }

    /// Whether every turn of this scenario has ended.
    pub(super) fn is_idle(&self) -> bool {
        let connection = self.connection();
        let turns = self.lock_state().turns.clone();
        let session_ids = self.lock_state().open_sessions.clone();
        turns
            .iter()
            .all(|turn| turn.tracker.connection != connection || turn.tracker.find_final_reply().is_some())
            && !(self.has_feature(Feature::SessionStates) && session_ids.iter().any(|id| self.is_busy(id)))
    }

    pub(super) fn send_cancel(&self, session_id: &str) {
        self.notify(method::SESSION_CANCEL, json!({"sessionId": session_id}));
        self.lock_state().has_interfered = true;
        self.connection().with_handler(|handler| handler.cancelled_sessions.insert(session_id.to_owned()));
    }

    /// Builds the `session/set_config_option` params that set `option` to `value`.
    pub fn build_config_params(&self, option: &Value, value: &Value) -> Value {
        let mut params = json!({"configId": get_option_id(option), "value": value});
        if value.is_boolean() || self.has_feature(Feature::TaggedValues) {
            params["type"] = if value.is_boolean() { "boolean" } else { "id" }.into();
        }
        params
    }
}

impl Session {
    /// Sends a prompt, to which the scripted model responds with `steps`.
    pub async fn prompt(&self, steps: impl IntoIterator<Item = Step>) -> Outcome<Turn> {
        Ok(self.send_custom_prompt(steps, |text| json!({"prompt": [text]})))
    }

    /// Sends a prompt whose params `build_params` creates from the default text block.
    pub fn send_custom_prompt(
        &self,
        steps: impl IntoIterator<Item = Step>,
        build_params: impl FnOnce(Value) -> Value,
    ) -> Turn {
        self.submit_prompt(self.editor.register_script(steps), build_params, false)
    }

    /// Like [`Session::send_custom_prompt`], for a prompt that a client must not send.
    pub fn send_invalid_prompt(
        &self,
        steps: impl IntoIterator<Item = Step>,
        build_params: impl FnOnce(Value) -> Value,
    ) -> Turn {
        self.submit_prompt(self.editor.register_script(steps), build_params, true)
    }

    fn submit_prompt(
        &self,
        execution: Arc<ScriptExecution>,
        build_params: impl FnOnce(Value) -> Value,
        off_contract: bool,
    ) -> Turn {
        let editor = &self.editor;
        let connection = editor.connection();
        let params = self
            .add_session_id(build_params(json!({"type": "text", "text": execution.script.build_prompt()})));
        connection.with_handler(|handler| handler.cancelled_sessions.remove(&self.id));
        lock(&editor.environment().used_sessions).insert(self.id.clone());
        let is_busy =
            editor.has_feature(Feature::SessionStates) && editor.is_scripted() && editor.is_busy(&self.id);
        let has_script_text =
            |block: &Value| block["text"].as_str().is_some_and(|text| text.contains(&execution.script.nonce));
        let must_reach_model = !off_contract && get_items(&params["prompt"]).iter().any(has_script_text);
        let pending = editor.send_request(method::SESSION_PROMPT, params, off_contract);
        let tracker = Arc::new(match editor.has_feature(Feature::SessionStates) {
            true => TurnTracker::new_v2(
                connection,
                pending.seq,
                &self.id,
                is_busy.then(|| execution.script.marker.clone()),
            ),
            false => TurnTracker::new_v1(connection, pending.seq),
        });
        let record = TurnRecord {
            tracker: tracker.clone(),
            execution: execution.clone(),
            session_id: self.id.clone(),
            must_reach_model,
        };
        editor.lock_state().turns.push(Arc::new(record));
        editor.lock_state().last_error = None;
        Turn::new(pending, tracker, self.id.clone(), execution)
    }

    /// In version 2, waits for the session to become idle after a request whose activity no [`Turn`] tracks.
    pub async fn wait_until_idle(&self) {
        if self.editor.has_feature(Feature::SessionStates) {
            self.editor.send_barrier().await;
            self.editor.wait_for(GRACE_PERIOD, || (!self.editor.is_busy(&self.id)).then_some(())).await;
        }
    }

    /// Sends a prompt, and waits for the end of its turn.
    pub async fn turn(&self, steps: impl IntoIterator<Item = Step>) -> Outcome<Turn> {
        let turn = self.prompt(steps).await?;
        turn.finish().await.map(|()| turn)
    }

    /// Scripts a command, then a write, each creating `output_path`, until the agent requests permission for
    /// one. Returns the turn, the deferred request and the step that triggered it.
    pub async fn trigger_permission_request(
        &self,
        output_path: &Path,
    ) -> Outcome<(Turn, DeferredRequest, Step)> {
        self.editor.answer(PERMISSION, Answer::Defer);
        for step in [run_with_output_file("echo ran", output_path), write(output_path, "written\n")] {
            _ = std::fs::remove_file(output_path);
            let turn = self.prompt([step.clone()]).await?;
            if let Some(request) = turn.wait_for_request_about_file(output_path).await? {
                return Ok((turn, request, step));
            }
        }
        skip_scenario("the agent sent no `session/request_permission`")
    }

    /// Sends `session/cancel` without responding to the session's deferred requests.
    pub fn send_cancel_only(&self) {
        self.editor.send_cancel(&self.id);
    }

    /// Sends `session/cancel`, and responds to the session's deferred requests as the protocol requires.
    pub async fn cancel(&self) -> Outcome {
        self.send_cancel_only();
        let mut deferred_requests = self.editor.list_deferred_requests();
        deferred_requests.retain(|deferred| deferred.request.params()["sessionId"] == self.id);
        if !deferred_requests.is_empty() {
            // The agent's handlers run concurrently, so it could otherwise process the responses before the
            // cancel.
            self.editor.send_barrier().await;
            for deferred in &deferred_requests {
                deferred.respond_cancelled();
            }
        }
        Ok(())
    }

    /// Sends a request with this session's `sessionId`, and waits for the reply.
    pub async fn request(&self, method: &str, params: Value) -> Outcome<Reply> {
        self.editor.request(method, self.add_session_id(params)).await
    }

    /// Like [`Session::request`], for a request that a client must not send.
    pub async fn send_invalid(&self, method: &str, params: Value) -> Outcome<Reply> {
        self.editor.send_invalid(method, self.add_session_id(params)).await
    }

    /// Returns the method and params of a standard request that has no relevant side effect and requires a
    /// response.
    pub fn build_noop_request(&self) -> (&'static str, Value) {
        match self.reply.result()["modes"].get("currentModeId").filter(|mode| mode.is_string()) {
            _ if self.editor.offers("sessionCapabilities.list") => {
                (method::SESSION_LIST, json!({"cwd": self.cwd}))
            }
            Some(mode) => (method::SESSION_SET_MODE, self.add_session_id(json!({"modeId": mode}))),
            None => (method::SESSION_NEW, self.editor.build_session_request().into_params()),
        }
    }

    /// Checks `rule`: if `method` succeeds between turns, it also succeeds while the model's stream is
    /// stalled.
    pub async fn expect_served_mid_turn(&self, rule: &'static Rule, method: &str, params: Value) -> Outcome {
        self.request(method, params.clone()).await?.require_ok()?;
        let turn = self.prompt([say("Working"), stall()]).await?;
        turn.until_stalled().await?;
        let pending = self.editor.start_request(method, self.add_session_id(params));
        let reply = self.editor.wait_for(GRACE_PERIOD, || pending.peek_reply()).await;
        pending.set_as_evidence();
        let message = reply
            .as_ref()
            .map_or(format!("`{method}` got no response while the turn was running"), Reply::describe);
        self.editor.expect(rule, reply.is_some_and(|reply| reply.is_ok()), message);
        turn.release_block();
        turn.finish().await?;
        pending.wait_for_reply().await.map(drop)
    }

    /// Checks `rule`: the agent releases every terminal. The protocol sets no deadline, so if one is still
    /// open, this first runs another turn and closes the session.
    pub async fn require_terminals_released(&self, rule: &'static Rule) -> Outcome {
        let editor = &self.editor;
        let are_released =
            || editor.connection().with_handler(|handler| handler.terminals.are_all_released());
        if !editor.wait_until(GRACE_PERIOD / 3, are_released).await {
            self.turn([say("Anything else?")]).await?;
            self.close_after_delay().await?;
        }
        editor.set_evidence(
            editor
                .list_received_messages()
                .iter()
                .filter(|message| message.method() == method::TERMINAL_CREATE)
                .map(|message| message.seq),
        );
        editor
            .require_within(
                rule,
                "no `terminal/release` for a command that had ended",
                GRACE_PERIOD,
                are_released,
            )
            .await
    }

    pub async fn close(&self) -> Outcome<Reply> {
        self.start_close_request().wait_for_reply().await
    }

    pub fn start_close_request(&self) -> PendingRequest {
        self.editor.lock_state().open_sessions.shift_remove(&self.id);
        self.editor.connection().with_handler(|handler| handler.cancelled_sessions.insert(self.id.clone()));
        if !self.editor.is_idle() {
            self.editor.lock_state().has_interfered = true;
        }
        self.editor.start_request(method::SESSION_CLOSE, self.add_session_id(json!({})))
    }

    pub async fn delete(&self) -> Outcome<Reply> {
        self.editor.lock_state().open_sessions.shift_remove(&self.id);
        lock(&self.editor.environment().used_sessions).remove(&self.id);
        self.request(method::SESSION_DELETE, json!({})).await
    }

    /// Waits briefly for the agent to persist the session, then closes it if the agent supports
    /// `session/close`.
    pub async fn close_after_delay(&self) -> Outcome {
        self.editor.wait_for_late_messages().await;
        if self.editor.offers("sessionCapabilities.close") {
            self.close().await?;
        }
        Ok(())
    }

    /// Returns the updates between the request that opened the session and its response.
    pub fn list_setup_updates(&self) -> Updates {
        let [request, response] = self.reply.frame_seqs();
        Updates(self.editor.connection().list_updates_between(&self.id, request, response))
    }

    /// Whether the agent called `method` between the request that opened the session and its response.
    pub fn has_call_during_setup(&self, method: &str) -> bool {
        let [request, response] = self.reply.frame_seqs();
        self.editor
            .connection()
            .list_messages_between(request, response)
            .iter()
            .any(|message| message.method() == method)
    }

    /// Returns the updates since the session was opened.
    pub fn list_updates(&self) -> Updates {
        self.list_updates_since(&self.reply)
    }

    pub fn list_updates_since(&self, reply: &Reply) -> Updates {
        Updates(self.editor.connection().list_updates_between(&self.id, reply.seq(), Seq::MAX))
    }

    fn add_session_id(&self, mut params: Value) -> Value {
        params["sessionId"] = self.id.clone().into();
        params
    }
}
