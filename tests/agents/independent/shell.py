"""Commands: in the client's terminal if it offers one, as a child otherwise."""

import asyncio
import contextlib
import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import processes
from cases import fault, oddity
from rpc import Json, dig, required
from session import Session

OUTPUT_LIMIT = 1 << 20


@dataclass
class Outcome:
    """How a command ended. A signal or a time-out leaves `code` as None."""

    output: str
    code: int | None


async def run(
    session: Session, script: str, timeout_seconds: float, embed: Callable[[str], None]
) -> Outcome:
    """Run a shell script. `embed` gets the id of its terminal, if there is one."""
    if session.capabilities.terminal:
        return await _run_in_terminal(session, script, timeout_seconds, embed)
    with tempfile.TemporaryFile() as sink:
        process = await asyncio.create_subprocess_shell(
            script,
            cwd=None if fault("own-shell-in-launch-directory") else session.record.cwd,
            env=processes.environment(),
            stdin=None
            if fault("command-inherits-stdin")
            else asyncio.subprocess.DEVNULL,
            stdout=sink,
            stderr=sink,
            start_new_session=True,
        )
        code = -1
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    code = await process.wait()
        finally:
            await processes.end(process)
        sink.seek(max(0, sink.seek(0, os.SEEK_END) - OUTPUT_LIMIT))
        return Outcome(sink.read().decode(errors="replace"), None if code < 0 else code)


async def _run_in_terminal(
    session: Session, script: str, timeout_seconds: float, embed: Callable[[str], None]
) -> Outcome:
    terminal = await _create_terminal(session, script)
    code = None
    try:
        embed(terminal)
        try:
            async with asyncio.timeout(timeout_seconds):
                end = await session.call("terminal/wait_for_exit", terminalId=terminal)
            code = dig(end, "exitCode")
        except TimeoutError:
            await session.call("terminal/kill", terminalId=terminal)
        result = await session.call("terminal/output", terminalId=terminal)
        return Outcome(required(result, "output", str), code)
    finally:
        if session.cancelled and fault("terminal-kept-after-cancel"):
            session.post("terminal/kill", terminalId=terminal)
        elif session.cancelled and oddity("tidy-up-after-cancel"):
            session.post("terminal/kill", terminalId=terminal)
            asyncio.get_running_loop().call_later(
                0.1, _release_terminal, session, terminal
            )
        elif not (code and fault("terminal-kept-after-failure")):
            _release_terminal(session, terminal)


async def _create_terminal(session: Session, script: str) -> str:
    launch: Json = {"command": "/bin/sh", "args": ["-c", script]}
    if fault("shell-line-as-command"):
        launch = {"command": script}
    creation = session.call(
        "terminal/create",
        **launch,
        cwd=session.record.cwd,
        outputByteLimit=OUTPUT_LIMIT,
    )

    def release_late(done: asyncio.Future[Any]) -> None:
        if not done.exception() and (terminal := dig(done.result(), "terminalId")):
            _release_terminal(session, terminal)

    try:
        return required(await asyncio.shield(creation), "terminalId", str)
    except asyncio.CancelledError:
        # The client may still start the command, and then it needs releasing.
        creation.add_done_callback(release_late)
        raise


def _release_terminal(session: Session, terminal: str) -> None:
    session.post("terminal/release", terminalId=terminal)
