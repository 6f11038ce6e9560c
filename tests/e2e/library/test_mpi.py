"""Collective counts in real Open MPI and MPICH jobs."""

import sys

import pytest

from e2e.library.mock_agent import counters, output_of

pytestmark = pytest.mark.mpi

LAUNCHERS = {
    "openmpi": "mpirun.openmpi --allow-run-as-root --oversubscribe --mca btl self,vader",
    "mpich": "mpirun.mpich",
}

# It is compiled by each library's own mpicc. Every hooked function of MPI 3 is called.
PROGRAM = r"""
#include <assert.h>
#include <mpi.h>
#include <unistd.h>
#define W MPI_COMM_WORLD
#define I MPI_INT
#define NO MPI_STATUS_IGNORE
static int rank, in[4] = {1, 1, 1, 1}, out[4], ones[4] = {1, 1, 1, 1}, at[4] = {0, 1, 2, 3};
static MPI_Request r[40];
static MPI_Status statuses[40];

/* Blocking, then not. */
#define BOTH(name, iname, ...) MPI_##name(__VA_ARGS__); MPI_##iname(__VA_ARGS__, r); MPI_Wait(r, NO)

static void collectives(void)
{
    BOTH(Allreduce, Iallreduce, in, out, 1, I, MPI_SUM, W);
    assert(out[0] == 4);
    BOTH(Allgather, Iallgather, in, 1, I, out, 1, I, W);
    BOTH(Allgatherv, Iallgatherv, in, 1, I, out, ones, at, I, W);
    BOTH(Alltoall, Ialltoall, in, 1, I, out, 1, I, W);
    BOTH(Alltoallv, Ialltoallv, in, ones, at, I, out, ones, at, I, W);
    BOTH(Barrier, Ibarrier, W);
    BOTH(Bcast, Ibcast, in, 1, I, 0, W);
    BOTH(Gather, Igather, in, 1, I, out, 1, I, 0, W);
    BOTH(Gatherv, Igatherv, in, 1, I, out, ones, at, I, 0, W);
    BOTH(Reduce, Ireduce, in, out, 1, I, MPI_SUM, 0, W);
    BOTH(Reduce_scatter, Ireduce_scatter, in, out, ones, I, MPI_SUM, W);
    BOTH(Reduce_scatter_block, Ireduce_scatter_block, in, out, 1, I, MPI_SUM, W);
    BOTH(Scatter, Iscatter, in, 1, I, out, 1, I, 0, W);
    BOTH(Scatterv, Iscatterv, in, ones, at, I, out, 1, I, 0, W);
    MPI_Datatype types[4] = {I, I, I, I};
    int bytes[4] = {0, 4, 8, 12};
    MPI_Alltoallw(in, ones, bytes, types, out, ones, bytes, types, W);
    MPI_Exscan(in, out, 1, I, MPI_SUM, W);
    MPI_Scan(in, out, 1, I, MPI_SUM, W);
    assert(out[0] == rank + 1);
}

/* Each rank sends 49 messages to the next, and receives the last from anyone. */
static void ring(void)
{
    int to = (rank + 1) % 4, from = (rank + 3) % 4, done, index, many[20];
    static char space[4096];
    MPI_Buffer_attach(space, sizeof space);
    MPI_Sendrecv(&rank, 1, I, to, 0, out, 1, I, from, 0, W, statuses);
    assert(out[0] == from && statuses[0].MPI_SOURCE == from);
    MPI_Sendrecv_replace(out, 1, I, to, 0, from, 0, W, NO);
    MPI_Sendrecv(in, 1, I, MPI_PROC_NULL, 0, out, 1, I, MPI_PROC_NULL, 0, W, NO);
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 20; i++) {
            MPI_Irecv(many + i, 1, I, from, 0, W, r + i);
        }
        PMPI_Barrier(W);
        for (int i = 0; i < 20; i++) {
            __typeof__(MPI_Isend) *sends[] = {MPI_Isend, MPI_Ibsend, MPI_Irsend, MPI_Issend};
            sends[i % 4](in, 1, I, to, 0, W, r + 20 + i);
        }
        MPI_Request_free(r + 20);
        MPI_Waitall(40, r, statuses);
    }
#define POST MPI_Irecv(out, 1, I, from, 0, W, r); PMPI_Barrier(W)
    POST; MPI_Send(in, 1, I, to, 0, W); do MPI_Test(r, &done, NO); while (!done);
    POST; MPI_Ssend(in, 1, I, to, 0, W); do MPI_Testall(1, r, &done, statuses); while (!done);
    POST; MPI_Rsend(in, 1, I, to, 0, W); do MPI_Testany(1, r, &index, &done, NO); while (!done);
    POST; MPI_Send(in, 1, I, to, 0, W); do MPI_Testsome(1, r, &done, many, statuses); while (!done);
    POST; MPI_Send(in, 1, I, to, 0, W); MPI_Waitsome(1, r, &done, &index, statuses);
    MPI_Message message;
    MPI_Isend(in, 1, I, to, 0, W, r);
    MPI_Mprobe(from, 0, W, &message, NO);
    MPI_Mrecv(out, 1, I, &message, NO);
    MPI_Waitany(1, r, &index, NO);
    MPI_Bsend(in, 1, I, to, 0, W);
    MPI_Recv(out, 1, I, MPI_ANY_SOURCE, 0, W, NO);
}

/* Looked for as mpi4py does. MPICH 4 has them; Open MPI 4 does not, and gets the plain ones. */
#if MPI_VERSION < 4
int MPI_Allreduce_c(const void *, void *, MPI_Count, MPI_Datatype, MPI_Op, MPI_Comm);
#endif
#pragma weak MPI_Allreduce_c
static void large_counts(void)
{
    assert(MPI_Allreduce_c(in, out, 2, I, MPI_SUM, W) == MPI_SUCCESS && out[1] == 4);
    assert(MPI_VERSION >= 4 || MPI_Allreduce_c(in, out, 1LL << 32, I, MPI_SUM, W) == MPI_ERR_COUNT);
}

static void groups(void)
{
    MPI_Comm comm, other;
    MPI_Comm_split(W, rank % 2, rank, &comm);
    MPI_Sendrecv_replace(out, 1, I, rank < 2, 0, rank < 2, 0, comm, NO);
    MPI_Comm_free(&comm);
    MPI_Comm_split(W, rank == 3 ? MPI_UNDEFINED : 0, rank, &comm); /* The handle is used again. */
    if (rank != 3) {
        MPI_Barrier(comm);
    }
    MPI_Group world;
    MPI_Comm_group(W, &world);
    MPI_Comm_create(W, world, &comm);
    MPI_Comm_create_group(W, world, 0, &comm);
    MPI_Comm_split_type(W, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &comm);
    MPI_Cart_create(W, 1, (int[]){4}, ones, 0, &comm);
    MPI_Cart_sub(comm, ones, &other);
    MPI_Comm_dup(W, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    assert(MPI_Bcast(in, 1, I, 99, comm) != MPI_SUCCESS);
    MPI_Comm_disconnect(&comm);
    MPI_Barrier(MPI_COMM_SELF);
}

int main(void)
{
    int level;
    if (access("hang", F_OK) == 0) {
        MPI_Init(NULL, NULL);
        MPI_Comm_rank(W, &rank);
        return rank == 0 ? pause() : rank == 1 ? MPI_Barrier(W) : MPI_Finalize();
    }
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(W, &rank);
    collectives();
    large_counts();
    ring();
    groups();
    return MPI_Finalize();
}
"""


