"""TensorFlow 1: a Session.run is a step if what it fetches depends on an update of weights."""

import weakref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    import native
    from hooks import Args, observe

UPDATE_PREFIXES = (
    "Apply",
    "AssignSub",
    "ResourceApply",
    "ResourceScatterSub",
    "ResourceSparseApply",
    "ScatterSub",
    "SparseApply",
)

# For each graph, whether an operation that has been fetched leads to an update.
known: "weakref.WeakKeyDictionary[object, dict[str, bool]]" = weakref.WeakKeyDictionary()


def leads_to_update(fetched: "Any") -> bool:
    pending, seen = [fetched], {fetched}
    while pending:
        operation = pending.pop()
        if operation.type.startswith(UPDATE_PREFIXES):
            return True
        needed = {tensor.op for tensor in operation.inputs}.union(operation.control_inputs) - seen
        seen |= needed
        pending += needed
    return False


def trains(operation: "Any") -> bool:
    answers = known.setdefault(operation.graph, {})
    if operation.name not in answers:
        answers[operation.name] = leads_to_update(operation)
    return answers[operation.name]


def after_run(args: "Args", _kwargs: object) -> None:
    targets, fetches = args[2:4]
    if any(map(trains, targets)) or any(trains(tensor.op) for tensor in fetches):
        native.count_steps(1)
    else:
        native.activity()


def watch_sessions(module: "Any") -> None:
    observe(module.BaseSession, "_do_run", after=after_run)
