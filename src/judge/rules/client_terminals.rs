//! How the client runs commands for the agent.
//!
//! The expected output is known only for `echo`, `printenv` and `pwd`.

use foldhash::HashMap;

use super::*;

/// The maximum response time of a non-blocking terminal request.
const MAX_RESPONSE_MS: u64 = 2000;

rules! {
    party Client;
    when "the client responds to `terminal/create` with a `terminalId`" in V1 {
        /// `terminal/create` returns an id that no open terminal has.
        Should CLIENT_TERMINAL_CREATE_RETURNS_AT_ONCE "client.terminal.create.returns-at-once" at "terminals#executing-commands"
            why "The agent reads or kills the wrong command."
            fix "Start the command, and respond immediately with a new id.";
        /// `terminal/output` immediately returns all output so far, and `exitStatus` after the exit.
        Should CLIENT_TERMINAL_OUTPUT_SNAPSHOT "client.terminal.output.snapshot" at "terminals#getting-output"
            when "the client responds to `terminal/output` for an unreleased terminal with an `output`"
            why "The model gets no output, or an agent that polls never detects the exit."
            fix "Keep the output until the release, and add `exitStatus` once the command has ended.";
        /// `terminal/wait_for_exit` returns the command's exit code or signal.
        Should CLIENT_TERMINAL_WAIT_UNTIL_EXIT "client.terminal.wait.until-exit" at "terminals#waiting-for-exit"
            when "`terminal/wait_for_exit` succeeds for a command that was neither killed nor released"
            why "The agent cannot distinguish success from failure."
            fix "Respond when the command exits, with `exitCode` or `signal` at the top level of the result.";
    }
    when "the first output of a finished `echo`, `printenv` or `pwd` with explicit, plain arguments, `env` or `cwd` is not truncated" in V1 {
        /// `args`, `env` and `cwd` are applied.
        Should CLIENT_TERMINAL_CREATE_PARAMS "client.terminal.create.params" at "terminals#executing-commands"
            why "The executed command differs from the one that the user approved."
            fix "Pass all three to the process.";
        /// Truncation never splits a character.
        Must CLIENT_TERMINAL_OUTPUT_CHAR_BOUNDARY "client.terminal.output.char-boundary" at "terminals#executing-commands"
            when "`outputByteLimit` falls inside a character of the first output of a finished, plain `echo`"
            why "The output starts with an invalid UTF-8 sequence."
            fix "After truncating, drop the bytes up to the start of the next character.";
    }
    when "`terminal/output` is truncated or exceeds the terminal's `outputByteLimit`" in V1 {
        /// Beyond `outputByteLimit` the oldest output is discarded, and `truncated` is true.
        Should CLIENT_TERMINAL_OUTPUT_KEEPS_TAIL "client.terminal.output.keeps-tail" at "terminals#executing-commands"
            why "The model's context overflows, or it misses the error at the end."
            fix "Keep the last `outputByteLimit` bytes, and set `truncated`.";
    }
    when "the client responds to a `terminal/kill` that was sent while a wait for that terminal was pending" in V1 {
        /// `terminal/kill` is handled while a `terminal/wait_for_exit` for that terminal is pending.
        Should CLIENT_RPC_DUPLEX "client.rpc.duplex" at "terminals#building-a-timeout"
            with { layer: Layer::Envelope }
            why "The agent's command timeout and the user's cancellation have no effect."
            fix "Handle each request in a separate task, and keep reading.";
        /// A killed terminal can still be read, awaited and released.
        Should CLIENT_TERMINAL_KILL_KEEPS_ID "client.terminal.kill.keeps-id" at "terminals#killing-commands"
            when "the client responds to a read, wait or release that was sent after a successful `terminal/kill`"
            why "The output of a command that timed out is lost."
            fix "Remove a terminal only on `terminal/release`.";
    }
    when "the client responds to a read, wait or kill that was sent after a successful `terminal/release`" in V1 {
        /// `terminal/release` invalidates the terminal id.
        Should CLIENT_TERMINAL_RELEASE_KILLS "client.terminal.release.kills" at "terminals#releasing-terminals"
            why "Processes and their output buffers leak."
            fix "Kill the command, and invalidate the id.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// Keyed by session id and terminal id.
    terminals: HashMap<(String, String), Terminal>,
}

/// The state of one terminal. `exit_seq`, `kill_seq` and `release_seq` refer to the client's responses.
#[derive(Default)]
struct Terminal {
    expected: Option<ExpectedOutput>,
    limit: Option<u64>,
    exit_seq: Option<Seq>,
    kill_seq: Option<Seq>,
    release_seq: Option<Seq>,
    had_output: bool,
    /// The `exitCode` that `terminal/wait_for_exit` returned.
    exit_code: Option<i64>,
    /// The agent has sent `terminal/kill` or `terminal/release`, so the command may not run to completion.
    is_terminating: bool,
    /// The sequence number of a `terminal/kill` that was sent while `terminal/wait_for_exit` was pending.
    kill_during_wait_seq: Option<Seq>,
}

/// The expected suffix of a command's output, without whitespace, which a terminal may change.
struct ExpectedOutput {
    text: String,
    /// The `terminal/create` parameter that `text` is derived from.
    source: &'static str,
}

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let Some(session) = frame.session.filter(|_| frame.method.starts_with("terminal/")) else { return };
        let id_container =
            if frame.method == method::TERMINAL_CREATE { &frame.message["result"] } else { frame.params };
        let Some(id) = id_container["terminalId"].as_str() else { return };
        let key = (session.to_owned(), id.to_owned());
        if frame.is_response(Client, method::TERMINAL_CREATE) {
            let limit = frame.params["outputByteLimit"].as_u64();
            let terminal = Terminal { expected: predict_output(frame.params), limit, ..Terminal::default() };
            let is_unique = self.terminals.insert(key, terminal).is_none_or(|earlier| earlier.is_terminating);
            return findings.check_rule(&CLIENT_TERMINAL_CREATE_RETURNS_AT_ONCE, is_unique, || {
                violation("`terminal/create` returned the `terminalId` of an active terminal")
                    .with_pointer("/result/terminalId")
            });
        }
        match (self.terminals.get_mut(&key), frame.from) {
            (Some(terminal), Agent) => {
                terminal.is_terminating |=
                    matches!(frame.method, method::TERMINAL_KILL | method::TERMINAL_RELEASE);
                let is_matching_wait = |request: &&crate::judge::Request| {
                    request.method == method::TERMINAL_WAIT_FOR_EXIT && request.params["terminalId"] == id
                };
                if frame.method == method::TERMINAL_KILL
                    && facts.requests(Agent).iter_pending().find(is_matching_wait).is_some()
                {
                    terminal.kill_during_wait_seq = Some(frame.seq);
                }
            }
            (Some(terminal), Client) => terminal.check_response(frame, facts, findings),
            (None, Client) if facts.is_complete() => check_unknown_terminal(frame, findings),
            (None, _) => {}
        }
    }
}

