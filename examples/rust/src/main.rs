//! An ACP agent on the official Rust SDK, backed by OpenAI chat completions, not streamed.
//!
//! Reads `OPENAI_API_KEY`, `OPENAI_BASE_URL` (plain HTTP only) and, optionally, `OPENAI_MODEL`.

mod model;
mod turn;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use agent_client_protocol::schema::ProtocolVersion;
use agent_client_protocol::v1::schema::{
    CancelNotification, ClientCapabilities, ContentBlock, Implementation, InitializeRequest,
    InitializeResponse, NewSessionRequest, NewSessionResponse, PromptRequest, PromptResponse, SessionId,
    StopReason,
};
use agent_client_protocol::v1::{ConnectionTo, Responder, schema};
use agent_client_protocol::{
    Agent, Client, Error, Result, Stdio, on_receive_notification, on_receive_request,
};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use crate::model::Model;
use crate::turn::Turn;

struct Session {
    cwd: PathBuf,
    /// Locked for as long as a turn runs.
    history: Arc<tokio::sync::Mutex<Vec<Value>>>,
    /// Cancels the latest turn.
    cancel: CancellationToken,
}

#[derive(Default)]
struct State {
    capabilities: ClientCapabilities,
    sessions: HashMap<SessionId, Session>,
}

impl State {
    /// MCP servers are accepted but ignored.
    fn new_session(
        &mut self,
        NewSessionRequest { cwd, .. }: NewSessionRequest,
    ) -> Result<NewSessionResponse> {
        if !cwd.is_absolute() {
            return Err(Error::invalid_params().data("cwd must be absolute"));
        }
        let id = SessionId::new(uuid::Uuid::new_v4().to_string());
        let session = Session { cwd, history: Arc::default(), cancel: CancellationToken::new() };
        self.sessions.insert(id.clone(), session);
        Ok(NewSessionResponse::new(id))
    }

    fn start_turn(&mut self, request: PromptRequest, client: ConnectionTo<Client>) -> Result<Turn> {
        let PromptRequest { session_id, prompt, .. } = request;
        let session = self
            .sessions
            .get_mut(&session_id)
            .ok_or_else(|| schema::Error::session_not_found(session_id.clone()))?;
        let text = prompt.into_iter().map(extract_prompt_text).collect::<Result<Vec<_>>>()?.join("\n");
        let mut history = Arc::clone(&session.history)
            .try_lock_owned()
            .map_err(|_| Error::invalid_request().data("a turn is already running"))?;
        history.push(json!({"role": "user", "content": text}));
        session.cancel = CancellationToken::new();
        Ok(Turn {
            client,
            capabilities: self.capabilities.clone(),
            session_id,
            cwd: session.cwd.clone(),
            history,
            cancel: session.cancel.clone(),
        })
    }
}

fn extract_prompt_text(block: ContentBlock) -> Result<String> {
    match block {
        ContentBlock::Text(block) => Ok(block.text),
        ContentBlock::ResourceLink(link) => Ok(format!("[{}]({})", link.name, link.uri)),
        _ => Err(Error::invalid_params().data("only text and resource links are supported")),
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = Model::from_env()?;
    let state = Mutex::new(State::default());
    let lock_state = || state.lock().expect("no handler panics while it holds the lock");

    Agent
        .v1()
        .name("example-rust")
        .on_receive_request(
            async |request: InitializeRequest, responder, _| {
                lock_state().capabilities = request.client_capabilities;
                let info = Implementation::new("example-rust", env!("CARGO_PKG_VERSION"));
                responder.respond(InitializeResponse::new(ProtocolVersion::V1).agent_info(info))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: NewSessionRequest, responder, _| {
                responder.respond_with_result(lock_state().new_session(request))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async |request: PromptRequest, responder: Responder<_>, client: ConnectionTo<Client>| {
                let turn = match lock_state().start_turn(request, client.clone()) {
                    Ok(turn) => turn,
                    Err(error) => return responder.respond_with_error(error),
                };
                let model = model.clone();
                let cancel = turn.cancel.clone();
                // A handler blocks every later message, `session/cancel` included, so the turn is spawned.
                client.spawn(async move {
                    let result = turn.run(&model).await;
                    let result = if cancel.is_cancelled() { Ok(StopReason::Cancelled) } else { result };
                    responder.respond_with_result(result.map(PromptResponse::new))
                })
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async |notification: CancelNotification, _| {
                if let Some(session) = lock_state().sessions.get(&notification.session_id) {
                    session.cancel.cancel();
                }
                Ok(())
            },
            on_receive_notification!(),
        )
        .connect_to(Stdio::new())
        .await?;
    Ok(())
}
