/* Back-off, the restart timeout, and restarts on request. */
#include <signal.h>

#include "sim.h"

#define RESTART "--enable-job-restart --max-num-of-job-restart=99 --max-num-of-same-error=99 "

/* How long after a failure its instance runs again. */
static uint64_t delay_ms(struct sim *sim)
{
    uint64_t failed_ms = sim_job(sim)->now_ms;
    sim_exit(sim, "worker-0", 1, &ECC);
    while (job_find(sim_job(sim), "worker-0")->state != INSTANCE_RUNNING) {
        sim_run_for(sim, 100);
    }
    return sim_job(sim)->now_ms - failed_ms;
}

static void expect_backoff(const char *flags)
{
    static const uint64_t delays_ms[] = {0,    100,  200,   400,   800,   1600,
                                         3200, 6400, 12800, 25600, 30000, 30000};
    struct sim *sim = sim_start("worker=1", flags);
    for (size_t i = 0; i < COUNT_OF(delays_ms); i++) {
        cr_assert_eq(delay_ms(sim), delays_ms[i], "restart %zu", i + 1);
    }
    sim_step(sim, "*");
    cr_assert_eq(delay_ms(sim), 0);
    sim_run_for(sim, SECONDS(59));
    cr_assert_eq(delay_ms(sim), 100);
    sim_run_for(sim, SECONDS(60));
    cr_assert_eq(delay_ms(sim), 0);
    sim_free(sim);
}

Test(restart, job_restarts_back_off_until_a_step_or_a_minute)
{
    expect_backoff(RESTART "--job-restart-timeout=5");
}

Test(restart, so_do_an_instances)
{
    expect_backoff(RESTART "--job-execution-mode=Async --job-restart-timeout=5");
}

Test(restart, the_wait_for_a_rank_that_cannot_be_killed_is_bounded_and_names_its_node)
{
    struct sim *sim = sim_start("worker=2", RESTART "--job-restart-timeout=60");
    BEHAVE(sim, "worker-0", .unkillable = true);
    sim_exit(sim, "worker-1", 9, &ECC);
    sim_run_for(sim, SECONDS(160));
    expect_trace(sim, "0.0 failure worker-1: restart_job\n"
                      "150.0 worker-0 cannot be killed: its processes are still on node-a\n"
                      "150.0 Failed 9\n");
    expect_reason(sim, "worker-0 on node-a cannot be killed (--job-restart-timeout=60)");
    sim_free(sim);
}

Test(restart, instances_that_do_not_start_fail_the_job)
{
    struct sim *sim = sim_start("worker=2", RESTART);
    sim_deafen(sim, true);
    sim_exit(sim, "worker-1", 9, &ECC);
    sim_run_for(sim, SECONDS(1801));
    expect_trace(sim, "0.0 failure worker-1: restart_job\n"
                      "1800.0 Failed 9\n");
    expect_reason(sim, "has not started");
    sim_free(sim);
}

Test(restart, the_timeout_holds_for_one_instance_too)
{
    struct sim *sim =
        sim_start("worker=2", RESTART "--job-execution-mode=Async --job-restart-timeout=5");
    sim_deafen(sim, true);
    sim_exit(sim, "worker-1", 9, &ECC);
    sim_run_for(sim, SECONDS(6));
    expect_trace(sim, "0.0 failure worker-1: restart_instance\n"
                      "5.0 Failed 9\n");
    sim_free(sim);
}

Test(restart, a_request_gets_the_full_grace_and_costs_no_limit)
{
    struct sim *sim = sim_start("worker=1", "--enable-job-restart --max-num-of-job-restart=1");
    sim_trace_processes(sim);
    cr_assert_null(sim_restart(sim, NULL));
    expect_trace(sim, "0.0 restarting the job on request\n"
                      "0.0 stop worker-0 TERM 30\n"
                      "0.0 start worker-0 #1\n");
    sim_exit(sim, "worker-0", 1, &ECC);
    cr_assert_eq(sim_job(sim)->incidents.items[0].action, INCIDENT_RESTART_JOB);
    sim_free(sim);
}

Test(restart, the_time_to_save_is_not_counted_as_lateness)
{
    struct sim *sim = sim_start("worker=1", "--job-restart-timeout=2");
    BEHAVE(sim, "*", .dying_ms = SECONDS(20));
    cr_assert_null(sim_restart(sim, NULL));
    sim_run_for(sim, SECONDS(60));
    expect_trace(sim, "0.0 restarting the job on request\n");
    cr_assert_eq(job_status(sim_job(sim)), JOB_RUNNING);
    sim_free(sim);
}

Test(restart, a_request_for_one_instance_costs_no_limit)
{
    struct sim *sim =
        sim_start("worker=2", "--job-execution-mode=Async --max-num-of-instance-restart=1");
    cr_assert_null(sim_restart(sim, "worker-1"));
    sim_exit(sim, "worker-1", 1, &ECC);
    expect_trace(sim, "0.0 restarting worker-1 on request\n"
                      "0.0 failure worker-1: restart_instance\n");
    sim_free(sim);
}

Test(restart, a_request_that_makes_no_sense_is_refused)
{
    struct sim *sim = sim_start("worker=2", "");
    cr_assert_not_null(sim_restart(sim, "worker-1"));
    sim_stop(sim, SIGTERM);
    cr_assert_not_null(sim_restart(sim, NULL));
    expect_trace(sim, "0.0 Stopped 143\n");
    sim_free(sim);
}
