#include "agent/stop/kill.h"

#include <signal.h>
#include <string.h>
#include <sys/socket.h>

#include "agent/ranks/attached.h"

#define CLEAN_UP_MS SECONDS(2)

/* Python's resource tracker removes the shared memory and semaphores of its clients once they
 * are all dead, and then exits. It is known by the signals that it ignores. */
static bool is_resource_tracker(const struct process *process)
{
    if (!proc_ignores(process, SIGINT) || !proc_ignores(process, SIGTERM)) {
        return false;
    }
    struct arguments arguments = proc_arguments(process->pid);
    bool found = false;
    ARRAY_EACH (argument, arguments) {
        found |= strstr(*argument, "resource_tracker") != NULL;
    }
    arguments_free(&arguments);
    return found;
}

/* PyTorch's manager does the same for tensors that are shared through files. */
static bool cleans_up(const struct process *process)
{
    return process->state != 'Z' &&
           (is_resource_tracker(process) || strcmp(process->name, "torch_shm_manag") == 0);
}

/* With no keeper above a rank, its children can only be found while it lives. */
void kill_note_descendants(struct attempt *attempt, const struct processes *tree)
{
    ARRAY_EACH (process, *tree) {
        if (attempt->origin != ORIGIN_OWN && !proc_find(&attempt->descendants, process->pid)) {
            ARRAY_PUSH(attempt->descendants, *process);
        }
    }
}

void kill_warn_of_cut_saves(struct attempt *attempt, const char *fate, bool saving)
{
    struct agent *agent = attempt->agent;
    uint64_t now_ms = agent_now(agent);
    uint64_t began_ms = attempt->stopping ? attempt->stop.began_ms : attempt->hold.began_ms;
    char *writes =
        transfers_under_way(&attempt->transfers, saving ? SAVE_STALL_MS : SAVE_GAP_MS, now_ms);
    if (writes) {
        agent_warn(agent, alloc_printf(
                              "%s %s while it was still writing%s; these may be incomplete: %s",
                              attempt->instance, fate,
                              now_ms - began_ms >= agent->rules.grace_ms ? " (--grace-period)" : "",
                              writes));
        free(writes);
    } else if (saving) {
        agent_warn(agent, alloc_printf("%s %s while it seemed to be saving, with no file open; "
                                       "its last checkpoint may be incomplete",
                                       attempt->instance, fate));
    }
}

void kill_attempt(struct attempt *attempt, const struct processes *tree)
{
    struct stop *stop = &attempt->stop;
    uint64_t now_ms = agent_now(attempt->agent);
    if (stop->phase != STOP_CLEANING_UP) {
        kill_warn_of_cut_saves(attempt, "was killed", stop->saving);
        attempt->killing = true;
        stop->killed_ms = now_ms;
    }
    bool cleaning = false;
    ARRAY_EACH (process, attempt->origin == ORIGIN_OWN ? *tree : attempt->descendants) {
        if (cleans_up(process)) {
            cleaning = attempt->origin == ORIGIN_OWN && now_ms - stop->killed_ms < CLEAN_UP_MS;
        } else {
            proc_signal(process, SIGKILL);
        }
    }
    const struct attached *attached;
    DL_FOREACH (attempt->attached, attached) {
        proc_signal(&attached->process, SIGKILL);
    }
    stop->phase = cleaning ? STOP_CLEANING_UP : STOP_KILLED;
    if (!cleaning && attempt->keeper_socket >= 0) {
        shutdown(attempt->keeper_socket, SHUT_WR);
    }
}
