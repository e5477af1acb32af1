//! Tests `check` on each input format, complete or truncated, in several encodings.

use std::collections::BTreeSet;
use std::fs;

use acp_conform::judge::{Judge, Level};
use acp_conform::report::{RuleStatus, Verdict};
use acp_conform::transcript::{self, EventKind, Party};
use assert_cmd::Command;
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{PROGRAM, RunOutput, run_harness, run_subcommand, run_with_fault};

/// Builds a turn whose permission response violates the schema and whose `fs/read_text_file` request gets no
/// response. Both parties have a pending request with id 2.
fn build_messages() -> Vec<(&'static str, Value)> {
    let build_request = |id: u8, method: &str, params| json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params});
    let result = |id: u8, result| json!({"jsonrpc": "2.0", "id": id, "result": result});
    let info = json!({"name": "some", "version": "1"});
    let fs = json!({"readTextFile": true});
    let options = json!([{"optionId": "y", "name": "Yes", "kind": "allow_once"}]);
    let server = json!({"name": "m", "command": "/m", "args": [], "env": [{"name": "TOKEN", "value": "hunter2hunter2"}]});
    vec![
        (
            "client",
            build_request(
                0,
                "initialize",
                json!({"protocolVersion": 1, "clientInfo": info, "clientCapabilities": {"fs": fs}}),
            ),
        ),
        (
            "agent",
            result(
                0,
                json!({"protocolVersion": 1, "agentInfo": info, "agentCapabilities": {"mcpCapabilities": {"http": true}}}),
            ),
        ),
        ("client", build_request(1, "session/new", json!({"cwd": "/w", "mcpServers": [server]}))),
        ("agent", result(1, json!({"sessionId": "s"}))),
        (
            "client",
            build_request(
                2,
                "session/prompt",
                json!({"sessionId": "s", "prompt": [{"type": "text", "text": "é"}]}),
            ),
        ),
        (
            "agent",
            build_request(
                2,
                "session/request_permission",
                json!({"sessionId": "s", "toolCall": {"toolCallId": "t"}, "options": options}),
            ),
        ),
        ("client", result(2, json!({"granted": true}))),
        ("agent", build_request(3, "fs/read_text_file", json!({"sessionId": "s", "path": "/w/a"}))),
    ]
}

fn build_transcript() -> String {
    let event = |((from, message), ms): ((&str, Value), u64)| json!({"ms": ms * 10, "from": from, "line": message.to_string()});
    build_messages().into_iter().zip(0..).map(|timed_message| format!("{}\n", event(timed_message))).collect()
}

fn format_plain_log(messages: Vec<(&str, Value)>) -> String {
    messages.into_iter().map(|(_, message)| format!("{message}\n")).collect()
}

fn format_zed_log(messages: Vec<(&str, Value)>) -> String {
    let entries = messages.into_iter().map(|(from, message)| {
        json!({
            "_direction": if from == "client" { "outgoing" } else { "incoming" },
            "_type": if message["method"].is_string() { "request" } else { "response" },
            "id": message["id"],
            "method": message["method"].as_str().unwrap_or("that/of_its_request"),
            "params": message.get("params").or(message.get("result")).or(message.get("error")),
        })
    });
    let log =
        json!({"_direction": "stderr", "_type": "stderr", "id": null, "method": "stderr", "params": "a log"});
    format!("{:#}", entries.chain([log]).collect::<Value>())
}

fn run_check(bytes: impl AsRef<[u8]>) -> RunOutput {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("log"), bytes).unwrap();
    run_subcommand(directory.path(), "check", &["log"])
}

#[test]
fn every_format_and_encoding_reports_the_client_violation_and_pending_requests() {
    for text in [build_transcript(), format_plain_log(build_messages()), format_zed_log(build_messages())] {
        let crlf_text = format!("\u{feff}\r\n{}", text.replace('\n', "\r\n\r\n"));
        let utf16_bytes: Vec<_> =
            format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let truncated = if text.starts_with('[') {
            text[..text.len() - 20].to_owned()
        } else {
            text.clone() + &text[..30]
        };
        for (saved, bytes) in [
            (&text, text.as_bytes()),
            (&crlf_text, crlf_text.as_bytes()),
            (&text, &utf16_bytes),
            (&truncated, truncated.as_bytes()),
        ] {
            let RunOutput { status, stdout, report, .. } = run_check(bytes);
            let [finding] = &report.findings[..] else { panic!("{stdout}") };
            assert_eq!((status, &*finding.rule, finding.party), (1, "client.schema.valid", Party::Client));
            let frame = finding.frames.last().unwrap();
            let remaining_lines = saved.lines().skip(frame.file_line.unwrap_or(frame.seq) as usize - 1);
            let entry: String = remaining_lines.take_while(|line| !line.starts_with("  }")).collect();
            assert!(entry.contains("granted") && !entry.contains("request_permission"), "{entry}");

            let waits: Vec<_> = report.recordings[0]
                .pending_requests
                .iter()
                .map(|wait| (wait.party, &*wait.method))
                .collect();
            assert_eq!(waits, [(Party::Client, "session/prompt"), (Party::Agent, "fs/read_text_file")]);
            assert!(stdout.contains("the next response was due from the client"), "{stdout}");
            let framing = report.rules.iter().find(|rule| rule.id == "transport.stdout.only-acp").unwrap();
            assert_eq!(framing.status == RuleStatus::Passed, text.contains("\"from\""));
        }
    }
}

