/* The rules of docs/rules.md. Events and the time go in; actions come out in
 * job->actions, which the caller carries out and then clears. No I/O, no clock. */
#pragma once

#include "policy/state.h"

/* `rules` must outlive the job. With no `id`, its first node gives it one. */
struct job *job_new(const struct rules *rules, const char *id);
void job_free(struct job *job);

/* Moves the time on and acts on what is due. Events happen at the last time given. */
void job_tick(struct job *job, uint64_t now_ms);

/* No tick is needed before this. */
uint64_t job_deadline(const struct job *job);

/* For the console, the report and the events. Takes `text`. */
void job_notice(struct job *job, char *text);

void job_clear_actions(struct job *job);

/* Whether the job is over and nobody needs its coordinator any more. */
bool job_is_done(const struct job *job);

/* The instance whose present attempt has that token. NULL for an older attempt. */
struct instance *job_find_attempt(struct job *job, const char *name, uint64_t token);
struct instance *job_find(struct job *job, const char *name);

/* The silence that makes a hang once the job is under way. */
uint64_t job_hang_interval(const struct job *job);

/* The count is of all that the job has had. One that is forgotten, or yet to come, is NULL. */
size_t job_incident_count(const struct job *job);
const struct incident *job_incident(const struct job *job, size_t index);

/* Frees the oldest `count` of job->incidents. The rules need only the last. */
void job_forget_incidents(struct job *job, size_t count);

/* An unfinished job's history, given before anything else. Takes the incident's contents. */
void job_restore_incident(struct job *job, const struct incident *incident);
void job_restore_restarts(struct job *job, int restarts);
void job_restore_attempt(struct job *job, const char *instance, int last_attempt);

/* An attempt that an agent has, or had last. */
struct holding {
    const char *instance;
    uint64_t token;
    bool stopping;
    bool killing;
    bool gone;
};

struct applicant {
    struct node_id id;
    const char *name;
    const char *logs;
    const char *job_id; /* may be empty */
    bool job_id_given;  /* by --job-id, and not by a scheduler */
    uint64_t command;   /* a hash */
    uint64_t run_id;    /* of the job that it has worked for, or 0 */
    struct endpoint endpoint;
    const struct topology *topology; /* NULL if it starts nothing */
    int rank;                        /* below topology->nodes; -1 for a spare */
    bool hosts;
    int signal;          /* that has told it to stop, or 0 */
    uint64_t last_event; /* what it has told so far was meant for a job that had it */
    const struct holding *holdings;
    size_t holding_count;
};

/* NULL if the job has never had that node, or has given it up. */
struct node *job_find_node(struct job *job, const struct node_id *id);

/* Takes a new node in. The first that supervises gives the job its topology, and the job
 * starts once every seat is taken. NULL, with a new string in *reason, if it is refused.
 * Of a node that the job has, only the numbers of its attempts are taken. */
struct node *job_join(struct job *job, const struct applicant *applicant, char **reason);

/* Any message from it. */
void job_node_heard(struct job *job, struct node *node);

/* Whether the event with that number is its next one, and so is to be applied. */
bool job_node_takes_event(struct job *job, struct node *node, uint64_t number);

/* All the attempts that it ran after its event `last_event`. An order that it
 * has missed is repeated, and an attempt that it should not have is killed. */
void job_node_holds(struct job *job, struct node *node, uint64_t last_event,
                    const struct holding *holdings, size_t count);

/* Its agent got that signal, and is stopping its instances. SIGKILL is a second SIGINT. */
void job_node_signalled(struct job *job, struct node *node, int signal);

/* `failure` says what is wrong with it, or is NULL. */
void job_node_checked(struct job *job, struct node *node, const char *failure);
void node_set_gpus(struct node *node, const struct gpu_reading *readings, size_t count);

/* Its agent has exited. The node may be freed. */
void job_node_left(struct job *job, struct node *node);

/* Whether it may not be seated again, but as a last resort. */
bool node_is_unfit(const struct node *node);

/* Whether it is starting or running. The diagnosis of any other's end is not read. */
bool instance_is_live(const struct instance *instance);

void job_instance_started(struct job *job, struct instance *instance, int pid);
void job_instance_sampled(struct job *job, struct instance *instance, const struct sample *sample);

/* Progress alone, from ranks of the instance that run on another node. */
void job_instance_helped(struct job *job, struct instance *instance, const struct sample *sample);

/* Its hardware has failed, whether or not its processes have noticed. */
void job_instance_faulted(struct job *job, struct instance *instance,
                          const struct diagnosis *diagnosis);

/* Its agent says that it was ordered to stop, which a journal that failed may have lost. */
void job_instance_obeyed(struct job *job, struct instance *instance, bool with_job);

/* Its first process has exited. The rest of its tree may still be there. */
void job_instance_exited(struct job *job, struct instance *instance, int exit_code,
                         const struct diagnosis *diagnosis);
void job_instance_gone(struct job *job, struct instance *instance);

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
    bool again; /* its agent has spoken of it before */
    bool ended; /* and it has ended since */
    struct node *host;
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
