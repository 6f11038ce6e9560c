"""The cache of clang-tidy's results never hides a finding."""

import json
import sys
from pathlib import Path

import pytest

TIDY = Path(__file__).with_name("tidy.py")
BRACES = (
    "Checks: readability-braces-around-statements\nWarningsAsErrors: '*'\nHeaderFilterRegex: .*"
)
BAD = "static inline int sign(int x) { if (x) return 1; return 0; }"


@pytest.mark.slow
@pytest.mark.parametrize("change", ["source", "header", "flags", "settings"])
def test_a_file_that_has_passed_is_checked_again_after_a_change(sandbox, change):
    def tidy(source="", header="", flags="", settings=BRACES):
        (sandbox.path / "a.c").write_text(f'#include "a.h"\n{source}\n#if ON\n{BAD}\n#endif\n')
        (sandbox.path / "a.h").write_text(header)
        (sandbox.path / ".clang-tidy").write_text(settings)
        file = str(sandbox.path / "a.c")
        entry = {"directory": str(sandbox.path), "command": f"cc {flags} -o a.o -c {file}"}
        (sandbox.path / "compile_commands.json").write_text(json.dumps([{**entry, "file": file}]))
        command = [sys.executable, TIDY, ".", "a.c"]
        return sandbox.spawn(command, {"XDG_CACHE_HOME": sandbox.path}).wait()

    lenient = {"source": BAD, "settings": "Checks: misc-no-recursion"}
    assert tidy(**(lenient if change == "settings" else {})) == 0
    assert len([*sandbox.path.glob("libaimaster/clang-tidy/*")]) == 1
    changed = {"header": {"header": BAD}, "flags": {"flags": "-DON"}}.get(change, {"source": BAD})
    assert [tidy(**changed), tidy(**changed)] == [1, 1]
