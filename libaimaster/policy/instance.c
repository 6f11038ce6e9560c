/* One instance: its states, and the counts that the job keeps of them. */
#include <signal.h>
#include <stdio.h>

#include "base/text.h"
#include "policy/internal.h"

bool instance_is_live(const struct instance *instance)
{
    return instance->state == INSTANCE_STARTING || instance->state == INSTANCE_RUNNING;
}

bool instance_trains(const struct instance *instance)
{
    return instance->role->duty == DUTY_TRAIN && !instance->serving;
}

/* Adds the instance to the job's counts (+1), or takes it out of them (-1). */
static void count(struct job *job, const struct instance *instance, int sign)
{
    job->count[instance->state] += sign;
    if (!instance_trains(instance)) {
        return;
    }
    switch (instance->state) {
    case INSTANCE_WAITING:
    case INSTANCE_STARTING:
    case INSTANCE_RUNNING:
    case INSTANCE_DEAD:
        job->trainers_busy += sign;
        break;
    case INSTANCE_SUCCEEDED:
    case INSTANCE_FAILED:
        job->trainers_done += sign;
        break;
    case INSTANCE_STOPPED:
        break;
    }
}

void instance_enter(struct job *job, struct instance *instance, enum instance_state state)
{
    count(job, instance, -1);
    instance->state = state;
    count(job, instance, +1);
    if (role_leads(instance->role)) {
        job->leader_done = state == INSTANCE_SUCCEEDED;
    }
    job->changed = true;
}

void instance_set_serving(struct job *job, struct instance *instance, bool serving)
{
    count(job, instance, -1);
    instance->serving = serving;
    count(job, instance, +1);
}

struct instance *job_add(struct job *job, const char *role, int index)
{
    struct instance *instance = alloc(sizeof *instance);
    TEXT_COPY(instance->role_name, role);
    snprintf(instance->name, sizeof instance->name, "%s-%d", instance->role_name, index);
    instance->role = role_find(role);
    instance->attempt = instance->exit_code = -1;
    instance->attempt += tally_count(job, instance->name, "attempts");
    instance->token = instance->restart_deadline_ms = instance->finished_ms = NEVER;
    count(job, instance, +1);
    ARRAY_PUSH(job->instances, instance);
    if (!job->supervised) {
        HASH_ADD_STR(job->by_name, name, instance);
    }
    return instance;
}

static void forget_attempt(struct instance *instance)
{
    fault_clear(&instance->fault);
    ARRAY_EACH (rank, instance->ranks) {
        fault_clear(&rank->fault);
    }
}

void instance_free(struct instance *instance)
{
    forget_attempt(instance);
    free(instance->ranks.items);
    free(instance);
}

/* A supervised job's instances are in the order of their ranks, so that a node's are neighbours
 * in memory. In a hash table of 100,000, each lookup would miss the cache several times. */
struct instance *job_find(struct job *job, const char *name)
{
    struct assignment assignment;
    if (job->supervised) {
        struct instance *instance = topology_find(&job->topology, name, &assignment)
                                        ? job->instances.items[assignment.rank]
                                        : NULL;
        return instance && strcmp(instance->name, name) == 0 ? instance : NULL;
    }
    struct instance *instance;
    HASH_FIND_STR(job->by_name, name, instance);
    return instance;
}

struct instance *job_find_attempt(struct job *job, const char *name, uint64_t token)
{
    struct instance *instance = job_find(job, name);
    return instance && instance->token == token ? instance : NULL;
}

void instance_place(struct instance *instance, struct node *host)
{
    if (instance->host) {
        instance->host->present -= instance->present;
    }
    instance->host = host;
    if (host) {
        host->present += instance->present;
        TEXT_COPY(instance->node, host->name);
    }
}

void job_restore_attempt(struct job *job, const char *instance, int last_attempt)
{
    tally_find(job, instance, "attempts")->count = last_attempt + 1;
}

static void set_present(struct job *job, struct instance *instance, bool present)
{
    int change = present - instance->present;
    job->present += change;
    if (instance->host) {
        instance->host->present += change;
    }
    instance->present = present;
}

struct culprit instance_as_culprit(const struct instance *instance, int rank)
{
    struct culprit culprit = {.rank = rank, .attempt = instance->attempt};
    TEXT_COPY(culprit.instance, instance->name);
    TEXT_COPY(culprit.node, instance->node);
    return culprit;
}

void instance_begin_attempt(struct job *job, struct instance *instance)
{
    forget_attempt(instance);
    instance->attempt++;
    instance->pid = 0;
    instance->exit_code = -1;
    instance->excused = instance->latecomer = instance->evicted = false;
    instance->sample = (struct sample){0};
    instance->started_ms = instance->progress_ms = instance->step_ms = job->now_ms;
    instance->computing_ms = instance->beats = 0;
    instance->finished_ms = instance->first_rank_end = NEVER;
    instance->told = 0;
    instance->stop_signal = 0;
    set_present(job, instance, true);
    instance_set_serving(job, instance, false);
    instance_enter(job, instance, INSTANCE_STARTING);
    job->progress_ms = instance->beat_ms = job->now_ms;
}

