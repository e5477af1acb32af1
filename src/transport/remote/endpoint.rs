//! A server's URL and headers, and the HTTP client configuration of both remote transports.

use std::net::TcpStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use indexmap::IndexMap;
use reqwest::cookie::Jar;
use reqwest::header::{COOKIE, HeaderMap, HeaderName, HeaderValue};
use reqwest::redirect::{Attempt, Policy};
use reqwest::{Certificate, Client, ClientBuilder};
use tokio_util::task::TaskTracker;
use url::{Host, Url};

use crate::Transport;
use crate::os::tls;

const MAX_REDIRECT_COUNT: usize = 5;
/// Shorter than the idle timeout of servers, since a request on a socket that is being closed is lost.
const POOL_IDLE_TIMEOUT: Duration = Duration::from_secs(1);
/// How long to wait for a killed server to release its port.
const PORT_RELEASE_TIMEOUT: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub struct Endpoint {
    pub transport: Transport,
    /// The scheme is `http` or `https`, also for a WebSocket.
    pub(super) url: Url,
    headers: HeaderMap,
    /// CA certificates that are trusted in addition to the system's.
    ca_certificates: Vec<Certificate>,
    /// Tracks the pending DELETE requests of dropped connections.
    pub(super) pending_deletes: TaskTracker,
}

impl Endpoint {
    /// Validates `url` and `headers`. Errors include neither the URL nor a header value, which may contain a
    /// token.
    pub fn new(
        url: &str,
        headers: impl IntoIterator<Item = (String, String)>,
        ca_certificates: Vec<Certificate>,
        pending_deletes: TaskTracker,
    ) -> Result<Self, String> {
        let transport =
            Self::parse_transport(url).ok_or("the URL must start with ws://, wss://, http:// or https://")?;
        let mut url = Url::parse(url).map_err(|error| format!("the URL is not valid: {error}"))?;
        _ = url.set_scheme(if matches!(url.scheme(), "wss" | "https") { "https" } else { "http" });
        let parse_header = |(name, value): (String, String)| {
            let name = HeaderName::try_from(name)
                .map_err(|_| "a header's name is not valid; write `NAME: VALUE`")?;
            let mut value = HeaderValue::try_from(value)
                .map_err(|_| format!("the header {name} has a character that is not printable ASCII"))?;
            value.set_sensitive(true);
            Ok::<_, String>((name, value))
        };
        // Join repeated headers, since the HTTP client would keep only the last value of each name.
        let mut joined = IndexMap::<String, String>::new();
        for (name, value) in headers {
            let separator = if name.eq_ignore_ascii_case("cookie") { "; " } else { ", " };
            let entry = joined.entry(name.to_ascii_lowercase());
            entry.and_modify(|values| values.extend([separator, &value])).or_insert(value);
        }
        let headers = joined.into_iter().map(parse_header).collect::<Result<_, _>>()?;
        Ok(Self { transport, url, headers, ca_certificates, pending_deletes })
    }

    pub fn parse_transport(url: &str) -> Option<Transport> {
        match &*url.split_once("://")?.0.to_ascii_lowercase() {
            "ws" | "wss" => Some(Transport::WebSocket),
            "http" | "https" => Some(Transport::Http),
            _ => None,
        }
    }

    /// Returns `host:port`.
    pub fn authority(&self) -> String {
        format!(
            "{}:{}",
            self.url.host_str().unwrap_or_default(),
            self.url.port_or_known_default().unwrap_or(0)
        )
    }

    pub fn path(&self) -> &str {
        self.url.path()
    }

    pub fn is_encrypted(&self) -> bool {
        self.url.scheme() == "https"
    }

    fn is_loopback(&self) -> bool {
        match self.url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        }
    }

    /// Whether a local process listens on the port, and could be mistaken for the server that is about to be
    /// spawned.
    pub fn is_port_in_use(&self) -> bool {
        let start = Instant::now();
        while self.is_loopback() && TcpStream::connect(self.authority()).is_ok() {
            if start.elapsed() > PORT_RELEASE_TIMEOUT {
                return true;
            }
            std::thread::sleep(PORT_RELEASE_TIMEOUT / 100);
        }
        false
    }

    /// Creates a cookie jar from the user's `Cookie` header. Sent as a header, it would suppress the cookies
    /// that the server sets.
    pub(super) fn create_cookie_jar(&self) -> Arc<Jar> {
        let jar = Jar::default();
        let pairs = self
            .headers
            .get_all(COOKIE)
            .iter()
            .flat_map(|value| value.to_str())
            .flat_map(|value| value.split(';'));
        for pair in pairs {
            jar.add_cookie_str(&format!("{pair}; Path=/"), &self.url);
        }
        Arc::new(jar)
    }

    pub(super) fn build_client(&self, cookies: Arc<Jar>, only_http2: bool) -> reqwest::Result<Client> {
        let mut builder = if self.is_encrypted() {
            tls::install_provider();
            Client::builder().tls_certs_merge(self.ca_certificates.clone())
        } else {
            tls::create_plaintext_client_builder()
        };
        if self.is_loopback() {
            builder = builder.no_proxy();
        }
        let set_http_version: fn(ClientBuilder) -> ClientBuilder = match self.transport {
            // Disable pooling: a server may close the socket after it rejects an upgrade.
            Transport::WebSocket => |builder| builder.http1_only().pool_max_idle_per_host(0),
            _ if only_http2 => ClientBuilder::http2_prior_knowledge,
            _ => std::convert::identity,
        };
        let mut headers = self.headers.clone();
        headers.remove(COOKIE);
        set_http_version(builder)
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            .cookie_provider(cookies)
            .redirect(Policy::custom(check_redirect))
            .referer(false)
            .pool_idle_timeout(POOL_IDLE_TIMEOUT)
            .build()
    }
}

/// Follows only same-origin redirects, since the user's headers are sent to the target, and only statuses 307
/// and 308, since others would change a POST to a GET.
fn check_redirect(attempt: Attempt) -> reqwest::redirect::Action {
    let is_same_origin =
        attempt.previous().iter().all(|previous_url| previous_url.origin() == attempt.url().origin());
    let keeps_method = matches!(attempt.status().as_u16(), 307 | 308);
    if is_same_origin && keeps_method && attempt.previous().len() <= MAX_REDIRECT_COUNT {
        attempt.follow()
    } else {
        attempt.stop()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn joins_values_of_repeated_header() {
        let headers = [("X-A", "one"), ("x-a", "two"), ("Cookie", "a=1"), ("Cookie", "b=2")];
        let headers = headers.map(|(name, value)| (name.to_owned(), value.to_owned()));
        let endpoint = Endpoint::new("ws://127.0.0.1/", headers, Vec::new(), TaskTracker::new()).unwrap();
        assert_eq!([&endpoint.headers["x-a"], &endpoint.headers[COOKIE]], ["one, two", "a=1; b=2"]);
    }
}
