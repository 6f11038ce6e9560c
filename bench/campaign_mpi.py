"""The source of a campaign's MPI job, which is compiled for each MPI in turn.

Its arguments are triples of STEP RANK KIND. Hangs begin and end as in campaign_gloo.py.
"""

SOURCE = r"""
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t released;

static void release(int number) { released = number; }

void in_sleep(void) { while (!released) sleep(1); }
void in_spin(void) { while (!released) {} }
void in_sigstop(void) { raise(SIGSTOP); }
void in_read(void) { int ends[2]; if (pipe(ends) == 0) read(ends[0], &(char){0}, 1); }

/* Returns whether to skip the all_reduce. */
static int maybe_hang(char **plan, int step, int rank)
{
    for (; *plan; plan += 3) {
        if (atoi(plan[0]) != step || atoi(plan[1]) != rank) continue;
        char name[32];
        snprintf(name, sizeof name, "hung.%d", step);
        released = 0;
        FILE *mark = fopen(name, "w");
        fprintf(mark, "%d", getpid());
        fclose(mark);
        if (!strcmp(plan[2], "sleep")) in_sleep();
        if (!strcmp(plan[2], "spin")) in_spin();
        if (!strcmp(plan[2], "sigstop")) in_sigstop();
        if (!strcmp(plan[2], "read")) in_read();
        return !strcmp(plan[2], "skip");
    }
    return 0;
}

int main(int argc, char **argv)
{
    int rank, size, other;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = release}, NULL);
    for (int step = 0;; step++) {
        int skip = maybe_hang(argv + 1, step, rank);
        if (step % 2) {
            MPI_Sendrecv(&rank, 1, MPI_INT, (rank + 1) % size, 0, &other, 1, MPI_INT,
                         (rank + size - 1) % size, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        if (!skip) MPI_Allreduce(&rank, &other, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
        MPI_Barrier(MPI_COMM_WORLD);
    }
}
"""