#[test]
fn hang_is_reported_with_wait_durations() {
    let stdout = run_check(build_transcript() + "{\"ms\":42070,\"from\":\"hang-up\"}\n").stdout;
    let expected = "log: the client closed the connection
  the client waited 42.0 s for the agent to answer session/prompt #2 (s), line 5
  the agent waited 42.0 s for the client to answer fs/read_text_file #3 (/w/a), line 8
  the next response was due from the client, which had sent nothing for 42.0 s
";
    assert!(stdout.contains(expected) && stdout.contains("should[client.rpc.response.sent]"), "{stdout}");
}

#[test]
fn plain_log_tolerates_reordering_and_restarts_and_still_reports_violations() {
    let build_valid_messages = || build_messages()[..5].to_vec();
    let build_swapped_log = |first, second| {
        let mut swapped = build_valid_messages();
        swapped.swap(first, second);
        format_plain_log(swapped)
    };
    for log in [
        build_swapped_log(0, 1),
        build_swapped_log(1, 2),
        build_swapped_log(2, 3),
        build_swapped_log(3, 4),
        format_plain_log(build_valid_messages()).repeat(2),
    ] {
        let check = run_check(&log);
        assert!(check.status == 0 && check.report.findings.is_empty(), "{log}{}", check.stdout);
    }
    for (id, rule) in [(json!("2"), "rpc.response.id-preserved"), (json!(99), "rpc.response.id-matches")] {
        let response = json!({"jsonrpc": "2.0", "id": id, "result": {"stopReason": "end_turn"}});
        assert_eq!(
            Vec::from_iter(
                run_check(format!("{}{response}", format_plain_log(build_valid_messages())))
                    .collect_violated_rules()
            ),
            [rule]
        );
    }
}

#[test]
fn ambiguous_plain_log_produces_no_finding() {
    let error = json!({"jsonrpc": "2.0", "id": 2, "error": {"code": -32603, "message": "Failed"}});
    let permission_response =
        json!({"jsonrpc": "2.0", "id": 2, "result": {"outcome": {"outcome": "cancelled"}}});
    let prompt_response = json!({"jsonrpc": "2.0", "id": 2, "result": {"stopReason": "end_turn"}});
    let both_pending = format_plain_log(build_messages()[..6].to_vec());
    let late_start = format_plain_log(build_messages()[4..5].to_vec());
    for log in [
        format!("{both_pending}{error}\n{permission_response}\n"),
        format!("{both_pending}{error}\n{prompt_response}\n"),
        format!("{late_start}{permission_response}\n{prompt_response}\n"),
    ] {
        let check = run_check(&log);
        assert!(
            check.report.findings.is_empty() && check.report.recordings[0].pending_requests.is_empty(),
            "{log}{}",
            check.stdout
        );
    }
}

#[test]
fn zed_log_does_not_exercise_rpc_rules_or_judge_unmatched_responses() {
    let mut messages = build_messages()[..4].to_vec();
    messages.push(("agent", json!({"id": 9, "result": {}})));
    let log = format_zed_log(messages);
    let (start, end) = log.rsplit_once("that/of_its_request").unwrap();
    let RunOutput { status, stdout, report, .. } = run_check(format!("{start}[unrecognized response]{end}"));
    assert!(status == 0 && stdout.contains("could not match to a request were not judged: 1"), "{stdout}");
    assert!(report.rules.iter().all(|rule| !rule.id.contains("rpc.") || rule.status != RuleStatus::Passed));
}

#[test]
fn response_flushed_at_shutdown_is_still_reported_as_a_hang() {
    let lines: String = build_transcript().split_inclusive('\n').take(3).collect();
    let response =
        json!({"ms": 9020, "from": "agent", "line": build_messages()[3].1.to_string(), "unterminated": true});
    let stdout = run_check(format!("{lines}{{\"ms\":9020,\"from\":\"hang-up\"}}\n{response}\n")).stdout;
    for expected_text in [
        "waited 9.0 s for the agent to answer session/new",
        "responded only during shutdown",
        "had no trailing newline",
    ] {
        assert!(stdout.contains(expected_text), "{stdout}");
    }
}

