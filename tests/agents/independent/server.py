"""The agent's side of ACP: the handshake and the life cycle of sessions."""

import asyncio
import os
import uuid
from collections.abc import Awaitable, Callable

import commands
import mcp_client
import settings
import store
import turn
from cases import fault, oddity
from rpc import (
    INVALID_PARAMS,
    INVALID_REQUEST,
    METHOD_NOT_FOUND,
    NOT_FOUND,
    Json,
    Peer,
    RpcError,
    optional,
    required,
)
from session import Capabilities, Session

SESSION_FEATURES = ("list", "resume", "close", "delete", "additionalDirectories")


class Server:
    """Serves one client."""

    def __init__(self, peer: Peer) -> None:
        self._peer = peer
        self._capabilities: Capabilities | None = None
        self._sessions: dict[str, Session] = {}
        self._methods: dict[str, Callable[[Json], Awaitable[Json | None]]] = {
            "initialize": self._initialize,
            "authenticate": self._authenticate,
            "session/new": self._new_session,
            "session/load": self._load_session,
            "session/resume": self._resume_session,
            "session/list": self._list_sessions,
            "session/close": self._handle_close,
            "session/delete": self._delete_session,
            "session/prompt": self._handle_prompt,
            "session/set_mode": self._set_mode,
            "session/set_config_option": self._set_option,
        }

    async def handle_request(self, method: str, params: Json) -> Json | None:
        """Return the result of a request, or raise `RpcError`."""
        if self._capabilities is None and method != "initialize":
            raise RpcError(INVALID_REQUEST, "The connection is not initialized")
        if method not in self._methods:
            raise RpcError(METHOD_NOT_FOUND, "Method not found", {"method": method})
        return await self._methods[method](params)

    async def handle_notification(self, method: str, params: Json) -> None:
        """Act on `session/cancel`, and ignore the rest."""
        session = self._sessions.get(str(params.get("sessionId")))
        if method == "session/cancel" and session:
            session.cancel()

    async def shut_down(self) -> None:
        """Close every session."""
        await asyncio.gather(
            *(self._close_session(key) for key in list(self._sessions))
        )

    async def _initialize(self, params: Json) -> Json:
        requested_version = required(params, "protocolVersion", int)
        self._capabilities = Capabilities.parse(params.get("clientCapabilities"))
        if oddity("extension-calls-in-handshake"):
            self._peer.notify("_quill/starting", {})
            self._peer.post("_quill/theme", {})
        return {
            "protocolVersion": requested_version if fault("any-version-echoed") else 1,
            "agentInfo": {"name": "quill", "title": "Quill", "version": "1.0.0"},
            "authMethods": [],
            "agentCapabilities": {
                "loadSession": True,
                "promptCapabilities": {"image": True, "embeddedContext": True},
                "mcpCapabilities": {"http": True},
                "sessionCapabilities": {name: {} for name in SESSION_FEATURES},
            },
        }

    async def _authenticate(self, params: Json) -> Json:
        raise RpcError(INVALID_PARAMS, "Unknown authentication method")

    async def _new_session(self, params: Json) -> Json:
        required(params, "mcpServers", list)
        session = await self._open_session(params, None)
        if fault("commands-before-session-id"):
            commands.advertise(session)
        else:
            _advertise_after_response(session)
        return {"sessionId": session.record.id, **settings.describe(session)}

    async def _load_session(self, params: Json) -> Json | None:
        required(params, "mcpServers", list)
        session = await self._open_session(params, required(params, "sessionId", str))
        session.replay()
        _advertise_after_response(session)
        return None if oddity("null-load-result") else settings.describe(session)

    async def _resume_session(self, params: Json) -> Json:
        session_id = required(params, "sessionId", str)
        cold = session_id not in self._sessions
        session = await self._open_session(params, session_id)
        if cold and fault("cold-resume-replays"):
            session.replay()
        if fault("resume-forgets-context"):
            session.record.messages.clear()
        _advertise_after_response(session)
        return settings.describe(session)

    async def _list_sessions(self, params: Json) -> Json:
        cwd = optional(params, "cwd", str)
        cursor = optional(params, "cursor", str)
        return store.list_page(
            None if cwd is None else _require_absolute_path(cwd), cursor
        )

    async def _handle_close(self, params: Json) -> Json:
        await self._close_session(self._get_session(params).record.id)
        return {}

    async def _delete_session(self, params: Json) -> Json:
        session_id = required(params, "sessionId", str)
        await self._close_session(session_id)
        store.delete(session_id)
        return {}

    async def _handle_prompt(self, params: Json) -> Json:
        blocks = required(params, "prompt", list)
        return await turn.prompt(self._get_session(params), blocks)

    async def _set_mode(self, params: Json) -> Json:
        mode = required(params, "modeId", str)
        session = self._get_session(params)
        settings.set_mode(session, mode)
        store.save(session.record)
        return {}

    async def _set_option(self, params: Json) -> Json:
        key = required(params, "configId", str)
        session = self._get_session(params)
        result = settings.set_option(session, key, params.get("value"))
        store.save(session.record)
        return result

    def _get_session(self, params: Json) -> Session:
        session_id = required(params, "sessionId", str)
        if session_id not in self._sessions:
            raise _build_not_found_error(session_id)
        return self._sessions[session_id]

    async def _close_session(self, session_id: str) -> None:
        if session := self._sessions.pop(session_id, None):
            await session.close()

    async def _open_session(self, params: Json, session_id: str | None) -> Session:
        """Open a stored or a new session with the request's roots and servers."""
        assert self._capabilities
        cwd = _require_absolute_path(required(params, "cwd", str))
        extra = optional(params, "additionalDirectories", list) or []
        roots = [_require_absolute_path(root) for root in extra]
        servers = optional(params, "mcpServers", list) or []
        links = [mcp_client.link_for(config) for config in servers]
        if session_id is None:
            values = dict(settings.DEFAULTS)
            record = store.Record(f"q-{uuid.uuid4().hex}", cwd, settings=values)
        else:
            await self._close_session(session_id)
            if (stored := store.load(session_id)) is None:
                raise _build_not_found_error(session_id)
            record = stored
        record.cwd, record.roots = cwd, roots
        store.save(record)
        session = Session(self._peer, self._capabilities, record, links)
        self._sessions[record.id] = session
        await asyncio.gather(*(link.start(cwd) for link in links))
        return session


def _advertise_after_response(session: Session) -> None:
    # The response is written before the handler's task next yields to the loop.
    asyncio.get_running_loop().call_soon(commands.advertise, session)


def _require_absolute_path(path: object) -> str:
    if not isinstance(path, str) or not os.path.isabs(path):
        raise RpcError(INVALID_PARAMS, "Directories must be absolute paths")
    return path


def _build_not_found_error(session_id: str) -> RpcError:
    return RpcError(NOT_FOUND, "Session not found", {"sessionId": session_id})
