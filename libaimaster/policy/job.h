/* The rules of docs/rules.md. Events and the time go in; actions come out in
 * job->actions, which the caller carries out and then clears. No I/O, no clock. */
#pragma once

#include "policy/state.h"

/* `rules` must outlive the job. */
struct job *job_new(const struct rules *rules);
void job_free(struct job *job);

/* Moves the time on and acts on what is due. Events happen at the last time given. */
void job_tick(struct job *job, uint64_t now_ms);

/* No tick is needed before this. */
uint64_t job_deadline(const struct job *job);

void job_clear_actions(struct job *job);

/* Whether the job is over and nobody needs its coordinator any more. */
bool job_is_done(const struct job *job);

/* The instance whose present attempt has that token. NULL for an older attempt. */
struct instance *job_find_attempt(struct job *job, const char *name, uint64_t token);
struct instance *job_find(struct job *job, const char *name);

/* The silence that makes a hang once the job is under way. */
uint64_t job_hang_interval(const struct job *job);

/* Supervised jobs: add every instance, then start. */
struct instance *job_add(struct job *job, const char *role, int index);
void job_start(struct job *job);

/* An unfinished job's history, given before anything else. Takes the incident's contents. */
void job_restore_incident(struct job *job, const struct incident *incident);
void job_restore_restarts(struct job *job, int restarts);
void instance_restore_attempt(struct instance *instance, int last_attempt);

void instance_place(struct instance *instance, void *host, const char *node);
void job_instance_started(struct job *job, struct instance *instance, int pid);
void job_instance_sampled(struct job *job, struct instance *instance, const struct sample *sample);

/* Progress alone, from ranks of the instance that run on another node. */
void job_instance_helped(struct job *job, struct instance *instance, const struct sample *sample);

/* Its first process has exited. The rest of its tree may still be there. */
void job_instance_exited(struct job *job, struct instance *instance, int exit_code,
                         const struct diagnosis *diagnosis);
void job_instance_gone(struct job *job, struct instance *instance);

/* The node has been silent for --node-timeout. */
void job_node_lost(struct job *job, const void *host);

/* A rank that attaches under the same number replaces the one before. */
void job_rank_attached(struct job *job, struct instance *instance, int number, int pid);
void job_rank_sampled(struct instance *instance, int number, const struct rank *sample);

/* The rank has an uncaught error but is still alive; NULL withdraws it. Rank -1
 * stands for an error that only the instance's output shows. */
void job_rank_raised(struct job *job, struct instance *instance, int number,
                     const struct diagnosis *diagnosis);

/* `exit_code` is -1 for a rank that left no mark. */
void job_rank_ended(struct job *job, struct instance *instance, int number, int exit_code,
                    const struct diagnosis *diagnosis);

/* Preload only: a rank that someone else started, which is an instance by itself. */
struct guest {
    const char *role;
    int index;
    int rank;
    int pid;
    uint64_t token;
    size_t trainers; /* how many training ranks its launcher speaks of */
    enum retries retries;
    void *host;
    const char *node;
};

enum admission {
    GUEST_ADMITTED,
    GUEST_REFUSED, /* it is not of this job, and is left alone */
    GUEST_ENDED,   /* it is of this job, which is over */
};

/* Unless admitted, *reason is a new string. */
enum admission job_admit(struct job *job, const struct guest *guest, char **reason);

/* Every agent has answered ACTION_SAMPLE `id`. */
void job_sampled(struct job *job, uint64_t id);

/* The answer to ACTION_COLLECT `id`. Takes the finding, which was allocated. */
void job_examined(struct job *job, uint64_t id, struct finding *finding);

/* SIGKILL cuts short a stop that is under way. */
void job_request_stop(struct job *job, int signal, const char *why);

/* Restarts the instance, or with NULL the whole job. Returns why not, or NULL. */
const char *job_request_restart(struct job *job, struct instance *instance);
