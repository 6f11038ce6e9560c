/* The possible culprits of a hang: ranks, instances with no rank, and ranks that a launcher started
 * but that never attached. A launcher itself is never one. */
#pragma once

#include "diagnosis/hang/frames.h"
#include "diagnosis/hang/names.h"

struct suspect {
    const struct evidence_subject *subject;
    const struct evidence_process *process; /* the one that trains, or NULL */
    int32_t rank;
    bool attached;
    enum activity activity;

    /* Set by waits_trace. */
    const struct evidence_collective *call; /* one that it has in flight */
    bool held_up;                           /* some member has not entered `call` */
    /* another rank's call that this one has not entered */
    const struct evidence_collective *missed;
    uint64_t missed_number;
    const struct suspect *missed_by;
    bool in_cycle; /* of ranks that wait for each other, and for nobody else */

    bool culprit;
};

struct suspects {
    struct suspect *items; /* as name_compare orders them */
    size_t count;
    size_t unseen; /* ranks of the job of which there is no evidence */
};

void suspects_find(const struct evidence *evidence, struct suspects *out);

/* NULL if there is none. */
struct suspect *suspects_by_rank(const struct suspects *suspects, int32_t rank);

/* Its training is over. */
bool suspect_is_done(const struct suspect *suspect);

/* It has taken no step, and has completed no collective. */
bool suspect_has_not_started(const struct suspect *suspect);

/* Whether it waits for other ranks, as its counters, its stack or the way it died show. */
bool suspect_is_waiting(const struct suspect *suspect);

/* Its stack shows that it does not wait, whatever it has in flight. */
bool suspect_is_surely_elsewhere(const struct suspect *suspect);

/* Equal for suspects that are in the same call; 0 if that is not known. */
uint64_t suspect_call_key(const struct suspect *suspect);

static inline struct name suspect_name(const struct suspect *suspect)
{
    return (struct name){suspect->subject, suspect->rank};
}
