//! Collects rule results: passes, violations, and the frames that are their evidence.

use std::collections::{BTreeSet, VecDeque};

use bytes::Bytes;
use foldhash::HashMap;
use indexmap::IndexMap;
use jsonptr::{PointerBuf, Token};
use serde_json::Value;

use super::{Level, Rule};
use crate::protocol::Party;
use crate::transcript::Seq;
use crate::{Protocol, Transport};

const MAX_RECENT_FRAME_COUNT: usize = 1024;
const MAX_RECENT_BYTES: usize = 8 << 20;
/// A longer line is truncated, because findings stay in memory for the entire run.
const MAX_EVIDENCE_BYTES: usize = 256 << 10;
/// The maximum number of findings per rule. Further causes are counted in the last finding.
const MAX_CAUSE_COUNT: usize = 20;
/// The maximum size of [`Finding::overflow_causes`].
const MAX_OVERFLOW_CAUSES: usize = 200;

/// A transcript line that a finding references.
#[derive(Clone, Debug)]
pub struct Evidence {
    pub seq: Seq,
    pub ms: u64,
    pub from: Party,
    pub bytes: Bytes,
}

/// The first violation of a rule for one cause, and its number of occurrences.
#[derive(Clone, Debug)]
pub struct Finding {
    pub rule: &'static Rule,
    /// The rule's level in the protocol of this connection.
    pub level: Level,
    /// Distinguishes violations of one rule that need different fixes, such as two invalid fields.
    pub cause: String,
    /// The causes that are counted in this finding because its rule has the maximum number of findings.
    pub overflow_causes: BTreeSet<String>,
    pub message: String,
    /// The scenarios in which the violation occurred. `frames` are from the first.
    pub scenarios: Vec<String>,
    pub frames: Vec<Evidence>,
    /// The JSON pointer to the invalid value in the last frame.
    pub pointer: Option<String>,
    pub count: u64,
}

/// A violation that a check reports. Its default evidence is the current frame and the matching request.
#[derive(Default)]
pub(super) struct Violation {
    message: String,
    cause: String,
    pointer: Option<String>,
    /// The memory address of the invalid value within the current message.
    value_address: Option<usize>,
    earlier_seqs: Vec<Seq>,
    omits_current_frame: bool,
}

impl From<String> for Violation {
    fn from(message: String) -> Self {
        Self { message, ..Self::default() }
    }
}

impl From<&str> for Violation {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

pub(super) fn violation(message: impl Into<String>) -> Violation {
    message.into().into()
}

impl Violation {
    /// `cause` is an identifier, such as a method or a field. Baselines store it, so it is never prose.
    pub fn with_cause(self, cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), ..self }
    }

    pub fn with_pointer(self, pointer: impl Into<String>) -> Self {
        Self { pointer: Some(pointer.into()), ..self }
    }

    /// Marks `value` as the invalid value. It must be borrowed from the current message.
    pub fn with_value(self, value: &Value) -> Self {
        Self { value_address: Some(std::ptr::from_ref(value).addr()), ..self }
    }

    /// Adds the earlier frame `seq` to the evidence.
    pub fn with_earlier_frame(mut self, seq: Seq) -> Self {
        self.earlier_seqs.push(seq);
        self
    }

    /// Uses `frames` as the evidence instead of the current frame.
    pub fn with_frames(self, frames: impl IntoIterator<Item = Seq>) -> Self {
        Self { earlier_seqs: frames.into_iter().collect(), omits_current_frame: true, ..self }
    }
}

#[derive(Default)]
pub(super) struct Findings {
    /// Results for rules that do not apply to this protocol are discarded, so one check can handle both versions.
    pub protocol: Protocol,
    /// Results for rules that do not apply to this transport are discarded.
    pub transport: Transport,
    pub scenario: Option<String>,
    /// The client is a scenario, which ignores recommendations intentionally, so only its `must` violations are
    /// recorded.
    pub is_client_scripted: bool,
    /// The number of `must` violations by the client.
    pub client_violation_count: u64,
    /// The sequence numbers of the current frame and, for a response, its request.
    pub current_seqs: [Option<Seq>; 2],
    pub passed: HashMap<usize, &'static Rule>,
    pub violations: IndexMap<&'static str, Vec<Finding>>,
    pub recent_violations: Vec<&'static Rule>,
    /// New findings whose pointer is not computed yet: rule id, finding index and value address.
    unresolved_pointers: Vec<(&'static str, usize, usize)>,
    recent_frames: VecDeque<Evidence>,
    recent_bytes: usize,
}

impl Findings {
    pub fn store_frame(&mut self, mut frame: Evidence) {
        if frame.bytes.len() > MAX_EVIDENCE_BYTES {
            frame.bytes = Bytes::copy_from_slice(&frame.bytes[..MAX_EVIDENCE_BYTES / 4]);
        }
        while (self.recent_frames.len() >= MAX_RECENT_FRAME_COUNT || self.recent_bytes > MAX_RECENT_BYTES)
            && let Some(oldest) = self.recent_frames.pop_front()
        {
            self.recent_bytes -= oldest.bytes.len();
        }
        self.recent_bytes += frame.bytes.len();
        self.current_seqs = [Some(frame.seq), None];
        self.recent_frames.push_back(frame);
    }

