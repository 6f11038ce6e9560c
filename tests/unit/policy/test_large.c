/* What differs in a job of many nodes. */
#include <criterion/criterion.h>

#include "policy/snapshot/snapshot.h"
#include "policy/step.h"

static const struct rules rules = {.node_timeout_ms = SECONDS(30),
                                   .restart_timeout_ms = SECONDS(60),
                                   .hang_interval_ms = SECONDS(60)};

static struct job_output output;

static struct job_reply give(struct job *job, const struct job_input *input)
{
    return job_step(job, job_last_time(job), input, &output);
}

/* One ps and `nodes` workers, all just told to start. */
static struct job *start(int nodes)
{
    struct topology_role roles[] = {{.name = "ps", .count = 1}, {.name = "worker", .count = nodes}};
    struct topology topology = {.roles = {roles, COUNT_OF(roles)}, .nodes = nodes};
    struct job *job = job_new(&(struct job_config){.rules = &rules, .id = ""});
    for (int rank = 0; rank < nodes; rank++) {
        struct join_request request = {.id = {{'a', rank / 256, rank % 256}},
                                       .name = "node",
                                       .logs = "",
                                       .job_id = "",
                                       .topology = &topology,
                                       .rank = rank};
        cr_assert(give(job, JOB_INPUT(JOIN, .join = &request)).node);
    }
    cr_assert_eq(job->counts.in[INSTANCE_STARTING], nodes + 1);
    job_output_clear(&output);
    return job;
}

static uint64_t repeats_after_ms(int nodes)
{
    struct job *job = start(nodes);
    while (output.actions.count == 0) {
        job_step(job, (struct job_time){.now_ms = job->now_ms + 100}, JOB_INPUT(TICK), &output);
        give(job,
             JOB_INPUT(HEARTBEAT, .node = job->cluster.nodes, .report = &(struct node_report){0}));
    }
    cr_assert(output.actions.items[0].kind == ACTION_START && output.actions.items[0].repeated);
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
        give(job, JOB_INPUT(STARTED, .instance = *instance, .pid = 1));
        give(job, JOB_INPUT(RANK_RAISED, .instance = *instance, .rank = -1, .diagnosis = &longest));
        for (int rank = 0; rank < 20; rank++) {
            give(job, JOB_INPUT(RANK_ATTACHED, .instance = *instance, .rank = rank, .pid = 1));
            give(job, JOB_INPUT(RANK_RAISED, .instance = *instance, .rank = rank,
                                .diagnosis = &longest));
        }
    }
    struct bytes bytes = snapshot_of_job(job);
    struct job *twin = job_new(&(struct job_config){.rules = &rules});
    cr_assert(snapshot_restore_job(twin, bytes, NULL));
    cr_assert_eq(twin->counts.in[INSTANCE_RUNNING], 201);
    ARRAY_EACH (instance, twin->instances) {
        cr_assert_eq((*instance)->ranks.count, 20);
        cr_assert_str_eq((*instance)->ranks.items[19].fault->diagnosis.error, longest.error);
    }
    free(bytes.data);
    job_free(twin);
    job_free(job);
}
