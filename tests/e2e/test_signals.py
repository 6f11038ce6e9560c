"""Signals sent to `aimaster run`."""

import os
import signal

import pytest

from e2e.scenario import RETRY, shell, trainer

# Marks each signal that it gets, and goes on.
STUBBORN = """
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, lambda got, _: mark(signal.Signals(got).name))
    train_until("go")
"""


def start_stubborn(sandbox, flags):
    job = sandbox.run(f"-n 2 {flags}", trainer(sandbox, STUBBORN))
    job.wait_mark("training.worker-0.0")
    job.wait_mark("training.worker-1.0")
    return job


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_is_passed_on_and_the_job_is_not_restarted(sandbox, number):
    job = start_stubborn(sandbox, f"{RETRY} --grace-period=1h")
    os.killpg(job.pid, number)
    job.wait_mark(f"{number.name}.worker-0.0")
    os.kill(job.wait_mark(f"{number.name}.worker-1.0"), signal.SIGKILL)
    sandbox.touch("go")
    assert job.wait() == 128 + number
    assert (job.report["status"], job.incidents) == ("Stopped", [])


def test_workers_are_killed_after_the_grace_period(sandbox):
    job = start_stubborn(sandbox, "--grace-period=0.3")
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert sandbox.processes() == []


def test_a_second_ctrl_c_kills_at_once(sandbox):
    job = start_stubborn(sandbox, "--grace-period=1h")
    os.killpg(job.pid, signal.SIGINT)
    job.wait_mark("SIGINT.worker-0.0")
    os.killpg(job.pid, signal.SIGINT)
    assert job.wait() == 130
    assert sandbox.processes() == []


@pytest.mark.parametrize("number", [signal.SIGUSR1, signal.SIGUSR2])
def test_user_signals_are_passed_on_and_the_job_goes_on(sandbox, number):
    job = start_stubborn(sandbox, "")
    # A scheduler may signal the whole group, which holds more than the one process of ours.
    os.killpg(job.pid, number)
    job.wait_mark(f"{number.name}.worker-0.0")
    job.wait_mark(f"{number.name}.worker-1.0")
    sandbox.touch("go")
    assert job.wait() == 0


def test_a_signal_goes_to_the_rank_and_not_to_a_wrapper_that_would_die_of_it(sandbox):
    wrapper = sandbox.script(
        "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))", name="wrapper.py"
    )
    job = sandbox.run("", [*wrapper, *trainer(sandbox, STUBBORN)])
    job.wait_steps(ranks=1)
    job.signal(signal.SIGUSR1)
    job.wait_mark("SIGUSR1.worker-0.0")
    sandbox.touch("go")
    assert job.wait() == 0


def test_a_stopped_worker_does_not_cost_the_grace_period(sandbox):
    code = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(0)); train_until('never')"
    job = sandbox.run("--grace-period=1h", trainer(sandbox, code))
    os.kill(job.wait_mark("training.worker-0.0"), signal.SIGSTOP)
    job.signal(signal.SIGTERM)
    assert job.wait() == 143


def test_a_stop_between_restarts(sandbox):
    flags = f"{RETRY} --max-num-of-job-restart=1000 --max-num-of-same-error=1000"
    job = sandbox.run(flags, shell("exit 3"))
    job.wait_for(lambda: len(job.incidents) >= 3, "a few restarts")
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert job.report["status"] == "Stopped"
