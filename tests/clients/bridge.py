"""An agent that forwards each prompt to a real client, which starts the real agent.

The scripted model exists only during a run, so the run launches this bridge,
and the client and the agent inherit its environment.
Usage: python bridge.py CLIENT AGENT...
"""

import json
import subprocess
import sys
import uuid
from pathlib import Path
from typing import Any

cwd_by_session: dict[str, str] = {}


def send_message(message: dict[str, Any]) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def forward_prompt(session_id: str, text: str) -> dict[str, Any]:
    command = [str(Path(__file__).with_name("ask")), sys.argv[1], text, *sys.argv[2:]]
    client = subprocess.run(
        command, cwd=cwd_by_session[session_id], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE
    )
    if client.returncode:
        return {"error": {"code": -32603, "message": f"the client exited with {client.returncode}"}}
    content = {"type": "text", "text": client.stdout.decode()}
    update = {"sessionUpdate": "agent_message_chunk", "content": content}
    send_message({"method": "session/update", "params": {"sessionId": session_id, "update": update}})
    return {"result": {"stopReason": "end_turn"}}


def handle_request(method: str, params: dict[str, Any]) -> dict[str, Any]:
    match method:
        case "initialize":
            return {"result": {"protocolVersion": 1, "agentInfo": {"name": "bridge", "version": "1.0.0"}}}
        case "session/new":
            session_id = str(uuid.uuid4())
            cwd_by_session[session_id] = params["cwd"]
            return {"result": {"sessionId": session_id}}
        case "session/prompt":
            return forward_prompt(params["sessionId"], "\n".join(block["text"] for block in params["prompt"]))
    return {"error": {"code": -32601, "message": "Method not found"}}


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        send_message({"id": request["id"], **handle_request(request["method"], request.get("params", {}))})
