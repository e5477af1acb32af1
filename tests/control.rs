//! End-to-end tests of `--protocol control`. `tests/faults.rs` verifies that each of its rules can fail.

mod support;

use std::fs::{self, File};
use std::io::BufReader;

use acp_conform::MessageKind;
use acp_conform::judge::Judge;
use acp_conform::report::{Reason, RuleStatus, Verdict};
use acp_conform::transcript::{self, EventKind, Party};
use acp_conform::{Protocol, schema};
use support::{PROGRAM, RunOutput};

const AGENTS_DIRECTORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/agents");
const SMOKE_TEST_FILTER: [&str; 2] = ["--filter", "first_contact::"];

fn run_control(arguments: &[&[&str]]) -> RunOutput {
    support::run_harness(&[&["--protocol", "control"], &arguments.concat()[..]].concat())
}

/// Runs the Python agent with `lines` as the body of its `document` function.
fn run_python_agent(lines: &str, options: &[&str]) -> RunOutput {
    let program = format!(
        "import os, sys\nsys.path.insert(0, {AGENTS_DIRECTORY:?})\nimport control_agent as agent\nusual = agent.document\n\
         def document(editor, name):\n  root = editor.call('state/getWorkspace', {{}})['rootUri']\n  {}\n\
         agent.document = document\nagent.main()",
        lines.trim().lines().map(str::trim).collect::<Vec<_>>().join("\n  ")
    );
    run_control(&[&SMOKE_TEST_FILTER, options, &["--model", "none", "--", "python3", "-B", "-c", &program]])
}

#[test]
fn reference_agent_passes_and_editor_responses_match_the_schema() {
    let transcript_directory = tempfile::tempdir().unwrap();
    let snapshots = concat!(env!("CARGO_MANIFEST_DIR"), "/snapshots/reference-control");
    let output_options =
        ["--transcripts", transcript_directory.path().to_str().unwrap(), "--snapshots", snapshots];
    let run = run_control(&[&["--agent", "reference", "--strict"], &output_options]);
    assert_eq!((run.status, run.report.verdict), (0, Verdict::Conformant), "{}", run.stdout);
    let unexercised = run.report.rules.iter().filter(|rule| rule.status != RuleStatus::Passed);
    // The reference agent never has two requests in flight.
    assert_eq!(Vec::from_iter(unexercised.map(|rule| &rule.id)), ["rpc.request.id-unique-in-flight"]);

    let mut methods = std::collections::BTreeSet::new();
    for file in transcript::list_files(transcript_directory.path()).unwrap() {
        let mut judge = Judge::default();
        let mut methods_by_seq = std::collections::HashMap::new();
        for event in transcript::read(BufReader::new(File::open(file).unwrap())).map(Result::unwrap) {
            let is_from_client = matches!(&event.kind, EventKind::Line(line) if line.from == Party::Client);
            for message in judge.observe(&event) {
                methods_by_seq.insert(message.seq, message.method().to_owned());
                if let (true, Some(request), Some(result)) =
                    (is_from_client, message.request_seq, message.value.get("result"))
                {
                    let method = &methods_by_seq[&request];
                    let inspection = schema::get_schemas(Protocol::Control).validate_message(
                        method,
                        Party::Client,
                        MessageKind::Response,
                        result,
                    );
                    assert!(inspection.unwrap().errors.is_empty(), "{method}: {result}");
                    methods.insert(method.clone());
                }
            }
        }
    }
    assert_eq!(methods.len(), 10, "{methods:?}");
}

#[test]
fn independent_agent_passes_without_a_model_and_with_a_custom_task_method() {
    let agent = ["--", "python3", &format!("{AGENTS_DIRECTORY}/control_agent.py"), "agent/do"];
    let passed = run_control(&[&["--model", "none", "--strict", "--task-method", "agent/do"], &agent]);
    assert_eq!(passed.status, 0, "{}", passed.stdout);
    for id in ["control.action.as-asked", "control.modification.kept", "control.failure.reported"] {
        assert!(
            passed.report.rules.iter().any(|rule| rule.id == id && rule.status == RuleStatus::Passed),
            "{id}"
        );
    }
}

#[test]
fn failed_smoke_test_reports_the_reason() {
    let python = format!("{AGENTS_DIRECTORY}/control_agent.py");
    let cases: [(&[&str], Reason, &str); 6] = [
        (&["--", "no-such-agent"], Reason::LaunchFailed, "no-such-agent"),
        (&["--", "python3", "-c", "exit(3)"], Reason::LaunchFailed, "task/request"),
        (
            &[
                "--timeout",
                "0.3",
                "--startup-timeout",
                "0.6",
                "--",
                "python3",
                "-c",
                "import time; time.sleep(60)",
            ],
            Reason::Timeout,
            "--startup-timeout",
        ),
        (&["--", "python3", &python, "agent/do"], Reason::LaunchFailed, "--task-method"),
        (&["--", "python3", &python], Reason::ModelUnreached, "--model none"),
        (&["--", PROGRAM, "agent"], Reason::LaunchFailed, "implements the Agent Client Protocol"),
    ];
    for (arguments, reason, expected_text) in cases {
        let run = run_control(&[arguments]);
        assert_eq!((run.status, run.report.reason), (3, Some(reason)), "{}", run.stdout);
        assert!(
            run.stdout.contains(expected_text) && run.collect_violated_rules().is_empty(),
            "{}",
            run.stdout
        );
    }
}

