#include "policy/rules/auto_interval.h"

#include <inttypes.h>
#include <stdio.h>

#include "policy/rules/retry.h"

/* The learned interval is multiplied by these: for a pause in code that no step goes through, and
 * once for each earlier hang at the same place or step. */
#define UNKNOWN_PLACE_FACTOR 10
#define RECURRENCE_FACTOR 4

#define PLACES "hung in"
#define STEPS "hung at"

struct step_name {
    char text[24];
};

static struct step_name name_step(uint64_t step)
{
    struct step_name name;
    snprintf(name.text, sizeof name.text, "%" PRIu64, step);
    return name;
}

/* All hangs with no culprit share one fingerprint, so it does not say where such a hang was. */
static int count_recurrences(struct job *job, const struct stack_diagnosis *stacks, uint64_t step)
{
    int in_place = stacks->culprits.count ? counter_value(job, PLACES, stacks->fingerprint) : 0;
    return MAX(in_place, counter_value(job, STEPS, name_step(step).text));
}

uint64_t auto_interval_allowance(struct job *job, const struct stack_diagnosis *stacks,
                                 uint64_t step)
{
    uint64_t interval_ms = job_hang_interval(job);
    uint64_t longest_ms = MAX(AUTO_CEILING_MS, interval_ms);
    uint64_t allowed_ms = stacks->stall == STALL_UNKNOWN
                              ? MIN(UNKNOWN_PLACE_FACTOR * interval_ms, longest_ms)
                              : interval_ms;
    int recurrences = count_recurrences(job, stacks, step);
    for (int i = 0; i < recurrences && allowed_ms < RECURRENCE_FACTOR * longest_ms; i++) {
        allowed_ms *= RECURRENCE_FACTOR;
    }
    bool may_pass = stacks->stall != STALL_CERTAIN;
    bool is_last_chance = recurrences > 0 && retry_would_end_job(job, stacks);
    return may_pass && is_last_chance ? MAX(allowed_ms, longest_ms) : allowed_ms;
}

void auto_interval_note_hang(struct job *job, const struct stack_diagnosis *stacks, uint64_t step)
{
    counter_find(job, PLACES, stacks->fingerprint)->count++;
    counter_find(job, STEPS, name_step(step).text)->count++;
}
