"""An agent that responds to a prompt with COUNT chunks of SIZE bytes. It uses little CPU time and memory.

Usage: flood.py COUNT SIZE
"""

import json
import sys

BLOCK_BYTES = 1 << 16
MESSAGE_PREFIX = (
    b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":'
    b'{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"'
)
MESSAGE_SUFFIX = b'"}}}}\n'
RESULTS: dict[str, object] = {
    "initialize": {"protocolVersion": 1, "agentInfo": {"name": "flood", "version": "1"}},
    "session/new": {"sessionId": "s"},
    "session/prompt": {"stopReason": "end_turn"},
}


def write_chunks(count: int, size: int) -> None:
    stdout = sys.stdout.buffer
    if size < BLOCK_BYTES:
        line = MESSAGE_PREFIX + b"x" * size + MESSAGE_SUFFIX
        for start in range(0, count, 500):
            stdout.write(line * min(500, count - start))
        return
    for _ in range(count):
        stdout.write(MESSAGE_PREFIX)
        stdout.writelines(b"x" * min(BLOCK_BYTES, size - start) for start in range(0, size, BLOCK_BYTES))
        stdout.write(MESSAGE_SUFFIX)


for text in sys.stdin:
    request = json.loads(text)
    if request.get("method") == "session/prompt":
        write_chunks(int(sys.argv[1]), int(sys.argv[2]))
    if "id" in request:
        result = RESULTS.get(request["method"])
        outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Method not found"}}
        sys.stdout.buffer.write(
            json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}).encode() + b"\n"
        )
    sys.stdout.buffer.flush()
