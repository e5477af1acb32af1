"""An agent of the Agent Control Protocol that has no model, and shares no code with the harness.

Its only task is to insert a JSDoc comment above a function of an open document.
Usage: control_agent.py [TASK_METHOD]
"""

import itertools
import json
import re
import sys
from collections import deque
from typing import Any

Json = dict[str, Any]


class RpcError(Exception):
    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code


class Editor:
    """JSON-RPC on stdio. A request that arrives during `call` is queued in `queued_messages`."""

    def __init__(self) -> None:
        self.ids = itertools.count(1)
        self.queued_messages: deque[Json] = deque()

    def send(self, **members: object) -> None:
        print(json.dumps({"jsonrpc": "2.0", **members}), flush=True)

    def send_error(self, request_id: object, code: int, message: str) -> None:
        self.send(id=request_id, error={"code": code, "message": message})

    def read_message(self) -> Json:
        for line in sys.stdin.buffer:
            try:
                message = json.loads(line)
            except ValueError:
                self.send_error(None, -32700, "Parse error")
                continue
            if isinstance(message, dict):
                return message
            self.send_error(None, -32600, "Invalid request")
        sys.exit()

    def read_request(self) -> Json:
        while True:
            message = (
                self.queued_messages.popleft()
                if self.queued_messages
                else self.read_message()
            )
            if "method" in message and "id" in message:
                return message

    def call(self, method: str, params: Json) -> Json:
        call_id = next(self.ids)
        self.send(id=call_id, method=method, params=params)
        while (
            "method" in (message := self.read_message()) or message.get("id") != call_id
        ):
            self.queued_messages.append(message)
        if "error" in message:
            raise RpcError(-32603, f"{method} failed: {message['error']['message']}")
        return dict(message["result"])


def document(editor: Editor, name: str) -> Json:
    declaration = re.compile(rf"function {name}\((.*?)\)")
    for open_document in editor.call("state/getOpenDocuments", {})["documents"]:
        for line_index, line in enumerate(open_document["content"].split("\n")):
            if declaration_match := declaration.search(line):
                tags = [
                    f" * @param {parameter}\n"
                    for parameter in re.findall(r"\w+", declaration_match[1])
                ]
                start = {"line": line_index, "column": 0}
                edit = {
                    "range": {"start": start, "end": start},
                    "newText": f"/**\n{''.join(tags)} */\n",
                }
                params = {"documentUri": open_document["uri"], "edits": [edit]}
                return editor.call("action/editText", params)
    return {"success": False, "message": f"No open document declares {name}."}


def handle_request(editor: Editor, request: Json, task_method: str) -> Json:
    if not isinstance(request["method"], str):
        raise RpcError(-32600, "Invalid request")
    if request["method"] != task_method:
        raise RpcError(-32601, "Method not found")
    match request.get("params"):
        case {"instruction": str(instruction)}:
            if instruction_match := re.search(r"JSDoc.*?`(\w+)`", instruction):
                return document(editor, instruction_match[1])
            return {"success": False, "message": "I only write JSDoc comments."}
    raise RpcError(-32602, "The instruction must be a string")


def main(task_method: str = "task/request") -> None:
    editor = Editor()
    while True:
        request = editor.read_request()
        try:
            editor.send(
                id=request["id"], result=handle_request(editor, request, task_method)
            )
        except RpcError as error:
            editor.send_error(request["id"], error.code, str(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
