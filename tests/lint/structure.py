#!/usr/bin/env python3
"""Fails if source files call each other in a circle, or if two structs have the same name.

usage: tests/lint/structure.py BUILD_DIRECTORY [SOURCE_DIRECTORY]

It checks libaimaster/ and probes/. Calls are read from the object files, so build first.
"""

import ctypes
import json
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

PRODUCT = ("libaimaster", "probes")
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'""", re.S)
STRUCT = re.compile(r"\bstruct\s+(?:__attribute__\s*\(\([^{;]*\)\)\s*)?(\w+)\s*\{")

# For each source file: the files that it uses, and through which symbols.
Uses = dict[str, dict[str, set[str]]]


@dataclass
class ObjectFile:
    source: str
    target: str  # the CMake target's directory of objects
    defined: set[str] = field(default_factory=set)
    undefined: set[str] = field(default_factory=set)


def list_objects(build: Path, root: Path) -> dict[Path, ObjectFile]:
    """The product's objects, without the copies that tests and benchmarks compile."""
    objects = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        words = shlex.split(entry["command"])
        source = Path(entry["directory"], entry["file"]).resolve()
        path = Path(entry["directory"], words[words.index("-o") + 1]).resolve()
        if any(source.is_relative_to(root / part) for part in PRODUCT) and any(
            path.is_relative_to(build / part) for part in PRODUCT
        ):
            objects[path] = ObjectFile(str(source.relative_to(root)), str(path).split(".dir/")[0])
    return objects


def read_symbols(objects: dict[Path, ObjectFile]) -> None:
    command = ["nm", "--portability", "--print-file-name", "--extern-only", *map(str, objects)]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    for line in listing.splitlines():
        path, _, rest = line.rpartition(": ")
        symbol, kind = rest.split()[:2]
        owner = objects[Path(path)]
        (owner.undefined if kind in "Uwv" else owner.defined).add(symbol)


def find_uses(objects: list[ObjectFile]) -> Uses:
    # The library interposes some of libc's functions. Code that calls one needs libc, not the hook.
    libc = ctypes.CDLL("libc.so.6")
    definers = defaultdict(list)
    for owner in objects:
        for symbol in owner.defined:
            if not hasattr(libc, symbol):
                definers[symbol].append(owner)
    uses: Uses = {user.source: {} for user in objects}
    for user in objects:
        for symbol in user.undefined:
            # Two programs may each define a name. The linker takes the user's own target first.
            own = [owner for owner in definers[symbol] if owner.target == user.target]
            for owner in own or definers[symbol]:
                uses[user.source].setdefault(owner.source, set()).add(symbol)
    return uses


def reachable(uses: Uses, start: str) -> set[str]:
    found: set[str] = set()
    waiting = [start]
    while waiting:
        new = uses[waiting.pop()].keys() - found
        found |= new
        waiting += new
    return found


def describe_circles(uses: Uses) -> list[str]:
    """One finding for each largest group of files that can all reach each other."""
    reach = {source: reachable(uses, source) for source in uses}
    groups = {tuple(sorted(b for b in reach[a] if a in reach[b])) for a in uses}
    findings = []
    for group in sorted(group for group in groups if len(group) > 1):
        calls = [
            f"  {a} -> {b}: {', '.join(sorted(uses[a][b]))}"
            for a in group
            for b in group
            if b in uses[a]
        ]
        findings.append("\n".join([f"{len(group)} files call each other in a circle:", *calls]))
    return findings


def describe_duplicate_structs(root: Path) -> list[str]:
    places = defaultdict(list)
    for path in sorted(path for part in PRODUCT for path in (root / part).rglob("*.[ch]")):
        code = COMMENT_OR_LITERAL.sub(lambda text: "\n" * text[0].count("\n"), path.read_text())
        for match in STRUCT.finditer(code):
            line = code.count("\n", 0, match.start()) + 1
            places[match[1]].append(f"{path.relative_to(root)}:{line}")
    return [
        f"struct {name} is defined more than once: {', '.join(found)}"
        for name, found in sorted(places.items())
        if len(found) > 1
    ]


def check(build: Path, root: Path) -> list[str]:
    objects = list_objects(build, root)
    if not objects:
        return [f"{build} is not a build of {root}"]
    read_symbols(objects)
    return describe_circles(find_uses(list(objects.values()))) + describe_duplicate_structs(root)


def main(arguments: list[str]) -> int:
    if len(arguments) not in (1, 2):
        print(__doc__, file=sys.stderr)
        return 2
    root = Path(arguments[1]).resolve() if arguments[1:] else Path(__file__).resolve().parents[2]
    try:
        findings = check(Path(arguments[0]).resolve(), root)
    except (OSError, subprocess.CalledProcessError) as error:
        reason = error if isinstance(error, OSError) else "nm failed"
        findings = [f"cannot read the build in {arguments[0]}: {reason}"]
    for finding in findings:
        print(finding)
    return 1 if findings else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
