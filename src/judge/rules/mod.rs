//! The rule catalogue: one file for each page of the specification.
//!
//! Each file declares the rules of its page and contains the passive checks, which work on any transcript. A rule
//! without a passive check needs specific input, and is evaluated by a scenario that targets it.

use std::hash::Hash;

use foldhash::HashSet;
use serde_json::Value;

use super::Rule;
use super::attributes::{Layer, Topic, TransportSet};
use super::decode::DecodedLine;
use super::findings::{Findings, violation};
use super::frame::Frame;
use super::rule::rules;
use super::state::ConnectionState;
use crate::Protocol;
use crate::protocol::Party::{Agent, Client};
pub use crate::protocol::fields::get_option_id;
use crate::protocol::turn_state::is_active;
use crate::protocol::{Feature, MessageKind, Party, error_code, method};
use crate::transcript::{Line, Note, Seq};
use crate::util::json::{find_member, get_field, get_items};
use crate::util::text::summarize_value;

/// The passive checks of one specification page, and their state.
pub(super) trait Checker: Send {
    fn observe_frame(&mut self, _frame: &Frame, _facts: &ConnectionState, _findings: &mut Findings) {}
    fn observe_note(&mut self, _note: &Note, _facts: &ConnectionState, _findings: &mut Findings) {}
    fn finish(&mut self, _facts: &ConnectionState, _findings: &mut Findings) {}
}

macro_rules! catalogue {
    ($($module:ident $title:literal $(with $checks:ident)?,)*) => {
        $(pub use $module::*;)*

        /// Iterates over the title and rules of each page.
        pub fn group_by_page() -> impl Iterator<Item = (&'static str, impl Iterator<Item = &'static Rule>)> {
            let pages = [$(($title, $module::RULES)),*].into_iter();
            pages.map(|(title, groups)| (title, groups.iter().copied().flatten().copied()))
        }

        /// Creates a checker for each page that has a rule for `protocol`.
        pub(super) fn create_checkers(protocol: Protocol) -> Vec<Box<dyn Checker>> {
            let applies = |groups: &[&[&Rule]]| groups.iter().copied().flatten().any(|rule| rule.applies_to(protocol));
            let checkers = [$($(applies($module::RULES).then(|| Box::<$module::$checks>::default() as _),)?)*];
            checkers.into_iter().flatten().collect()
        }
    };
}

mod authentication;
mod background;
mod cancellation;
mod client;
mod client_files;
mod client_handshake;
mod client_liveness;
mod client_sessions;
mod client_terminals;
mod client_turns;
mod compaction;
mod config_options;
mod content;
mod control;
mod diffs;
mod display_terminals;
mod editors;
mod elicitation;
mod errors;
mod extensibility;
mod file_system;
mod idempotency;
mod initialization;
mod insertion;
mod item_cancel;
mod json_rpc;
mod mcp;
mod modes;
mod negotiation;
mod permissions;
mod plans;
mod prompt_turn;
mod remote;
mod replay;
mod schema;
mod session_close;
mod session_list;
mod session_setup;
mod slash_commands;
mod states;
mod subagents;
mod system_prompt;
mod terminals;
mod tool_calls;
mod transports;

catalogue! {
    transports "Transport and process",
    remote "WebSocket and Streamable HTTP" with Checks,
    json_rpc "JSON-RPC",
    schema "Schema" with Checks,
    errors "Errors" with Checks,
    initialization "Initialization" with Checks,
    negotiation "Negotiation between versions" with Checks,
    authentication "Authentication" with Checks,
    session_setup "Session set-up" with Checks,
    replay "Resuming and replay" with Checks,
    session_close "Closing sessions" with Checks,
    mcp "MCP servers" with Checks,
    session_list "Listing, deleting and naming sessions" with Checks,
    system_prompt "System prompts",
    prompt_turn "Prompt turn" with Checks,
    insertion "Prompt insertion" with Checks,
    idempotency "Idempotency keys" with Checks,
    states "Session states" with Checks,
    background "Background work" with Checks,
    cancellation "Cancellation" with Checks,
    content "Content" with Checks,
    tool_calls "Tool calls" with Checks,
    diffs "Diffs" with Checks,
    display_terminals "Display terminals" with Checks,
    item_cancel "Cancelling a tool call or a terminal" with Checks,
    permissions "Permissions" with Checks,
    file_system "File system" with Checks,
    terminals "Terminals" with Checks,
    plans "Plans" with Checks,
    modes "Session modes" with Checks,
    config_options "Config options" with Checks,
    slash_commands "Slash commands" with Checks,
    elicitation "Elicitation" with Checks,
    compaction "Notices and compaction" with Checks,
    subagents "Subagents" with Checks,
    extensibility "Extensibility and security" with Checks,
    client "The client's messages" with Checks,
    client_liveness "The client's responses and tolerance" with Checks,
    client_handshake "The client's handshake, and the agent's capabilities" with Checks,
    client_sessions "The client's sessions and settings" with Checks,
    client_turns "The client's turns, permissions and elicitations" with Checks,
    client_files "The client's files" with Checks,
    client_terminals "The client's terminals" with Checks,
    editors "Editors' profiles" with Checks,
    control "The Agent Control Protocol" with Checks,
}

