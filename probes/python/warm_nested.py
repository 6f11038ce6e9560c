"""Warm restart: the nested imports that were over before their outer import opened a GPU."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from startup import load
    from warm_state import (
        AgentFile,
        Setting,
        difference,
        gpu_descriptors,
        is_standard,
        read_setting,
    )
else:
    globals().update(load("warm_state.py"))


class Level:
    """An import that is under way."""

    def __init__(self, name: str, setting: "Setting | None") -> None:
        self.name = name
        self.setting = setting  # None unless it can be done on its own
        self.finished: list[Level] = []  # the outermost such ones inside it


class NestedImports:
    """Follows one outermost import. Overlays are given against `baseline`."""

    def __init__(self, baseline: "Setting") -> None:
        self.baseline = baseline
        self.devices = gpu_descriptors()
        self.stack: list[Level] = []
        self.is_following = True

    def enter(self, spec: "Any") -> None:
        """A module cannot be imported without its package, so that one must be over."""
        if self.is_following:
            inside = any(spec.name.startswith(f"{level.name}.") for level in self.stack)
            is_alone = self.stack and not inside and not is_standard(spec)
            self.stack.append(Level(spec.name, read_setting() if is_alone else None))

    def leave(self, succeeded: bool) -> None:
        if not self.is_following:
            return
        level = self.stack[-1]
        if len(self.stack) == 1 or (level.setting and gpu_descriptors() != self.devices):
            self.stop()
        else:
            self.stack.pop()
            self.stack[-1].finished += [level] if succeeded and level.setting else level.finished

    def stop(self) -> None:
        self.is_following = False

    def save(self, deny_list: "AgentFile", name: str) -> None:
        """Writes them to the deny list, which is kept for longer than the import log."""
        finished = [
            (inner.name, difference(self.baseline, inner.setting or {}))
            for level in self.stack
            for inner in level.finished
        ]
        if finished:
            deny_list.add(f"inside {name}", (finished, [level.name for level in self.stack]))
