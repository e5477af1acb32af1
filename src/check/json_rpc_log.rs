//! Reads plain JSON-RPC logs, which have one message per line and no sender information.
//!
//! The sender of a request or notification is inferred from its method, and that of a response from its
//! request. A wrong inference could cause a false finding, so ambiguous messages are skipped.

use std::collections::VecDeque;

use foldhash::HashMap;
use serde_json::Value;

use super::entry::{Entry, build_import_entry};
use super::log_line::{LogLine, MessageHeader};
use crate::protocol::Party::{Agent, Client};
use crate::protocol::{MessageKind, Party, method};
use crate::schema::{SchemaErrorKind, Schemas, V1, V2};
use crate::transcript::{Event, EventKind, Line, ReadError};

/// A logger that merges both directions may write a response up to this many lines before its request.
const MAX_REORDER_LINE_COUNT: usize = 8;
const RECENT_RESPONSE_COUNT: usize = 256;
/// The methods whose results have required fields, and can therefore be identified by their schema.
const IDENTIFIABLE_METHODS: [&str; 9] = [
    method::INITIALIZE,
    method::SESSION_NEW,
    method::SESSION_LIST,
    method::SESSION_PROMPT,
    method::SESSION_REQUEST_PERMISSION,
    method::FS_READ_TEXT_FILE,
    method::TERMINAL_CREATE,
    method::TERMINAL_OUTPUT,
    method::ELICITATION_CREATE,
];

/// A request without a response yet. If `sender` is `None`, the request and its response are skipped.
struct PendingRequest {
    sender: Option<Party>,
    method: String,
}

#[derive(Default)]
pub(super) struct JsonRpcLogReader {
    has_started: bool,
    /// The log includes `initialize`, so it contains the request of every response.
    has_initialize: bool,
    /// Pending requests, keyed by id without regard to its JSON type.
    pending_requests: HashMap<String, Vec<PendingRequest>>,
    /// The id and sender of the most recent responses.
    recent_responses: VecDeque<(String, Party)>,
    /// The id of each party's last request.
    last_ids: [Option<String>; 2],
    /// Responses whose request has not been read yet: line number, id and line.
    unmatched_responses: VecDeque<(usize, String, LogLine)>,
    /// Error responses whose id is pending on both sides, deferred until the other response identifies their
    /// sender.
    ambiguous_errors: HashMap<String, (usize, LogLine)>,
    skipped_count: usize,
}

impl JsonRpcLogReader {
    /// Passes each message to `on_entry`. Returns the number of skipped messages.
    pub fn read_log(
        lines: impl Iterator<Item = Result<(usize, Vec<u8>), ReadError>>,
        on_entry: &mut impl FnMut(Entry),
    ) -> Result<usize, ReadError> {
        let mut reader = Self::default();
        for (line, count) in lines.zip(0..) {
            let (line_number, bytes) = line?;
            reader.process_line(line_number, LogLine::new(bytes), on_entry)?;
            if count % MAX_REORDER_LINE_COUNT == 0 {
                reader.flush_unmatched_responses(
                    line_number.saturating_sub(2 * MAX_REORDER_LINE_COUNT),
                    on_entry,
                );
            }
        }
        reader.resolve_ambiguous_errors(on_entry);
        reader.flush_unmatched_responses(usize::MAX, on_entry);
        Ok(reader.skipped_count)
    }

    fn process_line(
        &mut self,
        line_number: usize,
        log_line: LogLine,
        on_entry: &mut impl FnMut(Entry),
    ) -> Result<(), ReadError> {
        let MessageHeader { id, method, target_request_id: target } =
            log_line.parse_header().map_err(|cause| ReadError::new(line_number, cause))?;
        let Some(method) = method else {
            let id =
                id.ok_or_else(|| ReadError::new(line_number, "the message has neither `method` nor `id`"))?;
            self.process_response(line_number, id, log_line, on_entry);
            return Ok(());
        };
        // A log may span an agent restart, which resets request ids and sessions.
        if method == method::INITIALIZE && self.has_started {
            self.resolve_ambiguous_errors(on_entry);
            self.flush_unmatched_responses(line_number.saturating_sub(2), on_entry);
            on_entry(Entry::NewConnection);
            *self = Self {
                skipped_count: self.skipped_count,
                unmatched_responses: std::mem::take(&mut self.unmatched_responses),
                ..Self::default()
            };
        }
        self.has_initialize |= method == method::INITIALIZE;
        let sender = self.infer_caller(&method, id.as_deref(), target);
        self.emit_line(line_number, sender, log_line, on_entry);
        let Some(id) = id else { return Ok(()) };
        if let Some(sender) = sender {
            self.last_ids[sender as usize] = Some(id.clone());
        }
        let request = PendingRequest { sender, method };
        let matches_request = |(_, early_id, log_line): &(usize, String, LogLine)| {
            self.has_initialize
                && *early_id == id
                && log_line
                    .parse_result()
                    .is_none_or(|result| match_result(&request, &result) > SchemaMatch::Invalid)
        };
        let response = self
            .unmatched_responses
            .iter()
            .position(matches_request)
            .and_then(|index| self.unmatched_responses.remove(index));
        let pending = self.pending_requests.entry(id).or_default();
        pending.push(request);
        let newest_index = pending.len() - 1;
        if let Some((line_number, id, log_line)) = response {
            self.emit_response(line_number, &id, newest_index, log_line, on_entry);
        }
        Ok(())
    }

