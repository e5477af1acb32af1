//! Refines a diagnosis with data from the built-in presets: the agent's ACP command and install command.

use super::preset::get_program_name;
use super::{LaunchPlan, ModelMode, Preset};
use crate::diagnosis::{Diagnosis, format_command_line};
use crate::verdict::{Cause, Incomplete, Reason};

impl LaunchPlan {
    /// Refines `diagnosis`. `has_initialized` means that the agent has responded to `initialize`, so its
    /// command is correct.
    pub fn refine_diagnosis(&self, diagnosis: Diagnosis, has_initialized: bool) -> Diagnosis {
        use Cause::*;
        let known_preset = self.find_known_preset();
        let install =
            self.preset.install.as_ref().or(known_preset.as_ref().and_then(|preset| preset.install.as_ref()));
        let acp_command = known_preset
            .as_ref()
            .filter(|preset| !has_initialized && !self.matches_preset_command(preset))
            .map(|preset| format_command_line(&preset.command));
        let is_suspect = self.is_command_suspect();
        match (diagnosis.cause, acp_command, install) {
            (NotFound, Some(acp_command), Some(install)) if self.describe_program_rename().is_some() => {
                let message = format!("{}; the program has been renamed", diagnosis.message);
                Diagnosis {
                    cause: WrongFlag,
                    message,
                    fix: format!("Use `{acp_command}`, from: {install}"),
                    ..diagnosis
                }
            }
            (NotFound, _, Some(install)) if diagnosis.evidence.is_empty() => {
                Diagnosis { fix: format!("Install it: {install}"), ..diagnosis }
            }
            (cause @ (WrongFlag | Interactive), Some(acp_command), _) if cause == WrongFlag || is_suspect => {
                Diagnosis { fix: format!("Start it as: {acp_command}"), ..diagnosis }
            }
            // Outside ACP mode, any other cause is irrelevant.
            (ReadsToEof | SilentHang | EarlyExit | StdoutNoise | Auth | Backend, Some(acp_command), _)
                if is_suspect =>
            {
                let message = format!("this command does not start ACP mode: {}", diagnosis.message);
                Diagnosis {
                    cause: WrongFlag,
                    message,
                    fix: format!("Start it as: {acp_command}"),
                    ..diagnosis
                }
            }
            // The command may be correct for another release, so keep the observed cause.
            (Interactive | ReadsToEof | SilentHang | EarlyExit, Some(acp_command), _) => Diagnosis {
                fix: format!("The current release starts ACP mode with `{acp_command}`. {}", diagnosis.fix),
                ..diagnosis
            },
            (BadCwd, ..) if !self.spawns_agent() => {
                let fix = "For `doctor`, give a directory on the server with --cwd. `run` creates its workspaces under TMPDIR, so set TMPDIR to a directory that has the same path on the server.";
                Diagnosis { fix: fix.to_owned(), ..diagnosis }
            }
            (Backend, ..) => {
                match known_preset
                    .and_then(|preset| preset.companion)
                    .filter(|_| self.preset.companion.is_none())
                {
                    Some(companion) => Diagnosis {
                        fix: format!("Start this first: {}", format_command_line(&companion.command)),
                        ..diagnosis
                    },
                    None => diagnosis,
                }
            }
            _ => diagnosis,
        }
    }

    /// Converts the `diagnosis` that stopped a run to the report's `incomplete` field.
    pub fn build_incomplete_from_diagnosis(&self, diagnosis: Diagnosis, has_initialized: bool) -> Incomplete {
        let is_auth_failure = diagnosis.cause == Cause::Auth;
        let mut incomplete = Incomplete::from(self.refine_diagnosis(diagnosis, has_initialized));
        if is_auth_failure && self.spawns_agent() && self.options.model != ModelMode::Live {
            incomplete.fix += " In a run the agent has a scratch home without credentials: configure it for the scripted model with --env or a preset, or use your own login with --model live.";
        }
        incomplete
    }

