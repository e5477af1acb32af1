//! Rules for version 2 terminals, which the agent runs and the client only displays.

use foldhash::HashMap;

use super::content::check_base64;
use super::*;

rules! {
    party Agent;
    when "a `terminal_update` has a `cwd`" in V2 {
        /// A terminal's `cwd` is absolute.
        Must DISPLAY_TERMINAL_CWD_ABSOLUTE "display-terminal.cwd.absolute" at "schema#terminalupdate"
            why "The editor cannot resolve the paths in its output."
            fix "Resolve the directory against the session's `cwd`.";
        /// Each output chunk and output snapshot is independently valid base64.
        Should DISPLAY_TERMINAL_OUTPUT_BASE64 "display-terminal.output.base64" at "schema#terminaloutputchunk"
            when "the agent sends a terminal's output"
            why "The editor decodes each chunk on arrival."
            fix "Encode each read's bytes separately.";
        /// All output is sent before `exitStatus`.
        Should DISPLAY_TERMINAL_OUTPUT_BEFORE_EXIT "display-terminal.output-before-exit" at "tool-calls#display-only-terminals"
            when "the agent sends a live `terminal_output_chunk`"
            why "The end of the output is lost."
            fix "Drain the process's pipes before reporting its exit.";
        /// A terminal's first `terminal_update` includes `command`.
        Should DISPLAY_TERMINAL_COMMAND_FIRST_UPDATE "display-terminal.command.first-update" at "tool-calls#display-only-terminals"
            when "a live `terminal_update` has a `command`"
            why "The editor shows output without its command."
            fix "Put `command` in the first `terminal_update`.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// Terminal state, keyed by session id and terminal id.
    terminals: HashMap<(String, String), TerminalState>,
}

#[derive(Default)]
struct TerminalState {
    first_update_seq: Option<Seq>,
    has_command: bool,
    exit_seq: Option<Seq>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        if frame.is_call(Client, method::SESSION_RESUME) {
            self.terminals.clear();
        }
        let Some((kind @ ("terminal_update" | "terminal_output_chunk"), update)) = frame.update else {
            return;
        };
        let is_chunk = kind == "terminal_output_chunk";
        check_base64(
            &DISPLAY_TERMINAL_OUTPUT_BASE64,
            if is_chunk { &update["data"] } else { &update["output"]["data"] },
            findings,
        );
        check_absolute_path(
            &DISPLAY_TERMINAL_CWD_ABSOLUTE,
            "`cwd` of a terminal update",
            &update["cwd"],
            findings,
        );
        let ids = frame.session.zip(update["terminalId"].as_str());
        let Some((session, id)) = ids.filter(|_| facts.find_live_session(frame).is_some()) else { return };
        let terminal = self.terminals.entry((session.to_owned(), id.to_owned())).or_default();
        if is_chunk {
            let violation = terminal.exit_seq.map(|exit| {
                violation("`terminal_output_chunk` arrived after the terminal's `exitStatus`")
                    .with_earlier_frame(exit)
            });
            return findings.record_result(&DISPLAY_TERMINAL_OUTPUT_BEFORE_EXIT, violation);
        }
        if update["command"].is_string() && !std::mem::replace(&mut terminal.has_command, true) {
            let violation = terminal.first_update_seq.map(|first| {
                violation("`command` arrived in a later `terminal_update`: expected it in the first")
                    .with_earlier_frame(first)
            });
            findings.record_result(&DISPLAY_TERMINAL_COMMAND_FIRST_UPDATE, violation);
        }
        terminal.first_update_seq.get_or_insert(frame.seq);
        if let Some(status) = update.get("exitStatus") {
            terminal.exit_seq = status.is_object().then_some(frame.seq);
        }
    }
}
