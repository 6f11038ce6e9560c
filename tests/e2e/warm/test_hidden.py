"""An import that was done ahead is not to be seen until the script comes to it."""

import pytest

from e2e.warm.rig import restart, starts

HEAVY = """
    REGISTRY = []
    def loss(): return "plain"
    class Layer: pass
    def download(): import plugin
"""
PLUGIN = """
    import heavy, math, sys
    heavy.REGISTRY.append("plugin")
    heavy.loss = lambda: "fused"
    heavy.Layer.fused = True
    math.sqrt = str
    os.umask(0o77)
    sys.setrecursionlimit(1234)
    os.environ["MODE"] = "plugin"
"""
HEAD = """
import heavy, math, os, sys, worker
def show():
    print("plugin" in sys.modules, heavy.REGISTRY, heavy.loss(), hasattr(heavy.Layer, "fused"),
          math.sqrt is str, "Umask:\\t0077" in open("/proc/self/status").read(),
          sys.getrecursionlimit(), os.getenv("MODE"))
"""
WITHOUT = "False [] plain False False False 1000 None\n"
WITH = "True ['plugin'] fused True True True 1234 plugin\n"


@pytest.fixture(autouse=True)
def _packages(rig):
    rig.install("heavy", HEAVY)
    rig.install("plugin", PLUGIN)
    rig.install("later")


def run(rig, before, after=""):
    """Returns the log of a warm attempt that has not run the plugin itself."""
    job = rig.start(HEAD + before, after)
    standby = restart(job)
    assert (job.wait(), starts(job)) == (0, ["warm"])
    assert standby not in rig.importers("plugin")
    return job.log(attempt=1)


@pytest.mark.parametrize(
    "line",
    [
        "import plugin",
        pytest.param("heavy.download()", marks=pytest.mark.slow),
        pytest.param(
            "worker.ctypes.pythonapi.PyImport_ImportModuleLevel(b'plugin', None, None, None, 0)",
            marks=pytest.mark.slow,
        ),
    ],
)
def test_it_changes_other_libraries_when_the_script_comes_to_it(rig, line):
    assert run(rig, f"show()\n{line}\nshow()") == WITHOUT + WITH


@pytest.mark.slow
def test_one_that_only_a_first_run_needs_has_no_effect_until_it_is_needed(rig):
    before = "if not worker.ATTEMPT: heavy.download()\nimport later"
    after = "worker.train(); import json; show(); heavy.download(); show()"
    assert run(rig, before, after) == WITHOUT + WITH


@pytest.mark.slow
def test_one_that_is_skipped_too_late_to_start_over_has_patched_nothing(rig):
    before = "worker.aim.aimaster_heartbeat()\nif not worker.ATTEMPT: import plugin\nimport later"
    assert run(rig, before, "show()") == WITHOUT


@pytest.mark.slow
def test_one_that_a_later_import_rests_on_comes_with_it(rig):
    rig.install("later", "import plugin")
    assert run(rig, "if not worker.ATTEMPT: heavy.download()\nimport later\nshow()") == WITH
