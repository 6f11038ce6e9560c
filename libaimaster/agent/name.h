/* The name of an agent's socket. Every process of its instances inherits it in AIMASTER_AGENT, so a
 * later agent can tell which agent started them, without needing a file. */
#pragma once

#include "agent/agent.h"
#include "base/proc.h"

/* What is encoded in the name. */
struct agent_identity {
    uint64_t host;          /* a hash of the boot and the pid namespace */
    struct process process; /* only `pid` and `start` */
    uint64_t run_dir;       /* a hash of the path */
    uint64_t launch;        /* a hash of the address, the job id, the command and its directory */
};

/* The identity of this process, which is the agent of `aimaster run`. */
struct agent_identity agent_identity_of_self(const struct agent_config *config);

/* A new string. `nonce` keeps others from guessing the name and binding it first. */
char *agent_name_format(const struct agent_identity *agent, uint64_t nonce);

/* Returns false unless `name` starts with an agent's name. */
bool agent_name_parse(const char *name, struct agent_identity *out);
