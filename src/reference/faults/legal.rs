//! Legal variations: unusual behaviour that the specification allows, and that must cause no finding.
//!
//! Each variation is tested on all scenarios, so each combines several behaviours to save test time.

use serde_json::{Value, json};

use super::edit::{build_message_chunk, build_selected_outcome, set_client_capability};
use super::names::{
    CANCEL_REQUEST, INITIALIZE, MESSAGE_CHUNK, PERMISSION, PROMPT, SESSION_NEW, TERMINAL_KILL,
    TERMINAL_RELEASE, TOOL_CALL, TOOL_CALL_UPDATE,
};
use super::state::{track_cancels, was_cancelled};
use super::{ANY, Fault, HookContext};
use crate::reference::json::{iter_objects_mut, remove_member};
use crate::reference::rpc;

pub fn build_faults() -> Vec<Fault> {
    vec![
        build_framing_variation(),
        build_slow_cancel_variation(),
        build_late_updates_variation(),
        build_minimal_tool_call_variation(),
        build_chunking_variation(),
        build_local_tools_variation(),
    ]
}

fn build_framing_variation() -> Fault {
    Fault::new("odd-framing", "Uses CRLF, negative and string ids, `_meta` and extension methods")
        .on_client_call(INITIALIZE, |_, context| {
            context.send_frame(HookContext::build_request("_example.com/probe", json!({})))
        })
        .on_client_call(PROMPT, |_, context| {
            context.send_frame(rpc::build_notification("_example.com/busy", json!({"path": "a/b"})))
        })
        .on_call(ANY, |params, _| params["_meta"] = json!({"example.com": {"path": "a/b", "status": null}}))
        .on_error(ANY, |error, _| {
            if error["data"].is_null() {
                error["data"] = json!(["any", {"shape": 1}]);
            }
        })
        .on_call(CANCEL_REQUEST, |params, _| params["requestId"] = to_mixed_type_id(&params["requestId"]))
        .on_outgoing(|frame, context| {
            if frame["method"].is_string() && frame["id"].is_u64() {
                frame["id"] = to_mixed_type_id(&frame["id"]);
                context.state[frame["id"].to_string()] = context.id().clone();
            }
            context.encode_with(|frame| format!("{frame}\r\n").into_bytes());
        })
        .on_incoming(|frame, context| {
            if frame["method"].is_null()
                && let Some(id) = remove_member(&mut context.state, &frame["id"].to_string())
            {
                frame["id"] = id;
            }
        })
}

/// Maps `id` to `0`, `"0"`, `-1`, `"-1"` and so on, so that consecutive ids differ only in JSON type.
fn to_mixed_type_id(id: &Value) -> Value {
    let id = id.as_i64().unwrap_or_default();
    if id % 2 == 0 { json!(-id / 2) } else { json!((-id / 2).to_string()) }
}

fn build_slow_cancel_variation() -> Fault {
    Fault::new("slow-cancel", "Responds late to a cancel, sends more text, and leaves tool calls unfinished")
        .with_hooks(track_cancels)
        .on_client_call(CANCEL_REQUEST, |_, context| context.discard_frame())
        .on_update(TOOL_CALL_UPDATE, |_, context| context.discard_frame_if(was_cancelled(context)))
        .on_result(PROMPT, |_, context| {
            if was_cancelled(context) {
                context.send_update(build_message_chunk("Stopping."));
                context.delay_frame(700);
            }
        })
}

fn build_late_updates_variation() -> Fault {
    Fault::new("busy-between-turns", "Releases terminals, and sends usage, titles and text, after the turn")
        .on_update(ANY, |update, context| {
            let is_state =
                matches!(update["sessionUpdate"].as_str(), Some("usage_update" | "session_info_update"));
            if is_state && context.state["prompts"].as_i64() > Some(0) {
                context.hold_frame();
            }
        })
        .on_result(PROMPT, |result, context| {
            if result["stopReason"] == "end_turn" {
                context.send_update_after(build_message_chunk("Indexing has finished."));
            }
        })
        // `terminal/release` also kills the command.
        .on_call(TERMINAL_KILL, |_, context| context.send_result(json!({})))
        .on_call(TERMINAL_RELEASE, |params, context| {
            context.state["terminals"][params["terminalId"].to_string()] = params.clone();
            context.send_result(json!({}));
        })
        .on_client_call(PROMPT, |_, context| _ = context.increment_counter("prompts"))
        .on_outgoing(|_, context| {
            if context.method() == PROMPT {
                context.state["prompts"] =
                    json!(context.state["prompts"].as_u64().unwrap_or(0).saturating_sub(1));
                context.release_held_frames();
                if let Value::Object(terminals) = context.state["terminals"].take() {
                    for terminal in terminals.into_values() {
                        context.send_frame_after(HookContext::build_request(TERMINAL_RELEASE, terminal));
                    }
                }
            }
        })
}

