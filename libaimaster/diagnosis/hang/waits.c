#include "diagnosis/hang/waits.h"

#include <string.h>
#include <sys/param.h>

enum { MAX_KINDS = 32 };

#define NONE SIZE_MAX

struct edge {
    size_t to;
    size_t next;
};

/* The first nodes are the suspects. The others stand for "all members of this
 * group that are behind", which keeps the edges linear in the ranks. */
struct graph {
    struct suspects *suspects;
    ARRAY(size_t) first_edge;
    ARRAY(struct edge) edges;
};

struct group_member {
    struct suspect *suspect;
    const struct evidence_collective *counter;
};

struct group_members {
    struct group_member *items;
    size_t count;
};

static size_t add_node(struct graph *graph)
{
    ARRAY_PUSH(graph->first_edge, NONE);
    return graph->first_edge.count - 1;
}

static void add_edge(struct graph *graph, size_t from, size_t to)
{
    ARRAY_PUSH(graph->edges, (struct edge){to, graph->first_edge.items[from]});
    graph->first_edge.items[from] = graph->edges.count - 1;
}

static size_t node_of(const struct graph *graph, const struct suspect *suspect)
{
    return (size_t)(suspect - graph->suspects->items);
}

static bool is_kind(const struct evidence_collective *counter, const char *kind)
{
    return strncmp(counter->kind, kind, sizeof counter->kind) == 0;
}

bool waits_is_point_to_point(const struct evidence_collective *call)
{
    return is_kind(call, "send") || is_kind(call, "recv");
}

static bool in_flight(struct group_member member)
{
    return member.counter->entered > member.counter->left &&
           member.suspect->subject->state != SUBJECT_EXITED;
}

static void hold_up(struct graph *graph, struct group_member waiter, size_t node)
{
    add_edge(graph, node_of(graph, waiter.suspect), node);
    if (!waiter.suspect->held_up) {
        waiter.suspect->held_up = true;
        waiter.suspect->call = waiter.counter;
    }
}

static void miss(struct suspect *late, uint64_t entered, struct group_member waiter)
{
    if (!late->missed) {
        late->missed = waiter.counter;
        late->missed_by = waiter.suspect;
        late->missed_number = entered + 1;
    }
}

/* Whether a counter that is not there can be taken for 0. */
static bool counts_everything(const struct suspect *suspect)
{
    size_t count = suspect->subject->collectives.count;
    return count > 0 && count < WAITS_FULL_PAGE;
}

static bool receives_from_anyone(const struct suspect *suspect)
{
    ARRAY_EACH (counter, suspect->subject->collectives) {
        if (is_kind(counter, "recv") && counter->peer < 0) {
            return true;
        }
    }
    return false;
}

static void trace_message(struct graph *graph, struct group_member waiter)
{
    struct suspect *peer = suspects_by_rank(graph->suspects, waiter.counter->peer);
    if (!peer || peer == waiter.suspect || !counts_everything(peer)) {
        return;
    }
    bool sends = is_kind(waiter.counter, "send");
    uint64_t entered = 0;
    ARRAY_EACH (counter, peer->subject->collectives) {
        if (is_kind(counter, sends ? "recv" : "send") && counter->group == waiter.counter->group &&
            counter->peer == waiter.suspect->rank) {
            entered = counter->entered;
        }
    }
    /* Once a receive names no sender, the two sides' counts no longer pair up. */
    bool paired = !receives_from_anyone(sends ? peer : waiter.suspect);
    if (paired ? entered < waiter.counter->entered : !peer->call) {
        hold_up(graph, waiter, node_of(graph, peer));
        miss(peer, paired ? entered : waiter.counter->left, waiter);
    }
}

static int compare_entered(const void *a, const void *b)
{
    uint64_t left = ((const struct group_member *)a)->counter->entered;
    uint64_t right = ((const struct group_member *)b)->counter->entered;
    return (left > right) - (left < right);
}

/* Each member once, with its counter of that kind, the furthest behind first. */
static struct group_members sort_by_entered(struct group_members group, const char *kind)
{
    static const struct evidence_collective never;
    struct group_members sorted = {0};
    for (size_t at = 0; at < group.count;) {
        struct group_member member = {group.items[at].suspect, &never};
        for (; at < group.count && group.items[at].suspect == member.suspect; at++) {
            member = is_kind(group.items[at].counter, kind) ? group.items[at] : member;
        }
        if (member.counter != &never || counts_everything(member.suspect)) {
            ARRAY_PUSH(sorted, member);
        }
    }
    if (sorted.count) {
        qsort(sorted.items, sorted.count, sizeof *sorted.items, compare_entered);
    }
    return sorted;
}

