//! Parses a prompt's content blocks, and converts them to chat message parts and to session updates.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::build_message_updates;
use crate::reference::editor::Capabilities;
use crate::reference::rpc::{self, Error, RpcResult};
use crate::reference::text;

pub struct Prompt {
    /// Each block, parsed and as raw JSON.
    blocks: Vec<(Block, Value)>,
}

#[derive(Deserialize, Serialize)]
#[serde(tag = "type", rename_all = "snake_case", rename_all_fields = "camelCase")]
enum Block {
    Text { text: String },
    Image { data: String, mime_type: String },
    Audio { data: String, mime_type: String },
    ResourceLink { uri: String, name: String },
    Resource { resource: Resource },
}

#[derive(Deserialize, Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Resource {
    Text { uri: String, text: String },
    Blob { uri: String, blob: String, mime_type: Option<String> },
}

impl Prompt {
    pub fn parse(blocks: Vec<Value>) -> RpcResult<Self> {
        if blocks.is_empty() {
            return Err(Error::invalid_params("The prompt is empty"));
        }
        let blocks = blocks.into_iter().map(|raw| Ok((rpc::parse_params(&raw)?, raw)));
        Ok(Self { blocks: blocks.collect::<RpcResult<_>>()? })
    }

    /// Returns the text of the first text block, which is the source of the slash command or session title.
    pub fn first_text(&self) -> &str {
        let mut texts = self.blocks.iter().filter_map(|(block, _)| match block {
            Block::Text { text } => Some(text.as_str()),
            _ => None,
        });
        texts.next().unwrap_or_default()
    }

    /// Converts the blocks to the content parts of a chat message.
    pub fn to_chat_parts(&self) -> Vec<Value> {
        self.blocks.iter().map(|(block, _)| block.to_chat_part()).collect()
    }

    /// Builds the `user_message` updates for this prompt.
    pub fn build_updates(&self, message_id: &str, capabilities: Capabilities) -> Vec<Value> {
        let blocks = self.blocks.iter().flat_map(|(block, raw)| match block {
            Block::Text { text } => text::split_chunks(text).map(text::build_text_block).collect(),
            // Version 2 echoes every prompt. Serialize the parsed block, so that the editor's invalid or
            // unknown fields are not echoed.
            _ if capabilities.is_v2 => vec![json!(block)],
            _ => vec![raw.clone()],
        });
        build_message_updates("user_message", message_id, blocks)
    }
}

impl Block {
    fn to_chat_part(&self) -> Value {
        match self {
            Self::Text { text } => text::build_text_block(text),
            Self::Image { data, mime_type } => {
                json!({"type": "image_url", "image_url": {"url": format_data_url(mime_type, data)}})
            }
            Self::Audio { data, mime_type } => {
                let format = if mime_type.ends_with("wav") { "wav" } else { "mp3" };
                json!({"type": "input_audio", "input_audio": {"data": data, "format": format}})
            }
            // The link is not fetched. The model can read it with a tool, which enforces the workspace roots.
            Self::ResourceLink { uri, name } => text::build_text_block(&format!("[{name}]({uri})")),
            Self::Resource { resource: Resource::Text { uri, text } } => {
                text::build_text_block(&format!("<resource uri=\"{uri}\">\n{text}\n</resource>"))
            }
            Self::Resource { resource: Resource::Blob { uri, blob, mime_type } } => {
                let data = format_data_url(mime_type.as_deref().unwrap_or("application/octet-stream"), blob);
                json!({"type": "file", "file": {"filename": uri, "file_data": data}})
            }
        }
    }
}

fn format_data_url(mime_type: &str, base64: &str) -> String {
    format!("data:{mime_type};base64,{base64}")
}
