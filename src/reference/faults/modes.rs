//! Faults that violate the `session-modes` page of the specification.

use serde_json::{Value, json};

use super::edit::{reject_during_turn, send_method_not_found};
use super::names::PROMPT;
use super::{Fault, HookContext};
use crate::reference::rpc::INVALID_PARAMS;

const SET_MODE: &str = "session/set_mode";

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("no-set-mode-method", "Lists modes, but responds to `session/set_mode` with -32601")
            .violates(&["mode.set.works"])
            .on_client_call(SET_MODE, send_method_not_found),
        Fault::new("mode-locked-in-turn", "Rejects `session/set_mode` during a turn")
            .violates(&["mode.set.during-turn"])
            .on_client_call(SET_MODE, reject_during_turn),
        Fault::new("any-mode-accepted", "Accepts an unknown `modeId`")
            .violates(&["mode.set.unknown-rejected"])
            .on_error(SET_MODE, |error, context| {
                if error["code"] == INVALID_PARAMS {
                    context.send_result(json!({}));
                }
            }),
        Fault::new("mode-update-misnamed", "Sends `modeId` instead of `currentModeId` in a mode update")
            .violates(&["mode.update.shape"])
            .on_result(SET_MODE, |_, context| {
                context.send_update(
                    json!({"sessionUpdate": "current_mode_update", "modeId": context.params()["modeId"]}),
                );
            }),
        Fault::new("mode-update-inner-name", "Reports a `currentModeId` that is not an available mode")
            .violates(&["mode.update.known-mode"])
            .on_result(SET_MODE, |_, context| {
                context
                    .send_update(json!({"sessionUpdate": "current_mode_update", "currentModeId": "default"}));
            }),
        Fault::new("silent-mode-change", "Exits plan mode without sending an update")
            .violates(&["mode.update.on-own-change"])
            .on_update("current_mode_update", drop_during_turn)
            .on_update("config_option_update", drop_during_turn),
    ]
}

fn drop_during_turn(_: &mut Value, context: &mut HookContext) {
    context.discard_frame_if(context.is_pending(PROMPT));
}
