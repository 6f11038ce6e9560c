"""The library inside Python, with no framework."""

import os
import signal
import sys
import textwrap

import pytest

# More interpreters to try, as a list like PATH.
PYTHONS = [sys.executable, *filter(None, os.environ.get("AIMASTER_TEST_PYTHONS", "").split(":"))]

# Scripts run with the library and without it.
PRELUDE = """\
import ctypes, os, sys, threading
library = ctypes.CDLL(None)
step = getattr(library, "aimaster_step", lambda number: None)
"""


@pytest.fixture(params=PYTHONS)
def python(request):
    return request.param


@pytest.fixture
def script(sandbox, python):
    return lambda code: sandbox.script(PRELUDE + textwrap.dedent(code), python)


@pytest.mark.parametrize(
    "arguments",
    ["train.py", "-I train.py", "-S train.py", "-X dev train.py", "-m train", "-c exec(CODE)"],
)
def test_an_uncaught_exception_is_kept_however_python_starts(agent, python, script, arguments):
    script("step(1)\ndef load(): raise KeyError('label')\nload()")
    agent.run_unchanged([python, *arguments.replace("CODE", "open('train.py').read()").split()], 1)
    page = agent.page()
    assert page.error.startswith("Traceback") and ", in load\n" in page.error
    assert page.error.endswith("KeyError: 'label'\n")
    assert (page.finished, page.exited, page.exit_status) == (0, 1, 1)


def test_the_interpreter_looks_the_same(agent, sandbox, python):
    (sandbox.path / "old.py").write_text("import warnings\nwarnings.warn('old', stacklevel=2)\n1/0")
    code = """
        import sys
        print(sorted(sys.modules), len(sys.meta_path), sys.excepthook, sorted(globals()))
        import inspect, pickle, multiprocessing.process as process
        print(type(process.__loader__), type(process.__spec__.loader), sorted(vars(process)))
        method = process.BaseProcess._bootstrap
        print(inspect.signature(method), method.__name__, pickle.dumps(method))
        assert pickle.loads(pickle.dumps(method)) is method
        import old
    """
    process = agent.run_unchanged(sandbox.script(code, python), status=1)
    assert "train.py:9: UserWarning: old" in process.stderr
    assert agent.pages() == []


def test_without_an_address_no_probe_is_installed(agent, python):
    code = "import threading; print(type(threading._shutdown).__name__)"
    assert agent.run([python, "-c", code], {"AIMASTER_ADDR": ""}).stdout == "function\n"
    assert agent.run([python, "-c", code]).stdout != "function\n"


def test_closing_every_descriptor_and_forking_do_no_harm(agent, script):
    code = """
        import subprocess, warnings
        warnings.simplefilter("error")
        step(1)
        os.closerange(3, 4096)
        if os.fork() == 0:
            print("memfd:aimaster" in open("/proc/self/maps").read(), flush=True)
            raise ValueError("only the child's")
        os.wait()
        try:
            subprocess.run(["/no/such/program"])
        except FileNotFoundError:
            step(2)
        print(os.listdir("/proc/self/fd"), len(os.listdir("/proc/self/task")), flush=True)
        os.kill(os.getpid(), 9)
    """
    agent.run_unchanged(script(code), status=-signal.SIGKILL)
    page = agent.page()
    assert (page.step, page.error, page.exited) == (2, "", 0)


@pytest.mark.parametrize(("end", "status"), [("", 0), ("sys.exit(3)", 3), ("os._exit(4)", 4)])
def test_the_exit_status_is_kept(agent, script, end, status):
    agent.run(script(f"step(1)\n{end}"), status=status)
    page = agent.page()
    assert (page.exited, page.exit_status, page.error) == (1, status, "")


def test_ctrl_c_still_kills_by_its_signal(agent, script):
    agent.run_unchanged(script("step(1)\nraise KeyboardInterrupt"), status=-signal.SIGINT)
    assert agent.page().error == "KeyboardInterrupt\n"


