"""A warm start behaves as a cold one does. Most tests run both, and compare all output."""

import pytest

from e2e.warm.rig import BOTH_WAYS, restart, starts, template

pytestmark = BOTH_WAYS

SELF_PORTRAIT = """
    import os, sys
    names = sorted(globals())
    import heavy
    import __main__, inspect, signal
    from pathlib import Path
    print(sys.argv, sys.path, sys.flags, getattr(sys, "orig_argv", None), names)
    print(__name__, __file__, __package__, __spec__ and __spec__.name, type(__loader__))
    print(vars(__main__) is globals(), [frame.function for frame in inspect.stack()])
    print(sorted(os.listdir("/proc/self/fd")), sys.stdout.seekable(), os.get_blocking(1))
    print(sorted(os.environ), Path("/proc/self/cmdline").read_text())
    print(os.getsid(0) == os.getpid(), signal.pthread_sigmask(signal.SIG_BLOCK, []))
    print(Path("/proc/self/oom_score_adj").read_text(), sys.stdin.read(), sys.exc_info())
    import worker
    worker.train()
    import heavy
    print(__import__)
"""
ARGUMENTS = ["--name", "two words", "", "é"]


def test_the_standby_becomes_the_attempt_time_after_time(rig):
    job = rig.start("import heavy, os; print(os.getpid(), heavy.PID)", last=3)
    standbys = [restart(job, attempt) for attempt in range(3)]
    assert job.wait() == 0
    assert starts(job) == ["warm"] * 3
    importers = [template(job)] * 3 if rig.forks else standbys
    logs = [f"{pid} {importer}\n" for pid, importer in zip(standbys, importers, strict=True)]
    assert [job.log(attempt=n) for n in (1, 2, 3)] == logs
    assert rig.importers("heavy")[1:] == importers[: 1 if rig.forks else 3]
    assert job.actions() == ["restart_job"] * 3
    assert rig.sandbox.processes() == []


@pytest.mark.parametrize("options", [[], ["-O", "-X", "dev", "-W", "error::BytesWarning"]])
def test_a_script_sees_the_same_process(rig, options):
    rig.write(SELF_PORTRAIT)
    status, log = rig.compare([rig.python, *options, "train.py", *ARGUMENTS])
    assert status == 0
    assert str(["train.py", *ARGUMENTS]) in log
    assert "True ['<module>']" in log


def test_so_does_a_module(rig):
    (rig.sandbox.path / "project").mkdir()
    (rig.sandbox.path / "project/__init__.py").write_text("print('package')")
    rig.write(SELF_PORTRAIT, name="project/train.py")
    status, log = rig.compare([rig.python, "-m", "project.train", *ARGUMENTS])
    assert status == 0
    assert log.startswith("package\n")
    assert "project project.train" in log


@pytest.mark.parametrize(
    ("ending", "status", "last_line"),
    [
        ("heavy.fail()", 1, "ValueError: bad batch"),
        ("import missing", 1, "ModuleNotFoundError: No module named 'missing'"),
        ("import atexit; atexit.register(print, 'bye'); raise SystemExit(7)", 7, "bye"),
        ("raise KeyboardInterrupt", 130, "KeyboardInterrupt"),
    ],
)
def test_tracebacks_and_the_exit_status(rig, ending, status, last_line):
    rig.install("heavy", "def fail(): raise ValueError('bad batch')")
    rig.install("unreached", "print('banner')")
    before = """
        import heavy, worker
        worker.aim.aimaster_heartbeat()
        if worker.ATTEMPT == 0: import unreached
    """
    result, log = rig.compare(rig.write(before, ending))
    assert (result, log.splitlines()[-1]) == (status, last_line)


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_loader_workers(rig, method):
    code = f"""
        import multiprocessing, os, heavy, worker
        def load():
            print(__name__, worker.ATTEMPT, heavy.PID == os.getpid(), sorted(os.environ))
        if __name__ == "__main__":
            loader = multiprocessing.get_context("{method}").Process(target=load)
            loader.start()
            loader.join()
            if worker.ATTEMPT == 0:
                worker.train_until("never")
    """
    status, log = rig.compare(rig.sandbox.script(code, rig.python))
    assert status == 0
    assert log.startswith("__main__ 1 False" if method == "fork" else "__mp_main__ 1 ")


def test_seeded_random_numbers_are_the_same(rig):
    rig.install("seeder", "import random; random.seed(5)")
    code = """
        import random, heavy
        import seeder
        print(random.random())
        random.seed(1)
        print(random.random())
    """
    assert rig.compare(rig.write(code)) == (0, "0.6229016948897019\n0.13436424411240122\n")


