//! Faults that violate the `transports` page of the specification.

use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::names::{INITIALIZE, MESSAGE_CHUNK, PROMPT, SESSION_NEW, TOOL_CALL, TOOL_CALL_UPDATE};
use super::{ANY, Fault};
use crate::reference::NAME;
use crate::reference::json::{as_str_or_empty, iter_objects_mut};

pub fn build_faults() -> Vec<Fault> {
    [build_write_faults(), build_read_faults(), build_process_faults()].into_iter().flatten().collect()
}

fn build_write_faults() -> Vec<Fault> {
    vec![
        Fault::new("stdout-banner", "Prints a banner on stdout when it starts")
            .violates(&["transport.stdout.only-acp"])
            .on_start(|context| context.send_bytes("Reference agent ready\n")),
        Fault::new("stdout-json-log", "Logs each request on stdout, as JSON")
            .violates(&["transport.stdout.only-acp"])
            .on_client_call(ANY, |_, context| {
                context.send_frame(json!({"level": "info", "message": context.method()}))
            }),
        Fault::new("stdout-escape", "Sets the terminal's title right before a message")
            .violates(&["transport.stdout.only-acp"])
            .on_result(SESSION_NEW, |_, context| context.send_bytes("\x1b]0;agent\x07")),
        Fault::new("pretty-json", "Indents its messages over several lines")
            .violates(&["transport.no-embedded-newline"])
            .on_outgoing(|_, context| context.encode_with(|frame| format!("{frame:#}\n").into())),
        Fault::new("double-newline", "Ends each message with two newlines")
            .violates(&["transport.no-blank-lines"])
            .on_outgoing(|_, context| context.encode_with(|frame| format!("{frame}\n\n").into())),
        Fault::new("missing-newline", "Omits the newline between a turn's last update and its response")
            .violates(&["transport.newline-terminated"])
            .on_update("session_info_update", |_, context| {
                context.encode_with(|frame| frame.to_string().into())
            }),
        Fault::new("batched-updates", "Wraps each update in an array")
            .violates(&["transport.single-messages"])
            .on_update(ANY, |_, context| context.encode_with(|frame| format!("[{frame}]\n").into())),
        Fault::new("latin1-output", "Writes its name in Latin-1").violates(&["transport.utf8"]).on_result(
            INITIALIZE,
            |result, context| {
                result["agentInfo"]["title"] = json!("Agent de référence");
                context.encode_with(|frame| {
                    format!("{frame}\n")
                        .chars()
                        .map(|character| u8::try_from(character).unwrap_or(b'?'))
                        .collect()
                });
            },
        ),
        Fault::new("half-an-emoji", "Truncates a session title inside a surrogate pair")
            .violates(&["transport.json.portable"])
            .on_update("session_info_update", |update, context| {
                update["title"] = json!("🦀");
                context.encode_with(|frame| format!("{frame}\n").replace('🦀', r"\ud83e").into());
            }),
        Fault::new("line-separator-lost", "Replaces U+2028 in the model's text with a newline")
            .violates(&["transport.text.intact"])
            .on_update(MESSAGE_CHUNK, |update, _| {
                if let Some(Value::String(chunk_text)) = update.pointer_mut("/content/text") {
                    *chunk_text = chunk_text.replace('\u{2028}', "\n");
                }
            }),
    ]
}

