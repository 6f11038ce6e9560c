#include "agent/ranks/tree.h"

#include <sys/param.h>

#include "agent/ranks/attached.h"

/* The start time of the oldest keeper or rank. No process of the job can be older. */
static uint64_t oldest_root(const struct agent *agent)
{
    uint64_t start = UINT64_MAX;
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        start = attempt->keeper > 0 ? MIN(start, attempt->keeper_start) : start;
        const struct attached *attached;
        DL_FOREACH (attempt->attached, attached) {
            start = MIN(start, attached->process.start);
        }
    }
    return start;
}

struct processes agent_scan(const struct agent *agent)
{
    static struct older_processes older; /* the same for any agent, so it is not in struct agent */
    return proc_scan_since(oldest_root(agent), &older);
}

struct processes attempt_tree(const struct attempt *attempt, const struct processes *scan)
{
    if (attempt->origin == ORIGIN_OWN) {
        return proc_tree(scan, attempt->keeper);
    }
    struct processes all = {0};
    const struct attached *attached;
    DL_FOREACH (attempt->attached, attached) {
        const struct process *rank =
            attached->ended ? NULL : proc_find(scan, attached->process.pid);
        if (rank && !proc_find(&all, rank->pid)) {
            struct processes tree = proc_tree(scan, rank->pid);
            ARRAY_PUSH(all, *rank);
            ARRAY_EACH (process, tree) {
                ARRAY_PUSH(all, *process);
            }
            free(tree.items);
        }
    }
    return all;
}
