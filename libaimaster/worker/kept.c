/* The calls that keep training state. kept/index.h says how they work with the node's store. */
#include "aimaster.h"

#include "hash.h"
#include "kept/index.h"
#include "local_socket.h"
#include "progress.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

/* The store allocates memory for one rank after another, which for large models takes a while. */
#define ANSWER_TIMEOUT_MS 120000
#define POPULATE_READ 22 /* MADV_POPULATE_READ, which Linux before 5.14 refuses */

struct aimaster_state {
    struct kept_request identity;
    struct kept_index *index;
    struct kept_entry *entry;
    uint64_t generation;
    void *slots[KEPT_SLOTS];
    bool populated[KEPT_SLOTS];
    uint64_t capacity;
    bool reserved;
    int resumed;  /* the slot, or -1 */
    int acquired; /* likewise */
    int error;    /* why nothing is kept any more, or 0 */
};

static void *map(int fd, size_t size)
{
    void *at = size ? mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) : MAP_FAILED;
    if (at == MAP_FAILED) {
        return NULL;
    }
    madvise(at, size, MADV_DONTDUMP);
    return at;
}

static void unmap(struct aimaster_state *state)
{
    for (size_t k = 0; k < KEPT_SLOTS; k++) {
        if (state->slots[k]) {
            munmap(state->slots[k], state->capacity);
        }
        state->slots[k] = NULL;
    }
    if (state->index) {
        munmap(state->index, sizeof *state->index);
    }
    state->index = NULL;
}

/* One call maps all its pages, several times faster than a fault for each. Asked for reading, the
 * kernel maps them 16 at a time, and they are writable all the same. */
static void *populated(struct aimaster_state *state, int slot)
{
    if (!state->populated[slot]) {
        state->populated[slot] = true;
        madvise(state->slots[slot], state->capacity, POPULATE_READ);
    }
    return state->slots[slot];
}

static int adopt(struct aimaster_state *state, const struct kept_reply *reply, const int *fds)
{
    unmap(state);
    state->capacity = reply->capacity;
    state->index = map(fds[0], sizeof *state->index);
    bool mapped = state->index != NULL;
    for (size_t k = 0; k < KEPT_SLOTS; k++) {
        state->slots[k] = map(fds[1 + k], state->capacity);
        state->populated[k] = false;
        mapped &= state->slots[k] || !state->capacity;
    }
    if (!mapped) {
        return -ENOMEM;
    }
    state->entry = &state->index->entries[reply->entry];
    state->generation = state->index->generation;
    state->identity.series = reply->series;
    state->resumed = (int)reply->resumed;
    return 0;
}

static int receive_reply(struct aimaster_state *state, int connection)
{
    struct kept_reply reply;
    int fds[1 + KEPT_SLOTS];
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fds)];
    struct msghdr message = {.msg_iov = &(struct iovec){&reply, sizeof reply},
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct pollfd answer = {connection, POLLIN, 0};
    if (TEMP_FAILURE_RETRY(poll(&answer, 1, ANSWER_TIMEOUT_MS)) <= 0) {
        return -ETIMEDOUT;
    }
    if (recvmsg(connection, &message, MSG_CMSG_CLOEXEC) != sizeof reply) {
        return -ECONNRESET;
    }
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    size_t count = header ? (header->cmsg_len - CMSG_LEN(0)) / sizeof *fds : 0;
    if (count > 0) {
        memcpy(fds, CMSG_DATA(header), count * sizeof *fds);
    }
    int error = reply.error               ? -reply.error
                : count == 1 + KEPT_SLOTS ? adopt(state, &reply, fds)
                                          : -EMFILE;
    for (size_t i = 0; i < count; i++) {
        close(fds[i]);
    }
    return error;
}

static int ask_store(struct aimaster_state *state, enum kept_request_kind kind, size_t size)
{
    const char *socket = secure_getenv("AIMASTER_STATE");
    struct socket_name name = local_socket_name(socket ? socket : "");
    int connection = local_socket_connect(&name, &(pid_t){0});
    if (connection < 0) {
        return connection;
    }
    struct kept_request request = state->identity;
    request.kind = kind;
    request.size = size;
    int error = send(connection, &request, sizeof request, MSG_NOSIGNAL) < 0
                    ? -errno
                    : receive_reply(state, connection);
    close(connection);
    return error;
}

