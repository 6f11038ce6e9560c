#include "library.h"

#include "worker/interpose.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum {
    VERSION_TEXT_SIZE = 8192, /* MPI_MAX_LIBRARY_VERSION_STRING, where it is largest */
    MPICH_COMM_WORLD = 0x44000000,
    MPICH_COMM_NULL = 0x04000000,
    MPICH_PROC_NULL = -1,
    OPEN_MPI_PROC_NULL = -2,
};

/* Written before `counting` is set. We call the PMPI_ names, so that other tools do not see our
 * calls. */
static struct {
    bool has_int_handles;
    word world;
    word null;
    int (*comm_size)(word, int *);
    int (*comm_test_inter)(word, int *);
    int (*comm_group)(word, word *);
    int (*group_free)(word *);
    int (*translate_ranks)(word, int, const int *, word, int *);
} mpi;

static _Atomic bool counting;

/* How MPI_Get_library_version starts, in the libraries with MPICH's handles. */
static bool is_mpich(const char *version)
{
    static const char *const names[] = {"MPICH", "MVAPICH", "Intel(R) MPI"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        if (strncmp(version, names[i], strlen(names[i])) == 0) {
            return true;
        }
    }
    return false;
}

/* With a copy relocation, the variable that the library uses is the one in the program. */
static word find_variable(const char *name)
{
    void *address = dlsym(RTLD_DEFAULT, name);
    return (word)(address ? address : interpose_find(name));
}

static bool identify(void)
{
    int (*get_version)(char *, int *) = interpose_find("PMPI_Get_library_version");
    char version[VERSION_TEXT_SIZE] = "";
    int size;
    Dl_info file;
    /* libmpi_abi reports its vendor's name, but has the handles of the MPI 5 standard. */
    if (!get_version || get_version(version, &size) != 0 || !dladdr((void *)get_version, &file) ||
        strstr(file.dli_fname, "libmpi_abi")) {
        return false;
    }
    mpi.has_int_handles = is_mpich(version);
    if (mpi.has_int_handles) {
        mpi.world = MPICH_COMM_WORLD;
        mpi.null = MPICH_COMM_NULL;
    } else {
        mpi.world = find_variable("ompi_mpi_comm_world");
        mpi.null = find_variable("ompi_mpi_comm_null");
    }
    return mpi.world && mpi.null;
}

/* The MPI_Init that was called may be a stub's, as in a serial build of MUMPS. */
static bool is_running(void)
{
    int (*initialized)(int *) = interpose_find("PMPI_Initialized");
    int (*finalized)(int *) = interpose_find("PMPI_Finalized");
    int has_begun = 0;
    int has_ended = 1;
    return initialized && finalized && initialized(&has_begun) == 0 && finalized(&has_ended) == 0 &&
           has_begun && !has_ended;
}

void mpi_start(void)
{
    if (!is_running()) {
        return;
    }
    mpi.comm_size = interpose_find("PMPI_Comm_size");
    mpi.comm_test_inter = interpose_find("PMPI_Comm_test_inter");
    mpi.comm_group = interpose_find("PMPI_Comm_group");
    mpi.group_free = interpose_find("PMPI_Group_free");
    mpi.translate_ranks = interpose_find("PMPI_Group_translate_ranks");
    int size;
    if (mpi.comm_size && mpi.comm_test_inter && mpi.comm_group && mpi.group_free &&
        mpi.translate_ranks && identify() && mpi.comm_size(mpi.world, &size) == 0) {
        group_bind(mpi.world, group_join("", size, NULL));
        counting = true;
    }
}

void mpi_stop(void)
{
    counting = false;
}

bool mpi_is_counting(void)
{
    return counting;
}

word mpi_handle(word argument)
{
    return mpi.has_int_handles ? (uint32_t)argument : argument;
}

word mpi_handle_at(word array, size_t index)
{
    const void *items = (const void *)array; // NOLINT(performance-no-int-to-ptr): it came as one.
    return mpi.has_int_handles ? ((const uint32_t *)items)[index] : ((const word *)items)[index];
}

bool mpi_is_proc_null(int rank)
{
    return rank == (mpi.has_int_handles ? MPICH_PROC_NULL : OPEN_MPI_PROC_NULL);
}

const struct group *mpi_world(void)
{
    return group_of(mpi.world);
}

static bool translate_to_world(word communicator, int size, const int *members, int *ranks)
{
    word group = 0;
    word world = 0;
    if (mpi.comm_group(communicator, &group) != 0) {
        return false;
    }
    bool done = false;
    if (mpi.comm_group(mpi.world, &world) == 0) {
        done = mpi.translate_ranks(mpi_handle_at((word)&group, 0), size, members,
                                   mpi_handle_at((word)&world, 0), ranks) == 0;
        mpi.group_free(&world);
    }
    mpi.group_free(&group);
    return done;
}

static const struct group *join(word communicator, int size)
{
    int *members = calloc(2 * (size_t)size, sizeof *members);
    if (!members) {
        return NULL;
    }
    int *ranks = members + size;
    for (int i = 0; i < size; i++) {
        members[i] = i;
    }
    const struct group *group = NULL;
    int world_size;
    if (translate_to_world(communicator, size, members, ranks) &&
        mpi.comm_size(mpi.world, &world_size) == 0) {
        bool is_world =
            size == world_size && memcmp(members, ranks, (size_t)size * sizeof *ranks) == 0;
        group = group_join("", size, is_world ? NULL : ranks);
    }
    free(members);
    return group;
}

const struct group *mpi_group(word communicator)
{
    const struct group *group = group_of(communicator);
    int is_inter;
    int size;
    if (group || communicator == mpi.null || !communicator ||
        mpi.comm_test_inter(communicator, &is_inter) != 0 || is_inter ||
        mpi.comm_size(communicator, &size) != 0 || size < 2) {
        return group;
    }
    group = join(communicator, size);
    group_bind(communicator, group);
    return group;
}
