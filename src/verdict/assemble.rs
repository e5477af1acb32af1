//! Aggregates the judgements of a run's connections into one report.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use super::catalogue::{explain_not_exercised, find_scenario_index, is_target_rule, sort_scenarios};
use super::dedup::{Mergeable, Occurrences, merge_findings};
use super::exit_status::compute_verdict;
use super::*;
use crate::judge::{Judgement, Rule, rules};
use crate::protocol::handshake::{
    get_agent_capabilities, get_agent_info, has_agent_capability, resolve_capability_path,
};
use crate::transcript::{HttpExchange, Mask};
use crate::util::text::truncate_text;
use crate::{judge, schema};

pub(super) const MAX_MESSAGE_BYTES: usize = 600;

/// The agent and the configuration of a run.
#[derive(Default)]
pub struct RunMetadata {
    /// The protocol of a live run. `check` uses the protocols of its recordings instead.
    pub protocol: Protocol,
    pub transport: Transport,
    pub url: Option<String>,
    pub command: Vec<String>,
    pub preset: Option<String>,
    pub model: String,
    pub client: Option<String>,
    pub notes: Vec<String>,
    /// See [`Agent::tools`].
    pub tools: Option<BTreeMap<String, String>>,
    /// The recordings that `check` read, one for each judgement. If not empty, the client is also judged.
    pub recordings: Vec<Recording>,
    pub filters: Vec<String>,
    pub shard: Option<Shard>,
    /// Every scenario's name and target rules, in order, including scenarios that did not run.
    pub catalogue: Vec<(String, Vec<&'static Rule>)>,
    pub rerun_options: Vec<String>,
    pub rerun_command: Vec<String>,
    pub duration: Duration,
}

/// The result of running one scenario, before findings are attributed to it.
pub struct ScenarioRun {
    pub name: String,
    pub targets: Vec<&'static Rule>,
    pub outcome: ScenarioOutcome,
    /// See [`ScenarioResult::agent_failure`].
    pub agent_failure: Option<String>,
    pub duration: Duration,
}

pub enum ScenarioOutcome {
    Completed,
    Skipped(String),
    NotApplicable(String),
    Incomplete(String),
}

impl ScenarioOutcome {
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Completed => None,
            Self::Skipped(reason) | Self::NotApplicable(reason) | Self::Incomplete(reason) => Some(reason),
        }
    }
}

/// A finding, and the transcript file that its frames are in.
type LocatedFinding = (judge::Finding, Option<PathBuf>);

impl Mergeable for LocatedFinding {
    fn to_key(&self) -> (Level, String, String) {
        let (finding, _) = self;
        (finding.level, finding.rule.id.to_owned(), finding.cause.clone())
    }

    fn first_scenario(&self) -> Option<&String> {
        self.0.scenarios.first()
    }

    fn occurrences_mut(&mut self) -> Occurrences<'_> {
        let (judge::Finding { count, scenarios, overflow_causes, .. }, _) = self;
        Occurrences { count, scenarios, overflow_causes }
    }
}

/// The judgement of one connection, and the path of its transcript.
type ConnectionJudgement = (Judgement, Option<PathBuf>);

impl Report {
    pub fn new(
        mut metadata: RunMetadata,
        mut scenario_runs: Vec<ScenarioRun>,
        judgements: Vec<(Judgement, Option<PathBuf>)>,
        incomplete: Option<Incomplete>,
        mask: &Mask,
    ) -> Self {
        scenario_runs
            .sort_by_cached_key(|scenario| find_scenario_index(&metadata.catalogue, Some(&scenario.name)));
        set_violated_rules(&mut metadata.recordings, &judgements);
        let incomplete =
            select_incomplete(incomplete, &judgements).map(|incomplete| mask_incomplete(incomplete, mask));
        let transcripts = list_transcripts(&judgements);
        let aggregate = Aggregate::new(&metadata, judgements);
        let rules = aggregate.build_rule_results(&metadata, &scenario_runs, mask);
        let (verdict, reason) = compute_verdict(&rules, incomplete.as_ref());
        let Aggregate { protocol, protocols, transports, handshake, findings, .. } = aggregate;
        Self {
            format: FORMAT,
            verdict,
            reason,
            incomplete,
            protocol: protocols.iter().map(Protocol::to_string).collect::<Vec<_>>().join("+"),
            transport: transports.into_iter().find(|transport| *transport != Transport::Stdio),
            agent: metadata.build_agent(&handshake, mask),
            harness: build_harness(protocol),
            date: format!("{:.0}", jiff::Timestamp::now()),
            ms: metadata.duration.as_millis() as u64,
            scope: metadata.build_scope(),
            coverage: Coverage::from_rules(&rules),
            rules,
            scenarios: scenario_runs
                .iter()
                .map(|scenario| build_scenario_result(scenario, &findings, mask))
                .collect(),
            findings: findings
                .iter()
                .map(|finding| metadata.build_finding(finding, protocol, mask))
                .collect(),
            transcripts,
            baseline: None,
            snapshots: None,
            notes: metadata.notes.iter().map(|remark| mask_and_truncate(remark, mask)).collect(),
            recordings: metadata.recordings,
        }
    }
}

