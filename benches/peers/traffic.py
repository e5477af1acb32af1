"""Writes a plain JSON-RPC log of a coding session: mostly small chunks, some files and diffs."""

import json
import random
from collections.abc import Iterator
from itertools import count
from pathlib import Path

Message = dict[str, object]

WORDS = ["the", "parser", "returns", "an", "error", "when", "fn", "value", "test", '"quoted"', "{}"]
TURNS_PER_SESSION = 200


class TrafficGenerator:
    def __init__(self) -> None:
        self.random = random.Random(1)
        # Both sides share one id sequence, so each response in a plain log matches exactly one request.
        self.ids = count()
        self.session = ""
        self.files = [self.generate_text(line_count) for line_count in (10, 30, 150, 400)]
        self.files.append(self.generate_text(60) + "naïve → 語")

    def generate_text(self, line_count: int) -> str:
        return "".join(" ".join(self.random.choices(WORDS, k=8)) + "\n" for _ in range(line_count))

    def generate_exchange(self, method: str, params: Message, result: Message) -> Iterator[Message]:
        request_id = next(self.ids)
        yield {"id": request_id, "method": method, "params": params}
        yield {"id": request_id, "result": result}

    def build_update(self, kind: str, /, **fields: object) -> Message:
        update = {"sessionUpdate": kind, **fields}
        return {"method": "session/update", "params": {"sessionId": self.session, "update": update}}

    def generate_chunks(self, kind: str, max_count: int) -> Iterator[Message]:
        message = f"message-{next(self.ids)}"
        for _ in range(self.random.randint(1, max_count)):
            text = " ".join(self.random.choices(WORDS, k=self.random.randint(1, 6)))
            yield self.build_update(kind, messageId=message, content={"type": "text", "text": text})

    def generate_tool_call(self) -> Iterator[Message]:
        call_id = f"call-{next(self.ids)}"
        text = self.random.choice(self.files)
        path = f"/project/src/{call_id}.rs"
        is_edit = self.random.random() < 0.3
        file_params = {"sessionId": self.session, "path": path}
        kind = "edit" if is_edit else "read"
        yield self.build_update(
            "tool_call",
            toolCallId=call_id,
            title=path,
            kind=kind,
            locations=[{"path": path}],
            rawInput={"path": path},
        )
        content: Message = {"type": "content", "content": {"type": "text", "text": text}}
        if is_edit:
            options = [
                {"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_once", "reject_once")
            ]
            permission_params: Message = {
                "sessionId": self.session,
                "toolCall": {"toolCallId": call_id},
                "options": options,
            }
            permission_result: Message = {"outcome": {"outcome": "selected", "optionId": "allow_once"}}
            yield from self.generate_exchange(
                "session/request_permission", permission_params, permission_result
            )
            yield from self.generate_exchange("fs/write_text_file", {**file_params, "content": text}, {})
            content = {"type": "diff", "path": path, "oldText": self.files[0], "newText": text}
        else:
            yield from self.generate_exchange("fs/read_text_file", {**file_params}, {"content": text})
        yield self.build_update("tool_call_update", toolCallId=call_id, status="completed", content=[content])

    def generate_turn(self) -> Iterator[Message]:
        prompt = {"sessionId": self.session, "prompt": [{"type": "text", "text": self.generate_text(2)}]}
        request, response = self.generate_exchange("session/prompt", {**prompt}, {"stopReason": "end_turn"})
        yield request
        for _ in range(self.random.randint(1, 4)):
            yield from self.generate_chunks("agent_thought_chunk", 20)
            yield from self.generate_tool_call()
            yield from self.generate_chunks("agent_message_chunk", 40)
        yield self.build_update("usage_update", used=self.random.randint(1, 200_000), size=200_000)
        yield response

    def generate_handshake(self) -> Iterator[Message]:
        info = {"name": "benchmark", "version": "1"}
        files = {"readTextFile": True, "writeTextFile": True}
        initialize_params: Message = {
            "protocolVersion": 1,
            "clientInfo": info,
            "clientCapabilities": {"fs": files},
        }
        capabilities = {"mcpCapabilities": {"http": True}}
        return self.generate_exchange(
            "initialize",
            initialize_params,
            {"protocolVersion": 1, "agentInfo": info, "agentCapabilities": capabilities},
        )

    def generate_turns(self) -> Iterator[list[Message]]:
        yield list(self.generate_handshake())
        for index in count():
            self.session = f"session-{index}"
            yield list(
                self.generate_exchange(
                    "session/new", {"cwd": "/project", "mcpServers": []}, {"sessionId": self.session}
                )
            )
            for _ in range(TURNS_PER_SESSION):
                yield list(self.generate_turn())


def write_log(path: Path, size: int) -> None:
    """Write complete turns to `path` until it has at least `size` bytes."""
    encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
    with path.open("wb") as log:
        for turn in TrafficGenerator().generate_turns():
            log.write("".join(encode({"jsonrpc": "2.0", **message}) + "\n" for message in turn).encode())
            if log.tell() >= size:
                return
