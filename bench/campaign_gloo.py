"""One rank of a campaign's PyTorch job. It follows ./plan.json, and knows nothing of aimaster.

A hang begins by writing a pid to ./hung.STEP, and ends when that process gets SIGUSR1 and SIGCONT.
"""

import contextlib
import datetime
import json
import os
import random
import re
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

PLAN = json.loads(Path("plan.json").read_text())
RANK = int(os.environ["RANK"])
LAST = int(os.environ["WORLD_SIZE"]) - 1
MINE = {hang["step"]: hang for hang in PLAN["hangs"] if hang["rank"] == RANK}
WIDTH = 32


class ReleaseError(Exception):
    pass


def release(*_: object) -> None:
    raise ReleaseError


def in_sleep() -> None:
    time.sleep(3600)


def in_spin() -> None:
    while True:
        pass


def in_matmul() -> None:
    square = torch.ones(256, 256)
    while True:
        square @ square


def in_gil() -> None:
    re.match("(a+)+b", "a" * 64)


def in_sigstop() -> None:
    os.kill(os.getpid(), signal.SIGSTOP)
    while True:  # Any thread may get the signal that releases it.
        time.sleep(0.05)


def in_read() -> None:
    os.read(os.pipe()[0], 1)


def in_lock() -> None:
    lock = threading.Lock()
    lock.acquire()
    lock.acquire()


def in_child() -> None:
    subprocess.run(["sleep", "3600"], check=True)


def in_chatter() -> None:
    while True:
        print(f"{datetime.datetime.now()} WARNING the store is not ready", flush=True)
        time.sleep(0.1)


def announce(step: int) -> None:
    Path(f"hung.{step}").write_text(str(os.getpid()))


def maybe_hang(step: int, point: str) -> None:
    hang = MINE.get(step)
    if hang and hang["point"] == point:
        with contextlib.suppress(ReleaseError):
            announce(step)
            globals()["in_lock" if point == "loader" else f"in_{hang['kind']}"]()


def maybe_stop_in_collective(step: int) -> None:
    """The others come late to an all_reduce, in which a timer has stopped one rank by then."""
    if not any(h["step"] == step and h["kind"] == "sigstop_inside" for h in PLAN["hangs"]):
        return
    if step in MINE:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGSTOP]).start()
        announce(step)
    else:
        while not (pid := read_mark(step)) or "State:\tT" not in read_status(pid):
            time.sleep(0.05)
    dist.all_reduce(torch.ones(1))
    signal.signal(signal.SIGUSR1, release)


def read_mark(step: int) -> str:
    mark = Path(f"hung.{step}")
    return mark.read_text() if mark.exists() else ""


def read_status(pid: str) -> str:
    return Path(f"/proc/{pid}/status").read_text()


def agree(step: int) -> None:
    """A rank that skips the all_reduce cannot be released, so that hang ends the job."""
    if step in MINE and MINE[step]["kind"] == "skip":
        announce(step)
    else:
        dist.all_reduce(torch.ones(1))
    dist.barrier()


class Batches:
    def __len__(self) -> int:
        return int(PLAN["steps"])

    def __getitem__(self, step: int) -> Any:
        maybe_hang(step, "loader")
        return torch.ones(8, WIDTH)


Pass = Callable[[Any], Any]


def ddp(model: Any) -> Pass:
    """With a buffer to broadcast, and a bucket for each layer."""
    model.register_buffer("scale", torch.ones(1))
    wrapped: Pass = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.001)
    return wrapped


def fsdp(model: Any) -> Pass:
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    mesh = init_device_mesh("cpu", (LAST + 1,))
    for module in (*model, model):
        fully_shard(module, mesh=mesh)
    sharded: Pass = model
    return sharded


def grid(model: Any) -> Pass:
    """DDP down the columns of a 2 x 2 grid, and an all_reduce along its rows."""
    rows = [dist.new_group(ranks) for ranks in ([0, 1], [2, 3])]
    columns = [dist.new_group(ranks) for ranks in ([0, 2], [1, 3])]
    wrapped = torch.nn.parallel.DistributedDataParallel(model, process_group=columns[RANK % 2])

    def forward(batch: Any) -> Any:
        dist.all_reduce(batch, group=rows[RANK // 2])
        return wrapped(batch)

    return forward


def pipeline(model: Any) -> Pass:
    def forward(batch: Any) -> Any:
        if RANK > 0:
            dist.recv(batch, RANK - 1)
        output = model(batch)
        if RANK < LAST:
            dist.send(output.detach(), RANK + 1)
        return output

    return forward


def for_a_pause() -> Iterator[int]:
    end = time.monotonic() + PLAN["pause_s"]
    for tick in range(1 << 30):
        if time.monotonic() > end:
            return
        yield tick
        time.sleep(0.05)


def checkpoint() -> None:
    with open("checkpoint", "wb", buffering=0) as file:
        for _ in for_a_pause():
            file.write(bytes(100_000))


def evaluate_in_silence() -> None:
    for _ in zip(for_a_pause(), torch.utils.data.DataLoader(range(1 << 20)), strict=False):
        pass


def evaluate_aloud() -> None:
    for tick in for_a_pause():
        print(f"evaluated batch {tick}", flush=True)


def maybe_pause(step: int) -> None:
    chores = (checkpoint, evaluate_in_silence, evaluate_aloud)
    if PLAN["pause_s"] and step % 60 == 59:
        if RANK == 0:
            chores[step // 60 % len(chores)]()
        dist.barrier()


def work(chance: random.Random) -> None:
    """Sleeps, as a host does while its device computes."""
    slowdown = 1.5 if PLAN["straggler"] == RANK else 1
    time.sleep(PLAN["work_s"] * slowdown * chance.lognormvariate(0, PLAN["unevenness"]))


def train() -> None:
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(2)))
    forward = globals()[PLAN["layout"]](model)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)
    workers = int(any(hang["point"] == "loader" for hang in MINE.values()))
    options = {"multiprocessing_context": "fork"} if workers else {}
    loader = torch.utils.data.DataLoader(Batches(), None, num_workers=workers, **options)
    chance = random.Random(PLAN["seed"] + RANK)

    def between_layers(_module: Any, _inputs: Any, output: Any) -> None:
        maybe_hang(step, "in_forward")
        output.register_hook(lambda _: maybe_hang(step, "in_backward"))

    model[0].register_forward_hook(between_layers)
    for step, batch in enumerate(loader):
        maybe_hang(step, "before_forward")
        work(chance)
        output = forward(batch)
        maybe_hang(step, "after_forward")
        output.mean().backward()
        maybe_hang(step, "after_backward")
        optimizer.step()
        optimizer.zero_grad()
        maybe_stop_in_collective(step)
        maybe_pause(step)
        if any(hang["step"] == step and hang["kind"] == "skip" for hang in PLAN["hangs"]):
            agree(step)


if __name__ == "__main__":
    torch.set_num_threads(1)
    signal.signal(signal.SIGUSR1, release)
    dist.init_process_group("gloo")
    train()
    dist.barrier()
    # Four interpreters that are torn down at once can be silent for longer than the interval.
    os._exit(0)
