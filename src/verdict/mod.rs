//! The result of a run: its findings, aggregated into a [`Report`] with a verdict and an exit status.
//!
//! [`Report`] is the JSON report, and contains all data that an output format needs. This module computes
//! results and does no rendering.

mod assemble;
mod catalogue;
mod cause;
mod dedup;
pub(crate) mod excerpt;
mod exit_status;
mod file;
mod merge;
mod recording;
mod shard;
mod sufficiency;

use std::collections::BTreeMap;
use std::collections::BTreeSet;
use std::fmt;
use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::judge::Level;
use crate::protocol::Party;
use crate::transcript::Seq;
use crate::{Protocol, Transport};
pub use assemble::{RunMetadata, ScenarioOutcome, ScenarioRun};
pub use catalogue::Catalogue;
pub(crate) use catalogue::list_targeting_scenarios;
pub use cause::Cause;
pub use merge::merge_reports;
pub use recording::{Launch, Recording, UnansweredRequest};
pub use shard::Shard;

/// The version of the JSON report's format.
pub const FORMAT: u32 = 1;

/// The result of a run. All strings have secrets masked, and none is escaped for an output format.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub format: u32,
    pub verdict: Verdict,
    /// Why the verdict is `incomplete`; null for any other.
    pub reason: Option<Reason>,
    /// Why the run ended early. Also set if a `must` failure determined the verdict.
    pub incomplete: Option<Incomplete>,
    pub protocol: String,
    /// Omitted for stdio. If recordings use several transports, the first remote one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transport: Option<Transport>,
    pub agent: Agent,
    pub harness: Harness,
    pub date: String,
    pub ms: u64,
    pub scope: Scope,
    pub coverage: Coverage,
    pub rules: Vec<RuleResult>,
    pub findings: Vec<Finding>,
    pub scenarios: Vec<ScenarioResult>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub transcripts: Vec<TranscriptFile>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub baseline: Option<BaselineResult>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub snapshots: Option<SnapshotResult>,
    /// Only in the report of `check`: one for each connection.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recordings: Vec<Recording>,
    /// Notes on the behaviour of the emulated editor that the run could not test.
    #[serde(rename = "remarks", default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
}

/// Declares an enum whose variants are written in kebab case, in JSON and in text.
macro_rules! kebab_case_enum {
    ($(#[$doc:meta])* $name:ident { $($variant:ident),* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "kebab-case")]
        pub enum $name { $($variant),* }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }
    };
}

kebab_case_enum!(Verdict { Conformant, NotConformant, Incomplete });
kebab_case_enum!(
    /// Why a run is incomplete.
    Reason { LaunchFailed, AuthRequired, ModelUnreached, Timeout, Limit, Deadline, Interrupted, MissingShard, InsufficientCoverage }
);
kebab_case_enum!(RuleStatus { Passed, Failed, NotExercised, NotApplicable });
kebab_case_enum!(ScenarioStatus { Passed, Failed, Skipped, NotApplicable, Incomplete });
kebab_case_enum!(
    /// A rule's status relative to a baseline. Every status except `known` fails the run.
    BaselineStatus { New, Stale, Lost, Known }
);

kebab_case_enum!(
    /// A snapshot is `stale` if its scenario no longer applies, or no longer exists.
    ChangeKind { Changed, Missing, Stale }
);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Incomplete {
    pub reason: Reason,
    /// For a failed launch, the cause that `doctor` would report.
    pub cause: Option<String>,
    pub message: String,
    pub fix: String,
    /// Lines such as `stderr: …`, `stdout: …` and `exit: …`.
    pub evidence: Vec<String>,
}

