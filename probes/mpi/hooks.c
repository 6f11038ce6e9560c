/* MPI's functions. Every argument is an integer or a pointer, so each is taken
 * as a word and passed on untouched.
 *
 * Programs test for a function newer than MPI 3 by looking for its symbol, and
 * would find ours. So such a hook has to work in a library that lacks it. */
#include "library.h"

#include "worker/interpose.h"
#include "worker/progress.h"
#include "worker/rank.h"

#include <dlfcn.h>
#include <stdlib.h>

enum {
    MAX_ARGUMENTS = 12,
    MPI_SUCCESS = 0,
    MPI_ERR_COUNT = 2,
    MPI_ERR_OTHER = 16,
    FEW_REQUESTS = 32
};

/* What a hook knows of its function. Arguments are counted from 1; 0 is none. */
struct mpi_call {
    char kind[16];         /* a pointer would need a relocation in every process */
    unsigned char comm;    /* the communicator; for MPI_Comm_free, a pointer to it */
    unsigned char to;      /* the rank that is sent to */
    unsigned char from;    /* the rank that is received from */
    unsigned char request; /* a pointer to the request, or to `count` of them */
    unsigned char count;
    unsigned char made;     /* a pointer to the new communicator */
    unsigned char sizes[2]; /* the counts that MPI 4's NAME_c widens to 64 bits */
};

typedef int function(word, word, word, word, word, word, word, word, word, word, word, word);

/* A C function ignores arguments beyond its own. */
static int pass(function *next, const word *args)
{
    return next(args[1], args[2], args[3], args[4], args[5], args[6], args[7], args[8], args[9],
                args[10], args[11], args[12]);
}

static int pass_waiting(function *next, const word *args)
{
    struct page *page = collective_begin_wait();
    int error = pass(next, args);
    collective_end_wait(page);
    return error;
}

/* Attaches before the real MPI_Init, because a rank waits in there for the others. */
static int on_init(function *next, const word *args, const struct mpi_call *call)
{
    (void)call;
    rank_attach(-1, -1);
    int error = pass(next, args);
    if (error == MPI_SUCCESS && !mpi_is_counting() && rank_page_if_attached()) {
        mpi_start();
    }
    return error;
}

static int on_finalize(function *next, const word *args, const struct mpi_call *call)
{
    struct page_collective *slot = NULL;
    if (mpi_is_counting()) {
        slot = collective_enter(mpi_world(), call->kind, -1);
        mpi_stop();
        progress_finish();
    }
    int error = pass(next, args);
    if (slot && error == MPI_SUCCESS) {
        collective_leave(slot);
    }
    return error;
}

static size_t enter(const word *args, const struct mpi_call *call, struct page_collective *slots[2])
{
    const struct group *group = mpi_group(mpi_handle(args[call->comm]));
    size_t count = 0;
    if (*call->kind) {
        slots[count++] = collective_enter(group, call->kind, -1);
        return count;
    }
    if (call->to && !mpi_is_proc_null((int)args[call->to])) {
        slots[count++] = collective_enter(group, "send", (int)args[call->to]);
    }
    if (call->from && !mpi_is_proc_null((int)args[call->from])) {
        slots[count++] = collective_enter(group, "recv", (int)args[call->from]);
    }
    return count;
}

static int on_call(function *next, const word *args, const struct mpi_call *call)
{
    if (!mpi_is_counting()) {
        return pass(next, args);
    }
    struct page_collective *slots[2];
    size_t count = call->comm ? enter(args, call, slots) : 0;
    int error = pass_waiting(next, args);
    if (error != MPI_SUCCESS) {
        return error;
    }
    for (size_t i = 0; i < count; i++) {
        if (call->request) {
            collective_post(mpi_handle_at(args[call->request], 0), slots[i]);
        } else {
            collective_leave(slots[i]);
        }
    }
    if (call->made) {
        mpi_group(mpi_handle_at(args[call->made], 0));
    }
    return error;
}

