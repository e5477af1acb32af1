//! The editors that `run --client` emulates, with their capabilities, timeouts and supported methods.
//!
//! The data comes from each editor's source code, at the version in its `clientInfo`.

use serde_json::{Value, json};
use strum::{EnumMessage, EnumString, IntoStaticStr, VariantArray};

use crate::protocol::method;
use crate::transcript::ClientTimeout;
use crate::util::json::get_items;

/// A real editor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, EnumMessage, IntoStaticStr, VariantArray, EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Profile {
    Zed,
    #[strum(serialize = "codecompanion")]
    CodeCompanion,
    AgentShell,
    #[strum(serialize = "devoxxgenie")]
    DevoxxGenie,
}

impl Profile {
    /// The editor's name as a value of `--client`.
    pub fn name(self) -> String {
        <&str>::from(self).to_owned()
    }

    pub fn from_name(name: &str) -> Option<Self> {
        name.parse().ok()
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::Zed => "Zed",
            Self::CodeCompanion => "CodeCompanion",
            Self::AgentShell => "agent-shell",
            Self::DevoxxGenie => "DevoxxGenie",
        }
    }

    pub fn summary(self) -> &'static str {
        match self {
            Self::Zed => "Zed: files, terminals and forms; UUIDs as ids; many sessions in one process",
            Self::CodeCompanion => {
                "CodeCompanion for Neovim: files; 20 s timeout for blocking setup requests; ignores unknown requests"
            }
            Self::AgentShell => "agent-shell for Emacs: files; adds a custom field to session/cancel",
            Self::DevoxxGenie => {
                "DevoxxGenie for IntelliJ: files and terminals; one process and a 120 s timeout per prompt; responses violate the schema"
            }
        }
    }

    /// The params of `initialize`.
    pub(crate) fn build_initialize_params(self) -> Value {
        let fs = json!({"readTextFile": true, "writeTextFile": true});
        let (capabilities, info) = match self {
            Self::Zed => (
                json!({
                    "fs": fs,
                    "terminal": true,
                    "auth": {"terminal": true},
                    "session": {"configOptions": {"boolean": {}}},
                    "elicitation": {"form": {}, "url": {}},
                    "_meta": {"terminal_output": true, "terminal-auth": true},
                }),
                json!({"name": "zed", "title": "Zed", "version": "1.13.2"}),
            ),
            Self::CodeCompanion => {
                (json!({"fs": fs}), json!({"name": "CodeCompanion.nvim", "version": "1.0.0"}))
            }
            Self::AgentShell => (
                json!({"fs": fs}),
                json!({"name": "agent-shell", "title": "Emacs Agent Shell", "version": "0.53.1"}),
            ),
            Self::DevoxxGenie => {
                (json!({"fs": fs, "terminal": true}), json!({"name": "DevoxxGenie", "version": "1.0.0"}))
            }
        };
        json!({"protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": info})
    }

    /// Whether the editor has a handler for the agent's request.
    pub(super) fn supports_method(self, method: &str) -> bool {
        match method.split('/').next().unwrap_or_default() {
            "terminal" => matches!(self, Self::Zed | Self::DevoxxGenie),
            "elicitation" => self == Self::Zed,
            _ => matches!(
                method,
                method::SESSION_REQUEST_PERMISSION | method::FS_READ_TEXT_FILE | method::FS_WRITE_TEXT_FILE
            ),
        }
    }

    /// The editor's request timeout, or `None` if it has none.
    pub(crate) fn request_timeout(self) -> Option<ClientTimeout> {
        match self {
            Self::CodeCompanion => Some(ClientTimeout { seconds: 20, for_prompts: false }),
            Self::DevoxxGenie => Some(ClientTimeout { seconds: 120, for_prompts: true }),
            Self::Zed | Self::AgentShell => None,
        }
    }

    /// Lists the editor's behaviours that affect its users but that a run does not test.
    pub(crate) fn list_caveats(
        self,
        command: &[String],
        initialize_result: &Value,
        is_authenticated: bool,
    ) -> Vec<String> {
        let first_auth_method =
            get_items(&initialize_result["authMethods"]).first().and_then(|method| method["id"].as_str());
        match (self, first_auth_method) {
            (Self::CodeCompanion, Some(method)) if !is_authenticated => vec![format!(
                "CodeCompanion first calls `authenticate`, by default with `{method}`. That may open a browser, so it is emulated only with --auth."
            )],
            (Self::DevoxxGenie, _) => {
                let timeout_note = "DevoxxGenie has a timeout of 120 s for a turn, and 30 s for a command.";
                let argument_note = "DevoxxGenie passes exactly one argument, and this command does not have one, so it may need a wrapper script.";
                [timeout_note]
                    .into_iter()
                    .chain((command.len() != 2).then_some(argument_note))
                    .map(str::to_owned)
                    .collect()
            }
            _ => Vec::new(),
        }
    }
}
