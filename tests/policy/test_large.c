/* What differs in a job of many nodes. */
#include <criterion/criterion.h>

#include "policy/snapshot.h"

static const struct rules rules = {.node_timeout_ms = SECONDS(30),
                                   .restart_timeout_ms = SECONDS(60),
                                   .hang_interval_ms = SECONDS(60)};

/* One ps and `nodes` workers, all just told to start. */
static struct job *start(int nodes)
{
    struct topology_role roles[] = {{.name = "ps", .count = 1}, {.name = "worker", .count = nodes}};
    struct topology topology = {.roles = {roles, COUNT_OF(roles)}, .nodes = nodes};
    struct job *job = job_new(&rules, "");
    for (int rank = 0; rank < nodes; rank++) {
        struct applicant applicant = {.id = {{'a', rank / 256, rank % 256}},
                                      .name = "node",
                                      .logs = "",
                                      .job_id = "",
                                      .topology = &topology,
                                      .rank = rank};
        cr_assert(job_join(job, &applicant, &(char *){NULL}));
    }
    cr_assert_eq(job->count[INSTANCE_STARTING], nodes + 1);
    job_clear_actions(job);
    return job;
}

static uint64_t repeats_after_ms(int nodes)
{
    struct job *job = start(nodes);
    while (job->actions.count == 0) {
        job_tick(job, job->now_ms + 100);
        job_node_holds(job, job->nodes, 0, NULL, 0);
    }
    cr_assert(job->actions.items[0].kind == ACTION_START && job->actions.items[0].repeated);
    uint64_t now_ms = job->now_ms;
    job_free(job);
    return now_ms;
}

Test(large, an_order_that_no_heartbeat_shows_is_repeated_later)
{
    cr_assert_eq(repeats_after_ms(2), 500);
    cr_assert_eq(repeats_after_ms(4000), 1500);
}

Test(large, an_instance_is_found_only_by_its_exact_name)
{
    static const char *const others[] = {"worker-3",  "worker--1", "worker-01",         "worker-+1",
                                         "worker- 1", "worker-",   "worker-2147483647", "ps-1",
                                         "chief-0",   "",          "worker-4294967297"};
    struct job *job = start(3);
    ARRAY_EACH (instance, job->instances) {
        cr_assert_eq(job_find(job, (*instance)->name), *instance);
    }
    for (size_t i = 0; i < COUNT_OF(others); i++) {
        cr_assert_null(job_find(job, others[i]), "%s", others[i]);
    }
    job_free(job);
}

/* Instances are packed a slice at a time, into room whose size is only estimated. */
Test(large, a_snapshot_holds_every_instance_with_the_longest_of_errors)
{
    struct diagnosis longest = {.rank = -1};
    memset(longest.error, 'e', sizeof longest.error - 1);
    memset(longest.location, 'l', sizeof longest.location - 1);
    struct job *job = start(200);
    ARRAY_EACH (instance, job->instances) {
        job_instance_started(job, *instance, 1);
        job_rank_raised(job, *instance, -1, &longest);
        for (int rank = 0; rank < 20; rank++) {
            job_rank_attached(job, *instance, rank, 1);
            job_rank_raised(job, *instance, rank, &longest);
        }
    }
    struct bytes bytes = snapshot_of_job(job);
    struct job *twin = job_new(&rules, NULL);
    cr_assert(snapshot_restore_job(twin, bytes, NULL));
    cr_assert_eq(twin->count[INSTANCE_RUNNING], 201);
    ARRAY_EACH (instance, twin->instances) {
        cr_assert_eq((*instance)->ranks.count, 20);
        cr_assert_str_eq((*instance)->ranks.items[19].fault->diagnosis.error, longest.error);
    }
    free(bytes.data);
    job_free(twin);
    job_free(job);
}
