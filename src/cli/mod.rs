//! The command line. Nothing else imports this module.

mod catalogue;
mod check;
mod compare;
mod doctor;
mod fuzz;
mod merge;
mod options;
mod output;
mod progress;
mod report_options;
mod run;
mod run_arguments;
mod tap;
mod value_enums;

use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::reference::faults;
use crate::regression::RegressionError;
use crate::util::text::sanitize_text;
use crate::{Protocol, reference};

/// The exit status for a usage error or an internal error.
const ERROR_EXIT_STATUS: u8 = 2;

/// Conformance harness for the Agent Client Protocol. It emulates the editor and the language model of an
/// agent, and checks every message against the specification.
#[derive(Parser)]
#[command(version, max_term_width = 110)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the conformance scenarios against an agent
    Run(Box<run::Arguments>),
    /// Diagnose a failed launch or handshake, and suggest a fix
    Doctor(Box<doctor::Arguments>),
    /// Fuzz message framing and request sequences, and shrink failing cases
    Fuzz(Box<fuzz::Arguments>),
    /// Proxy and record the traffic between a real editor and an agent
    Tap(tap::Arguments),
    /// Judge both parties of recorded traffic, and report requests without a response
    Check(check::Arguments),
    /// Merge the JSON reports of one agent's shards, or convert a report to another format
    Merge(merge::Arguments),
    /// Compare the reports of several agents, or of several versions of one agent
    Compare(compare::Arguments),
    /// List the rules, scenarios, built-in agents, editors or faults
    List {
        #[command(subcommand)]
        listing: catalogue::ListCommand,
    },
    /// Show what a rule checks, its rationale, and how to fix a violation
    Explain {
        /// A rule's id, such as prompt.cancel.stop-reason
        rule: String,
    },
    /// Run the reference agent, on stdio or on a port; without a model it accepts slash commands, such as /help
    Agent {
        /// Inject this fault; see `list faults`
        #[arg(long, value_name = "NAME")]
        fault: Option<String>,
        /// Protocol to use; with v2 the agent also accepts v1 from an editor that requests it [default: the
        /// fault's protocol, or v1]
        #[arg(long, value_enum)]
        protocol: Option<Protocol>,
        /// Serve WebSocket and Streamable HTTP at /acp on this loopback port [default: a free port]
        #[arg(long, value_name = "[HOST:]PORT", num_args = 0..=1, default_missing_value = "0", value_parser = reference::parse_loopback_address)]
        listen: Option<SocketAddr>,
    },
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
}

/// Parses the command line, runs the command and returns its exit status.
pub fn main() -> ExitCode {
    if let Some(status) = crate::helper::run_if_requested() {
        return status;
    }
    let outcome = match Cli::parse().command {
        Command::Run(arguments) => block_on(run::run_command(*arguments)),
        Command::Doctor(arguments) => block_on(doctor::run_command(*arguments)),
        Command::Fuzz(arguments) => block_on(fuzz::run_command(*arguments)),
        Command::Tap(arguments) => tap::run_command(arguments),
        Command::Check(arguments) => check::run_command(arguments),
        Command::Merge(arguments) => merge::run_command(arguments),
        Command::Compare(arguments) => compare::run_command(arguments),
        Command::List { listing } => catalogue::render_list(listing).and_then(write_stdout).map(|()| 0),
        Command::Explain { rule } => catalogue::explain_rule(&rule).and_then(write_stdout).map(|()| 0),
        Command::Agent { fault, protocol, listen } => serve_reference_agent(fault, protocol, listen),
        Command::Completions { shell } => write_stdout(generate_completions(shell)).map(|()| 0),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        _ = writeln!(io::stderr(), "error: {}", sanitize_text(&error.to_string()));
        ERROR_EXIT_STATUS
    }))
}

fn block_on(future: impl Future<Output = Result<u8, RegressionError>>) -> Result<u8, RegressionError> {
    let runtime = tokio::runtime::Runtime::new()?;
    let outcome = runtime.block_on(future);
    // A read of stdin cannot be cancelled, and would keep the process alive.
    runtime.shutdown_background();
    outcome
}

fn serve_reference_agent(
    fault: Option<String>,
    protocol: Option<Protocol>,
    listen: Option<SocketAddr>,
) -> Result<u8, RegressionError> {
    let find = |name: String| {
        let hint =
            crate::util::input_file::format_suggestion(&name, faults::list_faults().map(|fault| fault.name));
        faults::find_fault(&name)
            .ok_or(format!("there is no fault `{name}` in `acp-conform list faults`{hint}"))
    };
    let fault = fault.map(find).transpose()?;
    let protocol = protocol.or(fault.map(|fault| fault.protocol)).unwrap_or_default();
    match listen {
        Some(address) => reference::listen(address, fault, protocol)?,
        None => reference::serve_stdio(fault, protocol)?,
    }
    Ok(0)
}

fn generate_completions(shell: clap_complete::Shell) -> String {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_PKG_NAME"), &mut script);
    String::from_utf8_lossy(&script).into_owned()
}

/// Writes `text` to stdout. Ignores a broken pipe, which a reader such as `head` causes.
fn write_stdout(text: impl std::fmt::Display) -> Result<(), RegressionError> {
    match anstream::stdout().write_all(text.to_string().as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(format!("cannot write to stdout: {error}").into())
        }
        _ => Ok(()),
    }
}
