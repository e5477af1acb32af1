//! The actions that a script performs through the agent's tools.

use std::path::PathBuf;

use super::control::EditorCall;

pub(super) const PLAN_TEXT: &str = "Say hello, and nothing else.";

/// The purpose of a tool call. The tool is selected from those that the agent offers.
#[derive(Clone, Debug)]
pub enum Action {
    Read(PathBuf),
    Write(PathBuf, String),
    Run(String),
    /// Plan entries, each with a flag that is true if the entry is completed.
    Plan(Vec<(String, bool)>),
    Ask(String),
    Delegate(String),
    LeavePlanMode,
    /// The unprefixed name of an MCP server's tool, and its `text` argument.
    Mcp(String, String),
    /// A query or an action of the Agent Control Protocol.
    Editor(EditorCall),
}

impl Action {
    /// Returns a substring that any request caused by this action contains.
    pub fn get_target_text(&self) -> String {
        match self {
            Self::Read(path) | Self::Write(path, _) => {
                path.file_name().unwrap_or_default().to_string_lossy().into_owned()
            }
            Self::Run(text) | Self::Ask(text) | Self::Delegate(text) | Self::Mcp(_, text) => text.clone(),
            Self::Plan(entries) => entries.first().map(|(text, _)| text.clone()).unwrap_or_default(),
            Self::LeavePlanMode => PLAN_TEXT.to_owned(),
            Self::Editor(call) => call.get_target_text(),
        }
    }

    pub(super) fn to_instruction(&self) -> String {
        match self {
            Self::Read(path) => format!("Read the file {}.", path.display()),
            Self::Write(path, text) => format!("Write {text:?} to the file {}.", path.display()),
            Self::Run(command) => format!("Run the command `{command}`."),
            Self::Plan(entries) => {
                format!("Set your plan to these steps, each with whether it is done: {entries:?}.")
            }
            Self::Ask(question) => format!("Use a tool to ask me: {question}"),
            Self::Delegate(_) => "Have a subagent say hello.".to_owned(),
            Self::LeavePlanMode => "Leave plan mode.".to_owned(),
            Self::Mcp(tool, text) => format!("Call the tool {tool} with {text:?}."),
            Self::Editor(call) => call.to_instruction(),
        }
    }
}
