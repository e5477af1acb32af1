//! Loopback test servers: the reference agent, proxies for it, and mock servers.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::request::Parts;
use axum::response::Response;
use futures_util::stream;
use serde_json::Value;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use crate::support::PROGRAM;

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn find_free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[allow(deprecated, reason = "the program uses the same")]
fn get_crypto_provider() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

pub fn build_http_client() -> reqwest::Client {
    _ = get_crypto_provider().install_default();
    reqwest::Client::builder().tls_certs_only([]).no_proxy().build().unwrap()
}

/// A reference agent server that the test starts, instead of the harness.
pub struct ReferenceServer {
    pub address: String,
    pub model_port: String,
    process: Child,
    _home: TempDir,
}

impl ReferenceServer {
    pub fn listen() -> Self {
        let home = tempfile::tempdir().unwrap();
        let model_port = find_free_port().to_string();
        let mut command = Command::new(PROGRAM);
        command.args(["agent", "--listen"]).env("HOME", home.path()).env("OPENAI_API_KEY", "dummy");
        command.env("OPENAI_BASE_URL", format!("http://127.0.0.1:{model_port}/v1"));
        let mut process = command.stdout(Stdio::piped()).spawn().unwrap();
        let banner = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        Self { address: banner.split('/').nth(2).unwrap().to_owned(), model_port, process, _home: home }
    }
}

impl Drop for ReferenceServer {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// Serves the routes until the tests end, and returns the address.
pub fn start_server(routes: Router) -> String {
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap().to_string();
    let listener = axum::serve::ListenerExt::tap_io(listener, |socket| _ = socket.set_nodelay(true));
    RUNTIME.spawn(async { axum::serve(listener, routes).await });
    address
}

/// A request received by the proxy.
#[derive(Clone)]
pub struct ProxiedRequest {
    pub head: Parts,
    /// Null unless the body is JSON.
    pub message: Value,
    body: axum::body::Bytes,
    upstream: String,
    client: reqwest::Client,
}

impl ProxiedRequest {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name)?.to_str().ok()
    }

    pub async fn forward(self) -> Response {
        let request = self.client.request(self.head.method, format!("http://{}/acp", self.upstream));
        let upstream_response = request.headers(self.head.headers).body(self.body).send().await.unwrap();
        let mut response = Response::builder().status(upstream_response.status());
        for name in ["content-type", "acp-connection-id"] {
            response = upstream_response
                .headers()
                .get(name)
                .into_iter()
                .fold(response, |builder, value| builder.header(name, value));
        }
        let chunks = stream::unfold(upstream_response, |mut upstream_response| async {
            Some((upstream_response.chunk().await.transpose()?, upstream_response))
        });
        response.body(Body::from_stream(chunks)).unwrap()
    }
}

/// Starts a Streamable HTTP reverse proxy for `agent`. Returns its URL and its request log.
pub fn start_proxy<ResponseFuture: Future<Output = Response> + Send>(
    agent: &ReferenceServer,
    handle: impl Fn(ProxiedRequest) -> ResponseFuture + Clone + Send + Sync + 'static,
) -> (String, Arc<Mutex<Vec<ProxiedRequest>>>) {
    let upstream = agent.address.clone();
    let client = build_http_client();
    let log = Arc::new(Mutex::new(Vec::new()));
    let request_log = log.clone();
    let address = start_server(Router::new().fallback(async move |request: Request| {
        let (head, body) = request.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let message = serde_json::from_slice(&body).unwrap_or_default();
        let proxied_request = ProxiedRequest { head, message, body, upstream, client };
        request_log.lock().unwrap().push(proxied_request.clone());
        handle(proxied_request).await
    }));
    (format!("http://{address}/acp"), log)
}

/// Starts a TLS proxy for `agent` with a `localhost` certificate signed by `ca.pem` in `directory`. Returns its port.
pub fn start_tls_proxy(agent: &ReferenceServer, directory: &std::path::Path) -> u16 {
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};

    let leaf =
        "-CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false";
    for (name, options) in [("ca", ""), ("leaf", leaf)] {
        let line = format!(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem {options}"
        );
        let output =
            Command::new("openssl").args(line.split_whitespace()).current_dir(directory).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let chain = vec![CertificateDer::from_pem_file(directory.join("leaf.pem")).unwrap()];
    let key = PrivateKeyDer::from_pem_file(directory.join("leaf.key")).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(get_crypto_provider().into())
        .with_safe_default_protocol_versions();
    let mut config = builder.unwrap().with_no_client_auth().with_single_cert(chain, key).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];

    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config));
    let upstream = agent.address.clone();
    let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let port = listener.local_addr().unwrap().port();
    RUNTIME.spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let handshake = acceptor.accept(socket);
            let upstream = upstream.clone();
            tokio::spawn(async move {
                let mut tls_stream = handshake.await?;
                let mut upstream_stream = tokio::net::TcpStream::connect(upstream).await?;
                tokio::io::copy_bidirectional(&mut tls_stream, &mut upstream_stream).await
            });
        }
    });
    port
}
