/* The agents: who may join, whether each is heard, and whether it does as it was told. */
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>

#include "base/text.h"
#include "policy/internal.h"

/* A heartbeat may cross an order, so a younger one is not repeated. In a large job both wait
 * in long queues, which repeating every order would only make longer. */
#define REPEAT_MS 500
#define NODES_PER_MS 4

/* A node that is heard this long after another asked for its rank is no predecessor. */
#define RIVAL_MS 500

/* No job gets this far, and the attempts after it must still fit in an int. */
#define ATTEMPT_MAX (1 << 30)

/* In a node's record, in place of its count of hardware faults. */
#define FAILED_ITS_CHECK (-1)

struct node *job_find_node(struct job *job, const struct node_id *id)
{
    struct node *node;
    HASH_FIND(hh, job->nodes, id, sizeof *id, node);
    return node;
}

void endpoint_copy(struct endpoint *to, const struct endpoint *from)
{
    free(to->host);
    to->host = alloc_copy(from->host ? from->host : "");
    to->ports.count = 0;
    ARRAY_EACH (port, from->ports) {
        ARRAY_PUSH(to->ports, *port);
    }
}

void node_add(struct job *job, struct node *node)
{
    HASH_ADD(hh, job->nodes, id, sizeof node->id, node);
    if (node->supervises) {
        ARRAY_PUSH(job->bench, node);
    }
    job->changed = true;
}

static void node_free(struct node *node)
{
    free(node->logs);
    free(node->check_failure);
    free(node->gpus.items);
    free(node->endpoint.host);
    free(node->endpoint.ports.items);
    free(node);
}

/* Its agent may come back, and must not do so with a clean record. */
static struct tally *hardware_record(struct job *job, const struct node_id *id, bool make)
{
    char name[20];
    snprintf(name, sizeof name, "%016" PRIx64,
             text_hash(TEXT_HASH_START, (const char *)id, sizeof *id));
    return make || tally_count(job, "hardware", name) ? tally_find(job, "hardware", name) : NULL;
}

void node_remove(struct job *job, struct node *node)
{
    if (node->hardware_faults > 0 || node->check == CHECK_FAILED) {
        hardware_record(job, &node->id, true)->count =
            node->check == CHECK_FAILED ? FAILED_ITS_CHECK : node->hardware_faults;
    }
    if (node->seat) {
        seat_vacate(job, node->seat);
    }
    bench_remove(job, node);
    HASH_DEL(job->nodes, node); /* NOLINT(clang-analyzer-unix.Malloc): it misreads uthash */
    node_free(node);
    job->nodes_removed++;
    job->changed = true;
}

void nodes_free(struct job *job)
{
    struct node *node = job->nodes;
    HASH_CLEAR(hh, job->nodes);
    while (node) {
        struct node *next = node->hh.next;
        node_free(node);
        node = next;
    }
}

char *node_title(const struct job *job, const struct node *node)
{
    if (node->seat && job->seats.count > 1) {
        return alloc_printf("node %d (%s)", node->seat->rank, node->name);
    }
    return alloc_printf("%s %s", node->supervises && !node->seat ? "the spare" : "node",
                        node->name);
}

void node_dismiss(struct job *job, const struct node *node, int exit_code, char *why)
{
    job_push(job,
             (struct action){
                 .kind = ACTION_DISMISS, .node = node->id, .id = (uint64_t)exit_code, .text = why});
}

static char *other_topology(const struct job *job, const struct topology *topology)
{
    const struct topology *known = job->supervised ? &job->topology : job->expected_topology;
    if (!known) {
        return NULL;
    }
    char *ours = topology_text(known);
    char *theirs = topology_text(topology);
    char *reason =
        strcmp(ours, theirs) == 0
            ? NULL
            : alloc_printf("it already has a job of another shape: %s there, and %s here", ours,
                           theirs);
    free(ours);
    free(theirs);
    return reason;
}

/* With no --job-id, only the command tells this job's nodes from those of an earlier launch. */
static char *other_command(const struct job *job, const struct applicant *applicant)
{
    uint64_t command = job->expected_command;
    for (const struct node *node = job->nodes; node && !command; node = node->hh.next) {
        command = node->state == NODE_ALIVE ? node->command : 0;
    }
    return command && command != applicant->command
               ? alloc_copy("it already has a job, with another command; if they are meant to "
                            "differ, give all "
                            "nodes one --job-id")
               : NULL;
}

