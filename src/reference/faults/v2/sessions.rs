//! Faults in creating, changing, replaying, closing and deleting a session.

use serde_json::{Value, json};

use super::fail_queued_prompt;
use crate::reference::faults::edit::{replace_stop_reason, send_method_not_found};
use crate::reference::faults::names::{
    PROMPT, SESSION_CLOSE, SESSION_LIST, SESSION_NEW, SESSION_RESUME, SET_OPTION, USER_MESSAGE,
};
use crate::reference::faults::{ANY, Fault, HookContext};
use crate::reference::json::{as_str_or_empty, retain_items};
use crate::reference::rpc::{INTERNAL_ERROR, INVALID_PARAMS};

pub fn build_faults() -> Vec<Fault> {
    [build_lifecycle_faults(), build_replay_faults(), build_close_faults()].into_iter().flatten().collect()
}

fn build_lifecycle_faults() -> Vec<Fault> {
    vec![
        Fault::new("new-needs-servers", "Rejects `session/new` without `mcpServers`")
            .violates(&["session.new.mcp-servers-optional"])
            .on_client_call(SESSION_NEW, |params, context| {
                if params["mcpServers"].is_null() {
                    context.send_error(INVALID_PARAMS, "mcpServers is required");
                }
            }),
        Fault::new(
            "unannounced-option-change",
            "Sends `config_option_update` only for changes that the client requested",
        )
        .violates(&["config.update.on-change"])
        .on_update("config_option_update", |_, context| {
            context.discard_frame_if(!context.is_pending(SET_OPTION))
        }),
        Fault::new(
            "options-cannot-be-set",
            "Lists options, but does not implement `session/set_config_option`",
        )
        .violates(&["config.set.supported"])
        .on_client_call(SET_OPTION, send_method_not_found),
        Fault::new("resume-keeps-old-servers", "Restores the original `mcpServers` on `session/resume`")
            .violates(&["mcp.not-restored"])
            .on_result(SESSION_NEW, |result, context| {
                context.state[as_str_or_empty(&result["sessionId"])] = context.params()["mcpServers"].clone()
            })
            .on_client_call(SESSION_RESUME, |params, context| {
                if params["mcpServers"][0].is_null() {
                    params["mcpServers"] = context.state[as_str_or_empty(&params["sessionId"])].clone();
                }
            }),
        Fault::new("delete-only-hides", "Keeps a deleted session, which can then be resumed")
            .violates(&["delete.then-not-found"])
            .on_client_call("session/delete", |params, context| {
                context.state[as_str_or_empty(&params["sessionId"])] = json!("hidden");
                context.inject_request(SESSION_CLOSE, params.clone());
                context.send_result(json!({}));
            })
            .on_result(SESSION_LIST, |result, context| {
                let is_shown =
                    |session: &Value| context.state[as_str_or_empty(&session["sessionId"])].is_null();
                retain_items(result, "sessions", is_shown);
            }),
    ]
}

fn build_replay_faults() -> Vec<Fault> {
    vec![
        Fault::new("replay-renames-prompts", "Changes the ids of user messages in a replay")
            .violates(&["session.replay.user-ids-stable"])
            .on_update(ANY, |update, context| rename_in_replay(USER_MESSAGE, update, context)),
        Fault::new("replay-renames-answers", "Changes the ids of agent messages in a replay")
            .violates(&["session.replay.agent-ids-stable"])
            .on_update(ANY, |update, context| rename_in_replay("agent_message", update, context)),
        Fault::new(
            "replay-omits-prompts",
            "Omits user messages from a replay, but keeps them in the model's context",
        )
        .violates(&["session.load.replays-all"])
        .on_update(USER_MESSAGE, |_, context| context.discard_frame_if(context.is_pending(SESSION_RESUME))),
        Fault::new("replay-after-marker", "Sends its messages only after `replay_complete` and the response")
            .violates(&["session.load.replay-before-response"])
            .on_update(ANY, |update, context| {
                if context.is_pending(SESSION_RESUME) && update["messageId"].is_string() {
                    context.hold_frame();
                }
            })
            .on_result(SESSION_RESUME, |_, context| context.release_held_frames()),
        Fault::new("always-replays", "Replays a session on `session/resume` without `replayFrom`")
            .violates(&["session.resume.no-replay"])
            .on_client_call(SESSION_RESUME, |params, context| {
                *context.session_state_mut("is_unrequested") = json!(params["replayFrom"].is_null());
                if params["replayFrom"].is_null() {
                    params["replayFrom"] = json!({"type": "start"});
                }
            })
            .on_update("replay_complete", |_, context| {
                context.discard_frame_if(context.session_state("is_unrequested") == true)
            }),
    ]
}

fn build_close_faults() -> Vec<Fault> {
    vec![
        Fault::new("second-close-fails", "Returns an error from `session/close` for a closed session")
            .violates(&["session.close.unknown"])
            .on_client_call(SESSION_RESUME, |_, context| *context.session_state_mut("closed") = Value::Null)
            .on_result(SESSION_CLOSE, |_, context| {
                if std::mem::replace(context.session_state_mut("closed"), json!(true)) == true {
                    context.send_error(INTERNAL_ERROR, "Already disposed");
                }
            }),
        Fault::new("close-ends-turn", "Reports `end_turn` for a turn that `session/close` stopped")
            .violates(&["session.close.cancels-work"])
            .with_hooks(track_closes)
            .on_state("idle", |idle, context| {
                if is_closing(context) {
                    replace_stop_reason(idle, "cancelled", "end_turn");
                }
            }),
        Fault::new(
            "close-answers-first",
            "Reports a stopped turn's `idle` after the `session/close` response",
        )
        .violates(&["session.close.idle-before-response"])
        .with_hooks(track_closes)
        .on_state("idle", |_, context| {
            if is_closing(context) {
                context.hold_frame();
            }
        })
        .on_result(SESSION_CLOSE, |_, context| context.release_held_frames()),
        Fault::new("close-fails-held-prompt", "Responds to a queued prompt with -32603 on `session/close`")
            .violates(&["session.close.pending-prompts"])
            .with_hooks(track_closes)
            .on_error(PROMPT, |error, context| {
                if is_closing(context) {
                    fail_queued_prompt(error, context);
                }
            }),
    ]
}

fn rename_in_replay(kind: &str, update: &mut Value, context: &mut HookContext) {
    if context.is_pending(SESSION_RESUME) && as_str_or_empty(&update["sessionUpdate"]).starts_with(kind) {
        update["messageId"] = json!(format!("{}_again", as_str_or_empty(&update["messageId"])));
    }
}

fn track_closes(fault: Fault) -> Fault {
    fault
        .on_client_call(SESSION_CLOSE, |_, context| *context.session_state_mut("closing") = json!(true))
        .on_client_call(SESSION_RESUME, |_, context| *context.session_state_mut("closing") = json!(false))
}

fn is_closing(context: &HookContext) -> bool {
    context.session_state("closing") == true
}
