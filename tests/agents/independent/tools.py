"""The tools that the model is given, and what they do."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial

import files
import shell
from calls import Call
from cases import fault
from mcp_client import Link, McpError
from rpc import Json, RpcError, dig, optional, required
from session import Session
from web import WebError

STATES = {"todo": "pending", "doing": "in_progress", "done": "completed"}
WEIGHTS = ["high", "medium", "low"]


@dataclass
class Result:
    """`text` goes to the model, and to the client unless there is `content`."""

    text: str
    ok: bool = True
    content: list[Json] | None = None


@dataclass
class Tool:
    """A function for the model. `subject` names the argument shown in its title."""

    description: str
    parameters: Json
    run: Callable[[Call, Json], Awaitable[Result]]
    kind: str = "other"
    verb: str = ""
    subject: str = ""


async def _read_file(call: Call, args: Json) -> Result:
    path = files.resolve_path(call.session, required(args, "file", str))
    files.check_within_roots(call.session, path)
    line, limit = (
        n if (n := optional(args, key, int)) and 0 < n < 1 << 32 else None
        for key in ("from_line", "max_lines")
    )
    call.report(status="in_progress")
    try:
        return Result(await files.read(call.session, path, line, limit))
    except (OSError, RpcError) as error:
        return Result(f"Error: {error}", ok=fault("failed-read-shown-completed"))


async def _write_file(call: Call, args: Json) -> Result:
    requested_path, text = required(args, "file", str), required(args, "body", str)
    path = files.resolve_path(call.session, requested_path)
    files.check_within_roots(call.session, path)
    old = await files.read_previous_text(call.session, path)
    diff = {"type": "diff", "path": path, "oldText": old, "newText": text}
    shown = requested_path if fault("relative-diff-in-permission") else path
    await call.authorize(path, {**diff, "path": shown})
    call.report(status="in_progress")
    await files.write(call.session, path, text)
    return Result(f"Saved {path}.", content=[diff])


async def _run_command(call: Call, args: Json) -> Result:
    script = required(args, "script", str)
    timeout_seconds = max(1, optional(args, "timeout_seconds", int) or 120)
    await call.authorize(script)
    call.report(status="in_progress")

    def embed(terminal: str) -> None:
        call.report(content=[{"type": "terminal", "terminalId": terminal}])

    outcome = await shell.run(call.session, script, timeout_seconds, embed)
    exit_summary = "killed" if outcome.code is None else f"exit status {outcome.code}"
    return Result(f"{outcome.output}\n[{exit_summary}]", ok=outcome.code == 0)


async def _update_plan(call: Call, args: Json) -> Result:
    entries = [
        {
            "content": required(step, "summary", str),
            "status": STATES.get(str(step.get("state")), "pending"),
            "priority": step["weight"] if step.get("weight") in WEIGHTS else "medium",
        }
        for step in required(args, "steps", list)
    ]
    call.report(status="in_progress")
    log = call.session.record.log
    known: list[Json] = next(
        (e["entries"] for e in reversed(log) if "entries" in e), []
    )
    log.append({"sessionUpdate": "plan", "entries": entries})
    if fault("plan-sends-changes-only"):
        entries = [entry for entry in entries if entry not in known]
    call.session.update("plan", entries=entries)
    return Result("Checklist updated.")


async def _call_mcp_tool(link: Link, name: str, call: Call, args: Json) -> Result:
    await call.authorize("")
    call.report(status="in_progress")
    result = await link.call("tools/call", {"name": name, "arguments": args})
    blocks = dig(result, "content") or []
    text = "\n".join(dig(block, "text") or json.dumps(block) for block in blocks)
    return Result(text, ok=not dig(result, "isError"))


def _build_object_schema(required_keys: list[str], **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": required_keys}


def _build_field_schema(kind: str, description: str) -> Json:
    return {"type": kind, "description": description}


_FILE = _build_field_schema(
    "string", "Path, absolute or relative to the working directory."
)
_STEP = _build_object_schema(
    ["summary", "state"],
    summary=_build_field_schema("string", "What the step achieves."),
    state={"type": "string", "enum": list(STATES)},
    weight={"type": "string", "enum": WEIGHTS},
)
BUILT_IN = {
    "view_text": Tool(
        "Read a text file in the workspace, whole or in part.",
        _build_object_schema(
            ["file"],
            file=_FILE,
            from_line=_build_field_schema(
                "integer", "First line to show, counting from 1."
            ),
            max_lines=_build_field_schema("integer", "Most lines to show."),
        ),
        _read_file,
        kind="read",
        verb="Read",
        subject="file",
    ),
    "save_text": Tool(
        "Create a text file, or overwrite it with new contents.",
        _build_object_schema(
            ["file", "body"],
            file=_FILE,
            body=_build_field_schema(
                "string", "The complete new contents of the file."
            ),
        ),
        _write_file,
        kind="edit",
        verb="Write",
        subject="file",
    ),
    "sh": Tool(
        "Run a shell command in the working directory and get its output.",
        _build_object_schema(
            ["script"],
            script=_build_field_schema(
                "string", "The command line, in POSIX shell syntax."
            ),
            timeout_seconds=_build_field_schema(
                "integer", "When to kill it. Defaults to 120."
            ),
        ),
        _run_command,
        kind="execute",
        verb="Run",
        subject="script",
    ),
    "checklist": Tool(
        "Keep your plan for the task. Pass every step each time.",
        _build_object_schema(["steps"], steps={"type": "array", "items": _STEP}),
        _update_plan,
        kind="think",
        verb="Update the plan",
    ),
}


def list_tools(session: Session) -> dict[str, Tool]:
    """Return the built-in tools and those of the session's MCP servers."""
    return BUILT_IN | {
        alias: Tool(
            tool.get("description") or tool["name"],
            tool.get("inputSchema") or _build_object_schema([]),
            partial(_call_mcp_tool, link, tool["name"]),
        )
        for link in session.links
        for alias, tool in link.tools.items()
    }


def build_declarations(session: Session) -> list[Json]:
    """Describe the tools as the chat completions API expects them."""
    return [
        {
            "type": "function",
            "function": {
                "name": name,
                "description": tool.description,
                "parameters": tool.parameters,
            },
        }
        for name, tool in list_tools(session).items()
    ]


class Invocation:
    """One call that the model asked for. Creating it announces it."""

    def __init__(self, session: Session, call_id: str, function: Json) -> None:
        name = function["name"]
        self._tool = tool = list_tools(session).get(name)
        try:
            self._args = json.loads(function["arguments"] or "{}")
        except ValueError:
            self._args = function["arguments"]
        summary: Json = {"name": name, "title": name, "rawInput": self._args}
        if tool:
            summary.update(kind=tool.kind, title=tool.verb or name)
            if isinstance(subject := dig(self._args, tool.subject), str):
                summary["title"] += f" {subject}"
                if tool.subject == "file":
                    summary["locations"] = [
                        {"path": files.resolve_path(session, subject)}
                    ]
        self.call = Call(session, call_id, summary)

    async def run(self) -> str:
        """Run the tool, report its end, and return the text for the model."""
        try:
            if self._tool is None:
                raise ValueError("there is no such tool")
            if not isinstance(self._args, dict):
                raise TypeError("the arguments are not a JSON object")
            result = await self._tool.run(self.call, self._args)
        except (OSError, TypeError, ValueError, RpcError, McpError, WebError) as error:
            result = Result(f"Error: {error}", ok=False)
        status = "completed" if result.ok else "failed"
        self.call.finish(status, result.text, result.content)
        return result.text
