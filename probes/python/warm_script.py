"""Warm restart: what the bytecode of the user's own code tells."""

import sys
import types

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from types import CodeType, FrameType


def opcodes(source: str) -> "set[int]":
    """They differ between Pythons, and importing `dis` would show in the script's sys.modules."""
    return set(compile(source, "", "exec").co_code[::2])


IMPORT_OPCODES = opcodes("import a.b.c as d\nfrom e import f, g")
STORE_OPCODES = opcodes("a.b = c\ndel a.b") - opcodes("a.b\nd = c")
COMPARE_OPCODES = opcodes("a == b") - opcodes("a\nb")
LOAD_CONST = compile("'a'.b", "", "eval").co_code[2 * (sys.version_info >= (3, 11))]  # past RESUME
IS_FUNCTION = 1  # in co_flags, unlike the body of a module or a class

# Code that names one of these may set an attribute that is given as a string.
PATCHERS = {"setattr", "delattr", "patch", "vars", "__dict__"}


def strings_of(code: "CodeType") -> "Iterator[str]":
    for constant in code.co_consts:
        for item in constant if type(constant) in (tuple, frozenset) else (constant,):
            if type(item) is str and len(item) < 200:
                yield item


def stored_names(code: "CodeType") -> "set[str]":
    """The attributes that it may set or delete."""
    names: set[str] = set()
    instructions = code.co_code
    if not STORE_OPCODES.isdisjoint(instructions[::2]):
        for opcode, index in zip(instructions[::2], instructions[1::2]):
            if opcode in STORE_OPCODES:
                names.update(code.co_names[index::256])  # Only the index's low byte is here.
    if not PATCHERS.isdisjoint(code.co_names):
        names.update(text.rpartition(".")[2] for text in strings_of(code))
    return names


def looks_in_main(code: "CodeType") -> bool:
    """Whether it imports __main__ or finds it in sys.modules. Most only compare it to __name__."""
    if "__main__" in code.co_names:
        return True
    if "modules" not in code.co_names or "__main__" not in code.co_consts:
        return False
    index, instructions = code.co_consts.index("__main__") % 256, code.co_code
    return any(
        (opcode, low) == (LOAD_CONST, index) and following not in COMPARE_OPCODES
        for opcode, low, following in zip(instructions[::2], instructions[1::2], instructions[2::2])
    )


class ScriptNames:
    """What the user's code can do to a library, wherever in that code it stands."""

    def __init__(self) -> None:
        self.stored: set[str] = set()
        self.setters: set[str] = set()  # such as set_num_threads
        self.modules: set[str] = set()  # that it may put in sys.modules
        self.sought: set[str] = set()  # that it may look for there
        self.reads_environ = False  # through /proc

    def add(self, code: "CodeType") -> None:
        self.reads_environ |= any(
            text.endswith("/environ") and any("/proc" in other for other in strings_of(code))
            for text in strings_of(code)
        )
        self.stored |= stored_names(code)
        names = (name for name in code.co_names if name.lstrip("_").startswith("set"))
        self.setters.update(name for name in names if name != "set")
        if "modules" in code.co_names:
            self.modules.update(strings_of(code))
            self.sought.update(strings_of(code) if "sys" in code.co_names else ())
        for constant in code.co_consts:
            if type(constant) is types.CodeType:
                self.add(constant)


class Position:
    """Where the user's code was at the last import."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self.frame: object = None
        self.offset = 0

    def move(self, frame: "FrameType | None") -> "tuple[bool, bool]":
        """Returns whether it has since run only import statements, and whether it has not moved."""
        last, start = self.frame, self.offset
        if frame is None:
            self.forget()
            return False, False
        self.frame, self.offset = (id(frame), id(frame.f_code)), frame.f_lasti
        if last != self.frame or start > self.offset:
            return False, False
        between = frame.f_code.co_code[start : self.offset + 2 : 2]
        return IMPORT_OPCODES.issuperset(between), start == self.offset
