"""What runs in a loader's worker processes. It is pickled if they are spawned."""

from __future__ import annotations

from typing import Any, NamedTuple

import torch

from .generators import Generators, find

generators = Generators(uses_gpu=False)


class Tagged(NamedTuple):
    """A batch, with its worker's generators as they were after it."""

    batch: Any
    worker: int
    generators: bytes


class Collate:
    def __init__(self, collate: Any) -> None:
        self.collate = collate

    def __call__(self, samples: Any) -> Tagged:
        batch = self.collate(samples)
        return Tagged(batch, torch.utils.data.get_worker_info().id, generators.save())


class Initialize:
    def __init__(self, initialize: Any, collate: Collate, states: dict[int, bytes]) -> None:
        self.initialize, self.collate, self.states = initialize, collate, states

    def __call__(self, worker: int) -> None:
        if self.initialize:
            self.initialize(worker)
        roots = {"dataset": torch.utils.data.get_worker_info().dataset, "collate": self.collate}
        generators.own = find(roots.items(), depth=5)
        if worker in self.states:
            generators.load(self.states[worker])
