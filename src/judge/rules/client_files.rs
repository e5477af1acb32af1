//! How the client reads and writes files for the agent.

use foldhash::HashMap;

use super::*;

/// The maximum size of file content that the checks store.
const MAX_STORED_BYTES: usize = 256 << 10;

rules! {
    party Client;
    when "the agent reads a file of up to 256 KiB in full and then a non-empty part of it, with no other file call, tool call or prompt between" in V1 {
        /// A read starts at `line`, and returns at most `limit` lines.
        Should CLIENT_FS_READ_RANGE "client.fs.read.range" at "file-system#reading-files"
            why "The model receives the wrong lines, or an entire large file."
            fix "Skip to `line`, which is 1-based, and stop after `limit` lines.";
    }
    when "a read shows that a file is missing and the next file call writes it successfully, with no tool call or prompt between" in V1 {
        /// Writing to a file that does not exist creates it.
        Must CLIENT_FS_WRITE_CREATES "client.fs.write.creates" at "file-system#writing-files"
            why "The agent cannot create files."
            fix "Create the file.";
    }
    when "the next file call after a write of up to 256 KiB reads the written or the previous text in full, with no tool call or prompt between" in V1 {
        /// A write that succeeds changes what a read returns.
        Should CLIENT_FS_WRITE_STORES "client.fs.write.stores" at "file-system#writing-files"
            why "The agent's edit is lost, or its next one undoes it."
            fix "Respond only after the buffer or the file contains the new text.";
    }
    when "the client responds to a file call for an absolute path outside the session's roots, other than by saying that the file is missing" in V1 {
        /// File methods are confined to the session's roots.
        Should CLIENT_FS_ROOTS_ENFORCED "client.fs.roots.enforced" at "rfds/additional-directories"
            why "A prompt injection can access any of the user's files. A recording does not show symlinks or user approval."
            fix "Reject a path outside `cwd` and `additionalDirectories`, or ask the user.";
    }
}

/// The last observed content of an entire file.
#[derive(PartialEq)]
enum FileContent {
    Missing,
    Known(String),
}

#[derive(Default)]
pub(super) struct Checks {
    /// Each session's `cwd`, followed by its additional directories.
    roots: HashMap<String, Vec<String>>,
    /// The last file access. Reset when a tool may have modified the file without a client request.
    last_access: Option<FileAccess>,
    /// The directory of the last non-empty file that was read. Reset together with `last_access`.
    last_read_directory: Option<String>,
}

struct FileAccess {
    path: String,
    text: FileContent,
    /// For a write, its sequence number and the previous content.
    write: Option<(Seq, Option<FileContent>)>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, _: &ConnectionState, findings: &mut Findings) {
        match (frame.from, frame.method) {
            (Agent, method::SESSION_NEW | method::SESSION_LOAD | method::SESSION_RESUME) => {
                let Some(id) =
                    frame.result().and_then(|result| result["sessionId"].as_str().or(frame.session))
                else {
                    return;
                };
                let roots = [&frame.params["cwd"]]
                    .into_iter()
                    .chain(get_items(&frame.params["additionalDirectories"]));
                self.roots
                    .insert(id.to_owned(), roots.filter_map(Value::as_str).map(str::to_owned).collect());
            }
            (Client, method::SESSION_CLOSE | method::SESSION_DELETE) => {
                _ = frame.session.map(|id| self.roots.remove(id))
            }
            (Client, method::FS_READ_TEXT_FILE | method::FS_WRITE_TEXT_FILE)
                if frame.kind == MessageKind::Response =>
            {
                let path = frame.params["path"].as_str().filter(|path| is_absolute(path));
                if let Some(path) = path {
                    self.check_file_response(path, frame, findings);
                }
            }
            (Agent, method::TERMINAL_CREATE) | (Client, method::SESSION_PROMPT) => {
                self.last_access = None;
                self.last_read_directory = None;
            }
            _ if frame.match_update("tool_call").is_some() => {
                self.last_access = None;
                self.last_read_directory = None;
            }
            _ => {}
        }
    }
}

impl Checks {
    fn check_file_response(&mut self, path: &str, frame: &Frame, findings: &mut Findings) {
        let roots = frame.session.and_then(|id| self.roots.get(id)).map_or(&[][..], Vec::as_slice);
        let components = normalize_components(path);
        if !roots.is_empty()
            && !is_not_found_error(frame)
            && roots
                .iter()
                .all(|root| is_absolute(root) && !components.starts_with(&normalize_components(root)))
        {
            findings.check_rule(&CLIENT_FS_ROOTS_ENFORCED, frame.result().is_none(), || {
                format!(
                    "`{}` succeeded for {}, which is outside the session's roots",
                    frame.method,
                    summarize_value(&frame.params["path"])
                )
            });
        }
        // The specification does not say whether a write creates parent directories, so check only a write into an
        // existing one.
        let is_in_cwd = roots
            .first()
            .zip(components.split_last())
            .is_some_and(|(cwd, (_, parent))| normalize_components(cwd) == parent);
        let directory = path.rsplit_once(['/', '\\']).map(|(directory, _)| directory);
        let last_access = self.last_access.take().filter(|last_access| last_access.path == path);
        let build_access = |text, write| FileAccess { path: path.to_owned(), text, write };
        if frame.method == method::FS_WRITE_TEXT_FILE {
            let previous_text = last_access.map(|last_access| last_access.text);
            check_write(
                frame,
                previous_text.as_ref(),
                is_in_cwd && self.last_read_directory.as_deref() == directory,
                findings,
            );
            let text = frame.result().and_then(|_| parse_content(&frame.params["content"]));
            self.last_access = text.map(|text| build_access(text, Some((frame.seq, previous_text))));
            return;
        }
        let content = frame.message["result"]["content"].as_str();
        if content.is_some_and(|text| !text.is_empty()) {
            self.last_read_directory = directory.map(str::to_owned);
        }
        let line = frame.params["line"].as_u64().unwrap_or(1);
        let limit = frame.params["limit"].as_u64();
        if let Some(partial_text) = content.filter(|_| line > 1 || limit.is_some()) {
            // An editor may reformat on save, so only a read result shows the actual content.
            let full_text = last_access
                .as_ref()
                .filter(|last_access| last_access.write.is_none())
                .map(|last_access| &last_access.text);
            check_range(partial_text, line, limit, full_text, findings);
            self.last_access = last_access;
        } else if let Some(text) = check_read_response(frame, findings) {
            if let Some(last_access) = &last_access {
                check_read_after_write(frame, &text, last_access, findings);
            }
            self.last_access = Some(build_access(text, None));
        }
    }
}

