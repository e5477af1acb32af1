//! Faults in how `session/cancel` and `session/close` affect background commands.

use serde_json::{Value, json};

use crate::reference::faults::names::{CANCEL, SESSION_CLOSE, SESSION_UPDATE};
use crate::reference::faults::{Fault, HookContext};

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("cancel-stops-background", "Stops background commands on `session/cancel`")
            .violates(&["prompt.cancel.spares-background"])
            .with_hooks(track_background_commands)
            .on_client_call(CANCEL, |params, context| {
                for command in get_background_commands(context) {
                    let terminal_id = &command["terminalId"];
                    let target = json!({"sessionId": params["sessionId"], "terminalId": terminal_id});
                    context.inject_request("terminal/cancel", target);
                }
            }),
        Fault::new("close-spares-background", "Keeps background commands running after `session/close`")
            .violates(&["session.close.stops-background"])
            .with_hooks(track_background_commands)
            .on_client_call(SESSION_CLOSE, |_, context| {
                if !get_background_commands(context).is_empty() {
                    *context.session_state_mut("closed") = json!(true);
                    context.send_result(json!({}));
                }
            })
            .on_call(SESSION_UPDATE, |_, context| {
                context.discard_frame_if(context.session_state("closed") == true)
            }),
    ]
}

fn track_background_commands(fault: Fault) -> Fault {
    fault.on_update("state_update", |state, context| {
        *context.session_state_mut("listed") = state["background"].clone()
    })
}

fn get_background_commands(context: &HookContext) -> Vec<Value> {
    context.session_state("listed").as_array().cloned().unwrap_or_default()
}
