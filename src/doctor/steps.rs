//! Runs the steps of `doctor` for one agent.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::desktop::DesktopEnvironment;
use super::{DoctorReport, Progress, StepResult};
use crate::diagnosis::{Diagnosis, replies, startup};
use crate::judge::rules::*;
use crate::judge::{Layer, Level, Rule};
use crate::launch::{EnvironmentGuard, Error, LaunchPlan, Options, ScratchDirectory, VersionAttempt};
use crate::protocol::handshake::{get_agent_capabilities, get_agent_info};
use crate::protocol::{Party, method};
use crate::scenario::{
    AttemptOptions, Capabilities, Editor, Outcome, Profile, Reply, ScenarioError, Session,
};
use crate::transcript::Mask;
use crate::util::json::get_items;
use crate::util::text::summarize_value;
use crate::verdict::{Cause, FORMAT};
use crate::{Protocol, control};

const SLOW_START_THRESHOLD: Duration = Duration::from_secs(3);
/// The timeout for each request that closes or deletes the test session.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(5);

struct DoctorRun<'a> {
    report: DoctorReport,
    /// The session's `cwd`. `None` means the scratch workspace.
    session_cwd: Option<String>,
    mask: Mask,
    progress: &'a (dyn Fn(Progress) + Sync),
    /// The name and the start time of the current step.
    current_step: (&'static str, Instant),
}

/// Checks one agent. `entry` holds the editor's environment and the agent's name in the editor's settings.
pub(super) async fn run_doctor(
    mut options: Options,
    entry: Option<(&DesktopEnvironment, &str)>,
    prompt: bool,
    progress: &(dyn Fn(Progress) + Sync),
) -> Result<VersionAttempt<DoctorReport>, Error> {
    // A remote server has no local directory, so `--cwd` becomes the session's `cwd`.
    let session_cwd = options
        .cwd
        .take_if(|_| options.url.is_some() && options.command.is_empty() && options.agent.is_none());
    let (mut plan, run) = LaunchPlan::new(options)?;
    let mask = run.config.mask.clone();
    let run = Arc::new(run);
    let desktop = entry.map(|(desktop, _)| desktop);
    if let Some(desktop) = desktop {
        desktop.apply_to_plan(&mut plan, &mask);
    }
    let report = DoctorReport {
        format: FORMAT,
        entry: entry.map(|(_, name)| mask.text(name)),
        protocol: run.config.protocol,
        healthy: true,
        command: plan.build_metadata().command.iter().map(|argument| mask.text(argument)).collect(),
        url: plan.build_metadata().url.map(|url| mask.text(url)),
        differences: desktop
            .map(|desktop| desktop.list_differences(&plan))
            .unwrap_or_default()
            .iter()
            .map(|difference| mask.text(difference))
            .collect(),
        ..DoctorReport::default()
    };
    let mut doctor_run =
        DoctorRun { report, session_cwd, mask, progress, current_step: ("find the program", Instant::now()) };

    let scratch = ScratchDirectory::new()?;
    let outcome = match EnvironmentGuard::create_environment(&plan, run.clone(), &scratch.root).await? {
        Ok(guard) => {
            let outcome = doctor_run.run_steps(&guard, desktop, prompt).await;
            run.connections.close_all();
            plan.wait_for_pending_deletes().await;
            outcome
        }
        Err(diagnosis) => Err(diagnosis),
    };
    if let Err(diagnosis) = outcome {
        doctor_run.end_step(false, "");
        doctor_run.report.record_failure(
            plan.refine_diagnosis(diagnosis, run.observations.has_started()).mask_secrets(&doctor_run.mask),
        );
    }
    doctor_run.report.notes.extend(plan.describe_program_rename().filter(|_| doctor_run.report.healthy));
    Ok(VersionAttempt {
        result: doctor_run.report,
        is_version_rejected: run.observations.is_version_rejected(),
    })
}

