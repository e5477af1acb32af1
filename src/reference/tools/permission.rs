//! Decides whether a tool call with side effects may run. Only a selected `allow_*` option grants a
//! permission request.

use serde_json::{Value, json};

use super::call::{ToolCall, ToolError};
use crate::reference::session::{Mode, convert_fields_to_v2};

struct PermissionOption {
    /// The option's `kind`, also used as its `optionId`.
    kind: &'static str,
    name: &'static str,
    is_allowed: bool,
    is_cached: bool,
}

const PERMISSION_OPTIONS: [PermissionOption; 4] = [
    PermissionOption { kind: "allow_once", name: "Allow", is_allowed: true, is_cached: false },
    PermissionOption { kind: "allow_always", name: "Always allow", is_allowed: true, is_cached: true },
    PermissionOption { kind: "reject_once", name: "Reject", is_allowed: false, is_cached: false },
    PermissionOption { kind: "reject_always", name: "Always reject", is_allowed: false, is_cached: true },
];

/// The subject of a permission request.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    Call,
    /// A file change, with its diff.
    Change(&'a Value),
    Command(&'a str),
}

/// Returns `Ok` if the session's mode or the user allows `call`.
pub async fn check_permission(call: &ToolCall<'_>, subject: Subject<'_>) -> Result<(), ToolError> {
    let is_allowed = match call.turn.session.settings().mode {
        Mode::Plan => return Err("Nothing may be changed in plan mode.".into()),
        Mode::Ask => request_permission(call, subject).await?,
        Mode::Code => true,
    };
    if call.turn.cancel.is_cancelled() {
        return Err("Cancelled".into());
    }
    if is_allowed { Ok(()) } else { Err("The user did not allow this.".into()) }
}

async fn request_permission(call: &ToolCall<'_>, subject: Subject<'_>) -> Result<bool, ToolError> {
    let decisions = &call.turn.session.permission_cache;
    let cache_key = format!("{} {}", call.name, call.input);
    if let Some(&is_allowed) = decisions.lock().get(&cache_key) {
        return Ok(is_allowed);
    }

    let outcome = &call
        .turn
        .request_user_input("session/request_permission", build_permission_params(call, subject))
        .await?["outcome"];
    if outcome["outcome"] == "cancelled" && !call.turn.capabilities().is_v2 {
        // A v1 editor returns `cancelled` only when it cancels the turn, and `session/cancel` may arrive
        // later.
        call.turn.cancel.cancel();
    }

    let is_selected =
        |choice: &&PermissionOption| outcome["outcome"] == "selected" && outcome["optionId"] == choice.kind;
    let Some(choice) = PERMISSION_OPTIONS.iter().find(is_selected) else { return Ok(false) };
    if choice.is_cached {
        decisions.lock().insert(cache_key, choice.is_allowed);
    }
    Ok(choice.is_allowed)
}

fn build_permission_params(call: &ToolCall<'_>, subject: Subject<'_>) -> Value {
    let mut tool_call = call.initial_fields();
    if let Subject::Change(diff) = subject {
        tool_call["content"] = json!([diff]);
    }
    let options = PERMISSION_OPTIONS
        .map(|PermissionOption { kind, name, .. }| json!({"optionId": kind, "name": name, "kind": kind}));
    if !call.turn.capabilities().is_v2 {
        return json!({"toolCall": tool_call, "options": options});
    }
    convert_fields_to_v2(&mut tool_call);
    let subject = match subject {
        Subject::Command(command) => {
            let cwd = call.turn.session.workspace().cwd;
            json!({"type": "command", "command": command, "cwd": cwd, "toolCallId": call.id})
        }
        _ => json!({"type": "tool_call", "toolCall": tool_call}),
    };
    json!({
        "title": tool_call["title"],
        "description": "\"Always\" covers this very call, until the session is closed.",
        "subject": subject,
        "options": options,
    })
}
