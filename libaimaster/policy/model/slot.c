#include "policy/model/slot.h"

#include "base/text.h"
#include "policy/model/instance.h"

void slots_create(struct job *job, const struct topology *topology)
{
    job->supervised = true;
    job->topology = (struct topology){.framework = topology->framework, .nodes = topology->nodes};
    for (int rank = 0; rank < topology->nodes; rank++) {
        ARRAY_PUSH(job->cluster.slots, (struct slot){.rank = rank});
    }
    job->cluster.slots_unready = job->cluster.slots.count;
    job->cluster.missing_told_ms = job->now_ms;
    int rank = 0;
    ARRAY_EACH (role, topology->roles) {
        ARRAY_PUSH(job->topology.roles, *role);
        for (int index = 0; index < role->count; index++) {
            struct instance *instance = instance_add(job, role->name, index);
            instance->rank = rank;
            instance->slot =
                &job->cluster.slots
                     .items[topology_slot(topology, &(struct assignment){role, index, rank++})];
            ARRAY_PUSH(instance->slot->instances, instance);
        }
    }
}

void slots_free(struct job *job)
{
    ARRAY_EACH (slot, job->cluster.slots) {
        free(slot->endpoint.hostname);
        free(slot->endpoint.ports.items);
        free(slot->instances.items);
    }
    free(job->cluster.slots.items);
    free(job->cluster.spares.items);
    free(job->topology.roles.items);
}

bool node_is_available(const struct node *node)
{
    return node && node->state == NODE_ALIVE && !node->has_stale_attempts;
}

bool node_can_work(const struct node *node)
{
    return node && node->check == CHECK_PASSED && node_is_available(node);
}

void slot_update(struct job *job, struct slot *slot)
{
    job->modified = true;
    if (slot) {
        bool ready = node_can_work(slot->node);
        bool leaving = slot->node && slot->node->state == NODE_LEAVING;
        job->cluster.slots_unready += slot->ready - ready;
        job->cluster.slots_leaving += leaving - slot->leaving;
        slot->ready = ready;
        slot->leaving = leaving;
    }
}

void spares_remove(struct job *job, const struct node *node)
{
    for (size_t i = job->cluster.spares.count; i-- > 0;) {
        if (job->cluster.spares.items[i] == node) {
            job->cluster.spares.count--;
            memmove(&job->cluster.spares.items[i], &job->cluster.spares.items[i + 1],
                    (job->cluster.spares.count - i) * sizeof(struct node *));
            return;
        }
    }
}

static void put(struct job *job, struct slot *slot, struct node *node)
{
    slot->node = node;
    ARRAY_EACH (instance, slot->instances) {
        instance_set_node(*instance, node);
    }
    slot_update(job, slot);
}

/* The slot keeps its ports until the next generation, since an Async job's other instances know
 * them. */
void slot_fill(struct job *job, struct slot *slot, struct node *node)
{
    spares_remove(job, node);
    node->slot = slot;
    TEXT_COPY(slot->name, node->name);
    free(slot->endpoint.hostname);
    slot->endpoint.hostname = alloc_copy(node->endpoint.hostname);
    put(job, slot, node);
}

void slot_vacate(struct job *job, struct slot *slot)
{
    ARRAY_PUSH(job->cluster.spares, slot->node);
    slot->node->slot = NULL;
    put(job, slot, NULL);
}
