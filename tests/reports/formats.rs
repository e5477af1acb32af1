//! Tests of each report format and of `compare`.

use pulldown_cmark::{Event, Options, Parser, Tag};
use serde_json::json;

use super::*;

const KEEPS_CONTEXT: &str = "prompt.next-turn.keeps-context";

fn build_mixed_report() -> Value {
    let mut report = build_report_with_rules(&[
        ("init.responds", "passed"),
        (STOP_REASON, "failed"),
        (KEEPS_CONTEXT, "failed"),
        ("plan.reported", "not-exercised"),
    ]);
    report["rules"][3]["reason"] = json!("its scenario was not played");
    report["findings"][1]["message"] = json!("the model was not shown the earlier turn");
    report["findings"][1]["frames"] = json!([]);
    report
}

fn assert_snapshot(name: &str, text: &str) {
    insta::with_settings!({snapshot_path => "../../snapshots", omit_expression => true}, {
        insta::assert_snapshot!(name, text);
    });
}

#[test]
fn report_without_optional_fields_round_trips() {
    let directory = TestDirectory::new();
    let output =
        directory.write("old.json", load_minimal_report()).run(1, "merge old.json --report json=new.json");
    assert_contains(&output, "must[prompt.cancel.stop-reason]");
    let mut new = directory.read_json("new.json");
    new["findings"][0].as_object_mut().unwrap().remove("scenarios");
    assert_eq!(new, load_minimal_report());
}

#[test]
fn formats_match_snapshots() {
    let directory = TestDirectory::new();
    directory.write("a.json", build_mixed_report()).write("known", "init.responds  # slow on Mondays");
    for kind in ["junit", "markdown", "badge"] {
        assert_snapshot(kind, &directory.run(1, &format!("merge a.json --baseline known --report {kind}=-")));
    }
}

#[test]
fn comparison_shows_differences_between_versions() {
    let mut newer = build_report_with_rules(&[
        ("init.responds", "passed"),
        (STOP_REASON, "passed"),
        (KEEPS_CONTEXT, "failed"),
        ("plan.reported", "passed"),
    ]);
    newer["agent"]["version"] = json!("0.2.0");
    let directory = TestDirectory::new();
    directory.write("a.json", build_mixed_report()).write("b.json", newer);
    assert_snapshot("comparison", &directory.run(0, "compare a.json b.json --verbose"));
    assert_snapshot("comparison-markdown", &directory.run(0, "compare a.json b.json --report markdown=-"));
    directory.write("twin.json", build_mixed_report());
    assert_contains(&directory.run(0, "compare a.json twin.json"), "acp-conform-reference (twin.json)");
}

#[test]
fn junit_failures_match_the_exit_status() {
    let directory = TestDirectory::new();
    directory.write("a.json", build_mixed_report()).write("known", STOP_REASON);
    let failures = |status, options: &str| {
        let xml = directory.run(status, &format!("merge a.json --report junit=-{options}"));
        let document = roxmltree::Document::parse(&xml).unwrap();
        let failures = document.descendants().filter(|node| node.has_tag_name("failure"));
        failures.map(|node| node.parent().unwrap().attribute("name").unwrap().to_owned()).collect::<Vec<_>>()
    };
    assert_eq!(failures(1, ""), [STOP_REASON, "cancel_mid_stream"]);
    assert_eq!(failures(0, " --baseline known"), [""; 0]);
    assert_eq!(failures(1, " --baseline known --strict"), [KEEPS_CONTEXT, "cancel_mid_stream"]);
}

#[test]
fn agent_text_is_escaped_in_every_format() {
    let text = "</script><blink>x</blink> ]]> | ` ``` [a](b) ![a](b) *c* \\| @someone \u{1b}[2J\0\u{ffff}\n```\n# <hr>";
    let mut report = build_mixed_report();
    report["incomplete"] =
        json!({"reason": "limit", "cause": text, "message": text, "fix": text, "evidence": ["```", text]});
    let pointers = "/agent/name /agent/version /agent/command/0 /protocol /date /rules/3/reason /scenarios/0/name \
        /findings/0/message /findings/0/scenario /findings/0/rerun /findings/0/spec /findings/0/frames/0/line";
    for pointer in pointers.split(' ') {
        *report.pointer_mut(pointer).unwrap() = json!(text);
    }
    let directory = TestDirectory::new();
    directory.write("a.json", report).write("b.json", build_report_with_rules(&[(STOP_REASON, "passed")]));

    for kind in ["junit", "badge"] {
        let xml = directory.run(1, &format!("merge a.json --report {kind}=-"));
        assert!(
            !roxmltree::Document::parse(&xml).unwrap().descendants().any(|node| node.has_tag_name("blink"))
        );
    }
    for (status, command) in [(1, "merge a.json"), (0, "compare a.json b.json")] {
        assert!(!directory.run(status, command).contains(['\u{1b}', '\0']));
        assert!(!directory.run(status, &format!("{command} --report html=-")).contains("<blink"));
        let markdown = directory.run(status, &format!("{command} --report markdown=-"));
        let mut is_in_block = false;
        let mut code_span_count = 0;
        for event in Parser::new_ext(&markdown, Options::ENABLE_TABLES) {
            match event {
                Event::Start(tag) => is_in_block = matches!(tag, Tag::CodeBlock(_)),
                Event::Code(code) => code_span_count += usize::from(code.contains("<blink>")),
                Event::Text(_) if is_in_block => {}
                other => assert!(
                    !["blink", "@someone", "<hr>"]
                        .iter()
                        .any(|fragment| format!("{other:?}").contains(fragment)),
                    "{other:?}"
                ),
            }
        }
        assert!(code_span_count > 0, "{markdown}");
    }
}