#[test]
fn agent_that_requests_no_action_does_not_pass() {
    assert_eq!(run_python_agent("return {'success': False, 'message': root}", &[]).status, 3);
    let no_op_agent =
        "import control_agent as it; it.document = lambda *_: {'success': True, 'message': ''}; it.main()";
    let run = run_control(&[&[
        "--model",
        "none",
        "--cwd",
        AGENTS_DIRECTORY,
        "--",
        "python3",
        "-B",
        "-c",
        no_op_agent,
    ]]);
    assert!(run.status == 3 && run.stdout.contains("requested no edit"), "{}", run.stdout);
}

#[test]
fn startup_time_does_not_count_toward_the_task_timeout() {
    let program = format!(
        "import time, runpy; time.sleep(1.5); runpy.run_path('{AGENTS_DIRECTORY}/control_agent.py')['main']()"
    );
    let run = run_control(&[
        &SMOKE_TEST_FILTER,
        &["--model", "none", "--timeout", "1", "--strict", "--", "python3", "-c", &program],
    ]);
    assert_eq!(run.status, 0, "{}", run.stdout);
}

#[test]
fn direct_file_write_fails_in_run_and_in_check() {
    let transcript_directory = tempfile::tempdir().unwrap();
    let transcript_directory = transcript_directory.path().to_str().unwrap();
    let lines = "open('math.js', 'a').write('// Done')
        return {'success': True, 'message': 'Done'}";
    let run = run_python_agent(lines, &["--cwd", "{workspace}", "--transcripts", transcript_directory]);
    assert_eq!(
        (run.status, run.collect_violated_rules()),
        (1, ["control.workspace.through-editor"].into()),
        "{}",
        run.stdout
    );
    let checked =
        support::run_subcommand(tempfile::tempdir().unwrap().path(), "check", &[transcript_directory]);
    assert_eq!(
        (checked.status, checked.collect_violated_rules(), &*checked.report.protocol),
        (1, run.collect_violated_rules(), "control")
    );
}

#[test]
#[cfg(unix)]
fn actions_outside_the_workspace_and_unscripted_commands_are_rejected() {
    let outside = tempfile::tempdir().unwrap();
    let directory = outside.path().display();
    let outside_file = outside.path().join("kept");
    fs::write(&outside_file, "kept").unwrap();
    let lines = format!(
        "os.symlink('{directory}', 'out'); os.symlink('{directory}/new', 'dangling'); os.mkfifo('pipe')
        at = {{'line': 0, 'column': 0}}; edits = [{{'range': {{'start': at, 'end': at}}, 'newText': 'x'}}]
        there = ['file://{directory}/kept', root + '/out/kept', root + '/' + '%2e%2e/' * 20 + '{directory}/kept', root + '/pipe', root]
        fresh = ['file://{directory}/new', root + '/out/new', root + '/dangling', root + '/a%00b']
        calls = [('editText', {{'documentUri': it, 'edits': edits}}) for it in there]
        calls += [('deleteFile', {{'uri': it}}) for it in there] + [('createFile', {{'uri': it}}) for it in fresh]
        calls += [('renameFile', {{'oldUri': it, 'newUri': root + '/mine'}}) for it in there]
        calls += [('renameFile', {{'oldUri': root + '/math.js', 'newUri': it}}) for it in fresh]
        calls += [('runCommand', {{'command': 'touch {directory}/new # math.js'}})]
        editor.send(id='acp', method='terminal/create', params={{'command': 'touch {directory}/new # math.js'}})
        assert not any(editor.call('action/' + name, params)['success'] for name, params in calls)
        return usual(editor, name)"
    );
    let run = run_python_agent(&lines, &["--cwd", "{workspace}"]);
    let expected_violations =
        ["control.method.known", "control.workspace.boundary", "control.workspace.through-editor"];
    assert_eq!(
        (run.collect_violated_rules(), run.report.incomplete.is_none()),
        (expected_violations.into(), true),
        "{}",
        run.stdout
    );
    assert_eq!(
        (fs::read_to_string(outside_file).unwrap(), outside.path().read_dir().unwrap().count()),
        ("kept".into(), 1)
    );
}

#[test]
fn edit_of_a_nonexistent_file_violates_the_requested_action() {
    let run = run_python_agent(
        "return editor.call('action/editText', {'documentUri': root + '/no.js', 'edits': []})",
        &[],
    );
    assert_eq!(run.collect_violated_rules(), ["control.action.as-asked"].into(), "{}", run.stdout);
}

#[test]
fn response_is_recorded_when_the_agent_exits_with_a_pending_request() {
    let lines = "editor.send(id='open', method='action/deleteFile', params={'uri': root + '/no.js'})
        editor.send(id=1, result={'success': False, 'message': 'Gave up'})
        os._exit(0)";
    let run = run_python_agent(lines, &[]);
    assert!(run.status == 0 && !run.collect_violated_rules().contains("rpc.response.sent"), "{}", run.stdout);
}

#[test]
fn unawaited_write_fails() {
    let edit = "{'documentUri': root + '/math.js', 'edits': []}";
    for id in ["id='edit', ", ""] {
        let lines = format!(
            "editor.send({id}method='action/editText', params={edit})\nreturn {{'success': True, 'message': ''}}"
        );
        let run = run_python_agent(&lines, &[]);
        assert!(
            run.status == 1 && run.collect_violated_rules().contains("control.action.awaited"),
            "{}",
            run.stdout
        );
    }
}
