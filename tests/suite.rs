//! The tests that `Suite` makes can fail. This program starts itself again as a user's test program.

use std::process::{Command, ExitCode};

use acp_conform::Suite;
use acp_conform::scenario::prelude::*;
use libtest_mimic::{Arguments, Failed, Trial};

/// The agent's command, for the program that is being tested.
const AGENT: &str = "SUITE_AGENT";
/// The baseline's path, for the program that is being tested.
const BASELINE: &str = "SUITE_BASELINE";
const FAULTY: &str = concat!(env!("CARGO_BIN_EXE_acp-conform"), "\nagent\n--fault\ncancel-ends-turn");

fn main() -> ExitCode {
    if let Some(status) = acp_conform::helper::run_if_requested() {
        return status;
    }
    if let Ok(agent) = std::env::var(AGENT) {
        let suite = if agent == "reference" { Suite::preset(agent) } else { Suite::command(agent.lines()) };
        let suite = match std::env::var_os(BASELINE) {
            Some(file) => suite.baseline(file),
            None => suite,
        };
        return suite.scenario(scenario!(panics)).scenario(scenario!(stops_early)).run();
    }
    let cases: [(&str, &str, &[&str], bool, &str); 6] = [
        ("a must fails its test", FAULTY, &["cancel_mid_stream"], false, "must[prompt.cancel.stop-reason]"),
        (
            "only what is asked for is run",
            FAULTY,
            &["--exact", "session_restore::load"],
            true,
            "1 passed; 0 failed",
        ),
        ("a panic fails its test alone", "reference", &["--skip", "early", "::p"], false, "passed; 1 failed"),
        (
            "an own scenario has to reach its end",
            "reference",
            &["stops_early"],
            false,
            "it stopped early: why",
        ),
        ("a failed launch fails", "/nowhere/agent", &["modes::switch"], false, "stopped[not-found]"),
        ("listing launches nothing", "/nowhere/agent", &["--list"], true, "suite::panics: test"),
    ];
    let trials = cases.map(|(name, agent, arguments, passes, words)| {
        Trial::test(name.replace(' ', "_"), move || {
            let output = Command::new(std::env::current_exe()?).env(AGENT, agent).args(arguments).output()?;
            let stdout = String::from_utf8(output.stdout)?;
            if output.status.success() == passes && stdout.contains(words) {
                Ok(())
            } else {
                Err(stdout.into())
            }
        })
    });
    let mut trials = Vec::from(trials);
    trials.push(Trial::test("only_a_known_cause_is_tolerated", check_baseline_causes));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn check_baseline_causes() -> Result<(), Failed> {
    let directory = tempfile::tempdir()?;
    let baseline = directory.path().join("baseline.txt");
    for (cause, expected_success) in [("-", true), ("another", false)] {
        std::fs::write(&baseline, format!("failed prompt.cancel.stop-reason causes {cause}"))?;
        let mut command = Command::new(std::env::current_exe()?);
        let output = command.env(AGENT, FAULTY).env(BASELINE, &baseline).arg("cancel_mid_stream").output()?;
        let stdout = String::from_utf8(output.stdout)?;
        assert_eq!(output.status.success(), expected_success, "{stdout}");
        assert_eq!(stdout.contains("must[prompt.cancel.stop-reason]"), !expected_success, "{stdout}");
    }
    Ok(())
}

async fn panics(editor: Editor) -> Outcome {
    assert!(editor.new_session().await?.id.is_empty());
    Ok(())
}

async fn stops_early(_: Editor) -> Outcome {
    skip_scenario("why")
}
