//! Invalid input, after which the agent should return the correct error and stay responsive.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::liveness::expect_responsive;
use super::params::{self, ParamsMutation};
use crate::Transport;
use crate::protocol::MessageKind;
use crate::scenario::prelude::*;
use crate::scenario::{PendingRequest, ScenarioError};

/// How long to wait for the error response after the response to a later request.
const LATE_ERROR_TIMEOUT: Duration = Duration::from_millis(300);

/// The valid message to truncate or corrupt. It has no `id`, which a lenient parser could recover and respond
/// to.
const VALID_MESSAGE: &str =
    r#"{"jsonrpc":"2.0","method":"_acp-conform/unknown","params":{"a":[1,"b\n",null]}}"#;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub enum Illegal {
    /// A message truncated to this many bytes.
    Truncated(u8),
    /// A message with this character inserted at this byte offset.
    Corrupted(u8, char),
    /// A request with these bytes in a string.
    BadUtf8(Vec<u8>),
    Envelope(Envelope),
    /// An array of this many requests.
    Batch(u8),
    /// A response with this `id`, which matches no request.
    #[serde(rename = "stray-result")]
    UnsolicitedResult(Value),
    #[serde(rename = "stray-error")]
    UnsolicitedError(Value),
    /// A second response to each request of the agent, during the turn.
    #[serde(rename = "doubled")]
    DuplicateResponse,
    /// A request whose params have the value at `pointer` replaced by `replacement`, or removed if that is
    /// empty.
    Params {
        method: String,
        #[serde(rename = "at")]
        pointer: String,
        #[serde(rename = "with", default, skip_serializing_if = "Vec::is_empty")]
        replacement: Vec<Value>,
    },
}

impl From<ParamsMutation> for Illegal {
    fn from(ParamsMutation { method, pointer, replacement }: ParamsMutation) -> Self {
        Self::Params { method: method.to_owned(), pointer, replacement: replacement.into_iter().collect() }
    }
}

/// Valid JSON that is not a valid JSON-RPC request.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
pub enum Envelope {
    EmptyObject,
    Null,
    Number,
    String,
    NoVersion,
    OldVersion,
    NoMethod,
    NumberAsMethod,
    ObjectAsId,
    BooleanAsId,
    StringAsParams,
}

impl Envelope {
    /// Returns the corrupted `request`, and whether a lenient agent could still recognize and handle it.
    fn corrupt_request(self, mut request: Value) -> (Value, bool) {
        let (key, value, is_recoverable) = match self {
            Self::EmptyObject => return (json!({}), false),
            Self::Null => return (Value::Null, false),
            Self::Number => return (json!(7), false),
            Self::String => return (json!(method::SESSION_NEW), false),
            Self::NoVersion => ("jsonrpc", None, true),
            Self::OldVersion => ("jsonrpc", Some(json!("1.0")), true),
            Self::NoMethod => ("method", None, false),
            Self::NumberAsMethod => ("method", Some(json!(7)), false),
            Self::ObjectAsId => ("id", Some(json!({"n": request["id"]})), true),
            Self::BooleanAsId => ("id", Some(json!(true)), true),
            Self::StringAsParams => ("params", Some(json!("text")), true),
        };
        match value {
            Some(value) => request[key] = value,
            None => _ = request.as_object_mut().map(|members| members.shift_remove(key)),
        }
        (request, is_recoverable)
    }
}

/// The expected response to an invalid line.
struct ExpectedError {
    rule: &'static Rule,
    /// The accepted error codes. The first is the preferred one.
    codes: &'static [i64],
    /// Whether handling the request normally is also accepted.
    is_recoverable: bool,
}

