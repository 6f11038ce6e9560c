/* A node that falls silent, is evicted, or leaves: one fault, whatever it ran. */
#include <signal.h>

#include "policy/internal.h"

/* With restart off, so many --node-timeouts pass before a node is lost that no other can vouch for.
 */
#define UNWITNESSED_TIMEOUTS 10

struct instances {
    struct instance **items;
    size_t count;
};

/* Writes off what the node held. Returns the instances that the job had counted on. */
static struct instances write_off(struct job *job, struct node *node)
{
    struct instances needed = {0};
    struct instances held = {job->instances.items, node->present ? job->instances.count : 0};
    if (node->seat) {
        held = (struct instances){node->seat->instances.items, node->seat->instances.count};
    }
    ARRAY_EACH (item, held) {
        struct instance *instance = *item;
        if (instance->host != node) {
            continue;
        }
        bool busy = instance_is_live(instance) || instance->evicted ||
                    (instance->state == INSTANCE_DEAD && job->supervised);
        instance_mark_gone(job, instance);
        instance->evicted = false;
        if (busy && !instance->excused && !job_is_decided(job)) {
            ARRAY_PUSH(needed, instance);
            instance_enter(job, instance, INSTANCE_WAITING);
        } else if (instance_is_live(instance)) {
            instance_enter(job, instance,
                           job_is_decided(job) ? INSTANCE_STOPPED : INSTANCE_WAITING);
        }
    }
    return needed;
}

static struct incident describe(const struct job *job, const struct node *node)
{
    char *title = node_title(job, node);
    bool evicted = node->state == NODE_LEAVING;
    uint64_t since_ms = job->now_ms - (evicted ? node->signalled_ms : node->heard_ms);
    struct incident incident = {
        .kind = INCIDENT_NODE_LOST,
        .diagnosis = {.verdict = VERDICT_RETRY, .category = "node", .fingerprint = "10570de0"},
        .exit_code = evicted ? 128 + SIGTERM : 1,
        .detection_ms = since_ms,
        .evicted = evicted,
        .details = alloc_copy(""),
    };
    if (evicted) {
        incident.summary =
            alloc_printf("%s was evicted: it was told to stop, and the others were not", title);
    } else if (node->departed) {
        incident.summary = alloc_printf("the agent of %s has exited", title);
    } else {
        incident.summary = alloc_printf("%s has been silent for %g s", title,
                                        (double)(since_ms - since_ms % 500) / 1000);
    }
    free(title);
    return incident;
}

static void add_culprits(struct incident *incident, struct instances instances)
{
    ARRAY_EACH (item, instances) {
        const struct instance *instance = *item;
        int rank = instance->ranks.count == 1 ? instance->ranks.items[0].number : -1;
        ARRAY_PUSH(incident->culprits, instance_as_culprit(instance, rank));
    }
}

/* What is decided for the most needed of them holds for all. */
static void decide(struct job *job, struct incident *incident, struct instances needed)
{
    struct instance *subject = needed.items[0];
    ARRAY_EACH (instance, needed) {
        subject = (*instance)->role->essential && !subject->role->essential ? *instance : subject;
    }
    add_culprits(incident, needed);
    incident_decide(job, incident, subject);
    bool alone = job->rules->mode == MODE_ASYNC && !subject->role->essential;
    ARRAY_EACH (instance, needed) {
        if (incident->remedy == REMEDY_FAIL_JOB || (alone && incident->remedy == REMEDY_NONE)) {
            instance_enter(job, *instance, INSTANCE_FAILED);
        } else if (alone && *instance != subject) {
            restart_instance(job, *instance, 0, NULL);
        }
    }
    if (incident->remedy == REMEDY_RESTART_INSTANCE) {
        failure_restart_victims(job);
    }
}

static bool awaits_restart(const struct job *job, const struct seat *seat)
{
    bool waiting = false;
    for (size_t i = 0; seat && i < seat->instances.count; i++) {
        waiting |= seat->instances.items[i]->state == INSTANCE_WAITING;
    }
    return waiting && job->status != JOB_CREATING && !job_is_decided(job);
}

static void dismiss(struct job *job, const struct node *node)
{
    if (node->state == NODE_LEAVING && !node->departed && !job_is_decided(job)) {
        node_dismiss(job, node, 128 + SIGTERM,
                     alloc_copy(node->hosts
                                    ? "this node was evicted, and the coordinator goes with it; "
                                      "the job resumes when node 0 is started again"
                                    : "this node was evicted; the job goes on without it"));
    }
}

void loss_of_node(struct job *job, struct node *node)
{
    struct instances needed = write_off(job, node);
    if (needed.count > 0) {
        struct incident incident = describe(job, node);
        decide(job, &incident, needed);
    } else if (awaits_restart(job, node->seat)) {
        struct incident incident = describe(job, node);
        add_culprits(&incident,
                     (struct instances){node->seat->instances.items, node->seat->instances.count});
        incident_record(job, &incident, REMEDY_NONE,
                        alloc_copy("the restart that is under way needs another node"));
    }
    free(needed.items);
    dismiss(job, node);
    if (node->hosts && node->state == NODE_LEAVING) {
        node->signalled_ms = NEVER; /* it keeps its seat: a successor would have no coordinator */
    } else {
        node_remove(job, node);
    }
}

static bool another_node_is_heard(const struct job *job)
{
    for (const struct node *node = job->nodes; node; node = node->hh.next) {
        if (node->state == NODE_ALIVE && node->present > 0) {
            return true;
        }
    }
    return false;
}

/* The others' progress shows that its ranks take part. With no others, or in a job that
 * counts no steps, nothing shows that for long. */