impl Incomplete {
    pub fn new(reason: Reason, message: String) -> Self {
        let fix = match reason {
            Reason::LaunchFailed => {
                "Run the command by hand, and check that it starts in ACP mode. It runs with a scratch home and a minimal environment; pass required variables with --env."
            }
            Reason::AuthRequired => {
                "The agent gets a scratch home, with no login. Point it at the scripted model with --env or a preset, select a method with --auth, or use your own login with --model live."
            }
            Reason::ModelUnreached => {
                "Point the agent at {model_url} with --env or a preset; OPENAI_BASE_URL, ANTHROPIC_BASE_URL and GOOGLE_GEMINI_BASE_URL are already set. If it has no model, use --model none."
            }
            Reason::Timeout => {
                "Check that the agent starts in ACP mode and flushes each line. If it is only slow, raise --startup-timeout or --timeout."
            }
            Reason::Limit => {
                "Use --transcripts to find the output that exceeded the limit. Normal use is far below the limits."
            }
            Reason::Deadline => "Raise --deadline or --jobs, or narrow the run with --filter.",
            Reason::Interrupted => "Run the command again and let it finish.",
            Reason::MissingShard => "Pass the report of every shard to `merge`.",
            Reason::InsufficientCoverage => {
                "Fix the agent's failures, which prevent the scenarios from completing."
            }
        };
        Self { reason, cause: None, message, fix: fix.to_owned(), evidence: Vec::new() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Agent {
    pub name: Option<String>,
    pub version: Option<String>,
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    pub preset: Option<String>,
    pub capabilities: Value,
    /// The tool that the scripted model calls for `read`, `write` and `run`. Absent if it got no request.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tools: Option<BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Harness {
    pub version: String,
    pub schema: String,
    pub system: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scope {
    pub model: String,
    pub filters: Vec<String>,
    /// The name of the emulated editor.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub client: Option<String>,
    /// Only in the report of `fuzz`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fuzz: Option<FuzzSummary>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    /// Whether `should` and `hazard` findings also fail the run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub strict: bool,
}

impl Scope {
    /// Whether the run selected every scenario.
    pub(crate) fn is_full_suite(&self) -> bool {
        self.filters.is_empty() && self.shard.is_none() && self.fuzz.is_none()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct FuzzSummary {
    /// Null for a replay.
    pub seed: Option<u32>,
    pub cases: usize,
    /// The number of executed cases. The others were interrupted, or skipped because they would repeat a
    /// known crash or hang.
    #[serde(rename = "played")]
    pub executed_count: usize,
}

/// Counts of the agent's rules, and in `check` of the client's too.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Coverage {
    pub exercised: usize,
    pub applicable: usize,
    /// How many scenarios `run` selected, including those that it never started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selected_scenarios: Option<usize>,
    /// Whether any turn delivered output and had a normal stop reason. Absent for `check` and the control protocol.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub has_normal_turn: Option<bool>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RuleResult {
    pub id: String,
    pub level: Level,
    pub status: RuleStatus,
    /// For `not-exercised`, the cause and the rule's precondition; for `not-applicable`, the cause.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
}

/// The violations of one rule with one cause, and the evidence of the first occurrence.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Finding {
    pub rule: String,
    pub level: Level,
    pub party: Party,
    pub scenario: Option<String>,
    pub message: String,
    pub count: u64,
    /// The key that distinguishes findings of the same rule.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub cause: String,
    /// The causes that are counted here because the rule has the maximum number of findings.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub overflow_causes: BTreeSet<String>,
    /// Every scenario in which the violation occurred.
    #[serde(default)]
    pub scenarios: Vec<String>,
    pub frames: Vec<Frame>,
    pub transcript: Option<String>,
    pub fix: String,
    pub spec: String,
    pub rerun: Option<String>,
}

impl Finding {
    fn list_causes(&self) -> impl Iterator<Item = &str> {
        std::iter::once(&self.cause).chain(&self.overflow_causes).map(String::as_str)
    }

    pub(crate) fn occurs_in_scenario(&self, scenario: &str) -> bool {
        self.scenario.iter().chain(&self.scenarios).any(|name| name == scenario)
    }
}

/// A transcript line, truncated for display.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Frame {
    /// The event's sequence number in its connection, which equals its line number in a native transcript.
    pub seq: Seq,
    /// The line number in the file, if it differs from `seq`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file_line: Option<u64>,
    pub ms: u64,
    pub from: Party,
    pub line: String,
    /// The byte range of the invalid value in `line`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub span: Option<[usize; 2]>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScenarioResult {
    pub name: String,
    pub status: ScenarioStatus,
    pub ms: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The agent's error, timeout or crash that prevented the scenario from completing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_failure: Option<String>,
    /// Whether it targets an editor task rule. `None` in a deserialized report.
    #[serde(skip)]
    pub(crate) is_editor_task: Option<bool>,
}

/// The transcript file of one connection.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TranscriptFile {
    pub file: String,
    /// The file size, used to detect that a later run has overwritten the file.
    pub bytes: Option<u64>,
}

impl TranscriptFile {
    pub(crate) fn matches_file(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| file.is_file() && self.bytes.is_none_or(|bytes| bytes == file.len()))
    }
}

/// The result of comparing the run with a baseline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaselineResult {
    pub file: String,
    /// The rules that fail the run are first.
    pub rules: Vec<BaselineRule>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaselineRule {
    pub id: String,
    pub status: BaselineStatus,
    /// The comment on the rule's line in the baseline file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The causes of findings that make the rule `new`, although its entry tolerates others.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub new_causes: Vec<String>,
    /// The entry's causes that no longer occur. They do not fail the run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub absent_causes: Vec<String>,
}

/// The result of comparing the run with a snapshot directory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SnapshotResult {
    #[serde(rename = "folder")]
    pub directory: String,
    /// The snapshots that differ. Any change fails a complete run.
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub scenario: String,
    pub file: String,
    pub kind: ChangeKind,
    /// A unified diff; empty unless the snapshot has changed.
    pub diff: String,
}

