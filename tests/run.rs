//! End-to-end tests of `run`: agents that cannot be certified, usage errors, environment isolation and secret
//! masking.
#![cfg(unix)]

#[path = "run/file_writer.rs"]
mod file_writer;
mod support;

use std::path::Path;
use std::process::Command;

use acp_conform::report::{Reason, Verdict};
use support::{PROGRAM, RunOutput, run_harness, run_in_directory};

const HANDSHAKE: &str = r#"read -r line; echo '{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":1,"authMethods":[{"id":"sso","name":"SSO"}]}}'"#;
const SESSION: &str = r#"read -r line; echo '{"jsonrpc":"2.0","id":2,"result":{"sessionId":"s"}}'"#;
const END_TURN: &str = r#"read -r line; echo '{"jsonrpc":"2.0","id":3,"result":{"stopReason":"end_turn"}}'"#;

fn run_script(options: &[&str], script: &str) -> RunOutput {
    run_harness(&[options, &["--", "sh", "-c", script]].concat())
}

#[track_caller]
fn assert_incomplete(run: &RunOutput, reason: Reason, expected_text: &str) {
    assert_eq!(
        (run.status, run.report.verdict, run.report.reason),
        (3, Verdict::Incomplete, Some(reason)),
        "{}",
        run.stdout
    );
    assert!(run.stdout.contains(expected_text), "{}", run.stdout);
    assert!(run.report.scenarios.len() <= 1, "expected at most one scenario before the run stopped");
}

#[test]
fn missing_agent_reports_its_install_command() {
    assert_incomplete(
        &run_harness(&["--agent", "kimi", "--env", "PATH=/nowhere"]),
        Reason::LaunchFailed,
        "npm install -g @moonshot-ai/kimi-code",
    );
}

#[test]
fn preset_is_detected_from_the_program_name() {
    let run = run_harness(&["--", "/nowhere/gemini", "--acp"]);
    assert_eq!(run.report.agent.preset.as_deref(), Some("gemini"));
    assert!(run.stderr.contains("built-in preset `gemini`"));
}

#[test]
fn early_exit_reports_the_escaped_stderr_tail() {
    let run = run_script(&[], r"printf 'no \033[2Jconfig\n' >&2; exit 7");
    assert_incomplete(&run, Reason::LaunchFailed, "exited with status 7");
    assert!(run.stdout.contains(r"no \u{1b}[2Jconfig"), "{}", run.stdout);
}

#[test]
fn unresponsive_agent_stops_the_run_after_one_timeout() {
    assert_incomplete(
        &run_script(&["--startup-timeout", "0.5"], "cat >/dev/null"),
        Reason::Timeout,
        "no response to `initialize`",
    );
}

#[test]
fn auth_method_is_never_selected_automatically() {
    let auth_error =
        r#"read -r line; echo '{"jsonrpc":"2.0","id":2,"error":{"code":-32000,"message":"Sign in"}}'"#;
    assert_incomplete(
        &run_script(&[], &format!("{HANDSHAKE}; {auth_error}; cat >/dev/null")),
        Reason::AuthRequired,
        "--auth are sso",
    );
}

#[test]
fn agent_that_never_calls_the_model_receives_only_one_prompt() {
    let directory = tempfile::tempdir().unwrap();
    let run = run_in_directory(
        directory.path(),
        &["--", "sh", "-c", &format!("{HANDSHAKE}; {SESSION}; {END_TURN}; cat >>later")],
    );
    assert_incomplete(&run, Reason::ModelUnreached, "--model none");
    assert_eq!(std::fs::read_to_string(directory.path().join("later")).unwrap(), "");
}

#[test]
fn model_dependent_rules_are_not_exercised_without_the_scripted_model() {
    let run = run_harness(&[
        "--agent",
        "reference",
        "--model",
        "none",
        "--filter",
        "cancel",
        "--filter",
        "session_list",
    ]);
    assert_eq!((run.status, run.collect_violated_rules().len()), (0, 0), "{}", run.stdout);
    let status = |id| run.report.rules.iter().find(|rule| rule.id == id).unwrap().status.to_string();
    assert_eq!([status("prompt.cancel.stop-reason"), status("list.filter.cwd")], ["not-exercised", "passed"]);
}

