#include "policy/rules/straggler.h"

#define ROUND_MS SECONDS(2)
#define ROUND_STEPS 15  /* a median covers this many, so no step is compared twice */
#define SLOW_ROUNDS 10  /* in a row; with uneven steps, five come by chance every hour */
#define SLOW_RATIO 1.25 /* over the median rank */
#define LEAST_COST 0.05 /* of the job's time */

struct compared_rank {
    struct instance *instance;
    struct rank *rank;
};

static int by_time_outside(const void *first, const void *other)
{
    uint64_t a = ((const struct compared_rank *)first)->rank->outside_us;
    uint64_t b = ((const struct compared_rank *)other)->rank->outside_us;
    return (a > b) - (a < b);
}

static void compare(struct job *job, const struct compared_rank *one, uint64_t usual_us)
{
    struct rank *rank = one->rank;
    double slowdown = (double)rank->outside_us / (double)usual_us;
    double cost = ((double)rank->outside_us - (double)usual_us) / (double)rank->step_us;
    bool slow = slowdown >= SLOW_RATIO && cost >= LEAST_COST;
    bool reported = rank->slowdown > 0;
    rank->judged_steps = rank->steps;
    /* A straggler is cleared after as many normal comparisons as it took slow ones to report it. */
    rank->slow_rounds =
        slow ? MIN(rank->slow_rounds + 1, SLOW_ROUNDS) : (reported ? rank->slow_rounds - 1 : 0);
    if (rank->slow_rounds == SLOW_ROUNDS) {
        rank->slowdown = slowdown;
        rank->cost = MIN(cost, 1);
        if (!reported) {
            job_emit(job, (struct job_event){
                              .kind = JOB_EVENT_STRAGGLER,
                              .text = alloc_printf(
                                  "straggler: %s (rank %d, %s) takes %.1f ms a step outside "
                                  "collectives, %.2f times its peers' %.1f ms; this costs "
                                  "the job %.0f%% of its time",
                                  one->instance->name, rank->number, one->instance->node_name,
                                  (double)rank->outside_us / 1000, slowdown,
                                  (double)usual_us / 1000, 100 * rank->cost)});
        }
    } else if (reported && rank->slow_rounds <= 0) {
        rank->slowdown = rank->cost = rank->slow_rounds = 0;
        job_notice(job, alloc_printf("%s (rank %d) keeps up with its peers again",
                                     one->instance->name, rank->number));
    }
}

void straggler_tick(struct job *job)
{
    if (job->now_ms < job->hang.straggler_ms || job->rules->mode != MODE_SYNC ||
        job_status(job) != JOB_RUNNING || job_is_decided(job)) {
        return;
    }
    job->hang.straggler_ms = job->now_ms + ROUND_MS;
    ARRAY(struct compared_rank) compared = {0};
    bool ready = true;
    ARRAY_EACH (instance, job->instances) {
        ARRAY_EACH (rank, (*instance)->ranks) {
            if (rank->state == RANK_RUNNING && rank->outside_us > 0 && rank->step_us > 0) {
                ready &= rank->steps >= rank->judged_steps + ROUND_STEPS;
                ARRAY_PUSH(compared, (struct compared_rank){*instance, rank});
            }
        }
    }
    if (ready && compared.count > 1) {
        qsort(compared.items, compared.count, sizeof *compared.items, by_time_outside);
        uint64_t usual_us = compared.items[(compared.count - 1) / 2].rank->outside_us;
        ARRAY_EACH (one, compared) {
            compare(job, one, usual_us);
        }
    }
    free(compared.items);
}
