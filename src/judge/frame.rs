//! The input of a check: one message, paired with its request and validated against the schema.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use serde_json::Value;

use crate::protocol::{MessageKind, Party};
use crate::schema::Validation;
use crate::transcript::Seq;
use crate::util::json::find_member;

/// The number of completed request ids that are kept to distinguish a duplicate response from an unmatched one.
const MAX_COMPLETED_ID_COUNT: usize = 256;

pub(super) struct Frame<'a> {
    pub seq: Seq,
    pub from: Party,
    pub kind: MessageKind,
    pub message: &'a Value,
    /// For a response, the method of its request. Empty if unknown.
    pub method: &'a str,
    /// For a response, the params of its request.
    pub params: &'a Value,
    /// For a response, how it was matched to a request.
    pub pairing: Option<&'a Pairing>,
    /// The `sessionId` in `params`.
    pub session: Option<&'a str>,
    /// The kind and body of an agent's `session/update`.
    pub update: Option<(&'a str, &'a Value)>,
    /// The schema validation result, or `None` if no definition applies.
    pub schema: Option<Validation<'a>>,
    /// Only the envelope could be parsed; the body is a placeholder.
    pub is_opaque: bool,
    /// This frame or its request intentionally violates a client requirement, or its request violated a `must`
    /// rule.
    pub is_invalid_input: bool,
}

impl<'a> Frame<'a> {
    /// Whether this is a `method` request or notification sent by `from`.
    pub fn is_call(&self, from: Party, method: &str) -> bool {
        self.from == from && self.kind != MessageKind::Response && self.method == method
    }

    /// Whether this is a response to `method` sent by `from`, with either a result or an error.
    pub fn is_response(&self, from: Party, method: &str) -> bool {
        self.from == from && self.kind == MessageKind::Response && self.method == method
    }

    /// Returns the result, if this is a successful response to `method` sent by `from`.
    pub fn match_result(&self, from: Party, method: &str) -> Option<&'a Value> {
        self.is_response(from, method).then(|| self.result())?
    }

    pub fn result(&self) -> Option<&'a Value> {
        (self.kind == MessageKind::Response && self.error().is_none())
            .then(|| find_member(self.message, "result"))?
    }

    pub fn error(&self) -> Option<&'a Value> {
        (self.kind == MessageKind::Response)
            .then(|| find_member(self.message, "error"))?
            .filter(|error| !error.is_null())
    }

    pub fn error_code(&self) -> Option<i64> {
        self.error()?["code"].as_i64()
    }

    /// For a response, the matching request.
    pub fn request(&self) -> Option<&'a Request> {
        self.pairing?.request()
    }

    /// Returns the body of an agent's `session/update`, if its `sessionUpdate` equals `kind`.
    pub fn match_update(&self, kind: &str) -> Option<&'a Value> {
        self.update.filter(|&(actual_kind, _)| actual_kind == kind).map(|(_, body)| body)
    }

    /// Each value in the message that a named definition describes, with that name.
    pub fn iter_typed_values(&self) -> impl Iterator<Item = (&'static str, &'a Value)> {
        self.schema.iter().flat_map(|schema| &schema.typed_values).map(|part| (part.name, part.value))
    }
}

/// A request that has been sent.
#[derive(Debug)]
pub(crate) struct Request {
    pub seq: Seq,
    pub ms: u64,
    pub id: Value,
    pub method: String,
    pub params: Value,
    pub is_invalid_input: bool,
}

pub(super) enum Pairing {
    Exact(Request),
    /// The id matches only if its JSON type is ignored.
    IdTypeMismatch(Request),
    /// The error -32600 with a null id, for a request whose id is not [portable](is_portable_id).
    IdRejected(Request),
    Duplicate,
    Unmatched,
}

impl Pairing {
    pub fn request(&self) -> Option<&Request> {
        match self {
            Self::Exact(request) | Self::IdTypeMismatch(request) | Self::IdRejected(request) => Some(request),
            Self::Duplicate | Self::Unmatched => None,
        }
    }
}

