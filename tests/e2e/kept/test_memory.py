"""Slots that do not fit."""

import re

import pytest

from e2e.kept.rig import keeper
from e2e.scenario import messages, shell
from frameworks.test_oom_kill import cgroup  # noqa: F401
from harness import AIMASTER, Job

TOO_LARGE = """
    state = State()
    barrier("opened")
    assert aim.aimaster_state_acquire(state.handle, {size}) is None
    assert aim.aimaster_state_commit(state.handle, 1, 0) == -12
    assert not state.train(3)
    wait("go")
"""


def test_more_than_the_node_has_is_refused_with_the_numbers(sandbox):
    job = sandbox.run("-n 2 --keep-state", keeper(sandbox, TOO_LARGE.format(size=1 << 45)))
    job.wait_output("the training state is not kept")
    sandbox.touch("go")
    assert job.wait() == 0
    [(size, ranks)] = re.findall(r"3 snapshots of (\d+) MiB for each of (\d+) ranks", messages(job))
    assert (int(size), int(ranks)) == (1 << 25, 2)


@pytest.mark.root
def test_more_than_the_cgroup_has_does_not_get_the_job_killed(sandbox, cgroup):  # noqa: F811
    command = [*shell('echo $$ > "$0/cgroup.procs" && exec "$@"'), cgroup, AIMASTER, "run"]
    command += ["--run-dir=run", "-n", 2, "--keep-state"]
    script = keeper(sandbox, TOO_LARGE.format(size=20 << 20))
    job = Job(sandbox, [*command, "--", *script], sandbox.path / "run")
    job.wait_output("need 124 MiB, but the job's cgroup has only")
    sandbox.touch("go")
    assert (job.wait(), job.incidents) == (0, [])
