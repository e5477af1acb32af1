//! Summary strings shared by all report formats. None is escaped.

use crate::judge::Level;
use crate::judge::rules;
use crate::protocol::{Party, Protocol, Transport};
use crate::util::text::truncate_text;
use crate::verdict::*;

/// Above this count, only recordings with pending requests or notes are listed.
const MAX_LISTED_RECORDING_COUNT: usize = 10;
const MAX_CAUSE_LIST_BYTES: usize = 300;

impl Agent {
    /// Formats the agent's name and version.
    pub(super) fn format_title(&self) -> String {
        let name = self.name.as_ref().or(self.preset.as_ref()).or(self.command.first()).or(self.url.as_ref());
        let parts: Vec<_> = name.into_iter().chain(&self.version).cloned().collect();
        if parts.is_empty() { "an unnamed agent".to_owned() } else { parts.join(" ") }
    }
}

impl Report {
    /// Formats the agent's name and version, followed by the recorded or emulated client.
    pub(super) fn format_title(&self) -> String {
        self.agent.format_title() + &self.format_client_suffix()
    }

    /// Formats the client's name as a suffix for the agent's name. Empty if there is no client.
    pub(super) fn format_client_suffix(&self) -> String {
        let recorded = self
            .recordings
            .iter()
            .find_map(|recording| recording.client.as_ref())
            .map(|client| format!(" with {client}"));
        recorded.or(self.scope.client.as_ref().map(|client| format!(" in {client}"))).unwrap_or_default()
    }

    pub(super) fn format_verdict(&self) -> String {
        self.reason.map_or(self.verdict.to_string(), |reason| format!("{} ({reason})", self.verdict))
    }

    /// Describes the verdict's rule coverage, scope and failed editor tasks.
    pub(super) fn describe_coverage(&self) -> String {
        let Coverage { exercised, applicable, .. } = self.coverage;
        let failed =
            self.scenarios.iter().filter(|scenario| self.find_task_failure(scenario).is_some()).count();
        let tasks = match failed {
            0 => String::new(),
            1 => "; 1 task fails there".to_owned(),
            _ => format!("; {failed} tasks fail there"),
        };
        format!(
            "{exercised} of {applicable} applicable rules exercised{}{tasks}",
            self.scope.describe_restrictions()
        )
    }

    /// How many of the applicable `must` rules were exercised.
    pub(super) fn describe_must_coverage(&self) -> String {
        let musts = self.rules.iter().filter(|rule| rule.level == Level::Must);
        let Coverage { exercised, applicable, .. } = Coverage::from_rules(musts);
        format!("{exercised} of {applicable}")
    }

    /// The agent's tools that the scripted model calls. `None` if it got no request.
    pub(super) fn describe_tools(&self) -> Option<String> {
        let tools = self.agent.tools.as_ref()?;
        let describe = |action| format!("{action}: {}", tools.get(action).map_or("none", String::as_str));
        Some(["read", "write", "run"].map(describe).join(", "))
    }

    pub(super) fn list_failed_rules(&self, level: Level) -> Vec<&str> {
        let failed =
            self.rules.iter().filter(|rule| rule.level == level && rule.status == RuleStatus::Failed);
        failed.map(|rule| rule.id.as_str()).collect()
    }

    pub(super) fn describe_failures(&self) -> String {
        let counts = |party| {
            let applies_to_party = |id: &&&str| rules::find(id).is_none_or(|rule| rule.party() == party);
            let [must, should, hazard] = [Level::Must, Level::Should, Level::Hazard]
                .map(|level| self.list_failed_rules(level).iter().filter(applies_to_party).count());
            format!("{must} must, {should} should and {hazard} hazard")
        };
        if self.recordings.is_empty() {
            return format!("{} rules failed", counts(Party::Agent));
        }
        format!("the agent violated {} rules, and the client {}", counts(Party::Agent), counts(Party::Client))
    }

    /// Builds the report's final lines: the result of each editor task, or the pending requests of each
    /// recording.
    pub(super) fn build_footer_lines(&self) -> Vec<String> {
        let shows_all = self.recordings.len() <= MAX_LISTED_RECORDING_COUNT;
        let recordings = self.recordings.iter().filter(|recording| {
            shows_all || !recording.pending_requests.is_empty() || !recording.notes.is_empty()
        });
        let heading = self.scope.client.iter().map(|editor| format!("In {editor}:"));
        let tasks = self.list_editor_tasks().map(|scenario| self.format_task_result(scenario));
        let notes = self.notes.iter().map(|note| format!("  {note}"));
        recordings.flat_map(Recording::build_footer_lines).chain(heading).chain(tasks).chain(notes).collect()
    }

