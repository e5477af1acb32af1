//! Rules for stdio framing and for the lifecycle of the agent process.

use super::*;
use crate::judge::decode::Framing;

/// The smallest known line length limit of any client, in bytes, excluding limits that are bugs.
const MAX_SAFE_LINE_BYTES: usize = 16 << 20;

rules! {
    party Agent;
    when "the agent writes to stdout" {
        /// Every message is well-formed UTF-8.
        Must TRANSPORT_UTF8 "transport.utf8" at "transports"
            with { transports: TransportSet::STDIO, layer: Layer::Framing }
            why "A strict client drops the line or the connection."
            fix "Set stdout's encoding to UTF-8, and decode tool output before passing it on.";
        /// Stdout contains only protocol messages.
        Must TRANSPORT_STDOUT_ONLY_ACP "transport.stdout.only-acp" at "transports#stdio"
            with { transports: TransportSet::STDIO, layer: Layer::Framing }
            why "The client parses every line, and loses a message that shares a line with other output."
            fix "Send banners, logs and the output of child processes to stderr.";
        /// A message contains no embedded newline.
        Must TRANSPORT_NO_EMBEDDED_NEWLINE "transport.no-embedded-newline" at "transports#stdio"
            with { transports: TransportSet::STDIO, layer: Layer::Framing }
            why "A newline ends a message, so the client sees only fragments."
            fix "Serialise without indentation.";
        /// Each message is followed by a newline.
        Should TRANSPORT_NEWLINE_TERMINATED "transport.newline-terminated" at "transports#stdio"
            with { transports: TransportSet::STDIO, layer: Layer::Framing }
            why "The client cannot determine where a message ends."
            fix "Write each message and its newline in one call.";
        /// A line contains one object, never a batch.
        Should TRANSPORT_SINGLE_MESSAGES "transport.single-messages" at "transports#stdio" v2 Must at "schema"
            with { layer: Layer::Framing }
            why "Version 1 clients do not read arrays of messages."
            fix "Write one message per line.";
        /// Stdout has no blank lines.
        Hazard TRANSPORT_NO_BLANK_LINES "transport.no-blank-lines" at "transports#stdio"
            with { transports: TransportSet::STDIO, layer: Layer::Framing }
            why "Some clients report each blank line as a parse error."
            fix "End a message with exactly one newline.";
        /// Messages avoid legal JSON that common parsers reject: lone surrogates, out-of-range numbers, deep nesting.
        Hazard TRANSPORT_JSON_PORTABLE "transport.json.portable" at "transports"
            with { layer: Layer::Framing }
            why "Clients on serde_json, Zed among them, cannot parse the message."
            fix "Truncate text at code point boundaries, and avoid out-of-range numbers and deep nesting.";
        /// No line is longer than 16 MiB.
        Hazard TRANSPORT_LINE_BOUNDED "transport.line.bounded" at "transports#stdio"
            with { layer: Layer::Framing }
            why "Clients limit the line length, and disconnect when it is exceeded."
            fix "Truncate large tool output, or send it in several updates.";
    }
    when "a prompt is written in chunks that split a character, in an agent that accepts plain prompts" {
        /// A message is parsed correctly wherever the pipe splits it, even inside a character.
        Should TRANSPORT_READ_SPLIT_WRITES "transport.read.split-writes" at "transports#stdio"
            by Scenario
            with { transports: TransportSet::STDIO, layer: Layer::Framing }
            why "Pipes split large writes, so the failure is intermittent."
            fix "Buffer bytes up to the newline, and decode only then.";
        /// Several lines that arrive in one read are all handled.
        Should TRANSPORT_READ_COALESCED_WRITES "transport.read.coalesced-writes" at "transports#stdio"
            by Scenario when "`session/new` shares one write with another request"
            with { transports: TransportSet::STDIO, layer: Layer::Framing }
            why "When several messages are buffered, the agent loses all but one."
            fix "Handle every complete line in the buffer before reading again.";
        /// A message of a few megabytes is accepted.
        Should TRANSPORT_READ_LARGE_MESSAGE "transport.read.large-message" at "transports#stdio"
            by Scenario when "`session/new` has 1 MiB of `_meta`"
            with { layer: Layer::Framing }
            why "Editors embed files and images in prompts."
            fix "Raise the line reader's limit; asyncio's default is 64 KiB.";
        /// A message is accepted with any key order, whitespace and string escapes.
        Should TRANSPORT_READ_ANY_JSON "transport.read.any-json" at "transports"
            by Scenario when "the fuzzer varies the JSON syntax of a request that succeeds in its plain form"
            unmet "the fuzzer's variations were sent, and none of the JSON syntax could be compared with a successful plain request"
            with { layer: Layer::Framing }
            why "Each editor's JSON library serializes the same message differently."
            fix "Parse the complete line with a JSON library before inspecting it.";
        /// Legal variations that are accepted individually are also accepted in combination.
        Hazard TRANSPORT_READ_COMBINED "transport.read.combined" at "transports#stdio"
            by Scenario when "the fuzzer combines variations that each succeeded alone"
            unmet "the fuzzer's variations were sent, and their combination could not be compared with a successful plain request"
            with { layer: Layer::Framing }
            why "Real traffic combines several variations, so the failure occurs with only one editor."
            fix "Split the bytes into lines, decode each line, and parse it, in three separate steps.";
        /// Blank lines and CRLF line endings are tolerated.
        Hazard TRANSPORT_READ_BLANK_LINES "transport.read.blank-lines" at "transports#stdio"
            by Scenario when "`session/new` follows blank lines, and ends with CRLF"
            with { transports: TransportSet::STDIO, layer: Layer::Framing }
            why "Wrappers and Windows programs add them."
            fix "Trim each line, and skip it if it is empty.";
        /// Non-ASCII text, U+2028 included, passes unchanged to the model and back.
        Hazard TRANSPORT_TEXT_INTACT "transport.text.intact" at "transports"
            by Scenario when "the scripted model runs a prompt with non-ASCII text"
            with { layer: Layer::Framing }
            why "Users' text is silently corrupted."
            fix "Split on the byte 0x0A alone, and decode with a streaming decoder on every pipe.";
    }
    when "the harness closes the agent's stdin" {
        /// The agent exits once stdin closes.
        Hazard PROCESS_EXITS_ON_EOF "process.exits-on-eof" at "transports#stdio"
            by Scenario
            with { transports: TransportSet::STDIO }
            why "An editor that crashes cannot kill the agent, so the process leaks."
            fix "Shut down on EOF on stdin.";
        /// No child process outlives the agent.
        Hazard PROCESS_NO_ORPHANS "process.no-orphans" at "transports#stdio"
            by Scenario when "the agent exits after its stdin closes or after SIGTERM"
            unmet "stdin was closed, and the agent did not exit"
            with { transports: TransportSet::STDIO }
            why "Commands and MCP servers keep running as orphan processes."
            fix "Terminate every child's process group on exit.";
        /// A command does not inherit the protocol's stdin.
        Hazard PROCESS_STDIN_PRIVATE "process.stdin-private" at "transports#stdio"
            by Scenario when "the agent runs the scripted model's command in its own shell, on a system that identifies pipes"
            with { transports: TransportSet::STDIO }
            why "A command that reads stdin consumes the editor's next messages."
            fix "Start children with stdin set to the null device or to a separate pipe.";
        /// The agent behaves the same under concurrent load as in isolation.
        Hazard PROCESS_RELIABLE "process.reliable" at "overview" in ALL
            by Scenario when "a scenario runs to its end, or its rerun does not fail in the same way"
            with { is_racy: true }
            why "A timeout that does not recur in a new process indicates a race condition or stale state."
            fix "Find the missing response in the first transcript; on a slow machine, increase --timeout.";
    }
}

