/* Finds the processes of attempts. */
#pragma once

#include "agent/attempt.h"

/* Every process that could be the job's. free() the items. */
struct processes agent_scan(const struct agent *agent);

/* Its processes in a scan, without its keeper. free() the items. */
struct processes attempt_tree(const struct attempt *attempt, const struct processes *scan);
