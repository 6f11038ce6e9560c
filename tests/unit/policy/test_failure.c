/* A failure in a Sync job: its root cause, its verdict, and the limits. */

#include "sim.h"

#define RESTART "--enable-job-restart "

Test(failure, a_job_succeeds_when_all_have_exited_0)
{
    struct sim *sim = sim_start("worker=2", "");
    sim_exit(sim, "worker-0", 0, NULL);
    sim_run_for(sim, SECONDS(5));
    sim_exit(sim, "worker-1", 0, NULL);
    expect_trace(sim, "5.0 Succeeded 0\n");
    sim_free(sim);
}

Test(failure, with_job_restart_off_the_job_fails_and_names_the_flag)
{
    struct sim *sim = sim_start("worker=2", "");
    sim_exit(sim, "worker-1", 7, &ECC);
    expect_trace(sim, "0.0 failure worker-1: fail_job\n"
                      "0.0 Failed 7\n");
    expect_reason(sim, "--enable-job-restart");
    sim_free(sim);
}

Test(failure, a_restart_stops_all_and_starts_them_once_every_tree_is_gone)
{
    struct sim *sim = sim_start("worker=2", RESTART "--fault-grace-period=3");
    BEHAVE(sim, "worker-0", .dying_ms = SECONDS(2));
    sim_trace_processes(sim);
    sim_exit(sim, "worker-1", 1, &ECC);
    cr_assert_eq(job_status(sim_job(sim)), JOB_RESTARTING);
    sim_run_for(sim, SECONDS(5));
    expect_trace(sim, "0.0 failure worker-1: restart_job\n"
                      "0.0 stop worker-0 TERM 3\n"
                      "0.0 stop worker-1 TERM 3\n"
                      "2.0 start worker-0 #1\n"
                      "2.0 start worker-1 #1\n");
    cr_assert_eq(job_status(sim_job(sim)), JOB_RUNNING);
    cr_assert_eq(sim_job(sim)->restart.count, 1);
    sim_free(sim);
}

Test(failure, an_instance_that_had_succeeded_is_restarted_with_the_rest)
{
    struct sim *sim = sim_start("worker=2", RESTART);
    sim_exit(sim, "worker-0", 0, NULL);
    sim_exit(sim, "worker-1", 1, &ECC);
    sim_exit(sim, "worker-1", 0, NULL);
    sim_run_for(sim, SECONDS(1));
    sim_exit(sim, "worker-0", 0, NULL);
    expect_trace(sim, "0.0 failure worker-1: restart_job\n"
                      "1.0 Succeeded 0\n");
    sim_free(sim);
}

Test(failure, three_job_restarts_happen_and_the_next_fault_fails_the_job)
{
    struct sim *sim = sim_start("worker=1", RESTART);
    for (int i = 0; i < 4; i++) {
        sim_run_for(sim, SECONDS(1));
        sim_exit(sim, "worker-0", 137, &KILLED);
    }
    expect_trace(sim, "1.0 failure worker-0: restart_job\n"
                      "2.0 failure worker-0: restart_job\n"
                      "3.0 failure worker-0: restart_job\n"
                      "4.0 failure worker-0: fail_job\n"
                      "4.0 Failed 137\n");
    expect_reason(sim, "--max-num-of-job-restart=3");
    sim_free(sim);
}

Test(failure, a_fatal_error_is_not_retried)
{
    struct sim *sim = sim_start("worker=2", RESTART);
    sim_exit(sim, "worker-0", 1, &BUG);
    expect_trace(sim, "0.0 failure worker-0: fail_job\n"
                      "0.0 Failed 1\n");
    sim_free(sim);
}

Test(failure, on_failure_retries_even_a_fatal_error)
{
    struct sim *sim = sim_start("worker=2", RESTART "--fault-tolerant-policy=OnFailure");
    sim_exit(sim, "worker-0", 1, &BUG);
    expect_trace(sim, "0.0 failure worker-0: restart_job\n");
    sim_free(sim);
}

Test(failure, never_retries_nothing)
{
    struct sim *sim = sim_start("worker=2", RESTART "--fault-tolerant-policy=Never");
    sim_exit(sim, "worker-0", 1, &ECC);
    expect_trace(sim, "0.0 failure worker-0: fail_job\n"
                      "0.0 Failed 1\n");
    expect_reason(sim, "--fault-tolerant-policy");
    sim_free(sim);
}

Test(failure, an_unknown_error_is_retried_once_per_fingerprint_in_the_whole_job)
{
    struct sim *sim = sim_start("worker=2", RESTART);
    sim_exit(sim, "worker-0", 139, &SEGV);
    sim_run_for(sim, SECONDS(1));
    sim_exit(sim, "worker-0", 134, &ABORT);
    sim_run_for(sim, SECONDS(1));
    sim_exit(sim, "worker-1", 139, &SEGV);
    expect_trace(sim, "0.0 failure worker-0: restart_job\n"
                      "1.0 failure worker-0: restart_job\n"
                      "2.0 failure worker-1: fail_job\n"
                      "2.0 Failed 139\n");
    sim_free(sim);
}