impl Terminal {
    fn check_response(&mut self, frame: &Frame, facts: &ConnectionState, findings: &mut Findings) {
        let Some(request) = frame.request() else { return };
        let before_request = |response_seq: Option<Seq>| response_seq.filter(|&seq| seq < request.seq);
        if let Some(release) = before_request(self.release_seq) {
            if frame.method != method::TERMINAL_RELEASE {
                findings.check_rule(&CLIENT_TERMINAL_RELEASE_KILLS, frame.result().is_none(), || {
                    violation(format!("`{}` succeeded after `terminal/release`", frame.method))
                        .with_earlier_frame(release)
                });
            }
            return check_unknown_terminal(frame, findings);
        }
        let must_be_valid = self.release_seq.is_none() && frame.method != method::TERMINAL_KILL;
        if let Some(kill) = before_request(self.kill_seq).filter(|_| must_be_valid) {
            findings.check_rule(&CLIENT_TERMINAL_KILL_KEEPS_ID, frame.error().is_none(), || {
                violation(format!("`{}` returned an error after `terminal/kill`", frame.method))
                    .with_earlier_frame(kill)
            });
        }
        let elapsed_ms = facts.now_ms.saturating_sub(request.ms);
        if self.kill_during_wait_seq == Some(request.seq) && !facts.is_order_unreliable {
            // A slow kill is allowed, unless it is delayed until the command exits normally.
            let was_blocked = elapsed_ms >= MAX_RESPONSE_MS && self.exit_code == Some(0);
            findings.check_rule(&CLIENT_RPC_DUPLEX, !was_blocked, || {
                format!("`terminal/kill` returned after {elapsed_ms} ms, when the command had already exited normally")
            });
        }
        let Some(result) = frame.result() else { return };
        match frame.method {
            method::TERMINAL_KILL => self.kill_seq = Some(frame.seq),
            method::TERMINAL_RELEASE => self.release_seq = Some(frame.seq),
            method::TERMINAL_WAIT_FOR_EXIT => {
                self.exit_seq.get_or_insert(frame.seq);
                self.exit_code = result["exitCode"].as_i64();
                if !self.is_terminating {
                    let has_status = !result["exitCode"].is_null() || !result["signal"].is_null();
                    findings.check_rule(&CLIENT_TERMINAL_WAIT_UNTIL_EXIT, has_status, || {
                        violation("the `terminal/wait_for_exit` result has neither `exitCode` nor `signal`")
                            .with_value(result)
                    });
                }
            }
            method::TERMINAL_OUTPUT => {
                self.check_output(result, before_request(self.exit_seq), elapsed_ms, findings)
            }
            _ => {}
        }
    }

