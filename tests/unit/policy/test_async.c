/* Async jobs, where a worker fails alone. */

#include "sim.h"

#define ASYNC "--job-execution-mode=Async "

Test(async, a_worker_restarts_alone_even_with_job_restart_off)
{
    struct sim *sim = sim_start("ps=1 chief=1 worker=2", ASYNC);
    sim_trace_processes(sim);
    sim_exit(sim, "worker-1", 1, &ECC);
    expect_trace(sim, "0.0 failure worker-1: restart_instance\n"
                      "0.0 stop worker-1 TERM 1\n"
                      "0.0 start worker-1 #1\n");
    cr_assert_eq(sim_job(sim)->restart.count, 0);
    sim_free(sim);
}

Test(async, so_does_an_evaluator)
{
    struct sim *sim = sim_start("worker=1 evaluator=1", ASYNC);
    sim_exit(sim, "evaluator-0", 1, &ECC);
    expect_trace(sim, "0.0 failure evaluator-0: restart_instance\n");
    sim_free(sim);
}

static enum incident_action action_for(const char *role, const char *flags,
                                       const struct diagnosis *error)
{
    char *topology = alloc_printf("%s=1 worker=1", role);
    struct sim *sim = sim_start(topology, flags);
    sim_exit(sim, sim_job(sim)->instances.items[0]->name, 1, error);
    enum incident_action action = sim_job(sim)->incidents.items[0].action;
    sim_free(sim);
    free(topology);
    return action;
}

Test(async, the_roles_that_others_need_fail_as_in_sync)
{
    static const char *const essential[] = {"ps",     "chief",     "master",
                                            "server", "scheduler", "pserver"};
    for (size_t i = 0; i < COUNT_OF(essential); i++) {
        const char *on = ASYNC "--enable-job-restart --max-tolerated-failure-rate=1";
        cr_assert_eq(action_for(essential[i], on, &ECC), INCIDENT_RESTART_JOB);
        cr_assert_eq(action_for(essential[i], on, &BUG), INCIDENT_FAIL_JOB);
        cr_assert_eq(action_for(essential[i], ASYNC, &ECC), INCIDENT_FAIL_JOB);
    }
}

Test(async, a_worker_that_is_given_up_fails_the_job)
{
    struct sim *sim = sim_start("worker=4", ASYNC);
    sim_exit(sim, "worker-1", 5, &BUG);
    expect_trace(sim, "0.0 failure worker-1: fail_job\n"
                      "0.0 Failed 5\n");
    expect_reason(sim, "--max-tolerated-failure-rate");
    sim_free(sim);
}

Test(async, the_job_goes_on_up_to_the_tolerated_rate_of_workers)
{
    struct sim *sim = sim_start("ps=4 chief=1 worker=4", ASYNC "--max-tolerated-failure-rate=0.5");
    sim_exit(sim, "worker-0", 1, &BUG);
    sim_exit(sim, "worker-1", 1, &BUG);
    sim_exit(sim, "worker-2", 1, &BUG);
    expect_trace(sim, "0.0 failure worker-0: none\n"
                      "0.0 failure worker-1: none\n"
                      "0.0 failure worker-2: fail_job\n"
                      "0.0 Failed 1\n");
    sim_free(sim);
}

Test(async, a_job_succeeds_without_those_tolerably_given_up)
{
    struct sim *sim = sim_start("worker=2 evaluator=1", ASYNC "--max-tolerated-failure-rate=0.5");
    sim_exit(sim, "evaluator-0", 1, &BUG);
    sim_exit(sim, "worker-0", 1, &BUG);
    sim_exit(sim, "worker-1", 0, NULL);
    expect_trace(sim, "0.0 failure evaluator-0: none\n"
                      "0.0 failure worker-0: none\n"
                      "0.0 Succeeded 0\n");
    sim_free(sim);
}

Test(async, an_instance_has_a_limit_whatever_the_errors)
{
    struct sim *sim = sim_start("worker=2", ASYNC "--max-num-of-instance-restart=2");
    sim_exit(sim, "worker-0", 1, &ECC);
    sim_exit(sim, "worker-1", 1, &ECC);
    sim_exit(sim, "worker-0", 1, &NVLINK);
    sim_run_for(sim, SECONDS(1));
    sim_exit(sim, "worker-0", 137, &KILLED);
    expect_trace(sim, "0.0 failure worker-0: restart_instance\n"
                      "0.0 failure worker-1: restart_instance\n"
                      "0.0 failure worker-0: restart_instance\n"
                      "1.0 failure worker-0: fail_job\n"
                      "1.0 Failed 137\n");
    expect_reason(sim, "--max-num-of-instance-restart=2");
    sim_free(sim);
}

