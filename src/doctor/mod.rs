//! `doctor`: launches an agent step by step, as an editor does, and reports which step fails and why.
//!
//! The causes come from [`diagnosis`](crate::diagnosis), which `run` also uses.

mod desktop;
mod settings;
mod steps;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Protocol;
use crate::diagnosis::Diagnosis;
use crate::launch::{Error, Options, run_with_fallback};
use crate::verdict::Cause;
pub use settings::SettingsSource;

/// The result of `doctor`, and its JSON report. Secrets are masked in every field.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DoctorReport {
    pub format: u32,
    /// The name of the launched entry in the editor's settings, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub entry: Option<String>,
    #[serde(default)]
    pub protocol: Protocol,
    pub healthy: bool,
    pub cause: Option<Cause>,
    pub message: String,
    pub fix: Option<String>,
    pub evidence: Vec<String>,
    pub command: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<String>,
    pub steps: Vec<StepResult>,
    /// The agent's `agentInfo`, `agentCapabilities` and `authMethods`, under these keys in both protocol
    /// versions.
    pub agent: Value,
    /// Warnings that are not failures, such as a slow start.
    pub notes: Vec<String>,
    /// The differences between the editor's environment and the terminal's, PATH first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<String>,
    /// One report for each agent in the editor's settings. The fields above repeat the first unhealthy
    /// report.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub entries: Vec<DoctorReport>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StepResult {
    pub name: String,
    pub ok: bool,
    pub ms: u64,
    pub detail: String,
}

/// A progress event that `doctor` passes to its caller.
pub enum Progress<'a> {
    /// The check of a settings entry, or of another protocol version, starts.
    EntryStarted(&'a str),
    StepStarted(&'a str),
    StepFinished(&'a StepResult),
    EntryFinished(&'a DoctorReport),
}

/// Checks the agent in `options`. If `prompt` is set, the check includes one short prompt turn.
pub async fn check_agent(
    options: Options,
    prompt: bool,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<DoctorReport, Error> {
    let requested = options.protocol;
    let mut report = run_with_fallback(options, async |options| {
        let is_fallback = options.protocol != requested;
        if is_fallback {
            progress(Progress::EntryStarted("retrying with version 2"));
        }
        let mut attempt = steps::run_doctor(options, None, prompt, progress).await?;
        // Unless version 2 gets past `initialize`, the diagnosis for version 1 is the useful one.
        attempt.is_version_rejected |=
            is_fallback && !attempt.result.steps.iter().any(|step| step.name == "initialize" && step.ok);
        Ok(attempt)
    })
    .await?;
    if report.protocol != requested.unwrap_or_default() {
        let note =
            "the agent does not support version 1, so an editor that supports only version 1 cannot use it";
        report.notes.insert(0, format!("{}: {note}", Cause::Version));
    }
    progress(Progress::EntryFinished(&report));
    Ok(report)
}

/// Which of an editor's agents to check.
pub struct EntrySelection {
    pub client: SettingsSource,
    /// Overrides the default path of the settings file.
    pub settings: Option<std::path::PathBuf>,
    pub entry: Option<String>,
}

/// Checks each agent in an editor's settings, with the command and environment that the editor uses.
pub async fn check_editor(
    options: Options,
    selection: EntrySelection,
    prompt: bool,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<DoctorReport, Error> {
    let (entries, notes) = settings::read_entries(&selection)?;
    let desktop = desktop::DesktopEnvironment::from_client(selection.client).await;
    let mut reports = Vec::new();
    for entry in &entries {
        progress(Progress::EntryStarted(&entry.name));
        let env = entry.env.iter().map(|(name, value)| (name.clone(), Some(value.clone())));
        let options = Options {
            command: entry.command.clone(),
            env: env.chain(options.env.clone()).collect(),
            ..options.clone()
        };
        let report =
            steps::run_doctor(options, Some((&desktop, &entry.name)), prompt, progress).await?.result;
        progress(Progress::EntryFinished(&report));
        reports.push(report);
    }
    let mut summary = reports.iter().min_by_key(|report| report.healthy).cloned().unwrap_or_default();
    summary.notes.extend(notes);
    Ok(DoctorReport { entries: reports, ..summary })
}

impl DoctorReport {
    fn record_failure(&mut self, Diagnosis { cause, message, fix, evidence }: Diagnosis) {
        self.healthy = false;
        self.cause = Some(cause);
        self.message = message;
        self.fix = Some(fix);
        self.evidence = evidence;
    }
}
