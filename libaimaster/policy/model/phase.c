#include "policy/model/phase.h"

enum job_status job_status(const struct job *job)
{
    switch (job->phase) {
    case JOB_PHASE_FORMING:
    case JOB_PHASE_LAUNCHING:
        return JOB_CREATING;
    case JOB_PHASE_RUNNING:
        return JOB_RUNNING;
    case JOB_PHASE_STOPPING:
    case JOB_PHASE_RELAUNCHING:
        return JOB_RESTARTING;
    case JOB_PHASE_DRAINING:
    case JOB_PHASE_TEARDOWN:
        return job->end.status_before;
    case JOB_PHASE_ENDED:
        break;
    }
    return job->end.outcome;
}

void job_enter(struct job *job, enum job_phase phase)
{
    if (phase >= JOB_PHASE_DRAINING && !job_is_decided(job)) {
        job->end.status_before = job_status(job);
    }
    job->phase = phase;
    job->modified = true;
}

void job_mark_launched(struct job *job)
{
    if (job->phase == JOB_PHASE_FORMING) {
        job_enter(job, JOB_PHASE_LAUNCHING);
    } else if (job->phase == JOB_PHASE_STOPPING) {
        job_enter(job, JOB_PHASE_RELAUNCHING);
    }
}