impl DoctorRun<'_> {
    fn begin_step(&mut self, name: &'static str) {
        self.current_step = (name, Instant::now());
        (self.progress)(Progress::StepStarted(name));
    }

    fn end_step(&mut self, ok: bool, detail: &str) -> Duration {
        let name = self.current_step.0;
        let elapsed = self.current_step.1.elapsed();
        let step = StepResult {
            name: name.to_owned(),
            ok,
            ms: elapsed.as_millis() as u64,
            detail: self.mask.text(detail),
        };
        (self.progress)(Progress::StepFinished(&step));
        self.report.steps.push(step);
        elapsed
    }

    async fn run_steps(
        &mut self,
        guard: &EnvironmentGuard,
        desktop: Option<&DesktopEnvironment>,
        prompt: bool,
    ) -> Result<(), Diagnosis> {
        let environment = &guard.environment;
        if environment.spawns_agent() {
            self.end_step(true, &guard.program.to_string_lossy());
            self.begin_step("start it");
        }
        let connection = environment.open_connection(Capabilities::All, "doctor")?;
        connection.connection.enable_sampling();
        let editor = Editor::new(environment.clone(), connection, "doctor", AttemptOptions::CONFIRMING);
        if environment.spawns_agent() {
            self.end_step(true, "");
        }

        if editor.protocol() == Protocol::Control {
            self.begin_step("a task");
            let reply = diagnose_outcome(&editor, "the task", control::run_probe_task(&editor).await)?;
            self.end_step(true, &summarize_value(reply.result()));
            self.report.message = "the agent starts and responds to a task".to_owned();
            return Ok(());
        }
        self.begin_step(method::INITIALIZE);
        diagnose_outcome(&editor, method::INITIALIZE, editor.perform_handshake().await)?;
        let handshake = editor.handshake();
        let agent = [
            ("agentInfo", get_agent_info(&handshake)),
            ("agentCapabilities", get_agent_capabilities(&handshake)),
            ("authMethods", &handshake["authMethods"]),
        ];
        let agent = agent.map(|(key, value)| (key, value.clone()));
        self.report.agent = self.mask.mask_value(&Value::from_iter(agent));
        check_findings(&editor)?;
        self.warn_if_unknown_auth_type(&handshake);
        let elapsed = self.current_step.1.elapsed();
        let profile = desktop.and_then(|desktop| desktop.client.to_profile());
        let editor_timeout = list_editor_timeouts().find(|(candidate, _)| Some(*candidate) == profile);
        if let Some((profile, timeout)) = editor_timeout.filter(|(_, timeout)| elapsed > *timeout) {
            let name = profile.title();
            return Err(startup::diagnose_slow_start(&format!(
                "`initialize` took {:.0} s, and {name} times out after {} s",
                elapsed.as_secs_f32(),
                timeout.as_secs()
            )));
        }
        self.end_step(true, "");
        self.warn_if_slow_start(elapsed);

        if environment.run.config.auth.is_some() {
            let method = editor.select_by_version(method::AUTHENTICATE, method::AUTH_LOGIN);
            self.begin_step(method);
            diagnose_outcome(&editor, method, editor.authenticate_if_configured().await)?;
            self.end_step(true, "");
        }
        self.begin_step(method::SESSION_NEW);
        let reply = match &self.session_cwd {
            // Use a raw request, so that the agent gets no access to a local directory with the same path.
            Some(cwd) => {
                editor
                    .request(
                        method::SESSION_NEW,
                        editor.build_session_request().with_cwd(cwd.as_ref()).into_params(),
                    )
                    .await
            }
            None => editor.send_session_request(editor.build_session_request()).await,
        };
        let reply = diagnose_outcome(&editor, method::SESSION_NEW, reply)?;
        require_success(&editor, method::SESSION_NEW, &reply)?;
        let session = editor.build_session(&editor.build_session_request(), reply).ok();
        let outcome = self.check_session(&editor, session.as_ref(), prompt).await;
        if let Some(session) = session {
            self.delete_session(&editor, &session).await;
        }
        outcome
    }

    async fn check_session(
        &mut self,
        editor: &Editor,
        session: Option<&Session>,
        prompt: bool,
    ) -> Result<(), Diagnosis> {
        check_findings(editor)?;
        let Some(session) = session else {
            return Err(diagnose_invalid_response("`session/new` returned no session id"));
        };
        self.end_step(true, "");
        self.report.message = "the agent starts and opens a session; no prompt was sent, so its login is not verified (add --prompt)".to_owned();
        if !prompt {
            return Ok(());
        }
        self.begin_step(method::SESSION_PROMPT);
        let turn = diagnose_outcome(editor, method::SESSION_PROMPT, session.turn([]).await)?;
        let reply = diagnose_outcome(editor, method::SESSION_PROMPT, turn.reply())?;
        require_success(editor, method::SESSION_PROMPT, &reply)?;
        if let Some(diagnosis) =
            replies::diagnose_turn(&turn.list_updates_since_prompt().said(), &editor.handshake())
        {
            return Err(startup::collect_output(&editor.connection()).add_evidence_to(diagnosis));
        }
        check_findings(editor)?;
        self.end_step(true, &reply.describe());
        self.report.message = "the agent starts, opens a session and responds to a prompt".to_owned();
        Ok(())
    }

    async fn delete_session(&mut self, editor: &Editor, session: &Session) {
        let mut is_deleted = false;
        for name in ["close", "delete"].into_iter().filter(|_| editor.offers("sessionCapabilities.delete")) {
            if editor.offers(&format!("sessionCapabilities.{name}")) {
                let pending =
                    editor.start_request(&format!("session/{name}"), json!({"sessionId": session.id}));
                is_deleted = editor
                    .wait_for(CLEANUP_TIMEOUT, || pending.peek_reply())
                    .await
                    .is_some_and(|reply| reply.is_ok());
            }
        }
        if !is_deleted {
            self.report
                .notes
                .push("the test session was not deleted, so it may appear in the agent's history".to_owned());
        }
    }

    fn warn_if_slow_start(&mut self, elapsed: Duration) {
        if elapsed > SLOW_START_THRESHOLD {
            let comparisons = list_editor_timeouts().map(|(profile, timeout)| {
                let name = profile.title();
                format!(
                    "{} {name}'s {} s",
                    if elapsed > timeout { "over" } else { "within" },
                    timeout.as_secs()
                )
            });
            let note = format!(
                "{}: `initialize` took {:.1} s, {}; Zed and agent-shell have no timeout",
                Cause::SlowStart,
                elapsed.as_secs_f32(),
                comparisons.collect::<Vec<_>>().join(" and ")
            );
            self.report.notes.push(note);
        }
    }

    fn warn_if_unknown_auth_type(&mut self, handshake: &Value) {
        let mut types =
            get_items(&handshake["authMethods"]).iter().filter_map(|method| method["type"].as_str());
        if let Some(unknown_type) = types.find(|name| !matches!(*name, "agent" | "terminal")) {
            let note = format!(
                "{}: the `authMethods` type {unknown_type:?} is not in the stable schema, and a strict editor may fail to decode it",
                Cause::InitializeShape
            );
            self.report.notes.push(self.mask.text(note));
        }
    }
}

