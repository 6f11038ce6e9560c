"""`keep`. The work is done by the package aimaster_keep, in a job that has --keep-state."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Batch = TypeVar("Batch")


class Run:
    """What `keep` returns. Where no state is kept, it only iterates."""

    def __init__(self, keeper: Any) -> None:
        self._keeper = keeper
        self._in_epochs = False
        self._has_batched = False

    def epochs(self, count: int, start: int = 0) -> Iterator[int]:
        """As range(start, count), but from the epoch at which training resumes."""
        self._in_epochs = True
        yield from self._keeper.epochs(count, start) if self._keeper else range(start, count)
        self._in_epochs = False

    def batches(self, loader: Iterable[Batch]) -> Iterator[tuple[int, Batch]]:
        """As enumerate(loader), but from the batch at which training resumes."""
        if self._has_batched and not self._in_epochs:
            raise RuntimeError(
                "batches() is called again outside `for epoch in run.epochs(...)`, so a restart "
                "could not tell in which epoch to go on"
            )
        self._has_batched = True
        return iter(self._keeper.batches(loader)) if self._keeper else enumerate(loader)


def restores_itself(part: object) -> bool:
    has_methods = hasattr(part, "state_dict") and hasattr(part, "load_state_dict")
    return has_methods or any(hasattr(part, x) for x in ("getstate", "get_state", "bit_generator"))


def items_of(part: object) -> dict[object, object]:
    if isinstance(part, (list, tuple)):
        return dict(enumerate(part))
    return dict(part) if isinstance(part, dict) else {}


def holds_objects(part: object) -> bool:
    return any(restores_itself(item) or holds_objects(item) for item in items_of(part).values())


def flatten(name: str, part: object) -> dict[str, object]:
    """The modules in a list must each be restored in place, and not replaced by copies."""
    if part is None:
        return {}
    if not restores_itself(part) and holds_objects(part):
        items = (flatten(f"{name}[{key!r}]", item) for key, item in items_of(part).items())
        return {path: item for flat in items for path, item in flat.items()}
    if restores_itself(part) or hasattr(part, "copy_") or isinstance(part, (dict, list)):
        return {name: part}
    raise TypeError(
        f"{name} is of the type {type(part).__name__}, which cannot be restored in place; put "
        "numbers in a dict of their own, and give an object state_dict() and load_state_dict()"
    )


def keep(**parts: Any) -> Run:
    """Keeps these parts through a restart, with the random generators and the position in the data.

    A part is a module, an optimizer, anything else with state_dict() and load_state_dict(), a
    random generator, a tensor, a dict or a list. None is ignored. They are restored in place.
    """
    flat = {path: one for name, part in parts.items() for path, one in flatten(name, part).items()}
    if not os.environ.get("AIMASTER_STATE"):
        return Run(None)
    if os.environ["AIMASTER_STATE_PYTHON"] not in sys.path:
        sys.path.append(os.environ["AIMASTER_STATE_PYTHON"])
    return Run(importlib.import_module("aimaster_keep.loop").keep(flat))