    fn infer_caller(&self, method: &str, id: Option<&str>, target: Option<String>) -> Option<Party> {
        let schemas =
            if V1.list_method_usages(method).next().is_some() || method.starts_with('_') { &V1 } else { &V2 };
        let is_defined_for = |party| {
            schemas
                .list_method_usages(method)
                .any(|(sender, kind)| sender == party && kind != MessageKind::Response)
        };
        let has_pending = |party, id: &str| {
            self.pending_requests.get(id).into_iter().flatten().any(|request| request.sender == Some(party))
        };
        find_unique_party(is_defined_for).or_else(|| match id {
            // Each party has its own id sequence.
            Some(id) => find_unique_party(|party| {
                is_next_id(self.last_ids[party as usize].as_deref(), id) && !has_pending(party, id)
            }),
            None if method == method::CANCEL_REQUEST => {
                target.and_then(|target| find_unique_party(|party| has_pending(party, &target)))
            }
            None => None,
        })
    }

    /// Matches a response to a pending request. If both parties have a request with `id` pending, prefers the
    /// one whose schema matches the result, then the newer one.
    fn process_response(
        &mut self,
        line_number: usize,
        id: String,
        log_line: LogLine,
        on_entry: &mut impl FnMut(Entry),
    ) {
        let Some(pending) = self.pending_requests.get(&id) else {
            return self.unmatched_responses.push_back((line_number, id, log_line));
        };
        let result = log_line.parse_result();
        let recent = pending.len().saturating_sub(2)..pending.len();
        let match_at = |&index: &usize| result.as_ref().map(|result| match_result(&pending[index], result));
        let best_index = if pending.len() > 1 { recent.max_by_key(match_at).unwrap_or_default() } else { 0 };
        match result {
            Some(result)
                if match_result(&pending[best_index], &result) == SchemaMatch::Invalid
                    && self.may_match_other_party(&pending[best_index], &result) =>
            {
                self.unmatched_responses.push_back((line_number, id, log_line))
            }
            None if pending.len() > 1 && !self.ambiguous_errors.contains_key(&id) => {
                _ = self.ambiguous_errors.insert(id, (line_number, log_line))
            }
            _ => {
                // Emit the deferred response first, to preserve the order of the log.
                let earlier = self.ambiguous_errors.remove(&id).filter(|_| pending.len() > 1);
                let other_index = if best_index == pending.len() - 1 {
                    best_index.saturating_sub(1)
                } else {
                    best_index + 1
                };
                let shift = usize::from(earlier.is_some() && other_index < best_index);
                if let Some((line_number, log_line)) = earlier {
                    self.emit_response(line_number, &id, other_index, log_line, on_entry);
                }
                self.emit_response(line_number, &id, best_index - shift, log_line, on_entry);
            }
        }
    }

    /// Whether `result`, which does not match `request`, may belong to a request of the other party that has
    /// not been read yet.
    fn may_match_other_party(&self, request: &PendingRequest, result: &Value) -> bool {
        let sender = request.sender.map(Party::peer);
        let matches_method = |method: &&str| {
            match_result(&PendingRequest { sender, method: (*method).to_owned() }, result)
                == SchemaMatch::Exact
        };
        if is_empty(result) { !self.has_initialize } else { IDENTIFIABLE_METHODS.iter().any(matches_method) }
    }

    /// Assigns each remaining ambiguous error response to the newest pending request with its id.
    fn resolve_ambiguous_errors(&mut self, on_entry: &mut impl FnMut(Entry)) {
        let mut ambiguous_errors = Vec::from_iter(std::mem::take(&mut self.ambiguous_errors));
        ambiguous_errors.sort_by_key(|(_, (line_number, _))| *line_number);
        for (id, (line_number, log_line)) in ambiguous_errors {
            let newest_index = self.pending_requests.get(&id).map_or(0, |pending| pending.len() - 1);
            self.emit_response(line_number, &id, newest_index, log_line, on_entry);
        }
    }

