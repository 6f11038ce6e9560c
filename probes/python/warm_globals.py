"""Warm restart: the objects that the names in a piece of code lead to."""

import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator
    from types import CodeType
    from typing import Any

    from startup import load
    from warm_objects import module_of, own_dict
    from warm_script import opcodes

    Scope = dict[str, Any]
else:
    for file in ("warm_objects.py", "warm_script.py"):
        globals().update(load(file))

IMPORT_NAME = opcodes("import a") - opcodes("a = 0")


def is_module(value: object) -> bool:
    return issubclass(type(value), types.ModuleType)


def package_of_value(value: object) -> str:
    """The package that a module is part of, or that defines any other value."""
    name = own_dict(value).get("__name__") if is_module(value) else module_of(value)
    if type(value) is types.BuiltinFunctionType:
        name = value.__module__ or module_of(value.__self__)
    elif type(value) is types.MethodType:
        name = module_of(value.__self__)
    return str(name).partition(".")[0]


def imported_by(code: "CodeType", scope: "Scope") -> "list[object]":
    """The loaded modules that its import statements may give. `scope` is its globals."""
    if IMPORT_NAME.isdisjoint(code.co_code[::2]):
        return []
    parts = str(scope.get("__package__") or "").split(".")
    bases = ["", *(".".join(parts[: count + 1]) + "." for count in range(len(parts)))]
    names = {f"{base}{name}".rstrip(".") for base in bases for name in code.co_names}
    return [sys.modules[name] for name in names if name in sys.modules]


def follow_names(
    names: "set[str]", scopes: "Iterable[Scope]"
) -> "Iterator[tuple[Scope, str, object]]":
    """Looks each name up in those scopes, and again in every module or class that this finds.
    Yields each scope, name and value."""
    queue = list(scopes)
    seen = set(map(id, queue))
    for scope in queue:
        for name in scope.keys() & names:
            value = scope.get(name)
            yield scope, name, value
            if issubclass(type(value), (types.ModuleType, type)):
                inner = own_dict(value)
                if id(inner) not in seen:
                    seen.add(id(inner))
                    queue.append(inner)