static uint32_t image_id(void)
{
    static _Atomic uint32_t id;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    atomic_compare_exchange_strong(&id, &(uint32_t){0}, (uint32_t)now.tv_nsec + 1);
    return id;
}

static int open_state(struct kept_request identity, struct aimaster_state **out)
{
    struct aimaster_state *state = calloc(1, sizeof *state);
    if (!state) {
        return -ENOMEM;
    }
    state->identity = identity;
    state->acquired = -1;
    int error = ask_store(state, KEPT_OPEN, 0);
    if (error) {
        unmap(state);
        free(state);
    } else {
        *out = state;
    }
    return error;
}

int aimaster_state_open(const char *name, int32_t rank, int32_t world_size,
                        struct aimaster_state **state)
{
    if (state) {
        *state = NULL;
    }
    if (!state || !name || !*name || rank < 0 || rank >= world_size) {
        return -EINVAL;
    }
    const char *socket = secure_getenv("AIMASTER_STATE");
    if (!socket || !*socket) {
        return 0;
    }
    int saved_errno = errno;
    uint64_t series = hash_bytes(HASH_START, name, strlen(name));
    int error = open_state(
        (struct kept_request){.rank = (uint32_t)rank,
                              .world_size = (uint32_t)world_size,
                              .image = image_id(),
                              .series = hash_bytes(series, &world_size, sizeof world_size)},
        state);
    errno = saved_errno;
    return error;
}

int aimaster_state_snapshot(struct aimaster_state *state, struct aimaster_snapshot *snapshot)
{
    if (!state || !snapshot || state->error || state->resumed < 0) {
        return 0;
    }
    int saved_errno = errno;
    const struct kept_slot *slot = &state->entry->slots[state->resumed];
    *snapshot = (struct aimaster_snapshot){.data = populated(state, state->resumed),
                                           .size = slot->size,
                                           .step = kept_step(slot->mark),
                                           .final = kept_is_final(slot->mark)};
    errno = saved_errno;
    return 1;
}

void aimaster_state_resume(struct aimaster_state *state, uint64_t step)
{
    bool kept = state && !state->error && state->resumed >= 0 &&
                kept_step(state->entry->slots[state->resumed].mark) == step;
    progress_start(step, kept);
}

static int acquire(struct aimaster_state *state, size_t size)
{
    /* A closed index is that of a store which has died, or of a job which has ended. */
    if (!state->reserved || size > state->capacity || state->index->closed) {
        int error = ask_store(state, KEPT_RESERVE, size);
        if (error) {
            return error;
        }
        state->reserved = true;
    }
    if (state->entry->refused) {
        return -ENOMEM;
    }
    struct kept_slot *slots = state->entry->slots;
    int oldest = 0;
    for (int k = 1; k < KEPT_SLOTS; k++) {
        oldest = kept_slot_is_older(&slots[k], &slots[oldest]) ? k : oldest;
    }
    slots[oldest].mark = 0;
    slots[oldest].size = size;
    slots[oldest].generation = state->generation;
    state->acquired = oldest;
    state->resumed = -1;
    return 0;
}

void *aimaster_state_acquire(struct aimaster_state *state, size_t size)
{
    if (!state || state->error || size == 0) {
        return NULL;
    }
    int saved_errno = errno;
    state->error = acquire(state, size);
    void *data = state->error ? NULL : populated(state, state->acquired);
    errno = saved_errno;
    return data;
}

int aimaster_state_commit(struct aimaster_state *state, uint64_t step, int final)
{
    if (!state || state->error) {
        return state ? state->error : 0;
    }
    if (state->acquired < 0 || step >= KEPT_STEP_MAX) {
        return -EINVAL;
    }
    /* If the program has gone back to an earlier step, the later ones no longer follow from it. */
    uint64_t mark = kept_mark(step, final);
    struct kept_slot *slots = state->entry->slots;
    for (size_t k = 0; k < KEPT_SLOTS; k++) {
        if (slots[k].generation == state->generation && slots[k].mark >= mark) {
            slots[k].mark = 0;
        }
    }
    slots[state->acquired].mark = mark;
    state->acquired = -1;
    return 0;
}

void aimaster_state_close(struct aimaster_state *state)
{
    if (!state) {
        return;
    }
    int saved_errno = errno;
    if (state->index) {
        state->entry->ended = true;
    }
    unmap(state);
    free(state);
    errno = saved_errno;
}
