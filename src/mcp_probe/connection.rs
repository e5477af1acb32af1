//! The server side of MCP, independent of the transport. Each input yields at most one message.

use std::path::PathBuf;

use foldhash::HashMap;
use serde_json::{Value, json};

use super::client::Client;
use super::error::{Error, is_request_id};
use super::protocol::{ElicitationMode, Revision};
use super::{ElicitationEvent, append_to_log, tools};

const ELICIT: &str = "elicitation/create";
/// The key of the elicitation in `inputRequests` and `inputResponses`.
const INPUT_KEY: &str = "question";

pub(super) struct Connection {
    log_file: PathBuf,
    /// Set by `initialize`. Stateless requests do not read it.
    client: Option<Client>,
    elicitation_count: u64,
    /// The id of each `tools/call` that awaits an elicitation's response, by that elicitation's id.
    pending_calls: HashMap<String, Value>,
}

enum Reply {
    Result(Value),
    /// The params of an elicitation that must be answered before there is a result.
    Elicitation(Value),
}

impl Connection {
    pub fn new(log_file: PathBuf, client: Option<Client>) -> Self {
        Self { log_file, client, elicitation_count: 0, pending_calls: HashMap::default() }
    }

    /// Handles a message or a batch, and returns what to send to the client.
    pub fn handle_input(&mut self, input: &Value) -> Option<Value> {
        let accepts_batches = self.client.is_some_and(|client| client.revision == Revision::V2025_03_26);
        match input.as_array() {
            Some(batch) if accepts_batches && !batch.is_empty() => {
                let responses: Vec<_> =
                    batch.iter().filter_map(|message| self.handle_message(message)).collect();
                (!responses.is_empty()).then(|| responses.into())
            }
            _ => self.handle_message(input),
        }
    }

    pub fn is_pending(&self, call_id: &Value) -> bool {
        self.pending_calls.values().any(|pending_id| pending_id == call_id)
    }

    fn handle_message(&mut self, message: &Value) -> Option<Value> {
        let id = message.get("id");
        let params = &message["params"];
        let method = message["method"].as_str().filter(|_| message["jsonrpc"] == "2.0");
        if let Some(method) = method {
            self.write_log_line(method);
        }
        match (method, id, message.get("result").or(message.get("error"))) {
            (Some(method), Some(id), _) if is_request_id(id) => {
                let outcome = self.handle_request(id, method, params);
                Some(outcome.unwrap_or_else(|error| error.into_response(Some(id))))
            }
            (Some("notifications/cancelled"), None, _) => {
                self.pending_calls.retain(|_, call_id| *call_id != params["requestId"]);
                None
            }
            (Some(_), None, _) => None,
            (None, _, Some(outcome)) => {
                let call_id = self.pending_calls.remove(id?.as_str()?)?;
                Some(build_response(&call_id, &tools::build_elicitation_result(outcome)))
            }
            _ => Some(Error::InvalidRequest("Invalid Request").into_response(id)),
        }
    }

    fn handle_request(&mut self, id: &Value, method: &str, params: &Value) -> Result<Value, Error> {
        if method == "initialize" {
            return Ok(build_response(id, &self.initialize(params)?));
        }
        if let Some(client) = Client::from_metadata(params)? {
            return Ok(build_response(id, &self.handle_stateless_request(client, method, params)?));
        }
        let reply = match (method, self.client) {
            ("ping", _) => Reply::Result(json!({})),
            ("server/discover", _) | (_, None) => {
                let message = "`_meta` names no stateless protocol version, and no `initialize` applies";
                return Err(Error::InvalidParams(message));
            }
            ("tools/list", _) => Reply::Result(self.list_tools(params)?),
            ("tools/call", Some(client)) => self.call_tool(client, params)?,
            _ => return Err(Error::MethodNotFound),
        };
        Ok(match reply {
            Reply::Result(result) => build_response(id, &result),
            Reply::Elicitation(params) => {
                self.elicitation_count += 1;
                let elicitation_id = format!("question-{}", self.elicitation_count);
                self.pending_calls.insert(elicitation_id.clone(), id.clone());
                json!({"jsonrpc": "2.0", "id": elicitation_id, "method": ELICIT, "params": params})
            }
        })
    }

