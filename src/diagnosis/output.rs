//! Diagnoses a process from its output and exit reason. It does no I/O, so it can be tested with output
//! captured on other operating systems.

use regex_lite::Regex;

use super::{Diagnosis, EXIT_LABEL, STDERR_LABEL, STDOUT_LABEL};
use crate::transport::ExitReason;
use crate::util::text::get_last_lines;
use crate::verdict::Cause;

/// The output and exit reason of a process that has not responded.
#[derive(Default)]
pub(crate) struct ProcessOutput {
    /// The stdout content that is not a protocol message.
    pub stdout: String,
    pub stderr: String,
    /// `None` while the process is running.
    pub exit: Option<ExitReason>,
    /// The `engines.node` range of the agent's package.
    pub node_range: Option<String>,
    pub is_macos: bool,
}

struct ErrorPattern {
    cause: Cause,
    regex: &'static str,
    message: &'static str,
    fix: &'static str,
}

pub(crate) const AUTH_FIX: &str =
    "Log in from a terminal and restart the agent, or put its key in the agent's env.";
const ACP_FLAG_FIX: &str = "Give the flag or subcommand that starts ACP mode; the program's --help lists it.";
const NODE_FIX: &str = "Put a supported Node first in the PATH of the agent's env.";

/// These signal numbers are the same on every Unix.
const SIGILL: i32 = 4;
const SIGKILL: i32 = 9;
const SIGTERM: i32 = 15;
/// libuv's ENOENT on Windows, which npm uses as its exit code.
const NPM_ENOENT_EXIT_CODE: i32 = -4058;

