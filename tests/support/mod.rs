//! Runs the built program, and reads its report.
#![allow(dead_code, reason = "each test file uses only a subset")]

use std::collections::BTreeSet;
use std::path::Path;

use acp_conform::doctor::DoctorReport;
use acp_conform::report::Report;
use assert_cmd::Command;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_acp-conform");

/// The exit status, output and report of one `acp-conform` invocation.
pub struct RunOutput {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub report: Report,
}

impl RunOutput {
    /// Returns the ids of the rules that have a finding, including client rules.
    pub fn collect_violated_rules(&self) -> BTreeSet<&str> {
        self.report.findings.iter().map(|finding| finding.rule.as_str()).collect()
    }
}

/// Runs `acp-conform run` in a new temporary directory.
pub fn run_harness(arguments: &[&str]) -> RunOutput {
    run_in_directory(tempfile::tempdir().unwrap().path(), arguments)
}

pub fn run_in_directory(directory: &Path, arguments: &[&str]) -> RunOutput {
    run_subcommand(directory, "run", arguments)
}

pub fn run_subcommand(directory: &Path, subcommand: &str, arguments: &[&str]) -> RunOutput {
    let mut command = Command::new(PROGRAM);
    let output = command
        .current_dir(directory)
        .args([subcommand, "--report", "json=report.json"])
        .args(arguments)
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    let report =
        std::fs::read(directory.join("report.json")).unwrap_or_else(|_| panic!("no report:\n{stderr}"));
    RunOutput {
        status: output.status.code().unwrap(),
        stdout,
        stderr,
        report: serde_json::from_slice(&report).unwrap(),
    }
}

/// Runs the reference agent with a fault.
pub fn run_with_fault(fault: &str, options: &[&str]) -> RunOutput {
    run_harness(&[options, &["--agent", "reference", "--", PROGRAM, "agent", "--fault", fault]].concat())
}

pub fn run_doctor(arguments: &[&str]) -> DoctorReport {
    let output =
        Command::new(PROGRAM).args(["doctor", "--report", "json=-"]).args(arguments).output().unwrap();
    serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"))
}
