#include "agent/kept_state.h"

#include "agent/attempt.h"
#include "kept/versions.h"
#include "wire/message.h"

void kept_state_describe(const struct agent *agent, Wire__KeptVersions *out)
{
    const struct kept_store *store = agent->config->store;
    struct kept_versions versions =
        store ? kept_index_versions(store->index, 0) : (struct kept_versions){0};
    kept_versions_to_wire(versions, out);
    free(versions.items);
}

void kept_state_post(struct agent *agent)
{
    bool idle = agent->config->store != NULL;
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        idle &= attempt->gone;
    }
    if (idle) {
        Wire__KeptVersions kept;
        kept_state_describe(agent, &kept);
        agent_post(agent, WIRE_EVENT(KEPT, .kept = &kept));
        kept_versions_free_wire(&kept);
    }
}

void kept_state_take_choice(const struct agent *agent, const Wire__Orders *orders, int node_rank)
{
    struct kept_index *index = agent->config->store ? agent->config->store->index : NULL;
    if (!index || index->generation == orders->kept_generation) {
        return;
    }
    struct kept_versions chosen = kept_versions_from_wire(orders->chosen);
    index->chosen_count = (uint32_t)chosen.count;
    for (size_t i = 0; i < chosen.count; i++) {
        index->chosen[i] = chosen.items[i];
    }
    index->node_rank = node_rank;
    index->generation = orders->kept_generation;
    free(chosen.items);
}