    /// Builds the report's `incomplete` field for a run that stopped for `reason`.
    pub fn build_incomplete_from_reason(&self, reason: Reason, message: String) -> Incomplete {
        let incomplete = Incomplete::new(reason, message);
        let fix = match self.options.model_port {
            _ if reason != Reason::ModelUnreached || self.spawns_agent() => return incomplete,
            Some(port) => format!(
                "Start the server with OPENAI_BASE_URL=http://127.0.0.1:{port}/v1, or ANTHROPIC_BASE_URL or GOOGLE_GEMINI_BASE_URL=http://127.0.0.1:{port}. From another machine, forward that port."
            ),
            None => "A server that is already running is not configured for the scripted model. Give its command after --, so that the harness starts it; or configure its model URL with a port and pass that port as --model-port; or use its own model with --model live, or --model none if it has none.".to_owned(),
        };
        Incomplete { fix, ..incomplete }
    }

    /// Returns a note if the program's name is in the `former_names` of a built-in preset.
    pub fn describe_program_rename(&self) -> Option<String> {
        let name = self.program_name();
        let preset = self
            .find_known_preset()
            .filter(|preset| preset.former_names.iter().any(|former| former == name))?;
        Some(format!(
            "`{name}` is an old name; the current command is `{}`",
            format_command_line(&preset.command)
        ))
    }

    /// Diagnoses an ACP flag without its leading dashes. The agent would treat it as a prompt, so it is not
    /// started.
    pub fn diagnose_missing_dashes(&self) -> Option<Diagnosis> {
        let preset = self.find_known_preset().filter(|preset| !self.matches_preset_command(preset))?;
        let flag = preset.command.iter().find_map(|argument| argument.strip_prefix("--"))?;
        let message = format!("`{flag}` without its dashes would be treated as a prompt");
        self.preset.command[1..]
            .iter()
            .any(|argument| argument == flag)
            .then(|| Diagnosis::new(Cause::WrongFlag, message, ""))
    }

    /// Whether the command cannot start ACP mode in any release of a known agent: its program is not the ACP
    /// adapter, or ACP mode requires an argument and no argument contains `acp`.
    pub fn is_command_suspect(&self) -> bool {
        let Some(preset) = self.find_known_preset() else { return false };
        let name = self.program_name();
        let is_acp_program =
            preset.command[0] == name || preset.former_names.iter().any(|former| former == name);
        let needs_argument = preset.command.len() > 1;
        !is_acp_program
            || needs_argument && !self.preset.command[1..].iter().any(|argument| is_acp_argument(argument))
    }

    fn program_name(&self) -> &str {
        // Presets describe only stdio commands, so a remote agent has no program name here.
        self.preset
            .command
            .first()
            .filter(|_| self.endpoint_template.is_none())
            .map_or("", |program| get_program_name(program))
    }

    /// Finds the built-in preset whose program, name or `former_names` matches the program's name.
    fn find_known_preset(&self) -> Option<Preset> {
        let name = self.program_name();
        let mut installable = Preset::list_built_in().filter(|preset| preset.install.is_some());
        installable.find(|preset| {
            preset.command[0] == name
                || preset.name == name
                || preset.former_names.iter().any(|former_name| former_name == name)
        })
    }

    /// Whether the command has the program and all the arguments of `preset`.
    fn matches_preset_command(&self, preset: &Preset) -> bool {
        preset.command[0] == self.program_name()
            && preset.command[1..].iter().all(|argument| self.preset.command.contains(argument))
    }
}

/// Whether `argument` is a subcommand or a long option with the word `acp`, such as `--experimental-acp`.
fn is_acp_argument(argument: &str) -> bool {
    let name = argument.strip_prefix("--").unwrap_or(argument);
    !name.starts_with('-') && name.split(['-', '_', '=']).any(|word| word == "acp")
}
