//! The [`Report`] of a run, and its output formats.
//!
//! Formats only render a report and compute no results, so adding a format adds one file.

#[cfg(feature = "cli")]
pub(crate) mod badge;
#[cfg(feature = "cli")]
pub(crate) mod compare;
#[cfg(feature = "cli")]
pub(crate) mod html;
#[cfg(feature = "cli")]
pub(crate) mod junit;
#[cfg(feature = "cli")]
pub(crate) mod markdown;
mod summary;
pub mod terminal;

pub use crate::util::input_file::InputError;
pub use crate::verdict::{
    Agent, BaselineResult, BaselineRule, BaselineStatus, Cause, Change, ChangeKind, Coverage, FORMAT,
    Finding, Frame, FuzzSummary, Harness, Incomplete, Launch, Reason, Recording, Report, RuleResult,
    RuleStatus, ScenarioResult, ScenarioStatus, Scope, Shard, SnapshotResult, TranscriptFile,
    UnansweredRequest, Verdict,
};
