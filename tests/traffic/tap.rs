//! `tap` forwards traffic unmodified and records all of it.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use acp_conform::report::{Reason, RuleStatus};
use acp_conform::transcript::{self, EventKind, Note, Party};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{PROGRAM, run_in_directory, run_subcommand};

fn build_tap_command(directory: &Path, command: &[&str]) -> Command {
    let mut tap = Command::new(PROGRAM);
    tap.current_dir(directory).args(["tap", "--record", "acp.jsonl", "--"]).args(command);
    tap
}

fn spawn_piped(mut command: Command) -> Child {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn run_with_stdin(command: Command, input: impl Into<Vec<u8>>) -> std::process::Output {
    assert_cmd::Command::from_std(command).write_stdin(input).output().unwrap()
}

fn read_events(file: &Path) -> Vec<EventKind> {
    transcript::read(&fs::read(file).unwrap_or_default()[..]).map(|event| event.unwrap().kind).collect()
}

fn wait_until(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < Duration::from_secs(20), "the condition was still false after 20 s");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn send_signal(child: &Child, name: &str) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success()
    );
}

fn read_first_line(child: &mut Child) -> String {
    BufReader::new(child.stdout.as_mut().unwrap()).lines().next().unwrap().unwrap()
}

#[test]
fn all_bytes_and_the_exit_status_are_forwarded_and_recorded() {
    let directory = tempdir().unwrap();
    let input = [&b"{\"a\":1}\r\n\n\xff\0\n"[..], &vec![b'x'; 3 << 20], b"\nno newline"].concat();
    let output = run_with_stdin(
        build_tap_command(directory.path(), &["sh", "-c", "cat; echo log >&2; exit 7"]),
        input.clone(),
    );
    assert!(output.stdout == input);
    assert_eq!((output.status.code(), &output.stderr[..]), (Some(7), &b"log\n"[..]));

    let file = directory.path().join("acp.jsonl");
    assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let events = read_events(&file);
    for party in [Party::Client, Party::Agent] {
        let lines =
            events.iter().filter_map(|kind| if let EventKind::Line(line) = kind { Some(line) } else { None });
        let lines: Vec<_> = lines.filter(|line| line.from == party).map(|line| &line.bytes[..]).collect();
        assert!(lines.join(&b'\n') == input, "{party}");
    }
    let EventKind::Note(Note::Launch { cwd, path, .. }) = &events[0] else {
        panic!("expected a launch note as the first event")
    };
    assert_eq!(
        (Path::new(cwd), path),
        (&*directory.path().canonicalize().unwrap(), &std::env::var("PATH").unwrap())
    );
    let end = Note::End { by: Party::Client, status: "exited with status 7".to_owned() };
    assert_eq!(events.last(), Some(&EventKind::Note(end)));
}

#[test]
fn restart_preserves_earlier_recordings() {
    let directory = tempdir().unwrap();
    for word in ["one", "two", "three"] {
        run_with_stdin(build_tap_command(directory.path(), &["cat"]), word);
    }
    for (file, word) in [("acp.jsonl", "one"), ("acp-2.jsonl", "two"), ("acp-3.jsonl", "three")] {
        assert!(
            fs::read_to_string(directory.path().join(file))
                .unwrap()
                .contains(&format!("\"line\":\"{word}\""))
        );
    }
}

#[test]
fn traffic_is_forwarded_when_recording_fails() {
    let directory = tempdir().unwrap();
    let input = format!("{}\n", "x".repeat(999)).repeat(500);
    for (limit, record, warning) in [
        ("unlimited", "/dev/null/acp.jsonl", "cannot record"),
        ("unlimited", "/dev/stdout", "cannot record"),
        ("64", "acp.jsonl", "stopped recording to"),
    ] {
        let mut command = Command::new("sh");
        let script = format!("ulimit -f {limit}; exec \"$0\" tap --record {record} -- cat");
        command.current_dir(directory.path()).args(["-c", &script, PROGRAM]);
        let output = run_with_stdin(command, input.clone());
        assert!(output.status.success() && output.stdout == input.as_bytes());
        assert_eq!(String::from_utf8_lossy(&output.stderr).matches(warning).count(), 1);
    }
    assert!(fs::read(directory.path().join("acp.jsonl")).unwrap().ends_with(b"}\n"));
}

#[test]
fn signal_is_forwarded_and_the_exit_status_is_propagated() {
    let directory = tempdir().unwrap();
    for (trap, code, expected_signal) in [("trap 'exit 42' TERM", Some(42), None), (":", None, Some(15))] {
        let script = format!("{trap}; echo ready; while :; do sleep 0.05; done");
        let mut child = spawn_piped(build_tap_command(directory.path(), &["sh", "-c", &script]));
        read_first_line(&mut child);
        send_signal(&child, "TERM");
        let status = child.wait().unwrap();
        assert_eq!((status.code(), status.signal()), (code, expected_signal));
    }
}

