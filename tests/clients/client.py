"""A one-shot client on the official Python SDK. Usage: python client.py PROMPT AGENT..."""

import asyncio
import codecs
import contextlib
import os
import signal
import sys
import uuid
from pathlib import Path
from typing import Any, cast

import acp
from acp import schema


class Terminal:
    def __init__(self, process: asyncio.subprocess.Process, limit: int | None) -> None:
        self.process = process
        self.output = ""
        self.truncated = False
        self.exited = asyncio.create_task(self.collect_output(limit))

    async def collect_output(self, limit: int | None) -> schema.TerminalExitStatus:
        assert self.process.stdout
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while chunk := await self.process.stdout.read(65536):
            self.output += decoder.decode(chunk)
            data = self.output.encode()
            if limit is not None and len(data) > limit:
                # "ignore" drops a UTF-8 sequence that the truncation split.
                self.output = data[len(data) - limit :].decode(errors="ignore")
                self.truncated = True
        code = await self.process.wait()
        if code < 0:
            return schema.TerminalExitStatus(signal=signal.Signals(-code).name)
        return schema.TerminalExitStatus(exit_code=code)

    async def kill(self) -> None:
        if not self.exited.done():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.process.pid, signal.SIGKILL)
        await asyncio.shield(self.exited)


class Client:
    def __init__(self) -> None:
        self.terminals: dict[str, Terminal] = {}

    def get_terminal(self, terminal_id: str) -> Terminal:
        if terminal_id not in self.terminals:
            raise acp.RequestError.resource_not_found(terminal_id)
        return self.terminals[terminal_id]

    async def session_update(self, update: object, **_: Any) -> None:
        match update:
            case schema.AgentMessageChunk(content=schema.TextContentBlock(text=text)):
                print(text, end="")

    async def request_permission(
        self, options: list[schema.PermissionOption], **_: Any
    ) -> schema.RequestPermissionResponse:
        option = next((option for option in options if option.kind.startswith("allow")), options[0])
        outcome = schema.AllowedOutcome(outcome="selected", option_id=option.option_id)
        return schema.RequestPermissionResponse(outcome=outcome)

    async def read_text_file(
        self, path: str, line: int | None = None, limit: int | None = None, **_: Any
    ) -> schema.ReadTextFileResponse:
        try:
            data = await asyncio.to_thread(Path(path).read_bytes)
        except FileNotFoundError:
            raise acp.RequestError.resource_not_found(path) from None
        lines = data.splitlines(keepends=True)[(line or 1) - 1 :][:limit]
        return schema.ReadTextFileResponse(content=b"".join(lines).decode())

    async def write_text_file(self, path: str, content: str, **_: Any) -> schema.WriteTextFileResponse:
        await asyncio.to_thread(Path(path).parent.mkdir, parents=True, exist_ok=True)
        await asyncio.to_thread(Path(path).write_bytes, content.encode())
        return schema.WriteTextFileResponse()

    async def create_terminal(
        self,
        command: str,
        args: list[str] | None = None,
        env: list[schema.EnvVariable] | None = None,
        cwd: str | None = None,
        output_byte_limit: int | None = None,
        **_: Any,
    ) -> schema.CreateTerminalResponse:
        process = await asyncio.create_subprocess_exec(
            # Some agents send a complete command line in `command`.
            *([command, *args] if args else ["sh", "-c", command]),
            cwd=cwd,
            env=os.environ | {variable.name: variable.value for variable in env or []},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            # A new process group, so that `kill` also terminates the command's children.
            process_group=0,
        )
        terminal_id = str(uuid.uuid4())
        self.terminals[terminal_id] = Terminal(process, output_byte_limit)
        return schema.CreateTerminalResponse(terminal_id=terminal_id)

    async def terminal_output(self, terminal_id: str, **_: Any) -> schema.TerminalOutputResponse:
        terminal = self.get_terminal(terminal_id)
        status = terminal.exited.result() if terminal.exited.done() else None
        return schema.TerminalOutputResponse(
            output=terminal.output, truncated=terminal.truncated, exit_status=status
        )

    async def wait_for_terminal_exit(self, terminal_id: str, **_: Any) -> schema.WaitForTerminalExitResponse:
        status = await asyncio.shield(self.get_terminal(terminal_id).exited)
        return schema.WaitForTerminalExitResponse(exit_code=status.exit_code, signal=status.signal)

    async def kill_terminal(self, terminal_id: str, **_: Any) -> schema.KillTerminalResponse:
        await self.get_terminal(terminal_id).kill()
        return schema.KillTerminalResponse()

    async def release_terminal(self, terminal_id: str, **_: Any) -> schema.ReleaseTerminalResponse:
        await self.get_terminal(terminal_id).kill()
        del self.terminals[terminal_id]
        return schema.ReleaseTerminalResponse()


async def main(prompt: str, *command: str) -> None:
    client = Client()
    # The SDK's type lists the optional methods too, and by default the child inherits few variables.
    async with acp.spawn_agent_process(cast(acp.Client, client), *command, env=os.environ) as (agent, _):
        try:
            files = schema.FileSystemCapabilities(read_text_file=True, write_text_file=True)
            await agent.initialize(
                protocol_version=acp.PROTOCOL_VERSION,
                client_info=schema.Implementation(name="python-client", version="1.0.0"),
                client_capabilities=schema.ClientCapabilities(fs=files, terminal=True),
            )
            session = await agent.new_session(cwd=os.getcwd(), mcp_servers=[])
            text = schema.TextContentBlock(type="text", text=prompt)
            await agent.prompt(session_id=session.session_id, prompt=[text])
        finally:
            await asyncio.gather(*(terminal.kill() for terminal in client.terminals.values()))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
