//! Faults that violate the `content` page of the specification.

use serde_json::{Value, json};

use super::names::{PROMPT, TOOL_CALL_UPDATE};
use super::{Fault, HookContext};
use crate::reference::json::{as_str_or_empty, iter_objects_mut, retain_items};
use crate::reference::rpc::INVALID_PARAMS;

pub fn build_faults() -> Vec<Fault> {
    vec![
        Fault::new("first-text-only", "Drops all text blocks of a prompt but the first")
            .violates(&["content.prompt.text"])
            .on_client_call(PROMPT, |params, _| {
                let mut has_text = false;
                retain_items(params, "prompt", |block| {
                    block["type"] != "text" || !std::mem::replace(&mut has_text, true)
                });
            }),
        Fault::new("refuses-links", "Rejects a prompt that contains a resource link")
            .violates(&["content.prompt.resource-link"])
            .on_client_call(PROMPT, |params, context| {
                reject_matching_blocks(params, context, |block| block["type"] == "resource_link")
            }),
        Fault::new("drops-links", "Omits resource links from the model request")
            .violates(&["content.prompt.resource-link-conveyed"])
            .on_client_call(PROMPT, |params, _| {
                retain_items(params, "prompt", |block| block["type"] != "resource_link")
            }),
        Fault::new("refuses-annotations", "Rejects a content block that has `annotations`")
            .violates(&["content.prompt.optional-fields"])
            .on_client_call(PROMPT, |params, context| {
                reject_matching_blocks(params, context, |block| block["annotations"].is_object())
            }),
        Fault::new("refuses-images", "Advertises image support, but rejects image blocks")
            .violates(&["content.prompt.image"])
            .on_client_call(PROMPT, |params, context| {
                reject_matching_blocks(params, context, |block| block["type"] == "image")
            }),
        Fault::new("refuses-audio", "Advertises audio support, but rejects audio blocks")
            .violates(&["content.prompt.audio"])
            .on_client_call(PROMPT, |params, context| {
                reject_matching_blocks(params, context, |block| block["type"] == "audio")
            }),
        Fault::new("embedded-text-as-link", "Sends the model only the URI of an embedded text resource")
            .violates(&["content.prompt.embedded-text"])
            .on_client_call(PROMPT, |params, _| {
                for block in
                    iter_objects_mut(params, "prompt").filter(|block| block["resource"]["text"].is_string())
                {
                    let uri = &block["resource"]["uri"];
                    *block = json!({"type": "resource_link", "uri": uri, "name": "attachment"});
                }
            }),
        Fault::new("refuses-blobs", "Rejects an embedded resource that has a `blob`")
            .violates(&["content.prompt.embedded-blob"])
            .on_client_call(PROMPT, |params, context| {
                reject_matching_blocks(params, context, |block| block["resource"]["blob"].is_string())
            }),
        Fault::new("image-as-data-url", "Sends a tool's image as a `data:` URL")
            .violates(&["content.binary.base64"])
            .on_update(TOOL_CALL_UPDATE, |update, _| {
                for image in find_image_blocks(update) {
                    image["data"] =
                        json!(format!("data:image/png;base64,{}", as_str_or_empty(&image["data"])));
                }
            }),
        Fault::new("extension-as-mime-type", "Sends `png` as the `mimeType` of a tool's image")
            .violates(&["content.uri-and-mime.well-formed"])
            .on_update(TOOL_CALL_UPDATE, |update, _| {
                for image in find_image_blocks(update) {
                    image["mimeType"] = json!("png");
                }
            }),
    ]
}

fn find_image_blocks(update: &mut Value) -> impl Iterator<Item = &mut Value> {
    iter_objects_mut(update, "content")
        .filter_map(|item| item.get_mut("content"))
        .filter(|block| block["type"] == "image")
}

fn reject_matching_blocks(params: &mut Value, context: &mut HookContext, is_rejected: fn(&Value) -> bool) {
    if iter_objects_mut(params, "prompt").any(|block| is_rejected(block)) {
        context.send_error(INVALID_PARAMS, "Unsupported content");
    }
}
