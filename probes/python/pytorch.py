"""PyTorch: attaches at init_process_group, and counts optimizer steps and loaded batches."""

import struct
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    import native
    from hooks import Args, Keywords, argument, iterations, observe
    from startup import guarded

# Optimizers inside `step`. A subclass that calls super().step() fires each hook twice.
stepping: "set[int]" = set()
handles: "list[Any]" = []


def on_init_process_group(args: "Args", kwargs: "Keywords") -> None:
    rank = argument(args, kwargs, 4, "rank")
    world_size = argument(args, kwargs, 3, "world_size")
    native.attach(-1 if rank is None else rank, -1 if world_size is None else world_size)


def on_new_group(args: "Args", kwargs: "Keywords") -> None:
    """Every rank of the job comes here for every group, and only members have a rank in it."""
    size = argument(args, kwargs, 0, "group_size")
    ranks = argument(args, kwargs, 2, "global_ranks_in_group")
    name = argument(args, kwargs, 5, "group_name")
    if argument(args, kwargs, 1, "group_rank") is not None and isinstance(name, str):
        native.begin_group(name, size, struct.pack(f"{len(ranks)}i", *ranks))


def watch_distributed(c10d: "Any") -> None:
    observe(c10d, "init_process_group", before=on_init_process_group)
    observe(c10d, "_new_process_group_helper", on_new_group, native.end_group, native.end_group)


def before_step(optimizer: object, _args: object, _kwargs: object) -> None:
    stepping.add(id(optimizer))


def after_step(optimizer: object, _args: object, _kwargs: object) -> None:
    if id(optimizer) in stepping:
        stepping.discard(id(optimizer))
        iterations.update(optimizer)


def register_step_hooks(module: "Any", decorate: "Callable[[Any], Any]") -> None:
    while handles:
        handles.pop().remove()
    handles.append(module.register_optimizer_step_pre_hook(decorate(guarded(before_step))))
    handles.append(module.register_optimizer_step_post_hook(decorate(guarded(after_step))))


def watch_optimizers(module: "Any") -> None:
    register_step_hooks(module, lambda hook: hook)


def hide_from_dynamo(dynamo: "Any") -> None:
    """Not done from the start, because importing Dynamo takes seconds."""
    register_step_hooks(sys.modules["torch.optim.optimizer"], dynamo.disable)


def watch_loaders(dataloader: "Any") -> None:
    """Batches show that an evaluation is moving. A hook on Module would slow every layer."""
    observe(dataloader._BaseDataLoaderIter, "__next__", after=native.activity)
