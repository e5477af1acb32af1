//! Authentication and logout. Every connection starts authenticated, and the state is not persisted.

use std::sync::atomic::{AtomicBool, Ordering};

use serde::Deserialize;
use serde_json::{Value, json};

use super::editor::{Capabilities, Editor};
use super::rpc::{Error, RpcResult};

const API_KEY_METHOD: &str = "api-key";
/// Environment variable that the editor sets when it runs the `terminal` authentication method.
const SIGN_IN_VARIABLE: &str = "ACP_CONFORM_REFERENCE_SIGN_IN";

pub fn is_sign_in_launch() -> bool {
    std::env::var_os(SIGN_IN_VARIABLE).is_some()
}

pub fn list_methods(capabilities: Capabilities) -> Vec<Value> {
    let (mut api_key, id_key, env) = if capabilities.is_v2 {
        (json!({"type": "agent"}), "methodId", json!([{"name": SIGN_IN_VARIABLE, "value": "1"}]))
    } else {
        (json!({}), "id", json!({SIGN_IN_VARIABLE: "1"}))
    };
    api_key[id_key] = json!(API_KEY_METHOD);
    api_key["name"] = json!("API key");
    api_key["description"] = json!("Use OPENAI_API_KEY");
    let mut methods = vec![api_key];
    if capabilities.terminal_auth {
        methods.push(json!({
            "type": "terminal",
            id_key: "terminal",
            "name": "Sign in from a terminal",
            "args": [],
            "env": env,
        }));
    }
    methods
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AuthenticateParams {
    method_id: String,
}

pub struct Auth {
    editor: Editor,
    is_signed_in: AtomicBool,
}

impl Auth {
    pub fn new(editor: Editor) -> Self {
        Self { editor, is_signed_in: AtomicBool::new(true) }
    }

    pub fn require_signed_in(&self) -> RpcResult<()> {
        if self.is_signed_in.load(Ordering::Relaxed) { Ok(()) } else { Err(Error::auth_required()) }
    }

    pub fn authenticate(&self, request: AuthenticateParams) -> RpcResult {
        if request.method_id != API_KEY_METHOD {
            return Err(Error::invalid_params("Unknown authentication method"));
        }
        self.set_signed_in(true);
        Ok(json!({}))
    }

    pub fn logout(&self) -> Value {
        self.set_signed_in(false);
        json!({})
    }

    pub fn build_status(&self) -> Value {
        if self.is_signed_in.load(Ordering::Relaxed) {
            json!({"state": "authenticated", "accounts": [{"label": "API key", "active": true}]})
        } else {
            json!({"state": "unauthenticated"})
        }
    }

    fn set_signed_in(&self, signed_in: bool) {
        if self.is_signed_in.swap(signed_in, Ordering::Relaxed) != signed_in {
            self.editor.send_notification("auth/status_update", self.build_status());
        }
    }
}
