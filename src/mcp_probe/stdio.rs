//! The stdio transport: one JSON-RPC message a line.

use std::io::{self, BufRead, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::connection::Connection;
use super::error::Error;
use super::{TOKEN_VARIABLE, append_to_log};

/// The first argument of a stdio probe process.
pub(crate) const ROLE_ARGUMENT: &str = "--acp-conform-mcp-probe";

/// Logs `argument` and the token, sleeps for `delay`, and then serves until the end of stdin.
pub fn serve_stdio(log_file: &Path, delay: Duration, argument: &str) -> io::Result<()> {
    append_to_log(log_file, argument)?;
    append_to_log(log_file, &format!("token {}", std::env::var(TOKEN_VARIABLE).unwrap_or_default()))?;
    // An agent that forwards this line to its own stdout breaks the ACP transport.
    eprintln!("the probe has started");
    std::thread::sleep(delay);
    let mut connection = Connection::new(log_file.to_owned(), None);
    for line in io::stdin().lock().split(b'\n') {
        let line = line?;
        let output = match serde_json::from_slice(&line) {
            Ok(input) => connection.handle_input(&input),
            Err(_) if line.trim_ascii().is_empty() => None,
            Err(_) => Some(Error::Parse.into_response(None)),
        };
        if let Some(output) = output {
            writeln!(io::stdout(), "{output}")?;
        }
    }
    Ok(())
}

/// Returns the program and arguments that start a stdio probe, which writes to `log` and first sleeps for `delay`.
pub(crate) fn build_stdio_command(log: &Path, delay: Duration) -> io::Result<(PathBuf, [String; 4])> {
    let arguments = [
        ROLE_ARGUMENT.to_owned(),
        log.display().to_string(),
        delay.as_millis().to_string(),
        super::ARGUMENT.to_owned(),
    ];
    Ok((std::env::current_exe()?, arguments))
}