@pytest.fixture(params=LAUNCHERS)
def start(request, agent, sandbox):
    """Starts the job, as a program or, as mpi4py has it, in a library opened with RTLD_LOCAL."""

    def start_job(ranks, loaded_locally=False):
        source, built = sandbox.path / "job.c", sandbox.path / "job"
        source.write_text(PROGRAM)
        flags = ["-shared", "-fPIC"] if loaded_locally else []
        output_of(f"mpicc.{request.param}", *flags, source, "-o", built)
        loader = [sys.executable, "-c", f"import ctypes; exit(ctypes.CDLL('{built}').main())"]
        launcher = [*LAUNCHERS[request.param].split(), "-n", ranks]
        return agent.spawn(launcher + (loader if loaded_locally else [built]))

    return start_job


@pytest.mark.parametrize("loaded_locally", [False, True])
def test_every_call_is_counted_in_its_group(agent, start, loaded_locally):
    job = start(4, loaded_locally)
    # A page still in the socket holds its rank's standard error open, and mpirun waits for that.
    job.wait_for(lambda: agent.pages() and not job.running, "the end")
    assert job.wait() == 0
    pages = {}
    for page in agent.pages():
        (to,) = [slot[3] for slot in page.collectives if slot[:3] == [0, 4, "send"]]
        pages[(to - 1) % 4] = page
    assert len(agent.pages()) == 4 and sorted(pages) == [0, 1, 2, 3]
    even, trio = [slot[0] for slot in pages[0].collectives if slot[0] and slot[2] == ""]
    odd = next(slot[0] for slot in pages[1].collectives if slot[0])
    assert len({even, odd, trio}) == 3

    calls = {"": 0, "all_reduce": 3, "all_to_all": 5, "new_group": 7, "finalize": 1}
    calls |= dict.fromkeys(["barrier", "reduce", "scan"], 2)
    calls |= dict.fromkeys(["all_gather", "gather", "reduce_scatter", "scatter"], 4)
    for rank, page in pages.items():
        half = odd if rank % 2 else even
        expected = {(0, 4, kind, -1): (count, count) for kind, count in calls.items()} | {
            (0, 4, "broadcast", -1): (3, 2),
            (0, 4, "send", (rank + 1) % 4): (49, 49),
            (0, 4, "recv", (rank + 3) % 4): (48, 48),
            (0, 4, "recv", -1): (1, 1),
            (half, 2, "", -1): (0, 0),
            (half, 2, "send", rank ^ 2): (1, 1),
            (half, 2, "recv", rank ^ 2): (1, 1),
        }
        if rank != 3:
            expected |= {(trio, 3, "", -1): (0, 0), (trio, 3, "barrier", -1): (1, 1)}
        assert counters(page.collectives) == expected
        assert page.collective_ns > 0 and page.finished and page.exited


def test_a_hang_shows_who_waits_and_who_never_came(agent, sandbox, start):
    sandbox.touch("hang")
    member = [0, 3, "", -1, 0, 0]
    expected = [
        [member],
        [member, [0, 3, "barrier", -1, 1, 0]],
        [member, [0, 3, "finalize", -1, 1, 0]],
    ]
    start(3).wait_for(lambda: sorted(p.collectives for p in agent.pages()) == expected, "the hang")
