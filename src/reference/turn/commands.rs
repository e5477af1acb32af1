//! Slash commands. Text that starts with an unknown command name is an ordinary prompt.
//!
//! Only `/compact` needs a model, so editor developers can exercise each agent feature without one.

use std::time::Duration;

use serde_json::{Value, json};

use super::{Conversation, StopReason, Turn, build_text_chunks};
use crate::reference::editor::Capabilities;
use crate::reference::model::ToolRequest;
use crate::reference::rpc::RpcResult;
use crate::reference::{ids, tools};

/// The name, description and input hint of each command.
const COMMANDS: [(&str, &str, Option<&str>); 11] = [
    ("help", "Say what this agent can do", None),
    ("compact", "Replace the conversation with a summary", Some("what the summary should focus on")),
    ("stream", "Think, and then stream text slowly enough to be stopped", Some("number of words")),
    ("plan", "Show a plan, and work through it", None),
    ("permission", "Ask for permission, and say what the answer was", None),
    ("read", "Read a file", Some("path")),
    ("write", "Write a file", Some("path, and then its text")),
    ("run", "Run a command", Some("command line")),
    ("elicit", "Ask a question in a form", Some("question")),
    ("probe", "Put the editor's files and terminals through their duties", None),
    ("odd", "Send what is legal and rare", None),
];

const DEMO_FILE: &str = "acp-conform-demo.txt";
const WORD_INTERVAL: Duration = Duration::from_millis(50);
const STEP_INTERVAL: Duration = Duration::from_millis(300);

pub fn build_available_commands(capabilities: Capabilities) -> Vec<Value> {
    let describe = |(name, description, hint)| match hint {
        Some(hint) => json!({"name": name, "description": description, "input": {"hint": hint}}),
        None => json!({"name": name, "description": description}),
    };
    iter_supported_commands(capabilities).map(describe).collect()
}

/// Returns the commands available with `capabilities`. Version 2 omits `/probe`, because it has no `fs/*` or
/// `terminal/*` client methods.
fn iter_supported_commands(
    capabilities: Capabilities,
) -> impl Iterator<Item = (&'static str, &'static str, Option<&'static str>)> {
    COMMANDS.into_iter().filter(move |(name, ..)| !capabilities.is_v2 || *name != "probe")
}

pub(super) struct Command<'a> {
    name: &'a str,
    input: &'a str,
}

impl<'a> Command<'a> {
    /// The fallback for a prompt that is not a command, when no model is configured.
    pub const HELP: Self = Self { name: "help", input: "" };

    pub fn parse(text: &'a str, capabilities: Capabilities) -> Option<Self> {
        let (name, input) = split_first_word(text.strip_prefix('/')?);
        iter_supported_commands(capabilities)
            .any(|(command_name, ..)| command_name == name)
            .then_some(Self { name, input })
    }
}

fn split_first_word(text: &str) -> (&str, &str) {
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim()))
}

fn default_if_empty<'t>(text: &'t str, default: &'t str) -> &'t str {
    if text.is_empty() { default } else { text }
}

