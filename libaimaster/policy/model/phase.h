/* A job's phase, and the status that users see for it. */
#pragma once

#include "policy/model/state.h"

enum job_status job_status(const struct job *job);
void job_enter(struct job *job, enum job_phase phase);

/* A generation has begun to start. Changes nothing unless the job was waiting for one. */
void job_mark_launched(struct job *job);

/* Whether the current generation is starting or running. */
static inline bool job_is_launched(const struct job *job)
{
    return job->phase == JOB_PHASE_LAUNCHING || job->phase == JOB_PHASE_RUNNING ||
           job->phase == JOB_PHASE_RELAUNCHING;
}

/* Whether its outcome is known. Its processes may still run. */
static inline bool job_is_decided(const struct job *job)
{
    return job->phase >= JOB_PHASE_DRAINING;
}

static inline bool job_has_ended(const struct job *job)
{
    return job->phase == JOB_PHASE_ENDED;
}

/* Whether it has ended, and no external rank that might still attach needs its coordinator. */
static inline bool job_is_done(const struct job *job)
{
    return job_has_ended(job) && job->now_ms >= job->preload.linger_ms;
}
