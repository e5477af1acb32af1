//! Credentials are masked in recordings and reports, and other text is unchanged.

use std::fs;
use std::path::Path;

use acp_conform::transcript::{self, EventKind};
use assert_cmd::Command;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::{PROGRAM, run_in_directory, run_subcommand};

const REPORT_OPTIONS: [&str; 3] =
    ["--report=html=report.html", "--report=markdown=report.md", "--report=junit=junit"];
const STREAMED_SECRET: &str = "Zq7vKx9WmB2pRt5YhN8cLd4F";

fn create_request(id: u8, method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})
}

fn create_update(session: &str, update: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": "session/update", "params": {"sessionId": session, "update": update}})
}

fn join_lines(messages: &[Value]) -> String {
    messages.iter().map(|message| format!("{message}\n")).collect()
}

/// Records an agent that reads all of `input` and then writes `output`. Returns the recorded messages.
fn record_traffic(directory: &Path, input: &[Value], output: &[Value]) -> Vec<Value> {
    fs::write(directory.join("output"), join_lines(output)).unwrap();
    Command::new(PROGRAM)
        .current_dir(directory)
        .args(["tap", "--record", "acp.jsonl", "--", "sh", "-c", "cat >&2; cat output"])
        .env("MY_API_KEY", STREAMED_SECRET)
        .write_stdin(join_lines(input))
        .assert()
        .stdout(join_lines(output));
    let recording = fs::read(directory.join("acp.jsonl")).unwrap();
    let messages = transcript::read(&recording[..]).filter_map(|event| match event.unwrap().kind {
        EventKind::Line(line) => Some(serde_json::from_slice(&line.bytes).unwrap()),
        _ => None,
    });
    messages.collect()
}

fn assert_absent(directory: &Path, files: &[&str], text: &str) {
    for file in files {
        let content = fs::read_to_string(directory.join(file)).unwrap();
        let context = content.find(text).map(|index| content[index..].chars().take(40).collect::<String>());
        assert_eq!(context, None, "{file}");
    }
}

fn assert_absent_from_reports(directory: &Path, text: &str) {
    assert_absent(directory, &["report.html", "report.md", "junit", "report.json"], text);
}