Test(failure, the_same_error_is_counted_by_instance_and_fingerprint)
{
    struct sim *sim =
        sim_start("worker=2", RESTART "--max-num-of-job-restart=9 --max-num-of-same-error=1");
    sim_exit(sim, "worker-0", 1, &ECC);
    sim_run_for(sim, SECONDS(1));
    sim_exit(sim, "worker-1", 1, &ECC);
    sim_run_for(sim, SECONDS(1));
    sim_exit(sim, "worker-0", 1, &NVLINK);
    sim_run_for(sim, SECONDS(1));
    sim_exit(sim, "worker-0", 1, &ECC);
    expect_trace(sim, "0.0 failure worker-0: restart_job\n"
                      "1.0 failure worker-1: restart_job\n"
                      "2.0 failure worker-0: restart_job\n"
                      "3.0 failure worker-0: fail_job\n"
                      "3.0 Failed 1\n");
    expect_reason(sim, "--max-num-of-same-error=1");
    sim_free(sim);
}

Test(failure, the_same_error_is_allowed_ten_times_by_default)
{
    struct sim *sim = sim_start("worker=1", RESTART "--max-num-of-job-restart=99");
    for (int i = 0; i < 11; i++) {
        cr_assert_eq(job_status(sim_job(sim)), JOB_RUNNING);
        sim_step(sim, "*");
        sim_exit(sim, "worker-0", 1, &ECC);
    }
    cr_assert_eq(job_status(sim_job(sim)), JOB_FAILED);
    cr_assert_eq(sim_job(sim)->restart.count, 10);
    sim_free(sim);
}

Test(failure, a_victims_verdict_yields_to_the_roots)
{
    struct sim *sim = sim_start("worker=3", RESTART);
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    sim_run_for(sim, SECONDS(1.5));
    sim_exit(sim, "worker-2", 3, &BUG);
    expect_trace(sim, "1.5 failure worker-2: fail_job\n"
                      "1.5 Failed 3\n");
    sim_free(sim);
}

Test(failure, a_root_that_has_raised_but_is_slow_to_exit_is_still_the_root)
{
    struct sim *sim = sim_start("worker=2", RESTART);
    sim_rank_attach(sim, "worker-1", 1);
    sim_rank_raise(sim, "worker-1", 1, &BUG);
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    sim_run_for(sim, SECONDS(3));
    expect_trace(sim, "2.0 failure worker-1/1: fail_job\n"
                      "2.0 Failed 1\n");
    sim_free(sim);
}

Test(failure, an_error_that_was_withdrawn_is_no_evidence)
{
    struct sim *sim = sim_start("worker=2", RESTART);
    sim_rank_attach(sim, "worker-1", 1);
    sim_rank_raise(sim, "worker-1", 1, &BUG);
    sim_rank_raise(sim, "worker-1", 1, NULL);
    sim_exit(sim, "worker-0", 137, &KILLED);
    expect_trace(sim, "0.0 failure worker-0: restart_job\n");
    sim_free(sim);
}

Test(failure, when_only_victims_die_the_evidence_names_the_living_culprit)
{
    struct sim *sim = sim_start("worker=3", RESTART);
    sim_evidence(sim, "worker-2", "feed", false);
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    sim_run_for(sim, SECONDS(1));
    sim_exit(sim, "worker-1", 1, &PEER_LOST);
    sim_run_for(sim, SECONDS(5));
    expect_trace(sim, "2.0 failure worker-2: restart_job\n");
    sim_free(sim);
}

Test(failure, victims_alone_with_no_evidence_blame_nobody_and_are_not_waited_on)
{
    struct sim *sim = sim_start("worker=2", RESTART);
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    sim_exit(sim, "worker-1", 1, &PEER_LOST);
    expect_trace(sim, "0.0 failure: restart_job\n");
    sim_free(sim);
}

Test(failure, a_rank_that_finished_early_is_not_retried_for_ever)
{
    struct sim *sim = sim_start("worker=2", RESTART);
    sim_evidence(sim, "worker-0", "uneven", true);
    for (int i = 0; i < 2; i++) {
        sim_exit(sim, "worker-0", 0, NULL);
        sim_exit(sim, "worker-1", 1, &PEER_LOST);
    }
    expect_trace(sim, "0.0 failure worker-0: restart_job\n"
                      "0.0 failure worker-0: fail_job\n"
                      "0.0 Failed 1\n");
    sim_free(sim);
}

