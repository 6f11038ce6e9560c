"""Warm restart: the questions that an import has put to native code, or to a settings module.

A warm attempt asks them again when the script comes to that import. Another answer means that the
import has read something which the script has changed, by whatever means.
"""

import sys
import types
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from startup import load
    from warm_objects import own_dict
    from warm_state import FRAMEWORKS
else:
    globals().update(load("warm_objects.py"))

GETTER_WORDS = {"get", "is", "has", "are", "enabled", "current"}

# Answers of these types can be compared. Any other may be a new object each time.
VALUE_TYPES = ("bool", "int", "float", "str", "bytes", "NoneType", "dtype", "device")


def plain(value: object) -> object:
    if type(value) is tuple or type(value) is list:
        return [*map(plain, value)]
    is_enum = "__members__" in own_dict(type(value)) or "_member_map_" in own_dict(type(value))
    return repr(value) if is_enum or type(value).__name__ in VALUE_TYPES else None


def answer(query: "Callable[[], object]") -> object:
    try:
        return plain(query())
    except Exception:  # It takes arguments, for one.
        return None


class Queries:
    """`script_stores` are the attributes that the user's code may set."""

    def __init__(self, script_stores: "set[str]") -> None:
        self.script_stores = script_stores
        self.queries: dict[str, Callable[[], object]] = {}
        self.answers: dict[str, list[object]] = {}

    def add_call(self, module: str, name: str) -> None:
        """The import has called that native function. Only a getter is safe to call again."""
        function = own_dict(sys.modules.get(module)).get(name)
        is_getter = not GETTER_WORDS.isdisjoint(name.split("_")) and "set" not in name.split("_")
        is_framework_call = module.partition(".")[0] in FRAMEWORKS
        if is_getter and is_framework_call and type(function) is types.BuiltinFunctionType:
            self.queries[f"{module}.{name}()"] = function

    def add_properties(self, module: object, names: "set[str]") -> None:
        """A module of a class of its own may keep its settings anywhere, as torch._dynamo.config
        and torch.backends.cudnn do."""
        kind = type(module)
        if kind is not types.ModuleType:
            takes_any = type(kind.__setattr__) is types.FunctionType
            for name in names & self.script_stores:
                if name not in own_dict(module) and (takes_any or name in own_dict(kind)):
                    label = f"{own_dict(module).get('__name__')}.{name}"
                    self.queries[label] = partial(getattr, module, name)

    def ask(self) -> None:
        """After the import, and again once the later ones have run, which may change an answer."""
        for label, query in [*self.queries.items()]:
            found = answer(query)
            if found is None or found != answer(query):  # It is no setting.
                del self.queries[label]
            else:
                self.answers.setdefault(label, []).append(found)

    def find_change(self) -> "str | None":
        for label, query in self.queries.items():
            if answer(query) not in self.answers[label]:
                return label
        return None
