"""An open session: its state, and its connection to the client."""

import asyncio
from dataclasses import dataclass, field
from typing import Any

from cases import fault
from mcp_client import Link
from rpc import Json, Peer, dig
from store import Record


@dataclass(frozen=True)
class Capabilities:
    """The capabilities that the client advertised."""

    read: bool
    write: bool
    terminal: bool
    booleans: bool

    @classmethod
    def parse(cls, raw: object) -> "Capabilities":
        """Read `clientCapabilities`; whatever is missing or malformed is False."""
        return cls(
            read=dig(raw, "fs", "readTextFile") is True,
            write=dig(raw, "fs", "writeTextFile") is True,
            terminal=dig(raw, "terminal") is True,
            booleans=isinstance(dig(raw, "session", "configOptions", "boolean"), dict),
        )


@dataclass
class Session:
    """A record, with everything that lasts only while it is open."""

    peer: Peer
    capabilities: Capabilities
    record: Record
    links: list[Link]
    grants: dict[str, bool] = field(default_factory=dict)
    turn: asyncio.Task[str] | None = None
    cancelled: bool = False
    closed: bool = False
    awaiting_permission: bool = False

    def update(self, kind: str, /, **fields: Any) -> None:
        """Send a `session/update`."""
        self.send({"sessionUpdate": kind, **fields})

    def send(self, update: Json) -> None:
        """Send a ready-made `session/update`."""
        params = {"sessionId": self.record.id, "update": dict(update)}
        self.peer.notify("session/update", params)

    def call(self, method: str, **params: Any) -> asyncio.Future[Any]:
        """Send a request on behalf of this session."""
        return self.peer.call(method, {"sessionId": self.record.id, **params})

    def post(self, method: str, **params: Any) -> None:
        """Send a request, and ignore its response."""
        self.peer.post(method, {"sessionId": self.record.id, **params})

    def send_text(self, message_id: str, text: str) -> None:
        """Stream a chunk of an agent message, and keep it for replay."""
        chunk: Json = {
            "sessionUpdate": "agent_message_chunk",
            "messageId": message_id,
            "content": build_text_block(text),
        }
        self.send(chunk)
        log = self.record.log
        if log and log[-1].get("messageId") == message_id:
            log[-1]["content"]["text"] += text
        else:
            log.append(chunk)

    def replay(self) -> None:
        """Send the whole conversation again."""
        log = self.record.log
        if fault("replay-skips-text-before-tools"):
            log = [
                entry
                for index, entry in enumerate(log)
                if entry["sessionUpdate"] != "agent_message_chunk"
                or not any("toolCallId" in e for e in log[index + 1 : index + 2])
            ]
        for entry in log:
            self.send(entry)

    def cancel(self) -> None:
        """Interrupt the running turn, if any, once."""
        if self.turn and not self.cancelled:
            self.cancelled = True
            self.turn.cancel()
        elif not self.turn and fault("idle-cancel-hits-next-turn"):
            self.cancelled = True

    async def close(self) -> None:
        """Stop all work and disconnect the MCP servers."""
        self.closed = True
        if turn := self.turn:
            self.cancel()
            await asyncio.wait([turn])
        await asyncio.gather(*(link.close() for link in self.links))


def build_text_block(text: str) -> Json:
    """Wrap text as a content block."""
    return {"type": "text", "text": text}