    /// Converts the recorded value addresses into JSON pointers within `message`. Call it after all checks of
    /// `message`.
    pub fn resolve_pointers(&mut self, message: &Value) {
        for (rule, index, address) in self.unresolved_pointers.drain(..) {
            self.violations[rule][index].pointer =
                find_pointer(message, address).map(|pointer| pointer.to_string());
        }
    }

    pub fn record_pass(&mut self, rule: &'static Rule) {
        // Keyed by address, since this runs dozens of times for each frame.
        self.passed.entry(std::ptr::from_ref(rule).addr()).or_insert(rule);
    }

    /// Whether `rule` applies to this connection's protocol and transport.
    pub fn is_applicable(&self, rule: &Rule) -> bool {
        rule.applies_to(self.protocol) && rule.applies_over(self.transport)
    }

    pub fn check_rule<B: Into<Violation>>(
        &mut self,
        rule: &'static Rule,
        is_satisfied: bool,
        build_violation: impl FnOnce() -> B,
    ) {
        if is_satisfied { self.record_pass(rule) } else { self.record_violation(rule, build_violation()) }
    }

    /// Discards the results of the rules for which `predicate` returns false.
    pub fn retain_rules(&mut self, predicate: impl Fn(&Rule) -> bool) {
        self.passed.retain(|_, rule| predicate(rule));
        self.violations.retain(|_, findings| findings.iter().all(|finding| predicate(finding.rule)));
        let is_client_must =
            |finding: &&Finding| finding.rule.party() == Party::Client && finding.level == Level::Must;
        self.client_violation_count =
            self.violations.values().flatten().filter(is_client_must).map(|finding| finding.count).sum();
    }

    /// The causes of the recorded violations of `rule`.
    pub fn iter_causes(&self, rule: &Rule) -> impl Iterator<Item = &str> {
        self.violations.get(rule.id).into_iter().flatten().map(|finding| finding.cause.as_str())
    }

    pub fn has_violation(&self, rule: &Rule) -> bool {
        self.violations.contains_key(rule.id)
    }

    /// Records `violation` for `rule`, or a pass if it is `None`.
    pub fn record_result(&mut self, rule: &'static Rule, violation: Option<impl Into<Violation>>) {
        match violation {
            Some(violation) => self.record_violation(rule, violation),
            None => self.record_pass(rule),
        }
    }

    pub fn record_violation(&mut self, rule: &'static Rule, violation: impl Into<Violation>) {
        let Violation {
            message,
            cause,
            pointer,
            value_address: culprit,
            earlier_seqs: mut evidence_seqs,
            omits_current_frame: only_earlier,
        } = violation.into();
        let level = rule.level_in(self.protocol);
        match (rule.party(), level) {
            _ if !self.is_applicable(rule) => return,
            (Party::Client, Level::Must) => self.client_violation_count += 1,
            (Party::Client, _) if self.is_client_scripted => return,
            _ => {}
        }
        if !self.recent_violations.contains(&rule) {
            self.recent_violations.push(rule);
        }
        let findings = self.violations.entry(rule.id).or_default();
        let overflow_index = (findings.len() == MAX_CAUSE_COUNT).then_some(MAX_CAUSE_COUNT - 1);
        if let Some(index) = findings.iter().position(|finding| finding.cause == cause).or(overflow_index) {
            let finding = &mut findings[index];
            finding.count += 1;
            if finding.cause != cause && finding.overflow_causes.len() < MAX_OVERFLOW_CAUSES {
                finding.overflow_causes.insert(cause);
            }
            if finding.scenarios.last() != self.scenario.as_ref() {
                finding.scenarios.extend(self.scenario.clone());
            }
            return;
        }
        self.unresolved_pointers.extend(culprit.map(|address| (rule.id, findings.len(), address)));
        if !only_earlier {
            evidence_seqs.extend(self.current_seqs.iter().flatten());
        }
        let frames =
            self.recent_frames.iter().filter(|frame| evidence_seqs.contains(&frame.seq)).cloned().collect();
        findings.push(Finding {
            rule,
            level,
            cause,
            overflow_causes: BTreeSet::new(),
            message,
            scenarios: Vec::from_iter(self.scenario.clone()),
            frames,
            pointer,
            count: 1,
        });
    }
}

/// Returns the JSON pointer from `value` to the nested value at memory address `address`.
fn find_pointer(value: &Value, address: usize) -> Option<PointerBuf> {
    let (token, mut pointer) = match value {
        _ if std::ptr::from_ref(value).addr() == address => return Some(PointerBuf::new()),
        Value::Array(items) => items.iter().enumerate().find_map(|(index, item)| {
            find_pointer(item, address).map(|pointer| (Token::from(index), pointer))
        })?,
        Value::Object(members) => members.iter().find_map(|(key, member)| {
            find_pointer(member, address).map(|pointer| (Token::new(key.as_str()), pointer))
        })?,
        _ => return None,
    };
    pointer.push_front(token);
    Some(pointer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pointer_escapes_slash_and_tilde_in_keys() {
        let message = serde_json::json!({"example.com/x": [0, {"~": 1}]});
        let address = std::ptr::from_ref(&message["example.com/x"][1]["~"]).addr();
        assert_eq!(find_pointer(&message, address).unwrap().as_str(), "/example.com~1x/1/~0");
    }
}
