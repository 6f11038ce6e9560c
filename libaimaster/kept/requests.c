#include "kept/requests.h"

#include <errno.h>
#include <sys/param.h>

/* With NULL, it keeps nothing. Older snapshots stay, to fall back to. */
static void resume_from(struct kept_holding *holding, const struct kept_version *version)
{
    struct kept_entry *entry = holding->entry;
    int chosen = version ? kept_entry_find(entry, version) : -1;
    for (int k = 0; k < KEPT_SLOTS; k++) {
        if (chosen < 0 || kept_slot_is_older(&entry->slots[chosen], &entry->slots[k])) {
            entry->slots[k].mark = 0;
        }
    }
    holding->resumed = chosen < 0 ? (struct kept_version){0} : *version;
    holding->on_disk = holding->loaded ? holding->resumed : holding->on_disk;
    holding->loaded = false;
    holding->opener.pid = 0;
    entry->ended = entry->refused = false;
}

static const struct kept_version *chosen_for(const struct kept_index *index, uint64_t series)
{
    for (size_t i = 0; i < MIN(index->chosen_count, KEPT_VERSIONS_MAX); i++) {
        if (index->chosen[i].series == series) {
            return &index->chosen[i];
        }
    }
    return NULL;
}

void requests_apply_choice(struct kept_server *server)
{
    const struct kept_index *index = server->slots.index;
    if (server->generation == index->generation) {
        return;
    }
    server->generation = index->generation;
    HOLDINGS_EACH (holding, &server->slots, 0) {
        resume_from(holding, chosen_for(index, holding->entry->series));
        if (!holding->resumed.mark) {
            slots_remove(holding);
        }
    }
}

static bool is_in_use(const struct kept_holding *holding)
{
    struct process now;
    return holding->opener.pid && proc_read(holding->opener.pid, &now) &&
           now.start == holding->opener.start && now.state != 'Z';
}

static bool has_new_snapshot(const struct kept_server *server, const struct kept_holding *holding)
{
    bool found = false;
    for (size_t k = 0; k < KEPT_SLOTS; k++) {
        const struct kept_slot *slot = &holding->entry->slots[k];
        found |= slot->mark && slot->generation == server->generation;
    }
    return found;
}

/* A process that has called exec begins its script anew, as a warm start may before its first step.
 */
static void forget_earlier_image(struct kept_server *server, pid_t pid, uint32_t image)
{
    HOLDINGS_EACH (holding, &server->slots, 0) {
        if (holding->opener.pid == pid && holding->image != image && is_in_use(holding)) {
            holding->entry->ended = false;
            holding->opener.start = 0;
            holding->opener.pid = has_new_snapshot(server, holding) ? pid : 0;
        }
    }
}

/* The rank was started again within its generation, by a launcher or in an Async job, so the
 * coordinator has made no choice. We can, if all ranks of the series are here, and none that has
 * taken a snapshot still runs. Else the rank must exit, until the whole job is restarted. */
static int choose_locally(struct kept_server *server, const struct kept_entry *reopened)
{
    uint32_t idle = 0;
    bool changed = false;
    HOLDINGS_EACH (holding, &server->slots, reopened->series) {
        idle += !is_in_use(holding) || !has_new_snapshot(server, holding);
        changed |= has_new_snapshot(server, holding);
    }
    if (idle < reopened->world_size) {
        return changed || chosen_for(server->slots.index, reopened->series) ? ENODATA : 0;
    }
    struct kept_versions versions = kept_index_versions(server->slots.index, reopened->series);
    kept_versions_choose(&versions, FALLBACK_NONE);
    HOLDINGS_EACH (holding, &server->slots, reopened->series) {
        if (!is_in_use(holding)) {
            resume_from(holding, versions.count ? versions.items : NULL);
        }
    }
    free(versions.items);
    return 0;
}

/* A name that is in use, or whose training has ended, stands for the next series of that name. */
static uint64_t series_named(struct kept_server *server, uint64_t name, uint32_t rank)
{
    for (uint64_t series = name;; series++) {
        const struct kept_holding *holding = slots_find(&server->slots, series, rank);
        if (series && (!holding || !(holding->entry->ended || is_in_use(holding)))) {
            return series;
        }
    }
}

