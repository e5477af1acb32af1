//! The causes that a baseline records for a failed rule.

use super::*;

const RULE: &str = "schema.result.valid";
const SCENARIO: &str = "cancellation::cancel_mid_stream";

/// Builds the report of an unfiltered run in which `RULE` fails once for each of `causes`.
fn build_report(causes: &[&str]) -> Value {
    let mut report = build_report_with_rules(&[(RULE, "failed")]);
    let mut findings = Vec::new();
    for cause in causes {
        let mut finding = report["findings"][0].clone();
        finding["cause"] = json!(cause);
        finding["message"] = json!(format!("the field <{cause}> is invalid"));
        findings.push(finding);
    }
    report["findings"] = json!(findings);
    report
}

/// Returns the rule's entry after `--bless`, from its `causes` on.
fn bless_causes(baseline: &str, report: &Value) -> String {
    let directory = TestDirectory::new();
    directory
        .write("known", baseline)
        .write("a.json", report)
        .run(0, "merge a.json --baseline known --bless");
    let text = directory.read("known");
    text.split_once(" causes ").map_or("", |(_, causes)| causes.trim()).to_owned()
}

#[test]
fn a_new_cause_fails_in_every_format_and_a_known_one_does_not() {
    let directory = TestDirectory::new();
    directory.write("a.json", build_report(&["", "A.a"])).write("b.json", build_report(&["", "A.a", "B.b"]));
    directory.run(0, "merge a.json --baseline known --bless");
    directory.run(0, "merge a.json --baseline known");

    let reports = "--report json=json --report junit=junit --report markdown=markdown --report html=html";
    let terminal = directory.run(1, &format!("merge b.json --baseline known {reports}"));
    assert!(terminal.contains("<B.b>") && !terminal.contains("<A.a>"), "{terminal}");
    assert_eq!(
        directory.read_json("json")["baseline"]["rules"],
        json!([{"id": RULE, "status": "new", "new_causes": ["B.b"]}])
    );
    assert_contains(&directory.read("junit"), r#"<failure message="must: the field &lt;B.b&gt; is invalid""#);
    assert_contains(&directory.read("markdown"), &format!("### must: {RULE} (new)"));
    let html = directory.read("html");
    let headings = html.lines().filter(|line| line.contains("<h2>") && line.contains(RULE));
    assert_eq!(headings.map(|line| line.contains(">known<")).collect::<Vec<_>>(), [true, true, false]);
}

#[test]
fn entry_accepts_its_listed_causes_or_all_if_none_are_listed() {
    let cases = [
        (format!("failed {RULE}"), "B.b", 0),
        (format!("failed {RULE} causes -"), "B.b", 1),
        (format!("failed {RULE} causes A.a"), "", 1),
        (format!("failed {RULE} causes A.a B.b # one is fixed"), "B.b", 0),
        (format!("failed {RULE} causes trace_* a%20b"), "trace_1767225600", 0),
        (format!("varies {RULE} causes A.a"), "B.b", 1),
        (format!("passed {RULE} causes A.a"), "A.a", 2),
        (format!("failed {RULE} causes"), "A.a", 2),
    ];
    for (baseline, cause, expected_status) in cases {
        let directory = TestDirectory::new();
        directory.write("known", baseline).write("a.json", build_report(&[cause]));
        directory.run(expected_status, "merge a.json --baseline known");
    }
}

#[test]
fn only_a_covering_run_removes_or_initializes_causes() {
    let unfiltered = build_report(&["B.b"]);
    let mut filtered = unfiltered.clone();
    filtered["scope"]["filters"] = json!(["cancel_mid_stream"]);
    let mut fuzzed = unfiltered.clone();
    fuzzed["scope"]["fuzz"] = json!({"seed": 1, "cases": 1, "played": 1});
    let cases = [
        (format!("failed {RULE} in {SCENARIO} causes A.a"), ["B.b", "B.b", "A.a B.b"]),
        (format!("failed {RULE} in {SCENARIO} modes::switch causes A.a"), ["B.b", "A.a B.b", "A.a B.b"]),
        (format!("failed {RULE} in modes::switch"), ["B.b", "", ""]),
        (format!("varies {RULE} causes A.a"), ["A.a B.b"; 3]),
        (format!("varies {RULE}"), [""; 3]),
        (format!("passed {RULE}"), ["B.b"; 3]),
    ];
    for (baseline, expected) in cases {
        assert_eq!(
            [&unfiltered, &filtered, &fuzzed].map(|report| bless_causes(&baseline, report)),
            expected,
            "{baseline}"
        );
    }
}

#[test]
fn cause_beyond_the_finding_limit_is_reported_as_new() {
    let build_log = |field_count: usize| {
        let request =
            json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"protocolVersion": 1}});
        let mut response = json!({"jsonrpc": "2.0", "id": 0, "result": {"protocolVersion": 1}});
        for index in 0..field_count {
            response["result"][format!("field{index}")] = json!(1);
        }
        format!("{request}\n{response}\n")
    };
    let directory = TestDirectory::new();
    directory.write("before.jsonl", build_log(24)).write("after.jsonl", build_log(25));
    directory.run(0, "check before.jsonl --strict --baseline known --bless");
    assert_contains(
        &directory.run(1, "check after.jsonl --strict --baseline known"),
        "new causes: field24\n",
    );
}

#[test]
fn concurrent_bless_runs_preserve_every_cause() {
    let directory = TestDirectory::new();
    let causes = ["a", "b", "c", "d", "e", "f", "g", "h"];
    std::thread::scope(|scope| {
        for cause in causes {
            let mut report = build_report(&[cause]);
            report["scope"]["fuzz"] = json!({"seed": 1, "cases": 1, "played": 1});
            let directory = directory.write(cause, report);
            scope.spawn(move || directory.run(0, &format!("merge {cause} --baseline known --bless")));
        }
    });
    assert_contains(&directory.read("known"), &format!(" causes {}\n", causes.join(" ")));
}

#[test]
fn a_timeout_of_another_method_is_a_new_cause() {
    let mut transcript = json!({"from": "scenario", "name": SCENARIO}).to_string() + "\n";
    for (method, seq) in [("session/list", 2), ("logout", 4)] {
        let request = json!({"jsonrpc": "2.0", "id": seq, "method": method, "params": {}});
        let line = json!({"from": "client", "line": request.to_string(), "off_contract": true});
        let timeout = json!({"from": "timeout", "rule": "rpc.response.sent", "message": "late", "confirmed": true, "frames": [seq]});
        transcript += &format!("{line}\n{timeout}\n");
    }
    let directory = TestDirectory::new();
    directory.write("known", "failed rpc.response.sent causes session/list").write("a.jsonl", transcript);
    assert_contains(&directory.run(1, "check a.jsonl --baseline known"), "new causes: logout\n");
}
