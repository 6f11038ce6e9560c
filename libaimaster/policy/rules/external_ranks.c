#include "policy/rules/external_ranks.h"

#include <stdio.h>

#include "policy/rules/exits.h"
#include "policy/rules/finish.h"
#include "policy/rules/launch.h"
#include "policy/rules/restart.h"
#include "policy/rules/root_cause.h"

static const struct diagnosis replaced = {
    .verdict = VERDICT_RETRY,
    .rank = -1,
    .category = "unknown",
    .fingerprint = "7e91aced",
    .error = "it died unseen, and another process has taken its place",
};

/* After the coordinator was down, each agent sends all the events that it has kept. One node's
 * events of an earlier generation may then arrive after another's of a later one. So an event at
 * least this old is ordered by when it happened, not by when it arrived. */
#define DELAYED_MS SECONDS(1)

static int64_t event_time(const struct job *job)
{
    return (int64_t)job->now_ms - (int64_t)job->preload.input_age_ms;
}

static bool is_delayed(const struct job *job)
{
    return job->preload.input_age_ms >= DELAYED_MS;
}

static bool happened_before(const struct job *job, int64_t time)
{
    return job->rules->mode == MODE_SYNC && is_delayed(job) && event_time(job) < time;
}

/* The launcher's next set of ranks has begun to arrive. */
static void begin_generation(struct job *job)
{
    job_mark_launched(job);
    job->restart.generation++;
    job->restart.generation_ms = job->now_ms;
    job->preload.generation_at = event_time(job);
    if (job->preload.restart_uncounted) {
        restart_count(job, job_last_incident(job));
    }
    ARRAY_EACH (item, job->instances) {
        struct instance *instance = *item;
        if (instance->preload.late_attach) {
            instance->preload.late_attach = instance->preload.exit_expected = false;
        }
        if (instance->state == INSTANCE_SUCCEEDED && instance->preload.retries != RETRIES_UNKNOWN) {
            instance_enter(job, instance, INSTANCE_WAITING); /* torchrun starts every rank again */
        }
        if (instance->state == INSTANCE_WAITING && instance_trains(instance) &&
            instance->ranks.count > 0 &&
            (size_t)instance->ranks.items[0].number >= job->preload.trainers_expected) {
            instance_enter(job, instance, INSTANCE_STOPPED); /* an elastic job has shrunk */
        }
    }
    job->preload.restart_uncounted = false;
}

/* Why the instance cannot take a new attempt, or NULL. */
static char *conflict(const struct instance *instance, const struct external_rank *external)
{
    if (instance && instance->present && instance->node == external->node &&
        instance_is_live(instance)) {
        return alloc_printf("%s is already running, as pid %d; give each process a RANK of its "
                            "own, and each job a coordinator of its own",
                            instance->name, instance->pid);
    }
    return NULL;
}

static void admit(struct job *job, struct instance *instance, const struct external_rank *external)
{
    /* A rank that was still importing when its peers failed attaches now, and its launcher is about
     * to kill it too. It does not begin a new generation. */
    bool between_generations = job->phase == JOB_PHASE_STOPPING;
    bool late = between_generations &&
                (instance->attempt < 0 || instance->started_ms < job->restart.generation_ms);
    bool stale = happened_before(job, job->preload.restart_at);
    job->preload.trainers_expected = external->trainers;
    if (!job_is_launched(job) && !late && !stale) {
        begin_generation(job);
    }
    instance_begin_attempt(job, instance);
    instance->attempt_id = external->attempt_id;
    instance->preload.retries = external->retries;
    instance->preload.late_attach = late && !stale;
    instance->preload.exit_expected = late || stale;
    instance_set_node(instance, external->node);
    exits_rank_attached(job, instance, external->rank, external->pid);
    launch_instance_started(job, instance, external->pid);
}

/* The rank's node was declared lost, and is back. If the loss was only recorded, the rank is taken
 * in again. If a restart was decided, it must be killed. */
static enum job_answer readmit(struct job *job, struct instance *instance,
                               const struct external_rank *external, char **reason)
{
    bool acted =
        job->rules->job_restart || (job->rules->mode == MODE_ASYNC && !instance->role->essential);
    if (acted || instance->attempt_id != external->attempt_id ||
        instance->state != INSTANCE_WAITING || job_is_decided(job)) {
        *reason = alloc_copy("its agent was away for too long, and the job went on without it");
        return acted ? ANSWER_KILL : ANSWER_REFUSED;
    }
    instance_revive(job, instance, external->node);
    if (!external->ended) {
        instance->restart_deadline_ms = NEVER;
    }
    exits_rank_attached(job, instance, external->rank, external->pid);
    if (job->preload.restart_uncounted && job->counts.in[INSTANCE_WAITING] == 0) {
        job->preload.restart_uncounted = false;
        job_mark_launched(job);
    }
    return ANSWER_OK;
}

