"""Translation of ACP prompt blocks into a chat message."""

from typing import Any

from cases import fault
from rpc import INVALID_PARAMS, Json, RpcError, required
from session import build_text_block


def build_user_message(blocks: list[Any]) -> Json:
    """Check the blocks and convert them. Links are named, never fetched."""
    parts = [_convert_block(block) for block in blocks]
    if not parts:
        raise RpcError(INVALID_PARAMS, "The prompt is empty")
    if fault("lone-link-refused") and all(b["type"] == "resource_link" for b in blocks):
        raise RpcError(INVALID_PARAMS, "The prompt has no text")
    if all(part["type"] == "text" for part in parts):
        return {"role": "user", "content": "\n\n".join(p["text"] for p in parts)}
    return {"role": "user", "content": parts}


def _convert_block(block: Any) -> Json:
    match required(block, "type", str):
        case "text":
            return build_text_block(required(block, "text", str))
        case "resource_link":
            name, uri = required(block, "name", str), required(block, "uri", str)
            return build_text_block(f"[{name}]({uri})")
        case "image":
            mime, data = required(block, "mimeType", str), required(block, "data", str)
            url = f"data:{mime};base64,{data}"
            return {"type": "image_url", "image_url": {"url": url}}
        case "resource":
            resource = required(block, "resource", dict)
            uri = required(resource, "uri", str)
            if "blob" in resource:
                body = "base64: " + required(resource, "blob", str)
            else:
                body = required(resource, "text", str)
            return build_text_block(f'<attachment uri="{uri}">\n{body}\n</attachment>')
    raise RpcError(INVALID_PARAMS, "Unsupported content type")