def test_unseeded_random_numbers_differ_between_attempts(rig):
    rig.install("heavy", "import random")
    job = rig.start("import heavy, random; print(random.random())", last=2)
    restart(job, 0)
    restart(job, 1)
    assert (job.wait(), starts(job)) == (0, ["warm"] * 2)
    assert len({job.log(attempt=attempt) for attempt in range(3)}) == 3


def test_an_import_prints_and_changes_things_when_the_script_comes_to_it(rig):
    code = """
        import logging, signal, sys, warnings
        print("banner")
        os.environ["HEAVY_MODE"] = "its own"
        sys.path.append("/nowhere")
        logging.basicConfig()
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
        warnings.filterwarnings("ignore", "noise")
        COPY = os.dup(1)
    """
    rig.install("heavy", code)
    code = """
        import importlib, logging, os, signal, sys, warnings
        def show():
            print(os.getenv("HEAVY_MODE"), sys.path[-1] == "/nowhere", len(logging.root.handlers),
                  signal.getsignal(signal.SIGUSR1) == signal.SIG_IGN, warnings.filters[0][0])
        os.environ["HEAVY_MODE"] = "mine"
        warnings.simplefilter("always")
        show()
        heavy = importlib.import_module("heavy")
        show()
        os.write(heavy.COPY, b"through its copy")
    """
    expected = "mine False 0 False always\nbanner\nits own True 1 True ignore\nthrough its copy"
    assert rig.compare(rig.write(code)) == (0, expected)


def test_an_import_has_the_arguments_and_signals_of_its_own_time(rig):
    code = """
        import signal, sys
        TAKEN = sys.argv.pop()
        signal.signal(signal.SIGQUIT, print)
    """
    rig.install("heavy", code)
    code = """
        import signal, sys
        sys.argv.append("mine")
        print(sys.argv[1:], callable(signal.getsignal(signal.SIGQUIT)))
        import heavy
        print(sys.argv[1:], callable(signal.getsignal(signal.SIGQUIT)), heavy.TAKEN)
    """
    expected = "['--lr', 'mine'] False\n['--lr'] True mine\n"
    assert rig.compare([*rig.write(code), "--lr"]) == (0, expected)


def test_the_users_code_never_runs_in_a_standby(rig):
    (rig.sandbox.path / "model.py").write_text(
        "import heavy, os\nprint(os.getpid(), file=open('ran.log', 'a'), flush=True)"
    )
    job = rig.start("import model")
    standby = restart(job)
    assert (job.wait(), starts(job)) == (0, ["warm"])
    assert rig.importers("heavy")[1:] == [template(job) or standby]
    assert len((rig.sandbox.path / "ran.log").read_text().split()) == 2


def test_nor_does_it_when_it_is_an_installed_package(rig):
    rig.install("project", "import heavy; print('package')")
    rig.write("", name=rig.packages / "project/train.py")
    job = rig.sandbox.run(rig.flags, [rig.python, "-m", "project.train"])
    job.wait_output("has a standby")
    assert (len(rig.importers("heavy")), len(rig.importers("project"))) == (2, 1)


def test_what_a_failed_import_has_loaded_is_still_done_ahead(rig):
    rig.install("optional", "import heavy; raise ImportError")
    job = rig.start("try:\n    import optional\nexcept ImportError:\n    import heavy")
    job.wait_output("has a standby")
    assert (len(rig.importers("heavy")), len(rig.importers("optional"))) == (2, 1)


def test_a_shim_named_python_keeps_its_variables(rig, sandbox):
    shim = sandbox.path / "python3"
    shim.write_text(f'#!/bin/sh\nSHIMMED=yes exec {rig.python} "$@"\n')
    shim.chmod(0o755)
    rig.write("import heavy, os; print(os.environ['SHIMMED'])")
    assert rig.compare([shim, "train.py"]) == (0, "yes\n")


def test_an_import_that_a_resumed_script_skips_undoes_nothing_of_the_scripts(rig):
    rig.install("setup", "import random; random.seed(5); os.environ['MODE'] = 'its own'")
    code = """
        import os, random, worker
        worker.aim.aimaster_heartbeat()
        if worker.ATTEMPT == 0:
            import setup
        random.seed(1)
        os.environ["MODE"] = "mine"
        worker.train()
    """
    result = rig.compare(rig.write(code, "print(random.random(), os.environ['MODE'])"))
    assert result == (0, "0.13436424411240122 mine\n")


def test_a_class_that_keeps_functions_of_os_can_call_them(rig):
    """As pathlib does up to Python 3.10."""
    rig.install("heavy", "class Disk: stat, getpid = os.stat, os.getpid")
    code = "import heavy; disk = heavy.Disk(); print(disk.stat('.').st_ino, disk.getpid() > 0)"
    assert rig.compare(rig.write(code)) == (0, f"{rig.sandbox.path.stat().st_ino} True\n")