/// Known error messages, the most specific first.
const ERROR_PATTERNS: &[ErrorPattern] = &[
    ErrorPattern {
        cause: Cause::SystemLibs,
        regex: r"GLIBC(XX)?_[\d.]+' not found|cannot open shared object file|dyld.*Library not loaded",
        message: "a system library is missing or too old",
        fix: "Install that library, or use the agent's musl or static build.",
    },
    ErrorPattern {
        cause: Cause::Arch,
        regex: r"(?i)exec format error|bad cpu type|cannot execute binary file|SIGILL|illegal instruction",
        message: "the program is built for another CPU architecture",
        fix: "Install the build for this machine; for an old CPU, its baseline build.",
    },
    ErrorPattern {
        cause: Cause::Signature,
        regex: r"(?i)code ?signature|reserve virtual memory for CodeRange",
        message: "macOS rejects the program's signature",
        fix: "Reinstall a correctly signed release; `codesign --verify` checks one.",
    },
    ErrorPattern {
        cause: Cause::WindowsShim,
        regex: r"spawn (\S+ )?EINVAL|os error 193|not a valid Win32 application",
        message: "a Windows .cmd shim or an extensionless script was started as a program",
        fix: "Use the .exe, or node and the script, as the command, or start it with cmd /c.",
    },
    ErrorPattern {
        cause: Cause::Crlf,
        regex: r"env: .*(\\r|\r)|\^M: bad interpreter|\$'\\r'",
        message: "a script has CRLF line endings",
        fix: "Convert it to LF line endings.",
    },
    ErrorPattern {
        cause: Cause::NoInterpreter,
        regex: r"env: .*No such file|bad interpreter",
        message: "a script's interpreter is missing",
        fix: "Install it, or add its directory to the PATH of the agent's env.",
    },
    ErrorPattern {
        cause: Cause::PackageFetch,
        regex: r"(?i)npm (error|ERR!) (code (E(TARGET|OVERRIDE|CONN|NOTFOUND|NOTCACHED|AI_AGAIN|NETUNREACH|TIMEDOUT|40\d))|network|40\d)|min-release-age|No solution found when resolving|Failed to (fetch|download)|No matching distribution",
        message: "the agent's package could not be fetched",
        fix: "Install a pinned version once and launch that; check the proxy and the registry.",
    },
    ErrorPattern {
        cause: Cause::NodeVersion,
        regex: r"(?i)Unexpected token '?(with|\?|\.|\?\?=|\|\|=)('|$)|EBADENGINE|'node:[\w/]+' does not provide an export|UNKNOWN_BUILTIN_MODULE|node: bad option|requires node|node(\.js)? .{0,40}(is required|or (newer|later|higher))|unsupported node|zlib\S* is not a function",
        message: "this version of Node cannot run the agent",
        fix: NODE_FIX,
    },
    ErrorPattern {
        cause: Cause::StdoutNotPipe,
        regex: r"Pipe transport is (only )?for pipes",
        message: "the agent's stdin or stdout is not a pipe",
        fix: "Remove the redirection, or the wrapper that adds one.",
    },
    ErrorPattern {
        cause: Cause::NotFound,
        regex: r"can't open file '.*No such file|Cannot find module '(/|[A-Z]:\\)[^']*'\s*$",
        message: "the script in the command does not exist",
        fix: "Correct the path; a relative path is resolved against the agent's working directory.",
    },
    ErrorPattern {
        cause: Cause::BrokenInstall,
        regex: r"MODULE_NOT_FOUND|Cannot find (module|package)|_npx.*package\.json|ModuleNotFoundError|No module named|ImportError|^SyntaxError: (Unexpected (end of input|identifier|token '.'$)|Invalid or unexpected)|status -4058",
        message: "a module of the agent is missing or corrupt",
        fix: "Install its dependencies, or reinstall it at a pinned version with its ACP extra. If npx launches it, first remove its directory in ~/.npm/_npx.",
    },
    ErrorPattern {
        cause: Cause::WrongFlag,
        regex: r"(?i)^\W*usage:|(unknown|unrecognized|unexpected|invalid|no such) (option|argument|command|subcommand|flag|choice)|too many arguments|^(options|commands):$",
        message: "the program does not accept these arguments",
        fix: ACP_FLAG_FIX,
    },
    ErrorPattern {
        cause: Cause::Interactive,
        regex: r"(?i)raw mode|not a (tty|terminal)|requires a (tty|terminal)|interactive terminal|/dev/tty",
        message: "the program requires a terminal, so it is not in ACP mode",
        fix: ACP_FLAG_FIX,
    },
    ErrorPattern {
        cause: Cause::Auth,
        regex: AUTH_ERROR_PATTERN,
        message: "the agent is not logged in",
        fix: AUTH_FIX,
    },
    ErrorPattern {
        cause: Cause::Backend,
        regex: r"(?i)ECONNREFUSED|connection refused|gateway .*(not connected|closed|failed)|CLAUDECODE",
        message: "the agent cannot reach its own backend",
        fix: "Start the backend or gateway that the agent connects to, and check that it works without the agent.",
    },
    ErrorPattern {
        cause: Cause::NotFound,
        regex: r"(command not found|: not found|No such file or directory)\s*$",
        message: "a wrapper could not find the program that it starts",
        fix: "Install that program, or give the wrapper its full path.",
    },
    ErrorPattern {
        cause: Cause::NotExecutable,
        regex: r"^\S*sh: .*Permission denied\s*$",
        message: "a wrapper has no permission to run the program that it starts",
        fix: "Run chmod +x on that program.",
    },
];

const AUTH_ERROR_PATTERN: &str = r"(?i)not (logged|signed) in|(log|sign) ?in (is )?required|please (log|sign) ?in|run \S+ login|authentication (is )?(required|failed)|not authenticated|unauthori[sz]ed|\b401\b|auth method|\b(missing|invalid|no|set) [\w ]{0,30}api[ _-]?key|api[ _-]?key\W* (is |must be )?(not set|missing|required|invalid|set)|KeyError: '\w*API_KEY'";
/// The escape sequences for the alternate screen, hiding the cursor, clearing, cursor movement and bracketed
/// paste. Colour sequences are excluded.
const SCREEN_CONTROL_PATTERN: &str = r"\x1b\[(\?(1049h|25l|2004h)|2J|\d*;?\d*H)";
/// An interactive prompt that waits for input on the same line.
const INTERACTIVE_PROMPT_PATTERN: &str =
    r"(?i)(\[y/n\]|\(y/n\)|\?|(password|key|token|code|choice|name):|press enter.*|^>+|❯)\s*$";