    fn check_output(&mut self, result: &Value, exit: Option<Seq>, elapsed_ms: u64, findings: &mut Findings) {
        let Some(output) = result["output"].as_str() else { return };
        let is_truncated = result["truncated"] == true;
        let has_status = result["exitStatus"].is_object();
        let output_error = match exit {
            _ if self.had_output && output.is_empty() && !is_truncated => {
                Some(violation("`terminal/output` returned an empty `output` after a non-empty one"))
            }
            Some(exit) if !has_status => Some(
                violation("`terminal/output` has no `exitStatus` after the command exited")
                    .with_earlier_frame(exit),
            ),
            Some(exit)
                if self
                    .exit_code
                    .zip(result["exitStatus"]["exitCode"].as_i64())
                    .is_some_and(|(wait_code, output_code)| wait_code != output_code) =>
            {
                Some(
                    violation("`terminal/output` and `terminal/wait_for_exit` returned different exit codes")
                        .with_earlier_frame(exit),
                )
            }
            None if elapsed_ms >= MAX_RESPONSE_MS && has_status => Some(violation(format!(
                "`terminal/output` blocked for {elapsed_ms} ms, until the command exited"
            ))),
            _ => None,
        };
        findings.record_result(&CLIENT_TERMINAL_OUTPUT_SNAPSHOT, output_error);
        let is_first = !self.had_output;
        self.had_output |= !output.is_empty();

        let is_complete = (exit.is_some() || has_status) && !self.is_terminating && is_first;
        let expected = self.expected.as_ref().filter(|_| is_complete);
        let text = remove_whitespace(output);
        // Each three-byte U+FFFD replaces one invalid byte.
        let byte_count = output.len() - 2 * output.matches('\u{fffd}').count();
        if let Some(limit) = self.limit.filter(|&limit| is_truncated || byte_count as u64 > limit) {
            let is_tail =
                expected.is_none_or(|expected| expected.text.ends_with(text.trim_start_matches('\u{fffd}')));
            let output_error = (byte_count as u64 > limit)
                .then(|| format!("`output` has {byte_count} bytes, but `outputByteLimit` is {limit}"))
                .or((!is_tail)
                    .then(|| "the truncated `output` is not a suffix of the command's output".to_owned()));
            findings.record_result(&CLIENT_TERMINAL_OUTPUT_KEEPS_TAIL, output_error);
        }
        match expected {
            Some(expected) if is_truncated && expected.source == "args" && !expected.text.is_ascii() => {
                // A replacement character in the middle of the output results from the locale, not from truncation.
                let trimmed_text = text.trim_matches('\u{fffd}');
                // A limit on a character boundary does not exercise the rule.
                let was_boundary_adjusted = self.limit.is_some_and(|limit| (byte_count as u64) < limit);
                if !trimmed_text.is_empty()
                    && expected.text.contains(trimmed_text)
                    && (trimmed_text != text || was_boundary_adjusted)
                {
                    findings.check_rule(&CLIENT_TERMINAL_OUTPUT_CHAR_BOUNDARY, trimmed_text == text, || {
                        violation("`output` is truncated inside a UTF-8 character")
                            .with_pointer("/result/output")
                    });
                }
            }
            Some(ExpectedOutput { text: expected_text, source }) if !is_truncated => {
                findings.check_rule(&CLIENT_TERMINAL_CREATE_PARAMS, text.contains(expected_text), || {
                    violation(format!(
                        "`output` does not contain the text expected from `{source}` of `terminal/create`"
                    ))
                    .with_cause(*source)
                    .with_pointer("/result/output")
                });
            }
            _ => {}
        }
    }
}

/// Checks the response to a request for a terminal that does not exist.
fn check_unknown_terminal(frame: &Frame, findings: &mut Findings) {
    if let Some(code) = frame.error_code().filter(|&code| code != error_code::METHOD_NOT_FOUND) {
        findings.check_rule(&CLIENT_ERROR_NOT_FOUND, code == error_code::RESOURCE_NOT_FOUND, || {
            let message =
                format!("`{}` failed with {code} for an unknown terminal: expected -32002", frame.method);
            violation(message).with_cause("terminal").with_pointer("/error/code")
        });
    }
}

fn predict_output(params: &Value) -> Option<ExpectedOutput> {
    let args: Vec<_> = get_items(&params["args"]).iter().map(Value::as_str).collect::<Option<_>>()?;
    let variable = |name: &str| get_items(&params["env"]).iter().rfind(|variable| variable["name"] == name);
    let (text, source) = match (params["command"].as_str()?.rsplit('/').next()?, &args[..]) {
        ("echo", [first, ..]) if !first.starts_with('-') => (args.concat(), "args"),
        ("printenv", [name]) => (variable(name)?["value"].as_str()?.to_owned(), "env"),
        ("pwd", []) => (params["cwd"].as_str()?.rsplit('/').next()?.to_owned(), "cwd"),
        _ => return None,
    };
    // A client may use a shell, which could interpret any other character.
    let is_plain = text.chars().all(|character| character.is_alphanumeric() || "-_. ".contains(character));
    (is_plain && text.len() < 4096).then(|| ExpectedOutput { text: remove_whitespace(&text), source })
}

fn remove_whitespace(text: &str) -> String {
    text.split_whitespace().collect()
}
