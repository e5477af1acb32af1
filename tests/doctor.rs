//! Tests `doctor` on real broken programs. Causes that cannot be reproduced on Linux have unit tests with recorded
//! evidence in the modules that diagnose them.
#![cfg(target_os = "linux")]

mod support;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;

use acp_conform::doctor::DoctorReport;
use support::PROGRAM;
use tempfile::TempDir;

const INITIALIZE_RESPONSE: &str = r#"{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":1}}"#;
const NEW_SESSION_RESPONSE: &str = r#"{"jsonrpc":"2.0","id":2,"result":{"sessionId":"s"}}"#;

/// A temporary home directory whose `bin` directory is on the terminal's PATH only.
struct TestHome(TempDir);

struct DoctorOutput {
    status: i32,
    output: String,
    checkup: DoctorReport,
}

impl DoctorOutput {
    fn format_cause(&self) -> String {
        self.checkup.cause.map_or("healthy".to_owned(), |cause| cause.to_string())
    }
}

impl TestHome {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write_executable(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path("draft"), content).unwrap();
        // Copy in a child process: a concurrent fork could inherit the writable descriptor, and exec would fail with
        // ETXTBSY.
        assert!(
            Command::new("install").arg(self.path("draft")).arg(self.path(name)).status().unwrap().success()
        );
        self
    }

    fn write_script(&self, name: &str, lines: &str) -> &Self {
        self.write_executable(name, format!("#!/bin/sh\n{lines}\n"))
    }

    fn run_doctor(&self, arguments: &[&str]) -> DoctorOutput {
        _ = fs::remove_file(self.path("report.json"));
        let mut command = Command::new(PROGRAM);
        command.current_dir(self.0.path()).env_clear().env("HOME", self.0.path()).env("SHELL", "/bin/sh");
        command
            .env("PATH", format!("{}:/usr/bin:/bin", self.path("bin").display()))
            .env("MY_API_KEY", "terminal-secret");
        let output =
            command.args(["doctor", "--report", "json=report.json"]).args(arguments).output().unwrap();
        let report = fs::read_to_string(self.path("report.json")).unwrap_or_default();
        let text = [
            String::from_utf8(output.stdout).unwrap(),
            String::from_utf8(output.stderr).unwrap(),
            report.clone(),
        ]
        .concat();
        DoctorOutput {
            status: output.status.code().unwrap(),
            output: text,
            checkup: serde_json::from_str(&report).unwrap_or_default(),
        }
    }

    #[track_caller]
    fn assert_diagnosis(&self, arguments: &[&str], cause: &str, expected_text: &str) {
        let result = self.run_doctor(arguments);
        assert_eq!(
            (result.format_cause().as_str(), result.status),
            (cause, i32::from(cause != "healthy")),
            "{}",
            result.output
        );
        assert!(result.output.contains(expected_text), "{}", result.output);
    }
}

/// Builds a shell script that responds to each request with the next element of `lines`.
fn build_responder_script(lines: &[&str]) -> String {
    lines.iter().map(|line| format!("read -r request; echo '{line}'\n")).collect::<String>()
        + "cat >/dev/null"
}

#[track_caller]
fn assert_script_diagnosis(lines: &str, cause: &str, expected_text: &str) {
    TestHome::new().write_script("agent", lines).assert_diagnosis(&["--", "./agent"], cause, expected_text);
}