Test(async, the_same_error_limit_gives_a_worker_up)
{
    struct sim *sim = sim_start("worker=2", ASYNC "--max-num-of-same-error=1");
    sim_exit(sim, "worker-0", 1, &ECC);
    sim_exit(sim, "worker-0", 1, &ECC);
    expect_trace(sim, "0.0 failure worker-0: restart_instance\n"
                      "0.0 failure worker-0: fail_job\n"
                      "0.0 Failed 1\n");
    expect_reason(sim, "--max-num-of-same-error=1");
    sim_free(sim);
}

Test(async, workers_that_lose_their_ps_are_one_incident_with_it)
{
    struct sim *sim = sim_start("ps=1 worker=2", ASYNC "--enable-job-restart");
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    sim_exit(sim, "worker-1", 1, &PEER_LOST);
    sim_exit(sim, "ps-0", 137, &KILLED);
    sim_run_for(sim, SECONDS(5));
    expect_trace(sim, "0.0 failure ps-0: restart_job\n");
    sim_free(sim);
}

Test(async, victims_come_back_with_the_worker_that_took_them_down)
{
    struct sim *sim = sim_start("worker=3", ASYNC);
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    sim_exit(sim, "worker-1", 1, &ECC);
    sim_run_for(sim, SECONDS(5));
    expect_trace(sim, "0.0 failure worker-1: restart_instance\n");
    cr_assert_eq(job_find(sim_job(sim), "worker-0")->attempt, 1);
    cr_assert_eq(job_find(sim_job(sim), "worker-2")->attempt, 0);
    sim_free(sim);
}

Test(async, a_victim_with_no_root_is_restarted_after_the_wait)
{
    struct sim *sim = sim_start("worker=2", ASYNC);
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    sim_run_for(sim, SECONDS(5));
    expect_trace(sim, "2.0 failure worker-0: restart_instance\n");
    sim_free(sim);
}

Test(async, each_worker_has_a_clock_of_its_own_and_servers_have_none)
{
    struct sim *sim = sim_start("ps=1 chief=1 worker=3 evaluator=1",
                                ASYNC "--enable-job-hang-detection --job-hang-interval=20");
    BEHAVE(sim, "chief-0", .stepping = true);
    BEHAVE(sim, "worker-0", .stepping = true);
    BEHAVE(sim, "worker-2", .serving = true);
    sim_run_for(sim, SECONDS(21));
    expect_trace(sim, "20.0 hang worker-1: restart_instance\n");
    BEHAVE(sim, "worker-1", .stepping = true);
    BEHAVE(sim, "chief-0", .stepping = false);
    sim_run_for(sim, SECONDS(21));
    expect_trace(sim, "41.0 hang chief-0: fail_job\n"
                      "41.0 Failed 124\n");
    sim_free(sim);
}

Test(async, workers_that_hang_together_are_each_restarted)
{
    struct sim *sim =
        sim_start("worker=2", ASYNC "--enable-job-hang-detection --job-hang-interval=20");
    sim_run_for(sim, SECONDS(21));
    expect_trace(sim, "20.0 hang worker-0: restart_instance\n"
                      "20.0 hang worker-1: restart_instance\n");
    sim_free(sim);
}

Test(async, the_last_worker_is_watched_again_after_each_restart)
{
    struct sim *sim =
        sim_start("worker=1", ASYNC "--enable-job-hang-detection --job-hang-interval=20");
    sim_run_for(sim, SECONDS(61));
    expect_trace(sim, "20.0 hang worker-0: restart_instance\n"
                      "40.0 hang worker-0: restart_instance\n"
                      "60.1 hang worker-0: restart_instance\n");
    sim_free(sim);
}

Test(async, there_is_no_exit_hang)
{
    struct sim *sim =
        sim_start("worker=2", ASYNC "--enable-job-exit-hang-detection --job-exit-hang-interval=5");
    sim_exit(sim, "worker-0", 0, NULL);
    sim_run_for(sim, SECONDS(60));
    expect_trace(sim, "");
    sim_free(sim);
}
