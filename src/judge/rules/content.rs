//! Content blocks, in prompts and in the agent's output.

use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};

use super::*;

rules! {
    party Agent;
    when "a prompt has two text blocks, in an agent that accepts plain prompts" {
        /// Text blocks are supported, including several in one prompt.
        Must CONTENT_PROMPT_TEXT "content.prompt.text" at "content#text-content"
            by Scenario
            why "Editors split a prompt around each mention."
            fix "Forward every block, not only the first.";
        /// `resource_link` blocks are supported, without a capability.
        Must CONTENT_PROMPT_RESOURCE_LINK "content.prompt.resource-link" at "initialization#prompt-capabilities"
            by Scenario when "a prompt has a `resource_link`, in an agent that accepts plain prompts"
            why "Every prompt that mentions a file fails."
            fix "Accept the block, and send its URI to the model.";
        /// The URI, name or contents of a `resource_link` are sent to the model.
        Should CONTENT_PROMPT_RESOURCE_LINK_CONVEYED "content.prompt.resource-link-conveyed" at "content#resource-link"
            by Scenario when "a prompt with a `resource_link` is handled by the scripted model"
            unmet "a prompt with a link was accepted, and the scripted model did not handle that turn"
            why "The file that the user referenced is ignored."
            fix "Put the link's URI in the model's message.";
        /// Annotations and other optional members of a block are accepted.
        Should CONTENT_PROMPT_OPTIONAL_FIELDS "content.prompt.optional-fields" at "content"
            by Scenario when "the agent accepts a plain `resource_link`, and is then sent one with annotations"
            why "Editors send any optional member for which they have a value."
            fix "Ignore the members that you do not use.";
    }
    when "a prompt has an image, in an agent that accepts plain prompts" needs "promptCapabilities.image" {
        /// Image blocks are accepted.
        Should CONTENT_PROMPT_IMAGE "content.prompt.image" at "content#image-content"
            by Scenario
            why "The editor lets its user paste a screenshot, and the turn fails."
            fix "Accept the block, or stop advertising `image`.";
    }
    when "a prompt has audio, in an agent that accepts plain prompts" needs "promptCapabilities.audio" {
        /// Audio blocks are accepted.
        Should CONTENT_PROMPT_AUDIO "content.prompt.audio" at "content#audio-content"
            by Scenario
            why "The editor lets its user attach a recording, and the turn fails."
            fix "Accept the block, or stop advertising `audio`.";
    }
    when "a prompt embeds a text resource, in an agent that accepts plain prompts" needs "promptCapabilities.embeddedContext" {
        /// The text of an embedded resource reaches the model.
        Should CONTENT_PROMPT_EMBEDDED_TEXT "content.prompt.embedded-text" at "content#embedded-resource"
            by Scenario
            why "It may be unsaved text that exists nowhere else."
            fix "Forward `resource.text`; do not read the URI instead.";
        /// Embedded blobs are accepted too.
        Should CONTENT_PROMPT_EMBEDDED_BLOB "content.prompt.embedded-blob" at "content#embedded-resource"
            by Scenario when "a prompt embeds a blob, in an agent that accepts plain prompts"
            why "A prompt with an attached binary file fails."
            fix "Handle a resource that has `blob` instead of `text`.";
    }
    when "a prompt contains a block of an unknown type" in V2 {
        /// A prompt with a block that the agent does not support is rejected with -32602.
        Must CONTENT_PROMPT_UNSUPPORTED_REJECTED "content.prompt.unsupported-rejected" at "schema#contentblock"
            by Scenario
            why "Part of the prompt is silently dropped."
            fix "Check each block's `type` before inserting the message.";
    }
    when "the agent sends a content block" {
        /// Each block is of one of the five types, with that type's required fields.
        Must CONTENT_BLOCK_SHAPE "content.block.shape" at "content"
            why "Typed clients drop the entire update."
            fix "Send the field as the schema defines it.";
    }
    when "the agent sends an image, audio or a blob resource" {
        /// `data` and `blob` contain base64, without a `data:` prefix.
        Should CONTENT_BINARY_BASE64 "content.binary.base64" at "content#image-content"
            unmet "the script called for an MCP tool that returns an image, and the agent sent no image, audio or blob to the client"
            why "The editor cannot decode the image."
            fix "Send only the base64 text.";
        /// `uri` is a URI, and `mimeType` a media type.
        Should CONTENT_URI_AND_MIME_WELL_FORMED "content.uri-and-mime.well-formed" at "content#resource-link"
            when "the agent sends an image, audio or a resource with a `uri` or a `mimeType`"
            unmet "the script called for an MCP tool that returns an image, and the agent sent no block with a `uri` or a `mimeType`"
            why "The editor cannot open or show the resource."
            fix "Send a path as a file:// URI, and a media type such as image/png.";
    }
}

#[derive(Default)]
pub(super) struct Checks;

impl Checker for Checks {
    fn observe_frame(&mut self, frame: &Frame, _: &ConnectionState, findings: &mut Findings) {
        for (definition, block) in frame.iter_typed_values().filter(|_| frame.from == Agent) {
            match definition {
                "ImageContent" | "AudioContent" => {
                    check_base64(&CONTENT_BINARY_BASE64, &block["data"], findings)
                }
                "BlobResourceContents" => check_base64(&CONTENT_BINARY_BASE64, &block["blob"], findings),
                "ResourceLink" | "TextResourceContents" => {}
                _ => continue,
            }
            if let Some(uri) = block["uri"].as_str() {
                findings.check_rule(&CONTENT_URI_AND_MIME_WELL_FORMED, url::Url::parse(uri).is_ok(), || {
                    format!("`uri` is {}: expected a URI", summarize_value(&block["uri"]))
                });
            }
            if let Some(mime) = block["mimeType"].as_str() {
                findings.check_rule(
                    &CONTENT_URI_AND_MIME_WELL_FORMED,
                    mime.trim_matches('/').contains('/'),
                    || {
                        format!(
                            "`mimeType` is {}: expected a media type",
                            summarize_value(&block["mimeType"])
                        )
                    },
                );
            }
        }
    }
}

pub(super) fn check_base64(rule: &'static Rule, data: &Value, findings: &mut Findings) {
    if let Some(text) = data.as_str() {
        let decoded = BASE64_STANDARD_NO_PAD.decode(text.replace(['\r', '\n'], "").trim_end_matches('='));
        findings.record_result(rule, decoded.err().map(|error| format!("the data is not base64: {error}")));
    }
}
