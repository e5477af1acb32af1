//! A session's settings, which the editor accesses through two APIs: `modes` and `configOptions`.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Session, Sessions};
use crate::reference::editor::Capabilities;
use crate::reference::rpc::{Error, RpcResult};

const MODELS: [(&str, &str); 2] = [("reference-large", "Large"), ("reference-small", "Small")];

#[derive(Clone, Copy, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    Ask,
    Code,
    Plan,
}

impl Mode {
    const ALL: [Self; 3] = [Self::Ask, Self::Code, Self::Plan];

    fn name(self) -> &'static str {
        match self {
            Self::Ask => "Ask",
            Self::Code => "Code",
            Self::Plan => "Plan",
        }
    }

    pub fn description(self) -> &'static str {
        match self {
            Self::Ask => "Writes, commands and MCP calls need the user's permission",
            Self::Code => "Tools run without asking",
            Self::Plan => "Reading and planning only",
        }
    }
}

#[derive(Clone, Deserialize, Serialize)]
pub struct Settings {
    pub mode: Mode,
    pub model: String,
    pub show_thoughts: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self { mode: Mode::Ask, model: MODELS[0].0.to_owned(), show_thoughts: true }
    }
}

impl Settings {
    pub fn build_mode_state(&self) -> Value {
        let describe =
            |mode: Mode| json!({"id": mode, "name": mode.name(), "description": mode.description()});
        json!({"currentModeId": self.mode, "availableModes": Mode::ALL.map(describe)})
    }

    pub fn build_config_options(&self, capabilities: Capabilities) -> Vec<Value> {
        let modes = Mode::ALL.map(|mode| json!({"value": mode, "name": mode.name()}));
        let models = MODELS.map(|(value, name)| json!({"value": value, "name": name}));
        let mut options = vec![
            build_select_option("mode", "Mode", json!(self.mode), &modes),
            build_select_option("model", "Model", json!(self.model), &models),
        ];
        if capabilities.boolean_options {
            options.push(json!({
                "id": "show_thoughts",
                "name": "Show thoughts",
                "type": "boolean",
                "currentValue": self.show_thoughts,
            }));
        }
        options
    }

    /// Builds the config options of a child session. They cannot be set, so each lists only its current
    /// value.
    pub fn build_read_only_options(&self) -> Vec<Value> {
        let mut options = self.build_config_options(Capabilities::default());
        for option in &mut options {
            let current_value = option["currentValue"].clone();
            if let Some(choices) = option["options"].as_array_mut() {
                choices.retain(|choice| choice["value"] == current_value);
            }
        }
        options
    }

    fn set_option(&mut self, option: &str, value: &Value, capabilities: Capabilities) -> Option<()> {
        match option {
            "mode" => self.mode = Mode::ALL.into_iter().find(|mode| json!(mode) == *value)?,
            "model" => self.model = MODELS.iter().find(|(model, _)| value == model)?.0.to_owned(),
            "show_thoughts" if capabilities.boolean_options => self.show_thoughts = value.as_bool()?,
            _ => return None,
        }
        Some(())
    }
}

fn build_select_option(id: &str, name: &str, current_value: Value, choices: &[Value]) -> Value {
    json!({
        "id": id,
        "name": name,
        "category": id,
        "type": "select",
        "currentValue": current_value,
        "options": choices,
    })
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetModeParams {
    session_id: String,
    mode_id: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SetOptionParams {
    session_id: String,
    config_id: String,
    value: Value,
}

impl Sessions {
    pub fn set_mode(&self, request: SetModeParams) -> RpcResult {
        let session = self.get_open_session(&request.session_id)?;
        session.set_option("mode", &json!(request.mode_id))?;
        session.send_options_update();
        Ok(json!({}))
    }

    pub fn set_option(&self, request: SetOptionParams) -> RpcResult {
        let session = self.get_open_session(&request.session_id)?;
        session.set_option(&request.config_id, &request.value)?;
        // Version 2 sends an update for every change. Version 1 needs one only to synchronize `modes` with
        // the `mode` option.
        if self.editor.capabilities().is_v2 {
            session.send_options_update();
        } else if request.config_id == "mode" {
            session.send_mode_update();
        }
        Ok(session.adapt_result(
            json!({"configOptions": session.settings().build_config_options(self.editor.capabilities())}),
        ))
    }
}

impl Session {
    pub fn settings(&self) -> Settings {
        self.record.lock().settings.clone()
    }

    /// Changes the mode without a request from the editor, and sends both the mode update and the config
    /// option update.
    pub fn switch_mode(&self, mode: Mode) {
        self.record.lock().settings.mode = mode;
        self.send_mode_update();
        self.send_options_update();
    }

    fn set_option(&self, option: &str, value: &Value) -> RpcResult<()> {
        let accepted = self.record.lock().settings.set_option(option, value, self.editor.capabilities());
        accepted.ok_or_else(|| Error::invalid_params("No such setting or value"))?;
        self.save_record()
    }

    fn send_mode_update(&self) {
        self.send_transient_update(
            json!({"sessionUpdate": "current_mode_update", "currentModeId": self.settings().mode}),
        );
    }

    fn send_options_update(&self) {
        let options = self.settings().build_config_options(self.editor.capabilities());
        self.send_transient_update(
            json!({"sessionUpdate": "config_option_update", "configOptions": options}),
        );
    }
}
