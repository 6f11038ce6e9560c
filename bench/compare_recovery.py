"""The rows that time a launcher: at the start, after a kill, and after a hang."""

import signal

from compare_job import (
    BENCH,
    COLD,
    FORKING,
    IDLER,
    IN_PROCESS,
    NVIDIA,
    TORCHRUN,
    WARM,
    Job,
    running,
)
from compare_table import Measure, Result, number

TRAIN = BENCH / "compare_train.py"
LAUNCHERS = (WARM, COLD, TORCHRUN, FORKING, NVIDIA, IN_PROCESS)
LATER_FAULTS = 3
HANG_S = 1.5


def launch(count: int) -> Result:
    started = Measure("Launch to workers started", "ms")
    for _ in range(count):
        for launcher in (COLD, TORCHRUN, NVIDIA):
            with running(launcher, [IDLER]) as job:
                started.add(launcher, (job.wait_all("start", 0) - job.launched) * 1000)
    result = Result()
    result.show(started)
    return result


def replace(count: int) -> Result:
    started = Measure("SIGKILL to replacements started, C workers", "ms")
    for launcher in (COLD, TORCHRUN, NVIDIA):
        with running(launcher, [IDLER]) as job:
            killed = 0.0
            for attempt in range(count):
                job.settle(attempt, killed)
                killed = job.signal_last_rank(signal.SIGKILL)
                started.add(launcher, (job.wait_all("start", killed) - killed) * 1000)
    result = Result()
    result.show(started)
    return result


def recover(count: int) -> Result:
    """A job's first fault is kept apart: the attempt that dies has done its own imports."""
    started = Measure("SIGKILL to the script's first line, toy model", "ms")
    stepped = Measure("SIGKILL to first step, toy model", "s")
    first = Measure("SIGKILL to first step, a job's first fault", "s")
    for launcher in LAUNCHERS * count:
        with running(launcher, [TRAIN, "toy"], faults=1 + LATER_FAULTS) as job:
            killed = 0.0
            for attempt in range(1 + LATER_FAULTS):
                job.settle(attempt, killed)
                killed = job.signal_last_rank(signal.SIGKILL)
                if attempt > 0:
                    started.add(launcher, (job.wait_all("start", killed) - killed) * 1000)
                (stepped if attempt else first).add(launcher, job.wait_all("step", killed) - killed)
    result = Result()
    result.show(stepped, first, started)
    return result


def check_stacks(job: Job, count: int) -> None:
    for incident in range(1, count + 1):
        files = (job.directory / f"run/incidents/{incident}").iterdir()
        if not any(TRAIN.name in file.read_text() for file in files):
            raise RuntimeError(f"incident {incident} has no Python stack")


def hang(count: int) -> Result:
    """torchrun is not here because it does not see hangs."""
    late = Measure("A hang's deadline to replacements started", "s")
    spared = Measure("A hang's deadline to the hung rank's last sign of life", "s")
    for launcher in (COLD, NVIDIA):
        client = ["heartbeats"] if launcher == NVIDIA else []
        with running(launcher, [TRAIN, "toy", *client], hang_s=HANG_S) as job:
            hung = 0.0
            for attempt in range(count):
                job.settle(attempt, hung)
                hung = job.signal_last_rank(signal.SIGUSR1)
                started = job.wait_all("start", hung)
                stepped = max(e.time for e in job.events if e.kind == "step" and e.time < started)
                late.add(launcher, started - stepped - HANG_S)
                lived = max(event.time for event in job.events if event.kind == "hangs")
                spared.add(launcher, lived - stepped - HANG_S)
            if launcher == COLD:
                check_stacks(job, count)
    earliest = min(spared.samples[COLD])
    if earliest <= 0:
        raise RuntimeError(f"a hung rank was ended {number(-earliest)} s before its deadline")
    result = Result()
    result.show(
        late, Measure("A hang's deadline to the earliest end of the rank", "s", {COLD: [earliest]})
    )
    return result
