/* What the library, the store and the agent share of a node's kept state.
 *
 * The store is a process that holds KEPT_SLOTS memfds for each rank of each series, so that they
 * outlive the rank. A rank writes a snapshot into its oldest slot, and then marks that slot in the
 * index. Ranks that train together are at most one snapshot apart, so while one slot is written,
 * the other two include a version that all of them have.
 *
 * A rank connects to the abstract SOCK_SEQPACKET socket $AIMASTER_STATE, sends one kept_request,
 * and gets one kept_reply. That comes with the index and the entry's slots as SCM_RIGHTS, which the
 * rank maps and closes. Taking a snapshot needs no request unless it outgrows the slots.
 *
 * The library includes this header, so it must need no source file. */
#pragma once

#include <stdatomic.h>

#include "job/kept.h"

#define KEPT_ENTRIES 4096
#define KEPT_SIZE_MAX (UINT64_C(1) << 46)
#define KEPT_STEP_MAX (UINT64_C(1) << 60)

struct kept_slot {
    _Atomic uint64_t mark; /* 0 while it is empty or being written. It is stored last */
    uint64_t generation;
    uint64_t size;
};

/* One rank of one series. The store writes the first four fields, and the rank the others. */
struct kept_entry {
    _Atomic uint64_t series; /* 0 if the entry is free */
    uint32_t rank;
    uint32_t world_size;
    _Atomic uint32_t refused; /* the series does not fit in memory, and has no slots */
    _Atomic uint32_t ended;   /* the rank has closed it in this generation */
    struct kept_slot slots[KEPT_SLOTS];
};

struct kept_index {
    /* Written by the agent before it starts a generation's instances. */
    _Atomic uint64_t generation; /* stored last */
    int32_t node_rank;           /* -1 for a spare */
    uint32_t chosen_count;
    struct kept_version chosen[KEPT_VERSIONS_MAX];

    /* The store is writing the state to disk, or has died. No slot may be taken any more. */
    _Atomic uint32_t closed;

    _Atomic uint32_t entry_count; /* those beyond it have never been used */
    struct kept_entry entries[KEPT_ENTRIES];
};

enum kept_request_kind {
    KEPT_OPEN,    /* `series` is a hash of its name */
    KEPT_RESERVE, /* `series` is as in the reply to KEPT_OPEN. Each slot gets room for `size` */
};

struct kept_request {
    uint32_t kind;
    uint32_t rank;
    uint32_t world_size;
    uint32_t image; /* differs after an exec, which keeps the pid */
    uint64_t series;
    uint64_t size;
};

struct kept_reply {
    int32_t error; /* an errno, and then no descriptor is sent */
    uint32_t entry;
    uint64_t series;
    uint64_t capacity; /* of each slot */
    int64_t resumed;   /* KEPT_OPEN: the slot to resume from, or -1 */
};

/* Orders slots by age. An empty one is the oldest. */
static inline bool kept_slot_is_older(const struct kept_slot *one, const struct kept_slot *other)
{
    if (!one->mark || !other->mark) {
        return other->mark != 0;
    }
    return one->generation != other->generation ? one->generation < other->generation
                                                : one->mark < other->mark;
}
