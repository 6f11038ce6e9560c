"""The rows that say what we cost while nothing goes wrong."""

import contextlib
import functools
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from compare_job import BENCH, BUILD, COLD, NVIDIA, Words, children, launch_line
from compare_probe import middle_mean
from compare_table import Measure, Result

PROBE = BENCH / "compare_probe.py"
PRELOAD_ROUNDS = 301

# Whether malloc gives memory back after each step is otherwise a process's luck.
STEADY = {
    "OMP_NUM_THREADS": "1",
    "PYTHONHASHSEED": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 30),
    "MALLOC_MMAP_THRESHOLD_": str(1 << 24),
}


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
    return result


@contextlib.contextmanager
def on_core(core: int) -> Iterator[None]:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [core])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


@dataclass
class Trainer:
    pid: int
    paths: list[Path]
    files: contextlib.ExitStack

    @functools.cached_property
    def pipes(self) -> tuple[TextIO, TextIO]:
        """Opening them waits for its imports, so not before the other has been started too."""
        orders = self.files.enter_context(self.paths[0].open("w", buffering=1))
        return orders, self.files.enter_context(self.paths[1].open())

    def ask(self, *order: object) -> list[float]:
        """See steps() in compare_probe.py."""
        orders, answers = self.pipes
        print(*order, file=orders)
        return [float(word) for word in answers.readline().split()]


@contextlib.contextmanager
def trainer(supervised: bool) -> Iterator[Trainer]:
    with tempfile.TemporaryDirectory() as name:
        pipes = [Path(name, "orders"), Path(name, "answers")]
        for pipe in pipes:
            os.mkfifo(pipe)
        worker: Words = [PROBE, "steps", *pipes]
        line = launch_line(COLD, 1, worker, 600, 0) if supervised else [sys.executable, *worker]
        variables = {**os.environ, **STEADY}
        with (
            subprocess.Popen(line, cwd=name, env=variables, stderr=subprocess.DEVNULL) as process,
            contextlib.ExitStack() as files,
        ):
            yield Trainer(process.pid, pipes, files)


def added_s(bare: Trainer, ours: Trainer, width: int, turns: int) -> tuple[float, float]:
    """A step's time, and what we add. The two take short turns on one core, to share its moods."""
    pairs = []
    with on_core(min(os.sched_getaffinity(0))):  # they are on the last
        for turn in range(turns):
            # Whichever goes second is a little faster.
            order = (bare, ours) if turn // 10 % 2 else (ours, bare)
            times = {each.pid: each.ask("turn", width)[0] for each in order}
            pairs.append((times[bare.pid], times[ours.pid]))
    return statistics.median(a for a, _ in pairs), middle_mean(b - a for a, b in pairs)


def lost_percent(step_s: float, more_s: float) -> float:
    return 100 * more_s / (step_s + more_s)


def width_for_1_ms(bare: Trainer, ours: Trainer) -> int:
    width = 200
    for _ in range(4):
        width = 8 * round(width / 8 * (0.001 / added_s(bare, ours, width, 8)[0]) ** (1 / 3))
    return width


def supervision_s(agent: int) -> float:
    """The processor time of an agent, its coordinator and its keepers."""
    tasks = (t for pid in (agent, *children(agent)) for t in Path(f"/proc/{pid}/task").iterdir())
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def throughput(count: int) -> Result:
    """Two like processes differ by about 0.5%, so the probe is also timed within one."""
    slower = Measure("Throughput lost under the preload, 1 ms steps", "%")
    within = Measure("The same in one process, with the step probe on and off", "%")
    added = Measure("Time that the probe adds to the smallest optimizer step", "µs")
    beside = Measure("The agent and the coordinator meanwhile", "% of a core")
    for _ in range(count):
        with trainer(supervised=False) as bare, trainer(supervised=True) as ours:
            width = width_for_1_ms(bare, ours)
            start, used_s = time.monotonic(), supervision_s(ours.pid)
            slower.add(COLD, lost_percent(*added_s(bare, ours, width, 450)))
            within.add(COLD, lost_percent(*ours.ask("switch", width, 500)))
            added.add(COLD, 1e6 * ours.ask("switch", 1, 500)[1])
            used_s = supervision_s(ours.pid) - used_s
            beside.add(COLD, 100 * used_s / (time.monotonic() - start))
    result = Result()
    result.show(slower, within, added, beside)
    return result


def run_time_s(line: list[str], variables: dict[str, str]) -> float:
    start = time.perf_counter()
    os.waitpid(os.posix_spawn(line[0], line, variables), 0)
    return time.perf_counter() - start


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
    with on_core(max(os.sched_getaffinity(0))):
        for name, line in programs.items():
            for _ in range(count):
                ours_ms, empty_ms = added_by_ms(libraries, line)
                added.add(name, ours_ms)
                floor.add(name, empty_ms)
    result = Result()
    result.show(added, floor)
    return result


def memory(count: int) -> Result:
    pss = Measure("All aimaster's processes for a two-worker job, PSS", "MiB")
    rss = Measure("The same, RSS added up", "MiB")
    for _ in range(count):
        text = subprocess.check_output([BENCH / "memory", BUILD], text=True)
        for measure, kib in zip((pss, rss), re.findall(r"(\d+) KiB", text), strict=True):
            measure.add(COLD, int(kib) / 1024)
    result = Result()
    result.show(pss, rss)
    return result