#[test]
fn stdout_eof_is_forwarded_and_a_background_child_does_not_block_exit() {
    let directory = tempdir().unwrap();
    let mut child = spawn_piped(build_tap_command(directory.path(), &["sh", "-c", "exec >&-; read line"]));
    assert_eq!(std::io::read_to_string(child.stdout.take().unwrap()).unwrap(), "");
    assert!(child.try_wait().unwrap().is_none());
    child.wait().unwrap();

    let mut child =
        spawn_piped(build_tap_command(directory.path(), &["sh", "-c", "exec 3<&0; cat <&3 & exit 5"]));
    let _stdin = child.stdin.take();
    assert_eq!(child.wait().unwrap().code(), Some(5));
}

#[cfg(target_os = "linux")]
#[test]
fn stdin_closed_after_an_agent_crash_is_not_a_client_disconnect() {
    let directory = tempdir().unwrap();
    let mut child =
        spawn_piped(build_tap_command(directory.path(), &["sh", "-c", "exec >&-; cat >/dev/null; exit 1"]));
    assert!(BufReader::new(child.stdout.take().unwrap()).lines().next().is_none());
    child.wait().unwrap();
    let events = read_events(&directory.path().join("acp.jsonl"));
    assert!(matches!(events[1..], [EventKind::Note(Note::End { by: Party::Agent, .. })]), "{events:?}");
}

#[test]
fn sigkill_terminates_the_agent_and_the_recording_shows_the_hang() {
    let directory = tempdir().unwrap();
    let script = r#"read line; echo $$ >pid; printf '{"jsonrpc":"2.0","id":0,"result":{}}'; exec sleep 60"#;
    let mut child = spawn_piped(build_tap_command(directory.path(), &["sh", "-c", script]));
    writeln!(child.stdin.as_ref().unwrap(), r#"{{"jsonrpc":"2.0","id":0,"method":"_ping"}}"#).unwrap();
    let has_unterminated_line = |kind: &EventKind| matches!(kind, EventKind::Note(Note::Silence { unfinished, .. }) if !unfinished.is_empty());
    wait_until(|| read_events(&directory.path().join("acp.jsonl")).iter().any(has_unterminated_line));
    child.kill().unwrap();
    child.wait().unwrap();
    let pid = fs::read_to_string(directory.path().join("pid")).unwrap();
    wait_until(|| fs::read(format!("/proc/{}/cmdline", pid.trim())).unwrap_or_default().is_empty());

    let check = run_subcommand(directory.path(), "check", &["acp.jsonl"]);
    assert!(check.report.recordings[0].pending_requests[0].ms >= Some(1000));
    assert!(check.stdout.contains("the agent's last line had no trailing newline"), "{}", check.stdout);
}

#[test]
fn spawn_error_is_reported_as_launch_failed() {
    let directory = tempdir().unwrap();
    let output = run_with_stdin(build_tap_command(directory.path(), &["no-such-agent"]), "");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(127), &b""[..]));
    let check = run_subcommand(directory.path(), "check", &["acp.jsonl"]);
    assert_eq!((check.status, check.report.reason), (3, Some(Reason::LaunchFailed)));
    assert!(check.stdout.contains("PATH: "), "{}", check.stdout);
}

#[test]
fn secrets_are_forwarded_and_not_recorded() {
    let directory = tempdir().unwrap();
    let server = json!({"command": "m", "env": [{"name": "DB_TOKEN", "value": "hunter2-of-mcp"}]});
    let input = format!("{}\nhunter2-of-env\n", json!({"params": {"mcpServers": [server]}}));
    let mut command = build_tap_command(directory.path(), &["cat"]);
    command.env("MY_API_KEY", "hunter2-of-env");
    assert_eq!(run_with_stdin(command, input.clone()).stdout, input.as_bytes());
    assert!(!fs::read_to_string(directory.path().join("acp.jsonl")).unwrap().contains("hunter2"));
}

#[test]
fn findings_are_identical_with_and_without_tap() {
    let directory = tempdir().unwrap();
    let agent = [PROGRAM, "agent", "--fault", "cancel-ends-turn"];
    let options =
        ["--filter", "cancellation::cancel_mid", "--filter", "transports::", "--agent", "reference", "--"];
    let direct = run_in_directory(directory.path(), &[&options[..], &agent].concat());
    let tapped = run_in_directory(
        directory.path(),
        &[&options[..], &[PROGRAM, "tap", "--record", "acp.jsonl", "--"], &agent].concat(),
    );
    assert_eq!(
        (tapped.status, tapped.collect_violated_rules()),
        (1, direct.collect_violated_rules()),
        "{}",
        tapped.stdout
    );
}

