//! A provider-independent representation of an agent's request to its model.

use serde_json::Value;

use super::schema::Schema;

#[derive(Debug, Default)]
pub struct Request {
    pub model: String,
    pub messages: Vec<(Role, String)>,
    pub tools: Vec<Tool>,
    /// The raw request body, for searching content that is not in `messages`.
    pub(super) raw_body: String,
    pub(super) format: ResponseFormat,
    pub(super) tool_choice: ToolChoice,
    /// Whether the response must omit token counts.
    pub(super) omits_usage: bool,
    pub(super) stream: bool,
    /// The id of the previous completion, if the provider stores the conversation.
    pub(super) previous_completion_id: Option<String>,
}

/// The required format of the completion's text.
#[derive(Debug, Default)]
pub(super) enum ResponseFormat {
    #[default]
    Text,
    Json,
    Schema(Value),
}

impl ResponseFormat {
    pub fn new<const N: usize>(schemas: [&Value; N], is_json: bool) -> Self {
        match schemas.into_iter().find(|schema| schema.is_object()) {
            Some(schema) => Self::Schema(schema.clone()),
            None if is_json => Self::Json,
            None => Self::Text,
        }
    }
}

/// Whether the request forces a tool call, as a classifier request does.
#[derive(Debug, Default, PartialEq)]
pub(super) enum ToolChoice {
    #[default]
    Auto,
    AnyTool,
    Tool(String),
}

impl ToolChoice {
    pub fn new(is_forced: bool, name: &Value) -> Self {
        match name.as_str() {
            _ if !is_forced => Self::Auto,
            Some(name) => Self::Tool(name.to_owned()),
            None => Self::AnyTool,
        }
    }

    /// Parses the `tool_choice` of OpenAI's Chat Completions or Responses API.
    pub fn from_openai(choice: &Value) -> Self {
        let allowed = choice.get("allowed_tools").unwrap_or(choice);
        let (is_forced, tool) = match choice["type"].as_str() {
            Some("allowed_tools") => (allowed["mode"] == "required", &allowed["tools"][0]),
            kind => (kind.is_some() || choice == "required", choice),
        };
        Self::new(is_forced, &tool.get("function").unwrap_or(tool)["name"])
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    System,
    User,
    Assistant,
    ToolResult,
}

impl Role {
    pub(super) fn from_name(name: &Value) -> Self {
        match name.as_str() {
            Some("system" | "developer") => Self::System,
            Some("assistant" | "model") => Self::Assistant,
            Some("tool" | "function") => Self::ToolResult,
            _ => Self::User,
        }
    }
}

#[derive(Debug)]
pub struct Tool {
    pub name: String,
    pub(super) description: String,
    pub(super) parameters: Value,
    /// Whether the tool takes raw text instead of JSON arguments.
    pub(super) freeform: bool,
}

impl Tool {
    pub(super) fn from_declaration(declaration: &Value, parameters: &Value) -> Option<Self> {
        Some(Self {
            name: declaration["name"].as_str()?.to_owned(),
            description: declaration["description"].as_str().unwrap_or_default().to_owned(),
            parameters: parameters.clone(),
            freeform: declaration["type"] == "custom" && parameters.is_null(),
        })
    }

    pub(super) fn schema(&self) -> Schema<'_> {
        Schema::new(&self.parameters)
    }

    pub(super) fn first_sentence(&self) -> &str {
        self.description.split(['.', '\n']).next().unwrap_or_default()
    }
}

impl Request {
    /// Creates a request from `model` and `stream`, which all APIs except Gemini encode identically.
    pub(super) fn from_common_fields(body: &Value) -> Self {
        let model = body["model"].as_str().unwrap_or_default().to_owned();
        Self { model, stream: body["stream"] == true, ..Self::default() }
    }

    /// Returns the messages after the first user message that contains `nonce`.
    pub fn find_messages_after(&self, nonce: &str) -> Option<&[(Role, String)]> {
        let prompt_index =
            self.messages.iter().position(|(role, text)| *role == Role::User && text.contains(nonce))?;
        Some(&self.messages[prompt_index + 1..])
    }

    /// The system text that precedes the conversation.
    pub fn get_system_prompt(&self) -> String {
        self.messages
            .iter()
            .take_while(|(role, _)| *role == Role::System)
            .map(|(_, text)| format!("{text}\n"))
            .collect()
    }

    /// Joins the text of all messages with `role`.
    pub fn get_text_by_role(&self, role: Role) -> String {
        let texts: Vec<_> = self
            .messages
            .iter()
            .filter(|(message_role, _)| *message_role == role)
            .map(|(_, text)| text.as_str())
            .collect();
        texts.join("\n")
    }

    /// Concatenates the user messages, starting at the first message that contains `nonce`.
    pub fn get_prompt_text(&self, nonce: &str) -> String {
        let from_prompt = self.messages.iter().skip_while(|(_, text)| !text.contains(nonce));
        from_prompt.filter(|(role, _)| *role == Role::User).map(|(_, text)| text.as_str()).collect()
    }

    pub fn contains_text(&self, text: &str) -> bool {
        self.raw_body.contains(text) || self.messages.iter().any(|(_, message)| message.contains(text))
    }
}
