//! The commands in the README and the docs succeed, and their relative links resolve.
#![cfg(unix)]

mod support;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};
use support::PROGRAM;

/// Shell script stubs for the programs that the docs mention. Each agent stub runs the reference agent.
const STUB_PROGRAMS: [(&str, &str); 8] = [
    // One scenario, or 25 fuzz cases, is enough to test a command.
    (
        "acp-conform",
        r#"case $1 in
             run) shift
               case "$*" in *--client*|*control*) ;; *) set -- --filter plain_turn "$@" ;; esac
               set -- run --filter first_contact:: "$@" ;;
             fuzz) case "$*" in *--cases*) ;; *) shift; set -- fuzz --cases 25 "$@" ;; esac ;;
           esac
           exec "$PROGRAM" "$@""#,
    ),
    ("my-agent", r#"exec "$PROGRAM" agent --protocol v2"#),
    ("my-server", r#"exec "$PROGRAM" agent --listen "$2""#),
    ("node", r#"[ "$1" = my-server.js ] && exec my-server "$@"; exec my-agent"#),
    ("CMD", "exec my-agent"),
    ("docker", "exec my-agent"),
    ("npx", "exec my-agent"),
    ("uv", "exec my-agent"),
];

/// A command that contains one of these requires a real agent, editor, server or model, so only its options are
/// checked.
const EXTERNAL_DEPENDENCY_PATTERNS: [&str; 7] = [
    "gemini",
    "agent.example",
    "--model live",
    "doctor --client",
    "--task-method",
    "control -- my-agent",
    "[OPTIONS]",
];

/// The `initialize` request that is written to the stdin of `tap`.
const INITIALIZE_REQUEST: &str = r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":1}}
"#;

/// Creates the files that the documented commands assume to exist.
const SETUP_SCRIPT: &str = "mkdir reports && acp-conform run --agent reference --report json=old.json && cp old.json new.json \
    && cp old.json new.json reports && acp-conform tap --record '~/acp/mine.jsonl' -- my-agent";

fn list_pages() -> Vec<PathBuf> {
    let docs = fs::read_dir("docs").unwrap().map(|entry| entry.unwrap().path());
    let docs = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    docs.chain(["README.md", "CHANGELOG.md"].map(PathBuf::from)).collect()
}

/// Extracts the `acp-conform` commands of `page`: lines of `sh` blocks, and inline code that contains ` -- `.
fn extract_commands(page: &str) -> Vec<String> {
    let mut shell = String::new();
    let mut is_shell = false;
    for event in Parser::new(page) {
        match event {
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => is_shell = &*language == "sh",
            Event::End(TagEnd::CodeBlock) => is_shell = false,
            Event::Text(text) if is_shell => shell += &text,
            Event::Code(code) if code.contains(" -- ") && !code.contains('…') => {
                shell += &format!("{code}\n")
            }
            _ => {}
        }
    }
    let shell = shell.replace("\\\n", "").replace("cargo run --release --", "acp-conform");
    shell.lines().filter(|line| line.starts_with("acp-conform ")).map(str::to_owned).collect()
}

#[test]
fn each_documented_command_succeeds() {
    let directory = tempfile::tempdir().unwrap();
    let home = directory.path();
    for (name, script) in STUB_PROGRAMS {
        fs::write(home.join(name), format!("#!/bin/sh\nPROGRAM='{PROGRAM}'\n{script}\n")).unwrap();
        fs::set_permissions(home.join(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    let assert_succeeds = |line: &str| {
        let mut shell = assert_cmd::Command::new("sh");
        shell
            .args(["-c", line])
            .current_dir(home)
            .env_clear()
            .env("HOME", home)
            .write_stdin(INITIALIZE_REQUEST);
        shell
            .env("PATH", format!("{}:/usr/bin:/bin", home.display()))
            .env("GITHUB_STEP_SUMMARY", "summary.md");
        shell.assert().success();
    };
    assert_succeeds(SETUP_SCRIPT);
    let lines: Vec<_> =
        list_pages().iter().flat_map(|page| extract_commands(&fs::read_to_string(page).unwrap())).collect();
    assert!(lines.len() > 30, "{lines:?}");
    for line in lines {
        if EXTERNAL_DEPENDENCY_PATTERNS.iter().any(|pattern| line.contains(pattern)) {
            let is_option = |word: &&str| *word != "--" && !word.starts_with(['#', '[']);
            assert_succeeds(&(Vec::from_iter(line.split(' ').take_while(is_option)).join(" ") + " --help"));
        } else {
            assert_succeeds(&line);
        }
    }
}

/// Returns the heading anchors of `page`, generated with GitHub's algorithm.
fn list_anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let anchor = |heading: &str| {
        let slug = heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-");
        slug.replace(|character: char| !character.is_alphanumeric() && !"-_".contains(character), "")
    };
    text.lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn each_relative_link_resolves() {
    for page in list_pages() {
        for event in Parser::new_ext(&fs::read_to_string(&page).unwrap(), Options::ENABLE_TABLES) {
            let Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) = event else {
                continue;
            };
            if dest_url.starts_with("https://") {
                continue;
            }
            let (file, anchor) = dest_url.split_once('#').unwrap_or((&dest_url, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let exists = target.exists()
                && (anchor.is_empty() || list_anchors(&target).iter().any(|candidate| candidate == anchor));
            assert!(exists, "{}: {dest_url}", page.display());
        }
    }
}
