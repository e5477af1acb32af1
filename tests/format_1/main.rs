//! Format 1 compatibility: files that commit 8db48d1 wrote or accepted must still load without data loss.
//!
//! Never regenerate these files: a failure here means that users' stored files would break.

#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use acp_conform::fuzz::Case;
use acp_conform::report::Report;
use acp_conform::runner::Preset;
use acp_conform::transcript::{self, Mask};
use serde_json::{Value, json};
use support::{PROGRAM, run_in_directory, run_subcommand};

fn get_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/format_1").join(name)
}

fn read_text(name: &str) -> String {
    fs::read_to_string(get_path(name)).unwrap()
}

fn list_files(directory: &str) -> Vec<PathBuf> {
    let files: Vec<_> =
        fs::read_dir(get_path(directory)).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty(), "{directory} is empty");
    files
}

fn read_stdout(arguments: &[&str]) -> String {
    let output = Command::new(PROGRAM).args(arguments).output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// `actual` may have more members than `expected`, since later releases may add fields.
fn assert_contains(actual: &Value, expected: &Value, location: &str) {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            for (key, member) in expected {
                let location = format!("{location}/{key}");
                assert_contains(
                    actual.get(key).unwrap_or_else(|| panic!("{location} is missing")),
                    member,
                    &location,
                );
            }
        }
        (Value::Array(actual), Value::Array(expected)) => {
            assert_eq!(actual.len(), expected.len(), "the length of {location}");
            for (index, item) in expected.iter().enumerate() {
                assert_contains(&actual[index], item, &format!("{location}/{index}"));
            }
        }
        _ => assert_eq!(actual, expected, "{location}"),
    }
}

#[test]
fn reports_preserve_every_field() {
    for file in list_files("reports") {
        let expected: Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        let actual = serde_json::to_value(Report::read(&file).unwrap()).unwrap();
        assert_contains(&actual, &expected, &file.display().to_string());
    }
}

#[test]
fn shards_merge() {
    let directory = tempfile::tempdir().unwrap();
    let shards = ["reports/shard-1.json", "reports/shard-2.json"].map(get_path);
    let merged =
        run_subcommand(directory.path(), "merge", &shards.each_ref().map(|file| file.to_str().unwrap()));
    assert_eq!((merged.status, merged.report.scenarios.len()), (0, 3), "{}", merged.stdout);
}

#[test]
fn transcripts_preserve_every_event() {
    let mut kinds = BTreeSet::new();
    for file in list_files("transcripts") {
        let text = fs::read_to_string(&file).unwrap();
        let events: Vec<_> = transcript::read(text.as_bytes()).map(Result::unwrap).collect();
        assert_eq!(events.len(), text.lines().count(), "{}", file.display());
        for (index, line) in text.lines().enumerate() {
            let mut written = Vec::new();
            transcript::write_event(&mut written, &events[index], &Mask::default()).unwrap();
            let expected: Value = serde_json::from_str(line).unwrap();
            let location = format!("{}:{}", file.display(), index + 1);
            assert_contains(&serde_json::from_slice(&written).unwrap(), &expected, &location);
            kinds.insert(expected["from"].to_string());
        }
    }
    assert_eq!(kinds.len(), 23, "every kind of event occurs: {kinds:?}");
}

#[test]
fn check_produces_the_same_findings() {
    let directory = tempfile::tempdir().unwrap();
    let check = run_subcommand(directory.path(), "check", &[get_path("transcripts").to_str().unwrap()]);
    let actual = serde_json::to_value(check.report).unwrap();
    let expected: Value = serde_json::from_str(&read_text("reports/check.json")).unwrap();
    let summarize = |report: &Value| {
        let mut findings = Vec::new();
        for finding in report["findings"].as_array().unwrap() {
            let keys = ["rule", "level", "party", "cause", "count", "scenarios", "frames"];
            findings.push(keys.map(|key| finding[key].clone()));
        }
        let recordings = report["recordings"].as_array().unwrap();
        let recordings: Vec<_> =
            recordings.iter().map(|recording| [&recording["messages"], &recording["broken"]]).collect();
        json!({"verdict": report["verdict"], "findings": findings, "recordings": recordings})
    };
    assert_contains(&summarize(&actual), &summarize(&expected), "check");
}

