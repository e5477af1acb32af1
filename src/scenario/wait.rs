//! Waits for the agent, and maps a timeout or an exit to a rule violation.

use std::time::{Duration, Instant};

use serde_json::json;

use super::{Editor, FailureKey, Outcome, ScenarioError, skip_scenario};
use crate::diagnosis::remote;
use crate::judge::rules::{
    ERROR_SURVIVES_FAILED_REQUEST, EXT_CLIENT_NOT_FOUND_SURVIVED, EXT_REQUEST_ANSWERED, PING_METHOD,
    RPC_RESPONSE_SENT, STATE_IDLE_ON_END,
};
use crate::judge::{Level, Rule};
use crate::launch::{WaitKey, WaitSubject};
use crate::protocol::{Feature, MessageKind};
use crate::transcript::{Note, Seq};
use crate::util::lock;
use crate::verdict::Reason;

/// The polling interval for files and processes, whose changes trigger no notification.
const POLL_INTERVAL: Duration = Duration::from_millis(15);
const SLOW_PROBE_THRESHOLD: Duration = Duration::from_micros(500);
/// The delay that allows the agent's background work to become observable.
const LATE_MESSAGE_DELAY: Duration = Duration::from_millis(250);
/// The maximum harness processing time that is added to a timeout.
const MAX_HARNESS_OVERHEAD: Duration = Duration::from_secs(15);
const BARRIER_TIMEOUT: Duration = Duration::from_secs(2);
/// How long a wait lasts before the model streams of ended turns are released.
const ENDED_STREAM_DELAY: Duration = Duration::from_secs(1);

/// Describes a message or condition that the agent is required to produce.
pub(crate) struct WaitSpec {
    pub rule: &'static Rule,
    /// Completes "timed out after 30 s with …", as in "no response to `session/new`".
    pub missing_description: String,
    pub frames: Vec<Seq>,
    /// The error to return on timeout instead of a violation, if a timeout would be inconclusive.
    pub timeout_override: Option<ScenarioError>,
    /// Distinguishes a turn that hangs before its first model request from one that hangs later.
    pub has_called_model: bool,
}

impl WaitSpec {
    pub fn new(rule: &'static Rule, missing_description: String, frames: Vec<Seq>) -> Self {
        Self { rule, missing_description, frames, timeout_override: None, has_called_model: false }
    }
}

/// The rule that a failed wait violates, with the evidence.
struct WaitFailure {
    rule: &'static Rule,
    key: FailureKey,
    frames: Vec<Seq>,
}

impl Editor {
    /// Polls `probe` until it returns `Some` or `timeout` elapses. Returns `None` early if the connection is
    /// unusable.
    pub async fn wait_for<T>(&self, timeout: Duration, probe: impl FnMut() -> Option<T>) -> Option<T> {
        let start = Instant::now();
        self.poll_while(|| start.elapsed() < timeout && self.is_connection_usable(), probe).await
    }

    /// Polls `condition` until it is true or `timeout` elapses, even after the agent exits. Returns false on
    /// timeout.
    pub async fn wait_until(&self, timeout: Duration, mut condition: impl FnMut() -> bool) -> bool {
        let start = Instant::now();
        self.poll_while(|| start.elapsed() < timeout, || condition().then_some(())).await.is_some()
    }

    /// Waits until the agent has read all earlier messages. It may not have processed them yet.
    pub async fn send_barrier(&self) {
        let supports_barriers = &self.observations().supports_barriers;
        if supports_barriers.get() == Some(&false) {
            return self.wait_for_late_messages().await;
        }
        let ping = self.start_request(PING_METHOD, json!({}));
        _ = supports_barriers.set(self.wait_for(BARRIER_TIMEOUT, || ping.peek_reply()).await.is_some());
    }

    /// Sleeps briefly, so that the agent's background work can finish.
    pub async fn wait_for_late_messages(&self) {
        tokio::time::sleep(LATE_MESSAGE_DELAY).await;
    }

    /// Waits up to `timeout` for `condition`. A timeout violates `rule` once a rerun has confirmed it;
    /// `missing_description` completes its message.
    pub async fn require_within(
        &self,
        rule: &'static Rule,
        missing_description: &str,
        timeout: Duration,
        mut condition: impl FnMut() -> bool,
    ) -> Outcome {
        let build_spec = |_| WaitSpec {
            timeout_override: self.find_auth_skip_reason().map(ScenarioError::Skipped),
            ..WaitSpec::new(rule, missing_description.to_owned(), self.evidence())
        };
        let timeout = timeout.min(self.timeout());
        self.wait_for_required(WaitSubject::Condition(rule.id), timeout, build_spec, || {
            condition().then_some(())
        })
        .await?;
        self.expect(rule, true, "");
        Ok(())
    }

