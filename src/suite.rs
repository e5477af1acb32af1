//! Runs the scenarios as the tests of a Rust project, under `cargo test` and `cargo nextest`.
//!
//! The selected tests of one process share one run, and therefore the agent's processes.

use std::collections::BTreeMap;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::{Arc, LazyLock, Mutex};

use futures_util::FutureExt;
use libtest_mimic::{Arguments, Completion, Failed, Trial};

use crate::judge::Rule;
use crate::launch::{Options, run_with_fallback};
use crate::regression::RegressionError;
use crate::report::terminal::{format_change, format_findings, format_incomplete};
use crate::runner::Pipeline;
use crate::scenario::{Scenario, skip_scenario};
use crate::util::lock;
use crate::verdict::{BaselineStatus, Finding, Report, ScenarioStatus};
use crate::{helper, runner};

/// Setting this variable to 1 is equivalent to `--bless`.
const BLESS_VARIABLE: &str = "ACP_CONFORM_BLESS";

/// An agent, and the scenarios to test it with: the built-in ones, and your own.
///
/// With `harness = false` for the test in `Cargo.toml`, this is a complete `tests/acp.rs`:
///
/// ```no_run
/// use acp_conform::Suite;
/// use acp_conform::scenario::prelude::*;
///
/// fn main() -> std::process::ExitCode {
///     Suite::command(["node", "agent.js"])
///         .snapshots("tests/snapshots")
///         .scenario(scenario!(asks_before_writing))
///         .run()
/// }
///
/// async fn asks_before_writing(editor: Editor) -> Outcome {
///     let session = editor.new_session().await?;
///     let turn = session.turn([write(editor.new_path(), "text")]).await?;
///     assert_eq!(turn.calls(PERMISSION).len(), 1);
///     Ok(())
/// }
/// ```
pub struct Suite {
    options: Options,
    pipeline: Pipeline,
    custom_scenarios: Vec<Scenario>,
}

/// The message of each of the user's scenarios that panicked, by name.
type PanicMessages = Arc<Mutex<BTreeMap<String, String>>>;

impl Suite {
    /// Creates a suite for the agent that `command`, a program and its arguments, starts.
    pub fn command(command: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::with(Options { command: command.into_iter().map(Into::into).collect(), ..Options::default() })
    }

    /// Creates a suite from a built-in preset's name or a preset file.
    pub fn preset(name_or_file: impl Into<String>) -> Self {
        Self::with(Options { agent: Some(name_or_file.into()), ..Options::default() })
    }

    /// Creates a suite from `options`, which correspond to the command-line options.
    pub fn with(options: Options) -> Self {
        let bless = std::env::var_os(BLESS_VARIABLE).is_some_and(|value| value == "1");
        let mut pipeline = Pipeline::default();
        pipeline.regression.bless = bless;
        Self { options, pipeline, custom_scenarios: Vec::new() }
    }