static void trace_kind(struct graph *graph, struct group_members group, const char *kind)
{
    struct group_members sorted = sort_by_entered(group, kind);
    size_t behind = NONE;
    size_t linked = 0;
    ARRAY_EACH (member, sorted) {
        if (!in_flight(*member)) {
            continue;
        }
        if (sorted.items[linked].counter->entered < member->counter->entered) {
            size_t node = add_node(graph);
            if (behind != NONE) {
                add_edge(graph, node, behind);
            }
            behind = node;
        }
        for (; sorted.items[linked].counter->entered < member->counter->entered; linked++) {
            add_edge(graph, behind, node_of(graph, sorted.items[linked].suspect));
            miss(sorted.items[linked].suspect, sorted.items[linked].counter->entered, *member);
        }
        if (behind != NONE) {
            hold_up(graph, *member, behind);
        }
    }
    free(sorted.items);
}

static void trace_group(struct graph *graph, struct group_members group)
{
    const char *traced[MAX_KINDS];
    size_t count = 0;
    ARRAY_EACH (member, group) {
        bool skip = count == MAX_KINDS || !in_flight(*member);
        for (size_t i = 0; !skip && i < count; i++) {
            skip = is_kind(member->counter, traced[i]);
        }
        if (!skip) {
            traced[count++] = member->counter->kind;
            trace_kind(graph, group, member->counter->kind);
        }
    }
}

static int compare_groups(const void *a, const void *b)
{
    const struct group_member *left = a;
    const struct group_member *right = b;
    if (left->counter->group != right->counter->group) {
        return left->counter->group < right->counter->group ? -1 : 1;
    }
    return (left->suspect > right->suspect) - (left->suspect < right->suspect);
}

static void trace_groups(struct graph *graph, struct group_members all)
{
    if (all.count) {
        qsort(all.items, all.count, sizeof *all.items, compare_groups);
    }
    for (size_t start = 0, end = 0; start < all.count; start = end) {
        while (end < all.count &&
               all.items[end].counter->group == all.items[start].counter->group) {
            end++;
        }
        trace_group(graph, (struct group_members){all.items + start, end - start});
    }
}

/* Tarjan's search for strongly connected components, stopped at the first one that it completes. No
 * edge leaves that one, so its members wait only for each other. */
static void mark_cycle(struct graph *graph, size_t start)
{
    struct visit {
        size_t order; /* from 1 */
        size_t low;
        size_t parent;
    } *visits = alloc(graph->first_edge.count * sizeof *visits);
    size_t visited = 1;
    size_t node = start;
    visits[start] = (struct visit){1, 1, NONE};
    for (;;) {
        struct visit *visit = &visits[node];
        size_t *edge = &graph->first_edge.items[node];
        if (*edge != NONE) {
            size_t to = graph->edges.items[*edge].to;
            *edge = graph->edges.items[*edge].next;
            if (visits[to].order) {
                visit->low = MIN(visit->low, visits[to].order);
            } else {
                visited++;
                visits[to] = (struct visit){visited, visited, node};
                node = to;
            }
        } else if (visit->low < visit->order) {
            node = visit->parent;
            visits[node].low = MIN(visits[node].low, visit->low);
        } else {
            break;
        }
    }
    for (size_t i = 0; visits[node].order < visited && i < graph->suspects->count; i++) {
        graph->suspects->items[i].in_cycle = visits[i].order >= visits[node].order;
    }
    free(visits);
}

/* Sorts a suspect's counters into messages in flight and those of groups. */
static void gather(struct suspect *suspect, struct group_members *messages,
                   struct group_members *groups)
{
    for (size_t i = 0; i < MIN(suspect->subject->collectives.count, WAITS_FULL_PAGE); i++) {
        struct group_member member = {suspect, &suspect->subject->collectives.items[i]};
        if (is_kind(member.counter, "finalize")) {
            suspect->activity = in_flight(member) ? ACTIVITY_LEAVING : suspect->activity;
            continue;
        }
        if (in_flight(member) && !suspect->call) {
            suspect->call = member.counter;
        }
        if (!waits_is_point_to_point(member.counter)) {
            ARRAY_PUSH(*groups, member);
        } else if (in_flight(member)) {
            ARRAY_PUSH(*messages, member);
        }
    }
}

void waits_trace(struct suspects *suspects)
{
    struct graph graph = {.suspects = suspects};
    struct group_members messages = {0};
    struct group_members groups = {0};
    ARRAY_EACH (suspect, *suspects) {
        add_node(&graph);
        gather(suspect, &messages, &groups);
    }
    trace_groups(&graph, groups);
    ARRAY_EACH (message, messages) {
        trace_message(&graph, *message);
    }
    ARRAY_EACH (suspect, *suspects) {
        /* All members have entered its call, which stays in flight only because it has not yet
         * waited for the result. */
        if (suspect->missed && !suspect->held_up && suspect_is_surely_elsewhere(suspect)) {
            suspect->call = NULL;
        }
    }
    for (size_t node = 0; graph.edges.items && node < graph.first_edge.count; node++) {
        if (graph.first_edge.items[node] != NONE) {
            mark_cycle(&graph, node);
            break;
        }
    }
    free(messages.items);
    free(groups.items);
    free(graph.first_edge.items);
    free(graph.edges.items);
}
