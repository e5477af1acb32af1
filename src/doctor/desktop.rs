//! The environment of an editor that is started from the desktop, and its differences from the terminal's.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::AsyncReadExt;

use super::SettingsSource;
use crate::launch::{EnvVars, LaunchPlan};
use crate::os;
use crate::secrets::is_secret_name;
use crate::transcript::Mask;
use crate::transport::CommandSpec;

const DEFAULT_PATH: &str = if os::IS_MACOS {
    "/usr/bin:/bin:/usr/sbin:/sbin"
} else {
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
};
/// The variables that a desktop session sets without a shell. A trailing `_` marks a prefix.
const SESSION_VARIABLES: [&str; 10] =
    ["HOME", "USER", "LOGNAME", "SHELL", "LANG", "TMPDIR", "DISPLAY", "WAYLAND_DISPLAY", "XDG_", "DBUS_"];
const LOGIN_SHELL_TIMEOUT: Duration = Duration::from_secs(5);
const MARKER: &str = "acp-conform-environment";

pub(super) struct DesktopEnvironment {
    pub client: SettingsSource,
    env: EnvVars,
}

impl DesktopEnvironment {
    /// Builds the environment of `client`. Zed reads it from a login shell, as does DevoxxGenie's IDE on
    /// macOS. No such behaviour is documented for JetBrains' own agents. On Windows, all programs share one
    /// environment.
    pub async fn from_client(client: SettingsSource) -> Self {
        let mut env: EnvVars = std::env::vars_os().collect();
        if os::IS_UNIX {
            let is_kept = |name: &str| {
                SESSION_VARIABLES
                    .iter()
                    .any(|pattern| name == *pattern || pattern.ends_with('_') && name.starts_with(pattern))
            };
            env.retain(|name, _| name.to_str().is_some_and(is_kept));
            env.insert("PATH".into(), DEFAULT_PATH.into());
            if client == SettingsSource::Zed || client == SettingsSource::DevoxxGenie && os::IS_MACOS {
                env = tokio::time::timeout(LOGIN_SHELL_TIMEOUT, read_login_environment(&env))
                    .await
                    .ok()
                    .flatten()
                    .unwrap_or(env);
            }
        }
        Self { client, env }
    }

    pub fn apply_to_plan(&self, plan: &mut LaunchPlan, mask: &Mask) {
        mask.add_environment(self.env.clone());
        plan.inherited_env.clone_from(&self.env);
        // Zed starts agents through a shell, whose startup files may print output or fail.
        plan.shell = (os::IS_UNIX && self.client == SettingsSource::Zed).then(|| get_shell(&self.env));
    }

    pub fn list_differences(&self, plan: &LaunchPlan) -> Vec<String> {
        let mut env = self.env.clone();
        env.extend(plan.preset.env.iter().map(|(name, value)| (name.into(), value.into())));
        let editor = self.client.title();
        let path = env.get(&OsString::from("PATH"));
        let split_path = |path: Option<&OsString>| {
            path.map(std::env::split_paths).into_iter().flatten().collect::<Vec<_>>()
        };
        let mut differences = Vec::new();

        let mut missing = split_path(std::env::var_os("PATH").as_ref());
        missing.retain(|directory| !split_path(path).contains(directory) && directory.is_dir());
        if !missing.is_empty() {
            let missing: indexmap::IndexSet<_> =
                missing.iter().map(|directory| directory.display().to_string()).collect();
            let missing = Vec::from_iter(missing);
            differences.push(format!("PATH: {editor} lacks {}", missing.join(", ")));
        }
        for program in plan.preset.command.iter().take(1).map(String::as_str).chain(["node", "python3"]) {
            let terminal_path = which::which(program).ok();
            let editor_path = which::which_in(program, path, &plan.current_directory).ok();
            let canonicalize =
                |path: &Option<PathBuf>| path.as_ref().and_then(|path| path.canonicalize().ok());
            let format_path =
                |path: Option<PathBuf>| path.map_or("missing".to_owned(), |path| path.display().to_string());
            if canonicalize(&terminal_path) != canonicalize(&editor_path) {
                differences.push(format!(
                    "`{program}` is {} in the terminal, and {} in {editor}",
                    format_path(terminal_path),
                    format_path(editor_path)
                ));
            }
        }
        let is_relevant = |name: &str| {
            is_secret_name(name)
                || ["PROXY", "_URL", "CERT"].iter().any(|keyword| name.to_uppercase().contains(keyword))
        };
        let names = std::env::vars_os()
            .filter(|(name, _)| !env.contains_key(name))
            .filter_map(|(name, _)| name.into_string().ok());
        let mut unset: Vec<_> = names.filter(|name| is_relevant(name)).collect();
        unset.sort();
        if !unset.is_empty() {
            differences.push(format!("set in the terminal, but not in {editor}: {}", unset.join(", ")));
        }
        differences
    }
}

fn get_shell(env: &EnvVars) -> OsString {
    env.get(&OsString::from("SHELL")).cloned().unwrap_or("/bin/sh".into())
}

async fn read_login_environment(base_env: &EnvVars) -> Option<EnvVars> {
    // Shell profiles may print output, so two markers delimit the environment.
    let script = format!("printf {MARKER}; /usr/bin/env -0; printf {MARKER}");
    let args = ["-l", "-i", "-c", &script].map(Into::into).into();
    let command =
        CommandSpec { program: get_shell(base_env), args, cwd: std::env::home_dir()?, env: base_env.clone() };
    let (mut child, _process_tree) = command
        .spawn(|builder| builder.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()))
        .ok()?;
    let mut pipe = child.stdout.take()?.take(16 << 20);
    let mut output = Vec::new();
    // A daemon that the profile starts may keep the pipe open, so stop at the second marker instead of EOF.
    while memchr::memmem::find_iter(&output, MARKER).count() < 2 {
        pipe.read_buf(&mut output).await.ok().filter(|&length| length > 0)?;
    }
    let output = String::from_utf8_lossy(&output);
    let variables = output.split(MARKER).nth(1)?.split('\0').filter_map(|entry| entry.split_once('='));
    Some(variables.map(|(name, value)| (name.into(), value.into())).collect())
}
