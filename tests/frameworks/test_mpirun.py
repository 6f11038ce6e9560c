"""mpirun as the command, with Open MPI and with MPICH."""

import os
import signal

import pytest

from e2e.scenario import trainer
from harness import alive

pytestmark = pytest.mark.mpi

LAUNCHERS = {
    "openmpi": "mpirun.openmpi --allow-run-as-root --oversubscribe --mca btl self,vader",
    "mpich": "mpirun.mpich",
}
RULES = "--enable-job-restart --enable-job-hang-detection --job-hang-interval=5"
RULES += " --job-startup-timeout=1h"

PROGRAM = r"""
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Allreduce(&(int){rank + 1}, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0) {
        printf("sum %d\n", sum);
    }
    return MPI_Finalize();
}
"""


def wait_ranks(job, earlier=()):
    """Returns the pids of three ranks, once all have taken the place of `earlier` and stepped."""

    def pids():
        ranks = job.report.get("ranks", [])
        fresh = {r["rank"]: r["pid"] for r in ranks if r["step"] and r["pid"] not in earlier}
        return len(fresh) == 3 and fresh

    return job.wait_for(pids, "three ranks")


@pytest.mark.parametrize("flavour", LAUNCHERS)
def test_ranks_attach_and_the_job_survives_a_crash_and_a_hang(sandbox, flavour):
    command = [*LAUNCHERS[flavour].split(), "-n", 3, *trainer(sandbox, "train_until('go')")]
    job = sandbox.run(RULES, command)
    first = wait_ranks(job)
    assert job.ranks("instance") == dict.fromkeys(range(3), "worker-0")
    os.kill(first[1], signal.SIGKILL)

    second = wait_ranks(job, first.values())
    for pid in second.values():
        os.kill(pid, signal.SIGSTOP)

    wait_ranks(job, second.values())
    assert not any(map(alive, [*first.values(), *second.values()]))
    sandbox.touch("go")
    assert job.wait() == 0
    assert [incident["kind"] for incident in job.incidents] == ["failure", "hang"]
    assert job.actions() == ["restart_job", "restart_job"]
    assert sandbox.processes() == []


@pytest.mark.parametrize("flavour", LAUNCHERS)
def test_an_unmodified_mpi_program_attaches(sandbox, flavour):
    (sandbox.path / "sum.c").write_text(PROGRAM)
    assert sandbox.spawn(f"mpicc.{flavour} sum.c -o sum").wait() == 0
    job = sandbox.run("", f"{LAUNCHERS[flavour]} -n 2 ./sum")
    assert job.wait() == 0
    assert job.log() == "sum 3\n"
    assert job.ranks("instance") == {0: "worker-0", 1: "worker-0"}
