"""One of the benchmark's jobs under nvidia-resiliency-ext's in-process restart.

usage: SPARES=COUNT SCRIPT=MODULE compare_inprocess.py ARGUMENT...

That starts no process: the ranks that survive call the training function again, and a spare takes
the place of the dead one. torchrun would end them all, so this starts them itself.
"""

import gc
import importlib
import os
import subprocess
import sys
from datetime import timedelta

RANKS = 2
POLL = timedelta(milliseconds=20)  # 2, 5 and 10 are no faster
PORT = 29500  # bench/run has a network of its own


def launch() -> None:
    size = RANKS + int(os.environ["SPARES"])
    job = {"WORLD_SIZE": str(size), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(PORT)}
    job["TORCH_CPP_LOG_LEVEL"] = "ERROR"  # or each poll prints two warnings
    ranks = [
        subprocess.Popen([sys.executable, *sys.argv], env={**os.environ, **job, "RANK": str(rank)})
        for rank in range(size)
    ]
    sys.exit(ranks[0].wait())


def be_rank() -> None:
    import compare_train
    import torch
    from nvidia_resiliency_ext import inprocess  # type: ignore[import-not-found]

    script = importlib.import_module(os.environ["SCRIPT"])
    # One for all attempts, so that no rank comes before it listens and has to sleep.
    store = torch.distributed.TCPStore("127.0.0.1", PORT + 1, is_master=os.environ["RANK"] == "0")

    def train(call: inprocess.CallWrapper) -> None:
        compare_train.tell("start")
        prefixed = torch.distributed.PrefixStore(str(call.iteration), store)
        script.main(store=prefixed, rank=int(os.environ["RANK"]), world_size=RANKS)

    class AbortGloo(inprocess.abort.Abort):  # type: ignore[misc]
        """Its own knows only NCCL."""

        def __call__(self, state: object) -> object:
            if torch.distributed.is_initialized():
                torch.distributed.destroy_process_group()
            return state

    # A spare has then done the imports that come with the first step.
    layer = torch.nn.Linear(1, 1)
    layer(torch.ones(1)).backward()
    torch.optim.AdamW(layer.parameters()).step()
    gc.freeze()  # Each restart would spend half a second collecting garbage among the modules.
    ranks = inprocess.rank_assignment
    inprocess.Wrapper(
        abort=AbortGloo(),
        rank_assignment=inprocess.Compose(ranks.MaxActiveWorldSize(RANKS), ranks.ShiftRanks()),
        monitor_thread_interval=POLL,
        monitor_process_interval=POLL,
        progress_watchdog_interval=POLL,
        last_call_wait=timedelta(milliseconds=1),
    )(train)(None)  # The wrapper puts itself in place of that.


if __name__ == "__main__":
    if "RANK" in os.environ:
        be_rank()
    else:
        launch()
