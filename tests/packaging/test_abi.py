"""The library has the ABI of the baseline, and the check would notice if it had not."""

import re
from pathlib import Path

import pytest
from installed import succeed

from harness import LIBRARY, SOURCE_DIR, read

pytestmark = pytest.mark.slow

CHECK = Path(__file__).with_name("abi")

# What is replaced, with what, and what the check must then mention.
BREAKS = {
    "a function is gone": ("AIMASTER_API void aimaster_heartbeat(void);", "", "aimaster_heartbeat"),
    "a new function": (
        "AIMASTER_API void aimaster_step(",
        "AIMASTER_API void aimaster_new(void);\nAIMASTER_API void aimaster_step(",
        "aimaster_new",
    ),
    "a parameter shrinks": ("(uint64_t step)", "(uint32_t step)", "aimaster_step"),
    "a field is inserted": ("int32_t rank;", "int32_t node; int32_t rank;", "aimaster_options"),
    "a verdict is renumbered": ("FATAL = 2", "FATAL = 3", "AIMASTER_VERDICT_FATAL"),
    "the symbols' version": ("AIMASTER_0", "AIMASTER_1", "aimaster_step@@AIMASTER_0"),
    "the SONAME": ("libaimaster.so.0", "libaimaster.so.1", "SONAME"),
    "no debugging information": (" -g ", " ", "no debugging information"),
}


def check_stand_in(sandbox, old="", new=""):
    """Checks a library of empty functions, made from the header with one change."""
    header = read(SOURCE_DIR / "libaimaster/include/aimaster.h")
    exports = read(SOURCE_DIR / "libaimaster/worker/exports.map")
    build = "cc -w -g -shared -fPIC api.c -Wl,--version-script=map,-soname=libaimaster.so.0"
    assert old in header + exports + build
    source = re.sub(r"^(AIMASTER_API [^;]*);", r"\1 {}", header.replace(old, new), flags=re.M)
    (sandbox.path / "api.c").write_text(source)
    (sandbox.path / "map").write_text(exports.replace(old, new))
    succeed(sandbox, build.replace(old, new))
    return sandbox.spawn([CHECK, "a.out"])


def test_the_library_matches_the_baseline(sandbox):
    assert succeed(sandbox, [CHECK, LIBRARY]) == ""


def test_an_unchanged_stand_in_passes(sandbox):
    assert check_stand_in(sandbox).wait() == 0


@pytest.mark.parametrize(("old", "new", "mentioned"), BREAKS.values(), ids=BREAKS)
def test_a_change_fails(sandbox, old, new, mentioned):
    check = check_stand_in(sandbox, old, new)
    assert check.wait() != 0
    assert mentioned in check.stdout + check.stderr
