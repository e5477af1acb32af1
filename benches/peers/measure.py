"""Times the harness and comparable tools, and prints a Markdown table. `scripts/benchmark` runs it.

Usage: measure.py PROGRAM AGENTS_DIR [ROW...]
"""

import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import traffic

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
ROOT = SCRIPT_DIRECTORY.parent.parent
PROGRAM = sys.argv[1]
AGENTS = Path(sys.argv[2])
LOG_BYTES = 130_000_000

Command = list[str | Path]


class Cost(NamedTuple):
    seconds: float
    # Peak resident memory of the largest single process.
    megabytes: float

    def __str__(self) -> str:
        duration = f"{self.seconds * 1000:.0f} ms" if self.seconds < 0.1 else f"{self.seconds:.2f} s"
        return f"{duration}, {self.megabytes:.0f} MB"


def measure_command(command: Command, allowed_statuses: tuple[int, ...]) -> Cost:
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as stderr_file:
        start_time = time.perf_counter()
        environment = {"HOME": home, "PATH": os.environ["PATH"]}
        process = subprocess.Popen(
            command, cwd=home, env=environment, stdout=subprocess.DEVNULL, stderr=stderr_file
        )
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode not in allowed_statuses:
            stderr_file.seek(0)
            stderr_tail = stderr_file.read()[-2000:].decode(errors="replace")
            sys.exit(f"{command} exited with {process.returncode}: {stderr_tail}")
    return Cost(seconds, usage.ru_maxrss / 1024)


def measure_medians(
    *commands: Command, rounds: int = 5, allowed_statuses: tuple[int, ...] = (0,)
) -> list[Cost]:
    """Return each command's median cost. Runs are interleaved, so that system load affects all equally."""
    results = [[measure_command(command, allowed_statuses) for command in commands] for _ in range(rounds)]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*results, strict=True)]


def format_comparison(workload: str, peer: str, harness_cost: Cost, peer_cost: Cost) -> str:
    speedup = peer_cost.seconds / harness_cost.seconds
    memory_ratio = harness_cost.megabytes / peer_cost.megabytes
    ratios = f"{speedup:.1f}x as fast, {memory_ratio:.2f} of the memory"
    return f"| {workload} | {harness_cost} | {peer}: {peer_cost} | {ratios} |"


def benchmark_certify() -> Iterator[str]:
    agent = ROOT / "tests/agents/independent/agent.py"
    harness_command: Command = [PROGRAM, "run", "--", sys.executable, agent]
    peer_command: Command = [
        AGENTS / "acplint/bin/acplint",
        "--agent",
        sys.executable,
        "--agent-args",
        str(agent),
    ]
    yield format_comparison(
        "`run` of a small Python agent",
        "acplint",
        *measure_medians(harness_command, peer_command, rounds=1, allowed_statuses=(0, 1, 2)),
    )


def read_cpu_seconds() -> float:
    """Return system-wide CPU time, since a killed agent's CPU time is not added to any parent's rusage."""
    user, nice, system = Path("/proc/stat").read_text().split()[1:4]
    return (int(user) + int(nice) + int(system)) / os.sysconf("SC_CLK_TCK")


def benchmark_agents() -> Iterator[str]:
    """Yield a row for each agent that `scripts/real-agents` has installed."""
    for directory in sorted(marker.parent for marker in AGENTS.glob("*/installed")):
        path = f"PATH={directory / 'bin'}:{os.environ['PATH']}"
        run: Command = [ROOT / "scripts/offline", "env", path, PROGRAM, "run", "--agent", directory.name]
        (turn,) = measure_medians([*run, "--filter", "first_contact::"], rounds=3, allowed_statuses=(0, 1))
        cpu_seconds_before = read_cpu_seconds()
        (full_run,) = measure_medians(run, rounds=1, allowed_statuses=(0, 1))
        min_ratio = (read_cpu_seconds() - cpu_seconds_before) / len(os.sched_getaffinity(0)) / turn.seconds
        turn_summary = f"its start and one turn: {turn.seconds:.2f} s"
        ratio = f"{full_run.seconds / turn.seconds:.0f} of them, at least {min_ratio:.0f}"
        yield f"| `run` of {directory.name} | {full_run.seconds:.0f} s | {turn_summary} | {ratio} |"


def benchmark_check() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as directory:
        log = Path(directory, "traffic.jsonl")
        traffic.write_log(log, LOG_BYTES)
        ajv: Command = ["node", SCRIPT_DIRECTORY / "validate.ts", ROOT / "schema/v1/schema.json", log]
        yield format_comparison(
            "`check` of 130 MB", "Ajv", *measure_medians([PROGRAM, "check", "--strict", log], ajv)
        )
        traffic.write_log(log, 10 * LOG_BYTES)
        (cost,) = measure_medians([PROGRAM, "check", "--strict", log], rounds=1)
        yield f"| `check` of 1.3 GB | {cost} | | |"


def benchmark_flood() -> Iterator[str]:
    for workload, count, size in [("200,000 updates", 200_000, 20), ("one 50 MB message", 1, 50_000_000)]:
        agent = [sys.executable, str(SCRIPT_DIRECTORY / "flood.py"), str(count), str(size)]
        acpx: Command = [
            SCRIPT_DIRECTORY / "node_modules/.bin/acpx",
            "--agent",
            shlex.join(agent),
            "--format",
            "quiet",
        ]
        costs = measure_medians([PROGRAM, "doctor", "--prompt", "--", *agent], [*acpx, "exec", "Hello"])
        yield format_comparison(f"`doctor --prompt` on {workload}", "acpx", *costs)


def benchmark_start() -> Iterator[str]:
    for arguments in ("--help", "list rules", "list scenarios", "explain prompt.cancel.stop-reason"):
        (cost,) = measure_medians([PROGRAM, *arguments.split()], rounds=21)
        yield f"| `{arguments}` | {cost.seconds * 1000:.0f} ms | | |"


ROWS: dict[str, Callable[[], Iterator[str]]] = {
    row.__name__.removeprefix("benchmark_"): row
    for row in (benchmark_certify, benchmark_agents, benchmark_check, benchmark_flood, benchmark_start)
}

if unknown := set(sys.argv[3:]) - set(ROWS):
    sys.exit(f"unknown row {unknown.pop()}: expected one of {', '.join(ROWS)}")
print("| work | acp-conform | beside | ratio |\n| --- | --- | --- | --- |")
for name in sys.argv[3:] or ROWS:
    for line in ROWS[name]():
        print(line, flush=True)
