"""Warm restart: keeps an import that was done ahead out of sight until the script comes to it.

Of a framework, only the package itself is taken out of sys.modules: its modules find each other in
ways that we do not see.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from startup import load
    from warm_changes import is_patch
    from warm_objects import own_dict
    from warm_options import OPTIONS, read_option, write_option
    from warm_snapshot import MISSING, Change, Part, is_same
    from warm_state import FRAMEWORKS, is_framework
else:
    globals().update(load("warm_changes.py"))


def items_of(container: "Any") -> "list[Any]":
    if type(container) is dict:
        return [*container, *container.values()]
    return sorted(container, key=id) if type(container) is set else container


class Edit:
    """A change that an import has made to an earlier library."""

    def __init__(self, part: "Part", name: str) -> None:
        self.part, self.name = part, name
        self.old = part.copy.get(name, MISSING) if name else part.copy
        self.new = part.holder.get(name, MISSING) if name else part.holder.copy()

    def swap(self, old: "Any", new: "Any") -> bool:
        """Not if somebody else has changed it since."""
        part, name = self.part, self.name
        if not name:
            if not is_same(items_of(part.holder), items_of(old)):
                return False
            part.holder.clear()
            (part.holder.extend if type(new) is list else part.holder.update)(new)
        elif part.holder.get(name, MISSING) is not old:
            return False
        else:
            # Python caches what it finds in a class, so that must be changed through `type`.
            kind: Any = type if issubclass(type(part.owner), type) else object
            try:
                if new is MISSING:
                    kind.__delattr__(part.owner, name)
                else:
                    kind.__setattr__(part.owner, name, new)
            except (AttributeError, TypeError):  # A native metaclass may forbid it.
                return False
        return True


def can_undo(change: "Change", stored: "set[str]") -> bool:
    """What a framework has changed in itself stays: it may have native state to match."""
    part, name = change
    if part.group.is_deep:
        return part.copy is not None
    return bool(name) and (name in stored or is_patch(change, stored))


def is_foreign_patch(change: "Change", module: str) -> bool:
    """Whether the import of a framework's module has replaced a function or a class of a library
    that is no framework, or of the standard library."""
    part, name = change
    package = part.group.package
    is_foreign = package not in FRAMEWORKS and package != module.partition(".")[0]
    return is_foreign and bool(name) and callable(part.copy.get(name))


class Hidden:
    """One import's modules, and its changes to other libraries and to options."""

    def __init__(
        self, modules: "list[str]", edits: "list[Edit]", options: "dict[str, Any]"
    ) -> None:
        self.names = [name for name in modules if not is_framework(name) or "." not in name]
        self.is_partial = any(map(is_framework, modules))  # It has imported a framework.
        self.packages = {name.partition(".")[0] for name in modules}
        self.edits = edits
        self.options = options  # before and after
        self.modules: dict[str, Any] = {}
        self.attributes: list[tuple[dict[str, Any], str, object]] = []

    def hide(self) -> "list[Change]":
        """Returns what it has changed in other libraries, as `show` does."""
        self.modules = {name: sys.modules.pop(name) for name in self.names if name in sys.modules}
        for name, module in self.modules.items():
            parent, _, attribute = name.rpartition(".")
            scope = own_dict(sys.modules.get(parent))
            if scope.get(attribute) is module:
                self.attributes.append((scope, attribute, scope.pop(attribute)))
        self.edits = [edit for edit in self.edits[::-1] if edit.swap(edit.new, edit.old)][::-1]
        self.swap_options(1, 0)
        return [(edit.part, edit.name) for edit in self.edits]

    def show_modules(self) -> None:
        modules, self.modules = self.modules, {}
        for name, module in modules.items():
            sys.modules.setdefault(name, module)
        while self.attributes:
            scope, attribute, module = self.attributes.pop()
            scope[attribute] = module

    def show(self) -> "list[Change]":
        self.show_modules()
        edits, self.edits = self.edits, []
        self.swap_options(0, 1)
        self.options = {}
        return [(edit.part, edit.name) for edit in edits if edit.swap(edit.old, edit.new)]

    def swap_options(self, old: int, new: int) -> None:
        for name, values in self.options.items():
            if read_option(OPTIONS[name]) == values[old]:
                write_option(name, values[new])
