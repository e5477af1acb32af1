//! The built-in scenarios: one file for each page of the specification.

mod authentication;
mod background;
mod cancellation;
mod compaction;
mod config_options;
mod content;
mod control;
mod editors;
mod elicitation;
mod errors;
mod extensibility;
mod file_system;
mod fuzz;
mod idempotency;
mod initialization;
mod insertion;
mod json_rpc;
mod mcp;
mod model_failures;
mod modes;
mod negotiation;
mod permissions;
mod plans;
mod prompt_turn;
mod relative_file;
mod remote;
mod security;
mod session_list;
mod session_restore;
mod session_setup;
mod slash_commands;
mod subagents;
mod system_prompt;
mod terminals;
mod tool_calls;
mod transports;

use acp_conform::scenario::{Profile, Scenario};

/// Every built-in scenario, in the order of reports.
pub fn all() -> Vec<Scenario> {
    [
        initialization::list_scenarios(),
        negotiation::list_scenarios(),
        authentication::list_scenarios(),
        transports::list_scenarios(),
        json_rpc::list_scenarios(),
        errors::list_scenarios(),
        extensibility::list_scenarios(),
        session_setup::list_scenarios(),
        session_restore::list_scenarios(),
        session_list::list_scenarios(),
        system_prompt::list_scenarios(),
        mcp::list_scenarios(),
        prompt_turn::list_scenarios(),
        insertion::list_scenarios(),
        idempotency::list_scenarios(),
        background::list_scenarios(),
        model_failures::list_scenarios(),
        cancellation::list_scenarios(),
        content::list_scenarios(),
        tool_calls::list_scenarios(),
        permissions::list_scenarios(),
        file_system::list_scenarios(),
        terminals::list_scenarios(),
        plans::list_scenarios(),
        modes::list_scenarios(),
        config_options::list_scenarios(),
        slash_commands::list_scenarios(),
        elicitation::list_scenarios(),
        compaction::list_scenarios(),
        subagents::list_scenarios(),
        security::list_scenarios(),
        fuzz::list_scenarios(),
        remote::list_scenarios(),
        control::list_scenarios(),
    ]
    .concat()
}

/// The scenarios of a run: the tasks of the emulated `editor`, or [`all`] if it is `None`.
pub fn select_for_editor(editor: Option<Profile>) -> Vec<Scenario> {
    editor.map_or_else(all, editors::list_scenarios)
}
