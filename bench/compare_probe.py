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

TURNS_IN_PLACE = 4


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


def steps(orders: str, answers: str) -> None:
    """For each line of "WIDTH PROBED", takes a turn and answers with the seconds a step."""
    import torch

    weight = torch.nn.Parameter(torch.zeros(1))
    optimizer = torch.optim.SGD([weight], 0)
    # The method that the probe replaces, as PyTorch has it and as it is now.
    methods = [types.MethodType(lambda _: None, optimizer), optimizer._optimizer_step_code]
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])

    def step_s(batch: "torch.Tensor") -> float:
        start = time.perf_counter()
        optimizer.zero_grad()
        (batch @ weight).sum().backward()
        optimizer.step()
        return time.perf_counter() - start

    gaps: collections.deque[object] = collections.deque(maxlen=32)
    batch = torch.ones(0)
    with open(orders) as lines, open(answers, "w", buffering=1) as answer:
        for turn, line in enumerate(lines):
            width, probed = map(int, line.split())
            vars(optimizer)["_optimizer_step_code"] = methods[probed]
            # Where a tensor lies changes a step's time by more than we do, so they keep moving.
            if width != len(batch) or turn % TURNS_IN_PLACE == 0:
                gaps.append(torch.empty(random.randrange(2 * width * width)))
                weight.grad, weight.data = None, torch.zeros(width, width)
                batch = torch.ones(width, width)
            step_s(batch)  # takes the caches back from the other process
            print(statistics.median(step_s(batch) for _ in range(3)), file=answer)
    os._exit(0)  # PyTorch's teardown takes seconds


if __name__ == "__main__":
    if sys.argv[1] == "calls":
        calls(sys.argv[2])
    else:
        steps(*sys.argv[2:])
