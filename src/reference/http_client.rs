//! HTTP client construction and URL checks.

use url::{Host, Url};

use crate::os::tls;

/// Builds a client for `url` without connection pooling, because a request is lost if it is sent on a
/// connection that the server is closing.
pub fn build_client(url: &str) -> reqwest::Result<reqwest::Client> {
    tls::install_provider();
    let is_encrypted = Url::parse(url).is_ok_and(|url| url.scheme() == "https");
    let builder =
        if is_encrypted { reqwest::Client::builder() } else { tls::create_plaintext_client_builder() };
    builder.no_proxy().pool_max_idle_per_host(0).build()
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}