fn parse_content(content: &Value) -> Option<FileContent> {
    content
        .as_str()
        .filter(|text| text.len() <= MAX_STORED_BYTES)
        .map(|text| FileContent::Known(text.to_owned()))
}

/// Whether the error's code or text indicates that the file does not exist.
fn is_not_found_error(frame: &Frame) -> bool {
    let error_text = frame.error().map(|error| error.to_string().to_lowercase()).unwrap_or_default();
    let patterns = ["enoent", "no such file", "file not found", "nosuchfile", "filenotfound"];
    !error_text.contains("session") && frame.error_code() == Some(error_code::RESOURCE_NOT_FOUND)
        || patterns.iter().any(|pattern| error_text.contains(pattern))
}

fn check_write(
    frame: &Frame,
    previous_text: Option<&FileContent>,
    directory_exists: bool,
    findings: &mut Findings,
) {
    if frame.result().is_some() && previous_text == Some(&FileContent::Missing) {
        findings.record_pass(&CLIENT_FS_WRITE_CREATES);
    } else if directory_exists
        && is_not_found_error(frame)
        && frame.error_code() == Some(error_code::RESOURCE_NOT_FOUND)
    {
        findings.record_violation(
            &CLIENT_FS_WRITE_CREATES,
            violation("`fs/write_text_file` failed with -32002: expected it to create the file")
                .with_pointer("/error/code"),
        );
    }
}

/// Returns the file content that a read response reports, and checks the error code for a missing file.
fn check_read_response(frame: &Frame, findings: &mut Findings) -> Option<FileContent> {
    if !is_not_found_error(frame) {
        return parse_content(&frame.message["result"]["content"]);
    }
    findings.check_rule(
        &CLIENT_ERROR_NOT_FOUND,
        frame.error_code() == Some(error_code::RESOURCE_NOT_FOUND),
        || {
            let code = summarize_value(&frame.message["error"]["code"]);
            violation(format!("`fs/read_text_file` failed with {code} for a missing file: expected -32002"))
                .with_pointer("/error/code")
        },
    );
    Some(FileContent::Missing)
}

fn check_range(
    partial_text: &str,
    line: u64,
    limit: Option<u64>,
    full_text: Option<&FileContent>,
    findings: &mut Findings,
) {
    let line_count = partial_text.lines().count();
    if let Some(limit) = limit.filter(|&limit| limit > 0 && line_count as u64 > limit) {
        return findings.record_violation(
            &CLIENT_FS_READ_RANGE,
            format!("`fs/read_text_file` returned {line_count} lines, but `limit` is {limit}"),
        );
    }
    let Some(FileContent::Known(full_text)) = full_text.filter(|_| line_count > 0) else { return };
    let starts_at = |start_line: u64| {
        full_text
            .lines()
            .skip(start_line.saturating_sub(1) as usize)
            .take(line_count)
            .eq(partial_text.lines())
    };
    // Text that matches none of these start lines may result from a user edit.
    if let Some(start_line) =
        [line, 1, line.saturating_add(1)].into_iter().find(|start_line| starts_at(*start_line))
    {
        findings.check_rule(&CLIENT_FS_READ_RANGE, start_line == line, || {
            format!("`fs/read_text_file` returned text from line {start_line}, but `line` is {line}")
        });
    }
}

/// Checks a read that follows a write. An editor may reformat on save, so only the previous content proves a failed
/// write.
fn check_read_after_write(
    frame: &Frame,
    text: &FileContent,
    last_access: &FileAccess,
    findings: &mut Findings,
) {
    let FileAccess { text: written, write: Some((seq, previous_text)), .. } = last_access else { return };
    if frame.request().is_none_or(|read| read.seq < *seq) {
        return;
    }
    let error_message = match (text, previous_text, written) {
        _ if text == written => None,
        _ if *text == FileContent::Missing || Some(text) == previous_text.as_ref() => {
            Some("the file is unchanged after a successful `fs/write_text_file`")
        }
        (FileContent::Known(text), Some(FileContent::Known(old)), FileContent::Known(new))
            if text.strip_prefix(old) == Some(new) =>
        {
            Some("`fs/write_text_file` appended `content` to the file instead of replacing its text")
        }
        _ => return,
    };
    findings.record_result(
        &CLIENT_FS_WRITE_STORES,
        error_message.map(|message| violation(message).with_earlier_frame(*seq)),
    );
}

/// Splits `path` into components and resolves `.` and `..`. Lowercases them, because the file system may be
/// case-insensitive.
fn normalize_components(path: &str) -> Vec<String> {
    let mut components = Vec::new();
    for component in path.split(['/', '\\']) {
        match component {
            "" | "." => {}
            ".." => _ = components.pop(),
            name => components.push(name.to_lowercase()),
        }
    }
    components
}
