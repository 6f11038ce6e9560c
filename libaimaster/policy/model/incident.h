/* The job's incidents, and how often each error has happened. */
#pragma once

#include "policy/model/output.h"

struct error_counts {
    int in_job;     /* times that this error has happened, this one included */
    int by_culprit; /* and with this culprit; faults with none count together */
};

struct error_counts incident_count_error(struct job *job, struct incident *incident);

/* Takes the incident's contents, and `outcome`. */
void incident_record(struct job *job, struct incident *incident, enum incident_action action,
                     char *outcome);

void incident_take_stacks(struct incident *incident, const struct stack_diagnosis *stacks);

/* For a job that is resumed from its report. Takes the incident's contents. */
void job_restore_incident(struct job *job, const struct incident *incident);

/* Counts all of the job's incidents, including those that have been forgotten. */
size_t job_incident_count(const struct job *job);

/* The index of the last incident, or NO_INCIDENT. */
size_t job_last_incident(const struct job *job);

/* NULL if it has been forgotten, or there is none with that index. */
const struct incident *job_incident(const struct job *job, size_t index);

/* Frees the oldest `count` of job->incidents. The rules need only the last. */
void job_forget_incidents(struct job *job, size_t count);

/* For a job that is resumed: how many of its first incidents are no longer stored. */
void job_restore_forgotten(struct job *job, size_t count);

void incidents_free(struct job *job);
