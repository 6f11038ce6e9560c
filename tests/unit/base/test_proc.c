#include <criterion/criterion.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/proc.h"

static void end(const struct process *child)
{
    kill(child->pid, SIGKILL);
    waitpid(child->pid, NULL, 0);
}

/* Start times are in ticks, so it may take several tries to get a later one. */
static struct process child_after(uint64_t start)
{
    for (;; usleep(5000)) {
        struct process child = {.pid = fork()};
        if (child.pid == 0) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            pause();
            _exit(0);
        }
        cr_assert(child.pid > 0 && proc_read(child.pid, &child));
        if (child.start > start) {
            return child;
        }
        end(&child);
    }
}

static size_t children_since(uint64_t start, struct older_processes *older)
{
    struct processes scan = proc_scan_since(start, older);
    struct processes tree = proc_tree(&scan, getpid());
    free(tree.items);
    free(scan.items);
    return tree.count;
}

static struct older_process *find_older(const struct older_processes *older, pid_t pid)
{
    ARRAY_EACH (entry, *older) {
        if (entry->pid == pid) {
            return entry;
        }
    }
    return NULL;
}

Test(proc, a_scan_passes_over_older_processes_until_they_are_wanted)
{
    struct process old = child_after(0);
    struct process young = child_after(old.start);
    struct older_processes older = {0};
    cr_expect_eq(children_since(young.start, &older), 1);
    cr_expect_eq(children_since(young.start, &older), 1);
    cr_expect_eq(children_since(old.start, &older), 2);
    cr_expect_eq(children_since(young.start + 1, &older), 0);
    end(&old);
    cr_expect_eq(children_since(young.start, &older), 1);
    cr_expect_null(find_older(&older, old.pid));
    end(&young);
    free(older.items);
}

Test(proc, a_process_with_an_older_ones_pid_is_not_passed_over)
{
    struct process child = child_after(0);
    struct older_processes older = {0};
    cr_assert_eq(children_since(child.start + 1, &older), 0);
    struct older_process *before = find_older(&older, child.pid);
    cr_assert_not_null(before);
    *before = (struct older_process){.pid = child.pid, .inode = before->inode + 1, .start = 0};
    cr_expect_eq(children_since(child.start, &older), 1);
    end(&child);
    free(older.items);
}
