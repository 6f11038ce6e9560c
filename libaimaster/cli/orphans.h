/* Processes that an earlier agent of this job left running when it and its keepers were killed. */
#pragma once

#include "agent/agent.h"

/* Kills those processes, says so, and waits until they are gone. Returns a new string if one
 * outlasts config->join_timeout_ms, or if SIGINT or SIGTERM comes first. */
char *orphans_kill(const struct agent_config *config);