Test(failure, agents_that_send_no_evidence_delay_a_restart_but_do_not_stop_it)
{
    struct sim *sim = sim_start("worker=2", RESTART);
    sim_deafen(sim, true);
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    sim_run_for(sim, SECONDS(20));
    expect_trace(sim, "17.0 failure: restart_job\n");
    sim_free(sim);
}

Test(failure, messages_of_an_earlier_attempt_are_dropped)
{
    struct sim *sim = sim_start("worker=1", RESTART);
    cr_assert_not_null(job_find_attempt(sim_job(sim), "worker-0", 0));
    sim_exit(sim, "worker-0", 1, &ECC);
    cr_assert_null(job_find_attempt(sim_job(sim), "worker-0", 0));
    cr_assert_not_null(job_find_attempt(sim_job(sim), "worker-0", 1));
    sim_free(sim);
}

Test(failure, a_lost_node_fails_a_job_that_has_no_other)
{
    struct sim *sim = sim_start("worker=2", RESTART " --job-restart-timeout=10");
    sim_lose_node(sim);
    sim_run_for(sim, SECONDS(20));
    expect_trace(sim, "0.0 node_lost worker-0 worker-1: restart_job\n"
                      "2.0 waiting for 1 of 1 nodes: node 0 (node-a) is missing\n"
                      "10.0 Failed 1\n");
    expect_reason(sim, "node-a");
    sim_free(sim);
}

static struct sim *start_launcher(int ranks)
{
    struct sim *sim = sim_start("worker=1", RESTART);
    for (int rank = 0; rank < ranks; rank++) {
        sim_rank_attach(sim, "worker-0", rank);
    }
    return sim;
}

Test(launcher, one_that_restarts_its_own_ranks_is_left_to_do_it)
{
    struct sim *sim = start_launcher(2);
    sim_rank_end(sim, "worker-0", 1, 1, &BUG);
    sim_rank_end(sim, "worker-0", 0, -1, &KILLED);
    sim_run_for(sim, SECONDS(10));
    sim_rank_attach(sim, "worker-0", 0);
    sim_rank_attach(sim, "worker-0", 1);
    expect_trace(sim, "10.0 failure worker-0/1: none\n");
    sim_rank_end(sim, "worker-0", 0, 1, &ECC);
    sim_exit(sim, "worker-0", 1, &ECC);
    expect_trace(sim, "10.0 failure worker-0/0: restart_job\n");
    sim_free(sim);
}

Test(launcher, one_that_exits_0_has_succeeded_but_a_hidden_failure_is_told)
{
    struct sim *sim = start_launcher(1);
    sim_rank_end(sim, "worker-0", 0, 1, &BUG);
    sim_exit(sim, "worker-0", 0, NULL);
    expect_trace(sim, "0.0 warning: worker-0 exited 0\n"
                      "0.0 Succeeded 0\n");
    sim_free(sim);
}

Test(launcher, a_ranks_own_error_outranks_the_launchers_account)
{
    struct sim *sim = start_launcher(3);
    sim_rank_raise(sim, "worker-0", 2, &BUG);
    sim_rank_end(sim, "worker-0", 0, 1, &PEER_LOST);
    sim_rank_end(sim, "worker-0", 1, -1, &KILLED);
    sim_rank_end(sim, "worker-0", 2, 1, &BUG);
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    expect_trace(sim, "0.0 failure worker-0/2: fail_job\n"
                      "0.0 Failed 1\n");
    sim_free(sim);
}

Test(launcher, the_first_rank_to_die_with_no_mark_is_the_root)
{
    struct sim *sim = start_launcher(3);
    sim_rank_end(sim, "worker-0", 1, -1, &KILLED);
    sim_rank_end(sim, "worker-0", 0, 1, &PEER_LOST);
    sim_rank_end(sim, "worker-0", 2, -1, &KILLED);
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    expect_trace(sim, "0.0 failure worker-0/1: restart_job\n");
    sim_free(sim);
}

Test(launcher, ranks_that_it_ends_after_a_timeout_are_not_blamed_and_stacks_are_taken_first)
{
    struct sim *sim = start_launcher(3);
    sim_evidence(sim, "worker-0", "feed", false);
    sim_rank_raise(sim, "worker-0", 0, &PEER_LOST);
    sim_evidence(sim, NULL, NULL, false);
    sim_rank_end(sim, "worker-0", 0, 1, &PEER_LOST);
    sim_rank_end(sim, "worker-0", 1, -1, &KILLED);
    sim_rank_end(sim, "worker-0", 2, -1, &KILLED);
    sim_exit(sim, "worker-0", 1, &PEER_LOST);
    expect_trace(sim, "0.0 failure worker-0: restart_job\n");
    cr_assert_str_eq(sim_job(sim)->incidents.items[0].diagnosis.fingerprint, "feed");
    sim_free(sim);
}
