"""Preload only on two nodes, whose agents are cut off, killed, or left with no coordinator."""

import os
import signal

import pytest

from e2e.scenario import ASYNC, RETRY, trainer
from harness import command_line, free_address, preload, wait_for

pytestmark = pytest.mark.slow

# Each spelling of the coordinator's address has an agent of its own.
HOSTS = ["127.0.0.1", "localhost"]


def spelling(address, rank):
    return f"{HOSTS[rank]}:{address.split(':')[1]}"


def launch(sandbox, address, attempt=0):
    command = trainer(sandbox, "train_until('go')")
    variables = {"WORLD_SIZE": 2, "TEST_ATTEMPT": attempt}
    ranks = [
        sandbox.spawn(command, {**preload(spelling(address, rank)), "RANK": rank, **variables})
        for rank in (0, 1)
    ]
    for rank in (0, 1):
        mark = sandbox.path / f"training.worker-{rank}.{attempt}"
        ranks[rank].wait_for(mark.exists, "its first step")
    return ranks


def agent(sandbox, address, rank):
    line = ["agent", spelling(address, rank)]
    return wait_for(lambda: [p for p in sandbox.processes() if command_line(p)[1:] == line], line)[
        0
    ]


@pytest.mark.parametrize("first_heard", [0, 1])
def test_faults_that_a_launcher_mended_in_an_outage_count_once_each(sandbox, first_heard):
    flags = f"{RETRY} --max-num-of-job-restart=9"
    job = sandbox.coordinator(flags, listen=free_address())
    address = job.address
    ranks = launch(sandbox, address)
    job.wait_steps(ranks=2, step=30)
    job.signal(signal.SIGKILL)
    job.wait()
    for attempt in (1, 2):
        for rank in reversed(ranks):
            rank.signal(signal.SIGKILL)
            rank.wait()
        ranks = launch(sandbox, address, attempt)
        sandbox.spawn("sleep 1.5").wait()  # an agent dates what it sees, so it must have seen it
    late = agent(sandbox, address, 1 - first_heard)
    os.kill(late, signal.SIGSTOP)
    job = sandbox.coordinator(flags, listen=address)
    job.wait_for(lambda: len(job.incidents) == 2, "the first node's story")
    os.kill(late, signal.SIGCONT)
    job.wait_for(lambda: job.report["status"] == "Running", "the second node's story")
    sandbox.touch("go")
    assert ([rank.wait() for rank in ranks], job.wait()) == ([0, 0], 0)
    assert job.actions() == ["restart_job"] * 2


def test_sigterm_to_an_agent_costs_its_ranks_nothing(sandbox):
    job = sandbox.coordinator(RETRY)
    ranks = launch(sandbox, job.address)
    job.wait_steps(ranks=2)
    os.kill(agent(sandbox, job.address, 1), signal.SIGTERM)
    job.wait_more_steps(ranks=2, count=100)
    sandbox.touch("go")
    assert ([rank.wait() for rank in ranks], job.wait(), job.incidents) == ([0, 0], 0, [])


def lose_second_node(sandbox, flags):
    job = sandbox.coordinator(f"--node-timeout=4 {flags}")
    ranks = launch(sandbox, job.address)
    job.wait_steps(ranks=2)
    paused = agent(sandbox, job.address, 1)
    os.kill(paused, signal.SIGSTOP)
    job.wait_for(lambda: job.incidents, "the node's loss")
    return job, ranks, lambda: os.kill(paused, signal.SIGCONT)


@pytest.mark.parametrize("ended_meanwhile", [False, True])
def test_with_job_restart_off_a_node_that_comes_back_is_taken_back(sandbox, ended_meanwhile):
    job, ranks, resume = lose_second_node(sandbox, "")
    if not ended_meanwhile:
        resume()
        job.wait_for(lambda: job.report["status"] == "Running", "its return")
    sandbox.touch("go")
    assert [rank.wait() for rank in ranks] == [0, 0]
    if ended_meanwhile:
        resume()
    assert (job.wait(), job.actions(), job.report["job_restarts"]) == (0, ["none"], 0)


def test_an_async_worker_that_comes_back_is_ended_for_its_launcher_to_start_again(sandbox):
    job, ranks, resume = lose_second_node(sandbox, ASYNC)
    resume()
    assert ranks[1].wait() == -signal.SIGKILL
    assert ranks[0].running and job.actions() == ["restart_instance"]
