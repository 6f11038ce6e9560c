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
        if ((instance->present && !instance->host) ||
            (instance->seat && instance->host != instance->seat->node)) {
            world_fail("counts: %s has the wrong host, or none", instance->name);
        }
    }
    for (int state = 0; state < INSTANCE_STATES; state++) {
        expect("count[]", job->count[state], count[state]);
    }
    expect("present", job->present, present);
    expect("trainers_busy", job->trainers_busy, busy);
    expect("trainers_done", job->trainers_done, done);
}

static void audit_seats(const struct job *job)
{
    size_t unready = 0;
    size_t leaving = 0;
    ARRAY_EACH (seat, job->seats) {
        const struct node *node = seat->node;
        unready +=
            !node || node->state != NODE_ALIVE || node->strays || node->check != CHECK_PASSED;
        leaving += node && node->state == NODE_LEAVING;
        if (node && node->seat != seat) {
            world_fail("counts: seat %d and %s disagree", seat->rank, node->name);
        }
    }
    expect("seats_unready", job->seats_unready, unready);
    expect("seats_leaving", job->seats_leaving, leaving);
}

static void audit_nodes(const struct job *job)
{
    size_t benched = 0;
    for (const struct node *node = job->nodes; node; node = node->hh.next) {
        size_t present = 0;
        ARRAY_EACH (instance, job->instances) {
            present += (*instance)->present && (*instance)->host == node;
        }
        expect("a node's present", node->present, present);
        benched += node->supervises && !node->seat;
    }
    expect("the bench", job->bench.count, benched);
}

void audit_counts(const struct job *job)
{
    audit_instances(job);
    audit_seats(job);
    audit_nodes(job);
}