    fn find_task_failure(&self, task: &ScenarioResult) -> Option<&Finding> {
        self.findings.iter().find(|finding| {
            rules::find(&finding.rule).is_some_and(|rule| rule.attributes.is_task)
                && finding.occurs_in_scenario(&task.name)
        })
    }

    /// Returns the results of the editor tasks of `run --client`.
    fn list_editor_tasks(&self) -> impl Iterator<Item = &ScenarioResult> {
        // A stored report has no target rules. With `--client`, every scenario after the smoke test is a task.
        self.scenarios.iter().enumerate().filter_map(|(index, scenario)| {
            let is_task = scenario.is_editor_task.unwrap_or(self.scope.client.is_some() && index > 0);
            is_task.then_some(scenario)
        })
    }

    fn format_task_result(&self, scenario: &ScenarioResult) -> String {
        let name = scenario.name.rsplit("::").next().unwrap_or_default().replace('_', " ");
        let outcome = match (self.find_task_failure(scenario), &scenario.reason) {
            (Some(finding), _) if finding.party == Party::Client => {
                format!("fails, by the editor's fault: {}", finding.message)
            }
            (Some(finding), _) => format!("fails, by the agent's fault: {}", finding.message),
            (None, Some(reason)) => format!("not tested: {reason}"),
            (None, None) => "works".to_owned(),
        };
        format!("  {name:<20} {outcome}")
    }

    pub(super) fn describe_execution(&self) -> String {
        if !self.recordings.is_empty() {
            let message_count: u64 =
                self.recordings.iter().map(|recording| recording.message_count).fold(0, u64::saturating_add);
            return format!("{message_count} messages checked in {:.1} s", self.ms as f64 / 1000.0);
        }
        let counts = match self.scope.fuzz {
            Some(FuzzSummary { seed, cases, executed_count }) => {
                let seed = seed.map_or(String::new(), |seed| format!(" of seed {seed}"));
                format!("{executed_count} of {cases} cases{seed}")
            }
            None => {
                let executed_count = self.scenarios.iter().filter(|scenario| !scenario.was_skipped()).count();
                format!(
                    "{executed_count} of {} scenarios",
                    self.coverage.selected_scenarios.unwrap_or(self.scenarios.len())
                )
            }
        };
        format!("{counts} run in {:.1} s", self.ms as f64 / 1000.0)
    }

    /// Returns the specification URL of `rule` from the rule catalogue, because a URL in a report file is
    /// untrusted.
    pub(super) fn get_specification_url(&self, rule: &str) -> Option<String> {
        let url = rules::find(rule)?.url_in(Protocol::from_name(&self.protocol).unwrap_or_default());
        url.starts_with("https://").then_some(url)
    }

    pub(super) fn describe_protocol(&self) -> String {
        let transport_suffix = match self.transport.unwrap_or_default() {
            Transport::Stdio => "",
            Transport::WebSocket => " over WebSocket",
            Transport::Http => " over Streamable HTTP",
        };
        match Protocol::from_name(&self.protocol) {
            Some(Protocol::Control) => {
                format!("Agent Control Protocol{transport_suffix}, schema of {}", self.harness.schema)
            }
            _ => format!("ACP {}{transport_suffix}, schema of {}", self.protocol, self.harness.schema),
        }
    }

    /// Returns the run's non-empty properties as label and value pairs.
    pub(super) fn list_properties(&self) -> Vec<(&'static str, String)> {
        let command = shlex::try_join(self.agent.command.iter().map(String::as_str));
        let mut properties = vec![
            ("command", command.unwrap_or_else(|_| self.agent.command.join(" "))),
            ("url", self.agent.url.clone().unwrap_or_default()),
            ("model", self.scope.model.clone()),
            ("tools matched", self.describe_tools().unwrap_or_default()),
            ("must rules exercised", self.describe_must_coverage()),
            ("editor", self.scope.client.clone().unwrap_or_default()),
            ("filters", self.scope.filters.join(", ")),
            ("protocol", self.describe_protocol()),
            ("harness", format!("acp-conform {} on {}", self.harness.version, self.harness.system)),
            ("date", self.date.clone()),
        ];
        properties.retain(|(_, text)| !text.is_empty());
        properties
    }
}

