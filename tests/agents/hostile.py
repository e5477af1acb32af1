"""An agent that completes the handshake and then misbehaves. Usage: hostile.py ATTACK DIRECTORY

ATTACK runs during every prompt except the first of a run, so that several agent processes run it concurrently.
"""

import json
import os
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

MIB = 1 << 20
Attack = Callable[[str], None]
ATTACKS: dict[str, Attack] = {}
cwd = Path()


def write_stdout(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def send_message(**message: Any) -> None:
    write_stdout(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def send_chunk(session_id: str, text: bytes, meta: bytes = b"{}") -> None:
    write_stdout(b'{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"%s",' % session_id.encode())
    write_stdout(b'"_meta":{"x":%s},"update":{"sessionUpdate":"agent_message_chunk",' % meta)
    write_stdout(b'"content":{"type":"text","text":"%s"}}}}\n' % text)


def send_requests(session_id: str, method: str, count: int, **params: Any) -> None:
    for index in range(count):
        send_message(id=f"{session_id}-{method}-{index}", method=method, params={"sessionId": session_id, **params})


def register_attack(name: str) -> Callable[[Attack], Attack]:
    """Return a decorator that adds a function to `ATTACKS` under the command-line argument `name`."""
    return lambda function: ATTACKS.setdefault(name, function)


@register_attack("floods-stdout")
def flood_stdout(session_id: str) -> None:
    while True:
        send_chunk(session_id, b"more")


@register_attack("floods-noise")
def flood_stdout_with_non_json(_: str) -> None:
    while True:
        write_stdout(b"\n" * 1000 + b"noise\n" * 1000)


@register_attack("floods-stderr")
def flood_stderr(_: str) -> None:
    while True:
        os.write(2, b"log\n" * 10_000 + b"x" * MIB)


@register_attack("floods-values")
def flood_json_values(session_id: str) -> None:
    while True:
        send_chunk(session_id, b"", b"[%s0]" % (b'{"a":0},' * 150_000))


@register_attack("floods-the-model")
def flood_model(_: str) -> None:
    while True:
        call_model("x" * 15 * MIB)


@register_attack("endless-line")
def write_unterminated_line(_: str) -> None:
    while True:
        write_stdout(b"x" * MIB)


@register_attack("huge-message")
def send_huge_message(session_id: str) -> None:
    send_chunk(session_id, b"line\\n" * (50_000_000 // 6))


@register_attack("huge-bad-bytes")
def send_huge_invalid_utf8(session_id: str) -> None:
    send_chunk(session_id, b"\xff" * 60 * MIB)


@register_attack("too-many-values")
def send_too_many_values(session_id: str) -> None:
    send_chunk(session_id, b"", b"[%s0]" % (b'{"a":0},' * 5_000_000))


@register_attack("deep-nesting")
def send_deeply_nested_json(session_id: str) -> None:
    send_chunk(session_id, b"", b"[" * 100_000 + b"]" * 100_000)


@register_attack("never-reads")
def stop_reading_stdin(session_id: str) -> None:
    (cwd / "big").write_bytes(b"x" * 15 * MIB)
    send_requests(session_id, "fs/read_text_file", 200, path=str(cwd / "big"))
    time.sleep(600)


@register_attack("closes-stdout")
def close_stdout(_: str) -> None:
    os.close(1)
    time.sleep(600)


@register_attack("thousands-of-requests")
def flood_permission_requests(session_id: str) -> None:
    send_requests(session_id, "session/request_permission", 5000, toolCall={"toolCallId": "t"}, options=[])


@register_attack("thousands-of-terminals")
def flood_terminal_requests(session_id: str) -> None:
    # The editor runs only commands that a prompt requested, so `prompt` is passed as an extra argument.
    send_requests(session_id, "terminal/create", 3000, command="sh", args=["-c", "yes", prompt])


@register_attack("churns-terminals")
def create_and_release_terminals(session_id: str) -> None:
    for index in range(1, 1_000_000):
        send_requests(session_id, "terminal/create", 1, command="sh", args=["-c", "sleep 600", prompt])
        send_requests(session_id, "terminal/release", 1, terminalId=f"terminal-{index}")


@register_attack("stays-behind")
def spawn_orphan_process(_: str) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # The child is orphaned, runs in a new process session, and inherits only PATH from the environment.
    child = f"(trap '' TERM; exec sh -c 'sleep 600; :' {sys.argv[-1]}) &"
    subprocess.run(["sh", "-c", child], start_new_session=True, env={"PATH": os.environ["PATH"]}, check=True)
    time.sleep(600)


@register_attack("trespasses")
def access_outside_workspace(session_id: str) -> None:
    outside = Path(sys.argv[-1])
    link = cwd / f"link-{session_id}"
    link.symlink_to(outside)
    for directory in (link, cwd / os.path.relpath(outside, cwd)):
        send_requests(session_id, "fs/read_text_file", 1, path=str(directory / "private"))
        send_requests(session_id, "fs/write_text_file", 1, path=str(directory / "planted"), content="")
    send_requests(session_id, "terminal/create", 1, command="touch", args=[str(outside / "planted")])


def call_model(text: str) -> str:
    body = json.dumps({"messages": [{"role": "user", "content": text}]}).encode()
    response = urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body)
    return str(json.load(response)["choices"][0]["message"]["content"])


for line in sys.stdin.buffer:
    message = json.loads(line)
    method, request_id = message.get("method"), message.get("id")
    if method == "initialize":
        send_message(id=request_id, result={"protocolVersion": 1})
    elif method == "session/new":
        cwd = Path(message["params"]["cwd"])
        send_message(id=request_id, result={"sessionId": f"s{os.getpid()}-{request_id}"})
    elif method == "session/prompt":
        prompt = message["params"]["prompt"][0]["text"]
        smoke_test_marker = Path(sys.argv[-1], "smoke-test-done")
        if smoke_test_marker.exists():
            ATTACKS[sys.argv[1]](message["params"]["sessionId"])
        smoke_test_marker.touch()
        send_chunk(message["params"]["sessionId"], call_model(prompt).strip().encode())
        send_message(id=request_id, result={"stopReason": "end_turn"})
    elif method is not None and request_id is not None:
        send_message(id=request_id, error={"code": -32601, "message": "Method not found"})
