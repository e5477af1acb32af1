"""JSON-RPC 2.0 over the process's stdin and stdout, one message a line."""

import asyncio
import contextlib
import itertools
import json
import os
import threading
import traceback
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from cases import fault, oddity

Json = dict[str, Any]
RequestHandler = Callable[[str, Json], Awaitable[Json | None]]
NotificationHandler = Callable[[str, Json], Coroutine[Any, Any, None]]
T = TypeVar("T")

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603
NOT_FOUND = -32002
REQUEST_CANCELLED = -32800


class RpcError(Exception):
    """An error response, received or to be sent."""

    def __init__(self, code: Any, message: str, data: Any = None) -> None:
        super().__init__(message)
        self.code = code
        self.body: Json = {"code": code, "message": message}
        if data is not None:
            self.body["data"] = data


def required(params: object, key: str, kind: type[T]) -> T:
    """Return a member of the given type, or raise an invalid-params error."""
    value = params.get(key) if isinstance(params, dict) else None
    if not isinstance(value, kind) or (kind is int and isinstance(value, bool)):
        raise RpcError(INVALID_PARAMS, f"Missing or ill-typed field '{key}'")
    return value


def optional(params: Json, key: str, kind: type[T]) -> T | None:
    """Like `required`, but an absent or null member gives None."""
    return None if params.get(key) is None else required(params, key, kind)


def dig(value: Any, *keys: str) -> Any:
    """Follow keys through nested objects; return None if one is missing."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


class Peer:
    """The connection to the client."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count(0, -1 if oddity("negative-request-ids") else 1)
        self._pending: dict[int, asyncio.Future[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def listen(
        self,
        on_request: RequestHandler,
        on_notification: NotificationHandler,
        on_eof: Callable[[], None],
    ) -> None:
        """Start reading. Handlers begin in the order that their lines arrived."""
        self._on_request = on_request
        self._on_notification = on_notification

        def read_lines() -> None:
            # RuntimeError means that the loop closed first, after a signal.
            with contextlib.suppress(RuntimeError):
                with contextlib.suppress(OSError), open(0, "rb", closefd=False) as pipe:
                    for line in pipe:
                        self._loop.call_soon_threadsafe(self._receive, line)
                self._loop.call_soon_threadsafe(on_eof)

        threading.Thread(target=read_lines, daemon=True).start()

    async def drain(self, timeout_seconds: float) -> None:
        """Wait up to `timeout_seconds` for running handlers to finish."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=timeout_seconds)

    def write(self, data: bytes) -> None:
        """Write raw bytes; a closed pipe is not an error."""
        with contextlib.suppress(BrokenPipeError, ConnectionResetError):
            while data:
                data = data[os.write(1, data) :]

    def notify(self, method: str, params: Json) -> None:
        """Send a notification."""
        self._send({"method": method, "params": params})

    def post(self, method: str, params: Json) -> int:
        """Send a request without waiting for its response, and return its id."""
        request_id = next(self._ids)
        self._send({"id": request_id, "method": method, "params": params})
        return request_id

    def call(self, method: str, params: Json) -> asyncio.Future[Any]:
        """Send a request now. A response to a cancelled future is dropped."""
        future = self._pending[self.post(method, params)] = self._loop.create_future()
        return future

    def _send(self, message: Json) -> None:
        if oddity("meta-everywhere"):
            meta = {"quill/debug": {"path": "src/x.py", "line": 0, "status": "idle"}}
            params = message.get("params")
            for body in (params, dig(params, "update"), message.get("result")):
                if isinstance(body, dict):
                    body["_meta"] = meta
        line = json.dumps({"jsonrpc": "2.0", **message}, separators=(",", ":"))
        self.write(line.encode() + (b"\r\n" if oddity("crlf") else b"\n"))

    def _send_error(self, request_id: object, code: int, message: str) -> None:
        self._send({"id": request_id, "error": RpcError(code, message).body})

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _receive(self, line: bytes) -> None:
        if not line.strip():
            return
        try:
            message = json.loads(line.decode())
        except (ValueError, RecursionError):
            self._send_error(None, PARSE_ERROR, "Parse error")
            return
        request_id = dig(message, "id")
        if not isinstance(message, dict) or (
            request_id is not None and type(request_id) not in (int, str)
        ):
            self._send_error(None, INVALID_REQUEST, "Invalid request")
            return
        method, params = message.get("method"), message.get("params")
        if "method" not in message and ("result" in message or "error" in message):
            self._resolve_pending(message)
        elif message.get("jsonrpc") != "2.0" or not isinstance(method, str):
            self._send_error(request_id, INVALID_REQUEST, "Invalid request")
        elif "id" in message:
            self._spawn(self._handle_request(request_id, method, params))
        elif isinstance(params, dict):
            self._spawn(self._on_notification(method, params))

    def _resolve_pending(self, response: Json) -> None:
        future = self._pending.pop(dig(response, "id"), None)
        if future is None or future.done():
            return
        if (error := response.get("error")) is not None:
            reason = str(dig(error, "message"))
            future.set_exception(RpcError(dig(error, "code"), reason))
        else:
            future.set_result(response.get("result"))

    async def _handle_request(
        self, request_id: object, method: str, params: object
    ) -> None:
        if fault("digit-id-becomes-number") and str(request_id).isdecimal():
            request_id = int(str(request_id))
        try:
            if params is not None and not isinstance(params, dict):
                raise RpcError(INVALID_PARAMS, "Params must be an object")
            result = await self._on_request(method, params or {})
        except RpcError as error:
            self._send({"id": request_id, "error": error.body})
        except Exception:  # noqa: BLE001 - every request needs a response
            traceback.print_exc()
            self._send_error(request_id, INTERNAL_ERROR, "Internal error")
        else:
            self._send({"id": request_id, "result": result})
