/* Ranks that hold a job back. Steps take 100 ms. */

#include "policy/snapshot/snapshot.h"
#include "sim.h"

static struct sim *start_training(const char *flags)
{
    struct sim *sim = sim_start("worker=4", flags);
    for (int rank = 0; rank < 4; rank++) {
        sim_rank_attach(sim, sim_job(sim)->instances.items[rank]->name, rank);
    }
    BEHAVE(sim, "*", .stepping = true, .outside_us = 60000);
    return sim;
}

Test(straggler, one_that_stays_slow_is_reported_with_its_cost_and_never_restarted)
{
    struct sim *sim = start_training("--enable-job-restart --enable-job-hang-detection");
    BEHAVE(sim, "worker-2", .stepping = true, .outside_us = 90000);
    sim_run_for(sim, SECONDS(100));
    expect_trace(sim, "20.0 straggler: worker-2 (rank 2\n");
    const struct rank *rank = job_find(sim_job(sim), "worker-2")->ranks.items;
    cr_assert_float_eq(rank->slowdown, 1.5, 1e-9);
    cr_assert_float_eq(rank->cost, 0.3, 1e-9);
    BEHAVE(sim, "worker-2", .stepping = true, .outside_us = 60000);
    sim_run_for(sim, SECONDS(100));
    expect_trace(sim, "120.0 worker-2 (rank 2) keeps up with its peers again\n");
    sim_free(sim);
}

Test(straggler, the_journal_keeps_what_it_takes_to_clear_it)
{
    struct sim *sim = start_training("");
    BEHAVE(sim, "worker-2", .stepping = true, .outside_us = 90000);
    sim_run_for(sim, SECONDS(100));
    struct bytes bytes = snapshot_of_job(sim_job(sim));
    struct job *resumed = job_new(&(struct job_config){.rules = sim_job(sim)->rules});
    cr_assert(snapshot_restore_job(resumed, bytes, &sim_job(sim)->cluster.nodes->id));
    cr_assert_eq(job_find(resumed, "worker-2")->ranks.items->slow_rounds, 10);
    job_free(resumed);
    free(bytes.data);
    sim_free(sim);
}

Test(straggler, a_passing_slowness_is_not)
{
    struct sim *sim = start_training("");
    for (int i = 0; i < 10; i++) {
        BEHAVE(sim, "worker-2", .stepping = true, .outside_us = 90000);
        sim_run_for(sim, SECONDS(8));
        BEHAVE(sim, "worker-2", .stepping = true, .outside_us = 60000);
        sim_run_for(sim, SECONDS(2));
    }
    expect_trace(sim, "");
    sim_free(sim);
}

/* The medians of a job whose samples differ widely in size are this far apart by chance. */
Test(straggler, nor_hours_of_uneven_steps)
{
    struct sim *sim = start_training("");
    unsigned short seed[3] = {1, 2, 3};
    for (int round = 0; round < 3 * 1800; round++) {
        ARRAY_EACH (instance, sim_job(sim)->instances) {
            BEHAVE(sim, (*instance)->name, .stepping = true,
                   .outside_us = 42000 + nrand48(seed) % 36000);
        }
        sim_run_for(sim, SECONDS(2));
    }
    expect_trace(sim, "");
    sim_free(sim);
}

Test(straggler, nor_a_small_difference_nor_one_that_costs_little)
{
    struct sim *sim = start_training("");
    BEHAVE(sim, "worker-2", .stepping = true, .outside_us = 70000);
    sim_run_for(sim, SECONDS(100));
    BEHAVE(sim, "*", .stepping = true, .outside_us = 1000);
    BEHAVE(sim, "worker-2", .stepping = true, .outside_us = 3000);
    sim_run_for(sim, SECONDS(100));
    expect_trace(sim, "");
    sim_free(sim);
}

Test(straggler, nor_a_worker_of_an_async_job_which_holds_nobody_back)
{
    struct sim *sim = start_training("--job-execution-mode=Async");
    BEHAVE(sim, "worker-2", .stepping = true, .outside_us = 90000);
    sim_run_for(sim, SECONDS(100));
    expect_trace(sim, "");
    sim_free(sim);
}
