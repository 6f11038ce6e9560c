"""Plans a campaign from a seed, runs its jobs, and scores their reports. See bench/campaign."""

import argparse
import dataclasses
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import campaign_mpi

RANKS = 4
INTERVAL_S = 2
PATIENCE_S = 300
HANGS_A_JOB = 10
GLOO_LAYOUTS = ["ddp", "fsdp", "grid", "pipeline"]
MPIRUN = {
    "openmpi": "mpirun.openmpi --allow-run-as-root --oversubscribe --mca btl self,vader",
    "mpich": "mpirun.mpich",
}
MPI_KINDS = ["sleep", "spin", "sigstop", "read"]
GLOO_KINDS = [*MPI_KINDS, "matmul", "gil", "lock", "child", "chatter", "loader", "sigstop_inside"]
POINTS = ["before_forward", "in_forward", "after_forward", "in_backward", "after_backward"]

# The category and function to report, where they are not stuck_rank and in_KIND.
EXPECTED = {
    "sigstop": ("stopped_rank", "in_sigstop"),
    "sigstop_inside": ("stopped_rank", "maybe_stop_in_collective"),
    "loader": ("loader_stuck", "train"),
    "skip": ("collective_mismatch", "agree|main"),
}


@dataclasses.dataclass
class Hang:
    step: int
    rank: int
    kind: str
    point: str = ""
    incident: dict[str, Any] = dataclasses.field(default_factory=dict)

    def is_named(self) -> bool:
        return self.incident.get("culprit_ranks") == [self.rank]

    def blames_innocent(self) -> bool:
        return bool(set(self.incident.get("culprit_ranks", [])) - {self.rank})

    def is_explained(self) -> bool:
        category, functions = EXPECTED.get(self.kind, ("stuck_rank", f"in_{self.kind}"))
        found = set(self.incident.get("location", "").split()) & set(functions.split("|"))
        return self.is_named() and self.incident["category"] == category and bool(found)


@dataclasses.dataclass
class Plan:
    layout: str
    seed: int
    steps: int
    hangs: list[Hang] = dataclasses.field(default_factory=list)
    work_s: float = 0
    unevenness: float = 0  # the standard deviation of the logarithm of a step's work
    pause_s: float = 0  # of each checkpoint and evaluation
    straggler: int | None = None


def plan_hangs(layout: str, chance: random.Random) -> Plan:
    kinds = chance.choices(MPI_KINDS if layout in MPIRUN else GLOO_KINDS, k=HANGS_A_JOB - 1)
    hangs = []
    step = 0
    for kind in [*kinds, "skip"]:
        step += chance.randint(5, 15)  # further than a loader reads ahead
        point = {"loader": "loader", "skip": "", "sigstop_inside": ""}.get(kind)
        point = chance.choice(POINTS) if point is None else point
        hangs.append(Hang(step, chance.randrange(RANKS), kind, point))
    return Plan(layout, chance.getrandbits(32), step + 1, hangs)


class Job:
    """`aimaster run` with hang detection off, so that a hang is reported and then left alone."""

    def __init__(self, options: argparse.Namespace, plan: Plan) -> None:
        self.path = Path(tempfile.mkdtemp(prefix=f"{plan.layout}-", dir=options.work))
        (self.path / "plan.json").write_text(json.dumps(dataclasses.asdict(plan)))
        command = [options.aimaster, "run", "--run-dir=run", f"--job-hang-interval={INTERVAL_S}"]
        if plan.layout in MPIRUN:
            (self.path / "job.c").write_text(campaign_mpi.SOURCE)
            subprocess.run(
                [f"mpicc.{plan.layout}", "job.c", "-o", "job"], cwd=self.path, check=True
            )
            command += ["--", *MPIRUN[plan.layout].split(), "-n", RANKS, "./job"]
            command += [word for hang in plan.hangs for word in (hang.step, hang.rank, hang.kind)]
        else:
            command += ["--job-startup-timeout=1h", "-n", RANKS, "--", options.pytorch]
            command += [Path(__file__).resolve().with_name("campaign_gloo.py")]
        with (self.path / "output").open("w") as output:
            self.process = subprocess.Popen(
                [*map(str, command)],
                cwd=self.path,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def read(self, name: str) -> str:
        return (self.path / name).read_text() if (self.path / name).exists() else ""

    def reported(self, field: str) -> Any:
        return json.loads(self.read("run/report.json") or "{}").get(field, [])

    def wait_for(self, condition: Callable[[], object]) -> bool:
        deadline = time.monotonic() + PATIENCE_S
        while not condition() and self.process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.05)
        return bool(condition())

    def observe(self, hang: Hang) -> bool:
        """Takes the first incident after the hang began for its report, and releases it."""
        if not self.wait_for(lambda: self.read(f"hung.{hang.step}")):
            return False
        before = len(self.reported("incidents"))
        if not self.wait_for(lambda: self.reported("incidents")[before:]):
            return False
        hang.incident = self.reported("incidents")[before]
        if hang.kind != "skip":
            for number in (signal.SIGUSR1, signal.SIGCONT):
                os.kill(int(self.read(f"hung.{hang.step}")), number)
        return True

    def stragglers(self) -> list[int]:
        """All that were ever reported, also if they were cleared again."""
        lines = [line for line in self.read("output").splitlines() if "straggler: " in line]
        return [int(line.split("(rank ")[1].split(",")[0]) for line in lines]


