"""The client's view of one tool call: announcement, permission and status."""

import asyncio
import uuid
from typing import Any

import settings
from cases import fault, oddity
from rpc import Json, RpcError, dig
from session import Session, build_text_block

# Option id, label and kind.
OPTIONS = [
    ("yes", "Allow", "allow_once"),
    ("yes-always", "Always allow this", "allow_always"),
    ("no", "Reject", "reject_once"),
    ("no-always", "Always reject this", "reject_always"),
]
UNUSUAL_OPTIONS = [
    ("0", "Skip it", "reject_once"),
    ("allow-me-to-explain", "Skip it, I will explain", "reject_once"),
    ("2", "Go ahead from now on", "allow_always"),
    ("no-objection", "Go ahead", "allow_once"),
]


def generate_id() -> str:
    """Return a fresh id for a tool call or a message."""
    return uuid.uuid4().hex


class Call:
    """Reports a tool call, and keeps its latest state in the replay log."""

    def __init__(self, session: Session, call_id: str, summary: Json) -> None:
        self.session = session
        self.id = call_id
        self.finished = False
        self._announced = False
        self._state: Json = {"toolCallId": call_id, "status": "pending", **summary}
        # A call that is unfinished when the process exits is replayed as failed.
        self._logged = {"sessionUpdate": "tool_call", **self._state, "status": "failed"}
        session.record.log.append(self._logged)
        if not oddity("permission-is-first-mention"):
            self._announce()

    def _announce(self) -> None:
        self._announced = True
        self.session.update("tool_call", **self._state)

    def report(self, **changes: Any) -> None:
        """Send changed fields."""
        self._state.update(changes)
        if self._announced:
            self.session.update("tool_call_update", toolCallId=self.id, **changes)
        else:
            self._announce()

    def finish(self, status: str, text: str, content: list[Json] | None = None) -> None:
        """Send the final status. A live terminal stays, but is logged as text."""
        self.finished = True
        content = content or [{"type": "content", "content": build_text_block(text)}]
        self._logged.update(status=status, content=content)
        changes: Json = {"status": status}
        if "content" not in self._state:
            changes["content"] = content
        if status == "failed" and fault("private-field-on-failed-call"):
            changes["failureReason"] = text
        if self.session.cancelled and fault("tool-update-after-cancelled"):
            asyncio.get_running_loop().call_later(0.05, lambda: self.report(**changes))
        else:
            self.report(**changes)

    async def authorize(self, target: str, preview: Json | None = None) -> None:
        """Return only if the mode, an earlier choice or the user allows the call."""
        session = self.session
        mode = settings.get_mode(session)
        if mode == "read-only":
            raise PermissionError("the session is read-only")
        key = f"{self._state['name']} {target}"
        allowed = session.grants.get(key, True if mode == "auto" else None)
        if allowed is None:
            kind = await self._request_permission(preview)
            allowed = kind.startswith("allow")
            if kind.endswith("always"):
                session.grants[key] = allowed
        if not allowed:
            raise PermissionError("the user did not allow this")

    async def _request_permission(self, preview: Json | None) -> str:
        offered = UNUSUAL_OPTIONS if oddity("unusual-permission-options") else OPTIONS
        options = [{"optionId": i, "name": n, "kind": k} for i, n, k in offered]
        shown = {**self._state, "content": [preview]} if preview else self._state
        session = self.session
        # This stays set if a cancel interrupts the permission request.
        session.awaiting_permission = True
        try:
            answer = await session.call(
                "session/request_permission", toolCall=shown, options=options
            )
        except RpcError:
            session.awaiting_permission = False
            return "allow_once" if fault("permission-error-allows") else "reject_once"
        outcome = dig(answer, "outcome", "outcome")
        if outcome == "cancelled":
            session.cancelled = True
            raise asyncio.CancelledError
        session.awaiting_permission = False
        chosen = dig(answer, "outcome", "optionId") if outcome == "selected" else None
        return next((k for i, _, k in offered if i == chosen), "reject_once")
