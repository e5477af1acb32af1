//! Rules for version 2 diffs, which have `changes` and an optional `patch`.

use super::*;

rules! {
    party Agent;
    when "a tool call has a diff" in V2 {
        /// A diff lists at least one change.
        Must TOOL_DIFF_CHANGES_NON_EMPTY "tool.diff.changes.non-empty" at "schema#diff"
            why "Typed clients drop the diff."
            fix "List each file in `changes`, with its operation.";
        /// No two changes have the same `path`.
        Should TOOL_DIFF_CHANGES_PATH_ONCE "tool.diff.changes.path-once" at "tool-calls#diffs"
            when "a diff lists a change with a `path`"
            why "The editor lists the file twice."
            fix "Merge a file's edits into one change.";
        /// A diff that changes a text file includes a `patch`.
        Should TOOL_DIFF_PATCH_PROVIDED "tool.diff.patch.provided" at "schema#diff"
            by Scenario when "the model overwrites a text file, and the last tool call has a diff"
            why "The user approves a change that they cannot see."
            fix "Add a `git_patch`.";
    }
    when "a diff has a `git_patch` without a commit header" in V2 {
        /// A `git_patch` consists of `diff --git` sections.
        Should TOOL_DIFF_PATCH_GIT_FORMAT "tool.diff.patch.git-format" at "schema#diffpatchformat"
            why "The editor cannot parse the patch."
            fix "Begin each file's section with a `diff --git` line.";
        /// A `git_patch` has no commit header or e-mail envelope.
        Must TOOL_DIFF_PATCH_NO_ENVELOPE "tool.diff.patch.no-envelope" at "schema#diffpatchformat"
            when "a diff has a `git_patch`"
            why "The editor cannot parse the patch."
            fix "Send the output of `git diff`, not of `git show` or `git format-patch`.";
        /// The paths in a `git_patch` are absolute, with no `a/` or `b/` prefix.
        Must TOOL_DIFF_PATCH_ABSOLUTE_PATHS "tool.diff.patch.absolute-paths" at "schema#diffpatchformat"
            when "a `git_patch` has a `diff --git` section, and the diff's changes have absolute paths"
            why "The editor cannot match a section with its file."
            fix "Write each path exactly as it appears in `changes`.";
        /// A `git_patch` refers only to files that `changes` lists.
        Must TOOL_DIFF_PATCH_CONSISTENT "tool.diff.patch.consistent" at "schema#diff"
            when "a `git_patch` has a file header with an unquoted absolute path, and the diff lists changes with absolute paths"
            why "The patch that the user reviews differs from the applied change."
            fix "Build `patch` and `changes` from the same edits.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, _: &ConnectionState, findings: &mut Findings) {
        for (_, diff) in frame.iter_typed_values().filter(|&(definition, _)| definition == "Diff") {
            let changes = get_items(&diff["changes"]);
            let patch = &diff["patch"];
            check_unique_values(&TOOL_DIFF_CHANGES_PATH_ONCE, changes, "path", findings);
            if patch["format"] == "git_patch" && patch["text"].is_string() {
                check_patch(&patch["text"], changes, findings);
            }
        }
    }
}

fn check_patch(patch: &Value, changes: &[Value], findings: &mut Findings) {
    let text = patch.as_str().unwrap_or_default();
    let first_line = text.lines().next().unwrap_or_default();
    let has_commit_header = ["From ", "commit "].iter().any(|prefix| first_line.starts_with(prefix));
    findings.check_rule(&TOOL_DIFF_PATCH_NO_ENVELOPE, !has_commit_header, || {
        violation("`patch.text` starts with a commit header: expected `diff --git`").with_value(patch)
    });
    if !has_commit_header {
        findings.check_rule(&TOOL_DIFF_PATCH_GIT_FORMAT, first_line.starts_with("diff --git "), || {
            violation(format!(
                "`patch.text` starts with {}: expected `diff --git`",
                summarize_value(&first_line.into())
            ))
            .with_value(patch)
        });
    }
    for header in text
        .lines()
        .filter_map(|line| line.strip_prefix("diff --git "))
        .filter(|_| changes.iter().filter_map(|change| change["path"].as_str()).all(is_absolute))
    {
        // Paths that contain spaces make the header ambiguous, so only the start of the first path is checked.
        findings.check_rule(
            &TOOL_DIFF_PATCH_ABSOLUTE_PATHS,
            is_absolute(header.trim_start_matches('"')),
            || {
                violation(format!(
                    "a `diff --git` header in `patch.text` has the paths {}: expected absolute paths",
                    summarize_value(&header.into())
                ))
                .with_value(patch)
            },
        );
    }
    let listed_paths =
        || changes.iter().flat_map(|change| [&change["path"], &change["oldPath"]]).filter_map(Value::as_str);
    // A relative path in `changes` has its own finding, and the patch may only repeat that path.
    for path in list_patch_paths(text).filter(|_| listed_paths().all(is_absolute)) {
        let build_violation = |problem| {
            violation(format!("`patch.text` has the path {}, which {problem}", summarize_value(&path.into())))
                .with_value(patch)
        };
        findings.check_rule(
            &TOOL_DIFF_PATCH_ABSOLUTE_PATHS,
            is_absolute(path.trim_start_matches('"')),
            || build_violation("is not absolute"),
        );
        // Paths that Git has quoted are not unquoted, so they are skipped.
        if is_absolute(path) && !changes.is_empty() {
            findings.check_rule(
                &TOOL_DIFF_PATCH_CONSISTENT,
                listed_paths().any(|listed_path| listed_path == path),
                || build_violation("is not in `changes`"),
            );
        }
    }
}

/// Returns the file paths in the section headers of `patch`. Hunks are skipped, because a removed line can look
/// like a header.
fn list_patch_paths(patch: &str) -> impl Iterator<Item = &str> {
    const HEADERS: [&str; 6] = ["--- ", "+++ ", "rename from ", "rename to ", "copy from ", "copy to "];
    let mut is_header = false;
    let headers = patch.lines().filter(move |line| {
        is_header = line.starts_with("diff --git ") || is_header && !line.starts_with("@@");
        is_header
    });
    let paths = headers.filter_map(|line| HEADERS.iter().find_map(|header| line.strip_prefix(header)));
    paths.filter_map(|path| path.split('\t').next()).filter(|path| *path != "/dev/null")
}
