"""The rows that say what we cost while nothing goes wrong."""

import contextlib
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator

from compare_job import BENCH, BUILD, COLD, NVIDIA, Words, launch_line
from compare_table import Measure, Result

PROBE = BENCH / "compare_probe.py"
BLOCKS = 150
PRELOAD_ROUNDS = 301

# Takes a matrix's width and a number of steps, and returns the seconds a step.
Trainer = Callable[[int, int], float]


def printed_samples(launcher: str, worker: Words) -> list[float]:
    variables = {**os.environ, "PYTHONPATH": str(BUILD / "python")}
    with tempfile.TemporaryDirectory() as name:
        line = launch_line(launcher, 1, worker, restarts=0)
        done = subprocess.run(line, cwd=name, env=variables, capture_output=True, text=True)
    found = re.search(r"samples (.*)", done.stdout)
    if not found:
        raise RuntimeError(f"{launcher}: no samples. It said:\n{done.stderr[-4000:]}")
    return [float(word) for word in found[1].split()]


def calls(count: int) -> Result:
    from_c = Measure("One progress call from C", "ns")
    from_python = Measure("One progress call from Python", "ns")
    for _ in range(count):
        for measure, launcher, worker in (
            (from_c, COLD, [str(BUILD / "bench/step")]),
            (from_python, COLD, [str(PROBE), "calls", "aimaster"]),
            (from_python, NVIDIA, [str(PROBE), "calls", "nvidia"]),
        ):
            measure.samples.setdefault(launcher, []).extend(printed_samples(launcher, worker))
    result = Result()
    result.show(from_c, from_python)
    result.at_most(from_c, COLD, 50)
    result.beats(from_python, COLD, 20)
    return result


@contextlib.contextmanager
def trainer(supervised: bool) -> Iterator[Trainer]:
    with tempfile.TemporaryDirectory() as name:
        pipes = [f"{name}/orders", f"{name}/answers"]
        for pipe in pipes:
            os.mkfifo(pipe)
        worker: Words = [PROBE, "steps", *pipes]
        line = launch_line(COLD, 1, worker, 600, 0) if supervised else [sys.executable, *worker]
        variables = {**os.environ, "OMP_NUM_THREADS": "1", "PYTHONHASHSEED": "0"}
        with (
            subprocess.Popen(line, cwd=name, env=variables, stderr=subprocess.DEVNULL),
            open(pipes[0], "w", buffering=1) as orders,
            open(pipes[1]) as answers,
        ):

            def train(width: int, steps: int) -> float:
                print(width, steps, file=orders)
                return float(answers.readline())

            yield train


def added_s(bare: Trainer, supervised: Trainer, width: int, steps: int) -> tuple[float, float]:
    """A step's time, and what we add. The two take short turns on one core, to share its moods."""
    pairs = [(bare(width, steps), supervised(width, steps)) for _ in range(BLOCKS)]
    return statistics.median(a for a, _ in pairs), statistics.median(b - a for a, b in pairs)


def throughput(count: int) -> Result:
    slower = Measure("Throughput lost under the preload, 1 ms steps", "%")
    added = Measure("Time added to the smallest optimizer step", "µs")
    for _ in range(count):
        with trainer(supervised=False) as bare, trainer(supervised=True) as supervised:
            supervised(1, 1)
            times = {width: min(bare(width, 3), bare(width, 3)) for width in range(64, 512, 16)}
            width = min(times, key=lambda width: abs(times[width] - 0.001))
            step_s, more_s = added_s(bare, supervised, width, 10)
            slower.add(COLD, 100 * more_s / (step_s + more_s))
            added.add(COLD, 1e6 * added_s(bare, supervised, 1, 50)[1])
    result = Result()
    result.show(slower, added)
    result.at_most(slower, COLD, 0.5)
    return result


def run_time_s(line: list[str], variables: dict[str, str]) -> float:
    start = time.perf_counter()
    os.waitpid(os.posix_spawn(line[0], line, variables), 0)
    return time.perf_counter() - start


@contextlib.contextmanager
def on_one_core() -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [max(cores)])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def added_by_ms(libraries: list[str], line: list[str]) -> list[float]:
    """What each adds to a program's run. A round runs it with each and with none, in any order."""
    variables = {"AIMASTER_ADDR": "127.0.0.1:1", "PYTHONHASHSEED": "0"}
    rounds = [
        {
            library: run_time_s(line, {**variables, "LD_PRELOAD": library})
            for library in random.sample(["", *libraries], len(libraries) + 1)
        }
        for _ in range(PRELOAD_ROUNDS)
    ]
    return [1000 * statistics.median(run[name] - run[""] for run in rounds) for name in libraries]


def preload(count: int) -> Result:
    added = Measure("Preload added to a process that is not training", "ms")
    floor = Measure("The same for an empty library", "ms")
    programs = {"`true`": ["/bin/true"], "`python -S -c pass`": [sys.executable, "-Sc", "pass"]}
    libraries = [str(BUILD / "lib/libaimaster.so"), str(BUILD / "bench/libempty.so")]
    subprocess.run(["cc", "-shared", "-xc", os.devnull, "-o", libraries[1]], check=True)
    with on_one_core():
        for name, line in programs.items():
            for _ in range(count):
                ours_ms, empty_ms = added_by_ms(libraries, line)
                added.add(name, ours_ms)
                floor.add(name, empty_ms)
    result = Result()
    result.show(added, floor)
    for name in programs:
        result.at_most(added, name, 0.2)
    return result


def memory(count: int) -> Result:
    pss = Measure("All our processes for a two-worker job, PSS", "MiB")
    rss = Measure("The same, RSS added up", "MiB")
    for _ in range(count):
        text = subprocess.check_output([BENCH / "memory", BUILD], text=True)
        for measure, kib in zip((pss, rss), re.findall(r"(\d+) KiB", text), strict=True):
            measure.add(COLD, int(kib) / 1024)
    result = Result()
    result.show(pss, rss)
    result.at_most(pss, COLD, 20)
    return result
