"""The row that strikes a job at a steady rate, and counts the training that it keeps."""

import itertools
import signal
import time

from compare_job import BUILD, COLD, FORKING, WARM, Event, Job, running
from compare_recovery import LAUNCHERS, TRAIN
from compare_table import Measure, Result

PLOT = BUILD / "bench/goodput.png"
FAULT_PERIOD_S = 15
CHECKPOINT_STEPS = 10  # as in compare_train.py
LOADS = {"waiting": "cores to spare", "busy": "every core busy"}


def steps_of(job: Job, since: float) -> list[Event]:
    return [e for e in job.events if (e.kind, e.rank) == ("step", 0) and e.time >= since]


def wait_halfway(job: Job) -> Event:
    """For a step halfway between two checkpoints, so that every fault loses the average work."""
    since = time.monotonic()

    def found() -> list[Event]:
        steps = steps_of(job, since)[-1:]
        return [e for e in steps if e.step % CHECKPOINT_STEPS == CHECKPOINT_STEPS // 2]

    job.wait(found, "step halfway between checkpoints")
    return found()[0]


def pace(job: Job, end: Event) -> float:
    """Steps a second in the last third of the period up to `end`, over whole checkpoints."""
    steps = steps_of(job, end.time - FAULT_PERIOD_S / 3)
    start = next(e for e in steps if (end.step - e.step) % CHECKPOINT_STEPS == 0)
    return (end.step - start.step) / (end.time - start.time)


def suffer_faults(
    launcher: str, load: str, count: int, kept: Measure, paced: Measure, stepped: Measure
) -> list[tuple[float, float]]:
    """Returns the seconds of training gained over time. They fall back at each restart."""
    with running(launcher, [TRAIN, load], faults=count) as job:
        job.settle(0, 0)
        job.wait((job.directory / "checkpoint.pt").exists, "checkpoint")
        if launcher in (WARM, FORKING):  # Their first restart is slower than all later ones.
            job.settle(1, job.signal_last_rank(signal.SIGKILL))
        marks = [wait_halfway(job)]
        paces = []
        for _ in range(count):
            killed = job.signal_last_rank(signal.SIGKILL)
            stepped.add(launcher, job.wait_all("step", killed) - killed)
            job.listen_until(killed + FAULT_PERIOD_S)
            marks.append(wait_halfway(job))
            paces.append(pace(job, marks[-1]))
        curve = [(0.0, 0.0)]
        for (start, end), rate in zip(itertools.pairwise(marks), paces, strict=True):
            kept.add(launcher, 100 * (end.step - start.step) / rate / (end.time - start.time))
            paced.add(launcher, rate)
            before = curve[-1][1]
            curve += [
                (e.time - marks[0].time, before + (e.step - start.step) / rate)
                for e in steps_of(job, start.time)
                if e.time <= end.time
            ]
        return curve


def goodput(count: int) -> Result:
    from matplotlib.figure import Figure  # type: ignore[import-not-found]

    result = Result()
    figure = Figure(figsize=(11, 4), layout="constrained")
    for axes, (load, title) in zip(figure.subplots(1, len(LOADS)), LOADS.items(), strict=True):
        kept = Measure(
            f"Goodput, a fault every {FAULT_PERIOD_S} s, {title}", "%", more_is_better=True
        )
        paced = Measure(f"Pace between faults, {title}", "steps/s", more_is_better=True)
        stepped = Measure(f"SIGKILL to first step, transformer, {title}", "s")
        seconds = count * FAULT_PERIOD_S
        axes.plot([0, seconds], [0, seconds], ":", color="grey", label="no faults")
        for launcher in LAUNCHERS:
            curve = suffer_faults(launcher, load, count, kept, paced, stepped)
            width = 2.5 if launcher in (WARM, COLD) else 1
            axes.step(*zip(*curve, strict=True), where="post", label=launcher, linewidth=width)
        axes.set(
            xlabel=f"Seconds (a rank is killed at 0, and about every {FAULT_PERIOD_S})",
            ylabel="Seconds of training gained",
            title=f"A small transformer, {title}",
        )
        axes.legend()
        result.show(kept, paced, stepped)
        figure.savefig(PLOT, dpi=90)
    return result