/// The combined judgements of all connections.
struct Aggregate {
    /// The first of `protocols`. It selects each rule's level, fix and URL.
    protocol: Protocol,
    protocols: BTreeSet<Protocol>,
    transports: Vec<Transport>,
    /// The `initialize` result, or null if there was none.
    handshake: Value,
    passed_rule_ids: BTreeSet<&'static str>,
    findings: Vec<LocatedFinding>,
}

impl Aggregate {
    fn new(metadata: &RunMetadata, judgements: Vec<ConnectionJudgement>) -> Self {
        let mut protocols = BTreeSet::new();
        if !metadata.recordings.is_empty() {
            protocols.extend(judgements.iter().map(|(judgement, _)| judgement.protocol));
        }
        let protocol = protocols.first().copied().unwrap_or(metadata.protocol);
        protocols.insert(protocol);

        let mut transports: Vec<_> = judgements.iter().map(|(judgement, _)| judgement.transport).collect();
        transports.extend(metadata.recordings.is_empty().then_some(metadata.transport));
        transports.dedup();

        let handshake = select_handshake(&judgements, protocol);
        let mut passed_rule_ids = BTreeSet::new();
        let mut findings = Vec::new();
        for (judgement, file) in judgements {
            passed_rule_ids.extend(judgement.passed);
            findings.extend(judgement.findings.into_iter().map(|finding| (finding, file.clone())));
        }
        let findings = merge_findings(findings, &metadata.catalogue);
        Self { protocol, protocols, transports, handshake, passed_rule_ids, findings }
    }

    fn find_violation(&self, rule: &Rule) -> Option<&judge::Finding> {
        self.findings.iter().map(|(finding, _)| finding).find(|finding| finding.rule == rule)
    }

    /// Whether the report has a result for `rule`.
    fn is_in_scope(&self, rule: &Rule, metadata: &RunMetadata) -> bool {
        let is_exercised = || self.passed_rule_ids.contains(rule.id) || self.find_violation(rule).is_some();
        self.protocols.iter().any(|&protocol| rule.applies_to(protocol))
            && self.transports.iter().any(|&transport| rule.applies_over(transport))
            && (rule.party() == Party::Agent || !metadata.recordings.is_empty())
            && (!rule.attributes.needs_profile || metadata.client.is_some() || is_exercised())
    }

    fn build_rule_results(
        &self,
        metadata: &RunMetadata,
        scenario_runs: &[ScenarioRun],
        mask: &Mask,
    ) -> Vec<RuleResult> {
        let handshake = &self.handshake;
        let build_result = |rule: &Rule| {
            let violation = self.find_violation(rule);
            let level = violation.map_or(rule.level_in(self.protocol), |finding| finding.level);
            let (status, reason) = match rule.needs {
                _ if violation.is_some() => (RuleStatus::Failed, None),
                _ if self.passed_rule_ids.contains(rule.id) => (RuleStatus::Passed, None),
                Some(capability) if !handshake.is_null() && !has_agent_capability(handshake, capability) => (
                    RuleStatus::NotApplicable,
                    Some(format!(
                        "the agent does not advertise `{}`",
                        resolve_capability_path(handshake, capability)
                    )),
                ),
                _ => (
                    RuleStatus::NotExercised,
                    Some(mask_and_truncate(&metadata.explain_not_exercised(rule, scenario_runs), mask)),
                ),
            };
            RuleResult { id: rule.id.to_owned(), level, status, reason }
        };
        rules::all().filter(|rule| self.is_in_scope(rule, metadata)).map(build_result).collect()
    }
}

