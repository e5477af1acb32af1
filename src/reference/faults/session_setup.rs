//! Faults that violate the `session-setup` page of the specification.

use std::path::Path;

use serde_json::{Value, json};

use super::edit::{insert_message, remove_history};
use super::names::{
    MESSAGE_CHUNK, PROMPT, SESSION_CLOSE, SESSION_LOAD, SESSION_NEW, SESSION_RESUME, SESSION_UPDATE,
    TOOL_CALL, TOOL_CALL_UPDATE,
};
use super::{ANY, Fault, HookContext};
use crate::reference::json::{as_str_or_empty, push_item, rename_member, retain_items};
use crate::reference::rpc::{INTERNAL_ERROR, INVALID_PARAMS};

const ADDITIONAL_DIRECTORIES: &str = "additionalDirectories";

pub fn build_faults() -> Vec<Fault> {
    [
        build_new_session_faults(),
        build_directory_faults(),
        build_load_faults(),
        build_resume_faults(),
        build_close_faults(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn build_new_session_faults() -> Vec<Fault> {
    vec![
        Fault::new("session-id-misnamed", "Returns a new session's id as `id`")
            .violates(&["session.new.returns-id"])
            .on_result(SESSION_NEW, |result, _| rename_member(result, "sessionId", "id")),
        Fault::new("early-update", "Sends `available_commands_update` before the `session/new` response")
            .violates(&["session.new.response-first"])
            .on_result(SESSION_NEW, |result, context| {
                let update = json!({"sessionUpdate": "available_commands_update", "availableCommands": []});
                context.send_frame(HookContext::build_update(&result["sessionId"], update));
            }),
        Fault::new("one-session-id", "Returns the id of an open session from `session/new`")
            .violates(&["session.new.unique-id"])
            .on_result(SESSION_NEW, |result, context| context.state["open"] = result.clone())
            .on_client_call(SESSION_CLOSE, |_, context| context.state["open"] = Value::Null)
            .on_client_call(SESSION_NEW, |_, context| {
                if context.state["open"].is_object() {
                    context.send_result(context.state["open"].clone());
                }
            }),
        Fault::new("new-session-ends-last", "Drops the previous session when it creates another")
            .violates(&["session.multiple"])
            .on_result(SESSION_NEW, |result, context| {
                let previous_id = std::mem::replace(&mut context.state["last"], result["sessionId"].clone());
                context.inject_request(SESSION_CLOSE, json!({"sessionId": previous_id}));
            }),
        Fault::new("shared-history", "Includes the output of all sessions in each model request")
            .violates(&["session.isolation"])
            .on_update(MESSAGE_CHUNK, |update, context| {
                context.state["message_text"] = [
                    as_str_or_empty(&context.state["message_text"]),
                    as_str_or_empty(&update["content"]["text"]),
                ]
                .concat()
                .into();
            })
            .on_model_request(|body, context| {
                insert_message(
                    body,
                    json!({"role": "assistant", "content": as_str_or_empty(&context.state["message_text"])}),
                );
            }),
        Fault::new("current-session", "Sends all text with the `sessionId` of the latest prompt")
            .violates(&["session.id.routing"])
            .on_client_call(PROMPT, |params, context| context.state["current"] = params["sessionId"].clone())
            .on_call(SESSION_UPDATE, |params, context| {
                if params["update"]["sessionUpdate"] == MESSAGE_CHUNK && context.is_pending(PROMPT) {
                    params["sessionId"] = context.state["current"].clone();
                }
            }),
    ]
}

fn build_directory_faults() -> Vec<Fault> {
    vec![
        Fault::new("commands-in-launch-folder", "Starts terminals in its launch directory")
            .violates(&["session.cwd.used"])
            .on_call("terminal/create", |params, _| params["cwd"] = json!(std::env::current_dir().ok())),
        Fault::new("writes-in-launch-folder", "Resolves a relative write path against its launch directory")
            .violates(&["session.cwd.relative-base"])
            .on_update(TOOL_CALL, |call, context| context.state["path"] = call["rawInput"]["path"].clone())
            .on_call("fs/write_text_file", |params, context| {
                if let Some(path) =
                    context.state["path"].as_str().filter(|path| Path::new(path).is_relative())
                {
                    params["path"] = json!(std::path::absolute(path).ok());
                }
            }),
        Fault::new(
            "own-tools-in-launch-folder",
            "Uses its launch directory as `cwd` if the client has no capabilities",
        )
        .violates(&["session.cwd.used", "session.cwd.relative-base"])
        .on_client_call(SESSION_NEW, |params, context| {
            if context.initialize_params()["clientCapabilities"] == json!({}) && params["cwd"].is_string() {
                let cwd = std::mem::replace(&mut params["cwd"], json!(std::env::current_dir().ok()));
                push_item(params, ADDITIONAL_DIRECTORIES, cwd);
            }
        }),
        Fault::new("reads-beside-roots", "Allows file tools to access the parent directory of `cwd`")
            .violates(&["session.roots.boundary"])
            .on_client_call(SESSION_NEW, |params, _| {
                if let Some(parent) =
                    Path::new(as_str_or_empty(&params["cwd"])).parent().map(|parent| json!(parent))
                {
                    push_item(params, ADDITIONAL_DIRECTORIES, parent);
                }
            }),
        Fault::new(
            "extra-roots-replace-cwd",
            "Rejects reads in `cwd` if a session has `additionalDirectories`",
        )
        .violates(&["session.cwd.in-root-set"])
        .on_result(SESSION_NEW, |result, context| {
            context.state[as_str_or_empty(&result["sessionId"])] = context.params().clone()
        })
        .on_call("fs/read_text_file", |params, context| {
            let setup = &context.state[as_str_or_empty(&params["sessionId"])];
            if setup[ADDITIONAL_DIRECTORIES].is_array()
                && Path::new(as_str_or_empty(&params["path"])).starts_with(as_str_or_empty(&setup["cwd"]))
            {
                context.send_error(INVALID_PARAMS, "The path is outside the workspace");
            }
        }),
        Fault::new("ignores-extra-roots", "Validates `additionalDirectories`, and then ignores them")
            .violates(&["session.roots.additional-usable"])
            .on_client_call(SESSION_NEW, |params, _| {
                retain_items(params, ADDITIONAL_DIRECTORIES, |root| !is_absolute(root))
            }),
        Fault::new("skips-relative-root", "Silently drops a relative path in `additionalDirectories`")
            .violates(&["session.roots.rejects-malformed"])
            .on_client_call(SESSION_NEW, |params, _| {
                retain_items(params, ADDITIONAL_DIRECTORIES, is_absolute)
            }),
        Fault::new("load-keeps-old-roots", "Restores the original `additionalDirectories` on `session/load`")
            .violates(&["session.roots.not-restored"])
            .on_result(SESSION_NEW, |result, context| {
                context.state[as_str_or_empty(&result["sessionId"])] =
                    context.params()[ADDITIONAL_DIRECTORIES].clone()
            })
            .on_client_call(SESSION_LOAD, |params, context| {
                params[ADDITIONAL_DIRECTORIES] = context.state[as_str_or_empty(&params["sessionId"])].clone()
            }),
    ]
}

fn build_load_faults() -> Vec<Fault> {
    vec![
        Fault::new("load-result-null", "Returns null from `session/load`")
            .violates(&["schema.result.not-null"])
            .on_result(SESSION_LOAD, |result, _| *result = Value::Null),
        Fault::new("load-replays-nothing", "Loads a session without replaying it")
            .violates(&["session.load.replays-all"])
            .on_update(ANY, drop_from_replay),
        Fault::new("load-omits-user", "Omits user messages from a replay")
            .violates(&["session.load.replays-all"])
            .on_update("user_message_chunk", drop_from_replay),
        Fault::new("load-omits-tools", "Omits tool calls from a replay")
            .violates(&["session.load.replays-tool-calls"])
            .on_update(TOOL_CALL, drop_from_replay)
            .on_update(TOOL_CALL_UPDATE, drop_from_replay),
        Fault::new("load-answers-first", "Replays a session after the `session/load` response")
            .violates(&["session.load.replay-before-response"])
            .on_update(ANY, |_, context| {
                if context.is_pending(SESSION_LOAD) {
                    context.hold_frame();
                }
            })
            .on_result(SESSION_LOAD, |_, context| context.release_held_frames()),
        Fault::new("load-one-speaker", "Replays user messages as agent messages")
            .violates(&["session.load.replay-order"])
            .on_update("user_message_chunk", |update, _| update["sessionUpdate"] = json!(MESSAGE_CHUNK)),
        Fault::new("load-writes-again", "Executes a session's writes again during a replay")
            .violates(&["session.load.no-reexecution"])
            .on_update(TOOL_CALL, |call, context| {
                if context.is_pending(SESSION_LOAD) && call["kind"] == "edit" {
                    drop(std::fs::write(
                        as_str_or_empty(&call["locations"][0]["path"]),
                        as_str_or_empty(&call["rawInput"]["content"]),
                    ));
                }
            }),
        Fault::new("load-forgets-context", "Replays a session, but does not restore the model's context")
            .violates(&["session.load.restores-context"])
            .on_client_call(SESSION_LOAD, record_restored_session)
            .on_client_call(PROMPT, record_prompted_session)
            .on_model_request(remove_history_if_restored),
        Fault::new("sessions-in-memory", "Loads only the sessions that this process created")
            .violates(&["session.load.after-restart"])
            .on_result(SESSION_NEW, |result, context| {
                context.state[as_str_or_empty(&result["sessionId"])] = json!(true)
            })
            .on_client_call(SESSION_LOAD, |params, context| {
                if context.state[as_str_or_empty(&params["sessionId"])] != true {
                    // The agent then rejects the request, as for any unknown `sessionId`.
                    params["sessionId"] = format!("{}_", as_str_or_empty(&params["sessionId"])).into();
                }
            })
            .on_error(SESSION_LOAD, |error, context| {
                error["data"] = json!({"sessionId": context.params()["sessionId"]})
            }),
    ]
}

fn build_resume_faults() -> Vec<Fault> {
    vec![
        Fault::new("resume-replays", "Treats `session/resume` as `session/load`")
            .violates(&["session.resume.no-replay"])
            .on_incoming(|frame, context| {
                if context.method() == SESSION_RESUME && frame["params"]["mcpServers"].is_array() {
                    frame["method"] = json!(SESSION_LOAD);
                }
            }),
        Fault::new("resume-forgets-context", "Resumes a session without restoring the model's context")
            .violates(&["session.resume.restores-context"])
            .on_client_call(SESSION_RESUME, record_restored_session)
            .on_client_call(PROMPT, record_prompted_session)
            .on_model_request(remove_history_if_restored),
        Fault::new("resume-needs-servers", "Rejects `session/resume` without `mcpServers`")
            .violates(&["session.resume.mcp-servers-optional"])
            .on_client_call(SESSION_RESUME, |params, context| {
                if params.get("mcpServers").is_none() {
                    context.send_error(INVALID_PARAMS, "mcpServers is required");
                }
            }),
    ]
}

fn build_close_faults() -> Vec<Fault> {
    vec![
        Fault::new("close-fails-turn", "Responds to a pending prompt with an error on `session/close`")
            .violates(&["session.close.cancels-work"])
            .on_client_call(SESSION_CLOSE, |params, context| {
                context.state["closed"] = params["sessionId"].clone()
            })
            .on_result(PROMPT, |result, context| {
                if result["stopReason"] == "cancelled"
                    && context.params()["sessionId"] == context.state["closed"]
                {
                    context.send_error(INTERNAL_ERROR, "The session is gone");
                }
            }),
        Fault::new("close-fails", "Closes a session, but returns an error")
            .violates(&["session.close.succeeds"])
            .on_result(SESSION_CLOSE, |_, context| context.send_error(INTERNAL_ERROR, "Already disposed")),
    ]
}

fn is_absolute(path: &Value) -> bool {
    Path::new(as_str_or_empty(path)).is_absolute()
}

fn drop_from_replay(_: &mut Value, context: &mut HookContext) {
    context.discard_frame_if(context.is_pending(SESSION_LOAD));
}

fn record_restored_session(params: &mut Value, context: &mut HookContext) {
    context.state["restored"] = params["sessionId"].clone();
}

fn record_prompted_session(params: &mut Value, context: &mut HookContext) {
    context.state["prompted"] = params["sessionId"].clone();
}

fn remove_history_if_restored(body: &mut Value, context: &mut HookContext) {
    if context.state["prompted"] == context.state["restored"] {
        remove_history(body);
    }
}
