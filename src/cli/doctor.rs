//! The `doctor` command: its arguments and its terminal output.

use std::path::PathBuf;

use serde_json::Value;

use super::options::AgentArguments;
use super::output::{ReportFormat, ReportOutput, render_json};
use super::progress::StepSpinner;
use super::{RegressionError, output, write_stdout};
use crate::doctor;
use crate::doctor::{DoctorReport, EntrySelection, Progress, SettingsSource};
use crate::launch::Options;
use crate::os::listen_for_interrupt;
use crate::protocol::handshake::get_auth_method_id;
use crate::report::terminal::{BOLD, DIM, GREEN, RED};
use crate::scenario::ModelMode;
use crate::util::json::get_items;
use crate::util::text::sanitize_text;

#[derive(clap::Args)]
#[command(
    after_help = "Exit status: 0 healthy, 1 unhealthy, 2 usage error or unreadable settings, 3 interrupted."
)]
pub struct Arguments {
    /// Also send one short prompt; this may incur model costs
    #[arg(long)]
    prompt: bool,
    /// Launch the agents in this editor's settings, with the editor's environment
    #[arg(long, value_enum, conflicts_with_all = ["agent", "command", "url"])]
    client: Option<SettingsSource>,
    /// Check only this entry of the editor's settings
    #[arg(long, value_name = "NAME", requires = "client")]
    entry: Option<String>,
    /// Path of the editor's settings file, if it is not the default
    #[arg(long, value_name = "FILE", requires = "client")]
    settings: Option<PathBuf>,
    /// Which language model the agent uses; with `scripted` the agent gets the same environment as in `run`
    #[arg(long, value_enum, default_value = "live")]
    model: ModelMode,
    /// Write a report; the kind is json
    #[arg(long = "report", value_name = "KIND=FILE", value_parser = ReportOutput::build_parser(&[ReportFormat::Json]))]
    reports: Vec<ReportOutput>,
    #[command(flatten)]
    agent: AgentArguments,
}

pub async fn run_command(
    Arguments { prompt, client, entry, settings, model, reports, agent }: Arguments,
) -> Result<u8, RegressionError> {
    output::validate_outputs(&reports, agent.find_preset_file().as_slice())?;
    let is_quiet = reports.iter().any(ReportOutput::is_stdout);
    let options = Options { model, ..agent.into() };
    let spinner = StepSpinner::new();
    let on_progress = |progress: Progress| {
        let text = match progress {
            Progress::StepStarted(step) => return spinner.begin_step(step),
            Progress::EntryStarted(name) => format!("{BOLD}{}{BOLD:#}\n", sanitize_text(name)),
            Progress::StepFinished(step) => {
                let (style, status) = if step.ok { (GREEN, "ok") } else { (RED, "FAIL") };
                let name = &step.name;
                let ms = step.ms;
                let detail = sanitize_text(&step.detail);
                format!("{style}{status:<5}{style:#} {name:<18} {ms:>6} ms  {detail}").trim_end().to_owned()
                    + "\n"
            }
            Progress::EntryFinished(report) => render_report(report),
        };
        spinner.end_step();
        if !is_quiet {
            _ = write_stdout(text);
        }
    };
    let check = async {
        match client {
            Some(client) => {
                doctor::check_editor(
                    options,
                    EntrySelection { client, settings, entry },
                    prompt,
                    &on_progress,
                )
                .await
            }
            None => doctor::check_agent(options, prompt, &on_progress).await,
        }
    };
    let report = tokio::select! {
        report = check => report?,
        () = listen_for_interrupt()? => return Ok(3),
        () = spinner.show_slow_steps() => return Ok(3),
    };
    if let Some(first) = report.entries.iter().find(|entry| !is_quiet && entry.entry == report.entry) {
        for note in &report.notes[first.notes.len()..] {
            write_stdout(format!("{DIM}note:{DIM:#} {}\n", sanitize_text(note)))?;
        }
    }
    for target in &reports {
        target.write_report(&render_json(&report)?)?;
    }
    Ok(u8::from(!report.healthy))
}

fn render_report(report: &DoctorReport) -> String {
    let agent = &report.agent;
    let join_strings = |values: Vec<&Value>, separator| {
        values.into_iter().filter_map(Value::as_str).collect::<Vec<_>>().join(separator)
    };
    let mut capabilities = Vec::new();
    collect_capabilities("", &agent["agentCapabilities"], &mut capabilities);
    let properties = [
        ("agent", join_strings(vec![&agent["agentInfo"]["name"], &agent["agentInfo"]["version"]], " ")),
        ("can", capabilities.join(", ")),
        (
            "login",
            join_strings(get_items(&agent["authMethods"]).iter().map(get_auth_method_id).collect(), ", "),
        ),
    ];
    let properties = properties.into_iter().filter(|(_, text)| !text.is_empty());
    let notes = report
        .differences
        .iter()
        .map(|text| ("differs", text.clone()))
        .chain(report.notes.iter().map(|text| ("note", text.clone())));
    let format_row = |(label, text): (&str, String)| {
        format!("  {DIM}{:<9}{DIM:#}{}\n", format!("{label}:"), sanitize_text(&text))
    };
    let details: String = properties.chain(notes).map(format_row).collect();

    let message = sanitize_text(&report.message);
    let verdict = match report.cause {
        None => format!("{GREEN}healthy{GREEN:#}: {message}\n"),
        Some(cause) => format!("{RED}unhealthy[{cause}]{RED:#}: {BOLD}{message}{BOLD:#}\n"),
    };
    let evidence: String =
        report.evidence.iter().map(|text| format!("  {}\n", sanitize_text(text))).collect();
    let fix: String =
        report.fix.iter().map(|fix| format!("  {BOLD}fix:{BOLD:#} {}\n", sanitize_text(fix))).collect();
    let separator = if report.entry.is_some() { "\n" } else { "" };
    format!("{details}\n{verdict}{evidence}{fix}{separator}")
}

/// Appends the dotted name of each capability that `value` advertises to `names`.
fn collect_capabilities(name: &str, value: &Value, names: &mut Vec<String>) {
    let members = || value.as_object().into_iter().flatten().filter(|(key, _)| *key != "_meta");
    if value == true
        || value.is_object()
            && !name.is_empty()
            && members().next().is_none()
            && !name.ends_with("Capabilities")
            && name != "auth"
    {
        names.push(name.replace("Capabilities", ""));
    }
    for (key, member) in members() {
        collect_capabilities(format!("{name}.{key}").trim_start_matches('.'), member, names);
    }
}