    /// Emits `log_line` as the response to the pending request at `index` among those with `id`.
    fn emit_response(
        &mut self,
        line_number: usize,
        id: &str,
        index: usize,
        log_line: LogLine,
        on_entry: &mut impl FnMut(Entry),
    ) {
        let Some(pending) = self.pending_requests.get_mut(id) else { return self.skipped_count += 1 };
        let sender = pending.remove(index).sender.map(Party::peer);
        if pending.is_empty() {
            self.pending_requests.remove(id);
        }
        if self.recent_responses.len() == RECENT_RESPONSE_COUNT {
            self.recent_responses.pop_front();
        }
        self.recent_responses.extend(sender.map(|sender| (id.to_owned(), sender)));
        self.emit_line(line_number, sender, log_line, on_entry);
    }

    /// Flushes the unmatched responses before line `before`, which are duplicates or have a wrong id.
    fn flush_unmatched_responses(&mut self, before: usize, on_entry: &mut impl FnMut(Entry)) {
        while let Some((line_number, id, log_line)) =
            self.unmatched_responses.pop_front_if(|(line_number, ..)| *line_number < before)
        {
            let result = log_line.parse_result().filter(|result| !is_empty(result));
            let could_respond = |party: Party| {
                let mut pending = self
                    .pending_requests
                    .values()
                    .flatten()
                    .filter(|request| request.sender == Some(party.peer()));
                result.as_ref().is_some_and(|result| {
                    pending.any(|request| match_result(request, result) == SchemaMatch::Exact)
                })
            };
            // In any other case, the response may belong to a request that is missing from the log.
            let is_unmatched = self.has_initialize && !self.pending_requests.contains_key(&id);
            let infer_sender = || {
                find_unique_party(|party| self.recent_responses.contains(&(id.clone(), party)))
                    .or_else(|| find_unique_party(could_respond))
            };
            let sender = is_unmatched.then(infer_sender).flatten();
            self.emit_line(line_number, sender, log_line, on_entry);
        }
    }

    fn emit_line(
        &mut self,
        line_number: usize,
        sender: Option<Party>,
        log_line: LogLine,
        on_entry: &mut impl FnMut(Entry),
    ) {
        let Some(sender) = sender else { return self.skipped_count += 1 };
        if !std::mem::replace(&mut self.has_started, true) {
            on_entry(build_import_entry(line_number, false));
        }
        on_entry(Entry::Event(
            line_number,
            Event { ms: 0, kind: EventKind::Line(Line::new(sender, log_line.bytes)) },
            log_line.parsed,
        ));
    }
}

/// Returns the party that satisfies `predicate`, if exactly one does.
fn find_unique_party(predicate: impl Fn(Party) -> bool) -> Option<Party> {
    match [Agent, Client].map(predicate) {
        [true, false] => Some(Agent),
        [false, true] => Some(Client),
        _ => None,
    }
}

/// Whether `id` can be the next request id of a party whose previous id was `last`.
fn is_next_id(last: Option<&str>, id: &str) -> bool {
    match (last.map(str::parse::<i64>), id.parse::<i64>()) {
        (Some(Ok(last)), Ok(id)) => last.checked_add(1) == Some(id),
        (Some(Err(_)), Err(_)) => true,
        (None, Ok(id)) => matches!(id, 0 | 1),
        _ => false,
    }
}

/// Whether `result` has no fields, and therefore does not identify its request.
fn is_empty(result: &Value) -> bool {
    result.as_object().is_none_or(|members| members.is_empty())
}

/// How well a result matches the response schema of a request, from worst to best.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SchemaMatch {
    Invalid,
    WithUnknownFields,
    /// No schema is available for the result.
    Unknown,
    Exact,
}

/// Matches `result` against the schemas of both versions, because a plain log does not state its version.
fn match_result(request: &PendingRequest, result: &Value) -> SchemaMatch {
    match match_result_with_schemas(&V1, request, result) {
        SchemaMatch::Exact => SchemaMatch::Exact,
        _ if match_result_with_schemas(&V2, request, result) == SchemaMatch::Exact => SchemaMatch::Exact,
        inexact => inexact,
    }
}

fn match_result_with_schemas(
    schemas: &'static Schemas,
    request: &PendingRequest,
    result: &Value,
) -> SchemaMatch {
    let validate = |sender: Party| {
        schemas.validate_message(&request.method, sender.peer(), MessageKind::Response, result)
    };
    let Some(validation) = request.sender.and_then(validate) else { return SchemaMatch::Unknown };
    match &validation.errors[..] {
        [] => SchemaMatch::Exact,
        errors if errors.iter().all(|error| error.kind == SchemaErrorKind::UnknownField) => {
            SchemaMatch::WithUnknownFields
        }
        _ => SchemaMatch::Invalid,
    }
}