/* Unbinds the handle, which MPI may reuse for another communicator. */
static int on_free(function *next, const word *args, const struct mpi_call *call)
{
    if (mpi_is_counting() && args[call->comm]) {
        group_bind(mpi_handle_at(args[call->comm], 0), NULL);
    }
    return pass(next, args);
}

/* Each function that completes a request sets its handle to null. */
static int on_completion(function *next, const word *args, const struct mpi_call *call)
{
    word requests = args[call->request];
    int count = call->count ? (int)args[call->count] : 1;
    if (!mpi_is_counting() || !requests || count < 1) {
        return pass(next, args);
    }
    word few[FEW_REQUESTS];
    word *before = count <= FEW_REQUESTS ? few : calloc((size_t)count, sizeof *before);
    for (size_t i = 0; before && i < (size_t)count; i++) {
        before[i] = mpi_handle_at(requests, i);
    }
    int error = pass_waiting(next, args);
    for (size_t i = 0; before && i < (size_t)count; i++) {
        if (mpi_handle_at(requests, i) == before[i]) {
            continue;
        }
        if (error == MPI_SUCCESS) {
            collective_complete(before[i]);
        } else {
            collective_forget(before[i]);
        }
    }
    if (before != few) {
        free(before);
    }
    return error;
}

/* For a library that lacks NAME_c: calls NAME, as the host would have done without our hook. It
 * uses dlsym, because a direct call would add a symbol lookup to the start of every process. */
static int pass_narrowed(_Atomic(void *) *narrow, const char *name, const word *args,
                         const struct mpi_call *call)
{
    if (!*narrow) {
        *narrow = dlsym(RTLD_DEFAULT, name); /* ours, unless another preload comes first */
    }
    intptr_t first = (intptr_t)args[call->sizes[0]];
    intptr_t second = (intptr_t)args[call->sizes[1]];
    return first == (int)first && second == (int)second ? pass(*narrow, args) : MPI_ERR_COUNT;
}

/* ARITY_3(word) is three parameters, and ARITY_3() is their names. */
// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a type, or nothing.
#define ARITY_1(type) type a1
#define ARITY_2(type) ARITY_1(type), type a2
#define ARITY_3(type) ARITY_2(type), type a3
#define ARITY_4(type) ARITY_3(type), type a4
#define ARITY_5(type) ARITY_4(type), type a5
#define ARITY_6(type) ARITY_5(type), type a6
#define ARITY_7(type) ARITY_6(type), type a7
#define ARITY_8(type) ARITY_7(type), type a8
#define ARITY_9(type) ARITY_8(type), type a9
#define ARITY_10(type) ARITY_9(type), type a10
#define ARITY_12(type) ARITY_10(type), type a11, type a12
// NOLINTEND(bugprone-macro-parentheses)