#[test]
fn pending_permission_request_blocks_a_turn_without_the_scripted_model() {
    let agent = r#"
import json, sys
def send(**message): print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
for line in sys.stdin:
    message = json.loads(line)
    method, id = message.get("method"), message.get("id")
    if method == "initialize": send(id=id, result={"protocolVersion": 1})
    elif method == "session/new": send(id=id, result={"sessionId": f"s{id}"})
    elif method == "session/prompt":
        prompt = id
        question = {"sessionId": message["params"]["sessionId"], "toolCall": {"toolCallId": "t"}, "options": []}
        send(id="q", method="session/request_permission", params=question)
    elif method is None: send(id=prompt, result={"stopReason": "end_turn"})
    elif id is not None: send(id=id, error={"code": -32601, "message": "No"})
"#;
    let run = run_harness(&[
        "--model",
        "none",
        "--filter",
        "cancel_during_permission",
        "--",
        "python3",
        "-c",
        agent,
    ]);
    assert!(run.collect_violated_rules().contains("prompt.cancel.during-permission"), "{}", run.stdout);
}

#[test]
fn agent_environment_has_a_scratch_home_and_no_user_credentials() {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(PROGRAM);
    command
        .current_dir(directory.path())
        .env("OPENAI_API_KEY", "real-key-1")
        .env("GITHUB_TOKEN", "real-key-2");
    command
        .args(["run", "--env", "URL={model_url}", "--", "sh", "-c", "env >seen; echo $HOME >home"])
        .output()
        .unwrap();
    let read = |name| std::fs::read_to_string(directory.path().join(name)).unwrap();
    assert!(!read("seen").contains("real-key") && read("seen").contains("\nURL=http://127.0.0.1:"));
    assert!(
        !Path::new(read("home").trim()).exists(),
        "HOME is the user's home directory, or the scratch directory was not removed"
    );
}

#[test]
fn secret_printed_by_the_agent_is_masked_in_all_output() {
    let directory = tempfile::tempdir().unwrap();
    let options = ["--env", "ANYTHING=hunter2-hunter2", "--transcripts", ".", "-v"];
    let run = run_in_directory(
        directory.path(),
        &[&options[..], &["--", "sh", "-c", "echo $ANYTHING; echo $ANYTHING >&2"]].concat(),
    );
    let files = directory
        .path()
        .read_dir()
        .unwrap()
        .map(|entry| std::fs::read_to_string(entry.unwrap().path()).unwrap());
    for text in files.chain([run.stdout]) {
        assert!(!text.contains("hunter2") && text.contains("[masked-"), "{text}");
    }
    assert!(!run.stderr.contains("hunter2"));
}

#[test]
fn preset_with_bom_and_crlf_loads_and_starts_its_companion() {
    let directory = tempfile::tempdir().unwrap();
    let preset = r#"
        command = ["sh", "-c", "until [ -e {scratch}/up ]; do sleep 0.01; done; cat {home}/note >&2"]
        companion = { command = ["touch", "{scratch}/up"] }
        [files]
        "{home}/note" = "the model is at {model_url}"
    "#;
    std::fs::write(directory.path().join("mine.toml"), format!("\u{feff}{}", preset.replace('\n', "\r\n")))
        .unwrap();
    assert_incomplete(
        &run_in_directory(directory.path(), &["--agent", "mine.toml"]),
        Reason::LaunchFailed,
        "the model is at http://127.0.0.1:",
    );
}

#[test]
fn usage_error_exits_with_2_and_reports_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("typo.toml"), "name = 'x'\ncomand = []").unwrap();
    std::fs::write(directory.path().join("escape.toml"), "command = ['true']\nfiles = { '../../../x' = '' }")
        .unwrap();
    let cases: [(&[&str], &str); 10] = [
        (&["run"], "specify the agent"),
        (&["run", "--agent", "nobody"], "one of reference, claude"),
        (&["run", "--agent", "typo.toml"], "line 2: unknown field `comand`"),
        (&["run", "--agent", "escape.toml"], "outside {scratch}"),
        (&["run", "--agent", "reference", "--filter", "nothing-at-all"], "no scenario matches"),
        (
            &["run", "--agent", "reference", "--filter", "cancel", "--filter", "straem"],
            "the filter \"straem\"",
        ),
        (
            &["run", "--agent", "reference", "--filter", "cancel", "--filter", "insertion::"],
            "a --protocol other than",
        ),
        (
            &["run", "--env", "URL={model-url}/v1", "--", "true"],
            "--env URL has the unknown placeholder {model-url}",
        ),
        (&["run", "--agent", "reference", "--report", "json=."], "cannot write ."),
        (&["explain", "cancel.stop"], "did you mean prompt.cancel.stop-reason"),
    ];
    for (arguments, expected_error) in cases {
        let output = Command::new(PROGRAM).current_dir(directory.path()).args(arguments).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2) && stderr.contains(expected_error),
            "{arguments:?}: {stderr}"
        );
    }
}

#[test]
fn strict_mode_fails_on_advisory_findings() {
    let options = ["--filter", "prompt.next-turn.keeps-context"];
    assert_eq!(support::run_with_fault("forgets-history", &options).status, 0);
    assert_eq!(support::run_with_fault("forgets-history", &[&options[..], &["--strict"]].concat()).status, 1);
}
