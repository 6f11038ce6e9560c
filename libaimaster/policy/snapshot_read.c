/* The journal's checksums vouch for the values; only what could lead a pointer astray is checked.
 */
#include "base/text.h"
#include "policy/internal.h"
#include "policy/snapshot.h"
#include "policy/snapshot_fields.h"

/* Time for the agents to reconnect and tell what they have kept, before the dead are judged. */
#define CATCH_UP_MS SECONDS(2)

static void read_diagnosis(const Journal__Diagnosis *from, struct diagnosis *to)
{
    if (from) {
        DIAGNOSIS_FIELDS;
        TEXT_COPY(to->category, from->category);
        TEXT_COPY(to->fingerprint, from->fingerprint);
        TEXT_COPY(to->error, from->error);
        TEXT_COPY(to->location, from->location);
    }
}

static struct fault *read_fault(const Journal__Fault *from, struct instance *instance)
{
    if (!from) {
        return NULL;
    }
    struct fault *to = alloc(sizeof *to);
    FAULT_FIELDS;
    to->instance = instance;
    read_diagnosis(from->diagnosis, &to->diagnosis);
    return to;
}

static void read_rank(const Journal__Rank *from, struct instance *instance)
{
    struct rank to[1] = {{.fault = read_fault(from->fault, instance)}};
    RANK_FIELDS;
    ARRAY_PUSH(instance->ranks, *to);
}

static bool read_id(ProtobufCBinaryData from, struct node_id *to)
{
    if (from.len == sizeof *to) {
        memcpy(to, from.data, sizeof *to);
    }
    return from.len == sizeof *to;
}

static struct instance *add_guest(struct job *job, const char *name)
{
    char role[sizeof job->by_name->role_name];
    TEXT_COPY(role, name);
    role[strcspn(role, "-")] = '\0';
    return name[strlen(role)] ? job_add(job, role, (int)strtol(name + strlen(role) + 1, NULL, 10))
                              : NULL;
}

static bool read_instance(const Journal__Instance *from, struct job *job)
{
    struct instance *to = job->supervised ? job_find(job, from->name) : add_guest(job, from->name);
    if (!to || (unsigned)from->state >= INSTANCE_STATES) {
        return false;
    }
    struct node_id id;
    struct node *host = read_id(from->host, &id) ? job_find_node(job, &id) : to->host;
    instance_place(to, NULL);
    INSTANCE_FIELDS;
    job->present += to->present;
    instance_place(to, host);
    TEXT_COPY(to->node, from->node);
    instance_set_serving(job, to, from->serving);
    instance_enter(job, to, (enum instance_state)from->state);
    to->backoff = (struct backoff){from->next_delay_ms, from->start_ms};
    to->sample.steps = from->steps;
    to->fault = read_fault(from->fault, to);
    for (size_t i = 0; i < from->n_ranks; i++) {
        read_rank(from->ranks[i], to);
    }
    return (host || !to->present) && (to->fault || to->state != INSTANCE_DEAD) &&
           (job->supervised || to->ranks.count > 0);
}

static void read_endpoint(const Journal__Endpoint *from, struct endpoint *to)
{
    endpoint_copy(to, from ? &(struct endpoint){from->host, {from->ports, from->n_ports}}
                           : &(struct endpoint){0});
}

/* Our absence was not its silence, so it has the whole of --node-timeout again. */
static bool read_node(const Journal__Node *from, struct job *job)
{
    struct node_id id;
    if (!read_id(from->id, &id) || MAX(from->seat, from->wanted) >= (int)job->seats.count) {
        return false;
    }
    struct node *to = alloc(sizeof *to);
    *to = (struct node){.id = id,
                        .logs = alloc_copy(from->logs),
                        .restored = true,
                        .joined_ms = job->now_ms,
                        .heard_ms = job->now_ms};
    NODE_FIELDS;
    to->state = to->state == NODE_SUSPECT ? NODE_ALIVE : to->state;
    TEXT_COPY(to->name, from->name);
    to->check_failure = to->check == CHECK_FAILED ? alloc_copy(from->check_failure) : NULL;
    read_endpoint(from->endpoint, &to->endpoint);
    node_add(job, to);
    if (from->seat >= 0) {
        seat_take(job, &job->seats.items[from->seat], to);
    }
    return true;
}

