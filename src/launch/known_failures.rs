//! The timeouts and crashes that a run has confirmed, and the measured latencies of successful waits.
//!
//! They prevent one root cause from costing a full timeout and a retry in every affected scenario.

use std::time::Duration;

use foldhash::{HashMap, HashSet};

/// A shortened timeout is `TIMEOUT_FACTOR` times the longest measured wait, plus `TIMEOUT_MARGIN`.
const TIMEOUT_FACTOR: u32 = 2;
const TIMEOUT_MARGIN: Duration = Duration::from_secs(1);

/// What a wait is for. Latency is measured for each subject separately.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum WaitSubject {
    /// The response to a request with this method.
    Response(String),
    /// A stage of a prompt turn.
    Turn,
    /// The condition of the rule with this id.
    Condition(&'static str),
}

/// Identifies a wait. Two failures with equal keys have the same cause.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct WaitKey {
    pub subject: WaitSubject,
    /// The id of the rule that requires the awaited message.
    pub rule_id: &'static str,
    pub has_called_model: bool,
    /// The id of the rule whose stimulus, such as a large message, preceded the wait.
    pub stimulus_rule_id: Option<&'static str>,
}

/// Identifies the cause of a scenario's failure across scenarios.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FailureKey {
    Timeout(WaitKey),
    /// The agent exited during the wait.
    Exit(WaitKey),
    /// The agent exited after it had sent an error response.
    ExitAfterError,
    /// An expectation of the rule with this id failed.
    Expectation(&'static str),
    /// The editor task with this scenario name failed.
    Task(String),
    /// The agent does not complete the handshake of the emulated editor.
    EditorHandshake,
}

impl FailureKey {
    /// Returns the same failure as it occurs with ordinary traffic.
    fn without_stimulus(&self) -> Self {
        let ordinary = |wait: &WaitKey| WaitKey { stimulus_rule_id: None, ..wait.clone() };
        match self {
            Self::Timeout(wait) => Self::Timeout(ordinary(wait)),
            Self::Exit(wait) => Self::Exit(ordinary(wait)),
            other => other.clone(),
        }
    }
}

#[derive(Default)]
pub(crate) struct KnownFailures {
    confirmed: HashSet<FailureKey>,
    max_latencies: HashMap<WaitSubject, Duration>,
}

impl KnownFailures {
    pub fn confirm_failure(&mut self, key: FailureKey) {
        self.confirmed.insert(key);
    }

    /// Whether `key` is confirmed. A confirmed failure without a stimulus also matches `key` with any
    /// stimulus, but not the reverse.
    pub fn is_confirmed(&self, key: &FailureKey) -> bool {
        self.confirmed.contains(key) || self.confirmed.contains(&key.without_stimulus())
    }

    /// Records the `latency` of a wait that succeeded.
    pub fn record_latency(&mut self, subject: WaitSubject, latency: Duration) {
        let max_latency = self.max_latencies.entry(subject).or_default();
        *max_latency = latency.max(*max_latency);
    }

    /// Returns the timeout for a wait that repeats a confirmed timeout, or `None` if `subject` has never timed out.
    /// A subject that has never succeeded gets the latency of the slowest other one.
    pub fn shorten_timeout(&self, subject: &WaitSubject) -> Option<Duration> {
        let is_timeout =
            |key: &FailureKey| matches!(key, FailureKey::Timeout(wait) if wait.subject == *subject);
        if !self.confirmed.iter().any(is_timeout) {
            return None;
        }
        let latency = self.max_latencies.get(subject).or_else(|| self.max_latencies.values().max());
        Some(TIMEOUT_FACTOR * *latency? + TIMEOUT_MARGIN)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn build_wait(method: &str, stimulus_rule_id: Option<&'static str>) -> WaitKey {
        let subject = WaitSubject::Response(method.to_owned());
        WaitKey { subject, rule_id: "rpc.response.sent", has_called_model: false, stimulus_rule_id }
    }

    #[test]
    fn an_exit_is_not_a_timeout() {
        let mut failures = KnownFailures::default();
        let wait = build_wait("session/new", None);
        failures.record_latency(wait.subject.clone(), Duration::from_secs(4));
        failures.confirm_failure(FailureKey::Exit(wait.clone()));
        assert_eq!(failures.shorten_timeout(&wait.subject), None);
        assert!(!failures.is_confirmed(&FailureKey::Timeout(wait)));
    }

    #[test]
    fn a_shortened_timeout_scales_with_the_measured_latency() {
        let mut failures = KnownFailures::default();
        let waits = ["session/new", "session/close", "session/list"].map(|method| build_wait(method, None));
        for (index, seconds) in [(0, 4), (0, 3), (1, 1)] {
            failures.record_latency(waits[index].subject.clone(), Duration::from_secs(seconds));
        }
        for wait in &waits {
            failures.confirm_failure(FailureKey::Timeout(wait.clone()));
        }
        let timeouts = waits.map(|wait| failures.shorten_timeout(&wait.subject).unwrap().as_secs());
        assert_eq!(timeouts, [9, 3, 9]);
    }

    #[test]
    fn a_timeout_with_a_stimulus_does_not_confirm_one_without() {
        let [ordinary, after_large, after_blank] = [None, Some("large"), Some("blank")]
            .map(|stimulus| FailureKey::Timeout(build_wait("session/new", stimulus)));
        let mut failures = KnownFailures::default();
        failures.confirm_failure(after_large);
        assert!(!failures.is_confirmed(&ordinary) && !failures.is_confirmed(&after_blank));
        failures.confirm_failure(ordinary);
        assert!(failures.is_confirmed(&after_blank));
    }
}
