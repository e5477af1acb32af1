//! Tests a run's output files when another process modifies them or kills the run.

use std::fs;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use crate::support::{PROGRAM, run_in_directory};

const OPTIONS: [&str; 6] =
    ["--filter", "cancel_mid_stream", "--snapshots", "kept", "--transcripts", "traffic"];

fn wait_until(condition: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition did not hold within 60 s");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Starts a run with `--bless`, whose agent waits until the file `resume` exists.
fn start_paused_run(directory: &Path) -> Child {
    fs::create_dir_all(directory.join("tmp")).unwrap();
    let script = r#"until [ -e resume ]; do sleep 0.05; done; exec "$0" agent"#;
    let mut command = Command::new(PROGRAM);
    command
        .current_dir(directory)
        .env("TMPDIR", directory.join("tmp"))
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command.args(["run", "--bless", "--report", "html=report.html"]).args(OPTIONS);
    let child = command.args(["--", "sh", "-c", script, PROGRAM]).spawn().unwrap();
    wait_until(|| directory.join("traffic/connection-001.jsonl").exists());
    child
}

#[test]
fn a_second_writer_of_transcripts_is_refused() {
    let directory = tempfile::tempdir().unwrap();
    let mut first = start_paused_run(directory.path());
    let mut command = Command::new(PROGRAM);
    let second =
        command.current_dir(&directory).args(["run", "--agent", "reference"]).args(OPTIONS).output().unwrap();
    fs::write(directory.path().join("resume"), "").unwrap();
    assert!(first.wait().unwrap().success());
    assert_eq!(second.status.code(), Some(2));
    assert!(
        String::from_utf8_lossy(&second.stderr).contains("another run is writing transcripts to traffic")
    );
    assert_eq!(fs::read_dir(directory.path().join("kept")).unwrap().count(), 2);
}

#[test]
fn snapshots_and_html_do_not_depend_on_the_users_transcripts() {
    let directory = tempfile::tempdir().unwrap();
    let mut run = start_paused_run(directory.path());
    let transcript = directory.path().join("traffic/connection-001.jsonl");
    fs::remove_file(&transcript).unwrap();
    fs::write(&transcript, "").unwrap();
    fs::write(directory.path().join("resume"), "").unwrap();
    assert!(run.wait().unwrap().success());
    let html = fs::read_to_string(directory.path().join("report.html")).unwrap();
    assert!(html.contains("session/cancel") && !html.contains("their traffic is missing"));

    let next = run_in_directory(directory.path(), &[&OPTIONS[..], &["--", PROGRAM, "agent"]].concat());
    assert_eq!(next.status, 0, "{}", next.stdout);
    assert_eq!(next.report.transcripts[0].file, "traffic/connection-001.jsonl");
    assert_eq!(next.report.transcripts[0].bytes, Some(transcript.metadata().unwrap().len()));
}

#[test]
fn a_signal_leaves_no_temporary_file_and_no_lock() {
    for signal in ["-HUP", "-TERM", "-KILL"] {
        let directory = tempfile::tempdir().unwrap();
        let mut run = start_paused_run(directory.path());
        let script = format!("kill {signal} {}", run.id());
        assert!(Command::new("sh").args(["-c", &script]).status().unwrap().success());
        run.wait().unwrap();
        wait_until(|| fs::read_dir(directory.path().join("tmp")).unwrap().count() == 0);
        let next = run_in_directory(
            directory.path(),
            &[&OPTIONS[..], &["--bless", "--agent", "reference"]].concat(),
        );
        assert_eq!(next.status, 0, "{signal}: {}", next.stderr);
    }
}
