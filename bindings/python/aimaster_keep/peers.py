"""The ranks that train together, and how rank 0 tells the others something.

It goes through the process group's store. A collective would need a device under NCCL, and would
shift the numbers of the script's own.
"""

from __future__ import annotations

import itertools
import os

import torch

runs = itertools.count()


class Peers:
    def __init__(self) -> None:
        distributed = torch.distributed
        joined = distributed.is_available() and distributed.is_initialized()
        self.rank: int = distributed.get_rank() if joined else 0
        self.world_size: int = distributed.get_world_size() if joined else 1
        if self.world_size > 1:
            # torchrun's store outlives the ranks that it restarts.
            prefix = f"aimaster/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}/{next(runs)}"
            store = distributed.distributed_c10d._get_default_store()
            self.store = distributed.PrefixStore(prefix, store)
            self.store.add("ranks", 1)
        self.published: dict[str, str] = {}

    def have_all_come(self) -> bool:
        """After a step, which no rank can end before the others have begun it."""
        return self.world_size == 1 or bool(self.store.add("ranks", 0) == self.world_size)

    def publish(self, key: str, value: str) -> None:
        """On rank 0. When it returns, every rank can read the value."""
        self.published = {key: value}
        if self.world_size > 1:
            self.store.set(key, value)
            self.store.check([key])

    def read(self, key: str, wait: bool) -> str | None:
        if self.rank == 0:
            return self.published.get(key)
        return self.store.get(key).decode() if wait or self.store.check([key]) else None
