//! End-to-end tests of `--snapshots`.

#[cfg(unix)]
#[path = "snapshots/concurrency.rs"]
mod concurrency;
mod support;

use std::fs;
use std::path::Path;

use acp_conform::report::ChangeKind::{self, *};
use support::{PROGRAM, RunOutput, run_in_directory};

const SNAPSHOT_FILE: &str = "kept/cancellation__cancel_mid_stream.snap";

fn run_with_snapshots(directory: &Path, options: &[&str], fault: &[&str]) -> RunOutput {
    let common_options = ["--snapshots", "kept", "--filter", "cancel_mid_stream"];
    run_in_directory(directory, &[&common_options, options, &["--", PROGRAM, "agent"], fault].concat())
}

fn get_status_and_changes(run: &RunOutput) -> (i32, Vec<ChangeKind>) {
    (run.status, run.report.snapshot_changes().iter().map(|change| change.kind).collect())
}

#[test]
fn a_missing_snapshot_fails_until_it_is_blessed() {
    let directory = tempfile::tempdir().unwrap();
    let pending = directory.path().join(format!("{SNAPSHOT_FILE}.new"));
    assert_eq!(
        get_status_and_changes(&run_with_snapshots(directory.path(), &[], &[])),
        (1, vec![Missing, Missing])
    );
    assert!(!directory.path().join(SNAPSHOT_FILE).exists());
    let pending_snapshot = insta::Snapshot::from_file(&pending).unwrap();
    assert!(pending_snapshot.as_text().unwrap().to_string().contains("editor session/cancel"));

    assert_eq!(get_status_and_changes(&run_with_snapshots(directory.path(), &["--bless"], &[])), (0, vec![]));
    assert_eq!(
        get_status_and_changes(&run_with_snapshots(directory.path(), &["--jobs", "3"], &[])),
        (0, vec![])
    );
    assert!(!pending.exists());
}

#[test]
fn a_change_fails_with_its_diff_in_every_format() {
    let directory = tempfile::tempdir().unwrap();
    run_with_snapshots(directory.path(), &["--bless"], &[]);
    let before = fs::read(directory.path().join(SNAPSHOT_FILE)).unwrap();
    let reports = ["--report", "junit=junit", "--report", "markdown=markdown", "--report", "html=html"];
    let changed = run_with_snapshots(directory.path(), &reports, &["--fault", "cancel-ends-turn"]);
    assert_eq!(get_status_and_changes(&changed), (1, vec![Changed]));
    let texts =
        ["junit", "markdown", "html"].map(|file| fs::read_to_string(directory.path().join(file)).unwrap());
    for text in texts.iter().chain([&changed.stdout]) {
        assert!(
            text.contains("+breaks prompt.cancel.stop-reason")
                && text.contains("-  agent result {stopReason"),
            "{text}"
        );
    }
    assert_eq!(fs::read(directory.path().join(SNAPSHOT_FILE)).unwrap(), before);
}

#[test]
fn bom_and_whitespace_are_ignored_and_unrelated_files_are_preserved() {
    let directory = tempfile::tempdir().unwrap();
    run_with_snapshots(directory.path(), &["--bless"], &[]);
    let file = directory.path().join(SNAPSHOT_FILE);
    let others = ["kept/modes__switch.snap", "kept/mine.snap"].map(|name| directory.path().join(name));
    let text = fs::read_to_string(&file).unwrap();
    fs::write(&file, format!("\u{feff}{}", text.replace('\n', " \r\n\r\n"))).unwrap();
    fs::write(&others[0], &text).unwrap();
    fs::write(&others[1], "---\nsource: tests/mine.rs\n---\nmine\n").unwrap();
    assert_eq!(get_status_and_changes(&run_with_snapshots(directory.path(), &[], &[])), (0, vec![]));
    run_with_snapshots(directory.path(), &["--bless"], &[]);
    assert!(others.iter().all(|other| other.exists()));
}

#[test]
fn unrelated_snapshots_are_ignored_unless_named_like_a_scenario() {
    let directory = tempfile::tempdir().unwrap();
    let snapshots = directory.path().join("kept");
    fs::create_dir_all(snapshots.join("directory.snap")).unwrap();
    let foreign_files: [(&str, &[u8]); 3] = [
        ("agent.test.js.snap", b"// Jest Snapshot v1\n"),
        ("image__logo.snap", b"\x89PNG\xff"),
        ("empty.snap", b""),
    ];
    for (name, bytes) in foreign_files {
        fs::write(snapshots.join(name), bytes).unwrap();
    }
    assert_eq!(get_status_and_changes(&run_with_snapshots(directory.path(), &["--bless"], &[])), (0, vec![]));
    for (name, bytes) in foreign_files {
        assert_eq!(fs::read(snapshots.join(name)).unwrap(), bytes);
    }

    let foreign_text = "---\nsource: tests/mine.rs\n---\nmine\n";
    fs::write(directory.path().join(SNAPSHOT_FILE), foreign_text).unwrap();
    let mut command = assert_cmd::Command::new(PROGRAM);
    command.current_dir(directory.path()).args([
        "run",
        "--agent",
        "reference",
        "--snapshots",
        "kept",
        "--bless",
    ]);
    command.assert().code(2);
    assert_eq!(fs::read_to_string(directory.path().join(SNAPSHOT_FILE)).unwrap(), foreign_text);
}