/// Groups consecutive `findings` that have the same rule.
pub(super) fn group_by_rule<'f>(findings: &'f [&'f Finding]) -> impl Iterator<Item = &'f [&'f Finding]> {
    findings.chunk_by(|a, b| a.rule == b.rule)
}

impl Scope {
    /// Describes how the scope differs from the full suite, as a clause with a leading comma. Empty for a
    /// full run.
    pub(super) fn describe_restrictions(&self) -> String {
        // No format escapes this clause, and `client` in a report file is untrusted.
        let sanitize = |editor: &str| {
            editor.replace(|character: char| !character.is_ascii_alphanumeric() && character != '-', "")
        };
        self.client
            .as_ref()
            .map_or(String::new(), |editor| format!(", as {}", truncate_text(&sanitize(editor), 40)))
            + &match (self.shard, self.filters.is_empty()) {
                _ if self.fuzz.is_some() => ", by fuzzing alone".to_owned(),
                (Some(shard), true) => format!(", in shard {shard}"),
                (Some(shard), false) => format!(", in shard {shard} of a filtered run"),
                (None, false) => ", in a filtered run".to_owned(),
                (None, true) => String::new(),
            }
    }
}

impl ScenarioResult {
    fn was_skipped(&self) -> bool {
        matches!(self.status, ScenarioStatus::Skipped | ScenarioStatus::NotApplicable)
    }
}

impl BaselineResult {
    pub(super) fn summarize(&self) -> String {
        let count = |status| self.rules.iter().filter(|rule| rule.status == status).count();
        let counts =
            [BaselineStatus::Known, BaselineStatus::New, BaselineStatus::Stale, BaselineStatus::Lost]
                .map(|status| format!("{} {status}", count(status)));
        let is_outdated = count(BaselineStatus::Known) < self.rules.len();
        counts.join(", ") + if is_outdated { "; this fails the run, and --bless accepts it" } else { "" }
    }
}

impl SnapshotResult {
    pub(super) fn summarize(&self) -> String {
        let count = |kind| self.changes.iter().filter(|change| change.kind == kind).count();
        let counts = [ChangeKind::Changed, ChangeKind::Missing, ChangeKind::Stale]
            .map(|kind| format!("{} {kind}", count(kind)));
        if self.changes.is_empty() {
            "unchanged".to_owned()
        } else {
            counts.join(", ") + "; `run --bless` accepts that, if the run is complete"
        }
    }
}

impl BaselineRule {
    pub(crate) fn explain_status(&self) -> String {
        let meaning = match self.status {
            BaselineStatus::New => "it fails, and the baseline does not expect that",
            BaselineStatus::Stale => "it passes now, and the baseline expects it to fail",
            BaselineStatus::Lost => "it is no longer exercised",
            BaselineStatus::Known => "it fails, as the baseline expects",
        };
        let text = self.reason.as_ref().map_or(meaning.to_owned(), |reason| format!("{meaning} ({reason})"));
        [text].into_iter().chain(self.describe_causes()).collect::<Vec<_>>().join("; ")
    }

    /// One clause for the new causes and one for the absent causes, if there are any.
    pub(super) fn describe_causes(&self) -> Vec<String> {
        let lists = [("new causes", &self.new_causes), ("causes that no longer occur", &self.absent_causes)];
        let mut clauses = Vec::new();
        for (label, causes) in lists.into_iter().filter(|(_, causes)| !causes.is_empty()) {
            let names: Vec<_> =
                causes.iter().map(|cause| if cause.is_empty() { "-" } else { cause }).collect();
            clauses.push(format!("{label}: {}", truncate_text(&names.join(", "), MAX_CAUSE_LIST_BYTES)));
        }
        clauses
    }
}

impl Recording {
    /// Builds a heading, followed by one line for each pending request and each note.
    pub(super) fn build_footer_lines(&self) -> Vec<String> {
        let end_reason = self.end_reason.as_deref().unwrap_or("the recording has no end event");
        let pending_note = if self.pending_requests.is_empty() { "; no request was pending" } else { "" };
        // Without an end event, the duration of a pending request is only a lower bound.
        let bound = if self.end_reason.is_none() { "at least " } else { "" };
        let request_lines = self.pending_requests.iter().map(
            |UnansweredRequest { party, method, id, target: about, line, ms }| {
                let time = ms.map_or(String::new(), |ms| format!(" {bound}{:.1} s", ms as f64 / 1000.0));
                let about = if about.is_empty() { String::new() } else { format!(" ({about})") };
                format!(
                    "the {party} waited{time} for the {} to answer {method} #{id}{about}, line {line}",
                    party.peer()
                )
            },
        );
        let details = request_lines.chain(self.notes.iter().cloned()).map(|line| format!("  {line}"));
        [format!("{}: {end_reason}{pending_note}", self.file)].into_iter().chain(details).collect()
    }
}
