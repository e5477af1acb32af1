//! An invalid input file is reported with its line number and is not modified.

use super::*;

#[test]
fn invalid_file_is_reported_with_line_and_suggestion_and_is_not_modified() {
    let report = format!("{:#}", build_report_with_rules(&[(STOP_REASON, "failed")]));
    let find_line_number = |part| 1 + report.lines().position(|line| line.contains(part)).unwrap();
    let bless = "merge good.json --bless --baseline bad";
    let merge = "merge bad --report json=bad";
    let suggestion =
        "there is no rule `prompt.cancel.stop_reason`; the nearest is `prompt.cancel.stop-reason`";
    let cases = [
        (bless, "\n# a\nprompt.cancel.stop_reason".to_owned(), format!("baseline bad: line 3: {suggestion}")),
        (bless, "faild init.responds".to_owned(), "did you mean `failed`?".to_owned()),
        (bless, "passed".to_owned(), "line 1: `passed` needs a rule's id".to_owned()),
        (bless, "init.responds in our tracker".to_owned(), "put a # before a reason".to_owned()),
        (
            bless,
            "init.responds\r\npassed init.responds".to_owned(),
            "line 2: `init.responds` is a duplicate of the entry on line 1".to_owned(),
        ),
        (bless, "#".repeat(1 << 21), "at most 1 MiB".to_owned()),
        (
            merge,
            report.replace("stop-reason", "stop_reason"),
            format!("line {}: {suggestion}", find_line_number(STOP_REASON)),
        ),
        (
            merge,
            report.replace("not-conformant", "nonconformant"),
            "did you mean `not-conformant`?".to_owned(),
        ),
        (merge, report[..40].to_owned(), "report bad: line 3: invalid JSON: EOF".to_owned()),
        (merge, r#"{"format": 2}"#.to_owned(), "its format is 2".to_owned()),
        (merge, r#"{"format": 1, "healthy": true}"#.to_owned(), "a report of `doctor`".to_owned()),
        ("run --agent bad", "\ncomand = []".to_owned(), "did you mean `command`?".to_owned()),
    ];
    let directory = TestDirectory::new();
    directory.write("good.json", &report);
    for (command, text, expected_error) in cases {
        assert_contains(&directory.write("bad", &text).run(2, command), &expected_error);
        assert_eq!(directory.read("bad"), text);
    }
}

#[test]
fn invalid_usage_is_rejected_before_the_run() {
    let directory = TestDirectory::new();
    directory
        .write("a.json", load_minimal_report())
        .write("known", "")
        .write("mine.toml", "command = ['false']");
    let cases = [
        ("run --agent gemeni", "did you mean `gemini`?"),
        ("run --agent reference --bless", "--baseline <FILE>"),
        ("run --agent reference --shard 3/2", "expected a shard I/N"),
        ("run --agent reference --report htlm=a", "did you mean `html`?"),
        ("run --agent reference --report json=a --report html=./a", "already reads or writes that file"),
        ("run --agent reference --report json=- --report html=-", "only one report can be written to stdout"),
        ("run --agent reference --baseline known --report json=known", "already reads or writes that file"),
        ("run --agent mine.toml --report json=mine.toml", "already reads or writes that file"),
        ("doctor --agent reference --report html=a", "the `html` report format, only json"),
        ("compare a.json --report badge=a", "only markdown, html"),
        ("merge a.json --report html=a.json", "already reads or writes that file"),
        ("merge .", "not a regular file"),
    ];
    for (command, expected_error) in cases {
        assert_contains(&directory.run(2, command), expected_error);
    }
}

#[test]
fn bom_crlf_and_utf_16_files_parse_identically() {
    let directory = TestDirectory::new();
    let files =
        [("a.json", format!("{:#}", load_minimal_report())), ("known", format!("# é\n{STOP_REASON} # ü\n"))];
    let merge_with_encoding = |encode: fn(&str) -> Vec<u8>| {
        for (name, text) in files.iter() {
            std::fs::write(directory.path(name), encode(text)).unwrap();
        }
        directory.run(0, "merge a.json --baseline known")
    };
    let plain = merge_with_encoding(|text| text.into());
    assert_contains(&plain, "as the baseline expects (ü)");
    assert_eq!(
        merge_with_encoding(|text| format!("\u{feff}\r\n{}", text.replace('\n', "\r\n\r\n")).into()),
        plain
    );
    assert_eq!(
        merge_with_encoding(|text| format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect()),
        plain
    );

    std::fs::write(directory.path("known"), b"\n# \xe9").unwrap();
    assert_contains(&directory.run(2, "merge a.json --baseline known"), "line 2: invalid UTF-8");
}
