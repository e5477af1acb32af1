//! Reports the requests that were pending when a connection stalled or ended, and the likely causes.

use serde_json::Value;

use super::line_numbers::LineNumbers;
use crate::judge::rules::{RPC_RESPONSE_ID_PRESERVED, TRANSPORT_NO_EMBEDDED_NEWLINE};
use crate::judge::{Judge, Request};
use crate::protocol::Party;
use crate::protocol::Party::{Agent, Client};
use crate::transcript::{Event, EventKind, Note, Seq, Stream};
use crate::verdict::UnansweredRequest;

/// The maximum number of pending requests listed per party, oldest first.
const MAX_LISTED_REQUEST_COUNT: usize = 10;

#[derive(Default)]
pub(super) struct StallAnalyzer {
    now_ms: u64,
    /// For each party, the time of its last line in milliseconds.
    last_line_ms: [Option<u64>; 2],
    /// The blocked streams at the last `Note::Silence`, if no line has been sent since.
    blocked_streams: Vec<Stream>,
    unterminated_senders: Vec<Party>,
    /// The report at the start of shutdown. Shutdown flushes buffers, which would hide a hang.
    shutdown_report: Option<StallReport>,
}

struct StallReport {
    pending_requests: Vec<(Seq, UnansweredRequest)>,
    notes: Vec<String>,
}

impl StallAnalyzer {
    /// Updates the state from `event`. Must be called before `judge` observes `event`.
    pub fn observe_event(&mut self, event: &Event, judge: &Judge, lines: &LineNumbers) {
        self.now_ms = self.now_ms.max(event.ms);
        let is_ending = match &event.kind {
            EventKind::Line(line) if line.unterminated => {
                self.unterminated_senders.retain(|party| *party != line.from);
                self.unterminated_senders.push(line.from);
                true
            }
            EventKind::Line(line) => {
                self.last_line_ms[line.from as usize] = Some(event.ms);
                self.blocked_streams.clear();
                self.unterminated_senders.retain(|party| *party != line.from);
                false
            }
            EventKind::Note(Note::Silence { unread, unfinished }) => {
                self.blocked_streams = unread.clone();
                self.unterminated_senders = unfinished.clone();
                false
            }
            kind => *kind == EventKind::Note(Note::ClientClosed),
        };
        if is_ending && self.shutdown_report.is_none() {
            self.shutdown_report = Some(self.build_report(judge, lines));
        }
    }

    /// Returns the pending requests and the notes that explain them.
    pub fn finish_analysis(
        mut self,
        judge: &Judge,
        lines: &LineNumbers,
    ) -> (Vec<UnansweredRequest>, Vec<String>) {
        let StallReport { pending_requests: waits, notes: mut remarks } =
            self.shutdown_report.take().unwrap_or_else(|| self.build_report(judge, lines));
        for party in [Client, Agent] {
            let pending = judge.list_pending_requests(party);
            let has_response = |(seq, wait): &(Seq, UnansweredRequest)| {
                wait.party == party && pending.iter().all(|request| request.seq != *seq)
            };
            if waits.iter().any(has_response) {
                remarks.push(format!("the {} responded only during shutdown", party.peer()));
            }
        }
        remarks.extend(
            self.unterminated_senders
                .iter()
                .map(describe_missing_newline)
                .filter(|remark| !remarks.contains(remark))
                .collect::<Vec<_>>(),
        );
        // The judge matches a response that violates these rules to its request, but an editor does not.
        for rule in [&TRANSPORT_NO_EMBEDDED_NEWLINE, &RPC_RESPONSE_ID_PRESERVED] {
            if judge.findings().any(|finding| finding.rule == rule) {
                remarks.push(format!(
                    "the client may have waited for a response that it could not parse: see {}",
                    rule.id
                ));
            }
        }
        (waits.into_iter().map(|(_, wait)| wait).collect(), remarks)
    }

    /// Returns the milliseconds elapsed since `ms`, or `None` if the recording has no timestamps.
    fn elapsed_since(&self, ms: u64) -> Option<u64> {
        (self.now_ms > 0).then(|| self.now_ms.saturating_sub(ms))
    }

    fn build_report(&self, judge: &Judge, lines: &LineNumbers) -> StallReport {
        let pending = [Client, Agent].map(|party| (party, judge.list_pending_requests(party)));
        let build_wait = |party, request: &Request| UnansweredRequest {
            party,
            method: request.method.clone(),
            id: request.id.to_string(),
            target: summarize_params(&request.params),
            line: lines.find_line(request.seq),
            ms: self.elapsed_since(request.ms),
        };
        let listed = pending.iter().flat_map(|(party, requests)| {
            requests
                .iter()
                .take(MAX_LISTED_REQUEST_COUNT)
                .map(|request| (request.seq, build_wait(*party, request)))
        });
        let mut waits: Vec<_> = listed.collect();
        waits.sort_by_key(|(seq, _)| *seq);

        // The newest pending request blocks the peer's older ones, so its receiver must respond next.
        let newest =
            pending.iter().filter_map(|(party, requests)| Some((requests.last()?.seq, party.peer())));
        let mut remarks = Vec::new();
        if let Some((_, responder)) = newest.max_by_key(|(seq, _)| *seq) {
            let idle_text = match self.last_line_ms[responder as usize].map(|ms| self.elapsed_since(ms)) {
                None => ", which had sent no lines".to_owned(),
                Some(Some(ms)) => format!(", which had sent nothing for {:.1} s", ms as f64 / 1000.0),
                Some(None) => String::new(),
            };
            remarks.push(format!("the next response was due from the {responder}{idle_text}"));
        }
        if waits.is_empty() && judge.has_active_turn() {
            remarks.push("the agent had reported an active session state, and no `idle` after it".to_owned());
        }
        remarks.extend(self.blocked_streams.iter().map(|stream| match stream {
            Stream::Stdin => "the agent had stopped reading its stdin".to_owned(),
            Stream::Stdout => "the client had stopped reading the agent's stdout".to_owned(),
            Stream::Stderr => "the client was not reading the agent's stderr, which was full".to_owned(),
        }));
        remarks.extend(self.unterminated_senders.iter().map(describe_missing_newline));
        let unlisted_count: usize =
            pending.iter().map(|(_, requests)| requests.len().saturating_sub(MAX_LISTED_REQUEST_COUNT)).sum();
        remarks
            .extend((unlisted_count > 0).then(|| format!("additional pending requests: {unlisted_count}")));
        StallReport { pending_requests: waits, notes: remarks }
    }
}

fn describe_missing_newline(party: &Party) -> String {
    format!("the {party}'s last line had no trailing newline")
}

/// Returns the value in `params` that best distinguishes a request from others with the same method.
fn summarize_params(params: &Value) -> String {
    let pointers = [
        "/toolCall/title",
        "/title",
        "/path",
        "/command",
        "/terminalId",
        "/message",
        "/methodId",
        "/sessionId",
    ];
    pointers.iter().find_map(|pointer| params.pointer(pointer)?.as_str()).unwrap_or_default().to_owned()
}