    /// Sets an environment variable for the agent. Placeholders such as `{model_url}` in `value` are
    /// expanded.
    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.options.env.push((name.to_owned(), Some(value.to_owned())));
        self
    }

    /// Fails a test whose messages differ from its snapshot in `directory`.
    pub fn snapshots(mut self, directory: impl Into<PathBuf>) -> Self {
        self.pipeline.regression.snapshots = Some(directory.into());
        self
    }

    /// Allows the failures that the baseline `file` lists.
    pub fn baseline(mut self, file: impl Into<PathBuf>) -> Self {
        self.pipeline.regression.baseline = Some(file.into());
        self
    }

    /// Fails a test on every finding, not only on a `must`.
    pub fn strict(mut self) -> Self {
        self.pipeline.is_strict = true;
        self
    }

    /// Adds a custom scenario. Its test fails on a panic, a `must` finding, or a violation of a rule that it
    /// targets.
    pub fn scenario(mut self, scenario: Scenario) -> Self {
        self.custom_scenarios.push(scenario);
        self
    }

    /// Runs or lists the tests that the command line selects. Return the result from `main`.
    #[must_use]
    pub fn run(self) -> ExitCode {
        if let Some(status) = helper::run_if_requested() {
            return status;
        }
        let arguments = Arguments::from_args();
        let built_in = crate::scenarios::select_for_editor(self.options.client);
        // The tests are listed before the protocol version is negotiated.
        let fallback = self.options.to_fallback();
        let is_applicable = |scenario: &&Scenario| {
            [&self.options].into_iter().chain(&fallback).any(|options| options.supports_scenario(scenario))
        };
        let scenarios = built_in.iter().chain(&self.custom_scenarios).filter(is_applicable);
        let smoke_test = runner::build_smoke_test(self.options.protocol.unwrap_or_default());
        let names: Vec<_> =
            [&smoke_test].into_iter().chain(scenarios).map(|scenario| scenario.name.clone()).collect();
        let is_selected = |name: &&String| !arguments.is_filtered_out(&Trial::test(*name, || Ok(())));
        let selected_names: Vec<_> = names.iter().filter(is_selected).cloned().collect();

        let is_full_run = selected_names.len() == names.len();

        // Listing tests must not launch the agent, so the run starts lazily with the first test.
        let results = Arc::new(LazyLock::new(move || self.run_selected_tests(&selected_names, is_full_run)));
        let build_trial = |name: String| {
            let results = results.clone();
            Trial::ignorable_test(name.clone(), move || {
                LazyLock::force(&results).as_ref()?.get_test_result(&name)
            })
        };
        libtest_mimic::run(&arguments, names.into_iter().map(build_trial).collect()).exit_code()
    }

    fn run_selected_tests(
        self,
        selected_names: &[String],
        is_full_run: bool,
    ) -> Result<SuiteResults, RegressionError> {
        let Self { mut options, mut pipeline, custom_scenarios } = self;
        let is_nextest = std::env::var_os("NEXTEST").is_some();
        if pipeline.regression.bless && pipeline.regression.baseline.is_some() && is_nextest {
            return Err(
                "bless a baseline under `cargo test`: each of nextest's processes runs only one scenario"
                    .into(),
            );
        }
        let panics = PanicMessages::default();
        let custom_targets = custom_scenarios
            .iter()
            .map(|scenario| (scenario.name.clone(), scenario.targets.clone()))
            .collect();
        let mut scenarios = crate::scenarios::select_for_editor(options.client);
        scenarios.extend(custom_scenarios.into_iter().map(|scenario| catch_panics(scenario, &panics)));
        // Nextest's processes run concurrently, and a transcripts directory allows only one writer.
        if is_nextest && let (Some(directory), [name]) = (&mut options.transcripts, selected_names) {
            directory.push(name.replace("::", "__"));
        }
        // Under nextest each test has a process, which must not read the snapshots of all the others.
        let is_selected =
            |name: &str| is_full_run || selected_names.iter().any(|selected_name| selected_name == name);
        pipeline.regression.validate_files(
            &runner::build_catalogue(&scenarios, options.protocol.unwrap_or_default()),
            is_selected,
        )?;
        pipeline.prepare_options(&mut options, false)?;

        let run = run_with_fallback(options, async |mut options| {
            if !is_full_run {
                let smoke_test = runner::build_smoke_test(options.protocol.unwrap_or_default());
                let selected = scenarios
                    .iter()
                    .filter(|scenario| options.supports_scenario(scenario) && is_selected(&scenario.name));
                options.filters = [&smoke_test]
                    .into_iter()
                    .chain(selected)
                    .map(|scenario| format!("{}$", scenario.name))
                    .collect();
            }
            runner::run_scenarios_once(options, scenarios.clone(), Arc::new(|_| {}), std::future::pending())
                .await
        });
        let mut report = tokio::runtime::Runtime::new()?.block_on(run)?;
        let catalogue = runner::build_catalogue(&scenarios, report.get_primary_protocol());
        for note in pipeline.apply_checks(&mut report, &catalogue)? {
            eprintln!("{note}");
        }
        pipeline.remove_temporary_transcripts(&mut report);
        Ok(SuiteResults {
            report,
            panics,
            custom_targets,
            first_selected_test: selected_names.first().cloned(),
        })
    }
}

