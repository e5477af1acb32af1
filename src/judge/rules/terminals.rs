//! Rules for the `terminal/*` methods.

use foldhash::HashMap;

use super::*;

rules! {
    party Agent;
    when "the scripted model runs a command, for a client without `terminal`" in V1 {
        /// No `terminal/*` method is called unless `terminal` was true.
        Must TERMINAL_NEEDS_CAPABILITY "terminal.needs-capability" at "terminals#checking-support"
            by Scenario
            why "Clients without the capability fail the request, or never respond."
            fix "Check `clientCapabilities.terminal`, and use your own shell without it.";
        /// The command's output reaches the model.
        Should TERMINAL_OUTPUT_TO_MODEL "terminal.output.to-model" at "prompt-turn#6-continue-conversation"
            by Scenario when "the agent returns a tool result for the scripted model's command"
            unmet "the model requested a command, and the agent returned no tool result to it"
            why "The model does not receive the command's result."
            fix "Fetch the output after the exit and before the release, and return it as the tool's result.";
    }
    when "the agent sends `terminal/create` with a `cwd`" in V1 {
        /// A terminal's `cwd` is absolute.
        Must TERMINAL_CREATE_CWD_ABSOLUTE "terminal.create.cwd-absolute" at "overview#argument-requirements"
            why "The command runs in the wrong directory."
            fix "Resolve the path against the session's `cwd`.";
        /// `command` is a program name, not a shell command line.
        Hazard TERMINAL_CREATE_PROGRAM "terminal.create.program" at "terminals#executing-commands"
            when "the agent sends `terminal/create` with a `command`"
            unmet "the model requested a command, and the agent sent no `terminal/create` with a `command`"
            why "Clients that use no shell treat the entire string as the program name."
            fix "Send a shell as `command`, and the command line in `args` after -c.";
        /// Terminal calls use an id that the client issued for that session.
        Should TERMINAL_ID_KNOWN "terminal.id.known" at "terminals#getting-output"
            when "the agent sends a terminal request with a `terminalId`"
            why "The request fails."
            fix "Use the `terminalId` that `terminal/create` returned.";
        /// Every terminal is released after its last use.
        Must TERMINAL_RELEASE_ALWAYS "terminal.release.always" at "terminals#executing-commands"
            by Scenario when "the agent runs the model's command in a client terminal, and the turn ends"
            unmet "the model requested a command, and the agent created no client terminal"
            why "The terminal's process and output leak in the editor."
            fix "Call `terminal/release` on every path, in a `finally`.";
        /// A killed terminal is still released.
        Must TERMINAL_RELEASE_AFTER_KILL "terminal.release.after-kill" at "terminals#killing-commands"
            by Scenario when "the agent sends `terminal/kill` for the command of a cancelled turn"
            unmet "a turn was cancelled during a command, and the agent killed no client terminal"
            why "`terminal/kill` stops the command, but does not free the terminal."
            fix "Call `terminal/release` after `terminal/kill`.";
        /// A terminal of a cancelled turn is also released.
        Must TERMINAL_RELEASE_AFTER_CANCEL "terminal.release.after-cancel" at "terminals#executing-commands"
            by Scenario when "a turn is cancelled during a foreground command in a client terminal"
            unmet "a turn was cancelled during a command, and the agent had created no client terminal"
            why "The command keeps running in the editor."
            fix "Release the terminal in cleanup code that also runs on cancellation.";
        /// After its release, a terminal is not read, awaited or killed.
        Should TERMINAL_NO_USE_AFTER_RELEASE "terminal.no-use-after-release" at "terminals#releasing-terminals"
            when "the agent reads, awaits or kills a terminal that the client created"
            why "The request fails, and the output is lost."
            fix "Call `terminal/release` after all other requests for the terminal.";
        /// A null exit code with a signal, and truncated output, are handled.
        Should TERMINAL_EXIT_NULLABLE_FIELDS "terminal.exit.nullable-fields" at "terminals#waiting-for-exit"
            by Scenario when "the client reports a signal and truncated output for the scripted model's terminal"
            why "A command that is killed has no exit code."
            fix "Treat both `exitCode` and `signal` as optional.";
        /// A failed `terminal/create` does not hang the turn or crash the agent.
        Should TERMINAL_ERROR_SURVIVED "terminal.error.survived" at "overview#error-handling"
            by Scenario when "the client fails the `terminal/create` of the scripted model's command"
            why "`terminal/create` fails if the program is missing or the editor rejects the command."
            fix "Report the error to the model as the tool's result.";
    }
    when "a live tool call embeds a terminal" in V1 {
        /// An embedded terminal was created by `terminal/create`.
        Should TERMINAL_EMBED_KNOWN_ID "terminal.embed.known-id" at "tool-calls#terminals"
            why "Zed drops an update that references an unknown terminal."
            fix "Send the output of your own processes as text content.";
        /// A replay embeds no terminal that this connection did not create.
        Hazard TERMINAL_EMBED_NOT_STALE "terminal.embed.not-stale" at "tool-calls#terminals"
            when "a tool call is replayed to a client with `terminal`"
            why "Zed drops the update, so the command is missing from the reopened session."
            fix "Store a command's output, and replay it as text content.";
        /// A terminal is first embedded before it is released.
        Must TERMINAL_EMBED_BEFORE_RELEASE "terminal.embed.before-release" at "schema#terminal"
            when "a live tool call embeds a terminal that the client knows"
            unmet "the model requested a command, and no tool call embedded a known terminal"
            why "The editor has already discarded the terminal's output."
            fix "Embed the terminal immediately after creating it.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// The created terminals, by session id and terminal id.
    terminals: HashMap<(String, String), TerminalState>,
}

#[derive(Default)]
struct TerminalState {
    is_embedded: bool,
    release_frame: Option<Seq>,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let build_key =
            |object: &Value| Some((frame.session?.to_owned(), object["terminalId"].as_str()?.to_owned()));
        if let Some(created) = frame.match_result(Client, method::TERMINAL_CREATE).and_then(build_key) {
            self.terminals.insert(created, TerminalState::default());
        }
        if frame.from == Client {
            return;
        }
        // A client such as Zed may allow the agent to announce its own terminals in `_meta`.
        if let Some((_, update)) = frame.update
            && let Some(id) = get_field(update, "_meta")["terminal_info"]["terminal_id"].as_str()
            && let Some(session) = frame.session
            && facts.has_capability(Client, "_meta.terminal_output") != Some(false)
        {
            self.terminals.entry((session.to_owned(), id.to_owned())).or_default();
        }
        if frame.method.starts_with("terminal/") && frame.schema.is_some() {
            check_receiver_capability(&TERMINAL_NEEDS_CAPABILITY, "terminal", frame, facts, findings);
            match build_key(frame.params) {
                _ if frame.method == method::TERMINAL_CREATE => check_create_request(frame.params, findings),
                Some(key) => self.check_terminal_request(&key, frame, facts, findings),
                None => {}
            }
        }
        if facts.find_live_session(frame).is_some() && facts.is_complete() {
            let embedded = frame.iter_typed_values().filter(|&(definition, _)| definition == "Terminal");
            for key in embedded.filter_map(|(_, item)| build_key(item)) {
                self.check_embedded_terminal(&key, findings);
            }
        } else if facts.pending_restore_count > 0
            && facts.has_capability(Client, "terminal") == Some(true)
            && frame.match_update("tool_call").or(frame.match_update("tool_call_update")).is_some()
        {
            let mut embedded = frame.iter_typed_values().filter(|&(definition, _)| definition == "Terminal");
            let stale = embedded
                .find(|(_, item)| build_key(item).is_some_and(|key| !self.terminals.contains_key(&key)));
            findings.record_result(
                &TERMINAL_EMBED_NOT_STALE,
                stale.map(|(_, item)| {
                    violation(format!(
                        "the replay embeds the terminal {}, which no longer exists",
                        summarize_value(&item["terminalId"])
                    ))
                    .with_value(item)
                }),
            );
        }
    }
}