def test_an_exception_shows_while_a_thread_keeps_the_process_alive(agent, script):
    code = """
        step(1)
        sys.excepthook = lambda *error: None
        threading.Thread(target=threading.Event().wait).start()
        raise ValueError("x" * 20000 + "\\0\\udc80 the end")
    """
    process = agent.spawn(script(code))
    process.wait_for(lambda: any(page.error for page in agent.pages()), "the error")
    page = agent.page()
    assert page.error.endswith("xxx\\x00\\udc80 the end\n")
    assert (page.finished, page.exited) == (0, 0)


def test_a_reported_verdict_outlasts_the_exception_that_follows(agent, script):
    agent.run(script("library.aimaster_report_error(b'bad shard', 1)\n1/0"), status=1)
    assert (agent.page().error, agent.page().error_verdict) == ("bad shard", 1)


def test_the_scripts_end_is_a_finish_until_another_step(agent, script):
    code = """
        import signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        def go_on():
            while signal.sigwait([signal.SIGUSR1]):
                step(2)
        step(1)
        threading.Thread(target=go_on).start()
    """
    process = agent.spawn(script(code))
    process.wait_for(lambda: any(page.finished for page in agent.pages()), "the finish")
    process.signal(signal.SIGUSR1)
    process.wait_for(lambda: agent.page().steps == 2, "the step")
    assert (agent.page().finished, agent.page().exited) == (0, 0)


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_children_leave_their_errors(agent, script, method):
    code = f"""
        import multiprocessing
        context = multiprocessing.get_context("{method}")
        class Trainer(context.Process):
            def run(self):
                step(1)
                if self.name == "raises":
                    raise KeyError("label")
                if self.name == "exits":
                    try:
                        1 / 0
                    except Exception:
                        sys.exit(5)
        if __name__ == "__main__":
            for name in "raises", "exits", "succeeds":
                child = Trainer(name=name)
                child.start()
                child.join()
    """
    agent.run_unchanged(script(code))
    ends = [(p.error.splitlines()[-1:], p.finished, p.exited, p.exit_status) for p in agent.pages()]
    assert ends == [
        (["KeyError: 'label'"], 0, 1, 1),
        (["ZeroDivisionError: division by zero"], 0, 1, 5),
        ([], 1, 1, 0),
    ]


@pytest.fixture
def unknown_torch(sandbox):
    """A PyTorch of some other version: all that the probes expect is missing, or different."""
    for name, text in {
        "optim/optimizer.py": "",
        "distributed/distributed_c10d.py": "def init_process_group(**options): return 'joined'",
    }.items():
        path = sandbox.path / "torch" / name
        path.parent.mkdir(parents=True)
        path.write_text(text)


@pytest.mark.usefixtures("unknown_torch")
def test_a_probe_that_fails_costs_only_itself(agent, script):
    code = """
        import torch.optim.optimizer
        from torch.distributed.distributed_c10d import init_process_group
        print(init_process_group(rank="first"), init_process_group(rank=1, world_size=2))
    """
    assert agent.run_unchanged(script(code)).stdout == "joined joined\n"
    assert (agent.page().rank, agent.page().world_size) == (1, 2)


@pytest.mark.usefixtures("unknown_torch")
def test_what_a_signal_handler_raises_inside_a_probe_reaches_the_host(agent, script):
    code = """
        import signal
        from torch.distributed.distributed_c10d import init_process_group
        def on_signal(number, frame):
            raise TimeoutError("preempted")
        class Rank:
            def __index__(self):
                signal.raise_signal(signal.SIGUSR1)
        signal.signal(signal.SIGUSR1, on_signal)
        init_process_group(rank=Rank())
    """
    assert agent.run(script(code), status=1).stderr.endswith("TimeoutError: preempted\n")


def test_a_process_object_can_still_be_pickled_in_its_child(agent, script):
    code = """
        import multiprocessing, pickle
        class Actor(multiprocessing.get_context("fork").Process):
            def run(self):
                print(pickle.dumps(self.__dict__.get("run")) == pickle.dumps(None))
        actor = Actor()
        actor.start()
        actor.join()
    """
    assert agent.run_unchanged(script(code)).stdout == "True\n"
