/* Checks the policy's running counts against a recount. */
#include "world.h"

static void expect(const char *what, size_t kept, size_t counted)
{
    if (kept != counted) {
        world_fail("counts: %s is %zu, and a recount gives %zu", what, kept, counted);
    }
}

static void audit_instances(const struct job *job)
{
    size_t count[INSTANCE_STATES] = {0};
    size_t present = 0;
    size_t busy = 0;
    size_t done = 0;
    ARRAY_EACH (item, job->instances) {
        const struct instance *instance = *item;
        bool trains = instance->role->duty == DUTY_TRAIN && !instance->serving;
        count[instance->state]++;
        present += instance->present;
        busy += trains && instance->state <= INSTANCE_DEAD;
        done +=
            trains && (instance->state == INSTANCE_SUCCEEDED || instance->state == INSTANCE_FAILED);
        if ((instance->present && !instance->node) ||
            (instance->slot && instance->node != instance->slot->node)) {
            world_fail("counts: %s has the wrong host, or none", instance->name);
        }
    }
    for (int state = 0; state < INSTANCE_STATES; state++) {
        expect("count[]", job->counts.in[state], count[state]);
    }
    expect("present", job->counts.present, present);
    expect("trainers_busy", job->counts.trainers_busy, busy);
    expect("trainers_done", job->counts.trainers_done, done);
}

static void audit_slots(const struct job *job)
{
    size_t unready = 0;
    size_t leaving = 0;
    ARRAY_EACH (slot, job->cluster.slots) {
        const struct node *node = slot->node;
        unready += !node || node->state != NODE_ALIVE || node->has_stale_attempts ||
                   node->check != CHECK_PASSED;
        leaving += node && node->state == NODE_LEAVING;
        if (node && node->slot != slot) {
            world_fail("counts: slot %d and %s disagree", slot->rank, node->name);
        }
    }
    expect("slots_unready", job->cluster.slots_unready, unready);
    expect("slots_leaving", job->cluster.slots_leaving, leaving);
}

static void audit_nodes(const struct job *job)
{
    size_t spares = 0;
    for (const struct node *node = job->cluster.nodes; node; node = node->hh.next) {
        size_t present = 0;
        ARRAY_EACH (instance, job->instances) {
            present += (*instance)->present && (*instance)->node == node;
        }
        expect("a node's present", node->present, present);
        spares += node->supervises && !node->slot;
    }
    expect("spares", job->cluster.spares.count, spares);
}

void audit_counts(const struct job *job)
{
    audit_instances(job);
    audit_slots(job);
    audit_nodes(job);
}