impl Report {
    /// Returns the protocol of the run, or the first one if the recordings use several.
    pub(crate) fn get_primary_protocol(&self) -> Protocol {
        self.protocol.split('+').find_map(Protocol::from_name).unwrap_or_default()
    }

    pub fn find_scenario(&self, name: &str) -> Option<&ScenarioResult> {
        self.scenarios.iter().find(|scenario| scenario.name == name)
    }

    /// The snapshots that differ.
    pub fn snapshot_changes(&self) -> &[Change] {
        self.snapshots.as_ref().map_or(&[], |snapshots| &snapshots.changes)
    }

    /// Returns the baseline status of `rule`, or `None` if the baseline comparison has no entry for it.
    pub fn get_baseline_status(&self, rule: &str) -> Option<BaselineStatus> {
        self.baseline.as_ref()?.rules.iter().find(|entry| entry.id == rule).map(|entry| entry.status)
    }

    /// Returns the baseline status of `finding`. It is `known` if its rule is `new` only because of another
    /// cause.
    pub fn get_finding_baseline_status(&self, finding: &Finding) -> Option<BaselineStatus> {
        let rule = self.baseline.as_ref()?.rules.iter().find(|rule| rule.id == finding.rule)?;
        let has_new_cause = finding.list_causes().any(|cause| rule.new_causes.iter().any(|new| new == cause));
        Some(if rule.new_causes.is_empty() || has_new_cause { rule.status } else { BaselineStatus::Known })
    }

    /// The causes of all findings of the rule.
    pub(crate) fn list_causes(&self, rule_id: &str) -> impl Iterator<Item = &str> {
        self.findings.iter().filter(move |finding| finding.rule == rule_id).flat_map(Finding::list_causes)
    }

    /// Rewrites the transcript paths to point into `directory`, or removes them if it is `None`.
    pub(crate) fn relocate_transcripts(&mut self, directory: Option<&Path>) {
        let Some(directory) = directory else { return self.clear_transcript_paths() };
        let cited_files = self.findings.iter_mut().filter_map(|finding| finding.transcript.as_mut());
        for file in self.transcripts.iter_mut().map(|transcript| &mut transcript.file).chain(cited_files) {
            *file = directory.join(Path::new(file).file_name().unwrap_or_default()).display().to_string();
        }
    }

    /// Removes all transcript paths. Used when their directory is deleted at the end of the run.
    pub fn clear_transcript_paths(&mut self) {
        self.transcripts.clear();
        for finding in &mut self.findings {
            finding.transcript = None;
        }
    }
}