static char *objection(const struct job *job, const struct applicant *applicant)
{
    if (!applicant->topology) {
        return NULL;
    }
    const char *id = applicant->job_id;
    if (job->id && strcmp(job->id, id) != 0) {
        return alloc_printf("it belongs to another job: --job-id is '%s' there, and '%s' here",
                            job->id, id);
    }
    if (job_is_decided(job) && applicant->holding_count == 0 && applicant->rank >= 0) {
        return alloc_copy("it already has a job, which has ended");
    }
    if (!job->supervised && (job->instances.count > 0 || job_is_decided(job))) {
        return alloc_copy("it already has a job, which another launcher runs");
    }
    char *reason = other_topology(job, applicant->topology);
    /* A scheduler's pods may differ, but its id is the same for each step and requeue. */
    bool may_differ = applicant->job_id_given ||
                      (*id && (!applicant->run_id || applicant->run_id == job->run_id));
    return reason || may_differ ? reason : other_command(job, applicant);
}

/* Takes `news`. */
static void tell_of(struct job *job, const struct node *node, char *news)
{
    char *title = node_title(job, node);
    job_notice(job, alloc_printf("%s %s", title, news));
    free(title);
    free(news);
}

/* The journal was behind, or lost. Attempts never go back, so the job's next one is later still. */
static void catch_up(struct job *job, const struct node *node, const struct holding *holding)
{
    struct instance *instance = job_find(job, holding->instance);
    if (!instance || !node->supervises || holding->token > ATTEMPT_MAX ||
        (int)holding->token <= instance->attempt) {
        return;
    }
    instance->attempt = (int)holding->token;
    job->changed = true;
    if (node->seat && job->relaunched && !job_is_decided(job)) {
        tell_of(job, node, alloc_copy("runs attempts that the journal lacks; restarting the job"));
        restart_job(job, job->rules->grace_ms, NULL);
    }
}

/* A separate coordinator's first node may be left over from an earlier launch. It must not keep
 * the new ones out. */
static void dismiss_left_over_nodes(struct job *job, const struct applicant *newcomer)
{
    if (job->round > 0 || !job->run_id || job->expected_command || newcomer->run_id ||
        newcomer->job_id_given || !newcomer->topology) {
        return;
    }
    struct node *node;
    struct node *next;
    HASH_ITER (hh, job->nodes, node, next) {
        if (node->veteran && node->command && node->command != newcomer->command) {
            node_dismiss(job, node, EXIT_REFUSED, alloc_copy("its job has another command"));
            node_remove(job, node);
            job->run_id = 0;
        }
    }
}

struct node *job_join(struct job *job, const struct applicant *applicant, char **reason)
{
    struct node *known = job_find_node(job, &applicant->id);
    if (known) {
        known->command = applicant->command;
        for (size_t i = 0; i < applicant->holding_count; i++) {
            catch_up(job, known,
                     &applicant->holdings[i]); /* no heartbeat has those that are gone */
        }
        return known;
    }
    dismiss_left_over_nodes(job, applicant);
    *reason = objection(job, applicant);
    if (*reason) {
        return NULL;
    }
    struct node *node = alloc(sizeof *node);
    *node = (struct node){.id = applicant->id,
                          .logs = alloc_copy(applicant->logs),
                          .supervises = applicant->topology != NULL,
                          .hosts = applicant->hosts,
                          .veteran = applicant->holding_count > 0,
                          .wanted = applicant->rank,
                          .command = applicant->command,
                          .check = applicant->topology && job->rules->sanity_check ? CHECK_DUE
                                                                                   : CHECK_PASSED,
                          .joined_ms = job->now_ms,
                          .heard_ms = job->now_ms,
                          .last_event = applicant->last_event};
    const struct tally *record = hardware_record(job, &node->id, false);
    if (record && record->count == FAILED_ITS_CHECK) {
        node->check = CHECK_FAILED;
        node->check_ms = job->now_ms;
        node->check_failure = alloc_copy("it had failed its check before it was lost");
    } else if (record) {
        node->hardware_faults = record->count;
    }
    job->run_id = job->run_id ? job->run_id : applicant->run_id;
    TEXT_COPY_CLEAN(node->name, applicant->name);
    endpoint_copy(&node->endpoint, &applicant->endpoint);
    node_add(job, node);
    if (node->supervises && !job->supervised) {
        job->id = job->id ? job->id : alloc_copy(applicant->job_id);
        seats_make(job, applicant->topology);
        restart_from_nothing(job);
    }
    if (applicant->signal) {
        job_node_signalled(job, node, applicant->signal); /* before it can be given a seat */
    }
    job_node_holds(job, node, node->last_event, applicant->holdings, applicant->holding_count);
    seats_fill(job);
    job_settle(job);
    return node;
}

void job_node_heard(struct job *job, struct node *node)
{
    if (node->state == NODE_SUSPECT) {
        node->state = NODE_ALIVE;
        tell_of(job, node, alloc_copy("is heard again"));
        seat_update(job, node->seat);
    }
    node->heard_ms = job->now_ms;
    node->restored = false;
}

void node_set_gpus(struct node *node, const struct gpu_reading *readings, size_t count)
{
    node->gpus.count = 0;
    for (size_t i = 0; i < count; i++) {
        ARRAY_PUSH(node->gpus, readings[i]);
    }
}

