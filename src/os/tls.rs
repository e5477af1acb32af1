//! Installs the TLS provider, which every HTTP client needs even if it never uses TLS.

/// Must be called before a client is built. Does nothing outside Linux, where the system's TLS library is
/// used.
pub fn install_provider() {
    // This fails if the host program has already installed a provider, which works equally well.
    #[cfg(target_os = "linux")]
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but the other provider is slow to build"
    )]
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// Creates a client builder for `http://` URLs only. It skips loading the system's certificates, which is
/// slow and fails on a system without any.
pub fn create_plaintext_client_builder() -> reqwest::ClientBuilder {
    install_provider();
    reqwest::Client::builder().tls_certs_only([])
}
