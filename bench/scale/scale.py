#!/usr/bin/env python3
"""Measures one coordinator under simulated agents, each on a CURVE connection of its own.

usage: bench/scale/scale.py BUILD_DIR [NODES...]     (default: 1250 12500)
"""

import contextlib
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

RANKS_PER_NODE = 8
NODES_PER_PROCESS = 6250  # each takes two descriptors
SETTLE_S = 5
QUIET_S = 20
RESTARTS = 5
FLAGS = "--enable-job-restart --max-num-of-job-restart=99 --enable-job-hang-detection"
HUGE_PAGES = "GLIBC_TUNABLES=glibc.malloc.hugetlb=1"  # so that the agents take less of the machine

Process = subprocess.Popen[str]


@contextlib.contextmanager
def running(*command: object) -> Iterator[Process]:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [str(word) for word in command],
        stdin=pipe,
        stdout=pipe,
        stderr=subprocess.DEVNULL,
        text=True,
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1024


def next_start(fleets: list[Process]) -> tuple[float, float]:
    """When the last agent was told to stop, and when the last was told to start."""
    lines = [fleet.stdout.readline().split() for fleet in fleets if fleet.stdout]
    if not all(lines):
        sys.exit("the coordinator refused an agent, or gave it up")
    return max(int(line[0]) for line in lines) / 1000, max(int(line[1]) for line in lines) / 1000


def restart(fleets: list[Process]) -> tuple[float, float]:
    assert fleets[0].stdin
    began = time.monotonic()
    os.write(fleets[0].stdin.fileno(), b"x")
    stopped, started = next_start(fleets)
    time.sleep(SETTLE_S)
    return stopped - began, started - began


def age(fleets: list[Process]) -> None:
    """ZeroMQ's queues touch all their memory only once some 500 messages have passed each way."""
    for fleet in fleets:
        assert fleet.stdin and fleet.stdout
        os.write(fleet.stdin.fileno(), b"a")
        if fleet.stdout.readline() != "aged\n":
            sys.exit("an agent was given up, or the job restarted")


def spread(values: tuple[float, ...]) -> str:
    return f"{statistics.median(values):.2f} s ({min(values):.2f} to {max(values):.2f})"


def measure(build: Path, nodes: int, stack: contextlib.ExitStack) -> Iterator[str]:
    """The cells of its row, each as soon as it is known."""
    report = Path(stack.enter_context(tempfile.TemporaryDirectory())) / "report.json"
    line = ("coordinator", "--listen", "127.0.0.1:0", "--run-dir", report.parent, *FLAGS.split())
    coordinator = stack.enter_context(running(build / "bin/aimaster", *line))
    while not report.exists() and coordinator.poll() is None:
        time.sleep(0.05)
    address = json.loads(report.read_text())["address"]
    began = time.monotonic()
    shares = [
        (first, min(NODES_PER_PROCESS, nodes - first))
        for first in range(0, nodes, NODES_PER_PROCESS)
    ]
    agents = ("env", HUGE_PAGES, build / "bench/agents", address, nodes)
    fleets = [stack.enter_context(running(*agents, *share)) for share in shares]
    yield from (f"{nodes * RANKS_PER_NODE:,}", f"{nodes:,}")
    yield f"{next_start(fleets)[1] - began:.1f} s"
    time.sleep(SETTLE_S)
    before = cpu_seconds(coordinator.pid)
    time.sleep(QUIET_S)
    yield f"{(cpu_seconds(coordinator.pid) - before) / QUIET_S:.3f}"
    yield from map(spread, zip(*(restart(fleets) for _ in range(RESTARTS)), strict=True))
    yield f"{peak_mib(coordinator.pid):,.0f} MiB"
    age(fleets)
    yield f"{peak_mib(coordinator.pid):,.0f} MiB"


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    os.environ["AIMASTER_TOKEN"] = secrets.token_hex()
    print("| Ranks | Agents | All joined | Cores | Told to stop | Told to start | Peak | Aged |")
    print("|---" * 8 + "|")
    for nodes in [int(word) for word in sys.argv[2:]] or [1250, 12500]:
        with contextlib.ExitStack() as stack:
            for cell in measure(Path(sys.argv[1]), nodes, stack):
                print(f"| {cell} ", end="", flush=True)
            print("|")


if __name__ == "__main__":
    main()
