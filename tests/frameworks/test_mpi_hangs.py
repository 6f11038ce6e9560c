"""An unmodified MPI program hangs under mpirun, with Open MPI and with MPICH."""

import pytest

from frameworks.hangs import assert_blames, recovered
from frameworks.test_mpirun import LAUNCHERS

pytestmark = pytest.mark.mpi

# The program counts no steps, so its start has the same allowance as the rest.
RULES = "--enable-job-restart --enable-job-hang-detection --job-hang-interval=5"

PROGRAM = r"""
#include <mpi.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

void read_input(void)
{
    pause();
}

int main(int argc, char **argv)
{
    int rank, sum;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int step = 0; step < 5; step++) {
        int faulty = rank == 1 && step == 3 && mkdir("hung", 0700) == 0;
        if (faulty && strcmp(argv[1], "stuck") == 0) {
            read_input();
        }
        if (!faulty) {
            MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        }
        MPI_Barrier(MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
"""


@pytest.mark.parametrize("flavour", LAUNCHERS)
@pytest.mark.parametrize(
    ("fault", "category", "function", "words"),
    [
        ("stuck", "stuck_rank", "read_input", "has not entered all_reduce #4"),
        ("skip", "collective_mismatch", "main", "is in barrier #4"),
    ],
    ids=["a stuck rank", "a skipped collective"],
)
def test_the_culprit_is_named(sandbox, flavour, fault, category, function, words):
    (sandbox.path / "solver.c").write_text(PROGRAM)
    assert sandbox.spawn(f"mpicc.{flavour} solver.c -o solver").wait() == 0
    incident = recovered(sandbox.run(RULES, f"{LAUNCHERS[flavour]} -n 3 ./solver {fault}"))
    assert_blames(incident, 1, category, f"{function} in solver", "worker-0")
    assert words in incident["summary"]
    assert "ranks 0, 2 are in all_reduce #4" in incident["details"]
