"""What the probes share: watching a function, and telling training iterations apart."""

import functools
import types
from _weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    import native
    from startup import guarded

    Args = tuple[Any, ...]
    Keywords = dict[str, Any] | None
    Hook = Callable[[Any, Any], object] | None


class Observed(functools.partial):  # type: ignore[type-arg]
    """Passes for the function it wraps. A partial is called from C, so it adds no frame."""

    __qualname__: str

    def __get__(self, instance: object, _owner: object = None) -> "Any":
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> "Any":
        return getattr(self.__dict__.get("__wrapped__"), name)

    def __reduce__(self) -> "Any":
        return self.__qualname__

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


def observe(
    owner: object, name: str, before: "Hook" = None, after: "Hook" = None, failed: "Hook" = None
) -> None:
    """Replaces a function or method with one that also calls hooks, as native.observed does."""

    def safe(hook: "Hook") -> "Hook":
        return guarded(hook) if isinstance(hook, (types.FunctionType, types.MethodType)) else hook

    function = getattr(owner, name, None)
    if function is None:  # Another version's: this probe is lost, and not the ones after it.
        return
    wrapper = Observed(native.observed(function, safe(before), safe(after), safe(failed)))
    setattr(owner, name, functools.update_wrapper(wrapper, function))


def argument(args: "Args", kwargs: "Keywords", index: int, name: str) -> "Any":
    """An argument given by position or by name, or None."""
    return args[index] if index < len(args) else (kwargs or {}).get(name)


class Iterations:
    """Counts one step for each round of updates, however many optimizers take part.

    A round begins when an optimizer updates again, or when the one that began the last is gone.
    """

    def __init__(self) -> None:
        self.first: Callable[[], object] = lambda: None
        self.updated: set[int] = set()
        # An optimizer whose every update is known to be a step, until another one updates.
        self.lone: Callable[[], object] = type(None)

    def update(self, optimizer: object) -> None:
        key = id(optimizer)
        self.lone = type(None)
        if key in self.updated or self.first() is None:
            self.first = ref(optimizer)
            self.updated = {key}
            native.count_step(optimizer)
        else:
            self.updated.add(key)
            native.activity()


iterations = Iterations()
