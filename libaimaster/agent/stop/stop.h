/* Stopping an attempt: wait for a save that is under way, signal, wait for the grace, then kill. */
#pragma once

#include "agent/attempt.h"

/* `grace_ms` is for processes that are idle. One that is saving gets --grace-period, unless the
 * signal is SIGKILL and there is no grace. An external rank is told `reason`, which may be NULL. */
void stop_attempt(struct attempt *attempt, int signal, uint64_t grace_ms, const char *reason);

/* Takes each stop a step further, and sets the agent's stop_timer while any goes on. */
void stop_check(struct agent *agent);