/// The requests that one party has sent.
#[derive(Default)]
pub(super) struct RequestTracker {
    pending: HashMap<String, VecDeque<Request>>,
    completed_ids: VecDeque<String>,
    /// The keys of the pending requests whose id is not portable, by sequence number.
    unportable: BTreeMap<Seq, String>,
}

impl RequestTracker {
    pub fn iter_pending(&self) -> impl Iterator<Item = &Request> {
        self.pending.values().flatten()
    }

    /// Returns the pending requests, oldest first.
    pub fn list_pending(&self) -> Vec<&Request> {
        let mut pending = Vec::from_iter(self.iter_pending());
        pending.sort_by_key(|request| request.seq);
        pending
    }

    pub fn clear_invalid_flags(&mut self) {
        for request in self.pending.values_mut().flatten() {
            request.is_invalid_input = false;
        }
    }

    /// Iterates over the pending requests with `id`, oldest first.
    pub fn find_by_id(&self, id: &Value) -> impl Iterator<Item = &Request> + use<'_> {
        self.pending.get(&format_id_key(id)).into_iter().flatten()
    }

    pub fn is_pending(&self, id: &Value) -> bool {
        self.pending.contains_key(&format_id_key(id))
    }

    /// Whether `id` belongs to a pending or recently completed request.
    pub fn is_known_id(&self, id: &Value) -> bool {
        self.is_pending(id) || self.completed_ids.contains(&format_id_key(id))
    }

    pub fn add_request(&mut self, request: Request) {
        if !is_portable_id(&request.id) {
            self.unportable.insert(request.seq, format_id_key(&request.id));
        }
        self.pending.entry(format_id_key(&request.id)).or_default().push_back(request);
    }

    pub fn match_response(&mut self, id: Option<&Value>) -> Pairing {
        let Some(id) = id else { return Pairing::Unmatched };
        if let Some(request) = self.complete_request(format_id_key(id)) {
            Pairing::Exact(request)
        } else if self.is_known_id(id) {
            Pairing::Duplicate
        } else if id.is_null() {
            // A null id means that there is no id. It must not match the string "null".
            Pairing::Unmatched
        } else {
            let converted_key = id.as_str().map_or_else(|| format!("\"{id}\""), str::to_owned);
            self.complete_request(converted_key).map_or(Pairing::Unmatched, Pairing::IdTypeMismatch)
        }
    }

    /// Pairs the error -32600 with a null id with the oldest pending request whose id is not portable.
    pub fn match_id_rejection(&mut self) -> Pairing {
        let request = self.unportable.pop_first().and_then(|(_, key)| self.complete_request(key));
        request.map_or_else(|| self.match_response(Some(&Value::Null)), Pairing::IdRejected)
    }

    fn complete_request(&mut self, key: String) -> Option<Request> {
        let queue = self.pending.get_mut(&key)?;
        let request = queue.pop_front()?;
        self.unportable.remove(&request.seq);
        if queue.is_empty() {
            self.pending.remove(&key);
        }
        if self.completed_ids.len() == MAX_COMPLETED_ID_COUNT {
            self.completed_ids.pop_front();
        }
        self.completed_ids.push_back(key);
        Some(request)
    }
}

/// Whether `id` is a string or an integer that a double represents exactly. Version 2 allows no other.
pub(super) fn is_portable_id(id: &Value) -> bool {
    const MAX_SAFE_INTEGER: f64 = 9_007_199_254_740_991.0;
    id.is_string()
        || id.as_f64().is_some_and(|number| number.fract() == 0.0 && number.abs() <= MAX_SAFE_INTEGER)
}

/// Formats `id` as JSON text for use as a map key. `1.0` and `1` produce the same key.
fn format_id_key(id: &Value) -> String {
    match id.as_f64() {
        Some(number) if id.is_f64() => number.to_string(),
        _ => id.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn null_id_does_not_match_string_null() {
        let mut requests = RequestTracker::default();
        requests.add_request(Request {
            seq: 1,
            ms: 0,
            id: "null".into(),
            method: String::new(),
            params: Value::Null,
            is_invalid_input: false,
        });
        assert!(matches!(requests.match_response(Some(&Value::Null)), Pairing::Unmatched));
        assert!(matches!(requests.match_response(Some(&"null".into())), Pairing::Exact(_)));
    }
}
