#include "policy/model/collection.h"

#include "policy/model/output.h"

void stack_diagnosis_free(struct stack_diagnosis *stacks)
{
    if (stacks) {
        free(stacks->culprits.items);
        free(stacks->summary);
        free(stacks->details);
        free(stacks);
    }
}

void collection_open(struct job *job, enum collection_phase phase, enum incident_kind kind,
                     struct instance *subject)
{
    bool sampling = phase == COLLECTION_SAMPLES;
    job->collection = (struct collection){
        .phase = phase,
        .kind = kind,
        .subject = subject,
        .id = job->collection.id + 1,
        .deadline_ms =
            job->now_ms + (sampling ? job->rules->node_timeout_ms : STACKS_POLICY_TIMEOUT_MS),
    };
    job_act(job, (struct action){.kind = sampling ? ACTION_SAMPLE : ACTION_COLLECT,
                                 .instance = subject,
                                 .id = job->collection.id});
}

void collection_close(struct job *job)
{
    job->collection.phase = COLLECTION_NONE;
    job->collection.deadline_ms = NEVER;
    job->hang.check_ms = job->now_ms;
}

void root_cause_reset(struct job *job)
{
    stack_diagnosis_free(job->root_cause.stacks);
    job->root_cause.stacks = NULL;
    job->root_cause.deadline_ms = job->preload.first_rank_end = NEVER;
    if (job->collection.phase != COLLECTION_NONE && job->collection.kind == INCIDENT_FAILURE) {
        collection_close(job);
    }
}
