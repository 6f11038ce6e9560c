#include <criterion/criterion.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/proc.h"
#include "base/proc/file.h"
#include "base/spawn.h"

TestSuite(spawn, .timeout = 60);

static int wait_status(pid_t pid)
{
    int status = -1;
    cr_assert_eq(waitpid(pid, &status, 0), pid);
    return status;
}

/* Returns once the child is set up. It then sleeps until it is killed. */
static struct process start_sleeper(struct spawn_options options)
{
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    options.socket = ends[1];
    pid_t pid = spawn(&options);
    if (pid == 0) {
        dprintf(SPAWN_SOCKET_FD, "!");
        poll(NULL, 0, -1);
        _exit(0);
    }
    close(ends[1]);
    cr_assert_eq(read(ends[0], &(char){0}, 1), 1);
    close(ends[0]);
    struct process child;
    cr_assert(proc_read(pid, &child));
    return child;
}

static void end(const struct process *child)
{
    kill(child->pid, SIGKILL);
    wait_status(child->pid);
}

static void on_signal(int number)
{
    (void)number;
}

Test(spawn, signals_are_inherited_reset_or_blocked)
{
    signal(SIGUSR1, on_signal);
    signal(SIGPIPE, SIG_IGN);
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGUSR2);
    sigprocmask(SIG_SETMASK, &mask, NULL);

    struct process child = start_sleeper((struct spawn_options){0});
    cr_expect(!proc_catches(&child, SIGUSR1) && proc_ignores(&child, SIGPIPE));
    cr_expect(proc_blocks(&child, SIGUSR2) && !proc_blocks(&child, SIGTERM));
    end(&child);
    child = start_sleeper((struct spawn_options){.signals = SPAWN_SIGNALS_DEFAULT});
    cr_expect(!proc_catches(&child, SIGUSR1) && !proc_ignores(&child, SIGPIPE) && !child.blocked);
    end(&child);
    child = start_sleeper((struct spawn_options){.signals = SPAWN_SIGNALS_BLOCKED});
    cr_expect(proc_blocks(&child, SIGTERM));
    end(&child);

    sigprocmask(SIG_SETMASK, NULL, &mask);
    cr_expect(sigismember(&mask, SIGUSR2) && !sigismember(&mask, SIGTERM));
}

Test(spawn, a_child_gets_its_session_its_name_and_only_the_descriptors_asked_for)
{
    cr_assert(dup2(STDERR_FILENO, 200) == 200 && dup2(200, 201) == 201 && dup2(200, 202) == 202);
    struct process child = start_sleeper((struct spawn_options){.own_session = true,
                                                                .input = SPAWN_NULL,
                                                                .close_others = true,
                                                                .keep = {-1, 201},
                                                                .name = "sleeper"});
    cr_expect_eq(getsid(child.pid), child.pid);
    cr_expect_str_eq(child.name, "sleeper");
    struct proc_numbers open = proc_list("%d/fd", child.pid);
    cr_assert_eq(open.count, 5);
    cr_expect_arr_eq(open.items, ((int[]){0, 1, 2, SPAWN_SOCKET_FD, 201}), 5 * sizeof(int));
    free(open.items);
    end(&child);
}

Test(spawn, a_child_can_die_with_its_parent)
{
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t parent = spawn(&(struct spawn_options){0});
    if (parent == 0) {
        if (spawn(&(struct spawn_options){.dies_with_parent = true}) == 0) {
            poll(NULL, 0, 30000);
        }
        _exit(0);
    }
    cr_expect_eq(wait_status(parent), 0);
    int status = 0;
    cr_assert_gt(wait(&status), 0);
    cr_expect_neq(status, 0, "it outlived its parent");
}

Test(spawn, a_programs_output_is_piped_and_a_failed_exec_leaves_no_child)
{
    int output = -1;
    struct spawn_options options = {.close_others = true};
    pid_t pid = spawn_with_output(options, (char *[]){"/bin/echo", "hello", NULL}, &output);
    cr_assert_gt(pid, 0);
    cr_expect_eq(wait_status(pid), 0);
    char text[16] = "";
    cr_expect_eq(read(output, text, sizeof text - 1), 6);
    cr_expect_str_eq(text, "hello\n");
    cr_expect(fcntl(output, F_GETFL) & O_NONBLOCK);

    cr_expect(spawn_with_output(options, (char *[]){"/dev/null", NULL}, &output) == -1 &&
              errno == EACCES);
    cr_expect(wait(NULL) == -1 && errno == ECHILD);
}

Test(spawn, a_variable_is_found_behind_a_long_one)
{
    char *filler = alloc_printf("FILLER=%0*d", 100000, 0);
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    pid_t pid = spawn(&(struct spawn_options){.output = ends[1]});
    if (pid == 0) {
        execve("/bin/sh", (char *[]){"sh", "-c", "echo; kill -STOP $$", NULL},
               (char *[]){filler, "RANKS=1", "RANK=7", NULL});
        _exit(127);
    }
    cr_assert_eq(read(ends[0], &(char){0}, 1), 1);
    char *value = proc_variable(pid, "RANK");
    cr_expect_str_eq(value, "7");
    cr_expect_null(proc_variable(pid, "RAN"));
    cr_expect(proc_kill_children());
    cr_expect_eq(wait_status(pid), SIGKILL);
    free(value);
    free(filler);
}
