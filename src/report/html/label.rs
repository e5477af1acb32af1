//! Builds the short label of each event in the sequence diagram.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::protocol::Party;
use crate::transcript::{EventKind, Line, Note};

/// A body above this size is not parsed for its label.
const MAX_BODY_BYTES: usize = 256 << 10;
const MAX_PENDING_REQUEST_COUNT: usize = 10_000;

/// The style of an event in the diagram. Each variant serializes to its classes in `page.css`.
#[derive(Clone, Copy, PartialEq, Serialize)]
pub(super) enum EventStyle {
    #[serde(rename = "client")]
    ClientCall,
    #[serde(rename = "client reply")]
    ClientReply,
    #[serde(rename = "agent")]
    AgentCall,
    #[serde(rename = "agent reply")]
    AgentReply,
    #[serde(rename = "model")]
    Model,
    #[serde(rename = "stderr")]
    Stderr,
    /// A check that passed.
    #[serde(rename = "note check")]
    Check,
    #[serde(rename = "note")]
    Note,
}

#[derive(Deserialize)]
struct Envelope<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: Option<String>,
    params: Option<&'a RawValue>,
    result: Option<&'a RawValue>,
    error: Option<&'a RawValue>,
}

/// Labels the events of one connection in order, so that a response's label includes its request's method.
#[derive(Default)]
pub(super) struct Labeller {
    methods: HashMap<(Party, String), String>,
}

impl Labeller {
    pub fn label_event(&mut self, kind: &EventKind) -> (EventStyle, String) {
        match kind {
            EventKind::Line(line) => {
                let (is_response, label) = self.label_message(line).unwrap_or_else(|| {
                    (false, format!("not a single message: {}", decode_prefix(&line.bytes)))
                });
                let shape = match (line.from, is_response) {
                    (Party::Client, false) => EventStyle::ClientCall,
                    (Party::Client, true) => EventStyle::ClientReply,
                    (Party::Agent, false) => EventStyle::AgentCall,
                    (Party::Agent, true) => EventStyle::AgentReply,
                };
                (shape, if line.off_contract { format!("intentionally invalid: {label}") } else { label })
            }
            EventKind::Stderr(bytes) => (EventStyle::Stderr, format!("stderr: {}", decode_prefix(bytes))),
            EventKind::Note(note) => label_note(note),
        }
    }

    /// Returns whether `line` is a response, and its label. Returns `None` if it is not a single JSON-RPC
    /// message.
    fn label_message(&mut self, line: &Line) -> Option<(bool, String)> {
        let object = Some(line.bytes.trim_ascii_start()).filter(|text| text.starts_with(b"{"))?;
        let Envelope { id, method, params, result, error } = serde_json::from_slice(object).ok()?;
        let body = params.or(error).or(result).map(RawValue::get).filter(|text| text.len() <= MAX_BODY_BYTES);
        let body: Value = body.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let id_label = id.map(|id| format!("#{}", id.get()));
        let mut parts = Vec::new();
        let is_response = method.is_none();
        if let Some(method) = method {
            if let Some(id_label) =
                id_label.clone().filter(|_| self.methods.len() < MAX_PENDING_REQUEST_COUNT)
            {
                self.methods.insert((line.from, id_label), decode_prefix(method.as_bytes()));
            }
            let update = &body["update"];
            // All updates have the same method, so `sessionUpdate` is the more specific label.
            parts.push(update["sessionUpdate"].as_str().map_or(method, str::to_owned));
            parts.extend(id_label);
            let details = [&update["status"], &update["title"], &update["content"]["text"]];
            parts.extend(details.into_iter().filter_map(Value::as_str).map(str::to_owned));
        } else {
            parts.extend(
                id_label.clone().and_then(|id_label| self.methods.remove(&(line.from.peer(), id_label))),
            );
            parts.extend(id_label);
            let outcome = body["stopReason"].as_str().or(body["outcome"]["outcome"].as_str());
            parts.push(match error {
                Some(_) => format!("error {}", body["code"]),
                None => outcome.unwrap_or("result").to_owned(),
            });
        }
        Some((is_response, parts.join(" ")))
    }
}

fn label_note(note: &Note) -> (EventStyle, String) {
    let label = match note {
        Note::Protocol { name } => format!("the protocol is {name}"),
        Note::Transport { name } => format!("the transport is {name}"),
        Note::Http(exchange) => exchange.to_string(),
        Note::Route { via } => format!("from {via}"),
        Note::Binary { by, .. } => format!("the {by} sent a binary frame"),
        Note::Reconnected => "this connection replaces one that was dropped".to_owned(),
        Note::Model { action: did, .. } => return (EventStyle::Model, did.clone()),
        Note::Expectation { rule, passed: true, .. } => {
            return (EventStyle::Check, format!("passed: {rule}"));
        }
        Note::Expectation { rule, message, .. } => format!("violated {rule}: {message}"),
        Note::Launch { cwd, .. } => format!("the agent starts in {cwd}"),
        Note::Imported { .. } => "imported from another log format".to_owned(),
        Note::Silence { .. } => "no traffic".to_owned(),
        Note::Profile { editor, .. } => format!("the harness emulates {editor}"),
        Note::Scenario { name } => format!("{name} begins"),
        Note::Initialized => "the handshake is done".to_owned(),
        Note::ScenarioEnd => "the scenario ends, and clean-up begins".to_owned(),
        Note::TurnBlocked { by, .. } => format!("the turn is blocked by the {by:?}").to_lowercase(),
        Note::Timeout { message, .. } => format!("timeout: {message}"),
        Note::ClientClosed => "the editor disconnects".to_owned(),
        Note::Limit { message } => format!("limit: {message}"),
        Note::End { by, status } => format!("the {by} ends the connection: {status}"),
        Note::Unknown => "an unknown event from a newer release".to_owned(),
    };
    (EventStyle::Note, label)
}

fn decode_prefix(bytes: &[u8]) -> String {
    String::from_utf8_lossy(&bytes[..bytes.len().min(200)]).into_owned()
}