#[test]
fn diagnoses_missing_and_non_executable_programs() {
    let home = TestHome::new();
    home.write_script("bin/my-agent", "")
        .write_script("my tools/agent", "")
        .write_script(".nvm/versions/node/v24/bin/managed", "");
    home.assert_diagnosis(&["--", "my-agnet"], "not-found", "Did you mean `my-agent`?");
    home.assert_diagnosis(&["--", "managed"], "gui-path", "v24/bin/managed as the command");
    home.assert_diagnosis(&["--", "my-agent --acp"], "quoting", r#"["--acp"] its arguments"#);
    home.assert_diagnosis(&["--", "./my", "tools/agent"], "quoting", "split at a space");
    home.assert_diagnosis(&["--", "~/bin/my-agent"], "quoting", "Use the absolute path");
    home.assert_diagnosis(&["--cwd", "gone", "--", "my-agent"], "bad-cwd", "gone does not exist");
    fs::set_permissions(home.path("bin/my-agent"), fs::Permissions::from_mode(0o644)).unwrap();
    home.assert_diagnosis(&["--", "my-agent"], "not-executable", "chmod +x");
}

#[test]
fn diagnoses_invalid_shebang_lines() {
    let cases = [
        ("#!/usr/bin/env no-such-node\n", "no-interpreter", "no-such-node"),
        ("#!/moved/venv/bin/python\n", "no-interpreter", "virtualenv"),
        ("#!/bin/sh\r\necho\r\n", "crlf", "CRLF"),
        ("#!/usr/bin/env sh\r\necho\r\n", "crlf", "CRLF"),
        ("echo hello\n", "crlf", "no `#!` line"),
    ];
    for (text, cause, expected_text) in cases {
        TestHome::new().write_executable("agent", text).assert_diagnosis(
            &["--", "./agent"],
            cause,
            expected_text,
        );
    }
}

#[test]
fn diagnoses_incompatible_binaries() {
    let original = fs::read("/bin/true").unwrap();
    let replace_bytes = |old: &[u8], new: &[u8]| {
        let offset = original.windows(old.len()).position(|window| window == old).unwrap();
        [&original[..offset], new, &original[offset + old.len()..]].concat()
    };
    // The machine field of the ELF header, set to RISC-V.
    let riscv_binary = [&original[..18], &[243, 0], &original[20..]].concat();
    TestHome::new().write_executable("agent", riscv_binary).assert_diagnosis(
        &["--", "./agent"],
        "arch",
        "Riscv64",
    );
    TestHome::new().write_executable("agent", replace_bytes(b"/ld-", b"/xx-")).assert_diagnosis(
        &["--", "./agent"],
        "system-libs",
        "dynamic loader",
    );
    TestHome::new().write_executable("agent", replace_bytes(b"libc.so", b"libx.so")).assert_diagnosis(
        &["--", "./agent"],
        "system-libs",
        "libx.so",
    );
}

/// Returns the absolute path of interpreter `name`, because version manager shims fail in an empty environment.
fn find_interpreter(name: &str, arguments: [&str; 2]) -> String {
    let output =
        Command::new(name).args(arguments).output().unwrap_or_else(|_| panic!("these tests need {name}"));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}

fn find_python() -> String {
    find_interpreter("python3", ["-c", "import sys; print(sys.executable)"])
}

#[test]
fn diagnoses_broken_node_programs() {
    let home = TestHome::new();
    let node = find_interpreter("node", ["-p", "process.execPath"]);
    home.write_executable("new.mjs", "import { timeTravel } from 'node:zlib';")
        .write_executable("damaged.mjs", "import 'left-out';");
    home.assert_diagnosis(&["--", &node, "new.mjs"], "node-version", "does not provide an export");
    home.assert_diagnosis(&["--", &node, "damaged.mjs"], "broken-install", "left-out");
    home.assert_diagnosis(&["--", &node, "absent.js"], "not-found", "absent.js");
    home.write_executable("future/package.json", r#"{"engines": {"node": ">=99"}}"#)
        .write_executable("future/cli.js", "laterFeature()");
    home.assert_diagnosis(&["--", &node, "future/cli.js"], "node-version", "requires Node >=99");

    let path = format!("PATH={}:/usr/bin:/bin", PathBuf::from(node).parent().unwrap().display());
    home.assert_diagnosis(
        &["--env", &path, "--", "npx", "--offline", "--yes", "an-agent-that-is-not-cached"],
        "package-fetch",
        "ENOTCACHED",
    );
}

#[test]
fn diagnoses_broken_python_programs() {
    let home = TestHome::new();
    let python = find_python();
    home.assert_diagnosis(&["--", &python, "-c", "import acp_extra"], "broken-install", "acp_extra");
    home.assert_diagnosis(
        &["--", &python, "-c", "import argparse; argparse.ArgumentParser().parse_args()", "--apc"],
        "wrong-flag",
        "usage",
    );
    home.assert_diagnosis(
        &["--", &python, "-c", "input('Trust this folder? [y/n] '); input()"],
        "interactive",
        "Trust this folder?",
    );
    home.assert_diagnosis(
        &["--", &python, "-c", "import sys; print(len(sys.stdin.read()), 'characters')"],
        "reads-to-eof",
        "characters",
    );
    home.assert_diagnosis(
        &["--", &python, "-c", &format!("import sys\nfor line in sys.stdin: print('{INITIALIZE_RESPONSE}')")],
        "unflushed",
        "PYTHONUNBUFFERED",
    );

    let connect = "import asyncio, sys; loop = asyncio.new_event_loop(); loop.run_until_complete(loop.connect_write_pipe(asyncio.Protocol, sys.stdout))";
    home.write_script("wrapper", &format!("exec {python} -c '{connect}' >log")).assert_diagnosis(
        &["--", "./wrapper"],
        "stdout-not-pipe",
        "Pipe transport",
    );
}

#[test]
fn diagnoses_wrong_framing_and_wrong_protocols() {
    let framed = format!(
        r#"printf 'Content-Length: {}\r\n\r\n%s' '{INITIALIZE_RESPONSE}'"#,
        INITIALIZE_RESPONSE.len()
    );
    assert_script_diagnosis(
        &format!("read -r request; {framed}; cat >/dev/null"),
        "content-length",
        "language server",
    );
    assert_script_diagnosis(
        &format!("while read -r line; do case $line in Content-Length*) {framed};; esac; done"),
        "content-length",
        "framed request",
    );
    assert_script_diagnosis(r"printf '\033[?1049h\033[2JWelcome'; sleep 60", "interactive", r"\u{1b}[?1049h");
    assert_script_diagnosis(
        &format!("read -r request; printf %s '{INITIALIZE_RESPONSE}'; cat >/dev/null"),
        "unflushed",
        "newline",
    );
    assert_script_diagnosis(
        &format!(
            "echo Starting up; {}",
            build_responder_script(&[INITIALIZE_RESPONSE, NEW_SESSION_RESPONSE])
        ),
        "stdout-noise",
        "Starting up",
    );
    let mcp = r#"{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-06-18","serverInfo":{}}}"#;
    assert_script_diagnosis(&build_responder_script(&[mcp]), "mcp", "2025-06-18");
    assert_script_diagnosis(
        &build_responder_script(&[&INITIALIZE_RESPONSE.replace(":1}", ":2}")]),
        "version",
        "`protocolVersion` 2, expected 1",
    );
    assert_script_diagnosis(
        &build_responder_script(&[&INITIALIZE_RESPONSE.replace(":1}", r#":1,"authMethods":[{"id":"a"}]}"#)]),
        "initialize-shape",
        "authMethods[0].name",
    );
}

#[test]
fn diagnoses_error_responses_early_exits_and_timeouts() {
    let build_error_response = |id, error| format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#);
    assert_script_diagnosis(
        &build_responder_script(&[
            INITIALIZE_RESPONSE,
            &build_error_response(2, r#"{"code":-32000,"message":"No"}"#),
        ]),
        "auth",
        "`session/new`",
    );
    let inner =
        build_error_response(2, r#"{"code":-32603,"message":"Internal error","data":"Query closed"}"#);
    assert_script_diagnosis(
        &build_responder_script(&[INITIALIZE_RESPONSE, &inner]),
        "backend",
        "Query closed",
    );
    let unmounted = build_error_response(2, r#"{"code":-32603,"message":"cwd does not exist"}"#);
    assert_script_diagnosis(
        &build_responder_script(&[INITIALIZE_RESPONSE, &unmounted]),
        "bad-cwd",
        "container",
    );
    assert_script_diagnosis(
        "echo 'at https://a.invalid/?api_key=1' >&2; echo 'port in use' >&2; exit 1",
        "early-exit",
        "port in use",
    );
    assert_script_diagnosis(
        &format!("exec 3>&1 >&2; {}", build_responder_script(&[INITIALIZE_RESPONSE])),
        "stdout-not-pipe",
        "written to stderr",
    );
    assert_script_diagnosis("exec cat", "wrong-flag", "not an agent");
    assert_script_diagnosis("echo 'out of cheese' >&2; exit 9", "early-exit", "exited with status 9");

    let home = TestHome::new();
    home.assert_diagnosis(
        &["--startup-timeout", "0.5", "--", "sleep", "60"],
        "silent-hang",
        "has not read its stdin",
    );
    home.write_script("late", &format!("sleep 2.4; {}", build_responder_script(&[INITIALIZE_RESPONSE])))
        .assert_diagnosis(&["--startup-timeout", "2", "--", "./late"], "slow-start", "shortly afterwards");
    home.write_script(
        "agent",
        &build_responder_script(&[
            INITIALIZE_RESPONSE,
            NEW_SESSION_RESPONSE,
            &build_error_response(3, r#"{"code":-32603,"message":"401 Unauthorized"}"#),
        ]),
    );
    home.assert_diagnosis(&["--", "./agent"], "healthy", "no prompt was sent");
    home.assert_diagnosis(&["--prompt", "--", "./agent"], "auth", "`session/prompt`");
}

#[test]
fn slow_startup_and_stderr_output_are_healthy() {
    let noise = "echo \"Error: Cannot find module 'optional'\" >&2; echo 'warning: not logged in' >&2; echo 'usage: 0 tokens' >&2";
    assert_script_diagnosis(
        &format!(
            "{noise}; sleep 3.2; {}",
            build_responder_script(&[INITIALIZE_RESPONSE, NEW_SESSION_RESPONSE])
        ),
        "healthy",
        "within CodeCompanion's 20 s",
    );
    let slow_script = format!(
        "read -r request; sleep 2; echo '{INITIALIZE_RESPONSE}'; {}",
        build_responder_script(&[NEW_SESSION_RESPONSE])
    );
    assert_script_diagnosis(&slow_script, "healthy", "opens a session");
}

#[test]
fn reference_agent_is_healthy_and_its_session_is_deleted() {
    let home = TestHome::new();
    home.assert_diagnosis(
        &["--agent", "reference", "--model", "scripted", "--prompt"],
        "healthy",
        "responds to a prompt",
    );
    home.assert_diagnosis(&["--agent", "reference"], "healthy", "session.delete");
    assert!(home.path(".acp-conform-reference").exists());
    let stored = Command::new("find")
        .arg(home.0.path())
        .args(["-path", "*/.acp-conform*", "-type", "f"])
        .output()
        .unwrap();
    assert_eq!(String::from_utf8(stored.stdout).unwrap(), "");
}

#[test]
fn presets_suggest_the_correct_command_and_run_reports_the_same_diagnosis() {
    let home = TestHome::new();
    home.write_script("bin/gemini", "cat >/dev/null; touch spent-money").assert_diagnosis(
        &["--", "gemini", "acp"],
        "wrong-flag",
        "gemini --acp",
    );
    home.assert_diagnosis(&["--", "gemini"], "wrong-flag", "gemini --acp");
    assert!(!home.path("spent-money").exists());
    home.assert_diagnosis(&["--", "claude-code-acp"], "wrong-flag", "claude-agent-acp");

    home.write_executable("agent", "#!/bin/sh\r\n");
    let incomplete = support::run_in_directory(home.0.path(), &["--", "./agent"]).report.incomplete.unwrap();
    let checkup = home.run_doctor(&["--", "./agent"]).checkup;
    assert_eq!(
        (incomplete.cause.as_deref(), incomplete.message, Some(incomplete.fix)),
        (Some("crlf"), checkup.message, checkup.fix)
    );
}

#[test]
fn command_of_another_release_reports_the_observed_cause() {
    let home = TestHome::new();
    let command = ["--", "gemini", "--experimental-acp"];
    home.write_script("bin/gemini", "cat >/dev/null");
    home.assert_diagnosis(
        &[&["--startup-timeout", "2"], &command[..]].concat(),
        "silent-hang",
        "gemini --acp",
    );
    home.write_script("bin/gemini", "exit 9").assert_diagnosis(&command, "early-exit", "status 9");
    home.write_script("bin/gemini", "echo 'Unknown argument' >&2; exit 1");
    home.assert_diagnosis(&command, "wrong-flag", "Start it as: gemini --acp");
    let slow_agent = format!(
        "read -r request; sleep 3; echo '{INITIALIZE_RESPONSE}'; {}",
        build_responder_script(&[NEW_SESSION_RESPONSE])
    );
    home.write_script("bin/gemini", &slow_agent).assert_diagnosis(&command, "healthy", "opens a session");

    home.write_script("bin/claude-code-acp", "exit 9").assert_diagnosis(
        &["--", "claude-code-acp"],
        "early-exit",
        "status 9",
    );
    home.write_script("bin/claude", "exit 9").assert_diagnosis(
        &["--", "claude", "acp"],
        "wrong-flag",
        "claude-agent-acp",
    );
}

#[test]
fn zed_platform_overrides_replace_entire_entries() {
    let home = TestHome::new();
    home.write_script(
        "agent",
        &format!(
            "[ $# = 0 ] || exit 1; {}",
            build_responder_script(&[INITIALIZE_RESPONSE, NEW_SESSION_RESPONSE])
        ),
    );
    let working = serde_json::json!({"command": home.path("agent")});
    let broken = serde_json::json!({"command": "/bin/false", "args": ["base"]});
    let settings = serde_json::json!({
        "linux": {"agent_servers": {"Replaced": working, "Added": working}},
        "macos": {"agent_servers": {"Kept": broken}},
        "stable": {"agent_servers": {"Added": broken}},
        "agent_servers": {"Replaced": broken, "Kept": working},
    });
    home.write_executable("settings.json", settings.to_string());
    let result = home.run_doctor(&["--client", "zed", "--settings", "settings.json"]);
    assert_eq!((result.status, result.checkup.entries.len()), (0, 3), "{}", result.output);
    let result = home.run_doctor(&["--client", "jetbrains", "--settings", "settings.json"]);
    assert_eq!((result.status, result.checkup.entries.len()), (1, 2), "{}", result.output);
}

#[test]
fn settings_entries_launch_with_the_editor_environment_and_secrets_are_masked() {
    let home = TestHome::new();
    home.write_script(
        "bin/agent",
        &format!(
            "echo $TOKEN $MY_API_KEY >&2; [ \"$1\" = acp ] || exit 1; {}",
            build_responder_script(&[INITIALIZE_RESPONSE, NEW_SESSION_RESPONSE])
        ),
    );
    let absolute_path = home.path("bin/agent").display().to_string();
    let zed = format!(
        "\u{feff}// Mine\r\n{{\"agent_servers\": {{\r\n\"Bare\": {{\"command\": \"agent\", \"args\": [\"acp\"],}},\r\n\
         \"Full\": {{\"type\": \"custom\", \"command\": \"{absolute_path}\", \"args\": [\"acp\"]}}, /* off */ \"Managed\": {{\"type\": \"registry\"}},\r\n\
         \"Keyed\": {{\"command\": \"{absolute_path}\", \"env\": {{\"TOKEN\": \"settings-secret\"}}}},}},}}"
    );
    home.write_executable(".config/zed/settings.json", &zed).write_executable(".jetbrains/acp.json", &zed);
    for client in ["zed", "jetbrains"] {
        let result = home.run_doctor(&["--client", client]);
        let causes: Vec<_> =
            result.checkup.entries.iter().map(|entry| entry.cause.map(|cause| cause.to_string())).collect();
        assert_eq!(causes, [Some("gui-path".into()), None, Some("early-exit".into())], "{}", result.output);
        assert!(result.checkup.differences[0].starts_with("PATH:") && result.output.contains("MY_API_KEY"));
        assert!(
            !result.output.contains("-secret") && result.output.contains("[masked-"),
            "{}",
            result.output
        );
    }
    assert_eq!(fs::read_to_string(home.path(".config/zed/settings.json")).unwrap(), zed);

    // Zed reads its environment from a login shell.
    home.write_executable(".profile", "echo Welcome; PATH=$HOME/bin:$PATH").assert_diagnosis(
        &["--client", "zed", "--entry", "bare"],
        "healthy",
        "Bare",
    );
    home.write_executable(
        "tilde.json",
        r#"{"agent_servers": {"a": {"command": "~/bin/agent", "args": ["acp"]}}}"#,
    );
    home.assert_diagnosis(&["--client", "zed", "--settings", "tilde.json"], "healthy", "bin/agent");
    home.assert_diagnosis(&["--client", "jetbrains", "--settings", "tilde.json"], "quoting", "bin/agent");

    let build_tool_xml = |name: &str, extra_options: &str| {
        format!(
            r#"<AcpToolConfig><option name="name" value="{name}"/><option name="executablePath" value="{absolute_path}"/>{extra_options}</AcpToolConfig>"#
        )
    };
    let tools = build_tool_xml("Default", "")
        + &build_tool_xml("Two words", r#"<option name="acpFlag" value="acp --verbose"/>"#);
    let xml = format!(
        r#"<application><component><option name="acpTools"><list>{tools}</list></option></component></application>"#
    );
    home.write_executable(".config/JetBrains/IdeaIC2026.2/options/DevoxxGenieSettingsPlugin.xml", xml);
    home.assert_diagnosis(&["--client", "devoxxgenie", "--entry", "Default"], "healthy", "Default");
    home.assert_diagnosis(&["--client", "devoxxgenie"], "early-exit", "Two words");
}

#[test]
fn settings_parse_error_reports_file_line_and_cause() {
    let cases = [
        (
            "zed",
            "{\n\"agent_servers\": {\n\"a\": {\"env\": {\"KEY\": \"settings-secret\" \"B\": \"\"}}}}",
            "line 3",
        ),
        (
            "zed",
            "{\"agent_servers\": {\n\"a\": {\"command\": \"x\", \"args\": \"settings-secret\"}}}",
            "line 2: in the entry \"a\", `args` is not a list",
        ),
        ("devoxxgenie", "<application>\n<component>\n</application>", "line 3"),
    ];
    for (client, text, cause) in cases {
        let result = TestHome::new().write_executable("mine", text).run_doctor(&[
            "--client",
            client,
            "--settings",
            "mine",
        ]);
        assert!(
            result.status == 2
                && result.output.contains(&format!("mine: {cause}"))
                && !result.output.contains("secret"),
            "{}",
            result.output
        );
    }
}
