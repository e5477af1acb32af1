"""Streaming HTTP POST that drops the connection when its caller is cancelled."""

import asyncio
import contextlib
import http.client
import json
import socket
import threading
from collections.abc import AsyncIterator
from urllib.parse import urlsplit, urlunsplit

from rpc import Json


class WebError(Exception):
    """A failed exchange. `status` is set if the server answered with an error."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Response:
    """A response body, fed line by line from a worker thread."""

    def __init__(self) -> None:
        self.headers = http.client.HTTPMessage()
        self.lines: asyncio.Queue[bytes | WebError] = asyncio.Queue()

    async def documents(self) -> AsyncIterator[str]:
        """Yield the data of each server-sent event, or else the whole JSON body."""
        parts: list[str] = []
        while item := await self.lines.get():
            if isinstance(item, WebError):
                raise item
            line = item.decode(errors="replace").rstrip("\r\n")
            if self.headers.get_content_type() == "application/json":
                parts.append(line)
            elif line.startswith("data:"):
                parts.append(line[5:].removeprefix(" "))
            elif not line:
                if any(parts):
                    yield "\n".join(parts)
                parts = []
        if any(parts):
            yield "\n".join(parts)


@contextlib.asynccontextmanager
async def post(
    url: str, headers: dict[str, str], body: Json
) -> AsyncIterator[Response]:
    """POST `body` and yield the response; exiting the block closes the socket."""
    loop = asyncio.get_running_loop()
    target = urlsplit(url)
    if target.scheme not in ("http", "https") or not target.hostname:
        raise WebError("not an HTTP address")
    payload = json.dumps(body).encode()
    response = Response()
    sockets: list[socket.socket] = []
    abandoned = threading.Event()

    def emit(item: bytes | WebError) -> None:
        with contextlib.suppress(RuntimeError):  # The loop may have closed.
            loop.call_soon_threadsafe(response.lines.put_nowait, item)

    def send_request() -> None:
        secure = target.scheme == "https"
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        try:
            with contextlib.closing(kind(target.netloc, timeout=600)) as connection:
                connection.connect()
                sockets.append(connection.sock)
                if abandoned.is_set():
                    return
                path = urlunsplit(("", "", target.path or "/", target.query, ""))
                sent = {"Content-Type": "application/json", **headers}
                connection.request("POST", path, payload, sent)
                with connection.getresponse() as reply:
                    if reply.status >= 300:
                        emit(WebError(f"HTTP {reply.status}", reply.status))
                        return
                    response.headers = reply.headers
                    for line in reply:
                        emit(line)
            emit(b"")
        except (OSError, ValueError, http.client.HTTPException) as error:
            emit(WebError(f"connection failed ({type(error).__name__})"))

    threading.Thread(target=send_request, daemon=True).start()
    try:
        yield response
    finally:
        abandoned.set()
        for open_socket in sockets:
            with contextlib.suppress(OSError):
                open_socket.shutdown(socket.SHUT_RDWR)
