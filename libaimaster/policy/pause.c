/* --job-hang-interval=auto: how long a pause may last, once the stacks have shown where it is. */
#include <inttypes.h>
#include <stdio.h>

#include "policy/internal.h"

/* Times the learned interval: for a pause in a place that no step goes through, and for each
 * time that the job has been called hung at this place or step before. */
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

/* All hangs with no culprit share a fingerprint, which is no place. */
static int count_recurrences(struct job *job, const struct finding *finding, uint64_t step)
{
    int in_place = finding->culprits.count ? tally_count(job, PLACES, finding->fingerprint) : 0;
    return MAX(in_place, tally_count(job, STEPS, name_step(step).text));
}

uint64_t pause_allowance(struct job *job, const struct finding *finding, uint64_t step)
{
    uint64_t interval_ms = job_hang_interval(job);
    uint64_t longest_ms = MAX(AUTO_CEILING_MS, interval_ms);
    uint64_t allowed_ms = finding->stall == STALL_UNKNOWN
                              ? MIN(UNKNOWN_PLACE_FACTOR * interval_ms, longest_ms)
                              : interval_ms;
    int recurrences = count_recurrences(job, finding, step);
    for (int i = 0; i < recurrences && allowed_ms < RECURRENCE_FACTOR * longest_ms; i++) {
        allowed_ms *= RECURRENCE_FACTOR;
    }
    bool may_pass = finding->stall != STALL_CERTAIN;
    bool is_last_chance = recurrences > 0 && incident_would_end_job(job, finding);
    return may_pass && is_last_chance ? MAX(allowed_ms, longest_ms) : allowed_ms;
}

void pause_note_hang(struct job *job, const struct finding *finding, uint64_t step)
{
    tally_find(job, PLACES, finding->fingerprint)->count++;
    tally_find(job, STEPS, name_step(step).text)->count++;
}