#[test]
fn error_in_a_zed_log_is_not_parsed_as_a_result() {
    let mut messages = build_messages()[..3].to_vec();
    messages.push(("agent", json!({"id": 1, "error": {"code": -32000, "message": "Sign in", "stack": ""}})));
    assert_eq!(run_check(format_zed_log(messages)).report.verdict, Verdict::Conformant);
}

#[test]
fn invalid_input_reports_line_and_cause() {
    let lines: Vec<_> = build_transcript().lines().map(str::to_owned).collect();
    for (text, expected) in [
        (String::new(), "the file contains no ACP traffic"),
        ("\n\n# Notes\n".to_owned(), "line 3: the content is not JSON"),
        ("{\"name\":\"package\"}\n".to_owned(), "line 1: the object has neither `from` nor `jsonrpc`"),
        (
            format!("{}\n{}\n{}", lines[0], &lines[1][..40], lines[2]),
            "line 2: invalid transcript event: EOF while parsing",
        ),
        (
            format!("{}\n{{\"from\":\"agent\"}}", lines[0]),
            "line 2: invalid transcript event: the event has neither `line` nor `base64`",
        ),
        (lines[1].replace("\"agent\"", "\"Agent\""), "line 1: invalid transcript event: `from` is \"Agent\""),
        (format_plain_log(build_messages()) + "Starting up\n", "line 9: the line is not a JSON-RPC message"),
        ("[\n{\"a\": 1}\n]".to_owned(), "line 2: missing field `_direction`"),
    ] {
        let output = Command::new(PROGRAM).args(["check", "-"]).write_stdin(text).output().unwrap();
        let error = String::from_utf8_lossy(&output.stderr);
        assert!(
            output.status.code() == Some(2) && error.contains(&format!("cannot check stdin: {expected}")),
            "{error}"
        );
    }
}

#[test]
fn every_report_has_the_finding_and_wait_without_secrets_and_a_baseline_accepts_it() {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("log"), format_zed_log(build_messages())).unwrap();
    let kinds = ["junit", "markdown", "html"];
    let reports = kinds.map(|kind| format!("--report={kind}={kind}"));
    run_subcommand(directory.path(), "check", &["log", &reports[0], &reports[1], &reports[2]]);
    for kind in kinds {
        let text = fs::read_to_string(directory.path().join(kind)).unwrap();
        assert!(
            text.contains("client.schema.valid") && text.contains("the next response was due from"),
            "{kind}"
        );
        assert!(!text.contains("hunter2") && (kind != "html" || text.contains("[masked-")), "{kind}");
    }
    run_subcommand(directory.path(), "check", &["log", "--baseline=known", "--bless"]);
    assert_eq!(run_subcommand(directory.path(), "check", &["log", "--baseline=known"]).status, 0);
}

#[test]
fn saved_transcripts_reproduce_the_findings_of_their_run() {
    let findings = |run: &RunOutput| -> BTreeSet<_> {
        run.report
            .findings
            .iter()
            .map(|finding| (finding.rule.clone(), finding.cause.clone(), finding.count))
            .collect()
    };
    for (fault, options) in [
        ("cancel-ends-turn", ["--filter", "cancellation::"]),
        ("commands-with-slash", ["--client", "devoxxgenie"]),
    ] {
        let directory = tempdir().unwrap();
        let run = run_with_fault(
            fault,
            &[&options[..], &["--transcripts", directory.path().to_str().unwrap()]].concat(),
        );
        assert!(!run.report.findings.is_empty());
        assert_eq!(findings(&run_subcommand(directory.path(), "check", &["."])), findings(&run));
    }
}

#[test]
fn no_slice_of_a_conformant_recording_violates_a_must() {
    let directory = tempdir().unwrap();
    let pages =
        ["cancellation", "session_restore", "session_list", "terminals", "subagents", "elicitation", "modes"];
    let filters = pages.map(|page| format!("--filter={page}::"));
    let options = ["--agent", "reference", "--transcripts", directory.path().to_str().unwrap()];
    run_harness(&[&options[..], &filters.each_ref().map(String::as_str)].concat());
    let mut random = fastrand::Rng::with_seed(7);
    for file in transcript::list_files(directory.path()).unwrap() {
        let text = fs::read(&file).unwrap();
        let mut lines: Vec<_> = transcript::read(&text[..]).map(Result::unwrap).collect();
        lines.retain(|event| matches!(event.kind, EventKind::Line(_)));
        for _ in 0..25 {
            let start = random.usize(..lines.len());
            let event_slice = &lines[start..random.usize(start..=lines.len().min(start + 150))];
            let mut judge = Judge::default();
            for event in event_slice.iter() {
                judge.observe(event);
            }
            let must = judge.finish().findings.into_iter().find(|finding| finding.rule.level == Level::Must);
            assert!(must.is_none(), "{must:#?}");
        }
    }
}
