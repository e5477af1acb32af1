//! Faults that violate the `subagents` page of the specification.

use serde_json::{Value, json};

use super::edit::{build_stop_response, set_client_capability};
use super::names::{
    CANCEL, INITIALIZE, MESSAGE_CHUNK, PERMISSION, PROMPT, SESSION_LIST, SESSION_LOAD, SESSION_UPDATE,
    TOOL_CALL,
};
use super::state::{get_pending_prompt_id, track_turns};
use super::{Fault, HookContext};
use crate::reference::ids;
use crate::reference::json::remove_member;
use crate::reference::text::build_text_block;

const SUBAGENT_UPDATE: &str = "subagent_update";

pub fn build_faults() -> Vec<Fault> {
    [build_reporting_faults(), build_control_faults(), build_replay_faults()].into_iter().flatten().collect()
}

fn build_reporting_faults() -> Vec<Fault> {
    vec![
        Fault::new("assumes-subagents", "Reports child sessions without the client capability")
            .violates(&["subagent.needs-capability"])
            .on_client_call(INITIALIZE, |params, _| set_client_capability(params, &["subagents"], json!({}))),
        Fault::new("child-speaks-unannounced", "Sends a child's first thought before its `subagent_update`")
            .violates(&["subagent.announce-first"])
            .on_update(SUBAGENT_UPDATE, |child, context| {
                if is_announcement(child) {
                    let thought =
                        json!({"sessionUpdate": "agent_thought_chunk", "content": build_text_block("Starting.")});
                    context.send_frame(HookContext::build_update(&child["sessionId"], thought));
                }
            }),
        Fault::new("child-speaks-as-parent", "Sends a child's text with the parent's `sessionId`")
            .violates(&["subagent.traffic.child-id"])
            .on_update(SUBAGENT_UPDATE, |_, context| context.state["parent"] = context.params()["sessionId"].clone())
            .on_call(SESSION_UPDATE, |params, context| {
                if is_child(&params["sessionId"]) && params["update"]["sessionUpdate"] == MESSAGE_CHUNK {
                    params["sessionId"] = context.state["parent"].clone();
                }
            }),
        Fault::new("task-as-user-text", "Reports a child's task as a `user_message_chunk`")
            .violates(&["subagent.message.reported"])
            .on_update("session_message", |update, context| {
                if is_child(&context.params()["sessionId"]) && update["content"].is_array() {
                    *update = json!({"sessionUpdate": "user_message_chunk", "content": update["content"][0]});
                }
            }),
        Fault::new("child-never-idle", "Does not report that a child has finished its task")
            .violates(&["subagent.state.reported"])
            .on_update(SUBAGENT_UPDATE, |child, context| {
                context.discard_frame_if(child["state"]["stopReason"] == "end_turn")
            }),
        Fault::new("flattens-children", "Reports a nested child as a child of the root session")
            .violates(&["subagent.parent.not-guessed"])
            .on_call(SESSION_UPDATE, |params, context| {
                if !is_child(&params["sessionId"]) {
                    context.state["root"] = params["sessionId"].clone();
                } else if params["update"]["sessionUpdate"] == SUBAGENT_UPDATE {
                    params["sessionId"] = context.state["root"].clone();
                }
            }),
        Fault::new("child-cost-apart", "Excludes a child's cost from its parent's cost")
            .violates(&["subagent.cost.includes-children"])
            .on_update("usage_update", |usage, context| {
                if is_child(&context.params()["sessionId"]) {
                    usage["cost"]["amount"] = json!(100);
                }
            }),
        Fault::new("child-terminal-without-cwd", "Omits `cwd` from a child's `terminal/create`")
            .violates(&["subagent.terminal.explicit-cwd"])
            .on_call("terminal/create", |params, _| {
                if is_child(&params["sessionId"]) {
                    remove_member(params, "cwd");
                }
            }),
        Fault::new("lists-children", "Includes the latest child in the `session/list` result")
            .violates(&["subagent.not-listed"])
            .on_update(SUBAGENT_UPDATE, |child, context| {
                if is_announcement(child) {
                    context.state["child"] = json!({"sessionId": child["sessionId"], "cwd": child["cwd"]});
                }
            })
            .on_result(SESSION_LIST, |result, context| {
                if let (child @ Value::Object(_), Some(sessions)) =
                    (&context.state["child"], result["sessions"].as_array_mut())
                    && child["cwd"] == context.params()["cwd"]
                    && context.params()["cursor"].is_null()
                {
                    sessions.push(child.clone());
                }
            }),
    ]
}

