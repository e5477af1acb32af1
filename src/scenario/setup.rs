//! The requests that create, load and resume a session.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Editor, GRACE_PERIOD, McpProbe, Outcome, Reply, Session, get_items, skip_scenario};
use crate::judge::Rule;
use crate::protocol::{Feature, method};

/// A request to create, load or resume a session.
#[derive(Clone)]
pub struct SessionRequest {
    method: &'static str,
    params: Value,
    off_contract: bool,
    needs_type_tags: bool,
}

impl SessionRequest {
    pub fn with_cwd(self, directory: &Path) -> Self {
        self.with_param("cwd", json!(directory))
    }

    pub fn with_mcp_servers<'p>(self, probes: impl IntoIterator<Item = &'p McpProbe>) -> Self {
        let mut entries: Vec<_> = probes.into_iter().map(|probe| probe.server_entry.clone()).collect();
        for entry in entries.iter_mut().filter(|entry| self.needs_type_tags && entry["type"].is_null()) {
            entry["type"] = "stdio".into();
        }
        self.with_param("mcpServers", entries.into())
    }

    pub fn with_param(mut self, key: &str, value: Value) -> Self {
        self.params[key] = value;
        self
    }

    pub fn without_param(mut self, key: &str) -> Self {
        self.params.as_object_mut().map(|params| params.shift_remove(key));
        self
    }

    pub fn into_params(self) -> Value {
        self.params
    }

    /// Marks the request as one that a client must not send.
    pub fn mark_off_contract(self) -> Self {
        Self { off_contract: true, ..self }
    }
}

impl Editor {
    /// Builds the default `session/new` request, with the workspace as `cwd`.
    pub fn build_session_request(&self) -> SessionRequest {
        SessionRequest {
            method: method::SESSION_NEW,
            params: json!({"cwd": self.workspace(), "mcpServers": []}),
            off_contract: false,
            needs_type_tags: self.has_feature(Feature::TaggedValues),
        }
    }

    pub async fn new_session(&self) -> Outcome<Session> {
        // A process that rejects the default request would cause every later scenario to be skipped.
        self.open_session(self.build_session_request())
            .await
            .inspect_err(|_| self.lock_state().is_tainted = true)
    }

    /// Opens a session with `request`. An error response skips the scenario.
    pub async fn open_session(&self, request: SessionRequest) -> Outcome<Session> {
        let reply = self.send_session_request(request.clone()).await?;
        self.build_session(&request, reply)
    }

    /// Opens a session with `request`. An error response violates `rule`.
    pub async fn expect_session_opens(
        &self,
        rule: &'static Rule,
        request: SessionRequest,
    ) -> Outcome<Session> {
        let reply = self.send_session_request(request.clone()).await?;
        if request.method == method::SESSION_NEW && request.params != self.build_session_request().params {
            self.skip_if_default_session_fails(&reply).await?;
        }
        self.expect_ok(rule, &reply)?;
        self.build_session(&request, reply)
    }

    /// Skips the scenario if `reply` rejects a customized `session/new` and the default request fails too,
    /// since the customization is then not the cause.
    pub async fn skip_if_default_session_fails(&self, reply: &Reply) -> Outcome {
        if reply.is_ok() { Ok(()) } else { self.new_session().await.map(drop) }
    }

    /// Sends `request`, and returns its reply without checking it.
    pub async fn send_session_request(&self, request: SessionRequest) -> Outcome<Reply> {
        let SessionRequest { method, params, off_contract, .. } = &request;
        let additional_directories = get_items(&params["additionalDirectories"]).iter();
        let roots =
            additional_directories.chain([&params["cwd"]]).filter_map(Value::as_str).map(PathBuf::from);
        self.connection()
            .with_handler(|handler| handler.files.roots.extend(roots.filter(|root| root.is_absolute())));
        let reply = self.send_request(method, params.clone(), *off_contract).wait_for_reply().await?;
        if let Ok(session) = self.build_session(&request, reply.clone()) {
            // A new session may be busy with agent-initiated activity, which must not be attributed to a
            // turn.
            self.wait_for(GRACE_PERIOD, || {
                (!self.has_feature(Feature::SessionStates) || !self.is_busy(&session.id)).then_some(())
            })
            .await;
            self.connection()
                .with_handler(|handler| handler.files.cwds.insert(session.id.clone(), session.cwd));
            let open_sessions = &mut self.lock_state().open_sessions;
            open_sessions.shift_remove(&session.id);
            open_sessions.insert(session.id);
        }
        Ok(reply)
    }

    /// Builds the session that `reply` to `request` opened.
    pub fn build_session(&self, request: &SessionRequest, reply: Reply) -> Outcome<Session> {
        let id = request.params.get("sessionId").unwrap_or(&reply.require_ok()?["sessionId"]);
        let Some(id) = id.as_str().map(str::to_owned) else {
            return skip_scenario("`session/new` returned no `sessionId`");
        };
        Ok(Session {
            editor: self.clone(),
            id,
            cwd: request.params["cwd"].as_str().unwrap_or_default().into(),
            reply,
        })
    }
}

impl Session {
    /// Builds the request that loads this session. In version 2 that is `session/resume` with `replayFrom`.
    pub fn build_load_request(&self) -> SessionRequest {
        match self.editor.has_feature(Feature::ReplayOnResume) {
            true => self.build_resume_request().with_param("replayFrom", json!({"type": "start"})),
            false => SessionRequest { method: method::SESSION_LOAD, ..self.build_resume_request() },
        }
    }

    /// Builds the `session/resume` request for this session.
    pub fn build_resume_request(&self) -> SessionRequest {
        SessionRequest {
            method: method::SESSION_RESUME,
            ..self
                .editor
                .build_session_request()
                .with_cwd(&self.cwd)
                .with_param("sessionId", self.id.clone().into())
        }
    }

    /// Builds a load request if the agent supports it, or else a resume request. Skips the scenario if it
    /// supports neither.
    pub fn build_restore_request(&self) -> Outcome<SessionRequest> {
        match (self.editor.offers("loadSession"), self.editor.offers("sessionCapabilities.resume")) {
            (true, _) => Ok(self.build_load_request()),
            (_, true) => Ok(self.build_resume_request()),
            _ => skip_scenario("the agent can neither load nor resume a session"),
        }
    }
}
