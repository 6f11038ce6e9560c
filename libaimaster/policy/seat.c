/* Which node runs which of a supervised job's instances. */
#include <stdio.h>

#include "base/text.h"
#include "policy/internal.h"

#define UNFIT_HARDWARE_FAULTS 2
#define VACANCY_NEWS_MS SECONDS(2)
#define VACANCY_REMINDER_MS SECONDS(60)
#define RUNS_NAMED 20

bool node_is_unfit(const struct node *node)
{
    return node->hardware_faults >= UNFIT_HARDWARE_FAULTS || node->check == CHECK_FAILED;
}

void seats_make(struct job *job, const struct topology *topology)
{
    job->supervised = true;
    job->topology = (struct topology){.framework = topology->framework, .nodes = topology->nodes};
    for (int rank = 0; rank < topology->nodes; rank++) {
        ARRAY_PUSH(job->seats, (struct seat){.rank = rank});
    }
    job->seats_unready = job->seats.count;
    job->vacancy_told_ms = job->now_ms;
    int rank = 0;
    ARRAY_EACH (role, topology->roles) {
        ARRAY_PUSH(job->topology.roles, *role);
        for (int index = 0; index < role->count; index++) {
            struct instance *instance = job_add(job, role->name, index);
            instance->rank = rank;
            instance->seat =
                &job->seats
                     .items[topology_slot(topology, &(struct assignment){role, index, rank++})];
            ARRAY_PUSH(instance->seat->instances, instance);
        }
    }
}

void seats_free(struct job *job)
{
    ARRAY_EACH (seat, job->seats) {
        free(seat->endpoint.host);
        free(seat->endpoint.ports.items);
        free(seat->instances.items);
    }
    free(job->seats.items);
    free(job->bench.items);
    free(job->topology.roles.items);
}

static bool can_sit(const struct node *node)
{
    return node && node->state == NODE_ALIVE && !node->strays;
}

static bool can_work(const struct node *node)
{
    return node && node->check == CHECK_PASSED && can_sit(node);
}

void seat_update(struct job *job, struct seat *seat)
{
    job->changed = true;
    if (seat) {
        bool ready = can_work(seat->node);
        bool leaving = seat->node && seat->node->state == NODE_LEAVING;
        job->seats_unready += seat->ready - ready;
        job->seats_leaving += leaving - seat->leaving;
        seat->ready = ready;
        seat->leaving = leaving;
    }
}

void bench_remove(struct job *job, const struct node *node)
{
    for (size_t i = job->bench.count; i-- > 0;) {
        if (job->bench.items[i] == node) {
            job->bench.count--;
            memmove(&job->bench.items[i], &job->bench.items[i + 1],
                    (job->bench.count - i) * sizeof(struct node *));
            return;
        }
    }
}

static void put(struct job *job, struct seat *seat, struct node *node)
{
    seat->node = node;
    ARRAY_EACH (instance, seat->instances) {
        instance_place(*instance, node);
    }
    seat_update(job, seat);
}

/* The ports stay for the rest of the round, since an Async job's others know them. */
void seat_take(struct job *job, struct seat *seat, struct node *node)
{
    bench_remove(job, node);
    node->seat = seat;
    TEXT_COPY(seat->name, node->name);
    free(seat->endpoint.host);
    seat->endpoint.host = alloc_copy(node->endpoint.host);
    put(job, seat, node);
}

void seat_vacate(struct job *job, struct seat *seat)
{
    ARRAY_PUSH(job->bench, seat->node);
    seat->node->seat = NULL;
    put(job, seat, NULL);
}

/* A spare only replaces: it does not stand in for a node that is still on its way. But
 * in a job that is resumed, one that has not come within --node-timeout is lost. */
static bool is_open_to_spares(const struct job *job, const struct seat *seat)
{
    const struct rules *rules = job->rules;
    bool resumed = job->status == JOB_CREATING && job->instances.items[0]->attempt >= 0;
    uint64_t since_ms = job->restart_deadline_ms - rules->restart_timeout_ms;
    return *seat->name || (resumed && job->now_ms - since_ms >= rules->node_timeout_ms);
}

