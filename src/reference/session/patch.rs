//! Builds a version 2 diff from a file's old and new text: one `changes` entry, and a patch in Git format.

use std::time::Duration;

use serde_json::{Value, json};
use similar::TextDiff;

/// When this timeout elapses, the diff algorithm returns a correct but non-minimal patch.
const DIFF_TIMEOUT: Duration = Duration::from_millis(500);

/// Builds the `diff` content item for `path`. `old` is `None` if the file is being created.
pub fn build_diff(path: &str, old: Option<&str>, new: &str) -> Value {
    let change = json!({
        "operation": if old.is_some() { "modify" } else { "add" },
        "path": path,
        "fileType": "text",
    });
    let mut diff = json!({"type": "diff", "changes": [change]});
    if old != Some(new) {
        diff["patch"] = json!({"format": "git_patch", "text": format_git_patch(path, old, new)});
    }
    diff
}

fn format_git_patch(path: &str, old: Option<&str>, new: &str) -> String {
    let name = quote_path(path);
    // Git appends a tab to a file name that contains a space, to delimit it in the `---` and `+++` headers.
    let label = if name.contains(' ') { format!("{name}\t") } else { name.clone() };
    let (mode, old_label) =
        if old.is_some() { ("", &*label) } else { ("new file mode 100644\n", "/dev/null") };
    let lines = TextDiff::configure().timeout(DIFF_TIMEOUT).diff_lines(old.unwrap_or_default(), new);
    format!("diff --git {name} {name}\n{mode}{}", lines.unified_diff().header(old_label, &label))
}

/// Quotes `path` as Git does: as a C string literal if any byte needs escaping, and otherwise unchanged.
fn quote_path(path: &str) -> String {
    let escape = |byte: u8| match byte {
        b'"' | b'\\' | b'\t' | b'\n' | b'\r' => byte.escape_ascii().to_string(),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    let escaped: String = path.bytes().map(escape).collect();
    if escaped == path { escaped } else { format!("\"{escaped}\"") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patch_matches_git_format_with_absolute_paths() {
        assert_eq!(
            format_git_patch("/w/a b", None, "one\n"),
            "diff --git /w/a b /w/a b\nnew file mode 100644\n--- /dev/null\n+++ /w/a b\t\n@@ -0,0 +1 @@\n+one\n"
        );
        let name = r#""/w/\303\251\"""#;
        assert_eq!(
            format_git_patch("/w/é\"", Some("one\n"), "two"),
            format!(
                "diff --git {name} {name}\n--- {name}\n+++ {name}\n\
                 @@ -1 +1 @@\n-one\n+two\n\\ No newline at end of file\n"
            )
        );
    }
}