enum job_answer external_rank_attached(struct job *job, const struct external_rank *external,
                                       char **reason)
{
    if (job->supervised) {
        *reason = alloc_copy("the coordinator there runs a job that did not start this process; a "
                             "launcher must pass AIMASTER_INSTANCE and AIMASTER_ATTEMPT on");
        return ANSWER_REFUSED;
    }
    char name[sizeof job->preload.by_name->name];
    snprintf(name, sizeof name, "%s-%d", external->role, external->index);
    struct instance *instance = job_find(job, name);
    if (instance && instance->attempt_id == external->attempt_id && instance->present) {
        instance_move(job, instance,
                      external->node); /* the rank is known, but its agent may be new */
        return ANSWER_OK;
    }
    if (instance && (instance->attempt_id == external->attempt_id || external->again)) {
        return readmit(job, instance, external, reason);
    }
    if (external->ended) {
        *reason = alloc_copy("it was of another job");
        return ANSWER_REFUSED;
    }
    *reason = conflict(instance, external);
    if (*reason) {
        return ANSWER_REFUSED;
    }
    if (instance && instance->present) {
        external_rank_ended(job, instance, instance->ranks.items[0].number, -1, &replaced);
    }
    if (instance && instance->state == INSTANCE_DEAD) {
        root_cause_decide_now(job); /* its launcher has already replaced it */
    }
    if (job->end.outcome == JOB_SUCCEEDED) {
        *reason = alloc_copy("the job there has already succeeded");
        return ANSWER_REFUSED;
    }
    if (job_is_decided(job)) {
        finish_linger(job, external->retries);
        *reason = alloc_printf("the job has %s: %s",
                               job->end.outcome == JOB_FAILED ? "failed" : "been stopped",
                               job->end.reason);
        return ANSWER_KILL;
    }
    if (instance && instance->state == INSTANCE_FAILED) {
        *reason = alloc_printf("%s has been given up", name);
        return ANSWER_KILL;
    }
    admit(job, instance ? instance : instance_add(job, external->role, external->index), external);
    return ANSWER_OK;
}

/* A rank that takes steps is not about to be killed by its launcher after all. */
void external_rank_stepped(struct job *job, struct instance *instance)
{
    if (is_delayed(job)) {
        return;
    }
    if (instance->preload.late_attach) {
        begin_generation(job);
    }
    if (job_status(job) == JOB_RUNNING) {
        instance->preload.exit_expected = false;
    } else if (job_status(job) == JOB_RESTARTING && instance->preload.exit_expected) {
        job->restart.deadline_ms = job->now_ms + job->rules->restart_timeout_ms;
    }
}

/* The rank was killed with the launch that failed, and its launcher should start it again. */
static void await_return(struct job *job, struct instance *instance)
{
    if (instance->preload.late_attach) {
        instance->started_ms = job->now_ms; /* it has been seen in this generation */
    }
    instance->preload.late_attach = false;
    instance->ranks.items[0].state = RANK_STOPPED;
    fault_clear(&instance->ranks.items[0].fault);
    job->preload.first_rank_end = NEVER;
    restart_await_rank(job, instance);
}

void external_rank_ended(struct job *job, struct instance *instance, int number, int exit_code,
                         const struct diagnosis *diagnosis)
{
    const struct rank *rank = exits_rank_ended(job, instance, number, exit_code, diagnosis);
    if (!rank) {
        return;
    }
    instance_mark_gone(job, instance);
    if (rank->state == RANK_SUCCEEDED) {
        exits_instance_exited(job, instance, 0, NULL);
    } else if (rank->state == RANK_FAILED &&
               (instance->preload.exit_expected ||
                (job->restart.generation > 1 &&
                 happened_before(job, job->preload.generation_at))) &&
               !job_is_decided(job)) {
        await_return(job, instance);
    } else if (rank->state == RANK_FAILED) {
        job->preload.failure_at = event_time(job);
        exits_instance_exited(job, instance, rank->fault->exit_code, &rank->fault->diagnosis);
    }
}
