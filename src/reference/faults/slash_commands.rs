//! Faults that violate the `slash-commands` page of the specification.

use serde_json::Value;

use super::Fault;
use super::names::PROMPT;
use crate::reference::json::{as_str_or_empty, iter_objects_mut, remove_member};
use crate::reference::rpc::{INTERNAL_ERROR, INVALID_PARAMS};

const COMMANDS_UPDATE: &str = "available_commands_update";
const COMMANDS: &str = "availableCommands";

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("commands-undescribed", "Lists its commands without descriptions")
            .violates(&["command.shape"])
            .on_update(COMMANDS_UPDATE, |update, _| {
                for command in iter_objects_mut(update, COMMANDS) {
                    remove_member(command, "description");
                }
            }),
        Fault::new("commands-with-slash", "Lists its commands with their leading slash")
            .violates(&["command.name.bare"])
            .on_update(COMMANDS_UPDATE, |update, _| {
                for command in iter_objects_mut(update, COMMANDS) {
                    command["name"] = format!("/{}", as_str_or_empty(&command["name"])).into();
                }
            }),
        Fault::new("commands-fail", "Lists commands, but returns an error for each")
            .violates(&["command.runs-as-prompt"])
            .on_client_call(PROMPT, |params, context| {
                if is_command(params) {
                    context.send_error(INTERNAL_ERROR, "Commands need a terminal");
                }
            }),
        Fault::new("command-must-be-alone", "Rejects a command that is followed by other content blocks")
            .violates(&["command.with-other-content"])
            .on_client_call(PROMPT, |params, context| {
                if is_command(params) && params["prompt"].get(1).is_some() {
                    context.send_error(INVALID_PARAMS, "A command takes no attachments");
                }
            }),
    ]
}

fn is_command(params: &Value) -> bool {
    as_str_or_empty(&params["prompt"][0]["text"]).starts_with('/')
}
