#include "policy/model/incident.h"

#include "base/text.h"
#include "policy/model/counter.h"
#include "policy/model/output.h"

struct error_counts incident_count_error(struct job *job, struct incident *incident)
{
    const char *culprit = incident->culprits.count ? incident->culprits.items[0].instance : "";
    incident->counted = true;
    return (struct error_counts){
        .in_job = counter_increment(job, "*", incident->diagnosis.fingerprint),
        .by_culprit = counter_increment(job, culprit, incident->diagnosis.fingerprint)};
}

void incident_record(struct job *job, struct incident *incident, enum incident_action action,
                     char *outcome)
{
    incident->action = action;
    incident->outcome = outcome;
    incident->time_ms = job->wall_ms;
    job_act(job, (struct action){.kind = ACTION_SAVE_INCIDENT, .id = job_incident_count(job)});
    job_emit(job,
             (struct job_event){.kind = JOB_EVENT_INCIDENT, .incident = job_incident_count(job)});
    ARRAY_PUSH(job->incidents, *incident);
    job->modified = true;
}

void incident_take_stacks(struct incident *incident, const struct stack_diagnosis *stacks)
{
    ARRAY_EACH (culprit, stacks->culprits) {
        ARRAY_PUSH(incident->culprits, *culprit);
    }
    TEXT_COPY(incident->diagnosis.category, stacks->category);
    TEXT_COPY(incident->diagnosis.fingerprint, stacks->fingerprint);
    TEXT_COPY(incident->diagnosis.location, stacks->location);
}

void job_restore_incident(struct job *job, const struct incident *incident)
{
    ARRAY_PUSH(job->incidents, *incident);
    struct incident *kept = &job->incidents.items[job->incidents.count - 1];
    if (!kept->counted) {
        return;
    }
    incident_count_error(job, kept);
    if (kept->action == INCIDENT_RESTART_INSTANCE && kept->culprits.count > 0) {
        counter_increment(job, kept->culprits.items[0].instance, "restart");
    }
    job->restart.charged += kept->action == INCIDENT_RESTART_JOB;
}

size_t job_incident_count(const struct job *job)
{
    return job->incidents_forgotten + job->incidents.count;
}

size_t job_last_incident(const struct job *job)
{
    return job_incident_count(job) > 0 ? job_incident_count(job) - 1 : NO_INCIDENT;
}

const struct incident *job_incident(const struct job *job, size_t index)
{
    bool held = index >= job->incidents_forgotten && index < job_incident_count(job);
    return held ? &job->incidents.items[index - job->incidents_forgotten] : NULL;
}

void job_forget_incidents(struct job *job, size_t count)
{
    struct incident *items = job->incidents.items;
    for (size_t i = 0; i < count; i++) {
        free(items[i].culprits.items);
        free(items[i].summary);
        free(items[i].details);
        free(items[i].outcome);
    }
    job->incidents_forgotten += count;
    job->incidents.count -= count;
    for (size_t i = 0; i < job->incidents.count; i++) {
        items[i] = items[count + i];
    }
}

void job_restore_forgotten(struct job *job, size_t count)
{
    job->incidents_forgotten = count;
}

void incidents_free(struct job *job)
{
    job_forget_incidents(job, job->incidents.count);
    free(job->incidents.items);
}
