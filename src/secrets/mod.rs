//! Decides what is a secret, and masks it in text and in frames.
//!
//! A secret is masked by position, where a frame holds credentials, and by value, wherever else it occurs.
//! This file has the sources of secrets that are known before the first frame.

mod authority;
mod chunks;
mod credentials;
mod dotenv;
mod frame;
mod lexer;
mod mask;
mod matcher;
mod percent;
mod scope;

use std::ffi::OsString;
use std::path::Path;

pub(crate) use chunks::{ChunkJoiner, Rewrite};
use credentials::{Credentials, Sensitivity};
pub use credentials::{is_secret_name, redacted};
pub(crate) use frame::{FrameMasker, Source};
pub use mask::Mask;
use mask::Origin;

/// Stands for a value that is left out wherever it is shown.
pub const HIDDEN: &str = "[masked]";

/// The key that a scripted run gives the agent, so that its appearance in traffic proves a leak.
pub(crate) const PLANTED_KEY: &str = "sk-acp-conform-dummy-key";

impl Mask {
    fn add_credentials(&self, scan: impl FnOnce(&mut Credentials)) {
        let mut credentials = Credentials::default();
        scan(&mut credentials);
        for value in &credentials.values {
            self.add_secret(value, Origin::Configuration);
        }
    }

    /// `is_explicit` says that the user passed this variable to the agent by an option.
    pub(crate) fn add_variable(&self, name: &str, value: &str, is_explicit: bool) {
        let sensitivity = if is_explicit { Sensitivity::High } else { Sensitivity::Low };
        self.add_credentials(|credentials| credentials.scan_value(name, value, sensitivity));
    }

    pub(crate) fn add_environment(&self, variables: impl IntoIterator<Item = (OsString, OsString)>) {
        for (name, value) in variables {
            self.add_variable(&name.to_string_lossy(), &value.to_string_lossy(), false);
        }
    }

    /// Adds the values of the `.env` files in `directory`, which an agent that starts there may load.
    pub(crate) fn add_dotenv(&self, directory: &Path) {
        for (name, value) in dotenv::read_variables(directory) {
            self.add_credentials(|credentials| credentials.scan_value(&name, &value, Sensitivity::Medium));
        }
    }

    /// Adds this process's environment, and the `.env` files of its working directory.
    pub(crate) fn add_process_environment(&self) {
        self.add_environment(std::env::vars_os());
        self.add_dotenv(Path::new("."));
    }

    /// Adds the credentials in the arguments, as in `--api-key VALUE` or `TOKEN=VALUE`.
    pub(crate) fn add_command(&self, command: &[String]) {
        for (previous, argument) in command.iter().zip(command.iter().skip(1)) {
            self.add_credentials(|credentials| credentials.scan_argument(previous, argument));
            // Reports print the command as text, so a short value has to be learned too, unless it is a count.
            let (option, value) = argument
                .split_once('=')
                .filter(|(name, _)| name.starts_with('-'))
                .unwrap_or((previous.as_str(), argument.as_str()));
            if option.starts_with('-')
                && !option.contains('=')
                && is_secret_name(option)
                && !value.starts_with('-')
                && value.parse::<u32>().is_err()
            {
                self.add_variable(option, value, true);
            }
        }
    }

    /// Adds a header that the user passed, such as `Authorization: Bearer VALUE` or `Cookie: a=VALUE`.
    pub(crate) fn add_header(&self, name: &str, value: &str) {
        self.add_variable(name, value, true);
    }

    /// Adds the credentials in a URL that the user passed.
    pub(crate) fn add_url(&self, url: &str) {
        self.add_credentials(|credentials| credentials.scan_url(url, Sensitivity::High));
    }
}

/// The length of the prefix that makes `path` absolute on some system; 0 if it is relative.
fn get_root_length(path: &[u8]) -> usize {
    match path {
        [b'\\', b'\\', ..] => 2,
        [b'/', ..] => 1,
        [drive, b':', b'/' | b'\\', ..] if drive.is_ascii() => 3,
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_in_a_url_or_a_header_are_hidden_in_each_spelling() {
        let (mask, url) = (Mask::default(), "wss://me:p%40ss@host:{port}/acp?v=1&auth=abc&x=a%2Fb-0123");
        mask.add_url(url);
        mask.add_header("Authorization", "Basic c2hvcnQ=");
        mask.add_header("Cookie", "a=first; b=second");
        mask.add_header("X-Mode", "text");
        assert!(
            mask.text(redacted(url))
                .starts_with("wss://[masked]@host:{port}/acp?v=1&auth=[masked]&x=[masked-")
        );
        for secret in ["p@ss", "p%40ss", "bWU6cEBzcw==", "a/b-0123", "c2hvcnQ=", "first", "second"] {
            assert!(mask.text(secret).starts_with("[masked-"), "{secret}");
        }
        assert_eq!(mask.text("text"), "text");
    }
}
