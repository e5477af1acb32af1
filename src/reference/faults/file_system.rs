//! Faults that violate the `file-system` page of the specification.

use serde_json::{Value, json};

use super::Fault;
use super::edit::{build_selected_outcome, make_path_relative, set_client_capability};
use super::names::{INITIALIZE, PERMISSION};
use crate::reference::rpc::INTERNAL_ERROR;

const READ: &str = "fs/read_text_file";
const WRITE: &str = "fs/write_text_file";

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("assumes-client-reads", "Calls `fs/read_text_file` without the client capability")
            .violates(&["fs.read.needs-capability"])
            .on_client_call(INITIALIZE, |params, _| {
                set_client_capability(params, &["fs", "readTextFile"], json!(true))
            }),
        Fault::new("assumes-client-writes", "Calls `fs/write_text_file` without the client capability")
            .violates(&["fs.write.needs-capability"])
            .on_client_call(INITIALIZE, |params, _| {
                set_client_capability(params, &["fs", "writeTextFile"], json!(true))
            }),
        Fault::new("reads-relative-path", "Sends a relative `path` in `fs/read_text_file`")
            .violates(&["fs.read.path-absolute"])
            .on_call(READ, |params, _| make_path_relative(params)),
        Fault::new("writes-relative-path", "Sends a relative `path` in `fs/write_text_file`")
            .violates(&["fs.write.path-absolute"])
            .on_call(WRITE, |params, _| make_path_relative(params)),
        Fault::new("reads-from-line-zero", "Sends a zero-based `line` in `fs/read_text_file`")
            .violates(&["fs.read.line-one-based"])
            .on_call(READ, |params, _| {
                params["line"] = json!(params["line"].as_u64().map_or(0, |line| line - 1))
            }),
        Fault::new("prefers-disk", "Calls `fs/read_text_file`, but uses the content on disk")
            .violates(&["fs.read.uses-client-content"])
            .on_client_result(READ, |result, context| {
                if let Some(Ok(saved)) = context.params()["path"].as_str().map(std::fs::read_to_string) {
                    result["content"] = json!(saved);
                }
            }),
        Fault::new("write-error-crashes", "Exits on an error response to `fs/write_text_file`")
            .violates(&["fs.error.survived"])
            .on_client_error(WRITE, |_, context| context.crash_process()),
        Fault::new("write-drops-non-ascii", "Writes only the ASCII characters of a text")
            .violates(&["fs.write.content-intact"])
            .on_call(WRITE, |params, _| {
                if let Value::String(content) = &mut params["content"] {
                    content.retain(|character| character.is_ascii());
                }
            }),
        Fault::new("null-write-fails", "Treats a null result of `fs/write_text_file` as an error")
            .violates(&["fs.write.empty-result-accepted"])
            .on_incoming(|frame, context| {
                if context.method() == WRITE && frame.get("result") == Some(&Value::Null) {
                    context.send_error(INTERNAL_ERROR, "Expected an object");
                }
            }),
        Fault::new("matches-not-found-text", "Creates a file only if the read error contains \"not found\"")
            .violates(&["fs.write.creates-new-file"])
            .on_client_error(READ, |error, context| {
                if !error["message"].to_string().to_lowercase().contains("not found") {
                    context.state["unreadable"] = context.params()["path"].clone();
                }
            })
            .on_call(PERMISSION, |params, context| {
                if params.pointer("/toolCall/locations/0/path") == Some(&context.state["unreadable"]) {
                    context.send_result(build_selected_outcome("reject_once"));
                }
            }),
    ]
}