#define HOOK(symbol, arity, handler, ...)                                                          \
    INTERPOSE int symbol(ARITY_##arity(word));                                                     \
    int symbol(ARITY_##arity(word))                                                                \
    {                                                                                              \
        static struct interpose_copies copies;                                                     \
        static const struct mpi_call call = {__VA_ARGS__};                                             \
        const word args[1 + MAX_ARGUMENTS] = {0, ARITY_##arity()};                                 \
        void *next = interpose_for_caller(&copies, #symbol, __builtin_return_address(0));          \
        return next ? handler(next, args, &call) : MPI_ERR_OTHER;                                  \
    }

/* Hooks NAME_c too, which mpi4py prefers. */
#define BOTH(symbol, arity, handler, ...)                                                          \
    HOOK(symbol, arity, handler, __VA_ARGS__)                                                      \
    INTERPOSE int symbol##_c(ARITY_##arity(word));                                                 \
    int symbol##_c(ARITY_##arity(word))                                                            \
    {                                                                                              \
        static struct interpose_copies copies;                                                     \
        static _Atomic(void *) narrow;                                                             \
        static const struct mpi_call call = {__VA_ARGS__};                                             \
        const word args[1 + MAX_ARGUMENTS] = {0, ARITY_##arity()};                                 \
        void *caller = __builtin_return_address(0);                                                \
        void *next = narrow ? NULL : interpose_for_caller(&copies, #symbol "_c", caller);          \
        return next ? handler(next, args, &call) : pass_narrowed(&narrow, #symbol, args, &call);   \
    }

HOOK(MPI_Init, 2, on_init, 0)
HOOK(MPI_Init_thread, 4, on_init, 0)
HOOK(MPI_Finalize, 1, on_finalize, .kind = "finalize") /* It ignores its argument. */

BOTH(MPI_Allgather, 7, on_call, .kind = "all_gather", .comm = 7, .sizes = {2, 5})
HOOK(MPI_Allgatherv, 8, on_call, .kind = "all_gather", .comm = 8)
BOTH(MPI_Allreduce, 6, on_call, .kind = "all_reduce", .comm = 6, .sizes = {3})
BOTH(MPI_Alltoall, 7, on_call, .kind = "all_to_all", .comm = 7, .sizes = {2, 5})
HOOK(MPI_Alltoallv, 9, on_call, .kind = "all_to_all", .comm = 9)
HOOK(MPI_Alltoallw, 9, on_call, .kind = "all_to_all", .comm = 9)
HOOK(MPI_Barrier, 1, on_call, .kind = "barrier", .comm = 1)
BOTH(MPI_Bcast, 5, on_call, .kind = "broadcast", .comm = 5, .sizes = {2})
BOTH(MPI_Exscan, 6, on_call, .kind = "scan", .comm = 6, .sizes = {3})
BOTH(MPI_Gather, 8, on_call, .kind = "gather", .comm = 8, .sizes = {2, 5})
HOOK(MPI_Gatherv, 9, on_call, .kind = "gather", .comm = 9)
BOTH(MPI_Reduce, 7, on_call, .kind = "reduce", .comm = 7, .sizes = {3})
HOOK(MPI_Reduce_scatter, 6, on_call, .kind = "reduce_scatter", .comm = 6)
BOTH(MPI_Reduce_scatter_block, 6, on_call, .kind = "reduce_scatter", .comm = 6, .sizes = {3})
BOTH(MPI_Scan, 6, on_call, .kind = "scan", .comm = 6, .sizes = {3})
BOTH(MPI_Scatter, 8, on_call, .kind = "scatter", .comm = 8, .sizes = {2, 5})
HOOK(MPI_Scatterv, 9, on_call, .kind = "scatter", .comm = 9)

BOTH(MPI_Iallgather, 8, on_call, .kind = "all_gather", .comm = 7, .request = 8, .sizes = {2, 5})
HOOK(MPI_Iallgatherv, 9, on_call, .kind = "all_gather", .comm = 8, .request = 9)
BOTH(MPI_Iallreduce, 7, on_call, .kind = "all_reduce", .comm = 6, .request = 7, .sizes = {3})
BOTH(MPI_Ialltoall, 8, on_call, .kind = "all_to_all", .comm = 7, .request = 8, .sizes = {2, 5})
HOOK(MPI_Ialltoallv, 10, on_call, .kind = "all_to_all", .comm = 9, .request = 10)
HOOK(MPI_Ibarrier, 2, on_call, .kind = "barrier", .comm = 1, .request = 2)
BOTH(MPI_Ibcast, 6, on_call, .kind = "broadcast", .comm = 5, .request = 6, .sizes = {2})
BOTH(MPI_Igather, 9, on_call, .kind = "gather", .comm = 8, .request = 9, .sizes = {2, 5})
HOOK(MPI_Igatherv, 10, on_call, .kind = "gather", .comm = 9, .request = 10)
BOTH(MPI_Ireduce, 8, on_call, .kind = "reduce", .comm = 7, .request = 8, .sizes = {3})
HOOK(MPI_Ireduce_scatter, 7, on_call, .kind = "reduce_scatter", .comm = 6, .request = 7)
BOTH(MPI_Ireduce_scatter_block, 7, on_call, .kind = "reduce_scatter", .comm = 6, .request = 7,
     .sizes = {3})
BOTH(MPI_Iscatter, 9, on_call, .kind = "scatter", .comm = 8, .request = 9, .sizes = {2, 5})
HOOK(MPI_Iscatterv, 10, on_call, .kind = "scatter", .comm = 9, .request = 10)

BOTH(MPI_Send, 6, on_call, .to = 4, .comm = 6, .sizes = {2})
BOTH(MPI_Bsend, 6, on_call, .to = 4, .comm = 6, .sizes = {2})
BOTH(MPI_Rsend, 6, on_call, .to = 4, .comm = 6, .sizes = {2})
BOTH(MPI_Ssend, 6, on_call, .to = 4, .comm = 6, .sizes = {2})
BOTH(MPI_Recv, 7, on_call, .from = 4, .comm = 6, .sizes = {2})
HOOK(MPI_Mprobe, 5, on_call, .from = 1, .comm = 3) /* mpi4py's recv waits here */
BOTH(MPI_Sendrecv, 12, on_call, .to = 4, .from = 9, .comm = 11, .sizes = {2, 7})
BOTH(MPI_Sendrecv_replace, 9, on_call, .to = 4, .from = 6, .comm = 8, .sizes = {2})
BOTH(MPI_Isend, 7, on_call, .to = 4, .comm = 6, .request = 7, .sizes = {2})
BOTH(MPI_Ibsend, 7, on_call, .to = 4, .comm = 6, .request = 7, .sizes = {2})
BOTH(MPI_Irsend, 7, on_call, .to = 4, .comm = 6, .request = 7, .sizes = {2})
BOTH(MPI_Issend, 7, on_call, .to = 4, .comm = 6, .request = 7, .sizes = {2})
BOTH(MPI_Irecv, 7, on_call, .from = 4, .comm = 6, .request = 7, .sizes = {2})

HOOK(MPI_Request_free, 1, on_completion, .request = 1)
HOOK(MPI_Test, 3, on_completion, .request = 1)
HOOK(MPI_Testall, 4, on_completion, .request = 2, .count = 1)
HOOK(MPI_Testany, 5, on_completion, .request = 2, .count = 1)
HOOK(MPI_Testsome, 5, on_completion, .request = 2, .count = 1)
HOOK(MPI_Wait, 2, on_completion, .request = 1)
HOOK(MPI_Waitall, 3, on_completion, .request = 2, .count = 1)
HOOK(MPI_Waitany, 4, on_completion, .request = 2, .count = 1)
HOOK(MPI_Waitsome, 5, on_completion, .request = 2, .count = 1)

HOOK(MPI_Cart_create, 6, on_call, .kind = "new_group", .comm = 1, .made = 6)
HOOK(MPI_Cart_sub, 3, on_call, .kind = "new_group", .comm = 1, .made = 3)
HOOK(MPI_Comm_create, 3, on_call, .kind = "new_group", .comm = 1, .made = 3)
HOOK(MPI_Comm_dup, 2, on_call, .kind = "new_group", .comm = 1, .made = 2)
HOOK(MPI_Comm_split, 4, on_call, .kind = "new_group", .comm = 1, .made = 4)
HOOK(MPI_Comm_split_type, 5, on_call, .kind = "new_group", .comm = 1, .made = 5)
HOOK(MPI_Comm_create_group, 4, on_call, .made = 4) /* Only the new members call it. */
HOOK(MPI_Comm_disconnect, 1, on_free, .comm = 1)
HOOK(MPI_Comm_free, 1, on_free, .comm = 1)
// clang-format on
