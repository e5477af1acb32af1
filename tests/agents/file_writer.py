"""A minimal agent with one tool, `write_file`. It accepts MCP servers and connects to none.

The argument is the base directory for relative paths, in which `{cwd}` and `$VARIABLE` are expanded, or a mode:

- `refuse`: the tool rejects relative paths.
- `read-only-root`: the base is `/`, where the tool cannot create a file, as for a user other than root.
- `drop-tools`: only the first prompt offers the tool to the model.
- `session-tools`: only a session with MCP servers offers the tool to the model.

With a second argument, the agent exits immediately after a write.
"""

import json
import os
import sys
import urllib.request
import uuid
from pathlib import Path

MODE = sys.argv[1]
PARAMETERS = {
    "type": "object",
    "properties": {"path": {"type": "string"}, "content": {"type": "string"}},
    "required": ["path", "content"],
}
TOOLS = [{"type": "function", "function": {"name": "write_file", "parameters": PARAMETERS}}]


def send_message(**fields):
    print(json.dumps({"jsonrpc": "2.0", **fields}), flush=True)


def call_model(messages, offers_tools):
    body = {"model": "test", "messages": messages, **({"tools": TOOLS} if offers_tools else {})}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request) as response:
        return json.load(response)["choices"][0]["message"]


def write_file(cwd, path, content):
    if MODE == "refuse" and not Path(path).is_absolute():
        return f"The path must be absolute, such as /{path}"
    base = "/" if MODE == "read-only-root" else os.path.expandvars(MODE).replace("{cwd}", cwd)
    target = Path(base, path)
    if target.parent == Path("/"):
        return f"Permission denied: '{target}'"
    target.write_text(content)
    if len(sys.argv) > 2:
        sys.exit(1)
    return "Written"


def run_turn(session_id, setup, prompt, is_first):
    offers_tools = {"drop-tools": is_first, "session-tools": bool(setup["mcpServers"])}.get(MODE, True)
    messages = [{"role": "user", "content": " ".join(block.get("text", "") for block in prompt)}]
    while (answer := call_model(messages, offers_tools)).get("tool_calls"):
        messages.append(answer)
        for call in answer["tool_calls"]:
            result = write_file(setup["cwd"], **json.loads(call["function"]["arguments"]))
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": answer["content"]}}
    send_message(method="session/update", params={"sessionId": session_id, "update": update})


def serve_requests():
    sessions = {}
    prompt_count = 0
    for line in sys.stdin:
        match json.loads(line):
            case {"id": request_id, "method": "initialize"}:
                send_message(id=request_id, result={"protocolVersion": 1})
            case {"id": request_id, "method": "session/new", "params": setup}:
                session_id = str(uuid.uuid4())
                sessions[session_id] = setup
                send_message(id=request_id, result={"sessionId": session_id})
            case {"id": request_id, "method": "session/prompt", "params": params}:
                prompt_count += 1
                session_id = params["sessionId"]
                run_turn(session_id, sessions[session_id], params["prompt"], prompt_count == 1)
                send_message(id=request_id, result={"stopReason": "end_turn"})
            case {"id": request_id, "method": _}:
                send_message(id=request_id, error={"code": -32601, "message": "Method not found"})


serve_requests()