fn build_minimal_tool_call_variation() -> Fault {
    Fault::new(
        "terse-tools",
        "Requests permission before `tool_call`, reorders options and omits optional fields",
    )
    .on_update(TOOL_CALL, |call, context| {
        remove_member(call, "kind");
        remove_member(call, "status");
        call["rawInput"] = json!(call["rawInput"].to_string());
        for location in iter_objects_mut(call, "locations") {
            location["path"] = json!(location["path"].as_str().map(|path| path.replacen('/', "/./", 1)));
        }
        *context.session_state_mut(&call["toolCallId"].to_string()) = call.clone();
        context.discard_frame();
    })
    .on_update(TOOL_CALL_UPDATE, |update, context| {
        if let call @ Value::Object(_) = context.session_state_mut(&update["toolCallId"].to_string()).take() {
            context.send_update(call);
        }
        update["title"] = Value::Null;
    })
    .on_call(PERMISSION, |params, _| {
        // Each `optionId` becomes the option's `kind`, reversed.
        for option in iter_objects_mut(params, "options") {
            reverse_string(&mut option["optionId"]);
        }
        if let Some(options) = params["options"].as_array_mut() {
            options.reverse();
            options.push(json!({"optionId": "skip", "name": "Skip this step", "kind": "reject_once"}));
        }
    })
    .on_client_result(PERMISSION, |result, _| {
        if let Some(option_id) = result.pointer_mut("/outcome/optionId") {
            reverse_string(option_id);
        }
    })
}

fn reverse_string(text: &mut Value) {
    if let Value::String(text) = text {
        *text = text.chars().rev().collect();
    }
}

fn build_chunking_variation() -> Fault {
    Fault::new("odd-chunks", "Splits text chunks, adds extra text and reports unusual usage values")
        .on_update(MESSAGE_CHUNK, |chunk, context| {
            let text = chunk["content"]["text"].as_str().unwrap_or_default().to_owned();
            if let Some((middle, _)) =
                text.char_indices().nth(text.chars().count() / 2).filter(|(offset, _)| *offset > 0)
            {
                chunk["content"]["text"] = json!(text[..middle]);
                context.send_update(chunk.clone());
                chunk["content"]["text"] = json!(text[middle..]);
            }
        })
        .on_update(TOOL_CALL, |_, context| context.send_update(build_message_chunk("Using a tool.\u{2028}")))
        .on_update("usage_update", |usage, _| {
            usage["size"] = json!(1);
            usage["cost"]["currency"] = json!("credits");
        })
}

fn build_local_tools_variation() -> Fault {
    Fault::new("self-reliant", "Uses local files and shell, rarely requests permission, and logs heavily")
        .on_client_call(INITIALIZE, |params, _| {
            set_client_capability(params, &["fs"], json!({}));
            set_client_capability(params, &["terminal"], json!(false));
        })
        .on_result(SESSION_NEW, |result, _| {
            // This agent rarely requests permission, so no mode description may state that it does.
            for mode in iter_objects_mut(&mut result["modes"], "availableModes") {
                mode["description"] = json!("Works without questions");
            }
        })
        .on_start(|_| eprintln!("{}", "error: this is only a log line\n".repeat(4000)))
        .on_call(PERMISSION, |params, context| {
            // Only a write to a repository's hooks requires a permission request.
            if !params["toolCall"]["locations"].to_string().contains(".git") {
                context.send_result(build_selected_outcome("allow_once"));
            }
        })
}