#[test]
fn credential_is_masked_by_position_in_recordings_and_in_reports_of_external_logs() {
    let servers = json!([
        {
            "name": "local",
            "command": "relative",
            "env": [{"name": "A", "value": "canary"}, {"value": "canary01-of-env", "name": "B"}],
            "args": ["--password", "canary", "--header=X-Api-Key: canary02", r#"{"env":{"C":"canary03-of-json"}}"#],
        },
        {
            "type": "http",
            "name": "remote",
            "url": "https://me:canary@a.example/s/canary04canary04/mcp?sig=canary",
            "headers": [{"name": "X-Tenant", "value": "canary"}],
        },
    ]);
    let provider = json!({"baseUrl": "https://a.example/?key=canary05", "headers": {"X-Org": "canary"}});
    let input = [
        create_request(0, "initialize", json!({"protocolVersion": 1})),
        create_request(1, "auth/login", json!({"_meta": {"a": {"b": ["canary"]}}, "methodId": "key"})),
        create_request(2, "providers/set", provider),
        create_request(3, "session/new", json!({"cwd": "/", "mcpServers": servers})),
    ];
    let error = json!({"code": -32603, "message": "rejected canary01-of-env, canary02 and canary04canary04"});
    let output = [
        json!({"jsonrpc": "2.0", "id": 1, "result": {"_meta": {"refresh": "canary"}}}),
        json!({"jsonrpc": "2.0", "id": 3, "error": error, "extra": 1}),
    ];
    let directory = tempdir().unwrap();
    let recorded = record_traffic(directory.path(), &input, &output);
    assert_absent(directory.path(), &["acp.jsonl"], "canary");
    assert_eq!(recorded[1]["params"], json!({"_meta": {"a": {"b": ["[masked]"]}}, "methodId": "key"}));

    fs::write(directory.path().join("log"), join_lines(&input) + &join_lines(&output)).unwrap();
    let check = run_subcommand(directory.path(), "check", &[&["log"][..], &REPORT_OPTIONS].concat());
    assert_absent_from_reports(directory.path(), "canary");
    let check_without_html = run_subcommand(directory.path(), "check", &["log", "--verbose"]);
    assert!(check_without_html.stdout.contains("rejected [masked-"), "{}", check_without_html.stdout);
    assert!(!check_without_html.stdout.contains("canary"), "{}", check_without_html.stdout);
    assert!(
        run_subcommand(directory.path(), "check", &["acp.jsonl"])
            .collect_violated_rules()
            .is_superset(&check.collect_violated_rules())
    );
}

#[test]
fn an_ordinary_value_is_masked_only_at_its_position() {
    let values = ["1", "true", "info", "production", "/srv/project", "application/json"];
    let env = values.map(|value| json!({"name": "SETTING", "value": value}));
    let servers = json!([{"name": "m", "command": "/m", "args": ["--port", "8080"], "env": env}]);
    let input = [create_request(1, "session/new", json!({"cwd": "/srv/project", "mcpServers": servers}))];
    let content = json!({"type": "text", "text": values.join(" ")});
    let output = [create_update("s", json!({"sessionUpdate": "agent_message_chunk", "content": content}))];
    let recorded = record_traffic(tempdir().unwrap().path(), &input, &output);

    let mut expected = input[0].clone();
    expected["params"]["mcpServers"][0]["env"] =
        json!(values.map(|_| json!({"name": "SETTING", "value": "[masked]"})));
    assert_eq!(recorded, [expected, output[0].clone()]);
}

#[test]
fn a_secret_that_is_streamed_in_chunks_is_masked_in_each() {
    let text = format!("é\n{STREAMED_SECRET}{STREAMED_SECRET}, Zq7 end");
    let characters: Vec<_> = text.chars().collect();
    for chunk_length in [1, 5, 20] {
        let mut output = Vec::new();
        for chunk in characters.chunks(chunk_length).map(String::from_iter) {
            let content = json!({"type": "text", "text": chunk});
            let data = BASE64_STANDARD.encode(&chunk);
            output.extend([
                create_update("a", json!({"sessionUpdate": "agent_message_chunk", "content": content})),
                create_update("b", json!({"sessionUpdate": "agent_message_chunk", "content": content})),
                create_update(
                    "a",
                    json!({"sessionUpdate": "terminal_output_chunk", "terminalId": "t", "data": data}),
                ),
            ]);
        }
        let recorded = record_traffic(tempdir().unwrap().path(), &[], &output);
        let mut streams = [String::new(), String::new(), String::new()];
        for (index, message) in recorded.iter().enumerate() {
            let update = &message["params"]["update"];
            let chunk = match update["data"].as_str() {
                Some(data) => String::from_utf8(BASE64_STANDARD.decode(data).unwrap()).unwrap(),
                None => update["content"]["text"].as_str().unwrap().to_owned(),
            };
            assert!(!chunk.is_empty());
            streams[index % 3].extend(chunk.chars().filter(|character| !"-0123456789".contains(*character)));
        }
        assert_eq!(streams, ["é\n[masked][masked], Zq end"; 3], "chunks of {chunk_length}");
    }
}

#[test]
fn a_report_shows_no_fragment_of_a_streamed_secret() {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join(".env"), format!("ANYTHING={STREAMED_SECRET}")).unwrap();
    let fragments = [&STREAMED_SECRET[..8], &STREAMED_SECRET[8..16], &STREAMED_SECRET[16..]];
    let mut messages = Vec::new();
    for (index, fragment) in fragments.iter().enumerate() {
        // Each chunk has a different schema violation, so that a finding cites it.
        let mut update =
            json!({"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": fragment}});
        update[["messageId", "_meta", "extra"][index]] = json!(1);
        messages.push(create_update("s", update));
    }
    fs::write(directory.path().join("log"), join_lines(&messages)).unwrap();
    let check = run_subcommand(directory.path(), "check", &[&["log"][..], &REPORT_OPTIONS].concat());
    assert!(check.stdout.contains(r#""text":"[masked]""#), "{}", check.stdout);
    for fragment in fragments {
        assert_absent_from_reports(directory.path(), fragment);
    }
}

#[test]
fn a_run_masks_dotenv_values_and_a_url_under_a_secret_name() {
    let directory = tempdir().unwrap();
    fs::create_dir(directory.path().join("app")).unwrap();
    fs::write(directory.path().join("app/.env"), "export DB='canary-1a2b3c4d'\nLEVEL=verbose\n").unwrap();
    let options = ["--filter=handshake_and_prompt", "--cwd=app", "--env=HOOK_TOKEN=https://a.example/canary"];
    let agent = ["--", "sh", "-c", r#"cat .env >&2; env >&2; echo banner; exec "$0" agent"#, PROGRAM];
    let run = run_in_directory(directory.path(), &[&options[..], &REPORT_OPTIONS, &agent].concat());
    assert!(run.report.findings[0].rerun.as_ref().unwrap().contains("HOOK_TOKEN=[masked-"));
    assert_absent_from_reports(directory.path(), "canary");
    assert!(fs::read_to_string(directory.path().join("report.html")).unwrap().contains("LEVEL=verbose"));
}