@contextmanager
def running(options: argparse.Namespace, plan: Plan) -> Iterator[Job]:
    job = Job(options, plan)
    try:
        yield job
    finally:
        if job.process.poll() is None:
            stop = [options.aimaster, "stop", "--run-dir", job.path / "run"]
            subprocess.run(stop, capture_output=True, check=False)
        job.process.wait()


def inject(options: argparse.Namespace, plan: Plan) -> int:
    """Returns how many incidents there were besides those of the hangs."""
    with running(options, plan) as job:
        seen = next((i for i, hang in enumerate(plan.hangs) if not job.observe(hang)), HANGS_A_JOB)
        extra = len(job.reported("incidents")) - seen
    for hang in plan.hangs:
        if not hang.is_explained():
            print(f"  amiss in {job.path}: {hang}")
    if extra:
        print(f"  {extra} other incidents in {job.path}")
    return extra


def score_hangs(options: argparse.Namespace, chance: random.Random) -> bool:
    layouts = [*GLOO_LAYOUTS, *MPIRUN]
    jobs = -(-options.hangs // HANGS_A_JOB)
    plans = [plan_hangs(layouts[i % len(layouts)], chance) for i in range(jobs)]
    with ThreadPoolExecutor(2) as pool:
        extra = sum(pool.map(lambda plan: inject(options, plan), plans))
    hangs = [hang for plan in plans for hang in plan.hangs]
    print(f"{'hang':16}{'injected':>9}{'named':>7}{'category and function':>23}{'innocent':>10}")
    for kind in [*GLOO_KINDS, "skip", "all"]:
        some = [hang for hang in hangs if kind in (hang.kind, "all")]
        named, explained, innocent = (
            sum(map(test, some))
            for test in (Hang.is_named, Hang.is_explained, Hang.blames_innocent)
        )
        print(f"{kind:16}{len(some):9}{named:7}{explained:23}{innocent:10}")
    print(f"incidents with no hang: {extra}")
    return named >= 0.99 * len(hangs) and innocent == 0 and extra == 0


def find_straggler(options: argparse.Namespace, plan: Plan) -> bool:
    with running(options, plan) as job:
        job.wait_for(lambda: any("straggler" in rank for rank in job.reported("ranks")))
        ranks, incidents = job.reported("ranks"), job.reported("incidents")
    found = {rank["rank"]: rank["straggler"] for rank in ranks if "straggler" in rank}
    step = max((rank["step"] for rank in ranks), default=0)
    print(f"{plan.layout}, rank {plan.straggler} slow: reported {found} by step {step}")
    return list(found) == job.stragglers() == [plan.straggler] and not incidents


def score_stragglers(options: argparse.Namespace, chance: random.Random) -> bool:
    plans = [
        Plan(layout, chance.getrandbits(32), 1000, [], 0.1, 0.1, 0, chance.randrange(RANKS))
        for layout in GLOO_LAYOUTS
    ]
    with ThreadPoolExecutor(2) as pool:
        return all([*pool.map(lambda plan: find_straggler(options, plan), plans)])


def stays_quiet(options: argparse.Namespace, plan: Plan) -> bool:
    with running(options, plan) as job:
        job.wait_for(lambda: job.process.returncode is not None)
    incidents, stragglers = job.reported("incidents"), job.stragglers()
    print(
        f"{plan.layout}, healthy: {job.reported('status')} after {plan.steps} steps, "
        f"{len(incidents)} incidents, {len(stragglers)} stragglers"
    )
    return job.process.returncode == 0 and not incidents and not stragglers


def score_health(options: argparse.Namespace, chance: random.Random) -> bool:
    plans = [
        Plan(layout, chance.getrandbits(32), 360, [], 0.03, 0.5, 3 * INTERVAL_S)
        for layout in GLOO_LAYOUTS
    ]
    hogs = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in os.sched_getaffinity(0)]
    try:
        with ThreadPoolExecutor(len(plans)) as pool:
            return all([*pool.map(lambda plan: stays_quiet(options, plan), plans)])
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


PARTS = {"hangs": score_hangs, "stragglers": score_stragglers, "healthy": score_health}


def main() -> int:
    parser = argparse.ArgumentParser(prog="bench/campaign")
    parser.add_argument("--aimaster", type=os.path.abspath, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--pytorch", type=os.path.abspath, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--hangs", type=int, default=120, help="rounded up to tens (default 120)")
    parser.add_argument("--only", choices=PARTS, help="run one part")
    parser.add_argument("--keep", action="store_true", help="keep the run directories")
    options = parser.parse_args()
    if options.hangs < 1:
        parser.error("--hangs must be 1 or more")
    options.work = tempfile.mkdtemp(prefix="aimaster-campaign-")
    failed = []
    for name in [options.only] if options.only else PARTS:
        start = time.monotonic()
        passed = PARTS[name](options, random.Random(f"{name} {options.seed}"))
        verdict = "passed" if passed else "FAILED"
        print(f"== {name}: {verdict} in {time.monotonic() - start:.0f} s", flush=True)
        failed += [] if passed else [name]
    if failed or options.keep:
        print(f"the run directories are in {options.work}")
    else:
        shutil.rmtree(options.work)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
