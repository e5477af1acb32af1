//! Faults that violate the `session-list`, `session-delete` and `session-titles` pages of the specification.

use serde_json::json;

use super::edit::convert_to_internal_error;
use super::names::{SESSION_CLOSE, SESSION_LIST, SESSION_NEW};
use super::{Fault, HookContext};
use crate::reference::json::{as_str_or_empty, iter_objects_mut, remove_member};
use crate::reference::rpc::{INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND};
use crate::reference::text::build_text_block;

const DELETE: &str = "session/delete";
const SET_TITLE: &str = "session/set_title";

pub fn build_faults() -> Vec<Fault> {
    [build_list_faults(), build_delete_faults(), build_title_faults()].into_iter().flatten().collect()
}

fn build_list_faults() -> Vec<Fault> {
    vec![
        Fault::new("list-needs-cwd", "Rejects `session/list` without a `cwd`")
            .violates(&["list.params-optional"])
            .on_client_call(SESSION_LIST, |params, context| {
                if params.get("cwd").is_none() {
                    context.send_error(INVALID_PARAMS, "cwd is required");
                }
            }),
        Fault::new("empty-list-fails", "Returns an error from `session/list` when no session matches")
            .violates(&["list.no-match.empty-array"])
            .on_result(SESSION_LIST, |result, context| {
                if result["sessions"] == json!([]) {
                    context.send_error(INTERNAL_ERROR, "No such project");
                }
            }),
        Fault::new("list-ignores-cwd", "Ignores the `cwd` filter of `session/list`")
            .violates(&["list.filter.cwd"])
            .on_client_call(SESSION_LIST, |params, _| drop(remove_member(params, "cwd"))),
        Fault::new(
            "lists-launch-folder",
            "Defaults the `cwd` filter of `session/list` to its launch directory",
        )
        .violates(&["list.includes-used-session"])
        .on_client_call(SESSION_LIST, |params, _| {
            if params.get("cwd").is_none() {
                params["cwd"] = json!(std::env::current_dir().ok());
            }
        }),
        Fault::new("endless-paging", "Returns the request's `cursor` as `nextCursor` on the last page")
            .violates(&["list.cursor.advances"])
            .on_result(SESSION_LIST, |result, context| {
                if let (None, Some(cursor)) = (result.get("nextCursor"), context.params().get("cursor")) {
                    result["nextCursor"] = cursor.clone();
                }
            }),
        Fault::new("bad-cursor-accepted", "Returns an empty page for an invalid `cursor`")
            .violates(&["list.cursor.invalid-errors"])
            .on_error(SESSION_LIST, |_, context| context.send_result(json!({"sessions": []}))),
        Fault::new("list-replays", "Replays the first message of each open session on `session/list`")
            .violates(&["list.read-only"])
            .on_result(SESSION_NEW, |result, context| {
                context.state[as_str_or_empty(&result["sessionId"])] = json!(true)
            })
            .on_client_call(SESSION_CLOSE, |params, context| {
                context.state[as_str_or_empty(&params["sessionId"])] = json!(false)
            })
            .on_result(SESSION_LIST, |result, context| {
                for entry in iter_objects_mut(result, "sessions") {
                    if context.state[as_str_or_empty(&entry["sessionId"])] == true {
                        let content = build_text_block(as_str_or_empty(&entry["title"]));
                        let update = json!({"sessionUpdate": "user_message_chunk", "content": content});
                        context.send_frame(HookContext::build_update(&entry["sessionId"], update));
                    }
                }
            }),
    ]
}

fn build_delete_faults() -> Vec<Fault> {
    vec![
        Fault::new("delete-fails", "Responds to `session/delete` with an error")
            .violates(&["delete.succeeds"])
            .on_client_call(DELETE, |_, context| {
                context.send_error(INTERNAL_ERROR, "The session is not open")
            }),
        Fault::new("delete-does-nothing", "Returns success for `session/delete`, but keeps the session")
            .violates(&["delete.removes-from-list"])
            .on_client_call(DELETE, |_, context| context.send_result(json!({}))),
        Fault::new("second-delete-fails", "Returns an error when a session is deleted again")
            .violates(&["delete.idempotent"])
            .on_client_call(DELETE, |params, context| {
                if context.increment_counter(as_str_or_empty(&params["sessionId"])) > 1 {
                    context.send_error(NOT_FOUND, "Session not found");
                }
            }),
    ]
}

fn build_title_faults() -> Vec<Fault> {
    vec![
        Fault::new("title-not-stored", "Returns the client's title, but lists a different one")
            .violates(&["title.set.returns-stored"])
            .on_result(SESSION_LIST, |result, _| {
                for entry in iter_objects_mut(result, "sessions") {
                    entry["title"] = json!("Untitled");
                }
            }),
        Fault::new("title-needs-open-session", "Rejects `session/set_title` for a closed session")
            .violates(&["title.set.inactive-session"])
            .on_client_call(SESSION_CLOSE, |params, context| {
                context.state["closed"] = params["sessionId"].clone()
            })
            .on_client_call(SET_TITLE, |params, context| {
                if params["sessionId"] == context.state["closed"] {
                    context.send_error(NOT_FOUND, "Session not found");
                }
            }),
        Fault::new(
            "title-unknown-session-internal-error",
            "Responds to `session/set_title` for an unknown session with -32603",
        )
        .violates(&["title.set.unknown-session"])
        .on_error(SET_TITLE, |error, _| convert_to_internal_error(error, NOT_FOUND)),
        Fault::new("empty-title-accepted", "Accepts an empty title")
            .violates(&["title.set.empty-rejected"])
            .on_client_call(SET_TITLE, |params, context| {
                if params["title"] == "" {
                    context.send_result(json!({"title": ""}));
                }
            }),
        Fault::new("title-regenerated", "Overwrites the title with a generated one after every turn")
            .violates(&["title.set.not-overwritten"])
            .on_update("session_info_update", |update, context| {
                if !context.is_pending(SET_TITLE) {
                    update["title"] = json!("A friendly chat");
                }
            }),
    ]
}
