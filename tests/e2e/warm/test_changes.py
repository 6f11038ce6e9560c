"""What a script changes between two imports, a warm attempt's imports see as a cold one's would."""

import pytest

from e2e.warm.rig import restart, said, starts

AGAIN = "cold after all, and runs its first lines again: "

# `heavy` has settings of many shapes, `reader` keeps one of them, and `bystander` none.
SETTINGS = """
    import contextvars, random, threading
    MODE = "old"
    OPTIONS = {"nested": {"mode": "old"}}
    TABLE = bytearray(b"old")
    LOCAL = threading.local()
    CONTEXT = contextvars.ContextVar("mode", default="old")
    GENERATOR = random.Random(1)
    def set_mode(mode): globals().update(MODE=mode)
    def mode(): return MODE
    class Layer:
        scale = "old"
        def __add__(self, other): return "old"
    class _Settings:
        __slots__ = ("value",)
        def put(self, value): self.value = value
        def get(self): return getattr(self, "value", "old")
    _settings = _Settings()
    put, get = _settings.put, _settings.get
    def _switch(state="old"):
        def flip(): nonlocal state; state = "new"
        return flip, lambda: state
    flip, switch = _switch()
"""
MODULES = "builtins, decimal, locale, logging, math, os, random, signal, socket, sys, warnings"

# What the script does, what the import then reads, and what it finds.
CHANGES = {
    "attribute": ("heavy.MODE = 'new'", "heavy.MODE", "new"),
    "setter": ("heavy.set_mode('new')", "heavy.mode()", "new"),
    "all attributes": ("heavy.MODE = 'new'", "vars(heavy)['mode'.upper()]", "new"),
    "new attribute": ("heavy.EXTRA = 1", "hasattr(heavy, 'EXTRA')", True),
    "container": ("heavy.OPTIONS['nested']['mode'] = 1", "heavy.OPTIONS['nested']['mode']", 1),
    "buffer": ("heavy.TABLE[:] = b'new'", "heavy.TABLE.decode()", "new"),
    "class": ("heavy.Layer.scale = 'new'", "heavy.Layer().scale", "new"),
    "operator": ("heavy.Layer.__add__ = lambda *_: 'new'", "heavy.Layer() + 1", "new"),
    "singleton": ("heavy.put('new')", "heavy.get()", "new"),
    "closure": ("heavy.flip()", "heavy.switch()", "new"),
    "thread-local": ("heavy.LOCAL.mode = 'new'", "getattr(heavy.LOCAL, 'mode', 0)", "new"),
    "context": ("heavy.CONTEXT.set('new')", "heavy.CONTEXT.get()", "new"),
    "generator": ("heavy.GENERATOR.seed(5)", "heavy.GENERATOR.randrange(100)", 79),
    "monkey patch": ("math.sqrt = str", "math.sqrt(4)", "4"),
    "builtin": ("builtins.DEBUG = 1", "getattr(builtins, 'DEBUG', 0)", 1),
    "stdout": ("sys.stdout = open(1, 'w', closefd=False)", "sys.stdout.name", 1),
    "stub": ("sys.modules['apex'] = heavy", "'apex' in sys.modules", True),
    "variable": ("SIZE = 8", "getattr(sys.modules['__main__'], 'SIZE', 0)", 8),
    "seed": ("random.seed(1)", "random.getstate()[1][1]", 163610392),
    "decimal": ("decimal.getcontext().prec = 3", "decimal.Decimal(1) / 3", "0.333"),
    "umask": ("os.umask(0o77)", "os.umask(0o77)", 0o77),
    "recursion": ("sys.setrecursionlimit(1234)", "sys.getrecursionlimit()", 1234),
    "native setter": ("socket.setdefaulttimeout(7)", "socket.getdefaulttimeout()", 7.0),
    "signal": ("signal.signal(10, print)", "callable(signal.getsignal(10))", True),
    "warnings": ("warnings.simplefilter('error')", "warnings.filters[0][0]", "error"),
    "logging": ("logging.basicConfig(level=10)", "logging.getLogger('a').isEnabledFor(10)", True),
    "logger": ("logging.getLogger('a').setLevel(10)", "logging.getLogger('a').level", 10),
}
QUICK = ("setter", "monkey patch")


def cases(*names):
    return [
        pytest.param(*CHANGES[name], id=name, marks=() if name in QUICK else pytest.mark.slow)
        for name in names
    ]


def start(rig, change, read, **options):
    rig.install("heavy", SETTINGS)
    rig.install("reader", f"import heavy, {MODULES}\nSEEN = {read}")
    (rig.packages / "bystander.py").write_text("import os; PID = int(os.readlink('/proc/self'))")
    code = f"import {MODULES}, worker, heavy\n{change}\nimport reader, bystander"
    after = "assert bystander.PID != os.getpid(), 'it was not imported ahead'"
    return rig.start(f"{code}\nprint(reader.SEEN, flush=True)", after, **options)