void instance_order(struct job *job, struct instance *instance, const struct node *to,
                    const char *why, bool repeated)
{
    bool stops = instance->stop_signal != 0;
    instance->ordered_ms = job->now_ms;
    job_push(job, (struct action){.kind = stops ? ACTION_STOP : ACTION_START,
                                  .instance = instance,
                                  .node = to->id,
                                  .repeated = repeated,
                                  .id = instance->token,
                                  .signal = instance->stop_signal,
                                  .grace_ms =
                                      stops ? MAX(instance->kill_ms, job->now_ms) - job->now_ms : 0,
                                  .text = why ? alloc_copy(why) : NULL});
}

void instance_stop(struct job *job, struct instance *instance, int signal, uint64_t grace_ms,
                   const char *why)
{
    /* A grace that has been given is not taken back, as when an eviction turns into a restart. */
    if (instance->present && (signal == SIGKILL || !instance->stop_signal)) {
        instance->stop_signal = signal;
        instance->kill_ms = job->now_ms + grace_ms;
        instance_order(job, instance, instance->host, why, false);
    }
}

void instances_give_grace(struct job *job)
{
    ARRAY_EACH (item, job->instances) {
        struct instance *instance = *item;
        if (instance_is_live(instance) && job->supervised) {
            instance_stop(job, instance, SIGTERM, job->rules->grace_ms, NULL);
            instance_enter(job, instance, INSTANCE_WAITING);
        }
    }
}

/* The same attempt, which had been written off. */
void instance_revive(struct job *job, struct instance *instance, struct node *host)
{
    instance_place(instance, host);
    set_present(job, instance, true);
    instance_enter(job, instance, INSTANCE_RUNNING);
}

void instance_mark_gone(struct job *job, struct instance *instance)
{
    set_present(job, instance, false);
    if (!instance->seat) {
        instance_place(instance, NULL);
    }
    ranks_close(instance);
    if (instance->state == INSTANCE_WAITING && instance->restart_deadline_ms != NEVER) {
        job->scan_ms = job->now_ms;
    }
    job->changed = true;
}

void job_instance_started(struct job *job, struct instance *instance, int pid)
{
    instance->pid = pid;
    if (instance->state == INSTANCE_STARTING) {
        instance->restart_deadline_ms = NEVER;
        instance_enter(job, instance, INSTANCE_RUNNING);
        silence_reconsider(job);
        job_settle(job);
    }
}

void job_instance_obeyed(struct job *job, struct instance *instance, bool with_job)
{
    static const struct diagnosis stopped = {
        .verdict = VERDICT_RETRY,
        .blame = BLAME_ROOT,
        .rank = -1,
        .category = "preempted",
        .fingerprint = "570bbed0",
        .error = "an earlier coordinator had told it to stop, and the journal lacks why"};
    if (!instance_is_live(instance) || job_is_decided(job)) {
        return;
    }
    if (with_job) {
        job_request_stop(job, SIGTERM, "stopped on request, before the coordinator died");
    } else if (job->supervised && instance_trains(instance)) {
        failure_report(job, instance, 128 + SIGTERM, &stopped);
        job_settle(job);
    }
}

void job_instance_exited(struct job *job, struct instance *instance, int exit_code,
                         const struct diagnosis *diagnosis)
{
    instance->exit_code = exit_code;
    if (!instance_is_live(instance)) {
        return; /* a death that we caused */
    }
    instance->restart_deadline_ms = NEVER;
    if (exit_code == 0) {
        failure_warn_if_hidden(job, instance);
        instance->finished_ms = MIN(instance->finished_ms, job->now_ms);
        silence_reconsider(job);
        instance_enter(job, instance, INSTANCE_SUCCEEDED);
        if (job->count[INSTANCE_DEAD] > 0 && job->count[INSTANCE_RUNNING] == 0) {
            job->root_deadline_ms = job->now_ms; /* nobody is left who could be the root */
        }
    } else {
        failure_report(job, instance, exit_code, diagnosis);
    }
    job_settle(job);
}

void job_instance_faulted(struct job *job, struct instance *instance,
                          const struct diagnosis *diagnosis)
{
    if (!instance_is_live(instance)) {
        return;
    }
    if (job->supervised || job->rules->job_restart) {
        failure_report(job, instance, -1, diagnosis);
        job_settle(job);
    } else {
        job_notice(
            job, alloc_printf(
                     "warning: %s on %s: %s; nothing is stopped, since --enable-job-restart is off",
                     instance->name, instance->node, diagnosis->error));
    }
}

void job_instance_gone(struct job *job, struct instance *instance)
{
    instance_mark_gone(job, instance);
    job_settle(job);
}
