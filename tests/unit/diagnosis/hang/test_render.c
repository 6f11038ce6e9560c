#include <criterion/criterion.h>
#include <string.h>

#include "scene.h"

#define POOL " thread c:libc.so.6:pthread_cond_wait c:libpool.so:wait_for_work"
#define WAITER " py:/job/fit.py:7:fit c:libc.so.6:poll c:python:_PyEval_EvalFrameDefault" POOL POOL

static void expect_text(const char *text, const char *expected)
{
    struct evidence evidence = scene(text);
    char *got = hang_render_stacks(&evidence);
    cr_expect_str_eq(got, expected, "gave:\n%s", got);
    free(got);
    evidence_free(&evidence);
}

Test(render, the_odd_one_comes_first)
{
    expect_text(WAITER ";" WAITER ";" WAITER "; exited;"
                       "py:/job/fit.py:3:load child:feeder D py:/job/feed.py:52:get;" WAITER,
                "== Notes ==\n"
                "worker-3 (rank 3, node-b): exited\n"
                "\n== Main threads ==\n"
                "\nworker-4 (rank 4, node-b): pid 500, python, sleeping\n"
                "  Python:\n"
                "    /job/fit.py:3 in load\n"
                "\nranks 0-2, 5: python, sleeping\n"
                "  Python:\n"
                "    /job/fit.py:7 in fit\n"
                "  native:\n"
                "    poll in libc.so.6\n"
                "\n== Child processes ==\n"
                "\nworker-4 (rank 4, node-b): pid 501, feeder, in uninterruptible sleep\n"
                "  Python:\n"
                "    /job/feed.py:52 in get\n"
                "\n== Idle threads ==\n"
                "ranks 0-2, 5: 8 in wait_for_work\n");
}

Test(render, ranks_that_poll_in_one_call_are_one_group)
{
    expect_text("running c:libc.so.6:sched_yield c:libmpi.so:PMPI_Barrier c:fit:main;"
                "running c:libmpi.so:progress c:libmpi.so:PMPI_Barrier c:fit:main",
                "== Main threads ==\n"
                "\nranks 0-1: python, running\n"
                "  native, in pid 100 (the innermost frames vary):\n"
                "    sched_yield in libc.so.6\n"
                "    PMPI_Barrier in libmpi.so\n"
                "    main in fit\n");
}

Test(render, a_problem_is_told_once)
{
    expect_text("problem:forbidden; problem:forbidden", "== Notes ==\n"
                                                        "ranks 0-1: forbidden\n"
                                                        "\n== Main threads ==\n"
                                                        "\nranks 0-1: python, sleeping\n");
}

Test(render, folding_keeps_the_count_and_the_main_thread)
{
    struct evidence evidence = scene("c:a:f thread c:a:f thread c:a:g thread c:a:f thread c:a:f");
    struct evidence_process *process = evidence.items->processes.items;
    evidence_fold_threads(process);
    cr_assert_eq(process->threads.count, 3);
    cr_expect_eq(process->threads.items[0].twins, 0);
    cr_expect_eq(process->threads.items[1].twins, 2);
    cr_expect_eq(process->threads.items[2].twins, 0);
    evidence_free(&evidence);
}
