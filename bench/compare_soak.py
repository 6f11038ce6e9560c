"""The row that kills a job over and over, and looks for what is left behind."""

import contextlib
import json
import os
import random
import signal
import time
from pathlib import Path

from compare_job import AIMASTER, COLD, IDLER, Job, descendants, running
from compare_table import Measure, Result

RANKS = 4
SLACK_KIB = 512  # for the allocator's own ups and downs


def footprint() -> tuple[int, int, int]:
    """All processes, and the descriptors and KiB of private memory of those that are ours."""
    time.sleep(0.5)
    pids = descendants(os.getpid())
    descriptors = kib = 0
    for process in (Path(f"/proc/{pid}") for pid in pids):
        if (process / "exe").resolve() == AIMASTER:
            descriptors += len(list((process / "fd").iterdir()))
            if b"aim-keeper" not in (process / "cmdline").read_bytes():
                kib += int((process / "status").read_text().split("RssAnon:")[1].split()[0])
    return len(pids), descriptors, kib


def wait_ranks(job: Job, kind: str, attempt: int, count: int) -> list[int]:
    """The pids of that attempt that have come so far, once there are `count` of them."""

    def pids() -> list[int]:
        job.events[:] = [event for event in job.events if event.step >= attempt]
        return [event.pid for event in job.events if (event.kind, event.step) == (kind, attempt)]

    job.wait(lambda: len(pids()) >= count, f"{kind} of attempt {attempt}")
    return pids()


def kill_once(job: Job, attempt: int) -> None:
    """The victim may be the only rank to have started yet, or may be training.

    One time in four, another is killed too while the job is being stopped.
    """
    wait_ranks(job, "start", attempt, 1)
    job.listen_until(time.monotonic() + random.choice([0, 0.004, 0.02, 0.04]) * random.random())
    starts = wait_ranks(job, "start", attempt, 1)
    victims = [os.pidfd_open(pid) for pid in random.sample(starts, min(len(starts), 2))]
    signal.pidfd_send_signal(victims[0], signal.SIGKILL)
    if random.random() < 0.25:
        time.sleep(0.002 * random.random())
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(victims[-1], signal.SIGKILL)
    for victim in victims:
        os.close(victim)


def soak(count: int) -> Result:
    early = max(count // 5, 1)
    marks = []
    with running(COLD, [IDLER, "daemon"], ranks=RANKS) as job:
        for kill in range(1, count + 1):
            kill_once(job, kill - 1)
            if kill in (early, count):
                wait_ranks(job, "step", kill, RANKS)
                marks.append(footprint())
        job.process.terminate()
        job.process.wait()
        orphans = len(descendants(os.getpid()))
        restarts = json.loads((job.directory / "run/report.json").read_text())["job_restarts"]
    processes, descriptors, kib = (b - a for a, b in zip(marks[0], marks[-1], strict=True))
    if restarts != count or orphans or processes:
        raise RuntimeError(f"{count} kills: {restarts} recoveries, {orphans + processes} orphans")
    growth = f"from kill {early:,} to the last"
    if descriptors > 0 or kib > SLACK_KIB:
        raise RuntimeError(f"a leak {growth}: {descriptors:+} descriptors, {kib:+,} KiB")
    result = Result()
    result.show(
        Measure(f"{count:,} kills in a row", "recoveries", {COLD: [restarts]}),
        Measure("Left running after those kills", "processes", {COLD: [orphans]}),
        Measure(f"Growth in open files {growth}", "descriptors", {COLD: [descriptors]}),
        Measure(f"Growth in memory {growth}", "KiB", {COLD: [kib]}),
    )
    return result
