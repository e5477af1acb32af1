"""File access: through the client if it offers that, on disk otherwise."""

import contextlib
import io
import os
from pathlib import Path

from cases import fault, oddity
from rpc import NOT_FOUND, RpcError, required
from session import Session


def resolve_path(session: Session, requested_path: str) -> str:
    """Make a path absolute, against the session's directory."""
    path = os.path.normpath(os.path.join(session.record.cwd, requested_path))
    if oddity("dotted-paths"):
        directory, name = os.path.split(path)
        return os.path.join(directory, ".", name)
    return path


def check_within_roots(session: Session, path: str) -> None:
    """Reject a path outside the session's roots, symlinks included."""
    real = Path(os.path.realpath(path))
    roots = [session.record.cwd, *session.record.roots]
    if not any(real.is_relative_to(os.path.realpath(root)) for root in roots):
        raise PermissionError(f"{path} is outside the workspace")


async def read(
    session: Session, path: str, line: int | None = None, limit: int | None = None
) -> str:
    """Return up to `limit` lines of a file, from the 1-based `line` on."""
    if session.capabilities.read:
        window = {k: v for k, v in (("line", line), ("limit", limit)) if v}
        result = await session.call("fs/read_text_file", path=path, **window)
        return required(result, "content", str)
    lines = io.StringIO(_read_from_disk(path)).readlines()
    return "".join(lines[(line or 1) - 1 :][:limit])


async def read_previous_text(session: Session, path: str) -> str | None:
    """Return what a write would replace, or None for a new file."""
    if session.capabilities.read or (
        session.capabilities.write and fault("preread-unoffered")
    ):
        try:
            result = await session.call("fs/read_text_file", path=path)
            if text := required(result, "content", str):
                return text
            return "" if os.path.exists(path) else None
        except RpcError as error:
            missing = error.code == NOT_FOUND
            if missing and fault("new-file-blocked-by-preread"):
                raise
    with contextlib.suppress(OSError):
        return _read_from_disk(path)
    return None


async def write(session: Session, path: str, text: str) -> None:
    """Replace or create a file."""
    if session.capabilities.write:
        await session.call("fs/write_text_file", path=path, content=text)
    else:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_bytes(text.encode())


def _read_from_disk(path: str) -> str:
    # Opening a pipe or a device could block the whole agent.
    if not os.path.isfile(path):
        raise FileNotFoundError(f"{path} is not an existing file")
    return Path(path).read_bytes().decode(errors="replace")