/// Builds the response of an editor that supports files, has no terminal, and ignores `line` and `limit`.
fn build_response(request: &Value) -> Value {
    let path = Path::new(request["params"]["path"].as_str().unwrap_or_default());
    let result = match request["method"].as_str().unwrap() {
        "session/request_permission" => {
            Some(json!({"outcome": {"outcome": "selected", "optionId": "allow_once"}}))
        }
        "elicitation/create" => Some(json!({"action": "accept", "content": {"answer": "Ada"}})),
        "fs/read_text_file" => fs::read_to_string(path).ok().map(|content| json!({"content": content})),
        "fs/write_text_file" => {
            fs::write(path, request["params"]["content"].as_str().unwrap()).ok().map(|()| json!({}))
        }
        _ => None,
    };
    let error = json!({"code": if path.has_root() { -32002 } else { -32601 }, "message": "No"});
    let (key, body) = result.map_or(("error", error), |result| ("result", result));
    json!({"jsonrpc": "2.0", "id": request["id"], key: body})
}

#[test]
fn slash_commands_exercise_client_rules_without_a_model() {
    let directory = tempdir().unwrap();
    let mut command = build_tap_command(directory.path(), &[PROGRAM, "agent"]);
    command.env_remove("OPENAI_BASE_URL").env("HOME", directory.path()).stderr(Stdio::null());
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let mut call = move |method: &str, params: Value| {
        writeln!(
            stdin,
            "{}",
            json!({"jsonrpc": "2.0", "id": fastrand::u32(..), "method": method, "params": params})
        )
        .unwrap();
        let mut updates = String::new();
        loop {
            let message: Value = serde_json::from_str(&lines.next().unwrap().unwrap()).unwrap();
            match (message.get("method"), message.get("id")) {
                (None, _) => return (message["result"].clone(), updates),
                (_, Some(_)) => writeln!(stdin, "{}", build_response(&message)).unwrap(),
                (_, None) => updates += &message["params"]["update"].to_string(),
            }
        }
    };
    let capabilities =
        json!({"fs": {"readTextFile": true, "writeTextFile": true}, "elicitation": {"form": {}}});
    let info = json!({"name": "test", "version": "1"});
    call("initialize", json!({"protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": info}));
    let (session, _) =
        call("session/new", json!({"cwd": directory.path().canonicalize().unwrap(), "mcpServers": []}));
    for (prompt, expected_update) in [
        ("Hello", "`/probe`"),
        ("/stream 3", "agent_thought_chunk"),
        ("/plan", r#""content":"Check it","priority":"medium","status":"completed""#),
        ("/permission", "The user allowed it."),
        ("/write note.txt some words", "Wrote "),
        ("/read note.txt", "some words"),
        ("/run echo $((6 * 7))", "42"),
        ("/elicit", "Ada"),
        ("/odd", "with -32601"),
        ("/probe", "Tried: files."),
    ] {
        let params = json!({"sessionId": session["sessionId"], "prompt": [{"type": "text", "text": prompt}]});
        let (result, updates) = call("session/prompt", params);
        assert!(
            result["stopReason"] == "end_turn" && updates.contains(expected_update),
            "{prompt}: {result} {updates}"
        );
    }
    drop(call);
    assert!(child.wait().unwrap().success());

    let check = run_subcommand(directory.path(), "check", &["acp.jsonl"]);
    assert_eq!(Vec::from_iter(check.collect_violated_rules()), ["client.fs.read.range"], "{}", check.stdout);
    for id in ["client.fs.write.creates", "client.fs.write.stores", "client.transport.stderr.not-blocking"] {
        assert!(
            check.report.rules.iter().any(|rule| rule.id == id && rule.status == RuleStatus::Passed),
            "{id}"
        );
    }
}

fn reports_unread_stderr(directory: &Path) -> bool {
    let is_unread = |what: &EventKind| matches!(what, EventKind::Note(Note::Silence { unread, .. }) if !unread.is_empty());
    read_events(&directory.join("acp.jsonl")).iter().any(is_unread)
}

#[test]
fn stderr_is_reported_unread_only_after_the_reader_stops() {
    let (socket_reader, socket_writer) = std::os::unix::net::UnixStream::pair().unwrap();
    let (pipe_reader, pipe_writer) = std::io::pipe().unwrap();
    let streams: [(Box<dyn Read + Send>, OwnedFd); 2] =
        [(Box::new(socket_reader), socket_writer.into()), (Box::new(pipe_reader), pipe_writer.into())];
    std::thread::scope(|scope| {
        for (mut reader, writer) in streams {
            scope.spawn(move || {
                let directory = tempdir().unwrap();
                let mut command =
                    build_tap_command(directory.path(), &["sh", "-c", "exec head -c 3000000 /dev/zero >&2"]);
                let mut child = command.stdin(Stdio::piped()).stderr(writer).spawn().unwrap();
                for _ in 0..25 {
                    reader.read_exact(&mut [0; 2048]).unwrap();
                    std::thread::sleep(Duration::from_millis(100));
                }
                let was_unread_while_reading = reports_unread_stderr(directory.path());
                wait_until(|| reports_unread_stderr(directory.path()));
                child.kill().unwrap();
                child.wait().unwrap();
                assert!(!was_unread_while_reading);
            });
        }
    });
}
