#include "agent/ranks/file_reserve.h"

#include <limits.h>
#include <sys/param.h>

/* Open files that ranks must leave free. */
enum {
    FILES_TO_WORK = 16,        /* handovers, and files that are open for a moment */
    FILES_TO_RESTART = 8,      /* for each instance that is down */
    FILES_FOR_STACKS_MAX = 32, /* one for each rank, up to this */
};

static int file_limit(void)
{
    struct rlimit limit;
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int)MIN(limit.rlim_cur, INT_MAX);
}

static int files_to_reserve(const struct agent *agent)
{
    int for_instances = 0;
    int ranks = 0;
    const struct attempt *attempt;
    DL_FOREACH (agent->attempts, attempt) {
        if (attempt->origin == ORIGIN_OWN) {
            for_instances += attempt->gone ? FILES_TO_RESTART : 1; /* its log may be yet to open */
        }
        const struct attached *attached;
        DL_FOREACH (attempt->attached, attached) {
            ranks++;
        }
    }
    return FILES_TO_WORK + for_instances + MIN(ranks, FILES_FOR_STACKS_MAX);
}

/* An agent that the library started can only write to a rank's standard error. */
void file_reserve_warn(struct agent *agent, struct attached *attached, const char *effect)
{
    char *text = alloc_printf("the limit of %d open files on %s is too low for its ranks, so %s; "
                              "raise the hard limit (`ulimit -Hn` shows it)",
                              file_limit(), agent->config->membership.name, effect);
    if (agent->console) {
        console_say(agent->console, "warning: %s", text);
    } else if (attached) {
        attached_say(attached, "has a warning", text);
    }
    free(text);
}

/* A rank can be watched with no descriptor at all: its death is then seen at the next tick. New
 * descriptors get the lowest free number, so a high one shows that few are left. */
void file_reserve_keep(struct attached *attached)
{
    static bool told;
    struct agent *agent = attached->attempt->agent;
    if (MAX(attached->pidfd, attached->stderr_fd) < file_limit() - files_to_reserve(agent)) {
        return;
    }
    /* The keeper reports the death of the first process at once, so that one loses nothing. */
    if (!told && attached->process.pid != attached->attempt->pid) {
        told = true;
        file_reserve_warn(agent, attached, "the death of some is seen a moment later");
    }
    attached_close_files(attached);
}