fn matches_pattern(pattern: &str, line: &str) -> bool {
    Regex::new(pattern).expect("the pattern is valid").is_match(line)
}

pub(crate) fn contains_auth_error(text: &str) -> bool {
    matches_pattern(AUTH_ERROR_PATTERN, text)
}

impl ProcessOutput {
    /// Diagnoses the first entry of `ERROR_PATTERNS` that matches stderr, stdout or the exit reason.
    pub fn match_error_patterns(&self) -> Option<Diagnosis> {
        let matched = ERROR_PATTERNS.iter().find_map(|pattern| {
            let regex = Regex::new(pattern.regex).expect("the pattern is valid");
            let sources = [(STDERR_LABEL, &self.stderr), (STDOUT_LABEL, &self.stdout)];
            let output_match = sources
                .into_iter()
                .find_map(|(label, text)| Some((label, find_matching_line(&regex, text)?)));
            let (label, line) =
                output_match.or_else(|| Some((EXIT_LABEL, self.match_exit(pattern.cause, &regex)?)))?;
            let is_nested_import = pattern.cause == Cause::NotFound && self.stderr.contains("Require stack:");
            (!is_nested_import).then(|| {
                Diagnosis::new(pattern.cause, pattern.message, pattern.fix).with_evidence(label, [line])
            })
        });
        match (self.diagnose_node_version(), matched) {
            (Some(diagnosis), matched) => Some(Diagnosis {
                evidence: matched.map(|matched| matched.evidence).unwrap_or_default(),
                ..diagnosis
            }),
            (None, matched) => matched,
        }
    }

    /// Returns the exit reason as evidence, if it indicates `cause`. `regex` applies only to external error
    /// text.
    fn match_exit(&self, cause: Cause, regex: &Regex) -> Option<String> {
        match (self.exit.as_ref()?, cause) {
            (exit @ ExitReason::Signal { number: SIGILL, .. }, Cause::Arch)
            | (exit @ ExitReason::Code(NPM_ENOENT_EXIT_CODE), Cause::BrokenInstall) => Some(exit.to_string()),
            (ExitReason::Other(text), _) => find_matching_line(regex, text),
            _ => None,
        }
    }

    /// Compares the version that Node prints after a crash with `node_range`.
    fn diagnose_node_version(&self) -> Option<Diagnosis> {
        let actual_version = self.stderr.lines().rev().find_map(|line| line.strip_prefix("Node.js v"))?;
        let parse_major = |text: &str| {
            text.split(|character: char| !character.is_ascii_digit())
                .find_map(|digits| digits.parse::<u32>().ok())
        };
        let range =
            self.node_range.as_ref().filter(|range| parse_major(range) > parse_major(actual_version))?;
        Some(Diagnosis::new(
            Cause::NodeVersion,
            format!("the agent requires Node {range}, but ran on {actual_version}"),
            NODE_FIX,
        ))
    }