impl Turn<'_> {
    pub(super) async fn run_command(
        &self,
        Command { name, input }: Command<'_>,
        conversation: &mut Conversation,
    ) -> RpcResult<StopReason> {
        let reply = match name {
            "compact" => {
                self.compact_conversation(conversation, input).await?;
                "The conversation is compacted.".to_owned()
            }
            "stream" => self.stream_demo_text(input.parse().unwrap_or(40)).await,
            "plan" => self.run_demo_plan().await,
            "odd" => self.send_legal_variations().await,
            "permission" => tools::run_permission_demo(self).await,
            "probe" => tools::run_probe(self).await,
            "read" => self.run_tool("read_file", json!({"path": default_if_empty(input, DEMO_FILE)})).await,
            "write" => {
                let (path, text) = split_first_word(input);
                let content = format!("{}\n", default_if_empty(text, "Written by the reference agent."));
                self.run_tool(
                    "write_file",
                    json!({"path": default_if_empty(path, DEMO_FILE), "content": content}),
                )
                .await
            }
            "run" => {
                self.run_tool("run_command", json!({"command": default_if_empty(input, "echo hello")})).await
            }
            "elicit" => {
                self.run_tool(
                    "ask_user",
                    json!({"question": default_if_empty(input, "What shall I call you?")}),
                )
                .await
            }
            _ => {
                let lines = iter_supported_commands(self.capabilities())
                    .map(|(name, description, _)| format!("- `/{name}`: {description}\n"));
                format!(
                    "I am the reference agent of acp-conform. Without a model, I take these commands:\n\n{}",
                    lines.collect::<String>()
                )
            }
        };
        if !self.cancel.is_cancelled() {
            self.send_agent_message(&reply);
        }
        Ok(StopReason::EndTurn)
    }

    async fn run_tool(&self, name: &str, arguments: Value) -> String {
        tools::run_tool(self, &ToolRequest::new_synthetic(name, &arguments)).await
    }

    /// Sleeps for `duration`. Returns false if the turn is cancelled first.
    async fn sleep_unless_cancelled(&self, duration: Duration) -> bool {
        self.cancel.run_until_cancelled(tokio::time::sleep(duration)).await.is_some()
    }

    async fn stream_demo_text(&self, word_count: u32) -> String {
        let thought = "The user wants to see text arrive.";
        for update in build_text_chunks("agent_thought_chunk", &ids::generate_id("thought"), thought) {
            self.send_update(update);
        }
        let message_id = ids::generate_id("message");
        for (word, _) in ["Plain ", "**bold** ", "`code` ", "é語🦀 "].iter().cycle().zip(0..word_count) {
            for update in build_text_chunks("agent_message_chunk", &message_id, word) {
                self.send_update(update);
            }
            if !self.sleep_unless_cancelled(WORD_INTERVAL).await {
                break;
            }
        }
        format!("\n\nThat was {word_count} words.")
    }

    async fn run_demo_plan(&self) -> String {
        let steps = ["Look around", "Make the change", "Check it"];
        for current_index in 0..=steps.len() {
            let status = |index: usize| {
                ["completed", "in_progress", "pending"][(index + 1).saturating_sub(current_index).min(2)]
            };
            let plan =
                steps.iter().enumerate().map(|(index, step)| json!({"step": step, "status": status(index)}));
            self.run_tool("update_plan", json!({"plan": plan.collect::<Value>()})).await;
            if !self.sleep_unless_cancelled(STEP_INTERVAL).await {
                break;
            }
        }
        "The plan is done.".to_owned()
    }

    /// `/odd`: sends valid but uncommon messages, with a delay after each, so that a recording shows which
    /// one the editor failed on.
    async fn send_legal_variations(&self) -> String {
        let editor = &self.session.editor;
        let capabilities = self.capabilities();
        let options = self.session.settings().build_config_options(capabilities);
        let option = json!({
            "id": "odd", "name": "Odd", "category": "_acp-conform", "type": "select",
            "currentValue": "yes", "options": [{"value": "yes", "name": "Yes"}],
        });
        let update =
            |options: &[Value]| json!({"sessionUpdate": "config_option_update", "configOptions": options});
        let senders: [&(dyn Fn() + Sync); 6] = [
            &|| {
                editor
                    .send_notification("_acp-conform/note", json!({"_meta": {"anything": [null, {"": 1.5}]}}))
            },
            &|| self.send_transient_update(update(&[&options[..], std::slice::from_ref(&option)].concat())),
            &|| self.send_transient_update(update(&options)),
            &|| {
                if capabilities.plans {
                    self.send_transient_update(
                        json!({"sessionUpdate": "plan_removed", "planId": "never-shown"}),
                    );
                }
            },
            &|| {
                for _ in 0..3000 {
                    eprintln!("{}", "a long log ".repeat(90));
                }
            },
            &|| {
                self.send_transient_update(
                    json!({"sessionUpdate": "session_info_update", "_meta": {"odd": true}}),
                )
            },
        ];
        for send in senders {
            send();
            self.sleep_unless_cancelled(STEP_INTERVAL).await;
        }
        let response = self.send_request("_acp-conform/unknown", json!({})).await;
        let code = response.map_or_else(|error| error.code.to_string(), |_| "a result".to_owned());
        format!("If you can read this, the editor took it all. It answered an unknown request with {code}.")
    }
}
