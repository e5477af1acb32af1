//! Merges and validates the options and preset fields of a remote agent's endpoint.

use reqwest::Certificate;
use tokio_util::task::TaskTracker;

use super::{Error, Options, Preset};
use crate::transport::remote::Endpoint;
use crate::util::input_file::Source;
use crate::{Protocol, Transport};

const PORT_PLACEHOLDER: &str = "{port}";
const MAX_BUNDLE_MIB: u64 = 4;

/// An [`Endpoint`] with unexpanded placeholders.
pub(crate) struct EndpointTemplate {
    pub url: String,
    pub transport: Transport,
    headers: Vec<(String, String)>,
    ca_certificates: Vec<Certificate>,
    pending_deletes: TaskTracker,
}

impl EndpointTemplate {
    /// Returns `None` for stdio. Sets `preset.command` to the server's command, or clears it if the server is
    /// already running.
    pub(super) fn from_options(options: &Options, preset: &mut Preset) -> Result<Option<Self>, Error> {
        let usage_error = |message: &str| Err(Error::Usage(message.to_owned()));
        let Some(url) = preset.url.clone() else {
            let is_remote =
                !options.headers.is_empty() || options.ca_cert.is_some() || options.model_port.is_some();
            return if is_remote {
                usage_error("--header, --ca-cert and --model-port need --url")
            } else {
                Ok(None)
            };
        };
        // The commands of built-in presets use stdio.
        if preset.is_built_in && options.command.is_empty() {
            match preset.name == "reference" && url.contains(PORT_PLACEHOLDER) {
                true => preset.command.extend(["--listen", PORT_PLACEHOLDER].map(str::to_owned)),
                false => (preset.command, preset.companion) = (Vec::new(), None),
            }
        }
        let headers = options.merge_headers(preset);
        let bundle = options.ca_cert.as_ref().or(preset.ca_cert.as_ref());
        let ca_certificates = bundle.map(|file| read_ca_certificates(file)).transpose()?.unwrap_or_default();
        let mut template = Self {
            url,
            transport: Transport::Stdio,
            headers,
            ca_certificates,
            pending_deletes: TaskTracker::new(),
        };
        template.transport = template.build_endpoint(|text| text.replace(PORT_PLACEHOLDER, "1"))?.transport;
        match (preset.command.is_empty(), template.transport) {
            (_, Transport::Http) if options.protocol == Some(Protocol::Control) => usage_error(
                "Streamable HTTP begins with `initialize`, which --protocol control lacks; use a ws:// URL",
            ),
            (true, _) if template.has_port_placeholder() => {
                usage_error("{port} is for a server that the harness starts; give its command after --")
            }
            (true, _) if !options.env.is_empty() || options.cwd.is_some() => usage_error(
                "--env and --cwd are for a server that the harness starts; give its command after --",
            ),
            (false, _) if options.model_port.is_some() => usage_error(
                "--model-port is for a server that is already running; one that the harness starts gets {model_url}",
            ),
            _ => Ok(Some(template)),
        }
    }

    pub fn build_endpoint(&self, expand: impl Fn(&str) -> String) -> Result<Endpoint, Error> {
        let headers = self.headers.iter().map(|(name, value)| (name.clone(), expand(value)));
        Endpoint::new(&expand(&self.url), headers, self.ca_certificates.clone(), self.pending_deletes.clone())
            .map_err(Error::Usage)
    }

    /// Whether the URL has `{port}`, so that several servers can run concurrently.
    pub fn has_port_placeholder(&self) -> bool {
        self.url.contains(PORT_PLACEHOLDER)
    }

    /// Waits for the pending `DELETE` request of each closed connection.
    pub async fn wait_for_pending_deletes(&self) {
        self.pending_deletes.close();
        self.pending_deletes.wait().await;
    }
}

fn read_ca_certificates(file: &std::path::Path) -> Result<Vec<Certificate>, Error> {
    let source =
        Source::read("certificate", file, MAX_BUNDLE_MIB).map_err(|error| Error::Usage(error.to_string()))?;
    let certificates = Certificate::from_pem_bundle(source.text.as_bytes())
        .ok()
        .filter(|certificates| !certificates.is_empty());
    certificates
        .ok_or_else(|| Error::Usage(format!("{} contains no certificate in PEM format", file.display())))
}