    /// Diagnoses a running process whose output shows that it will not respond. Log lines alone are
    /// inconclusive.
    pub fn diagnose_running_process(&self) -> Option<Diagnosis> {
        let stdout = self.stdout.trim_start();
        if stdout.to_lowercase().starts_with("content-length:") {
            return Some(diagnose_content_length());
        }
        let get_partial_line = |text: &str| text.rsplit('\n').next().unwrap_or_default().to_owned();
        let has_prompt = [stdout, &self.stderr]
            .into_iter()
            .any(|text| matches_pattern(INTERACTIVE_PROMPT_PATTERN, &get_partial_line(text)));
        let has_box_drawing = stdout.contains(|character| ('\u{2500}'..='\u{257f}').contains(&character));
        let has_login_url = matches_pattern(
            r"(?i)(log ?in|sign ?in|auth|visit|browser)[^\n]*\s*https?://|https?://\S*(login|auth|device)",
            stdout,
        );
        // On stderr, a line that starts with `usage:` may be a log line; real usage text lists options.
        let lists_options =
            matches_pattern(r"(?i)(^|\n)\W*usage:[\s\S]*(\[-|\s--\w|\[options\])", &self.stderr);
        let is_usage = |diagnosis: &Diagnosis| {
            diagnosis.cause == Cause::WrongFlag && (lists_options || diagnosis.has_evidence(STDOUT_LABEL))
        };
        if matches_pattern(r#"(?m)^\{.*"jsonrpc".*"result".*"protocolVersion""#, &self.stderr)
            && self.exit.is_none()
            && self.stdout.is_empty()
        {
            return Some(diagnose_redirected_stdout("the `initialize` response was written to stderr"));
        }
        self.match_error_patterns().filter(is_usage).or_else(|| {
            (self.has_screen_control_codes() || has_prompt || has_box_drawing || has_login_url)
                .then(diagnose_interactive_mode)
        })
    }

    pub fn has_screen_control_codes(&self) -> bool {
        matches_pattern(SCREEN_CONTROL_PATTERN, &self.stdout)
    }

    /// Diagnoses an exit that occurred before the response to `method`.
    pub fn diagnose_exit(&self, method: &str, command: &str) -> Diagnosis {
        let exit = self.exit.as_ref();
        let is_killed = matches!(exit, Some(ExitReason::Signal { number: SIGKILL, .. }));
        let matched = self.match_error_patterns().or_else(|| self.diagnose_running_process());
        let diagnosis = match matched {
            Some(diagnosis) => diagnosis,
            None if exit == Some(&ExitReason::StdoutClosed) => {
                diagnose_redirected_stdout("the agent closed its stdout but is still running")
            }
            None if self.is_macos && is_killed && self.stderr.trim().is_empty() => {
                let pattern = ERROR_PATTERNS
                    .iter()
                    .find(|pattern| pattern.cause == Cause::Signature)
                    .expect("a pattern has the cause `Signature`");
                Diagnosis::new(pattern.cause, pattern.message, pattern.fix)
            }
            None => {
                // A shell reports a child's termination by a signal as exit code 128 plus the signal number.
                let is_terminated = exit == Some(&ExitReason::Code(128 + SIGTERM))
                    || matches!(exit, Some(ExitReason::Signal { number: SIGTERM, .. }));
                let exit = exit.map(ExitReason::to_string).unwrap_or_default();
                let hint = if is_terminated {
                    "The agent received SIGTERM; find the process that sent it. "
                } else {
                    ""
                };
                let message = format!("the agent {exit} before it responded to `{method}`");
                Diagnosis::new(
                    Cause::EarlyExit,
                    message,
                    format!("{hint}Run it manually, and read its output: {command}"),
                )
            }
        };
        self.add_evidence_to(diagnosis)
    }

    /// Adds the first lines of stdout, the last lines of stderr and the exit reason to the evidence of
    /// `diagnosis`.
    pub fn add_evidence_to(&self, diagnosis: Diagnosis) -> Diagnosis {
        let stdout: Vec<_> = self
            .stdout
            .lines()
            .filter(|line| !line.trim().is_empty() && !diagnosis.has_evidence(STDOUT_LABEL))
            .take(2)
            .collect();
        let mut stderr = get_last_lines(&self.stderr);
        if diagnosis.has_evidence(STDERR_LABEL) {
            // The matched line may lack context, so add the last 3 lines that are not stack frames.
            let is_in_evidence =
                |line: &str| diagnosis.evidence.iter().any(|evidence| evidence.ends_with(line.trim_end()));
            stderr.retain(|line| {
                !is_in_evidence(line) && !line.starts_with(char::is_whitespace) && line.len() > 2
            });
            stderr.drain(..stderr.len().saturating_sub(3));
        }
        let exit =
            self.exit.as_ref().filter(|_| !diagnosis.has_evidence(EXIT_LABEL)).map(ExitReason::to_string);
        diagnosis
            .with_evidence(STDOUT_LABEL, stdout)
            .with_evidence(STDERR_LABEL, stderr)
            .with_evidence(EXIT_LABEL, exit)
    }
}

fn find_matching_line(regex: &Regex, text: &str) -> Option<String> {
    // Skip source code: a stack trace quotes it, and a minified line matches almost any pattern.
    let is_source = |line: &str| line.len() > 1000 || line.trim_start().starts_with("throw ");
    text.split('\n').find(|line| !is_source(line) && regex.is_match(line)).map(str::to_owned)
}

fn diagnose_redirected_stdout(message: &str) -> Diagnosis {
    Diagnosis::new(
        Cause::StdoutNotPipe,
        message,
        "Write messages to stdout; remove the redirection, or the wrapper that adds one.",
    )
}

fn diagnose_interactive_mode() -> Diagnosis {
    let fix = format!("{ACP_FLAG_FIX} Complete any login or first-run prompt in a terminal first.");
    Diagnosis::new(
        Cause::Interactive,
        "the program showed a terminal UI or an interactive prompt instead of ACP messages",
        fix,
    )
}

pub(crate) fn diagnose_content_length() -> Diagnosis {
    let fix = "Write one JSON message per line, without headers, and check that the program is not a language server.";
    Diagnosis::new(Cause::ContentLength, "the program frames messages with `Content-Length` headers", fix)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn diagnose_cause(stderr: &str, exit: &ExitReason, is_macos: bool) -> Cause {
        ProcessOutput {
            stderr: stderr.into(),
            exit: Some(exit.clone()),
            is_macos,
            ..ProcessOutput::default()
        }
        .diagnose_exit("initialize", "")
        .cause
    }

    #[test]
    fn diagnoses_output_from_other_operating_systems() {
        let failed = &ExitReason::Code(1);
        let build_signal = |number| ExitReason::Signal { number, description: String::new() };
        let cases = [
            ("Error: spawn EINVAL", failed, Cause::WindowsShim),
            ("%1 is not a valid Win32 application. (os error 193)", failed, Cause::WindowsShim),
            ("npm error enoent", &ExitReason::Code(-4058), Cause::BrokenInstall),
            ("zsh: bad CPU type in executable: agent", &ExitReason::Code(127), Cause::Arch),
            (
                "Fatal process out of memory: Failed to reserve virtual memory for CodeRange",
                failed,
                Cause::Signature,
            ),
            ("", &build_signal(SIGKILL), Cause::Signature),
            ("", &build_signal(SIGILL), Cause::Arch),
            ("", &ExitReason::StdoutClosed, Cause::StdoutNotPipe),
            ("", &ExitReason::Other("could not be started: Exec format error".to_owned()), Cause::Arch),
            (
                "agent: /lib/libc.so.6: version `GLIBC_2.39' not found (required by agent)",
                failed,
                Cause::SystemLibs,
            ),
            ("SyntaxError: Unexpected token 'with'", failed, Cause::NodeVersion),
            ("SyntaxError: Unexpected token '}'", failed, Cause::BrokenInstall),
            ("npm error code ETARGET", failed, Cause::PackageFetch),
        ];
        for (stderr, exit, expected) in cases {
            assert_eq!(diagnose_cause(stderr, exit, true), expected, "{stderr}");
        }
        assert_eq!(diagnose_cause("", &build_signal(SIGKILL), false), Cause::EarlyExit);
    }

    #[test]
    fn ignores_error_logs_and_colour_while_the_process_runs() {
        let stderr =
            "Error: Cannot find module 'optional'\nwarn: not logged in?\nconnect ECONNREFUSED\n".into();
        assert!(
            ProcessOutput { stderr, stdout: "\x1b[32mready\x1b[0m\n".into(), ..ProcessOutput::default() }
                .diagnose_running_process()
                .is_none()
        );
    }
}