bool loss_can_wait(const struct job *job, const struct node *node)
{
    const struct rules *rules = job->rules;
    if (rules->job_restart || rules->mode != MODE_SYNC || !node->seat || node->present == 0 ||
        node->state != NODE_SUSPECT || job->status != JOB_RUNNING || job_is_decided(job) ||
        job->count[INSTANCE_DEAD] + job->seats_leaving > 0) {
        return false;
    }
    uint64_t pause_ms = MAX(rules->node_timeout_ms, AUTO_FACTOR * job->longest_gap_ms);
    uint64_t silent_ms = job->now_ms - MIN(job->progress_ms, job->now_ms);
    bool witnessed = another_node_is_heard(job);
    bool recent = job->now_ms - node->heard_ms < UNWITNESSED_TIMEOUTS * rules->node_timeout_ms;
    return witnessed ? silent_ms < pause_ms && (job->learned || recent) : recent;
}

/* The grace period is also the time for the other nodes to be signalled. It is
 * cut short only where a node stands ready, and so time is being lost. */
void loss_tick_eviction(struct job *job, struct node *node)
{
    /* A host leaves only on our word, which may have died with our predecessor. */
    if (node->signalled_ms == NEVER && job->now_ms - node->heard_ms <= ROLL_CALL_MS) {
        dismiss(job, node);
    }
    if (node->signalled_ms == NEVER || job_is_decided(job)) {
        return;
    }
    const struct rules *rules = job->rules;
    uint64_t wait_ms = MAX(rules->grace_ms, SIGNAL_SPREAD_MS);
    if (node->present > 0 || node->strays) {
        wait_ms += rules->node_timeout_ms;
    } else if (!node->seat || job->status == JOB_CREATING ||
               (!node->hosts && seat_successor(job, node->seat))) {
        wait_ms = SIGNAL_SPREAD_MS;
    }
    if (job->now_ms - node->signalled_ms >= wait_ms) {
        loss_of_node(job, node);
    }
}

static bool all_are_leaving(const struct job *job)
{
    size_t seated = 0;
    for (const struct node *node = job->nodes; node; node = node->hh.next) {
        if (node->supervises && node->state != NODE_LEAVING) {
            return false;
        }
        seated += node->seat != NULL;
    }
    return seated > 0;
}

/* The ranks of a Sync job save together, so all are asked at once. */
static void evict(struct job *job, const struct seat *seat)
{
    bool needed = false;
    ARRAY_EACH (item, seat->instances) {
        struct instance *instance = *item;
        if (instance_is_live(instance) || instance->state == INSTANCE_DEAD) {
            needed = true;
        }
        if (instance_is_live(instance)) {
            instance->evicted = true;
            instance_enter(job, instance, INSTANCE_WAITING); /* even exit 0 would be no success */
        }
    }
    if (needed && job->rules->mode == MODE_SYNC &&
        job->count[INSTANCE_RUNNING] + job->count[INSTANCE_STARTING] > 0) {
        instances_give_grace(job);
    }
}

void job_node_signalled(struct job *job, struct node *node, int signal)
{
    if (!node->supervises || (node->state == NODE_LEAVING && signal != SIGKILL)) {
        return;
    }
    node->state = NODE_LEAVING;
    node->signalled_ms = job->now_ms;
    seat_update(job, node->seat);
    /* Before the job has formed, the nodes that are here are not all of them. */
    bool whole = job->round > 0 || node->hosts || job->seats_leaving == job->seats.count;
    bool interrupted = signal_stops_job(signal) && node->seat;
    bool rest_gone = job->seats_unready == job->seats.count; /* spares the search at each signal */
    if (interrupted || (whole && rest_gone && all_are_leaving(job))) {
        char *why =
            alloc_printf("stopped by SIG%s", sigabbrev_np(signal == SIGKILL ? SIGINT : signal));
        job_request_stop(job, signal, why);
        free(why);
        return;
    }
    if (node->seat && !job_is_decided(job)) {
        evict(job, node->seat);
    }
}

void job_node_left(struct job *job, struct node *node)
{
    node->departed = true;
    job->changed = true;
    if (node->state == NODE_LEAVING && node->seat && !job_is_decided(job)) {
        ARRAY_EACH (instance, node->seat->instances) {
            instance_mark_gone(job, *instance);
        }
    } else {
        loss_of_node(job, node);
    }
    seats_fill(job);
    job_settle(job);
}

bool loss_may_explain(const struct job *job, uint64_t time_ms, bool victim)
{
    if (job->seats_leaving > 0 && (victim || job->rules->mode == MODE_SYNC)) {
        return true;
    }
    for (const struct node *node = job->nodes; victim && node; node = node->hh.next) {
        if (node->present > 0 && !node->hosts && (node->heard_ms < time_ms || node->restored)) {
            return true;
        }
    }
    return false;
}

void loss_of_last_life(struct job *job)
{
    bool newcomer = false;
    ARRAY_EACH (node, job->bench) {
        newcomer |= !(*node)->restored && (*node)->wanted >= 0 && !node_is_unfit(*node);
    }
    if (!newcomer || job_is_decided(job)) {
        return;
    }
    size_t silent = 0;
    ARRAY_EACH (seat, job->seats) {
        if (seat->node && (!seat->node->restored || seat->node->hosts ||
                           job->now_ms - seat->node->heard_ms < job->rules->node_timeout_ms)) {
            return;
        }
        silent += seat->node != NULL;
    }
    if (silent == 0) {
        return;
    }
    ARRAY_EACH (seat, job->seats) {
        if (seat->node) {
            free(write_off(job, seat->node).items);
            node_remove(job, seat->node);
        }
        *seat->name = '\0';
    }
    job_notice(job,
               alloc_copy("none of the job's earlier nodes is left; resuming it on the new ones"));
    restart_from_nothing(job);
}