#[test]
fn markdown_fits_the_pull_request_comment_limit() {
    let ids = acp_conform::judge::rules::all().map(|rule| (rule.id, "failed"));
    let directory = TestDirectory::new();
    let markdown = directory
        .write("a.json", build_report_with_rules(&Vec::from_iter(ids)))
        .run(1, "merge a.json --report markdown=-");
    assert!(markdown.len() < 65_536);
    assert_contains(&markdown, "Sections omitted because of the size limit");
}

#[test]
fn every_format_identifies_a_fuzz_only_run() {
    let mut report = build_mixed_report();
    report["scope"]["fuzz"] = json!({"seed": 7, "cases": 20, "played": 19});
    let directory = TestDirectory::new();
    directory.write("a.json", report);
    for kind in ["junit", "markdown", "html"] {
        let text = directory.run(1, &format!("merge a.json --report {kind}=-"));
        for part in ["19 of 20 cases of seed 7", "by fuzzing alone"] {
            assert_contains(&text, part);
        }
    }
    assert_contains(&directory.run(1, "merge a.json --report badge=-"), "by fuzzing alone");
    assert_contains(&directory.run(0, "compare a.json"), "by fuzzing alone");
}

#[test]
fn html_includes_traffic_and_omits_the_temporary_directory() {
    let directory = TestDirectory::new();
    let output = directory.run(1, "run --filter cancel_mid --report html=a.html --report json=a.json FAULTY");
    assert_contains(&directory.read("a.html"), "Show it in the diagram");
    for text in [output, directory.read("a.html"), directory.read("a.json")] {
        assert!(!text.contains("acp-traffic-") && !text.contains(".jsonl"));
    }
    assert_contains(
        &directory.run(1, "merge a.json --report html=-"),
        "The report references no transcripts",
    );
}

#[test]
fn fuzz_supports_reports_and_baselines() {
    let directory = TestDirectory::new();
    directory.write("known", STOP_REASON);
    let page = directory.run(0, "fuzz --seed 1 --cases 2 --agent reference --baseline known --report html=-");
    for expected in ["2 of 2 cases of seed 1", "0 new, 0 stale, 0 lost", "initialize #1"] {
        assert_contains(&page, expected);
    }
}

#[test]
fn merge_uses_moved_transcripts_and_ignores_modified_ones() {
    let directory = TestDirectory::new();
    directory.run(1, "run --filter cancel_mid --transcripts out/wire --report json=out/a.json FAULTY");
    std::fs::rename(directory.path("out"), directory.path("artifact")).unwrap();
    let page = || directory.run(1, "merge artifact/a.json --report html=-");
    assert_contains(&page(), "Show it in the diagram");

    let transcript = "artifact/wire/connection-001.jsonl";
    directory.write(transcript, directory.read(transcript).replace("end_turn", "cancelled"));
    assert_contains(&page(), "1 of 1 transcripts are missing or have changed");
    assert!(!page().contains("Show it in the diagram"));
}

/// Builds a transcript of the `initialize` exchange followed by one event with `from` and `line`.
fn build_recording(from: &str, line: &str) -> String {
    let request =
        json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 1}});
    let response = json!({"jsonrpc": "2.0", "id": 0, "result": {"protocolVersion": 1}});
    let events = [("client", request.to_string()), ("agent", response.to_string()), (from, line.to_owned())];
    events.map(|(from, line)| format!("{}\n", json!({"ms": 1, "from": from, "line": line}))).concat()
}

#[test]
fn junit_fails_each_recording_that_has_a_finding() {
    let directory = TestDirectory::new();
    directory.write("a", build_recording("agent", "noise")).write("b", build_recording("stderr", "noise"));
    directory.write("c", directory.read("a"));
    let outcomes = |status, options: &str| {
        let xml = directory.run(status, &format!("check a b c --report junit=-{options}"));
        let document = roxmltree::Document::parse(&xml).unwrap();
        let cases = document.descendants().filter(|node| node.attribute("classname") == Some("recordings"));
        let outcomes =
            cases.map(|case| case.first_element_child().map_or("passed", |node| node.tag_name().name()));
        outcomes.collect::<Vec<_>>().join(" ")
    };
    assert_eq!(outcomes(1, ""), "failure passed failure");
    directory.run(0, "check a --baseline known --bless");
    assert_eq!(outcomes(0, " --baseline known"), "skipped passed skipped");
}

#[test]
fn merge_omits_a_possibly_unmasked_recording() {
    let directory = TestDirectory::new();
    directory.write("a", build_recording("agent", "noise") + r#"{"ms":2,"from":"stderr","line":"hunter2"}"#);
    directory.run(1, "check a --report json=a.json");
    assert!(!directory.run(1, "merge a.json --report html=-").contains("hunter2"));
}