/// Iterates over all rules in page order.
pub fn all() -> impl Iterator<Item = &'static Rule> {
    group_by_page().flat_map(|(_, rules)| rules)
}

/// Returns the rule with `id`.
pub fn find(id: &str) -> Option<&'static Rule> {
    all().find(|rule| rule.id == id)
}

/// Like [`find`], with an error message that suggests the most similar id.
pub(crate) fn require(id: &str) -> Result<&'static Rule, String> {
    const MAX_QUOTED_BYTES: usize = 400;
    find(id).ok_or_else(|| {
        let nearest = crate::util::input_file::find_nearest_name(id, all().map(|rule| rule.id))
            .map_or("", |(name, _)| name);
        format!(
            "there is no rule `{}`; the nearest is `{nearest}`",
            crate::util::text::truncate_text(id, MAX_QUOTED_BYTES)
        )
    })
}

/// The checks that apply to every protocol version: framing and the JSON-RPC envelope.
#[derive(Default)]
pub(super) struct WireChecks {
    framing: transports::Checks,
    envelope: json_rpc::Checks,
}

impl WireChecks {
    pub fn check_line(
        &mut self,
        line: &Line,
        seq: Seq,
        is_utf8: bool,
        decoded: &DecodedLine,
        facts: &ConnectionState,
        findings: &mut Findings,
    ) {
        self.envelope.observe_line(line, is_utf8, decoded);
        self.framing.check_line(line, seq, is_utf8, decoded.framing, facts, findings);
    }

    pub fn check_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        self.envelope.check_frame(frame, facts, findings);
        client_handshake::check_version(frame, facts, findings);
    }

    pub fn check_stall(&self, party: Party, findings: &mut Findings) {
        transports::Checks::record_stalled_line(party, findings);
    }

    pub fn check_agent_exit(&self, status: &str, facts: &ConnectionState, findings: &mut Findings) {
        json_rpc::check_exit(status, facts, findings);
    }

    pub fn check_stream_end(&mut self, by: Party, findings: &mut Findings) {
        self.framing.check_stream_end(by, findings);
    }
}

/// Returns `agent_rule` or `client_rule`, whichever applies to `sender`.
fn select_sender_rule(sender: Party, agent_rule: &'static Rule, client_rule: &'static Rule) -> &'static Rule {
    if sender == Agent { agent_rule } else { client_rule }
}

/// Checks that the receiver of `frame` advertised `capability`. An agent's use of an advertised capability records
/// no pass: only a scenario that omits the capability shows that the agent checks it.
fn check_receiver_capability(
    rule: &'static Rule,
    capability: &str,
    frame: &Frame,
    facts: &ConnectionState,
    findings: &mut Findings,
) {
    let receiver = frame.from.peer();
    let Some(is_advertised) = facts.has_capability(receiver, capability) else { return };
    let message_name = frame.update.map_or(frame.method, |(kind, _)| kind);
    if !is_advertised || frame.from == Client {
        findings.check_rule(rule, is_advertised, || {
            format!("`{message_name}` uses `{capability}`, which the {receiver} did not advertise")
        });
    }
}

/// Checks that `path`, the value of `field`, is absolute. Schema validation reports a value that is not a string.
fn check_absolute_path(rule: &'static Rule, field: &str, path: &Value, findings: &mut Findings) {
    let Some(text) = path.as_str() else { return };
    // The agent may have derived the path from a relative directory that the client sent.
    if rule.party() == Client || is_absolute(text) || !findings.has_violation(&CLIENT_PATH_ABSOLUTE) {
        findings.check_rule(rule, is_absolute(text), || {
            violation(format!("{field} is {}: expected an absolute path", summarize_value(path)))
                .with_value(path)
        });
    }
}

/// Accepts both Unix and Windows paths, because the agent may run on a different operating system than the judge.
fn is_absolute(path: &str) -> bool {
    matches!(path.as_bytes(), [b'/', ..] | [b'\\', b'\\', ..] | [_, b':', b'/' | b'\\', ..])
}

/// Checks that the string values of `key` are unique within `list`. Records nothing if there are no such values.
fn check_unique_values<'v>(
    rule: &'static Rule,
    list: impl IntoIterator<Item = &'v Value>,
    key: &str,
    findings: &mut Findings,
) {
    let names: Vec<_> = list.into_iter().map(|item| &item[key]).filter(|name| name.is_string()).collect();
    if !names.is_empty() {
        findings.record_result(
            rule,
            find_duplicate(names).map(|name| {
                violation(format!("two entries have the {key} {}", summarize_value(name))).with_value(name)
            }),
        );
    }
}

fn find_duplicate<T: Hash + Eq + Copy>(items: impl IntoIterator<Item = T>) -> Option<T> {
    let mut seen = HashSet::default();
    items.into_iter().find(|&item| !seen.insert(item))
}