#[test]
fn baseline_accepts_the_known_failure_and_reports_it_stale_once_fixed() {
    let directory = tempfile::tempdir().unwrap();
    let baseline = get_path("baseline.txt");
    let options =
        ["--filter", "cancel_mid_stream", "--baseline", baseline.to_str().unwrap(), "--", PROGRAM, "agent"];
    let faulty =
        run_in_directory(directory.path(), &[&options[..], &["--fault", "cancel-ends-turn"]].concat());
    assert!(faulty.status == 0 && faulty.stdout.contains("(a reason)"), "{}", faulty.stdout);
    let fixed = run_in_directory(directory.path(), &options);
    assert!(
        fixed.status == 1 && fixed.stdout.contains("stale[prompt.cancel.stop-reason]"),
        "{}",
        fixed.stdout
    );
}

#[test]
fn snapshots_match() {
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("snapshots")).unwrap();
    let mut filters = Vec::new();
    for file in list_files("snapshots") {
        fs::copy(&file, directory.path().join("snapshots").join(file.file_name().unwrap())).unwrap();
        filters
            .push(format!("--filter={}$", file.file_stem().unwrap().to_str().unwrap().replace("__", "::")));
    }
    let mut options = vec!["--agent", "reference", "--snapshots", "snapshots"];
    options.extend(filters.iter().map(String::as_str));
    let run = run_in_directory(directory.path(), &options);
    assert!(run.status == 0 && run.stdout.contains("snapshots: unchanged"), "{}", run.stdout);
}

#[test]
fn preset_preserves_every_value() {
    let preset = format!("{:?}", Preset::load(get_path("preset.toml").to_str().unwrap()).unwrap());
    for rest in read_text("preset.toml").split("value-of-").skip(1) {
        let (key, _) = rest.split_once('"').unwrap();
        assert!(preset.contains(&format!("value-of-{key}\"")), "{key} is missing: {preset}");
    }
}

#[test]
fn replay_cases_round_trip() {
    for line in read_text("replay-cases.jsonl").lines() {
        assert_eq!(line.parse::<Case>().unwrap().to_string(), line);
    }
}

#[test]
fn listed_names_still_exist() {
    for listing in ["rules", "scenarios", "faults", "agents", "clients"] {
        let mut listed = read_stdout(&["list", listing]);
        if ["rules", "scenarios"].contains(&listing) {
            listed.extend(
                ["v2", "control"].map(|protocol| read_stdout(&["list", listing, "--protocol", protocol])),
            );
        }
        let mut names: BTreeSet<_> = listed.lines().filter_map(|line| line.split(' ').next()).collect();
        // `list scenarios` omits the tasks of `--client`.
        let tasks =
            acp_conform::scenarios::select_for_editor(acp_conform::scenario::Profile::from_name("zed"));
        names.extend(tasks.iter().map(|task| task.name.as_str()));
        let expected = read_text(&format!("names/{listing}.txt"));
        let missing: Vec<_> = expected.lines().filter(|name| !names.contains(name)).collect();
        assert!(missing.is_empty(), "these {listing} are missing: {missing:?}");
    }
}

#[test]
fn command_options_still_exist() {
    for line in read_text("names/options.txt").lines() {
        let (command, options) = line.split_once(':').unwrap();
        let help = read_stdout(&command.split(' ').chain(["-h"]).collect::<Vec<_>>());
        let mut declared = BTreeSet::new();
        for help_line in help.lines() {
            declared.extend(
                help_line
                    .replace(',', " ")
                    .split_whitespace()
                    .take_while(|word| word.starts_with('-'))
                    .map(str::to_owned),
            );
        }
        for option in options.split_whitespace() {
            assert!(declared.contains(option), "`{command}` no longer accepts {option}");
        }
    }
}
