"""Child processes: their environment and their termination."""

import asyncio
import contextlib
import os
import signal


def environment() -> dict[str, str]:
    """Return the agent's environment without the provider's key."""
    return {k: v for k, v in os.environ.items() if k != "OPENAI_API_KEY"}


async def end(process: asyncio.subprocess.Process) -> None:
    """Kill a child that leads its own process group, with its descendants."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(process.wait(), 1)
