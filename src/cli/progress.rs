//! Shows progress on stderr: a bar or a spinner on a terminal, plain lines elsewhere.

use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::watch;

use crate::runner::Progress;
use crate::util::text::sanitize_text;
use crate::verdict::ScenarioOutcome;

fn create_progress_bar(template: &str) -> ProgressBar {
    let style = ProgressStyle::with_template(template).expect("the template is valid").progress_chars("=> ");
    if io::stderr().is_terminal() { ProgressBar::new(0).with_style(style) } else { ProgressBar::hidden() }
}

/// A progress bar for the scenarios or fuzz cases of a run.
pub struct ProgressDisplay {
    bar: ProgressBar,
}

impl ProgressDisplay {
    pub fn new() -> Self {
        Self { bar: create_progress_bar("{spinner} [{bar:24}] {pos}/{len} {elapsed:>3} {wide_msg}") }
    }

    pub fn create_observer(&self) -> impl Fn(Progress) + Send + Sync + use<> {
        let bar = self.bar.clone();
        move |progress| {
            let print_line =
                |line: String| bar.suspend(|| _ = writeln!(io::stderr(), "{}", sanitize_text(&line)));
            match progress {
                Progress::Started { scenario_count: scenarios, preset } => {
                    if let Some(name) = preset {
                        print_line(format!(
                            "using the built-in preset `{name}`, which matches the program name"
                        ));
                    }
                    bar.set_length(scenarios as u64);
                    bar.set_message("starting the agent");
                    bar.enable_steady_tick(Duration::from_millis(120));
                }
                Progress::ScenarioFinished(scenario) => {
                    bar.inc(1);
                    bar.set_message(scenario.name.clone());
                    let outcome = match scenario.outcome {
                        ScenarioOutcome::Completed => "ran",
                        ScenarioOutcome::Skipped(_) | ScenarioOutcome::NotApplicable(_) => "skipped",
                        ScenarioOutcome::Incomplete(_) => "stopped",
                    };
                    if bar.is_hidden() {
                        let done = bar.position();
                        let total = bar.length().unwrap_or_default();
                        print_line(format!(
                            "[{done:>3}/{total}] {outcome:<7} {} ({} ms)",
                            scenario.name,
                            scenario.duration.as_millis()
                        ));
                    }
                }
                Progress::CaseFinished => {
                    bar.inc(1);
                    bar.set_message("fuzzing");
                    // The bar counts the smoke test, which is not a case.
                    let done = bar.position() - 1;
                    let total = bar.length().unwrap_or(1) - 1;
                    if bar.is_hidden() && done.is_multiple_of(total.div_ceil(10)) {
                        print_line(format!("{done} of {total} cases"));
                    }
                }
                Progress::Shrinking { case_number: case, rule } => {
                    print_line(format!("case {case} may violate {rule}; shrinking it"))
                }
                Progress::Rerunning { scenario, reason } => {
                    print_line(format!("{scenario}: {reason}; retrying once in isolation"))
                }
            }
        }
    }

    pub fn clear_bar(&self) {
        self.bar.finish_and_clear();
    }
}

/// A spinner for the current step of `doctor`.
pub struct StepSpinner {
    spinner: ProgressBar,
    step: watch::Sender<Option<String>>,
}

impl StepSpinner {
    pub fn new() -> Self {
        let spinner = create_progress_bar("{spinner}     {msg:<18} {elapsed:>6}  waiting");
        Self { spinner, step: watch::Sender::new(None) }
    }

    pub fn begin_step(&self, step: &str) {
        self.step.send_replace(Some(step.to_owned()));
    }

    pub fn end_step(&self) {
        self.step.send_replace(None);
        self.spinner.finish_and_clear();
    }

    /// Shows each step that is still running after a short delay. Never returns.
    pub async fn show_slow_steps(&self) {
        let spinner = &self.spinner;
        let mut steps = self.step.subscribe();
        let delay = Duration::from_millis(if spinner.is_hidden() { 2000 } else { 150 });
        loop {
            let step = steps.borrow_and_update().clone();
            if let (Err(_), Some(step)) = (tokio::time::timeout(delay, steps.changed()).await, step) {
                if spinner.is_hidden() {
                    _ = writeln!(io::stderr(), "waiting for the response to `{step}`");
                }
                spinner.reset();
                spinner.set_message(step);
                spinner.enable_steady_tick(Duration::from_millis(100));
                _ = steps.changed().await;
            }
        }
    }
}
