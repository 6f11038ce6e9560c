"""Warm restart: the libraries that the script may have called so far.

We cannot look into native code, nor through all of a large Python object. But only a call can
change either, so such state counts as changed once the script may have made one.
"""

import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType
    from typing import Any

    from hooks import Args, Keywords, argument, observe
    from startup import load
    from warm_changes import Changes
    from warm_globals import (
        IMPORT_NAME,
        Scope,
        follow_names,
        imported_by,
        is_module,
        package_of_value,
    )
    from warm_objects import own_dict
    from warm_options import RUNS_NATIVE
    from warm_script import IS_FUNCTION, STORE_OPCODES, opcodes, strings_of
    from warm_snapshot import Snapshot
    from warm_state import FRAMEWORKS, STANDARD_MODULES, callers
else:
    for file in ("warm_globals.py", "warm_options.py"):
        globals().update(load(file))

LOAD_NAME = opcodes("a = b") - opcodes("a = 0")
STORE_NAME = opcodes("a = b") - opcodes("b")
ENDS_STATEMENT = STORE_NAME | opcodes("a") - opcodes("a = b") | STORE_OPCODES
EXTENDED_ARG = opcodes("\n".join(f"a{index}" for index in range(257))) - opcodes("a")

UNSEEN = "the inner state"  # how the names of these changes begin

# Native modules of the standard library that keep no settings, or only those in warm_options.py.
STATELESS = {
    *("builtins", "posix", "sys", "time", "math", "io", "_io", "_signal", "_random", "random"),
    *("_warnings", "_operator", "_functools", "_struct", "_hashlib", "_ctypes", "_imp", "gc"),
}


def nested_code(code: "CodeType") -> "list[CodeType]":
    return [constant for constant in code.co_consts if type(constant) is types.CodeType]


def loaded_names(code: "CodeType", start: int, end: int) -> "Iterator[tuple[str, bool]]":
    """The variables that the body of a module or a class reads between two offsets, each with
    whether that is only to define a function or a class: as a base, annotation or decorator."""
    defined = {inner.co_name for inner in nested_code(code)}
    names: list[str] = []
    high = 0
    instructions = code.co_code
    for opcode, low in zip(instructions[start:end:2], instructions[start + 1 : end + 1 : 2]):
        index, high = high | low, (high | low) << 8 if opcode in EXTENDED_ARG else 0
        if opcode in LOAD_NAME and index < len(code.co_names):
            names.append(code.co_names[index])
        elif opcode in ENDS_STATEMENT:
            is_definition = opcode in STORE_NAME and code.co_names[index] in defined
            yield from ((name, is_definition) for name in names)
            names = []
    yield from ((name, False) for name in names)


class Calls:
    """Where some of the user's code may lead."""

    def __init__(self, own_scopes: "set[int]") -> None:
        self.own_scopes = own_scopes  # the ids of the globals of the user's modules
        self.packages: set[str] = set()
        self.standard: set[tuple[str, str]] = set()  # native functions, each after its module
        self.seen: set[int] = set()
        self.queue: list[tuple[CodeType, Scope]] = []

    def add_body(self, code: "CodeType", scope: "Scope", start: int, end: int) -> None:
        attributes = {*code.co_names, *strings_of(code)}
        for name, is_definition in set(loaded_names(code, start, end)):
            value = scope.get(name)
            is_class = issubclass(type(value), type)
            if not (is_definition and package_of_value(value) in FRAMEWORKS):
                self.add_value(value, is_called=not is_definition or not is_class)
                if is_module(value) and not self.is_installed(value):
                    self.add_names(attributes, [own_dict(value)])
        for inner in nested_code(code):
            if inner.co_name in scope and not inner.co_flags & IS_FUNCTION:  # A class, defined.
                self.add_body(inner, scope, 0, len(inner.co_code))
            elif inner.co_name.startswith("<"):  # A lambda or a comprehension.
                self.queue.append((inner, scope))

    def is_installed(self, module: object) -> bool:
        is_own = id(own_dict(module)) in self.own_scopes
        return not is_own and package_of_value(module) not in STANDARD_MODULES

    def add_names(self, names: "set[str]", scopes: "list[Scope]") -> None:
        for _, _, value in follow_names(names, scopes):
            self.add_value(value)

    def add_value(self, value: "Any", is_called: bool = True) -> None:
        package = package_of_value(value)
        self.packages.add(package)
        if not is_called or id(value) in self.seen:
            return
        self.seen.add(id(value))
        kind = type(value)
        if kind is types.BuiltinFunctionType and package in STANDARD_MODULES:
            if package not in STATELESS:
                self.standard.add((package, value.__name__))
        elif kind is types.FunctionType and id(value.__globals__) in self.own_scopes:
            self.queue.append((value.__code__, value.__globals__))
        if kind in (staticmethod, classmethod, types.MethodType):
            self.add_value(value.__func__)
        elif id(own_dict(sys.modules.get(package))) in self.own_scopes and not is_module(value):
            for base in vars(type)["__mro__"].__get__(value if issubclass(kind, type) else kind):
                for member in [*own_dict(base).values()]:
                    self.add_value(member)
        if "__wrapped__" in own_dict(value):
            self.add_value(own_dict(value)["__wrapped__"])

    def finish(self) -> "Calls":
        """Follows the user's functions that have been found."""
        while self.queue:
            code, scope = self.queue.pop()
            modules = imported_by(code, scope)
            self.packages.update(map(package_of_value, modules))
            self.add_names({*code.co_names, *strings_of(code)}, [scope, *map(own_dict, modules)])
            self.queue += [(inner, scope) for inner in nested_code(code)]
        return self


