//! The client capabilities that are advertised in `initialize`.

use serde_json::{Value, json};

use crate::Protocol;

/// The sets of client capabilities that scenarios use. Each set needs a separate agent process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Capabilities {
    /// Every capability in the stable schema.
    #[default]
    All,
    /// An empty object.
    None,
    /// `fs.readTextFile` and `elicitation.form`; every other flag is false.
    ReadOnly,
    /// `fs.writeTextFile` and `terminal`; `elicitation` is an empty object, which advertises no mode.
    WriteAndRun,
}

impl Capabilities {
    /// Builds the params of `initialize` for `protocol`.
    pub fn build_initialize_params(self, protocol: Protocol) -> Value {
        if protocol != Protocol::V2 {
            return self.build_v1_initialize_params();
        }
        let capabilities = match self {
            Self::All => json!({"auth": {"terminal": {}}, "elicitation": {"form": {}, "url": {}}}),
            Self::None => json!({}),
            Self::ReadOnly => json!({"auth": {"terminal": null}, "elicitation": {"form": {}}}),
            Self::WriteAndRun => json!({"elicitation": {}}),
        };
        json!({"protocolVersion": 2, "capabilities": capabilities, "info": build_client_info()})
    }

    /// Builds the params of `initialize` for protocol version 1.
    pub fn build_v1_initialize_params(self) -> Value {
        let capabilities = match self {
            Self::All => json!({
                "fs": {"readTextFile": true, "writeTextFile": true},
                "terminal": true,
                "auth": {"terminal": true},
                "session": {"compaction": {}, "configOptions": {"boolean": {}}, "notices": {}},
                "elicitation": {"form": {}, "url": {}},
                "plan": {},
                "subagents": {},
            }),
            Self::None => json!({}),
            Self::ReadOnly => json!({
                "fs": {"readTextFile": true, "writeTextFile": false},
                "terminal": false,
                "auth": {"terminal": false},
                "elicitation": {"form": {}},
            }),
            Self::WriteAndRun => json!({"fs": {"writeTextFile": true}, "terminal": true, "elicitation": {}}),
        };
        json!({"protocolVersion": 1, "clientCapabilities": capabilities, "clientInfo": build_client_info()})
    }
}

fn build_client_info() -> Value {
    json!({"name": "acp-conform", "version": env!("CARGO_PKG_VERSION")})
}