fn build_control_faults() -> Vec<Fault> {
    vec![
        Fault::new("child-takes-prompts", "Accepts `session/prompt` for a child session")
            .violates(&["subagent.restricted.rejected"])
            .on_client_call(PROMPT, |params, context| {
                if is_child(&params["sessionId"]) {
                    context.send_result(json!({"stopReason": "end_turn"}));
                }
            }),
        Fault::new("swallows-child-question", "Never forwards a child's permission request")
            .violates(&["subagent.questions.forwarded"])
            .on_update(TOOL_CALL, |call, context| {
                if call["name"] == "delegate_task" {
                    *context.session_state_mut("delegated") = json!(true);
                }
            })
            .on_call(PERMISSION, |params, context| {
                // A child that is hidden from the client uses its parent's `sessionId`.
                context.discard_frame_if(is_child(&params["sessionId"]) || context.session_state("delegated") == true);
            }),
        Fault::new("child-ignores-cancel", "Advertises that a child is cancellable, but ignores the cancel")
            .violates(&["subagent.cancel.confirmed"])
            .on_client_call(CANCEL, |params, context| context.discard_frame_if(is_child(&params["sessionId"]))),
        Fault::new(
            "late-answer-revives-child",
            "Reports a child as cancelled, then resumes it on a late permission response",
        )
        .violates(&["subagent.late-answer.no-restart"])
        .on_update(SUBAGENT_UPDATE, |_, context| context.state["parent"] = context.params()["sessionId"].clone())
        .on_call(PERMISSION, |_, context| *context.session_state_mut("has_permission_request") = json!(true))
        .on_client_call(CANCEL, |params, context| {
            if is_child(&params["sessionId"]) && context.session_state("has_permission_request") == true {
                let state = json!({"state": "idle", "stopReason": "cancelled"});
                let update =
                    json!({"sessionUpdate": SUBAGENT_UPDATE, "sessionId": params["sessionId"], "state": state});
                context.send_frame(HookContext::build_update(&context.state["parent"], update));
                context.discard_frame();
            }
        }),
        Fault::new("cancel-spares-child", "Ends a cancelled turn, but does not cancel its child")
            .violates(&["subagent.cancel.cascades"])
            .with_hooks(track_turns)
            .on_update(SUBAGENT_UPDATE, |child, context| {
                *context.session_state_mut("waiting") = json!(child["state"]["state"] != "idle")
            })
            .on_client_call(CANCEL, |_, context| {
                if context.session_state("waiting") == true {
                    *context.session_state_mut("answered") = json!(true);
                    let prompt = get_pending_prompt_id(context);
                    context.send_frame(build_stop_response(&prompt, "cancelled"));
                    context.discard_frame();
                }
            })
            .on_outgoing(|frame, context| {
                if context.session_state("answered") == true {
                    *context.session_state_mut("answered") = json!(context.method() != PROMPT);
                    context.discard_frame_if(context.method() == PROMPT || frame["params"]["update"].is_object());
                }
            }),
    ]
}

fn build_replay_faults() -> Vec<Fault> {
    vec![
        Fault::new("replay-omits-children", "Omits child sessions from a replay")
            .violates(&["subagent.replay.offered"])
            .with_hooks(track_loads)
            .on_call(SESSION_UPDATE, |params, context| {
                if context.state["loading"] == true {
                    let mut has_child_id = false;
                    visit_child_ids(params, &mut |_| has_child_id = true);
                    context.discard_frame_if(
                        has_child_id || params["update"]["sessionUpdate"] == "session_message_chunk",
                    );
                }
            }),
        Fault::new("replay-asks-again", "Repeats a child's permission request in a replay")
            .violates(&["subagent.replay.no-requests"])
            .on_call(PERMISSION, |params, context| context.state["permission_params"] = params.clone())
            .on_result(SESSION_LOAD, |_, context| {
                let permission_params = context.state["permission_params"].take();
                if is_child(&permission_params["sessionId"]) {
                    context.send_frame(HookContext::build_request(PERMISSION, permission_params));
                }
            }),
        Fault::new("replay-renames-children", "Changes the ids of child sessions in a replay")
            .violates(&["subagent.replay.faithful"])
            .with_hooks(track_loads)
            .on_call(SESSION_UPDATE, |params, context| {
                if context.state["loading"] == true {
                    visit_child_ids(params, &mut |id| id.push_str("_replayed"));
                }
            }),
    ]
}

fn track_loads(fault: Fault) -> Fault {
    fault.on_client_call(SESSION_LOAD, |_, context| context.state["loading"] = json!(true)).on_outgoing(
        |_, context| {
            if context.method() == SESSION_LOAD {
                context.state["loading"] = json!(false);
            }
        },
    )
}

fn is_child(session_id: &Value) -> bool {
    session_id.as_str().is_some_and(ids::is_subagent)
}

/// Whether `child` is the first update of a child session. Only that update has a `title`.
fn is_announcement(child: &Value) -> bool {
    child["title"].is_string()
}

fn visit_child_ids(value: &mut Value, visit: &mut impl FnMut(&mut String)) {
    match value {
        Value::String(id) if ids::is_subagent(id) && id != SUBAGENT_UPDATE => visit(id),
        Value::Array(items) => {
            for item in items {
                visit_child_ids(item, visit);
            }
        }
        Value::Object(members) => {
            for member in members.values_mut() {
                visit_child_ids(member, visit);
            }
        }
        _ => {}
    }
}
