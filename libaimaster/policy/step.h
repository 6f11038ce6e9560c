/* The one entry to the rules of docs/rules.md. An input and the time go in; actions and events
 * come out. The policy does no I/O and reads no clock. To read the job, see model/. */
#pragma once

#include "policy/input.h"
#include "policy/model/job.h"
#include "policy/model/output.h"

struct job_time {
    uint64_t now_ms;  /* leaves out the time for which the coordinator was paused or dead */
    uint64_t wall_ms; /* since 1970 */
};

/* Applies the input, and adds what follows from it to `output`. */
struct job_reply job_step(struct job *job, struct job_time time, const struct job_input *input,
                          struct job_output *output);

/* No INPUT_TICK is needed before this. */
uint64_t job_deadline(const struct job *job);

/* The time of the last job_step, for an input that happens in the same instant. */
static inline struct job_time job_last_time(const struct job *job)
{
    return (struct job_time){job->now_ms, job->wall_ms};
}