impl Illegal {
    pub async fn run(&self, editor: &Editor) -> Outcome {
        let build_ping = || json!({"jsonrpc": "2.0", "id": editor.connection().allocate_request_id(), "method": PING_METHOD, "params": {"a": "§"}});
        let parse_error =
            |codes, is_recoverable| Some(ExpectedError { rule: &ERROR_PARSE, codes, is_recoverable });
        let invalid_request_error = |codes, is_recoverable| {
            Some(ExpectedError { rule: &ERROR_INVALID_REQUEST, codes, is_recoverable })
        };
        let clamp_offset = |offset: u8| usize::from(offset).clamp(1, VALID_MESSAGE.len() - 1);
        let (line, expected_error): (Vec<u8>, _) = match self {
            Self::DuplicateResponse => return send_duplicate_responses(editor).await,
            Self::Params { method, pointer, replacement } => {
                return match params::send_invalid_params(editor, method, pointer, replacement.first()).await {
                    // Over HTTP the agent may reject the request with an error status, which must not skip
                    // later cases.
                    Err(ScenarioError::Skipped(_))
                        if editor.connection().find_delivery_error(|_| true).is_some() =>
                    {
                        Ok(())
                    }
                    outcome => outcome,
                };
            }
            // RFC 6455 requires closing the WebSocket on a text frame with invalid UTF-8.
            Self::BadUtf8(_) if editor.transport() == Transport::WebSocket => return Ok(()),
            Self::Truncated(length) => (
                VALID_MESSAGE[..clamp_offset(*length)].into(),
                parse_error(&[error_code::PARSE_ERROR], false),
            ),
            Self::Corrupted(offset, character) => {
                let (start, end) = VALID_MESSAGE.split_at(clamp_offset(*offset));
                let line = format!("{start}{character}{end}");
                if *character == '\n' || serde_json::from_str::<IgnoredAny>(&line).is_ok() {
                    return Ok(());
                }
                (line.into(), parse_error(&[error_code::PARSE_ERROR], false))
            }
            Self::BadUtf8(bytes) if bytes.iter().any(u8::is_ascii) || str::from_utf8(bytes).is_ok() => {
                return Ok(());
            }
            Self::BadUtf8(bytes) => {
                let line = build_ping().to_string();
                (
                    line.split('§').map(str::as_bytes).collect::<Vec<_>>().join(&bytes[..]),
                    parse_error(&[error_code::PARSE_ERROR, error_code::INVALID_REQUEST], true),
                )
            }
            Self::Envelope(envelope) => {
                let (json, is_recoverable) = envelope.corrupt_request(build_ping());
                // Without `method` the message may be a malformed response, which requires no reply.
                (
                    json.to_string().into(),
                    invalid_request_error(&[error_code::INVALID_REQUEST], is_recoverable)
                        .filter(|_| *envelope != Envelope::NoMethod),
                )
            }
            // Version 1 has no batches, so an agent may return either an invalid-request or a parse error.
            Self::Batch(count) => {
                let batch: Value = (0..*count).map(|_| build_ping()).collect();
                (
                    batch.to_string().into(),
                    invalid_request_error(
                        &[error_code::INVALID_REQUEST, error_code::PARSE_ERROR],
                        *count > 0,
                    ),
                )
            }
            Self::UnsolicitedResult(id) => {
                (json!({"jsonrpc": "2.0", "id": id, "result": {}}).to_string().into(), None)
            }
            Self::UnsolicitedError(id) => {
                let error = json!({"code": error_code::INTERNAL_ERROR, "message": "Internal error"});
                (json!({"jsonrpc": "2.0", "id": id, "error": error}).to_string().into(), None)
            }
        };
        let sent = editor.send_raw_line(line);
        expect_responsive(editor, &ERROR_SURVIVES_BAD_INPUT, &[sent.seq()]).await?;
        if let Some(expected_error) = expected_error {
            expect_error_response(editor, &sent, expected_error).await;
        }
        Ok(())
    }
}

async fn expect_error_response(
    editor: &Editor,
    sent: &PendingRequest,
    ExpectedError { rule, codes, is_recoverable }: ExpectedError,
) {
    // If the agent ignores extension requests, no response may mean that it parsed the request.
    if is_recoverable && editor.observations().supports_barriers.get() == Some(&false) {
        return;
    }
    let is_accepted = |code: &i64| {
        codes.contains(code)
            || is_recoverable && matches!(*code, error_code::METHOD_NOT_FOUND | error_code::INVALID_PARAMS)
    };
    let is_answered = || {
        sent.list_later_error_codes().iter().any(is_accepted) || is_recoverable && sent.peek_reply().is_some()
    };
    let has_answered = editor.wait_until(LATE_ERROR_TIMEOUT, is_answered).await;
    sent.set_as_evidence();
    let actual = sent
        .list_later_error_codes()
        .first()
        .map_or("no error response".to_owned(), |code| format!("the error {code}"));
    editor.expect(
        rule,
        has_answered,
        format!("the agent sent {actual} for the invalid line: expected the error {}", codes[0]),
    );
}

async fn send_duplicate_responses(editor: &Editor) -> Outcome {
    if !editor.is_scripted() {
        return Ok(());
    }
    let session = editor.new_session().await?;
    let turn = session.prompt([write(editor.new_path(), "written\n"), stall(), say("Done")]).await?;
    turn.wait_until("the model stalled", || turn.is_stalled() || turn.reply().is_ok()).await?;
    let mut requests = editor.connection().list_messages_after(turn.prompt.seq());
    requests.retain(|message| message.kind == MessageKind::Request);
    let send_duplicate = |id: &Value| {
        editor.send_raw_line(json!({"jsonrpc": "2.0", "id": id, "result": {}}).to_string()).seq()
    };
    let duplicate_seqs: Vec<_> =
        requests.iter().map(|request| send_duplicate(&request.value["id"])).collect();
    if !duplicate_seqs.is_empty() {
        editor.attribute_timeout_with_evidence(&ERROR_SURVIVES_BAD_INPUT, &duplicate_seqs);
    }
    turn.release_block();
    turn.finish().await?;
    if duplicate_seqs.is_empty() {
        Ok(())
    } else {
        expect_responsive(editor, &ERROR_SURVIVES_BAD_INPUT, &duplicate_seqs).await
    }
}
