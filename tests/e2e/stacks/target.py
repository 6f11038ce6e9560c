"""Python processes to take stacks of. Each prints "ready" just before it gets stuck."""

import ctypes
import os
import re
import sys
import threading
import time

PR_SET_PTRACER = 0x59616D61
TEST = os.getppid()
LOCK = threading.Lock()


def allow_tracing():
    ctypes.CDLL(None).prctl(PR_SET_PTRACER, ctypes.c_ulong(TEST), 0, 0, 0)


def ready():
    os.write(1, b"ready\n")


def sleep():
    ready()
    time.sleep(3600)  # sleeps


def hold_gil():
    pattern = re.compile(r"(a+)+$")
    ready()
    pattern.match("a" * 100 + "b")  # holds the GIL


def left():
    return sum(range(200))


def middle():
    return sum(range(200))


def right():
    return sum(range(200))


def spin():
    ready()
    while True:
        left()
        middle()
        right()


def linger():
    threading.Thread(target=sleep).start()


class Rows:
    def __len__(self):
        return 4

    def __getitem__(self, index):
        with LOCK:  # the child blocks
            return index


def train(fault):
    import torch
    import torch.distributed as dist

    if fault == "late":
        sleep()
    if fault == "join":
        ready()
    dist.init_process_group(
        "gloo",
        init_method="file://" + os.environ["STORE"],
        rank=int(os.environ["RANK"]),
        world_size=int(os.environ["WORLD_SIZE"]),
    )
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    loss = model(torch.ones(2)).sum()
    if fault == "sleep":
        sleep()
    if fault == "loader":
        with LOCK:
            batches = iter(torch.utils.data.DataLoader(Rows(), num_workers=1))
        ready()
        next(batches)  # waits for a batch
    ready()
    if fault == "barrier":
        dist.barrier()
    if fault == "all_reduce":
        dist.all_reduce(torch.ones(1))
    loss.backward()  # waits for the others


if __name__ == "__main__":
    allow_tracing()
    os.register_at_fork(after_in_child=allow_tracing)
    globals()[sys.argv[1]](*sys.argv[2:])
