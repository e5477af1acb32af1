//! The `tap` command.

use std::ffi::OsString;
use std::path::PathBuf;

use super::RegressionError;

#[derive(clap::Args)]
#[command(after_help = "Exit status: the agent's; 127 if it is not found, and 126 if it cannot be started.")]
pub struct Arguments {
    /// Transcript file; if it exists, NAME-2, NAME-3 and so on is used
    #[arg(long, value_name = "FILE")]
    record: PathBuf,
    /// The agent's command
    #[arg(last = true, value_name = "CMD", required = true)]
    command: Vec<OsString>,
}

pub fn run_command(Arguments { record, command }: Arguments) -> Result<u8, RegressionError> {
    let (program, args) = command.split_first().ok_or("give the agent's command after --")?;
    Ok(crate::tap::run_proxy(&record, program, args)?)
}
