"""Warm restart: looks into a library's objects without running its code."""

import functools
import gc
import os
import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from startup import load
    from warm_state import read_file
else:
    globals().update(load("warm_state.py"))

MOST_BYTES = 1 << 20
TOO_LARGE = object()
SYSTEM_LIBRARIES = ("/lib", "/usr/lib/x86_64-", "/usr/lib/aarch64-", "/usr/lib64/lib")


def own_dict(value: object) -> "dict[str, Any]":
    """A class's too, and past any __getattribute__, which may import or warn."""
    try:
        if issubclass(type(value), type):
            (found,) = gc.get_referents(vars(type)["__dict__"].__get__(value))
        else:
            found = object.__getattribute__(value, "__dict__")
    except Exception:
        return {}
    return found if type(found) is dict else {}


def module_of(value: object) -> str:
    """The module that defines a function or a class, or else the value's type."""
    if type(value) is types.FunctionType:
        return str(value.__globals__.get("__name__"))
    try:
        kind = value if issubclass(type(value), type) else type(value)
        return str(vars(type)["__module__"].__get__(kind))
    except AttributeError:
        return "builtins"


@functools.lru_cache(None)
def static_data(library: str) -> "list[tuple[int, int]]":
    """Where a native library's variables are, as addresses and sizes. The system's own libraries
    change theirs all the time."""
    path = os.path.realpath(library)
    if "/" not in library or path.startswith(SYSTEM_LIBRARIES):
        return []
    spans = []
    for line in read_file("/proc/self/maps").splitlines():
        span, access, *_, file = line.split(None, 5)
        if access == b"rw-p" and os.fsdecode(file) == path:
            start, end = (int(address, 16) for address in span.split(b"-"))
            spans.append((start, min(end - start, MOST_BYTES)))
    return spans


def read_static_data(library: str) -> "list[bytes]":
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        return [os.pread(memory.fileno(), size, at) for at, size in static_data(library)]


def hidden_contents(value: "Any") -> object:
    """Of an object that keeps them out of the garbage collector's sight, or None."""
    kind = type(value)
    try:
        if kind.__name__ == "ContextVar":
            return id(value.get(None))
        if module_of(kind) == "ctypes" and "_handle" in own_dict(value):
            return [*map(hash, read_static_data(value._name))]
        if module_of(kind) == "random":
            return value.getstate()
        if module_of(kind) == "numpy.random._generator":
            return repr(value.bit_generator.state)
        if module_of(kind).partition(".")[0] == "torch":
            return sys.modules["torch"].Tensor._version.__get__(value)
        with memoryview(value) as view:
            if view.readonly:
                return None
            return TOO_LARGE if view.nbytes > MOST_BYTES else hash(view.tobytes())
    except Exception:
        return None
