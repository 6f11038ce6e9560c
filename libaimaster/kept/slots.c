#include "kept/slots.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/param.h>
#include <sys/stat.h>
#include <unistd.h>

#define MIB (1024.0 * 1024)

/* Snapshots grow a little, as a log of losses does. This spares them a request each time. */
#define SLACK_SHARE 32
#define SLACK_SIZE (64 * 1024)

/* The job's own use still grows after its first step, as at its first evaluation or save. So the
 * slots may take only this share of the memory that is free. */
#define FREE_SHARE 0.75

struct kept_holding *slots_find(struct kept_slots *slots, uint64_t series, uint32_t rank)
{
    HOLDINGS_EACH (holding, slots, series) {
        if (holding->entry->rank == rank) {
            return holding;
        }
    }
    return NULL;
}

static bool make_memfds(struct kept_holding *holding)
{
    for (size_t k = 0; k < KEPT_SLOTS; k++) {
        int fd = holding->fds[k] = memfd_create("aimaster-state", MFD_CLOEXEC | MFD_ALLOW_SEALING);
        /* A file that shrank would kill whoever has it mapped with SIGBUS. */
        if (fd < 0 || fcntl(fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
            while (k > 0) {
                close(holding->fds[--k]);
            }
            return false;
        }
    }
    return true;
}

struct kept_holding *slots_open(struct kept_slots *slots, uint64_t series, uint32_t rank,
                                uint32_t world_size)
{
    struct kept_holding *holding = slots_find(slots, series, rank);
    if (holding) {
        return holding;
    }
    size_t at = 0;
    while (at < KEPT_ENTRIES && slots->holdings[at].entry) {
        at++;
    }
    errno = ENOSPC;
    if (at == KEPT_ENTRIES || !make_memfds(holding = &slots->holdings[at])) {
        return NULL;
    }
    holding->entry = &slots->index->entries[at];
    *holding->entry = (struct kept_entry){.rank = rank, .world_size = world_size};
    holding->entry->series = series;
    slots->index->entry_count = (uint32_t)MAX(kept_entry_count(slots->index), at + 1);
    return holding;
}

static uint64_t allocated_size(const struct kept_holding *holding)
{
    uint64_t size = 0;
    for (size_t k = 0; k < KEPT_SLOTS; k++) {
        struct stat file;
        size += fstat(holding->fds[k], &file) == 0 ? (uint64_t)file.st_blocks * S_BLKSIZE : 0;
    }
    return size;
}

char *slots_reserve(struct kept_holding *holding, uint64_t size, size_t peers)
{
    uint64_t capacity =
        size <= holding->capacity ? holding->capacity : size + size / SLACK_SHARE + SLACK_SIZE;
    double needed = (double)(KEPT_SLOTS * capacity) * (double)(1 + peers);
    double more = needed - (double)allocated_size(holding);
    struct free_memory memory = proc_free_memory();
    if (more > FREE_SHARE * (double)memory.size) {
        return alloc_printf("%d snapshots of %.0f MiB for each of %zu rank%s need %.0f MiB, but %s "
                            "has only %.0f MiB free, and a quarter of that is left to the job",
                            KEPT_SLOTS, (double)size / MIB, 1 + peers, peers ? "s" : "",
                            needed / MIB, memory.of_cgroup ? "the job's cgroup" : "the node",
                            (double)memory.size / MIB);
    }
    /* This fails with an error, where a rank's first write to a page would get SIGBUS. */
    for (size_t k = 0; k < KEPT_SLOTS; k++) {
        if (fallocate(holding->fds[k], 0, 0, (off_t)capacity) != 0) {
            return alloc_printf("cannot allocate %.0f MiB for a snapshot: %s",
                                (double)capacity / MIB, strerror(errno));
        }
    }
    holding->capacity = capacity;
    return NULL;
}

void slots_release(struct kept_holding *holding, int spared)
{
    for (int k = 0; k < KEPT_SLOTS; k++) {
        if (k != spared) {
            holding->entry->slots[k].mark = 0;
            fallocate(holding->fds[k], FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0,
                      (off_t)KEPT_SIZE_MAX * 2);
        }
    }
}

void slots_remove(struct kept_holding *holding)
{
    slots_release(holding, -1);
    for (size_t k = 0; k < KEPT_SLOTS; k++) {
        close(holding->fds[k]);
    }
    holding->entry->series = 0;
    *holding = (struct kept_holding){0};
}
