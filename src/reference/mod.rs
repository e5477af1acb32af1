//! A correct, model-backed ACP agent that uses every stable feature of the protocol.
//!
//! It is the harness's known-good agent: a finding against it is a bug in the agent or in the harness. Each
//! of the [`faults`] injects one violation, which proves that the corresponding rule can fail.
//!
//! ```text
//! stdio ◀─▶ faults ◀─▶ agent ─▶ session ─▶ turn ─▶ model
//!                                            └───▶ tools ─▶ editor, disk, shell, MCP servers
//! ```
//!
//! The model is the OpenAI chat API at `OPENAI_BASE_URL`, with the key `OPENAI_API_KEY`. Sessions are stored
//! in `~/.acp-conform-reference`. From the rest of the crate it imports only `Protocol`, the TLS setup and
//! file permissions, so the agent and the judge share no code that interprets the protocol.

mod agent;
mod auth;
mod chat;
mod connection;
mod control;
mod editor;
mod elicitation;
pub mod faults;
mod http_client;
mod ids;
mod json;
mod listen;
mod mcp;
mod model;
mod process;
mod rpc;
mod session;
mod shared;
mod stdio;
mod text;
mod tools;
mod turn;

pub use faults::Fault;
pub use listen::parse_loopback_address;

use crate::Protocol;

/// The implementation name sent to editors and MCP servers.
const NAME: &str = "acp-conform-reference";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Serves one editor on stdin and stdout, with `fault` if given, until stdin closes.
///
/// # Errors
/// Fails if stdout cannot be written.
pub fn serve_stdio(fault: Option<&'static Fault>, protocol: Protocol) -> std::io::Result<()> {
    if auth::is_sign_in_launch() {
        eprintln!("Nothing to do: {NAME} is signed in whenever it starts.");
        return Ok(());
    }
    block_on(stdio::serve(fault, protocol))
}

/// Serves WebSocket and Streamable HTTP at `/acp`, with one agent per connection, until the process exits.
///
/// # Errors
/// Fails if `address` cannot be bound.
pub fn listen(
    address: std::net::SocketAddr,
    fault: Option<&'static Fault>,
    protocol: Protocol,
) -> std::io::Result<()> {
    block_on(listen::serve(address, fault, protocol))
}

fn block_on(future: impl Future<Output = std::io::Result<()>>) -> std::io::Result<()> {
    // Single-threaded: the tasks are short, so moving them between threads would cost more than running them.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(future);
    runtime.shutdown_background();
    result
}
