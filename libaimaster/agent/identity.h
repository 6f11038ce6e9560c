/* Who an attaching process is, from its page and its launcher's variables, and which agent
 * started it. */
#pragma once

#include "agent/agent.h"
#include "agent/environment.h"
#include "agent/proc.h"
#include <string.h>

#include "job/retries.h"
#include "job/rules.h"
#include "job/topology.h"
#include "worker/page.h"

struct identity {
    int rank;       /* -1: nothing says */
    int world_size; /* likewise */
    char role[32];
    int index;
    int trainers;
    enum retries retries;
};

/* A copy of the page's variables. */
struct environment identity_variables(const struct page *page);

/* `inherited` is what its instance was started with, and may be empty: a
 * variable that still has that value was not set by a launcher inside it. */
struct identity identity_read(const struct page *page, const struct environment *variables,
                              const struct environment *inherited);

/* The variable's value if it is a whole number within reason, else -1. */
int identity_number(const struct environment *variables, const char *name);

/* What an agent's socket name says of it. Every process of its instances inherits the name in
 * AIMASTER_AGENT, so a later agent can tell whose they are without any file. */
struct agent_identity {
    uint64_t host;          /* a hash of the boot and the pid namespace */
    struct process process; /* only `pid` and `start` */
    uint64_t run_dir;       /* a hash of the path */
    uint64_t
        launch; /* a hash of the coordinator's address, the job id, the command and its directory */
};

/* Of this process, as the agent of `aimaster run`. */
struct agent_identity identity_of_agent(const struct agent_config *config);

/* A new string. `nonce` keeps others from guessing the name and binding it first. */
char *identity_agent_name(const struct agent_identity *agent, uint64_t nonce);

/* False unless `name` starts with such a name. */
bool identity_parse_agent_name(const char *name, struct agent_identity *out);
