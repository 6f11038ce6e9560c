"""What one save and one restore cost, each way, in one process under `aimaster run --keep-state`.

usage: compare_state_costs.py EVENTS busy|large COUNT

The first attempt saves, and each of COUNT later ones restores. Each appends to samples.jsonl.
"""

import ctypes
import functools
import json
import os
import signal
import sys
import time
from collections.abc import Callable
from typing import Any

import aimaster
import torch
from compare_train import make_transformer, transformer_loss
from torch.distributed import checkpoint

COUNT, ATTEMPT = int(sys.argv[3]), int(os.environ["AIMASTER_ATTEMPT"])
FAR_BATCH, BATCH_SIZE = 100_000, 32


def note(name: str, value: float) -> None:
    with open("samples.jsonl", "a") as file:
        print(json.dumps([name, value]), file=file)


def measure(name: str, work: Callable[[], Any], clock: Callable[[], float]) -> Any:
    start = clock()
    result = work()
    note(name, clock() - start)
    return result


def measure_saves(model: Any, optimizer: Any, run: Any) -> None:
    transformer_loss(model).backward()
    size = 3 * sum(parameter.nbytes for parameter in model.parameters())
    note("bytes", size)
    source, target = torch.ones(size, dtype=torch.uint8), torch.ones(size, dtype=torch.uint8)
    memcpy = functools.partial(ctypes.memmove, target.data_ptr(), source.data_ptr(), size)
    batches = run.batches(range(1 << 62))
    for turn in range(4 + 2 * COUNT):
        optimizer.step()
        measure("keep" if turn >= 4 else "first", lambda: next(batches), time.process_time)
        optimizer.step()
        measure("memcpy", memcpy, time.process_time)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
    for _ in range(COUNT):
        measure("save", lambda: torch.save(state, "saved.pt"), time.process_time)
        measure(
            "async_save",
            lambda: checkpoint.async_save(state, checkpoint_id="dcp", no_dist=True).result(),
            time.process_time,
        )


def load(model: Any, optimizer: Any) -> None:
    state = torch.load("saved.pt")
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])


def measure_skip() -> None:
    """Only the last batches before the far one are steps, so that the first attempt is quick."""
    optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)])
    indices = range(BATCH_SIZE * (FAR_BATCH + 10))
    loader = torch.utils.data.DataLoader(indices, BATCH_SIZE, shuffle=True, collate_fn=len)
    batches = aimaster.keep(optimizer=optimizer).batches(loader)
    first, _ = measure("skip" if ATTEMPT else "first", lambda: next(batches), time.perf_counter)
    assert first == (FAR_BATCH if ATTEMPT else 0)
    for i, _ in () if ATTEMPT else batches:
        if i == FAR_BATCH:
            break
        if i >= FAR_BATCH - 2:
            optimizer.step()


def main() -> None:
    if sys.argv[2] == "busy":
        measure_skip()
    aimaster.keep(loads_the_package={})
    models = [make_transformer() for _ in range(2)]
    (model, optimizer), other = ((one, torch.optim.AdamW(one.parameters())) for one in models)
    keep = functools.partial(aimaster.keep, model=model, optimizer=optimizer)
    run = measure("restore" if ATTEMPT else "first", keep, time.perf_counter)
    if ATTEMPT:
        assert optimizer.state
        measure("load", lambda: load(*other), time.perf_counter)
    else:
        measure_saves(model, optimizer, run)
    if ATTEMPT < COUNT:
        os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main()