fn catch_panics(scenario: Scenario, panics: &PanicMessages) -> Scenario {
    let function = scenario.body.clone();
    let name = scenario.name.clone();
    let panics = panics.clone();
    let wrapper = move |editor| {
        let future = AssertUnwindSafe(function(editor)).catch_unwind();
        let name = name.clone();
        let panics = panics.clone();
        Box::pin(future.map(move |outcome| {
            outcome.unwrap_or_else(|panic| {
                let message = panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref::<&str>().copied());
                lock(&panics).insert(name, message.unwrap_or("the scenario panicked").to_owned());
                skip_scenario("the scenario panicked")
            })
        })) as _
    };
    Scenario { body: Arc::new(wrapper), ..scenario }
}

struct SuiteResults {
    report: Report,
    panics: PanicMessages,
    /// The rules that each of the user's scenarios targets.
    custom_targets: BTreeMap<String, Vec<&'static Rule>>,
    /// The test that reports failures that belong to no scenario, such as a stale baseline entry.
    first_selected_test: Option<String>,
}

impl SuiteResults {
    fn get_test_result(&self, name: &String) -> Result<Completion, Failed> {
        let report = &self.report;
        let is_first = self.first_selected_test.as_ref() == Some(name);
        let result = report.find_scenario(name);
        let is_fatal = |finding: &&Finding| {
            let is_target =
                self.custom_targets.get(name).into_iter().flatten().any(|rule| rule.id == finding.rule);
            report.is_fatal(finding)
                || is_target && report.is_party_judged(finding) && !report.is_known_finding(finding)
        };
        let scenario_findings = report.findings.iter().filter(|finding| finding.scenarios.contains(name));
        let findings: Vec<_> = scenario_findings.filter(is_fatal).collect();
        let mut failures = Vec::from_iter((!findings.is_empty()).then(|| format_findings(&findings)));
        failures.extend(lock(&self.panics).get(name).cloned());

        let is_unfinished = result.is_none_or(|result| result.reason.is_some());
        failures
            .extend(report.incomplete.iter().filter(|_| is_first || is_unfinished).map(format_incomplete));
        let changes = report.snapshot_changes().iter();
        let changes = changes.filter(|change| {
            change.scenario == *name || is_first && report.find_scenario(&change.scenario).is_none()
        });
        failures.extend(
            changes.map(|change| format!("{}\nTo accept it, set {BLESS_VARIABLE}=1.", format_change(change))),
        );
        let baseline_rules = report.baseline.iter().flat_map(|baseline| &baseline.rules);
        let outdated = baseline_rules
            .filter(|rule| is_first && matches!(rule.status, BaselineStatus::Stale | BaselineStatus::Lost));
        failures
            .extend(outdated.map(|rule| format!("{}[{}]: {}", rule.status, rule.id, rule.explain_status())));

        // A custom scenario that stops early has skipped its assertions, and nextest would report it as
        // passed.
        let reason = result.and_then(|result| result.reason.as_ref());
        if failures.is_empty() && self.custom_targets.contains_key(name) {
            let has_stopped = result.is_some_and(|result| result.status != ScenarioStatus::NotApplicable);
            failures.extend(
                reason.filter(|_| has_stopped).map(|reason| format!("the scenario stopped early: {reason}")),
            );
        }
        match reason {
            _ if !failures.is_empty() => Err(failures.join("\n\n").into()),
            Some(reason) => Ok(Completion::ignored_with(crate::util::text::sanitize_text(reason))),
            None if result.is_none() => {
                Ok(Completion::ignored_with(format!("the {} run did not select it", report.protocol)))
            }
            None => Ok(Completion::Completed),
        }
    }
}
