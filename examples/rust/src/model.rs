//! The part of the chat completions API that the agent needs.

use std::env;

use agent_client_protocol::{Error, Result};
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Model {
    http: reqwest::Client,
    url: String,
    key: String,
    name: String,
}

#[derive(Deserialize)]
struct Completion {
    choices: [Choice; 1],
}

#[derive(Deserialize)]
pub struct Choice {
    pub message: Message,
    pub finish_reason: Option<String>,
}

#[derive(Deserialize)]
pub struct Message {
    pub content: Option<String>,
    pub refusal: Option<String>,
    pub tool_calls: Option<Vec<Value>>,
}

impl Model {
    pub fn from_env() -> Result<Self, String> {
        let read_variable = |name| env::var(name).map_err(|error| format!("{name}: {error}"));
        Ok(Self {
            http: reqwest::Client::new(),
            url: format!("{}/chat/completions", read_variable("OPENAI_BASE_URL")?.trim_end_matches('/')),
            key: read_variable("OPENAI_API_KEY")?,
            name: env::var("OPENAI_MODEL").unwrap_or_else(|_| "gpt-6.2-sol".into()),
        })
    }

    pub async fn complete(&self, system: &str, history: &[Value], tools: &[Value]) -> Result<Choice> {
        let system = json!({"role": "system", "content": system});
        let messages: Vec<_> = [&system].into_iter().chain(history).collect();
        let mut body = json!({"model": self.name, "messages": messages});
        if !tools.is_empty() {
            body["tools"] = tools.into();
        }
        let completion = async {
            let response = self.http.post(&self.url).bearer_auth(&self.key).json(&body).send().await?;
            response.error_for_status()?.json().await
        };
        let Completion { choices: [choice] } = completion.await.map_err(Error::into_internal_error)?;
        Ok(choice)
    }
}

/// Describes a tool whose parameters are all required strings.
pub fn define_tool(name: &str, description: &str, parameters: &[&str]) -> Value {
    let properties: Value = parameters.iter().map(|&name| (name, json!({"type": "string"}))).collect();
    let parameters = json!({"type": "object", "properties": properties, "required": parameters});
    json!({"type": "function", "function": {"name": name, "description": description, "parameters": parameters}})
}
