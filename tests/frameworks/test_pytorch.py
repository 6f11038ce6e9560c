"""The unmodified DDP example, killed and hung under each way of running it."""

import os
import re
import signal

import pytest

from harness import SOURCE_DIR, Sandbox, alive, preload, read

pytestmark = pytest.mark.pytorch

EXAMPLE = [SOURCE_DIR / "examples/pytorch_ddp.py", "checkpoint", "--steps", 200]
STEPS = EXAMPLE[-1]
# Long enough for a loaded machine to tear an interpreter down in silence.
RULES = "--enable-job-restart --enable-job-hang-detection --job-hang-interval=10"
RULES += " --job-startup-timeout=1h"
# With a shared store, torchrun's restarted ranks often find their predecessors' addresses.
RESTARTABLE = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}


def torchrun(pytorch, max_restarts=0):
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2"]
    return [pytorch, "-m", "torch.distributed.run", *options, f"--max-restarts={max_restarts}"]


def weights(output):
    return re.search(r"final weights (\w{64})", output)[1]


def signal_rank(process, start, rank, number):
    """Signals a rank once the script's `start`th start (from 0) has saved a checkpoint."""

    def pid():
        since_start = re.split(r"rank 0 pid", process.stdout)[start + 1 :]
        pids = re.findall(rf"rank {rank} pid (\d+)", process.stdout)[start:]
        return since_start and " loss " in since_start[0] and pids and int(pids[0])

    victim = process.wait_for(pid, "a checkpoint")
    assert len(read(f"/proc/{victim}/task/{victim}/children").split()) >= 2, "no loader workers"
    os.kill(victim, number)
    return victim


def assert_resumed(output, starts):
    steps = [int(step) for step in re.findall(r"rank 0 pid \d+ starts at step (\d+)", output)]
    assert len(steps) == starts
    assert steps == sorted(set(steps))
    return steps[-1]


def story(job):
    return [(incident["kind"], incident["action"]) for incident in job.incidents]


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory, pytorch):
    """The final weights under plain torchrun, with nothing of ours."""
    sandbox = Sandbox(tmp_path_factory.mktemp("undisturbed"))
    try:
        run = sandbox.spawn([*torchrun(pytorch), *EXAMPLE])
        assert run.wait() == 0
        return weights(run.stdout)
    finally:
        sandbox.close()


def test_killed_once_and_hung_once_with_identical_weights(sandbox, pytorch, undisturbed):
    job = sandbox.run(f"-n 2 {RULES}", [pytorch, *EXAMPLE])
    signal_rank(job, 0, 1, signal.SIGKILL)
    signal_rank(job, 1, 1, signal.SIGSTOP)
    assert job.wait() == 0
    assert story(job) == [("failure", "restart_job"), ("hang", "restart_job")]
    assert job.incidents[0]["culprits"] == ["worker-1"]
    assert weights(job.stdout) == undisturbed
    # The probe counts the steps of the last attempt, and no loader worker is a rank.
    counted = STEPS - assert_resumed(job.stdout, starts=3)
    assert [rank["step"] for rank in job.report["ranks"]] == [counted, counted]
    assert sandbox.processes() == []


def test_hung_once_under_preload_only(sandbox, pytorch, undisturbed):
    job = sandbox.coordinator(RULES)
    launcher = sandbox.spawn(
        [*torchrun(pytorch, max_restarts=2), *EXAMPLE], {**preload(job.address), **RESTARTABLE}
    )
    signal_rank(launcher, 0, 1, signal.SIGSTOP)
    job.wait_steps(ranks=2)
    assert (launcher.wait(), job.wait()) == (0, 0)
    assert story(job) == [("hang", "restart_job")]
    assert job.report["job_restarts"] == 1
    assert weights(launcher.stdout) == undisturbed
    counted = STEPS - assert_resumed(launcher.stdout, starts=2)
    assert job.ranks("step") == {0: counted, 1: counted}
    sandbox.wait_until_empty()


def test_torchrun_as_the_command_restarts_its_own_ranks_and_we_end_its_hang(
    sandbox, pytorch, undisturbed
):
    # torchrun's own restart is a silence like any start, which the startup timeout must cover.
    job = sandbox.run(RULES, [*torchrun(pytorch, max_restarts=1), *EXAMPLE], RESTARTABLE)
    signal_rank(job, 0, 1, signal.SIGKILL)
    stopped = signal_rank(job, 1, 1, signal.SIGSTOP)
    assert job.wait() == 0
    assert [entry for entry in story(job) if entry[1] != "none"] == [("hang", "restart_job")]
    assert job.ranks("instance") == {0: "worker-0", 1: "worker-0"}
    assert weights(job.stdout) == undisturbed
    assert not alive(stopped)
    assert sandbox.processes() == []


BUG_IN_RANK_1 = """
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    for step in range(100):
        dist.all_reduce(torch.ones(1))
        if step == 5 and dist.get_rank() == 1:
            {}["learning_rate"]
"""


@pytest.mark.parametrize("way", ["supervised", "torchrun", "preload only"])
def test_a_users_bug_is_not_retried_and_its_victim_is_not_blamed(sandbox, pytorch, way):
    python, script = sandbox.script(BUG_IN_RANK_1, pytorch)
    if way == "supervised":
        job = sandbox.run("-n 2 --enable-job-restart", [python, script])
    elif way == "torchrun":
        job = sandbox.run("--enable-job-restart", [*torchrun(python), script])
    else:
        job = sandbox.coordinator("--enable-job-restart")
        assert sandbox.spawn([*torchrun(python), script], preload(job.address)).wait() == 1
    assert job.wait() in (1, 128 + signal.SIGABRT)  # gloo's threads may abort a Python that ends
    [incident] = job.incidents
    assert (incident["verdict"], incident["action"]) == ("fatal", "fail_job")
    assert incident["culprit_ranks"] == [1]
    assert "KeyError" in incident["summary"]
    sandbox.wait_until_empty()