@pytest.mark.parametrize(("change", "read", "seen"), cases(*CHANGES))
def test_an_import_that_reads_a_change_is_left_to_the_attempt(rig, change, read, seen):
    job = start(rig, change, read)
    standby = restart(job)
    assert (job.wait(), starts(job), job.log(attempt=1)) == (0, ["warm"], f"{seen}\n")
    assert said(job, ".*; it leaves out one import, since `import reader` (may read|changes) .*")
    assert rig.importers("reader")[-1] == standby
    assert standby not in rig.importers("heavy")


@pytest.mark.parametrize(
    ("change", "read", "seen"),
    cases("setter", "container", "monkey patch", "builtin", "stub", "seed", "logging"),
)
def test_a_change_that_only_a_resumed_script_makes_starts_it_over_once(rig, change, read, seen):
    job = start(rig, f"if worker.ATTEMPT: {change}", read, last=2)
    restart(job, 0)
    restart(job, 1)
    assert job.wait() == 0
    assert [start.partition(" may read ")[0] for start in starts(job)] == [
        "warm",
        AGAIN + "`import reader`",
        "warm",
    ]
    assert [job.log(attempt=n) for n in (1, 2)] == [f"{seen}\n"] * 2


def test_a_change_that_is_undone_or_not_read_leaves_every_import_warm(rig):
    change = "heavy.MODE = 'new'; logging.basicConfig(); old = math.pi; math.pi = 3\n"
    job = start(rig, change + "import json; math.pi = old", "math.pi, heavy.Layer.scale")
    standby = restart(job)
    assert (job.wait(), starts(job)) == (0, ["warm"])
    assert standby not in rig.importers("reader")


@pytest.mark.slow
@pytest.mark.parametrize("when", ["True", "worker.ATTEMPT"])
def test_a_frameworks_late_import_sees_a_monkey_patch(rig, when):
    rig.install("torch", "def relu(): pass\ndef train(): from torch import late; return late.relu")
    rig.install("torch.late", "from torch import relu")
    (rig.sandbox.path / "patches.py").write_text("import torch; torch.relu = abs")
    job = rig.start(f"import torch, worker\nif {when}: import patches\nprint(torch.train())")
    restart(job)
    assert (job.wait(), job.log(attempt=1)) == (0, f"{abs}\n")


@pytest.mark.slow
def test_a_framework_stays_warm_through_its_own_changes_and_the_scripts_output(rig):
    code = """
        GROUPS = []
        def train():
            GROUPS.append(1)
            from keras import late
    """
    rig.install("keras", code)
    rig.install("keras.late", "import logging, keras; KEPT = logging.root.handlers")
    code = """
        import builtins, functools, logging, keras
        logging.basicConfig()
        builtins.print = functools.partial(print, flush=True)
        keras.train()
    """
    job = rig.start(code)
    standby = restart(job)
    assert (job.wait(), starts(job)) == (0, ["warm"])
    assert standby not in rig.importers("keras.late")


@pytest.mark.slow
def test_what_an_import_that_is_left_out_changes_counts_as_the_scripts(rig):
    rig.install("heavy", SETTINGS)
    rig.install("inner")
    rig.install("first", "import inner, heavy; heavy.Layer.scale = os.environ['A'] = heavy.MODE")
    rig.install("second", "import heavy; SEEN = heavy.Layer.scale")
    rig.install("third", "SEEN = os.environ['A']")
    code = "import heavy; heavy.MODE = 'new'; import first, second, third"
    job = rig.start(f"{code}; print(second.SEEN, third.SEEN)")
    standby = restart(job)
    assert (job.wait(), starts(job), job.log(attempt=1)) == (0, ["warm"], "new new\n")
    assert standby not in rig.importers("inner") + rig.importers("third")


@pytest.mark.slow
def test_a_variable_of_a_native_library(rig):
    source = "int mode = 1; void choose(int m) { mode = m; } int chosen(void) { return mode; }"
    library = rig.install_native("mode", source)
    code = f"""
        import ctypes
        _library = ctypes.CDLL("{library}")
        _library.choose.restype, _library.chosen.argtypes = None, []
        def choose(mode): _library.choose(mode)
        def chosen(): return _library.chosen()
    """
    rig.install("heavy", code)
    rig.install("reader", "import heavy; SEEN = heavy.chosen()")
    job = rig.start("import heavy; heavy.choose(2); import reader; print(reader.SEEN)")
    restart(job)
    assert (job.wait(), starts(job), job.log(attempt=1)) == (0, ["warm"], "2\n")


@pytest.mark.slow
def test_a_rank_that_has_joined_its_peers_is_checked_too(rig):
    rig.install("reader", "import sys; SEEN = sys.argv[1:]")
    code = """
        import heavy, sys, worker
        worker.aim.aimaster_heartbeat()
        sys.argv += ["--resume"] * worker.ATTEMPT
        import reader
        print(reader.SEEN)
    """
    job = rig.start(code)
    restart(job)
    assert (job.wait(), job.log(attempt=1)) == (0, "['--resume']\n")
