/* What the service keeps of a job. All else is in the job's run directory. */
#pragma once

#include <jansson.h>
#include <stdbool.h>
#include <time.h>

#define JOB_RECORD_ID_SIZE 17

/* These numbers are stored. */
enum job_record_phase {
    JOB_RECORD_WAITING,   /* for room on this machine */
    JOB_RECORD_ADMITTED,  /* it has that room */
    JOB_RECORD_DELEGATED, /* to Slurm */
    JOB_RECORD_ENDED,
};

struct job_record {
    char id[JOB_RECORD_ID_SIZE];
    enum job_record_phase phase;

    /* As the API shows it. */
    json_t *job;

    /* roles         each has name, type, count, command, and a pod's cpu, memory and gpu
     * flags         the rule flags of `aimaster run`
     * variables     that the user has asked for
     * max_restarts  of the whole job
     * events        each has time and text
     * gpus          once admitted: their names, in the order of the pods
     * partition     Slurm's
     * submitted     sbatch has exited */
    json_t *plan;

    bool changed; /* since it was read */
};

void job_record_free(struct job_record *record);

/* The job's run directory, as a new string. */
char *job_record_dir(const struct job_record *record, const char *jobs_dir);

bool job_record_has_status(const struct job_record *record, const char *status);

/* Takes `value`. */
void job_record_set(struct job_record *record, const char *field, json_t *value);

/* A new status or reason is also an event. */
void job_record_set_status(struct job_record *record, const char *status, const char *code,
                           const char *message);

/* `status` is Succeeded, Failed or Stopped. */
void job_record_end(struct job_record *record, const char *status, const char *code,
                    const char *message, time_t time);

/* Adds an event. */
void job_record_note(struct job_record *record, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
