"""A launcher inside the job does not get to cut a save when one of its ranks fails."""

import signal

import pytest

from e2e.scenario import messages, trainer

# Like torchrun, it looks at its ranks now and then. Its next look is when the test says.
LAUNCHER = """
import subprocess
ranks = [
    subprocess.Popen(sys.argv[1:], env={**os.environ, "RANK": str(rank), "WORLD_SIZE": "2"})
    for rank in (0, 1)
]
ranks[1].wait()
wait("look")
ranks[0].terminate()
sys.exit(ranks[0].wait() and 1)
"""

RANK = """
for _ in ticks(0.6):
    train()
if os.environ["RANK"] == "1":
    wait("saving")
    {failure}
with open("weights", "wb", buffering=0) as file:
    Path("saving").touch()
    for _ in ticks({seconds}):
        file.write(bytes(100))
Path("saved").touch()
hang()
"""


def run(sandbox, flags, failure, seconds, wrapper=()):
    rank = trainer(sandbox, RANK.format(failure=failure, seconds=seconds))
    launcher = [rank[0], "-c", "from worker import *" + LAUNCHER]
    job = sandbox.run(f"--framework=none {flags}", [*wrapper, *launcher, *rank])
    job.wait_for(lambda: "Running" not in job.ranks("state").get(1, "Running"), "rank 1's end")
    sandbox.touch("look")
    assert job.wait() != 0
    return job


@pytest.mark.parametrize("failure", ["crash()", "raise OSError('lost')"])
def test_a_survivor_finishes_its_save(sandbox, failure):
    job = run(sandbox, "--grace-period=1h", failure, seconds=2)
    assert (sandbox.path / "saved").exists()
    assert "incomplete" not in messages(job)


def test_a_save_that_outlasts_the_grace_is_named(sandbox):
    job = run(sandbox, "--grace-period=1", "crash()", seconds=3600)
    assert f"may be incomplete: {sandbox.path}/weights" in messages(job)


def test_a_parent_with_job_control_does_not_see_the_launcher_stop(sandbox):
    wrapper = ["bash", "-c", 'set -m; "$0" "$@"; echo "status $?"; exit 1']
    job = run(sandbox, "", "crash()", seconds=1, wrapper=wrapper)
    assert (sandbox.path / "saved").exists()
    assert "status 1\n" in job.stdout


def test_a_script_whose_ranks_die_of_our_signal_finishes_its_trap(sandbox):
    script = """trap 'sleep 0.5; touch trapped; exit' TERM
        RANK=0 "$0" "$@" & RANK=1 "$0" "$@" & wait"""
    command = ["bash", "-c", script, *trainer(sandbox, "train_until('never')")]
    job = sandbox.run("--framework=none --grace-period=1h", command)
    job.wait_steps(ranks=2)
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert (sandbox.path / "trapped").exists()
