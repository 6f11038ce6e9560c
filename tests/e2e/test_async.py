"""Failures and hangs of an Async job."""

import os
import signal

import pytest

from e2e.scenario import ASYNC, HANGS, INTERVAL_S, WAITER, messages, shell, trainer
from harness import alive

TENSORFLOW = {"ps": 1, "chief": 1, "worker": 2, "evaluator": 1}


def start(sandbox, roles, flags=""):
    """Returns the job, and each instance's pid."""
    shape = " ".join(f"--role {role}={count}" for role, count in roles.items())
    job = sandbox.run(f"{ASYNC} {shape} {flags}", WAITER)
    names = [f"{role}-{index}" for role, count in roles.items() for index in range(count)]
    return job, {name: job.wait_mark(f"started.{name}.0") for name in names}


@pytest.mark.parametrize("victim", ["worker-1", "evaluator-0"])
def test_a_worker_or_evaluator_is_restarted_alone(sandbox, victim):
    job, pids = start(sandbox, TENSORFLOW)
    os.kill(pids.pop(victim), signal.SIGKILL)
    job.wait_mark(f"started.{victim}.1")
    assert all(map(alive, pids.values()))
    sandbox.touch("go")
    assert job.wait() == 0
    assert job.actions() == ["restart_instance"]
    assert job.report["job_restarts"] == 0
    assert job.instances("restarts") == {**dict.fromkeys(pids, 0), victim: 1}


@pytest.mark.parametrize(
    ("roles", "victim"),
    [
        (TENSORFLOW, "ps-0"),
        (TENSORFLOW, "chief-0"),
        ({"master": 1, "worker": 1}, "master-0"),
        ({"scheduler": 1, "server": 1, "worker": 1}, "server-0"),
        ({"scheduler": 1, "server": 1, "worker": 1}, "scheduler-0"),
        ({"pserver": 1, "trainer": 1}, "pserver-0"),
    ],
)
def test_an_instance_that_all_depend_on_restarts_the_job(sandbox, roles, victim):
    job, pids = start(sandbox, roles, "--enable-job-restart")
    os.kill(pids[victim], signal.SIGKILL)
    for name in pids:
        job.wait_mark(f"started.{name}.1")
    sandbox.touch("go")
    assert job.wait() == 0
    assert job.actions() == ["restart_job"]


def test_a_lost_ps_fails_the_job_when_job_restart_is_off(sandbox):
    job, pids = start(sandbox, TENSORFLOW)
    os.kill(pids["ps-0"], signal.SIGKILL)
    assert job.wait() == 128 + signal.SIGKILL
    assert job.actions() == ["fail_job"]
    assert "--enable-job-restart" in messages(job)


@pytest.mark.parametrize("limit", ["--max-num-of-instance-restart", "--max-num-of-same-error"])
def test_limits(sandbox, limit):
    command = shell("[ $AIMASTER_INSTANCE = worker-1 ] && exit 3; exec sleep 10240")
    job = sandbox.run(f"-n 2 {ASYNC} {limit}=2", command)
    assert job.wait() == 3
    assert job.actions() == ["restart_instance", "restart_instance", "fail_job"]
    assert job.instances("restarts") == {"worker-0": 0, "worker-1": 2}
    assert limit in messages(job)


def test_workers_are_given_up_while_the_rate_is_tolerated(sandbox):
    flags = "--fault-tolerant-policy=Never --max-tolerated-failure-rate=0.25"
    job, pids = start(sandbox, {"worker": 4}, flags)
    os.kill(pids["worker-3"], signal.SIGKILL)
    job.wait_for(job.actions, "the incident")
    sandbox.touch("go")
    assert job.wait() == 0
    assert job.actions() == ["none"]


def test_one_more_than_the_tolerated_rate_fails_the_job(sandbox):
    flags = "--fault-tolerant-policy=Never --max-tolerated-failure-rate=0.25"
    job, pids = start(sandbox, {"worker": 4}, flags)
    os.kill(pids["worker-3"], signal.SIGKILL)
    os.kill(pids["worker-2"], signal.SIGKILL)
    assert job.wait() == 128 + signal.SIGKILL
    assert job.actions() == ["none", "fail_job"]
    assert "--max-tolerated-failure-rate" in messages(job)


def test_a_hung_worker_is_restarted_while_the_others_train(sandbox):
    code = """
        if (NAME, ATTEMPT) == ("worker-1", 0):
            train()
            hang()
        train_until("training.worker-1.1")
    """
    job = sandbox.run(f"-n 2 {ASYNC} {HANGS}", trainer(sandbox, code))
    assert job.wait() == 0
    [incident] = job.incidents
    assert (incident["kind"], incident["action"]) == ("hang", "restart_instance")
    assert incident["culprits"] == ["worker-1"]
    assert job.instances("restarts") == {"worker-0": 0, "worker-1": 1}


def test_a_silent_ps_or_evaluator_is_not_hung(sandbox):
    code = f"""
        train()
        if NAME == "ps-0":
            hang()
        if NAME == "evaluator-0":
            wait("done.worker-0.0")
            sys.exit()
        for _ in ticks({3 * INTERVAL_S}):
            train()
        mark("done")
    """
    roles = "--role ps=1 --role worker=1 --role evaluator=1"
    job = sandbox.run(f"{roles} {ASYNC} {HANGS}", trainer(sandbox, code))
    assert job.wait() == 0
    assert job.incidents == []
