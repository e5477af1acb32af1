"""Sessions on disk, one JSON file each under the home directory."""

import dataclasses
import json
import os
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from cases import fault, oddity
from rpc import INVALID_PARAMS, Json, RpcError

PAGE_SIZE = 20
_ID = re.compile(r"q-[0-9a-f]{32}")
_CURSOR = re.compile(rf"after:({_ID.pattern})?")


@dataclass
class Record:
    """Persistent session state: `messages` for the model, `log` for replay."""

    id: str
    cwd: str
    roots: list[str] = field(default_factory=list)
    title: str | None = None
    updated: str = ""
    settings: Json = field(default_factory=dict)
    messages: list[Json] = field(default_factory=list)
    log: list[Json] = field(default_factory=list)


def _get_directory() -> Path:
    return Path.home() / ".quill" / "sessions"


def save(record: Record) -> None:
    """Set `record.updated` and replace its file atomically."""
    record.updated = datetime.now(UTC).isoformat(timespec="milliseconds")
    _get_directory().mkdir(mode=0o700, parents=True, exist_ok=True)
    scratch = _get_directory() / f"{record.id}.{os.getpid()}.tmp"
    scratch.write_text(json.dumps(dataclasses.asdict(record)), encoding="utf-8")
    scratch.replace(_get_directory() / f"{record.id}.json")


def load(session_id: str) -> Record | None:
    """Return the record with this id, if there is a readable one."""
    if not _ID.fullmatch(session_id):
        return None
    try:
        return Record(
            **json.loads((_get_directory() / f"{session_id}.json").read_bytes())
        )
    except (OSError, ValueError, TypeError):
        return None


def delete(session_id: str) -> None:
    """Remove a record if it exists."""
    if _ID.fullmatch(session_id):
        (_get_directory() / f"{session_id}.json").unlink(missing_ok=True)


def list_page(cwd: str | None, cursor: str | None) -> Json:
    """Return a `session/list` result. Ordering by id keeps cursors stable."""
    if cursor is not None and not _CURSOR.fullmatch(cursor):
        raise RpcError(INVALID_PARAMS, "Invalid cursor")
    after = (cursor or "").removeprefix("after:")
    records = [
        record
        for path in sorted(_get_directory().glob("*.json"))
        if path.stem > after
        and (record := load(path.stem))
        and (cwd is None or os.path.realpath(record.cwd) == os.path.realpath(cwd))
    ]
    if fault("empty-list-is-null") and not records:
        return {"sessions": None}
    if oddity("empty-first-page") and records and cursor is None:
        return {"sessions": [], "nextCursor": "after:"}
    result: Json = {
        "sessions": [_build_session_info(record) for record in records[:PAGE_SIZE]]
    }
    if len(records) > PAGE_SIZE:
        result["nextCursor"] = f"after:{records[PAGE_SIZE - 1].id}"
    return result


def _build_session_info(record: Record) -> Json:
    return {
        "sessionId": record.id,
        "cwd": record.cwd,
        "additionalDirectories": record.roots,
        "title": record.title,
        "updatedAt": record.updated,
    }
