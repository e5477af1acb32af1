//! The retry policy, which prevents false `must` findings.
//!
//! A failed wait is a violation only if it fails again, alone in a fresh process. An emulated editor's task
//! first runs with that editor's deviations from the protocol, so its failure is not attributed to the agent.
//! If it fails twice, it runs without them: the failure is attributed to the editor if that succeeds, and
//! otherwise to the agent.

/// Each rerun may take a full timeout while all other workers are idle.
pub(super) const MAX_RERUN_COUNT: usize = 8;

/// A scenario whose last attempt has failed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct RetryState {
    pub attempt_count: usize,
    /// The last attempt ran alone in a fresh process, without deviations.
    pub was_confirming: bool,
    pub is_editor_task: bool,
    /// The emulated editor deviated from the protocol in the first attempt.
    pub has_deviations: bool,
    /// Another scenario has confirmed the same failure.
    pub is_known_failure: bool,
    /// The number of reruns so far, over all scenarios.
    pub rerun_count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum RetryDecision {
    /// The failure is a confirmed violation of its rule.
    AcceptFailure,
    SkipAsKnown,
    /// The run is incomplete.
    AbortRun,
    /// Repeat the first attempt, so that a race in the agent is not attributed to the editor.
    RepeatWithDeviations,
    /// Run alone in a fresh process. A success means that the failure was intermittent.
    Confirm,
    /// Run alone in a fresh process without deviations. A success means that they caused the failure.
    ConfirmWithoutDeviations,
}

pub(super) fn decide_retry(state: RetryState) -> RetryDecision {
    match state {
        RetryState { was_confirming: true, .. } => RetryDecision::AcceptFailure,
        RetryState { is_editor_task: true, has_deviations: true, attempt_count: 1, .. } => {
            RetryDecision::RepeatWithDeviations
        }
        RetryState { is_editor_task: true, has_deviations: true, .. } => {
            RetryDecision::ConfirmWithoutDeviations
        }
        // Each task gets its own result.
        RetryState { is_editor_task: true, .. } => RetryDecision::Confirm,
        RetryState { is_known_failure: true, .. } => RetryDecision::SkipAsKnown,
        RetryState { rerun_count: MAX_RERUN_COUNT.., .. } => RetryDecision::AbortRun,
        RetryState { .. } => RetryDecision::Confirm,
    }
}

#[cfg(test)]
mod tests {
    use super::RetryDecision::*;
    use super::*;

    fn build_first_failure() -> RetryState {
        RetryState { attempt_count: 1, ..RetryState::default() }
    }

    #[test]
    fn only_a_confirming_attempt_is_accepted() {
        for bits in 0..64 {
            let get_bit = |index: u32| bits >> index & 1 == 1;
            let state = RetryState {
                was_confirming: get_bit(0),
                is_editor_task: get_bit(1),
                has_deviations: get_bit(2),
                is_known_failure: get_bit(3),
                attempt_count: 1 + usize::from(get_bit(4)),
                rerun_count: MAX_RERUN_COUNT * usize::from(get_bit(5)),
            };
            assert_eq!(decide_retry(state) == AcceptFailure, state.was_confirming, "{state:?}");
        }
    }

    #[test]
    fn reruns_are_limited_and_a_known_failure_needs_none() {
        let decide = |is_known_failure, rerun_count| {
            decide_retry(RetryState { is_known_failure, rerun_count, ..build_first_failure() })
        };
        assert_eq!(
            [decide(false, 7), decide(false, 8), decide(true, 0), decide(true, 8)],
            [Confirm, AbortRun, SkipAsKnown, SkipAsKnown]
        );
    }

    #[test]
    fn deviations_are_removed_only_after_two_failures() {
        let task = RetryState { is_editor_task: true, ..build_first_failure() };
        let decide = |attempt_count| decide_retry(RetryState { attempt_count, has_deviations: true, ..task });
        assert_eq!(
            [decide_retry(task), decide(1), decide(2)],
            [Confirm, RepeatWithDeviations, ConfirmWithoutDeviations]
        );
    }
}