    fn initialize(&mut self, params: &Value) -> Result<Value, Error> {
        let client = Client::from_initialize(params)?;
        self.client = Some(client);
        for mode in [ElicitationMode::Form, ElicitationMode::Url] {
            let event =
                if client.supports(mode) { ElicitationEvent::Declared } else { ElicitationEvent::Undeclared };
            self.write_log_line(&event.to_log_line(mode));
        }
        Ok(json!({
            "protocolVersion": client.revision.name(),
            "capabilities": {"tools": {}},
            "serverInfo": build_server_info(),
        }))
    }

    fn handle_stateless_request(&self, client: Client, method: &str, params: &Value) -> Result<Value, Error> {
        let (result_type, mut result) = match method {
            "server/discover" => {
                let versions = Revision::ALL.map(Revision::name);
                let result = json!({"supportedVersions": versions, "capabilities": {"tools": {}}});
                ("complete", add_cache_hints(result))
            }
            "tools/list" => ("complete", add_cache_hints(self.list_tools(params)?)),
            "tools/call" => match self.call_tool(client, params)? {
                Reply::Result(result) => ("complete", result),
                Reply::Elicitation(params) => {
                    let request = json!({"method": ELICIT, "params": params});
                    ("input_required", json!({"inputRequests": {INPUT_KEY: request}}))
                }
            },
            _ => return Err(Error::MethodNotFound),
        };
        result["resultType"] = result_type.into();
        result["_meta"] = json!({"io.modelcontextprotocol/serverInfo": build_server_info()});
        Ok(result)
    }

    fn list_tools(&self, params: &Value) -> Result<Value, Error> {
        if params["cursor"].as_str().is_some_and(|cursor| !cursor.is_empty()) {
            return Err(Error::InvalidParams("`cursor` is invalid: the list has one page"));
        }
        Ok(tools::list_tools(&self.log_file))
    }

    fn call_tool(&self, client: Client, params: &Value) -> Result<Reply, Error> {
        let tool = tools::TOOLS
            .iter()
            .find(|(tool, _)| params["name"] == tools::build_tool_name(tool, &self.log_file));
        let &(_, mode) = tool.ok_or(Error::InvalidParams("`name` is not a tool of this server"))?;
        let text = &params["arguments"]["text"];
        if !text.is_string() {
            return Ok(Reply::Result(tools::build_error_result("The argument `text` must be a string")));
        }
        let Some(mode) = mode else { return Ok(Reply::Result(tools::build_echo_result(text))) };

        let is_stateless = client.revision.is_stateless();
        if let Some(outcome) = params["inputResponses"].get(INPUT_KEY).filter(|_| is_stateless) {
            return Ok(Reply::Result(tools::build_elicitation_result(outcome)));
        }
        if client.supports(mode) {
            self.write_log_line(&ElicitationEvent::Sent.to_log_line(mode));
            return Ok(Reply::Elicitation(tools::build_elicitation(mode, text, client.revision)));
        }
        self.write_log_line(&ElicitationEvent::Undeclared.to_log_line(mode));
        if is_stateless {
            return Err(Error::MissingCapability(mode));
        }
        Ok(Reply::Result(tools::build_error_result(&mode.describe_missing_capability())))
    }

    /// The scratch directory may be deleted while the agent is still connected, so a failure is ignored.
    fn write_log_line(&self, line: &str) {
        _ = append_to_log(&self.log_file, line);
    }
}

fn build_response(id: &Value, result: &Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "result": result})
}

fn build_server_info() -> Value {
    json!({"name": "acp-conform-probe", "version": env!("CARGO_PKG_VERSION")})
}

/// A cached result would hide the client's next request from the log, so each is stale immediately.
fn add_cache_hints(mut result: Value) -> Value {
    result["ttlMs"] = 0.into();
    result["cacheScope"] = "private".into();
    result
}
