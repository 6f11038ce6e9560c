/* Questions put to the agents, and how long the answers may take. */
#include "policy/internal.h"

void finding_free(struct finding *finding)
{
    if (finding) {
        free(finding->culprits.items);
        free(finding->summary);
        free(finding->details);
        free(finding);
    }
}

void inquiry_open(struct job *job, enum inquiry_phase phase, enum incident_kind kind,
                  struct instance *subject)
{
    bool sampling = phase == INQUIRY_SAMPLING;
    job->inquiry = (struct inquiry){
        .phase = phase,
        .kind = kind,
        .subject = subject,
        .id = job->inquiry.id + 1,
        .asked_ms = job->now_ms,
        .deadline_ms =
            job->now_ms + (sampling ? job->rules->node_timeout_ms : STACKS_POLICY_TIMEOUT_MS),
    };
    job_push(job, (struct action){.kind = sampling ? ACTION_SAMPLE : ACTION_COLLECT,
                                  .instance = subject,
                                  .id = job->inquiry.id});
}

void inquiry_close(struct job *job)
{
    job->inquiry.phase = INQUIRY_NONE;
    job->inquiry.deadline_ms = NEVER;
    job->watch_ms = job->now_ms;
}

void job_sampled(struct job *job, uint64_t id)
{
    if (job->inquiry.phase == INQUIRY_SAMPLING && job->inquiry.id == id) {
        inquiry_close(job);
        silence_sampled(job);
    }
}

void job_examined(struct job *job, uint64_t id, struct finding *finding)
{
    if (job->inquiry.phase != INQUIRY_COLLECTING || job->inquiry.id != id) {
        finding_free(finding);
        return;
    }
    struct inquiry inquiry = job->inquiry;
    inquiry_close(job);
    if (inquiry.kind == INCIDENT_FAILURE) {
        failure_examined(job, finding);
    } else {
        silence_examined(job, &inquiry, finding);
    }
    job_settle(job);
}

void inquiry_tick(struct job *job)
{
    if (job->now_ms < job->inquiry.deadline_ms) {
        return;
    }
    switch (job->inquiry.phase) {
    case INQUIRY_NONE:
    case INQUIRY_SAMPLING:
        /* An agent that does not answer proves no hang, so it is asked again. */
        inquiry_close(job);
        break;
    case INQUIRY_COLLECTING: {
        struct finding *nothing = alloc(sizeof *nothing);
        *nothing = (struct finding){.category = "hang",
                                    .fingerprint = "00000000",
                                    .summary = alloc_copy("no stacks could be taken in time"),
                                    .details = alloc_copy("")};
        job_examined(job, job->inquiry.id, nothing);
        break;
    }
    }
}
