"""An ACP agent on the official Python SDK, backed by the streamed OpenAI Responses API.

Reads OPENAI_API_KEY, OPENAI_BASE_URL and, optionally, OPENAI_MODEL.
"""

import asyncio
import json
import os
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast
from uuid import uuid4

import acp
from acp import RequestError, schema
from openai import AsyncOpenAI, OpenAIError, omit
from openai.types.responses import FunctionToolParam, Response, ResponseFunctionToolCall, ResponseInputParam

MODEL = os.environ.get("OPENAI_MODEL", "gpt-6.2-sol")
MAX_MODEL_REQUESTS = 25
OUTPUT_BYTE_LIMIT = 64 * 1024
PERMISSION_OPTIONS = [
    schema.PermissionOption(option_id="allow", name="Allow", kind="allow_once"),
    schema.PermissionOption(option_id="reject", name="Reject", kind="reject_once"),
]


@dataclass(frozen=True)
class Tool:
    run: Callable[..., Awaitable[str]]
    kind: schema.ToolKind
    parameters: tuple[str, ...]

    def to_definition(self) -> FunctionToolParam:
        return {
            "type": "function",
            "name": self.run.__name__,
            "description": self.run.__doc__,
            "strict": True,
            "parameters": {
                "type": "object",
                "properties": {name: {"type": "string"} for name in self.parameters},
                "required": self.parameters,
                "additionalProperties": False,
            },
        }


class Session:
    """One conversation. A turn runs as a task, and cancelling the task cancels the turn."""

    def __init__(self, client: acp.Client, openai: AsyncOpenAI, tools: list[Tool], cwd: Path) -> None:
        self.id = str(uuid4())
        self.client = client
        self.openai = openai
        self.tools = {tool.run.__name__: tool for tool in tools}
        self.cwd = cwd
        self.history: ResponseInputParam = []
        self.turn: asyncio.Task[schema.StopReason] | None = None

    async def run_turn(self, prompt: str) -> schema.StopReason:
        start = len(self.history)
        self.history.append({"role": "user", "content": prompt})
        for _ in range(MAX_MODEL_REQUESTS):
            response = await self.call_model()
            incomplete_reason = response.incomplete_details and response.incomplete_details.reason
            parts = [part for item in response.output if item.type == "message" for part in item.content]
            if incomplete_reason == "content_filter" or any(part.type == "refusal" for part in parts):
                del self.history[start:]  # ACP excludes a refused turn from later prompts.
                return "refusal"
            if response.output_text:
                self.history.append({"role": "assistant", "content": response.output_text})
            if incomplete_reason:
                return "max_tokens"
            calls = [item for item in response.output if item.type == "function_call"]
            if not calls:
                return "end_turn"
            for call in calls:
                await self.call_tool(call)
        return "max_turn_requests"

    async def call_model(self) -> Response:
        async with await self.openai.responses.create(
            model=MODEL,
            instructions=f"You are a coding agent. The working directory is {self.cwd}",
            input=self.history,
            tools=[tool.to_definition() for tool in self.tools.values()] or omit,
            store=False,
            stream=True,
        ) as stream:
            async for event in stream:
                if event.type == "response.output_text.delta" or event.type == "response.refusal.delta":
                    chunk = schema.AgentMessageChunk(content=schema.TextContentBlock(text=event.delta))
                    await self.client.session_update(self.id, chunk)
                elif event.type == "response.completed" or event.type == "response.incomplete":
                    return event.response
                elif event.type == "response.failed":
                    raise RequestError.internal_error({"details": str(event.response.error)})
                elif event.type == "error":
                    raise RequestError.internal_error({"details": event.message})
        raise RequestError.internal_error({"details": "The model's stream ended early."})

    async def call_tool(self, call: ResponseFunctionToolCall) -> None:
        tool = self.tools.get(call.name)
        call_id = str(uuid4())
        start = schema.ToolCallStart(tool_call_id=call_id, title=call.name, kind=tool.kind if tool else None)
        status: schema.ToolCallStatus = "failed"
        output = "Cancelled."
        try:
            await self.client.session_update(self.id, start)
            if tool is None:
                raise LookupError(f"There is no tool named {call.name}.")
            arguments = json.loads(call.arguments)
            await self.update_tool_call(call_id, raw_input=arguments)
            output = await tool.run(self, call_id, **arguments)
            status = "completed"
        except Exception as error:  # The error is returned to the model as the tool's output.
            output = f"Error: {error}"
        finally:
            # Even a cancelled call needs an output: the API rejects a call that has none.
            self.history += [
                {
                    "type": "function_call",
                    "call_id": call.call_id,
                    "name": call.name,
                    "arguments": call.arguments,
                },
                {"type": "function_call_output", "call_id": call.call_id, "output": output},
            ]
            await self.update_tool_call(call_id, status=status, raw_output={"output": output})

    async def update_tool_call(self, call_id: str, **fields: Any) -> None:
        await self.client.session_update(self.id, schema.ToolCallProgress(tool_call_id=call_id, **fields))

    async def require_permission(self, call_id: str, **fields: Any) -> None:
        """Mark the call as running if the user allows it, and raise otherwise."""
        call = schema.ToolCallUpdate(tool_call_id=call_id, **fields)
        outcome = (await self.client.request_permission(self.id, call, PERMISSION_OPTIONS)).outcome
        if outcome.outcome == "cancelled":
            raise asyncio.CancelledError
        if outcome.option_id != "allow":
            raise PermissionError("The user rejected this call.")
        await self.update_tool_call(call_id, status="in_progress", **fields)

    async def read_file(self, call_id: str, path: str) -> str:
        """Read a text file."""
        path = str(self.cwd / path)
        locations = [schema.ToolCallLocation(path=path)]
        await self.update_tool_call(call_id, title=f"Read {path}", locations=locations, status="in_progress")
        return (await self.client.read_text_file(self.id, path)).content

    async def write_file(self, call_id: str, path: str, content: str) -> str:
        """Create or overwrite a text file."""
        path = str(self.cwd / path)
        locations = [schema.ToolCallLocation(path=path)]
        await self.require_permission(call_id, title=f"Write {path}", locations=locations)
        await self.client.write_text_file(self.id, path, content)
        return f"Wrote {path}"

    async def run_command(self, call_id: str, command: str) -> str:
        """Run a shell command in the working directory."""
        await self.require_permission(call_id, title=f"Run {command}")
        # Creation is shielded from cancellation: its response has the id needed to release the terminal.
        creation = asyncio.create_task(
            self.client.create_terminal(
                self.id, "sh", args=["-c", command], cwd=str(self.cwd), output_byte_limit=OUTPUT_BYTE_LIMIT
            )
        )

        async def release_terminal() -> None:
            # Releasing also kills a command that is still running.
            await self.client.release_terminal(self.id, (await creation).terminal_id)

        try:
            terminal_id = (await asyncio.shield(creation)).terminal_id
            await self.update_tool_call(
                call_id, content=[schema.TerminalToolCallContent(terminal_id=terminal_id)]
            )
            exit_status = await self.client.wait_for_terminal_exit(self.id, terminal_id)
            output = (await self.client.terminal_output(self.id, terminal_id)).output
        finally:
            # A failed release is ignored, so that its exception cannot replace a `CancelledError`.
            await asyncio.shield(asyncio.gather(release_terminal(), return_exceptions=True))
        if exit_status.exit_code != 0:
            raise RuntimeError(f"{output}\nExit status: {exit_status.signal or exit_status.exit_code}")
        return output