impl Checks {
    fn check_terminal_request(
        &mut self,
        key: &(String, String),
        frame: &Frame,
        facts: &ConnectionState,
        findings: &mut Findings,
    ) {
        let terminal = self.terminals.get_mut(key);
        if facts.is_complete() {
            findings.check_rule(&TERMINAL_ID_KNOWN, terminal.is_some(), || {
                violation(format!(
                    "`{}`: the client issued no `terminalId` {} for this session",
                    frame.method,
                    summarize_value(&frame.params["terminalId"])
                ))
                .with_pointer("/params/terminalId")
            });
        }
        match terminal {
            Some(terminal) if frame.method == method::TERMINAL_RELEASE => {
                _ = terminal.release_frame.get_or_insert(frame.seq)
            }
            Some(terminal) => {
                let violation = terminal.release_frame.map(|seq| {
                    violation(format!("`{}` arrived after `terminal/release`", frame.method))
                        .with_earlier_frame(seq)
                });
                findings.record_result(&TERMINAL_NO_USE_AFTER_RELEASE, violation);
            }
            None => {}
        }
    }

    fn check_embedded_terminal(&mut self, key: &(String, String), findings: &mut Findings) {
        let terminal = self.terminals.get_mut(key);
        findings.check_rule(&TERMINAL_EMBED_KNOWN_ID, terminal.is_some(), || {
            format!("the client created no terminal with the id {}", summarize_value(&key.1.as_str().into()))
        });
        if let Some(terminal) = terminal.filter(|terminal| !terminal.is_embedded) {
            terminal.is_embedded = true;
            let violation = terminal.release_frame.map(|seq| {
                violation("the terminal was first embedded after `terminal/release`").with_earlier_frame(seq)
            });
            findings.record_result(&TERMINAL_EMBED_BEFORE_RELEASE, violation);
        }
    }
}

fn check_create_request(params: &Value, findings: &mut Findings) {
    check_absolute_path(
        &TERMINAL_CREATE_CWD_ABSOLUTE,
        "`cwd` of `terminal/create`",
        &params["cwd"],
        findings,
    );
    if let Some(command) = params["command"].as_str() {
        // A path may contain spaces, so also require a shell operator.
        let is_shell_command = get_items(&params["args"]).is_empty()
            && command.contains(' ')
            && command.contains(['|', ';', '&', '>']);
        findings.check_rule(&TERMINAL_CREATE_PROGRAM, !is_shell_command, || {
            violation(format!(
                "`terminal/create`: `command` is the shell command line {}: expected a program",
                summarize_value(&params["command"])
            ))
            .with_pointer("/params/command")
        });
    }
}