/* Higher is better; 0 cannot have the seat. */
static int claim(const struct job *job, const struct node *node, const struct seat *seat)
{
    if (!can_sit(node) || node->restored) {
        return 0;
    }
    if (node->wanted == seat->rank && !node_is_unfit(node)) {
        return 3;
    }
    const struct node *holder = node->wanted < 0 ? NULL : job->seats.items[node->wanted].node;
    bool spoken_for = node->wanted >= 0 && !node->veteran && !node_is_unfit(node) &&
                      (!holder || holder->wanted == node->wanted);
    return !is_open_to_spares(job, seat) || spoken_for || !can_work(node) ? 0
           : node_is_unfit(node)                                          ? 1
                                                                          : 2;
}

struct node *seat_successor(const struct job *job, const struct seat *seat)
{
    struct node *best = NULL;
    int best_claim = 0;
    ARRAY_EACH (node, job->bench) {
        int its_claim = claim(job, *node, seat);
        best = its_claim > best_claim ? *node : best;
        best_claim = MAX(best_claim, its_claim);
    }
    return best;
}

/* The others of an Async job would dial the old host for ever. The fault has been paid for. */
static void mend_addresses(struct job *job, const struct seat *seat)
{
    bool dialled = topology_slots_addressed(&job->topology) > 1 &&
                   job->count[INSTANCE_RUNNING] + job->count[INSTANCE_STARTING] > 0;
    bool needed = false;
    ARRAY_EACH (instance, seat->instances) {
        needed |=
            (*instance)->state == INSTANCE_WAITING && (*instance)->role->duty != DUTY_EVALUATE;
    }
    if (!dialled || !needed || !job->relaunched) {
        return;
    }
    if (job->rules->job_restart) {
        job_notice(job, alloc_printf("restarting the job, so that all learn node %d's new address",
                                     seat->rank));
        restart_job(job, job->rules->grace_ms, NULL);
    } else {
        ending_fail(job, 1,
                    alloc_printf("node %d has moved to %s, and the other instances learn its "
                                 "address only if they restart; --enable-job-restart is off",
                                 seat->rank, seat->name));
    }
}

static void fill(struct job *job, struct seat *seat)
{
    struct node *node = seat->node ? NULL : seat_successor(job, seat);
    if (node && *seat->name) {
        job_notice(job, alloc_printf("%s takes the place of node %d (%s)", node->name, seat->rank,
                                     seat->name));
    } else if (node && node->wanted != seat->rank) {
        job_notice(job, alloc_printf("%s takes the place of node %d", node->name, seat->rank));
    }
    if (node) {
        bool moves = seat->endpoint.host && strcmp(seat->endpoint.host, node->endpoint.host) != 0;
        seat_take(job, seat, node);
        if (moves) {
            mend_addresses(job, seat);
        }
    }
}

void seats_fill(struct job *job)
{
    if (job_is_decided(job)) {
        return;
    }
    bool spares = false;
    for (size_t i = job->bench.count; i-- > 0;) {
        const struct node *node = i < job->bench.count ? job->bench.items[i] : NULL;
        if (node && node->wanted >= 0) {
            fill(job, &job->seats.items[node->wanted]);
        }
        spares |= node && !node->seat;
    }
    /* While a large job forms, a search of all seats at each join would cost too much. */
    bool due = job->round > 0 || job->roll_call_ms == job->now_ms + ROLL_CALL_MS;
    for (size_t i = 0; spares && due && job->seats_unready > 0 && i < job->seats.count; i++) {
        fill(job, &job->seats.items[i]);
    }
}

void seat_give_way(struct job *job, struct seat *seat)
{
    seat_vacate(job, seat);
    fill(job, seat);
}

static bool should_give_way(const struct job *job, const struct seat *seat)
{
    const struct node *successor =
        seat->node && node_is_unfit(seat->node) ? seat_successor(job, seat) : NULL;
    return can_work(successor) && !node_is_unfit(successor);
}

bool seat_review(struct job *job, struct seat *seat)
{
    if (!seat->ready || !should_give_way(job, seat)) {
        return seat->ready;
    }
    ARRAY_EACH (instance, seat->instances) {
        if (instance_is_live(*instance)) {
            return true;
        }
    }
    if (seat->node->present > 0) {
        return false;
    }
    job_notice(job, alloc_printf("node %d (%s) has had %d hardware faults, and gives way",
                                 seat->rank, seat->name, seat->node->hardware_faults));
    seat_give_way(job, seat);
    return seat->ready && job->relaunched && !job_is_decided(job);
}