    pub(super) fn is_connection_usable(&self) -> bool {
        let connection = self.connection();
        connection.exit_reason().is_none() && connection.exceeded_limit().is_none()
    }

    async fn poll_while<T>(
        &self,
        mut should_continue: impl FnMut() -> bool,
        mut probe: impl FnMut() -> Option<T>,
    ) -> Option<T> {
        let mut notifier = self.environment().notifier.subscribe();
        loop {
            // Call `should_continue` before `probe`, so that an event just before the deadline is still
            // found.
            let is_last_poll = !should_continue();
            let start = Instant::now();
            match probe() {
                None if !is_last_poll => {}
                found => return found,
            }
            // `probe` may scan all received messages, so calling it for each message would take quadratic
            // time.
            if start.elapsed() > SLOW_PROBE_THRESHOLD {
                tokio::time::sleep((4 * start.elapsed()).min(LATE_MESSAGE_DELAY)).await;
            }
            _ = tokio::time::timeout(POLL_INTERVAL, notifier.changed()).await;
        }
    }

    /// Waits up to `timeout` for `probe` to find a message that the agent must send. `build_spec` receives
    /// the effective timeout. It is called lazily, since its result depends on the agent's progress.
    pub(crate) async fn wait_for_required<T>(
        &self,
        subject: WaitSubject,
        timeout: Duration,
        build_spec: impl Fn(Duration) -> WaitSpec,
        probe: impl FnMut() -> Option<T>,
    ) -> Outcome<T> {
        let known_failures = &self.observations().known_failures;
        let connection = self.connection();
        let start = Instant::now();
        // The time that the harness spends processing large messages does not count towards the timeout.
        let initial_processing_time = connection.processing_time();
        let get_harness_overhead =
            || (connection.processing_time() - initial_processing_time).min(MAX_HARNESS_OVERHEAD);
        let find_undelivered =
            || connection.find_delivery_error(|seq| build_spec(timeout).frames.contains(&seq));
        let mut latency = LatencyMeter::new(self.list_model_requests().len());
        let mut timeout_start = start;
        let mut effective_timeout = timeout;
        let mut released = None;
        let should_continue = || {
            let idle_time = latency.record_request_count(self.list_model_requests().len());
            if !self.is_connection_usable() || find_undelivered().is_some() {
                return false;
            }
            if start.elapsed() > ENDED_STREAM_DELAY.min(timeout / 3) {
                self.release_ended_turns();
            }
            // Only the full timeout can confirm a failure.
            let shortened = lock(known_failures).shorten_timeout(&subject).filter(|_| !self.is_confirming());
            let known_timeout = shortened.filter(|&shortened| {
                idle_time > shortened + get_harness_overhead()
                    && self.is_known_timeout(&subject, &build_spec(shortened))
            });
            let is_half_over = known_timeout.is_some() || start.elapsed() > timeout / 2;
            if is_half_over && released.is_none() && self.must_release(&subject, &build_spec(timeout)) {
                released = self.release_all_blockers();
                if released.is_some() {
                    timeout_start = Instant::now();
                    latency.restart_interval();
                    return true;
                }
            }
            effective_timeout = known_timeout.unwrap_or(timeout).min(timeout);
            known_timeout.is_none() && timeout_start.elapsed() < timeout + get_harness_overhead()
        };
        let Some(found) = self.poll_while(should_continue, probe).await else {
            self.lock_state().is_tainted = true;
            return match find_undelivered() {
                Some(reason) => skip_scenario(reason),
                None => {
                    Err(self.report_failed_wait(&subject, build_spec(effective_timeout), effective_timeout))
                }
            };
        };
        if let Some(released) = released {
            self.lock_state().is_tainted = true;
            return skip_scenario(format!("the agent continued only after the harness had {released}"));
        }
        lock(known_failures).record_latency(subject, latency.max_interval);
        Ok(found)
    }

    /// Whether the harness must release everything that it blocks before this wait may time out. False if the
    /// blocking is the scenario's stimulus: for a condition, or if the scenario attributes timeouts to a rule
    /// below `must`.
    fn must_release(&self, subject: &WaitSubject, spec: &WaitSpec) -> bool {
        let stimulus_level =
            self.lock_state().timeout_attribution.as_ref().map(|(rule, _)| rule.level_in(self.protocol()));
        spec.timeout_override.is_none()
            && !matches!(subject, WaitSubject::Condition(_))
            && stimulus_level.is_none_or(|level| level == Level::Must)
    }

