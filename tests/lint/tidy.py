"""Runs clang-tidy on the files that have changed since they last passed.

usage: python3 tests/lint/tidy.py BUILD_DIRECTORY FILE...

A pass is remembered under a hash of all that it depends on: clang-tidy's version and settings, the
compiler's flags, and the text of the file and of every header that it includes.
"""

import functools
import hashlib
import json
import os
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "libaimaster/clang-tidy"


def output_of(command: list[str], directory: str = ".") -> str:
    return subprocess.run(command, cwd=directory, check=True, capture_output=True, text=True).stdout


@functools.cache
def hash_file(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def describe_compilation(entry: dict[str, str], build: Path) -> list[str]:
    """Its flags and its inputs, the same in any checkout."""
    words = shlex.split(entry["command"])
    del words[words.index("-o") : words.index("-o") + 2]
    rule = output_of([*words, "-M"], entry["directory"])
    inputs = shlex.split(rule.replace("\\\n", " ").partition(": ")[2])
    flags = shlex.join(words).replace(str(build), "BUILD").replace(os.getcwd(), "SOURCE")
    return [flags, *(hash_file(Path(entry["directory"], name)) for name in inputs)]


def check(file: str, entries: list[dict[str, str]], build: Path, settings: str) -> bool:
    """A file with no compile command gets flags that clang-tidy guesses, and is always checked."""
    own = [entry for entry in entries if Path(entry["file"]) == Path(file).resolve()]
    facts = [settings, *(describe_compilation(entry, build) for entry in own)]
    passed = CACHE / hashlib.sha256(json.dumps(facts).encode()).hexdigest()
    if own and passed.exists():
        return True
    command = ["clang-tidy", "--quiet", "-p", str(build), file]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode != 0:
        print(result.stdout + result.stderr, end="", flush=True)
    elif own:
        passed.touch()
    return result.returncode == 0


def main(build_directory: str, *files: str) -> int:
    build = Path(build_directory).resolve()
    entries = json.loads((build / "compile_commands.json").read_text())
    settings = output_of(["clang-tidy", "--version"]).split("Host CPU")[0]
    settings += Path(".clang-tidy").read_text()
    CACHE.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda file: check(file, entries, build, settings), files))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if len(sys.argv) > 2 else __doc__)