/// Returns an `initialize` result, preferably one whose `protocolVersion` matches `protocol`, or null.
fn select_handshake(judgements: &[ConnectionJudgement], protocol: Protocol) -> Value {
    let handshakes = judgements.iter().filter_map(|(judgement, _)| judgement.handshake.as_ref());
    let handshake = handshakes.min_by_key(|result| result["protocolVersion"].as_u64() != protocol.version());
    handshake.cloned().unwrap_or_default()
}

fn set_violated_rules(recordings: &mut [Recording], judgements: &[ConnectionJudgement]) {
    for (recording, (judgement, _)) in recordings.iter_mut().zip(judgements) {
        let violated = judgement.findings.iter().map(|finding| (finding.rule.id.to_owned(), finding.level));
        recording.violated_rules = Some(violated.collect());
    }
}

fn list_transcripts(judgements: &[ConnectionJudgement]) -> Vec<TranscriptFile> {
    let paths: BTreeSet<_> = judgements.iter().filter_map(|(_, file)| file.as_ref()).collect();
    let build_entry = |path: &PathBuf| TranscriptFile {
        file: path.display().to_string(),
        bytes: path.metadata().ok().map(|file| file.len()),
    };
    paths.into_iter().map(build_entry).collect()
}

fn build_harness(protocol: Protocol) -> Harness {
    Harness {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        schema: match protocol {
            Protocol::Control => format!("acp-conform {}", env!("CARGO_PKG_VERSION")),
            Protocol::V1 | Protocol::V2 => schema::RELEASE.trim().to_owned(),
        },
        system: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
    }
}

/// Selects why the run is incomplete: an HTTP outage, then `reported`, then an exceeded limit.
fn select_incomplete(reported: Option<Incomplete>, judgements: &[ConnectionJudgement]) -> Option<Incomplete> {
    let limit = judgements.iter().find_map(|(judgement, _)| judgement.incomplete_reason.clone());
    // An outage overrides `reported` only if that is a timeout, which the outage explains.
    let outage = judgements.iter().find_map(|(judgement, _)| judgement.outage.as_ref());
    let outage =
        outage.filter(|_| reported.as_ref().is_none_or(|reported| reported.reason == Reason::Timeout));
    outage.map(describe_outage).or(reported).or(limit.map(|limit| Incomplete::new(Reason::Limit, limit)))
}

fn mask_incomplete(incomplete: Incomplete, mask: &Mask) -> Incomplete {
    Incomplete {
        message: mask_and_truncate(&incomplete.message, mask),
        fix: mask.text(&incomplete.fix),
        evidence: incomplete.evidence.iter().map(|line| mask_and_truncate(line, mask)).collect(),
        ..incomplete
    }
}

fn describe_outage(exchange: &HttpExchange) -> Incomplete {
    let (reason, fix) = match exchange.status {
        Some(401 | 403 | 407) => {
            (Reason::AuthRequired, "Use --header to pass a token that is valid for the entire run.")
        }
        Some(429) => (Reason::Limit, "Raise the server's rate limit, or lower --jobs."),
        _ => (Reason::LaunchFailed, "Read the server's log, and that of any proxy in front of it."),
    };
    let message = format!("{exchange}, so some scenarios could not run");
    Incomplete { fix: fix.to_owned(), ..Incomplete::new(reason, message) }
}

impl RunMetadata {
    fn build_agent(&self, handshake: &Value, mask: &Mask) -> Agent {
        let get_info =
            |key: &str| get_agent_info(handshake)[key].as_str().map(|text| mask_and_truncate(text, mask));
        Agent {
            name: get_info("name"),
            version: get_info("version"),
            command: self.command.iter().map(|argument| mask.text(argument)).collect(),
            url: self.url.as_ref().map(|url| mask.text(url)),
            preset: self.preset.clone(),
            capabilities: mask.mask_value(get_agent_capabilities(handshake)),
            tools: self.tools.as_ref().map(|tools| {
                tools.iter().map(|(action, name)| (action.clone(), mask_and_truncate(name, mask))).collect()
            }),
        }
    }

    fn build_scope(&self) -> Scope {
        Scope {
            model: self.model.clone(),
            client: self.client.clone(),
            filters: self.filters.clone(),
            fuzz: None,
            shard: self.shard,
            strict: false,
        }
    }