static void read_seats(const Journal__Snapshot *from, struct job *job)
{
    struct topology topology = {.framework = (enum framework)from->framework,
                                .nodes = (int)from->n_seats};
    for (size_t i = 0; i < from->n_roles; i++) {
        ARRAY_PUSH(topology.roles, (struct topology_role){.count = from->roles[i]->count});
        TEXT_COPY(topology.roles.items[i].name, from->roles[i]->name);
    }
    seats_make(job, &topology);
    free(topology.roles.items);
    for (size_t i = 0; i < from->n_seats; i++) {
        TEXT_COPY(job->seats.items[i].name, from->seats[i]->name);
        read_endpoint(from->seats[i]->endpoint, &job->seats.items[i].endpoint);
    }
}

static bool read_whole(const Journal__Snapshot *from, struct job *to)
{
    JOB_FIELDS;
    to->backoff = (struct backoff){from->next_delay_ms, from->start_ms};
    to->reason = job_is_decided(to) ? alloc_copy(from->reason) : NULL;
    if (from->n_seats > 0) {
        to->id = to->id ? to->id : alloc_copy(from->id);
        read_seats(from, to);
    }
    bool sound = (unsigned)to->status <= JOB_STOPPED;
    for (size_t i = 0; sound && i < from->n_nodes; i++) {
        sound = read_node(from->nodes[i], to);
    }
    for (size_t i = 0; sound && i < from->n_instances; i++) {
        sound = read_instance(from->instances[i], to);
    }
    to->scan_ms = to->watch_ms = to->now_ms;
    to->root_deadline_ms = to->count[INSTANCE_DEAD] > 0 ? to->now_ms + CATCH_UP_MS : NEVER;
    /* An answer that crossed our death is no answer to a new question. */
    to->inquiry.id = to->now_ms;
    return sound;
}

static bool has_same_host(const Journal__Snapshot *from, const struct node_id *host)
{
    struct node_id id;
    for (size_t i = 0; i < from->n_nodes; i++) {
        if (from->nodes[i]->hosts) {
            return host && read_id(from->nodes[i]->id, &id) && memcmp(&id, host, sizeof id) == 0;
        }
    }
    return !host;
}

bool snapshot_restore_job(struct job *job, struct bytes bytes, const struct node_id *host)
{
    Journal__Snapshot *from = journal__snapshot__unpack(NULL, bytes.size, bytes.data);
    if (!from) {
        return false;
    }
    struct job *to = job;
    HISTORY_FIELDS;
    for (size_t i = 0; i < from->n_tallies; i++) {
        char *what = from->tallies[i]->name;
        const char *owner = strsep(&what, "/");
        tally_find(job, owner, what ? what : "")->count = from->tallies[i]->count;
    }
    bool anew = !has_same_host(from, host) ||
                (job->id && from->n_seats > 0 && strcmp(job->id, from->id) != 0);
    for (size_t i = 0; anew && i < from->n_instances; i++) {
        job_restore_attempt(job, from->instances[i]->name, from->instances[i]->attempt);
    }
    bool sound = anew || read_whole(from, job);
    journal__snapshot__free_unpacked(from, NULL);
    return sound;
}

bool snapshot_restore_incident(struct job *job, struct bytes bytes)
{
    Journal__Incident *from = journal__incident__unpack(NULL, bytes.size, bytes.data);
    if (!from) {
        return false;
    }
    struct incident to[1] = {{.summary = alloc_copy(from->summary),
                              .details = alloc_copy(from->details),
                              .outcome = alloc_copy(from->outcome)}};
    INCIDENT_FIELDS;
    read_diagnosis(from->diagnosis, &to->diagnosis);
    for (size_t i = 0; i < from->n_culprits; i++) {
        struct culprit culprit = {.rank = from->culprits[i]->rank,
                                  .attempt = from->culprits[i]->attempt};
        TEXT_COPY(culprit.instance, from->culprits[i]->instance);
        TEXT_COPY(culprit.node, from->culprits[i]->node);
        ARRAY_PUSH(to->culprits, culprit);
    }
    ARRAY_PUSH(job->incidents, *to);
    journal__incident__free_unpacked(from, NULL);
    return (unsigned)to->kind <= INCIDENT_NODE_LOST && (unsigned)to->remedy <= REMEDY_FAIL_JOB;
}
