"""Streamed OpenAI chat completions."""

import json
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field

import web
from rpc import Json, dig


@dataclass
class Reply:
    """One assistant message, filled in as it streams."""

    text: str = ""
    calls: dict[int, Json] = field(default_factory=dict)
    finish: str | None = None
    refused: bool = False
    tokens: int | None = None


async def complete(
    request: Json,
    reply: Reply,
    on_text: Callable[[str], None],
    on_thought: Callable[[str], None],
) -> None:
    """Stream a completion into `reply`; raise `WebError` if it does not finish."""
    base = os.environ.get("OPENAI_BASE_URL")
    if not base:
        raise web.WebError("OPENAI_BASE_URL is not set")
    headers = {"Authorization": f"Bearer {os.environ.get('OPENAI_API_KEY', '')}"}
    body = {**request, "stream": True, "stream_options": {"include_usage": True}}
    url = f"{base.rstrip('/')}/chat/completions"
    async with web.post(url, headers, body) as response:
        async for document in response.documents():
            if document.strip() == "[DONE]":
                break
            try:
                event = json.loads(document)
            except ValueError:
                raise web.WebError("unreadable event in the stream") from None
            if dig(event, "error"):
                raise web.WebError("error event in the stream")
            if isinstance(tokens := dig(event, "usage", "total_tokens"), int):
                reply.tokens = tokens
            for choice in dig(event, "choices") or []:
                delta = choice.get("delta") or {}
                if thought := delta.get("reasoning_content") or delta.get("reasoning"):
                    on_thought(thought)
                if text := delta.get("content") or delta.get("refusal"):
                    reply.text += text
                    on_text(text)
                for fragment in delta.get("tool_calls") or []:
                    _extend_call(reply, fragment)
                reply.finish = choice.get("finish_reason") or reply.finish
                if delta.get("refusal") or reply.finish == "content_filter":
                    reply.refused = True
    if reply.finish is None:
        raise web.WebError("the stream ended early")


def _extend_call(reply: Reply, fragment: Json) -> None:
    empty = {
        "id": fragment.get("id") or f"call_{uuid.uuid4().hex}",
        "type": "function",
        "function": {"name": "", "arguments": ""},
    }
    call = reply.calls.setdefault(fragment.get("index", 0), empty)
    for key in ("name", "arguments"):
        call["function"][key] += dig(fragment, "function", key) or ""