    fn is_known_timeout(&self, subject: &WaitSubject, spec: &WaitSpec) -> bool {
        let key = self.classify_failure(subject, spec, false).key;
        spec.timeout_override.is_none() && lock(&self.observations().known_failures).is_confirmed(&key)
    }

    fn report_failed_wait(
        &self,
        subject: &WaitSubject,
        mut spec: WaitSpec,
        timeout: Duration,
    ) -> ScenarioError {
        let connection = self.connection();
        if let Some(limit) = connection.exceeded_limit() {
            return ScenarioError::Incomplete(Reason::Limit, limit);
        }
        // A failure to connect to the agent violates no rule.
        if let Some(diagnosis) = remote::diagnose_connect_failure(&connection, &self.environment().command) {
            return diagnosis.into();
        }
        let exit_reason = connection.exit_reason();
        if let Some(error) = spec.timeout_override.take().filter(|_| exit_reason.is_none()) {
            return error;
        }
        let WaitFailure { rule, key, frames } = self.classify_failure(subject, &spec, exit_reason.is_some());
        let message = match exit_reason {
            Some(exit_reason) => format!("the agent {exit_reason}, with {}", spec.missing_description),
            None => {
                format!(
                    "timed out after {} s with {}",
                    timeout.as_millis() as f64 / 1000.0,
                    spec.missing_description
                )
            }
        };
        let known_failure = lock(&self.observations().known_failures)
            .is_confirmed(&key)
            .then(|| ScenarioError::from_known_failure(&message));
        let confirmed = self.is_confirming() && known_failure.is_none();
        connection.record_note(Note::Timeout {
            rule: rule.id.to_owned(),
            message: message.clone(),
            confirmed,
            frames,
        });
        known_failure.unwrap_or(ScenarioError::Failed { rule, key, message })
    }

    fn classify_failure(&self, subject: &WaitSubject, spec: &WaitSpec, has_exited: bool) -> WaitFailure {
        let received = self.list_received_messages();
        // A rejected extension request can be the cause only if it was the agent's last message.
        let last_message = received.last().filter(|_| self.list_deferred_requests().is_empty());
        let rejected_extension = last_message
            .filter(|message| message.kind == MessageKind::Request && message.method().starts_with('_'))
            .map(|request| (&EXT_CLIENT_NOT_FOUND_SURVIVED, vec![request.seq]));
        let stimulus = self.lock_state().timeout_attribution.clone().or(rejected_extension);
        let wait = WaitKey {
            subject: subject.clone(),
            rule_id: spec.rule.id,
            has_called_model: spec.has_called_model,
            stimulus_rule_id: stimulus.as_ref().map(|(rule, _)| rule.id),
        };
        let key = if has_exited { FailureKey::Exit(wait) } else { FailureKey::Timeout(wait) };
        let mut failure = WaitFailure { rule: spec.rule, key, frames: spec.frames.clone() };
        let last_response = received.iter().rfind(|message| message.kind == MessageKind::Response);
        match stimulus {
            Some((rule, frames)) => {
                failure.rule = rule;
                failure.frames.extend(frames);
            }
            None if !has_exited => {}
            None if last_response.is_some_and(|response| response.value.get("error").is_some()) => {
                failure.rule = &ERROR_SURVIVES_FAILED_REQUEST;
                failure.key = FailureKey::ExitAfterError;
            }
            // In version 2 work continues after the prompt's response.
            None if self.has_feature(Feature::SessionStates) && !self.connection().has_pending_request() => {
                failure.rule = &STATE_IDLE_ON_END
            }
            // An exit shows only that a request went unanswered, whatever else was required.
            None if *spec.rule != EXT_REQUEST_ANSWERED => failure.rule = &RPC_RESPONSE_SENT,
            None => {}
        }
        failure
    }
}

/// Measures the longest interval of a wait without a model request, so that a long tool loop does not count as latency.
struct LatencyMeter {
    request_count: usize,
    interval_start: Instant,
    max_interval: Duration,
}

impl LatencyMeter {
    fn new(request_count: usize) -> Self {
        Self { request_count, interval_start: Instant::now(), max_interval: Duration::ZERO }
    }

    /// Returns the time since `request_count` last changed.
    fn record_request_count(&mut self, request_count: usize) -> Duration {
        self.max_interval = self.max_interval.max(self.interval_start.elapsed());
        if std::mem::replace(&mut self.request_count, request_count) != request_count {
            self.restart_interval();
        }
        self.interval_start.elapsed()
    }

    fn restart_interval(&mut self) {
        self.interval_start = Instant::now();
    }
}
