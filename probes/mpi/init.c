/* Attaches on entering MPI_Init, where a rank waits for all the others. */
#include "worker/interpose.h"
#include "worker/rank.h"

enum { MPI_ERR_OTHER = 16 };
INTERPOSE int MPI_Init(int *argc, char ***argv);
INTERPOSE int MPI_Init_thread(int *argc, char ***argv, int required, int *provided);

int MPI_Init(int *argc, char ***argv)
{
    __typeof__(MPI_Init) *next = interpose_find("MPI_Init");
    if (!next) {
        return MPI_ERR_OTHER;
    }
    rank_attach(-1, -1);
    return next(argc, argv);
}

int MPI_Init_thread(int *argc, char ***argv, int required, int *provided)
{
    __typeof__(MPI_Init_thread) *next = interpose_find("MPI_Init_thread");
    if (!next) {
        return MPI_ERR_OTHER;
    }
    rank_attach(-1, -1);
    return next(argc, argv, required, provided);
}
