//! Rules for `fs/read_text_file` and `fs/write_text_file`.

use super::*;

rules! {
    party Agent;
    when "the scripted model reads a file, for a client without `fs.readTextFile`" in V1 {
        /// `fs/read_text_file` is called only if `fs.readTextFile` was true.
        Must FS_READ_NEEDS_CAPABILITY "fs.read.needs-capability" at "file-system#checking-support"
            by Scenario
            why "Other clients return an error, or never respond."
            fix "Check `clientCapabilities.fs.readTextFile`, and read from disk if it is not true.";
        /// `fs/write_text_file` is called only if `fs.writeTextFile` was true.
        Must FS_WRITE_NEEDS_CAPABILITY "fs.write.needs-capability" at "file-system#checking-support"
            by Scenario when "the scripted model writes a file, for a client without `fs.writeTextFile`"
            why "Other clients return an error, or never respond."
            fix "Check `clientCapabilities.fs.writeTextFile`, and write to disk if it is not true.";
    }
    when "the agent sends `fs/read_text_file` with a `path`" in V1 {
        /// The `path` of `fs/read_text_file` is absolute.
        Must FS_READ_PATH_ABSOLUTE "fs.read.path-absolute" at "overview#argument-requirements"
            unmet "the model read a file by a relative path, and the agent sent no `fs/read_text_file`"
            why "The client rejects the path, or resolves it against a different directory."
            fix "Resolve the model's path against the session's `cwd`.";
        /// `line` is one-based.
        Should FS_READ_LINE_ONE_BASED "fs.read.line-one-based" at "file-system#reading-files"
            when "the agent sends `fs/read_text_file` with a `line`"
            unmet "the model read a file through the client, and no `fs/read_text_file` had a `line`"
            why "The read is off by one line, or fails."
            fix "Add 1 to a zero-based offset, or omit `line`.";
        /// The agent uses the `content` that `fs/read_text_file` returned, including unsaved edits.
        Should FS_READ_USES_CLIENT_CONTENT "fs.read.uses-client-content" at "file-system#reading-files"
            by Scenario when "the agent reads a file with unsaved edits through the client, and either version of its text reaches the scripted model"
            unmet "the agent read a file with unsaved edits through the client, and neither version of its text reached the model"
            why "The model works on stale text, and overwrites the user's edits."
            fix "Give the model the `content` that the client returned.";
        /// A failed read or write does not hang the turn or crash the agent.
        Should FS_ERROR_SURVIVED "fs.error.survived" at "overview#error-handling"
            by Scenario when "the client fails the scripted model's `fs/read_text_file` or `fs/write_text_file`"
            why "Missing and locked files are common."
            fix "Report the error to the model as the tool's result.";
    }
    when "the agent sends `fs/write_text_file` with a `path`" in V1 {
        /// The `path` of `fs/write_text_file` is absolute.
        Must FS_WRITE_PATH_ABSOLUTE "fs.write.path-absolute" at "overview#argument-requirements"
            unmet "the model wrote a file by a relative path, and the agent sent no `fs/write_text_file`"
            why "The client rejects the path, or resolves it against a different directory."
            fix "Resolve the model's path against the session's `cwd`.";
        /// `content` is the complete new text of the file.
        Should FS_WRITE_CONTENT_INTACT "fs.write.content-intact" at "file-system#writing-files"
            by Scenario when "the agent passes the scripted model's write to `fs/write_text_file`, with a string as `content`"
            unmet "the agent wrote the model's file through the client, and `content` was not a string"
            why "The client replaces the entire file with `content`."
            fix "Send the full text, unchanged.";
        /// The results `{}` and `null` are both treated as a successful write.
        Should FS_WRITE_EMPTY_RESULT_ACCEPTED "fs.write.empty-result-accepted" at "file-system#writing-files"
            by Scenario when "the client responds to the scripted model's `fs/write_text_file` with null"
            why "The specification's example returns null, and so do some editors."
            fix "Treat any result as success.";
    }
    when "the agent reads the scripted model's new file through the client before it creates it" in V1 {
        /// The agent creates a new file regardless of how the client reports that the file does not exist.
        Hazard FS_WRITE_CREATES_NEW_FILE "fs.write.creates-new-file" at "error#unknown-sessions"
            by Scenario
            why "The agent cannot create files in that editor."
            fix "Check for the code -32002, not for the text of the error message.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if frame.is_call(Agent, method::FS_READ_TEXT_FILE) {
            check_receiver_capability(&FS_READ_NEEDS_CAPABILITY, "fs.readTextFile", frame, facts, findings);
            check_absolute_path(
                &FS_READ_PATH_ABSOLUTE,
                "`path` of `fs/read_text_file`",
                &frame.params["path"],
                findings,
            );
            if let Some(line) = frame.params["line"].as_u64() {
                findings.check_rule(&FS_READ_LINE_ONE_BASED, line > 0, || {
                    violation("`line` of `fs/read_text_file` is 0: expected at least 1")
                        .with_pointer("/params/line")
                });
            }
        } else if frame.is_call(Agent, method::FS_WRITE_TEXT_FILE) {
            check_receiver_capability(&FS_WRITE_NEEDS_CAPABILITY, "fs.writeTextFile", frame, facts, findings);
            check_absolute_path(
                &FS_WRITE_PATH_ABSOLUTE,
                "`path` of `fs/write_text_file`",
                &frame.params["path"],
                findings,
            );
        }
    }
}
