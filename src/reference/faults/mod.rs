//! Fault injection for the reference agent: protocol violations, and legal variations that resemble them.
//!
//! A [`Fault`] is middleware between the agent and its transport; the agent's code is independent of it. Its
//! hooks modify the part of a frame that they receive, and use the [`HookContext`] for all other effects:
//!
//! ```
//! # use acp_conform::reference::Fault;
//! Fault::new("thoughts-twice", "Sends each thought twice")
//!     .violates(&["prompt.output.in-order"])
//!     .on_update("agent_thought_chunk", |update, context| context.send_update(update.clone()));
//! ```
//!
//! Faults are declared in one file per page of the specification, each listed in `SECTIONS`.

mod context;
mod edit;
mod fault;
mod names;
pub(super) mod relay;
mod state;

mod authentication;
mod cancellation;
mod compaction;
mod config_options;
mod content;
mod control;
mod elicitation;
mod errors;
mod extensibility;
mod file_system;
mod initialization;
mod json_rpc;
mod legal;
mod mcp;
mod modes;
mod permissions;
mod plans;
mod prompt_turn;
mod session_list;
mod session_setup;
mod slash_commands;
mod subagents;
mod system_prompt;
mod terminals;
mod tool_calls;
mod transports;
mod v2;

use std::sync::LazyLock;

pub use self::context::HookContext;
pub(super) use self::context::TransportCommand;
pub use self::fault::{ANY, Fault};

const SECTIONS: &[fn() -> Vec<Fault>] = &[
    transports::build_faults,
    json_rpc::build_faults,
    errors::build_faults,
    initialization::build_faults,
    authentication::build_faults,
    session_setup::build_faults,
    mcp::build_faults,
    session_list::build_faults,
    system_prompt::build_faults,
    prompt_turn::build_faults,
    cancellation::build_faults,
    content::build_faults,
    tool_calls::build_faults,
    permissions::build_faults,
    file_system::build_faults,
    terminals::build_faults,
    plans::build_faults,
    modes::build_faults,
    config_options::build_faults,
    slash_commands::build_faults,
    elicitation::build_faults,
    compaction::build_faults,
    subagents::build_faults,
    extensibility::build_faults,
    legal::build_faults,
    v2::build_faults,
    control::build_faults,
];

/// Returns every fault and legal variation, in the order of the specification.
pub fn list_faults() -> impl Iterator<Item = &'static Fault> {
    static ALL: LazyLock<Vec<Fault>> =
        LazyLock::new(|| SECTIONS.iter().flat_map(|build_faults| build_faults()).collect());
    ALL.iter()
}

/// Returns the fault named `name`.
pub fn find_fault(name: &str) -> Option<&'static Fault> {
    list_faults().find(|fault| fault.name == name)
}
