//! Diagnoses a failed launch or handshake, and suggests a fix.
//!
//! `doctor` and `run` share this module. `program` inspects the executable, `output` a process's output,
//! `process` its exit, `replies` its responses, and `remote` a failed connection. `startup` waits for the
//! `initialize` response and runs probe processes.

pub(crate) mod output;
mod process;
pub(crate) mod program;
pub(crate) mod protocol_detection;
pub(crate) mod remote;
pub(crate) mod replies;
pub(crate) mod startup;

use serde::{Deserialize, Serialize};

use crate::transcript::Mask;
use crate::verdict::{Cause, Incomplete, Reason};

const STDOUT_LABEL: &str = "stdout";
const STDERR_LABEL: &str = "stderr";
const EXIT_LABEL: &str = "exit";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnosis {
    pub cause: Cause,
    pub message: String,
    pub fix: String,
    /// Lines such as `stderr: …`, `stdout: …` and `exit: …`.
    pub evidence: Vec<String>,
}

impl Diagnosis {
    pub(crate) fn new(cause: Cause, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { cause, message: message.into(), fix: fix.into(), evidence: Vec::new() }
    }

    pub(crate) fn with_evidence(
        mut self,
        label: &str,
        lines: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Self {
        self.evidence.extend(lines.into_iter().map(|line| format!("{label}: {}", line.as_ref().trim_end())));
        self
    }

    /// Whether `evidence` has a line with `label`.
    fn has_evidence(&self, label: &str) -> bool {
        self.evidence.iter().any(|line| line.starts_with(label))
    }

    /// Masks secrets in every field. Truncates long texts afterwards, so that no partial secret remains.
    pub(crate) fn mask_secrets(self, mask: &Mask) -> Self {
        let mask_and_truncate =
            |text: &String| crate::util::text::truncate_text(&mask.text(text), 600).into_owned();
        let evidence = self.evidence.iter().map(mask_and_truncate).collect();
        Self {
            cause: self.cause,
            message: mask_and_truncate(&self.message),
            fix: mask.text(&self.fix),
            evidence,
        }
    }
}

impl From<Diagnosis> for Incomplete {
    fn from(Diagnosis { cause, message, fix, evidence }: Diagnosis) -> Self {
        let reason = match cause {
            Cause::Auth | Cause::Unauthorized => Reason::AuthRequired,
            Cause::SilentHang
            | Cause::SlowStart
            | Cause::Unflushed
            | Cause::ReadsToEof
            | Cause::ContentLength => Reason::Timeout,
            _ => Reason::LaunchFailed,
        };
        Self { reason, cause: Some(cause.to_string()), message, fix, evidence }
    }
}

/// Joins `arguments` with shell quoting, so that a fix can be pasted into a shell.
pub(crate) fn format_command_line(
    arguments: impl IntoIterator<Item = impl AsRef<std::ffi::OsStr>>,
) -> String {
    let arguments: Vec<_> =
        arguments.into_iter().map(|argument| argument.as_ref().to_string_lossy().into_owned()).collect();
    shlex::try_join(arguments.iter().map(String::as_str)).unwrap_or_default()
}