    fn build_finding(&self, (finding, file): &LocatedFinding, protocol: Protocol, mask: &Mask) -> Finding {
        let rule = finding.rule;
        let scenario = finding.scenarios.first();
        let last_seq = finding.frames.last().map(|frame| frame.seq);
        let pointer =
            |frame: &judge::Evidence| finding.pointer.as_deref().filter(|_| Some(frame.seq) == last_seq);
        Finding {
            rule: rule.id.to_owned(),
            level: finding.level,
            party: rule.party(),
            scenario: scenario.cloned(),
            message: mask_and_truncate(&finding.message, mask),
            count: finding.count,
            cause: mask_and_truncate(&finding.cause, mask),
            overflow_causes: finding
                .overflow_causes
                .iter()
                .map(|cause| mask_and_truncate(cause, mask))
                .collect(),
            scenarios: sort_scenarios(&self.catalogue, finding.scenarios.clone()),
            frames: finding
                .frames
                .iter()
                .map(|frame| excerpt::build_frame(frame, pointer(frame), mask))
                .collect(),
            transcript: file.as_ref().map(|file| file.display().to_string()),
            fix: rule.fix_in(protocol).to_owned(),
            spec: rule.url_in(protocol),
            rerun: scenario.filter(|_| self.recordings.is_empty()).and_then(|scenario| {
                self.build_command_line("run", &["--filter".to_owned(), format!("{scenario}$")], mask)
            }),
        }
    }

    /// Builds a masked command line that runs `subcommand` with `options` against the same agent
    /// configuration.
    pub(crate) fn build_command_line(
        &self,
        subcommand: &str,
        options: &[String],
        mask: &Mask,
    ) -> Option<String> {
        let mut arguments = vec!["acp-conform", subcommand];
        arguments.extend(self.rerun_options.iter().chain(options).map(String::as_str));
        arguments.extend(self.rerun_command.first().map(|_| "--"));
        arguments.extend(self.rerun_command.iter().map(String::as_str));
        let masked: Vec<_> = arguments.into_iter().map(|argument| mask.text(argument)).collect();
        shlex::try_join(masked.iter().map(String::as_str)).ok()
    }

    fn explain_not_exercised(&self, rule: &Rule, scenario_runs: &[ScenarioRun]) -> String {
        let mut targeting: Vec<_> =
            scenario_runs.iter().filter(|scenario| is_target_rule(rule, &scenario.targets)).collect();
        // A scenario that ran explains more than one that does not apply.
        targeting.sort_by_key(|scenario| matches!(scenario.outcome, ScenarioOutcome::NotApplicable(_)));
        explain_not_exercised(
            &self.catalogue,
            rule,
            targeting.iter().map(|scenario| scenario.outcome.reason()).collect(),
        )
    }
}

fn mask_and_truncate(text: &str, mask: &Mask) -> String {
    truncate_text(&mask.text(text), MAX_MESSAGE_BYTES).into_owned()
}

/// Builds the scenario's result. It fails if it has a finding for an agent `must` rule or for one of its
/// `targets`.
fn build_scenario_result(scenario: &ScenarioRun, findings: &[LocatedFinding], mask: &Mask) -> ScenarioResult {
    let fails_scenario = |judge::Finding { rule, level, .. }: &judge::Finding| {
        *level == Level::Must && rule.party() == Party::Agent || is_target_rule(rule, &scenario.targets)
    };
    let status = match scenario.outcome {
        _ if findings
            .iter()
            .any(|(finding, _)| fails_scenario(finding) && finding.scenarios.contains(&scenario.name)) =>
        {
            ScenarioStatus::Failed
        }
        ScenarioOutcome::Completed => ScenarioStatus::Passed,
        ScenarioOutcome::Skipped(_) => ScenarioStatus::Skipped,
        ScenarioOutcome::NotApplicable(_) => ScenarioStatus::NotApplicable,
        ScenarioOutcome::Incomplete(_) => ScenarioStatus::Incomplete,
    };
    let reason = scenario.outcome.reason().map(|reason| mask_and_truncate(reason, mask));
    let agent_failure = scenario.agent_failure.as_ref().map(|failure| mask_and_truncate(failure, mask));
    ScenarioResult {
        name: scenario.name.clone(),
        status,
        ms: scenario.duration.as_millis() as u64,
        reason,
        agent_failure,
        is_editor_task: Some(scenario.targets.iter().any(|rule| rule.attributes.is_task)),
    }
}
