//! Faults that violate the `session-config-options` page of the specification.

use serde_json::json;

use super::Fault;
use super::edit::{convert_to_internal_error, reject_during_turn, send_method_not_found};
use super::names::{INITIALIZE, SET_OPTION};
use crate::reference::json::{iter_objects_mut, retain_items};
use crate::reference::rpc::INVALID_PARAMS;

const OPTIONS: &str = "configOptions";

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("booleans-for-all", "Lists a boolean option without the client capability")
            .violates(&["config.boolean.needs-capability"])
            .on_client_call(INITIALIZE, |params, _| {
                if let Some(capabilities) = params
                    .get_mut("clientCapabilities")
                    .filter(|value| value.get("session").is_none() && value.is_object())
                {
                    capabilities["session"] = json!({"configOptions": {"boolean": {}}});
                }
            }),
        Fault::new("mode-option-stale", "Does not update the mode option after `session/set_mode`")
            .violates(&["config.modes.in-sync"])
            .on_result(SET_OPTION, |result, context| {
                if context.params()["configId"] != "mode" {
                    for option in iter_objects_mut(result, OPTIONS).filter(|option| option["id"] == "mode") {
                        option["currentValue"] = json!("ask");
                    }
                }
            }),
        Fault::new(
            "no-set-option-method",
            "Lists options, but responds to `session/set_config_option` with -32601",
        )
        .violates(&["config.set.works"])
        .on_client_call(SET_OPTION, send_method_not_found),
        Fault::new("option-snaps-back", "Accepts a change of a boolean option, but keeps it `true`")
            .violates(&["config.set.works"])
            .on_client_call(SET_OPTION, |params, _| {
                if params["value"].is_boolean() {
                    params["value"] = json!(true);
                }
            }),
        Fault::new(
            "set-returns-one-option",
            "Returns only the changed option from `session/set_config_option`",
        )
        .violates(&["config.set.returns-all"])
        .on_result(SET_OPTION, |result, context| {
            retain_items(result, OPTIONS, |option| option["id"] == context.params()["configId"])
        }),
        Fault::new("options-locked-in-turn", "Rejects `session/set_config_option` during a turn")
            .violates(&["config.set.during-turn"])
            .on_client_call(SET_OPTION, reject_during_turn),
        Fault::new("bad-option-internal-error", "Responds to an unknown option or value with -32603")
            .violates(&["config.set.unknown-rejected"])
            .on_error(SET_OPTION, |error, _| convert_to_internal_error(error, INVALID_PARAMS)),
        Fault::new("model-never-changes", "Accepts a model change, but keeps using the initial model")
            .violates(&["config.set.takes-effect"])
            .on_model_request(|body, _| body["model"] = json!("reference-large")),
        Fault::new("update-has-one-option", "Sends only the mode in `config_option_update`")
            .violates(&["config.update.complete"])
            .on_update("config_option_update", |update, _| {
                retain_items(update, OPTIONS, |option| option["id"] == "mode")
            }),
    ]
}
