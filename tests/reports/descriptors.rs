//! `--report` to a descriptor that the shell has redirected to a file.

use super::*;

/// Runs a shell script in which `report FILE` writes a Markdown report. Returns the exit status.
fn run_script(directory: &TestDirectory, script: &str) -> i32 {
    directory.write("a.json", build_report_with_rules(&[(STOP_REASON, "passed")]));
    let script = format!(r#"report() {{ "$0" merge a.json --report "markdown=$1"; }}; {script}"#);
    let mut command = std::process::Command::new("sh");
    command.current_dir(&directory.0).args(["-c", &script, PROGRAM]).output().unwrap().status.code().unwrap()
}

#[test]
fn report_preserves_preceding_and_following_output() {
    for (path, number) in [("/dev/stdout", 1), ("/dev/stderr", 2), ("/dev/fd/7", 7), ("link", 1)] {
        for redirection in [">", ">>"] {
            let directory = TestDirectory::new();
            std::os::unix::fs::symlink("/dev/stdout", directory.path("link")).unwrap();
            let commands = format!("echo before >&{number}; report {path}; echo after >&{number}");
            run_script(&directory, &format!("{{ {commands}; }} {number}{redirection}log"));
            let log = directory.read("log");
            assert!(
                log.starts_with("before\n## ACP conformance") && log.ends_with("\nafter\n"),
                "{path}: {log}"
            );
        }
    }
}

#[test]
fn closed_or_read_only_descriptor_is_rejected() {
    let directory = TestDirectory::new();
    directory.write("input", "unchanged");
    assert_eq!(run_script(&directory, "report /dev/fd/7 7<input"), 2);
    assert_eq!(run_script(&directory, "report /dev/fd/7 7>&-"), 2);
    assert_eq!(directory.read("input"), "unchanged");
}