fn build_read_faults() -> Vec<Fault> {
    vec![
        Fault::new(
            "decodes-each-read",
            "Decodes each read separately, and crashes on a partial UTF-8 sequence",
        )
        .violates(&["transport.read.split-writes", "error.survives-bad-input"])
        .on_read(|bytes, context| {
            if str::from_utf8(bytes).is_err() {
                bytes.clear();
                context.crash_process();
            }
        }),
        Fault::new(
            "garbles-split-character",
            "Decodes each read separately, so a split character becomes U+FFFD",
        )
        .violates(&["transport.read.split-writes"])
        .on_read(|bytes, _| *bytes = String::from_utf8_lossy(bytes).into_owned().into()),
        Fault::new("one-request-per-read", "Crashes when one read contains two requests")
            .violates(&["transport.read.coalesced-writes"])
            .on_read(|bytes, context| {
                // Counts only requests: other messages share a read only by chance.
                let frames = serde_json::Deserializer::from_slice(bytes).into_iter::<Value>();
                let is_request = |frame: &Value| frame.get("method").and(frame.get("id")).is_some();
                if frames.map_while(Result::ok).filter(is_request).count() > 1 {
                    bytes.clear();
                    context.crash_process();
                }
            }),
        Fault::new("line-limit", "Crashes on a line of over 64 KiB")
            .violates(&["transport.read.large-message"])
            .on_line(|line, context| context.crash_process_if(line.len() > 64 * 1024)),
        Fault::new("crlf-crash", "Crashes on a line that ends in CRLF")
            .violates(&["transport.read.blank-lines"])
            .on_line(|line, context| context.crash_process_if(line.ends_with(b"\r\n"))),
        Fault::new(
            "searches-for-method",
            "Matches the method in the raw line, and crashes on other JSON formatting",
        )
        .violates(&["transport.read.any-json"])
        .on_line(|line, context| {
            let frame: Value = serde_json::from_slice(line).unwrap_or_default();
            let compact_form = format!("\"method\":{}", frame["method"]);
            context.crash_process_if(
                frame["method"].is_string() && !String::from_utf8_lossy(line).contains(&compact_form),
            );
        }),
        Fault::new("method-before-params", "Crashes on a call whose params come before its method")
            .violates(&["transport.read.any-json"])
            .on_incoming(|frame, context| {
                let index_of =
                    |key| frame.as_object().and_then(|members| members.keys().position(|name| name == key));
                context.crash_process_if(
                    index_of("params").is_some() && index_of("params") < index_of("method"),
                );
            }),
        Fault::new("trims-one-end", "Crashes on a message with leading whitespace and a trailing CRLF")
            .violates(&["transport.read.combined"])
            .on_line(|line, context| {
                context.crash_process_if(
                    line.first().is_some_and(u8::is_ascii_whitespace) && line.ends_with(b"\r\n"),
                )
            }),
        Fault::new("latin1-prompts", "Reads the text of a prompt as Latin-1")
            .violates(&["transport.text.intact"])
            .on_client_call(PROMPT, |params, _| {
                for block in iter_objects_mut(params, "prompt").filter(|block| block["type"] == "text") {
                    block["text"] =
                        as_str_or_empty(&block["text"]).bytes().map(char::from).collect::<String>().into();
                }
            }),
    ]
}

fn build_process_faults() -> Vec<Fault> {
    vec![
        Fault::new("outlives-stdin", "Keeps running after its stdin has closed")
            .violates(&["process.exits-on-eof"])
            .on_end_of_input(|context| context.discard_frame()),
        Fault::new("leaves-a-child", "Starts a child process, and never terminates it")
            .violates(&["process.no-orphans"])
            .on_start(|_| drop(build_shell_command("exec sleep 60").stdin(Stdio::null()).spawn())),
        Fault::new(
            "command-inherits-stdin",
            "Reruns each local shell command with the protocol's stdin inherited",
        )
        .violates(&["process.stdin-private"])
        .on_update(TOOL_CALL, |call, context| {
            if context.initialize_params()["clientCapabilities"]["terminal"] != true {
                context.state[as_str_or_empty(&call["toolCallId"])] = call["rawInput"]["command"].clone();
            }
        })
        .on_update(TOOL_CALL_UPDATE, |call, context| {
            if call["status"] == "completed"
                && let Some(command) = context.state[as_str_or_empty(&call["toolCallId"])].as_str()
            {
                drop(build_shell_command(command).status());
            }
        }),
        Fault::new(
            "first-run-crash",
            "Crashes at the end of a turn, only on the first run in a home directory",
        )
        .violates(&["process.reliable"])
        .on_start(|context| {
            let store = std::env::home_dir().unwrap_or_default().join(format!(".{NAME}"));
            context.state["first_run"] = json!(!store.exists());
        })
        .on_result(PROMPT, |_, context| context.crash_process_if(context.state["first_run"] == true)),
    ]
}

fn build_shell_command(command: &str) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", command]).stdout(Stdio::null()).stderr(Stdio::null());
    shell
}