#[derive(Default)]
pub(super) struct Checks {
    /// For each party, the first line of an incomplete multi-line message.
    partial_message_starts: [Option<Seq>; 2],
    /// The agent's last line, if it has no newline. It is a violation only if the agent ended the connection.
    unterminated_line: Option<Seq>,
}

/// Names the unportable construct for which the parser returned `error`, with its position in the line.
fn describe_unportable(error: &serde_json::Error) -> String {
    format!("{error}; expected no lone surrogate, numbers in the range of a double, and at most 128 levels")
}

impl Checks {
    pub fn check_line(
        &mut self,
        line: &Line,
        seq: Seq,
        is_utf8: bool,
        framing: Framing,
        facts: &ConnectionState,
        findings: &mut Findings,
    ) {
        let from = line.from;
        if line.unterminated && from == Agent {
            self.unterminated_line = Some(seq);
        }
        if line.off_contract || line.unterminated {
            return;
        }
        let utf8_rule = select_sender_rule(from, &TRANSPORT_UTF8, &CLIENT_TRANSPORT_UTF8);
        findings.check_rule(utf8_rule, is_utf8, || "the line is not valid UTF-8");

        let only_acp_rule =
            select_sender_rule(from, &TRANSPORT_STDOUT_ONLY_ACP, &CLIENT_TRANSPORT_STDIN_ONLY_ACP);
        let single_line_rule =
            select_sender_rule(from, &TRANSPORT_NO_EMBEDDED_NEWLINE, &CLIENT_TRANSPORT_NO_EMBEDDED_NEWLINE);
        let unfinished = &mut self.partial_message_starts[from as usize];
        match (framing, unfinished.take()) {
            (Framing::Partial, start) => *unfinished = start.or(Some(seq)),
            (Framing::Multiline, start) => {
                findings.record_violation(
                    single_line_rule,
                    violation("the message spans several lines: expected one")
                        .with_earlier_frame(start.unwrap_or(seq)),
                );
            }
            (_, Some(start)) => findings.record_violation(
                only_acp_rule,
                violation("the line is not a JSON-RPC message").with_frames([start]),
            ),
            (_, None) => {
                findings.record_pass(single_line_rule);
                findings.check_rule(
                    only_acp_rule,
                    framing != Framing::NonProtocol,
                    || "the line is not a JSON-RPC message",
                );
            }
        }

        let terminator_rule =
            select_sender_rule(from, &TRANSPORT_NEWLINE_TERMINATED, &CLIENT_TRANSPORT_FRAMING);
        findings.check_rule(
            terminator_rule,
            framing != Framing::Concatenated,
            || "several messages share one line",
        );
        // A batch is a valid response to a batch that the client sent.
        let is_batch = framing == Framing::Batch && !facts.has_client_violation;
        let single_message_rule =
            select_sender_rule(from, &TRANSPORT_SINGLE_MESSAGES, &CLIENT_TRANSPORT_FRAMING);
        findings.check_rule(single_message_rule, !is_batch, || "the line is an array of messages");

        if from == Agent {
            remote::check_framing(framing, findings);
            let length = line.bytes.len();
            findings.check_rule(
                &TRANSPORT_NO_BLANK_LINES,
                framing != Framing::Blank,
                || "stdout has a blank line",
            );
            findings.check_rule(&TRANSPORT_JSON_PORTABLE, framing != Framing::Unportable, || {
                let error = serde_json::from_slice::<Value>(&line.bytes).err();
                format!(
                    "common JSON parsers reject the line: {}",
                    error.as_ref().map_or(String::new(), describe_unportable)
                )
            });
            findings.check_rule(&TRANSPORT_LINE_BOUNDED, length <= MAX_SAFE_LINE_BYTES, || {
                format!("a line has {length} bytes: expected at most 16 MiB")
            });
        }
    }

    /// Records a violation for `party`, which wrote part of a line and then nothing for one second, without
    /// backpressure.
    pub fn record_stalled_line(party: Party, findings: &mut Findings) {
        let rule = select_sender_rule(party, &TRANSPORT_NEWLINE_TERMINATED, &CLIENT_TRANSPORT_FRAMING);
        findings.record_violation(rule, "a partial line was not terminated by a newline within 1 s");
    }

    pub fn check_stream_end(&mut self, by: Party, findings: &mut Findings) {
        if let Some(start) = self.partial_message_starts[Agent as usize].take() {
            findings.record_violation(
                &TRANSPORT_STDOUT_ONLY_ACP,
                violation("the line is not a JSON-RPC message").with_frames([start]),
            );
        }
        if let Some(unterminated_line) = self.unterminated_line.filter(|_| by == Agent) {
            findings.record_violation(
                &TRANSPORT_NEWLINE_TERMINATED,
                violation("stdout ends without a newline").with_frames([unterminated_line]),
            );
        }
    }
}
