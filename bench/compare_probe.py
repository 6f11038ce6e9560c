"""Programs that time themselves, for compare_costs.py. Each prints its samples on one line.

usage: compare_probe.py calls aimaster|nvidia
       compare_probe.py steps ORDERS ANSWERS
"""

import collections
import os
import random
import statistics
import sys
import time
import timeit
import types
from collections.abc import Iterable

HOOK = "_optimizer_step_code"


def calls(library: str) -> None:
    """Nanoseconds for one progress call."""
    if library == "aimaster":
        import aimaster

        timer, count = timeit.Timer("step(7)", globals={"step": aimaster.step}), 1_000_000
    else:
        from nvidia_resiliency_ext import fault_tolerance  # type: ignore[import-not-found]

        monitor = fault_tolerance.RankMonitorClient()
        monitor.init_workload_monitoring()
        timer, count = timeit.Timer("beat()", globals={"beat": monitor.send_heartbeat}), 1000
    print("samples", *(seconds / count * 1e9 for seconds in timer.repeat(11, count)))


def middle_mean(values: Iterable[float]) -> float:
    """Of the middle half. A median would leap about where the values form two heaps."""
    ranked = sorted(values)
    return statistics.fmean(ranked[len(ranked) // 4 : len(ranked) - len(ranked) // 4])


class Training:
    """One square layer and SGD."""

    def __init__(self) -> None:
        import torch

        self.torch = torch
        self.weight, self.batch = torch.nn.Parameter(torch.zeros(1)), torch.ones(0)
        self.optimizer = torch.optim.SGD([self.weight], 0)
        self.gaps: collections.deque[object] = collections.deque(maxlen=32)

    def move(self, width: int) -> None:
        """Where a tensor lies changes a step's time by more than we do, so they keep moving."""
        self.gaps.append(self.torch.empty(random.randrange(2 * width * width)))
        self.weight.grad, self.weight.data = None, self.torch.zeros(width, width)
        self.batch = self.torch.ones(width, width)
        self.step()

    def step(self) -> None:
        self.optimizer.zero_grad()
        (self.batch @ self.weight).sum().backward()
        self.optimizer.step()

    def step_s(self) -> float:
        """The mean of two, since a gradient and the one that replaces it swap places."""
        start = time.perf_counter()
        self.step()
        self.step()
        return (time.perf_counter() - start) / 2

    def turn(self, width: int) -> float:
        """A step's seconds, once the caches have been taken back from the other process."""
        self.move(width)
        return self.step_s()

    def switch(self, width: int, count: int) -> tuple[float, float]:
        """A step's seconds without the probe, and what it adds. It replaces an empty method."""
        self.move(width)
        methods = [types.MethodType(lambda _: None, self.optimizer), getattr(self.optimizer, HOOK)]
        seconds: tuple[list[float], list[float]] = [], []
        for _ in range(count):
            for index in random.sample((0, 1), 2):
                vars(self.optimizer)[HOOK] = methods[index]
                seconds[index].append(self.step_s())
        del vars(self.optimizer)[HOOK]
        more = (probed - plain for plain, probed in zip(*seconds, strict=True))
        return statistics.median(seconds[0]), middle_mean(more)


def steps(orders: str, answers: str) -> None:
    """Answers each line of "turn WIDTH", or of "switch WIDTH PAIRS", with a line of seconds."""
    training = Training()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with open(orders) as lines, open(answers, "w", buffering=1) as answer:
        for order, width, *pairs in map(str.split, lines):
            if order == "turn":
                print(training.turn(int(width)), file=answer)
            else:
                print(*training.switch(int(width), int(pairs[0])), file=answer)
    os._exit(0)  # PyTorch's teardown takes seconds


if __name__ == "__main__":
    if sys.argv[1] == "calls":
        calls(sys.argv[2])
    else:
        steps(*sys.argv[2:])
