//! Errors in connecting to a server.

use std::error::Error;
use std::io;
use std::time::Duration;

use reqwest::Response;
use reqwest::header::{LOCATION, WWW_AUTHENTICATE};

use super::body::read_body;

/// The size limit and the timeout for reading the body of an error response.
const MAX_ERROR_BODY_BYTES: usize = 16 << 10;
const ERROR_BODY_TIMEOUT: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("has not responded")]
    NoResponse,
    #[error("refused the connection")]
    Refused,
    #[error("has an untrusted certificate: {0}")]
    Certificate(String),
    /// DNS resolution, routing or the TLS handshake failed.
    #[error("could not be reached: {0}")]
    Unreachable(String),
    #[error("aborted the connection: {0}")]
    Aborted(String),
    /// `details` holds the headers and the body that may explain `status`, as name-value pairs.
    #[error("responded with HTTP status {status}")]
    Status { status: u16, details: Vec<(&'static str, String)> },
    #[error("{0}")]
    InvalidEndpoint(&'static str),
}

impl ConnectError {
    pub(super) async fn from_response(response: Response) -> Self {
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let body = tokio::time::timeout(ERROR_BODY_TIMEOUT, read_body(response, MAX_ERROR_BODY_BYTES)).await;
        Self::from_parts(status, &headers, &body.ok().flatten().unwrap_or_default())
    }

    pub(super) fn from_parts(status: u16, headers: &reqwest::header::HeaderMap, body: &[u8]) -> Self {
        let header = |name| headers.get(name).map_or(&[][..], |value| value.as_bytes());
        let body = &body[..body.len().min(MAX_ERROR_BODY_BYTES)];
        let parts =
            [("location", header(LOCATION)), ("www-authenticate", header(WWW_AUTHENTICATE)), ("body", body)];
        let details = parts.into_iter().filter(|(_, bytes)| !bytes.trim_ascii().is_empty());
        Self::Status {
            status,
            details: details.map(|(name, bytes)| (name, String::from_utf8_lossy(bytes).into())).collect(),
        }
    }
}

impl From<reqwest::Error> for ConnectError {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let causes =
            || std::iter::successors(Some(&error as &(dyn Error + 'static)), |&cause| cause.source());
        let root_cause = causes().last().map(ToString::to_string).unwrap_or_default();
        let mut kinds = causes().filter_map(|cause| cause.downcast_ref::<io::Error>()).map(io::Error::kind);
        if kinds.any(|kind| kind == io::ErrorKind::ConnectionRefused) {
            Self::Refused
        // Each platform's TLS library has its own error types, but all of their messages contain
        // "certificate".
        } else if root_cause.to_lowercase().contains("certificate") {
            Self::Certificate(root_cause)
        } else if error.is_connect() {
            Self::Unreachable(root_cause)
        } else {
            Self::Aborted(root_cause)
        }
    }
}