bool job_node_takes_event(struct job *job, struct node *node, uint64_t number)
{
    if (number != node->last_event + 1) {
        return false;
    }
    node->last_event = number;
    job->changed = true;
    return true;
}

static bool order_is_overdue(const struct job *job, const struct instance *instance)
{
    return job->now_ms - instance->ordered_ms >= REPEAT_MS + HASH_COUNT(job->nodes) / NODES_PER_MS;
}

/* Returns whether it is a stray. */
static bool check_holding(struct job *job, struct node *node, const struct holding *holding)
{
    struct instance *instance = job_find(job, holding->instance);
    if (!instance) {
        return false;
    }
    catch_up(job, node, holding);
    if (holding->gone) {
        return false;
    }
    bool current = holding->token == instance->token;
    if (current && (node->supervises ? instance->present && instance->host == node
                                     : instance->present || !instance->stop_signal)) {
        bool obeys = instance->stop_signal == SIGKILL ? holding->killing : holding->stopping;
        instance->seen = instance->host == node;
        if (instance->stop_signal && !obeys && order_is_overdue(job, instance)) {
            instance_order(job, instance, node, NULL, true);
        }
        return false;
    }
    /* With no grace: it must not write a checkpoint over its successor's. */
    if (job->supervised && !holding->killing) {
        job_push(job, (struct action){.kind = ACTION_STOP,
                                      .instance = instance,
                                      .node = node->id,
                                      .repeated = true,
                                      .id = holding->token,
                                      .signal = SIGKILL});
    }
    return node->supervises;
}

void job_node_holds(struct job *job, struct node *node, uint64_t last_event,
                    const struct holding *holdings, size_t count)
{
    if (last_event != node->last_event) {
        return;
    }
    bool strays = false;
    for (size_t i = 0; i < count; i++) {
        strays |= check_holding(job, node, &holdings[i]);
    }
    for (size_t i = 0; node->seat && i < node->seat->instances.count; i++) {
        struct instance *instance = node->seat->instances.items[i];
        if (instance->present && !instance->seen && order_is_overdue(job, instance)) {
            instance_order(job, instance, node, NULL, true);
        }
        instance->seen = false;
    }
    if (strays != node->strays) {
        node->strays = strays;
        if (strays) {
            job_notice(job, alloc_printf("%s still runs an earlier attempt, which is being killed",
                                         node->name));
        }
        job->changed = true;
        seat_update(job, node->seat);
        seats_fill(job);
        job_settle(job);
    }
}

/* A recreated pod waits for its predecessor to be lost. A second node with one rank is a mistake.
 */
static void refuse_rival(struct job *job, struct node *node)
{
    if (!node->supervises || node->seat || node->veteran || node->wanted < 0 ||
        node_is_unfit(node)) {
        return;
    }
    const struct node *holder = job->seats.items[node->wanted].node;
    if (!holder || holder->wanted != node->wanted || holder->state != NODE_ALIVE ||
        holder->restored || holder->heard_ms < node->joined_ms + RIVAL_MS) {
        return;
    }
    node_dismiss(
        job, node, EXIT_REFUSED,
        alloc_printf("it already has a job, whose node %d is %s", node->wanted, holder->name));
    node_remove(job, node);
}

static void call(struct job *job, struct node *node)
{
    uint64_t silent_ms = node->hosts ? 0 : job->now_ms - node->heard_ms;
    uint64_t timeout_ms = job->rules->node_timeout_ms;
    if (silent_ms >= timeout_ms && !node->departed && !loss_can_wait(job, node)) {
        loss_of_node(job, node);
        return;
    }
    switch (node->state) {
    case NODE_ALIVE:
        if (silent_ms >= timeout_ms / 2) {
            node->state = NODE_SUSPECT;
            seat_update(job, node->seat);
            job_push(job, (struct action){.kind = ACTION_PING, .node = node->id});
            tell_of(job, node,
                    alloc_printf("has been silent for %g s, and is lost at %g s (--node-timeout)%s",
                                 (double)timeout_ms / 2000, (double)timeout_ms / 1000,
                                 loss_can_wait(job, node) ? ", unless the job trains on" : ""));
        } else {
            check_tick(job, node);
            refuse_rival(job, node);
        }
        break;
    case NODE_SUSPECT:
        break;
    case NODE_LEAVING:
        loss_tick_eviction(job, node);
        break;
    }
}

void nodes_tick(struct job *job)
{
    if (job->now_ms < job->roll_call_ms) {
        return;
    }
    job->roll_call_ms = job->now_ms + ROLL_CALL_MS;
    if (job->status >= JOB_SUCCEEDED) {
        return;
    }
    loss_of_last_life(job);
    struct node *node;
    struct node *next;
    HASH_ITER (hh, job->nodes, node, next) {
        call(job, node);
    }
    seats_fill(job);
    seats_tell_vacancies(job);
}
