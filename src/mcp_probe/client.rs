//! What an MCP client has declared: its protocol revision and its elicitation modes.

use serde_json::Value;

use super::error::Error;
use super::protocol::{ElicitationMode, Revision};

pub(super) const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
pub(super) const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";

#[derive(Clone, Copy)]
pub(super) struct Client {
    pub revision: Revision,
    supports_form: bool,
    supports_url: bool,
}

impl Client {
    pub fn new(revision: Revision, capabilities: &Value) -> Self {
        let elicitation = &capabilities["elicitation"];
        let is_declared = revision >= Revision::V2025_06_18 && elicitation.is_object();
        let supports_url = revision >= Revision::V2025_11_25 && elicitation["url"].is_object();
        // An `elicitation` object without a mode declares form support.
        let supports_form = is_declared && (elicitation["form"].is_object() || !supports_url);
        Self { revision, supports_form, supports_url }
    }

    /// Negotiates the requested revision, or else the latest one that has `initialize`.
    pub fn from_initialize(params: &Value) -> Result<Self, Error> {
        let Some(requested) = params["protocolVersion"].as_str() else {
            return Err(Error::InvalidParams("`protocolVersion` must be a string"));
        };
        let revision = parse_revision(requested).ok().filter(|revision| !revision.is_stateless());
        Ok(Self::new(revision.unwrap_or(Revision::V2025_11_25), &params["capabilities"]))
    }

    /// `None` if `params._meta` does not select a stateless revision.
    pub fn from_metadata(params: &Value) -> Result<Option<Self>, Error> {
        let metadata = &params["_meta"];
        let Some(requested) = metadata[VERSION_KEY].as_str() else { return Ok(None) };
        let revision = parse_revision(requested)?;
        if !revision.is_stateless() {
            return Ok(None);
        }
        if !metadata[CAPABILITIES_KEY].is_object() {
            return Err(Error::InvalidParams("`_meta` lacks io.modelcontextprotocol/clientCapabilities"));
        }
        Ok(Some(Self::new(revision, &metadata[CAPABILITIES_KEY])))
    }

    pub fn supports(self, mode: ElicitationMode) -> bool {
        match mode {
            ElicitationMode::Form => self.supports_form,
            ElicitationMode::Url => self.supports_url,
        }
    }
}

pub(super) fn parse_revision(name: &str) -> Result<Revision, Error> {
    let revision = Revision::ALL.into_iter().find(|revision| revision.name() == name);
    revision.ok_or_else(|| Error::UnsupportedVersion(name.to_owned()))
}
