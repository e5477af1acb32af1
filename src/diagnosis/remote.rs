//! Diagnoses a failed connection to a remote agent.

use super::{Diagnosis, process};
use crate::Transport;
use crate::client::Connection;
use crate::protocol::method;
use crate::transport::remote::{ConnectError, Endpoint};
use crate::transport::{CommandSpec, Stdio};
use crate::verdict::Cause;

/// Returns `None` if `connection` is established or is not remote.
pub(crate) fn diagnose_connect_failure(connection: &Connection, command: &CommandSpec) -> Option<Diagnosis> {
    let (endpoint, error) =
        connection.with_remote(|remote| Some((remote.endpoint().clone(), remote.connect_error()?)))??;
    let has_exited = connection.with_process(Stdio::has_exited);
    let mut output = process::collect_output(connection);
    if has_exited == Some(true) {
        return Some(process::diagnose_process_exit(connection, command, method::INITIALIZE));
    }
    output.exit = None;
    Some(output.add_evidence_to(diagnose_connect_error(&endpoint, error, has_exited.is_some())))
}

/// Diagnoses an established connection that closed or timed out. `event` completes "the server …".
pub(crate) fn diagnose_lost_connection(connection: &Connection, cause: Cause, event: &str) -> Diagnosis {
    let fix = "Read the server's log. Check that the URL is that of an ACP endpoint, and that no proxy closes or buffers the connection.";
    process::collect_output(connection).add_evidence_to(Diagnosis::new(
        cause,
        format!("the server {event}"),
        fix,
    ))
}

pub(crate) fn diagnose_port_in_use(endpoint: &Endpoint) -> Diagnosis {
    Diagnosis::new(
        Cause::PortInUse,
        format!("{} is already in use before the server is started", endpoint.authority()),
        "Put {port} in the URL and in the command, to get a free port. To test the running server, omit the command.",
    )
}

fn diagnose_connect_error(endpoint: &Endpoint, error: ConnectError, is_spawned: bool) -> Diagnosis {
    const PATH_FIX: &str = "Check the URL's path, which is usually /acp. A server may offer only one of the transports, so try both ws:// and http://.";
    let message = format!("the server at {}{} {error}", endpoint.authority(), endpoint.path());
    let (cause, fix) = match &error {
        ConnectError::Refused | ConnectError::NoResponse if is_spawned => (
            if matches!(error, ConnectError::Refused) { Cause::Refused } else { Cause::SilentHang },
            "Make the server listen on the URL's address, with {port} in both the URL and the command. If it starts slowly, raise --startup-timeout.",
        ),
        ConnectError::Refused => (
            Cause::Refused,
            "Start the server, or give its command after -- so that the harness starts it. Check the host and the port.",
        ),
        ConnectError::NoResponse => (
            Cause::SilentHang,
            "Check the host, the port and any firewall or proxy. If the server is slow, raise --startup-timeout.",
        ),
        ConnectError::Certificate(reason) if reason.contains("CaUsedAsEndEntity") => (
            Cause::Certificate,
            "The server's certificate is a CA certificate. Create it with `-addext basicConstraints=critical,CA:FALSE`, or sign it with a separate CA.",
        ),
        ConnectError::Certificate(_) => (
            Cause::Certificate,
            "For a private CA, give its certificate with --ca-cert FILE. Otherwise renew the server's certificate, or use a host name that it covers.",
        ),
        ConnectError::Unreachable(_) | ConnectError::Aborted(_) if endpoint.is_encrypted() => (
            Cause::Unreachable,
            "Check the host and the port. If the server has no TLS, use ws:// or http://.",
        ),
        ConnectError::Unreachable(_) | ConnectError::Aborted(_) => (
            Cause::Unreachable,
            "Check the host and the port. If the server has TLS, use wss:// or https://.",
        ),
        ConnectError::Status { status: 401 | 403 | 407, .. } => (
            Cause::Unauthorized,
            "Give a token that the server accepts: --header 'Authorization: Bearer TOKEN'.",
        ),
        ConnectError::Status { status: 300..=399, .. } => (
            Cause::Redirect,
            "If you trust the new location, give it as --url. Headers are never forwarded to another host.",
        ),
        ConnectError::Status { status: 426, .. } if endpoint.transport == Transport::Http => {
            (Cause::WrongPath, "The server offers only WebSocket; use ws:// or wss://.")
        }
        ConnectError::Status { status: 429 | 500.., .. } => {
            (Cause::Backend, "Read the server's log, and that of any proxy in front of it.")
        }
        ConnectError::Status { .. } | ConnectError::InvalidEndpoint(_) => (Cause::WrongPath, PATH_FIX),
    };
    let details = if let ConnectError::Status { details, .. } = error { details } else { Vec::new() };
    details.into_iter().fold(Diagnosis::new(cause, message, fix), |diagnosis, (name, text)| {
        diagnosis.with_evidence(name, text.lines().filter(|line| !line.trim().is_empty()).take(2))
    })
}
