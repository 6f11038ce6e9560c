/* Preload only: the ranks of a launcher that is not ours. */

#include "sim.h"

#define RESTART "--enable-job-restart "

static void launch(struct sim *sim, int ranks, enum retries retries)
{
    for (int rank = 0; rank < ranks; rank++) {
        cr_assert_eq(sim_attach(sim, rank, ranks, retries), ANSWER_OK);
    }
}

Test(preload, the_job_succeeds_when_all_its_ranks_have_and_the_coordinator_exits_at_once)
{
    struct sim *sim = sim_start_preload("");
    sim_attach(sim, 0, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-0", 0, NULL);
    sim_run_for(sim, SECONDS(5));
    sim_attach(sim, 1, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-1", 0, NULL);
    expect_trace(sim, "0.0 1 of 2 ranks have attached and finished\n"
                      "5.0 Succeeded 0\n"
                      "5.0 exit\n");
    sim_free(sim);
}

Test(preload, ranks_that_never_attach_are_not_waited_for_for_ever)
{
    struct sim *sim = sim_start_preload("--job-restart-timeout=60");
    sim_attach(sim, 0, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-0", 0, NULL);
    sim_run_for(sim, SECONDS(61));
    expect_trace(sim, "0.0 1 of 2 ranks have attached and finished\n"
                      "60.0 Failed 1\n"
                      "60.0 exit\n");
    sim_free(sim);
}

Test(preload, to_restart_is_to_kill_the_ranks_and_wait_for_the_launcher)
{
    struct sim *sim =
        sim_start_preload(RESTART "--enable-job-hang-detection --job-hang-interval=20");
    launch(sim, 2, RETRIES_LEFT);
    sim_trace_processes(sim);
    sim_run_for(sim, SECONDS(100));
    expect_trace(sim, "20.0 hang: restart_job\n"
                      "20.0 stop worker-0 KILL 1\n"
                      "20.0 stop worker-1 KILL 1\n");
    cr_assert_eq(job_status(sim_job(sim)), JOB_RESTARTING);
    launch(sim, 2, RETRIES_LEFT);
    cr_assert_eq(job_status(sim_job(sim)), JOB_RUNNING);
    cr_assert_eq(sim_job(sim)->restart.count, 1);
    cr_assert_eq(job_find(sim_job(sim), "worker-1")->attempt, 1);
    sim_free(sim);
}

Test(preload, if_none_comes_back_the_job_has_failed)
{
    struct sim *sim = sim_start_preload(RESTART "--job-restart-timeout=60");
    launch(sim, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-1", -1, &KILLED);
    sim_run_for(sim, SECONDS(61));
    expect_trace(sim, "0.0 failure worker-1/1: restart_job\n"
                      "60.0 Failed 1\n"
                      "60.0 exit\n");
    expect_reason(sim, "--job-restart-timeout");
    sim_free(sim);
}

Test(preload, past_a_limit_ranks_that_attach_are_ended)
{
    struct sim *sim = sim_start_preload(RESTART "--max-num-of-job-restart=1");
    launch(sim, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-1", 3, &ECC);
    launch(sim, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-0", 4, &ECC);
    sim_run_for(sim, SECONDS(100));
    cr_assert_eq(sim_attach(sim, 0, 2, RETRIES_SPENT), ANSWER_KILL);
    sim_run_for(sim, SECONDS(4));
    expect_trace(sim, "0.0 failure worker-1/1: restart_job\n"
                      "0.0 failure worker-0/0: fail_job\n"
                      "0.0 Failed 4\n"
                      "103.0 exit\n");
    sim_free(sim);
}

Test(preload, a_launcher_that_says_nothing_of_retries_is_waited_for_half_a_minute)
{
    struct sim *sim = sim_start_preload(RESTART);
    launch(sim, 1, RETRIES_UNKNOWN);
    sim_exit(sim, "worker-0", 1, &BUG);
    sim_run_for(sim, SECONDS(31));
    expect_trace(sim, "0.0 failure worker-0/0: fail_job\n"
                      "0.0 Failed 1\n"
                      "30.0 exit\n");
    sim_free(sim);
}

Test(preload, with_job_restart_off_a_failure_is_only_recorded_and_the_launcher_may_retry)
{
    struct sim *sim = sim_start_preload("");
    launch(sim, 2, RETRIES_LEFT);
    sim_trace_processes(sim);
    sim_exit(sim, "worker-1", 1, &BUG);
    sim_exit(sim, "worker-0", -1, &KILLED);
    sim_run_for(sim, SECONDS(60));
    launch(sim, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-0", 0, NULL);
    sim_exit(sim, "worker-1", 0, NULL);
    expect_trace(sim, "0.0 failure worker-1/1: none\n"
                      "60.0 Succeeded 0\n"
                      "60.0 exit\n");
    cr_assert_eq(sim_job(sim)->restart.count, 1);
    sim_free(sim);
}

Test(preload, a_survivor_that_exits_0_on_the_launchers_sigterm_is_expected_back)
{
    struct sim *sim = sim_start_preload("");
    launch(sim, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-1", 1, &ECC);
    sim_exit(sim, "worker-0", 0, NULL);
    sim_attach(sim, 1, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-1", 0, NULL);
    expect_trace(sim, "0.0 failure worker-1/1: none\n");
    cr_assert_eq(sim_job(sim)->restart.count, 1);
    sim_free(sim);
}

Test(preload, survivors_that_train_on_are_not_harmed_with_job_restart_off)
{
    struct sim *sim = sim_start_preload("--job-restart-timeout=10");
    launch(sim, 2, RETRIES_LEFT);
    BEHAVE(sim, "worker-0", .stepping = true);
    sim_exit(sim, "worker-1", 1, &ECC);
    sim_run_for(sim, SECONDS(100));
    expect_trace(sim, "0.0 failure worker-1/1: none\n");
    sim_free(sim);
}

Test(preload, a_launchers_last_try_is_not_waited_for_long)
{
    struct sim *sim = sim_start_preload("");
    launch(sim, 1, RETRIES_SPENT);
    sim_exit(sim, "worker-0", 3, &ECC);
    sim_run_for(sim, SECONDS(11));
    expect_trace(sim, "0.0 failure worker-0/0: none\n"
                      "10.0 Failed 3\n"
                      "10.0 exit\n");
    sim_free(sim);
}

Test(preload, a_rank_that_attaches_late_to_a_failed_launch_costs_no_second_restart)
{
    struct sim *sim = sim_start_preload(RESTART);
    sim_attach(sim, 0, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-0", 1, &ECC);
    sim_run_for(sim, SECONDS(1));
    sim_attach(sim, 1, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-1", -1, &KILLED);
    sim_run_for(sim, SECONDS(5));
    launch(sim, 2, RETRIES_LEFT);
    expect_trace(sim, "0.0 failure worker-0/0: restart_job\n");
    cr_assert_eq(job_status(sim_job(sim)), JOB_RUNNING);
    sim_free(sim);
}

Test(preload, but_if_it_was_the_first_of_the_next_launch_it_is_watched)
{
    struct sim *sim = sim_start_preload(RESTART);
    sim_attach(sim, 0, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-0", 1, &ECC);
    sim_run_for(sim, SECONDS(5));
    sim_attach(sim, 1, 2, RETRIES_LEFT);
    sim_attach(sim, 0, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-1", -1, &KILLED);
    expect_trace(sim, "0.0 failure worker-0/0: restart_job\n"
                      "5.0 failure worker-1/1: restart_job\n");
    sim_free(sim);
}

Test(preload, ranks_that_the_launcher_ends_after_a_victim_are_not_blamed)
{
    struct sim *sim = sim_start_preload(RESTART);
    launch(sim, 3, RETRIES_LEFT);
    sim_evidence(sim, "worker-2", "feed", false);
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    sim_exit(sim, "worker-1", -1, &KILLED);
    sim_exit(sim, "worker-2", -1, &KILLED);
    expect_trace(sim, "0.0 failure worker-2: restart_job\n");
    sim_free(sim);
}

Test(preload, an_elastic_job_may_come_back_smaller)
{
    struct sim *sim = sim_start_preload(RESTART);
    launch(sim, 3, RETRIES_LEFT);
    sim_exit(sim, "worker-2", -1, &KILLED);
    launch(sim, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-0", 0, NULL);
    sim_exit(sim, "worker-1", 0, NULL);
    expect_trace(sim, "0.0 failure worker-2/2: restart_job\n"
                      "0.0 Succeeded 0\n"
                      "0.0 exit\n");
    sim_free(sim);
}

Test(preload, in_async_one_rank_comes_back_alone)
{
    struct sim *sim = sim_start_preload("--job-execution-mode=Async --job-restart-timeout=60");
    launch(sim, 2, RETRIES_UNKNOWN);
    sim_exit(sim, "worker-1", 1, &ECC);
    sim_run_for(sim, SECONDS(50));
    sim_attach(sim, 1, 2, RETRIES_UNKNOWN);
    sim_run_for(sim, SECONDS(50));
    sim_exit(sim, "worker-0", 2, &ECC);
    sim_run_for(sim, SECONDS(61));
    expect_trace(sim, "0.0 failure worker-1/1: restart_instance\n"
                      "100.0 failure worker-0/0: restart_instance\n"
                      "160.0 Failed 2\n"
                      "160.0 exit\n");
    sim_free(sim);
}

Test(preload, a_second_process_with_the_same_rank_is_refused_and_harms_nobody)
{
    struct sim *sim = sim_start_preload(RESTART);
    launch(sim, 1, RETRIES_UNKNOWN);
    cr_assert_eq(sim_attach(sim, 0, 1, RETRIES_UNKNOWN), ANSWER_REFUSED);
    expect_trace(sim, "");
    sim_free(sim);
}

Test(preload, an_unknown_rank_is_refused_by_a_supervised_job)
{
    struct sim *sim = sim_start("worker=1", "");
    cr_assert_eq(sim_attach(sim, 0, 1, RETRIES_UNKNOWN), ANSWER_REFUSED);
    sim_free(sim);
}

Test(preload, a_lost_node_is_one_retryable_fault)
{
    struct sim *sim = sim_start_preload(RESTART);
    launch(sim, 2, RETRIES_LEFT);
    sim_lose_node(sim);
    launch(sim, 2, RETRIES_LEFT);
    expect_trace(sim, "0.0 node_lost worker-0/0 worker-1/1: restart_job\n");
    cr_assert_eq(job_status(sim_job(sim)), JOB_RUNNING);
    sim_free(sim);
}

/* With restart off, worker-0 is expected to exit after worker-1 has failed, but does not. */
static struct sim *lose_a_rank_that_was_expected_to_exit(void)
{
    struct sim *sim = sim_start_preload("--job-restart-timeout=60");
    launch(sim, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-1", 1, &ECC);
    sim_attach(sim, 1, 2, RETRIES_LEFT);
    sim_exit(sim, "worker-1", 0, NULL);
    sim_lose_node(sim);
    expect_trace(sim, "0.0 failure worker-1/1: none\n");
    return sim;
}

Test(preload, a_lost_rank_that_was_expected_to_exit_is_not_waited_for_for_ever)
{
    struct sim *sim = lose_a_rank_that_was_expected_to_exit();
    sim_run_for(sim, SECONDS(61));
    expect_trace(sim, "60.0 Failed 1\n"
                      "60.0 exit\n");
    sim_free(sim);
}

Test(preload, a_lost_rank_that_is_back_in_time_trains_on)
{
    struct sim *sim = lose_a_rank_that_was_expected_to_exit();
    cr_assert_eq(sim_attach_again(sim, "worker-0"), ANSWER_OK);
    BEHAVE(sim, "worker-0", .stepping = true);
    sim_run_for(sim, SECONDS(120));
    expect_trace(sim, "");
    sim_free(sim);
}
