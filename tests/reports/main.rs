//! End-to-end tests of reports, baselines, shards and their input files.

mod bad_input;
mod baselines;
mod causes;
#[cfg(unix)]
mod descriptors;
mod formats;
#[cfg(unix)]
mod registry;
mod shards;

use std::path::PathBuf;

use serde_json::{Value, json};

const PROGRAM: &str = env!("CARGO_BIN_EXE_acp-conform");
/// The rule that the fault `cancel-ends-turn` violates.
const STOP_REASON: &str = "prompt.cancel.stop-reason";

/// Loads a report without optional fields, for `cancel-ends-turn` in `cancellation::cancel_mid_stream`.
fn load_minimal_report() -> Value {
    serde_json::from_str(include_str!("bare-report.json")).unwrap()
}

/// Builds the minimal report of an unfiltered run with only `rules`, given as pairs of id and status.
fn build_report_with_rules(rules: &[(&str, &str)]) -> Value {
    let mut report = load_minimal_report();
    let finding = report["findings"][0].clone();
    let mut results = Vec::new();
    let mut findings = Vec::new();
    for &(id, status) in rules {
        let level = acp_conform::judge::rules::find(id).unwrap().level;
        results.push(json!({"id": id, "level": level, "status": status}));
        let mut finding = finding.clone();
        (finding["rule"], finding["level"]) = (json!(id), json!(level));
        findings.extend((status == "failed").then_some(finding));
    }
    let has_failed = findings.iter().any(|finding| finding["level"] == "must");
    report["verdict"] = json!(if has_failed { "not-conformant" } else { "conformant" });
    (report["rules"], report["findings"]) = (json!(results), json!(findings));
    report["scope"]["filters"] = json!([]);
    report
}

/// A temporary working directory for the program.
struct TestDirectory(tempfile::TempDir);

impl TestDirectory {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, text: impl ToString) -> &Self {
        std::fs::write(self.path(name), text.to_string()).unwrap();
        self
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    fn read_json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// Runs the program with the arguments in `line`, where `FAULTY` expands to the agent with `cancel-ends-turn`.
    /// Returns stdout, then stderr.
    #[track_caller]
    fn run(&self, expected_status: i32, line: &str) -> String {
        let faulty = ["--agent", "reference", "--", PROGRAM, "agent", "--fault", "cancel-ends-turn"];
        let arguments =
            line.split(' ').flat_map(|word| if word == "FAULTY" { faulty.to_vec() } else { vec![word] });
        let output =
            std::process::Command::new(PROGRAM).current_dir(&self.0).args(arguments).output().unwrap();
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert_eq!(output.status.code(), Some(expected_status), "{line}\n{text}");
        text
    }
}

#[track_caller]
fn assert_contains(text: &str, expected: &str) {
    assert!(text.contains(expected), "expected {expected:?} in:\n{text}");
}

#[test]
fn completions_include_commands_and_options() {
    for shell in ["bash", "zsh", "fish", "powershell", "elvish"] {
        let script = TestDirectory::new().run(0, &format!("completions {shell}"));
        for word in ["merge", "baseline"] {
            assert_contains(&script, word);
        }
    }
}