/// Lists the editors that have a timeout for `initialize`, with that timeout.
fn list_editor_timeouts() -> impl Iterator<Item = (Profile, Duration)> {
    let editors = <Profile as strum::VariantArray>::VARIANTS.iter();
    editors.filter_map(|&profile| Some((profile, Duration::from_secs(profile.request_timeout()?.seconds))))
}

/// Converts an error in `outcome`, the result of a `method` request, to a diagnosis.
fn diagnose_outcome<T>(editor: &Editor, method: &str, outcome: Outcome<T>) -> Result<T, Diagnosis> {
    outcome.map_err(|error| match error {
        ScenarioError::Diagnosed(diagnosis) => *diagnosis,
        ScenarioError::Skipped(message)
        | ScenarioError::KnownFailure(message)
        | ScenarioError::Failed { message, .. }
        | ScenarioError::Incomplete(_, message) => editor.diagnose_missing_response(method, message),
    })
}

fn require_success(editor: &Editor, method: &str, reply: &Reply) -> Result<(), Diagnosis> {
    if reply.is_ok() { Ok(()) } else { Err(editor.diagnose_error_response(method, reply)) }
}

fn diagnose_invalid_response(message: &str) -> Diagnosis {
    let fix = "Update the agent, or report this field to its authors; `acp-conform run` shows the frame.";
    Diagnosis::new(Cause::InitializeShape, format!("an editor cannot decode the response: {message}"), fix)
}

/// Fails if a finding so far would break an editor. `run` reports the other findings.
fn check_findings(editor: &Editor) -> Result<(), Diagnosis> {
    let findings = editor.connection().findings();
    let find_violation =
        |rules: &[&Rule]| findings.iter().find(|finding| rules.iter().any(|rule| rule.id == finding.rule.id));
    let get_frame_text = |finding: &crate::judge::Finding| {
        finding.frames.last().map(|frame| String::from_utf8_lossy(&frame.bytes).into_owned())
    };
    if let Some(noise) =
        find_violation(&[&TRANSPORT_STDOUT_ONLY_ACP, &TRANSPORT_NO_EMBEDDED_NEWLINE, &TRANSPORT_UTF8])
    {
        if get_frame_text(noise).is_some_and(|line| line.to_lowercase().starts_with("content-length:")) {
            return Err(crate::diagnosis::output::diagnose_content_length()
                .with_evidence("stdout", get_frame_text(noise)));
        }
        let fix = format!(
            "{} If a wrapper or a shell profile prints the line, silence that output.",
            noise.rule.fix
        );
        return Err(Diagnosis::new(
            Cause::StdoutNoise,
            format!("stdout contains non-ACP output: {}", noise.message),
            fix,
        )
        .with_evidence("stdout", get_frame_text(noise)));
    }
    if let Some(framing) = find_violation(&[&WS_TEXT_FRAMES, &HTTP_STREAM_EVENT]) {
        return Err(
            diagnose_invalid_response(&framing.message).with_evidence("received", get_frame_text(framing))
        );
    }
    if let Some(version) =
        find_violation(&[&INIT_VERSION_INTEGER]).filter(|_| !editor.handshake()["protocolVersion"].is_null())
    {
        return Err(Diagnosis::new(Cause::Version, &version.message, version.rule.fix)
            .with_evidence("stdout", get_frame_text(version)));
    }
    let is_invalid_response = |finding: &&crate::judge::Finding| {
        let is_schema_error =
            finding.pointer.as_deref().is_some_and(|pointer| pointer.starts_with("/result"))
                || finding.rule.party() == Party::Agent && finding.rule.attributes.layer == Layer::Envelope
                || *finding.rule == RPC_VERSION_FIELD;
        finding.level == Level::Must
            && is_schema_error
            && finding.rule.id != AUTH_METHODS_TERMINAL_NEEDS_CAPABILITY.id
    };
    findings.iter().find(is_invalid_response).map_or(Ok(()), |finding| {
        Err(diagnose_invalid_response(&finding.message).with_evidence("stdout", get_frame_text(finding)))
    })
}
