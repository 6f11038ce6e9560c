/* Versions of kept training state, and the choice of the one to resume from. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define KEPT_SLOTS 3       /* of each rank: see kept/index.h */
#define KEPT_SERIES_MAX 64 /* on one node */
#define KEPT_VERSIONS_MAX (2 * KEPT_SLOTS * KEPT_SERIES_MAX)

/* The snapshots that the ranks of one training run, called a series, took at the same step. */
struct kept_version {
    uint64_t series;
    uint64_t generation; /* grows at each start of the job. Snapshots of two are never mixed */
    uint64_t mark;       /* see kept_mark */
    uint32_t world_size; /* of the series */
    uint32_t ranks;      /* how many of them have this version */
};

struct kept_versions {
    struct kept_version *items;
    size_t count;
};

/* Orders the snapshots of one generation. It is never 0. */
static inline uint64_t kept_mark(uint64_t step, bool final)
{
    return 2 * (step + 1) + final;
}

static inline uint64_t kept_step(uint64_t mark)
{
    return mark / 2 - 1;
}

/* Whether the series ended with this snapshot. */
static inline bool kept_is_final(uint64_t mark)
{
    return mark % 2;
}

/* What a job resumes from, when its newest state may itself be the cause of an error. */
enum kept_fallback { FALLBACK_NONE, FALLBACK_OLDER, FALLBACK_CHECKPOINT };

/* Sorts by series and then from new to old, and adds up the ranks of equal versions. */
void kept_versions_merge(struct kept_versions *versions);

/* Leaves, of each series, the one version that all its ranks have and should resume from, if there
 * is one. A series that has ended is not affected by the fallback. */
void kept_versions_choose(struct kept_versions *versions, enum kept_fallback fallback);

void kept_versions_copy(struct kept_versions *to, struct kept_versions from);
