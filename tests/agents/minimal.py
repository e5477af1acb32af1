"""A chat-only agent that can be given one defect or legal variation.

Usage: minimal.py [BEHAVIOUR]
"""

import contextlib
import json
import os
import sys
import threading
import time
import urllib.request
import uuid
from typing import Any

Json = dict[str, Any]

BEHAVIOUR = sys.argv[1] if len(sys.argv) > 1 else ""
OUTPUT_LOCK = threading.Lock()
MODEL_LOCK = threading.Lock()
# The id of the open prompt request, by session id.
OPEN_PROMPTS: dict[str, Any] = {}


def send_message(**members: Any) -> None:
    with OUTPUT_LOCK:
        print(json.dumps({"jsonrpc": "2.0", **members}), flush=True)


def send_error(request_id: Any, code: int) -> None:
    send_message(
        id=request_id, error={"code": code, "message": os.environ.get("TEXT", "Failed")}
    )


def call_model(prompt: str) -> str:
    body = {"model": "m", "messages": [{"role": "user", "content": prompt}]}
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    request = urllib.request.Request(
        url, json.dumps(body).encode(), {"content-type": "application/json"}
    )
    # With the lock, a new prompt waits for the model's response to a cancelled one.
    lock = MODEL_LOCK if BEHAVIOUR == "waits-for-model" else contextlib.nullcontext()
    with lock, urllib.request.urlopen(request) as response:
        return str(json.load(response)["choices"][0]["message"]["content"])


def run_turn(request_id: Any, params: Json) -> None:
    session_id = params["sessionId"]
    is_first = not os.path.exists("prompted")
    open("prompted", "w").close()
    text, stop_reason = "Hello", "end_turn"
    if BEHAVIOUR == "hangs-later" and not is_first:
        return
    if BEHAVIOUR.startswith("stops-with-") and not is_first:
        stop_reason = BEHAVIOUR.removeprefix("stops-with-")
        return send_message(
            id=OPEN_PROMPTS.pop(session_id), result={"stopReason": stop_reason}
        )
    if BEHAVIOUR == "fails-prompts" or (BEHAVIOUR == "fails-later" and not is_first):
        return send_error(OPEN_PROMPTS.pop(session_id), -32603)
    time.sleep(2.5 if BEHAVIOUR == "slow-to-call-model" and not is_first else 0)
    if is_first or BEHAVIOUR != "calls-model-once":
        text = call_model(params["prompt"][0]["text"])
    if OPEN_PROMPTS.get(session_id) != request_id:
        return
    if BEHAVIOUR == "refuses":
        stop_reason = "refusal"
    if BEHAVIOUR == "sends-only-commands":
        update: Json = {
            "sessionUpdate": "available_commands_update",
            "availableCommands": [],
        }
        send_message(
            method="session/update", params={"sessionId": session_id, "update": update}
        )
    elif BEHAVIOUR != "sends-no-update":
        update = {
            "sessionUpdate": "agent_message_chunk",
            "content": {"type": "text", "text": text},
        }
        send_message(
            method="session/update", params={"sessionId": session_id, "update": update}
        )
    send_message(id=OPEN_PROMPTS.pop(session_id), result={"stopReason": stop_reason})


def handle_request(request_id: Any, method: str, params: Json) -> None:
    if method == "initialize":
        capabilities: Json = (
            {"list": {}, "systemPrompt": {}} if BEHAVIOUR == "requires-login" else {}
        )
        result = {
            "protocolVersion": 1,
            "agentInfo": {"name": os.environ.get("TEXT", "minimal"), "version": "1"},
            "agentCapabilities": {"sessionCapabilities": capabilities},
            "authMethods": [{"id": "browser", "name": "Browser"}],
        }
        send_message(id=request_id, result=result)
    elif method == "authenticate":
        pass
    elif method == "session/list" or "systemPrompt" in params:
        send_error(request_id, -32000)
    elif method == "session/new" and not (
        BEHAVIOUR == "one-session" and os.path.exists("prompted")
    ):
        time.sleep(1.5 if BEHAVIOUR == "slow-and-fragile" else 0)
        send_message(id=request_id, result={"sessionId": uuid.uuid4().hex})
    elif method == "session/prompt":
        OPEN_PROMPTS[params["sessionId"]] = request_id
        threading.Thread(
            target=run_turn, args=(request_id, params), daemon=True
        ).start()
    else:
        send_error(request_id, -32601)


def main() -> None:
    for line in sys.stdin:
        if BEHAVIOUR == "slow-and-fragile" and len(line) > 1 << 20:
            sys.exit(1)
        message = json.loads(line)
        method, params = message.get("method"), message.get("params", {})
        if method == "session/cancel" and params["sessionId"] in OPEN_PROMPTS:
            send_message(
                id=OPEN_PROMPTS.pop(params["sessionId"]),
                result={"stopReason": "cancelled"},
            )
        elif method and "id" in message:
            handle_request(message["id"], method, params)


main()