class Body:
    """The code of one of the user's modules, and how far we have read it."""

    def __init__(self, code: "CodeType", scope: "Scope") -> None:
        self.code, self.scope = code, scope
        self.offset = 0


class Usage:
    def __init__(self, snapshot: "Snapshot") -> None:
        self.snapshot = snapshot
        self.bodies: list[Body] = []  # that have not ended
        self.own_scopes: set[int] = set()
        self.changes: Changes = {}
        self.is_watching_ctypes = False
        self.done: object = None  # what the last update had to go by

    def add_module(self, code: "CodeType", scope: "Scope") -> None:
        self.bodies.append(Body(code, scope))
        self.own_scopes.add(id(scope))

    def watch_ctypes(self) -> None:
        """Through ctypes the script reaches any library, the C library too."""
        ctypes = sys.modules.get("ctypes")
        if hasattr(ctypes, "CDLL") and ctypes and not self.is_watching_ctypes:
            self.is_watching_ctypes = True
            observe(ctypes.CDLL, "__init__", after=self.on_ctypes)
            observe(ctypes.CDLL, "__getitem__", after=self.on_ctypes)

    def on_ctypes(self, args: "Args", kwargs: "Keywords") -> None:
        """The name is of a library that has been loaded, or of a function that has been found."""
        name = str(argument(args, kwargs, 1, "name") or "").rpartition("/")[2]
        scopes = (frame.f_globals for frame in callers())
        scope = next((each for each in scopes if each.get("__name__") != "ctypes"), {})
        is_own = id(scope) in self.own_scopes or scope.get("__name__") == "__main__"
        if is_own and name and "aimaster" not in name and scope.get("__package__") != "aimaster":
            self.changes[f"{UNSEEN} behind {name}"] = ((RUNS_NATIVE,),) * 2

    def update(self) -> None:
        """After the script has run anything but import statements."""
        frames = [frame for frame in callers() if id(frame.f_globals) in self.own_scopes]
        loaded = {name for name in self.snapshot.packages if name in sys.modules}
        key = [(id(frame), frame.f_lasti) for frame in frames], len(loaded), len(self.own_scopes)
        if key != self.done:
            self.done = key
            self.note_calls(self.find_calls(frames), loaded)

    def find_calls(self, frames: "list[FrameType]") -> Calls:
        calls = Calls(self.own_scopes)
        running = {id(frame.f_code): frame.f_lasti for frame in frames}
        for body in self.bodies:
            end = running.get(id(body.code), len(body.code.co_code))
            if body.offset < end:
                calls.add_body(body.code, body.scope, body.offset, end)
            elif IMPORT_NAME.isdisjoint(body.code.co_code[end : end + 1]) or end < body.offset:
                # It is in a loop, or in a call that we have seen before.
                calls.add_body(body.code, body.scope, 0, len(body.code.co_code))
            body.offset = end
        self.bodies = [body for body in self.bodies if id(body.code) in running]
        calls.queue += [(f.f_code, f.f_globals) for f in frames if f.f_code.co_flags & IS_FUNCTION]
        return calls.finish()

    def note_calls(self, calls: Calls, loaded: "set[str]") -> None:
        """One library may call any other. A framework is taken to set up only frameworks."""
        called = calls.packages & loaded - STANDARD_MODULES - {"aimaster"}
        for package in sorted(loaded if called - FRAMEWORKS else loaded & FRAMEWORKS):
            is_native = package in self.snapshot.native
            if called and (is_native or package in FRAMEWORKS or package in self.snapshot.partial):
                words = (package, *[RUNS_NATIVE] * is_native)
                is_direct = is_native and package in called
                name = f"{UNSEEN} of {package}"
                if is_direct or name not in self.changes:
                    self.changes[name] = words, (f"native {package}",) * is_direct
        for module, function in calls.standard:
            # Every import calls _thread, for its lock.
            words = (f"native {function}()", *[f"native {module}"] * (module != "_thread"))
            self.changes[f"{UNSEEN} behind {module}.{function}"] = words, ()
