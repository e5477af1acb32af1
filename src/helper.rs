//! The harness's helper processes. Each one is this executable, run with a role argument.

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use crate::transport::{TAG_VARIABLE, watchdog};
use crate::{Protocol, mcp_probe, reference};

/// Runs the helper role and returns its exit code, if this process was started as a helper. A program that
/// runs the harness must call this at the start of `main`, and exit with any returned code.
pub fn run_if_requested() -> Option<ExitCode> {
    let arguments: Vec<_> = std::env::args_os().skip(1).collect();
    let outcome = match &arguments[..] {
        [role, tag, scratch] if role == watchdog::ROLE_ARGUMENT => {
            watchdog::run_watchdog(tag.to_str()?.parse().ok()?, Path::new(scratch))
        }
        [role, log, delay, rest @ ..] if role == mcp_probe::ROLE_ARGUMENT => {
            let delay = Duration::from_millis(delay.to_str()?.parse().ok()?);
            mcp_probe::serve_stdio(
                Path::new(log),
                delay,
                &rest.first().map(|argument| argument.to_string_lossy()).unwrap_or_default(),
            )
        }
        // The `reference` preset starts the current executable, which may be a user's test binary.
        [role, options @ ..] if role == "agent" && std::env::var_os(TAG_VARIABLE).is_some() => {
            let mut protocol = Protocol::V1;
            let mut address = None;
            for option in options.chunks(2) {
                match (option[0].to_str()?, option.get(1)?.to_str()?) {
                    ("--protocol", name) => protocol = Protocol::from_name(name)?,
                    ("--listen", port) => address = Some(reference::parse_loopback_address(port).ok()?),
                    _ => return None,
                }
            }
            match address {
                Some(address) => {
                    reference::listen(address, None, protocol).inspect_err(|error| eprintln!("{error}"))
                }
                None => reference::serve_stdio(None, protocol),
            }
        }
        _ => return None,
    };
    Some(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
