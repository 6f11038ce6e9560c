/* What part this `aimaster run` has in its job, by its flags and then its scheduler. */
#pragma once

#include "agent/agent.h"
#include "cli/options.h"
#include "cli/scheduler.h"

struct plan {
    struct scheduler scheduler;
    struct membership membership;
    const char *job_id; /* or NULL */
    char *run_dir;      /* the scheduler's choice, or NULL */
    bool hosts;         /* the coordinator */
    struct address bind;
    struct address address; /* of the coordinator; no host yet if only binding it will tell */
};

/* Also settles options->topology. Returns a new string if it fails. Either way, call plan_free. */
char *plan_make(struct plan *plan, struct options *options);
void plan_free(struct plan *plan);

/* If nothing names the coordinator, waits for it to show itself in the shared run directory. */
char *plan_find_coordinator(struct plan *plan, const struct options *options);

/* The status of this spare's own job, if that has ended before it came; else -1. */
int plan_missed_status(const struct plan *plan, const struct options *options);

/* Where the last coordinator of that directory was. */
bool plan_read_address(const char *run_dir, struct address *out);
