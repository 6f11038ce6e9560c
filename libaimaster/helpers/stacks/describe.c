#include "helpers/stacks/describe.h"

#include <string.h>

#include "base/proc.h"
#include "base/proc/file.h"
#include "job/launchers.h"

enum { MAX_THREADS = 4096 };

static enum task_state state_of(char letter)
{
    switch (letter) {
    case 'R':
        return TASK_RUNNING;
    case 'D':
        return TASK_UNINTERRUPTIBLE;
    case 'T':
    case 't':
        return TASK_STOPPED;
    case 'Z':
    case 'X':
        return TASK_GONE;
    default:
        return TASK_SLEEPING;
    }
}

static void add_thread(struct evidence_process *process, int32_t id)
{
    struct process task;
    if (!proc_read_thread(process->pid, id, &task)) {
        return;
    }
    struct evidence_thread thread = {.id = id,
                                     .name = alloc_copy(task.name),
                                     .state = state_of(task.state),
                                     .wchan =
                                         proc_contents(NULL, "%d/task/%d/wchan", process->pid, id)};
    if (thread.wchan && strcmp(thread.wchan, "0") == 0) {
        thread.wchan[0] = '\0';
    }
    process->parent = task.parent;
    ARRAY_PUSH(process->threads, thread);
}

void describe_process(struct evidence_process *process)
{
    process->state = TASK_GONE;
    add_thread(process, process->pid);
    if (process->threads.count == 0) {
        return;
    }
    struct proc_numbers ids = proc_list("%d/task", process->pid);
    ARRAY_EACH (id, ids) {
        if (*id != process->pid && process->threads.count < MAX_THREADS) {
            add_thread(process, *id);
        }
    }
    free(ids.items);
    process->name = alloc_copy(process->threads.items[0].name);

    /* The main thread may have ended while others live on. */
    ARRAY_EACH (thread, process->threads) {
        if (process->state == TASK_GONE) {
            process->state = thread->state;
        }
    }
}

static bool has_value(int32_t pid, const char *name, const char *value)
{
    char *own = proc_variable(pid, name);
    bool same = own && strcmp(own, value) == 0;
    free(own);
    return same;
}

static int32_t parent_of(int32_t pid)
{
    struct process process;
    return proc_read(pid, &process) ? process.parent : 0;
}

/* The ancestor that the agent started, whose variables are the instance's own. 0 if there is none.
 */
static int32_t instance_root(int32_t pid)
{
    char *instance = proc_variable(pid, "AIMASTER_INSTANCE");
    int32_t root = 0;
    for (; instance && has_value(pid, "AIMASTER_INSTANCE", instance); pid = parent_of(pid)) {
        root = pid;
    }
    free(instance);
    return root;
}

/* As in agent/ranks/identity.c, a variable that the instance was started with does not count. */
char *describe_launcher_rank(int32_t pid)
{
    int32_t root = instance_root(pid);
    char *rank = NULL;
    for (size_t i = 0; !rank && i < COUNT_OF(launchers); i++) {
        char *mark = proc_variable(pid, launchers[i].mark);
        if (mark && !has_value(root, launchers[i].mark, mark)) {
            rank = proc_variable(pid, launchers[i].rank);
        }
        free(mark);
    }
    return rank ? rank : proc_variable(pid, "RANK");
}