void seats_begin_round(struct job *job)
{
    ARRAY_EACH (seat, job->seats) {
        seat_review(job, seat);
        endpoint_copy(&seat->endpoint, &seat->node->endpoint);
    }
}

/* A seat moves whole, so in an Async job the culprit's neighbours restart with it.
 * Returns false if the job cannot do without one of them. */
static bool clear_seat(struct job *job, const struct seat *seat)
{
    ARRAY_EACH (instance, seat->instances) {
        if (instance_is_live(*instance) && (*instance)->role->essential) {
            return false;
        }
    }
    ARRAY_EACH (instance, seat->instances) {
        if (instance_is_live(*instance)) {
            restart_instance(job, *instance, job->rules->grace_ms, NULL);
        }
    }
    return true;
}

void seats_note_incident(struct job *job, const struct incident *incident)
{
    if (incident->culprits.count == 0 ||
        strcmp(incident->diagnosis.category, "gpu_hardware") != 0) {
        return;
    }
    const struct instance *culprit = job_find(job, incident->culprits.items[0].instance);
    if (culprit && culprit->seat && culprit->host) {
        culprit->host->hardware_faults++;
        bool wanted_empty = job->rules->sanity_check || should_give_way(job, culprit->seat);
        bool empties = incident->remedy == REMEDY_RESTART_JOB ||
                       (incident->remedy == REMEDY_RESTART_INSTANCE && wanted_empty &&
                        clear_seat(job, culprit->seat));
        if (empties && job->rules->sanity_check && culprit->host->check == CHECK_PASSED) {
            culprit->host->check = CHECK_DUE;
            seat_update(job, culprit->seat);
        }
    }
}

/* As in "1 (gpu-07), 3-5". Returns how many there are. */
static size_t list_vacant(const struct job *job, FILE *out)
{
    const struct seat *seats = job->seats.items;
    size_t vacant = 0;
    size_t runs = 0;
    for (size_t first = 0, last = 0; first < job->seats.count; first = ++last) {
        if (seats[first].node) {
            continue;
        }
        while (!*seats[first].name && last + 1 < job->seats.count && !seats[last + 1].node &&
               !*seats[last + 1].name) {
            last++;
        }
        vacant += last - first + 1;
        if (++runs > RUNS_NAMED) {
            fputs(runs == RUNS_NAMED + 1 ? " and others" : "", out);
            continue;
        }
        fprintf(out, "%s%zu", runs > 1 ? ", " : "", first);
        if (last > first) {
            fprintf(out, "-%zu", last);
        } else if (*seats[first].name) {
            fprintf(out, " (%s)", seats[first].name);
        }
    }
    return vacant;
}

static char *describe_vacancy(const struct job *job, size_t *vacant)
{
    char *list;
    FILE *out = open_memstream(&list, &(size_t){0});
    *vacant = list_vacant(job, out);
    fclose(out);
    char *text = *vacant ? alloc_printf("node%s %s %s missing", *vacant == 1 ? "" : "s", list,
                                        *vacant == 1 ? "is" : "are")
                         : NULL;
    free(list);
    return text;
}

char *seats_vacancy(const struct job *job)
{
    return describe_vacancy(job, &(size_t){0});
}

void seats_tell_vacancies(struct job *job)
{
    if (job->seats_unready == 0 || job->count[INSTANCE_WAITING] == 0 || job_is_decided(job)) {
        job->vacancy_told_ms = job->now_ms;
        job->vacancies_told = 0;
    }
    uint64_t since_ms = job->now_ms - job->vacancy_told_ms;
    if (since_ms < VACANCY_NEWS_MS) {
        return;
    }
    size_t vacant;
    char *text = describe_vacancy(job, &vacant);
    if (text && (vacant != job->vacancies_told || since_ms >= VACANCY_REMINDER_MS)) {
        job_notice(
            job, alloc_printf("waiting for %zu of %zu nodes: %s", vacant, job->seats.count, text));
        job->vacancy_told_ms = job->now_ms;
        job->vacancies_told = vacant;
    }
    free(text);
}