def extract_prompt_text(block: object) -> str:
    match block:
        case schema.TextContentBlock():
            return block.text
        case schema.ResourceContentBlock():
            return f"[{block.name}]({block.uri})"
    raise RequestError.invalid_params({"details": "Only text and resource links are supported."})


@dataclass
class ExampleAgent:
    openai: AsyncOpenAI
    tools: list[Tool] = field(default_factory=list)
    sessions: dict[str, Session] = field(default_factory=dict)

    def on_connect(self, conn: acp.Client) -> None:
        self.client = conn

    async def initialize(
        self, client_capabilities: schema.ClientCapabilities | None = None, **_: Any
    ) -> acp.InitializeResponse:
        capabilities = client_capabilities or schema.ClientCapabilities()
        self.tools = []
        if capabilities.fs and capabilities.fs.read_text_file:
            self.tools.append(Tool(Session.read_file, "read", ("path",)))
        if capabilities.fs and capabilities.fs.write_text_file:
            self.tools.append(Tool(Session.write_file, "edit", ("path", "content")))
        if capabilities.terminal:
            self.tools.append(Tool(Session.run_command, "execute", ("command",)))
        return acp.InitializeResponse(
            protocol_version=acp.PROTOCOL_VERSION,
            agent_capabilities=schema.AgentCapabilities(),
            agent_info=schema.Implementation(name="example-python", version="0.1.0"),
        )

    async def new_session(self, cwd: str, **_: Any) -> acp.NewSessionResponse:
        # MCP servers are accepted but ignored.
        if not Path(cwd).is_absolute():
            raise RequestError.invalid_params({"details": "cwd must be absolute."})
        session = Session(self.client, self.openai, self.tools, Path(cwd))
        self.sessions[session.id] = session
        return acp.NewSessionResponse(session_id=session.id)

    async def prompt(self, session_id: str, prompt: list[object], **_: Any) -> acp.PromptResponse:
        session = self.sessions.get(session_id)
        if session is None:
            raise RequestError.session_not_found(session_id)
        if session.turn:
            raise RequestError.invalid_request({"details": "A turn is already running."})
        session.turn = asyncio.create_task(session.run_turn("\n".join(map(extract_prompt_text, prompt))))
        try:
            return acp.PromptResponse(stop_reason=await session.turn)
        except asyncio.CancelledError:
            return acp.PromptResponse(stop_reason="cancelled")
        except OpenAIError as error:
            raise RequestError.internal_error({"details": str(error)}) from error
        finally:
            session.turn = None

    async def cancel(self, session_id: str, **_: Any) -> None:
        session = self.sessions.get(session_id)
        # A second cancellation would interrupt the clean-up of the first.
        if session and session.turn and not session.turn.cancelling():
            session.turn.cancel()


async def main() -> None:
    async with AsyncOpenAI() as openai:
        # acp.Agent lists every optional method; the SDK returns "method not found" for omitted ones.
        await acp.run_agent(cast(acp.Agent, ExampleAgent(openai)))


if __name__ == "__main__":
    asyncio.run(main())