#[test]
fn timeout_snapshot_is_independent_of_the_confirming_scenario() {
    let directory = tempfile::tempdir().unwrap();
    let options = ["--timeout", "3", "--jobs", "1", "--snapshots", "kept"];
    let agent = ["--", PROGRAM, "agent", "--fault", "tool-turn-hangs"];
    let filters = ["--filter=session_setup::command_in_cwd$", "--filter=session_setup::relative_write$"];
    let blessed =
        run_in_directory(directory.path(), &[&options[..], &filters, &["--bless"], &agent].concat());
    assert!(blessed.stderr.contains("snapshots changed: 3"), "{}", blessed.stderr);
    for filter in filters {
        let single_run = run_in_directory(directory.path(), &[&options[..], &[filter], &agent].concat());
        assert!(single_run.report.snapshot_changes().is_empty(), "{}", single_run.stdout);
    }
}

#[cfg(unix)]
#[test]
fn slow_response_during_a_blocked_turn_changes_no_snapshot() {
    let directory = tempfile::tempdir().unwrap();
    let options = ["--filter", "fuzz::call_sequence", "--snapshots", "kept"];
    run_in_directory(directory.path(), &[&options[..], &["--bless", "--", PROGRAM, "agent"]].concat());
    let script = r#""$0" agent | while IFS= read -r line; do
        case $line in *'"sessions":'*) sleep 1.7 ;; esac; printf '%s\n' "$line"; done"#;
    let slow =
        run_in_directory(directory.path(), &[&options[..], &["--", "sh", "-c", script, PROGRAM]].concat());
    assert_eq!(get_status_and_changes(&slow), (0, vec![]), "{}", slow.stdout);
}

#[cfg(unix)]
#[test]
fn the_name_of_the_temporary_directory_changes_no_snapshot() {
    let directory = tempfile::tempdir().unwrap();
    for protocol in ["v1", "v2"] {
        let filters = ["command_in_cwd", "content::resource_link", "permissions::reject_a_write"]
            .map(|name| format!("--filter={name}"));
        let build_command = || {
            let mut command = assert_cmd::Command::new(PROGRAM);
            command.current_dir(directory.path()).args([
                "run",
                "--agent",
                "reference",
                "--protocol",
                protocol,
            ]);
            command.args(["--snapshots", protocol]).args(&filters);
            command
        };
        build_command().arg("--bless").assert().success();
        for name in ["First Last", "it's \"café\" (100%)"] {
            let temporary_directory = directory.path().join(name);
            fs::create_dir_all(&temporary_directory).unwrap();
            build_command().env("TMPDIR", temporary_directory).assert().success();
        }
    }
}

#[test]
fn a_snapshot_whose_scenario_no_longer_applies_is_stale() {
    let directory = tempfile::tempdir().unwrap();
    let options = ["--filter", "cancel_one_of_two", "--model", "none"];
    run_with_snapshots(directory.path(), &[&options[..2], &["--bless"]].concat(), &[]);
    let stale = directory.path().join("kept/cancellation__cancel_one_of_two.snap");
    assert!(
        get_status_and_changes(&run_with_snapshots(directory.path(), &options, &[])).1.contains(&Stale)
            && stale.exists()
    );
    run_with_snapshots(directory.path(), &[&options[..], &["--bless"]].concat(), &[]);
    assert!(!stale.exists());
}

#[test]
fn invalid_snapshot_is_reported_and_an_incomplete_run_blesses_nothing() {
    let directory = tempfile::tempdir().unwrap();
    let failed = run_in_directory(directory.path(), &["--snapshots", "kept", "--bless", "--", "false"]);
    assert!(failed.status == 3 && !directory.path().join("kept").exists());

    fs::create_dir(directory.path().join("kept")).unwrap();
    fs::write(directory.path().join(SNAPSHOT_FILE), "<<<<<<< HEAD").unwrap();
    let mut command = std::process::Command::new(PROGRAM);
    let output = command
        .args(["run", "--agent", "reference", "--snapshots", "kept", "--bless"])
        .current_dir(directory.path())
        .output()
        .unwrap();
    assert!(
        output.status.code() == Some(2)
            && String::from_utf8_lossy(&output.stderr).contains("cancel_mid_stream.snap: line 1")
    );
    assert_eq!(fs::read_to_string(directory.path().join(SNAPSHOT_FILE)).unwrap(), "<<<<<<< HEAD");
}

#[test]
fn secret_streamed_in_chunks_is_masked_after_concatenation() {
    let directory = tempfile::tempdir().unwrap();
    // The scripted model streams this value in two deltas.
    let options = ["--env", "ANYTHING=Wait for it", "--filter", "two_turns_at_once", "--bless"];
    run_with_snapshots(directory.path(), &options, &[]);
    let snapshot =
        fs::read_to_string(directory.path().join("kept/session_setup__two_turns_at_once.snap")).unwrap();
    assert!(snapshot.contains("[masked-") && !snapshot.contains("Wait for it"), "{snapshot}");
}