static size_t count_series(struct kept_slots *slots)
{
    struct kept_versions series = {0};
    HOLDINGS_EACH (holding, slots, 0) {
        ARRAY_PUSH(series, (struct kept_version){.series = holding->entry->series});
    }
    kept_versions_merge(&series);
    free(series.items);
    return series.count;
}

/* Forgets a series that has ended and whose final state is the only cost of forgetting it: after
 * a restart, it is trained again. Returns false if there is none. */
static bool forget_an_ended_series(struct kept_slots *slots)
{
    HOLDINGS_EACH (candidate, slots, 0) {
        uint64_t series = candidate->entry->series;
        bool ended = true;
        HOLDINGS_EACH (holding, slots, series) {
            ended &= holding->entry->ended;
        }
        if (ended) {
            HOLDINGS_EACH (holding, slots, series) {
                slots_remove(holding);
            }
            return true;
        }
    }
    return false;
}

static struct kept_holding *open_entry(struct kept_server *server, uint64_t series,
                                       const struct kept_request *request)
{
    struct kept_slots *slots = &server->slots;
    struct kept_holding *holding = slots_open(slots, series, request->rank, request->world_size);
    if (holding && count_series(slots) > KEPT_SERIES_MAX && !forget_an_ended_series(slots)) {
        slots_remove(holding);
        errno = ENOSPC;
        return NULL;
    }
    return holding;
}

/* A later series has taken a step, so all ranks of the earlier ones have their final snapshots. */
static void trim_ended_series(struct kept_slots *slots)
{
    HOLDINGS_EACH (holding, slots, 0) {
        for (int k = 0; holding->entry->ended && k < KEPT_SLOTS; k++) {
            if (kept_is_final(holding->entry->slots[k].mark)) {
                slots_release(holding, k);
            }
        }
    }
}

static int reserve(struct kept_server *server, struct kept_holding *holding, uint64_t size)
{
    struct kept_slots *slots = &server->slots;
    uint64_t series = holding->entry->series;
    size_t peers = 0;
    HOLDINGS_EACH (peer, slots, series) {
        if (peer->entry->refused) {
            return ENOMEM;
        }
        peers += peer != holding && peer->capacity == 0;
    }
    trim_ended_series(slots);
    char *error = slots_reserve(holding, size, peers);
    while (error && forget_an_ended_series(slots)) {
        free(error);
        error = slots_reserve(holding, size, peers);
    }
    if (!error) {
        return 0;
    }
    /* Snapshots that they already have stay, since those are better than none. */
    HOLDINGS_EACH (peer, slots, series) {
        peer->entry->refused = true;
        if (holding->capacity == 0) {
            slots_release(peer, -1);
        }
    }
    ARRAY_PUSH(server->warnings, alloc_printf("the training state is not kept: %s", error));
    free(error);
    return ENOMEM;
}

struct kept_reply requests_answer(struct kept_server *server, const struct kept_request *request,
                                  pid_t pid)
{
    if (request->rank >= request->world_size || request->size > KEPT_SIZE_MAX) {
        return (struct kept_reply){.error = EINVAL};
    }
    requests_apply_choice(server);
    forget_earlier_image(server, pid, request->image);
    bool opens = request->kind == KEPT_OPEN || !request->series;
    uint64_t series =
        opens ? series_named(server, request->series, request->rank) : request->series;
    struct kept_holding *holding = open_entry(server, series, request);
    if (!holding) {
        return (struct kept_reply){.error = errno};
    }
    struct kept_reply reply = {
        .entry = (uint32_t)(holding - server->slots.holdings), .series = series, .resumed = -1};
    if (!opens) {
        reply.error = reserve(server, holding, request->size);
    } else if (holding->opener.pid) {
        reply.error = choose_locally(server, holding->entry);
    } else if (!holding->resumed.mark && !holding->capacity &&
               chosen_for(server->slots.index, series)) {
        reply.error = ENODATA; /* its peers will resume, and it must not start anew beside them */
    }
    if (opens && holding->resumed.mark) {
        reply.resumed = kept_entry_find(holding->entry, &holding->resumed);
    }
    if (!reply.error) {
        proc_read(pid, &holding->opener);
        holding->image = request->image;
    }
    reply.capacity = holding->capacity;
    return reply;
}
