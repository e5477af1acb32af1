"""MCP tools, over stdio and streamable HTTP."""

import asyncio
import contextlib
import itertools
import json
import re
import sys
from abc import ABC, abstractmethod
from typing import Any

import processes
import web
from cases import fault
from rpc import INVALID_PARAMS, METHOD_NOT_FOUND, Json, RpcError, dig, required

VERSION = "2025-11-25"
START_SECONDS = 20


class McpError(Exception):
    """A server failed a request or went away."""


class Link(ABC):
    """The connection to one server."""

    _elicitation_modes: tuple[str, ...] = ()

    def __init__(self, config: Json) -> None:
        self.name = required(config, "name", str)
        self.tools: dict[str, Json] = {}
        self._ids = itertools.count(1)

    @abstractmethod
    async def _open(self, cwd: str) -> None:
        """Set up the transport."""

    @abstractmethod
    async def _exchange(self, message: Json) -> Json | None:
        """Send a message and, if it is a request, return its response."""

    @abstractmethod
    async def close(self) -> None:
        """Give up the transport."""

    async def start(self, cwd: str) -> None:
        """Connect and list the tools. A broken server is logged and left out."""
        try:
            async with asyncio.timeout(START_SECONDS):
                await self._open(cwd)
                await self._discover()
        except (OSError, ValueError, McpError, RpcError, web.WebError) as error:
            print(f"MCP server {self.name} is unusable: {error!r}", file=sys.stderr)
            self.tools.clear()
            await self.close()

    async def call(self, method: str, params: Json) -> Any:
        """Return the result of a request."""
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method}
        response = await self._exchange({**request, "params": params})
        if response is None or "result" not in response:
            raise McpError(dig(response, "error", "message") or "no answer")
        return response["result"]

    async def _discover(self) -> None:
        info = {"name": "quill", "version": "1.0.0"}
        modes: Json = {mode: {} for mode in self._elicitation_modes}
        capabilities = {"elicitation": modes} if modes else {}
        hello = {"protocolVersion": VERSION, "capabilities": capabilities}
        await self.call("initialize", {**hello, "clientInfo": info})
        await self._exchange({"jsonrpc": "2.0", "method": "notifications/initialized"})
        params: Json = {}
        while True:
            page = await self.call("tools/list", params)
            for tool in required(page, "tools", list):
                name = f"{self.name}__{required(tool, 'name', str)}"
                self.tools[re.sub(r"[^A-Za-z0-9_-]", "_", name)[-64:]] = tool
            if not page.get("nextCursor"):
                return
            params = {"cursor": page["nextCursor"]}


class StdioLink(Link):
    """A server that runs as a child process."""

    _elicitation_modes = ("form", "url")

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        args = [str(arg) for arg in required(config, "args", list)]
        self._argv = [required(config, "command", str), *args]
        self._env = {} if fault("mcp-env-dropped") else _pairs(config.get("env"))
        self._process: asyncio.subprocess.Process | None = None

    async def _open(self, cwd: str) -> None:
        self._process = await asyncio.create_subprocess_exec(
            *self._argv,
            cwd=cwd,
            env=processes.environment() | self._env,
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            start_new_session=True,
            limit=1 << 26,
        )

    def _send(self, message: Json) -> None:
        assert self._process and self._process.stdin
        self._process.stdin.write(json.dumps(message).encode() + b"\n")

    async def _exchange(self, message: Json) -> Json | None:
        assert self._process and self._process.stdout
        self._send(message)
        while "id" in message and (line := await self._process.stdout.readline()):
            try:
                incoming = json.loads(line)
            except ValueError:
                continue
            if dig(incoming, "id") is None:
                continue
            reply = {"jsonrpc": "2.0", "id": incoming["id"]}
            if incoming.get("method") == "ping":
                self._send({**reply, "result": {}})
            elif incoming.get("method") == "elicitation/create":
                self._send({**reply, "result": {"action": "decline"}})
            elif "method" in incoming:
                error = RpcError(METHOD_NOT_FOUND, "Method not found")
                self._send({**reply, "error": error.body})
            elif incoming["id"] == message["id"]:
                return dict(incoming)
        return None

    async def close(self) -> None:
        """Close the server's stdin, and kill whatever stays after a moment."""
        process, self._process = self._process, None
        if process and process.stdin:
            process.stdin.close()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(process.wait(), 0.2)
            await processes.end(process)


class HttpLink(Link):
    """A server behind a URL."""

    def __init__(self, config: Json) -> None:
        super().__init__(config)
        self._url = required(config, "url", str)
        self._headers = _pairs(config.get("headers"))

    async def _open(self, cwd: str) -> None:
        self._headers["Accept"] = "application/json, text/event-stream"

    async def _exchange(self, message: Json) -> Json | None:
        async with web.post(self._url, self._headers, message) as response:
            async for document in response.documents():
                incoming = json.loads(document)
                if dig(incoming, "method") or dig(incoming, "id") != message.get("id"):
                    continue
                if session := response.headers.get("Mcp-Session-Id"):
                    self._headers["Mcp-Session-Id"] = session
                if message["method"] == "initialize":
                    version = dig(incoming, "result", "protocolVersion")
                    self._headers["MCP-Protocol-Version"] = version or VERSION
                return dict(incoming) if "id" in message else None
        return None

    async def close(self) -> None:
        """Do nothing: no connection is kept between requests."""


def link_for(config: Any) -> Link:
    """Make an unconnected link from an entry of `mcpServers`."""
    transport = dig(config, "type")
    if transport == "http":
        return HttpLink(config)
    if transport in (None, "stdio"):
        return StdioLink(config)
    raise RpcError(INVALID_PARAMS, "Unsupported MCP transport")


def _pairs(items: Any) -> dict[str, str]:
    return {required(i, "name", str): required(i, "value", str) for i in items or []}
