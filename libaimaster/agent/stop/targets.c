#include "agent/stop/targets.h"

#include <fnmatch.h>
#include <signal.h>

#include "agent/launch/shell.h"
#include "agent/ranks/attached.h"
#include "agent/ranks/tree.h"

bool targets_is_launcher(const struct process *process)
{
    return fnmatch("@(mpirun*|mpiexec*|orte*|prte*|hydra_*|srun|timeout|uv|torchrun|pt_elastic|"
                   "accelerate|deepspeed)",
                   process->name, FNM_EXTMATCH) == 0;
}

static void add_ranks(const struct attempt *attempt, const struct processes *tree,
                      struct processes *trainers)
{
    const struct attached *attached;
    DL_FOREACH (attempt->attached, attached) {
        struct process process;
        const struct process *known = proc_find(tree, attached->process.pid);
        /* A launcher may have started it outside our tree. */
        known = !known && proc_read(attached->process.pid, &process) ? &process : known;
        if (!attached->ended && (!attached->helper || attached->steps > 0) && known &&
            known->start == attached->process.start) {
            ARRAY_PUSH(*trainers, *known);
        }
    }
}

/* A shell, or a program such as flock or time, which runs another and would die of SIGTERM. */
static bool is_wrapper(const struct process *process, const struct processes *tree)
{
    bool runs_another = false;
    ARRAY_EACH (child, *tree) {
        runs_another |= child->parent == process->pid && child->state != 'Z' &&
                        !proc_same_program(child->pid, process->pid);
    }
    return proc_is_shell(process->pid) || (runs_another && !proc_handles(process, SIGTERM));
}

/* A forked copy of its parent. It has inherited that one's handlers, which were not meant for it.
 */
static bool is_loader_worker(const struct process *process)
{
    return !proc_is_shell(process->pid) && proc_same_program(process->pid, process->parent);
}

/* The `tee` of a pipeline is left out: it would die, and take the output with it. */
static void add_topmost(const struct attempt *attempt, const struct processes *tree,
                        struct targets *targets)
{
    ARRAY_EACH (process, *tree) {
        /* The keeper's other children are daemons that it has adopted. */
        bool first = attempt->pid ? process->pid == attempt->pid : process == tree->items;
        if (process->state == 'Z' || (!first && (!proc_find(&targets->wrappers, process->parent) ||
                                                 is_loader_worker(process)))) {
            continue;
        }
        bool filter = !first && proc_is_filter(process->pid) && !proc_handles(process, SIGTERM);
        if (!filter && is_wrapper(process, tree)) {
            ARRAY_PUSH(targets->wrappers, *process);
        } else if (!filter) {
            ARRAY_PUSH(targets->trainers, *process);
        }
    }
}

static bool is_above(const struct process *process, const struct processes *trainers,
                     const struct processes *tree)
{
    ARRAY_EACH (trainer, *trainers) {
        for (const struct process *above = trainer; (above = proc_find(tree, above->parent));) {
            if (above == process) {
                return true;
            }
        }
    }
    return false;
}

struct targets targets_find(const struct attempt *attempt, const struct processes *tree)
{
    struct targets targets = {0};
    add_ranks(attempt, tree, &targets.trainers);
    if (targets.trainers.count == 0 && attempt->origin == ORIGIN_OWN) {
        add_topmost(attempt, tree, &targets);
        return targets;
    }
    ARRAY_EACH (process, *tree) {
        if (!proc_find(&targets.trainers, process->pid) &&
            is_above(process, &targets.trainers, tree)) {
            ARRAY_PUSH(targets.wrappers, *process);
        }
    }
    return targets;
}

void targets_free(struct targets *targets)
{
    free(targets->trainers.items);
    free(targets->wrappers.items);
    *targets = (struct targets){0};
}

bool targets_pass_signal(const struct attempt *attempt, const struct processes *scan, int signal)
{
    struct processes tree = attempt_tree(attempt, scan);
    struct targets targets = targets_find(attempt, &tree);
    bool sent = false;
    ARRAY_EACH (process, tree) {
        bool handles = proc_is_shell(process->pid) ? shell_traps(process, signal)
                                                   : proc_catches(process, signal);
        const struct process *parent = proc_find(&tree, process->parent);
        bool inherited = parent && proc_catches(parent, signal) && is_loader_worker(process) &&
                         !proc_find(&targets.trainers, process->pid);
        bool forwards = proc_find(&targets.wrappers, process->pid) && targets_is_launcher(process);
        if (handles && !inherited && !forwards) {
            sent |= kill(process->pid, signal) == 0;
        }
    }
    targets_free(&targets);
    free(tree.items);
    return sent;
}
